"""Saving a result in the background."""

import warnings
from collections.abc import Callable

import numpy as np

from ..core.runtime import Progress, running
from ..core.types import PathLike
from ..denoising.result import Denoised
from .tasks import Loop, Task


def stored_types(result: Denoised) -> dict[str, str | None]:
    """Each `dtype` that is worth offering, under its label."""
    own = np.dtype(result.source.dtype)
    whole = {f"{own.name}, as the input": own.name} if own.kind in "iu" and own.itemsize < 8 else {}
    return {"Floating point": None, **whole}


def saving(write: Callable[[], object], path: PathLike, loop: Loop | None) -> Task:
    """A task that gives a sentence. `write` may return a number of clipped pixels."""

    def work(report: Callable[[Progress], None]) -> str:
        with running(report), warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".* and were clipped")
            clipped = write()
        lost = isinstance(clipped, int) and clipped > 0
        return f"Saved {path}" + f". {clipped} pixels were clipped to fit the type." * lost

    return Task(work, loop, undoable=False)
