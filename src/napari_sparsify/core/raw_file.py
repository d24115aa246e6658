"""An array that lies uncompressed in a file, and that several processes may fill at once."""

import math
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from .arrays import region_shape
from .grid import corner
from .types import Array, Region, Shape

# Mapped pages count as the process's memory, so no more than this is mapped at once.
_MAPPED_BYTES = 2**25


@dataclass(frozen=True)
class RawFile:
    """A C-ordered array that starts at byte `offset`. Its keys are slices with no step.

    The file is open only during a read or a write.
    """

    path: Path
    shape: Shape
    dtype: np.dtype[Any]
    offset: int = 0

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, key: slice | Region) -> Array:
        first, *others = region = self._region(key)
        values = np.empty(region_shape(region), self.dtype)
        stride = math.prod(self.shape[1:]) * self.dtype.itemsize
        count = max(_MAPPED_BYTES // max(stride, 1), 1)
        for at in range(0, len(values) if values.size else 0, count):
            part = values[at : at + count]
            offset, shape = self.offset + (first.start + at) * stride, (len(part), *self.shape[1:])
            part[...] = np.memmap(self.path, self.dtype, "r", offset, shape)[:, *others]
        return values

    def __setitem__(self, key: slice | Region, values: Array) -> None:
        # A full disk would crash a write through a memory map. A plain write raises an error.
        region = self._region(key)
        sides = region_shape(region)
        if not math.prod(sides):
            return
        values = np.ascontiguousarray(np.broadcast_to(values, sides), self.dtype)
        # The values are contiguous in the file from the last axis that the region does not fill.
        cut = max((axis for axis, n in enumerate(self.shape) if sides[axis] < n), default=0)
        corners = np.indices([*sides[:cut], *[1] * (len(sides) - cut)]).reshape(len(sides), -1)
        corners += np.array(corner(region))[:, None]
        places = np.asarray(np.ravel_multi_index(tuple(corners), self.shape))
        starts = self.offset + places * values.itemsize
        with self.path.open("rb+") as file:
            for start, line in zip(starts.tolist(), values.reshape(len(starts), -1), strict=True):
                file.seek(start)
                file.write(line.data)

    def _region(self, key: slice | Region) -> Region:
        """Return `key` with an explicit start and stop for every axis."""
        given = key if isinstance(key, tuple) else (key,)
        spans = (*given, *[slice(None)] * (len(self.shape) - len(given)))
        return tuple(slice(*s.indices(n)[:2]) for s, n in zip(spans, self.shape, strict=True))

    def has(self, key: Region) -> bool:
        """Return True for any `key`: a region that was logged as written is still in the file.

        A resumed write asks this of its destination, since a chunk of a zarr store may be missing.
        """
        return True

    def flush(self) -> None:
        """Wait until what was written would survive a power cut."""
        with self.path.open("rb+") as file:
            os.fsync(file.fileno())
