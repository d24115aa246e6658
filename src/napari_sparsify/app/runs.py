"""The runs that are kept, and the table of all that have been made."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from ..core.arrays import is_lazy
from ..core.axes import Axes
from ..core.errors import InputError
from ..core.files import append_csv
from ..core.output import replacing
from ..core.runtime import Progress, running
from ..core.types import PathLike
from ..regions.table import Measurement, require_csv
from .calls import Call
from .details import Detail
from .inputs import FileInput
from .operation import Operation
from .outcomes import Outcome
from .registry import details_of, summary_of, tool_for
from .subjects import Subject
from .tasks import Loop, Task

_SCORES = ("psnr", "ssim", "nmse", "hfen")


@dataclass(eq=False)
class Run:
    """A result, and all that has been worked out from it since. In napari it also has layers.

    A *detail* is something to show beside the result, such as its residual, and its *role* is its
    key in the tool's `details`.

    Attributes
    ----------
    call, seconds
        The call that gave the result, and the time that it took. A result that the user has made
        in code has neither.
    given
        The subject as which such a result came, if any.
    number
        Its place among the workbench's runs, counted from 1.
    details
        The values of the details that are ready, by role.
    measured
        The `Regions` that were last measured, and their measurement.
    calibration
        The keywords for the result's `calibrated` that the user has typed.
    """

    outcome: Outcome
    call: Call | None = None
    seconds: float | None = None
    given: Subject | None = None
    number: int = 0
    details: dict[str, Any] = field(default_factory=dict)
    measured: tuple[object, Measurement] | None = None
    calibration: Mapping[str, Any] = field(default_factory=dict)
    # The result's axes with that calibration.
    _axes: Axes | None = None

    @property
    def result(self) -> Any:
        return self.outcome.result

    @property
    def tool(self) -> Operation:
        return tool_for(self.result)

    @property
    def distinction(self) -> str:
        """A few words on the settings that set it apart from other runs on its input."""
        return self.call.distinction if self.call else ""

    @property
    def name(self) -> str:
        """Its number, kind and `distinction`, such as "2: denoised, strength 1.5"."""
        kind = f"{getattr(self.result, 'kind', '')} {self.tool.noun}".strip()
        given = self.call and self.call.first
        kind += f" of {given.run}" if isinstance(given, Subject) and given.run else ""
        return ", ".join(filter(None, [f"{self.number}: {kind}", self.distinction]))

    @property
    def title(self) -> str:
        """Its name for a list of runs. The `distinction` comes first, as a box cuts off the end."""
        name = self.name.removeprefix(f"{self.number}: ").removesuffix(f", {self.distinction}")
        return f"{self.number}: " + (f"{self.distinction} ({name})" if self.distinction else name)

    @property
    def image_name(self) -> str:
        """The name of the image that it was made from, for proposing a file's name; or ""."""
        given = self.given if self.call is None else self.call.first
        return str(getattr(self.result, "name", "") or Path(getattr(given, "name", "")).stem)

    @property
    def axes(self) -> Axes:
        """The axes of its picture, with its `calibration` applied."""
        return self._axes or self.outcome.pictured.axes

    def calibrate(self, **changed: Any) -> None:
        """Change the `calibration`, with keywords of the result's `calibrated`.

        A value of None removes that keyword. A bad value raises an error and changes nothing.
        """
        given = {k: v for k, v in {**self.calibration, **changed}.items() if v is not None}
        self._axes, self.calibration = self.result.calibrated(**given).axes, given

    @property
    def sparsity(self) -> int:
        """For a model, the number of coefficients per patch from which its image is rebuilt."""
        return int(self.outcome.sparsity or self.result.sparsity)

    @property
    def as_input(self) -> Any:
        """The argument that stands for its result in another call."""
        return self.subject

    @property
    def can_be_repeated(self) -> bool:
        """Whether its call can be made again with other settings.

        Only a tool's main function can: a store is never overwritten, and other functions may take
        other keywords.
        """
        return self.call is not None and self.call.function is self.tool.function

    @property
    def summary(self) -> str:
        """The text that tells the user about its result."""
        return summary_of(self.outcome, self.seconds, with_offers=self.can_be_repeated)

    @property
    def offered(self) -> dict[str, Detail]:
        """The details that can be shown of it, by role, whether or not they are ready."""
        return details_of(self.outcome)

    @cached_property
    def subject(self) -> Subject:
        """Its result as a `Subject`, to be the input of the next tool."""
        call = self.call
        if call is None:
            assert self.given is not None
            return self.given
        return Subject(self.result, self.name, lambda: call.code, run=self.number)

    @property
    def code(self) -> str:
        """Python code that repeats the run and assigns it to ``result``.

        In a subclass it may be "", for a result whose code is not known.
        """
        return f"result = {self.subject.code}{self._later_code(self.call)}"

    def _later_code(self, call: Call | None) -> str:
        """Return the lines of code for what the user has changed since the run.

        Each begins with a newline. The last is a warning comment if an input has been edited.
        """
        code = self._code_of_rebuilt(call)
        if self.calibration:
            given = ", ".join(f"{name}={value!r}" for name, value in self.calibration.items())
            code += f"\nresult = result.calibrated({given})"
        if call is not None and self._was_edited(call):
            code += (
                "\n# An input has been edited or deleted since, so this does not repeat the run."
            )
        return code

    def _was_edited(self, call: Call) -> bool:
        """Return whether the call's one in-memory input now differs from the result's source.

        It copies and compares the whole array. It is False where that cannot be told: for a file, a
        lazy array, several inputs or another dtype.
        """
        before = getattr(self.outcome.pictured, "source", None)
        inputs = call.sources
        if (
            before is None
            or is_lazy(before)
            or len(inputs) != 1
            or isinstance(inputs[0], FileInput)
        ):
            return False
        now = inputs[0].image()().data
        return now.dtype == before.dtype and not np.array_equal(now, before, equal_nan=True)

    def _code_of_rebuilt(self, call: Call | None) -> str:
        """Return the line that rebuilds a model's image, if the user has changed its sparsity."""
        sparsity = self.outcome.sparsity
        if call is None or sparsity in (None, getattr(self.result, "sparsity", None)):
            return ""
        return f"\nrebuilt = result.approximate({self._image_code(call)}, sparsity={sparsity})"

    def _image_code(self, call: Call) -> str:
        """Return the code for the image that the call worked on."""
        return call.sources[0].code

    @property
    def folder(self) -> Path | None:
        """The folder of its input, for dialogs to start in. Only a subclass knows it."""
        return None

    def to_save(self) -> Callable[[], Any]:
        """Return a function that gives the result with its present calibration, on any thread."""
        result, calibration = self.result, self.calibration
        return lambda: result.calibrated(**calibration) if calibration else result

    def discard(self) -> None:
        """Remove whatever shows it, such as its layers. A plain run has none."""

    def is_rival(self, other: Run) -> bool:
        """Return whether the two runs can be compared: one tool has given images of one shape."""
        images = [getattr(run.outcome.pictured, "image", None) for run in (self, other)]
        shapes = {getattr(image, "shape", None) for image in images}
        return self.tool is other.tool and len(shapes) == 1 and None not in shapes

    def preparing(self, roles: Sequence[str], loop: Loop | None) -> Task:
        """Start and return a task that computes the details with these `roles` into `details`."""
        outcome, details = self.outcome, self.details

        def work(report: Callable[[Progress], None]) -> None:
            with running(report):
                for role in set(roles) - set(details):
                    details[role] = details_of(outcome)[role].ready(outcome.pictured)

        return Task(work, loop)

    def changing_to(self, outcome: Outcome) -> Callable[[], None]:
        """Prepare a change to another `outcome`, and return the function that makes the change.

        This computes the run's details again, and may run on any thread. The returned function is
        quick, and is for the event loop's thread.
        """
        offered = details_of(outcome)
        details = {role: offered[role].ready(outcome.pictured) for role in list(self.details)}

        def change() -> None:
            self.outcome, self.details = outcome, details

        return change

    def row(self, call: Call | None) -> dict[str, Any]:
        """Return its row in the table of runs, with the `call` as code. Unknown values are ""."""
        outcome = self.outcome
        scan = getattr(self.result, "scan", None)
        metrics = outcome.metrics or {}
        structure = outcome.structure
        return {
            "run": self.name,
            "job": "" if call is None else call.function_code.removeprefix("nsp."),
            "method": outcome.settings.get("method", ""),
            "seconds": "" if self.seconds is None else round(self.seconds, 2),
            **{name: round(metrics[name], 4) if name in metrics else "" for name in _SCORES},
            "atoms per patch": "" if outcome.rebuilt is None else self.sparsity,
            "energy left out": round(metrics["left out"], 4) if "left out" in metrics else "",
            "acceleration": round(scan.acceleration, 2) if scan and scan.trajectory is None else "",
            "estimated gain": "" if outcome.gain is None else round(outcome.gain, 1),
            "residual structure": "" if structure is None else round(structure, 3),
            "settings": "" if call is None else call.arguments_code,
        }


