"""`explore`: Denoise, Learn and Reconstruct in a cell's output."""

from __future__ import annotations

import html
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import ipywidgets as widgets
from IPython.display import display

from ..app.calls import Call
from ..app.details import COLORMAPS, details_of, subject_of
from ..app.jobs import Job, Queue, describe_progress
from ..app.outcomes import OFFER_HELP, Outcome, describe_scan, review
from ..app.preview import Preview, Previewer, previewed_part
from ..app.saving import STORE_HELP, STORE_LABEL, saving, to_store
from ..app.tasks import Latest, Task
from ..app.teaching import at_sparsity, code_at
from ..core.errors import InputError, in_plain_words
from ..core.figures import as_png
from ..core.libraries import is_dask
from ..core.runtime import Progress, running
from ..core.types import Array, Region, Shape
from ..denoising.result import Denoised
from ..io.atom_store import ENDING, names_atoms
from ..models.approximation import Approximation
from ..models.model import Model
from ..mri.result import Reconstruction
from . import figures, subjects
from .controls import WIDE, dropdown, set_visible, slider_style
from .loop import KernelLoop
from .pictures import Picture, as_url
from .saving import Saving
from .stage import Stage
from .tools import DenoiseTool, LearnTool, ReconstructTool, Tool

_TOOL_OF = {Denoised: "Denoise", Model: "Learn", Reconstruction: "Reconstruct"}
_WAIT_SECONDS = 0.02


def explore(subject: Any, *, model: Model | None = None) -> Explorer:
    """Open Denoise, Learn and Reconstruct in a notebook cell. It needs no display.

    Parameters
    ----------
    subject
        An image as `denoise` takes it, a scan, a model, a result, or the file of one.
    model
        A model for Denoise to use.

    Examples
    --------
    >>> explorer = explore(movie)  # doctest: +SKIP
    >>> explorer.result  # after pressing Denoise  # doctest: +SKIP
    """
    return Explorer(subject, model)


