"""A block on its way through the stages of conditioning, and the way back for what is removed.

Conditioning turns the noise of a block, a part of an image, into white noise. The *filters' grid*
is the image's, or a coarser one. A *profile* gives the noise's variance at each intensity.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import TypeAlias

import numpy as np

from ..core.types import Array
from ..noise.copies import Copies
from .conditioner import Conditioner


def _unchanged(values: Array) -> Array:
    return values


@dataclass(frozen=True)
class Stage:
    """One step of conditioning, as it was fitted to a block.

    `forward` takes a difference between two blocks through the step, and `inverse` takes what the
    filter removed back out of it. `excluded` is noise that the step took out itself, on its way
    in, so that the filter need not see it.
    """

    forward: Callable[[Array], Array] = _unchanged
    inverse: Callable[[Array], Array] = _unchanged
    excluded: Array | None = None


@dataclass
class Signal:
    """The working record of one block. Each stage replaces its `values`, and notes what it finds.

    Attributes
    ----------
    conditioner
        The settings of the stages.
    values
        (components, *axes). They start in the image's units, in double precision, with NaN where
        there is no value. They end in units of the noise, on the filters' grid.
    given
        The user's map of the noise's standard deviation, in the shape and units that `values` start
        in.
    spatial_level
        (components, *axes of a frame): the noise's variance over its profile's, if that varies with
        position.
    copies
        The lines and frames that repeat others.
    untouched
        A mask of the pixels that hold no noise, on the image's grid and without the `copies`. They
        go back out as they came in. It is empty until the stage `mask` has run.
    units
        Each component's offset and unit, in the image's units.
    unwhitened
        The values on the filters' grid, before their spectrum was shaped.
    variance
        The variance of the white noise at each of the final `values`, times the strength squared.
    levels
        Each component's variance over its profile's, on the filters' grid. It is None for a
        component in which they are the same.
    stages
        The stages that have been applied, in order.
    """

    conditioner: Conditioner
    values: Array
    given: Array | None = None
    spatial_level: Array | None = None
    copies: Copies | None = None
    untouched: Array = field(default_factory=lambda: np.zeros(0, bool))
    units: tuple[tuple[float, float], ...] = ()
    unwhitened: Array = field(default_factory=lambda: np.zeros(0))
    variance: Array = field(default_factory=lambda: np.zeros(0))
    levels: list[Array | None] = field(default_factory=list)
    stages: list[Stage] = field(default_factory=list)

    def through(self, fits: Iterable[FitStage]) -> Signal:
        """Fit and apply each of the stages `fits` in turn, and return this signal."""
        self.stages += [stage for fit in fits if (stage := fit(self)) is not None]
        return self

    @property
    def gaps(self) -> Array:
        """The `untouched` pixels, on the filters' grid."""
        return self.conditioner.grid.on_grid(self.untouched)

    def forward(self, difference: Array) -> Array:
        """Take a `difference` from the image's shape and units to those of the filters."""
        for stage in self.stages:
            difference = stage.forward(difference)
        return difference

    def inverse(self, white: Array, *, with_excluded: bool = False) -> Array:
        """Take a difference in the filters' shape and units back to those of the image.

        If `with_excluded` is true, the noise that the stages took out themselves is added. The
        result is then all that is to be subtracted from the block when a filter removes `white`.
        """
        for stage in reversed(self.stages):
            white = stage.inverse(white)
            if with_excluded and stage.excluded is not None:
                white = white + stage.excluded
        return white

    def excluded(self) -> Array:
        """Return the noise that the stages took out themselves, in the image's shape and units."""
        return self.inverse(np.zeros_like(self.values), with_excluded=True)

    def deviations(self, denoised: Array) -> Array:
        """Return the noise's standard deviation at each pixel, as `noise_deviations` does."""
        return noise_deviations(self.conditioner, self.levels, denoised)


# A function of the module `stages`. It changes the signal, and returns the `Stage` that undoes
# that, or None if there is nothing to undo.
FitStage: TypeAlias = Callable[[Signal], Stage | None]


def noise_deviations(
    conditioner: Conditioner, levels: list[Array | None], denoised: Array
) -> Array:
    """Return the noise's standard deviation at each pixel of a `denoised` block.

    Both are (components, *axes), in the image's units, and `levels` are the block's
    `Signal.levels`. For a magnitude image, it is the noise of the real and imaginary parts under
    it. The strength has no part in it, and neither have stripes or a fixed pattern.
    """
    deviations, shape = np.zeros(denoised.shape), conditioner.shape_on_grid(denoised.shape[1:])
    for part, profile, level, picture in zip(
        deviations, conditioner.profiles, levels, denoised, strict=True
    ):
        if profile.sigma:
            part += profile.deviation[-1] if profile.coils else profile.deviation_at(picture)
        if level is not None:
            part *= conditioner.grid.off_grid(np.broadcast_to(np.sqrt(level), shape), part.shape)
    return deviations
