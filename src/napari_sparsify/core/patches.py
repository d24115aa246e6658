"""Patches of any dimension: gathering them, adding them back, and the DCT on them."""

import functools
import itertools
import math
from collections.abc import Iterator, Sequence

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy import fft

from .types import Array, Region, Shape


def patch_grid(shape: Shape, patch: Shape, stride: int = 1) -> Shape:
    """How many patches fit along each axis."""
    return tuple((size - side) // stride + 1 for size, side in zip(shape, patch, strict=True))


def gather_patches(block: Array, patch: Shape, stride: int = 1) -> Array:
    """Every patch of `block`, one a column, as a new array."""
    grid = patch_grid(block.shape, patch, stride)
    columns = np.empty((*patch, *grid), block.dtype)
    # With every stride-th pixel of a row side by side, whole rows are copied at once.
    for phase in range(min(stride, patch[-1])):
        own = block[..., phase::stride].copy()
        target = columns[(slice(None),) * (len(patch) - 1) + (slice(phase, None, stride),)]
        strides = (*own.strides, *(stride * s for s in own.strides[:-1]), own.itemsize)
        target[...] = np.ndarray(target.shape, own.dtype, own, 0, strides)
    return columns.reshape(math.prod(patch), -1)


def add_patches(columns: Array, shape: Shape, patch: Shape, stride: int = 1) -> Array:
    """The adjoint of `gather_patches`: the sum of all patches, each in its place."""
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
    """The sum of each patch, indexed by the patch's first corner."""
    total = image
    for axis, side in enumerate(patch):
        single = total = total.swapaxes(0, axis)
        # Each binary digit of the side doubles the runs that are summed, and may add a pixel.
        length = 1
        for digit in f"{side:b}"[1:]:
            total, length = total[:-length] + total[length:], 2 * length
            if digit == "1":
                total, length = total[:-1] + single[length:], length + 1
        total = total.swapaxes(0, axis)
    return image.copy() if math.prod(patch) == 1 else total


def local_means(planes: Array, window: Sequence[int]) -> Array:
    """SciPy's `uniform_filter` in each plane, in half the time."""
    sides = (*[1] * (planes.ndim - 2), *window)
    padded = np.pad(planes, [(side // 2, (side - 1) // 2) for side in sides], "symmetric")
    return patch_sums(padded, sides) / math.prod(window)


def spread_over_patches(values: Array, patch: Shape) -> Array:
    """The adjoint of `patch_sums`: each pixel gets the sum over the patches that cover it."""
    return patch_sums(np.pad(values, [(side - 1, side - 1) for side in patch]), patch)


def sample_patches(
    blocks: Sequence[Array],
    patch: Shape,
    count: int,
    rng: np.random.Generator,
    stride: int = 1,
) -> Array:
    """Up to `count` patches without NaN, one a row, drawn evenly from all blocks."""
    grid_step = (slice(None, None, stride),) * len(patch)
    corners = [np.nonzero(patch_sums(~np.isfinite(b), patch)[grid_step] == 0) for b in blocks]
    ends = np.cumsum([len(corner[0]) for corner in corners])
    chosen = np.sort(rng.choice(ends[-1], min(count, ends[-1]), replace=False))
    rows = []
    for block, corner, end in zip(blocks, corners, ends, strict=True):
        start = end - len(corner[0])
        own = chosen[slice(*np.searchsorted(chosen, [start, end]))] - start
        picked = sliding_window_view(block, patch)[tuple(c[own] * stride for c in corner)]
        rows.append(picked.reshape(len(own), math.prod(patch)))
    return rows[0] if len(rows) == 1 else np.concatenate(rows)


def boxes(shape: Shape, size: Sequence[int]) -> Iterator[Region]:
    """Regions of at most `size` that tile an array of `shape`."""
    return itertools.product(
        *(
            [slice(start, min(start + step, length)) for start in range(0, length, step)]
            for length, step in zip(shape, size, strict=True)
        )
    )


def even_size(shape: Shape, limit: Sequence[int]) -> Shape:
    """The box size, within `limit`, that cuts `shape` into nearly equal parts."""
    return tuple(math.ceil(n / math.ceil(n / top)) for n, top in zip(shape, limit, strict=True))


def bands(
    grid: Shape, patch: Shape, stride: int, patches_per_band: int
) -> list[tuple[Region, Region]]:
    """Cut a grid of patches into cache-sized boxes: (the patches, the pixels that they cover)."""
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
    """The orthonormal DCT of a patch, one atom a row; the first row is constant."""
    factors: list[Array] = [fft.dct(np.eye(n), axis=0, norm="ortho") for n in patch]
    return functools.reduce(np.kron, factors)
