"""Reading OME, ImageJ and plain TIFF files, and writing OME-TIFF.

A *page* is one 2-D image in the file. A *series* is tifffile's word for the pages that make one
array, and need not be in time. Its `keyframe` is the page whose tags stand for them all.
"""

from __future__ import annotations

import json
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np

from ..core.axes import Axes, Axis, Channel
from ..core.errors import InputError
from ..core.image import Image
from ..core.libraries import tifffile
from ..core.output import Output
from ..core.units import convert, quantity_of
from . import imagej, ome_xml, scanimage, tiff_vendors
from .pixels import Pixels
from .record import Slots, checked, parse_record
from .scenes import Scene
from .tiff_colours import with_plain_colours
from .tiff_pixels import file_of, lazy_pages, lazy_series, open_tiff

# The names of axes by tifffile's letters. Any other letter gives an unnamed axis.
_NAMES = {x: x.lower() for x in "TCZYXS"} | {"E": "wavelength", "R": "position", "M": "tile"}
_TRUNCATED = "it is truncated: some of the planes that it declares are missing."

# Given an axis and tifffile's letter for it, this returns the axis with the file's calibration.
Measure = Callable[[str, Axis], Axis]


def read(path: Path) -> list[Scene]:
    """Return the scenes of a TIFF file, or of the OME-TIFF set that it belongs to.

    Thumbnails are left out. A truncated file that is not OME-TIFF gives an `incomplete` scene.
    """
    with open_tiff(path) as tiff:
        if not len(tiff.pages):
            raise InputError("it holds no image.")
        if tiff.pages.first.is_scanimage or is_cut_short(tiff) or _claims_too_many(tiff):
            return [_scene_from_pages(path, tiff)]
        described = _ome_images(tiff)
        all_series = tiff.series
        kinds = {
            (s.shape, s.axes, s.dtype, len(s.levels), s.keyframe.resolution) for s in all_series
        }
        # Equal images in a file that does not describe them are frames written one at a time.
        if not described and len(kinds) == 1 and len(all_series[0].levels) == 1:
            return [_scene(path, tiff, range(len(all_series)), [0], None)]
        scenes = []
        for number, series in enumerate(all_series):
            if number and series.keyframe.is_reduced:  # the file marks it as a thumbnail
                continue
            # tifffile takes any half-size image for a level of a pyramid, marked so or not.
            marked = [s.keyframe.is_reduced or s.keyframe.is_subifd for s in series.levels]
            alone = [n for n, m in enumerate(marked) if n and not m and series.kind == "generic"]
            pyramid = [n for n in range(len(marked)) if n not in alone]
            for levels in (pyramid, *([n] for n in alone)):
                scenes.append(_scene(path, tiff, [number], levels, described.get(number)))
        return scenes


def _ome_images(tiff: tifffile.TiffFile) -> dict[int, ElementTree.Element]:
    """Return the OME-XML Image element for each of tifffile's series, or {} if it is not OME."""
    if not tiff.is_ome or (tiff.is_imagej and tiff.series[0].kind == "imagej"):
        return {}
    images = ElementTree.fromstring(tiff.ome_metadata or "").findall("{*}Image")
    if len(images) == len(tiff.series) and tiff.series[0].kind == "ome":
        return dict(enumerate(images))
    # Of a set's positions, only some may be here. Each is then known by its file or its name.
    by_series = {}
    for number, series in enumerate(tiff.series):
        name = series.keyframe.parent.filename
        matches = [
            i for i in images if any(u.get("FileName") == name for u in i.iterfind(".//{*}UUID"))
        ]
        matches = (
            matches if len(matches) == 1 else [i for i in matches if i.get("Name") == series.name]
        )
        if series.kind != "ome" or len(matches) != 1:
            raise InputError("it is truncated, or some of the images that it declares are missing.")
        by_series[number] = matches[0]
    return by_series


def _calibration(
    tiff: tifffile.TiffFile, page: Any, channels: int
) -> tuple[Measure, list[Channel]]:
    """Return the function that calibrates the axes of a TIFF that is not OME, and its channels.

    `page` is one of the image's pages, and `channels` is its number of channels.
    """
    if fields := tiff.imagej_metadata:
        return partial(imagej.read_axis, fields, page), imagej.read_channels(fields, channels)
    if fields := tiff.lsm_metadata:
        return partial(tiff_vendors.lsm_axis, fields), tiff_vendors.lsm_channels(fields)
    if fields := tiff.stk_metadata:
        return partial(tiff_vendors.stk_axis, fields), []
    if fields := tiff.metaseries_metadata:
        return partial(tiff_vendors.metaseries_axis, fields), []
    return partial(imagej.read_resolution, page), []


