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
    """The `widget` of one item."""

    widget: Any

    def __init__(self, renderer: Renderer, item: Shown) -> None:
        self.renderer, self.item = renderer, item
        self.make()

    def make(self) -> None:
        """Create the `widget`, and connect it to `act`."""
        raise NotImplementedError

    def update(self, before: Shown | None) -> None:
        """Make the widget show `item`, where it showed `before`."""
        raise NotImplementedError

    def act(self, act: Callable[[], object]) -> None:
        """Do what the user has asked for. What drawing does to a widget asks for nothing."""
        self.renderer.act(act)


class Renderer:
    """`kinds` has the view for each type of item, and for each type of a field's setting."""

    def __init__(self, bench: Workbench, kinds: Mapping[type, Callable[..., View[Any]]]) -> None:
        self.bench, self._kinds = bench, kinds
        self.views: dict[tuple[type, str], View[Any]] = {}
        self.is_drawing = False

    @contextmanager
    def drawing(self) -> Iterator[None]:
        before, self.is_drawing = self.is_drawing, True
        try:
            yield
        finally:
            self.is_drawing = before

    def draw(self, item: Item) -> Any:
        """The item's widget, brought up to date."""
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
        if not self.is_drawing:
            self.bench.attempt(act)


class PlotView(View[Plot]):
    """A toolkit's subclass gives its `sheet`, and shows the `drawing`."""

    def __init__(self, renderer: Renderer, item: Plot) -> None:
        self.drawing: Drawing | None = None
        self._requested: object = None
        self._chart: Callable[[], Chart | None] = cache(item.chart)
        self._latest = renderer.bench.latest(self._arrive)
        self.is_stale = False
        super().__init__(renderer, item)

    @property
    def sheet(self) -> Sheet:
        raise NotImplementedError

    def show(self) -> None:
        """The `drawing`, dimmed if it `is_stale`, with the item's marker."""
        raise NotImplementedError

    def update(self, before: Plot | None) -> None:
        if before is not None and before.source != self.item.source:
            self._chart, self.is_stale = cache(self.item.chart), True
        self.redraw()

    def redraw(self) -> None:
        """Also after a change of the sheet."""
        chart, sheet = self._chart, self.sheet
        if self._requested != (request := (chart, sheet)):
            self._requested = request
            self._latest.request(lambda: (chart, (own := chart()) and drawn(own, sheet)))
        self.show()

    def _arrive(self, found: tuple[object, Drawing | None]) -> None:
        self.drawing, self.is_stale = found[1], found[0] is not self._chart
        self.show()

    def click(self, across: float, down: float) -> None:
        """At these shares of the sheet."""
        if (drawing := self.drawing) is not None and (click := self.item.click) is not None:
            self.act(lambda: click(*drawing.value_at(across, down)))


def word_for_zero(field: Field) -> str:
    """Of a number that can be left to the method, with what that chose."""
    setting = field.setting
    word = (
        "Automatic"
        if isinstance(setting, Count)
        else setting.unset
        if isinstance(setting, Number)
        else ""
    )
    return f"{word} ({field.used})" if word and field.used is not None else word


def option_at(field: Field, index: int) -> Any:
    """The value of a choice's option."""
    assert isinstance(field.setting, Choice)
    return list(field.setting.options.values())[index]
