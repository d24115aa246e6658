"""The stages from an image's units and noise to the white noise that filters expect.

Each function fits its stage to a `Signal`, replaces the signal's values, and returns the `Stage`
that undoes it, or None if there is nothing to undo. No `Stage` refers back to the signal, so that
the signal's arrays are freed as soon as it is.

They run in the order of `DENOISING`, and each relies on what the earlier ones noted in the signal.
"The way back" is the path of what the filter removed, through the stages' inverses. A `part` is the
number of a component: a colour, or the real or imaginary part.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import numpy as np
from numpy.typing import DTypeLike

from ..core.runtime import map_rows, portion
from ..core.types import Array, Shape
from ..noise.bands import frame_offsets
from ..noise.blanks import fill, unmeasured
from ..noise.copies import Copies
from ..noise.hot_pixels import hot_pixels
from ..noise.innovations import innovations
from ..noise.level_map import CELL, frame_levels, level_map
from ..noise.patterns import fit_patterns
from ..noise.profile import NoiseProfile
from ..noise.rician import without_floor
from ..noise.temporal_correlation import filter_in_time, persistence
from ..noise.whitening import FULL_GRID, Whitener
from .conditioner import Conditioner
from .flux import without_flux, without_waves
from .signal import Signal, Stage, noise_deviations

# The frames of a series go through a stage in groups of about this many pixels.
_PIXELS_AT_ONCE = 2**17
# A series of at most so many frames may be the raw frames of structured illumination.
_FEW_FRAMES = 32


def copies_in(block: Array, conditioner: Conditioner) -> Copies:
    """Find the lines and frames of a `block` (components, *axes) that repeat others.

    Lines are searched only if the image is known to have been enlarged, and frames only in a series
    whose noise was measured.
    """
    frames = 1 if conditioner.series and conditioner.estimated else None
    return Copies.of(block, conditioner.repeats > 1, frames)


def duplicates(signal: Signal) -> Stage | None:
    """Drop the lines and frames that have no noise of their own."""
    copies = signal.copies = signal.copies or copies_in(signal.values, signal.conditioner)
    if not copies.axes:
        return None
    signal.values = copies.dropped(signal.values)
    signal.given = None if signal.given is None else copies.dropped(signal.given)
    return Stage(copies.dropped, copies.restored)


def mask(signal: Signal) -> None:
    """Mark the pixels that hold no noise as `untouched`, unless they are known already.

    Those are hot and unmeasured pixels, and any whose noise or strength is 0. No values change.
    """
    if signal.untouched.size:
        return
    block, conditioner = signal.values, signal.conditioner
    untouched = _by_frames(
        signal, lambda part, run: hot_pixels(block[part, run], conditioner.profiles[part]), bool
    )
    for marked, image, profile in zip(untouched, block, conditioner.profiles, strict=True):
        marked |= unmeasured(image, conditioner.series) if profile.sigma else True
    untouched |= conditioner.strength == 0 or (signal.given is not None and ~(signal.given > 0))
    signal.untouched = untouched


def rician_floor(signal: Signal) -> Stage | None:
    """On the way back, also remove the floor that noise has put under magnitudes."""
    if not (conditioner := signal.conditioner).has_floor:
        return None
    # The list of levels is still empty here. The stage `level` fills it before `inverse` runs.
    block, untouched, levels = signal.values, signal.untouched, signal.levels

    def inverse(removed: Array) -> Array:
        denoised = block - removed
        sigmas = noise_deviations(conditioner, levels, denoised)
        shift_floor(without_floor, denoised, sigmas, untouched, conditioner)
        return np.where(untouched, 0, block - denoised)

    return Stage(inverse=inverse)


def shift_floor(
    shift: Callable[[Array, Array, NoiseProfile], Array],
    block: Array,
    sigmas: Array,
    untouched: Array,
    conditioner: Conditioner,
) -> None:
    """Take the Rician floor out of a `block` of magnitudes, or put it back, in place.

    `shift` is `without_floor` or `with_floor`. `sigmas` are the noise's standard deviations, and
    `untouched` marks the pixels to skip. All arrays are (components, *axes).
    """
    for part, profile, sigma, kept in zip(
        block, conditioner.profiles, sigmas, untouched, strict=True
    ):
        part[~kept] = shift(part[~kept], sigma[~kept], profile)


def units(signal: Signal) -> Stage:
    """Convert the values to single precision, centred on zero and in units of the noise."""
    block, untouched, conditioner = signal.values, signal.untouched, signal.conditioner
    pairs = signal.units = conditioner.units or units_of(block, untouched, conditioner)
    signal.values = _by_frames(
        signal,
        lambda part, run: (
            np.where(untouched[part, run], 0, block[part, run] - pairs[part][0]) / pairs[part][1]
        ),
    )
    scales = np.reshape([scale for _, scale in pairs], (-1, *[1] * (block.ndim - 1)))
    return Stage(lambda change: (change / scales).astype(np.float32), partial(np.multiply, scales))


def units_of(
    block: Array, untouched: Array, conditioner: Conditioner
) -> tuple[tuple[float, float], ...]:
    """Return the offset and the unit for each component of a `block` (components, *axes).

    The offset is about the median of the pixels that are not `untouched`. The unit is the noise's
    standard deviation times the strength.
    """
    pairs = []
    for image, skipped, profile in zip(block, untouched, conditioner.profiles, strict=True):
        valid = image[~skipped] if skipped.any() else image.ravel()
        offset = float(np.quantile(valid[::17], 0.5, method="lower")) if valid.size else 0.0
        # Single precision cannot resolve noise far below the image's range.
        least = 1e-7 * np.ptp(valid) if valid.size else 0
        pairs.append((offset, max(conditioner.strength * profile.sigma, least) or 1.0))
    return tuple(pairs)


def flux(signal: Signal) -> Stage:
    """On the way back, keep each neighbourhood's total intensity, and waves that are to stay."""
    conditioner, noisy, valid = signal.conditioner, signal.values, ~signal.untouched
    keep_flux = partial(without_flux, valid, conditioner)
    # The few raw frames of structured illumination may have fringes too faint for the survey.
    may_have_fringes = 1 < conditioner.frames <= _FEW_FRAMES and not any(
        p.findings for p in conditioner.profiles
    )
    if not (may_have_fringes or conditioner.keeps("ripple")):
        return Stage(inverse=keep_flux)
    return Stage(inverse=lambda removed: without_waves(noisy, valid, keep_flux(removed)))


