"""Reading OME-Zarr of versions 0.4 to 0.6, and plain zarr arrays."""

from __future__ import annotations

import re
import sys
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from ..core.axes import Axes, Axis, Channel
from ..core.axis_options import with_role
from ..core.errors import AmbiguousFileError, InputError
from ..core.image import ADAPTERS, Image
from ..core.libraries import da, zarr
from .record import KEY, checked, restored
from .scenes import Scene, wavelength

_ROLES = {"time": "series", "channel": "channel"}
# A folder with one of these files is a zarr array or group.
MARKERS = ("zarr.json", ".zarray", ".zgroup")
_NEWEST_VERSION = (0, 6)
# With these, xarray packs floats into integers.
_PACKING_ATTRIBUTES = {"scale_factor", "add_offset"}


def is_store(path: Path) -> bool:
    """Return True if the folder is a zarr array or group, of version 2 or 3."""
    return any((path / name).is_file() for name in MARKERS)


def _metadata(node: Any) -> Mapping[str, Any]:
    """Return a node's OME metadata, which version 0.5 keeps under "ome" and 0.4 at the top."""
    attributes: Mapping[str, Any] = node.attrs.asdict()
    return dict(attributes.get("ome", attributes))


def open_watched(root: Path, inside: str = "", checksums: Mapping[str, int] | None = None) -> Any:
    """Open the group or array at the path `inside` a store, read-only, through a `WatchedStore`.

    Reading then raises `FileError` if the store has changed, or if a file fails its CRC-32 in
    `checksums`.
    """
    from .watched_store import WatchedStore  # it imports zarr, which is slow

    return zarr.open(WatchedStore(root, checksums=checksums), path=inside, mode="r")


def read(path: Path) -> list[Scene]:
    """Return a scene for each multiscale image and each plain array in a zarr store."""
    return [Scene(image, (path,), record) for image, record in _images(open_watched(path), "")]


def _images(node: Any, name: str) -> Iterator[tuple[Image, Mapping[str, Any] | None]]:
    """Yield each image at or below a node, with our record of it or None.

    `node` is a zarr group or array, and `name` is its path in the store, which names the images.
    There are several in a plate, or in a file that bioformats2raw converted.
    """
    if isinstance(node, zarr.Array):
        yield _plain_array(node, name), None
    elif "multiscales" in (metadata := _metadata(node)):
        version = str(metadata.get("version", "0.4"))
        if tuple(map(int, re.findall(r"\d+", version)[:2])) > _NEWEST_VERSION:
            raise InputError(f"it is of version {version}, and only those up to 0.6 are read.")
        for scales in metadata["multiscales"]:
            yield _multiscale(node, scales, name)
    else:
        members = dict(node.members())
        # xarray keeps each axis's positions in a short array of the axis's name.
        coordinates = {k: m for k, m in members.items() if isinstance(m, zarr.Array) and m.ndim < 2}
        for key in sorted(members.keys() - coordinates.keys(), key=lambda key: (len(key), key)):
            inner = f"{name}/{key}".lstrip("/")
            if isinstance(members[key], zarr.Array):
                image = _plain_array(members[key], inner)
                items = [_positioned(axis, coordinates.get(axis.name)) for axis in image.axes]
                yield replace(image, axes=Axes.of(items)), None
            else:
                yield from _images(members[key], inner)


def _positioned(axis: Axis, coordinate: Any) -> Axis:
    """Return the axis with the positions in xarray's `coordinate` array, if that fits it."""
    if coordinate is None or coordinate.shape != (axis.size,) or coordinate.dtype.kind not in "iuf":
        return axis
    if axis.role in ("channel", "colour"):
        return axis
    # Dates are stored as, say, "seconds since 2020-01-01".
    unit = str(coordinate.attrs.get("units", "")).partition(" since ")[0]
    return Axis.at(axis.name, coordinate[:], unit)


