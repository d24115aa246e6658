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
from ..tools.denoise import DENOISE
from ..tools.learn import LEARN
from ..tools.reconstruct import RECONSTRUCT
from ..tools.register import REGISTER
from ..traces import registered_position, rois_in_plane, series_of
from ..workbench import Workbench
from .forms.base import Form
from .forms.denoise import DenoiseForm
from .forms.reconstruct import ReconstructForm
from .forms.simple import LearnForm, RegisterForm
from .items import Item

# What a further input of a form can be. "regions" are labels or shapes, and "labels" only labels.
Kind: TypeAlias = Literal["image", "regions", "labels", "model", "motion"]


class Front(ABC):
    """The base of a front end, which tells the panels what differs between napari and a notebook.

    An *input* is whatever a call takes for an image there: a layer, or a subject. `forms` has the
    form of each tool.
    """

    def __init__(self, bench: Workbench) -> None:
        self.bench = bench
        self.forms: dict[Operation, Form] = {tool: _form_for(tool, self) for tool in TOOLS}
        # The label of the `SaveOption` that the user has chosen.
        self.way = ""

    @abstractmethod
    def inputs(self, tool: Operation) -> dict[str, Any]:
        """Return the inputs that the tool can work on, by name."""

    @abstractmethod
    def suggested(self, tool: Operation) -> Any:
        """Return the input that the user has last turned to, if it suits the tool; or else None."""

    @abstractmethod
    def image(self, given: Any) -> Image:
        """Return an input as an `Image`, with its axes and any scan.

        It is called often, and must read no pixels.
        """

    @abstractmethod
    def path(self, given: Any) -> Path | None:
        """Return the file that an input was read from, if any."""

    @abstractmethod
    def arguments(self, form: Form) -> list[tuple[Any, Image]]:
        """Return the first argument and its `Image`, for each call that the form starts."""

    @abstractmethod
    def others(self, kind: Kind) -> dict[str, Any] | None:
        """Return the further inputs of that `kind` that a form can offer, by name.

        None means that the user names a file instead.
        """

    @abstractmethod
    def model(self, given: Any) -> Model:
        """Return the `Model` behind one of the values of ``others("model")``."""

    def argument(self, name: str, value: Any) -> Any:
        """Convert a form's `value` for the keyword `name` into what the call takes."""
        return value

    def drop(self, given: Any) -> None:  # noqa: B027
        """Stop showing an input that a run is about to take the place of."""

    def extra_items(self, form: Form) -> tuple[list[Item], list[Item]]:
        """Return the items that only this front end adds to a form.

        The first list goes above the tool's settings, and the second among the advanced ones.
        """
        return [], []

    @abstractmethod
    def region_items(self) -> list[Item]:
        """Return the controls with which the user draws regions."""

    @abstractmethod
    def add_regions(self, labels: Any, path: Path) -> None:
        """Take up the `labels` that were read from `path`, and are known to fit the chosen run."""

    @abstractmethod
    def reveal(self, region: int) -> None:
        """Point out the measured region with this index in the picture."""

    @property
    @abstractmethod
    def point(self) -> Shape:
        """An index for each axis of the chosen run, giving the frame, channel and plane in view."""

    @abstractmethod
    def copy(self, text: str) -> None:
        """Put the `text` on the clipboard."""

    @property
    def code(self) -> str:
        """The Python code that “Copy as code” gives."""
        return self.bench.code

    def restore(self, run: Run) -> None:
        """Put a run's input and settings back into its tool's form.

        A run with no call, whose result was made in code, restores only its result's settings.
        """
        if run.call is None:
            self.forms[run.tool].restore(run.outcome.settings)
        elif run.tool in self.forms:
            self.forms[run.tool].restore(run.call.kwargs, run.call.first)

    def follow(self) -> None:
        """Bring the forms up to date with the inputs that there are."""
        for form in self.forms.values():
            form.follow()

    def point_at(self, point: Shape, *, is_registered: bool) -> None:
        """Set the workbench's `pixel` from a click on a `point` of the chosen run.

        `point` has an index for each axis. `is_registered` says whether the picture that was
        clicked shows the registered frames or the recorded ones.

        The `pixel` is always in registered coordinates. For a model, this also shows its rebuilt
        image, unless its error is shown.
        """
        bench = self.bench
        if (run := bench.chosen) is not None:
            if series_of(run.result) is not None and not is_registered:
                point = registered_position(run.result, point)
            bench.pixel = {axis: point[axis] for axis in run.axes.plane}
            if run.outcome.rebuilt is not None and bench.shown != "error":
                bench.show("approximation")  # the picture that the patch's chart explains

    def pick_at(self, point: Shape, *, is_registered: bool) -> None:
        """Pick the measured region at a clicked `point`, or no region if there is none there.

        The arguments are as in `point_at`. Nothing happens before the regions are measured.
        """
        run, measuring = self.bench.chosen, self.bench.measuring
        if run is not None and (table := measuring.table) is not None:
            numbers = rois_in_plane(table.rois, run.result, point, is_registered=is_registered)
            number = int(numbers[*(point[axis] for axis in sorted(table.rois.axes.plane))])
            measuring.picked = number - 1 if number else None


def _form_for(tool: Operation, front: Front) -> Form:
    """Return a new form for one of the `TOOLS`."""
    forms = {
        DENOISE: DenoiseForm,
        REGISTER: RegisterForm,
        LEARN: LearnForm,
        RECONSTRUCT: ReconstructForm,
    }
    return forms[tool](tool, front)
