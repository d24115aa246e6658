"""How far a denoised block can be trusted, with no reference: its error, and what it has lost.

Each measure takes a `DenoisedRun`, and returns a map of its values' shape, in the image's units.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import TypeAlias

import numpy as np
from scipy import ndimage

from ..core.algebra import smoothstep
from ..core.types import PLANE, Array
from ..noise.copies import Copies
from ..noise.profile import NoiseProfile
from ..noise.rician import with_floor
from ..priors.spot_recovery import lost_signal
from . import stages
from .block import Block
from .plan import Plan
from .signal import FitStage, Signal


@dataclass(frozen=True)
class DenoisedRun:
    """A run of a block: its `values` (components, *axes), and what its plan made of them.

    For `uncertainty`, `again` is what the plan made of them once they were `nudged`. The arrays
    lack the lines and frames that are `copies`.
    """

    block: Block
    run: slice
    values: Array
    denoised: Array
    again: Array | None = None
    copies: Copies | None = None

    def whitened(self, *more: FitStage) -> Signal:
        """The values with white noise, at its true level whatever the strength."""
        conditioner = replace(self.block.plan.conditioner, strength=1.0)
        signal = self.block.signal(conditioner, self.run, self.values)
        if signal.given is not None and self.copies is not None:
            signal.given = self.copies.dropped(signal.given)
        return signal.through((*stages.WHITENING, *more))


Measure: TypeAlias = Callable[[DenoisedRun], Array]

# In deviations of the noise. Less measures the groups' jitter, and more a noisier image.
_NUDGE = 0.35
# In pixels: the blur on the two measures of one draw's effect.
_SMOOTHING = (4.5, 2.0)
_MARGIN = 1.03
# Features this clear are too often chance to put back, but can be counted against chance.
_FAINT = (2.6, 3.8)
# In deviations of a sum or of a mean: what chance does not reach.
_BEYOND_CHANCE, _CLEARLY = 3.0, (4.5, 6.0)
# In pixels: the windows in which a residual is tested for looking like a picture.
_WINDOWS = (4, 12)
# The variance that a (1, 2, 1) blur leaves of white noise, and how its local mean strays.
_BLURRED, _STRAYS = (6 / 16) ** 2, 0.65


def measured(measure: Measure, done: DenoisedRun) -> Array:
    """Copied lines and frames are left out of the measuring, and get their originals' values."""
    copies = stages.copies_in(done.values, done.block.plan.conditioner)
    values, denoised = map(copies.dropped, (done.values, done.denoised))
    again = None if done.again is None else copies.dropped(done.again)
    found = measure(DenoisedRun(done.block, done.run, values, denoised, again, copies))
    return np.where(np.isnan(done.values), np.nan, copies.restored(found))


def nudged(done: DenoisedRun) -> Array:
    """Its values with a little more of their own kind of noise."""
    return np.asarray(done.values + _NUDGE * measured(_drawn_noise, done))


def allowing_for_nudge(plan: Plan) -> Plan:
    """A series's tests for faint events would take the nudge for many more of them."""
    more = math.hypot(1, _NUDGE) if plan.conditioner.series else 1
    return plan.with_strength(plan.conditioner.strength * more)


def _drawn_noise(done: DenoisedRun) -> Array:
    """Noise like the run's own. Each place in an image gets the same again."""
    signal, rng = done.whitened(stages.time), np.random.default_rng(done.block.origin(done.run))
    signs = 2 * rng.integers(2, size=signal.values.shape, dtype=np.int8) - 1
    return signal.inverse(signs * np.sqrt(signal.variance))


def noise_map(done: DenoisedRun) -> Array:
    """The noise's deviation at each pixel, and 0 where a pixel has none."""
    signal = done.whitened()
    return np.where(signal.untouched, 0, signal.deviations(done.denoised))


def noise_level(done: DenoisedRun) -> Array:
    """The size of a draw of all the noise, whose mean square is the input's error."""
    return np.asarray(np.hypot(_drawn_noise(done), done.whitened().excluded()))


def uncertainty(done: DenoisedRun) -> Array:
    """The RMS error to expect at each pixel.

    By Tweedie's formula, an ideal denoiser's squared error is the noise's variance times the
    derivative of a pixel's output by its input. Adding a little noise measures that. Its mean with
    the noise that comes through is steadier, and nearer the truth for a real denoiser.
    """
    assert done.again is not None
    noise, change = _drawn_noise(done), np.nan_to_num(done.again - done.denoised) / _NUDGE
    unit = np.abs(noise).max() or 1.0
    noise, change = ((own / unit).astype(np.float32) for own in (noise, change))
    # A pixel that the nudge takes across the threshold for hot ones jumps.
    most = 3 * np.sqrt(np.abs(ndimage.uniform_filter(noise**2, 5, axes=PLANE)))
    change = np.clip(change, -most, most)
    follows, passes = (
        ndimage.gaussian_filter(change * other, width, axes=PLANE, truncate=3)
        for other, width in zip((noise, change), _SMOOTHING, strict=True)
    )
    squared = (np.maximum(follows, 0) + passes) / 2
    if done.block.plan.conditioner.strength > 1:
        # The formula knows nothing of smoothing too much. Stein's estimate does, but is noisy.
        residual = np.where(noise == 0, 0, done.values - done.denoised) / unit
        removed, variance = ndimage.gaussian_filter(
            np.stack([residual, noise]) ** 2, _SMOOTHING[0], axes=PLANE
        )
        squared = np.maximum(squared, removed - _MARGIN * variance + 2 * follows)
    return np.asarray(np.sqrt(squared) * np.float64(unit))


