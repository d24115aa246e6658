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
from ..app.operation import Operation
from ..app.panels import measure, plots, results
from ..app.panels.items import Group, Item, Note
from ..app.questions import Question
from ..app.runs import Run
from ..app.subjects import Subject
from ..app.tools.denoise import DENOISE
from ..app.tools.reconstruct import RECONSTRUCT
from ..app.traces import series_of
from ..app.workbench import Workbench
from ..core.errors import AmbiguousFileError, FileError, InputTypeError
from ..models.model import Model
from . import variables
from .front import NotebookFront
from .loop import KernelLoop
from .renderer import NotebookRenderer, set_visible

_WAIT_SECONDS = 0.01
_TABS = ("Tools", "Measure", "Save", "Runs")
_numbers = itertools.count(1)
# The explorers that are alive, by number. Copied code uses this for one that no variable holds.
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
    except (FileError, OSError) as error:
        # The message has the cause, and the readers' frames would bury it.
        raise error.with_traceback(None) from None


class Explorer:
    """The widgets that `explore` returns. The kernel stays free while they compute.

    Attributes
    ----------
    subject, model
        What was opened, and the model that was given.
    widget
        The ipywidgets box that a cell displays.
    """

    def __init__(self, given: Any, model: Model | None, reading: Call | None = None) -> None:
        """Build the widgets for `given`, and wait until its first picture is drawn.

        `given` is the value to explore. For a file, `reading` is the call that has read it, and
        `given` may instead be the `AmbiguousFileError` that it raised, which becomes a question.
        """
        self._number = next(_numbers)
        self.model = model
        self._given: Any = None  # the subject, if it was given as a value and not as a file
        explorers[self._number] = self
        self._bench = bench = Workbench(loop := KernelLoop())
        self._renderer = NotebookRenderer(bench, loop)
        # The display handle of the still picture in each cell that shows this explorer.
        self._stills: list[Any] = []
        self._front = NotebookFront(bench, self._renderer, model, self._code_for)
        self._stage = self._front.looking.stage
        self._tool: Operation = DENOISE
        # The subject or the run for which the tool was last switched.
        self._followed: Subject | Run | None = None
        self._lay_out()
        if isinstance(given, AmbiguousFileError) and reading is not None:
            bench.questions.append(Question.of(given, reading))
        elif reading is not None:
            path = Path(reading.first)
            bench.take(Subject(given, path.name, lambda: reading.code, path=path))
        else:
            self._given = given
            bench.take(Subject(given, "", partial(self._code_for, "subject")))
        if bench.chosen is not None and bench.subject is not None:
            self._front.restore(bench.chosen)
        bench.listen(self._draw)
        bench.changed()
        variables.when_this_cell_runs_again(bench.cancel)
        self.wait()

    @property
    def subject(self) -> Any:
        """What was opened: the value that was given, or what was read from the file."""
        opened = self._bench.subject
        return opened.value if self._given is None and opened else self._given

    @property
    def result(self) -> Any:
        """The result of the run that is shown (the latest, until you choose another), or None."""
        return self._bench.chosen and self._bench.chosen.to_save()()

    @property
    def results(self) -> list[Any]:
        """The results of all runs that are kept, from the oldest to the newest."""
        return [run.to_save()() for run in self._bench.runs]

    @property
    def code(self) -> str:
        """Python that computes `result` again, and `table` if there is one."""
        return self._front.code if self._bench.chosen else ""

    @property
    def regions(self) -> Any:
        """The regions that were drawn or loaded, in the form that `measure` takes, or None."""
        return (regions := self._bench.measuring.regions) and regions.labels

    @property
    def table(self) -> Any:
        """The regions' table for the run that is shown, as `measure` returns it, or None."""
        return (table := self._bench.measuring.table) and table.table()

    def run(self) -> None:
        """Start the chosen tool with its present settings, as its button does."""
        self._bench.say("")
        self._front.forms[self._tool].start()

    def wait(self) -> Any:
        """Block until all that was started is done and drawn, and return the `result`."""
        while tasks := self._bench.tasks:
            if not all([task.done() for task in tasks]):  # noqa: C419  (asking moves each one on)
                time.sleep(_WAIT_SECONDS)
        self._stage.save_still()
        return self.result

    def _code_for(self, attribute: str) -> str:
        """Return Python for an attribute's value: a variable that holds it, or the attribute."""
        explorer = variables.name_of(self) or f"nsp.explorers[{self._number}]"
        return variables.name_of(getattr(self, attribute)) or f"{explorer}.{attribute}"

    def _lay_out(self) -> None:
        self._tools = widgets.ToggleButtons(tooltip="The tool.", style={"button_width": "auto"})
        self._panes = [widgets.VBox() for _ in _TABS]
        self._tabs = widgets.Tab(self._panes, titles=_TABS)
        self._right = widgets.VBox().add_class("sparsify-right")
        self.widget = widgets.HBox([self._stage.box, self._right]).add_class("sparsify-explorer")
        self._renderer.on(self._tools, self._take_tool)
        self._renderer.on(self._tabs, lambda _: None, "selected_index")
        self._stage.canvas.observe(self._update_stills, "still")

    def _take_tool(self, title: str) -> None:
        """Switch to the tool whose button has this `title`, and end any preview."""
        self._tool = next(tool for tool in self._front.forms if tool.title == title)
        self._bench.set_previewing(False)

    def _draw(self) -> None:
        """Draw the picture, the tabs and the plots again from the workbench's present state."""
        bench, front, draw = self._bench, self._front, self._renderer.draw
        front.follow()
        front.looking.draw()
        tab = _TABS[self._tabs.selected_index or 0]
        self._stage.canvas.pen = front.regions.pen if tab == "Measure" else ""
        is_open = bench.subject is not None or bench.chosen is not None
        set_visible(self._stage.box, is_open)
        copied_for, text = front.copied
        copied = text if copied_for == (bench.chosen, bench.measuring.table) else ""
        tabs: dict[str, list[Item]] = {
            "Tools": [
                *self._form(),
                Group("outcome", [results.offers(front), results.summary(bench), self._hint()]),
            ],
            "Measure": [measure.measure_panel(front), measure.numbers(front)],
            "Save": [results.saving(front), Note("copied", bench.unsettled or copied)],
            "Runs": [Group("listing", results.listing(front))],
        }
        for pane, (name, items) in zip(self._panes, tabs.items(), strict=True):
            tools = [self._tools] if name == "Tools" else []
            pane.children = [*tools, draw(Group(f"tab {name}", items, "row"))]
        charts = (
            plots.of_regions(front)
            if tab == "Measure" or bench.measuring.picked is not None
            else []
        )
        charts = charts or plots.of_pixel(front) or plots.of_run(front)
        self._right.children = [
            draw(results.questions(bench)),
            *([draw(results.viewing(front)), self._tabs] if is_open else []),
            draw(Group("plots", charts, "row")),
            draw(results.status(bench)),
            draw(results.progress(bench)),
        ]

    def _form(self) -> list[Item]:
        """Update the buttons of the tools that suit the input, and return the chosen one's form.

        A newly chosen run switches to its tool. A new subject switches to Reconstruct if it is a
        scan, and to Denoise otherwise.
        """
        bench, forms = self._bench, self._front.forms
        if (newest := bench.chosen or bench.subject) is not self._followed and bench.subject:
            is_scan = newest is bench.subject and bench.subject.raw_scan is not None
            self._tool = (
                newest.tool if isinstance(newest, Run) else RECONSTRUCT if is_scan else DENOISE
            )
            self._followed = newest
        tools = [tool for tool, form in forms.items() if form.applies or tool is self._tool]
        with self._renderer.drawing():
            self._tools.tooltips = [tool.help for tool in tools]
            if self._tools.options != (titles := tuple(tool.title for tool in tools)):
                self._tools.options = titles
            self._tools.value = self._tool.title
        set_visible(self._tools, bench.subject)
        return [] if bench.subject is None else [forms[self._tool].panel()]

    def _hint(self) -> Note:
        """Return the note that says what a click on the picture would do. It may be empty."""
        run = None if self._bench.previewing else self._bench.chosen
        text = ""
        if run is not None and run.outcome.rebuilt is not None:
            text = (
                "Click the image for a patch's code."
                if self._bench.shown
                else "Click an atom for its response."
            )
        elif run is not None and series_of(run.result) is not None:
            text = "Click the image for a pixel's traces."
        return Note("about the picture", text)

    def _ipython_display_(self) -> None:
        canvas = self._stage.canvas
        # The still picture comes first: with no kernel, it is all that the cell can show.
        still = canvas.still or {"text/html": f'<p class="{canvas.still_class}"></p>'}
        self._stills.append(display(still, raw=True, display_id=True))
        display(self.widget)

    def _update_stills(self, change: Any) -> None:
        """Put the canvas's new still picture into every cell that shows this explorer."""
        for handle in filter(None, self._stills):
            handle.update(change.new, raw=True)
