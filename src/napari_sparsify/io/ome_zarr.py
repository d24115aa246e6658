"""OME-Zarr: versions 0.4 and 0.5 in, and multiscale 0.5 out."""

from __future__ import annotations

import math
import shutil
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from ..core.axes import Axes, Axis, Channel
from ..core.choosing import recast
from ..core.errors import AmbiguousFileError, InputError
from ..core.figures import contrast
from ..core.files import scratch_beside
from ..core.image import ADAPTERS, Image
from ..core.libraries import da, is_dask, zarr
from ..core.patches import boxes
from ..core.runtime import checkpoint, parallel_map, portion
from ..core.types import Array, Region, Shape, Source
from ..core.units import UNITS
from .pixels import Pixels
from .record import KEY, Slots, checked, restored
from .scenes import Scene, wavelength

_TYPES = {"T": "time", "C": "channel", "Z": "space", "Y": "space", "X": "space"}
_ROLES = {"time": "series", "channel": "channel"}
_MARKERS = ("zarr.json", ".zarray", ".zgroup")
_COARSEST_SIDE = 128
_CHUNK_SIDE = 512
_COLOURS = (("red", "#FF0000"), ("green", "#00FF00"), ("blue", "#0000FF"), ("alpha", None))


def is_store(path: Path) -> bool:
    return any((path / name).is_file() for name in _MARKERS)


def _metadata(node: Any) -> Mapping[str, Any]:
    """Version 0.5 keeps under "ome" what 0.4 has at the top."""
    attributes: Mapping[str, Any] = node.attrs.asdict()
    return dict(attributes.get("ome", attributes))


def read(path: Path) -> list[Scene]:
    if path.suffix == ".partial":
        raise InputError("it is an unfinished run. Repeat that call to finish it.")
    found = enumerate(_images(zarr.open(path, mode="r"), ""))
    return [Scene(image, (path,), number, record) for number, (image, record) in found]


def _images(node: Any, name: str) -> Iterator[tuple[Image, Mapping[str, Any] | None]]:
    """The images at a node or below it, as in a plate or a file that bioformats2raw converted."""
    if isinstance(node, zarr.Array):
        yield _plain_array(node, name), None
    elif "multiscales" in (metadata := _metadata(node)):
        for scales in metadata["multiscales"]:
            yield _multiscale(node, scales, name)
    else:
        members = dict(node.members())
        # xarray keeps each axis's positions in a short array of the axis's name.
        lines = {k: m for k, m in members.items() if isinstance(m, zarr.Array) and m.ndim < 2}
        for key in sorted(members.keys() - lines.keys(), key=lambda key: (len(key), key)):
            inner = f"{name}/{key}".lstrip("/")
            if isinstance(members[key], zarr.Array):
                image = _plain_array(members[key], inner)
                items = [_positioned(axis, lines.get(axis.name)) for axis in image.axes]
                yield replace(image, axes=Axes.of(items)), None
            else:
                yield from _images(members[key], inner)


def _positioned(axis: Axis, line: Any) -> Axis:
    if line is None or line.shape != (axis.size,) or line.dtype.kind not in "iuf":
        return axis
    if axis.role in ("channel", "colour"):
        return axis
    # Dates are stored as, say, "seconds since 2020-01-01".
    unit = str(line.attrs.get("units", "")).partition(" since ")[0]
    return Axis.at(axis.name, line[:], unit)


def _plain_array(array: Any, name: str) -> Image:
    names = getattr(array.metadata, "dimension_names", None) or array.attrs.get("_ARRAY_DIMENSIONS")
    labels = zip(names or [""] * array.ndim, array.shape, strict=True)
    data = da.from_zarr(array)
    if {"scale_factor", "add_offset"} & set(array.attrs):  # xarray packs floats into integers
        own = array.metadata.fill_value if array.metadata.zarr_format == 2 else None
        missing = array.attrs.get("_FillValue", own)
        if missing is not None and array.dtype.kind in "iu":
            data = da.where(data == missing, np.nan, data)
        data = data * array.attrs.get("scale_factor", 1.0) + array.attrs.get("add_offset", 0.0)
    return Image(data, Axes.of([Axis.named(n or "", size) for n, size in labels]), name)


