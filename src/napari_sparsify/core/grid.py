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
    """For each axis, the `edges` of its blocks: from 0 to the array's size."""

    edges: tuple[Shape, ...]

    @classmethod
    def of(cls, shape: Shape, block: Sequence[int]) -> Grid:
        """Blocks of one size. Those at the far ends are cut short."""
        return cls(tuple((*range(0, n, side), n) for n, side in zip(shape, block, strict=True)))

    @property
    def shape(self) -> Shape:
        return tuple(edges[-1] for edges in self.edges)

    @property
    def block_shape(self) -> Shape:
        """Of the first block."""
        return tuple(edges[1] for edges in self.edges)

    @property
    def chunks(self) -> tuple[Shape, ...]:
        """The blocks' sizes along each axis, as dask has them."""
        return tuple(tuple(b - a for a, b in itertools.pairwise(edges)) for edges in self.edges)

    def with_edges(self, axis: int, edges: Sequence[int]) -> Grid:
        return Grid((*self.edges[:axis], tuple(edges), *self.edges[axis + 1 :]))

    def block(self, position: Sequence[int]) -> Region:
        """The block that has these numbers along the axes."""
        pairs = zip(self.edges, position, strict=True)
        return tuple(slice(edges[number], edges[number + 1]) for edges, number in pairs)

    def position(self, key: Region) -> Shape:
        """The numbers of the block in which `key` starts."""
        pairs = zip(self.edges, key, strict=True)
        return tuple(bisect_right(edges, span.start) - 1 for edges, span in pairs)

    def around(self, key: Region) -> Region:
        """The block in which `key` starts."""
        return self.block(self.position(key))

    def blocks(self, key: Region | None = None) -> list[Region]:
        """Those that `key` touches, by default all, in C order."""
        key = key or whole(self.shape)
        numbers = (
            range(first, bisect_left(edges, span.stop))
            for first, edges, span in zip(self.position(key), self.edges, key, strict=True)
        )
        return list(map(self.block, itertools.product(*numbers)))


def padded(key: Region, shape: Shape, halo: Sequence[int], alignment: Sequence[int]) -> Region:
    """`key` with its `halo`, as far as the array goes. It starts at a multiple of `alignment`."""
    return tuple(
        slice(max(span.start - margin, 0) // step * step, min(span.stop + margin, size))
        for span, size, margin, step in zip(key, shape, halo, alignment, strict=True)
    )


def bounds(keys: Sequence[Region]) -> Region:
    """The smallest region that holds all of them."""
    return tuple(
        slice(min(span.start for span in spans), max(span.stop for span in spans))
        for spans in zip(*keys, strict=True)
    )


def corner(key: Region) -> Shape:
    """Where a region starts. Unlike the region, it can be a dictionary's key."""
    return tuple(span.start for span in key)
