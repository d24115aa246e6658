"""Leica LIF files. Each of a project's images is a scene."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from ..core.axes import Axes, Axis, Channel
from ..core.errors import InputError, import_optional
from ..core.image import Image
from ..core.types import Array, Region
from .scenes import Scene, lazy_array, plane_chunks, refused

# For liffile's letters: the axis's name, its DimID in the file, and the unit to show it in.
_AXES = {x: (x.lower(), str(n), "µm") for n, x in enumerate("XYZ", 1)} | {"T": ("t", "4", "s")}
_AXES |= {"λ": ("wavelength", "5", "nm"), "Λ": ("wavelength (excitation)", "9", "nm")}
_NAMES = {"C": "c", "S": "rgb", "M": "tile", "A": "view"}
_COLOURS = {"red": "#FF0000", "green": "#00FF00", "blue": "#0000FF", "gray": "#FFFFFF"}
_COLOURS |= {"cyan": "#00FFFF", "magenta": "#FF00FF", "yellow": "#FFFF00"}


def _open(path: Path) -> Any:
    return import_optional("liffile", "formats").LifFile(path)


def _images(file: Any) -> list[Any]:
    """Return all the file's images, in the file's order.

    Of images that share a name, liffile lists only one, and which one varies.
    """
    listed = {image.xml_element: image for image in file.images}
    return [
        listed[element]
        if element in listed
        else import_optional("liffile", "formats").LifImage(file, element, element.get("Name", ""))
        for element in file.xml_element.iter("Element")
        if element in listed or element.find("./Data/Image") is not None
    ]


def _open_image(number: int, path: Path) -> Any:
    return _OpenImage(file := _open(path), _images(file)[number])


@dataclass
class _OpenImage:
    """One image of an open file, which serves as the handle of a `lazy_array`."""

    file: Any
    image: Any

    def read(self, key: Region) -> Array:
        # The map is copy-on-write, because liffile turns BGR to RGB in place.
        values: Array = self.image.asarray(mode="c", out="memmap")
        return values[key]

    def close(self) -> None:
        self.file.close()


def read(path: Path) -> list[Scene]:
    """Return a scene for each image of a LIF file. One that cannot be read is a refused scene."""
    scenes = []
    with _open(path) as file:
        for number, image in enumerate(_images(file)):
            try:
                scenes.append(_scene(path, number, image))
            except ValueError as error:
                scenes.append(refused(image.path, (path,), str(error)))
    return scenes


def _scene(path: Path, number: int, image: Any) -> Scene:
    """Return liffile's `image` as scene `number`, or raise `InputError` if it is no picture."""
    if image.is_flim:
        raise InputError("it holds raw photon arrivals. Export it as an image first.")
    if len(image.sizes) < 2:
        raise InputError("it holds a line or a point, which is no image.")
    layout = image.xml_element.find("./Data/Image/ImageDescription")
    units = {
        element.get("DimID"): element.get("Unit") for element in layout.iterfind("Dimensions/*")
    }
    items = []
    for letter, size in image.sizes.items():
        name, dimension, shown = _AXES.get(letter, (_NAMES.get(letter, ""), "", ""))
        # Without a unit, the length only counts the pixels.
        known = units.get(dimension) and letter in image.coords
        items.append(
            Axis.at(name, image.coords[letter], units[dimension]).in_unit(shown)
            if known
            else Axis.named(name, size)
        )
    # The channels are stored in the order of their byte offsets, not of their descriptions.
    described = sorted(
        layout.iterfind("Channels/*"), key=lambda element: int(element.get("BytesInc", 0))
    )
    channels = [
        Channel(
            channel.findtext("ChannelProperty[Key='DyeName']/Value", "").removeprefix("Leica/"),
            _COLOURS.get(channel.get("LUTName", "").lower()),
        )
        for channel in described
    ]
    axes = Axes.of(items, channels)
    chunk = plane_chunks(axes.shape, len(axes) if axes.colour else 2)
    opener = partial(_open_image, number, path.absolute())
    data = lazy_array([path], opener, _OpenImage.read, axes.shape, chunk, image.dtype)
    return Scene(Image(data, axes, image.path), (path,))
