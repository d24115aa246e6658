"""What a user can say about a file, and the error that asks for it."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np

from ...core.checks import choice, require_memory
from ...core.files import FileError
from ...core.types import Array, Shape

FEWER_SLICES = "Read fewer slices with slices=."


class AmbiguousFileError(FileError):
    """The file can be read in several ways. Pass `keyword` with one of `choices`."""

    def __init__(self, path: Path, question: str, keyword: str, choices: Sequence[Any]) -> None:
        listed = " or ".join(f"{keyword}={option!r}" for option in choices)
        super().__init__(f"{path.name}: {question} Pass {listed}.")
        self.question, self.keyword, self.choices = question, keyword, list(choices)


@dataclass(frozen=True)
class Options:
    """The keywords of `read_kspace`."""

    slices: int | slice | Sequence[int] | None = None
    variable: str | None = None
    coil_axis: int | Literal["auto"] | None = "auto"
    axes: Sequence[str] | None = None
    domain: str | None = None
    centre: str | None = None
    trajectory: Any = None
    trajectory_units: str | None = None
    image_shape: Sequence[int] | None = None

    def __post_init__(self) -> None:
        for name, known in (("domain", ("kspace", "image")), ("centre", ("middle", "corner"))):
            if getattr(self, name) is not None:
                choice(name, getattr(self, name), dict.fromkeys(known))

    def chosen_slices(self, count: int) -> Array:
        try:
            wanted = slice(None) if self.slices is None else self.slices
            chosen = np.arange(count)[wanted if isinstance(wanted, slice) else np.ravel(wanted)]
        except IndexError:
            chosen = np.arange(0)
        if len(chosen) == 0 or len(set(chosen.tolist())) < len(chosen):
            raise ValueError(f"slices={self.slices} must pick distinct slices among its {count}.")
        return chosen


def require_grid(shape: Shape, itemsize: int = 8) -> None:
    require_memory(2.5 * itemsize * float(np.prod(shape, dtype=float)), FEWER_SLICES)
