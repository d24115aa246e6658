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
    """`options` are those of `Operation.save`, and `noun` ends the name that is proposed.

    `endings` has the kinds of file that can hold it, with the one to propose first.
    """

    label: str
    noun: str
    endings: Mapping[str, str]
    options: Mapping[str, Any] = field(default_factory=dict)
    # The other files that are written with this one.
    beside: Callable[[Path], list[Path]] = lambda _: []
    # Whether it writes the outcome's picture, and not the result itself.
    of_picture: bool = False

    def file_name(self, name: str) -> str:
        """To propose for an image of that `name`, with no ending."""
        return f"{name} {self.noun}".strip()


def saving(write: Callable[[], object], what: str, path: Path, loop: Loop | None) -> Task:
    """A task that gives a sentence, and any warning of what could not be saved."""

    def work(report: Callable[[Progress], None]) -> str:
        with running(report), collecting_warnings() as caveats:
            write()
        return "\n".join([f"Saved {what} as {path}", *caveats])

    return Task(work, loop, undoable=False)
