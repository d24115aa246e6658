"""Rigid shifts of copies of frames: the peaks of their correlation, and a path through those."""

from __future__ import annotations

import functools
import math

import numpy as np
from scipy import fft

from ..core.types import Array, Shape

# Along no shorter axis is motion corrected.
LEAST_MOVING = 8
# In deviations of the correlation that chance gives: the least match that places a frame, and what
# chance adds to the best of several peaks.
PLACED, _BY_CHANCE = 5.0, 3.0
# The share of a copy's frequencies that its noise fills.
_IN_BAND = 0.6
# Of a frame's side: the furthest shift that is looked for.
_REACH = 0.42
# In a copy's pixels. Without padding, the ends of a regular pattern would meet out of step.
_MOST_PADDING = 24
# A regular pattern has many peaks, and those within this share of the highest are as good.
_PEAKS = 64
_AS_GOOD = 0.65
# Among those, a higher one is worth this share of its lead.
_TIE = 0.03
# In a copy's pixels: a longer step between frames starts to count as a jump.
_STEP = 1.5
# In deviations of chance, for each factor of e in a jump's square.
_JUMP_COST = 3.0


def grid_of(sides: Shape) -> Shape:
    """That of the spectra of copies with these `sides`."""
    return tuple(fft.next_fast_len(n + min(int(_REACH * n), _MOST_PADDING), True) for n in sides)


def spectra_of(copies: Array) -> Array:
    """The half spectra of (frames, channels, *axes), on their `grid_of`."""
    return np.asarray(fft.rfftn(copies, grid_of(copies.shape[2:]), range(2, copies.ndim)))


def turns(shifts: Array, sides: Shape) -> Array:
    """The factors that bring such spectra to rest, for `shifts` (frames, axes)."""
    *others, last = grid_of(sides)
    found = np.ones((len(shifts), 1), np.complex64)
    for along_axis, cycles in zip(
        shifts.T, [*map(fft.fftfreq, others), fft.rfftfreq(last)], strict=True
    ):
        factors = np.exp(2j * np.pi * np.outer(along_axis, cycles)).astype(np.complex64)
        found = found[..., None] * factors.reshape(len(shifts), *[1] * (found.ndim - 1), -1)
    return found


def chance_of(spectra: Array, others: Array, sides: Shape) -> Array:
    """For each frame, the deviation of the product of two unrelated copies with these spectra."""
    size = math.prod(grid_of(sides))
    rows = (own.reshape(len(own), -1) for own in (spectra, others))
    first, second = (2 / size * np.vecdot(own, own).real.astype(float) for own in rows)
    return np.asarray(
        np.sqrt(first * second / (_IN_BAND * math.prod(sides) * spectra.shape[1])) + 1e-30
    )


def peaks_of(spectra: Array, templates: Array, sides: Shape) -> tuple[Array, Array]:
    """Where each frame may lie from its template, which may also be one for all.

    Returns the shifts (frames, peaks, axes), and their matches in deviations of chance, which are 0
    where a frame has fewer peaks.
    """
    grid, count = grid_of(sides), len(spectra)
    maps = fft.irfftn((spectra * templates.conj()).sum(axis=1), grid, range(1, len(grid) + 1))
    across = (-1, *[1] * len(grid))
    maps /= chance_of(spectra, templates, sides).astype(np.float32).reshape(across)
    lags = [fft.fftfreq(n, 1 / n) for n in grid]
    near = functools.reduce(
        np.multiply.outer, [np.abs(lag) <= _REACH * n for lag, n in zip(lags, sides, strict=True)]
    )
    for axis in np.flatnonzero(np.less(sides, LEAST_MOVING)).tolist():
        # With few planes, losing one would hide a shift. Planes that are all alike still tie at 0.
        overlaps = np.maximum(1 - np.abs(lags[axis]) / sides[axis], 0.1).astype(np.float32)
        maps /= overlaps.reshape(-1, *[1] * (len(grid) - axis - 1)) ** 0.75
    least = np.maximum(0.3 * maps.reshape(count, -1).max(axis=1), _BY_CHANCE).reshape(across)
    frames, *places = np.unravel_index(np.flatnonzero((maps > least) & near), maps.shape)
    heights, is_peak, found = maps[frames, *places], np.ones(len(frames), bool), []
    tops = heights.copy()
    for axis, (place, lag) in enumerate(zip(places, lags, strict=True)):
        before, after = (
            maps[frames, *places[:axis], (place + step) % len(lag), *places[axis + 1 :]]
            for step in (-1, 1)
        )
        is_peak &= (heights >= before) & (heights >= after)
        between = (after - before) / np.maximum(2 * (2 * heights - before - after), 1e-9)
        tops += between * (after - before) / 4
        found.append(lag[place] + between * (sides[axis] >= LEAST_MOVING))
    order = np.flatnonzero(is_peak)[np.lexsort([-heights[is_peak], frames[is_peak]])]
    ranks = np.arange(len(order)) - np.searchsorted(frames[order], frames[order])
    order, ranks = order[ranks < _PEAKS], ranks[ranks < _PEAKS]
    shifts, matches = np.zeros((count, _PEAKS, len(grid)), "f4"), np.zeros((count, _PEAKS), "f4")
    shifts[frames[order], ranks] = np.transpose(found)[order]
    matches[frames[order], ranks] = tops[order]
    return shifts, matches


def likeliest_path(shifts: Array, matches: Array, sides: Shape) -> tuple[Array, Array]:
    """One of each frame's `peaks_of`, by Viterbi's algorithm. A jump costs more than a step.

    Returns the shifts (frames, axes) and their matches. Both are 0 if a frame matches nowhere.
    One that has moved along an axis that is too short to correct gets a negative match.
    """
    is_short = np.less(sides, LEAST_MOVING)
    overlaps = np.prod(1 - np.abs(shifts) / sides * ~is_short, axis=2)
    merits = (matches - _BY_CHANCE) / overlaps
    best = merits.max(axis=1, keepdims=True)
    costs = np.maximum(_AS_GOOD * best - merits, 0) + _TIE * (best - merits)
    costs[matches == 0] = np.inf
    frames = np.flatnonzero(matches.max(axis=1) > PLACED)
    total, last, choices = np.zeros(1), np.zeros((1, len(sides))), []
    for frame in frames:
        squares = np.sum((shifts[frame, :, None] - last) ** 2, axis=2)
        ways = total + _JUMP_COST * np.log1p(squares / _STEP**2)
        choices.append(ways.argmin(axis=1))
        total, last = ways.min(axis=1) + costs[frame], shifts[frame]
    peak = int(total.argmin())
    path, heights = np.zeros_like(shifts[:, 0]), np.zeros_like(matches[:, 0])
    for frame, earlier in zip(frames[::-1], choices[::-1], strict=True):
        if shifts[frame, peak, is_short].any():
            heights[frame] = -1
        else:
            path[frame], heights[frame] = shifts[frame, peak], matches[frame, peak]
        peak = earlier[peak]
    return path, heights
