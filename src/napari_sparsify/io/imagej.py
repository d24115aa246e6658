"""Reading the calibration and channels in ImageJ's metadata, and a plain TIFF's resolution.

`fields` are always tifffile's `imagej_metadata`, and `letter` is its letter for an axis.
"""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from ..core.axes import Axis, Channel
from ..core.image import Image
from ..core.libraries import tifffile
from .scenes import hex_colour, on_every_level

# Programs write these resolutions, in dots per inch, when they know no pixel size.
_PLACEHOLDER_DPI = (1, 2.54, 72, 96)
# These are screens' and printers'. A measured size may come near one, so it must match closely.
_PRINTING_DPI = (100, 120, 144, 150, 200, 300, 600)
# For each value of the tag ResolutionUnit: the unit, and how many of it make an inch.
_RESOLUTION_UNITS = {2: ("in", 1.0), 3: ("cm", 2.54), 4: ("mm", 25.4), 5: ("µm", 25400.0)}


def _unescaped(unit: Any) -> str:
    """Return a unit with ImageJ's Unicode escapes decoded, such as that of the µ in "µm"."""
    return re.sub(r"\\u([0-9A-Fa-f]{4})", lambda match: chr(int(match[1], 16)), str(unit))


def _pixels_per_unit(page: tifffile.TiffPage, letter: str) -> float:
    """Return the page's resolution along "X" or "Y", or 1 if it is 0."""
    return float(page.resolution["XY".index(letter)]) or 1.0


def read_axis(fields: Mapping[str, Any], page: tifffile.TiffPage, letter: str, axis: Axis) -> Axis:
    """Return the axis with the step, unit and origin that ImageJ gives for its letter, if any."""
    if letter == "T":
        unit = _unescaped(fields.get("tunit", "s"))
        return Axis.named(axis.name, axis.size, fields.get("finterval"), unit)
    # ImageJ saves an uncalibrated TIFF with one pixel per inch or cm, and no spacing.
    placeholder = fields.get("unit") in ("inch", "cm") and _pixels_per_unit(page, "X") == 1
    if letter not in "ZYX" or "unit" not in fields or (placeholder and "spacing" not in fields):
        return axis
    unit = _unescaped(fields.get(f"{letter.lower()}unit", fields["unit"]))
    # ImageJ leaves out a depth of 1, whether that was measured or never set.
    step = (
        fields.get("spacing", float(axis.size > 1))
        if letter == "Z"
        else 1 / _pixels_per_unit(page, letter)
    )
    origin = -fields.get(f"{letter.lower()}origin", 0.0) * step
    measured = Axis.named(axis.name, axis.size, step, unit, origin)
    return axis if measured.unit is None and step == 1 else measured


def read_resolution(page: tifffile.TiffPage, letter: str, axis: Axis) -> Axis:
    """Return an X or Y axis with the pixel size in µm that the page's resolution tags give.

    The axis is unchanged if it is another one, or if the resolution is a placeholder or a
    printer's.
    """
    if letter not in "YX" or page.resolutionunit not in _RESOLUTION_UNITS:
        return axis
    unit, per_inch = _RESOLUTION_UNITS[page.resolutionunit]
    dpi = _pixels_per_unit(page, "X") * per_inch
    printed = np.isclose(dpi, _PRINTING_DPI, rtol=2e-4).any()
    if printed or np.isclose(dpi, _PLACEHOLDER_DPI, rtol=0.02).any():
        return axis
    return Axis.named(axis.name, axis.size, 1 / _pixels_per_unit(page, letter), unit).in_unit("µm")


def calibrated(fields: Mapping[str, Any], image: Image) -> Image:
    """Return an unsigned image with ImageJ's straight-line calibration applied, if it has one.

    ImageJ stores signed 16-bit values as unsigned ones with such a line, and those become int16
    again. Any other line gives float32.
    """
    offset, slope = fields.get("c0", 0), fields.get("c1", 1)
    # "cf" is the kind of calibration function, and 0 is a straight line.
    if fields.get("cf") != 0 or image.dtype.kind != "u" or (offset, slope) == (0, 1):
        return image
    dtype = "i2" if (offset, slope, image.dtype.itemsize) == (-32768, 1, 2) else "f4"
    return on_every_level(image, lambda data: (data * float(slope) + offset).astype(dtype))


def read_channels(fields: Mapping[str, Any], count: int) -> list[Channel]:
    """Return `count` channels, named by ImageJ's labels and coloured by its lookup tables."""
    tables = np.reshape(fields.get("LUTs", []), (-1, 3, 256))
    colours = [hex_colour(*table[:, -1]) if table[:, -1].any() else None for table in tables]
    labels = fields.get("Labels", [])
    # Labels name the channels if there is one distinct label for each. Others number the planes.
    named = isinstance(labels, list) and 1 < count <= len(labels) and len(set(labels)) == count
    return [
        Channel(str(labels[n]) if named else "", colours[n] if n < len(colours) else None)
        for n in range(count)
    ]
