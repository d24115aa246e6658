"""Writing multiscale OME-Zarr 0.5."""

from __future__ import annotations

import itertools
import json
import math
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from ..core.axes import Axes, Channel
from ..core.errors import InputError
from ..core.figures import contrast_limits
from ..core.files import DESKTOP_FILE_PREFIXES
from ..core.image import Image
from ..core.libraries import is_dask, zarr
from ..core.output import PARTIAL, Output
from ..core.patches import boxes
from ..core.runtime import parallel_map, portion
from ..core.types import Array, Region, Shape
from ..core.units import UNITS
from .ome_zarr import MARKERS, is_store
from .pixels import Pixels
from .record import KEY, Slots

_TYPES = {"T": "time", "C": "channel", "Z": "space", "Y": "space", "X": "space"}
_COARSEST_SIDE = 128
_CHUNK_SIDE = 512
_COLOURS = (("red", "#FF0000"), ("green", "#00FF00"), ("blue", "#0000FF"), ("alpha", None))


def slots_of(axes: Axes) -> Slots:
    """Return where each axis is stored in OME-Zarr, or raise `InputError` if they do not fit."""
    return Slots.of(axes, "TCZYX", "OME-Zarr")


def require_outside_stores(target: Path) -> None:
    """Raise `InputError` if the resolved path `target` lies inside another zarr store."""
    if any(is_store(parent) for parent in target.parents):
        raise InputError(f"{target} is inside another zarr store. Choose a folder outside it.")


def _create_level(
    folder: Path, level: int, slots: Slots, shape: Shape, chunks: Shape, dtype: Any
) -> Any:
    """Create the empty zarr array for a `level` of the pyramid, where 0 is the finest."""
    return zarr.create_array(
        folder / str(level),
        shape=shape,
        chunks=chunks,
        dtype=dtype,
        dimension_names=[letter.lower() for letter in slots.places],
        overwrite=True,
    )


def _halved(block: Array) -> Array:
    """Return the mean of each 2×2 pixels in the last two axes. An odd side repeats its edge."""
    even = np.pad(
        block, [(0, 0)] * (block.ndim - 2) + [(0, n % 2) for n in block.shape[-2:]], "edge"
    )
    pairs = even.reshape(*even.shape[:-2], even.shape[-2] // 2, 2, -1, 2)
    with np.errstate(invalid="ignore"):
        mean = pairs.mean(axis=(-3, -1))
    return np.asarray(np.rint(mean) if block.dtype.kind in "iu" else mean)


def _add_level(folder: Path, level: int, slots: Slots, finer: Any) -> Any:
    """Write and return a level of the pyramid with half the resolution of `finer` in y and x."""
    shape = (*finer.shape[:-2], *(math.ceil(size / 2) for size in finer.shape[-2:]))
    chunks = (*finer.chunks[:-2], *(min(size, _CHUNK_SIDE) for size in shape[-2:]))
    coarse = _create_level(folder, level, slots, shape, chunks, finer.dtype)

    def fill(key: Region) -> None:
        doubled = (slice(2 * span.start, 2 * span.stop) for span in key[-2:])
        coarse[key] = _halved(finer[(*key[:-2], *doubled)]).astype(finer.dtype)

    for _ in parallel_map(fill, boxes(shape, chunks)):
        pass
    return coarse


def _finish(folder: Path, slots: Slots, name: str, settings: Mapping[str, Any], job: str) -> None:
    """Add the coarser levels and the metadata to a group that has its finest level.

    `name` and `settings` are the image's. `job` is a digest of the input and the settings of the
    computation that made the image, or "" if it was not computed while it was written.
    """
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
    record = slots.record(settings, metadata) | ({"job": job} if job else {})
    group.attrs.update({"ome": metadata, KEY: record})


def _omero(slots: Slots, coarsest: Any) -> dict[str, Any]:
    """Return the "omero" metadata: each channel's name, colour and contrast, or {} if unknown.

    The contrast limits are those of the middle plane of the `coarsest` level's zarr array.
    """
    channels = slots.axes.channels
    if slots["C"].role == "colour":
        channels = tuple(Channel(*pair) for pair in _COLOURS[: slots["C"].size])
    if len(channels) != slots["C"].size:
        return {}
    entries = []
    for number, channel in enumerate(channels):
        middle = [number if x == "C" else slots[x].size // 2 for x in list(slots.places)[:-2]]
        plane = coarsest[(*middle, ...)]
        low, high = contrast_limits(np.abs(plane) if np.iscomplexobj(plane) else plane)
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


def job_of(folder: Path) -> str | None:
    """Return the digest of the input and settings that a finished store was computed from.

    It is None if the folder records none, or is no store.
    """
    if not (folder / "zarr.json").is_file():
        return None
    attributes = json.loads((folder / "zarr.json").read_bytes()).get("attributes", {})
    job: str | None = attributes.get(KEY, {}).get("job")
    return job


def check(path: Path, axes: Axes) -> Slots:
    """Return where each axis is stored, or raise `InputError` if no store may be written at `path`.

    The path must be outside any zarr store, and be new, empty or an earlier result of ours.
    """
    require_outside_stores(target := path.resolve())
    if target.is_file() or (target.exists() and any(target.iterdir())):
        ours = is_store(target) and KEY in zarr.open(target, mode="r").attrs
        names = [entry.name for entry in target.iterdir()] if ours else [""]
        if not all(
            name.isdigit() or name.startswith(MARKERS + DESKTOP_FILE_PREFIXES) for name in names
        ):
            raise InputError(
                f"{target} already exists, and holds more than a result. Choose a new name."
            )
    return slots_of(axes)


@dataclass(frozen=True)
class _Level:
    """The finest level's zarr array in `folder`, as a `Store` that several processes can fill."""

    folder: Path
    chunks: Shape

    def __setitem__(self, key: Region, block: Array) -> None:
        array = zarr.open_array(self.folder, mode="r+").with_config({"write_empty_chunks": True})
        array[key] = block

    def has(self, key: Region) -> bool:
        """Return True if every chunk at `key` has a file that is not empty.

        A power cut can leave a chunk empty, though the log was written after it.
        """
        spans = zip(key, self.chunks, strict=True)
        ranges = [range(span.start // side, math.ceil(span.stop / side)) for span, side in spans]
        files = (self.folder.joinpath("c", *map(str, at)) for at in itertools.product(*ranges))
        return all(file.is_file() and file.stat().st_size for file in files)

    def flush(self) -> None:
        # Each chunk's file is closed as it is written, and `has` finds any that were lost.
        pass


def write(output: Output, image: Image, pixels: Pixels) -> None:
    """Write the image as a multiscale OME-Zarr store, with our record in its attributes."""
    slots, folder = pixels.slots, output.partial
    chunks = slots.arranged(pixels.chunk)
    if pixels.work is None:
        leading = chunks[:-2] if is_dask(pixels.data) else [1] * len(chunks[:-2])
        chunks = (*leading, *(min(side, 2 * _CHUNK_SIDE) for side in chunks[-2:]))
    if pixels.begin(output, image, compressed=True):
        zarr.create_group(folder, zarr_format=3)
        _create_level(folder, 0, slots, slots.shape, chunks, pixels.dtype)
    with portion(0.97 if pixels.work else 0.8):
        pixels.fill(output, _Level(folder / "0", chunks))
    with portion(0.03 if pixels.work else 0.2, "Saving"):
        _finish(folder, slots, image.name, image.settings, pixels.job)
    for scratch in list(folder.rglob(f"*{PARTIAL}")):  # zarr leaves these when it is killed
        scratch.unlink()
    output.finish()
