"""HDF5 files, in which each dataset of pictures is a scene, and NWB files' image series."""

from __future__ import annotations

import importlib
import json
import operator
import os
import re
import weakref
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from ..core.axes import Axes, Axis
from ..core.errors import FileError, InputError
from ..core.guard import note_input
from ..core.image import Image
from ..core.libraries import h5py
from ..core.types import Array, Region
from .scenes import Identity, Scene, lazy_array, mapped_unit, refused

# A dataset with fewer than two axes this long is a table or a list.
_LEAST_SIDE = 8
# The names of codecs by their registered filter numbers, for files that do not name them.
_CODECS = {32001: "Blosc", 32004: "LZ4", 32008: "Bitshuffle", 32015: "Zstandard", 32026: "Blosc2"}
_OPEN_DATASETS: weakref.WeakSet[_Dataset] = weakref.WeakSet()
_NWB_MOVIES = {"ImageSeries", "OnePhotonSeries", "TwoPhotonSeries", "OpticalSeries"}


def open_hdf5(path: Path) -> h5py.File:
    """Open an HDF5 file read-only, with no lock, and apart from any handle that the user holds.

    It sees the file as it is now, including what this process has just written to it.
    """
    # HDF5 shares a file and its caches among all handles of one driver. So our handles use another
    # driver than the default, and any of them that was opened before its file changed is closed.
    kinds = h5py.h5f.OBJ_FILE | h5py.h5f.OBJ_GROUP | h5py.h5f.OBJ_DATASET
    held = [
        o for o in h5py.h5f.get_obj_ids(types=kinds) if _is_same_file(h5py.h5f.get_name(o), path)
    ]
    for handle in held:
        h5py.h5f.flush(handle)  # or what the user has just written would be missed
    for dataset in list(_OPEN_DATASETS):
        dataset.close_if_stale()
    try:
        return h5py.File(path, "r", driver="stdio", locking=False)
    except OSError:
        if not held:
            raise
        # The latest format marks a file that is being written. Only the writer's driver gets in.
        return h5py.File(path, "r")


def _is_same_file(name: bytes, path: Path) -> bool:
    return (held := Path(os.fsdecode(name))).exists() and held.samefile(path)


def require_codecs(data: h5py.Dataset) -> None:
    """Raise `InputError` if HDF5 cannot decompress a dataset, even with hdf5plugin's codecs."""
    settings = data.id.get_create_plist()
    for number, _, _, name in map(settings.get_filter, range(settings.get_nfilters())):
        if not h5py.h5z.filter_avail(number):
            with suppress(ImportError):
                importlib.import_module("hdf5plugin")
        if not h5py.h5z.filter_avail(number):
            raise InputError(
                f"it is compressed with the codec {_text(name) or _CODECS.get(number, '')} "
                f"(HDF5 filter {number}), which is not installed. Run: pip install hdf5plugin"
            )


class _Dataset:
    """An open dataset, which serves as the handle of a `lazy_array`."""

    def __init__(self, path: Path, name: str) -> None:
        self._file = open_hdf5(path)
        self._data = self._file[name]
        require_codecs(self._data)
        self._path = path
        self._identity = Identity([path])
        _OPEN_DATASETS.add(self)

    def close_if_stale(self) -> None:
        """Close the file if it has been changed, moved or deleted since it was opened."""
        try:
            self._identity.check([self._path])
        except FileError:
            self.close()

    def __getitem__(self, key: Region) -> Array:
        return np.asarray(self._data[key])

    def close(self) -> None:
        self._file.close()


def _text(value: Any) -> str:
    return value.decode() if isinstance(value, bytes) else str(value)


def _members(group: Any, outer: tuple[Any, ...] = ()) -> Iterator[Any]:
    """Iterate over all groups and datasets in natural order, with those linked from other files.

    `outer` has the groups whose links led to this one, so that a circle of links ends.
    """
    links: dict[str, Any] = {}
    group.visititems_links(links.__setitem__)
    names = [name for name, link in links.items() if not isinstance(link, h5py.SoftLink)]
    names.sort(key=lambda name: re.sub(r"\d+", lambda number: number[0].zfill(20), name))
    for name in names:
        if (member := group.get(name)) is None or member in outer:
            continue
        yield member
        # HDF5's own walk stops at a link to another file.
        if isinstance(links[name], h5py.ExternalLink) and isinstance(member, h5py.Group):
            yield from _members(member, (*outer, group))


def read(path: Path) -> list[Scene]:
    """Return a scene for each NWB image series, or else for each dataset of pictures."""
    with open_hdf5(path) as file:
        members = list(_members(file))
        movies = [m for m in members if _text(m.attrs.get("neurodata_type")) in _NWB_MOVIES]
        if movies:
            return [_nwb_movie(path, movie) for movie in movies]
        pictures = [m for m in members if isinstance(m, h5py.Dataset) and _is_picture(m)]
        return [_scene(path, data, data.name, _axes(data)) for data in pictures]


