"""The noise of one channel: its level against intensity, and its spectrum."""

from __future__ import annotations

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

import numpy as np

from ..core.types import Array
from .findings import Finding


@dataclass(frozen=True)
class Patterns:
    """The deviation of the rows' and columns' offsets, and each wave of ripple.

    A wave is its cycles a pixel down and across, and its amplitude. `bands` are offsets that
    several rows share, as their deviation and that number of rows.
    """

    rows: float = 0.0
    columns: float = 0.0
    waves: tuple[tuple[float, float, float], ...] = ()
    bands: tuple[float, float] = (0.0, 0.0)

    def __bool__(self) -> bool:
        return bool(self.rows or self.columns or self.waves or self.bands[0])

    def __add__(self, other: Patterns) -> Patterns:
        lines = math.hypot(self.rows, other.rows), math.hypot(self.columns, other.columns)
        return Patterns(*lines, self.waves + other.waves, max(self.bands, other.bands))

    def scaled(self, factor: float) -> Patterns:
        waves = tuple((down, across, height * factor) for down, across, height in self.waves)
        bands = self.bands[0] * factor, self.bands[1]
        return Patterns(self.rows * factor, self.columns * factor, waves, bands)

    def describe(self) -> list[str]:
        lines = {"row stripes": self.rows, "column stripes": self.columns, "bands": self.bands[0]}
        return [f"{name} of {size:.2g}" for name, size in lines.items() if size] + [
            f"ripple of {height:.2g} every {1 / np.hypot(down, across):.1f} pixels"
            for down, across, height in self.waves
        ]


