"""What the two toolkits' renderers share: keeping a widget for each item, and drawing plots."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import cache
from typing import Any, Generic, TypeVar

from ..charts import Chart
from ..plotter import Drawing, Sheet, drawn
from ..settings import Choice, Count, Number
from ..workbench import Workbench
from .items import Field, Item, Plot

Shown = TypeVar("Shown")


class View(Generic[Shown]):
    """The base of the classes that keep one toolkit's `widget` in step with one `item`."""

    widget: Any

    def __init__(self, renderer: Renderer, item: Shown) -> None:
        self.renderer, self.item = renderer, item
        self.make()

    def make(self) -> None:
        """Create the `widget`, and connect it to `act`."""
        raise NotImplementedError

    def update(self, before: Shown | None) -> None:
        """Make the widget show `item`. `before` is the item that it showed, or None at first."""
        raise NotImplementedError

    def act(self, act: Callable[[], object]) -> None:
        """Do what the user has asked for through the widget, with `Renderer.act`."""
        self.renderer.act(act)


class Renderer:
    """Turns items into a toolkit's widgets, and keeps one `View` for each kind of item and key.

    `kinds` has the class of view for each type of item. For a `Field`, the type of its setting
    counts.
    """

    def __init__(self, bench: Workbench, kinds: Mapping[type, Callable[..., View[Any]]]) -> None:
        self.bench, self._kinds = bench, kinds
        self.views: dict[tuple[type, str], View[Any]] = {}
        self.is_drawing = False

    @contextmanager
    def drawing(self) -> Iterator[None]:
        """Return a context in which changes to widgets do not count as the user's actions."""
        before, self.is_drawing = self.is_drawing, True
        try:
            yield
        finally:
            self.is_drawing = before

    def draw(self, item: Item) -> Any:
        """Return the item's widget, which is made the first time and brought up to date later."""
        kind = type(item.setting) if isinstance(item, Field) else type(item)
        with self.drawing():
            if (view := self.views.get((kind, item.key))) is None:
                self.views[kind, item.key] = view = self._kinds[kind](self, item)
                view.update(None)
            else:
                before, view.item = view.item, item
                view.update(before)
        return view.widget

    def act(self, act: Callable[[], object]) -> None:
        """Do a user's action through `Workbench.attempt`, which shows any error as a message.

        It does nothing inside `drawing`, where it was this code that changed the widget.
        """
        if not self.is_drawing:
            self.bench.attempt(act)


class PlotView(View[Plot]):
    """The base of a plot's view, which draws the chart off the loop.

    A toolkit's subclass implements `sheet` and `show`. `drawing` is the latest picture, and it
    `is_stale` while that of a newer source is awaited.

    "The loop" is the toolkit's event loop, so off it means on a background thread.
    """

    def __init__(self, renderer: Renderer, item: Plot) -> None:
        self.drawing: Drawing | None = None
        self._requested: object = None
        self._chart: Callable[[], Chart | None] = cache(item.chart)
        self._latest = renderer.bench.latest(self._arrive)
        self.is_stale = False
        super().__init__(renderer, item)

    @property
    def sheet(self) -> Sheet:
        """The size and the text colour that the widget needs now."""
        raise NotImplementedError

    def show(self) -> None:
        """Display the `drawing` with the item's marker, and dim it if it `is_stale`."""
        raise NotImplementedError

    def update(self, before: Plot | None) -> None:
        if before is not None and before.source != self.item.source:
            self._chart, self.is_stale = cache(self.item.chart), True
        self.redraw()

    def redraw(self) -> None:
        """Request a new drawing if the chart or the `sheet` has changed, and `show` the last."""
        chart, sheet = self._chart, self.sheet
        if self._requested != (request := (chart, sheet)):
            self._requested = request
            self._latest.request(lambda: (chart, (content := chart()) and drawn(content, sheet)))
        self.show()

    def _arrive(self, finished: tuple[object, Drawing | None]) -> None:
        """Show a drawing that is `finished`, given after the function that made its chart.

        The drawing is None if that function gave no chart.
        """
        chart, self.drawing = finished
        self.is_stale = chart is not self._chart
        self.show()

    def click(self, across: float, down: float) -> None:
        """Pass on a click at these fractions of the sheet's width and height to the item."""
        if (drawing := self.drawing) is not None and (click := self.item.click) is not None:
            self.act(lambda: click(*drawing.value_at(across, down)))


def word_for_zero(field: Field) -> str:
    """Return the text that a number's field shows for 0, such as "Automatic (8)", or "".

    The value in brackets is the one that the method chose.
    """
    setting = field.setting
    if isinstance(setting, Count):
        word = "Automatic"
    else:
        word = setting.unset if isinstance(setting, Number) else ""
    return f"{word} ({field.used})" if word and field.used is not None else word


def option_at(field: Field, index: int) -> Any:
    """Return the value of the option with this `index`, in a field whose setting is a `Choice`."""
    assert isinstance(field.setting, Choice)
    return list(field.setting.options.values())[index]
