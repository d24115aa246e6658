"""From an image's units and noise to the white noise of level 1 that filters expect, and back."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import ndimage

from ...core.runtime import map_rows, portion
from ...core.slices import some_planes
from ...core.types import Array, Shape
from .defects import fill, hot_pixels, plateaus
from .evidence import Evidence
from .lasting import frame_levels
from .level import measure_level
from .position import local_level
from .profile import NoiseProfile
from .whitening import OWN_GRID, Whitener, choose_grid

_PLATEAU_SIDE = 16
# Between neighbours. Noise above this gets the priors' wider margins.
_CORRELATED = 0.3
# A component with under this much of the mean variance has only chance to blame.
_EVEN_COMPONENTS = 1.25
_PIXELS_AT_ONCE = 2**17


@dataclass(frozen=True)
class Conditioned:
    """A block in units of its noise, with that noise white, on the conditioner's grid.

    `untouched` pixels go back out as they came in, and are `gaps` on that grid. What is `aside`
    is noise that the filters need not see. Those two are on the block's own grid.
    """

    values: Array
    variance: Array
    gaps: Array
    untouched: Array
    aside: Array | None
    # Each component's unit, in a shape that broadcasts against the block.
    scales: Array
    strength: float

    def frame_levels(self) -> Array:
        """For a series: each frame's noise variance over what was measured for all."""
        return frame_levels(self.values, self.variance, self.gaps) * self.strength**2


