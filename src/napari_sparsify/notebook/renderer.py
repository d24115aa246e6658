"""The ipywidgets that draw the items of a panel."""

from __future__ import annotations

import html
from collections.abc import Callable
from pathlib import Path
from typing import Any

import anywidget
import ipywidgets as widgets
import traitlets

from ..app.panels import items
from ..app.panels.renderer import PlotView, Renderer, View, option_at, word_for_zero
from ..app.plotter import Sheet
from ..app.settings import Choice, Count, Factor, Flag, Number, Text
from ..app.workbench import Workbench
from ..core.errors import InputError
from .loop import KernelLoop
from .pictures import as_url

_HERE = Path(__file__).parent


def labelled(label: str, tooltip: str) -> dict[str, Any]:
    """Return the keywords that all controls with a label share."""
    return {"description": label, "tooltip": tooltip, "layout": {"width": "auto"}}


def set_visible(widget: Any, visible: object) -> None:
    """Show the widget if `visible` is truthy, and otherwise hide it so that it takes no room."""
    widget.layout.display = None if visible else "none"


class NotebookRenderer(Renderer):
    """Draws items as ipywidgets.

    A kernel may receive the messages of widgets on any thread, so every action is moved to the
    thread of `loop`.
    """

    def __init__(self, bench: Workbench, loop: KernelLoop) -> None:
        super().__init__(bench, _KINDS)
        self._loop = loop

    def act(self, act: Callable[[], object]) -> None:
        self._loop.handler(super().act)(act)

    def soon(self, draw: Callable[[], object]) -> None:
        """Call `draw` on the loop's thread. Unlike `act`, this leaves the status line alone."""
        self._loop.handler(draw)()

    def on(self, control: Any, act: Callable[[Any], object], trait: str = "value") -> None:
        """Run `act` as the user's action whenever the user changes a `trait` of `control`.

        `act` gets the new value, since the control may have been drawn again by then.
        """
        control.observe(lambda change: self.act(lambda: act(change.new)), trait)


class _Field(View[items.Field]):
    """The control of any setting but a `Choice`."""

    renderer: NotebookRenderer

    def make(self) -> None:
        setting = self.item.setting
        common = labelled(setting.label, setting.help)
        if isinstance(setting, Flag):
            self.widget = widgets.Checkbox(indent=False, **common)
        elif isinstance(setting, Text):
            self.widget = widgets.Text(continuous_update=False, **common)
        elif isinstance(setting, Factor):
            digits = ".0f" if setting.step == 1 else ".2f"
            self.widget = widgets.FloatSlider(
                self.item.value,
                min=setting.least,
                max=setting.most,
                step=setting.step,
                readout_format=digits,
                **common,
            )
        elif isinstance(setting, Number):
            self.widget = widgets.BoundedFloatText(
                setting.least, min=setting.least, max=setting.most, step=setting.step, **common
            )
        elif isinstance(setting, Count):
            self.widget = widgets.BoundedIntText(max=setting.most, **common)
        self.renderer.on(self.widget, self._set)

    def _set(self, value: Any) -> None:
        """Take the user's value, but not a slider's echo of ours, rounded to its steps."""
        setting = self.item.setting
        if not isinstance(setting, Factor) or abs(value - self.item.value) > 0.51 * setting.step:
            self.item.set(value)

    def update(self, before: items.Field | None) -> None:
        # A browser would answer a slider's new range with its old value.
        with self.widget.hold_sync():
            self._show(before)

    def _show(self, before: items.Field | None) -> None:
        """Bring the widget's range, value and tooltip up to date. `before` is as in `update`."""
        item, setting = self.item, self.item.setting
        if isinstance(setting, Factor):
            self.widget.max = max(setting.most, item.value)
            self.widget.min = min(setting.least, item.value)
        elif isinstance(setting, Text):
            self.widget.placeholder = setting.unset
        # A value that has not changed is left alone, since the user may be dragging it. A flag or a
        # text is always set, since what the user entered may have been refused.
        if before is None or before.value != item.value or isinstance(setting, Flag | Text):
            self.widget.value = item.value
        zero = f" 0: {word}." if (word := word_for_zero(item)) else ""
        self.widget.disabled, self.widget.tooltip = not item.enabled, setting.help + zero


class _Choice(View[items.Field]):
    renderer: NotebookRenderer

    def make(self) -> None:
        self.widget = widgets.Dropdown(**labelled(self.item.key, ""))
        self.renderer.on(self.widget, lambda at: self.item.set(option_at(self.item, at)), "index")

    def update(self, before: items.Field | None) -> None:
        item, setting = self.item, self.item.setting
        assert isinstance(setting, Choice)
        if self.widget.options != tuple(setting.options):
            self.widget.options = tuple(setting.options)
        self.widget.index = index if (index := setting.index(item.value)) >= 0 else None
        self.widget.disabled, self.widget.tooltip = not item.enabled, setting.help


