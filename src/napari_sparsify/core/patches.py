"""Patches of any dimension: gathering them, adding them back, and the DCT on them.

Throughout, `patch` is the shape of a patch, and `stride` is the distance in pixels from one patch
to the next along every axis. Patches lie wholly inside the array. A *block* is any array with as
many axes as `patch`.
"""

import functools
import itertools
import math
from collections.abc import Iterator, Sequence

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy import fft

from .types import Array, Region, Shape


def patch_grid(shape: Shape, patch: Shape, stride: int = 1) -> Shape:
    """Return how many patches fit along each axis of an array of `shape`."""
    return tuple((size - side) // stride + 1 for size, side in zip(shape, patch, strict=True))


def gather_patches(block: Array, patch: Shape, stride: int = 1) -> Array:
    """Return every patch of `block` as a column of a new (pixels in a patch, patches) array.

    The pixels of a patch, and the patches of the `patch_grid`, are both in C order.
    """
    grid = patch_grid(block.shape, patch, stride)
    columns = np.empty((*patch, *grid), block.dtype)
    # With every stride-th pixel of a row side by side, whole rows are copied at once.
    for phase in range(min(stride, patch[-1])):
        strided = block[..., phase::stride].copy()
        target = columns[(slice(None),) * (len(patch) - 1) + (slice(phase, None, stride),)]
        strides = (*strided.strides, *(stride * s for s in strided.strides[:-1]), strided.itemsize)
        target[...] = np.ndarray(target.shape, strided.dtype, strided, 0, strides)
    return columns.reshape(math.prod(patch), -1)


def add_patches(columns: Array, shape: Shape, patch: Shape, stride: int = 1) -> Array:
    """Add each column's patch at its place in an array of `shape`, and return that sum.

    This is the adjoint of `gather_patches`, and `columns` are laid out as that gives them.
    """
    grid = patch_grid(shape, patch, stride)
    total = columns.reshape(*patch, *grid)
    # One axis at a time takes sum(patch) large additions in place of prod(patch) small ones.
    for axis, (side, count) in enumerate(zip(patch, grid, strict=True)):
        place = len(patch) - 1
        folded_shape = list(total.shape[1:])
        folded_shape[place] = shape[axis]
        folded = np.zeros(folded_shape, columns.dtype)
        for offset in range(side):
            span = slice(offset, offset + (count - 1) * stride + 1, stride)
            folded[(slice(None),) * place + (span,)] += total[offset]
        total = folded
    return total


def patch_sums(image: Array, patch: Shape) -> Array:
    """Return the sum of each patch at a stride of 1, indexed by the patch's first corner.

    The result is shorter than `image` by ``side - 1`` along each axis. For booleans it is a logical
    or, which tells whether the patch holds any True.
    """
    total = image
    for axis, side in enumerate(patch):
        single = total = total.swapaxes(0, axis)
        # Each binary digit of the side doubles the length that is summed, and may add a pixel.
        length = 1
        for digit in f"{side:b}"[1:]:
            total, length = total[:-length] + total[length:], 2 * length
            if digit == "1":
                total, length = total[:-1] + single[length:], length + 1
        total = total.swapaxes(0, axis)
    return image.copy() if math.prod(patch) == 1 else total


def local_means(planes: Array, window: Sequence[int]) -> Array:
    """Return the mean in a `window` of (rows, columns) around each pixel of (..., rows, columns).

    Edges are mirrored. This is SciPy's `uniform_filter` in each plane, in half the time.
    """
    sides = (*[1] * (planes.ndim - 2), *window)
    padded = np.pad(planes, [(side // 2, (side - 1) // 2) for side in sides], "symmetric")
    return patch_sums(padded, sides) / math.prod(window)


def spread_over_patches(values: Array, patch: Shape) -> Array:
    """Give each pixel the sum of the `values` of all patches that cover it.

    This is the adjoint of `patch_sums`, so the result is longer by ``side - 1`` along each axis.
    """
    return patch_sums(np.pad(values, [(side - 1, side - 1) for side in patch]), patch)


def sample_patches(
    blocks: Sequence[Array],
    patch: Shape,
    count: int,
    rng: np.random.Generator,
    stride: int = 1,
) -> Array:
    """Draw up to `count` patches from the blocks, as the rows of (patches, pixels in a patch).

    Only patches whose values are all finite are drawn, each with equal chance and at most once.

    They are in the order of their positions, not shuffled. Every block must fit a patch.
    """
    grid_step = (slice(None, None, stride),) * len(patch)
    corners = [np.nonzero(patch_sums(~np.isfinite(b), patch)[grid_step] == 0) for b in blocks]
    ends = np.cumsum([len(corner[0]) for corner in corners])
    chosen = np.sort(rng.choice(ends[-1], min(count, ends[-1]), replace=False))
    rows = []
    for block, corner, end in zip(blocks, corners, ends, strict=True):
        start = end - len(corner[0])
        in_block = chosen[slice(*np.searchsorted(chosen, [start, end]))] - start
        picked = sliding_window_view(block, patch)[tuple(c[in_block] * stride for c in corner)]
        rows.append(picked.reshape(len(in_block), math.prod(patch)))
    return rows[0] if len(rows) == 1 else np.concatenate(rows)


def boxes(shape: Shape, size: Sequence[int]) -> Iterator[Region]:
    """Iterate in C order over regions of at most `size` that tile an array of `shape`."""
    return itertools.product(
        *(
            [slice(start, min(start + step, length)) for start in range(0, length, step)]
            for length, step in zip(shape, size, strict=True)
        )
    )


def even_size(shape: Shape, limit: Sequence[int]) -> Shape:
    """Return the box size, at most `limit` on each axis, that cuts `shape` into similar parts."""
    return tuple(math.ceil(n / math.ceil(n / top)) for n, top in zip(shape, limit, strict=True))


def bands(
    grid: Shape, patch: Shape, stride: int, patches_per_band: int
) -> list[tuple[Region, Region]]:
    """Cut a `patch_grid` into boxes of at most `patches_per_band` patches, to fit the CPU's cache.

    Each box, or *band*, is a pair of regions: its patches in the grid, and the pixels that those
    cover. It is as long as it can be along the last axes, up to 256 patches along each.
    """
    size: list[int] = []
    for length in reversed(grid):
        (side,) = even_size((length,), [max(patches_per_band // math.prod(size), 1)])
        size.insert(0, min(side, 256))
    return [
        (
            box,
            tuple(
                slice(s.start * stride, (s.stop - 1) * stride + side)
                for s, side in zip(box, patch, strict=True)
            ),
        )
        for box in boxes(grid, even_size(grid, size))
    ]


def dct_matrix(patch: Shape) -> Array:
    """Return the square, orthonormal DCT of a flattened patch, with one atom in each row.

    The first atom is constant.
    """
    factors: list[Array] = [fft.dct(np.eye(n), axis=0, norm="ortho") for n in patch]
    return functools.reduce(np.kron, factors)
