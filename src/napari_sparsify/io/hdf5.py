"""HDF5 files, in which each dataset of pictures is a scene; and NWB's image series."""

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
# By their registered numbers, for files that do not name them.
_CODECS = {32001: "Blosc", 32004: "LZ4", 32008: "Bitshuffle", 32015: "Zstandard", 32026: "Blosc2"}
_OPEN: weakref.WeakSet[_Dataset] = weakref.WeakSet()
_NWB_MOVIES = {"ImageSeries", "OnePhotonSeries", "TwoPhotonSeries", "OpticalSeries"}


def open_hdf5(path: Path) -> h5py.File:
    """For reading, with no lock, and apart from any handle that the user has on the file."""
    # HDF5 shares a file and its caches among all handles of one driver. So ours have a driver of
    # their own, and one that has seen the file before it changed must go.
    kinds = h5py.h5f.OBJ_FILE | h5py.h5f.OBJ_GROUP | h5py.h5f.OBJ_DATASET
    held = [o for o in h5py.h5f.get_obj_ids(types=kinds) if _is_same(h5py.h5f.get_name(o), path)]
    for handle in held:
        h5py.h5f.flush(handle)  # or what the user has just written would be missed
    for dataset in list(_OPEN):
        dataset.close_if_stale()
    try:
        return h5py.File(path, "r", driver="stdio", locking=False)
    except OSError:
        if not held:
            raise
        # The latest format marks a file that is being written. Only the writer's driver gets in.
        return h5py.File(path, "r")


def _is_same(name: bytes, path: Path) -> bool:
    return (held := Path(os.fsdecode(name))).exists() and held.samefile(path)


def require_codecs(data: h5py.Dataset) -> None:
    """Refuse a dataset that HDF5 cannot decompress, even with hdf5plugin's codecs."""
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
    def __init__(self, path: Path, name: str) -> None:
        self._file = open_hdf5(path)
        self._data = self._file[name]
        require_codecs(self._data)
        self._path, self._identity = path, Identity([path])
        _OPEN.add(self)

    def close_if_stale(self) -> None:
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


def _members(file: Any) -> Iterator[Any]:
    """In natural order, with what is linked from other files."""
    links: dict[str, Any] = {}
    file.visititems_links(links.__setitem__)
    names = [name for name, link in links.items() if not isinstance(link, h5py.SoftLink)]
    names.sort(key=lambda name: re.sub(r"\d+", lambda number: number[0].zfill(20), name))
    return (own for own in map(file.get, names) if own is not None)


def read(path: Path) -> list[Scene]:
    with open_hdf5(path) as file:
        members = list(_members(file))
        movies = [own for own in members if _text(own.attrs.get("neurodata_type")) in _NWB_MOVIES]
        if movies:
            return [_nwb_movie(path, number, own) for number, own in enumerate(movies)]
        pictures = [own for own in members if isinstance(own, h5py.Dataset) and _is_picture(own)]
        return [_scene(path, n, own, own.name, _axes(own)) for n, own in enumerate(pictures)]


def holds_images(path: Path) -> bool:
    """Complex values are taken for k-space here, as `read_kspace` takes them."""
    with open_hdf5(path) as file:
        datasets = [own for own in _members(file) if isinstance(own, h5py.Dataset)]
        return any(map(_is_picture, datasets)) and all(own.dtype.kind != "c" for own in datasets)


def _is_picture(data: Any) -> bool:
    return data.dtype.kind in "biufc" and sum(size >= _LEAST_SIDE for size in data.shape or ()) > 1


def _scene(given: Path, number: int, data: Any, name: str, axes: list[Axis]) -> Scene:
    folder = (path := Path(data.file.filename)).parent
    sources = {own.file_name for own in data.virtual_sources()} if data.is_virtual else ()
    if lacking := [own for own in sources if not (folder / own).exists()]:  # they would read as 0
        return refused(name.lstrip("/"), (given,), number, f"its part {min(lacking)} is missing.")
    try:
        require_codecs(data)
    except InputError as error:
        return refused(name.lstrip("/"), (given,), number, str(error))
    note_input(path, *(folder / own for own in sources if own != "."))
    # Whole chunks of the file's, so that each is decompressed once.
    stored = data.chunks or [1] * data.ndim
    unit = [
        -(-side // own) * own for side, own in zip(mapped_unit(data.shape), stored, strict=True)
    ]
    opener = partial(_Dataset, path.absolute(), data.name)
    values = lazy_array([path], opener, operator.getitem, data.shape, unit, data.dtype)
    return Scene(Image(values, Axes.of(axes), name.lstrip("/")), (given,), number)


def _axes(data: Any) -> list[Axis]:
    """From HDF5's own labels and scales, ilastik's tags, and the voxel size of Fiji's plugin."""
    names = [_text(dimension.label) for dimension in data.dims]
    if tags := data.attrs.get("axistags"):
        names = [own["key"] for own in json.loads(tags)["axes"]]
    steps = np.ravel(data.attrs.get("element_size_um", ())).tolist()
    if not any(names) and len(steps) == 3 and data.ndim <= 3:
        names = list("zyx")[-data.ndim :]
    sizes = dict(zip("xyz", reversed(steps), strict=False))
    axes = []
    for name, size, dimension in zip(names, data.shape, data.dims, strict=True):
        axes.append(Axis.named(name, size, sizes.get(name.lower()), "µm"))
        for scale in list(dimension.values())[:1]:
            name = name or scale.name.rpartition("/")[2]
            axes[-1] = Axis.named(name, size)
            # NetCDF gives an axis with no positions a scale of zeros.
            if scale.shape == (size,) and scale.dtype.kind in "iuf" and scale[:].any():
                axes[-1] = Axis.at(name, scale[:], _text(scale.attrs.get("units", "")))
    return axes


def _nwb_movie(path: Path, number: int, series: Any) -> Scene:
    """The format's order is time, x, y, and then z or colour."""
    data = series.get("data")
    if data is None or not _is_picture(data) or data.size == 0:
        files = ", ".join(map(_text, series.get("external_file", ())))
        why = f"its frames are in other files. Open those: {files}." if files else "it is empty."
        return refused(series.name.lstrip("/"), (path,), number, why)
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
    scene = _scene(path, number, data, series.name, [time, *space])
    factor, offset = (float(data.attrs.get(*own)) for own in (("conversion", 1), ("offset", 0)))
    if (factor, offset) == (1, 0):
        return scene
    converted = scene.image.data.astype(np.result_type(data.dtype, "f4")) * factor + offset
    return replace(scene, image=replace(scene.image, data=converted))
