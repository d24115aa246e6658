"""The Qt widgets that draw the items of a panel.

Each call into Qt releases the interpreter's lock, which a busy thread then keeps for a while. So a
widget whose item has not changed is left alone.
"""

from __future__ import annotations

import html
from collections.abc import Callable
from typing import Any

from qtpy import QtWidgets as widgets
from qtpy.QtCore import Qt
from qtpy.QtGui import QColor, QPainter, QPixmap

from ...app.panels import items
from ...app.panels.renderer import PlotView, View, option_at, word_for_zero
from ...app.plotter import Sheet
from ...app.settings import Choice, Count, Factor, Flag, Number, Text
from ..qt import is_gone
from .dialogs import ask_for

# In pixels.
_LABEL_WIDTH = 100
_PLOT_HEIGHT = 220
_TABLE_HEIGHT = 150
_Policy = widgets.QSizePolicy.Policy


def _set_tooltip(widget: widgets.QWidget, text: str) -> None:
    """Set `text` as an HTML tooltip, since Qt wraps only those and takes any tag for HTML."""
    widget.setToolTip(f"<qt>{html.escape(text)}</qt>")


def _box(layout: Any, *parts: widgets.QWidget) -> widgets.QWidget:
    """Return a widget that holds the `parts` in this Qt `layout`, with no margins."""
    box = widgets.QWidget()
    box.setLayout(layout)
    layout.setContentsMargins(0, 0, 0, 0)
    layout.setSpacing(4)
    for part in parts:
        layout.addWidget(part)
    return box


class _Field(View[items.Field]):
    """A setting's label, followed by its `control`, which takes the remaining width."""

    control: Any
    # True if the user has changed the control. The value may have been refused, so it is redrawn.
    _is_touched = False

    def label(self, control: Any, *others: widgets.QWidget) -> None:
        """Make the `widget`: a row of the label, the `control` and any `others`."""
        self.control, label = control, widgets.QLabel(self.item.key)
        label.setFixedWidth(_LABEL_WIDTH)
        label.setWordWrap(True)
        control.setSizePolicy(_Policy.Ignored, _Policy.Fixed)
        self.widget = _box(widgets.QHBoxLayout(), label, control, *others)
        self.widget.layout().setStretch(1, 1)

    def act(self, act: Callable[[], object]) -> None:
        self._is_touched = not self.renderer.is_drawing
        super().act(act)

    def set(self, value: object) -> None:
        """Give the item the `value` that the user has entered."""
        self.act(lambda: self.item.set(value))

    def update(self, before: items.Field | None) -> None:
        # Equal dicts may differ in order, so a choice's labels are compared as lists too.
        options = [
            list(getattr(item and item.setting, "options", ())) for item in (before, self.item)
        ]
        if self._is_touched or before != self.item or options[0] != options[1]:
            self._is_touched = False
            self.widget.setEnabled(self.item.enabled)
            _set_tooltip(self.widget, self.item.setting.help)
            self.show(self.item.setting, before)

    def show(self, setting: Any, before: items.Field | None) -> None:
        """Make the control show the item's `setting` and value, where it showed `before`."""
        raise NotImplementedError


class _Choice(_Field):
    def make(self) -> None:
        self.label(widgets.QComboBox())
        self.control.currentIndexChanged.connect(
            lambda at: self.act(lambda: self.item.set(option_at(self.item, at)))
        )

    def show(self, setting: Choice, before: items.Field | None) -> None:
        box = self.control
        if [box.itemText(at) for at in range(box.count())] != list(setting.options):
            box.clear()
            box.addItems(list(setting.options))
            box.view().setMinimumWidth(box.view().sizeHintForColumn(0) + 24)
        box.setCurrentIndex(setting.index(self.item.value))


class _Flag(_Field):
    def make(self) -> None:
        self.widget = self.control = widgets.QCheckBox(self.item.key)
        self.control.toggled.connect(self.set)

    def show(self, setting: Flag, before: items.Field | None) -> None:
        self.control.setChecked(self.item.value)


class _Number(_Field):
    def make(self) -> None:
        setting = self.item.setting
        if isinstance(setting, Number):
            self.label(widgets.QDoubleSpinBox())
            self.control.setDecimals(len(f"{setting.step:f}".rstrip("0").partition(".")[2]))
            self.control.setRange(setting.least, setting.most)
            self.control.setSingleStep(setting.step)
        elif isinstance(setting, Count):
            self.label(widgets.QSpinBox())
            self.control.setMaximum(setting.most)
            self.control.setSuffix(setting.unit and f" {setting.unit}")
        self.control.valueChanged.connect(self.set)

    def show(self, setting: Number | Count, before: items.Field | None) -> None:
        # Setting either would rewrite what the user is typing.
        if self.control.specialValueText() != (word := word_for_zero(self.item)):
            self.control.setSpecialValueText(word)
        if self.control.value() != self.item.value:
            self.control.setValue(self.item.value)


