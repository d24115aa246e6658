"""Resampling a frame by a smooth field of displacements, with sinc interpolation.

Any shorter kernel would blur the specimen and correlate the noise.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence

import numpy as np
from scipy import fft, special

from ..core.arrays import relative_region
from ..core.slices import whole
from ..core.types import Array, Region, Shape
from ..priors.lapped import multiply_axes

# In pixels: the padding over which one edge fades into the other, so that nothing rings.
_MARGIN = 16
# The error that is allowed at the highest frequency. Lower ones have far less.
_TOLERANCE = 0.02
# In pixels: a field that varies by less, as rounding makes one do, is a plain shift.
_EVEN = 1e-3
# In pixels: a field that is this near its mean needs no rim.
_RIGID = 0.2
# More lines undo a warp more exactly, which shows in a very bright specimen, and take longer.
_LINES_A_NODE = 4
# In pixels, and by the axes of a frame.
_NODE_SPACING, _MOST_NODES = 14, {2: 17, 3: 7}


def nodes_for(shape: Shape) -> Shape:
    """How many nodes a field of displacements has along each axis of frames of this `shape`."""
    return tuple(min(round(n / _NODE_SPACING) + 1, _MOST_NODES[len(shape)]) for n in shape)


def shifts_of(fields: Array) -> Array:
    """(frames, axes): the means of fields (frames, axes, *nodes)."""
    return np.asarray(fields.mean(axis=tuple(range(2, fields.ndim))))


def tents(size: int, nodes: int, start: float = 0.0, count: int | None = None) -> Array:
    """(pixels, nodes): linear interpolation between nodes that span an axis of `size` evenly.

    The pixels are `count` from `start`, by default all.
    """
    places = (start + np.arange(size if count is None else count)) * (nodes - 1) / max(size - 1, 1)
    return _tents_at(places, nodes)


def _tents_at(places: Array, nodes: int) -> Array:
    distance = np.abs(np.clip(places, 0, nodes - 1)[:, None] - np.arange(nodes))
    return np.asarray(np.maximum(1 - distance, 0), np.float32)


def warped(frame: Array, field: Array, bases: Sequence[Array], *, inverse: bool = False) -> Array:
    """(components, *axes) read at each pixel's place plus the `field` (axes, *nodes).

    `bases` take the nodes to the pixels. The axes are resampled in turn.
    """
    for axis in range(len(field))[:: -1 if inverse else 1]:
        if not (nodes := field[axis]).any():
            continue
        distance = nodes.flat[0] * (-1 if inverse else 1)
        if np.ptp(nodes) > _EVEN:
            distance = _way_back(nodes, bases, axis) if inverse else multiply_axes(nodes, bases)
        frame = _along_axis(frame, axis + 1, distance)
    return frame


def with_odd_rows_shifted(values: Array, distance: float, first_row: int = 0) -> Array:
    """Planes whose odd rows are read `distance` further along. Rows count from `first_row`."""
    if not distance:
        return values
    values, rows = values.copy(), slice((first_row + 1) % 2, None, 2)
    values[..., rows, :] = _along_axis(values[..., rows, :], values.ndim - 1, np.array(distance))
    return values


def _way_back(nodes: Array, bases: Sequence[Array], axis: int) -> Array:
    """The distances along one axis that undo those of the `nodes`.

    They bend between the nodes, so they are worked out on more lines than the nodes have.
    """
    finer, spread = [], []
    for basis in bases:
        count = _LINES_A_NODE * (basis.shape[1] - 1) + 1
        finer.append(tents(count, basis.shape[1]))
        spread.append(_tents_at(basis @ np.arange(basis.shape[1]) * _LINES_A_NODE, count))
    finer[axis], places = bases[axis], np.arange(len(bases[axis]))
    lines = np.moveaxis(multiply_axes(nodes, finer), axis, -1)
    back = [np.interp(places, places + line, -line) for line in lines.reshape(-1, len(places))]
    found = np.moveaxis(np.reshape(back, lines.shape).astype(np.float32), -1, axis)
    for other in (number for number in range(nodes.ndim) if number != axis):
        found = np.moveaxis(np.moveaxis(found, other, -1) @ spread[other].T, -1, other)
    return np.ascontiguousarray(found)


def _along_axis(values: Array, axis: int, distance: Array) -> Array:
    """A Fourier shift whose distance varies, expanded in Chebyshev polynomials (Jacobi-Anger)."""
    size, low, high = values.shape[axis], float(distance.min()), float(distance.max())
    middle, reach = (high + low) / 2, (high - low) / 2
    length = fft.next_fast_len(size + _MARGIN + 4 * math.ceil(abs(middle) + reach), real=True)
    spectrum = fft.rfft(_periodic(values, axis, length), axis=axis)
    angles = 2 * np.pi * fft.rfftfreq(length).reshape(-1, *[1] * (values.ndim - axis - 1))
    inside = (*[slice(None)] * axis, slice(size))

    def term(order: int) -> Array:
        gains = (2 - (order == 0)) * 1j**order * special.jv(order, angles * reach) if reach else 1
        gains = (gains * np.exp(1j * angles * middle)).astype(spectrum.dtype)
        return np.asarray(fft.irfft(spectrum * gains, length, axis, overwrite_x=True)[inside])

    if not reach:
        return term(0)
    orders = np.arange(1, 2 * math.ceil(np.pi * reach) + 4)
    last = orders[2 * np.abs(special.jv(orders, np.pi * reach)) > _TOLERANCE].max(initial=0)
    if last == 0:
        return term(0)
    # Clenshaw's recurrence.
    twice = (distance - np.float32(middle)) * np.float32(2 / reach)
    near, far = term(last), np.zeros((), values.dtype)
    for order in range(last - 1, 0, -1):
        near, far = twice * near + term(order) - far, near
    return np.asarray(twice / 2 * near + term(0) - far)


def _periodic(values: Array, axis: int, length: int) -> Array:
    *mirrored, fade = _padding(values.shape[axis], length)
    after, before = (values.take(own, axis) for own in mirrored)
    fade = fade.reshape(-1, *[1] * (values.ndim - axis - 1))
    return np.concatenate([values, after + fade * (before - after)], axis)


@functools.lru_cache(maxsize=64)
def _padding(size: int, length: int) -> tuple[Array, Array, Array]:
    """The mirror images of an axis's end and of its start, and the fade from one to the other."""
    spare = length - size
    mirrored = np.pad(np.arange(size), spare, "symmetric")
    fade = np.sin(np.pi / 2 * (np.arange(spare, dtype=np.float32) + 0.5) / spare) ** 2
    return mirrored[-spare:], mirrored[:spare], fade