@dataclass(frozen=True, eq=False)
class NoiseProfile:
    """Noise of one channel, in the image's units.

    Attributes
    ----------
    sigma
        The standard deviation, as a root mean square over the pixels.
    intensity, deviation
        Points of the standard deviation against intensity. Variance is linear between them.
    spectrum
        Relative power, with mean 1, at the frequencies of a square DCT. None for white noise.
    lags
        In a series, its correlation with the next frame, the one after, and so on while it has any.
    fixed
        In a series, the deviation at each `intensity` of a further pattern that is the same in
        all frames; or None.
    patterns, still_patterns
        Stripes and ripple that each frame has of its own, and those that all frames of a series
        share. They are not part of `sigma`.
    patchy
        Whether the level also varies with position. It is then measured around each pixel.
    photon
        Where most pixels have no light, the height of one photon; else 0.
    repeats
        How many times the image was enlarged by repeating rows and columns. The rest describes
        the noise without those copies.
    coils
        For a magnitude image, how many coils' noise makes its floor; else 0.
    findings
        The kinds of noise that were seen, and why each is removed, if it is.
    """

    sigma: float
    intensity: Array
    deviation: Array
    spectrum: Array | None = None
    lags: tuple[float, ...] = ()
    fixed: Array | None = None
    patterns: Patterns = Patterns()
    still_patterns: Patterns = Patterns()
    patchy: bool = False
    photon: float = 0.0
    repeats: float = 1.0
    coils: float = 0.0
    findings: tuple[Finding, ...] = ()

    @classmethod
    def white(cls, sigma: float, intensity: float = 0.0) -> NoiseProfile:
        return cls(sigma, np.full(1, intensity), np.full(1, sigma))

    def scaled(self, factor: float) -> NoiseProfile:
        """Noise `factor` times as strong, on the same image."""
        fixed = None if self.fixed is None else self.fixed * factor
        return replace(
            self,
            sigma=self.sigma * factor,
            deviation=self.deviation * factor,
            fixed=fixed,
            patterns=self.patterns.scaled(factor),
            still_patterns=self.still_patterns.scaled(factor),
            photon=self.photon * factor,
        )

    def in_mean(self, frames: int) -> NoiseProfile:
        """All the noise in the mean of so many frames. In one frame, the pattern is noise too."""
        changing = self.scaled(frames**-0.5)
        deviation = np.hypot(changing.deviation, 0 if self.fixed is None else self.fixed)
        ratio = np.mean(deviation / changing.deviation) if self.fixed is not None else 1.0
        return replace(
            self,
            sigma=changing.sigma * float(ratio),
            deviation=deviation,
            lags=(),
            fixed=None,
            # One picture cannot tell bands from its specimen.
            patterns=replace(changing.patterns, bands=(0.0, 0.0)) + self.still_patterns,
            still_patterns=Patterns(),
            photon=self.photon / frames,
        )

    def noting(self, *findings: Finding) -> NoiseProfile:
        return replace(self, findings=self.findings + findings)

    def removes(self, kind: str) -> bool:
        return any(found.kind == kind and found.reason for found in self.findings)

    def with_patterns_of(self, other: NoiseProfile) -> NoiseProfile:
        """With the stripes, ripple and fixed pattern that the other removes as well."""
        fixed = self.fixed
        if other.fixed is not None:
            fixed = np.interp(self.intensity, other.intensity, other.fixed)
        return replace(
            self,
            patterns=self.patterns + other.patterns,
            still_patterns=self.still_patterns + other.still_patterns,
            fixed=fixed,
        ).noting(*(found for found in other.findings if found.reason))

    def without(self, kinds: Collection[str]) -> NoiseProfile:
        """The profile for a user who keeps these kinds. Under grain, its floor is left."""
        own = self
        if "grain" in kinds and self.spectrum is not None:
            own = replace(own.scaled(float(np.sqrt(self.spectrum.min()))), spectrum=None)

        def left(patterns: Patterns) -> Patterns:
            waves = () if "ripple" in kinds else patterns.waves
            return replace(Patterns() if "stripes" in kinds else patterns, waves=waves)

        return replace(
            own,
            patterns=left(self.patterns),
            still_patterns=left(self.still_patterns),
            fixed=None if "fixed_pattern" in kinds else self.fixed,
            repeats=1.0 if "grain" in kinds else self.repeats,
            findings=tuple(Finding(f.kind) if f.kind in kinds else f for f in self.findings),
        )

    def fixed_share(self, intensity: Array) -> Array:
        """The fixed pattern's variance over the changing noise's."""
        shares = 0 * self.deviation if self.fixed is None else (self.fixed / self.deviation) ** 2
        return np.asarray(np.interp(intensity, self.intensity, shares))

    def distance(self, other: NoiseProfile) -> float:
        """The mean log ratio of the two variances, over this profile's intensities."""
        if self.sigma == 0 or other.sigma == 0:
            return 0.0 if self.sigma == other.sigma else np.inf
        own, other = self.rescaled(1 / self.sigma), other.rescaled(1 / self.sigma)
        with np.errstate(divide="ignore", over="ignore"):
            return float(np.abs(np.log(other.variance(own.intensity) / own.deviation**2)).mean())

    def rescaled(self, factor: float, shift: float = 0.0) -> NoiseProfile:
        """The noise of ``image * factor + shift``."""
        return replace(self.scaled(factor), intensity=self.intensity * factor + shift)

    @property
    def gain(self) -> float:
        """The rise of variance with intensity: for shot noise, the size of one photon."""
        top = int(np.argmax(self.deviation))
        if top == 0 or self.deviation[-1] <= self.deviation[0]:
            return 0.0
        low, high = self.deviation[[0, top]]
        return float((high - low) * ((high + low) / (self.intensity[top] - self.intensity[0])))

    def variance(self, intensity: Array) -> Array:
        """The variance at each intensity; past the ends it follows the curve's overall slope."""
        known, variance = self.intensity, self.deviation**2
        if len(known) == 1:
            return np.full(intensity.shape, variance[0], np.float32)
        beyond = intensity - np.clip(intensity, known[0], known[-1])
        values = np.interp(intensity, known, variance) + self.gain * beyond
        return np.asarray(np.maximum(values, variance.min() / 2).astype(np.float32))

    def deviation_at(self, intensity: Array) -> Array:
        """The same as a deviation, for values of any size."""
        unit = self.rescaled(1 / self.sigma)
        return self.sigma * np.sqrt(unit.variance(intensity / self.sigma), dtype=float)

    def power(self, rows: int, columns: int, grid_scale: Sequence[float] = (8, 8)) -> Array:
        """The spectrum at so many DCT frequencies, in each axis's lowest `grid_scale` eighths."""
        if self.spectrum is None:
            return np.ones((rows, columns), np.float32)
        known = np.arange(len(self.spectrum))
        down, across = (
            np.minimum(np.arange(count) * len(known) * own / 8 / count, known[-1])
            for count, own in zip((rows, columns), grid_scale, strict=True)
        )
        down, across = (np.maximum(1 - np.abs(at[:, None] - known), 0) for at in (down, across))
        return np.asarray(np.exp(down @ np.log(self.spectrum) @ across.T, dtype=np.float32))

    @property
    def correlation(self) -> tuple[float, float]:
        """The correlation of a pixel's noise with that of the next row and the next column."""
        if self.spectrum is None:
            return 0.0, 0.0
        n = len(self.spectrum)
        lag = np.cos(np.pi * (np.arange(n) + 0.5) / n)
        return float(self.spectrum.mean(1) @ lag / n), float(self.spectrum.mean(0) @ lag / n)
