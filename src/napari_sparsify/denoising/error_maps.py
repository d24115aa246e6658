"""How far a denoised block can be trusted, with no reference: its error, and what it has lost.

Each `Measure` takes a `DenoisedRun`, and returns a map (components, *axes) in the image's units.
A *run* is a few frames of a block of a series, or all of any other block. The *residual* is the
input minus the result.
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
from ..priors.spot_recovery import lost_spots
from . import stages
from .block import Block
from .plan import Plan
from .signal import FitStage, Signal


@dataclass(frozen=True)
class DenoisedRun:
    """A run of a block, before and after denoising. The arrays are (components, *axes).

    Attributes
    ----------
    block, run
        Where the values lie.
    values, denoised
        The input, and what the block's plan made of it.
    again
        What the plan made of the `nudged` input. Only `uncertainty` needs it.
    copies
        The repeated lines and frames that have been dropped from the arrays, if any.
    """

    block: Block
    run: slice
    values: Array
    denoised: Array
    again: Array | None = None
    copies: Copies | None = None

    def whitened(self, *more: FitStage) -> Signal:
        """Take the values through the whitening stages and any `more`, at a strength of 1.

        The signal's variance is then that of the true noise, whatever strength the user chose.
        """
        conditioner = replace(self.block.plan.conditioner, strength=1.0)
        signal = self.block.signal(conditioner, self.run, self.values)
        if signal.given is not None and self.copies is not None:
            signal.given = self.copies.dropped(signal.given)
        return signal.through((*stages.WHITENING, *more))


Measure: TypeAlias = Callable[[DenoisedRun], Array]

# The noise that `nudged` adds, in standard deviations of the input's. Less would measure the jitter
# of the patch groups, and more would measure the error of a noisier image.
_NUDGE = 0.35
# In pixels: the blurs on the nudge's effect times the nudge, and on that effect squared.
_SMOOTHING = (4.5, 2.0)
# Stein's estimate takes the noise's variance to be this much higher, as a margin.
_VARIANCE_MARGIN = 1.03
# Features with these z-scores are too often chance to put back, but can be counted against chance.
_FAINT_Z_SCORES = (2.6, 3.8)
# The energy of such features must be this many standard deviations above chance.
_MIN_ENERGY_Z_SCORE = 3.0
# Between these z-scores, a residual's excess of low frequencies goes from chance to certain.
_PICTURE_Z_SCORES = (4.5, 6.0)
# In pixels: the Gaussian windows in which a residual is tested for looking like a picture.
_WINDOWS = (4, 12)
# The share of white noise's variance that a (1, 2, 1) blur along both axes leaves.
_BLURRED_VARIANCE = (6 / 16) ** 2
# The standard deviation of that share's logarithm in a window, times the window's width.
_LOG_SCATTER = 0.65


def apply_measure(measure: Measure, done: DenoisedRun) -> Array:
    """Return the `measure` of a run, as (components, *axes), with NaN where the input has NaN.

    Repeated lines and frames are left out of the measuring, and get their originals' values.
    """
    copies = stages.copies_in(done.values, done.block.plan.conditioner)
    values, denoised = map(copies.dropped, (done.values, done.denoised))
    again = None if done.again is None else copies.dropped(done.again)
    mapped = measure(DenoisedRun(done.block, done.run, values, denoised, again, copies))
    return np.where(np.isnan(done.values), np.nan, copies.restored(mapped))


def nudged(done: DenoisedRun) -> Array:
    """Return the run's input with a little more noise of its own kind added."""
    return np.asarray(done.values + _NUDGE * apply_measure(_drawn_noise, done))


def allowing_for_nudge(plan: Plan) -> Plan:
    """Return the plan for `nudged` values: in a series, with the strength raised to match them.

    Otherwise a series's tests for faint events would take the added noise for many more of those.
    """
    factor = math.hypot(1, _NUDGE) if plan.conditioner.series else 1
    return plan.with_strength(plan.conditioner.strength * factor)


def _drawn_noise(done: DenoisedRun) -> Array:
    """Return random noise like the run's. It is seeded by the run's position, so it repeats."""
    signal = done.whitened(stages.time)
    rng = np.random.default_rng(done.block.origin(done.run))
    signs = 2 * rng.integers(2, size=signal.values.shape, dtype=np.int8) - 1
    return signal.inverse(signs * np.sqrt(signal.variance))


def noise_map(done: DenoisedRun) -> Array:
    """Return the noise's standard deviation at each pixel, and 0 where a pixel has no noise."""
    signal = done.whitened()
    return np.where(signal.untouched, 0, signal.deviations(done.denoised))


def noise_level(done: DenoisedRun) -> Array:
    """Return the absolute value of one random draw of all the noise, with stripes and the like.

    Only its mean square is meaningful: that is the input's mean squared error. It does not use
    `done.denoised`.
    """
    return np.asarray(np.hypot(_drawn_noise(done), done.whitened().excluded()))