class Canvas:
    """All that a box in the frames shows of the scene at rest, at one time or another.

    A frame is resampled by the small part of its displacements, and then laid on the canvas at the
    whole pixels of the rest. `fields` are (frames, axes, *nodes), for frames of `shape`. A frame's
    odd rows lie further along by its one of the `line_offsets`.
    """

    def __init__(
        self,
        fields: Array,
        shape: Shape,
        box: Region | None = None,
        line_offsets: Array | None = None,
    ) -> None:
        box = box or whole(shape)
        self._lines = np.zeros(len(fields)) if line_offsets is None else line_offsets
        self._whole, self._corner = shape, [span.start for span in box]
        self.sides = tuple(span.stop - span.start for span in box)
        bases = map(tents, shape, fields.shape[2:], self._corner, self.sides)
        means = [basis.mean(axis=0, keepdims=True) for basis in bases]
        usual = multiply_axes(np.moveaxis(fields, (0, 1), (-2, -1)), means).reshape(len(fields), -1)
        self._shifts = np.rint(usual).astype(int)
        self._small = fields - self._shifts.reshape(*usual.shape, *[1] * len(shape)).astype("f4")
        self._bends = np.ptp(self._small.reshape(*usual.shape, -1), axis=2).max(axis=1) > _EVEN
        self.moves = bool(fields.any() or self._lines.any())
        # A frame may be resampled in the same way as all others, as for a line offset.
        self.shakes = bool(np.ptp(fields, axis=0).any())
        # Room on all sides for what the non-rigid part pushes out of the box.
        beyond = np.abs(fields - usual.reshape(self._small.shape[:2] + (1,) * len(shape)))
        reach = beyond.max(axis=(0, *range(2, fields.ndim)))
        reach[-1] += np.abs(self._lines).max()
        self._rim = np.ceil(reach - _RIGID).astype(int)
        # Where the box lies in a frame that has not moved.
        self.home = self._shifts.max(axis=0) + self._rim
        self.shape = tuple((self.sides + np.ptp(self._shifts, axis=0) + 2 * self._rim).tolist())

    @classmethod
    def of(cls, placements: Array, shape: Shape, box: Region | None = None) -> Canvas:
        """For frames with these `Motion.placements`."""
        return cls(placements["field"], shape, box, placements["line_offset"])

    def view(self, frame: int, *, rim: bool = False) -> Region:
        """The part of the canvas that a frame's box lies on; with a `rim`, all that it may show."""
        corner = self.home - self._shifts[frame] - rim * self._rim
        return tuple(
            map(slice, corner.tolist(), (corner + self.sides + 2 * rim * self._rim).tolist())
        )

    @property
    def common(self) -> Region:
        """The part that all frames show."""
        starts = np.subtract(self.shape, self.sides)
        return tuple(map(slice, starts.tolist(), self.sides))

    def with_rim(self, values: Array) -> Array:
        margins = [(0, 0), *((n, n) for n in self._rim)]
        return np.pad(values, margins, "symmetric") if self._rim.any() else values

    def register(self, values: Array, frame: int) -> Array:
        """A frame's (components, *axes), as its `view` of the canvas with the rim."""
        return self._warped(self._lined_up(self.with_rim(values), self._lines[frame]), frame)

    def shown(self, frame: int) -> Array:
        """Which pixels of that are from inside the box."""
        found = np.ones((), bool)
        for axis in np.flatnonzero(self._rim):
            bases = self._bases(frame)
            places = np.arange(len(bases[axis]), dtype=np.float32) - float(self._rim[axis])
            places = places.reshape(-1, *[1] * (len(bases) - axis - 1))
            places = places + multiply_axes(self._small[frame, axis], bases)
            if axis == len(bases) - 1:
                rows = np.arange(len(bases[-2]))[:, None] + self._first_row
                places = places + self._lines[frame] * (rows % 2)
            found = found & (places > -0.75) & (places < self.sides[axis] - 0.25)
        return found

    def unregister(self, resting: Array, frame: int) -> Array:
        """The inverse of `register`, from the whole canvas."""
        outer = self.view(frame, rim=True)
        own = self._warped(resting[:, *outer], frame, inverse=True)
        return self._lined_up(own, -self._lines[frame])[
            :, *relative_region(self.view(frame), outer)
        ]

    @property
    def _first_row(self) -> int:
        return int(self._corner[-2] - self._rim[-2])

    def _lined_up(self, with_rim: Array, offset: float) -> Array:
        return with_odd_rows_shifted(with_rim, float(offset), self._first_row)

    def _warped(self, values: Array, frame: int, inverse: bool = False) -> Array:
        if not (field := self._small[frame]).any():
            return values
        bases = self._bases(frame) if self._bends[frame] else []
        return warped(values, field, bases, inverse=inverse)

    def _bases(self, frame: int) -> list[Array]:
        starts, sides = self._corner - self._shifts[frame] - self._rim, self.sides + 2 * self._rim
        return list(map(tents, self._whole, self._small.shape[2:], starts, sides))
