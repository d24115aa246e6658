"""Estimating a series's motion: rigid shifts, then a smooth flow, if the frames bear them out.

It works on small, band-passed copies of the frames.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable

import numpy as np
from scipy import fft, ndimage

from ..core.algebra import ramp
from ..core.executor import offloaded, spread
from ..core.runtime import portion
from ..core.types import Array, Shape, Source
from .motion_evidence import simplest, size_of_motion
from .optical_flow import at_rest, steadied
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
# Of a frame's side: a drift that one template cannot span, and the legs into which it is cut.
_LONG_DRIFT, _LEG = 0.35, 0.2
# In sampled frames.
_SHORTEST_LEG = 4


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
    fields, scene, matched = _motion_in(copies, slice(0, len(copies)), shape)
    legs = _legs(copies) if fields.any() or not matched else []
    with portion(0):
        return (len(legs) > 1 and _long_drift(copies, legs, shape)) or (fields, scene)


def _long_drift(copies: Source, legs: list[slice], shape: Shape) -> tuple[Array, Array] | None:
    """None where a front of brightness or a single jump has passed for one."""
    fields, scenes, _ = zip(*(_motion_in(copies, leg, shape) for leg in legs), strict=True)
    shifts = [own.mean(axis=tuple(range(2, own.ndim))) for own in fields]
    if np.mean([np.max(np.ptp(own, axis=0) / shape) > _LEG / 2 for own in shifts]) < 0.5:
        return None
    moves = [offset_between(after, before, shape) for before, after in itertools.pairwise(scenes)]
    places = np.cumsum([np.zeros(len(shape), np.float32), *moves], axis=0)
    middle = sum(leg.stop <= len(copies) // 2 for leg in legs)
    places -= places[middle]
    # The nodes span one frame at rest, which the other legs have left. So only shifts are kept.
    path = np.concatenate(list(map(np.add, shifts, places)))
    return np.multiply.outer(path, np.ones(nodes_for(shape), np.float32)), scenes[middle]


def _picks(copies: Source, span: slice) -> Array:
    size = int(np.clip(_SAMPLED_VALUES // math.prod(copies.shape[1:]), 16, _SAMPLED_FRAMES))
    return np.unique(np.linspace(0, span.stop - span.start - 1, size).round().astype(int))


def _frames_at(copies: Source, picks: Array) -> Array:
    return np.concatenate([copies[at : at + 1] for at in picks.tolist()])


def _legs(copies: Source) -> list[slice]:
    """Runs of frames that overlap enough to share a template."""
    everything, sides = slice(0, len(copies)), copies.shape[2:]
    picks = _picks(copies, everything)[:: 1 + (len(copies) > _SAMPLED_FRAMES // 2)]
    if len(picks) < _SHORTEST_LEG * 2:
        return [everything]
    spectra = spectra_of(_frames_at(copies, picks))
    moves, peaks, unmoved = matches(spectra[1:], spectra[:-1])
    moves = credible(moves, peaks, np.where(peaks > 2 * MATCHES, 0, unmoved), sides)[0]
    path = np.cumsum([np.zeros(len(sides)), *moves / sides], axis=0)
    path = ndimage.median_filter(path, (_SHORTEST_LEG + 1, 1), mode="nearest")
    if np.ptp(path, axis=0).max() < _LONG_DRIFT:
        return [everything]
    starts = [0]
    for number in range(len(picks) - _SHORTEST_LEG + 1):
        leg = path[starts[-1] : number + 1]
        if len(leg) > _SHORTEST_LEG and np.ptp(leg, axis=0).max() > _LEG:
            starts.append(number)
    return list(
        itertools.starmap(slice, itertools.pairwise([*picks[starts].tolist(), len(copies)]))
    )


def _motion_in(copies: Source, span: slice, shape: Shape) -> tuple[Array, Array, bool]:
    """The last is whether most frames matched one template."""
    count, sides, picks = span.stop - span.start, copies.shape[2:], _picks(copies, span)
    size, fields = len(picks), np.zeros((count, len(sides), *nodes_for(shape)), np.float32)

    def read(run: slice) -> Array:
        return np.asarray(copies[span.start + run.start : span.start + min(run.stop, count)])

    def by_runs(work: Callable[[slice], tuple[Array, ...]]) -> list[Array]:
        values = math.prod(copies.shape[1:])
        length = max(2**19 // values, 1)
        runs = [slice(at, at + length) for at in range(0, count, length)]
        parts = spread(offloaded(work), runs, 40 * min(length, count) * values)
        return [np.concatenate(own) for own in zip(*parts, strict=True)]

    sample = _frames_at(copies, span.start + picks)
    scales = np.divide(shape, sides, dtype=np.float32).reshape(-1, *[1] * len(sides))
    still = fields, sample.mean(axis=0)
    with portion(0.1):
        template = rigid_template(sample)
    with portion(0.2):
        found = by_runs(lambda run: matches(spectra_of(read(run)), template))
    shifts, known = credible(found[0], found[1], found[2], sides)
    if known.sum() < max(_MOSTLY * count, 2):
        return *still, False
    fields += shifts.reshape(count, -1, *[1] * len(sides))
    # A few jolts in a long recording must not miss the sample.
    furthest = np.argsort(-np.abs(shifts).sum(axis=1) * known, kind="stable")[: max(size // 8, 2)]
    picks = np.union1d(picks, furthest)
    picks = picks[known[picks]]
    with portion(0.2):
        sample = _frames_at(copies, span.start + picks)
        unmoved = (
            np.abs(shifts).max() < 1
            and size_of_motion(sample, fields[picks] * 0, scales) < _NEGLIGIBLE
        )
        flow = None if unmoved else simplest(sample, fields[picks])
    if flow is None:
        return np.zeros_like(fields), still[1], True
    with portion(0.5):
        fields, errors = by_runs(lambda run: flow.followed(read(run), fields[run]))
    fields = steadied(_filled(fields, known), errors * known.reshape(-1, *[1] * (len(sides) + 1)))
    fields *= scales
    means = fields.mean(axis=tuple(range(2, fields.ndim)), keepdims=True)
    if np.abs(fields - means).max() < _NEGLIGIBLE:
        fields[...] = means
    if np.sqrt(np.square(fields).reshape(count, -1).mean(axis=1).max()) < _NEGLIGIBLE:
        return np.zeros_like(fields), still[1], True
    return fields, flow.template, True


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


def _filled(fields: Array, known: Array) -> Array:
    """A frame that shows nothing to go by stays where the one before it was."""
    places = np.flatnonzero(known)
    return np.asarray(fields[places[np.maximum(np.cumsum(known) - 1, 0)]])
