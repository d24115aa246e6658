"""The notebook as a front end: its inputs are what was opened, and the results of its runs."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

from ..app.operation import Operation
from ..app.panels.forms.base import Form
from ..app.panels.front import Front, Kind
from ..app.panels.items import Item
from ..app.subjects import Subject
from ..app.tools.denoise import DENOISE
from ..app.tools.learn import LEARN
from ..app.tools.reconstruct import RECONSTRUCT
from ..app.tools.register import REGISTER
from ..app.workbench import Workbench
from ..core.image import Image
from ..core.types import Shape
from ..models.model import Model
from . import variables
from .looking import Looking
from .regions import DrawnRegions
from .renderer import NotebookRenderer


class NotebookFront(Front):
    """The `Front` of an explorer. Its inputs are `Subject`s.

    `model` is offered to Denoise. `code_for` takes the name of one of the explorer's attributes,
    and returns Python that gives its value.
    """

    def __init__(
        self,
        bench: Workbench,
        renderer: NotebookRenderer,
        model: Model | None,
        code_for: Callable[[str], str],
    ) -> None:
        super().__init__(bench)
        self._model = None if model is None else Subject(model, "model", lambda: code_for("model"))
        self.regions = DrawnRegions(bench, lambda: code_for("regions"))
        self.looking = Looking(self, renderer)
        # The run and the table whose code was last copied, and that code. A browser may refuse the
        # clipboard, so the code is shown as well.
        self.copied: tuple[object, str] = (None, "")
        if self._model is not None:
            self.forms[DENOISE].set("model", self._model)

    def inputs(self, tool: Operation) -> dict[str, Any]:
        """Return what was opened, and the runs' images. Reconstruct is not offered its own."""
        if (subject := self.bench.subject) is None:
            return {}
        runs = [run for run in self.bench.runs if hasattr(run.result, "image")]
        results = {run.name: run.subject for run in runs if not (run.tool is tool is RECONSTRUCT)}
        return {subject.name or "What was opened": subject, **results}

    def suggested(self, tool: Operation) -> Any:
        """Return what was opened, or the chosen reconstruction for any tool but Reconstruct.

        If there are reconstructions and none is chosen, those tools get None.
        """
        runs = [run for run in self.bench.runs if run.tool is RECONSTRUCT is not tool]
        chosen = [run for run in runs if run is self.bench.chosen]
        return chosen[0].subject if chosen else None if runs else self.bench.subject

    def image(self, given: Subject) -> Image:
        return replace(given.shown, scan=given.raw_scan)

    def path(self, given: Subject) -> Path | None:
        return given.path

    def arguments(self, form: Form) -> list[tuple[Any, Image]]:
        given = form.given
        return [
            (given.as_scan if form.tool is RECONSTRUCT else given.as_picture, self.image(given))
        ]

    def others(self, kind: Kind) -> dict[str, Any] | None:
        """Return the runs' models or motions. For any other kind, None asks for a file's name."""
        if (tool := {"model": LEARN, "motion": REGISTER}.get(kind)) is None:
            return None
        given = {"The one that you gave": self._model} if kind == "model" and self._model else {}
        return given | {run.name: run.subject for run in self.bench.runs if run.tool is tool}

    def model(self, given: Subject) -> Model:
        model: Model = given.model()()
        return model

    def region_items(self) -> list[Item]:
        return self.regions.items()

    def add_regions(self, labels: Any, path: Path) -> None:
        self.regions.load(labels, path)

    def reveal(self, region: int) -> None:
        """Do nothing: the canvas already pans to the region that is picked."""

    @property
    def point(self) -> Shape:
        """The sliders' indices, or all zeros while the canvas shows something of another shape."""
        stage, run = self.looking.stage, self.bench.chosen
        assert run is not None
        is_on_run = stage.view is not None and stage.view.axes.shape == run.axes.shape
        return stage.point if is_on_run else (0,) * len(run.axes)

    @property
    def code(self) -> str:
        return variables.with_import(self.bench.code)

    def copy(self, text: str) -> None:
        self.looking.stage.canvas.send({"copy": text})
        self.copied = ((self.bench.chosen, self.bench.measuring.table), text)
