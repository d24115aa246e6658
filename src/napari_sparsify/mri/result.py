"""What `reconstruct` returns."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from ..core.algebra import unit_phase
from ..core.axes import Axes, Axis
from ..core.axis_options import Times, resolve_axes, timed_axis
from ..core.checks import choice, positive_number
from ..core.errors import InputError
from ..core.figures import (
    Drawable,
    contrast_limits,
    describe_metrics,
    draw_history,
    draw_image,
    panels,
)
from ..core.image import Image
from ..core.libraries import pd
from ..core.metrics import compare
from ..core.results import plane_index
from ..core.runtime import ProgressOption, portion, running
from ..core.types import Array, PathLike, Shape
from ..io.formats import ARRAY_FORMATS, CFL, write_image, writer_for
from ..io.record import UNDERSAMPLED
from ..models.model import Model
from ..noise.estimate import Noise
from ..regions.background import Background, measure_with_background
from ..regions.baseline import check_dff
from ..regions.rois import Rois, rois_of
from ..regions.rows import Rows
from ..regions.table import Measurement
from . import detail, linear
from .adaptive import solve_adaptive
from .cleaning import DENOISED, cleaned
from .formats.bart import layout_of
from .geometry import series_axis_of, with_affine_and_sidecar, with_series
from .measuring import measurement_of
from .methods_text import methods_text
from .notes import failure_of, notes_on
from .plan import Plan, Solved
from .scan import Scan
from .times import key_for
from .uncertainty import expected_error

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_PARTS: dict[str, Callable[[Array], Array]] = {
    "complex": np.asarray,
    "magnitude": np.abs,
    "phase": np.angle,
    "rss": np.abs,
}


@dataclass(frozen=True, eq=False, repr=False)
class Reconstruction(Drawable):
    """A reconstructed scan, in the k-space's units.

    Attributes
    ----------
    scan
        The scan that was reconstructed, with its trajectory corrected for any gradient delays.
    settings
        The keywords of `reconstruct` that shaped the result, such as "method" and "strength".
    reference
        The fully sampled image that `error_map` and `metrics` compare with, or None.
    gradient_delays
        The delays that were corrected in a radial scan, as a symmetric matrix over ([z,] y, x) in
        samples, or None.
    """

    scan: Scan
    settings: Mapping[str, Any]
    reference: Array | None
    gradient_delays: Array | None
    # The image's shape, with any axes of length 1 that a bare array had.
    _shape: Shape
    _plan: Plan
    _solved: Solved
    # The noise that was removed from the solved image, or None if that was not denoised.
    _noise: Noise | None

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.array(self.image, dtype, copy=copy)

    def _finished(self, on_grid: Array) -> Array:
        """Interpolate and crop an array (*batch, *grid) to the shape of `image`."""
        return self.scan.finish(on_grid).reshape(self._shape)

    def _solved_again(self, scan: Scan, added: Array | None = None) -> Array:
        """Reconstruct `scan` on its grid as this image was made. `added` is as for `Plan.solve`."""
        plan = self._plan
        with portion(1 if self._noise is None else 0.7):
            image = plan.solve(scan, added).image
        if self._noise is None:
            return image
        with portion(0.3):
            return np.asarray(cleaned(image, scan, plan.series, plan.strength, self._noise).image)

    @cached_property
    def image(self) -> Array:
        """The complex image, with no coil axis and one phase reference for the whole scan.

        It is the linear combination of the coil images with the measured samples put back, denoised
        if those are noisy. Where the body folds over, its magnitude holds both layers.
        """
        return self._finished(self._solved.image)

    @cached_property
    def rss(self) -> Array:
        """The root sum of squares of the same coil images. It keeps their noise, and its floor."""
        # Interpolating a magnitude would ring at its zeros, so it gets the image's phase for that.
        is_interpolated = self.scan.matrix not in (None, self.scan.grid)
        phase = unit_phase(self._solved.image) if is_interpolated else 1
        return np.abs(self._finished(self._solved.rss * phase))

    @property
    def maps(self) -> Array | None:
        """The coil sensitivity maps (coils, y, x) on the grid before cropping; None for one coil.

        They have length 1 at each pixel. Slices come first, and a folded body has a second set. Of
        maps that were given for each frame, these are the first frame's.
        """
        if (maps := self._solved.maps) is None:
            return None
        if len(maps) == 2:
            return np.moveaxis(maps, 0, len(self.scan.batch))
        while len(maps) == 1:
            maps = maps[0]
        return maps

    @property
    def models(self) -> tuple[Model | None, ...]:
        """The model of each slice and frame in C order, or None where it had nothing to fill in.

        The tuple is empty for a fully sampled scan.
        """
        solutions = self._solved.solutions.ravel().tolist()
        return tuple(s and s.model for s in solutions) if any(solutions) else ()

    @cached_property
    def histories(self) -> tuple[Mapping[str, Array], ...]:
        """For each of the `models`, the solver's values at each step, such as "threshold"."""
        solutions = self._solved.solutions.ravel()[: len(self.models)]
        histories: list[dict[str, list[float]]] = [s.history if s else {} for s in solutions]
        return tuple({name: np.array(values) for name, values in h.items()} for h in histories)

    @property
    def _is_linear(self) -> bool:
        """True if the method was SENSE."""
        return bool(self.settings["method"] == "sense")

    @cached_property
    def _failure(self) -> str:
        """A clause on why the image is not to be trusted, or ""."""
        return failure_of(self.scan, self._plan, self._solved, is_linear=self._is_linear)

    @property
    def failed(self) -> bool:
        """True if the samples show the image of any slice or series to be wrong."""
        return bool(self._failure)

    @cached_property
    def notes(self) -> tuple[str, ...]:
        """Sentences on why it `failed`, if so, on faults in the samples, and on what was done."""
        notes = notes_on(self.scan, self._plan, self._solved, self._failure)
        return notes if self._noise is None else (*notes, DENOISED)

    @cached_property
    def _geometry(self) -> Axes:
        """The image's axes with its series marked, but without a bare array's axes of length 1."""
        scan = self.scan
        series = self._plan.shared if self._is_linear else self._plan.series
        return with_affine_and_sidecar(
            with_series(scan.geometry, series), scan.affine, scan.acquisition
        )

    @property
    def axes(self) -> Axes:
        """The `image`'s axes: the scan's geometry, with any axes of length 1 of a bare array."""
        axes = self._geometry
        for place, size in enumerate(self._shape):
            if len(axes) < len(self._shape) and axes.shape[place : place + 1] != (size,):
                axes = axes.inserted(place, Axis("", 1))
        return axes

    @property
    def reconstruction(self) -> Reconstruction:
        """This result. An `Image` or a denoised result made from it holds it under this name."""
        return self

    @property
    def history(self) -> Mapping[str, Array]:
        """The middle one of the `histories` that are not empty."""
        solved = [history for history in self.histories if history]
        return solved[len(solved) // 2] if solved else {}

    @property
    def zero_filled(self) -> Array:
        """The magnitude image with nothing filled in."""
        return self.scan.zero_filled.reshape(self.image.shape)

    @property
    def error_map(self) -> Array | None:
        """How far the magnitude is from the reference's magnitude, if there is one."""
        if self.reference is None:
            return None
        return np.asarray(np.abs(np.abs(self.image) - np.abs(self.reference)))

    @cached_property
    def uncertainty(self) -> Array:
        """The RMS error to expect of each magnitude, with no reference. It costs one more run."""
        scan = self.scan
        with running():
            image = self.image.reshape(scan.image_shape)
            error = expected_error(
                scan, image, lambda thinned: thinned.finish(self._solved_again(thinned))
            )
        return error.reshape(self._shape)

    @cached_property
    def detail_kept(self) -> Array:
        """At each pixel, the share of a small, faint lesion's contrast that comes through.

        The lesion is 3 pixels wide and differs from its tissue by 15%. It costs one more run.
        """
        if not self.models:
            return np.ones(self._shape, np.float32)
        solve_with = partial(self._solved_again, self.scan)
        with running(), portion(1, "Testing for lost detail"):
            kept = detail.detail_kept(self._solved.image, len(self.scan.grid), solve_with)
        return np.asarray(np.clip(self._finished(kept).real, 0, 1))

    @cached_property
    def g_factor(self) -> Array | None:
        """The noise amplification at each pixel for "sense", and None for other methods.

        It is the noise's standard deviation over that of a full scan, and over √acceleration.
        """
        if not self._is_linear:
            return None
        with running(), portion(1, "Finding the g-factor"):
            return np.abs(self._finished(linear.g_factor(self._plan, self.scan)))

    @cached_property
    def _guide(self) -> Array:
        """A low-noise image on the grid. If the method is SENSE, it takes a run of "dct"."""
        if not (self._is_linear and self.models):
            return self._solved.image
        plan = replace(self._plan, solver=partial(solve_adaptive, "dct"), strength=1.0)
        return plan.solve(self.scan).image

    @cached_property
    def _unbiased(self) -> Array:
        """The SENSE image, in which only what the coils cannot resolve comes from the `_guide`."""
        if not self.models:
            return self.image
        plan, maps = linear.linear_plan(self._plan), self._solved.maps
        if maps is not None and len(maps) > 1:  # a folded image does not tell its layers apart
            return self._finished(plan.solve(self.scan).image)
        return self._finished(self._guide + plan.solve(self.scan, -self._guide).image)

    @cached_property
    def metrics(self) -> dict[str, float] | None:
        """PSNR, SSIM, NMSE and HFEN of the whole magnitude; "peak" is the reference's."""
        if self.reference is None:
            return None
        planes = resolve_axes(Axes.unnamed(self.image.shape), channel_axis=None)
        truth = np.abs(self.reference)
        return compare(np.abs(self.image), truth, planes, float(np.nanmax(truth)) or 1.0)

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
        """The mean magnitude of each region in each frame or echo, as `Denoised.measure` gives it.

        "denoised" is the reconstruction's mean. "raw" is that of the SENSE image along the body's
        phase, which has no prior and no noise floor, and "standard_error" is its error. Both are
        NaN where the coils cannot unfold the region, and a note says so.
        """
        with running(progress, workers):
            return self.measurement(labels, dff, background, bleaching).table_with_warning()

    def measurement(
        self,
        labels: Any,
        dff: bool | slice = False,
        background: Background = None,
        bleaching: bool = False,
    ) -> Measurement:
        """Measure the regions as `measure` does, but return the `Measurement` behind its table."""
        rois = rois_of(labels, resolve_axes(self.axes), self.series_axis)
        check_dff(dff, rois, bleaching)
        measure = partial(self.measurement_in, self.image)
        return measure_with_background(measure, rois, background).with_dff(dff, bleaching)

    def measurement_in(self, image: Array, rois: Rois) -> Measurement:
        """Measure the `rois` in a complex `image`: this result's, or a denoised version of it."""
        plan, rows = linear.linear_plan(self._plan), Rows.of(rois)
        measurement = measurement_of(
            rows, image, self.scan, plan, lambda: (self._guide, self._unbiased)
        )
        return measurement.noting(self.notes[0], warns=True) if self.failed else measurement

    @property
    def series_axis(self) -> int | None:
        """The position of the image's axis of echoes, or else of its first series, or else None."""
        return series_axis_of(self.axes)

    def calibrated(
        self, times: Times = None, unit: str = "s", pixel_size: float | None = None
    ) -> Reconstruction:
        """The same result with times and a pixel size, as `Denoised.calibrated` takes them.

        `pixel_size` is in micrometres, and `times` are in the `unit`.
        """
        scan = self.scan
        if pixel_size is not None:
            side = positive_number("pixel_size", pixel_size) / 1000
            depth = [(scan.spacing or [side])[0]] * (len(scan.grid) - 2)
            scan = scan.with_spacing([*depth, side, side], scan.slice_spacing)
        if times is not None:
            if (place := series_axis_of(self._geometry)) is None:
                raise InputError("This result has no series. Reconstruct it with series_axis=.")
            axis = timed_axis(scan.batch[place], times, unit).in_unit("s")
            seconds = np.array([axis.position(at) for at in range(axis.size)])
            scan = scan.with_times(axis.name, key_for(axis), seconds)
        return replace(self, scan=scan)

    def methods_text(self) -> str:
        """A paragraph for a paper: the method, the scan, the settings and what to cite."""
        return methods_text(self, was_denoised=self._noise is not None)

    @property
    def saved_settings(self) -> dict[str, Any]:
        """The `settings` that files record, with a flag if missing samples were filled in.

        The flag says that the image's noise is no longer that of its samples.
        """
        return {**self.settings, **({UNDERSAMPLED: True} if self.models else {})}

    def __repr__(self) -> str:
        parts = [self.settings["method"], repr(self.scan), describe_metrics(self.metrics)]
        if self.failed:
            parts.insert(0, "FAILED")
        return f"Reconstruction({', '.join(filter(None, parts))})"

    def plot(self, index: int | Shape | None = None) -> Figure:
        """Draw one plane, by default the middle, beside zero filling and the error or history."""
        place = plane_index(list(self.image.shape[:-2]), index)
        magnitude, error_map = np.abs(self.image[place]), self.error_map
        figure, axes = panels(3 if self.history or error_map is not None else 2, repr(self))
        draw_image(axes[0], self.zero_filled[place], "Zero filled", contrast_limits(magnitude))
        kept = tuple(at for at, n in zip(place, self.image.shape, strict=False) if n > 1)
        draw_image(axes[1], magnitude, "Reconstruction" + self.scan.times_at(kept))
        if error_map is not None:
            draw_image(axes[2], error_map[place], "Error", colormap="magma")
        elif self.history:
            draw_history(axes[2], self.history)
        return figure

    def save(self, path: PathLike, *, values: str | None = None) -> None:
        """Write .nii.gz, .nii, .ome.tif, .ome.zarr, BART's .cfl or .npy.

        `values` is "complex", "magnitude" or "phase" (in radians) of `image`, or "rss". By default
        .cfl and .npy are complex, and the others hold the magnitude, which all their readers open.
        A NIfTI file gets a .json beside it, with the scan's echo, inversion and frame times.
        """
        image = self.rss if values == "rss" else self.image
        image_to_save = Image(image, self.axes, settings=self.saved_settings)
        write_image(path, self.as_saved(image_to_save, path, values))

    def as_saved(self, image: Image, path: PathLike, values: str | None) -> Image:
        """Convert an `image` of this scan to what `save` would write to `path`.

        The result holds the chosen `values` and, for a .cfl file, has BART's dimensions. `values`
        only picks the part of the data. For "rss", the caller must put the `rss` into `image`.
        """
        writer, axes = writer_for(Path(path)), self._geometry
        part = choice(
            "values", values or ("complex" if writer in ARRAY_FORMATS else "magnitude"), _PARTS
        )
        if image.axes.items == self.axes.items:
            image = replace(image, data=image.data.reshape(axes.shape), axes=axes)
        if writer is CFL and image.axes == axes:
            layout = layout_of(self.scan, [axis.name for axis in axes])
            image = replace(image, axes=replace(axes, provenance=layout))
        return replace(image, data=part(image.data))