def holds_images(path: Path) -> bool:
    """Return True if the file has a dataset of pictures, and no complex dataset.

    Complex values are taken for k-space here, as `read_kspace` takes them.
    """
    with open_hdf5(path) as file:
        datasets = [member for member in _members(file) if isinstance(member, h5py.Dataset)]
        return any(map(_is_picture, datasets)) and all(data.dtype.kind != "c" for data in datasets)


def _is_picture(data: Any) -> bool:
    """Return True if the dataset is numeric, with two or more axes of at least `_LEAST_SIDE`."""
    return data.dtype.kind in "biufc" and sum(size >= _LEAST_SIDE for size in data.shape or ()) > 1


def _scene(given: Path, data: Any, name: str, axes: list[Axis]) -> Scene:
    """Return a dataset as a scene of the file `given`, which may only link to it.

    `data` is the h5py dataset. The scene is refused if a codec or a part of a virtual dataset is
    missing.
    """
    folder = (path := Path(data.file.filename)).parent
    sources = {source.file_name for source in data.virtual_sources()} if data.is_virtual else ()
    # The missing parts of a virtual dataset would be read as zeros.
    if lacking := [source for source in sources if not (folder / source).exists()]:
        return refused(name.lstrip("/"), (given,), f"its part {min(lacking)} is missing.")
    try:
        require_codecs(data)
    except InputError as error:
        return refused(name.lstrip("/"), (given,), str(error))
    files = [path, *(folder / source for source in sorted(sources) if source != ".")]
    note_input(*files)
    # The unit is rounded up to whole chunks of the file, so that each is decompressed once.
    stored = data.chunks or [1] * data.ndim
    unit = [
        -(-side // chunk_side) * chunk_side
        for side, chunk_side in zip(mapped_unit(data.shape), stored, strict=True)
    ]
    opener = partial(_Dataset, path.absolute(), data.name)
    values = lazy_array(files, opener, operator.getitem, data.shape, unit, data.dtype)
    return Scene(Image(values, Axes.of(axes), name.lstrip("/")), (given,))


def _axes(data: Any) -> list[Axis]:
    """Return a dataset's axes, from HDF5's labels and scales, or ilastik's or Fiji's attributes."""
    names = [_text(dimension.label) for dimension in data.dims]
    if tags := data.attrs.get("axistags"):
        names = [tag["key"] for tag in json.loads(tags)["axes"]]
    steps = np.ravel(data.attrs.get("element_size_um", ())).tolist()
    if not any(names) and len(steps) == 3 and data.ndim <= 3:
        names = list("zyx")[-data.ndim :]
    sizes = dict(zip("xyz", reversed(steps), strict=False))
    axes = []
    for name, size, dimension in zip(names, data.shape, data.dims, strict=True):
        axes.append(Axis.named(name, size, sizes.get(name.lower()), "µm"))
        # An axis's first dimension scale, if it has one, overrides Fiji's step.
        for scale in list(dimension.values())[:1]:
            name = name or scale.name.rpartition("/")[2]
            axes[-1] = Axis.named(name, size)
            # NetCDF gives an axis with no positions a scale of zeros.
            if scale.shape == (size,) and scale.dtype.kind in "iuf" and scale[:].any():
                axes[-1] = Axis.at(name, scale[:], _text(scale.attrs.get("units", "")))
    return axes


def _nwb_movie(path: Path, series: Any) -> Scene:
    """Return an NWB image series as a scene. Its axes are time, x, y, and then any z or colour.

    `series` is its h5py group. If that has a conversion or an offset, the values are scaled to
    floats. The scene is refused if it is empty, or its frames are in other files.
    """
    data = series.get("data")
    if data is None or not _is_picture(data) or data.size == 0:
        files = ", ".join(map(_text, series.get("external_file", ())))
        why = f"its frames are in other files. Open those: {files}." if files else "it is empty."
        return refused(series.name.lstrip("/"), (path,), why)
    time = Axis.named("t", len(data))
    if "timestamps" in series and series["timestamps"].shape == (len(data),):
        time = Axis.at("t", series["timestamps"][:], "s")
    elif (start := series.get("starting_time")) is not None and start.attrs.get("rate"):
        time = Axis.named("t", len(data), 1 / start.attrs["rate"], "s", start[()])
    colour = data.shape[3:] == (3,) and "imaging_plane" not in series
    names = ("x", "y", "rgb" if colour else "z")
    space = [Axis.named(name, size) for name, size in zip(names, data.shape[1:], strict=False)]
    if (grid := series.get("imaging_plane/grid_spacing")) is not None:
        unit = _text(grid.attrs.get("unit", "meters"))
        for place, (axis, step) in enumerate(zip(space, grid[:].tolist(), strict=False)):
            space[place] = Axis.named(axis.name, axis.size, step, unit).in_unit("µm")
    scene = _scene(path, data, series.name, [time, *space])
    factor = float(data.attrs.get("conversion", 1))
    offset = float(data.attrs.get("offset", 0))
    if (factor, offset) == (1, 0):
        return scene
    converted = scene.image.data.astype(np.result_type(data.dtype, "f4")) * factor + offset
    return replace(scene, image=replace(scene.image, data=converted))