def _multiscale(
    group: Any, scales: Mapping[str, Any], name: str
) -> tuple[Image, Mapping[str, Any] | None]:
    data, *coarser = (da.from_zarr(group[level["path"]]) for level in scales["datasets"])
    steps, origins = np.ones(data.ndim), np.zeros(data.ndim)
    for holder in (scales["datasets"][0], scales):
        for change in holder.get("coordinateTransformations", ()):
            scale = np.asarray(change.get("scale", 1.0))
            steps, origins = steps * scale, origins * scale + change.get("translation", 0.0)
    items = []
    for given, size, step, origin in zip(
        scales.get("axes", "tczyx"), data.shape, steps, origins, strict=True
    ):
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
        axes = recast(recast(axes, len(axes) - 2, "y"), len(axes) - 1, "x")
    record = checked(group.attrs.get(KEY), metadata)
    return Image(data, axes, name or scales.get("name") or "", tuple(coarser)), record


def _adapt(value: Any) -> Image | None:
    if isinstance(value, zarr.Array):
        return replace(_plain_array(value, ""), data=value)
    if not isinstance(value, zarr.Group):
        return None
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


def slots_of(axes: Axes) -> Slots:
    return Slots.of(axes, "TCZYX", "OME-Zarr")


def require_own_place(target: Path) -> None:
    if any(is_store(parent) for parent in target.parents):
        raise InputError(f"{target} is inside another zarr store. Choose a folder outside it.")


def is_read_from(source: Source, path: Path) -> bool:
    """Whether a lazy array gets its pixels from the store at `path`."""
    arrays = [source]
    if is_dask(source):
        arrays = [source.dask[name] for name in source.dask.layers if name.startswith("original-")]
    stores = (own.store_path for own in arrays if isinstance(own, zarr.Array))
    folders = (Path(own.store.root, own.path) for own in stores if hasattr(own.store, "root"))
    return any(folder.resolve().is_relative_to(path.resolve()) for folder in folders)


def create_level(
    folder: Path, level: int, slots: Slots, shape: Shape, chunks: Shape, dtype: Any
) -> Any:
    return zarr.create_array(
        folder / str(level),
        shape=shape,
        chunks=chunks,
        dtype=dtype,
        dimension_names=[letter.lower() for letter in slots.places],
        overwrite=True,
    )