class _Factor(_Field):
    """A slider whose integer position counts the setting's steps, with the value beside it."""

    def make(self) -> None:
        step = getattr(self.item.setting, "step", 1)
        self._readout = widgets.QLabel()
        self._readout.setFixedWidth(34)
        self.label(widgets.QSlider(Qt.Orientation.Horizontal), self._readout)
        self.control.valueChanged.connect(lambda steps: self.set(steps * step))

    def show(self, setting: Factor, before: items.Field | None) -> None:
        self.control.setRange(
            round(setting.least / setting.step), round(setting.most / setting.step)
        )
        if before is None or before.value != self.item.value:
            if not self.control.isSliderDown():
                self.control.setValue(round(self.item.value / setting.step))
            self._readout.setText(f"{self.item.value:g}")


class _Text(_Field):
    def make(self) -> None:
        browse = widgets.QPushButton("…")
        browse.clicked.connect(lambda: self.act(self._browse))
        buttons = [browse] if getattr(self.item.setting, "is_file", False) else []
        self.label(widgets.QLineEdit(), *buttons)
        self.control.editingFinished.connect(self._take)

    def _take(self) -> None:
        """Give the item the typed text once editing ends, if it has changed."""
        if self.control.text() != self.item.value:
            self.set(self.control.text())
            self.control.setText(str(self.item.value))  # the text may have been refused

    def _browse(self) -> None:
        if path := ask_for(self.widget, items.Ask(self.item.key, "open")):
            self.item.set(str(path))

    def show(self, setting: Text, before: items.Field | None) -> None:
        self.control.setPlaceholderText(setting.unset)
        if before is None or before.value != self.item.value:
            self.control.setText(str(self.item.value))


class _Button(View[items.Button]):
    def make(self) -> None:
        self.widget = widgets.QPushButton(f"{self.item.key}…" if self.item.asks else self.item.key)
        self.widget.setStyleSheet("font-weight: bold" if self.item.is_main else "")
        self.widget.clicked.connect(lambda: self.act(self._press))

    def _press(self) -> None:
        """Ask for each path in a dialog, and then act. Cancelling any dialog does nothing."""
        item, paths = self.item, []
        for ask in item.asks:
            if (path := ask_for(self.widget, ask)) is None:
                return
            paths.append(path)
        item.act(*paths)

    def update(self, before: items.Button | None) -> None:
        if before != self.item:
            self.widget.setEnabled(self.item.enabled)
            _set_tooltip(self.widget, self.item.help)


class _Note(View[items.Note]):
    def make(self) -> None:
        self.widget = widgets.QLabel()
        self.widget.setTextFormat(Qt.TextFormat.PlainText)
        self.widget.setWordWrap(True)
        self.widget.setTextInteractionFlags(Qt.TextInteractionFlag.TextSelectableByMouse)
        self.widget.setMinimumWidth(1)  # or a long path would widen the dock

    def update(self, before: items.Note | None) -> None:
        if before != self.item:
            self.widget.setText(self.item.text)


class _Bar(View[items.Bar]):
    def make(self) -> None:
        self.widget = widgets.QProgressBar()
        _set_tooltip(self.widget, "How much is done.")

    def update(self, before: items.Bar | None) -> None:
        if before != self.item:
            self.widget.setValue(round(100 * self.item.fraction))
            self.widget.setTextVisible(self.item.fraction > 0)


class _Table(View[items.Table]):
    def make(self) -> None:
        self.widget = table = widgets.QTableWidget()
        table.setFixedHeight(_TABLE_HEIGHT)
        table.setEditTriggers(table.EditTrigger.NoEditTriggers)
        table.setSelectionBehavior(table.SelectionBehavior.SelectRows)
        self.widget.verticalHeader().hide()
        self.widget.verticalHeader().setDefaultSectionSize(22)
        _set_tooltip(table, self.item.help)
        table.cellClicked.connect(lambda row, _: self.act(lambda: self.item.pick(row)))

    def update(self, before: items.Table | None) -> None:
        table, rows, picked = self.widget, self.item.rows, self.item.picked
        if before is None or before.rows != rows:
            table.setRowCount(len(rows))
            table.setColumnCount(len(rows[0]) if rows else 0)
            table.setHorizontalHeaderLabels(list(rows[0]) if rows else [])
            for row, values in enumerate(rows):
                for column, value in enumerate(values.values()):
                    table.setItem(row, column, widgets.QTableWidgetItem(str(value)))
            table.resizeColumnsToContents()
        if before is None or before.picked != picked:
            table.clearSelection() if picked is None else table.selectRow(picked)


