"""Cutting an array of any dimension into blocks, and giving a block its halo."""

from __future__ import annotations

import itertools
from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from dataclasses import dataclass

from .slices import whole
from .types import Region, Shape


@dataclass(frozen=True)
class Grid:
    """A division of an array into rectangular blocks.

    For each axis, `edges` has the blocks' boundaries in pixels, from 0 to the array's size.
    """

    edges: tuple[Shape, ...]

    @classmethod
    def of(cls, shape: Shape, block: Sequence[int]) -> Grid:
        """Cut an array of `shape` into blocks of shape `block`, which are shorter at its ends."""
        return cls(tuple((*range(0, n, side), n) for n, side in zip(shape, block, strict=True)))

    @property
    def shape(self) -> Shape:
        """The shape of the whole array."""
        return tuple(edges[-1] for edges in self.edges)

    @property
    def block_shape(self) -> Shape:
        """The shape of the first block."""
        return tuple(edges[1] for edges in self.edges)

    @property
    def chunks(self) -> tuple[Shape, ...]:
        """The blocks' sizes along each axis, as dask has them."""
        return tuple(tuple(b - a for a, b in itertools.pairwise(edges)) for edges in self.edges)

    def with_edges(self, axis: int, edges: Sequence[int]) -> Grid:
        """Return a copy that has other `edges` along one `axis`."""
        return Grid((*self.edges[:axis], tuple(edges), *self.edges[axis + 1 :]))

    def block(self, position: Sequence[int]) -> Region:
        """Return the region of the block at `position`, which counts blocks along each axis."""
        pairs = zip(self.edges, position, strict=True)
        return tuple(slice(edges[number], edges[number + 1]) for edges, number in pairs)

    def position(self, key: Region) -> Shape:
        """Return the position, in blocks along each axis, of the block in which `key` starts."""
        pairs = zip(self.edges, key, strict=True)
        return tuple(bisect_right(edges, span.start) - 1 for edges, span in pairs)

    def around(self, key: Region) -> Region:
        """Return the region of the block in which `key` starts."""
        return self.block(self.position(key))

    def blocks(self, key: Region | None = None) -> list[Region]:
        """Return the regions of the whole blocks that `key` touches, by default all, in C order."""
        key = key or whole(self.shape)
        numbers = (
            range(first, bisect_left(edges, span.stop))
            for first, edges, span in zip(self.position(key), self.edges, key, strict=True)
        )
        return list(map(self.block, itertools.product(*numbers)))


def padded(key: Region, shape: Shape, halo: Sequence[int], alignment: Sequence[int]) -> Region:
    """Widen the region `key` by `halo` pixels on each side, within an array of `shape`.

    Its start is then rounded down to a multiple of `alignment`. Both have a value for each axis.
    """
    return tuple(
        slice(max(span.start - margin, 0) // step * step, min(span.stop + margin, size))
        for span, size, margin, step in zip(key, shape, halo, alignment, strict=True)
    )


def bounds(keys: Sequence[Region]) -> Region:
    """Return the smallest region that contains all these regions."""
    return tuple(
        slice(min(span.start for span in spans), max(span.stop for span in spans))
        for spans in zip(*keys, strict=True)
    )


def corner(key: Region) -> Shape:
    """Return the index at which a region starts. Unlike a region, it can be a dictionary's key."""
    return tuple(span.start for span in key)
