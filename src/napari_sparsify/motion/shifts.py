"""Rigid shifts: the peaks of each frame's correlation with a template, and a path through those.

The frames here are the downsampled, band-pass filtered copies, and shifts are in their pixels. A
*match* is a correlation in standard deviations of what chance gives between unrelated copies.

A frame with a shift s shows at x + s what the template has at x. `sides` is a copy's shape, without
its channels.
"""

from __future__ import annotations

import functools
import math

import numpy as np
from scipy import fft

from ..core.types import Array, Shape

# In pixels: motion is not corrected along an axis that is shorter than this.
LEAST_MOVING_SIDE = 8
# The least match that places a frame.
LEAST_MATCH = 5.0
# What chance adds to the match of the best of several peaks.
_CHANCE_MATCH = 3.0
# The share of a copy's frequencies that its noise fills.
_IN_BAND_SHARE = 0.6
# The furthest shift that is looked for, as a share of a frame's side.
_REACH = 0.42
# In a copy's pixels. Without padding, the ends of a regular pattern would meet out of step.
_MOST_PADDING = 24
# So many peaks are kept for each frame, since a regular pattern has many.
_MOST_PEAKS = 64
# Peaks that reach this share of the highest are nearly as good.
_AS_GOOD_SHARE = 0.65
# Among those, a lower peak costs only this share of its shortfall.
_TIE_WEIGHT = 0.03
# In a copy's pixels: a longer step between frames starts to count as a jump.
_LONGEST_STEP = 1.5
# In the units of a match: the cost of each factor of e in a jump's squared length.
_JUMP_COST = 3.0


def padded_shape(sides: Shape) -> Shape:
    """Return the shape to which copies with these `sides` are padded for their spectra."""
    return tuple(fft.next_fast_len(n + min(int(_REACH * n), _MOST_PADDING), True) for n in sides)


def spectra_of(copies: Array) -> Array:
    """Return the half spectra of copies (frames, channels, *axes), padded to `padded_shape`."""
    return np.asarray(fft.rfftn(copies, padded_shape(copies.shape[2:]), range(2, copies.ndim)))


def phase_ramps(shifts: Array, sides: Shape) -> Array:
    """Return the factors that undo `shifts` (frames, axes) in the `spectra_of` copies.

    The copies have these `sides`, and the factors are (frames, 1, *frequencies).
    """
    *others, last = padded_shape(sides)
    ramps = np.ones((len(shifts), 1), np.complex64)
    for along_axis, cycles in zip(
        shifts.T, [*map(fft.fftfreq, others), fft.rfftfreq(last)], strict=True
    ):
        factors = np.exp(2j * np.pi * np.outer(along_axis, cycles)).astype(np.complex64)
        ramps = ramps[..., None] * factors.reshape(len(shifts), *[1] * (ramps.ndim - 1), -1)
    return ramps


def chance_level(spectra: Array, others: Array, sides: Shape) -> Array:
    """Return the standard deviation of the inner product of unrelated copies, for each frame.

    The copies have these `sides`, and the energies of `spectra` and `others`, which are both from
    `spectra_of`. `others` may have one frame for all.
    """
    size = math.prod(padded_shape(sides))
    rows = (array.reshape(len(array), -1) for array in (spectra, others))
    first, second = (2 / size * np.vecdot(flat, flat).real.astype(float) for flat in rows)
    return np.asarray(
        np.sqrt(first * second / (_IN_BAND_SHARE * math.prod(sides) * spectra.shape[1])) + 1e-30
    )


