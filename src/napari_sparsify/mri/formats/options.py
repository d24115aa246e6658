"""What a user can say about a raw file."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np

from ...core.checks import choice
from ...core.errors import InputError
from ...core.memory import require_memory
from ...core.types import Array, Shape
from ..scan import Scan

# The keywords that apply only to bare arrays, since other formats describe themselves.
FOR_ARRAYS = ("coil_axis", "axes", "domain", "centre")
FEWER_SLICES = "Read fewer slices with slices=."


@dataclass(frozen=True)
class ReadingOptions:
    """The keywords of `read_kspace` that the readers of the formats take, as documented there."""

    slices: int | slice | Sequence[int] | None = None
    variable: str | None = None
    coil_axis: int | Literal["auto"] | None = "auto"
    axes: Sequence[str] | None = None
    domain: str | None = None
    centre: str | None = None
    trajectory: Any = None
    trajectory_units: str | None = None
    image_shape: Sequence[int] | None = None
    encoding: int | None = None
    echoes: int | None = None

    def __post_init__(self) -> None:
        for name, known in (("domain", ("kspace", "image")), ("centre", ("middle", "corner"))):
            if getattr(self, name) is not None:
                choice(name, getattr(self, name), dict.fromkeys(known))

    def noting_unused(self, scan: Scan, names: Sequence[str]) -> Scan:
        """Return the `scan` with a note on each keyword in `names` that was given but not used.

        The caller knows that the `names` do not apply. One counts as given if it is not at its
        default.
        """
        given = [
            n for n in names if not np.array_equal(getattr(self, n), getattr(ReadingOptions, n))
        ]
        notes = (f"{name}= does not apply to this file, and was not used." for name in given)
        return replace(scan, notes=(*scan.notes, *notes)) if given else scan

    def chosen_slices(self, count: int) -> Array:
        """Return the indices that `slices` picks among a file's `count` slices: by default all."""
        try:
            wanted = slice(None) if self.slices is None else self.slices
            chosen = np.arange(count)[wanted if isinstance(wanted, slice) else np.ravel(wanted)]
        except IndexError:
            chosen = np.arange(0)
        if len(chosen) == 0 or len(set(chosen.tolist())) < len(chosen):
            raise InputError(f"slices={self.slices} must pick distinct slices among its {count}.")
        return chosen


def require_grid(shape: Shape, itemsize: int = 8) -> None:
    """Raise unless there is memory to read k-space of this `shape`, at `itemsize` bytes a value."""
    require_memory(2.5 * itemsize * float(np.prod(shape, dtype=float)), FEWER_SLICES)


def even_spacing(chosen: Array, distance: float | None) -> float | None:
    """Return the distance between the `chosen` slices of a stack whose slices are `distance` apart.

    It is None if they are unevenly spaced, or if `distance` is unknown.
    """
    gaps = set(np.abs(np.diff(chosen)).tolist()) or {1}
    return distance * gaps.pop() if distance and len(gaps) == 1 else None
