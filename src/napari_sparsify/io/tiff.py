"""TIFF files: OME, ImageJ and plain ones in, and OME-TIFF out."""

from __future__ import annotations

import json
import math
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

from ..core.axes import Axes, Axis, Channel
from ..core.errors import InputError
from ..core.files import replacing
from ..core.image import Image
from ..core.libraries import da, tifffile, zarr
from ..core.types import Array, Region
from ..core.units import convert, quantity_of
from . import imagej, ome_xml
from .pixels import Pixels
from .record import Slots, checked, parse_record
from .scenes import Scene, lazy_array
from .tiff_colours import with_plain_colours

# tifffile's letters. Those that are not here name nothing.
_NAMES = {x: x.lower() for x in "TCZYXS"} | {"E": "wavelength", "R": "position", "M": "tile"}
_TILES_AT_ONCE = 2048  # pixels a side


def _open(path: Path) -> tifffile.TiffFile:
    """Open a file with its set's metadata, which may be in another file."""
    if path.suffix.lower() == ".ome":
        xml = path.read_text(encoding="utf-8")
        member = ElementTree.fromstring(xml).find(".//{*}UUID[@FileName]")
        if member is None:
            raise InputError("it names no TIFF file.")
        return tifffile.TiffFile(_beside(path, member.attrib["FileName"]), omexml=xml, is_ome=True)
    with tifffile.TiffFile(path) as tiff:
        xml = tiff.ome_metadata or ""
    if (
        "BinaryOnly" in xml
        and (link := ElementTree.fromstring(xml).find("{*}BinaryOnly")) is not None
    ):
        return _open(_beside(path, link.attrib["MetadataFile"]))
    # Micro-Manager's own index would join a set's positions into one array, without their sizes.
    return tifffile.TiffFile(path, is_mmstack=False if xml else None)


def _beside(path: Path, name: str) -> Path:
    if not (other := path.parent / name).is_file() or other.samefile(path):
        raise InputError(f"it is one of a set, and {name} is missing. Put them in one folder.")
    return other


def _read(number: int, level: int, tiff: tifffile.TiffFile, key: Region) -> Array:
    series = tiff.series[number].levels[level]
    if not hasattr(series, "opened"):
        store = series.aszarr(level=0, chunkmode=None if series.keyframe.is_tiled else "page")
        series.opened = zarr.open_array(store, mode="r")  # type: ignore[attr-defined]
    return series.opened[key]  # type: ignore[attr-defined,no-any-return]


def _lazy(path: Path, tiff: tifffile.TiffFile, number: int, level: int) -> da.Array:
    series = tiff.series[number].levels[level]
    page = series.keyframe
    sides = {"Y": page.tilelength, "X": page.tilewidth} if page.is_tiled else {}
    chunk = [
        math.ceil(_TILES_AT_ONCE / sides[x]) * sides[x] if x in sides else n if x in "YXS" else 1
        for x, n in zip(series.axes, series.shape, strict=True)
    ]
    return lazy_array(path, _open, partial(_read, number, level), series.shape, chunk, series.dtype)


def read(path: Path) -> list[Scene]:
    with _open(path) as tiff:
        described = _ome_images(tiff)
        scenes = []
        for number, series in enumerate(tiff.series):
            if number and series.keyframe.is_reduced:  # a thumbnail, by the file's own word
                continue
            # tifffile takes any half-size image for a level of a pyramid, marked so or not.
            marked = [s.keyframe.is_reduced or s.keyframe.is_subifd for s in series.levels]
            alone = [n for n, m in enumerate(marked) if n and not m and series.kind == "generic"]
            pyramid = [n for n in range(len(marked)) if n not in alone]
            for levels in (pyramid, *([n] for n in alone)):
                scenes.append(_scene(path, tiff, number, levels, described.get(number)))
        if not scenes:
            raise InputError("it holds no image.")
        _require_whole(tiff)
        return scenes if described else _frames_joined(scenes)


def _ome_images(tiff: tifffile.TiffFile) -> dict[int, ElementTree.Element]:
    if not tiff.is_ome or (tiff.is_imagej and tiff.series[0].kind == "imagej"):
        return {}
    images = ElementTree.fromstring(tiff.ome_metadata or "").findall("{*}Image")
    if len(images) == len(tiff.series) and tiff.series[0].kind == "ome":
        return dict(enumerate(images))
    # Of a set's positions, only some may be here. Each is then known by its file or its name.
    found = {}
    for number, series in enumerate(tiff.series):
        name = series.keyframe.parent.filename
        own = [
            i for i in images if any(u.get("FileName") == name for u in i.iterfind(".//{*}UUID"))
        ]
        own = own if len(own) == 1 else [i for i in own if i.get("Name") == series.name]
        if series.kind != "ome" or len(own) != 1:
            raise InputError("it is truncated, or some of the images that it declares are missing.")
        found[number] = own[0]
    return found


