"""Moving a registered frame of the store of atoms back to where it was recorded.

This is part of the store's format, which docs/own-formats.md gives in full. It must not change when
the registration does, and so shares no resampling with that.
"""

import math
from collections.abc import Sequence

import numpy as np

from ..core.types import Array, Region, Shape
from ..priors.lapped import multiply_axes

# The pixels that a value is interpolated from, counted from the one at or before it.
_TAPS = range(-3, 5)


def placed(
    registered: Array, offsets: Array, view: Region, start: Sequence[int], frame: Shape
) -> Array:
    """Return the box `view` of the canvas `registered`, moved by `offsets`.

    `registered` (*axes) is one frame on the *canvas*, the grid that all registered frames share.
    Each pixel is read from its position less its offset, and beyond the canvas the nearest pixel
    stands in. `offsets` are (axes, *nodes) in pixels, at nodes that evenly span a whole frame of
    the shape `frame`. The canvas's first pixel is at `start` in that frame.
    """
    places = [at + np.arange(size) for at, size in zip(start, registered.shape, strict=True)]
    for axis in reversed(range(registered.ndim)):
        places[axis], nodes = places[axis][view[axis]], offsets[axis]
        offset = nodes[(slice(1),) * nodes.ndim]
        if np.ptp(nodes):
            offset = multiply_axes(nodes, list(map(_tents, places, frame, nodes.shape)))
        registered = _interpolated(registered, axis, view[axis], -offset.astype(registered.dtype))
    return registered


def _tents(places: Array, size: int, count: int) -> Array:
    """Return the matrix (places, nodes) that interpolates linearly between `count` nodes.

    The nodes evenly span an axis of `size` pixels.
    """
    nodes = np.linspace(0, size - 1, count)
    return np.array([np.interp(places, nodes, unit) for unit in np.eye(count)], np.float32).T


def _interpolated(values: Array, axis: int, span: slice, distance: Array) -> Array:
    """Return the pixels in `span` along `axis`, each read from `distance` pixels further on.

    They are interpolated by Lagrange's polynomial through the `_TAPS`. `distance` broadcasts
    against the result, which has all of the other axes.
    """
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
        scale = 1 / math.prod(tap - other_tap for other_tap in _TAPS if other_tap != tap)
        total += (
            before * after[number] * scale * padded.ravel()[number * strides[axis] :].take(first)
        )
        before = before * factors[number]
    return total
