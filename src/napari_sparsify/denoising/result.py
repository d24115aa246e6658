"""What `denoise` returns."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import DTypeLike
from scipy import ndimage

from ..core.arrays import as_double, is_lazy, load
from ..core.checks import whole_number
from ..core.choosing import UnitOption, renamed, rescaled
from ..core.errors import InputError, InputTypeError
from ..core.figures import describe_metrics
from ..core.image import Image
from ..core.metrics import compare
from ..core.results import ImageResult, difference
from ..core.runtime import running
from ..core.types import Array, PathLike, Shape, Source
from ..io.formats import write_image
from ..models.model import Model
from .noise.estimate import Noise
from .tiles import Tiles


def _pixel(indices: Array, shape: Shape) -> Shape:
    if indices.shape != (len(shape),):
        raise InputError("A pixel needs an index for every axis but the series; a mask is boolean.")
    pairs = zip(indices.tolist(), shape, strict=True)
    return tuple(whole_number("An index", at, -size, size - 1) % size for at, size in pairs)


@dataclass(frozen=True, eq=False, repr=False)
class Denoised(ImageResult):
    """A denoised image, in the input's units.

    Attributes
    ----------
    image
        An array, or a dask array if the input was lazy.
    axes
        Each axis's role, step, unit and origin, and the channels, as the input had them.
    noise
        The noise that was found or given.
    models
        What was learned: one model for each of ``noise.kinds``.
    settings
        The method and its settings, as plain values. "series_axis" is the one that was taken.
    """

    noise: Noise
    models: tuple[Model, ...]
    settings: Mapping[str, Any]
    reference: Source | None = None
    name: str = ""
    _tiles: Tiles | None = None

    @property
    def saved_settings(self) -> dict[str, Any]:
        return {**self.settings, "measured_noise": self.noise.summary()}

    @property
    def error_map(self) -> Source | None:
        """The distance of each pixel from the reference, if there is one."""
        return None if self.reference is None else abs(difference(self.image, self.reference))

    @cached_property
    def metrics(self) -> dict[str, float] | None:
        """ "psnr", "ssim", "nmse", "hfen" and the "peak" used, if there is a reference."""
        return None if self.reference is None else compare(self.image, self.reference, self.axes)

    def residual_structure(self, index: int | Shape | None = None) -> float:
        """How much of one plane's residual looks like the picture: 0 for none, 1 for all of it.

        This is the correlation between neighbouring pixels beyond what the noise itself has.
        Noise alone gives under 0.05; more means that detail was removed.
        """
        before, after = self.planes(index)
        residual = np.nan_to_num(difference(before, after).real, posinf=0, neginf=0).astype(float)
        residual /= np.abs(residual).max() or 1.0
        power = np.mean(residual**2) or 1.0
        found = np.mean(residual[1:] * residual[:-1]) + np.mean(residual[:, 1:] * residual[:, :-1])
        expected = np.mean([profile.correlation for profile in self.noise.profiles])
        return float(np.clip((found / 2 / power - expected) / (1 - expected), 0, 1))

    def traces(self, where: Sequence[int] | Array, frames: slice = slice(None)) -> Array:
        """The input's and the result's values along the series, as two rows.

        Parameters
        ----------
        where
            A pixel, with an index for every axis but the series; or a boolean mask of those axes,
            whose mean is taken.
        frames
            A part of the series. A lazy result computes only that.
        """
        series = self._series()
        shape = (*self.axes.shape[:series], *self.axes.shape[series + 1 :])
        mask = np.asarray(where)
        if not isinstance(frames, slice):
            raise InputTypeError(
                f"frames must be a slice, such as slice(100, 200), not {frames!r}."
            )
        if mask.dtype != bool:
            key = [slice(at, at + 1) for at in _pixel(mask, shape)]
            mask = np.ones([1] * len(shape), bool)
        elif mask.shape == shape and mask.any():
            key = list(ndimage.find_objects(mask.view(np.uint8))[0])
            mask = mask[tuple(key)]
        else:
            raise InputError(f"The mask must have shape {shape}, and mark at least one pixel.")
        key.insert(series, frames)
        parts = (np.moveaxis(load(a[tuple(key)]), series, 0) for a in (self.source, self.image))
        return np.stack([as_double(part[:, mask]).mean(axis=1) for part in parts])

    def series_atoms(self, pixel: Sequence[int], frame: int = 0) -> tuple[range, Array]:
        """What was learned along the series around a pixel, which has every other axis's index.

        Returns
        -------
        The frames that were filtered together with `frame`, and the atoms over those: one a row,
        of length 1, strongest first. Where nothing changes, there are none.
        """
        series, shape = self._series(), list(self.axes.shape)
        frames = shape.pop(series)
        point = list(_pixel(np.asarray(pixel), tuple(shape)))
        point.insert(series, whole_number("frame", frame, -frames, frames - 1) % frames)
        assert self._tiles is not None
        with running():
            return self._tiles.atoms_at(tuple(point))

    def _series(self) -> int:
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
        dtype: DTypeLike | None = None,
        axis_names: str | None = None,
        spacing: Sequence[float] | None = None,
        unit: UnitOption = None,
    ) -> int:
        """Write .ome.tif, .ome.zarr or .nii.gz, with the axes, channels, settings and noise.

        Parameters
        ----------
        dtype
            An integer type rounds the values, and warns if any had to be clipped.
        axis_names, spacing, unit
            As in `denoise`, in place of what the result has. An axis that nothing has named is
            stored as T, or else as Z or C.

        Returns
        -------
        The number of clipped pixels.
        """
        axes = renamed(self.axes, axis_names)
        if unit is not None and self.settings["unit"] is None:
            # The steps came with no unit, so this one names theirs and does not convert them.
            axes = replace(axes, items=tuple(replace(axis, unit=None) for axis in axes))
        axes = rescaled(axes, spacing, unit)
        return write_image(
            path, Image(self.image, axes, self.name, settings=self.saved_settings), dtype
        )
