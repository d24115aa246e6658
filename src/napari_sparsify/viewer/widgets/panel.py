"""What the three widgets share: a run button, progress, the outcome, and what to do with it."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from typing import Any

from magicgui.widgets import Container, ProgressBar, Widget
from napari.components import ViewerModel
from napari.layers import Layer
from qtpy.QtCore import Qt, QTimer
from qtpy.QtWidgets import QApplication, QFrame, QPushButton, QScrollArea, QVBoxLayout, QWidget

from ...core.errors import in_plain_words
from .. import submit
from ..compare import compare
from ..jobs import Job
from ..layers import is_closed, unwrap
from ..runs import runs_of
from ..tasks import Task
from .controls import ask_to_save, button, group, note
from .plot import Plot
from .runs import RunsDialog

_REDRAW_SECONDS = 0.2


def _duration(seconds: float) -> str:
    return f"{seconds:.0f} s" if seconds < 90 else f"{seconds / 60:.0f} min"


class Panel(Container[Widget]):
    """Subclasses make their controls, then call `lay_out`."""

    save_kinds: Mapping[str, str]

    def __init__(self, viewer: ViewerModel, action: str, tooltip: str) -> None:
        super().__init__(labels=False)
        self.viewer = unwrap(viewer)
        self.task: Task | None = None
        self.job: Job | None = None  # the last one that gave layers
        self._waiting: list[Callable[[], Task]] = []
        self._drawn_at = 0.0
        self._comparison: ExitStack | None = None
        self.run_button = self.action(action, tooltip, self.run)
        self.cancel_button = button("Cancel", "Stop computing. No layers are added.", self.cancel)
        self.bar = ProgressBar(max=1000, tooltip="How much of the job is done, in percent.")
        self.status, self.plot = note(), Plot()
        self.compare_button = self.action(
            "Compare",
            "Show input, result and their difference side by side.",
            self._toggle_comparison,
        )
        self.save_button = self.action("Save…", "Write the last result to a file.", self._save)
        self.code_button = self.action(
            "Copy as code", "Copy the Python that repeats the last run.", self._copy_code
        )
        self.runs_button = self.action(
            "Runs…", "Show the table of all runs in this viewer.", self._show_runs
        )
        self._summary = ""
        self.viewer.layers.events.removed.connect(self._forget_removed)
        self._busy = group(self.bar, self.cancel_button, horizontal=True)
        self._afterwards = [
            group(self.compare_button, self.save_button, horizontal=True),
            group(self.code_button, self.runs_button, horizontal=True),
        ]

    def lay_out(self, plain: Sequence[Widget], advanced: Sequence[Widget]) -> None:
        self._groups = [group(*plain), group(*advanced)]
        self.advanced = QPushButton()
        self.advanced.setCheckable(True)
        self.advanced.setStyleSheet("text-align: left")
        self.advanced.setToolTip("More settings of the chosen method.")
        self.advanced.toggled.connect(self._show_advanced)
        self._show_advanced(False)
        content = QWidget()
        column = QVBoxLayout(content)
        column.setContentsMargins(4, 4, 4, 4)
        parts: list[Widget | QWidget] = [
            self._groups[0],
            self.advanced,
            self._groups[1],
            self.run_button,
            self._busy,
            self.status,
            self.plot,
            *self._afterwards,
        ]
        for part in parts:
            column.addWidget(part.native if isinstance(part, Widget) else part)
        column.addStretch()
        scroll = QScrollArea()
        scroll.setWidget(content)
        scroll.setWidgetResizable(True)
        scroll.setFrameShape(QFrame.Shape.NoFrame)
        scroll.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        scroll.setMinimumWidth(320)
        self.margins = (0, 0, 0, 0)
        self.native.layout().addWidget(scroll)
        for hidden in (self._busy, *self._afterwards):
            hidden.hide()

    def _forget_removed(self, event: Any) -> None:
        """A summary and a comparison end with the result's main layer."""
        if self.job is None or event.value is not self.job.layers[0] or is_closed(self.viewer):
            return
        self.job, self._summary = None, ""
        # napari is still removing layers, and may remove the others next.
        QTimer.singleShot(0, self._clear_outcome)

    def _clear_outcome(self) -> None:
        if self._is_gone() or is_closed(self.viewer):
            return
        self._end_comparison()
        if self.job is None and self.task is None:
            self.say("")
            self.plot.hide()
            for row in self._afterwards:
                row.hide()

    def _is_gone(self) -> bool:
        try:
            self.native.objectName()
        except RuntimeError:  # Qt has deleted the widget with its dock
            return True
        return False

    def _show_advanced(self, shown: bool) -> None:
        self.advanced.setText(f"{'▼' if shown else '►'} Advanced")
        self._groups[1].visible = shown

    def action(self, text: str, tooltip: str, act: Callable[[], object]) -> Any:
        """A button whose errors are shown in the panel."""

        def guarded() -> None:
            try:
                act()
            except Exception as error:
                self.say(in_plain_words(error))

        return button(text, tooltip, guarded)

    def say(self, text: str) -> None:
        self.status.value, self.status.visible = text, bool(text)

    def run(self) -> None:
        raise NotImplementedError

    def describe(self, result: Any, layers: list[Layer], seconds: float) -> str:
        """The outcome in a few lines; this may also draw it."""
        raise NotImplementedError

    def save(self, job: Job, path: str) -> Callable[[], object]:
        """What writes the job's result, to be called in the background."""
        return lambda: job.result().save(path)

    def failed(self, error: BaseException) -> None:
        self.say(in_plain_words(error))

    def submit(self, function: Callable[..., Any], *args: Any, **kwargs: Any) -> None:
        """Run now, or after the jobs that this panel already has."""
        given = {
            name: value
            for name, value in kwargs.items()
            if value is not None or name == "coil_axis"
        }
        self._waiting.append(lambda: submit(self.viewer, function, *args, **given))
        self._start_next()

    def cancel(self) -> None:
        self._waiting.clear()
        if self.task is not None:
            self.task.cancel()

    def _start_next(self) -> None:
        if self.task is None and self._waiting:
            self._end_comparison()
            try:
                self.task = self._waiting.pop(0)().watch(self._look)
            except Exception as error:
                self._waiting.clear()
                self.failed(error)
            else:
                self.bar.value, self._drawn_at = 0, 0.0
                self.plot.setVisible(self.plot.isVisible() and not isinstance(self.task, Job))
                self.say("Starting…")
        self.run_button.enabled, self._busy.visible = self.task is None, self.task is not None

    def _look(self, task: Task) -> None:
        if self._is_gone():  # the job still delivers its layers
            return
        if task.done():
            self.task = None
            try:
                if not is_closed(self.viewer):
                    self._finish(task)
            finally:
                self._start_next()
            return
        if task.seconds - self._drawn_at < _REDRAW_SECONDS:
            return
        progress, self._drawn_at = task.progress, task.seconds
        self.bar.value = int(1000 * progress.fraction)
        known = task.seconds > 2 and progress.fraction > 0.03
        left = (
            f", about {_duration(task.seconds * (1 / progress.fraction - 1))} left"
            if known
            else "…"
        )
        self.say(progress.stage + left)
        if progress.snapshot is not None:
            self.draw_history(progress.snapshot.history)

    def draw_history(self, history: Mapping[str, Any]) -> None:
        for name, values in list(history.items())[:1]:
            values = list(values)
            self.plot.draw(
                f"{name.replace('_', ' ').capitalize()} by iteration",
                [(range(1, len(values) + 1), values)],
            )

    def _finish(self, task: Task) -> None:
        if (error := task.exception()) is not None:
            self._waiting.clear()
            self.failed(error)
        elif not isinstance(task, Job):
            self.say(f"{self._summary}\n{task.result()}")
        else:
            self.say(self.describe(task.result(), task.layers, task.seconds))
            if task.layers and hasattr(task.result(), "save"):
                self.job, self._summary = task, self.status.value
                for row in self._afterwards:
                    row.show()

    def _toggle_comparison(self) -> None:
        if self._comparison is not None:
            self._end_comparison()
        elif self.job is not None:
            self._comparison = compare(self.viewer, self.job.layers)
            self.compare_button.text = "End comparison"

    def _end_comparison(self) -> None:
        comparison, self._comparison = self._comparison, None
        self.compare_button.text = "Compare"
        if comparison is not None:
            comparison.close()

    def _save(self) -> None:
        assert self.job is not None
        if path := ask_to_save(
            self.native, "Save the result", self.job.layers[0].name, self.save_kinds
        ):
            write = self.save(self.job, path)

            def work(_: object) -> str:
                write()
                return f"Saved {path}"

            self._waiting.append(lambda: Task(work))
            self._start_next()

    def _copy_code(self) -> None:
        assert self.job is not None
        if clipboard := QApplication.clipboard():
            clipboard.setText(self.job.code)
        self.say(f"{self._summary}\nCopied: {self.job.code.splitlines()[2]}")

    def _show_runs(self) -> None:
        self.runs_dialog = RunsDialog(self.native, runs_of(self.viewer))
        self.runs_dialog.show()
