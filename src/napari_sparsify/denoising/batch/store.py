"""Denoising to an OME-Zarr store, in a way that can be resumed."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from ...core.arrays import is_lazy
from ...core.errors import InputError
from ...core.image import Image
from ...core.libraries import da
from ...core.output import claimed
from ...core.runtime import ProgressOption, portion, running
from ...core.types import PathLike
from ...io import ome_zarr, zarr_writer
from ...io.pixels import Pixels
from ...io.record import in_recorded_order
from ..api import result_of
from ..options import Options
from ..pieces import Pieces
from ..planner import Planner
from ..result import Denoised
from ..stack import Stack
from ..tiles import Tiles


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
    options, slots = Options.of(stack, settings), zarr_writer.slots_of(stack.result_axes)
    with running(progress, workers), claimed(path) as output:
        target, finished = output.target, zarr_writer.job_of(output.target)
        zarr_writer.require_own_place(target)
        # Only a sample of a lazy array is compared, which cannot show that it is unchanged.
        if target.exists() and (finished is None or is_lazy(stack.source)):
            held = "already exists" if finished is None else "already holds a finished result"
            raise InputError(f"{target} {held}, and nothing is overwritten. Choose a new name.")
        with portion(0.02):
            tiles = Tiles(stack, Planner(stack, options))
        work = Pieces(tiles, tiles.shape(), precious=True)
        if finished is None:
            lazy = da.empty(stack.axes.shape, dtype=tiles.dtype, chunks=-1)
            saved = result_of(tiles, lazy).saved_settings
            with portion(0.98, "Denoising"):
                described = Image(lazy, stack.result_axes, stack.name, settings=saved)
                zarr_writer.write(output, described, Pixels(lazy, tiles.dtype, slots, work))
        elif finished != work.job:
            raise InputError(
                f"{target} holds a run with other data or settings. Choose a new name."
            )
    group = ome_zarr.open_watched(target)
    finest, *coarser = (
        in_recorded_order(da.from_zarr(group[level]), stack.result_axes, slots.order)
        for level in sorted(group.array_keys(), key=int)
    )
    return replace(result_of(tiles, finest), coarser=tuple(coarser))