def _plain_array(array: Any, name: str) -> Image:
    """Return an array with no OME metadata as an image, unpacked if xarray packed its floats."""
    names = getattr(array.metadata, "dimension_names", None) or array.attrs.get("_ARRAY_DIMENSIONS")
    labels = zip(names or [""] * array.ndim, array.shape, strict=True)
    data = da.from_zarr(array)
    if _PACKING_ATTRIBUTES & set(array.attrs):
        fill_value = array.metadata.fill_value if array.metadata.zarr_format == 2 else None
        missing = array.attrs.get("_FillValue", fill_value)
        if missing is not None and array.dtype.kind in "iu":
            data = da.where(data == missing, np.nan, data)
        data = data * array.attrs.get("scale_factor", 1.0) + array.attrs.get("add_offset", 0.0)
    return Image(data, Axes.of([Axis.named(n or "", size) for n, size in labels]), name)


def _transformations(scales: Mapping[str, Any]) -> tuple[list[Any], Any]:
    """Return the scales and translations of the finest level, and the axes that they lead to.

    `scales` is one entry of "multiscales". The transformations are NGFF's dictionaries, in the
    order in which they apply. Each axis is a dictionary, or in old versions only a name.
    """
    changes = scales["datasets"][0].get("coordinateTransformations", [])
    if "coordinateSystems" not in scales:
        return [*changes, *scales.get("coordinateTransformations", ())], scales.get("axes", "tczyx")
    # From 0.6 on, a level names the coordinate system that it maps to. The image's transformations
    # lead on to further systems, and are not applied.
    (change,) = changes
    systems = {system["name"]: system["axes"] for system in scales["coordinateSystems"]}
    name = change["output"] if isinstance(change["output"], str) else change["output"]["name"]
    changes = change.get("transformations", [change])
    if any(
        step["type"] != "identity" and not {"scale", "translation"} & set(step) for step in changes
    ):
        raise InputError("its version 0.6 places the pixels by more than scales and translations.")
    return changes, systems[name]


def _multiscale(
    group: Any, scales: Mapping[str, Any], name: str
) -> tuple[Image, Mapping[str, Any] | None]:
    """Return the image that one entry of "multiscales" describes, and our record of it or None."""
    data, *coarser = (da.from_zarr(group[level["path"]]) for level in scales["datasets"])
    steps, origins = np.ones(data.ndim), np.zeros(data.ndim)
    changes, described = _transformations(scales)
    for change in changes:
        scale = np.asarray(change.get("scale", 1.0))
        steps, origins = steps * scale, origins * scale + change.get("translation", 0.0)
    items = []
    for given, size, step, origin in zip(described, data.shape, steps, origins, strict=True):
        fields = {"name": given} if isinstance(given, str) else given
        known = step != 1 or "unit" in fields
        axis = Axis.named(fields["name"], size, step if known else None, fields.get("unit"), origin)
        items.append(replace(axis, role=_ROLES.get(fields.get("type", ""), axis.role)))  # type: ignore[arg-type]
    metadata = _metadata(group)
    channels = [
        Channel(
            str(entry.get("label", "")),
            f"#{entry['color'].lstrip('#')[:6].upper()}" if entry.get("color") else None,
            wavelength(entry.get("excitationWave")),
            wavelength(entry.get("emissionWave")),
        )
        for entry in metadata.get("omero", {}).get("channels", ())
    ]
    axes = Axes.of(items, channels)
    if not axes.having("y", "x"):  # the format has space last, whatever its names
        axes = with_role(with_role(axes, len(axes) - 2, "y"), len(axes) - 1, "x")
    record = checked(group.attrs.get(KEY), metadata)
    return Image(data, axes, name or scales.get("name") or "", tuple(coarser)), record


def _adapt(value: Any) -> Image | None:
    """Let `as_image` take a zarr array, or a group with one image. Return None for other values."""
    if "zarr" not in sys.modules or not isinstance(value, zarr.Array | zarr.Group):
        return None
    if type(store := value.store_path.store) is zarr.storage.LocalStore:
        value = open_watched(store.root, value.path)
    if isinstance(value, zarr.Array):
        image = _plain_array(value, "")
        return image if _PACKING_ATTRIBUTES & set(value.attrs) else replace(image, data=value)
    images = list(_images(value, ""))
    if len(images) > 1:
        names = [image.name for image, _ in images]
        question = f"it holds {len(images)} images. Open one with read_image."
        raise AmbiguousFileError(
            Path(str(value.store_path)), question, "scene", range(len(names)), names
        )
    if not images:
        raise InputError("The zarr group holds no image.")
    return restored(*images[0])


ADAPTERS.append(_adapt)
