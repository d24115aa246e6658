"""What the three widgets share: settings, a run button, progress and what came of it."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import CancelledError
from typing import Any

from magicgui.widgets import Container, ProgressBar, Widget
from napari.components import ViewerModel
from qtpy.QtCore import Qt
from qtpy.QtWidgets import QFrame, QPushButton, QScrollArea, QVBoxLayout, QWidget

from ...app.jobs import Queue, describe_progress
from ...app.operations import Operation
from ...app.tasks import Task
from ...core.errors import AmbiguousFileError, in_plain_words
from .. import submit
from ..jobs import Job
from ..layers import unwrap
from ..qt import is_closed, is_gone
from .controls import button, choice_box, control_for, group, note
from .plot import Plot

_REDRAW_SECONDS = 0.2


class Panel(Container[Widget]):
    """A view of an operation. Subclasses add their other controls, then call `lay_out`."""

    operation: Operation

    def __init__(self, viewer: ViewerModel, action: str, tooltip: str) -> None:
        super().__init__(labels=False)
        self.viewer = unwrap(viewer)
        self.job: Job | None = None  # the last one that gave a result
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
        self._failures: list[str] = []
        self.run_button = self.action(action, tooltip, self.run)
        self.cancel_button = button(
            "Cancel", "Stop computing. No layers are added.", self._queue.cancel
        )
        self.bar = ProgressBar(max=1000, tooltip="How much of the job is done, in percent.")
        self.status, self.plot = note(), Plot()
        self._busy = group(self.bar, self.cancel_button, horizontal=True)
        self._before_status: list[Any] = []
        self._afterwards: list[Any] = []

    @property
    def summary(self) -> str:
        """What the status shows when there is no news."""
        return ""

    @property
    def task(self) -> Task | None:
        return self._queue.task

    def values(self) -> dict[str, Any]:
        return {name: control.value for name, control in self.controls.items()}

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
            *self._before_status,
            self.status,
            *self._afterwards,
            self.plot,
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
        self._busy.hide()
        self.show_settings()

    def _is_over(self) -> bool:
        """A job still delivers its layers when its dock has been closed."""
        return is_gone(self) or is_closed(self.viewer)

    def _show_advanced(self, shown: bool) -> None:
        self.advanced.setText(f"{'▼' if shown else '►'} Advanced")
        self._groups[1].visible = shown

    def action(self, text: str, tooltip: str, act: Callable[[], object]) -> Any:
        """A button whose errors are shown in the panel."""

        def guarded() -> None:
            self._failures = []
            try:
                act()
            except Exception as error:
                self.say(in_plain_words(error))

        return button(text, tooltip, guarded)

    def say(self, text: str) -> None:
        self.status.value, self.status.visible = text, bool(text)

    def run(self) -> None:
        raise NotImplementedError

    def started(self) -> None:
        """A task has begun."""

    def submit(self, function: Callable[..., Any], *args: Any, **kwargs: Any) -> None:
        """Run now, or after the jobs that this panel already has."""
        given = {
            k: v for k, v in kwargs.items() if v is not None or k in ("coil_axis", "series_axis")
        }
        name = getattr(args[0][0] if isinstance(args[0], list) else args[0], "name", "")
        self._queue.add(lambda: submit(self.viewer, function, *args, **given), name)

    def read(self, reader: Callable[..., Any], path: str, options: dict[str, Any]) -> None:
        """Open a file. If it is ambiguous, the panel asks."""
        self._reading = reader, path, options
        self.answer.visible = self.answer_button.visible = False
        self.submit(reader, path, **options)

    def _answer(self) -> None:
        assert self._reading is not None
        reader, path, options = self._reading
        self.read(reader, path, options | dict([self.answer.value]))

    def _fail(self, error: BaseException, name: str) -> None:
        if self._is_over():
            return
        if isinstance(error, CancelledError):
            return self.say(in_plain_words(error))
        if not isinstance(error, AmbiguousFileError) or self._reading is None:
            self._failures.append(f"{name}: " * bool(name) + self.explain(error))
            return self.say("\n".join(self._failures))
        labels = error.labels or [f"{error.keyword} = {option}" for option in error.choices]
        options = [(error.keyword, option) for option in error.choices]
        self.answer.choices = list(zip(labels, options, strict=True))
        self.answer.visible = self.answer_button.visible = True
        self.say(f"About this file: {error.question} Choose above.")

    def explain(self, error: BaseException) -> str:
        return in_plain_words(error)

    def _show_whether_busy(self) -> None:
        if self._is_over():
            return
        if self.task is not None:
            self.started()
            self.bar.value, self._drawn_at = 0, 0.0
            self.plot.setVisible(self.plot.isVisible() and not isinstance(self.task, Job))
            self.say("Starting…")
        self.run_button.enabled, self._busy.visible = self.task is None, self.task is not None

    def _look(self, task: Task) -> None:
        if self._is_over():
            return
        if task.done():
            return self.finished(task)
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

    def finished(self, task: Task) -> None:
        if not isinstance(task, Job) or task.outcome is None:
            return self.say(f"{self.summary}\n{task.result()}".strip())
        saves = hasattr(task.result(), "save")
        self.job = task if saves else self.job
        lines = [self.summary if saves and task.run else task.outcome.summary(task.seconds)]
        if task.trouble is not None:
            lines.append(f"It could not be shown. {in_plain_words(task.trouble)}")
        self.say("\n".join([*self._failures, *lines]))