def uncertainty(done: DenoisedRun) -> Array:
    """Return the RMS error to expect at each pixel. It needs `done.again`.

    By Tweedie's formula, an ideal denoiser's squared error is the noise's variance times the
    derivative of a pixel's output by its input. Adding a little noise measures that. Its mean with
    the noise that comes through is steadier, and nearer the truth for a real denoiser.
    """
    assert done.again is not None
    noise = _drawn_noise(done)
    change = np.nan_to_num(done.again - done.denoised) / _NUDGE
    # Scaled to a peak of 1, squares stay within the range of single precision.
    unit = np.abs(noise).max() or 1.0
    noise, change = ((values / unit).astype(np.float32) for values in (noise, change))
    # The result jumps where the nudge takes a pixel across the threshold for hot pixels.
    limit = 3 * np.sqrt(np.abs(ndimage.uniform_filter(noise**2, 5, axes=PLANE)))
    change = np.clip(change, -limit, limit)
    covariance, passed_noise = (
        ndimage.gaussian_filter(change * factor, width, axes=PLANE, truncate=3)
        for factor, width in zip((noise, change), _SMOOTHING, strict=True)
    )
    squared = (np.maximum(covariance, 0) + passed_noise) / 2
    if done.block.plan.conditioner.strength > 1:
        # The formula knows nothing of smoothing too much. Stein's estimate does, but is noisy.
        residual = np.where(noise == 0, 0, done.values - done.denoised) / unit
        removed, variance = ndimage.gaussian_filter(
            np.stack([residual, noise]) ** 2, _SMOOTHING[0], axes=PLANE
        )
        squared = np.maximum(squared, removed - _VARIANCE_MARGIN * variance + 2 * covariance)
    return np.asarray(np.sqrt(squared) * np.float64(unit))


def removed_signal(done: DenoisedRun, whitened: Signal | None = None) -> Array:
    """Return the part of the residual that noise does not explain. Noise alone gives 0.

    Adding it to the result would put the lost signal back. A caller that has `done.whitened()`
    already can pass it as `whitened`.
    """
    residual = _white_residual(done, signal := whitened or done.whitened())
    # Shot noise's variance was read from the noisy pixels, and would make their dips look deep.
    variance = ndimage.gaussian_filter(signal.variance, _WINDOWS[0], axes=PLANE)
    scaled = residual / np.sqrt(variance)
    detail = _picture_in(scaled)
    return signal.inverse((detail + _faint_features(scaled - detail)) * np.sqrt(variance))


def _white_residual(done: DenoisedRun, signal: Signal) -> Array:
    """Return the input minus the result, in the shape and whitened units of ``signal.values``.

    What was removed on purpose beside white noise does not count: a magnitude's floor, stripes,
    ripple and hot pixels.
    """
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
    """Subtract the means of rows and columns from a `residual` in place, and return it.

    The residual is (components, ..., rows, columns). Only the directions in which a component's
    profile has stripes or bands are treated. Zeros count as missing pixels, and stay zero.
    """
    for part, profile in zip(residual, profiles, strict=True):
        patterns, measured = profile.patterns, part != 0
        for axis, stripes in ((-1, patterns.rows or patterns.bands[0]), (-2, patterns.columns)):
            if stripes:
                counts = np.maximum(measured.sum(axis, keepdims=True), 1)
                part -= measured * part.sum(axis, keepdims=True) / counts
    return residual


def _blurred(planes: Array) -> Array:
    """Blur each plane by (1, 2, 1) / 4 along both axes, with zeros beyond its edges."""
    for axis in PLANE:
        planes = ndimage.correlate1d(planes, [0.25, 0.5, 0.25], axis, mode="constant")
    return planes


def _picture_in(residual: Array) -> Array:
    """Return the residual's low frequencies, wherever they are stronger than in white noise.

    `residual` is (..., rows, columns), in standard deviations of the noise. The result has the same
    shape and units, and is 0 elsewhere.
    """
    low = _blurred(residual)
    share = np.zeros_like(residual)
    for width in _WINDOWS:
        smooth, total = ndimage.gaussian_filter(np.stack([low, residual]) ** 2, width, axes=PLANE)
        excess = smooth / (_BLURRED_VARIANCE * total + 1e-12)
        # The logarithm's tail is near a normal one. A window at the edge holds fewer pixels.
        inside = np.outer(*(_share_inside(size, width) for size in residual.shape[-2:]))
        evidence = smoothstep(
            np.log(excess + 1e-6) * width * np.sqrt(inside) / _LOG_SCATTER, _PICTURE_Z_SCORES
        )
        share = np.maximum(share, evidence * np.sqrt(1 - 1 / np.maximum(excess, 1)))
    return np.asarray(low * share, np.float32)


def _share_inside(size: int, width: float) -> Array:
    """Return the share of a Gaussian window that lies inside an axis, at each of its pixels.

    The axis has `size` pixels, and `width` is the window's standard deviation in pixels.
    """
    return np.asarray(ndimage.gaussian_filter1d(np.ones(size), width, mode="constant"))


def _faint_features(residual: Array) -> Array:
    """Return an image of the residual's peaks and dips, if they hold more energy than chance gives.

    `residual` is (..., rows, columns) in standard deviations of the noise, with 0 for missing
    pixels. Chance is measured by shuffling its pixels. Peaks and dips are each scaled to the energy
    that they have beyond that, or are all 0 if it is not significant.
    """
    # Missing pixels stay in their places, or they would thin the others out.
    shuffled, measured = residual.copy(), residual != 0
    shuffled[measured] = np.random.default_rng(0).permutation(residual[measured])
    # The filters keep some of the noise's lower frequencies, which shuffling would give back.
    spreads = [np.median(np.abs(_blurred(planes))) for planes in (residual, shuffled)]
    shuffled *= min(spreads[0] / spreads[1], 1) if spreads[1] else 1
    unit = np.ones_like(residual)
    features, chance = (
        lost_spots(planes, unit, limits=_FAINT_Z_SCORES) for planes in (residual, shuffled)
    )
    for sign in (1, -1):
        energy, by_chance = (
            np.sum(np.maximum(sign * peaks, 0) ** 2) for peaks in (features, chance)
        )
        # Each sum is of features whose energy is about the square of the threshold.
        low, high = _FAINT_Z_SCORES
        excess = energy - by_chance - _MIN_ENERGY_Z_SCORE * low * np.sqrt(2 * by_chance + high**2)
        features[sign * features > 0] *= np.sqrt((energy - by_chance) / energy) if excess > 0 else 0
    return features
