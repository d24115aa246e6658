"""Leica LIF files. Each of a project's images is a scene."""

from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from ..core.axes import Axes, Axis, Channel
from ..core.errors import InputError, optional
from ..core.image import Image
from ..core.types import Array, Region
from .scenes import Scene, lazy_array, plane_chunks

# liffile's letters, with each one's unit in the file and the unit to show it in.
_AXES = {x: (x.lower(), "m", "µm") for x in "XYZ"} | {"T": ("t", "s", "s")}
_AXES |= {"λ": ("wavelength", "m", "nm"), "Λ": ("wavelength (excitation)", "m", "nm")}
_NAMES = {"C": "c", "S": "rgb", "M": "tile", "A": "view"}
_COLOURS = {"red": "#FF0000", "green": "#00FF00", "blue": "#0000FF", "gray": "#FFFFFF"}
_COLOURS |= {"cyan": "#00FFFF", "magenta": "#FF00FF", "yellow": "#FFFF00"}


def _open(path: Path) -> Any:
    return optional("liffile", "formats").LifFile(path)


def _read(number: int, file: Any, key: Region) -> Array:
    # A copy-on-write map, because liffile turns BGR to RGB in place.
    values: Array = file.images[number].asarray(mode="c", out="memmap")
    return values[key]


def read(path: Path) -> list[Scene]:
    with _open(path) as file:
        return [_scene(path, number, image) for number, image in enumerate(file.images)]


def _scene(path: Path, number: int, image: Any) -> Scene:
    items = []
    for letter, size in image.sizes.items():
        name, unit, shown = _AXES.get(letter, (_NAMES.get(letter, ""), None, None))
        known = shown is not None and letter in image.coords
        items.append(
            Axis.at(name, image.coords[letter], unit).in_unit(shown)
            if shown and known
            else Axis.named(name, size)
        )
    described = image.xml_element.findall("./Data/Image/ImageDescription/Channels/*")
    dyes = image.xml_element.findall(
        "./Data/Image/ImageDescription/Channels/*/ChannelProperty[Key='DyeName']/Value"
    )
    channels = [Channel("", _COLOURS.get(own.get("LUTName", "").lower())) for own in described]
    if len(dyes) == len(channels):
        channels = [
            replace(own, name=(dye.text or "").removeprefix("Leica/"))
            for own, dye in zip(channels, dyes, strict=True)
        ]
    axes = Axes.of(items, channels)
    if image.is_flim:
        failure = InputError(
            f"{image.name} holds raw photon arrivals. Export it as an image first."
        )
        read_part: Any = partial(_refuse, failure)
    else:
        read_part = partial(_read, number)
    chunk = plane_chunks(axes.shape, len(axes) if axes.colour else min(len(axes), 2))
    data = lazy_array(path, _open, read_part, axes.shape, chunk, image.dtype)
    return Scene(Image(data, axes, image.path), (path,), number)


def _refuse(failure: InputError, *_: object) -> Array:
    raise failure
