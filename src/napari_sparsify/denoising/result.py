"""What `denoise` returns."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from ..core.arrays import is_lazy
from ..core.choosing import UnitOption, renamed, rescaled
from ..core.figures import describe_metrics
from ..core.image import Image
from ..core.metrics import compare
from ..core.results import ImageResult, difference
from ..core.types import PathLike, Shape, Source
from ..io.formats import write_image
from ..models.model import Model
from .noise.estimate import Noise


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
        The method and its settings, as plain values.
    """

    noise: Noise
    models: tuple[Model, ...]
    settings: Mapping[str, Any]
    reference: Source | None = None
    name: str = ""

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
