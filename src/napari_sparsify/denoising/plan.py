"""The two halves of denoising: fitting a small plan to a sample, and applying it to a block."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np
from scipy import fft, ndimage

from ..core.algebra import centre_rows
from ..core.patches import sample_patches
from ..core.runtime import checkpoint
from ..core.types import Array, Shape
from ..models.model import Model
from .blind import Evidence, measure_level
from .defects import fill, hot_pixels, plateaus
from .profile import NoiseProfile
from .spots import restore_spots

_PLATEAU_SIDE = 16
_FLUX_WINDOW = 45
# Photons come in lumps: where they are few, noise has longer tails than its variance tells.
_PHOTON_ALLOWANCE = 0.1


class Filter(Protocol):
    """Removes white noise of a known local variance from (components, *axes)."""

    @property
    def model(self) -> Model: ...

    @property
    def halo(self) -> Shape:
        """How far beyond a block, along each axis, the input affects it noticeably."""

    def __call__(self, noisy: Array, variance: Array, origin: Shape) -> Array: ...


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

    def forward(self, block: Array) -> Conditioned:
        values, variance = np.empty((2, *block.shape), np.float32)
        untouched, scales = np.empty(block.shape, bool), np.empty(len(block))
        for part, (image, profile) in enumerate(zip(block, self.profiles, strict=True)):
            checkpoint()
            untouched[part] = _untouched(image, profile)
            valid = image[~untouched[part]]
            offset = float(np.quantile(valid[::17], 0.5, method="lower")) if valid.size else 0.0
            # Single precision cannot resolve noise far below the image's range.
            scales[part] = (
                max(profile.sigma, 1e-7 * float(np.ptp(valid)) if valid.size else 0) or 1.0
            )
            units = np.where(untouched[part], 0, image - offset) / scales[part]
            values[part] = fill(units.astype(np.float32), untouched[part])
            local = profile.rescaled(1 / scales[part], -offset / scales[part])
            varies = len(local.intensity) > 1
            intensity = (
                ndimage.gaussian_filter(values[part], 1.5, axes=(-2, -1))
                if varies
                else values[part]
            )
            allowance = np.float32(_PHOTON_ALLOWANCE * local.gain**2)
            variance[part] = np.maximum(local.variance(intensity) + allowance, 1e-4)
            values[part] = _shape_spectrum(values[part], profile, -0.5)
        if len(block) > 1:
            values = np.tensordot(self.mixing, values, 1)
            variance = np.tensordot(self.excess[:, None] * self.mixing**2, variance, 1)
        return Conditioned(values, variance, untouched, scales)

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


@dataclass(frozen=True)
class Training:
    """What a method may learn from: conditioned samples of the first component."""

    images: list[Array]  # NaN where there is nothing to learn from
    variances: list[Array]
    shape: Shape
    spacing: tuple[float, ...]
    # "even" and white, "uneven" with intensity, or strongly "correlated".
    noise_kind: str
    rng: np.random.Generator

    def patches(self, patch: Shape, count: int, *, keep_means: bool = False) -> Array:
        """Up to `count` patches in random order, one a row, each scaled to noise of 1."""
        seed = self.rng.integers(2**63)
        fits = [all(np.greater_equal(image.shape, patch)) for image in self.images]

        def draw(blocks: list[Array]) -> Array:
            blocks = [block for block, fit in zip(blocks, fits, strict=True) if fit]
            return sample_patches(blocks, patch, count, np.random.default_rng(seed))

        rows = draw(self.images)
        rows = rows - np.float32(self.value_range[0]) if keep_means else centre_rows(rows)
        if self.noise_kind == "even":
            rows /= np.sqrt(max(np.nanmax(v, initial=1e-4) for v in self.variances))
        else:
            rows /= np.sqrt(draw(self.variances).mean(axis=1, keepdims=True))
        return rows[self.rng.permutation(len(rows))]

    @property
    def value_range(self) -> tuple[float, float]:
        low = min(float(np.nanmin(image, initial=0)) for image in self.images)
        return low, max(float(np.nanmax(image, initial=low + 1)) for image in self.images)

    @property
    def grey_level(self) -> float:
        """One step of an 8-bit scale over the image's range, in units of the noise."""
        low, high = self.value_range
        return (high - low) / 255


@dataclass(frozen=True)
class Plan:
    """All that is needed to denoise any block of the slices that it was fitted to."""

    conditioner: Conditioner
    filter: Filter
    keeps_flux: bool

    @classmethod
    def fit(
        cls,
        blocks: list[Array],
        conditioner: Conditioner,
        fit_filter: Callable[[Training], Filter],
        shape: Shape,
        spacing: tuple[float, ...],
        seed: int,
        keeps_flux: bool,
    ) -> Plan:
        conditioned = [conditioner.forward(block) for block in blocks]
        # Lone missing pixels are filled well enough to learn from; areas are not.
        gaps = [_areas(np.logical_and.reduce(c.untouched)) for c in conditioned]
        training = Training(
            [np.where(gap, np.nan, c.values[0]) for c, gap in zip(conditioned, gaps, strict=True)],
            [
                np.where(gap, np.nan, c.variance[0])
                for c, gap in zip(conditioned, gaps, strict=True)
            ],
            shape,
            spacing,
            conditioner.noise_kind,
            np.random.default_rng(seed),
        )
        return cls(conditioner, fit_filter(training), keeps_flux)

    def apply(self, block: Array, origin: Shape) -> Array:
        """Denoise a double-precision block (components, *axes) that starts at `origin`."""
        conditioned = self.conditioner.forward(block)
        if conditioned.untouched.all():
            return block
        denoised = self.filter(conditioned.values, conditioned.variance, origin)
        if self.keeps_flux and min(block.shape[-2:]) > 16:
            denoised = restore_spots(conditioned.values, denoised, conditioned.variance)
        residual = self.conditioner.backward(conditioned.values - denoised)
        residual[conditioned.untouched] = 0
        if self.keeps_flux:
            residual -= _local_mean(residual, ~conditioned.untouched)
        return np.asarray(
            block - residual * conditioned.scales.reshape(-1, *[1] * (block.ndim - 1))
        )


def _areas(mask: Array) -> Array:
    return ndimage.binary_opening(mask, np.ones((2,) * mask.ndim, bool)) if mask.any() else mask


def _local_mean(residual: Array, valid: Array) -> Array:
    """What the filter took from each neighbourhood's total, as weights that follow the data do."""

    def blur(image: Array) -> Array:
        for _ in range(2):
            image = ndimage.uniform_filter(image, _FLUX_WINDOW, axes=(-2, -1))
        return image

    if valid.all():
        return blur(residual)
    return np.asarray(valid * blur(residual) / np.maximum(blur(valid.astype(np.float32)), 1e-3))
