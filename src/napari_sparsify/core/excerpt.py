"""A working copy of a part of an array, so that its file is read once however often it is used."""

from __future__ import annotations

import hashlib
import math
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from .arrays import along_axis, contains, is_lazy, overlap, read, sides_of, within
from .grid import corner
from .patches import boxes
from .runtime import parallel_map
from .scratch import Scratch
from .types import Array, Region, Shape, Source

_VALUES_AT_ONCE = 2**23


def chunk_boxes(source: Source, key: Region) -> list[Region]:
    """`key` in parts of a bounded size that do not cut the source's chunks."""
    size, sides = list(chunk_shape(source) or [1] * len(key)), sides_of(key)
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
    """Of a dask, zarr or HDF5 array; None for one that has no chunks."""
    return getattr(source, "chunksize", None) or getattr(source, "chunks", None)


class Excerpt:
    """Some `parts` of an array of `shape`, which are read and written with that array's indices.

    Each part is stored with the axis `major` first, so that a run of frames lies in one piece.
    It pickles whatever it was copied from, and worker processes share it.
    """

    def __init__(
        self, shape: Shape, dtype: DTypeLike, parts: list[tuple[Region, Scratch]], major: int
    ) -> None:
        self.shape, self.dtype, self.parts, self.major = shape, np.dtype(dtype), parts, major
        self._mask: Excerpt | None = None

    @classmethod
    def empty(cls, shape: Shape, dtype: DTypeLike, key: Region, major: int = 0) -> Excerpt:
        """Zeros at `key`."""
        return cls(shape, dtype, [(key, Scratch(sides_of(_first(key, major)), dtype))], major)

    @classmethod
    def holding(cls, shape: Shape, key: Region, values: Array, major: int = 0) -> Excerpt:
        """These `values` at `key`. They are not copied, and may have a mask."""
        stored = Scratch.of(np.moveaxis(np.asarray(values), major, 0))
        excerpt = cls(shape, values.dtype, [(key, stored)], major)
        if np.ma.is_masked(values):
            excerpt._mask = cls.holding(shape, key, np.ma.getmaskarray(values), major)
        return excerpt

    @classmethod
    def of(cls, source: Source, key: Region, major: int = 0) -> Excerpt:
        """``source[key]``. A lazy source is read now, each of its chunks once."""
        shape = tuple(source.shape)
        if not is_lazy(source) or math.prod(sides_of(key)) <= _VALUES_AT_ONCE:
            return cls.holding(shape, key, read(source, key), major)
        excerpt, parts = cls.empty(shape, source.dtype, key, major), chunk_boxes(source, key)
        for part, values in zip(parts, parallel_map(lambda p: read(source, p), parts), strict=True):
            excerpt[part] = np.asarray(values)
            if np.ma.is_masked(values):
                excerpt._mask = excerpt._mask or cls.empty(shape, bool, key, major)
                excerpt._mask[part] = np.ma.getmaskarray(values)
        return excerpt

    @classmethod
    def joined(cls, excerpts: Iterable[Excerpt]) -> Excerpt:
        """One that has the parts of all. They are of one array, and have no masks."""
        first, *others = excerpts
        parts = [part for excerpt in (first, *others) for part in excerpt.parts]
        return cls(first.shape, first.dtype, parts, first.major)

    @property
    def nbytes(self) -> int:
        return sum(values.nbytes for _, values in self.parts)

    def holds(self, key: Region) -> bool:
        return any(contains(place, key) for place, _ in self.parts)

    def __getitem__(self, key: Region) -> Array:
        """Treat it as read-only: it may be a view."""
        found = []
        for place, stored in self.parts:
            if part := overlap(place, key):
                turned = stored[_first(within(part, place), self.major)]
                found.append((part, np.moveaxis(turned, 0, self.major)))
        if sum(values.size for _, values in found) != math.prod(sides_of(key)):
            raise IndexError(f"{key} is not all in this excerpt.")
        values = found[0][1]
        if len(found) > 1:
            values = np.empty(sides_of(key), self.dtype)
            for part, some in found:
                values[within(part, key)] = some
        return values if self._mask is None else np.ma.MaskedArray(values, self._mask[key])

    def __setitem__(self, key: Region, values: Array) -> None:
        ((place, stored),) = self.parts
        stored[_first(within(key, place), self.major)] = np.moveaxis(values, self.major, 0)

    def copy_to(self, array: Array) -> None:
        """Put the parts in their places in an array of the whole `shape`."""
        for place, stored in self.parts:
            target: Any = np.moveaxis(array[place], self.major, 0)
            for span in stored.spans():
                target[span] = stored[span]

    def to_disk(self) -> None:
        """Free its memory."""
        for _, stored in self.parts:
            stored.to_disk()

    def digest(self, key: Region) -> str:
        """Stands for the values at `key`, and for their place."""
        hashed, span = hashlib.sha256(np.array(corner(key), "<i8").data), key[self.major]
        count = max(_VALUES_AT_ONCE * (span.stop - span.start) // math.prod(sides_of(key)), 1)
        for at in range(span.start, span.stop, count):
            values = self[along_axis(key, self.major, slice(at, min(at + count, span.stop)))]
            hashed.update(np.ascontiguousarray(values).data)
            hashed.update(
                np.packbits(np.ma.getmaskarray(values)).data if np.ma.is_masked(values) else b""
            )
        return hashed.hexdigest()


def _first(key: Region, axis: int) -> Region:
    return (key[axis], *key[:axis], *key[axis + 1 :])
