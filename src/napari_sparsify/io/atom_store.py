"""The store of atoms, ``*.atoms.zarr``: a denoised series as its motion, images and traces.

The manual's page on our own formats describes it. `atom_writer` writes it.

Frames are registered onto a *canvas*, which has room for all their motion. There, a frame is the
mean image plus a weighted sum of small images, the *atoms*. An atom's weights over time are its
*trace*. What that leaves unexplained is stored in the array "rest".
"""

from __future__ import annotations

import functools
import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from ..core.arrays import region_shape, relative_region
from ..core.axes import Axes
from ..core.errors import FileError, InputError
from ..core.files import DESKTOP_FILE_PREFIXES, read_json, reading
from ..core.image import Image
from ..core.types import Array, PathLike, Region, Shape
from ..motion.motion import Motion, axes_of_series, read_motion, separately_moving_axes
from ..motion.warping import Canvas
from ..series.compression import Packed
from ..series.placing import placed
from .ome_zarr import open_watched
from .record import KEY
from .scenes import Scene, lazy_array
from .zarr_writer import require_outside_stores

ENDING = ".atoms.zarr"
FORMAT = "atoms"
FORMAT_VERSION = 2
# This file has the checksum of every zarr.json. A chunk's checksum is at the end of the chunk.
CHECKSUMS = "checksums.json"
# The fields of `Packed`, in order. Each part has an array for each.
ATOM_ARRAYS = ("picture", "step", "counts", "images", "scales")
_MOST_OPEN_PARTS = 8
# The array for each field of `Motion.placements`. A store from version 0.3.0 has only the first.
MOTION_ARRAYS = {"field": "motion", "line_offset": "line_offset", "reliable": "reliable"}


def has_atoms_ending(path: PathLike) -> bool:
    """Return True if the path has the ending of a store of atoms, whether or not it exists."""
    return Path(path).name.lower().endswith(ENDING)


def record_of(folder: Path) -> dict[str, Any] | None:
    """Return the record of a finished store of atoms, or None for any other folder.

    The record is the dictionary of format, axes and settings that `atom_writer.finish` wrote.
    """
    if not (folder / "zarr.json").is_file():
        return None
    try:
        record = json.loads((folder / "zarr.json").read_bytes())["attributes"][KEY]
    except (ValueError, KeyError, TypeError):
        return None
    return dict(record) if record.get("format") == FORMAT else None