class Explorer:
    """What `explore` returns. The kernel stays free while it computes.

    Attributes
    ----------
    result
        The latest result, or None.
    code
        Python that repeats the latest run.
    """

    def __init__(self, given: Any, model: Model | None) -> None:
        self._loop, self._given, value = KernelLoop(), given, subjects.opened(given)
        self._subject = subject = subjects.subject_of(value, model)
        self.result: Any = None
        self.code = self._summary = ""
        self._outcome: Outcome | None = None
        self._stills: list[Any] = []
        self._still_due = False
        self._queue = Queue(self._look, lambda e, _: self._say(in_plain_words(e)), self._show_busy)
        self._preview = Preview(self._show_preview, self._say, self._loop)
        self._previewer = Previewer(subject.given)
        self._drawing = Latest(lambda show: show(), self._say, self._loop)
        self._denoise = DenoiseTool(subject)
        self.tools: dict[str, Tool] = {
            "Denoise": self._denoise,
            "Learn": LearnTool(subject),
            "Reconstruct": ReconstructTool(subject),
        }
        self._lay_out(usable=not isinstance(value, Model))
        self._show_input()
        if subject.scan is not None:
            self.tool.value = "Reconstruct"
            self._say(describe_scan(subject.scan))
        if isinstance(value, Approximation):
            self._take(Outcome(value.model, metrics=value.metrics, rebuilt=value))
        elif type(value) in _TOOL_OF:
            self._take(review(value))
        self.wait()

    def _lay_out(self, usable: bool) -> None:
        self.stage = Stage(self._loop, self._request_preview, self._click, self._say)
        self.stage.canvas.observe(self._update_stills, "frame")
        self.tool = widgets.ToggleButtons(options=list(self.tools), style={"button_width": "auto"})
        self.run_button = self._button("Denoise", "Work on all of it.", self.run, "primary")
        self.cancel_button = self._button("Cancel", "Stop computing.", self._queue.cancel)
        self.save_button = self._button("Save", "Write the result to the file above.", self._save)
        self.code_button = self._button(
            "Copy as code", "The Python that repeats the run.", self._copy_code
        )
        self.methods_button = self._button(
            "Copy methods", "A paragraph for a paper.", self._copy_methods
        )
        self.bar = widgets.FloatProgress(max=1, layout={"width": "auto", "flex": "2"})
        self.status, self.copied = widgets.HTML(), widgets.Textarea(rows=4, layout=WIDE)
        self.status.add_class("sparsify-status")
        self.shown = dropdown("Show", "What lies right of the curtain.", {})
        self.sparsity = widgets.IntSlider(
            1, min=1, description="Atoms a patch", layout=WIDE, style=slider_style()
        )
        self.figure = widgets.Image(layout={"max_width": "100%", "object_fit": "contain"})
        self.saving, self.offers = Saving(), widgets.HBox(layout={"flex_flow": "row wrap"})
        self._busy = widgets.HBox([self.bar, self.cancel_button])
        copying = widgets.HBox([self.code_button, self.methods_button])
        self._afterwards = widgets.VBox(
            [self.shown, self.sparsity, self.saving.box, self.save_button, copying]
        )
        choosing = widgets.VBox(
            [self.tool, *(tool.box for tool in self.tools.values()), self.run_button]
        )
        column = [choosing, self._busy, self.status, self.offers, self._afterwards, self.copied]
        self.widget = widgets.HBox(
            [
                widgets.VBox(
                    [self.stage.box, self.figure], layout={"flex": "1 1 380px", "min_width": "0"}
                ),
                widgets.VBox(column, layout={"flex": "0 0 320px", "padding": "0 0 0 10px"}),
            ],
            layout={"flex_flow": "row wrap"},
        )
        for hidden in (self._busy, self._afterwards, self.copied, self.figure):
            set_visible(hidden, False)
        set_visible(choosing, usable)
        self._on(self.tool, self._show_tool)
        self._on(self.shown, self._show_chosen)
        self._on(self.sparsity, self._rebuild)
        self._on(
            self._denoise.controls["strength"], lambda: setattr(self._denoise.live, "value", True)
        )
        for control in (*self._denoise.controls.values(), *self._denoise.roles.values()):
            self._on(control, self._request_preview)
        self._on(self._denoise.live, self._switch_preview)
        self._show_tool()

    def _guarded(self, act: Callable[[], object]) -> Callable[..., None]:
        def guarded(_: object) -> None:
            try:
                act()
            except Exception as error:
                self._say(in_plain_words(error))

        return self._loop.handler(guarded)

    def _on(self, control: Any, act: Callable[[], object]) -> None:
        control.observe(self._guarded(act), "value")

    def _button(self, text: str, tooltip: str, act: Callable[[], object], style: str = "") -> Any:
        layout = {"width": "auto", "flex": "1 1 auto"}
        button = widgets.Button(
            description=text, tooltip=tooltip, button_style=style, layout=layout
        )
        button.on_click(self._guarded(act))
        return button

    def _say(self, text: str) -> None:
        self.status.value = html.escape(text)

    def _ipython_display_(self) -> None:
        display(self.widget)
        self._stills.append(display(self._still(), raw=True, display_id=True))

    def _still(self) -> dict[str, Any]:
        url = as_url(self.stage.still)
        return {
            "text/html": f'<img class="sparsify-still" alt="The picture" src="{url}">',
            "image/png": url.partition(",")[2],
        }

    def _update_stills(self, _: object) -> None:
        if self._still_due and self.stage.drawing.task is None:
            self._still_due = False
            for handle in filter(None, self._stills):
                handle.update(self._still(), raw=True)

    def run(self) -> None:
        """Press the chosen tool's button."""
        self._start(self.tools[self.tool.value].call())

    def _start(self, call: Call) -> None:
        self._denoise.live.value = False
        self._queue.add(lambda: Job(call, self._loop))

    def wait(self) -> Any:
        """Block until all that was started is done and drawn, and return the `result`."""
        workers = (self._queue, self._preview, self._drawing, self.stage.drawing)
        while any([own.task is not None and not own.task.done() for own in workers * 2]):  # noqa: C419
            time.sleep(_WAIT_SECONDS)
        return self.result

    def _show_tool(self) -> None:
        self._denoise.live.value = False
        self.run_button.description = self.tool.value
        for name, tool in self.tools.items():
            set_visible(tool.box, name == self.tool.value)

    def _show_busy(self) -> None:
        self.run_button.disabled = busy = self._queue.task is not None
        set_visible(self._busy, busy)

    def _look(self, task: Task) -> None:
        if not task.done():
            self.bar.value = round(task.progress.fraction, 2)
            self._say(describe_progress(task))
        elif isinstance(task, Job) and task.outcome is not None:
            names = subjects.variables(self._given, self._subject)
            self.code = (
                f"result = {task.call.function_code}({task.call.arguments_code_with(names)})"
            )
            self._take(task.outcome, task.seconds)
            self._offer(task.call, task.outcome)
        elif callable(found := task.result()):
            self._say(self._summary)
            found()
        else:
            self._say(f"{self._summary}\n{found}")

    def _offer(self, call: Call, outcome: Outcome) -> None:
        self.offers.children = [
            self._button(
                label,
                OFFER_HELP,
                partial(self._start, replace(call, kwargs=own.overruled_in(call.kwargs))),
            )
            for label, own in outcome.offers.items()
        ]
        if getattr(outcome.result, "rough", None) is not None:
            store = self._button(STORE_LABEL, STORE_HELP, partial(self._store, call), "primary")
            self.offers.children = [store, *self.offers.children]

    def _store(self, call: Call) -> None:
        if not names_atoms(path := self.saving.path.value.strip()):
            raise InputError(f"Give the file a name that ends in {ENDING}.")
        self._start(to_store(call, path))

    def _show_input(self, result: Any = None) -> None:
        image = self._subject.image
        picture, axes = Picture("Input", image.data, coarser=image.coarser), image.axes
        if isinstance(result, Reconstruction):
            picture = Picture("Zero filled", result.zero_filled.reshape(image.shape))
        self.stage.set_image(picture, result.axes if isinstance(result, Denoised) else axes)

    def _take(self, outcome: Outcome, seconds: float | None = None) -> None:
        self._outcome, self.result, self._still_due = outcome, outcome.result, True
        self.tool.value = _TOOL_OF[type(self.result)]
        self._show_input(self.result)
        details = {own.title.capitalize(): role for role, own in details_of(outcome).items()}
        learned = isinstance(self.result, Model)
        if learned and outcome.rebuilt is not None:
            self.sparsity.max = min(self.result.matrix.shape)
            self.sparsity.value = self.result.sparsity
        hint = ""
        if outcome.rebuilt is not None:
            hint = "\nClick the image for a patch's code."
        elif isinstance(self.result, Denoised) and self.result.settings["series_axis"] is not None:
            hint = "\nClick the image for a pixel's traces."
        self._summary = outcome.summary(seconds, with_offers=seconds is not None) + hint
        self._say(self._summary)
        plotted = self.result.motion if getattr(self.result, "moves", False) else None
        plotted = self.result if learned else plotted
        self._show_figure(None if plotted is None else as_png(plotted.plot()))
        self.stage.mark((), ())
        self.shown.options = [*[("Result", "")] * (not learned), *details.items()]
        self.shown.index = 0 if self.shown.options else None
        self._show_chosen()
        self.saving.offer(self.result, self._subject.image.name)
        for control, visible in (
            (self._afterwards, True),
            (self.shown, self.shown.options),
            (self.sparsity, outcome.rebuilt is not None),
            (self.code_button, self.code),
            (self.copied, False),
        ):
            set_visible(control, visible)

    def _show_figure(self, png: bytes | None) -> None:
        self.figure.value = png or b""
        set_visible(self.figure, png)

    def _show_chosen(self) -> None:
        outcome, role = self._outcome, self.shown.value
        if outcome is None or role is None or role not in ("", *details_of(outcome)):
            return self.stage.show(None)
        subject, shape = subject_of(outcome), self._subject.image.shape
        if role == "":
            lazy = getattr(subject, "is_computed_on_demand", False)
            coarser = getattr(subject, "coarser", ())
            if (rough := getattr(subject, "rough", None)) is not None:
                return self.stage.show(Picture("Rough", rough, on_demand=True))
            return self.stage.show(
                Picture("Result", subject.image.reshape(shape), on_demand=lazy, coarser=coarser)
            )
        detail = details_of(outcome)[role]

        def work(report: Callable[[Progress], None]) -> Callable[[], None]:
            with running(report):
                values = detail.values(subject)
            if detail.look in ("atoms", "mask"):
                return partial(self._show_figure, as_png(values.plot()))
            picture = Picture(
                detail.title.capitalize(),
                values.reshape(shape),
                on_demand=is_dask(values) and role != "motion",
            )
            if detail.look != "picture":
                picture.colormap, picture.limits = (
                    COLORMAPS[detail.look],
                    detail.limits(subject, values),
                )
            return partial(self.stage.show, picture)

        self._queue.add(lambda: Task(work, self._loop))

    def _switch_preview(self) -> None:
        if self._denoise.live.value:
            return self._request_preview()
        self._preview.drop()
        self._say(self._summary)
        self._show_chosen()

    def _request_preview(self) -> None:
        if self._denoise.live.value:
            key = previewed_part(self.stage.key, self.stage.plane)
            self._preview.request(self._previewer, key, self._denoise.keywords())

    def _show_preview(self, key: Region, values: Array) -> None:
        self.stage.show(Picture("Preview", values, corner=tuple(span.start for span in key)))

    def _click(self, point: Shape) -> None:
        result, rebuilt = self.result, self._outcome and self._outcome.rebuilt
        corner = tuple(point[axis] for axis in self.stage.plane)
        if rebuilt:
            code = code_at(rebuilt, point)
            self.stage.mark(code.corner[-2:], rebuilt.model.patch_shape[-2:])
            self._drawing.request(lambda: partial(self._show_figure, figures.patch_code(code)))
        elif isinstance(result, Denoised) and result.settings["series_axis"] is not None:
            self.stage.mark(corner, (1, 1))
            self._drawing.request(
                lambda: partial(self._show_figure, figures.traces_at(result, point))
            )

    def _rebuild(self) -> None:
        def show(rebuilt: Outcome) -> None:
            if rebuilt.result is self.result:
                self._outcome, self._summary = rebuilt, rebuilt.summary()
                self._show_chosen()

        outcome, sparsity = self._outcome, self.sparsity.value
        if outcome and outcome.rebuilt and outcome.rebuilt.model.sparsity != sparsity:
            self._drawing.request(lambda: partial(show, at_sparsity(outcome, sparsity)))

    def _save(self) -> None:
        if not self.saving.path.value.strip():
            raise InputError("Give the file a name.")
        path, write = self.saving.writer(self.result)
        self._queue.add(lambda: saving(write, path, self._loop))

    def _copy(self, text: str) -> None:
        """A browser may refuse the clipboard, so the text is shown as well."""
        self.stage.canvas.send({"copy": text})
        self.copied.value = text
        set_visible(self.copied, True)

    def _copy_code(self) -> None:
        self._copy(self.code)

    def _copy_methods(self) -> None:
        self._copy(self.result.methods_text())
