"""From an image's units and noise to the white noise of level 1 that filters expect, and back."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import fft, ndimage

from ...core.runtime import map_rows, portion
from ...core.types import Array
from .blind import Evidence, measure_level
from .defects import fill, hot_pixels, plateaus
from .profile import NoiseProfile

_PLATEAU_SIDE = 16
_PIXELS_AT_ONCE = 2**17
# Photons come in lumps: where they are few, noise has longer tails than its variance tells.
_PHOTON_ALLOWANCE = 0.1


@dataclass(frozen=True)
class Conditioned:
    """A block in units of its noise, with that noise white."""

    values: Array
    variance: Array
    untouched: Array
    scales: Array


@dataclass(frozen=True)
class Conditioner:
    """Takes blocks from the image's units to what filters expect, and their residuals back.

    Components are rotated by `mixing`, so that the first holds most of the picture. Noise that
    they have in common then shows as `excess` variance.
    """

    profiles: tuple[NoiseProfile, ...]
    mixing: Array
    excess: Array
    # Whether blocks are (components, frames, *axes).
    series: bool = False

    @classmethod
    def fit(cls, blocks: list[Array], profiles: Sequence[NoiseProfile], blind: bool) -> Conditioner:
        count = len(profiles)
        unmixed = cls(tuple(profiles), np.eye(count, dtype=np.float32), np.ones(count, np.float32))
        if count == 1:
            return unmixed
        details = [np.diff(unmixed.forward(block).values, axis=-1) for block in blocks]
        details = [ndimage.uniform_filter(d, 3, axes=(-2, -1)).reshape(count, -1) for d in details]
        _, vectors = np.linalg.eigh(sum(d.astype(float) @ d.T for d in details))
        mixed = replace(unmixed, mixing=vectors.T[::-1].astype(np.float32))
        if not blind:
            return mixed
        conditioned = [mixed.forward(block) for block in blocks]
        units = [
            np.where(c.untouched.any(0), np.nan, c.values / np.sqrt(c.variance))
            for c in conditioned
        ]
        levels = []
        for part in range(count):
            planes = [p for unit in units for p in unit[part].reshape(-1, *unit.shape[-2:])]
            levels.append(measure_level(Evidence(planes, planes), flat=True, white=True).sigma ** 2)
        shares = np.array(levels) / (np.mean(levels) or 1.0)
        shared = shares.max() > 1.25
        return (
            replace(mixed, excess=np.maximum(shares, 0.01).astype(np.float32)) if shared else mixed
        )

    @property
    def noise_kind(self) -> str:
        if any(max(profile.correlation) > 0.3 for profile in self.profiles):
            return "correlated"
        return "uneven" if any(len(profile.intensity) > 1 for profile in self.profiles) else "even"

    def in_runs(self, work: Callable[[slice], object], image: Array) -> None:
        """Call `work` for all of an image; for a series, in runs of frames that fit the cache."""
        count = max(_PIXELS_AT_ONCE // image[0].size, 1) if self.series else len(image)
        with portion(0):
            for _ in map_rows(work, len(image), count):
                pass

    def forward(self, block: Array) -> Conditioned:
        values, variance = np.empty((2, *block.shape), np.float32)
        untouched = np.empty(block.shape, bool)
        parts = zip(block, self.profiles, values, variance, untouched, strict=True)
        scales = np.array([self._forward_component(*part) for part in parts])
        if len(block) > 1:
            values = np.tensordot(self.mixing, values, 1)
            variance = np.tensordot(self.excess[:, None] * self.mixing**2, variance, 1)
        return Conditioned(values, variance, untouched, scales)

    def _forward_component(
        self, image: Array, profile: NoiseProfile, values: Array, variance: Array, untouched: Array
    ) -> float:
        """Fills the last three, and returns the unit of `values`."""
        self.in_runs(lambda run: np.copyto(untouched[run], _untouched(image[run], profile)), image)
        valid = image[~untouched] if untouched.any() else image.ravel()
        offset = float(np.quantile(valid[::17], 0.5, method="lower")) if valid.size else 0.0
        # Single precision cannot resolve noise far below the image's range.
        scale = max(profile.sigma, 1e-7 * float(np.ptp(valid)) if valid.size else 0) or 1.0
        del valid
        local = profile.rescaled(1 / scale, -offset / scale)
        allowance = np.float32(_PHOTON_ALLOWANCE * local.gain**2)

        def convert(run: slice) -> None:
            units = np.where(untouched[run], 0, image[run] - offset) / scale
            intensity = filled = fill(units.astype(np.float32), untouched[run])
            if len(local.intensity) > 1:
                intensity = ndimage.gaussian_filter(filled, 1.5, axes=(-2, -1))
            variance[run] = np.maximum(local.variance(intensity) + allowance, 1e-4)
            values[run] = _shape_spectrum(filled, profile, -0.5)

        self.in_runs(convert, image)
        return scale

    def backward(self, residual: Array) -> Array:
        residual = np.tensordot(self.mixing.T, residual, 1) if len(residual) > 1 else residual
        return np.stack(
            [_shape_spectrum(*pair, 0.5) for pair in zip(residual, self.profiles, strict=True)]
        )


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
    return flat | np.isnan(image) | hot_pixels(image)


def _shape_spectrum(image: Array, profile: NoiseProfile, exponent: float) -> Array:
    if profile.spectrum is None:
        return image
    spectrum = fft.dctn(image, axes=(-2, -1)) * profile.power(*image.shape[-2:]) ** exponent
    return np.asarray(fft.idctn(spectrum, axes=(-2, -1)))
