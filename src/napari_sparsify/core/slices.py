"""Reading an array slice by slice, and choosing a bounded sample of its slices.

A *slice* is the part of an array along the spanned axes and colour. Its `index` has a position on
each of `Axes.batch_axes`, and a `region` of it has a span on each of `Axes.spanned`.
"""

import math
from collections.abc import Sequence

import numpy as np

from .arrays import as_double, load, read
from .axes import Axes
from .patches import even_size
from .runtime import Item
from .types import Array, Region, Shape, Source


def whole(shape: Shape) -> Region:
    """Return the region that covers all of an array of `shape`."""
    return tuple(slice(0, size) for size in shape)


def slice_key(axes: Axes, index: Shape, region: Region) -> Region:
    """Return the key that selects `region` of the slice at `index`, and keeps every axis."""
    key = list(whole(axes.shape))
    for axis, place in zip(axes.batch_axes, index, strict=True):
        key[axis] = slice(place, place + 1)
    for axis, span in zip(axes.spanned, region, strict=True):
        key[axis] = span
    return tuple(key)


def components_first(axes: Axes, part: Array) -> Array:
    """Return a view of ``array[slice_key(...)]`` as (components, *spanned axes).

    A colour image has three components, since alpha is left out. Any other has one.
    """
    colour = (len(axes) - 1,) if axes.colour else ()
    part = part.transpose(*axes.batch_axes, *colour, *axes.spanned)[(0,) * len(axes.batch_axes)]
    view: Array = part[:3] if axes.colour else part[None]
    return view


def unpack(axes: Axes, part: Source) -> Array:
    """Load ``array[slice_key(...)]`` as (components, *spanned axes), in double precision.

    Masked and infinite values become NaN.
    """
    return as_double(components_first(axes, load(part)))


def read_slice(source: Source, axes: Axes, index: Shape, region: Region) -> Array:
    """Read `region` of the slice at `index` as (components, *spanned axes), as `unpack` does."""
    return unpack(axes, read(source, slice_key(axes, index, region)))


def sample_indices(shape: Shape, count: int) -> list[Shape]:
    """Return up to `count` indices, spread over all axes of `shape`. They are always the same."""
    total = math.prod(shape)
    if total <= count:
        return list(np.ndindex(shape))
    # One is drawn from each of `count` equal strata, since a plain stride could meet one channel
    # only.
    jitter = np.random.default_rng(0).random(count)
    picks = np.unique(((np.arange(count) + jitter) * total / count).astype(np.int64))
    return [tuple(int(i) for i in np.unravel_index(pick, shape)) for pick in picks]


def sample_items(items: Sequence[Item], count: int) -> list[Item]:
    """Return up to `count` of the items, in order, from all parts of their list."""
    return [items[at] for (at,) in sample_indices((len(items),), count)]


def planes_of(blocks: Sequence[Array]) -> list[Array]:
    """Return all (rows, columns) planes of these (..., rows, columns) arrays, in one list."""
    return [plane for block in blocks for plane in block.reshape(-1, *block.shape[-2:])]


def sample_pairs(shape: Shape, axis: int, lag: int, count: int) -> list[tuple[Shape, Shape]]:
    """Return up to `count` pairs of indices into `shape`, which are `lag` apart along `axis`."""
    firsts = sample_indices((*shape[:axis], shape[axis] - lag, *shape[axis + 1 :]), count)
    return [(at, (*at[:axis], at[axis] + lag, *at[axis + 1 :])) for at in firsts]


def sample_regions(shape: Shape, pixels: int, window: Shape | None = None) -> list[Region]:
    """Return windows that are spread over a slice of `shape`, with about `pixels` pixels in all.

    A slice with no more pixels than that is returned as one region. Otherwise the windows have one
    shape, which is at most `window`. The central one is first, and may overlap the others.

    A window is a region of the slice, which must have two or three axes unless `window` is given.
    """
    if math.prod(shape) <= pixels:
        return [whole(shape)]
    size = even_size(shape, window or ((256, 256) if len(shape) == 2 else (16, 128, 128)))
    grid = tuple(math.ceil(n / side) for n, side in zip(shape, size, strict=True))
    # The central window comes first: it is the likeliest to hold the specimen.
    corners = [tuple((n - side) // 2 for n, side in zip(shape, size, strict=True))]
    cells = sample_indices(grid, max(pixels // math.prod(size) - 1, 1))
    corners += [tuple(map(min, np.multiply(c, size), np.subtract(shape, size))) for c in cells]
    return [
        tuple(slice(int(c), int(c) + side) for c, side in zip(corner, size, strict=True))
        for corner in dict.fromkeys(corners)
    ]


def sample_key(axes: Axes) -> Region:
    """Return the key of a small sample of the array: one slice, or the centre of a large one."""
    region = sample_regions(axes.spanned_shape, 2**18)[0]
    return slice_key(axes, sample_indices(axes.batch_shape, 1)[0], region)