def gaps(signal: Signal) -> Stage | None:
    """Fill the untouched pixels from those around them. Nothing is removed there."""
    values, untouched = signal.values, signal.untouched
    if not untouched.any():
        return None
    signal.values = _by_frames(
        signal, lambda part, run: fill(values[part, run], untouched[part, run])
    )

    def zeroed(change: Array) -> Array:
        return np.where(untouched, 0, change)

    return Stage(zeroed, zeroed)


def patterns(signal: Signal) -> Stage | None:
    """Subtract stripes and ripple, which are fitted plane by plane.

    They become the stage's `excluded` noise. In a series, those that all frames share are fitted to
    the frames' mean, and the rest to each frame's difference from it.
    """
    if not any(p.patterns or p.still_patterns for p in signal.conditioner.profiles):
        return None
    values, untouched = signal.values, signal.untouched
    noises = [noise.scaled(signal.conditioner.strength) for noise in _noises(signal)]
    means, shared = np.zeros((2, len(values), *values.shape[1 + signal.conditioner.series :]), "f4")
    for part, noise in enumerate(noises if signal.conditioner.series else ()):
        # A frame's patterns show better without the specimen, which is the mean of the frames.
        counts = (~untouched[part]).sum(axis=0)
        total = np.sum(values[part], axis=0, where=~untouched[part], dtype=float)
        means[part] = fill((total / np.maximum(counts, 1)).astype(np.float32), counts == 0)
        shared[part] = fit_patterns(
            means[part], counts == 0, noise.in_mean(values.shape[1]).patterns
        )
    fitted = _by_frames(
        signal,
        lambda part, run: (
            shared[part]
            + fit_patterns(
                values[part, run] - means[part], untouched[part, run], noises[part].patterns
            )
        ),
    )
    for part, (noise, (offset, unit)) in enumerate(zip(noises, signal.units, strict=True)):
        if signal.conditioner.series and noise.patterns.bands[0]:
            changes = values[part] - fitted[part] + shared[part] - means[part]
            offsets = frame_offsets(changes, means[part] + offset / unit, noise.patterns.bands[0])
            fitted[part] += offsets.reshape(-1, *[1] * means[part].ndim)
    signal.values = values - fitted
    return Stage(excluded=fitted)


