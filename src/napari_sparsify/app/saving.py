"""The ways in which a result can be saved, and saving it in the background."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ..core.errors import collecting_warnings
from ..core.runtime import Progress, running
from ..io.atom_store import ENDING
from .tasks import Loop, Task

IMAGE_ENDINGS = {"OME-TIFF": ".ome.tif", "OME-Zarr": ".ome.zarr", "NIfTI": ".nii.gz"}
TABLE_ENDINGS = {"CSV": ".csv"}
STORE_ENDINGS = {"Store of atoms": ENDING}


@dataclass(frozen=True)
class SaveOption:
    """One way of saving a result.

    Attributes
    ----------
    label
        What the user chooses it by.
    noun
        The last word of the file name that is proposed.
    endings
        The ending of each format that can hold it, by the format's name. The first is proposed.
    options
        The keywords for `Operation.save`.
    beside
        Takes the file's path, and gives the other files that are written with it.
    of_picture
        Whether it writes the outcome's picture, and not the result itself.
    """

    label: str
    noun: str
    endings: Mapping[str, str]
    options: Mapping[str, Any] = field(default_factory=dict)
    beside: Callable[[Path], list[Path]] = lambda _: []
    of_picture: bool = False

    def file_name(self, name: str) -> str:
        """Return the file name to propose for an image of that `name`, with no ending."""
        return f"{name} {self.noun}".strip()


def saving(write: Callable[[], object], what: str, path: Path, loop: Loop | None) -> Task:
    """Start and return a task that calls `write`.

    The task's result is the text "Saved `what` as `path`", followed by any warnings about what
    could not be saved.
    """

    def work(report: Callable[[Progress], None]) -> str:
        with running(report), collecting_warnings() as caveats:
            write()
        return "\n".join([f"Saved {what} as {path}", *caveats])

    return Task(work, loop, undoable=False)