@dataclass(frozen=True)
class Layout:
    """How a series with these `axes` and this `dtype` is cut into parts of the shape `part`.

    A part is a run of frames of one box of one channel or colour. `axes.spanned` is the series
    axis, followed by the axes of a frame. A `key` has a slice for every axis of the series.
    """

    axes: Axes
    part: Shape
    dtype: np.dtype[Any]

    def name(self, key: Region, imaginary: bool) -> str:
        """Return the path in the store of the group for a part's real or `imaginary` values.

        It is the part's index along each axis, as in "parts/2.0.1".
        """
        places = (str(span.start // side) for span, side in zip(key, self.part, strict=True))
        return f"parts/{'.'.join(places)}{'.imaginary' if imaginary else ''}"

    def part_at(self, key: Region) -> Region:
        """Return the region of the whole part in which `key` begins."""
        starts = (span.start // side * side for span, side in zip(key, self.part, strict=True))
        ends = zip(starts, self.part, self.axes.shape, strict=True)
        return tuple(slice(at, min(at + side, n)) for at, side, n in ends)

    def frames_of(self, block: Array) -> Array:
        """Return a view of values from one part, with the shape (frames, *axes of a frame).

        `block` has all the axes of the series. Those that are not spanned have length 1.
        """
        others = [axis for axis in range(block.ndim) if axis not in self.axes.spanned]
        view: Array = block.transpose(*others, *self.axes.spanned)[(0,) * len(others)]
        return view

    def motion_key(self, key: Region) -> tuple[int | slice, ...]:
        """Return the index of the frames at `key` in the store's motion arrays."""
        return (
            *(key[axis].start for axis in separately_moving_axes(self.axes)),
            key[self.axes.spanned[0]],
        )

    def canvas(self, key: Region, fields: Array) -> Canvas:
        """Return the canvas on which the part `key` is registered.

        `fields` are its frames' displacements in pixels, of shape (frames, axes, *nodes). The
        nodes are an even grid over the whole frame, and what lies at x in the template lies at
        x + field(x) in the frame.
        """
        box = tuple(key[axis] for axis in self.axes.spanned[1:])
        return Canvas(fields, self.axes.spanned_shape[1:], box)

    def placed(
        self, key: Region, registered: Array, field: Array, home: Array, corner: Array
    ) -> tuple[Array, Region]:
        """Move one frame of the part `key` from the `registered` canvas to where it was recorded.

        `field` is the frame's displacement in pixels, of shape (axes, *nodes). On the canvas, the
        part's box begins at `corner` in this frame, and at `home` in a frame that has not moved.
        Returns the frame's values in the box, and the region of the canvas that the box covers.
        """
        box = [key[axis] for axis in self.axes.spanned[1:]]
        view = tuple(slice(at, at + s.stop - s.start) for at, s in zip(corner, box, strict=True))
        offsets = field - (home - corner).reshape(-1, *[1] * len(box)).astype(field.dtype)
        start = [span.start - at for span, at in zip(box, home, strict=True)]
        return placed(registered, offsets, view, start, self.axes.spanned_shape[1:]), view


def check(path: Path) -> None:
    """Raise `InputError` unless a store of atoms may be written at `path`.

    The path must be outside any zarr store, and be new or hold only an earlier store of atoms.
    """
    target = path.resolve()
    require_outside_stores(target)
    if target.exists():
        names = {entry.name for entry in target.iterdir()} if record_of(target) else {""}
        others = names - {"zarr.json", "parts", CHECKSUMS, *MOTION_ARRAYS.values()}
        if not all(name.startswith((".", *DESKTOP_FILE_PREFIXES)) for name in others):
            raise InputError(
                f"{target} already exists, and holds more than atoms. Choose a new name."
            )


def _opened(path: Path) -> tuple[Any, Mapping[str, Any], Layout]:
    """Return the store's zarr group, which checks all that is read, its record and its layout."""
    if (record := record_of(path)) is None:
        raise InputError("it is no store of atoms, is damaged, or its writing was not finished.")
    if record["format_version"] > FORMAT_VERSION:
        raise InputError(f"a newer napari-sparsify ({record[KEY]}) wrote it. Upgrade to open it.")
    has_checksums = record["format_version"] != 1
    if has_checksums and not (path / CHECKSUMS).exists():
        raise InputError(f"it is incomplete: {CHECKSUMS} is missing.")
    group = open_watched(path, checksums=read_json(path / CHECKSUMS) if has_checksums else None)
    axes = axes_of_series(record)
    return group, record, Layout(axes, tuple(record["part"]), np.dtype(record["dtype"]))


def read(path: Path) -> list[Scene]:
    """Return the store's series as one scene, whose frames are decoded as they are needed."""
    _, record, layout = _opened(path)
    unit = [1 if axis == layout.axes.spanned[0] else n for axis, n in enumerate(layout.part)]
    opener = functools.partial(_Frames, path.absolute())
    data = lazy_array([path], opener, _Frames.read, layout.axes.shape, unit, layout.dtype)
    image = Image(data, Axes.from_plain(record["axes"]))
    return [Scene(image, (path,), record={"settings": record["settings"]})]


def load_motion(path: PathLike) -> Motion:
    """Read the `Motion` in a store of atoms, or in a .npz file written by `Motion.save`."""
    path = Path(path).expanduser()
    if path.suffix.lower() == ".npz":
        with reading(path, "a motion"):
            return read_motion(path)
    if path.is_file():
        raise InputError(f"{path.name} does not hold a whole motion. Save that as .npz.")
    with reading(path, "a store of atoms"):
        group, _, layout = _opened(path)
        names = {k: v for k, v in MOTION_ARRAYS.items() if v in group or k == "field"}
        return Motion.of(layout.axes, **{k: _complete(group[v])[...] for k, v in names.items()})


def _complete(array: Any) -> Any:
    """Return the zarr array, or raise `FileError` if it lacks a chunk.

    Zarr would take a missing chunk for zeros, but we write every one.
    """
    chunks = sum(file.name.startswith("c") for file in (array.store.root / array.path).iterdir())
    if chunks < array.nchunks:
        raise FileError(f"{array.store.root.name} is incomplete: some of {array.path} is missing.")
    return array


class _Part:
    """The real or the imaginary values of the part at `key`.

    `store` is the open zarr group, and `version` is its format's. The atoms are read at once, and
    the arrays with a row for each frame as they are needed.
    """

    def __init__(
        self, store: Any, layout: Layout, key: Region, imaginary: bool, version: int
    ) -> None:
        self._layout, self._key, self._version = layout, key, version
        self._group = group = store[layout.name(key, imaginary)]
        self._fields = _complete(store["motion"])[layout.motion_key(key)]
        self._atoms = Packed(*(_complete(group[name])[...] for name in ATOM_ARRAYS))
        self._predicted = self._atoms.predictor()
        self._array = functools.cache(lambda name: _complete(group[name]))
        self._chunks: dict[str, tuple[int, Array]] = {}

    def _row(self, name: str, frame: int) -> Array:
        """Return one frame's row of the array `name`, keeping its chunk for the next call."""
        array = self._array(name)
        number, row = divmod(frame, length := array.chunks[0])
        if name not in self._chunks or self._chunks[name][0] != number:
            self._chunks[name] = number, array[number * length : (number + 1) * length]
        return np.asarray(self._chunks[name][1][row])

    @functools.cached_property
    def _canvas(self) -> Canvas:
        return self._layout.canvas(self._key, self._fields)

    def frame(self, number: int) -> Array:
        """Decode one frame of the part. Its `number` counts from the part's first frame."""
        registered = self._predicted(self._row("traces", number))
        remainder = self._row("rest", number)
        if self._version == 1:  # that version moved frames with the registration's resampling
            moved = self._canvas.unregister(registered[None], number)[0]
            return np.asarray(moved + remainder * self._atoms.step[self._canvas.view(number)])
        home, corner = np.array(self._group.attrs["home"]), self._row("corners", number)
        moved, view = self._layout.placed(self._key, registered, self._fields[number], home, corner)
        # Where a pixel's bit is set, the remainder is its value. Elsewhere it is a correction, in
        # quantisation steps.
        is_exact = np.unpackbits(self._row("exact", number), count=remainder.size).reshape(
            remainder.shape
        )
        return np.where(
            is_exact, remainder, moved + np.where(is_exact, 0, remainder) * self._atoms.step[view]
        )


class _Frames:
    """An open store, which keeps the atoms of the parts that were read last."""

    def __init__(self, path: Path) -> None:
        self._store, self._record, self._layout = _opened(path)
        self._part = functools.lru_cache(_MOST_OPEN_PARTS)(self._open_part)

    def _open_part(self, starts: Shape, imaginary: bool) -> _Part:
        """Open the part whose first pixel has the index `starts` along each axis of the series."""
        key = self._layout.part_at(tuple(slice(at, at + 1) for at in starts))
        return _Part(self._store, self._layout, key, imaginary, self._record["format_version"])

    def read(self, key: Region) -> Array:
        """Return the values at `key`, which is one frame of one part."""
        layout, part = self._layout, self._layout.part_at(key)
        frame = relative_region(key, part)[layout.axes.spanned[0]].start
        out = np.empty(region_shape(key), layout.dtype)
        for imaginary in (False, True) if layout.dtype.kind == "c" else (False,):
            values = self._part(tuple(span.start for span in part), imaginary).frame(frame)
            layout.frames_of(out.imag if imaginary else out.real)[0] = values
        return out
