"""Writing an array's pixels to a file, chunk by chunk, in a dtype that the file can hold."""

from __future__ import annotations

import math
import shutil
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Protocol

import numpy as np
from numpy.typing import DTypeLike

from ..core.arrays import as_dask, is_lazy, overlap
from ..core.errors import InputError, InputTypeError
from ..core.excerpt import Excerpt
from ..core.executor import offloaded, spread
from ..core.grid import Grid
from ..core.image import Image
from ..core.libraries import da, is_dask
from ..core.memory import format_bytes
from ..core.output import Output
from ..core.raw_file import RawFile
from ..core.runtime import parallel_map, portion, steps
from ..core.types import Array, Region, Shape, Source
from .record import Slots
from .work import Work

_PIXELS_AT_ONCE = 2**22


class Store(Protocol):
    """An array in a file. Its keys and values have the stored order of axes, and stored dtype."""

    def __setitem__(self, key: Region, values: Array) -> None: ...

    def has(self, key: Region) -> bool:
        """Return True if what an earlier run wrote at `key` is still there."""

    def flush(self) -> None:
        """Make what has been written so far safe on disk."""


@dataclass
class Pixels:
    """An array to be written to a file as `dtype`, with its axes arranged by `slots`.

    A format's writer calls `begin`, and then `fill` or `fill_raw`. If there is a `work`, that
    computes the values in a way that can be resumed. Afterwards, `clipped` counts the values that
    an integer dtype could not hold, and `job` is a digest of the settings and input of the `work`.
    `_done` has the batches that an earlier, interrupted call wrote, as `Work.begin` gives them.
    """

    data: Source
    dtype: np.dtype[Any]
    slots: Slots
    work: Work | None = None
    clipped: int = 0
    job: str = ""
    _done: Mapping[str, Any] = field(default_factory=dict)

    @classmethod
    def of(cls, data: Source, dtype: DTypeLike | None, slots: Slots, work: Work | None) -> Pixels:
        """Prepare `data` for writing. With no `dtype`, the nearest lossless one is chosen."""
        data = as_dask(data) if is_lazy(data) and not isinstance(data, np.ndarray) else data
        stored = _lossless_type(data) if dtype is None else stored_type(data.dtype, dtype)
        return cls(data, stored, slots, work)

    @property
    def chunk(self) -> Shape:
        """The shape that is written at once, in the order of the axes of `data`.

        A lazy array keeps its chunks, so that each is computed once.
        """
        if self.work is not None:
            return self.work.chunks.block_shape
        if is_dask(self.data):
            return tuple(self.data.chunksize)
        return tuple(
            int(np.clip(_PIXELS_AT_ONCE // np.prod(self.data.shape[axis + 1 :]), 1, size))
            for axis, size in enumerate(self.data.shape)
        )

    def begin(self, output: Output, image: Image, compressed: bool = False) -> bool:
        """Start or resume the writing, and return True if the caller must create `output.partial`.

        It returns False if an earlier run has left that file to resume. It raises `InputError` if
        the disk has too little room, allowing for a format that is `compressed`.
        """
        needed = math.prod(self.data.shape) * self.dtype.itemsize
        if self.work is None:
            output.begin()
        else:
            self._done = self.work.begin(output, image, self.dtype.name)
            batch = self.work.array.schedule.batches.block_shape
            needed -= len(self._done) * self.dtype.itemsize * math.prod(batch)
        free = shutil.disk_usage(output.target.parent).free
        # Compression is taken to halve computed values at best. It may gain any amount on others,
        # so those are never refused.
        if needed > free * (1 if not compressed else 2 if self.work else math.inf):
            raise InputError(
                f"{output.target} needs {format_bytes(needed)}, and its disk has "
                f"{format_bytes(free)} free."
            )
        return not self._done

    def fill_raw(self, output: Output, offset: int) -> None:
        """Write the pixels to `output.partial`, uncompressed and in C order, from byte `offset`."""
        self.fill(output, RawFile(output.partial, self.slots.shape, self.dtype, offset))

    def fill(self, output: Output, store: Store) -> None:
        """Write all the pixels to `store`, and set `clipped`, and `job` if there is a `work`."""
        chunks = Grid.of(self.data.shape, self.chunk)
        sink = _StoreSink(store, self.slots, self.dtype, chunks)
        if self.work is not None:
            self.job, self.clipped = self.work.write(output, self._done, sink)
            return
        excerpt, keys = offloaded(partial(Excerpt.of, self.data)), chunks.blocks()

        def copy(key: Region) -> int:
            return sink.put(key, excerpt(key))

        # Two threads must not write to one chunk of the store. Only a dask array's chunks are
        # sure to match the store's, so any other array is written in turn.
        if is_dask(self.data):
            self.clipped = sum(spread(copy, keys, 0, portable=True))
        else:
            self.clipped = sum(map(copy, steps(keys)))


@dataclass(frozen=True)
class _StoreSink:
    """A `Sink` that arranges and converts each block, and writes it to a `Store` in `chunks`."""

    store: Store
    slots: Slots
    dtype: np.dtype[Any]
    chunks: Grid

    @property
    def shared(self) -> bool:
        """False for a raw file: machines that write to one file may undo each other's writes."""
        return not isinstance(self.store, RawFile)

    def put(self, key: Region, values: Excerpt) -> int:
        """Write the image's region `key`, and return the number of values that were clipped.

        `values` is indexed by regions of the whole image, and not from the start of `key`.
        """

        def put_chunk(chunk: Region) -> int:
            part = overlap(chunk, key)
            block, clipped = _converted(self.slots.stored(np.asarray(values[part])), self.dtype)
            self.store[self.slots.stored_key(part)] = block
            return clipped

        with portion(0):
            return sum(parallel_map(put_chunk, self.chunks.blocks(key)))

    def has(self, key: Region) -> bool:
        return self.store.has(self.slots.stored_key(key))

    def flush(self) -> None:
        self.store.flush()


def _converted(block: Array, dtype: np.dtype[Any]) -> tuple[Array, int]:
    """Return the block as `dtype`, and the number of its values that were clipped or NaN.

    For an integer `dtype`, values are rounded and clipped to its range, and NaN becomes 0.
    """
    if dtype.kind not in "iu" or np.can_cast(block.dtype, dtype):
        return np.ascontiguousarray(block, dtype), 0
    limits, rounded = np.iinfo(dtype.name), np.rint(block, dtype=np.float64)
    block = np.clip(np.nan_to_num(rounded), limits.min, limits.max)
    return np.ascontiguousarray(block, dtype), int(np.count_nonzero(block != rounded))


STORABLE = (
    *(f"{sign}int{bits}" for bits in (8, 16, 32) for sign in ("u", "")),
    *("float32", "float64", "complex64", "complex128"),
)


def stored_type(current: DTypeLike, asked: DTypeLike) -> np.dtype[Any]:
    """Return the dtype that was `asked` for, in native byte order.

    It raises an error unless that is `STORABLE`, or if it is real and the `current` dtype is
    complex.
    """
    try:
        stored = np.dtype(asked).newbyteorder("=")
    except TypeError as error:
        raise InputTypeError(
            f"dtype must be one of {', '.join(STORABLE)}, not {asked!r}."
        ) from error
    if stored.name not in STORABLE:
        raise InputError(f"dtype must be one of {', '.join(STORABLE)}, not {stored}.")
    if np.dtype(current).kind == "c" and stored.kind != "c":
        raise InputError("The image is complex. Leave dtype out, or save its magnitude.")
    return stored


def _lossless_type(data: Source) -> np.dtype[Any]:
    """Return the array's dtype, or the nearest one that is `STORABLE` and loses nothing.

    64-bit integers become int32 or float64, by their range, for which all the data are read.
    """
    dtype = np.dtype(data.dtype).newbyteorder("=")
    if dtype.kind not in "iu" or dtype.itemsize < 8:
        return stored_type(dtype, {"bool": "u1", "float16": "f4"}.get(dtype.name, dtype))
    largest = max(abs(int(extreme)) for extreme in da.compute(data.min(), data.max()))
    if largest > 2**53:
        raise InputError(
            f"Image files cannot hold whole numbers as large as {largest}. Rescale it."
        )
    return np.dtype("i4" if largest < 2**31 else "f8")
