"""Estimating a series's motion: rigid shifts, then a smooth flow, if the frames bear them out.

It works on small, band-passed copies of the frames.
"""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np
from scipy import fft

from ..core.algebra import ramp
from ..core.runtime import map_rows, portion
from ..core.types import Array, Shape, Source
from .evidence import simplest, size_of_motion
from .flow import at_rest, steadied
from .shifts import MATCHES, credible, matches, rigid_template, spectra_of

# The small copies have at most this many pixels, by the axes of a frame.
_MOST_PIXELS = {2: 2**16, 3: 2**18}
# No shorter axis is made smaller.
_LEAST_REDUCED = 48
# Of a copy's highest frequency. Lower is the illumination, and higher would alias when warped.
_BAND_RISES, _BAND_FALLS = (0.04, 0.22), (0.75, 1.0)
# The share of the frames that must match the scene at rest.
_MOSTLY = 0.7
# In pixels, and by the axes of a frame.
_NODE_SPACING, _MOST_NODES = 14, {2: 17, 3: 7}
_SAMPLED_FRAMES, _SAMPLED_VALUES = 128, 2**22
# In pixels, RMS. Less motion than this is none.
_NEGLIGIBLE = 0.1


def nodes_for(shape: Shape) -> Shape:
    """How many nodes a field of displacements has along each axis."""
    return tuple(min(round(n / _NODE_SPACING) + 1, _MOST_NODES[len(shape)]) for n in shape)


def reduced_shape(shape: Shape) -> Shape:
    sides = np.array([n // 2 if n >= _LEAST_REDUCED else n for n in shape])
    while sides.prod() > _MOST_PIXELS[len(shape)]:
        sides = np.minimum(sides, fft.prev_fast_len(int(sides.max()) - 1, real=True))
    return tuple(sides.tolist())


def band_passed(frames: Array) -> Array:
    """The planes of small copies, with only the frequencies that show motion."""
    axes, sides = (-2, -1), frames.shape[-2:]
    radius = np.hypot(*np.ix_(*(np.arange(n, dtype=np.float32) / n for n in sides)))
    band = ramp(radius, _BAND_RISES) * (1 - ramp(radius, _BAND_FALLS))
    return np.asarray(fft.idctn(fft.dctn(frames, axes=axes) * band, axes=axes))


def estimate_motion(copies: Source, shape: Shape) -> tuple[Array, Array]:
    """The fields (frames, axes, *nodes) of frames of `shape`, and the copy of the scene at rest.

    `copies` are (frames, channels, *axes). With no motion the fields are 0.
    """
    count, sides = len(copies), copies.shape[2:]
    size = int(np.clip(_SAMPLED_VALUES // math.prod(copies.shape[1:]), 16, _SAMPLED_FRAMES))
    picks = np.unique(np.linspace(0, count - 1, size).round().astype(int))
    fields = np.zeros((count, len(sides), *nodes_for(shape)), np.float32)
    sample = np.stack([copies[at] for at in picks])
    scales = np.divide(shape, sides, dtype=np.float32).reshape(-1, *[1] * len(sides))
    still = fields, sample.mean(axis=0)
    with portion(0.1):
        template = rigid_template(sample)
    with portion(0.2):
        found = _by_runs(lambda run: matches(spectra_of(copies[run]), template), copies)
    shifts, known = credible(*found)
    if known.sum() < max(_MOSTLY * count, 2):
        return still
    fields += shifts.reshape(count, -1, *[1] * len(sides))
    # A few jolts in a long recording must not miss the sample.
    furthest = np.argsort(-np.abs(shifts).sum(axis=1) * known, kind="stable")[: size // 8]
    picks = np.union1d(picks, furthest)
    picks = picks[known[picks]]
    with portion(0.2):
        sample = np.stack([copies[at] for at in picks])
        unmoved = (
            np.abs(shifts).max() < 1
            and size_of_motion(sample, fields[picks] * 0, scales) < _NEGLIGIBLE
        )
        flow = None if unmoved else simplest(sample, fields[picks])
    if flow is None:
        return np.zeros_like(fields), still[1]
    with portion(0.5):
        fields, errors = _by_runs(lambda run: flow.followed(copies[run], fields[run]), copies)
    fields = steadied(_filled(fields, known), errors * known.reshape(-1, *[1] * (len(sides) + 1)))
    fields *= scales
    means = fields.mean(axis=tuple(range(2, fields.ndim)), keepdims=True)
    if np.abs(fields - means).max() < _NEGLIGIBLE:
        fields[...] = means
    if np.sqrt(np.square(fields).reshape(count, -1).mean(axis=1).max()) < _NEGLIGIBLE:
        return np.zeros_like(fields), still[1]
    return fields, flow.template


def offset_between(scene: Array, reference: Array, shape: Shape) -> Array:
    """How far one copy of a scene at rest lies from another, in pixels; 0 unless they match."""
    shifts = np.zeros((1, len(shape)), np.float32)
    # Fading the edges pulls a match towards no shift, which matters less with each round.
    for _ in range(4):
        moved, seen = at_rest(scene[None], shifts.reshape(1, -1, *[1] * len(shape)))
        more, clear, _ = matches(spectra_of(moved), spectra_of(reference * seen)[0])
        shifts += more
    offset = shifts[0] * np.divide(shape, scene.shape[1:])
    is_clear = clear[0] > 2 * MATCHES and np.abs(offset).max() > _NEGLIGIBLE
    return np.asarray(offset * is_clear, np.float32)


def _by_runs(work: Callable[[slice], tuple[Array, ...]], copies: Source) -> list[Array]:
    parts = map_rows(work, len(copies), max(2**19 // math.prod(copies.shape[1:]), 1))
    return [np.concatenate(own) for own in zip(*parts, strict=True)]


def _filled(fields: Array, known: Array) -> Array:
    """A frame that shows nothing to go by stays where the one before it was."""
    places = np.flatnonzero(known)
    return np.asarray(fields[places[np.maximum(np.cumsum(known) - 1, 0)]])
