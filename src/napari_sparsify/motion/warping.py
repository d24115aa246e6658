"""Resampling a frame by a smooth field of displacements, with sinc interpolation.

Any shorter kernel would blur the specimen and correlate the noise.

A *field* holds displacements in pixels at a coarse grid of *nodes*, which span a frame evenly.
*Components* are arrays that move together, such as channels or colours.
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
# The relative error that is allowed at the highest frequency. Lower ones have far less.
_TOLERANCE = 0.02
# In pixels: a field that varies by less, as rounding makes one do, is a plain shift.
_RIGID_TOLERANCE = 1e-3
# In pixels: a field that is this near its mean needs no rim.
_RIM_TOLERANCE = 0.2
# A field is inverted on so many lines for each node. More lines undo a warp more exactly, which
# shows in a very bright specimen, and take longer.
_LINES_PER_NODE = 4
# The distance between the nodes of a field, in pixels.
_NODE_SPACING = 14
# A field has at most so many nodes along an axis. The key is the number of a frame's axes.
_MOST_NODES = {2: 17, 3: 7}


def nodes_for(shape: Shape) -> Shape:
    """Return how many nodes a field of displacements has along each axis of frames of `shape`."""
    return tuple(min(round(n / _NODE_SPACING) + 1, _MOST_NODES[len(shape)]) for n in shape)


def shifts_of(fields: Array) -> Array:
    """Return the rigid part (frames, axes) of fields (frames, axes, *nodes): their means."""
    return np.asarray(fields.mean(axis=tuple(range(2, fields.ndim))))


def tents(size: int, nodes: int, start: float = 0.0, count: int | None = None) -> Array:
    """Return the matrix (pixels, nodes) that interpolates linearly from nodes to pixels.

    The `nodes` span an axis of `size` pixels evenly. The rows are for `count` pixels from `start`,
    and by default for all. A pixel beyond either end takes the nearest node's value.
    """
    places = (start + np.arange(size if count is None else count)) * (nodes - 1) / max(size - 1, 1)
    return _tents_at(places, nodes)


def _tents_at(places: Array, nodes: int) -> Array:
    """Return the weights (places, nodes) of linear interpolation at `places`, in units of nodes."""
    distance = np.abs(np.clip(places, 0, nodes - 1)[:, None] - np.arange(nodes))
    return np.asarray(np.maximum(1 - distance, 0), np.float32)


def warped(frame: Array, field: Array, bases: Sequence[Array], *, inverse: bool = False) -> Array:
    """Return a `frame` (components, *axes) as read at each pixel's position plus a `field`.

    `field` is (axes, *nodes), in pixels. `bases` are the `tents` of each axis, which a plain shift
    does not need. The axes are resampled in turn. With `inverse`, that warp is undone instead.
    """
    for axis in range(len(field))[:: -1 if inverse else 1]:
        if not (nodes := field[axis]).any():
            continue
        distance = nodes.flat[0] * (-1 if inverse else 1)
        if np.ptp(nodes) > _RIGID_TOLERANCE:
            distance = (
                _inverse_distances(nodes, bases, axis) if inverse else multiply_axes(nodes, bases)
            )
        frame = _shifted_along(frame, axis + 1, distance)
    return frame


def with_odd_rows_shifted(values: Array, distance: float, first_row: int = 0) -> Array:
    """Return planes (..., rows, columns) whose odd rows are read `distance` pixels further along.

    `first_row` is the number of their first row in the whole frame.
    """
    if not distance:
        return values
    values, rows = values.copy(), slice((first_row + 1) % 2, None, 2)
    values[..., rows, :] = _shifted_along(values[..., rows, :], values.ndim - 1, np.array(distance))
    return values


def _inverse_distances(nodes: Array, bases: Sequence[Array], axis: int) -> Array:
    """Return the displacement along `axis` at each pixel that undoes that of the `nodes`.

    The inverse is not linear between the nodes, so it is computed on more lines than they have.
    `nodes` (*nodes) are one axis's part of a field, and `bases` are the `tents` of each axis. The
    result is (*axes).
    """
    finer, spread = [], []
    for basis in bases:
        count = _LINES_PER_NODE * (basis.shape[1] - 1) + 1
        finer.append(tents(count, basis.shape[1]))
        spread.append(_tents_at(basis @ np.arange(basis.shape[1]) * _LINES_PER_NODE, count))
    finer[axis], places = bases[axis], np.arange(len(bases[axis]))
    lines = np.moveaxis(multiply_axes(nodes, finer), axis, -1)
    back = [np.interp(places, places + line, -line) for line in lines.reshape(-1, len(places))]
    distances = np.moveaxis(np.reshape(back, lines.shape).astype(np.float32), -1, axis)
    for other in (number for number in range(nodes.ndim) if number != axis):
        distances = np.moveaxis(np.moveaxis(distances, other, -1) @ spread[other].T, -1, other)
    return np.ascontiguousarray(distances)


def _shifted_along(values: Array, axis: int, distance: Array) -> Array:
    """Return `values` as read `distance` pixels further along an `axis`, by sinc interpolation.

    `distance` may vary from pixel to pixel. The Fourier shift is then expanded in Chebyshev
    polynomials of the distance (the Jacobi-Anger expansion).
    """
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
    """Pad an `axis` to `length`, so that its end runs smoothly into its start."""
    *mirrored, fade = _padding(values.shape[axis], length)
    after, before = (values.take(indices, axis) for indices in mirrored)
    fade = fade.reshape(-1, *[1] * (values.ndim - axis - 1))
    return np.concatenate([values, after + fade * (before - after)], axis)


@functools.lru_cache(maxsize=64)
def _padding(size: int, length: int) -> tuple[Array, Array, Array]:
    """Return what `_periodic` needs to pad an axis of `size` to `length`.

    Those are the indices that mirror its end, those that mirror its start, and the second's weight,
    which rises from 0 to 1. Each is (length - size,).
    """
    spare = length - size
    mirrored = np.pad(np.arange(size), spare, "symmetric")
    fade = np.sin(np.pi / 2 * (np.arange(spare, dtype=np.float32) + 0.5) / spare) ** 2
    return mirrored[-spare:], mirrored[:spare], fade


class Canvas:
    """A grid in the template's coordinates that holds all that a box of the frames ever shows.

    Each frame's displacements are split into a shift by whole pixels and a small remainder. The
    frame is resampled by the remainder, and then laid on the canvas at the shift. A *rim* around
    the box holds what the non-rigid part pushes out of it.

    Parameters
    ----------
    fields
        (frames, axes, *nodes): the displacements in pixels, on an even grid over the frame. What
        lies at x in the template lies at x + field(x) in the frame.
    shape
        The shape of a whole frame.
    box
        The part of each frame that is to be registered. By default it is all.
    line_offsets
        (frames,): by how many pixels each frame's odd rows lie further along than its even ones.

    Attributes
    ----------
    shape, sides
        The shapes of the canvas and of the box.
    home
        (axes,): where on the canvas the box's first pixel lies, for a frame that has not moved.
    moves
        Whether any frame has a displacement or a line offset.
    shakes
        Whether the fields differ between frames. A canvas that `moves` may resample all frames in
        the same way, as for a line offset.
    """

    def __init__(
        self,
        fields: Array,
        shape: Shape,
        box: Region | None = None,
        line_offsets: Array | None = None,
    ) -> None:
        box = box or whole(shape)
        self._line_offsets = np.zeros(len(fields)) if line_offsets is None else line_offsets
        self._frame_shape = shape
        self._corner = [span.start for span in box]
        self.sides = tuple(span.stop - span.start for span in box)
        bases = map(tents, shape, fields.shape[2:], self._corner, self.sides)
        means = [basis.mean(axis=0, keepdims=True) for basis in bases]
        mean_shifts = multiply_axes(np.moveaxis(fields, (0, 1), (-2, -1)), means).reshape(
            len(fields), -1
        )
        # (frames, axes): the box's mean displacement, in whole pixels. The remainders are fields.
        self._shifts = np.rint(mean_shifts).astype(int)
        self._remainders = fields - self._shifts.reshape(
            *mean_shifts.shape, *[1] * len(shape)
        ).astype("f4")
        self._bends = (
            np.ptp(self._remainders.reshape(*mean_shifts.shape, -1), axis=2).max(axis=1)
            > _RIGID_TOLERANCE
        )
        self.moves = bool(fields.any() or self._line_offsets.any())
        self.shakes = bool(np.ptp(fields, axis=0).any())
        # The rim is room on all sides for what the non-rigid part pushes out of the box.
        beyond = np.abs(
            fields - mean_shifts.reshape(self._remainders.shape[:2] + (1,) * len(shape))
        )
        reach = beyond.max(axis=(0, *range(2, fields.ndim)))
        reach[-1] += np.abs(self._line_offsets).max()
        self._rim = np.ceil(reach - _RIM_TOLERANCE).astype(int)
        self.home = self._shifts.max(axis=0) + self._rim
        self.shape = tuple((self.sides + np.ptp(self._shifts, axis=0) + 2 * self._rim).tolist())

    @classmethod
    def of(cls, placements: Array, shape: Shape, box: Region | None = None) -> Canvas:
        """Make the canvas for a `box` of frames of `shape` with these `Motion.placements`.

        `placements` is a structured array (frames,) with the fields "field" and "line_offset".
        """
        return cls(placements["field"], shape, box, placements["line_offset"])

    def view(self, frame: int, *, rim: bool = False) -> Region:
        """Return the part of the canvas that the box lies on in the frame with this number.

        With `rim`, the rim around it is included.
        """
        corner = self.home - self._shifts[frame] - rim * self._rim
        return tuple(
            map(slice, corner.tolist(), (corner + self.sides + 2 * rim * self._rim).tolist())
        )

    @property
    def common(self) -> Region:
        """The part of the canvas that all frames show, less a rim on each side.

        After large shifts it is empty, and a slice's start may exceed its stop.
        """
        starts = np.subtract(self.shape, self.sides)
        return tuple(map(slice, starts.tolist(), self.sides))

    def with_rim(self, values: Array) -> Array:
        """Pad a box's `values` (components, *axes) with their mirror image, to fill the rim."""
        margins = [(0, 0), *((n, n) for n in self._rim)]
        return np.pad(values, margins, "symmetric") if self._rim.any() else values

    def register(self, values: Array, frame: int) -> Array:
        """Register the `values` (components, *axes) of the box in the frame with this number.

        The result belongs at ``view(frame, rim=True)`` on the canvas.
        """
        return self._warped(self._lined_up(self.with_rim(values), self._line_offsets[frame]), frame)

    def shown(self, frame: int) -> Array:
        """Return a mask of the pixels that `register` takes from the box, not its mirror image.

        It broadcasts against the result of `register`.
        """
        inside = np.ones((), bool)
        for axis in np.flatnonzero(self._rim):
            bases = self._bases(frame)
            places = np.arange(len(bases[axis]), dtype=np.float32) - float(self._rim[axis])
            places = places.reshape(-1, *[1] * (len(bases) - axis - 1))
            places = places + multiply_axes(self._remainders[frame, axis], bases)
            if axis == len(bases) - 1:
                rows = np.arange(len(bases[-2]))[:, None] + self._first_row
                places = places + self._line_offsets[frame] * (rows % 2)
            # Up to 0.75 pixels beyond the centre of the first or the last pixel.
            inside = inside & (places > -0.75) & (places < self.sides[axis] - 0.25)
        return inside

    def unregister(self, registered: Array, frame: int) -> Array:
        """Return the box (components, *axes) as the frame with this number would record it.

        `registered` (components, *axes) covers the whole canvas. This is the inverse of `register`.
        """
        outer = self.view(frame, rim=True)
        values = self._warped(registered[:, *outer], frame, inverse=True)
        values = self._lined_up(values, -self._line_offsets[frame])
        return values[:, *relative_region(self.view(frame), outer)]

    @property
    def _first_row(self) -> int:
        """The number in the whole frame of the rim's first row."""
        return int(self._corner[-2] - self._rim[-2])

    def _lined_up(self, with_rim: Array, offset: float) -> Array:
        """Read the odd rows of a box with its rim `offset` pixels further along."""
        return with_odd_rows_shifted(with_rim, float(offset), self._first_row)

    def _warped(self, values: Array, frame: int, inverse: bool = False) -> Array:
        """Resample a box with its rim by a frame's remainder, or undo that if `inverse`."""
        if not (field := self._remainders[frame]).any():
            return values
        bases = self._bases(frame) if self._bends[frame] else []
        return warped(values, field, bases, inverse=inverse)

    def _bases(self, frame: int) -> list[Array]:
        """Return the `tents` of each axis for the pixels of a frame's `view` with its rim."""
        starts, sides = self._corner - self._shifts[frame] - self._rim, self.sides + 2 * self._rim
        return list(map(tents, self._frame_shape, self._remainders.shape[2:], starts, sides))
