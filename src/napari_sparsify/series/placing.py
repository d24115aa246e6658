"""Moving a frame of the store of atoms from rest to where it was recorded.

This is part of the store's format, which the manual gives in full. It must not change with the
registration, and so shares no resampling with that.
"""

import math
from collections.abc import Sequence

import numpy as np

from ..core.types import Array, Region, Shape
from ..priors.lapped import multiply_axes

# The pixels that a value is interpolated from, counted from the one at or before it.
_TAPS = range(-3, 5)


def placed(
    resting: Array, offsets: Array, view: Region, start: Sequence[int], frame: Shape
) -> Array:
    """The `view` of a canvas, `resting`, with each pixel read from its own place less its offset.

    `offsets` are (axes, *nodes) in pixels, at nodes that span a whole frame of the shape `frame`.
    The canvas's first pixel is at `start` in that.
    """
    places = [at + np.arange(size) for at, size in zip(start, resting.shape, strict=True)]
    for axis in reversed(range(resting.ndim)):
        places[axis], nodes = places[axis][view[axis]], offsets[axis]
        offset = nodes[(slice(1),) * nodes.ndim]
        if np.ptp(nodes):
            offset = multiply_axes(nodes, list(map(_tents, places, frame, nodes.shape)))
        resting = _interpolated(resting, axis, view[axis], -offset.astype(resting.dtype))
    return resting


def _tents(places: Array, size: int, count: int) -> Array:
    """(places, nodes): linear interpolation between `count` nodes that span `size` pixels."""
    nodes = np.linspace(0, size - 1, count)
    return np.array([np.interp(places, nodes, own) for own in np.eye(count)], np.float32).T


def _interpolated(values: Array, axis: int, span: slice, distance: Array) -> Array:
    """The pixels in `span` along an axis, each read so far on by Lagrange's polynomial."""
    if not distance.any():
        return values[*[slice(None)] * axis, span]
    whole = np.floor(distance)
    margin = int(np.abs(whole).max()) + _TAPS[-1]
    padded = np.pad(values, [(margin * (a == axis),) * 2 for a in range(values.ndim)], "edge")
    lines = [np.arange(size) for size in values.shape]
    lines[axis] = lines[axis][span] + margin + _TAPS[0]
    strides = [math.prod(padded.shape[a + 1 :]) for a in range(values.ndim)]
    first = sum(map(np.multiply, np.ix_(*lines), strides)) + whole.astype(np.intp) * strides[axis]
    # Each weight is the product of the distances to all the other taps: those before, and after.
    factors = [distance - whole - tap for tap in _TAPS]
    after = [np.ones_like(distance)]
    for factor in factors[:0:-1]:
        after.insert(0, after[0] * factor)
    total, before = np.zeros(first.shape, values.dtype), np.ones_like(distance)
    for number, tap in enumerate(_TAPS):
        scale = 1 / math.prod(tap - other for other in _TAPS if other != tap)
        total += (
            before * after[number] * scale * padded.ravel()[number * strides[axis] :].take(first)
        )
        before = before * factors[number]
    return total
