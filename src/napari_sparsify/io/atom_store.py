"""The store of atoms, ``*.atoms.zarr``: a denoised series as its motion, images and traces.

The manual's page on series describes the format.
"""

from __future__ import annotations

import functools
import json
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from ..core.arrays import along_axis, within
from ..core.axes import Axes
from ..core.errors import FileError, InputError
from ..core.executor import offloaded, spread
from ..core.files import DESKTOP_LITTER, VERSION, reading
from ..core.image import Image
from ..core.libraries import zarr
from ..core.runtime import portion
from ..core.types import Array, PathLike, Region, Shape, Source
from ..motion.motion import Motion, apart_axes, axes_of_series, read_motion, unmoved
from ..motion.warping import Canvas
from ..series.compression import Packed, packed
from ..series.resting import runs_of
from .ome_zarr import open_watched
from .record import KEY
from .scenes import Scene, lazy_array
from .zarr_writer import require_own_place

ENDING = ".atoms.zarr"
_FORMAT, _FORMAT_VERSION = "atoms", 1
# Frames in a chunk. More make fewer files, and a slower first look at a frame.
_CHUNK = 4
_OPEN_PARTS = 8
# The array for each part of `Motion.placements`. A store of 0.3.0 has only the first.
_MOTION_ARRAYS = {"field": "motion", "line_offset": "line_offset", "reliable": "reliable"}


def names_atoms(path: PathLike) -> bool:
    return Path(path).name.lower().endswith(ENDING)


def record_of(folder: Path) -> dict[str, Any] | None:
    """What a store of atoms says of itself; None for any other folder."""
    if not (folder / "zarr.json").is_file():
        return None
    try:
        record = json.loads((folder / "zarr.json").read_bytes())["attributes"][KEY]
    except (ValueError, KeyError, TypeError):
        return None
    return dict(record) if record.get("format") == _FORMAT else None