def places(signal: Signal) -> None:
    """Measure how the noise's level varies with position, and store it as ``signal.spatial_level``.

    Nothing is done unless the noise `is_patchy`, or if the level is known already from a whole
    series. No values change.
    """
    conditioner = signal.conditioner
    if not conditioner.is_patchy or signal.spatial_level is not None:
        return
    levels = np.ones((len(signal.values), *signal.values.shape[1 + conditioner.series :]), "f4")
    for part, (profile, (offset, unit)) in enumerate(
        zip(conditioner.profiles, signal.units, strict=True)
    ):
        if profile.patchy and min(levels.shape[-2:]) >= CELL:
            planes = np.where(signal.untouched[part], np.nan, signal.values[part])
            planes = intensity = planes.reshape(-1, *levels.shape[1:])
            if len(planes) > 1:
                planes, intensity = innovations(planes, len(planes), len(profile.lags) + 1)
            zero = offset / unit if profile.coils else 0
            noise = profile.rescaled(1 / unit, zero - offset / unit)
            levels[part] = level_map(planes, intensity + zero, noise)
    signal.spatial_level = levels


def coarse_grid(signal: Signal) -> Stage | None:
    """Move to the coarsest grid that holds the specimen. The noise beyond that grid is excluded."""
    conditioner, fine = signal.conditioner, signal.values
    if conditioner.grid_scale == FULL_GRID:
        return None
    grid, shape = conditioner.grid, fine.shape
    whiteners = [
        Whitener(noise.scaled(conditioner.strength), grid.grid_scale) for noise in _noises(signal)
    ]
    coarse = _by_frames(
        signal,
        lambda part, run: grid.coarse(fine[part, run]),
        shape=conditioner.shape_on_grid(shape),
    )
    beyond = _by_frames(
        signal, lambda part, run: whiteners[part].noise_beyond(fine[part, run], coarse[part, run])
    )
    signal.values = coarse
    return Stage(grid.coarse, lambda removed: grid.enlarged(removed, shape), beyond)


def spectrum(signal: Signal) -> Stage | None:
    """Make the noise of each plane white.

    The values from before are kept as ``signal.unwhitened``, even if the noise is white already.
    """
    conditioner, values = signal.conditioner, signal.values
    signal.unwhitened = values
    if conditioner.grid_scale == FULL_GRID and all(
        p.spectrum is None for p in conditioner.profiles
    ):
        return None
    whiteners = [Whitener(profile, conditioner.grid_scale) for profile in conditioner.profiles]

    def shaped(exponent: float, block: Array) -> Array:
        return np.stack(
            [w.shaped(part, exponent) for w, part in zip(whiteners, block, strict=True)]
        )

    signal.values = _by_frames(
        signal, lambda part, run: whiteners[part].shaped(values[part, run], -0.5)
    )
    return Stage(partial(shaped, -0.5), partial(shaped, 0.5))


