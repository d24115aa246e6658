"""Reading and writing one image's axes and channels in OME-XML, with the schema 2016-06."""

import math
import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any
from xml.etree.ElementTree import Element, SubElement, tostring

import numpy as np

from ..core.axes import Axis, Channel
from ..core.files import VERSION
from ..core.units import convert, parse_unit
from .record import Slots
from .scenes import hex_colour, wavelength

_NAMESPACE = "http://www.openmicroscopy.org/Schemas/OME/2016-06"
_TYPES = {
    "float32": "float",
    "float64": "double",
    "complex64": "complex",
    "complex128": "double-complex",
}
# For each letter: the attribute for its step, the one for a plane's position, and the default unit.
_FIELDS = {x: (f"PhysicalSize{x}", f"Position{x}", "µm") for x in "XYZ"}
_FIELDS["T"] = ("TimeIncrement", "DeltaT", "s")
_ILLEGAL_CHARACTERS = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")


def _children(element: Element, name: str) -> list[Element]:
    return element.findall(f"{{*}}{name}")


def _measure(element: Element, name: str, unit: str | None) -> float:
    """Return an attribute's value in `unit`, which it is taken to have if it names none."""
    factor, stated_unit = parse_unit(element.get(f"{name}Unit"))
    return convert(float(element.attrib[name]) * factor, stated_unit, unit)


def read_axis(pixels: Element, letter: str, axis: Axis) -> Axis:
    """Return the axis with the step and positions that a Pixels element gives for its letter.

    `letter` is X, Y, Z or T, and for any other the axis is unchanged. The stated step holds, with
    the sign of the planes' positions. Those positions give the step if none is stated, or if time
    stamps disagree with it by over 5%.
    """
    if letter not in _FIELDS:
        return axis
    step_name, position_name, default_unit = _FIELDS[letter]
    others = [f"The{x}" for x in "ZCT" if x != letter]
    planes = {
        int(plane.get(f"The{letter}", 0)): plane
        for plane in _children(pixels, "Plane")
        if position_name in plane.attrib and not any(int(plane.get(x, 0)) for x in others)
    }
    step = float(pixels.get(step_name) or 0)
    factor, unit = parse_unit(pixels.get(f"{step_name}Unit", default_unit))
    places = [_measure(planes[index], position_name, unit) for index in sorted(planes)]
    stepped = Axis.named(axis.name, axis.size, step * factor, unit, places[0] if places else 0.0)
    if len(places) < max(axis.size, 2):
        return stepped
    measured = Axis.at(axis.name, places[: axis.size], unit)
    if not step or not measured.step:
        return stepped if step else measured
    # Micro-Manager's interval is the one that was asked for, whatever the camera could do.
    if letter == "T" and not math.isclose(measured.step, stepped.step or 0, rel_tol=0.05):
        return measured
    return replace(
        stepped,
        step=np.copysign(stepped.step or 0, measured.step).item(),
        positions=measured.positions,
    )


def read_channels(pixels: Element) -> list[Channel]:
    """Return the channels of a Pixels element, with their wavelengths in nm."""

    def channel(element: Element) -> Channel:
        # The colour is RGBA in a signed 32-bit integer. Black counts as no colour.
        packed = int(element.get("Color", 0)) % 2**32
        nanometres = (
            wavelength(name in element.attrib and _measure(element, name, "nm"))
            for name in ("ExcitationWavelength", "EmissionWavelength")
        )
        colour = hex_colour(*packed.to_bytes(4)[:3]) if packed >> 8 else None
        return Channel(element.get("Name") or element.get("Fluor") or "", colour, *nanometres)

    return list(map(channel, _children(pixels, "Channel")))


def standard_fields(pixels: Element) -> list[dict[str, str]]:
    """Return the attributes of a Pixels element, its channels and its first plane.

    Our record's axes are used only while these are unchanged.
    """
    parts = [pixels, *_children(pixels, "Channel"), *_children(pixels, "Plane")[:1]]
    return [part.attrib for part in parts]


def _add(parent: Element, name: str, attributes: Mapping[str, Any]) -> Element:
    """Add a child element, without attributes that are None or characters that XML forbids."""
    given = {key: value for key, value in attributes.items() if value is not None}
    return SubElement(
        parent, name, {k: _ILLEGAL_CHARACTERS.sub("\ufffd", str(v)) for k, v in given.items()}
    )


def _with_unit(name: str, value: float | None, unit: str | None) -> dict[str, Any]:
    """Return the attributes for a value and its unit, or {} if either is unknown."""
    return {name: value, f"{name}Unit": unit} if value is not None and unit else {}


def describe(slots: Slots, dtype: np.dtype[Any], name: str) -> tuple[Element, Element, Element]:
    """Build the OME-XML of an image with these slots, stored in consecutive pages of one TIFF.

    Returns three elements: the root, the empty Description for our record, and the Pixels.
    """
    root = Element("OME", xmlns=_NAMESPACE, Creator=f"napari-sparsify {VERSION}")
    image = _add(root, "Image", {"ID": "Image:0", "Name": name or None})
    description = SubElement(image, "Description")
    leading = [x for x in "TZC" if x not in slots.places] + [x for x in slots.places if x in "TZC"]
    samples = slots["S"].size
    attributes: dict[str, Any] = {
        "ID": "Pixels:0",
        "DimensionOrder": "XY" + "".join(reversed(leading)),
        "Type": _TYPES.get(dtype.name, dtype.name),
        "Interleaved": "true" if samples > 1 else None,
        **{f"Size{x}": slots[x].size * (samples if x == "C" else 1) for x in "XYZCT"},
    }
    units = {x: slots[x].unit or (None if x == "T" else "pixel") for x in _FIELDS}
    for letter, (step_name, _, _) in _FIELDS.items():
        step = slots[letter].step
        attributes |= _with_unit(step_name, step and abs(step), units[letter])
    pixels = _add(image, "Pixels", attributes)
    channels = slots.axes.channels
    if len(channels) != slots["C"].size:
        channels = (channels or (Channel(),))[:1] * slots["C"].size
    for number, channel in enumerate(channels):
        rgba = channel.colour and bytes.fromhex(f"{channel.colour[1:]}FF")
        attributes = {
            "ID": f"Channel:0:{number}",
            "Name": channel.name or None,
            "SamplesPerPixel": samples,
            "Color": int.from_bytes(rgba, signed=True) if rgba else None,
            **_with_unit("ExcitationWavelength", channel.excitation, "nm"),
            **_with_unit("EmissionWavelength", channel.emission, "nm"),
        }
        _add(pixels, "Channel", attributes)
    counts = [slots[letter].size for letter in leading]
    _add(pixels, "TiffData", {"IFD": 0, "PlaneCount": np.prod(counts)})
    placed = [
        x for x in _FIELDS if slots[x].origin or slots[x].positions or (slots[x].step or 0) < 0
    ]
    for index in np.ndindex(*counts) if placed else ():
        at = dict(zip(leading, index, strict=True))
        attributes = {f"The{letter}": place for letter, place in at.items()}
        for x in placed:
            attributes |= _with_unit(_FIELDS[x][1], slots[x].position(at.get(x, 0)), units[x])
        _add(pixels, "Plane", attributes)
    return root, description, pixels


def as_bytes(root: Element) -> bytes:
    """Return the document in UTF-8, with its XML declaration."""
    return b'<?xml version="1.0" encoding="UTF-8"?>' + tostring(root, "unicode").encode()
