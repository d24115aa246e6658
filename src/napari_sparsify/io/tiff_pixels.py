"""Reading a TIFF's pixels as they are needed, through one handle.

A *series* is tifffile's word for the pages that make one array. A `level` is an index into its
pyramid, where 0 is the finest.
"""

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
from .scenes import file_at, flat_index, lazy_array

# A tiled page is read in squares of this many pixels a side, rounded up to whole tiles.
_READ_SIDE = 2048


def open_tiff(path: Path) -> tifffile.TiffFile:
    """Open a TIFF with the metadata of its OME set, which may be in another file.

    `path` may also name the set's .ome companion file. The caller closes the result.
    """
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
    """Return the file `name` of the same set as `path`. It must be in the same folder."""
    if not (member := path.parent / name).is_file() or member.samefile(path):
        raise InputError(f"it is one of a set, and {name} is missing. Put them in one folder.")
    return member


def file_of(path: Path, page: Any) -> Path:
    """Return the path of the file that holds a `page` of the set that was opened at `path`.

    tifffile resolves symbolic links, but here a link keeps its name.
    """
    real = Path(page.parent.filehandle.path)
    return path if real.name == path.resolve().name else path.parent / real.name


def _contiguous_plane(tiff: tifffile.TiffFile, page: Any, offset: int, number: int) -> Array:
    """Read plane `number` of the uncompressed planes like `page` that begin at byte `offset`.

    The result is flat.
    """
    tiff.filehandle.seek(offset + number * page.nbytes)
    return np.asarray(tiff.filehandle.read_array(tiff.byteorder + page.dtype.char, page.size))


def _page_of_series(
    numbers: Sequence[int], level: int, leading: Shape, tiff: Any, key: Region
) -> Array:
    """Read the page at `key`, where the array's first axes, of shape `leading`, count the pages.

    `numbers` and `level` are as in `lazy_series`, and `tiff` is the open file.
    """
    which, number = divmod(flat_index(leading, key), math.prod(leading) // len(numbers))
    series = tiff.series[numbers[which]].levels[level]
    if series.dataoffset is not None and series.keyframe.parent is tiff:
        return _contiguous_plane(tiff, series.keyframe, series.dataoffset, number)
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
    """Read any region of a series, through a zarr view that is kept on the series.

    If `numbers` has several series, the first slice of `key` chooses one of them.
    """
    joined = len(numbers) > 1
    series = tiff.series[numbers[key[0].start if joined else 0]].levels[level]
    if not hasattr(series, "opened"):
        series.opened = zarr.open_array(series.aszarr(level=0), mode="r")
    return np.asarray(series.opened[key[joined:]])


def lazy_series(path: Path, tiff: Any, numbers: Sequence[int], level: int) -> da.Array:
    """Return one `level` of tifffile's series as a lazy array. `tiff` is the open file at `path`.

    If `numbers` has the indices of several equal series, they are stacked along a new first axis.
    """
    series = tiff.series[numbers[0]].levels[level]
    page = series.keyframe
    stacked = (len(numbers),) if len(numbers) > 1 else ()
    shape = (*stacked, *series.shape)
    opener = partial(open_tiff, path.absolute())
    files = [file_of(path, page)]
    if series.is_multifile:
        files = [file_of(path, plane) for plane in series.pages]
    # If the axes from some place on make exactly one page, it is read page by page.
    page_starts = [n for n in range(len(shape)) if math.prod(shape[n:]) == page.size]
    if page_starts and not page.is_tiled and series.transform is None:
        leading = shape[: page_starts[0]]
        read = partial(_page_of_series, numbers, level, leading)
        files_at = partial(file_at, files, leading) if len(files) == math.prod(leading) else None
        unit = (*[1] * len(leading), *shape[len(leading) :])
        return lazy_array(files, opener, read, shape, unit, series.dtype, files_at=files_at)
    sides = {"Y": page.tilelength, "X": page.tilewidth} if page.is_tiled else {}
    tile = [
        math.ceil(_READ_SIDE / sides[x]) * sides[x] if x in sides else n if x in "YXS" else 1
        for x, n in zip("I" * len(stacked) + series.axes, shape, strict=True)
    ]
    read = partial(_tiles_of_series, numbers, level)
    return lazy_array(list(dict.fromkeys(files)), opener, read, shape, tile, series.dtype)


def _listed_page(numbers: Array, contiguous: bool, tiff: Any, key: Region) -> Array:
    """Read the page at `key`. `numbers` and `contiguous` are as in `lazy_pages`."""
    number = int(numbers.flat[flat_index(numbers.shape, key)])
    first = tiff.pages.first
    if contiguous:
        return _contiguous_plane(tiff, first, first.dataoffsets[0], number)
    tiff.pages.useframes = True
    return np.asarray(tiff.pages[number].asarray())


def lazy_pages(path: Path, first: Any, numbers: Array, contiguous: bool = False) -> da.Array:
    """Return a lazy array of pages like the `first`, of shape (*numbers.shape, *first.shape).

    `numbers` holds the index of the page at each place. If the planes are `contiguous`, they follow
    the first one's data in the file, and need no page entries.
    """
    shape, unit = (*numbers.shape, *first.shape), (*[1] * numbers.ndim, *first.shape)
    read = partial(_listed_page, numbers, contiguous)
    return lazy_array([path], partial(open_tiff, path.absolute()), read, shape, unit, first.dtype)