def level(signal: Signal) -> None:
    """Set the signal's `variance` and `levels`, from each pixel's intensity, place and frame.

    The user's map of the noise, if there is one, takes the place of what is measured by place and
    frame. No values change.
    """
    conditioner, noises, holes = signal.conditioner, _noises(signal), signal.gaps
    whiteners = [Whitener(n.scaled(conditioner.strength), conditioner.grid_scale) for n in noises]
    intensity = _by_frames(
        signal, lambda part, run: whiteners[part].intensity(signal.unwhitened[part, run])
    )
    signal.variance = _by_frames(
        signal, lambda part, run: noises[part].variance(intensity[part, run])
    )
    for part, (profile, (offset, scale)) in enumerate(
        zip(conditioner.profiles, signal.units, strict=True)
    ):
        values, variance = signal.values[part], signal.variance[part]
        factor = None
        if signal.given is not None and profile.sigma:
            factor = np.nan_to_num(signal.given[part] / profile.sigma).astype(np.float32) ** 2
        elif conditioner.estimated and min(values.shape[-2:]) >= CELL and not holes[part].all():
            if signal.spatial_level is not None:
                factor = conditioner.grid.on_grid(signal.spatial_level[part])
            if factor is not None and profile.coils:
                # Near the floor, how much a magnitude varies depends on the level itself.
                magnitudes = (intensity[part] + offset / scale) / np.sqrt(factor)
                variance[...] = profile.rescaled(1 / scale).variance(magnitudes)
            if conditioner.series:
                expected = variance * (1 if factor is None else factor)
                by_frame = frame_levels(np.where(holes[part], np.nan, values), expected)
                factor = by_frame.reshape(-1, *[1] * (values.ndim - 1)) * (
                    1 if factor is None else factor
                )
        variance *= np.float32(conditioner.strength**2) * (1 if factor is None else factor)
        variance += whiteners[part].allowance(volume=values.ndim - conditioner.series == 3)
        np.maximum(variance, 1e-4, out=variance)
        signal.levels.append(factor)


def colours(signal: Signal) -> Stage | None:
    """Rotate colours, or real and imaginary parts, so that the first holds most of the picture."""
    if len(signal.values) == 1:
        return None
    mixing, excess = signal.conditioner.mixing, signal.conditioner.excess
    stage = Stage(partial(np.tensordot, mixing, axes=1), partial(np.tensordot, mixing.T, axes=1))
    signal.values = stage.forward(signal.values)
    if signal.variance.size:
        signal.variance = np.tensordot(excess[:, None] * mixing**2, signal.variance, 1)
    return stage


def time(signal: Signal) -> Stage | None:
    """Make noise that is correlated from frame to frame independent between the frames."""
    if not (lags := signal.conditioner.lags):
        return None
    stage = Stage(lambda a: filter_in_time(a, lags, -0.5), lambda a: filter_in_time(a, lags, 0.5))
    signal.values = stage.forward(signal.values)
    signal.variance *= np.float32(persistence(lags, signal.values.shape[1]))
    return stage


# These make the noise of a frame white. They are linear, so maps can use them both ways.
WHITENING = (mask, units, gaps, patterns, places, coarse_grid, spectrum, level, colours)
# These are enough to measure `Signal.spatial_level`.
MAPPING = (duplicates, mask, units, gaps, patterns, places)
# These run before the filter.
DENOISING = (
    duplicates,
    mask,
    rician_floor,
    units,
    gaps,
    patterns,
    flux,
    places,
    coarse_grid,
    spectrum,
    level,
    colours,
    time,
)


def _noises(signal: Signal) -> list[NoiseProfile]:
    """Return each component's noise profile in the signal's units."""
    pairs = zip(signal.conditioner.profiles, signal.units, strict=True)
    return [profile.rescaled(1 / scale, -offset / scale) for profile, (offset, scale) in pairs]


def _by_frames(
    signal: Signal,
    function: Callable[[int, slice], Array],
    dtype: DTypeLike = np.float32,
    shape: Shape | None = None,
) -> Array:
    """Fill an array with ``function(component, run)``, by default in the shape of the values.

    A run is a slice of the first axis after the components. In a series it is a few frames that fit
    the cache, and otherwise the whole axis.
    """
    output = np.empty(shape or signal.values.shape, dtype)
    length, pixels = signal.values.shape[1], signal.values[0, 0].size
    count = max(_PIXELS_AT_ONCE // pixels, 1) if signal.conditioner.series else length

    def store(part: int, run: slice) -> None:
        output[part, run] = function(part, run)

    with portion(0):
        for part in range(len(output)):
            list(map_rows(partial(store, part), length, count))
    return output
