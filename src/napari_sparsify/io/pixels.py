"""Getting an array's pixels into a file, block by block, in a type that the file can hold."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import IO, Any

import numpy as np
from numpy.typing import DTypeLike

from ..core.arrays import as_dask, is_lazy, read
from ..core.cluster import spread
from ..core.errors import InputError, InputTypeError
from ..core.libraries import da, is_dask
from ..core.patches import boxes
from ..core.runtime import steps
from ..core.types import Array, Region, Shape, Source
from .record import Slots

_PIXELS_AT_ONCE = 2**22


@dataclass
class Pixels:
    """An array on its way into a file. `clipped` counts what an integer type could not hold."""

    data: Source
    dtype: np.dtype[Any]
    clipped: int = 0

    @classmethod
    def of(cls, data: Source, dtype: DTypeLike | None) -> Pixels:
        data = as_dask(data) if is_lazy(data) and not isinstance(data, np.ndarray) else data
        try:
            stored = _lossless_type(data) if dtype is None else np.dtype(dtype).newbyteorder("=")
        except TypeError as error:
            raise InputTypeError(
                f"dtype must be one of {', '.join(STORABLE)}, not {dtype!r}."
            ) from error
        if stored.name not in STORABLE:
            raise InputError(f"dtype must be one of {', '.join(STORABLE)}, not {stored}.")
        if data.dtype.kind == "c" and stored.kind != "c":
            raise InputError("The image is complex. Leave dtype out, or save its magnitude.")
        return cls(data, stored)

    @property
    def block_shape(self) -> Shape:
        """A lazy array's own chunks, so that each is computed once."""
        if is_dask(self.data):
            return tuple(self.data.chunksize)
        return tuple(
            int(np.clip(_PIXELS_AT_ONCE // np.prod(self.data.shape[axis + 1 :]), 1, size))
            for axis, size in enumerate(self.data.shape)
        )

    def blocks(self, slots: Slots) -> Iterator[tuple[Region, Array]]:
        """Each block as it is stored, and where it goes."""
        keys, fetch = list(boxes(self.data.shape, self.block_shape)), partial(read, self.data)
        lazy = is_dask(self.data)
        for key, block in zip(
            keys, spread(fetch, keys) if lazy else map(fetch, steps(keys)), strict=True
        ):
            yield slots.stored_key(key), self._converted(slots.stored(np.asarray(block)))

    def _converted(self, block: Array) -> Array:
        if self.dtype.kind in "iu" and not np.can_cast(block.dtype, self.dtype):
            limits, rounded = np.iinfo(self.dtype.name), np.rint(block, dtype=np.float64)
            block = np.clip(np.nan_to_num(rounded), limits.min, limits.max)
            self.clipped += int(np.count_nonzero(block != rounded))
        return np.ascontiguousarray(block, self.dtype)

    def write(self, file: IO[bytes], offset: int, slots: Slots) -> None:
        """Fill the place of a C-ordered array that starts at `offset`."""
        shape = slots.shape
        for key, block in self.blocks(slots):
            cut = [axis for axis, size in enumerate(shape) if block.shape[axis] < size]
            leading, corner = max(cut, default=0), np.array([span.start for span in key])
            for index in np.ndindex(block.shape[:leading]):
                start = np.add(corner, [*index, *[0] * (len(shape) - leading)])
                file.seek(offset + int(np.ravel_multi_index(start, shape)) * self.dtype.itemsize)
                file.write(block[index].data)


STORABLE = (
    *(f"{sign}int{bits}" for bits in (8, 16, 32) for sign in ("u", "")),
    *("float32", "float64", "complex64", "complex128"),
)


def _lossless_type(data: Source) -> np.dtype[Any]:
    """The array's own type, or the nearest that every format has and that loses nothing."""
    own = np.dtype(data.dtype).newbyteorder("=")
    if own.kind not in "iu" or own.itemsize < 8:
        return np.dtype({"bool": "u1", "float16": "f4"}.get(own.name, own))
    reach = max(abs(int(extreme)) for extreme in da.compute(data.min(), data.max()))
    if reach > 2**53:
        raise InputError(f"Image files cannot hold whole numbers as large as {reach}. Rescale it.")
    return np.dtype("i4" if reach < 2**31 else "f8")
