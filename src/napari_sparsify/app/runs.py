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
    """A result, and all that has been worked out of it since. The window's runs also have layers.

    One that the user has made in code has no `call`, and may come as a `given` subject.
    """

    outcome: Outcome
    call: Call | None = None
    seconds: float | None = None
    given: Subject | None = None
    number: int = 0
    # The details that are ready, by their role.
    details: dict[str, Any] = field(default_factory=dict)
    # The regions that were last measured, and their measurement.
    measured: tuple[object, Measurement] | None = None
    # The keywords of the result's `calibrated`, as the user has typed them; and its axes then.
    calibration: Mapping[str, Any] = field(default_factory=dict)
    _axes: Axes | None = None

    @property
    def result(self) -> Any:
        return self.outcome.result

    @property
    def tool(self) -> Operation:
        return tool_for(self.result)

    @property
    def distinction(self) -> str:
        """What sets it apart from other runs on its input."""
        return self.call.distinction if self.call else ""

    @property
    def name(self) -> str:
        kind = f"{getattr(self.result, 'kind', '')} {self.tool.noun}".strip()
        given = self.call and self.call.first
        kind += f" of {given.run}" if isinstance(given, Subject) and given.run else ""
        return ", ".join(filter(None, [f"{self.number}: {kind}", self.distinction]))

    @property
    def title(self) -> str:
        """For a list of runs. What sets it apart comes first, since a box cuts off the end."""
        name = self.name.removeprefix(f"{self.number}: ").removesuffix(f", {self.distinction}")
        return f"{self.number}: " + (f"{self.distinction} ({name})" if self.distinction else name)

    @property
    def image_name(self) -> str:
        """Of what it was made from, for the name of a file."""
        given = self.given if self.call is None else self.call.first
        return str(getattr(self.result, "name", "") or Path(getattr(given, "name", "")).stem)

    @property
    def axes(self) -> Axes:
        """Of its picture, with its `calibration`."""
        return self._axes or self.outcome.pictured.axes

    def calibrate(self, **changed: Any) -> None:
        """Give it times or a pixel size. None takes one back, and a wrong one changes nothing."""
        given = {k: v for k, v in {**self.calibration, **changed}.items() if v is not None}
        self._axes, self.calibration = self.result.calibrated(**given).axes, given

    @property
    def sparsity(self) -> int:
        """Of a model's picture."""
        return int(self.outcome.sparsity or self.result.sparsity)

    @property
    def as_input(self) -> Any:
        """What stands for its result in a call."""
        return self.subject

    @property
    def can_be_repeated(self) -> bool:
        """With other settings. A store is never overwritten, and other functions may differ."""
        return self.call is not None and self.call.function is self.tool.function

    @property
    def summary(self) -> str:
        return summary_of(self.outcome, self.seconds, with_offers=self.can_be_repeated)

    @property
    def offered(self) -> dict[str, Detail]:
        return details_of(self.outcome)

    @cached_property
    def subject(self) -> Subject:
        """Its result, as the input of the next tool."""
        call = self.call
        if call is None:
            assert self.given is not None
            return self.given
        return Subject(self.result, self.name, lambda: call.code, run=self.number)

    @property
    def code(self) -> str:
        """Python that leaves it in ``result``; empty if nothing can."""
        return f"result = {self.subject.code}{self._later_code(self.call)}"

    def _later_code(self, call: Call | None) -> str:
        """The lines for what has happened since the run."""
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
        before, inputs = getattr(self.outcome.pictured, "source", None), call.sources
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
        """The line that gives a model's picture, if that has another sparsity than the model."""
        sparsity = self.outcome.sparsity
        if call is None or sparsity in (None, getattr(self.result, "sparsity", None)):
            return ""
        return f"\nrebuilt = result.approximate({self._image_code(call)}, sparsity={sparsity})"

    def _image_code(self, call: Call) -> str:
        return call.sources[0].code

    @property
    def folder(self) -> Path | None:
        """Where its input came from."""
        return None

    def to_save(self) -> Callable[[], Any]:
        """Looks at it now, and returns what gives the result on any thread."""
        result, calibration = self.result, self.calibration
        return lambda: result.calibrated(**calibration) if calibration else result

    def discard(self) -> None:
        """Let go of whatever shows it."""

    def is_rival(self, other: Run) -> bool:
        """Whether the two can be compared."""
        images = [getattr(own.outcome.pictured, "image", None) for own in (self, other)]
        shapes = {getattr(image, "shape", None) for image in images}
        return self.tool is other.tool and len(shapes) == 1 and None not in shapes

    def preparing(self, roles: Sequence[str], loop: Loop | None) -> Task:
        """A task that makes these details ready."""
        outcome, details = self.outcome, self.details

        def work(report: Callable[[Progress], None]) -> None:
            with running(report):
                for role in set(roles) - set(details):
                    details[role] = details_of(outcome)[role].ready(outcome.pictured)

        return Task(work, loop)

    def changing_to(self, outcome: Outcome) -> Callable[[], None]:
        """Works out its details again on any thread, and returns what puts them in their place."""
        offered = details_of(outcome)
        details = {role: offered[role].ready(outcome.pictured) for role in list(self.details)}

        def change() -> None:
            self.outcome, self.details = outcome, details

        return change

    def row(self, call: Call | None) -> dict[str, Any]:
        outcome, scan = self.outcome, getattr(self.result, "scan", None)
        metrics, structure = outcome.metrics or {}, outcome.structure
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
    """Those that are kept. `rows` also has those that were removed."""

    def __init__(self) -> None:
        self._kept: list[Run] = []
        self._count = 0
        self.rows: list[dict[str, Any]] = []
        self._rows: dict[Run, tuple[dict[str, Any], Call | None]] = {}
        # A workbench follows them.
        self.announce: Callable[[], None] = lambda: None

    def __iter__(self) -> Iterator[Run]:
        return iter(tuple(self._kept))

    def add(self, run: Run, written: Call | None = None) -> None:
        """`written` is its call, if that is to be in the table."""
        self._count = run.number = self._count + 1
        if written or run.given:
            self.rows.append(row := run.row(written))
            self._rows[run] = row, written
        self._kept.append(run)
        self.announce()

    def remove(self, run: Run) -> None:
        self._kept = [own for own in self._kept if own is not run]
        self._rows.pop(run, None)
        self.announce()

    def revise(self, run: Run) -> None:
        """Bring its row up to date."""
        if run in self._rows:
            row, written = self._rows[run]
            row.update(run.row(written))

    def rivals(self, run: Run) -> list[Run]:
        return [own for own in self if own is not run and run.is_rival(own)]

    def by_row(self) -> dict[int, Run]:
        """The runs that are kept, by the numbers of their `rows`."""
        numbers = {id(row): number for number, row in enumerate(self.rows)}
        return {numbers[id(row)]: run for run, (row, _) in self._rows.items()}

    def table(self) -> list[dict[str, Any]]:
        """The rows, without the columns that none of them fills."""
        filled = {name for row in self.rows for name, value in row.items() if value != ""}
        return [{name: row[name] for name in row if name in filled} for row in self.rows]

    def save(self, path: PathLike) -> None:
        require_csv(path)
        if not self.rows:
            raise InputError("There are no runs to save yet.")
        with replacing(path) as scratch:
            append_csv(scratch, self.table())