@dataclass(frozen=True)
class Conditioner:
    """Takes blocks from the image's units to what filters expect, and their residuals back.

    Components are rotated by `mixing`, so that the first holds most of the picture. Noise that
    they have in common then shows as `excess` variance. `strength` multiplies the noise.
    """

    profiles: tuple[NoiseProfile, ...]
    mixing: Array
    excess: Array
    strength: float = 1.0
    eighths: Shape = OWN_GRID
    # Whether blocks are (components, frames, *axes).
    series: bool = False

    @classmethod
    def fit(
        cls,
        blocks: list[Array],
        profiles: Sequence[NoiseProfile],
        *,
        strength: float,
        blind: bool,
        frames: int,
    ) -> Conditioner:
        """For a series of several `frames`, the blocks are some of those."""
        count = len(profiles)
        grids = [_grid_for(p, some_planes(blocks, n), frames) for n, p in enumerate(profiles)]
        fitted = cls(
            tuple(profiles),
            np.eye(count, dtype=np.float32),
            np.ones(count, np.float32),
            strength,
            tuple(np.max(grids, axis=0).tolist()),
        )
        if count > 1:
            fitted = fitted._with_mixing(blocks)
            fitted = fitted._with_excess(blocks) if blind else fitted
        return replace(fitted, series=frames > 1)

    def _with_mixing(self, blocks: list[Array]) -> Conditioner:
        details = [np.diff(self.forward(block).values, axis=-1) for block in blocks]
        details = [ndimage.uniform_filter(d, 3, axes=(-2, -1)).reshape(len(d), -1) for d in details]
        _, vectors = np.linalg.eigh(sum(d.astype(float) @ d.T for d in details))
        return replace(self, mixing=vectors.T[::-1].astype(np.float32))

    def _with_excess(self, blocks: list[Array]) -> Conditioner:
        conditioned = [self.forward(block) for block in blocks]
        units = [
            np.where(c.gaps.any(0), np.nan, c.values / np.sqrt(c.variance)) for c in conditioned
        ]
        levels = []
        for part in range(len(self.profiles)):
            planes = [p for unit in units for p in unit[part].reshape(-1, *unit.shape[-2:])]
            levels.append(measure_level(Evidence(planes), flat=True, white=True).sigma ** 2)
        shares = np.array(levels) / (np.mean(levels) or 1.0)
        if shares.max() <= _EVEN_COMPONENTS:
            return self
        return replace(self, excess=np.maximum(shares, 0.01).astype(np.float32))

    @property
    def noise_kind(self) -> str:
        if any(max(profile.correlation) > _CORRELATED for profile in self.profiles):
            return "correlated"
        return "uneven" if any(len(profile.intensity) > 1 for profile in self.profiles) else "even"

    @property
    def grid(self) -> Whitener:
        """For moving shapes and maps to the grid that all components share, and back."""
        return Whitener(self.profiles[0], self.eighths)

    def shape_on_grid(self, shape: Shape) -> Shape:
        return (*shape[:-2], *self.grid.shape(shape))

    def place_on_grid(self, origin: Shape) -> Shape:
        return (
            *origin[:-2],
            *(at * n // 8 for at, n in zip(origin[-2:], self.eighths, strict=True)),
        )

    def spacing_on_grid(self, spacing: tuple[float, ...]) -> tuple[float, ...]:
        return (
            *spacing[:-2],
            *(8 * s / n for s, n in zip(spacing[-2:], self.eighths, strict=True)),
        )

    def reach(self, halo: Shape) -> Shape:
        """A distance on the grid, in the image's pixels."""
        return (*halo[:-2], *(-(-8 * h // n) for h, n in zip(halo[-2:], self.eighths, strict=True)))

    def in_runs(self, work: Callable[[slice], object], image: Array) -> None:
        """Call `work` for all of an image; for a series, in runs of frames that fit the cache."""
        count = max(_PIXELS_AT_ONCE // image[0].size, 1) if self.series else len(image)
        with portion(0):
            for _ in map_rows(work, len(image), count):
                pass

    def forward(self, block: Array) -> Conditioned:
        values, variance = np.empty((2, *self.shape_on_grid(block.shape)), np.float32)
        untouched, scales = (
            np.empty(block.shape, bool),
            np.empty((len(block), *[1] * (block.ndim - 1))),
        )
        aside = None
        if self.eighths != OWN_GRID or any(profile.patterns for profile in self.profiles):
            aside = np.zeros(block.shape, np.float32)
        for part, (image, profile) in enumerate(zip(block, self.profiles, strict=True)):
            own = None if aside is None else aside[part]
            scales[part] = self._forward_component(
                image,
                profile.scaled(self.strength),
                values[part],
                variance[part],
                untouched[part],
                own,
            )
        if len(block) > 1:
            values = np.tensordot(self.mixing, values, 1)
            variance = np.tensordot(self.excess[:, None] * self.mixing**2, variance, 1)
        return Conditioned(
            values, variance, self.grid.on_grid(untouched), untouched, aside, scales, self.strength
        )

    def _forward_component(
        self,
        image: Array,
        profile: NoiseProfile,
        values: Array,
        variance: Array,
        untouched: Array,
        aside: Array | None,
    ) -> float:
        """Fills the last four, and returns the unit of `values`."""
        self.in_runs(lambda run: np.copyto(untouched[run], _untouched(image[run], profile)), image)
        valid = image[~untouched] if untouched.any() else image.ravel()
        offset = float(np.quantile(valid[::17], 0.5, method="lower")) if valid.size else 0.0
        # Single precision cannot resolve noise far below the image's range.
        scale = max(profile.sigma, 1e-7 * float(np.ptp(valid)) if valid.size else 0) or 1.0
        del valid
        local = profile.rescaled(1 / scale, -offset / scale)
        whitener = Whitener(local, self.eighths)

        still = None
        if self.series and local.patterns:
            counts = np.maximum((~untouched).sum(axis=0), 1)
            mean = np.sum((image - offset) / scale, axis=0, where=~untouched) / counts
            still = fill(mean.astype(np.float32), np.logical_and.reduce(untouched))

        def convert(run: slice) -> None:
            units = np.where(untouched[run], 0, image[run] - offset) / scale
            filled = fill(units.astype(np.float32), untouched[run])
            if aside is not None and local.patterns:
                aside[run] = local.patterns.in_planes(filled, untouched[run], still)
                filled -= aside[run]
            values[run], variance[run], beyond = whitener.forward(filled)
            if aside is not None and beyond is not None:
                aside[run] += beyond
            if local.patchy and self.strength:
                measured = variance[run] / self.strength**2
                variance[run] *= local_level(
                    values[run], measured, whitener.on_grid(untouched[run])
                )

        self.in_runs(convert, image)
        return scale

    def whitened(self, residual: Array) -> Array:
        """The inverse of `backward`."""
        parts = zip(residual, self.profiles, strict=True)
        white = np.stack([Whitener(p, self.eighths).whitened(own) for own, p in parts])
        return np.tensordot(self.mixing, white, 1)

    def backward(self, residual: Array, shape: Shape) -> Array:
        """To the planes of `shape`, still in units of the noise."""
        residual = np.tensordot(self.mixing.T, residual, 1) if len(residual) > 1 else residual
        parts = zip(residual, self.profiles, strict=True)
        return np.stack([Whitener(p, self.eighths).backward(own, shape) for own, p in parts])


def _grid_for(profile: NoiseProfile, planes: list[Array], frames: int) -> Shape:
    if profile.sigma == 0 or (profile.spectrum is None and not profile.photon):
        return OWN_GRID
    offset, sample = profile.intensity[0], []
    for plane in planes:
        gaps = _untouched(plane, profile)
        units = np.where(gaps, 0, plane - offset) / profile.sigma
        sample.append(fill(units.astype(np.float32), gaps))
    unit = profile.rescaled(1 / profile.sigma, -offset / profile.sigma)
    sample = [
        plane - unit.patterns.in_planes(plane, np.zeros(plane.shape, bool)) for plane in sample
    ]
    return choose_grid(unit, sample, frames)


def _untouched(image: Array, profile: NoiseProfile) -> Array:
    """Pixels that go back out as they came in."""
    if profile.sigma == 0:
        return np.ones(image.shape, bool)
    flat = plateaus(image, _PLATEAU_SIDE)
    if flat.any():
        # So few photons may arrive that a flat area is what the noise looks like.
        unit = profile.rescaled(1 / profile.sigma)
        flat[flat] = (
            unit.variance(image[flat] / profile.sigma) * _PLATEAU_SIDE**2 > 20 * unit.gain**2
        )
    return flat | np.isnan(image) | hot_pixels(image, profile.photon)