class _Paper(widgets.QWidget):
    """The widget that paints a plot's picture and its marker, and passes on clicks."""

    def __init__(self, plot: _Plot) -> None:
        super().__init__()
        self._plot = plot
        self.pixels = QPixmap()

    def resizeEvent(self, event: Any) -> None:
        self._plot.redraw()

    def mousePressEvent(self, event: Any) -> None:
        self._plot.click(event.pos().x() / self.width(), event.pos().y() / self.height())

    def paintEvent(self, event: Any) -> None:
        if (drawing := self._plot.drawing) is None:
            return
        with QPainter(self) as painter:
            painter.setOpacity(0.4 if self._plot.is_stale else 1)
            painter.drawPixmap(self.rect(), self.pixels)
            if (place := drawing.place_of(self._plot.item.marker)) is not None:
                x, (top, bottom) = round(place * self.width()), drawing.places[2:]
                painter.setPen(QColor(self._plot.sheet.ink))
                painter.drawLine(x, round(top * self.height()), x, round(bottom * self.height()))


class _Plot(PlotView):
    def make(self) -> None:
        self.widget = _Paper(self)
        self._shown = b""  # the PNG that the widget has

    @property
    def sheet(self) -> Sheet:
        paper = self.widget
        ink = paper.palette().color(paper.foregroundRole()).name()
        return Sheet(max(paper.width(), 240), _PLOT_HEIGHT, paper.devicePixelRatioF(), ink)

    def show(self) -> None:
        if is_gone(self.widget):
            return
        if self.drawing is not None and self.drawing.png is not self._shown:
            self._shown = self.drawing.png
            self.widget.pixels.loadFromData(self._shown)
        height = self.widget.pixels.height() / self.widget.devicePixelRatioF()
        self.widget.setFixedHeight(round(height) if self.drawing else 1)
        self.widget.update()


class _Group(View[items.Group]):
    """A row or a column of items. A dock is narrow, so a row with labels becomes a column."""

    def make(self) -> None:
        item = self.item
        is_wide = any(
            isinstance(child, items.Field) and not isinstance(child.setting, Flag)
            for child in item.items
        )
        self._layout = (
            widgets.QHBoxLayout() if item.layout == "row" and not is_wide else widgets.QVBoxLayout()
        )
        self.widget = box = _box(self._layout)
        self._widgets: list[Any] = []
        if item.layout == "folded":
            self.opener = opener = widgets.QPushButton(f"► {item.key}")
            opener.setCheckable(True)
            opener.setStyleSheet("text-align: left; background: transparent")
            opener.toggled.connect(box.setVisible)
            opener.toggled.connect(lambda is_open: opener.setText(f"{'►▼'[is_open]} {item.key}"))
            self.widget = _box(widgets.QVBoxLayout(), opener, box)
            box.hide()

    def update(self, before: items.Group | None) -> None:
        layout: Any = self._layout
        wanted = [self.renderer.draw(child) for child in self.item.items if not _is_empty(child)]
        if wanted == self._widgets:
            return
        self._widgets = wanted
        for widget in [layout.itemAt(at).widget() for at in range(layout.count())]:
            if widget not in wanted:
                layout.removeWidget(widget)
                widget.hide()
        for at, widget in enumerate(wanted):
            if layout.indexOf(widget) != at:
                layout.insertWidget(at, widget)
                widget.show()


def _is_empty(item: items.Item) -> bool:
    """Return whether an item shows nothing: a note with no text, or a group of only such items."""
    if isinstance(item, items.Group):
        return all(map(_is_empty, item.items))
    return isinstance(item, items.Note) and not item.text


# The view for each type of item, and for each type of a field's setting.
KINDS: dict[type, Callable[..., View[Any]]] = {
    Choice: _Choice,
    Count: _Number,
    Number: _Number,
    Factor: _Factor,
    Flag: _Flag,
    Text: _Text,
    items.Button: _Button,
    items.Note: _Note,
    items.Bar: _Bar,
    items.Table: _Table,
    items.Plot: _Plot,
    items.Group: _Group,
}
