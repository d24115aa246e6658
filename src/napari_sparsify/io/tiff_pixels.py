"""Reading a TIFF's pixels as they are needed, through one handle."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np

from ..core.errors import InputError
from ..core.files import encoding_of, reading
from ..core.libraries import da, tifffile, zarr
from ..core.types import Array, Region, Shape
from .scenes import lazy_array

_TILES_AT_ONCE = 2048  # pixels a side


def open_tiff(path: Path) -> tifffile.TiffFile:
    """Open a file with its set's metadata, which may be in another file."""
    if path.suffix.lower() == ".ome":
        with reading(path, "OME-XML"):
            xml = path.read_text(encoding=encoding_of(path))
            member = ElementTree.fromstring(xml).find(".//{*}UUID[@FileName]")
        if member is None:
            raise InputError("it names no TIFF file.")
        return tifffile.TiffFile(_beside(path, member.attrib["FileName"]), omexml=xml, is_ome=True)
    # tifffile would take a ScanImage file's frames from its settings, and not count them.
    tiff = tifffile.TiffFile(path, is_scanimage=False)
    if not (xml := tiff.ome_metadata or ""):
        return tiff
    tiff.close()
    link = ElementTree.fromstring(xml).find("{*}BinaryOnly") if "BinaryOnly" in xml else None
    if link is not None:
        return open_tiff(_beside(path, link.attrib["MetadataFile"]))
    # Micro-Manager's own index would join a set's positions into one array, without their sizes.
    return tifffile.TiffFile(path, is_mmstack=False)


def _beside(path: Path, name: str) -> Path:
    if not (other := path.parent / name).is_file() or other.samefile(path):
        raise InputError(f"it is one of a set, and {name} is missing. Put them in one folder.")
    return other


def file_of(path: Path, page: Any) -> Path:
    """tifffile follows links, but a link keeps its own name here."""
    real = Path(page.parent.filehandle.path)
    return path if real.name == path.resolve().name else path.parent / real.name


def _number(key: Region, leading: Shape) -> int:
    return (
        int(np.ravel_multi_index([span.start for span in key[: len(leading)]], leading))
        if leading
        else 0
    )


def _contiguous(tiff: tifffile.TiffFile, page: Any, offset: int, number: int) -> Array:
    tiff.filehandle.seek(offset + number * page.nbytes)
    return np.asarray(tiff.filehandle.read_array(tiff.byteorder + page.dtype.char, page.size))


def _page_of_series(
    numbers: Sequence[int], level: int, leading: Shape, tiff: Any, key: Region
) -> Array:
    which, number = divmod(_number(key, leading), math.prod(leading) // len(numbers))
    series = tiff.series[numbers[which]].levels[level]
    if series.dataoffset is not None and series.keyframe.parent is tiff:
        return _contiguous(tiff, series.keyframe, series.dataoffset, number)
    page = series[number]
    if page.parent is tiff:
        return np.asarray(page.asarray())
    # The other files of a set are open only while they are read.
    page.parent.filehandle.open()
    try:
        return np.asarray(page.asarray())
    finally:
        page.parent.filehandle.close()


def _tiles_of_series(numbers: Sequence[int], level: int, tiff: Any, key: Region) -> Array:
    joined = len(numbers) > 1
    series = tiff.series[numbers[key[0].start if joined else 0]].levels[level]
    if not hasattr(series, "opened"):
        series.opened = zarr.open_array(series.aszarr(level=0), mode="r")
    return np.asarray(series.opened[key[joined:]])


def _file_at(files: Sequence[Path], leading: Shape, key: Region) -> list[Path]:
    return [files[_number(key, leading)]]


def lazy_series(path: Path, tiff: Any, numbers: Sequence[int], level: int) -> da.Array:
    """One of tifffile's series; or several equal ones, along a new first axis."""
    series, more = tiff.series[numbers[0]].levels[level], (len(numbers),) * (len(numbers) > 1)
    page, shape, opener = (
        series.keyframe,
        (*more, *series.shape),
        partial(open_tiff, path.absolute()),
    )
    files = [file_of(path, page)]
    if series.is_multifile:
        files = [file_of(path, own) for own in series.pages]
    inside = [n for n in range(len(shape)) if math.prod(shape[n:]) == page.size]
    if inside and not page.is_tiled and series.transform is None:
        leading = shape[: inside[0]]
        read = partial(_page_of_series, numbers, level, leading)
        files_at = partial(_file_at, files, leading) if len(files) == math.prod(leading) else None
        unit = (*[1] * len(leading), *shape[len(leading) :])
        return lazy_array(files, opener, read, shape, unit, series.dtype, files_at=files_at)
    sides = {"Y": page.tilelength, "X": page.tilewidth} if page.is_tiled else {}
    tile = [
        math.ceil(_TILES_AT_ONCE / sides[x]) * sides[x] if x in sides else n if x in "YXS" else 1
        for x, n in zip("I" * len(more) + series.axes, shape, strict=True)
    ]
    read = partial(_tiles_of_series, numbers, level)
    return lazy_array(list(dict.fromkeys(files)), opener, read, shape, tile, series.dtype)


def _listed_page(numbers: Array, contiguous: bool, tiff: Any, key: Region) -> Array:
    number, first = int(numbers.flat[_number(key, numbers.shape)]), tiff.pages.first
    if contiguous:
        return _contiguous(tiff, first, first.dataoffsets[0], number)
    tiff.pages.useframes = True
    return np.asarray(tiff.pages[number].asarray())


def lazy_pages(path: Path, first: Any, numbers: Array, contiguous: bool = False) -> da.Array:
    """Pages like the `first`, laid out as their `numbers` are. `contiguous` ones need no list."""
    shape, unit = (*numbers.shape, *first.shape), (*[1] * numbers.ndim, *first.shape)
    read = partial(_listed_page, numbers, contiguous)
    return lazy_array([path], partial(open_tiff, path.absolute()), read, shape, unit, first.dtype)
