"""`explore`: the workbench in a cell's output."""

from __future__ import annotations

import itertools
import os
import time
import weakref
from functools import partial
from pathlib import Path
from typing import Any

import ipywidgets as widgets
from IPython.display import display

from ..app.calls import Call
from ..app.inputs import reader_for
from ..app.operation import describe_axes
from ..app.registry import TOOLS, operation_of
from ..app.runs import Run
from ..app.subjects import Subject
from ..app.tasks import Task
from ..app.tools.denoise import DENOISE, STORE_HELP, STORE_LABEL
from ..app.tools.reconstruct import RECONSTRUCT
from ..app.traces import series_of
from ..app.workbench import OFFER_HELP, Workbench
from ..core.errors import AmbiguousFileError, FileError, InputTypeError
from ..models.model import Model
from . import variables
from .controls import Actions, Note, dropdown, offer, set_visible
from .looking import Looking
from .loop import KernelLoop
from .measuring import MeasurePane
from .runs import Chooser, RunsPane
from .saving import SavePane
from .tools import DenoiseForm, ReconstructForm, form_for

_WAIT_SECONDS = 0.01
_DOUBLE_CLICK_SECONDS = 0.5
_numbers = itertools.count(1)
explorers: weakref.WeakValueDictionary[int, Explorer] = weakref.WeakValueDictionary()


def explore(subject: Any, *, model: Model | None = None, **reading: Any) -> Explorer:
    """Open Denoise, Register, Learn, Reconstruct and Measure in a notebook, with no display.

    Parameters
    ----------
    subject
        An image as `denoise` takes it, a scan, a model, a result, or the file of one.
    model
        A model for Denoise to use.
    **reading
        For a file, the keywords of `read_image` or `read_kspace`. If it needs one that is not
        given, the explorer asks.

    Examples
    --------
    >>> explorer = explore("cells.czi", scene=1)  # doctest: +SKIP
    >>> explorer.result  # after pressing Denoise  # doctest: +SKIP
    """
    if not isinstance(subject, str | os.PathLike):
        if reading:
            raise InputTypeError(f"{next(iter(reading))}= is for reading a file, and this is none.")
        return Explorer(subject, model)
    path = Path(subject).expanduser().absolute()
    try:
        call = Call(reader_for(path, reading), [str(path)], reading)
        return Explorer(call.result(), model, call)
    except AmbiguousFileError as error:
        return Explorer(error, model, call)
    except FileError as error:
        # The message has the cause, and the readers' frames would bury it.
        raise error.with_traceback(None) from None


