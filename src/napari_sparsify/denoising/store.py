"""Denoising to an OME-Zarr store, chunk by chunk, in a way that can be resumed.

Work goes to ``<name>.partial``, which has no OME metadata and takes its final name only when it
is complete. Chunks are written atomically, so each chunk that exists is finished.
"""

import hashlib
import json
import math
import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import dask.array as da
import numpy as np
import zarr

from ..core.arrays import ChannelAxis, is_lazy, output_dtype
from ..core.cluster import spread
from ..core.errors import InputError
from ..core.files import VERSION
from ..core.patches import boxes
from ..core.runtime import ProgressOption, lanes_for, portion, running
from ..core.tiff import Calibration
from ..core.types import PathLike, Region, Shape
from .api import result_of
from .fitted import Fitted
from .recipe import Recipe
from .result import Denoised
from .survey import Stack

_AXIS_TYPES = {"T": "time", "C": "channel", "Z": "space", "Y": "space", "X": "space"}
_UNITS = {
    "µm": "micrometer",
    "nm": "nanometer",
    "mm": "millimeter",
    "cm": "centimeter",
    "m": "meter",
}
_KEY = "napari-sparsify"
_PIXELS_AT_ONCE = 2**23


def denoise_to_disk(
    image: Any,
    path: PathLike,
    *,
    axis_names: str | None = None,
    unit: str = "µm",
    axes: Sequence[int] | None = None,
    channel_axis: ChannelAxis = "auto",
    rgb: bool | None = None,
    progress: ProgressOption = None,
    workers: int | None = None,
    **settings: Any,
) -> Denoised:
    """Denoise an array of any size into a new OME-Zarr store, and return that as a lazy result.

    After a cancel, a crash or a full disk, the same call goes on where it stopped. It runs on a
    dask cluster if one is active; the workers must then see `path` too.

    Parameters
    ----------
    path
        A folder that does not exist yet, usually ending in ".ome.zarr". Nothing is overwritten.
    axis_names, unit
        As in `Denoised.save`. The voxel size is the `spacing` setting.
    axes, channel_axis, rgb, progress, workers, **settings
        As in `denoise`, without `reference`.
    """
    stack = Stack.of(image, axes, channel_axis, rgb)
    recipe = Recipe.of(stack, **settings)
    target = Path(path).expanduser().resolve()
    partial = target.with_name(f"{target.name}.partial")
    calibration = Calibration.of(stack.layout, axis_names, recipe.spacing, unit)
    letters = calibration.axes.replace("S", "C")
    if "Q" in letters or len(set(letters)) < len(letters):
        raise InputError(
            f"OME-Zarr holds at most the axes T, C, Z, Y and X, not {calibration.axes}."
        )
    if any(
        (p / name).exists() for p in target.parents for name in ("zarr.json", ".zarray", ".zgroup")
    ):
        raise InputError(f"{target} is inside another zarr store. Choose a folder outside it.")
    for folder in (target, partial):
        if (
            _record(folder) is None
            and folder.exists()
            and (folder == target or _holds_files(folder))
        ):
            raise InputError(
                f"{folder} already exists, and nothing is overwritten. Choose a new name."
            )
    if target.exists() and is_lazy(stack.source):
        # Only a sample of a lazy array is compared, which cannot show that it is unchanged.
        raise InputError(
            f"{target} already holds a finished result. Open it, or choose a new name."
        )
    order = tuple(sorted(range(len(letters)), key=lambda axis: "TCZYX".index(letters[axis])))
    with running(progress, workers):
        with portion(0.02):
            fitted = Fitted.of(stack, recipe)
        record = {
            "version": VERSION,
            "settings": recipe.settings(stack),
            "job": _fingerprint(fitted, calibration),
        }
        existing = _record(target) or _record(partial)
        if existing is not None and existing["job"] != record["job"]:
            raise InputError(
                f"{target if target.exists() else partial} holds a run with other data or "
                "settings. Repeat that call to resume it, or choose a new name."
            )
        if not target.exists():
            with portion(0.98, "Denoising"):
                _fill(fitted, partial, order, letters, record)
            zarr.open_group(partial, mode="r+").attrs["ome"] = _ome(calibration, letters, order)
            partial.rename(target)
    stored = da.from_zarr(zarr.open_array(target / "0", mode="r"))
    return result_of(fitted, stored.transpose(np.argsort(order).tolist()))


def _holds_files(folder: Path) -> bool:
    """A kill can leave a folder with nothing in it but zarr's own scratch file."""
    return folder.is_file() or any(not entry.match("zarr.*.partial") for entry in folder.iterdir())