def _scene(
    path: Path,
    tiff: tifffile.TiffFile,
    number: int,
    levels: list[int],
    described: ElementTree.Element | None,
) -> Scene:
    series = tiff.series[number].levels[levels[0]]
    page, sizes = series.keyframe, dict(zip(series.axes, series.shape, strict=True))
    measure: Callable[[str, Axis], Axis] = partial(imagej.read_resolution, page)
    channels: list[Channel] = []
    record: Mapping[str, Any] | None = None
    files = [path.parent / page.parent.filename]
    if described is not None and (pixels := described.find("{*}Pixels")) is not None:
        if any(plane is None for plane in series.pages):
            raise InputError("it is truncated, or a file of its set is missing: it lacks planes.")
        files = [
            path.parent / name
            for name in dict.fromkeys(p.parent.filename for p in series.pages if p)
        ]
        measure, channels = partial(ome_xml.read_axis, pixels), ome_xml.read_channels(pixels)
        record = parse_record(described.findtext("{*}Description"))
        record = checked(record, ome_xml.standard_fields(pixels))
    elif fields := tiff.imagej_metadata:
        measure = partial(imagej.read_axis, fields, page)
        channels = imagej.read_channels(fields, sizes.get("C", 1))
    items = [
        Axis.named(_NAMES.get(x, ""), n) for x, n in zip(series.axes, series.shape, strict=True)
    ]
    items = [
        Axis("s", a.size) if x == "S" else measure(x, a)
        for x, a in zip(series.axes, items, strict=True)
    ]
    if record is None:
        items = [replace(a, assumed=a.role == "z" and a.step is None) for a in items]
    lone = [measure(x, Axis.named(x.lower(), 1)) for x in "TZ" if x not in sizes]
    axes = Axes.of(items, channels, omitted=tuple(a for a in lone if a.step or a.origin))
    data, *coarser = (_lazy(path, tiff, number, level) for level in levels)
    name = "" if described is None else described.get("Name", "")
    image = with_plain_colours(Image(data, axes, name, tuple(coarser)), page, series.kind)
    if described is None:
        image = imagej.calibrated(tiff.imagej_metadata or {}, image)
    return Scene(image, tuple(files), page.offset, record)


def _frames_joined(scenes: list[Scene]) -> list[Scene]:
    """Equal images in a file that does not describe them are frames written one at a time."""
    first = scenes[0].image
    alike = all((s.image.axes, s.image.dtype) == (first.axes, first.dtype) for s in scenes)
    if len(scenes) == 1 or not alike:
        return scenes
    data = da.stack([scene.image.data for scene in scenes])
    return [replace(scenes[0], image=Image(data, first.axes.inserted(0, Axis("", len(scenes)))))]


def _require_whole(tiff: tifffile.TiffFile) -> None:
    """tifffile reads what it can of a stack that was cut short, and only logs the rest."""
    declared = (tiff.imagej_metadata or {}).get("images", 1) * tiff.pages.first.size
    if tiff.is_imagej and tiff.pages.first.samplesperpixel > 1:
        declared //= tiff.pages.first.samplesperpixel
    for shaped in tiff.shaped_metadata or ():
        declared = max(declared, math.prod(shaped["shape"]))
    # The link to the next plane, after the last one that was read, must be 0.
    tiff.filehandle.seek(tiff.pages.next_page_offset or 0)
    dangling = any(tiff.filehandle.read(tiff.tiff.offsetsize))
    last = tiff.pages[-1]
    end = max(map(sum, zip(last.dataoffsets, last.databytecounts, strict=True)))
    if dangling or end > tiff.filehandle.size or sum(s.size for s in tiff.series) < declared:
        raise InputError("it is truncated: some of the planes that it declares are missing.")


def write(path: Path, image: Image, pixels: Pixels) -> None:
    found = Slots.of(image.axes, "TCZYXS", "OME-TIFF")
    # The format takes T, C and Z in any order, so they keep the array's.
    order = sorted(found.places, key=lambda x: ("YXS".find(x), found.places[x]))
    slots = replace(found, places={letter: found.places[letter] for letter in order})
    root, description, described = ome_xml.describe(slots, pixels.dtype, image.name)
    description.text = json.dumps(slots.record(image.settings, ome_xml.standard_fields(described)))
    with replacing(path) as scratch:
        placed = tifffile.imwrite(
            scratch,
            shape=slots.shape,
            dtype=pixels.dtype,
            description=ome_xml.as_bytes(root),
            metadata=None,
            ome=False,
            bigtiff=math.prod(slots.shape) * pixels.dtype.itemsize > 2**31,
            photometric="rgb" if "S" in order else "minisblack",
            returnoffset=True,
            **_resolution(slots),
        )
        assert placed is not None
        with scratch.open("rb+") as file:
            pixels.write(file, placed[0], slots)


def _resolution(slots: Slots) -> dict[str, Any]:
    """The tags from which Fiji, without Bio-Formats, takes the pixel size."""
    plane = [slots[letter] for letter in "XY"]
    if not all(axis.step and quantity_of(axis.unit) for axis in plane):
        return {}
    dots = [1 / abs(convert(axis.step or 1, axis.unit, "cm")) for axis in plane]
    fits = all(2**-31 < count < 2**32 for count in dots)
    return {"resolution": tuple(dots), "resolutionunit": "CENTIMETER"} if fits else {}
