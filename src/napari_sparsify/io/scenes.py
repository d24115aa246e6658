"""What every reader gives: a file's scenes, whose pixels are read only as they are needed."""

from __future__ import annotations

import threading
import uuid
from collections.abc import Callable, Mapping, Sequence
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
from ..core.types import Array, Region, Shape, Source


@dataclass(frozen=True)
class Scene:
    """One image of a file.

    `files` are all that it is stored in, and `start` is where in the first it begins: together
    they tell when two files of a set hold the same image. `record` is what we saved with it.
    `refusal` says why its pixels cannot be read.
    """

    image: Image
    files: tuple[Path, ...]
    start: int = 0
    record: Mapping[str, Any] | None = None
    refusal: str = ""


class _Reopened:
    """Reads through a handle that each process opens for itself, one thread at a time."""

    def __init__(self, path: Path, opener: Callable[[Path], Any], read: Callable[..., Any]) -> None:
        self.path, self.opener, self.read = path, opener, read
        self.changed_at = path.stat().st_mtime_ns
        self._lock, self._handle = threading.Lock(), None

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if not name.startswith("_")}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _lock=threading.Lock(), _handle=None)

    def __call__(self, block_info: Mapping[None, Any]) -> Array:
        block = block_info[None]
        key = tuple(slice(*span) for span in block["array-location"])
        with self._lock, reading(self.path, "an image"):
            if self._handle is None:
                if self.path.is_file() and self.path.stat().st_mtime_ns != self.changed_at:
                    raise FileError(f"{self.path.name} has changed since it was opened.")
                self._handle = self.opener(self.path)
            values = np.array(self.read(self._handle, key), block["dtype"])
        return values.reshape(block["chunk-shape"])

    def __del__(self) -> None:
        if hasattr(self._handle, "close"):
            self._handle.close()  # type: ignore[attr-defined]


def lazy_array(
    path: Path,
    opener: Callable[[Path], Any],
    read: Callable[[Any, Region], Any],
    shape: Sequence[int],
    chunk: Sequence[int],
    dtype: DTypeLike,
) -> da.Array:
    """An array whose chunks are ``read(opener(path), key)``. Both functions must pickle."""
    native = np.dtype(dtype).newbyteorder("=")
    return da.map_blocks(
        _Reopened(path.absolute(), opener, read),
        chunks=da.core.normalize_chunks(tuple(chunk), tuple(shape)),
        dtype=native,
        meta=np.empty((0,) * len(shape), native),
        name=f"read-{uuid.uuid4().hex}",
    )


def refused(name: str, files: tuple[Path, ...], start: int, why: str) -> Scene:
    """A scene that cannot be read. It keeps its number, and the others can still be opened."""
    # An ordinary plane stands in, so that no complaint about its shape hides the cause.
    axes = Axes.of([Axis.named(letter, 64) for letter in "yx"])
    data = lazy_array(files[0], Path, partial(_refuse, why), axes.shape, axes.shape, "u1")
    return Scene(Image(data, axes, name), files, start, refusal=why)


def _refuse(why: str, *_: object) -> Array:
    raise InputError(why)


def plane_chunks(shape: Shape, plane_axes: int) -> Shape:
    """One plane a chunk, where a plane is the last `plane_axes` axes."""
    return (*[1] * (len(shape) - plane_axes), *shape[len(shape) - plane_axes :])


def on_every_level(image: Image, change: Callable[[Source], Source]) -> Image:
    return replace(image, data=change(image.data), coarser=tuple(map(change, image.coarser)))


def hex_colour(red: float, green: float, blue: float) -> str:
    """From values on 0..255."""
    return "#" + "".join(f"{round(value):02X}" for value in (red, green, blue))


def wavelength(value: Any) -> float | None:
    """Files give 0 or nothing for a wavelength that they do not know."""
    return float(value) if value and float(value) > 0 else None