def _halved(block: Array) -> Array:
    """The mean of each 2×2 pixels."""
    even = np.pad(
        block, [(0, 0)] * (block.ndim - 2) + [(0, n % 2) for n in block.shape[-2:]], "edge"
    )
    pairs = even.reshape(*even.shape[:-2], even.shape[-2] // 2, 2, -1, 2)
    with np.errstate(invalid="ignore"):
        mean = pairs.mean(axis=(-3, -1))
    return np.asarray(np.rint(mean) if block.dtype.kind in "iu" else mean)


def _add_level(folder: Path, level: int, slots: Slots, finer: Any) -> Any:
    shape = (*finer.shape[:-2], *(math.ceil(size / 2) for size in finer.shape[-2:]))
    chunks = (*finer.chunks[:-2], *(min(size, _CHUNK_SIDE) for size in shape[-2:]))
    coarse = create_level(folder, level, slots, shape, chunks, finer.dtype)

    def fill(key: Region) -> None:
        doubled = (slice(2 * span.start, 2 * span.stop) for span in key[-2:])
        coarse[key] = _halved(finer[(*key[:-2], *doubled)]).astype(finer.dtype)

    for _ in parallel_map(fill, boxes(shape, chunks)):
        pass
    return coarse


def finish(folder: Path, slots: Slots, name: str, settings: Mapping[str, Any]) -> None:
    """Make an image of a group that has its finest level: add the others, and the metadata."""
    levels = [zarr.open_array(folder / "0", mode="r")]
    while max(levels[-1].shape[-2:]) > _COARSEST_SIDE and min(levels[-1].shape[-2:]) > 2:
        with portion(0.75 / 4 ** (len(levels) - 1)):
            levels.append(_add_level(folder, len(levels), slots, levels[-1]))
    axes = [{"name": letter.lower(), "type": _TYPES[letter]} for letter in slots.places]
    for entry, letter in zip(axes, slots.places, strict=True):
        if (unit := slots[letter].unit) in UNITS and slots[letter].step:
            entry["unit"] = UNITS[unit].name
    steps = np.array([abs(slots[letter].step or 1.0) for letter in slots.places])
    origins = np.array([slots[letter].origin for letter in slots.places])
    datasets = []
    for level in range(len(levels)):
        scale = steps * [*[1] * (len(steps) - 2), 2**level, 2**level]
        # A coarse pixel lies in the middle of those that it averages.
        shift = origins + (scale - steps) / 2
        changes = [
            {"type": "scale", "scale": scale.tolist()},
            {"type": "translation", "translation": shift.tolist()},
        ]
        datasets.append({"path": str(level), "coordinateTransformations": changes})
    scales = {"name": name or "image", "axes": axes, "datasets": datasets, "type": "mean"}
    metadata = {"version": "0.5", "multiscales": [scales], **_omero(slots, levels[-1])}
    group = zarr.open_group(folder, mode="r+")
    record = {**group.attrs.asdict().get(KEY, {}), **slots.record(settings, metadata)}  # type: ignore[dict-item]
    group.attrs.update({"ome": metadata, KEY: record})


def _omero(slots: Slots, coarsest: Any) -> dict[str, Any]:
    channels = slots.axes.channels
    if slots["C"].role == "colour":
        channels = tuple(Channel(*pair) for pair in _COLOURS[: slots["C"].size])
    if len(channels) != slots["C"].size:
        return {}
    entries = []
    for number, channel in enumerate(channels):
        middle = [number if x == "C" else slots[x].size // 2 for x in list(slots.places)[:-2]]
        plane = coarsest[(*middle, ...)]
        low, high = contrast(np.abs(plane) if np.iscomplexobj(plane) else plane)
        entry = {
            "label": channel.name,
            "color": (channel.colour or "#FFFFFF")[1:],
            "active": True,
            "window": {"min": low, "max": high, "start": low, "end": high},
            "excitationWave": channel.excitation,
            "emissionWave": channel.emission,
        }
        entries.append({key: value for key, value in entry.items() if value is not None})
    return {"omero": {"channels": entries}}


def _holds_only_our_result(path: Path) -> bool:
    own = is_store(path) and KEY in zarr.open(path, mode="r").attrs
    return own and all(entry.name.isdigit() or entry.name in _MARKERS for entry in path.iterdir())


def write(path: Path, image: Image, pixels: Pixels) -> None:
    slots, target = slots_of(image.axes), path.resolve()
    require_own_place(target)
    if target.exists() and not _holds_only_our_result(target):
        raise InputError(f"{path} already exists, and holds more than a result. Choose a new name.")
    scratch, replaced = scratch_beside(target), scratch_beside(target)
    try:
        zarr.create_group(scratch, zarr_format=3)
        blocks = slots.arranged(pixels.block_shape)
        leading = blocks[:-2] if is_dask(pixels.data) else [1] * len(blocks[:-2])
        chunks = (*leading, *(min(side, 2 * _CHUNK_SIDE) for side in blocks[-2:]))
        finest = create_level(scratch, 0, slots, slots.shape, chunks, pixels.dtype)
        with portion(0.8):
            for key, block in pixels.blocks(slots):
                finest[key] = block
        with portion(0.2):
            finish(scratch, slots, image.name, image.settings)
        checkpoint()
        if target.exists():
            target.rename(replaced)
        scratch.rename(target)
        shutil.rmtree(replaced, ignore_errors=True)
    finally:
        shutil.rmtree(scratch, ignore_errors=True)
