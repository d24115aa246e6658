"""What every reader returns: a file's scenes, whose pixels are read only as they are needed."""

from __future__ import annotations

import math
import threading
import uuid
import weakref
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from ..core.axes import Axes, Axis
from ..core.errors import FileError, InputError
from ..core.files import reading
from ..core.image import Image
from ..core.libraries import da
from ..core.patches import boxes
from ..core.types import Array, Region, Shape, Source

_LEAST_CHUNK_BYTES = 2**20
_MOST_HANDLES = 16
# The readers that were used last, oldest first. Only these keep their files open.
_RECENT: list[weakref.ref[_Reader]] = []
_RECENT_LOCK = threading.Lock()
# Each living reader, by the name of its dask array.
_READERS: weakref.WeakValueDictionary[str, _Reader] = weakref.WeakValueDictionary()


@dataclass(frozen=True)
class Scene:
    """One image of a file.

    `files` are all the files that it is stored in, and `record` is what we saved with it. `refusal`
    says why its pixels cannot be read, and is empty if they can. If it is `incomplete`, its image
    is what a truncated file still holds.
    """

    image: Image
    files: tuple[Path, ...]
    record: Mapping[str, Any] | None = None
    refusal: str = ""
    incomplete: bool = False


class Identity:
    """The sizes and modification times of some files, taken when they were opened."""

    def __init__(self, files: Iterable[Path]) -> None:
        self._stamps = {file.absolute(): self._stamp(file) for file in files}

    @staticmethod
    def _stamp(file: Path) -> tuple[int, int]:
        status = file.stat()
        return status.st_size, status.st_mtime_ns

    def check(self, files: Iterable[Path]) -> None:
        """Raise `FileError` if any of these files has since been changed, moved or deleted."""
        for file in map(Path.absolute, files):
            if not file.exists():
                raise FileError(f"{file.name} was moved or deleted while it was being read.")
            if self._stamp(file) != self._stamps[file]:
                raise FileError(f"{file.name} has changed since it was opened. Open it again.")


class _Reader:
    """Reads a `lazy_array` through a handle that each process opens, one thread at a time.

    Its arguments are those of `lazy_array`. The handle and the lock are not pickled.
    """

    def __init__(
        self,
        files: Sequence[Path],
        opener: Callable[[], Any],
        read: Callable[[Any, Region], Any],
        unit: Shape,
        files_at: Callable[[Region], Sequence[Path]] | None,
        handle: Any,
    ) -> None:
        self._handle = handle
        self._lock = threading.Lock()
        self.files, self.files_at = files, files_at
        self.identity = Identity(files)
        self.opener, self.read, self.unit = opener, read, unit

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if not name.startswith("_")}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _lock=threading.Lock(), _handle=None)

    def __call__(self, chunk: Shape, like: tuple[Shape, Any], block_id: Shape) -> Array:
        """Read the chunk at `block_id` of an array whose shape and dtype are `like`.

        `chunk` is the shape of a whole chunk, and `block_id` is dask's index in the grid of chunks.
        """
        corner = [number * side for number, side in zip(block_id, chunk, strict=True)]
        values = np.empty(np.minimum(np.subtract(like[0], corner), chunk), like[1])
        parts = list(boxes(values.shape, self.unit))
        regions = [
            tuple(
                slice(span.start + at, span.stop + at) for span, at in zip(box, corner, strict=True)
            )
            for box in parts
        ]
        files = (
            self.files if self.files_at is None else [f for r in regions for f in self.files_at(r)]
        )
        # The first check keeps a change from being reported as damage. The second one catches a
        # change during the read.
        self.identity.check(files)
        with self._lock, reading(files[0], "an image"):
            self._handle = self.opener() if self._handle is None else self._handle
            for region, box in zip(regions, parts, strict=True):
                values[box] = np.reshape(self.read(self._handle, region), values[box].shape)
        self.identity.check(files)
        self._close_others()
        return values

    def _close_others(self) -> None:
        """Close the least recently used readers: a thousand files must not all stay open."""
        with _RECENT_LOCK:
            others = [ref for ref in _RECENT if ref() not in (None, self)]
            _RECENT[:] = [*others[1 - _MOST_HANDLES :], weakref.ref(self)]
        for reader in filter(None, (ref() for ref in others[: 1 - _MOST_HANDLES])):
            with reader._lock:
                reader.close()

    def close(self) -> None:
        """Close the handle, if one is open. The next read opens a new one."""
        handle, self._handle = self._handle, None
        if hasattr(handle, "close"):
            handle.close()

    __del__ = close


