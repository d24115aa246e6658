"""Writing a store of atoms, part by part."""

from __future__ import annotations

import json
import math
import zlib
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from ..core.arrays import along_axis
from ..core.executor import offloaded, spread
from ..core.files import VERSION
from ..core.grid import corner
from ..core.image import Image
from ..core.libraries import zarr
from ..core.runtime import portion
from ..core.types import Array, Region, Shape, Source
from ..motion.motion import separately_moving_axes, still_placements
from ..series.compression import packed, rest_of
from ..series.registered import runs_of
from .atom_store import ATOM_ARRAYS, CHECKSUMS, FORMAT, FORMAT_VERSION, MOTION_ARRAYS, Layout
from .record import KEY

# The frames in a chunk of the array "rest", and of the smaller arrays with a row for each frame.
# Longer chunks make fewer files, but the first read of a frame is slower.
_REST_CHUNK_FRAMES = 4
_SMALL_ARRAY_CHUNK_FRAMES = 64


def create(folder: Path, layout: Layout) -> None:
    """Create an empty store in `folder`, with the motion arrays still to be filled."""
    axes, series = layout.axes, layout.axes.spanned[0]
    sizes = [axes[axis].size for axis in separately_moving_axes(axes)]
    zarr.create_group(folder, zarr_format=3).create_group("parts")
    for column, name in MOTION_ARRAYS.items():
        one_frame = still_placements(axes.spanned_shape[1:], 1)[column]
        shape = (*sizes, axes[series].size, *one_frame.shape[1:])
        _create_array(
            folder,
            name,
            shape,
            (*[1] * len(sizes), layout.part[series], *one_frame.shape[1:]),
            one_frame.dtype,
        )


def _create_array(folder: Path, name: str, shape: Shape, chunks: Shape, dtype: Any) -> Any:
    """Create an empty zarr array `name` in `folder`, with lossless compression and checksums.

    Even a chunk of zeros gets a file, so that a reader can tell when one is missing.
    """
    from zarr.codecs import BloscCodec, Crc32cCodec  # slow to import

    shuffle: Any = "shuffle" if name == "traces" else "bitshuffle"
    return zarr.create_array(
        folder / name,
        shape=shape,
        chunks=tuple(max(side, 1) for side in chunks),
        dtype=dtype,
        compressors=[BloscCodec(cname="zstd", clevel=5, shuffle=shuffle), Crc32cCodec()],
        chunk_key_encoding={"name": "default", "separator": "."},
        config={"write_empty_chunks": True},
        overwrite=True,
    )


def write_motion(folder: Path, layout: Layout, key: Region, placements: Array) -> None:
    """Store the `Motion.placements` of the frames at `key`, which has a slice for every axis.

    `placements` is a structured array (frames,), with the fields in `MOTION_ARRAYS`.
    """
    for column, name in MOTION_ARRAYS.items():
        array = zarr.open_array(folder / name, mode="r+").with_config({"write_empty_chunks": True})
        array[layout.motion_key(key)] = placements[column]


def write_part(
    folder: Path,
    layout: Layout,
    image: Source,
    noise: Callable[[Region], Array],
    fields: Array,
    key: Region,
    step_at: Callable[[Array], Array],
    allowed_at: Callable[[Array], Array],
) -> None:
    """Store the part `key` of the `image` as atoms, traces and what those leave unexplained.

    `fields` are its frames' displacements in pixels, of shape (frames, axes, *nodes). `step_at`
    maps the mean image to the quantisation step at each pixel. `noise` returns the noise map in a
    region of the image, and `allowed_at` maps that to the largest error that each stored value may
    have. Steps and errors are in the image's units.
    """
    series = layout.axes.spanned[0]

    def frames_of(
        read: Callable[[Region], Array], convert: Callable[[Array], Array], run: slice
    ) -> Array:
        """Return the converted values (frames, *axes of a frame) of some of the part's frames.

        `run` counts from the part's first frame, and `read` takes a region of the whole image.
        """
        span = slice(key[series].start + run.start, key[series].start + run.stop)
        return convert(layout.frames_of(np.asarray(read(along_axis(key, series, span)))))

    components = (np.real, np.imag) if layout.dtype.kind == "c" else (np.real,)
    for component in components:
        read = partial(frames_of, image.__getitem__, component)
        allowed = partial(frames_of, noise, allowed_at)
        with portion(1 / len(components)):
            place = folder / layout.name(key, component is np.imag)
            _write_real(place, layout, key, fields, read, step_at, allowed)


def _write_real(
    folder: Path,
    layout: Layout,
    key: Region,
    fields: Array,
    read: Callable[[slice], Array],
    step_at: Callable[[Array], Array],
    allowed: Callable[[slice], Array],
) -> None:
    """Write a part's real or imaginary values as a group in `folder`.

    For a slice of the part's frames, `read` returns the values and `allowed` their largest errors,
    both of shape (frames, *axes of a frame). The other arguments are as in `write_part`.
    """
    canvas, count = layout.canvas(key, fields), len(fields)
    with portion(0.6):
        atoms, traces = packed(read, canvas, count, step_at)
    home = canvas.home
    corners = np.array([corner(canvas.view(n)) for n in range(count)], np.int32)
    zarr.create_group(folder, attributes={"home": home.tolist()}, zarr_format=3, overwrite=True)
    rest = _create_array(
        folder,
        "rest",
        (count, *canvas.sides),
        (_REST_CHUNK_FRAMES, *canvas.sides),
        atoms.step.dtype,
    )
    predicted = atoms.predictor()

    def write_rest(run: slice) -> Array:
        """Write what the atoms leave unexplained, and return the rows of the array "exact".

        `run` is a slice of the part's frames. A row has one bit for each pixel of a frame, which is
        set where "rest" holds the value itself and not a correction.
        """
        remainder = np.array(read(run))
        is_exact = np.zeros(remainder.shape, bool)
        for place, tolerance in enumerate(allowed(run)):
            n = run.start + place
            moved, view = layout.placed(key, predicted(traces[n]), fields[n], home, corners[n])
            remainder[place], is_exact[place] = rest_of(
                remainder[place], moved, atoms.step[view], tolerance
            )
        rest[run] = remainder
        return np.packbits(is_exact.reshape(len(remainder), -1), axis=1)

    runs = runs_of(count, canvas.sides)
    with portion(0.4):
        # The working memory for one run, at about 40 bytes a pixel.
        bytes_each = 40 * runs[0].stop * math.prod(canvas.sides)
        exact = np.concatenate(list(spread(offloaded(write_rest), runs, bytes_each)))
    by_frame = {"traces": traces, "corners": corners, "exact": exact}
    for name, values in ({name: getattr(atoms, name) for name in ATOM_ARRAYS} | by_frame).items():
        chunks = (
            (_SMALL_ARRAY_CHUNK_FRAMES, *values.shape[1:]) if name in by_frame else values.shape
        )
        _create_array(folder, name, values.shape, chunks, values.dtype)[...] = values


def finish(folder: Path, layout: Layout, image: Image, job: str) -> None:
    """Write the record and the checksums, without which the store does not open.

    `image` gives the axes and settings to record, and `job` is the digest from `Work.write`.
    """
    record: dict[str, Any] = {
        "format": FORMAT,
        "format_version": FORMAT_VERSION,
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
    described = sorted(folder.rglob("zarr.json"))
    checksums = {f.relative_to(folder).as_posix(): zlib.crc32(f.read_bytes()) for f in described}
    (folder / CHECKSUMS).write_text(json.dumps(checksums))
