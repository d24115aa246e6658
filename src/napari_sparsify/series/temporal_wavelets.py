"""Denoising traces over time with undecimated Haar wavelets, which keep an onset sharp."""

import numpy as np
from scipy import special

from ..core.types import Array

_LEVELS = 4
# The share of the kept coefficients that may be noise. More leaves blips in a still trace, and
# fewer delay a weak onset.
_FALSE_DISCOVERY_RATE = 0.02
# Fewer coefficients than this must pass a stricter test, since a lone blip would look like a
# transient.
_FEW_DISCOVERIES = 6
# In standard deviations of the noise: the threshold in a trace that is known to hold something, and
# what a step between two frames needs on top of that in a trace that may hold nothing.
_THRESHOLD = 3.2
_EXTRA_THRESHOLD_IN_DOUBT = 2.5
# A time scale is kept as a whole if its energy exceeds the noise's by so many standard errors.
_BUSY_Z_SCORE = 2.0
# The share of the noise's variance that the Wiener filter assumes. Below 1, peaks keep more of
# their height.
_WIENER_NOISE = 0.6


def _analysed(traces: Array, levels: int) -> list[Array]:
    """Return each level's details and then the smooth remainder, all (..., 2 * frames).

    The traces are first joined to their mirror images, which makes them periodic.
    """
    smooth, bands = np.concatenate([traces, traces[..., ::-1]], axis=-1), []
    for level in range(levels):
        before = np.roll(smooth, 2**level, axis=-1)
        bands.append((smooth - before) / 2)
        smooth = smooth - bands[-1]
    return [*bands, smooth]


def _synthesised(bands: list[Array]) -> Array:
    """Invert `_analysed`, and return traces (..., frames)."""
    *details, smooth = bands
    for level, detail in reversed(list(enumerate(details))):
        smooth = (smooth + detail + np.roll(smooth - detail, -(2**level), axis=-1)) / 2
    return smooth[..., : smooth.shape[-1] // 2]


def denoise_traces(traces: Array, variance: Array) -> tuple[Array, Array]:
    """Denoise `traces` (..., frames), whose noise has this `variance` at each point.

    Returns the denoised traces, and the share of the noise's variance that each point keeps. A
    thresholded estimate is the pilot of a Wiener filter, and the smoothest band is not shrunk.
    """
    count = traces.shape[-1]
    levels = min(_LEVELS, count.bit_length() - 1)
    bands = _analysed(traces, levels)
    noise = [np.concatenate([variance, variance[..., ::-1]], axis=-1)]
    for level in range(levels):
        noise.append((noise[-1] + np.roll(noise[-1], 2**level, axis=-1)) / 4)
    noise = [*noise[1:], noise[-1]]
    thresholded = [
        _discoveries(band, band_variance) if level < levels else band
        for level, (band, band_variance) in enumerate(zip(bands, noise, strict=True))
    ]
    pilots, kept = _analysed(_synthesised(thresholded), levels), np.zeros_like(traces)
    for level, (band, band_variance, pilot) in enumerate(zip(bands, noise, pilots, strict=True)):
        energy = pilot * pilot
        gains = (
            energy / (energy + _WIENER_NOISE * band_variance)
            if level < levels
            else np.ones_like(band)
        )
        band *= gains
        kept += gains[..., :count] / 2 ** min(level + 1, levels)
    return _synthesised(bands), kept


def _discoveries(band: Array, variance: Array) -> Array:
    """Zero the coefficients of a `band` from `_analysed` that fail Benjamini and Hochberg's test.

    So each trace sets its own threshold: a low one if it is busy, and a high one if it is still.
    """
    squared_scores, count = band * band / variance, band.shape[-1] // 2
    ranks = np.arange(count, 0, -1)
    p_values = _FALSE_DISCOVERY_RATE * ranks / count * np.minimum(ranks / _FEW_DISCOVERIES, 1) ** 2
    ordered = np.sort(squared_scores[..., :count], axis=-1)
    passed = np.where(
        ordered > special.ndtri(p_values / 2).astype(np.float32) ** 2, ordered, np.inf
    )
    return np.asarray(band * (squared_scores >= passed.min(axis=-1, keepdims=True)))


def significant_part(traces: Array, doubts: Array) -> Array:
    """Return the significant part of `traces` (..., frames) with unit noise.

    That is their single large steps, and their busy time scales. `doubts` broadcasts against the
    traces, from 0 if a trace surely holds something to 1 if it may not. The higher the doubt, the
    more evidence a brief step needs. The result has the traces' shape, and keeps their smoothest
    band in any case.
    """
    levels = traces.shape[-1].bit_length() - 1
    bands = _analysed(traces, levels)
    for level, band in enumerate(bands[:-1]):
        squared_scores = band * band * 2 ** (level + 1)
        limit = _THRESHOLD + doubts * _EXTRA_THRESHOLD_IN_DOUBT * max(1 - level / _LEVELS, 0)
        chance = 1 + _BUSY_Z_SCORE * np.sqrt(2 ** (level + 1) / traces.shape[-1])
        busy = 1 - chance / np.maximum(squared_scores.mean(axis=-1, keepdims=True), chance)
        band *= np.maximum(squared_scores > limit**2, busy)
    return _synthesised(bands)