def removed_signal(done: DenoisedRun, whitened: Signal | None = None) -> Array:
    """The part of the residual that its noise does not explain. Noise alone gives 0.

    A caller that has `done.whitened()` already can pass it.
    """
    residual = _white_residual(done, signal := whitened or done.whitened())
    # Shot noise's variance was read from the noisy pixels, and would make their dips look deep.
    variance = ndimage.gaussian_filter(signal.variance, _WINDOWS[0], axes=PLANE)
    scaled = residual / np.sqrt(variance)
    detail = _picture_in(scaled)
    return signal.inverse((detail + _faint_features(scaled - detail)) * np.sqrt(variance))


def _white_residual(done: DenoisedRun, signal: Signal) -> Array:
    """What the filters took, as they saw it."""
    conditioner, denoised = signal.conditioner, done.denoised.copy()
    if conditioner.has_floor:
        sigmas = signal.deviations(denoised)
        stages.shift_floor(with_floor, denoised, sigmas, signal.untouched, conditioner)
    residual = np.where(signal.untouched, 0, done.values - denoised)
    if done.block.plan.conditioner.strength:
        residual -= signal.excluded()
    # A series loses more of its stripes than one frame shows by itself.
    return signal.forward(without_lines(residual, conditioner.profiles))


def without_lines(residual: Array, profiles: Sequence[NoiseProfile]) -> Array:
    """The `residual` (components, ...), in place, less the means of the lines that have stripes."""
    for part, profile in zip(residual, profiles, strict=True):
        lines, measured = profile.patterns, part != 0
        for axis, size in ((-1, lines.rows or lines.bands[0]), (-2, lines.columns)):
            if size:
                counts = np.maximum(measured.sum(axis, keepdims=True), 1)
                part -= measured * part.sum(axis, keepdims=True) / counts
    return residual


def _blurred(planes: Array) -> Array:
    for axis in PLANE:
        planes = ndimage.correlate1d(planes, [0.25, 0.5, 0.25], axis, mode="constant")
    return planes


def _picture_in(residual: Array) -> Array:
    """Its lower frequencies, wherever they are stronger than in white noise."""
    low = _blurred(residual)
    share = np.zeros_like(residual)
    for width in _WINDOWS:
        smooth, whole = ndimage.gaussian_filter(np.stack([low, residual]) ** 2, width, axes=PLANE)
        excess = smooth / (_BLURRED * whole + 1e-12)
        # The logarithm's tail is near a normal one. A window at the edge holds fewer pixels.
        room = np.outer(*(_inside(size, width) for size in residual.shape[-2:]))
        evidence = smoothstep(np.log(excess + 1e-6) * width * np.sqrt(room) / _STRAYS, _CLEARLY)
        share = np.maximum(share, evidence * np.sqrt(1 - 1 / np.maximum(excess, 1)))
    return np.asarray(low * share, np.float32)


def _inside(size: int, width: float) -> Array:
    return np.asarray(ndimage.gaussian_filter1d(np.ones(size), width, mode="constant"))


def _faint_features(residual: Array) -> Array:
    """Peaks and dips, as far as there are more of them than in the same pixels shuffled."""
    # Missing pixels stay in their places, or they would thin the others out.
    shuffled, measured = residual.copy(), residual != 0
    shuffled[measured] = np.random.default_rng(0).permutation(residual[measured])
    # The filters keep some of the noise's lower frequencies, which shuffling would give back.
    spreads = [np.median(np.abs(_blurred(own))) for own in (residual, shuffled)]
    shuffled *= min(spreads[0] / spreads[1], 1) if spreads[1] else 1
    unit = np.ones_like(residual)
    found, chance = (lost_signal(own, unit, limits=_FAINT) for own in (residual, shuffled))
    for sign in (1, -1):
        energy, usual = (np.sum(np.maximum(sign * own, 0) ** 2) for own in (found, chance))
        # Each sum is of features whose energy is about the square of the threshold.
        excess = energy - usual - _BEYOND_CHANCE * _FAINT[0] * np.sqrt(2 * usual + _FAINT[1] ** 2)
        found[sign * found > 0] *= np.sqrt((energy - usual) / energy) if excess > 0 else 0
    return found
