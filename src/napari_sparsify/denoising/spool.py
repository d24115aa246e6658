"""A working copy of a lazy series, so that its file is read once however often its frames are."""

import math

import numpy as np

from ..core.arrays import is_lazy, read, within
from ..core.patches import boxes
from ..core.runtime import steps
from ..core.scratch import Scratch
from ..core.types import Array, Region, Source

_VALUES_AT_ONCE = 2**23


def chunk_boxes(source: Source, key: Region) -> list[Region]:
    """`key` in parts of a bounded size that do not cut the source's chunks."""
    chunk = getattr(source, "chunksize", None) or getattr(source, "chunks", None) or [1] * len(key)
    size, sides = list(chunk), [span.stop - span.start for span in key]
    for axis in reversed(range(len(size))):
        count = max(_VALUES_AT_ONCE // math.prod(map(min, size, sides)), 1)
        size[axis] = source.shape[axis] if count * size[axis] >= sides[axis] else count * size[axis]
    starts = [span.start // side * side for span, side in zip(key, size, strict=True)]
    return [
        tuple(
            slice(max(own.start + at, span.start), own.stop + at)
            for own, at, span in zip(box, starts, key, strict=True)
        )
        for box in boxes(tuple(s.stop - at for s, at in zip(key, starts, strict=True)), size)
    ]


class Spool:
    """``source[key]``, which is read with the source's own indices. It has the `series` first."""

    def __init__(self, source: Source, key: Region, series: int) -> None:
        self.shape, self.dtype = source.shape, source.dtype
        self._key, self._series = key, series
        sides = [span.stop - span.start for span in self._turned(key)]
        self._values = Scratch(tuple(sides), source.dtype, whole_planes=True)
        for part in steps(chunk_boxes(source, key)):
            self._values[self._turned(within(part, key))] = np.moveaxis(
                read(source, part), series, 0
            )

    def _turned(self, key: Region) -> Region:
        return (key[self._series], *key[: self._series], *key[self._series + 1 :])

    def __getitem__(self, key: Region) -> Array:
        return np.moveaxis(self._values[self._turned(within(key, self._key))], 0, self._series)


def spooled(source: Source, key: Region, series: int) -> Source:
    """An array that is at hand needs no copy, and one with a mask would lose that."""
    masked = isinstance(getattr(source, "_meta", None), np.ma.MaskedArray)
    return Spool(source, key, series) if is_lazy(source) and not masked else source