def _calibrated_axes(letters: str, shape: Sequence[int], measure: Measure) -> list[Axis]:
    """Return an axis for each of tifffile's `letters`, calibrated by `measure`.

    The samples of a pixel are named "s" and get no role yet: `with_plain_colours` decides that.
    """
    named = (Axis.named(_NAMES.get(x, ""), n) for x, n in zip(letters, shape, strict=True))
    return [
        Axis("s", a.size) if x == "S" else measure(x, a)
        for x, a in zip(letters, named, strict=True)
    ]


def _scene(
    path: Path,
    tiff: tifffile.TiffFile,
    numbers: Sequence[int],
    levels: list[int],
    described: ElementTree.Element | None,
) -> Scene:
    """Return one of tifffile's series as a scene, or several equal ones along a new first axis.

    `numbers` are the indices of the series, and `levels` those of the pyramid's levels, finest
    first. `described` is the OME-XML Image element, if there is one.
    """
    series = tiff.series[numbers[0]].levels[levels[0]]
    page = series.keyframe
    sizes = dict(zip(series.axes, series.shape, strict=True))
    if series.dataoffset is None and any(plane is None for plane in series.pages):
        raise InputError("it is truncated, or a file of its set is missing: it lacks planes.")
    files = dict.fromkeys(
        file_of(path, member) for member in (series.pages if series.is_multifile else [page])
    )
    record: Mapping[str, Any] | None = None
    if described is not None and (pixels := described.find("{*}Pixels")) is not None:
        measure: Measure = partial(ome_xml.read_axis, pixels)
        channels = ome_xml.read_channels(pixels)
        record = parse_record(described.findtext("{*}Description"))
        record = checked(record, ome_xml.standard_fields(pixels))
    else:
        measure, channels = _calibration(tiff, page, sizes.get("C", 1))
    items = _calibrated_axes(series.axes, series.shape, measure)
    if len(numbers) > 1:
        items.insert(0, Axis("", len(numbers)))
    if record is None:
        # Programs call any stack Z, so that role is only assumed unless its step was set.
        lacks_spacing = tiff.is_imagej and "spacing" not in (tiff.imagej_metadata or {})
        unset = (None, 1) if lacks_spacing else (None,)
        items = [replace(a, assumed=a.role == "z" and a.step in unset) for a in items]
    # A single plane may still have a time or a depth, which is kept as an omitted axis.
    lone = [measure(x, Axis.named(x.lower(), 1)) for x in "TZ" if x not in sizes]
    axes = Axes.of(items, channels, omitted=tuple(a for a in lone if a.step or a.origin))
    data, *coarser = (lazy_series(path, tiff, numbers, level) for level in levels)
    name = "" if described is None else described.get("Name", "")
    image = with_plain_colours(Image(data, axes, name, tuple(coarser)), page, series.kind)
    if described is None:
        image = imagej.calibrated(tiff.imagej_metadata or {}, image)
    return Scene(image, tuple(files), record)


def _end_of(page: Any) -> int:
    """Return the offset in the file at which a page's pixel data end."""
    return int(max(map(sum, zip(page.dataoffsets, page.databytecounts, strict=True))))


def is_cut_short(tiff: tifffile.TiffFile) -> bool:
    """Return True if the file is truncated. tifffile only logs that, and reads what it can."""
    # The link to the next plane, after the last one that was read, must be 0.
    tiff.filehandle.seek(tiff.pages.next_page_offset or 0)
    dangling = any(tiff.filehandle.read(tiff.tiff.offsetsize))
    return dangling or (not tiff.is_lsm and _end_of(tiff.pages[-1]) > tiff.filehandle.size)


