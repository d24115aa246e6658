"""Saving a result in the background."""

import warnings
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from ..core.runtime import Progress, running
from ..core.types import PathLike
from ..denoising.batch.store import denoise_to_disk
from ..denoising.result import Denoised
from ..io.atom_store import ENDING
from ..series.motion import motion_ending
from .calls import Call
from .tasks import Loop, Task

STORE_LABEL = "Write the store"
STORE_HELP = "Denoise every frame into a small store of atoms, and show that. Repeat it to resume."


def stored_types(result: Denoised) -> dict[str, str | None]:
    """Each `dtype` that is worth offering, under its label."""
    own = np.dtype(result.source.dtype)
    whole = {f"{own.name}, as the input": own.name} if own.kind in "iu" and own.itemsize < 8 else {}
    return {"Floating point": None, **whole}


def saved_parts(result: Denoised) -> dict[str, str]:
    """What there is to save of a result, under its label."""
    followed = result.moves or (result.is_computed_on_demand and result.settings.get("motion"))
    moving = {"The registered movie": "registered", "The motion": "motion"} if followed else {}
    return {"The result": "image", **moving}


def endings_for(result: Denoised, part: str) -> dict[str, str]:
    """The kinds of file that can hold a part, with the one to propose first."""
    if part == "motion":
        return {"Shifts": ".csv", "Displacement fields": ".npy"}
    images = {"OME-TIFF": ".ome.tif", "OME-Zarr": ".ome.zarr", "NIfTI": ".nii.gz"}
    if part == "registered" or result.settings["series_axis"] is None:
        return images
    atoms = {"Store of atoms": ENDING}
    return images | atoms if result.rough is None else atoms | images


def save_part(
    result: Denoised, path: PathLike, part: str = "image", dtype: str | None = None
) -> int:
    if part != "motion":
        return result.save(path, dtype=dtype, registered=part == "registered")
    motion_ending(path)
    assert result.motion is not None
    result.motion.save(path)
    return 0


def to_store(call: Call, path: PathLike) -> Call:
    """The call that does the same, straight into a store."""
    kwargs = {name: value for name, value in call.kwargs.items() if name != "reference"}
    return replace(call, function=denoise_to_disk, args=[*call.args, str(path)], kwargs=kwargs)


def saving(write: Callable[[], object], path: PathLike, loop: Loop | None) -> Task:
    """A task that gives a sentence. `write` may return a number of clipped pixels."""

    def work(report: Callable[[Progress], None]) -> str:
        with running(report), warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".* and were clipped")
            clipped = write()
        lost = isinstance(clipped, int) and clipped > 0
        return f"Saved {path}" + f". {clipped} pixels were clipped to fit the type." * lost

    return Task(work, loop, undoable=False)
