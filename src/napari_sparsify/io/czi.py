"""Zeiss CZI files, through Zeiss's own library, which joins a mosaic's tiles."""

from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import Element, fromstring

import numpy as np

from ..core.axes import Axes, Axis, Channel
from ..core.errors import import_optional
from ..core.image import Image
from ..core.types import Array, Region
from .scenes import Scene, lazy_array, wavelength

# The format's dimensions, in the order in which they are read.
_NAMES = {"B": "batch", "V": "view", "I": "view (illumination)", "R": "view (rotation)"}
_NAMES |= {"H": "phase", "T": "t", "C": "c", "Z": "z"}
# The dtype for each pixel type. Any other is read as float32.
_TYPES = {"Gray8": "u1", "Gray16": "u2", "Bgr24": "u1", "Bgr48": "u2"}
_CHUNK_SIDE = 4096


def _open(path: Path) -> Any:
    return import_optional("pylibCZIrw.czi", "formats").CziReader(str(path))


def _read(
    scene: int | None, corner: Sequence[int], starts: Mapping[str, int], czi: Any, key: Region
) -> Array:
    """Read one tile of a plane as (y, x, samples), with grey repeated if the file has colour.

    `scene` is the scene's number, or None in a file with no scenes. `corner` is its first pixel as
    (x, y), and `starts` its first index along each dimension. `czi` is the open file. `key` has a
    slice for each of `_NAMES`, and then for y, x and the samples.
    """
    plane = {x: starts[x] + span.start for x, span in zip(_NAMES, key, strict=False)}
    rows, columns = key[len(_NAMES) : len(_NAMES) + 2]
    box = (
        corner[0] + columns.start,
        corner[1] + rows.start,
        columns.stop - columns.start,
        rows.stop - rows.start,
    )
    values: Array = czi.read(roi=box, plane=plane, scene=scene)
    return np.broadcast_to(values[..., ::-1], (*values.shape[:2], key[-1].stop))  # BGR to RGB


def _indices(czi: Any) -> dict[int | None, dict[str, set[int]]]:
    """Return the indices that are in use, by scene number and then by the dimension's letter.

    They need not start at 0. In a file with no scenes, the one scene number is None.
    """
    by_scene: dict[int | None, dict[str, set[int]]] = {}

    def note(_: int, block: Any) -> bool:
        place = block.coordinate.to_dict()
        by_letter = by_scene.setdefault(place.get("S"), {letter: set() for letter in _NAMES})
        for letter, indices in by_letter.items():
            indices.add(place.get(letter, 0))
        return True  # go on to the next subblock

    czi.enumerate_subblocks(note)
    return by_scene


def read(path: Path) -> list[Scene]:
    """Return the scenes of a CZI file, with the tiles of each mosaic joined."""
    czi = _open(path)
    try:
        root, indices = fromstring(czi.raw_metadata), _indices(czi)
        boxes = czi.scenes_bounding_rectangle_no_pyramid or {
            None: czi.total_bounding_rectangle_no_pyramid
        }
        types = {
            czi.get_channel_pixel_type(c) for by_letter in indices.values() for c in by_letter["C"]
        }
    finally:
        czi.close()
    dtype = np.result_type(*(_TYPES.get(name, "f4") for name in types))
    samples = 3 if any(name.startswith("Bgr") for name in types) else 1
    scenes = []
    for number, box in sorted(boxes.items()):
        starts = {letter: min(used) for letter, used in indices[number].items()}
        sizes = {x: max(used) - starts[x] + 1 for x, used in indices[number].items()}
        described = root.find(f".//Information/Image/Dimensions/S/Scenes/Scene[@Index='{number}']")
        items = [
            _axis(root, described, x, size) for x, size in {**sizes, "Y": box.h, "X": box.w}.items()
        ]
        channels = _channels(root)[starts["C"] : starts["C"] + sizes["C"]]
        axes = Axes.of([*items, Axis.named("rgb", samples)], channels)
        chunk = (*[1] * len(_NAMES), _CHUNK_SIDE, _CHUNK_SIDE, samples)
        data = lazy_array(
            [path],
            partial(_open, path.absolute()),
            partial(_read, number, (box.x, box.y), starts),
            axes.shape,
            chunk,
            dtype,
        )
        name = "" if described is None else described.get("Name", "")
        scenes.append(Scene(Image(data, axes, name), (path,)))
    return scenes


def _axis(root: Element, scene: Element | None, letter: str, size: int) -> Axis:
    """Return the axis for one of the format's letters, in µm or seconds where it has a step.

    `root` is the file's XML, and `scene` is the scene's element in it, if it has one.
    """
    name = _NAMES.get(letter, letter.lower())
    if letter == "T":
        times = ".//Information/Image/Dimensions/T/Positions"
        offsets = root.findtext(f"{times}/List/Offsets", "").split()
        if len(offsets) == size:
            return Axis.at(name, np.array(offsets, float), "s")
        return Axis.named(name, size, float(root.findtext(f"{times}/Interval/Increment") or 0), "s")
    if letter not in "ZYX":
        return Axis.named(name, size)
    # Steps are in metres, and the stage's positions in micrometres.
    metres = float(root.findtext(f".//Scaling/Items/Distance[@Id='{letter}']/Value") or 0)
    origin = float(root.findtext(f".//Information/Image/Dimensions/{letter}/StartPosition") or 0)
    if scene is not None:
        centre = dict(zip("XY", scene.findtext("CenterPosition", "").split(","), strict=False))
        position = scene.find("Positions/Position")
        if stage := (centre if position is None else position.attrib).get(letter):
            # The stage's position is the middle of the field. Planes are counted from its focus.
            origin = float(stage) + (origin if letter == "Z" else -(size - 1) / 2 * metres * 1e6)
    return Axis.named(name, size, float(f"{metres * 1e6:.12g}"), "µm", origin)


def _channels(root: Element) -> list[Channel]:
    """Return all the channels in the file's XML. A display's colour overrides a channel's own."""
    displayed = root.findall(".//DisplaySetting/Channels/Channel")
    channels = []
    for number, element in enumerate(
        root.findall(".//Information/Image/Dimensions/Channels/Channel")
    ):
        colours = [e.findtext("Color") for e in (*displayed[number : number + 1], element)]
        colour = next((f"#{text[-6:].upper()}" for text in colours if text), None)
        wavelengths = (
            wavelength(element.findtext(f"{x}Wavelength")) for x in ("Excitation", "Emission")
        )
        channels.append(Channel(element.get("Name", ""), colour, *wavelengths))
    return channels
