"""The noise of one component: its level against intensity, its spectrum and its patterns.

A *component* is a channel, one colour of an RGB image, or the real or imaginary part of an image.
"""

from __future__ import annotations

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

import numpy as np

from ..core.types import Array
from .findings import Finding


@dataclass(frozen=True)
class Patterns:
    """The sizes of stripes, bands and ripple, in the image's units. It is false if there are none.

    Attributes
    ----------
    rows, columns
        The standard deviation of the rows' offsets, and of the columns'.
    waves
        For each wave of ripple: its cycles per pixel down and across the image, and its amplitude.
    bands
        For offsets that neighbouring rows share: their standard deviation, and their width in rows.
    """

    rows: float = 0.0
    columns: float = 0.0
    waves: tuple[tuple[float, float, float], ...] = ()
    bands: tuple[float, float] = (0.0, 0.0)

    def __bool__(self) -> bool:
        return bool(self.rows or self.columns or self.waves or self.bands[0])

    def __add__(self, other: Patterns) -> Patterns:
        """Combine independent patterns. Of two sets of bands, only the stronger is kept."""
        lines = math.hypot(self.rows, other.rows), math.hypot(self.columns, other.columns)
        return Patterns(*lines, self.waves + other.waves, max(self.bands, other.bands))

    def scaled(self, factor: float) -> Patterns:
        """Return the same patterns, `factor` times as strong."""
        waves = tuple((down, across, height * factor) for down, across, height in self.waves)
        bands = self.bands[0] * factor, self.bands[1]
        return Patterns(self.rows * factor, self.columns * factor, waves, bands)

    def describe(self) -> list[str]:
        """Return a phrase for each pattern that is present, such as "row stripes of 2.1"."""
        lines = {"row stripes": self.rows, "column stripes": self.columns, "bands": self.bands[0]}
        return [f"{name} of {size:.2g}" for name, size in lines.items() if size] + [
            f"ripple of {height:.2g} every {1 / np.hypot(down, across):.1f} pixels"
            for down, across, height in self.waves
        ]