class _Button(View[items.Button]):
    """A button with a text box for each path that it asks for, on the kernel's machine."""

    def make(self) -> None:
        self.button = widgets.Button(description=self.item.key, layout={"width": "auto"})
        self.button.on_click(lambda _: self.act(self._press))
        self.names = [
            widgets.Text(**labelled(ask.label, "A path where the kernel runs."))
            for ask in self.item.asks
        ]
        self.replace = widgets.Checkbox(
            indent=False, **labelled("Replace it", "Write over the file of that name.")
        )
        self._ask_to_replace(False)
        for name in self.names:
            name.observe(lambda _: self._ask_to_replace(False), "value")
        parts = [*self.names, self.replace, self.button]
        self.widget = widgets.HBox(parts).add_class("sparsify-file") if self.names else self.button

    def _ask_to_replace(self, asked: bool) -> None:
        """Untick "Replace it", and show that box only if `asked`."""
        self.replace.value = False
        set_visible(self.replace, asked)

    def update(self, before: items.Button | None) -> None:
        item = self.item
        self.button.disabled, self.button.tooltip = not item.enabled, item.help
        self.button.button_style = "primary" if item.is_main else ""
        if before is not None and before.enabled != item.enabled:
            self._ask_to_replace(False)
        for name, ask, old in zip(self.names, item.asks, (before or item).asks, strict=True):
            # A name that the user has typed stays for as long as it suits what is saved.
            is_suited = (
                ask.endings.keys() <= old.endings.keys()
                and ask.name.split()[-1:] == old.name.split()[-1:]
            )
            if before is None or (
                ask.proposal != old.proposal and (name.value == old.proposal or not is_suited)
            ):
                name.value = ask.proposal

    def _press(self) -> None:
        """Call the item's action with the typed paths.

        An empty name raises `InputError`. So does saving over a file, until "Replace it" is ticked.
        """
        paths = []
        for name, ask in zip(self.names, self.item.asks, strict=True):
            if not name.value.strip():
                raise InputError(f"Type a name under {ask.label}.")
            paths.append(path := Path(name.value.strip()).expanduser().absolute())
            existing = [
                file for file in (path, *ask.beside(path)) if ask.kind == "save" and file.exists()
            ]
            self._ask_to_replace(is_refused := bool(existing) and not self.replace.value)
            if is_refused:
                raise InputError(f"{existing[0]} exists. Tick Replace it, or choose another name.")
        if self.item.enabled:
            self.item.act(*paths)


class _Note(View[items.Note]):
    def make(self) -> None:
        self.widget = (
            widgets.HTML()
            .add_class("sparsify-note")
            .add_class(f"sparsify-{self.item.key.split()[0]}")
        )

    def update(self, before: items.Note | None) -> None:
        self.widget.value = html.escape(self.item.text)
        set_visible(self.widget, self.item.text)


class _Bar(View[items.Bar]):
    def make(self) -> None:
        self.widget = widgets.FloatProgress(
            max=1, tooltip="How much is done.", layout={"width": "auto"}
        )

    def update(self, before: items.Bar | None) -> None:
        self.widget.value = round(self.item.fraction, 2)


class _Clickable(anywidget.AnyWidget):  # type: ignore[misc]
    """A table or a plot in ``clickable.js``. It sends a message when it is clicked."""

    _esm = (_HERE / "clickable.js").read_text(encoding="utf-8")
    content = traitlets.Unicode().tag(sync=True)
    # The position of a vertical line, as a fraction of the width; and the index of the picked row.
    # Each is -1 if there is none.
    marker = traitlets.Float(-1).tag(sync=True)
    picked = traitlets.Int(-1).tag(sync=True)
    is_stale = traitlets.Bool().tag(sync=True)
    # The fields of a plot's `Sheet`, which the browser reports: its size and its text's colour.
    sheet = traitlets.List().tag(sync=True)


class _Table(View[items.Table]):
    def make(self) -> None:
        self.widget = _Clickable().add_class("sparsify-table")
        self.widget.on_msg(lambda _, message, __: self.act(lambda: self.item.pick(message["row"])))

    def update(self, before: items.Table | None) -> None:
        rows = self.item.rows
        if before is None or before.rows != rows:
            lines = [[f"<th>{html.escape(name)}" for name in row] for row in rows[:1]]
            lines += [[f"<td>{html.escape(str(value))}" for value in row.values()] for row in rows]
            body = "".join(f"<tr>{''.join(cells)}" for cells in lines)
            self.widget.content = f'<table title="{html.escape(self.item.help)}">{body}</table>'
        self.widget.picked = -1 if self.item.picked is None else self.item.picked


class _Plot(PlotView):
    renderer: NotebookRenderer

    def make(self) -> None:
        self.widget = _Clickable().add_class("sparsify-plot")
        self._shown = b""  # the PNG that the widget has
        # "at" is the click's position, as fractions of the picture's width and height.
        self.widget.on_msg(lambda _, message, __: self.click(*message["at"]))
        self.widget.observe(lambda _: self.renderer.soon(self.redraw), "sheet")

    @property
    def sheet(self) -> Sheet:
        return Sheet(*self.widget.sheet)

    def show(self) -> None:
        drawing = self.drawing
        if drawing is not None and drawing.png is not self._shown:
            self._shown, title = drawing.png, html.escape(drawing.chart.title)
            self.widget.content = f'<img alt="{title}" src="{as_url(drawing.png)}">'
        place = drawing and drawing.place_of(self.item.marker)
        self.widget.marker = -1 if place is None else place
        self.widget.is_stale = self.is_stale
        set_visible(self.widget, drawing)


class _Group(View[items.Group]):
    def make(self) -> None:
        key, layout = self.item.key, self.item.layout
        self.box = (widgets.HBox if layout == "row" else widgets.VBox)()
        self.box.add_class(f"sparsify-{layout}").add_class(f"sparsify-{key.split()[0].lower()}")
        self.widget = (
            widgets.Accordion([self.box], titles=[key]) if layout == "folded" else self.box
        )

    def update(self, before: items.Group | None) -> None:
        self.box.children = list(map(self.renderer.draw, self.item.items))


# The view for each type of item, and for each type of a field's setting.
_KINDS: dict[type, Callable[..., View[Any]]] = {
    **dict.fromkeys((Count, Number, Factor, Flag, Text), _Field),
    Choice: _Choice,
    items.Button: _Button,
    items.Note: _Note,
    items.Bar: _Bar,
    items.Table: _Table,
    items.Plot: _Plot,
    items.Group: _Group,
}
