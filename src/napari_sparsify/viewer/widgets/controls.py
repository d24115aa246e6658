"""The kinds of control that the widgets are made of."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from magicgui.widgets import (
    CheckBox,
    ComboBox,
    Container,
    FloatSlider,
    FloatSpinBox,
    Label,
    PushButton,
    Widget,
)
from napari.components import ViewerModel
from napari.layers import Labels, Layer
from qtpy.QtCore import Qt
from qtpy.QtWidgets import (
    QComboBox,
    QFileDialog,
    QSizePolicy,
    QTableWidget,
    QTableWidgetItem,
    QWidget,
)

from ...app.inputs import AXIS_ROLES
from ...app.settings import Choice, Count, Factor, Flag, Setting
from ...core.axis_options import letters_of
from ...core.errors import InputError
from ...denoising.result import Denoised
from ...io.formats import ENDINGS
from ..inputs import axes_of
from ..layers import finest, is_picture, record_of
from ..qt import is_gone

# A layer's events after which its axes may be others.
_CHANGES = ("data", "axis_labels", "units", "scale")


def narrow(box: ComboBox) -> ComboBox:
    """Keep long names from widening the dock."""
    box.native.setSizeAdjustPolicy(QComboBox.SizeAdjustPolicy.AdjustToMinimumContentsLengthWithIcon)
    box.native.setMinimumContentsLength(8)
    box.native.setSizePolicy(QSizePolicy.Policy.Expanding, QSizePolicy.Policy.Fixed)
    return box


def choice_box(label: str, tooltip: str, choices: Mapping[str, Any]) -> ComboBox:
    return narrow(ComboBox(label=label, tooltip=tooltip, choices=list(choices.items())))


class CountBox(FloatSpinBox):
    """A whole number, where 0 leaves the choice to the method.

    magicgui's own integer box can show neither a unit nor a word for 0.
    """

    def __init__(self, label: str, tooltip: str, most: int, unit: str = "") -> None:
        super().__init__(label=label, tooltip=tooltip, min=0, max=most, step=1)
        self.native.setDecimals(0)
        self.native.setSpecialValueText("Automatic")
        self.native.setSuffix(unit and f" {unit}")

    def get_value(self) -> int:
        return round(super().get_value())


def control_for(setting: Setting) -> Any:
    if isinstance(setting, Choice):
        return choice_box(setting.label, setting.help, setting.options)
    if isinstance(setting, Count):
        return CountBox(setting.label, setting.help, setting.most, setting.unit)
    if isinstance(setting, Flag):
        return CheckBox(text=setting.label, tooltip=setting.help, value=setting.default)
    control = (FloatSlider if isinstance(setting, Factor) else FloatSpinBox)(
        label=setting.label,
        tooltip=setting.help,
        value=setting.default,
        min=setting.least,
        max=setting.most,
        step=setting.step,
    )
    if not isinstance(setting, Factor):
        control.native.setSpecialValueText(setting.unset)
    return control


def show_value_used(control: Any, setting: Setting, value: object) -> None:
    """Beside the word for a setting that is left to the method."""
    if word := "Automatic" if isinstance(setting, Count) else getattr(setting, "unset", ""):
        control.native.setSpecialValueText(word if value is None else f"{word} ({value})")


def button(text: str, tooltip: str, action: Callable[[], object]) -> PushButton:
    pressed = PushButton(text=text, tooltip=tooltip)
    pressed.changed.connect(lambda: action())
    return pressed


def group(*widgets: Widget, horizontal: bool = False) -> Container[Widget]:
    box: Container[Widget] = Container(
        widgets=widgets, layout="horizontal" if horizontal else "vertical", labels=not horizontal
    )
    box.margins = (0, 0, 0, 0)
    return box


def note() -> Label:
    """A label that wraps, and shows any text as text."""
    label = Label(visible=False)
    label.native.setTextFormat(Qt.TextFormat.PlainText)
    label.native.setWordWrap(True)
    label.native.setTextInteractionFlags(Qt.TextInteractionFlag.TextSelectableByMouse)
    label.native.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Preferred)
    return label


def say(label: Label, text: str) -> None:
    label.value, label.visible = text, bool(text)


def fill_table(table: QTableWidget, rows: Sequence[Mapping[str, Any]]) -> None:
    columns = list(rows[0]) if rows else []
    table.setRowCount(len(rows))
    table.setColumnCount(len(columns))
    table.setHorizontalHeaderLabels(columns)
    table.setEditTriggers(QTableWidget.EditTrigger.NoEditTriggers)
    for row, values in enumerate(rows):
        for column, value in enumerate(values.values()):
            table.setItem(row, column, QTableWidgetItem(str(value)))


def ask_to_save(
    parent: QWidget, title: str, name: str, kinds: Mapping[str, str], folder: Path | None
) -> Path | None:
    """`kinds` maps descriptions to endings. The chosen ending is added if the name has none."""
    filters = {f"{description} (*{ending})": ending for description, ending in kinds.items()}
    endings = tuple(kinds.values())
    dialog = QFileDialog(
        parent,
        title,
        str((folder or Path()) / (name.replace("/", "_") + endings[0])),
        ";;".join(filters),
    )
    dialog.setAcceptMode(QFileDialog.AcceptMode.AcceptSave)
    # With a default suffix, the dialog asks about overwriting the name that is really written.
    dialog.setDefaultSuffix(endings[0])

    def completed(path: str) -> str:
        """Qt swaps only an ending's last part, and takes the 5x of 1.5x for one."""
        parts = "|".join("".join(endings).split(".")[1:])
        return re.sub(rf"(\.({parts}))+$", "", path) + filters[dialog.selectedNameFilter()]

    def follow(chosen: str) -> None:
        dialog.setDefaultSuffix(filters[chosen])
        for path in dialog.selectedFiles():
            dialog.selectFile(path if Path(path).is_dir() else completed(path))

    dialog.filterSelected.connect(follow)
    while dialog.exec():
        typed = dialog.selectedFiles()[0]
        path = typed if typed.lower().endswith((*endings, *ENDINGS)) else completed(typed)
        if path == typed or not Path(path).exists():
            return Path(path)
        dialog.selectFile(path)
    return None


