"""Denoising to an OME-Zarr store, in a way that can be resumed."""

from __future__ import annotations

from typing import Any

from ..core.errors import InputError
from ..core.image import Image
from ..core.output import claimed
from ..core.runtime import ProgressOption, portion, running
from ..core.types import PathLike
from ..io import atom_store, zarr_writer
from ..io.pixels import Pixels
from .engine import engine_for
from .files import with_files_read
from .options import Options
from .reopening import saved_result
from .result import Denoised
from .saving import require_series, work_of, write_atoms
from .stack import Stack


def denoise_to_disk(
    image: Any,
    path: PathLike,
    *,
    progress: ProgressOption = None,
    workers: int | None = None,
    **settings: Any,
) -> Denoised:
    """Denoise an array of any size into a new zarr store, and return that as a lazy result.

    After a cancel, a crash or a full disk, the same call goes on where it stopped. Once the store
    is finished, the same call checks the input against it and returns it, with no denoising. It
    runs on a dask cluster if one is active; the workers must then see `path` too.

    Parameters
    ----------
    path
        A folder that does not exist yet, usually ending in ".ome.zarr"; or for a series in
        ".atoms.zarr", which makes a far smaller store of its atoms. Nothing is overwritten.
    progress, workers, **settings
        As in `denoise`, without `reference`.
    """
    stack = Stack.of(image, settings := with_files_read(settings))
    options = Options.of(stack, settings)
    as_atoms = atom_store.has_atoms_ending(path)
    slots = None if as_atoms else zarr_writer.slots_of(stack.result_axes)
    if as_atoms:
        require_series(stack)
    with running(progress, workers), claimed(path) as output:
        target = output.target
        finished_job = zarr_writer.job_of(target)
        zarr_writer.require_outside_stores(target)
        if target.exists() and finished_job is None:
            raise InputError(
                f"{target} already exists, and nothing is overwritten. Choose a new name."
            )
        with portion(0.02):
            engine = engine_for(stack, options, starts_workers=finished_job is None)
        work = work_of(engine, engine.denoised(keeps=False), keep_partial=True)
        if finished_job is None:
            settings = Denoised.of(engine, work.array).saved_settings
            image = Image(work.array, stack.result_axes, stack.name, settings=settings)
            with portion(0.98, "Denoising"):
                if slots is None:
                    write_atoms(output, engine, image, work)
                else:
                    zarr_writer.write(
                        output, image, Pixels(image.data, work.array.dtype, slots, work)
                    )
        else:
            with portion(0.98, "Checking the input"):
                # The first test is quick, and the second reads the whole input.
                if not finished_job.startswith(work.job) or finished_job != work.finished_job():
                    raise InputError(
                        f"{target} holds a run with other data or settings. Choose a new name."
                    )
        engine.release_input()
        return saved_result(engine, target)