def peaks_of(spectra: Array, templates: Array, sides: Shape) -> tuple[Array, Array]:
    """Find the shifts by which each frame may be displaced from its template.

    `spectra` and `templates` are the `spectra_of` copies with these `sides`, and one template may
    serve all frames. Returns the shifts (frames, peaks, axes) and their matches (frames, peaks),
    the best first. Both are 0 where a frame has fewer peaks.
    """
    grid, count = padded_shape(sides), len(spectra)
    maps = fft.irfftn((spectra * templates.conj()).sum(axis=1), grid, range(1, len(grid) + 1))
    per_frame = (-1, *[1] * len(grid))
    maps /= chance_level(spectra, templates, sides).astype(np.float32).reshape(per_frame)
    lags = [fft.fftfreq(n, 1 / n) for n in grid]
    near = functools.reduce(
        np.multiply.outer, [np.abs(lag) <= _REACH * n for lag, n in zip(lags, sides, strict=True)]
    )
    for axis in np.flatnonzero(np.less(sides, LEAST_MOVING_SIDE)).tolist():
        # With few planes, losing one would hide a shift. Planes that are all alike still tie at 0.
        overlaps = np.maximum(1 - np.abs(lags[axis]) / sides[axis], 0.1).astype(np.float32)
        maps /= overlaps.reshape(-1, *[1] * (len(grid) - axis - 1)) ** 0.75
    least = np.maximum(0.3 * maps.reshape(count, -1).max(axis=1), _CHANCE_MATCH).reshape(per_frame)
    frames, *places = np.unravel_index(np.flatnonzero((maps > least) & near), maps.shape)
    heights = maps[frames, *places]
    is_peak, positions = np.ones(len(frames), bool), []
    tops = heights.copy()
    for axis, (place, lag) in enumerate(zip(places, lags, strict=True)):
        before, after = (
            maps[frames, *places[:axis], (place + step) % len(lag), *places[axis + 1 :]]
            for step in (-1, 1)
        )
        is_peak &= (heights >= before) & (heights >= after)
        # A parabola through three values gives the peak's place and height between pixels.
        between = (after - before) / np.maximum(2 * (2 * heights - before - after), 1e-9)
        tops += between * (after - before) / 4
        positions.append(lag[place] + between * (sides[axis] >= LEAST_MOVING_SIDE))
    order = np.flatnonzero(is_peak)[np.lexsort([-heights[is_peak], frames[is_peak]])]
    ranks = np.arange(len(order)) - np.searchsorted(frames[order], frames[order])
    order, ranks = order[ranks < _MOST_PEAKS], ranks[ranks < _MOST_PEAKS]
    shifts = np.zeros((count, _MOST_PEAKS, len(grid)), "f4")
    matches = np.zeros((count, _MOST_PEAKS), "f4")
    shifts[frames[order], ranks] = np.transpose(positions)[order]
    matches[frames[order], ranks] = tops[order]
    return shifts, matches


def likeliest_path(shifts: Array, matches: Array, sides: Shape) -> tuple[Array, Array]:
    """Choose one of each frame's `peaks_of` by Viterbi's algorithm. A jump costs more than a step.

    `shifts` (frames, peaks, axes) and `matches` (frames, peaks) are in the order of time. Returns
    the chosen shifts (frames, axes) and their matches (frames,). Both are 0 if a frame matches
    nowhere. A frame that has moved along an axis that is too short to correct gets no shift, and a
    match of -1.
    """
    is_short = np.less(sides, LEAST_MOVING_SIDE)
    overlaps = np.prod(1 - np.abs(shifts) / sides * ~is_short, axis=2)
    merits = (matches - _CHANCE_MATCH) / overlaps
    best = merits.max(axis=1, keepdims=True)
    costs = np.maximum(_AS_GOOD_SHARE * best - merits, 0) + _TIE_WEIGHT * (best - merits)
    costs[matches == 0] = np.inf
    frames = np.flatnonzero(matches.max(axis=1) > LEAST_MATCH)
    total, last, choices = np.zeros(1), np.zeros((1, len(sides))), []
    for frame in frames:
        squares = np.sum((shifts[frame, :, None] - last) ** 2, axis=2)
        path_costs = total + _JUMP_COST * np.log1p(squares / _LONGEST_STEP**2)
        choices.append(path_costs.argmin(axis=1))
        total, last = path_costs.min(axis=1) + costs[frame], shifts[frame]
    peak = int(total.argmin())
    path, heights = np.zeros_like(shifts[:, 0]), np.zeros_like(matches[:, 0])
    for frame, earlier in zip(frames[::-1], choices[::-1], strict=True):
        if shifts[frame, peak, is_short].any():
            heights[frame] = -1
        else:
            path[frame], heights[frame] = shifts[frame, peak], matches[frame, peak]
        peak = earlier[peak]
    return path, heights
