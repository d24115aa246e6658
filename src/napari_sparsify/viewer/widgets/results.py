"""A panel's lower half: choosing one of its results, and looking at, saving or removing that."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

from magicgui.widgets import ComboBox, Widget
from napari.components import ViewerModel
from napari.layers import Layer
from qtpy.QtWidgets import QApplication, QGridLayout, QPushButton, QWidget

from ...app.saving import saving
from ...app.tasks import Task
from ..jobs import Job
from ..layers import record_of
from ..qt import QT
from ..workspace import DetailTask, Run, workspace_of
from .controls import ask_to_save, group, narrow, show_value_used
from .panel import Panel
from .runs import RunsDialog


class ResultPanel(Panel):
    """Its buttons act on the `chosen` run: the latest, or the one whose layer the user selects."""

    result_type: type
    # The details that stand before and after the result, when it is compared with its input.
    compared: tuple[Sequence[str], Sequence[str]]

    def __init__(self, viewer: ViewerModel, action: str, tooltip: str) -> None:
        super().__init__(viewer, action, tooltip)
        self.workspace = workspace_of(self.viewer)
        self.chosen: Run | None = None
        self.result = narrow(
            ComboBox(
                label="Result", tooltip="The run that the buttons below act on.", choices=self._runs
            )
        )
        self.against = narrow(
            ComboBox(label="Compare with", tooltip="What to show beside it.", choices=self._rivals)
        )
        self._details = QWidget()
        QGridLayout(self._details).setContentsMargins(0, 0, 0, 0)
        self.detail_buttons: dict[str, QPushButton] = {}
        self.compare_button = self.action(
            "Compare", "Show them side by side, with one contrast.", self._toggle_comparison
        )
        self.save_button = self.action("Save…", "Write this result to a file.", self._save)
        self.remove_button = self.action(
            "Remove", "Delete this result, with all its layers.", self._remove
        )
        self.code_button = self.action(
            "Copy as code", "Copy the Python that repeats this run.", self._copy_code
        )
        self.methods_button = self.action(
            "Copy methods", "Copy a paragraph for a paper, with what to cite.", self._copy_methods
        )
        self.runs_button = self.action(
            "Runs…", "Show the table of all runs in this viewer.", self._show_runs
        )
        self.result_options = group(self.against)
        self._afterwards = [
            self._details,
            self.result_options,
            group(self.compare_button, self.save_button, self.remove_button, horizontal=True),
            group(self.code_button, self.methods_button, self.runs_button, horizontal=True),
        ]
        self._before_status = [group(self.result)]
        self.result.native.activated.connect(self._pick)
        self.workspace.listen(self._follow_runs)
        self.viewer.layers.selection.events.active.connect(self._follow_layer)
        self.viewer.layers.events.renamed.connect(self._follow_runs)

    def lay_out(self, plain: Sequence[Widget], advanced: Sequence[Widget]) -> None:
        super().lay_out(plain, advanced)
        self.choose(None)
        self._follow_runs()

    def _runs(self, _: object = None) -> list[tuple[str, Run]]:
        own = [
            run for run in self.workspace.runs if isinstance(run.outcome.result, self.result_type)
        ]
        return [(run.name, run) for run in own]

    def _rivals(self, _: object = None) -> list[tuple[str, Run | None]]:
        rivals = self.workspace.rivals(self.chosen) if self.chosen else []
        return [*((run.name, run) for run in reversed(rivals)), ("Its input", None)]

    def _follow_runs(self, _: object = None) -> None:
        if self._is_over():
            return
        self.compare_button.text = (
            "Compare" if self.workspace.comparison is None else "End comparison"
        )
        self.result.reset_choices()
        if self.chosen not in self.result.choices and (self.chosen or self.result.choices):
            self.choose(self.result.choices[-1] if self.result.choices else None)
        else:
            self._show_choices()

    def _follow_layer(self, _: object = None) -> None:
        if not self._is_over() and self.workspace.comparison is None:
            active = self.viewer.layers.selection.active
            run = next((run for _, run in self._runs() if active in run.layers), self.chosen)
            if run is not self.chosen:
                self.choose(run)

    def _pick(self, _: int) -> None:
        self.workspace.end_comparison()
        self.choose(run := self.result.value)
        self.workspace.bring_forward(run)
        self.viewer.layers.selection.active = run.main[0]

    def choose(self, run: Run | None) -> None:
        self.chosen = run
        self.result.reset_choices()
        for part in (*self._before_status, *self._afterwards):
            part.show() if run else part.hide()
        used = {} if run is None else run.outcome.used()
        for name, control in self.controls.items():
            show_value_used(control, self.operation.settings[name], used.get(name))
        if self.task is None:
            self.say(self.summary)
            self.plot.hide()
        if run is not None:
            self.result.value = run
            self._lay_out_details(run)
            self._show_choices()
            self.against.value = self._rivals()[0][1]
            self.draw(run)

    def _show_choices(self) -> None:
        self.against.reset_choices()
        self.against.visible = len(self.against.choices) > 1
        for role, button in self.detail_buttons.items():
            layers = self.chosen.details.get(role, []) if self.chosen else []
            button.setChecked(any(layer.visible for layer in layers))

    def _lay_out_details(self, run: Run) -> None:
        grid = self._details.layout()
        assert isinstance(grid, QGridLayout)
        for button in self.detail_buttons.values():
            grid.removeWidget(button)
            button.hide()
            button.deleteLater()
        self.detail_buttons = {}
        for place, (role, detail) in enumerate(run.offered.items()):
            button = self.detail_buttons[role] = QPushButton(detail.title.capitalize())
            button.setCheckable(True)
            button.setToolTip(detail.help)
            button.clicked.connect(partial(self._toggle_detail, run, role))
            grid.addWidget(button, *divmod(place, 2))

    def _toggle_detail(self, run: Run, role: str, shown: bool) -> None:
        def show() -> None:
            self.workspace.show_detail(run, role, shown)
            self._show_choices()

        self.workspace.end_comparison()
        self.with_details(run, [role], show)

    def with_details(self, run: Run, roles: Sequence[str], then: Callable[[], object]) -> None:
        if all(role in run.details for role in roles):
            then()
        else:
            self._queue.add(lambda: DetailTask(self.viewer, run, roles, then))

    @property
    def summary(self) -> str:
        if (run := self.chosen) is None:
            return ""
        return run.outcome.summary(run.seconds, with_offers=run.can_be_repeated)

    def started(self) -> None:
        if isinstance(self.task, Job):
            self.workspace.end_comparison()

    def finished(self, task: Task) -> None:
        if isinstance(task, Job) and task.run in self.result.choices:
            self.choose(task.run)
        self._show_choices()
        super().finished(task)

    def draw(self, run: Run) -> None:
        self.draw_history(getattr(run.outcome.result, "history", {}))

    def _toggle_comparison(self) -> None:
        if self.workspace.comparison is not None or (run := self.chosen) is None:
            return self.workspace.end_comparison()
        runs, offered = [run], run.offered
        before, after = ([role for role in roles if role in offered] for roles in self.compared)
        if self.against.value is not None:
            runs, after = sorted([run, self.against.value], key=self.workspace.runs.index), []

        def show() -> None:
            inputs = [run.details[role] for role in before] or [run.sources]
            columns = [
                *inputs,
                *map(self.pictures_of, runs),
                *(run.details[role] for role in after),
            ]
            there = [[x for x in column if x in self.viewer.layers] for column in columns]
            self.workspace.compare([column for column in there if len(column) == len(run.main)])

        for other in runs[:-1]:
            self.with_details(other, self.needed_to_compare, lambda: None)
        self.with_details(
            runs[-1],
            self.needed_to_compare,
            lambda: self.with_details(run, [*before, *after], show),
        )

    # The details that stand for a result in a comparison, if its main layers do not.
    needed_to_compare: Sequence[str] = ()

    def pictures_of(self, run: Run) -> list[Layer]:
        return run.details[self.needed_to_compare[0]] if self.needed_to_compare else run.main

    def _remove(self) -> None:
        self.workspace.end_comparison()
        if self.chosen is not None:
            self.workspace.remove(self.chosen)

    def file_name(self, run: Run) -> str:
        return run.name

    def save_kinds(self, run: Run) -> Mapping[str, str]:
        """The ending of each kind of file, by its description."""
        raise NotImplementedError

    def writer(self, run: Run, path: str) -> Callable[[], Any]:
        """What writes the result in the background. It may return a number of clipped pixels."""
        return partial(run.outcome.result.save, path)

    def _save(self) -> None:
        run = self.chosen
        assert run is not None
        if path := ask_to_save(
            self.native, "Save the result", self.file_name(run), self.save_kinds(run)
        ):
            write = self.writer(run, path)
            self._queue.add(lambda: saving(write, path, QT))

    def _copy(self, text: str, shown: str) -> None:
        if clipboard := QApplication.clipboard():
            clipboard.setText(text)
        self.say(f"{self.summary}\nCopied: {shown}")

    def _copy_code(self) -> None:
        assert self.chosen is not None
        if code := record_of(self.chosen.main[0]).get("code"):
            return self._copy(code, code.splitlines()[2])
        self.say(f"{self.summary}\nThis result was made by your own code.")

    def _copy_methods(self) -> None:
        assert self.chosen is not None
        text = self.chosen.outcome.result.methods_text()
        self._copy(text, text)

    def _show_runs(self) -> None:
        self.runs_dialog = RunsDialog(self.native, self.workspace.table)
        self.runs_dialog.show()