@dataclass(frozen=True)
class Layout:
    """An array with these `axes` is stored in parts of the shape `part`.

    A part is some frames of one box of one channel. `axes` span the series, and then a frame.
    """

    axes: Axes
    part: Shape
    dtype: np.dtype[Any]

    def name(self, key: Region, imaginary: bool) -> str:
        places = (str(span.start // side) for span, side in zip(key, self.part, strict=True))
        return f"parts/{'.'.join(places)}{'.imaginary' * imaginary}"

    def part_at(self, key: Region) -> Region:
        starts = (span.start // side * side for span, side in zip(key, self.part, strict=True))
        ends = zip(starts, self.part, self.axes.shape, strict=True)
        return tuple(slice(at, min(at + side, n)) for at, side, n in ends)

    def frames_of(self, block: Array) -> Array:
        """A view (frames, *axes) of some of a part."""
        others = [axis for axis in range(block.ndim) if axis not in self.axes.spanned]
        view: Array = block.transpose(*others, *self.axes.spanned)[(0,) * len(others)]
        return view

    def motion_key(self, key: Region) -> tuple[int | slice, ...]:
        return (*(key[axis].start for axis in apart_axes(self.axes)), key[self.axes.spanned[0]])

    def canvas(self, key: Region, fields: Array) -> Canvas:
        box = tuple(key[axis] for axis in self.axes.spanned[1:])
        return Canvas(fields, self.axes.spanned_shape[1:], box)


def create(folder: Path, layout: Layout) -> None:
    """An empty store."""
    axes, series = layout.axes, layout.axes.spanned[0]
    sizes = [axes[axis].size for axis in apart_axes(axes)]
    zarr.create_group(folder, zarr_format=3).create_group("parts")
    for column, name in _MOTION_ARRAYS.items():
        one = unmoved(axes.spanned_shape[1:], 1)[column]
        shape = (*sizes, axes[series].size, *one.shape[1:])
        _array(
            folder, name, shape, (*[1] * len(sizes), layout.part[series], *one.shape[1:]), one.dtype
        )


def _array(folder: Path, name: str, shape: Shape, chunks: Shape, dtype: Any) -> Any:
    from zarr.codecs import BloscCodec  # slow to import

    shuffle: Any = "shuffle" if name == "traces" else "bitshuffle"
    return zarr.create_array(
        folder / name,
        shape=shape,
        chunks=tuple(max(side, 1) for side in chunks),
        dtype=dtype,
        compressors=BloscCodec(cname="zstd", clevel=5, shuffle=shuffle),
        chunk_key_encoding={"name": "default", "separator": "."},
        config={"write_empty_chunks": True},
        overwrite=True,
    )


def write_motion(folder: Path, layout: Layout, key: Region, placements: Array) -> None:
    """Store the `Motion.placements` of the window `key`."""
    for column, name in _MOTION_ARRAYS.items():
        array = zarr.open_array(folder / name, mode="r+").with_config({"write_empty_chunks": True})
        array[layout.motion_key(key)] = placements[column]


def write_part(
    folder: Path,
    layout: Layout,
    image: Source,
    fields: Array,
    key: Region,
    step_at: Callable[[Array], Array],
) -> None:
    """Store the part `key` of the `image`. No value will be off by over half its step."""
    series, canvas = layout.axes.spanned[0], layout.canvas(key, fields)
    takes = (np.real, np.imag) if layout.dtype.kind == "c" else (np.real,)
    for take in takes:

        def frames(run: slice, take: Callable[[Array], Array] = take) -> Array:
            span = slice(key[series].start + run.start, key[series].start + run.stop)
            return take(layout.frames_of(np.asarray(image[along_axis(key, series, span)])))

        with portion(1 / len(takes)):
            _write_real(
                folder / layout.name(key, take is np.imag), frames, canvas, len(fields), step_at
            )


def _write_real(
    folder: Path,
    frames: Callable[[slice], Array],
    canvas: Canvas,
    count: int,
    step_at: Callable[[Array], Array],
) -> None:
    with portion(0.6):
        atoms, traces = packed(frames, canvas, count, step_at)
    corner = {"home": canvas.home.tolist()}
    zarr.create_group(folder, attributes=corner, zarr_format=3, overwrite=True)
    for name in ("picture", "step", "counts", "images", "scales"):
        values = getattr(atoms, name)
        _array(folder, name, values.shape, values.shape, values.dtype)[...] = values
    _array(folder, "traces", traces.shape, (4 * _CHUNK, traces.shape[1]), traces.dtype)[...] = (
        traces
    )
    rest = _array(folder, "rest", (count, *canvas.sides), (_CHUNK, *canvas.sides), atoms.step.dtype)
    predicted = atoms.predictor()

    def write_rest(run: slice) -> None:
        left = np.array(frames(run))
        for own, number in zip(left, range(run.start, run.stop), strict=True):
            values, step = predicted(traces[number], number)
            # Adding 0 makes a plain zero of -0, which compresses better.
            own[...] = np.rint((own - values) / step) + 0
        rest[run] = left

    runs = runs_of(count, canvas.sides)
    with portion(0.4):
        list(spread(offloaded(write_rest), runs, 24 * runs[0].stop * math.prod(canvas.sides)))


def finish(folder: Path, layout: Layout, image: Image, job: str) -> None:
    """The record makes it a store that opens."""
    record: dict[str, Any] = {
        "format": _FORMAT,
        "format_version": _FORMAT_VERSION,
        KEY: VERSION,
        "axes": image.axes.as_plain(),
        "roles": [axis.role for axis in layout.axes],
        "spanned": layout.axes.spanned,
        "part": layout.part,
        "dtype": layout.dtype.name,
        "settings": dict(image.settings),
        "job": job,
    }
    zarr.open_group(folder, mode="r+").attrs[KEY] = record


def check(path: Path) -> None:
    """Only an earlier store of atoms is replaced."""
    target = path.resolve()
    require_own_place(target)
    if target.exists():
        names = {entry.name for entry in target.iterdir()} if record_of(target) else {""}
        others = names - {"zarr.json", "parts", *_MOTION_ARRAYS.values()}
        if not all(name.startswith((".", *DESKTOP_LITTER)) for name in others):
            raise InputError(
                f"{target} already exists, and holds more than atoms. Choose a new name."
            )


def _described(path: Path) -> tuple[Mapping[str, Any], Layout]:
    if (record := record_of(path)) is None:
        raise InputError("it is no store of atoms, or its writing was not finished.")
    if record["format_version"] > _FORMAT_VERSION:
        raise InputError(f"a newer napari-sparsify ({record[KEY]}) wrote it. Upgrade to open it.")
    axes = axes_of_series(record)
    return record, Layout(axes, tuple(record["part"]), np.dtype(record["dtype"]))


def read(path: Path) -> list[Scene]:
    record, layout = _described(path)
    unit = [1 if axis == layout.axes.spanned[0] else n for axis, n in enumerate(layout.part)]
    opener = functools.partial(_Opened, path.absolute(), layout)
    data = lazy_array([path], opener, _Opened.read, layout.axes.shape, unit, layout.dtype)
    image = Image(data, Axes.from_plain(record["axes"]))
    return [Scene(image, (path,), record={"settings": record["settings"]})]


def load_motion(path: PathLike) -> Motion:
    """The motion in a store of atoms, or in the .npz file that it was saved as."""
    path = Path(path).expanduser()
    if path.suffix.lower() == ".npz":
        with reading(path, "a motion"):
            return read_motion(path)
    if path.is_file():
        raise InputError(f"{path.name} does not hold a whole motion. Save that as .npz.")
    with reading(path, "a store of atoms"):
        axes, group = _described(path)[1].axes, open_watched(path)
        names = {k: v for k, v in _MOTION_ARRAYS.items() if v in group or k == "field"}
        return Motion.of(axes, **{k: _complete(group[v])[...] for k, v in names.items()})


def _complete(array: Any) -> Any:
    """Zarr takes a missing chunk for zeros, and we write every one."""
    chunks = sum(file.name.startswith("c") for file in (array.store.root / array.path).iterdir())
    if chunks < array.nchunks:
        raise FileError(f"{array.store.root.name} is incomplete: some of {array.path} is missing.")
    return array


class _Opened:
    """A store, with the atoms of the parts that were read last."""

    def __init__(self, path: Path, layout: Layout) -> None:
        self._group, self._layout = open_watched(path), layout
        self._part = functools.lru_cache(_OPEN_PARTS)(self._open_part)
        self._chunk = functools.lru_cache(4 * _OPEN_PARTS)(self._read_chunk)

    def _open_part(self, starts: Shape, imaginary: bool) -> tuple[Any, dict[str, Any]]:
        layout = self._layout
        key = layout.part_at(tuple(slice(at, at + 1) for at in starts))
        group = self._group[layout.name(key, imaginary)]
        canvas = layout.canvas(key, _complete(self._group["motion"])[layout.motion_key(key)])
        arrays = (
            _complete(group[name])[...]
            for name in ("picture", "step", "counts", "images", "scales")
        )
        return Packed(canvas, *arrays).predictor(), {
            name: _complete(group[name]) for name in ("traces", "rest")
        }

    def _read_chunk(self, starts: Shape, imaginary: bool, name: str, start: int) -> Array:
        array = self._part(starts, imaginary)[1][name]
        return np.asarray(array[start : start + array.chunks[0]])

    def read(self, key: Region) -> Array:
        """One frame of one part."""
        layout, part = self._layout, self._layout.part_at(key)
        starts, frame = (
            tuple(span.start for span in part),
            within(key, part)[layout.axes.spanned[0]].start,
        )
        out = np.empty([span.stop - span.start for span in key], layout.dtype)
        for imaginary in (False, True)[: 1 + (layout.dtype.kind == "c")]:
            predicted, arrays = self._part(starts, imaginary)
            traces, rest = (
                self._chunk(starts, imaginary, name, frame - frame % own.chunks[0])[
                    frame % own.chunks[0]
                ]
                for name, own in arrays.items()
            )
            values, step = predicted(traces, frame)
            layout.frames_of(out.imag if imaginary else out.real)[0] = values + rest * step
        return out