def _record(folder: Path) -> dict[str, Any] | None:
    if not (folder / "zarr.json").is_file():
        return None
    attributes = json.loads((folder / "zarr.json").read_bytes()).get("attributes", {})
    return dict(attributes[_KEY]) if _KEY in attributes else None


def _fingerprint(fitted: Fitted, calibration: Calibration) -> str:
    """Stands for the settings and the data, of which a lazy array gives a sample."""
    stack, recipe = fitted.stack, fitted.recipe
    given = recipe.noise and recipe.noise.as_lists()
    described = (
        VERSION,
        stack.layout,
        str(stack.source.dtype),
        recipe.settings(stack),
        given,
        calibration,
    )
    digest = hashlib.sha256(repr(described).encode())
    if "model" in recipe.options:
        digest.update(recipe.options["model"].matrix.tobytes())
    if is_lazy(stack.source):
        for channel in range(stack.channels):
            for block in stack.sample(stack.sample_indices(channel)[::4], 2**18):
                digest.update(block.tobytes())
    else:
        for key in boxes(stack.layout.shape, fitted.tile_shape()):
            digest.update(stack.source[key].tobytes())
    return digest.hexdigest()


@dataclass(frozen=True)
class _Writer:
    fitted: Fitted
    path: Path
    order: Shape

    def __call__(self, key: Region) -> None:
        values = self.fitted.denoise(key).transpose(self.order)
        # An all-zero chunk is written too: its file is the record that it is done.
        array = zarr.open_array(self.path, mode="r+").with_config({"write_empty_chunks": True})
        array[tuple(key[axis] for axis in self.order)] = values


def _fill(
    fitted: Fitted, partial: Path, order: Shape, letters: str, record: dict[str, Any]
) -> None:
    source, tile = fitted.stack.source, fitted.tile_shape()
    dtype, path = output_dtype(source.dtype), partial / "0"
    if _record(partial) is None:
        zarr.create_group(partial, attributes={_KEY: record}, zarr_format=3)
    if not (path / "zarr.json").exists():
        zarr.create_array(
            path,
            shape=[source.shape[axis] for axis in order],
            chunks=tuple(tile[axis] for axis in order),
            dtype=dtype,
            dimension_names=[letters[axis].lower() for axis in order],
        )

    def is_done(key: Region) -> bool:
        spans = [range(key[a].start // tile[a], math.ceil(key[a].stop / tile[a])) for a in order]
        files = (
            path.joinpath("c", *(str(span[i]) for span, i in zip(spans, place, strict=True)))
            for place in np.ndindex(*map(len, spans))
        )
        return all(file.is_file() and file.stat().st_size > 0 for file in files)

    piece = _piece_shape(fitted, tile)
    keys = [key for key in boxes(source.shape, piece) if not is_done(key)]
    needed, free = len(keys) * math.prod(piece) * dtype.itemsize, shutil.disk_usage(partial).free
    if needed > 2 * free:  # compression may gain a little, but not that much
        raise InputError(
            f"The result needs {needed / 1e9:.1f} GB, and the disk has {free / 1e9:.1f} GB free."
        )
    for _ in spread(
        _Writer(fitted, path, order), keys, at_once=lanes_for(len(keys), math.prod(tile))
    ):
        pass
    for scratch in list(partial.rglob("*.partial")):
        scratch.unlink()


def _piece_shape(fitted: Fitted, tile: Shape) -> Shape:
    """A tile, deepened along batch axes so that the input's chunks are decoded fewer times."""
    source, piece = fitted.stack.source, list(tile)
    chunks = getattr(source, "chunksize", None) or getattr(source, "chunks", None) or tile
    for axis in reversed(fitted.stack.layout.batch_axes):
        piece[axis] = max(min(chunks[axis], _PIXELS_AT_ONCE // math.prod(piece)), 1)
    return tuple(piece)


def _ome(calibration: Calibration, letters: str, order: Shape) -> dict[str, Any]:
    """OME-NGFF 0.5, with one resolution."""
    axes = [{"name": letters[axis].lower(), "type": _AXIS_TYPES[letters[axis]]} for axis in order]
    for axis in axes:
        if calibration.spacing and axis["type"] == "space":
            axis["unit"] = _UNITS.get(calibration.unit, calibration.unit)
    scale = [calibration.spacing[axis] if calibration.spacing else 1.0 for axis in order]
    level = {"path": "0", "coordinateTransformations": [{"type": "scale", "scale": scale}]}
    return {
        "version": "0.5",
        "multiscales": [{"name": "denoised", "axes": axes, "datasets": [level]}],
    }