class Runs:
    """The runs of a workbench. Iterating gives those that are kept, oldest first.

    `rows` is their table, in which removed runs stay. `announce` is called after a run is added or
    removed.
    """

    def __init__(self) -> None:
        self._kept: list[Run] = []
        self._count = 0
        self.rows: list[dict[str, Any]] = []
        # For each kept run that has a row: that same dict of `rows`, and the call that it shows.
        self._rows: dict[Run, tuple[dict[str, Any], Call | None]] = {}
        self.announce: Callable[[], None] = lambda: None

    def __iter__(self) -> Iterator[Run]:
        return iter(tuple(self._kept))

    def add(self, run: Run, written: Call | None = None) -> None:
        """Number a run and keep it.

        It gets a row in the table if it has a `given` subject, or if `written` gives the call to
        show there.
        """
        self._count = run.number = self._count + 1
        if written or run.given:
            self.rows.append(row := run.row(written))
            self._rows[run] = row, written
        self._kept.append(run)
        self.announce()

    def remove(self, run: Run) -> None:
        """Stop keeping a run. Its row stays in the table."""
        self._kept = [kept for kept in self._kept if kept is not run]
        self._rows.pop(run, None)
        self.announce()

    def revise(self, run: Run) -> None:
        """Bring a run's row in the table up to date, if it has one."""
        if run in self._rows:
            row, written = self._rows[run]
            row.update(run.row(written))

    def rivals(self, run: Run) -> list[Run]:
        """Return the other runs that this one can be compared with."""
        return [kept for kept in self if kept is not run and run.is_rival(kept)]

    def by_row(self) -> dict[int, Run]:
        """Return the runs that are kept, by their indices in `rows`."""
        numbers = {id(row): number for number, row in enumerate(self.rows)}
        return {numbers[id(row)]: run for run, (row, _) in self._rows.items()}

    def table(self) -> list[dict[str, Any]]:
        """Return the `rows`, without the columns that are empty in all of them."""
        filled = {name for row in self.rows for name, value in row.items() if value != ""}
        return [{name: row[name] for name in row if name in filled} for row in self.rows]

    def save(self, path: PathLike) -> None:
        """Write the `table` to a .csv file."""
        require_csv(path)
        if not self.rows:
            raise InputError("There are no runs to save yet.")
        with replacing(path) as scratch:
            append_csv(scratch, self.table())
