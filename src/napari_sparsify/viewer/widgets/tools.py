"""A tool's dock: its settings and its button, and looking at, comparing and saving its runs."""

from __future__ import annotations

import time
from collections.abc import Sequence
from functools import partial
from typing import Any

from magicgui.widgets import ComboBox, Widget
from napari.components import ViewerModel
from qtpy.QtWidgets import QGridLayout, QPushButton, QWidget

from ...app.calls import Call
from ...app.charts import history_charts
from ...app.details import COLORMAPS
from ...app.operation import Operation
from ...app.traces import series_of
from ...app.workbench import OFFER_HELP
from ...core.errors import InputError
from ..runs import LayerRun
from .controls import (
    ask_to_save,
    choice_box,
    control_for,
    group,
    narrow,
    note,
    say,
    show_value_used,
)
from .panel import Panel, short_name
from .plot import Plot
from .runs import RunsDialog

_REDRAW_SECONDS = 0.2


class ToolPanel(Panel):
    """Subclasses add their inputs, give the `calls` that those stand for, and call `lay_out`."""

    def __init__(
        self, viewer: ViewerModel, tool: Operation, settings: Operation | None = None
    ) -> None:
        """`settings` is a variant of the tool that has some more."""
        super().__init__(viewer, [tool])
        self.tool, self._settings, bench = tool, settings or tool, self.bench
        self.controls = {name: control_for(own) for name, own in self._settings.settings.items()}
        if "method" in self.controls:
            self.method = self.controls["method"]
            self.method.changed.connect(self.show_settings)
        self.answer = choice_box(
            "Read it with", "The file can be read in several ways. Choose one.", {}
        )
        self.answer_button = self.action(
            "Open this way",
            "Read the file with this choice.",
            lambda: bench.start(self.answer.value),
        )
        self.question = note()
        self.run_button = self.action(tool.title, tool.help, self.run)
        self.summary, self.caption = note(), note()
        self.against = narrow(
            ComboBox(label="Compare with", tooltip="What to show beside it.", choices=self._rivals)
        )
        self.way = narrow(
            ComboBox(label="Save", tooltip="What the Save button writes.", choices=self._ways)
        )
        self._details = QWidget()
        QGridLayout(self._details).setContentsMargins(0, 0, 0, 0)
        self.detail_buttons: dict[str, QPushButton] = {}
        self.compare_button = self.action(
            "Compare", "Show them side by side, on one scale.", self._compare
        )
        self.save_button = self.action("Save…", "Write this result to a file.", self._save)
        self.remove_button = self.action(
            "Remove", "Delete this result, with all its layers.", self._remove
        )
        self.methods_button = self.action(
            "Copy methods",
            "Copy a paragraph for a paper, with what to cite.",
            lambda: self.copy(bench.methods),
        )
        self.runs_button = self.action(
            "Runs…", "Show the table of all runs in this viewer.", self._show_runs
        )
        self.traces_button = self.action(
            "Traces",
            "Plot the values over the series where you point.",
            partial(self._open_dock, "Traces"),
        )
        self.measure_button = self.action(
            "Measure", "Measure regions in this result.", partial(self._open_dock, "Measure")
        )
        self.offers = group()
        self.offers.labels = False
        self.plots = [Plot(), Plot()]
        self._drawn_for: object = ()
        self._asked, self._plotted_at = bench.question, 0.0

    def lay_out(
        self, plain: Sequence[Widget], advanced: Sequence[Widget], of_result: Sequence[Any] = ()
    ) -> None:
        self._groups = [group(*plain), group(*advanced)]
        self.advanced = QPushButton()
        self.advanced.setCheckable(True)
        self.advanced.setStyleSheet("text-align: left")
        self.advanced.setToolTip("More settings of the chosen method.")
        self.advanced.toggled.connect(self._show_advanced)
        self._show_advanced(False)
        self._asking = group(self.answer, self.answer_button)
        self._choosing = group(self.result)
        self._afterwards = [
            *(self.offers, *of_result, self._details),
            group(self.against, self.way),
            group(self.compare_button, self.save_button, self.remove_button, horizontal=True),
            group(self.measure_button, self.traces_button, self.runs_button, horizontal=True),
            group(self.code_button, self.methods_button, horizontal=True),
        ]
        settings: list[Any] = [self._groups[0], self.advanced, self._groups[1], self.run_button]
        results: list[Any] = [
            self._choosing,
            self.summary,
            *self._afterwards[:-4],
            self.caption,
            *self._afterwards[-4:],
        ]
        self.stack(
            [self.question, self._asking, *settings, self.busy, self.status, *results, *self.plots]
        )
        self.show_settings()

    def values(self) -> dict[str, Any]:
        return {name: control.value for name, control in self.controls.items()}

    def show_settings(self) -> None:
        with_model = (values := self.values()).get("model") is not None
        names = self._settings.applicable(values.get("method", ""), with_model=with_model)
        for name in self._settings.settings:
            self.controls[name].visible = name in names

    def calls(self) -> list[Call]:
        raise NotImplementedError

    def run(self) -> None:
        for call in self.calls():
            self.bench.start(call)

    def _show_advanced(self, shown: bool) -> None:
        self.advanced.setText(f"{'▼' if shown else '►'} Advanced")
        self._groups[1].visible = shown

    def _rivals(self, _: object = None) -> list[tuple[str, Any]]:
        return [
            *((short_name(run), run) for run in reversed(self.bench.rivals)),
            ("Its input", None),
        ]

    def _ways(self, _: object = None) -> list[tuple[str, str]]:
        return [(way.label, way.label) for way in self.bench.ways]

    def draw(self) -> None:
        super().draw()
        bench, run = self.bench, self.chosen
        say(self.question, bench.question.text if bench.question else "")
        self._asking.visible = bench.question is not None
        if bench.question is not None and bench.question is not self._asked:
            answers, self._asked = list(bench.question.answers.items()), bench.question
            self.answer.choices = lambda _: answers
        self.run_button.enabled = not bench.is_running
        self.save_button.enabled = self.methods_button.enabled = not bench.unsettled
        self.compare_button.text = (
            "Compare" if self.workspace.comparison is None else "End comparison"
        )
        state = (run, run and run.outcome.sparsity, bench.is_running, self._rivals())
        if state != self._drawn_for:
            self._drawn_for = state
            self.draw_run(run)
        for role, button in self.detail_buttons.items():
            button.setChecked(
                role in self._visible_details or (role == bench.shown and bool(self.task))
            )
        captions = [_caption(run, role) for role in self._visible_details] if run else []
        say(self.caption, "\n".join(captions))
        snapshot = self.task and bench.is_running and self.task.progress.snapshot
        if snapshot and time.monotonic() - self._plotted_at > _REDRAW_SECONDS:
            self._plotted_at = time.monotonic()
            self.plots[0].draw(next(iter(history_charts(snapshot.history)), None))

    @property
    def _visible_details(self) -> list[str]:
        details = self.chosen.details if self.chosen else {}
        return [
            role for role in self.detail_buttons if any(x.visible for x in details.get(role, ()))
        ]

    def draw_run(self, run: LayerRun | None) -> None:
        for part in (self._choosing, *self._afterwards):
            part.show() if run else part.hide()
        used = {} if run is None else run.outcome.used()
        for name, setting in self._settings.settings.items():
            show_value_used(self.controls[name], setting, used.get(name))
        say(self.summary, run.summary if run else "")
        charts = run.tool.charts(run.outcome) if run and not self.bench.is_running else []
        for plot, chart in zip(self.plots, [*charts, None, None], strict=False):
            plot.draw(chart)
        for box in (self.against, self.way):
            box.reset_choices()
            box.visible = len(box.choices) > 1
        self.against.value = self._rivals()[0][1]
        self.measure_button.visible = self.bench.can_measure
        self.traces_button.visible = run is not None and series_of(run.result) is not None
        self.offers.clear()
        for label, call in self.bench.offers.items() if run and not self.bench.is_running else ():
            self.offers.append(self.action(label, OFFER_HELP, partial(self.bench.start, call)))
        self._lay_out_details(run)

    def _lay_out_details(self, run: LayerRun | None) -> None:
        offered, grid = run.offered if run else {}, self._details.layout()
        if list(offered) == list(self.detail_buttons):
            return
        assert isinstance(grid, QGridLayout)
        for button in self.detail_buttons.values():
            grid.removeWidget(button)
            button.hide()
            button.deleteLater()
        self.detail_buttons = {}
        for place, (role, detail) in enumerate(offered.items()):
            button = self.detail_buttons[role] = QPushButton(detail.title.capitalize())
            button.setCheckable(True)
            button.setToolTip(detail.help)
            button.clicked.connect(
                lambda on, role=role: self.bench.attempt(lambda: self.show_detail(role, on))
            )
            grid.addWidget(button, *divmod(place, 2))

    def show_detail(self, role: str, shown: bool = True) -> None:
        if (run := self.chosen) is None:
            return
        self.workspace.end_comparison()
        self.bench.compare(None)
        apply = partial(self.workspace.show_detail, run, role, shown)
        self.bench.show(
            role if shown else "", apply if role in run.details or shown else lambda: None
        )

    def _compare(self) -> None:
        if self.workspace.comparison is not None or (run := self.chosen) is None:
            self.bench.compare(None)
            return self.workspace.end_comparison()
        rival, tool, offered = self.against.value, self.tool, run.offered
        maps = [role for role in self._visible_details if offered[role].look in COLORMAPS]
        runs = [own for own in self.bench.runs if own in (run, rival)]
        after = [
            role
            for role in (maps if rival else tool.compared)
            if all(role in own.offered for own in runs)
        ]

        def show() -> None:
            # Two runs with their maps make a square, with no room for the input.
            columns = [] if rival and after else [run.details.get(tool.input_detail, run.sources)]
            columns += [own.details.get(tool.result_detail) or own.main for own in runs]  # type: ignore[attr-defined]
            columns += [own.details[role] for role in after for own in runs]
            there = [[x for x in column if x in self.viewer.layers] for column in columns]
            self.workspace.compare([column for column in there if len(column) == len(run.main)])

        self.bench.compare(rival)
        self.bench.prepare([tool.input_detail, tool.result_detail, *after], show)

    def _remove(self) -> None:
        self.workspace.end_comparison()
        if self.chosen is not None:
            self.workspace.remove(self.chosen)

    def file_name(self, run: LayerRun) -> str:
        """Without its noun."""
        return getattr(run.result, "name", "") or run.origin.name or ""

    def _save(self) -> None:
        if (run := self.chosen) is not None:
            way = next(own for own in self.bench.ways if own.label == self.way.value)
            name = f"{self.file_name(run)} {way.noun}".strip()
            if path := ask_to_save(self.native, "Save the result", name, way.endings, run.folder):
                # The dialog has asked about only one of them.
                if there := [own for own in way.beside(path) if own.exists() and not path.exists()]:
                    raise InputError(f"{there[0].name} already exists. Choose another name.")
                self.bench.save(way, path)

    def _open_dock(self, name: str) -> None:
        dock, widget = self.viewer.window.add_plugin_dock_widget("napari-sparsify", name)
        if isinstance(widget, Panel):
            widget.bench.choose(self.chosen)
        dock.raise_()

    def _show_runs(self) -> None:
        self.runs_dialog = RunsDialog(
            self.native, self.workspace.runs, self.chosen.folder if self.chosen else None
        )
        self.runs_dialog.show()


def _caption(run: LayerRun, role: str) -> str:
    """napari's colour bar has no unit, and may have no number but 0."""
    detail, layer = run.offered[role], next(own for own in run.details[role] if own.visible)
    low, high = layer.contrast_limits
    return detail.caption + f" Its colours run from {low:.3g} to {high:.3g}." * (
        detail.look in COLORMAPS
    )
