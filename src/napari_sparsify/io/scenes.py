"""What every reader gives: a file's scenes, whose pixels are read only as they are needed."""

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
# The readers that were used last, and so still have their files open.
_MOST_HANDLES = 16
_RECENT: list[weakref.ref[_Reader]] = []
_RECENT_LOCK = threading.Lock()
# By the name of its dask array.
_READERS: weakref.WeakValueDictionary[str, _Reader] = weakref.WeakValueDictionary()


@dataclass(frozen=True)
class Scene:
    """One image of a file.

    `files` are all that it is stored in, and `start` is where in the first it begins: together
    they tell when two files of a set hold the same image. `record` is what we saved with it.
    `refusal` says why its pixels cannot be read. If it is `incomplete`, its image is what a file
    that was cut short still holds.
    """

    image: Image
    files: tuple[Path, ...]
    start: int = 0
    record: Mapping[str, Any] | None = None
    refusal: str = ""
    incomplete: bool = False


class Identity:
    """What some files were when they were opened. Every read checks that they still are."""

    def __init__(self, files: Iterable[Path]) -> None:
        self._stamps = {file.absolute(): self._stamp(file) for file in files}

    @staticmethod
    def _stamp(file: Path) -> tuple[int, int]:
        status = file.stat()
        return status.st_size, status.st_mtime_ns

    def check(self, files: Iterable[Path]) -> None:
        for file in map(Path.absolute, files):
            if not file.exists():
                raise FileError(f"{file.name} was moved or deleted while it was being read.")
            if self._stamp(file) != self._stamps[file]:
                raise FileError(f"{file.name} has changed since it was opened. Open it again.")


class _Reader:
    """Reads through a handle that each process opens for itself, one thread at a time."""

    def __init__(
        self,
        files: Sequence[Path],
        opener: Callable[[], Any],
        read: Callable[[Any, Region], Any],
        unit: Shape,
        files_at: Callable[[Region], Sequence[Path]] | None,
        handle: Any,
    ) -> None:
        self._handle, self._lock = handle, threading.Lock()
        self.files, self.files_at, self.identity = files, files_at, Identity(files)
        self.opener, self.read, self.unit = opener, read, unit

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if not name.startswith("_")}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _lock=threading.Lock(), _handle=None)

    def __call__(self, chunk: Shape, like: tuple[Shape, Any], block_id: Shape) -> Array:
        corner = [number * side for number, side in zip(block_id, chunk, strict=True)]
        values = np.empty(np.minimum(np.subtract(like[0], corner), chunk), like[1])
        parts = list(boxes(values.shape, self.unit))
        regions = [
            tuple(slice(own.start + at, own.stop + at) for own, at in zip(box, corner, strict=True))
            for box in parts
        ]
        files = (
            self.files if self.files_at is None else [f for r in regions for f in self.files_at(r)]
        )
        # Before, so that a change is named and not taken for damage; and after, for one meanwhile.
        self.identity.check(files)
        with self._lock, reading(files[0], "an image"):
            self._handle = self.opener() if self._handle is None else self._handle
            for region, box in zip(regions, parts, strict=True):
                values[box] = np.reshape(self.read(self._handle, region), values[box].shape)
        self.identity.check(files)
        self._close_others()
        return values

    def _close_others(self) -> None:
        """A recording in a thousand files must not hold a thousand handles."""
        with _RECENT_LOCK:
            others = [own for own in _RECENT if own() not in (None, self)]
            _RECENT[:] = [*others[1 - _MOST_HANDLES :], weakref.ref(self)]
        for reader in filter(None, (own() for own in others[: 1 - _MOST_HANDLES])):
            with reader._lock:
                reader.close()

    def close(self) -> None:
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
    """An array whose parts of the shape `unit` are ``read(opener(), key)``. All must pickle.

    `files_at` says which of the `files` a part is read from, and `handle` is one that is open.
    """
    native, chunk = np.dtype(dtype).newbyteorder("="), list(map(min, unit, shape))
    # dask spends as long on a chunk as reading a megabyte takes.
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


def files_of_array(name: str) -> Sequence[Path]:
    """Those of the `lazy_array` of this dask name, or none for any other."""
    return reader.files if (reader := _READERS.get(name)) else ()


def refused(name: str, files: tuple[Path, ...], start: int, why: str) -> Scene:
    """A scene that cannot be read. It keeps its number, and the others can still be opened."""
    # An ordinary plane stands in, so that no complaint about its shape hides the cause.
    axes = Axes.of([Axis.named(letter, 64) for letter in "yx"])
    data = lazy_array(files[:1], tuple, partial(_refuse, why), axes.shape, axes.shape, "u1")
    return Scene(Image(data, axes, name), files, start, refusal=why)


def _refuse(why: str, *_: object) -> Array:
    raise InputError(why)


def plane_chunks(shape: Shape, plane_axes: int) -> Shape:
    """One plane a chunk, where a plane is the last `plane_axes` axes."""
    return (*[1] * (len(shape) - plane_axes), *shape[len(shape) - plane_axes :])


def mapped_unit(shape: Shape) -> Shape:
    """For an array that can be read in any parts: tiles of its planes, with any colours."""
    plane = min(2 + (shape[-1] <= 4), len(shape))
    return tuple(min(size, 2048) for size in plane_chunks(shape, plane))


def on_every_level(image: Image, change: Callable[[Source], Source]) -> Image:
    return replace(image, data=change(image.data), coarser=tuple(map(change, image.coarser)))


def hex_colour(red: float, green: float, blue: float) -> str:
    """From values on 0..255."""
    return "#" + "".join(f"{round(value):02X}" for value in (red, green, blue))


def wavelength(value: Any) -> float | None:
    """Files give 0 or nothing for a wavelength that they do not know."""
    return float(value) if value and float(value) > 0 else None
