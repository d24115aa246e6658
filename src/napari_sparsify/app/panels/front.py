"""What the panels need to know of a front end: where inputs come from, and where the user looks."""

from __future__ import annotations

from abc import ABC, abstractmethod
from pathlib import Path
from typing import Any, Literal, TypeAlias

from ...core.image import Image
from ...core.types import Shape
from ...models.model import Model
from ..operation import Operation
from ..registry import TOOLS
from ..runs import Run
from ..traces import registered_position, rois_in_plane, series_of
from ..workbench import Workbench
from .forms import Form, form_for
from .items import Item

Kind: TypeAlias = Literal["image", "regions", "labels", "model", "motion"]


class Front(ABC):
    """An *input* is whatever a call takes for an image here: a layer, or a subject."""

    def __init__(self, bench: Workbench) -> None:
        self.bench = bench
        self.forms: dict[Operation, Form] = {tool: form_for(tool, self) for tool in TOOLS}
        # The label of the way in which results are saved.
        self.way = ""

    @abstractmethod
    def inputs(self, tool: Operation) -> dict[str, Any]:
        """What the tool can work on, by name."""

    @abstractmethod
    def suggested(self, tool: Operation) -> Any:
        """The input that the user has turned to, if any."""

    @abstractmethod
    def image(self, given: Any) -> Image:
        """An input with its axes and any scan. It is asked for often, and reads no pixels."""

    @abstractmethod
    def path(self, given: Any) -> Path | None:
        """The file that an input was read from."""

    @abstractmethod
    def arguments(self, form: Form) -> list[tuple[Any, Image]]:
        """For each run that the form's button starts: the call's first argument, and its image."""

    @abstractmethod
    def others(self, kind: Kind) -> dict[str, Any] | None:
        """What can be chosen of that kind, by name; or None where a file is named instead."""

    @abstractmethod
    def model(self, given: Any) -> Model:
        """One of the `others` of that kind."""

    def argument(self, name: str, value: Any) -> Any:
        """A keyword's value as a call takes it."""
        return value

    def drop(self, given: Any) -> None:  # noqa: B027
        """Stop showing an input that a run is about to take the place of."""

    def own_items(self, form: Form) -> tuple[list[Item], list[Item]]:
        """What only this front end has: above a tool's settings, and among the advanced ones."""
        return [], []

    @abstractmethod
    def region_items(self) -> list[Item]:
        """The controls that draw regions."""

    @abstractmethod
    def add_regions(self, labels: Any, path: Path) -> None:
        """Those of a file, which fit the chosen run."""

    @abstractmethod
    def reveal(self, region: int) -> None:
        """Point out the measured region of that number in the picture."""

    @property
    @abstractmethod
    def point(self) -> Shape:
        """The frame, the channel and the plane of the chosen run that are in view."""

    @abstractmethod
    def copy(self, text: str) -> None: ...

    @property
    def code(self) -> str:
        """What Copy as code gives."""
        return self.bench.code

    def restore(self, run: Run) -> None:
        """Put a run's input and settings back into its tool's form."""
        if run.call is None:
            self.forms[run.tool].restore(run.outcome.settings)
        elif run.tool in self.forms:
            self.forms[run.tool].restore(run.call.kwargs, run.call.first)

    def follow(self) -> None:
        """Bring the forms up to date with the inputs that there are."""
        for form in self.forms.values():
            form.follow()

    def point_at(self, point: Shape, *, is_registered: bool) -> None:
        """The user has clicked a `point` of the chosen run's registered or recorded frames."""
        bench = self.bench
        if (run := bench.chosen) is not None:
            moves = series_of(run.result) is not None and not is_registered
            point = registered_position(run.result, point) if moves else point
            bench.pixel = {axis: point[axis] for axis in run.axes.plane}
            if run.outcome.rebuilt is not None and bench.shown != "error":
                bench.show("approximation")  # which the patch's code explains

    def pick_at(self, point: Shape, *, is_registered: bool) -> None:
        """The same for the measured region there, if there is one."""
        run, measuring = self.bench.chosen, self.bench.measuring
        if run is not None and (table := measuring.table) is not None:
            numbers = rois_in_plane(table.rois, run.result, point, is_registered=is_registered)
            number = int(numbers[*(point[axis] for axis in sorted(table.rois.axes.plane))])
            measuring.picked = number - 1 if number else None
