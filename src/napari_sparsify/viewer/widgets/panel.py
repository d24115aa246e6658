"""What the three widgets share: a run button, progress, the outcome, and what to do with it."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from functools import partial
from typing import Any

from magicgui.widgets import Container, ProgressBar, Widget
from napari.components import ViewerModel
from qtpy.QtCore import Qt, QTimer
from qtpy.QtWidgets import QApplication, QFrame, QPushButton, QScrollArea, QVBoxLayout, QWidget

from ...app.jobs import Queue, describe_progress
from ...app.operations import Operation
from ...app.outcomes import Outcome
from ...app.tasks import Task
from ...core.errors import AmbiguousFileError, in_plain_words
from ...core.runtime import Progress, running
from .. import submit
from ..compare import compare
from ..jobs import Job, runs_of
from ..layers import unwrap
from ..qt import QT, is_closed, is_gone
from .controls import ask_to_save, button, choice_box, control_for, group, note
from .plot import Plot
from .runs import RunsDialog

_REDRAW_SECONDS = 0.2


class Panel(Container[Widget]):
    """A view of an operation. Subclasses add their other controls, then call `lay_out`."""

    operation: Operation
    save_kinds: Mapping[str, str]

    def __init__(self, viewer: ViewerModel, action: str, tooltip: str) -> None:
        super().__init__(labels=False)
        self.viewer = unwrap(viewer)
        self.job: Job | None = None  # the last one whose result can be saved
        self._queue = Queue(self._look, self._fail, self._show_whether_busy)
        self.controls = {name: control_for(own) for name, own in self.operation.settings.items()}
        self.method = self.controls["method"]
        self.method.changed.connect(self.show_settings)
        self._reading: tuple[Callable[..., Any], str, dict[str, Any]] | None = None
        self.answer = choice_box(
            "Read it with", "The file can be read in several ways. Choose one.", {}
        )
        self.answer_button = self.action(
            "Open this way", "Read the file with this choice.", self._answer
        )
        self.answer.visible = self.answer_button.visible = False
        self._drawn_at = 0.0
        self._comparison: ExitStack | None = None
        self.run_button = self.action(action, tooltip, self.run)
        self.cancel_button = button(
            "Cancel", "Stop computing. No layers are added.", self._queue.cancel
        )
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

    @property
    def task(self) -> Task | None:
        return self._queue.task

    def values(self) -> dict[str, Any]:
        values = {name: control.value for name, control in self.controls.items()}
        # A slider's steps add up to 1.2000000000000002.
        return {k: round(v, 10) if isinstance(v, float) else v for k, v in values.items()}

    def show_settings(self) -> None:
        with_model = self.values().get("model") is not None
        names = self.operation.applicable(self.method.value, with_model=with_model)
        for name, control in self.controls.items():
            control.visible = name in names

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
        self.show_settings()

    def _forget_removed(self, event: Any) -> None:
        """A summary and a comparison end with the result's main layer."""
        if self.job is None or event.value not in self.job.layers[:1] or is_closed(self.viewer):
            return
        self.job, self._summary = None, ""
        # napari is still removing layers, and may remove the others next.
        QTimer.singleShot(0, self._clear_outcome)

    def _clear_outcome(self) -> None:
        if self._is_over():
            return
        self._end_comparison()
        if self.job is None and self.task is None:
            self.say("")
            self.plot.hide()
            for row in self._afterwards:
                row.hide()

    def _is_over(self) -> bool:
        """A job still delivers its layers when its dock has been closed."""
        return is_gone(self) or is_closed(self.viewer)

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

    def draw(self, job: Job) -> None:
        self.draw_history(getattr(job.result(), "history", {}))

    def describe(self, outcome: Outcome, seconds: float) -> str:
        return outcome.summary(seconds)

    def file_name(self, job: Job) -> str:
        return str(job.layers[0].name) if job.layers else "result"

    def save(self, job: Job, path: str) -> Callable[[], object]:
        """What writes the job's result, to be called in the background."""
        return partial(job.result().save, path)

    def submit(self, function: Callable[..., Any], *args: Any, **kwargs: Any) -> None:
        """Run now, or after the jobs that this panel already has."""
        given = {
            k: v for k, v in kwargs.items() if v is not None or k in ("coil_axis", "series_axis")
        }
        self._queue.add(lambda: submit(self.viewer, function, *args, **given))

    def read(self, reader: Callable[..., Any], path: str, options: dict[str, Any]) -> None:
        """Open a file. If it is ambiguous, the panel asks."""
        self._reading = reader, path, options
        self.answer.visible = self.answer_button.visible = False
        self.submit(reader, path, **options)

    def _answer(self) -> None:
        assert self._reading is not None
        reader, path, options = self._reading
        self.read(reader, path, options | dict([self.answer.value]))

    def _fail(self, error: BaseException) -> None:
        if self._is_over():
            return
        if not isinstance(error, AmbiguousFileError) or self._reading is None:
            return self.say(in_plain_words(error))
        labels = error.labels or [f"{error.keyword} = {option}" for option in error.choices]
        options = [(error.keyword, option) for option in error.choices]
        self.answer.choices = list(zip(labels, options, strict=True))
        self.answer.visible = self.answer_button.visible = True
        self.say(f"About this file: {error.question} Choose above.")

    def _show_whether_busy(self) -> None:
        if self._is_over():
            return
        if self.task is not None:
            self._end_comparison()
            self.bar.value, self._drawn_at = 0, 0.0
            self.plot.setVisible(self.plot.isVisible() and not isinstance(self.task, Job))
            self.say("Starting…")
        self.run_button.enabled, self._busy.visible = self.task is None, self.task is not None

    def _look(self, task: Task) -> None:
        if self._is_over():
            return
        if task.done():
            return self._finish(task)
        if task.seconds - self._drawn_at < _REDRAW_SECONDS:
            return
        progress, self._drawn_at = task.progress, task.seconds
        self.bar.value = int(1000 * progress.fraction)
        self.say(describe_progress(task))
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
        if not isinstance(task, Job) or task.outcome is None:
            return self.say(f"{self._summary}\n{task.result()}")
        self.draw(task)
        text = self.describe(task.outcome, task.seconds)
        if task.trouble is not None:
            text += f"\nIt could not be shown. {in_plain_words(task.trouble)}"
        self.say(text)
        if hasattr(task.result(), "save"):
            self.job, self._summary = task, text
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
            self.native, "Save the result", self.file_name(self.job), self.save_kinds
        ):
            write = self.save(self.job, path)

            def work(report: Callable[[Progress], None]) -> str:
                with running(report):
                    write()
                return f"Saved {path}"

            self._queue.add(lambda: Task(work, QT, undoable=False))

    def _copy_code(self) -> None:
        assert self.job is not None
        if clipboard := QApplication.clipboard():
            clipboard.setText(self.job.code)
        self.say(f"{self._summary}\nCopied: {self.job.code.splitlines()[2]}")

    def _show_runs(self) -> None:
        self.runs_dialog = RunsDialog(self.native, runs_of(self.viewer))
        self.runs_dialog.show()
