"""Denoising to an OME-Zarr store, chunk by chunk, in a way that can be resumed.

Work goes to ``<name>.partial``, which has no OME metadata and takes its final name only when it
is complete. Each finished piece leaves a digest of the input that it was made from, so that a
piece is made again if that has changed.
"""

from __future__ import annotations

import hashlib
import itertools
import json
import math
import shutil
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from ...core.arrays import is_lazy, read
from ...core.cluster import spread
from ...core.errors import InputError
from ...core.files import VERSION
from ...core.libraries import da, zarr
from ...core.patches import boxes
from ...core.runtime import ProgressOption, lanes_for, portion, running
from ...core.types import PathLike, Region, Shape
from ...io import ome_zarr
from ...io.record import KEY, Slots, in_recorded_order
from ..api import result_of
from ..options import Options
from ..planner import Planner
from ..result import Denoised
from ..stack import Stack
from ..tiles import Tiles
from ..windows import GRID

_PIXELS_AT_ONCE = 2**23
_SERIES_PIXELS_AT_ONCE = 3 * 2**23
_DIGESTS = "inputs"


def denoise_to_disk(
    image: Any,
    path: PathLike,
    *,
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
    progress, workers, **settings
        As in `denoise`, without `reference`.
    """
    stack = Stack.of(image, settings)
    options, slots = Options.of(stack, settings), ome_zarr.slots_of(stack.result_axes)
    target = Path(path).expanduser().resolve()
    partial = target.with_name(f"{target.name}.partial")
    ome_zarr.require_own_place(target)
    for folder in (target, partial):
        if _job(folder) is None and folder.exists() and (folder == target or _holds_files(folder)):
            raise InputError(
                f"{folder} already exists, and nothing is overwritten. Choose a new name."
            )
    if target.exists() and is_lazy(stack.source):
        # Only a sample of a lazy array is compared, which cannot show that it is unchanged.
        raise InputError(
            f"{target} already holds a finished result. Open it, or choose a new name."
        )
    with running(progress, workers):
        with portion(0.02):
            tiles = Tiles(stack, Planner(stack, options))
        job = _fingerprint(tiles)
        if (_job(target) or _job(partial) or job) != job:
            raise InputError(
                f"{target if target.exists() else partial} holds a run with other data or "
                "settings. Repeat that call to resume it, or choose a new name."
            )
        if not target.exists():
            if _job(partial) is None:
                zarr.create_group(partial, attributes={KEY: {"job": job}}, zarr_format=3)
            with portion(0.95, "Denoising"):
                _fill(tiles, partial, slots)
            with portion(0.03, "Saving"):
                ome_zarr.finish(partial, slots, stack.name, result_of(tiles, None).saved_settings)
            shutil.rmtree(partial / _DIGESTS)
            partial.rename(target)
    group = zarr.open_group(target, mode="r")
    finest, *coarser = (
        in_recorded_order(da.from_zarr(group[level]), stack.result_axes, slots.order)
        for level in sorted(group.array_keys(), key=int)
    )
    return replace(result_of(tiles, finest), coarser=tuple(coarser))


def _holds_files(folder: Path) -> bool:
    """A kill can leave a folder with nothing in it but zarr's own scratch file."""
    return folder.is_file() or any(not entry.match("zarr.*.partial") for entry in folder.iterdir())


def _job(folder: Path) -> str | None:
    if not (folder / "zarr.json").is_file():
        return None
    attributes = json.loads((folder / "zarr.json").read_bytes()).get("attributes", {})
    job: str | None = attributes.get(KEY, {}).get("job")
    return job


def _fingerprint(tiles: Tiles) -> str:
    """Stands for the settings, and for the data: of a lazy array, the sample that is fitted to."""
    stack, options = tiles.stack, tiles.planner.options
    given = options.noise and options.noise.as_lists()
    described = [VERSION, stack.axes.as_plain(), str(stack.source.dtype), given]
    digest = hashlib.sha256(repr([*described, stack.settings(), options.settings()]).encode())
    if "model" in options.own:
        digest.update(options.own["model"].matrix.tobytes())
    for source in (own for own in (stack.source, options.sigma_map) if own is not None):
        if is_lazy(source):
            for channel in range(stack.channels):
                for block in replace(stack, source=source).sample(stack.sample_indices(channel)):
                    digest.update(block.tobytes())
        else:
            for key in boxes(stack.axes.shape, _chunk_shape(tiles)):
                digest.update(source[key].tobytes())
    return digest.hexdigest()


@dataclass(frozen=True)
class _Writer:
    tiles: Tiles
    folder: Path
    slots: Slots

    def digest_file(self, key: Region) -> Path:
        return self.folder / _DIGESTS / ".".join(str(span.start) for span in key)

    def is_written(self, key: Region) -> bool:
        """A power cut can leave a chunk empty, though its digest was written after it."""
        spans = zip(
            self.slots.stored_key(key), self.slots.arranged(_chunk_shape(self.tiles)), strict=True
        )
        ranges = [range(span.start // side, math.ceil(span.stop / side)) for span, side in spans]
        chunks = (
            self.folder.joinpath("0", "c", *map(str, at)) for at in itertools.product(*ranges)
        )
        return all(
            file.is_file() and file.stat().st_size for file in (self.digest_file(key), *chunks)
        )

    def __call__(self, key: Region) -> None:
        file = self.digest_file(key)
        if not self.is_written(key) or file.read_text() != self.digest(key):
            file.unlink(missing_ok=True)
            file.write_text(self.write(key))

    def digest(self, key: Region) -> str:
        hashed = hashlib.sha256()
        for part in self.tiles.reads(key):
            hashed.update(read(self.tiles.stack.source, part).tobytes())
        return hashed.hexdigest()

    def write(self, key: Region) -> str:
        """Returns the digest. One window of a series is held at a time, however long that is."""
        hashed = hashlib.sha256()

        def fetch(part: Region) -> Stack:
            stack = self.tiles.stack.cached()
            hashed.update(stack.source[part].tobytes())
            return stack

        array = zarr.open_array(self.folder / "0", mode="r+").with_config(
            {"write_empty_chunks": True}
        )
        for part, values in self.tiles.in_runs(key, fetch):
            array[self.slots.stored_key(part)] = self.slots.stored(values)
        return hashed.hexdigest()


def _fill(tiles: Tiles, partial: Path, slots: Slots) -> None:
    source, tile = tiles.stack.source, _chunk_shape(tiles)
    dtype, writer = tiles.dtype, _Writer(tiles, partial, slots)
    if not (partial / "0" / "zarr.json").exists():
        ome_zarr.create_level(partial, 0, slots, slots.shape, slots.arranged(tile), dtype)
    (partial / _DIGESTS).mkdir(exist_ok=True)
    piece = _piece_shape(tiles.stack, tile)
    keys = list(boxes(source.shape, piece))
    needed = sum(not writer.is_written(key) for key in keys) * math.prod(piece) * dtype.itemsize
    # Compression may gain a little, but not that much.
    if needed > 2 * (free := shutil.disk_usage(partial).free):
        raise InputError(
            f"The result needs {needed / 1e9:.1f} GB, and the disk has {free / 1e9:.1f} GB free."
        )
    for _ in spread(writer, keys, at_once=lanes_for(len(keys), math.prod(tiles.shape()))):
        pass
    for scratch in list(partial.rglob("*.partial")):
        scratch.unlink()


def _chunk_shape(tiles: Tiles) -> Shape:
    """A tile; of a series, a few frames of one, so that looking at a frame reads little else."""
    return tuple(
        min(n, GRID) if axis == tiles.stack.series else n for axis, n in enumerate(tiles.shape())
    )


def _piece_shape(stack: Stack, tile: Shape) -> Shape:
    """A tile, deepened along batch axes so that the input's chunks are decoded fewer times."""
    source, piece = stack.source, list(tile)
    chunks = getattr(source, "chunksize", None) or getattr(source, "chunks", None) or tile
    if stack.series is not None:
        # The windows at a piece's ends are filtered twice, so it holds many.
        frames = source.shape[stack.series]
        runs = math.ceil(frames * math.prod(tile) / tile[stack.series] / _SERIES_PIXELS_AT_ONCE)
        piece[stack.series] = math.ceil(frames / runs / GRID) * GRID
    for axis in reversed(stack.axes.batch_axes):
        piece[axis] = max(min(chunks[axis], _PIXELS_AT_ONCE // math.prod(piece)), 1)
    return tuple(piece)