def is_new_input(layer: Layer) -> bool:
    """Labels that have just been added are to be painted, and a denoised image is done.

    A registered movie is denoised from its source, with its motion.
    """
    record = record_of(layer)
    is_done = "motion" in record or isinstance(record.get("result"), Denoised)
    return not (is_done or isinstance(layer, Labels))


class LayerBox(ComboBox):
    """Lists the viewer's layers that pass a test, and keeps up with them."""

    def __init__(
        self,
        viewer: ViewerModel,
        label: str,
        tooltip: str,
        accepts: Callable[[Layer], bool] = is_picture,
        none: str | None = None,
        follows: Callable[[Layer], bool] | None = None,
    ) -> None:
        def choices(_: object) -> list[tuple[str, Layer | None]]:
            layers = [(layer.name, layer) for layer in reversed(viewer.layers) if accepts(layer)]
            return [(none, None), *layers] if none else [*layers]

        super().__init__(label=label, tooltip=tooltip, choices=choices)
        narrow(self)
        self._viewer, self._follows, self._followed = viewer, follows, 0
        # napari holds these weakly, so they end with the widget.
        for event in ("inserted", "removed", "renamed"):
            getattr(viewer.layers.events, event).connect(self._refresh)
        viewer.layers.selection.events.active.connect(self._follow)
        if follows and (first := next(filter(follows, self.choices), None)) is not None:
            self.value = first
        self._follow()

    def _refresh(self, _: object = None) -> None:
        if not is_gone(self):
            # magicgui looks for the chosen layer under its old name.
            before = self.value
            with self.changed.blocked():
                self.reset_choices()
                if before is not None and before in self.choices:
                    self.value = before
            if self.value is not before:
                self.changed.emit(self.value)

    def _follow(self, _: object = None) -> None:
        """Take up the active image, unless the tool would only work on its own result again."""
        active = self._viewer.layers.selection.active
        if (
            active is not None
            and record_of(active).get("role") != "live"
            and id(active) != self._followed
        ):
            self._followed = 0
        fresh = self._follows is not None and active is not None and self._follows(active)
        # A layer that was only passed over, as a job's layers came, is not a new choice.
        if fresh and not is_gone(self) and active in self.choices and id(active) != self._followed:
            self.value, self._followed = active, id(active)


class AxesBox(Container[Widget]):
    """Shows what each axis of a layer is taken for, and lets the user change that."""

    def __init__(self, source: LayerBox) -> None:
        super().__init__(label="It has", labels=False)
        self.margins = (0, 0, 0, 0)
        self._source, self._letters = source, ""
        self.boxes: dict[int, ComboBox] = {}
        self._watched: Layer | None = None
        self._seen: object = None
        source.changed.connect(self._watch)
        self._watch()

    def _watch(self) -> None:
        if self._watched is not None:
            for name in _CHANGES:
                getattr(self._watched.events, name).disconnect(self._propose_if_changed)
        self._watched, self._seen = self._source.value, None
        for name in _CHANGES if self._watched is not None else ():
            getattr(self._source.value.events, name).connect(self._propose_if_changed)
        self._propose_if_changed()

    def _propose_if_changed(self, _: object = None) -> None:
        """What the user has chosen stays for as long as the layer says the same."""
        layer = self._watched
        seen = layer is not None and (finest(layer).shape, letters_of(axes_of(layer)))
        if not is_gone(self) and seen != self._seen:
            self._seen = seen
            self._propose(layer)

    def _propose(self, layer: Layer | None) -> None:
        self._letters = "" if layer is None else letters_of(axes_of(layer))
        self.clear()
        self.boxes.clear()
        shape = () if layer is None else finest(layer).shape[: layer.ndim]
        # A plain stack needs no choice for its rows and columns.
        plain = self._letters.removesuffix("S").endswith(("YX", "ZX", "ZY"))
        taken = self._letters.removesuffix("S")[-2:] if plain else ""
        for axis, size in enumerate(shape[:-2] if plain else shape):
            if size > 1:
                roles = {f"{size} {name}": x for name, x in AXIS_ROLES.items() if x not in taken}
                tooltip = f"What axis {axis} is. Filters reach across depth and across a series."
                self.boxes[axis] = choice_box("", tooltip, roles)
                self.boxes[axis].value = self._letters[axis]
                self.append(self.boxes[axis])
        self.visible = bool(self.boxes)

    def settings(self, layer: Layer) -> dict[str, str]:
        """A changed choice as a keyword of `submit`, for a layer with as many axes."""
        if not self.boxes or len(finest(layer).shape) != len(self._letters):
            return {}
        letters = [
            self.boxes[a].value if a in self.boxes else x for a, x in enumerate(self._letters)
        ]
        if letters == list(self._letters):
            return {}
        own = zip(letters, self._letters, letters_of(axes_of(layer)), strict=True)
        return {"axis_names": "".join(new if new != old else its for new, old, its in own)}


def chosen_layers(viewer: ViewerModel, box: LayerBox, several: CheckBox) -> list[Layer]:
    layers = [box.value] if box.value is not None else []
    if several.value:
        layers = [
            layer
            for layer in viewer.layers
            if layer in viewer.layers.selection and is_picture(layer)
        ]
    if not layers:
        raise InputError(
            "Select an image layer first." if several.value else "Open an image first."
        )
    return layers