def _declared_pages(tiff: tifffile.TiffFile) -> int:
    """Return the number of pages that ImageJ's or tifffile's description promises."""
    first = tiff.pages.first
    if first.shaped_description is not None and first.shaped_description.startswith("{"):
        return int(math.prod(json.loads(first.shaped_description)["shape"]) // first.size)
    fields = {} if tiff.is_ome else tiff.imagej_metadata or {}
    planes = math.prod(fields.get(name, 1) for name in ("frames", "slices"))
    planes *= fields.get("channels", 1) if first.samplesperpixel == 1 else 1
    return int(max(planes, fields.get("images", 1) // first.samplesperpixel))


def _contiguous_planes(tiff: tifffile.TiffFile) -> int:
    """Return the number of planes stored in a row under a single page, or 0 for other layouts.

    ImageJ writes its files of over 4 GB in that way.
    """
    first = tiff.pages.first
    if len(tiff.pages) > 1 or not first.is_final:
        return 0
    return min(
        max(tiff.filehandle.size - first.dataoffsets[0], 0) // first.nbytes, _declared_pages(tiff)
    )


def _claims_too_many(tiff: tifffile.TiffFile) -> bool:
    """Return True if the file's description promises more planes than the file has."""
    return _declared_pages(tiff) > max(len(tiff.pages), _contiguous_planes(tiff))


def axes_of_page(tiff: tifffile.TiffFile) -> list[Axis]:
    """Return the axes of a file's first page, with any pixel size."""
    first = tiff.pages.first
    return _calibrated_axes(first.axes, first.shape, _calibration(tiff, first, 1)[0])


def _scene_from_pages(path: Path, tiff: tifffile.TiffFile) -> Scene:
    """Return the planes that are really in a file whose description cannot be followed.

    They make one stack along an unnamed axis, except in a ScanImage file, whose settings arrange
    them. If the file is truncated, the scene is `incomplete`. It raises `InputError` for OME-TIFF,
    or if no whole plane is left.
    """
    first = tiff.pages.first
    contiguous = _contiguous_planes(tiff)
    count = len(tiff.pages)
    is_truncated = is_cut_short(tiff) or (contiguous > 0 and _claims_too_many(tiff))
    while count and _end_of(tiff.pages[count - 1]) > tiff.filehandle.size:
        count -= 1
    if not count or tiff.is_ome or tiff.pages[count - 1].shape != first.shape:
        raise InputError(_TRUNCATED)
    count = max(count, contiguous)
    numbers, leading = np.arange(count), [Axis("", count)]
    notes: tuple[str, ...] = ()
    if first.is_scanimage:
        layout = scanimage.layout_of(first, count)
        numbers, leading, notes = layout.numbers, layout.axes, layout.notes
    elif not is_truncated:
        declared = _declared_pages(tiff)
        notes = (f"Its header claims {declared} planes. Its {count} were read as one stack.",)
    if is_truncated:
        notes += (f"It is truncated. Its first {count} planes were read.",)
    axes = Axes.of([*leading, *axes_of_page(tiff)])
    image = Image(lazy_pages(path, first, numbers, contiguous > 1), axes, notes=notes)
    image = with_plain_colours(image, first, "imagej" if tiff.is_imagej else "generic")
    return Scene(
        imagej.calibrated(tiff.imagej_metadata or {}, image), (path,), incomplete=is_truncated
    )


def check(path: Path, axes: Axes) -> Slots:
    """Return where each axis is stored in an OME-TIFF, or raise `InputError` if they do not fit."""
    slots = Slots.of(axes, "TCZYXS", "OME-TIFF")
    # The format takes T, C and Z in any order, so they keep the array's.
    order = sorted(slots.places, key=lambda x: ("YXS".find(x), slots.places[x]))
    return replace(slots, places={letter: slots.places[letter] for letter in order})


def write(output: Output, image: Image, pixels: Pixels) -> None:
    """Write an uncompressed OME-TIFF, with our record as the image's description."""
    slots = pixels.slots
    root, description, described = ome_xml.describe(slots, pixels.dtype, image.name)
    description.text = json.dumps(slots.record(image.settings, ome_xml.standard_fields(described)))
    if pixels.begin(output, image):
        tifffile.imwrite(
            output.partial,
            shape=slots.shape,
            dtype=pixels.dtype,
            description=ome_xml.as_bytes(root),
            metadata=None,
            ome=False,
            bigtiff=math.prod(slots.shape) * pixels.dtype.itemsize > 2**31,
            photometric="rgb" if "S" in slots.places else "minisblack",
            **_resolution(slots),
        )
    with tifffile.TiffFile(output.partial) as tiff:
        offset = tiff.pages.first.dataoffsets[0]
    pixels.fill_raw(output, offset)
    output.finish()


def _resolution(slots: Slots) -> dict[str, Any]:
    """Return tifffile's options for the tags that give Fiji the pixel size without Bio-Formats.

    It returns {} if the size is unknown, or does not fit the tags' 32-bit fractions.
    """
    plane = [slots[letter] for letter in "XY"]
    if not all(axis.step and quantity_of(axis.unit) for axis in plane):
        return {}
    pixels_per_cm = [1 / abs(convert(axis.step or 1, axis.unit, "cm")) for axis in plane]
    fits = all(2**-31 < count < 2**32 for count in pixels_per_cm)
    return {"resolution": tuple(pixels_per_cm), "resolutionunit": "CENTIMETER"} if fits else {}
