"""A working copy of a part of an array, so that its file is read once however often it is used."""

from __future__ import annotations

import hashlib
import math
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from .arrays import along_axis, contains, is_lazy, overlap, read, region_shape, relative_region
from .grid import corner
from .patches import boxes
from .runtime import parallel_map
from .scratch import Scratch
from .types import Array, Region, Shape, Source

_VALUES_AT_ONCE = 2**23


def chunk_boxes(source: Source, key: Region) -> list[Region]:
    """Split the region `key` into boxes of a bounded size that do not cut the source's chunks.

    The boxes are in the source's indices. Each has at most `_VALUES_AT_ONCE` values, unless one
    chunk has more.
    """
    size, sides = list(chunk_shape(source) or [1] * len(key)), region_shape(key)
    for axis in reversed(range(len(size))):
        count = max(_VALUES_AT_ONCE // math.prod(map(min, size, sides)), 1)
        size[axis] = source.shape[axis] if count * size[axis] >= sides[axis] else count * size[axis]
    starts = [span.start // side * side for span, side in zip(key, size, strict=True)]
    return [
        tuple(
            slice(max(part.start + at, span.start), part.stop + at)
            for part, at, span in zip(box, starts, key, strict=True)
        )
        for box in boxes(tuple(s.stop - at for s, at in zip(key, starts, strict=True)), size)
    ]


def chunk_shape(source: Source) -> Shape | None:
    """Return the shape of a dask, zarr or HDF5 array's chunks, or None if it has no chunks."""
    return getattr(source, "chunksize", None) or getattr(source, "chunks", None)


class Excerpt:
    """Some regions of a larger array, which are read and written with that array's indices.

    It can be pickled even if its source cannot, and worker processes share its values.

    Attributes
    ----------
    shape, dtype
        Those of the whole array.
    parts
        Pairs of a region and the `Scratch` that holds its values. The regions do not overlap.
    major
        The axis that comes first in each `Scratch`, so that consecutive frames are contiguous.
    """

    def __init__(
        self, shape: Shape, dtype: DTypeLike, parts: list[tuple[Region, Scratch]], major: int
    ) -> None:
        self.shape, self.dtype, self.parts, self.major = shape, np.dtype(dtype), parts, major
        self._mask: Excerpt | None = None

    @classmethod
    def empty(cls, shape: Shape, dtype: DTypeLike, key: Region, major: int = 0) -> Excerpt:
        """Make an excerpt of an array of `shape` that holds zeros at `key`."""
        return cls(
            shape, dtype, [(key, Scratch(region_shape(_axis_first(key, major)), dtype))], major
        )

    @classmethod
    def holding(cls, shape: Shape, key: Region, values: Array, major: int = 0) -> Excerpt:
        """Make an excerpt that holds `values` at `key`. They are not copied, and may be masked.

        `shape` is that of the whole array, and `values` have the shape of `key`.
        """
        stored = Scratch.of(np.moveaxis(np.asarray(values), major, 0))
        excerpt = cls(shape, values.dtype, [(key, stored)], major)
        if np.ma.is_masked(values):
            excerpt._mask = cls.holding(shape, key, np.ma.getmaskarray(values), major)
        return excerpt

    @classmethod
    def of(cls, source: Source, key: Region, major: int = 0) -> Excerpt:
        """Make an excerpt of ``source[key]``. A lazy source is read now, each chunk once.

        Of an array in memory it holds a view, which follows later changes to that array.
        """
        shape = tuple(source.shape)
        if not is_lazy(source) or math.prod(region_shape(key)) <= _VALUES_AT_ONCE:
            return cls.holding(shape, key, read(source, key), major)
        excerpt = cls.empty(shape, source.dtype, key, major)
        parts = chunk_boxes(source, key)
        for part, values in zip(parts, parallel_map(lambda p: read(source, p), parts), strict=True):
            excerpt[part] = np.asarray(values)
            if np.ma.is_masked(values):
                excerpt._mask = excerpt._mask or cls.empty(shape, bool, key, major)
                excerpt._mask[part] = np.ma.getmaskarray(values)
        return excerpt

    @classmethod
    def joined(cls, excerpts: Iterable[Excerpt]) -> Excerpt:
        """Make one excerpt with the parts of all. They must be of one array, and have no masks."""
        first, *others = excerpts
        parts = [part for excerpt in (first, *others) for part in excerpt.parts]
        return cls(first.shape, first.dtype, parts, first.major)

    @property
    def nbytes(self) -> int:
        return sum(values.nbytes for _, values in self.parts)

    def holds(self, key: Region) -> bool:
        """True if the region `key` lies wholly inside one of the parts."""
        return any(contains(place, key) for place, _ in self.parts)

    def __getitem__(self, key: Region) -> Array:
        """Return the values at `key`, which the parts must cover. Do not write to them."""
        pieces = []
        for place, stored in self.parts:
            if part := overlap(place, key):
                major_first = stored[_axis_first(relative_region(part, place), self.major)]
                pieces.append((part, np.moveaxis(major_first, 0, self.major)))
        if sum(values.size for _, values in pieces) != math.prod(region_shape(key)):
            raise IndexError(f"{key} is not all in this excerpt.")
        values = pieces[0][1]
        if len(pieces) > 1:
            values = np.empty(region_shape(key), self.dtype)
            for part, piece in pieces:
                values[relative_region(part, key)] = piece
        return values if self._mask is None else np.ma.MaskedArray(values, self._mask[key])

    def __setitem__(self, key: Region, values: Array) -> None:
        """Write values at `key`. The excerpt must have just one part."""
        ((place, stored),) = self.parts
        stored[_axis_first(relative_region(key, place), self.major)] = np.moveaxis(
            values, self.major, 0
        )

    def copy_to(self, array: Array) -> None:
        """Copy the parts to their places in `array`, of the whole `shape`. Any mask is ignored."""
        for place, stored in self.parts:
            target: Any = np.moveaxis(array[place], self.major, 0)
            for span in stored.spans():
                target[span] = stored[span]

    def to_disk(self) -> None:
        """Move the values to temporary files, to free their memory."""
        for _, stored in self.parts:
            stored.to_disk()

    def digest(self, key: Region) -> str:
        """Return a hexadecimal SHA-256 of the values at `key`, their mask, and where they start."""
        hashed = hashlib.sha256(np.array(corner(key), "<i8").data)
        span = key[self.major]
        count = max(_VALUES_AT_ONCE * (span.stop - span.start) // math.prod(region_shape(key)), 1)
        for at in range(span.start, span.stop, count):
            values = self[along_axis(key, self.major, slice(at, min(at + count, span.stop)))]
            hashed.update(np.ascontiguousarray(values).data)
            hashed.update(
                np.packbits(np.ma.getmaskarray(values)).data if np.ma.is_masked(values) else b""
            )
        return hashed.hexdigest()


def _axis_first(key: Region, axis: int) -> Region:
    return (key[axis], *key[:axis], *key[axis + 1 :])