class Explorer:
    """What `explore` returns. The kernel stays free while it computes.

    Attributes
    ----------
    subject, model
        What was opened, and the model that was given.
    """

    def __init__(self, given: Any, model: Model | None, reading: Call | None = None) -> None:
        self._number, self.model, self._given = next(_numbers), model, None
        explorers[self._number] = self
        self._model = (
            None if model is None else Subject(model, "model", partial(self._code_for, "model"))
        )
        self._loop, self._stills, self._clicked_at = KernelLoop(), list[Any](), 0.0
        self._bench = bench = Workbench(self._draw, self._loop)
        self._actions = Actions(self._loop, bench.attempt)
        self._followed: Run | Subject | None = None
        self._is_stale = False
        with self._actions.drawing():
            self._lay_out()
        if isinstance(given, AmbiguousFileError) and reading is not None:
            bench.ask(given, reading)
        elif reading is not None:
            bench.take(Subject(given, Path(reading.first).name, lambda: reading.code))
        else:
            self._given = given
            bench.take(Subject(given, "", partial(self._code_for, "subject")))
        variables.when_this_cell_runs_again(self._stop)
        self.wait()

    @property
    def subject(self) -> Any:
        opened = self._bench.subject
        return opened.value if self._given is None and opened else self._given

    @property
    def result(self) -> Any:
        """That of the run that is shown, which is the latest until you choose another; or None."""
        return self._bench.chosen and self._bench.chosen.result

    @property
    def results(self) -> list[Any]:
        """Those of all runs that are kept."""
        return [run.result for run in self._bench.runs]

    @property
    def code(self) -> str:
        """Python that gives `result` again, and `table`."""
        return variables.with_import(self._bench.code_of_chosen) if self._bench.chosen else ""

    @property
    def table(self) -> Any:
        """What was measured in the run that is shown, as `measure` gives it; or None."""
        return (table := self._bench.table) and table.table()

    def run(self) -> None:
        """Press the chosen tool's button."""
        self._bench.say("")
        self._bench.start(self.tools[self.tool.value].call())

    def wait(self) -> Any:
        """Block until all that was started is done and drawn, and return the `result`."""
        while self._tasks:
            for task in self._tasks:
                task.done()
            time.sleep(_WAIT_SECONDS * bool(self._tasks))
        return self.result

    @property
    def _tasks(self) -> list[Task]:
        workers = (self._looking.preview, self.stage.drawing, self.figure.drawing)
        return [*self._bench.tasks, *(w.task for w in workers if w.task and not w.task.has_ended)]

    def _code_for(self, attribute: str) -> str:
        own = variables.name_of(self) or f"nsp.explorers[{self._number}]"
        return variables.name_of(getattr(self, attribute)) or f"{own}.{attribute}"

    def _stop(self) -> None:
        self._bench.preview(False)
        self._bench.cancel()

    def _lay_out(self) -> None:
        bench, actions = self._bench, self._actions
        self.tools = {tool.title: form_for(tool, actions) for tool in TOOLS}
        form = self.tools[DENOISE.title]
        assert isinstance(form, DenoiseForm)
        self._live = form.live
        self.tool = widgets.ToggleButtons(
            options=list(self.tools),
            tooltips=[tool.help for tool in TOOLS],
            tooltip="The tool.",
            style={"button_width": "auto"},
        )
        self.run_button = actions.button("", "", self._press, "primary")
        self.cancel_button = actions.button("Cancel", "Stop computing.", self._stop)
        self.bar = widgets.FloatProgress(
            max=1, tooltip="How much is done.", layout={"width": "auto", "flex": "2"}
        )
        self.about, self.status, self.summary = Note("about"), Note("status"), Note("summary")
        self.answer = dropdown("Read it with", "The file can be read in several ways. Choose one.")
        self.answer_button = actions.button(
            "Open", "Read the file with this choice.", self._answer, "primary"
        )
        self.chooser, self.measuring = (
            Chooser(bench, actions, self._choose),
            MeasurePane(bench, actions),
        )
        self._looking = Looking(bench, self._loop, actions, form, self.measuring)
        self.stage, self.figure = self._looking.stage, self._looking.figure
        self.saving = SavePane(
            bench, actions, lambda: variables.with_import(bench.code), self._copy
        )
        self.listing = RunsPane(bench, actions)
        self.offers, self._offered = widgets.HBox(layout={"flex_flow": "row wrap"}), object()
        self._busy = widgets.HBox([self.bar, self.cancel_button])
        self._asking = widgets.HBox([self.answer, self.answer_button])
        self._forms = widgets.VBox(
            [self.tool, *(own.box for own in self.tools.values()), self.run_button]
        )
        panes = {
            "Tools": self._forms,
            "Measure": self.measuring.box,
            "Save": self.saving.box,
            "Runs": self.listing.box,
        }
        self.tabs = widgets.Tab(list(panes.values()), titles=list(panes))
        left = [self.chooser.box, self.stage.box, self.chooser.sparsity, self.figure.image]
        self._left = widgets.VBox(left, layout={"flex": "1 1 380px", "min_width": "0"})
        right = [
            self.about,
            self._asking,
            self.tabs,
            self._busy,
            self.status,
            self.summary,
            self.offers,
        ]
        self._right = widgets.VBox(right, layout={"flex": "0 0 370px", "padding": "0 0 0 8px"})
        self.widget = widgets.HBox([self._left, self._right], layout={"flex_flow": "row wrap"})
        self.widget.add_class("sparsify-explorer")
        actions.on(self.tool, lambda _: bench.preview(False))
        actions.on(self._live, bench.preview)
        actions.on(form.controls["strength"], lambda _: bench.preview(True))
        actions.watch(self.measuring.pen)
        actions.watch(self.tabs, trait="selected_index")
        self.stage.canvas.observe(self._update_stills, "still")

    def _press(self) -> None:
        before, self._clicked_at = self._clicked_at, time.monotonic()
        if not self._bench.is_running and self._clicked_at - before > _DOUBLE_CLICK_SECONDS:
            self.run()

    def _answer(self) -> None:
        if (question := self._bench.question) is not None:
            self._bench.start(question.answers[self.answer.value])

    def _choose(self, run: Run) -> None:
        shown = self._bench.shown
        self._bench.choose(run)
        self._bench.show(shown)
        self._restore(run)

    def _restore(self, run: Run) -> None:
        if self._bench.subject is not None:
            with self._actions.drawing():
                self.tool.value = run.tool.title
                self.tools[run.tool.title].restore(run)

    def _copy(self, text: str) -> None:
        self.stage.canvas.send({"copy": text})

    def _draw(self) -> None:
        """Drawing may change the workbench, and is then done once more."""
        self._is_stale = True
        while self._is_stale and not self._actions.is_drawing:
            self._is_stale = False
            with self._actions.drawing():
                self._draw_forms()
                self._draw_news()
                name = self._file_name
                self.measuring.draw(name)
                self.saving.draw(name)
                self.listing.draw()
                self.chooser.draw()
                self._looking.draw()
                self.stage.canvas.pen = self.measuring.pen.value * (self.tabs.selected_index == 1)

    @property
    def _file_name(self) -> str:
        subject = self._bench.subject
        return "" if subject is None else subject.shown.name or Path(subject.name).stem

    def _draw_forms(self) -> None:
        bench, subject, run = self._bench, self._bench.subject, self._bench.chosen
        set_visible(self._forms, subject)
        if subject is None:
            return
        for form in self.tools.values():
            form.draw(subject, bench.runs, self._model)
        if self._followed is None and subject.raw_scan is not None:
            self.tool.value = RECONSTRUCT.title
        if (run or subject) is not self._followed:
            if self._followed is None and run is not None:
                self._restore(run)
            self._followed, self._is_stale = run or subject, True
            for form in self.tools.values() if run else ():
                form.feed(run)  # type: ignore[arg-type]
        for title, form in self.tools.items():
            set_visible(form.box, title == self.tool.value)
        self.run_button.description = self.tool.value
        self.run_button.tooltip = self.tools[self.tool.value].tool.help
        self.run_button.disabled, self._live.value = bench.is_running, bench.previewing

    def _draw_news(self) -> None:
        bench, run, preview = self._bench, self._bench.chosen, self._looking.preview.task
        question, form = bench.question, self.tools[RECONSTRUCT.title]
        assert isinstance(form, ReconstructForm)
        about = question.text if question else ""
        if (subject := bench.subject) is not None:
            what = (
                form.experiment.description
                if subject.raw_scan and form.input.value is subject
                else describe_axes(subject.shown)
            )
            about = f"{name}: {what}" if (name := subject.name or subject.shown.name) else what
        self.about.say(about)
        offer(
            self.answer,
            {label: label for label in (question.answers if question else ())},
            self.answer.value,
        )
        set_visible(self._asking, question)
        for part in (self._left, self.tabs):
            set_visible(part, subject or run)
        tasks = [*bench.tasks, *([preview] if preview and not preview.has_ended else [])]
        self.bar.value = round(tasks[0].progress.fraction, 2) if tasks else 0
        set_visible(self._busy, tasks)
        self.status.say(bench.status)
        if self._offered != (state := (run, run and run.outcome.sparsity, bench.previewing)):
            self._offered, shown = state, None if bench.previewing else run
            self.summary.say("" if shown is None else f"{shown.summary}{_hint(shown)}")
            self.offers.children = [] if shown is None else self._offer_buttons()

    def _offer_buttons(self) -> list[Any]:
        bench, button = self._bench, self._actions.button

        def start(call: Call) -> None:
            if not bench.is_running:
                with self._actions.drawing():
                    tool = operation_of(call.function)
                    self.tools[tool.title].set_values(tool.values(call.kwargs), call.kwargs)
                bench.start_rival(call)

        def store() -> None:
            bench.store(Path(self.saving.file.path.value.strip()).expanduser().absolute())

        buttons = [button(STORE_LABEL, STORE_HELP, store, "primary")] if bench.needs_a_store else []
        return buttons + [
            button(label, OFFER_HELP, partial(start, own)) for label, own in bench.offers.items()
        ]

    def _ipython_display_(self) -> None:
        display(self.widget)
        still = self.stage.canvas.still or {
            "text/html": f'<p class="{self.stage.canvas.still_class}"></p>'
        }
        self._stills.append(display(still, raw=True, display_id=True))

    def _update_stills(self, change: Any) -> None:
        for handle in filter(None, self._stills):
            handle.update(change.new, raw=True)


def _hint(run: Run) -> str:
    if run.outcome.rebuilt is not None:
        return "\nClick the image for a patch's code."
    return "\nClick the image for a pixel's traces." * (series_of(run.result) is not None)