@dataclass(frozen=True, eq=False)
class NoiseProfile:
    """The noise of one channel, colour or complex part, in the image's units.

    Attributes
    ----------
    sigma
        The standard deviation, as a root mean square over the pixels.
    intensity, deviation
        The curve of the noise: intensities in rising order, and the standard deviation at each. The
        variance is linear between them.
    spectrum
        The relative power, with mean 1, at the frequencies of a square DCT. None for white noise.
    lags
        In a series, the noise's correlation between frames that are 1, 2, ... apart. It is empty if
        the frames have independent noise.
    fixed
        In a series, the standard deviation at each `intensity` of a fixed pattern, which is the
        same in all frames and is not part of `sigma`. None if no such pattern is removed.
    patterns, still_patterns
        The stripes and ripple that are removed: those of a single image or that change from frame
        to frame, and those that all frames of a series share. They are not part of `sigma`.
    patchy
        Whether the level also varies with position. It is then measured around each pixel.
    photon
        The height of one photon's pulse if most pixels have no light, and otherwise 0.
    repeats
        The factor by which the image was enlarged by repeating rows and columns. The other fields
        describe the noise without those copies.
    coils
        For a magnitude image, the number of coils whose noise makes its floor, and otherwise 0.
    findings
        The kinds of noise that were seen, and why each is removed, if it is. The kinds are those of
        `findings.KINDS`, in which "grain" is noise that neighbouring pixels share.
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
        """Return white noise with a standard deviation of `sigma` at all intensities."""
        return cls(sigma, np.full(1, intensity), np.full(1, sigma))

    def scaled(self, factor: float) -> NoiseProfile:
        """Return noise that is `factor` times as strong, at the same intensities."""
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
        """Return the noise of the mean of `frames` frames, taken as a single image.

        What changes between frames falls with the square root of their number. The fixed pattern
        does not fall and joins the curve, and `still_patterns` join `patterns`. The frames count as
        independent even if there are `lags`, and bands are dropped.
        """
        changing = self.scaled(frames**-0.5)
        deviation = np.hypot(changing.deviation, 0 if self.fixed is None else self.fixed)
        ratio = np.mean(deviation / changing.deviation) if self.fixed is not None else 1.0
        return replace(
            self,
            sigma=changing.sigma * float(ratio),
            deviation=deviation,
            lags=(),
            fixed=None,
            # In a single image, bands cannot be told from the specimen.
            patterns=replace(changing.patterns, bands=(0.0, 0.0)) + self.still_patterns,
            still_patterns=Patterns(),
            photon=self.photon / frames,
        )

    def noting(self, *findings: Finding) -> NoiseProfile:
        """Return the profile with these `findings` appended."""
        return replace(self, findings=self.findings + findings)

    def removes(self, kind: str) -> bool:
        """Return True if this `kind` of noise, such as "grain", was seen and is to be removed."""
        return any(finding.kind == kind and finding.reason for finding in self.findings)

    def with_patterns_of(self, other: NoiseProfile) -> NoiseProfile:
        """Return the profile with the stripes and ripple that `other` removes added to its own.

        If `other` removes a fixed pattern, that replaces this profile's. It also gains the findings
        of all kinds that `other` removes.
        """
        fixed = self.fixed
        if other.fixed is not None:
            fixed = np.interp(self.intensity, other.intensity, other.fixed)
        return replace(
            self,
            patterns=self.patterns + other.patterns,
            still_patterns=self.still_patterns + other.still_patterns,
            fixed=fixed,
        ).noting(*(finding for finding in other.findings if finding.reason))

    def without(self, kinds: Collection[str]) -> NoiseProfile:
        """Return the profile for a user who keeps these `kinds` of noise, so that they stay.

        If grain is kept, white noise at the lowest power of its spectrum is still removed.
        """
        profile = self
        if "grain" in kinds and self.spectrum is not None:
            profile = replace(profile.scaled(float(np.sqrt(self.spectrum.min()))), spectrum=None)

        def left_to_remove(patterns: Patterns) -> Patterns:
            waves = () if "ripple" in kinds else patterns.waves
            return replace(Patterns() if "stripes" in kinds else patterns, waves=waves)

        return replace(
            profile,
            patterns=left_to_remove(self.patterns),
            still_patterns=left_to_remove(self.still_patterns),
            fixed=None if "fixed_pattern" in kinds else self.fixed,
            repeats=1.0 if "grain" in kinds else self.repeats,
            findings=tuple(Finding(f.kind) if f.kind in kinds else f for f in self.findings),
        )

    def fixed_share(self, intensity: Array) -> Array:
        """Return the fixed pattern's variance over the changing noise's, at each `intensity`.

        It is 0 if no fixed pattern is removed.
        """
        shares = 0 * self.deviation if self.fixed is None else (self.fixed / self.deviation) ** 2
        return np.asarray(np.interp(intensity, self.intensity, shares))

    def distance(self, other: NoiseProfile) -> float:
        """Return the mean absolute log ratio of the variances, at this profile's intensities.

        It is 0 for the same noise, and infinite if only one of the two has any.
        """
        if self.sigma == 0 or other.sigma == 0:
            return 0.0 if self.sigma == other.sigma else np.inf
        first, second = self.rescaled(1 / self.sigma), other.rescaled(1 / self.sigma)
        with np.errstate(divide="ignore", over="ignore"):
            ratios = second.variance(first.intensity) / first.deviation**2
            return float(np.abs(np.log(ratios)).mean())

    def rescaled(self, factor: float, shift: float = 0.0) -> NoiseProfile:
        """Return the noise of ``image * factor + shift``."""
        return replace(self.scaled(factor), intensity=self.intensity * factor + shift)

    @property
    def gain(self) -> float:
        """The slope of variance against intensity, or 0. For shot noise it is one photon's size.

        The slope is taken from the curve's darkest point to its noisiest. It is 0 unless the
        brightest point is noisier than the darkest.
        """
        top = int(np.argmax(self.deviation))
        if top == 0 or self.deviation[-1] <= self.deviation[0]:
            return 0.0
        low, high = self.deviation[[0, top]]
        return float((high - low) * ((high + low) / (self.intensity[top] - self.intensity[0])))

    def variance(self, intensity: Array) -> Array:
        """Return the noise's variance at each `intensity`, as float32 of the same shape.

        Beyond its ends, the curve goes on with a slope of `gain`, down to half of its lowest
        variance.
        """
        known, variance = self.intensity, self.deviation**2
        if len(known) == 1:
            return np.full(intensity.shape, variance[0], np.float32)
        beyond = intensity - np.clip(intensity, known[0], known[-1])
        values = np.interp(intensity, known, variance) + self.gain * beyond
        return np.asarray(np.maximum(values, variance.min() / 2).astype(np.float32))

    def deviation_at(self, intensity: Array) -> Array:
        """Return the noise's standard deviation at each `intensity`, as float64.

        Unlike `variance`, it cannot overflow with very large values. `sigma` must not be 0.
        """
        unit = self.rescaled(1 / self.sigma)
        return self.sigma * np.sqrt(unit.variance(intensity / self.sigma), dtype=float)

    def power(self, rows: int, columns: int, grid_scale: Sequence[float] = (8, 8)) -> Array:
        """Return the noise's relative power at the DCT frequencies of a (rows, columns) plane.

        White noise has 1 everywhere. For a plane on a coarse grid, `grid_scale` is that grid's size
        in eighths of the image's, along rows and columns: it holds only the lowest frequencies.
        """
        if self.spectrum is None:
            return np.ones((rows, columns), np.float32)
        known = np.arange(len(self.spectrum))
        down, across = (
            np.minimum(np.arange(count) * len(known) * eighths / 8 / count, known[-1])
            for count, eighths in zip((rows, columns), grid_scale, strict=True)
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