def lazy_array(
    files: Sequence[Path],
    opener: Callable[[], Any],
    read: Callable[[Any, Region], Any],
    shape: Sequence[int],
    unit: Sequence[int],
    dtype: DTypeLike,
    *,
    files_at: Callable[[Region], Sequence[Path]] | None = None,
    handle: Any = None,
) -> da.Array:
    """Return a dask array of this `shape` and `dtype` that reads from `files` on demand.

    `opener()` returns a handle, and `read(handle, key)` returns the values in the region `key`, in
    any shape of the right size. Each region is one cell of a grid with the cell shape `unit`, cut
    off at the array's edges. `files_at(key)` says which of the `files` a region is read from, so
    that only those are checked for changes. All three functions must pickle. `handle` is one that
    is already open. A handle with a `close` method may be closed at any time between reads, and is
    then opened again. The array has native byte order.
    """
    native, chunk = np.dtype(dtype).newbyteorder("="), list(map(min, unit, shape))
    # dask's overhead for a chunk is as long as reading a megabyte, so small units are grouped.
    for axis in reversed(range(len(shape))):
        count = max(_LEAST_CHUNK_BYTES // max(math.prod(chunk) * native.itemsize, 1), 1)
        chunk[axis] = min(chunk[axis] * count, shape[axis])
    files = [file.absolute() for file in files]
    name = f"read-{uuid.uuid4().hex}"
    _READERS[name] = reader = _Reader(files, opener, read, tuple(unit), files_at, handle)
    return da.map_blocks(
        partial(reader, tuple(chunk), (tuple(shape), native)),
        chunks=da.core.normalize_chunks(tuple(chunk), tuple(shape)),
        dtype=native,
        meta=np.empty((0,) * len(shape), native),
        name=name,
    )


def flat_index(leading: Shape, key: Region) -> int:
    """Return the flat index of the start of `key` among the first axes, of shape `leading`."""
    if not leading:
        return 0
    return int(np.ravel_multi_index([span.start for span in key[: len(leading)]], leading))


def file_at(files: Sequence[Path], leading: Shape, key: Region) -> list[Path]:
    """Return the one file that holds `key`, where each index of the `leading` axes has a file."""
    return [files[flat_index(leading, key)]]


def files_of_array(name: str) -> Sequence[Path]:
    """Return the files of the `lazy_array` with this dask name, or none for any other array."""
    return reader.files if (reader := _READERS.get(name)) else ()


def refused(name: str, files: tuple[Path, ...], why: str) -> Scene:
    """Return a scene that stands for an unreadable one, and whose pixels raise the error `why`.

    It keeps the scenes' numbering, so the file's other scenes can still be opened. `name` is its
    image's, and `files` are as in `Scene`.
    """
    # An ordinary plane stands in, so that no complaint about its shape hides the cause.
    axes = Axes.of([Axis.named(letter, 64) for letter in "yx"])
    data = lazy_array(files[:1], tuple, partial(_refuse, why), axes.shape, axes.shape, "u1")
    return Scene(Image(data, axes, name), files, refusal=why)


def _refuse(why: str, *_: object) -> Array:
    raise InputError(why)


def plane_chunks(shape: Shape, plane_axes: int) -> Shape:
    """Return the chunk shape that holds one plane, which is the last `plane_axes` axes."""
    return (*[1] * (len(shape) - plane_axes), *shape[len(shape) - plane_axes :])


def mapped_unit(shape: Shape) -> Shape:
    """Return the `unit` of a `lazy_array` whose file can be read in parts of any shape.

    It is a tile of a plane, with all colours if the last axis is short enough to hold those.
    """
    plane = min(2 + (shape[-1] <= 4), len(shape))
    return tuple(min(size, 2048) for size in plane_chunks(shape, plane))


def on_every_level(image: Image, change: Callable[[Source], Source]) -> Image:
    """Return the image with `change` applied to its data and to each of its coarser levels."""
    return replace(image, data=change(image.data), coarser=tuple(map(change, image.coarser)))


def hex_colour(red: float, green: float, blue: float) -> str:
    """Return "#RRGGBB" for components from 0 to 255."""
    return "#" + "".join(f"{round(value):02X}" for value in (red, green, blue))


def wavelength(value: Any) -> float | None:
    """Return a file's wavelength as a float, or None for the 0 or blank that means unknown."""
    return float(value) if value and float(value) > 0 else None
