"""What `denoise` returns."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from ..core.algebra import root_mean_square
from ..core.arrays import as_double, is_lazy, load
from ..core.axis_options import AxisNames, Times, UnitOption, rescaled, timed_axis
from ..core.block_array import BlockArray
from ..core.errors import InputError
from ..core.executor import abandon
from ..core.figures import describe_metrics
from ..core.guard import guarding
from ..core.image import Image
from ..core.libraries import pd
from ..core.metrics import compare
from ..core.results import ImageResult, difference
from ..core.runtime import ProgressOption, portion, running
from ..core.slices import whole
from ..core.types import Array, PathLike, Region, Shape, Source
from ..io.atom_store import has_atoms_ending
from ..io.sources import files_behind
from ..models.model import Model
from ..models.union import Union
from ..motion.motion import Motion, lazily_registered
from ..noise.estimate import Noise
from ..regions.background import Background, measure_with_background
from ..regions.baseline import check_dff
from ..regions.rois import rois_of
from ..regions.table import Measurement
from ..series.prior import can_blend
from . import error_maps, maps
from .engine import Engine
from .measuring import roi_measurer
from .methods import DENOISERS
from .methods_text import methods_text
from .notes import motion_notes, noise_notes
from .rough import QUICK_VALUES, rough_series
from .saving import axes_to_save, require_series, save_atoms, save_image
from .summaries import Summaries, summaries_of
from .traces import mean_trace, point_key, trace_region
from .verdict import Verdict, channel_verdicts, describe_worst


@dataclass(frozen=True, eq=False, repr=False)
class Denoised(ImageResult):
    """A denoised image, in the input's units.

    Attributes
    ----------
    image
        An array, or a dask array if the input was lazy.
    source
        The input that it was made from.
    axes
        Each axis's role, step, unit and origin, and the channels, as the input had them.
    noise
        The noise that was found or given.
    settings
        The method and its settings, as plain values. "series_axis" is the one that was taken.
    reference
        The clean image that was passed as ``reference=``, or None.
    name
        The input's name, if it had one.
    coarser
        The lower resolutions of a result that is in a store.
    reconstruction
        The MRI reconstruction that was denoised, if it was one. Its scan has the raw values.
    """

    noise: Noise
    settings: Mapping[str, Any]
    _notes: tuple[str, ...]
    reference: Source | None
    name: str
    _engine: Engine
    coarser: tuple[Source, ...] = ()
    # This computes and caches the blocks of `image`, if that is still to be done.
    _blocks: BlockArray | None = None
    reconstruction: Any = None
    # These do the same for the lazy maps, by their dask names.
    _maps: dict[str, BlockArray] = field(default_factory=dict)

    @classmethod
    def of(cls, engine: Engine, image: Source, reference: Source | None = None) -> Denoised:
        """Make the result for an `image` that this `engine` has denoised."""
        stack, planner = engine.stack, engine.planner
        settings = planner.options.settings() | stack.settings()
        if stack.series is not None:
            settings["motion"] = planner.options.motion_setting
        return cls(
            image,
            stack.source,
            stack.result_axes,
            planner.noise,
            settings,
            (*stack.notes, *noise_notes(planner)),
            reference,
            stack.name,
            engine,
        )

    @classmethod
    def on_demand(
        cls, engine: Engine, reference: Source | None = None, *, keeps: bool = True
    ) -> Denoised:
        """Make a lazy result, which caches its blocks if it `keeps` them.

        Pass False for one that is only to be written to a file.
        """
        blocks = engine.denoised(keeps=keeps)
        image = blocks.to_dask("denoise", engine.chunks, engine.planner)
        return replace(cls.of(engine, image, reference), _blocks=blocks)

    @property
    def _values(self) -> Source:
        """The image, in the form that gives its parts at the least cost."""
        return self.image if self._blocks is None else self._blocks

    def _running(self, progress: ProgressOption = None, workers: int | None = None) -> Any:
        """Return the context for later work, by default with the workers that made the result."""
        return running(progress, self._engine.schedule.workers if workers is None else workers)

    @property
    def models(self) -> tuple[Model, ...]:
        """The models that were learned or given.

        There is a model of patches for each of ``noise.kinds``. In a series, the `union` of each
        channel and slice that has been computed follows.
        """
        planner, by_slice = self._engine.planner, self._engine.unions
        unions = [by_slice[index] for index in sorted(by_slice) if self.has_union]
        of_patches = [plan.prior.models[0] for plan in planner.plans]
        return (*of_patches, *([planner.options.union] if planner.options.union else unions))

    @property
    def given_model(self) -> Model | None:
        """The model that was passed as ``model=``, or None."""
        return self._engine.planner.options.model

    @property
    def has_union(self) -> bool:
        """True for a series that is not tiny and was denoised by a method that learns."""
        stack = self._engine.stack
        is_learned = stack.series is not None and DENOISERS[self.settings["method"]].learns
        return is_learned and can_blend(stack.axes.spanned_shape, stack.components)

    @property
    def union(self) -> Union | None:
        """The union of transforms that a series was filtered with, which ``model=`` takes.

        Each channel, window and block learns its own. This is the first channel's, in the first
        window and the middle of the frame. A lazy or saved result computes that block for it.
        """
        engine = self._engine
        if not self.has_union or engine.planner.options.union is not None:
            return engine.planner.options.union
        if (index := (0,) * len(engine.stack.axes.batch_axes)) not in engine.unions:
            with self._running():
                engine.learned_in(engine.central_block(index), self._values)
        return engine.unions.get(index)

    @cached_property
    def classes(self) -> Source:
        """The class of the union that was used at each pixel of a series, counted from 1."""
        if not self.has_union:
            raise InputError("This result has no union. That needs a series, and a learned method.")
        return self._like_image(maps.classes(self._engine, self._values))

    @property
    def notes(self) -> tuple[str, ...]:
        """Sentences on what happened to the data.

        They name the series that was taken and its motion, what was removed beyond white and shot
        noise, and what was kept though it may be noise.
        """
        if not self.settings.get("motion"):
            return self._notes
        return (*self._notes, *motion_notes(self.known_motion))

    @property
    def saved_settings(self) -> dict[str, Any]:
        """The `settings` as a file holds them, with the noise and a fingerprint of the input."""
        options = self._engine.planner.options
        given = {"noise": "given"} if options.noise and options.sigma is None else {}
        record = {"measured_noise": self.noise.summary(), "input": self._engine.stack.fingerprint}
        return {**self.settings, **given, **record}

    @property
    def is_computed_on_demand(self) -> bool:
        """True if each part of `image` is denoised when it is first read."""
        return self._blocks is not None

    @property
    def is_at_hand(self) -> bool:
        """True if all of `image` can be read with no more denoising."""
        return self._blocks is None or self._blocks.has(whole(self.axes.shape))

    def keep(self, values: Source) -> None:
        """Compute and cache all of `values`, which is the lazy `image` or one of its maps.

        It does so only in a series where reading one frame would compute a whole window, and only
        if there is room for the cache.
        """
        blocks = (
            self._blocks if values is self.image else self._maps.get(getattr(values, "name", ""))
        )
        if blocks is not None and blocks.schedule.costly and blocks.can_keep_all:
            with self._running():
                blocks.excerpt(whole(self.axes.shape))

    @property
    def has_atoms(self) -> bool:
        """True if atoms have been kept for `series_atoms`. A saved result must learn them again."""
        return self._engine.has_learned

    def calibrated(
        self, times: Times = None, unit: str = "s", pixel_size: float | None = None
    ) -> Denoised:
        """Return the same result with times and a pixel size, for its table and its file.

        `times` has one for each frame, or is the step between frames, in the `unit` "s" or "ms".
        `pixel_size` is in µm.
        """
        axes, settings = self.axes, self.settings
        if pixel_size is not None:
            # The unit is known from now on, so `save` converts it and does not rename it.
            settings = {**settings, "unit": settings["unit"] or [axis.unit for axis in axes]}
            axes = rescaled(axes, [pixel_size], "µm")
        if times is not None:
            timed = timed_axis(axes[self._series()], times, unit)
            axes = axes.changed(self._series(), **vars(timed))
        return replace(self, axes=axes, settings=settings)

    @cached_property
    def rough(self) -> Source | None:
        """A noisier stand-in for `image`, if that is a lazy series whose first frame takes long.

        Each of its frames takes seconds. For any other result it is None.
        """
        engine = self._engine
        is_slow = math.prod(engine.schedule.batches.block_shape) > QUICK_VALUES
        if not (self.is_computed_on_demand and engine.stack.series is not None and is_slow):
            return None
        return rough_series(engine).to_dask("rough", owner=engine.planner)

    @cached_property
    def motion(self) -> Motion | None:
        """The displacements of a series's frames; None with no series, or with ``motion=None``.

        A lazy result reads the frames that it has not worked on yet.
        """
        if not self.settings.get("motion"):
            return None
        with self._running():
            return self._engine.motion.of_all_frames()

    @property
    def known_motion(self) -> Motion | None:
        """The `motion`, unless a lazy result would have to read frames for it."""
        return self.motion if self._engine.motion.is_known else None

    @property
    def moves(self) -> bool:
        """True if motion has been found. A lazy result does not know before it is computed."""
        return (motion := self.known_motion) is not None and motion.found

    @cached_property
    def registered(self) -> Source:
        """The denoised series with its motion taken out. With no motion, it is `image`.

        What a frame does not show is filled with the nearest pixel that it does.
        """
        return self._register(self.image)

    @cached_property
    def _summaries(self) -> Summaries:
        with self._running():
            return summaries_of(self.registered, self._series(), self.motion)

    @property
    def mean_image(self) -> Array:
        """The mean of `registered` over its reliable frames. A lazy result computes them all."""
        return self._summaries.mean

    @property
    def max_image(self) -> Array:
        """Each pixel's largest value in the reliable frames of `registered`."""
        return self._summaries.maximum

    @property
    def activity_image(self) -> Array:
        """Each pixel's standard deviation over the reliable frames, which shows active cells."""
        return self._summaries.activity

    def _register(self, movie: Source) -> Source:
        """Register a `movie` of the input's shape: lazily, if the motion is not known yet."""
        engine = self._engine
        if self.settings.get("motion") and not engine.motion.is_known:
            placements = engine.motion.as_array().to_dask("motion", owner=engine.planner)
            return lazily_registered(movie, engine.stack.axes, placements)
        with self._running():
            return movie if self.motion is None else self.motion.register(movie)

    @property
    def error_map(self) -> Source | None:
        """The distance of each pixel from the reference, if there is one."""
        return None if self.reference is None else abs(difference(self.reference, self.image))

    @cached_property
    def metrics(self) -> dict[str, float] | None:
        """The "psnr", "ssim", "nmse", "hfen" and the "peak" used; None with no reference."""
        return None if self.reference is None else compare(self.image, self.reference, self.axes)

    @cached_property
    def uncertainty(self) -> Source:
        """The RMS error to expect at each pixel, with no reference. It denoises once more."""
        return self._map(error_maps.uncertainty)

    @cached_property
    def noise_map(self) -> Source:
        """The noise's standard deviation at each pixel. `denoise` takes it as ``sigma=``."""
        return self._map(error_maps.noise_map)

    @cached_property
    def removed_signal(self) -> Source:
        """The part of the residual that noise does not explain: 0 where there is none."""
        return self._map(error_maps.removed_signal)

    @cached_property
    def estimated_gain(self) -> float:
        """The fall in the error, in dB, as estimated from a band across the middle.

        It is NaN where the `verdict` says that the data cannot tell.
        """
        if not max(self._verdicts).is_settled:
            return math.nan
        with self._running(), portion(0):
            return maps.estimated_gain(self._engine, self.image)

    @property
    def verdict(self) -> str:
        """A sentence on whether the residual is noise, in the worst channel's middle plane."""
        return describe_worst(self._verdicts)

    @cached_property
    def _verdicts(self) -> list[Verdict]:
        """Each channel's `Verdict`, from its middle plane. The highest is the worst."""
        series = self.settings["series_axis"]
        with self._running(), portion(0):
            return channel_verdicts(self._engine, self._values, self._plane_region(), series)

    def _plane_region(self, index: int | Shape | None = None) -> Region:
        """Return `plane_key` with a slice for every axis."""
        key = self.plane_key(index)
        return tuple(slice(at, at + 1) if isinstance(at, int) else at for at in key)

    def residual_structure(self, index: int | Shape | None = None) -> float:
        """Return the RMS of one plane's `removed_signal` over its residual's, from 0 to 1.

        Noise alone gives 0. Above 0.05, there is lost detail to see. `index` is as in `plot`.
        """
        key = self._plane_region(index)
        with self._running(), portion(0):
            lost = maps.in_plane(self._engine, self._values, error_maps.removed_signal, key)
        residual = difference(load(self.source[key]), load(self.image[key]))
        part, removed = (root_mean_square(np.nan_to_num(as_double(a))) for a in (lost, residual))
        return min(part / removed, 1.0) if removed else 0.0

    def _map(self, measure: error_maps.Measure) -> Source:
        """Return a `measure` of the result, with the shape of `image`, and lazy if that is."""
        return self._like_image(maps.map_of(self._engine, self._values, measure))

    def _like_image(self, blocks: BlockArray) -> Source:
        """Return a map as a dask array if `image` is lazy, and otherwise compute it."""
        engine = self._engine
        if is_lazy(self.image):
            lazy = blocks.to_dask("map", engine.chunks, engine.planner)
            self._maps[lazy.name] = blocks
            return lazy
        with self._running():
            return engine.stack.masked_like_input(blocks.compute())

    @cached_property
    def _both_registered(self) -> tuple[Source, Source]:
        """The input and the result, each with the motion taken out."""
        return self._register(self.source), self.registered

    def traces(
        self, where: Sequence[int] | Array, frames: slice = slice(None), *, registered: bool = False
    ) -> Array:
        """Return the input's and the result's values along the series, as (2, frames).

        Parameters
        ----------
        where
            A pixel, with an index for every axis but the series; or a boolean mask of those axes,
            whose mean is taken.
        frames
            A part of the series. A lazy result computes only that.
        registered
            Whether `where` is a place in the `registered` movie, and so follows the specimen.
        """
        series = self._series()
        key, mask = trace_region(self.axes.shape, series, where, frames)
        both = self._both_registered if registered else (self.source, self.image)
        return np.stack([mean_trace(movie, series, key, mask) for movie in both])

    def measure(
        self,
        labels: Any,
        *,
        dff: bool | slice = False,
        background: Background = None,
        bleaching: bool = False,
        progress: ProgressOption = None,
        workers: int | None = None,
    ) -> pd.DataFrame:
        """Measure the mean of each region of interest (ROI) in each frame, raw and denoised.

        It warns where the denoised mean departs from the raw one by more than noise explains. A
        lazy result is computed and measured in one pass.

        Parameters
        ----------
        labels
            A label image or mask of one frame, a list of `Outline`, or the file of a label image
            or of ImageJ's ROIs. In a movie that moves they lie on `registered`, and are followed.
            Labels of the whole movie's shape lie on the input's frames.
        dff
            Adds ΔF/F. A slice gives the baseline's frames, and True takes the dimmest 30%.
        background
            What ΔF/F subtracts first: a number, such as a camera's offset; a label, whose mean is
            taken in each frame; or "ring", for the pixels around each ROI. An integer is a label if
            there is such a label, so write 100.0 for a number, or "label 100".
        bleaching
            Lets the baseline of ``dff=True`` fall smoothly over the recording.
        progress, workers
            As in `denoise`.

        Returns
        -------
        A row for each "label" and "frame". "time" is in seconds, or in milliseconds for echo and
        inversion times. "raw" is the input's mean, "standard_error" its error under the measured
        noise, and "denoised" the result's mean. Channels and other axes get a column each.
        "reliable" is False in the frames that registration could not place.
        """
        with self._running(progress, workers):
            return self.measurement(labels, dff, background, bleaching).table_with_warning()

    def measurement(
        self,
        labels: Any,
        dff: bool | slice = False,
        background: Background = None,
        bleaching: bool = False,
    ) -> Measurement:
        """Return the `Measurement` from which `measure` makes its table, and give no warning."""
        measure = roi_measurer(
            self._engine, self.image, self._blocks, self.reconstruction, lambda: self.motion
        )
        rois = rois_of(labels, self.axes, self.settings["series_axis"])
        check_dff(dff, rois, bleaching)
        return measure_with_background(measure, rois, background).with_dff(dff, bleaching)

    def series_atoms(self, pixel: Sequence[int], frame: int = 0) -> tuple[range, Array]:
        """Return the atoms that were learned along the series around a pixel.

        `pixel` has an index for every axis but the series.

        Returns
        -------
        The frames that were filtered together with `frame`, and the atoms over those: one a row,
        of norm 1, strongest first. Where nothing changes, there are none.
        """
        point = point_key(self.axes.shape, self._series(), pixel, frame)
        with self._running():
            return self._engine.atoms_at(point)

    def methods_text(self) -> str:
        """Return a paragraph for a paper: the method, the noise, the settings and what to cite."""
        text = methods_text(self._engine, self.models[0], self.settings, self.known_motion)
        return f"{self.reconstruction.methods_text()} {text}" if self.reconstruction else text

    @property
    def input_files(self) -> list[Path]:
        """The files and stores that the result still reads from, and so cannot be saved over."""
        sigma = self._engine.planner.options.sigma_map
        return files_behind(self.source, self._values, self.reference, sigma)

    def abandon(self) -> None:
        """Stop computing the parts of a lazy result that are under way."""
        abandon(self._engine.planner)

    def _series(self) -> int:
        """Return the number of the series axis, or raise `InputError` if there is none."""
        if self.settings["series_axis"] is None:
            raise InputError("This result has no series. Denoise it with series_axis=.")
        return int(self.settings["series_axis"])

    def __repr__(self) -> str:
        score = "" if is_lazy(self.image) else describe_metrics(self.metrics)
        parts = [self.settings["method"], "×".join(map(str, self.axes.shape)), self.noise, score]
        return f"Denoised({', '.join(str(part) for part in parts if part)})"

    def save(
        self,
        path: PathLike,
        *,
        values: str | None = None,
        dtype: DTypeLike | None = None,
        registered: bool = False,
        axis_names: AxisNames = None,
        spacing: Sequence[float] | None = None,
        unit: UnitOption = None,
    ) -> int:
        """Write .ome.tif, .ome.zarr or .nii.gz, with the axes, channels, settings and noise.

        A series may also be written as .atoms.zarr, a far smaller store of its motion and atoms.
        A .npy or .cfl file holds the values alone.

        Parameters
        ----------
        values
            For a denoised MRI reconstruction, as for its own `save`, but not "rss".
        registered
            Write `registered` in place of `image`.
        dtype
            An integer type rounds the values, and warns if any had to be clipped.
        axis_names, spacing, unit
            As in `denoise`, in place of what the result has. An axis that nothing has named is
            stored as T, or else as Z or C.

        Returns
        -------
        The number of clipped pixels.
        """
        if values is not None and (self.reconstruction is None or values == "rss"):
            raise InputError(f"values={values!r} is for a reconstruction. Leave it out.")
        unit_assumed = self.settings["unit"] is None
        axes = axes_to_save(self.axes, axis_names, spacing, unit, unit_assumed=unit_assumed)
        image = Image(self.image, axes, self.name, settings=self.saved_settings)
        engine, blocks = self._engine, self._blocks
        with self._running(), guarding(self.input_files):
            if has_atoms_ending(path):
                require_series(
                    engine.stack, dtype=dtype, registered=registered or None, values=values
                )
                save_atoms(path, engine, image, blocks)
                return 0
            if registered:
                self._series()  # refuses a result that has none
                settings = {**image.settings, "registered": True}
                image = replace(image, data=self.registered, settings=settings)
            if self.reconstruction is not None:
                image, blocks = self.reconstruction.as_saved(image, path, values), None
            return save_image(path, engine, image, blocks, dtype, registered=registered)
