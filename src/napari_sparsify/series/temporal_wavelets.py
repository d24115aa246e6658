"""Denoising traces over time with undecimated Haar wavelets, which keep an onset sharp."""

import numpy as np
from scipy import special

from ..core.types import Array

_LEVELS = 4
# The share of the kept coefficients that may be noise. More leaves blips in a still trace, and
# fewer delay a weak onset.
_FALSE_DISCOVERIES = 0.02
# Fewer than so many must pass a stricter test, since a lone blip would look like a transient.
_FEW = 6
# In deviations of the noise: what counts in a trace that is known to hold something.
_THRESHOLD = 3.2
# What a step between two frames needs beyond that, in a trace that may hold nothing.
_BRIEF_IN_DOUBT = 2.5
# In standard errors: by how much a time scale's energy must pass the noise's to count as a whole.
_BUSY = 2.0
# Below 1, peaks keep more of their height.
_WIENER_NOISE = 0.6


def _analysed(traces: Array, levels: int) -> list[Array]:
    """Each level's details, and then the smooth rest, of the traces joined to their mirrors."""
    smooth, bands = np.concatenate([traces, traces[..., ::-1]], axis=-1), []
    for level in range(levels):
        before = np.roll(smooth, 2**level, axis=-1)
        bands.append((smooth - before) / 2)
        smooth = smooth - bands[-1]
    return [*bands, smooth]


def _synthesised(bands: list[Array]) -> Array:
    *details, smooth = bands
    for level, detail in reversed(list(enumerate(details))):
        smooth = (smooth + detail + np.roll(smooth - detail, -(2**level), axis=-1)) / 2
    return smooth[..., : smooth.shape[-1] // 2]


def denoise_traces(traces: Array, variance: Array) -> tuple[Array, Array]:
    """Denoise `traces` (..., frames), whose noise has this `variance` at each point.

    Also returns the share of the noise that each point keeps. The smoothest band is not shrunk.
    """
    count = traces.shape[-1]
    levels = min(_LEVELS, count.bit_length() - 1)
    bands = _analysed(traces, levels)
    noise = [np.concatenate([variance, variance[..., ::-1]], axis=-1)]
    for level in range(levels):
        noise.append((noise[-1] + np.roll(noise[-1], 2**level, axis=-1)) / 4)
    noise = [*noise[1:], noise[-1]]
    clear = [
        _discoveries(band, own) if level < levels else band
        for level, (band, own) in enumerate(zip(bands, noise, strict=True))
    ]
    pilots, kept = _analysed(_synthesised(clear), levels), np.zeros_like(traces)
    for level, (band, own, pilot) in enumerate(zip(bands, noise, pilots, strict=True)):
        energy = pilot * pilot
        gains = energy / (energy + _WIENER_NOISE * own) if level < levels else np.ones_like(band)
        band *= gains
        kept += gains[..., :count] / 2 ** min(level + 1, levels)
    return _synthesised(bands), kept


def _discoveries(band: Array, variance: Array) -> Array:
    """A mirrored band with zeros but for the coefficients that pass Benjamini and Hochberg's test.

    So each trace sets its own threshold: a low one if it is busy, and a high one if it is still.
    """
    sizes, count = band * band / variance, band.shape[-1] // 2
    ranks = np.arange(count, 0, -1)
    chances = _FALSE_DISCOVERIES * ranks / count * np.minimum(ranks / _FEW, 1) ** 2
    ordered = np.sort(sizes[..., :count], axis=-1)
    passed = np.where(ordered > special.ndtri(chances / 2).astype(np.float32) ** 2, ordered, np.inf)
    return np.asarray(band * (sizes >= passed.min(axis=-1, keepdims=True)))


def significant_part(traces: Array, doubts: Array) -> Array:
    """Of traces with noise of 1, what is significant: single steps, and busy time scales.

    As the `doubts` that a trace holds anything go from 0 to 1, a brief step needs more evidence.
    """
    levels = traces.shape[-1].bit_length() - 1
    bands = _analysed(traces, levels)
    for level, band in enumerate(bands[:-1]):
        sizes = band * band * 2 ** (level + 1)
        limit = _THRESHOLD + doubts * _BRIEF_IN_DOUBT * max(1 - level / _LEVELS, 0)
        chance = 1 + _BUSY * np.sqrt(2 ** (level + 1) / traces.shape[-1])
        busy = 1 - chance / np.maximum(sizes.mean(axis=-1, keepdims=True), chance)
        band *= np.maximum(sizes > limit**2, busy)
    return _synthesised(bands)
