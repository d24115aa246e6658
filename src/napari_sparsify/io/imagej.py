"""What ImageJ's description, and a plain TIFF's resolution, say of the axes."""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np
import tifffile

from ..core.axes import Axis, Channel
from .scenes import hex_colour

# Programs write these dots an inch when they know no size.
_PLACEHOLDER_DPI = (1, 2.54, 72, 96)
_RESOLUTION_UNITS = {2: ("in", 1.0), 3: ("cm", 2.54)}


def _unescaped(unit: Any) -> str:
    return re.sub(r"\\u([0-9A-Fa-f]{4})", lambda match: chr(int(match[1], 16)), str(unit))


def _dots(page: tifffile.TiffPage, letter: str) -> float:
    return float(page.resolution["XY".index(letter)]) or 1.0


def read_axis(fields: Mapping[str, Any], page: tifffile.TiffPage, letter: str, axis: Axis) -> Axis:
    if letter == "T":
        unit = _unescaped(fields.get("tunit", "s"))
        return Axis.named(axis.name, axis.size, fields.get("finterval"), unit)
    # A unit with one dot to it and no depth is what ImageJ makes of an uncalibrated TIFF.
    placeholder = fields.get("unit") in ("inch", "cm") and _dots(page, "X") == 1
    if letter not in "ZYX" or "unit" not in fields or (placeholder and "spacing" not in fields):
        return axis
    unit = _unescaped(fields.get(f"{letter.lower()}unit", fields["unit"]))
    # ImageJ leaves out a depth of 1, whether that was measured or never set.
    step = fields.get("spacing", 0.0) if letter == "Z" else 1 / _dots(page, letter)
    origin = -fields.get(f"{letter.lower()}origin", 0.0) * step
    measured = Axis.named(axis.name, axis.size, step, unit, origin)
    return axis if measured.unit is None and step == 1 else measured


def read_resolution(page: tifffile.TiffPage, letter: str, axis: Axis) -> Axis:
    if letter not in "YX" or page.resolutionunit not in _RESOLUTION_UNITS:
        return axis
    unit, per_inch = _RESOLUTION_UNITS[page.resolutionunit]
    if np.isclose(_dots(page, "X") * per_inch, _PLACEHOLDER_DPI, rtol=0.02).any():
        return axis
    return Axis.named(axis.name, axis.size, 1 / _dots(page, letter), unit).in_unit("µm")


def read_channels(fields: Mapping[str, Any], count: int) -> list[Channel]:
    tables = np.reshape(fields.get("LUTs", []), (-1, 3, 256))
    colours = [hex_colour(*table[:, -1]) if table[:, -1].any() else None for table in tables]
    labels = fields.get("Labels", [])
    # Labels name the channels where they repeat with them. Others number the planes.
    named = isinstance(labels, list) and 1 < count <= len(labels) and len(set(labels)) == count
    return [
        Channel(str(labels[n]) if named else "", colours[n] if n < len(colours) else None)
        for n in range(count)
    ]
