"""The Learn transform widget."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
from magicgui.widgets import CheckBox, Slider
from napari.components import ViewerModel
from napari.layers import Labels, Shapes

from ...app.operations import LEARN
from ...app.outcomes import Outcome
from ...app.tasks import Latest
from ...app.teaching import at_sparsity, code_at
from ...models.model import Model
from ..atoms import atom_under, is_click
from ..presentation import present_detail
from ..qt import QT
from ..workspace import Run
from .controls import AxesBox, LayerBox, chosen_layers, group, note
from .results import ResultPanel
from .tiles import Tiles

_HINT = "Click the image for a patch's code, or an atom for its response."


class LearnWidget(ResultPanel):
    operation = LEARN
    result_type = Model
    compared = ((), ("error",))
    needed_to_compare = ("approximation",)

    def __init__(self, napari_viewer: ViewerModel) -> None:
        super().__init__(napari_viewer, "Learn", "Learn a sparse model of the image's patches.")
        self.image = LayerBox(self.viewer, "Image", "The layer to learn from.")
        self.axes = AxesBox(self.image)
        self.region = LayerBox(
            self.viewer,
            "Region",
            "Learn only inside these shapes or labels.",
            lambda layer: isinstance(layer, Shapes | Labels),
            "Whole image",
        )
        self.several = CheckBox(
            text="All selected layers", tooltip="Learn one model from every selected layer."
        )
        self.sparsity = Slider(
            label="Atoms a patch",
            tooltip="Rebuild the image from so many atoms in each patch.",
            min=1,
        )
        self.patch_text, self.patch_tiles = note(), Tiles()
        self._afterwards[:0] = [group(self.sparsity), group(self.patch_text), self.patch_tiles]
        self._rebuilding = Latest(self._show_rebuilt, self.say, QT)
        self._clicked: tuple[int, ...] | None = None
        advanced = [control for control in self.controls.values() if control is not self.method]
        self.lay_out([self.image, self.axes, self.method, self.region], [self.several, *advanced])
        self.save_button.text = "Save model…"
        self.sparsity.changed.connect(self._rebuild)
        self.viewer.mouse_drag_callbacks.append(self._click)

    def run(self) -> None:
        layers = chosen_layers(self.viewer, self.image, self.several)
        self.submit(
            LEARN.function,
            layers if len(layers) > 1 else layers[0],
            **LEARN.keywords(self.values()),
            mask=self.region.value,
            **self.axes.settings(layers[0]),
        )

    @property
    def summary(self) -> str:
        return super().summary and f"{super().summary}\n{_HINT}"

    def save_kinds(self, run: Run) -> dict[str, str]:
        return {"Sparsify model": ".npz"}

    def draw(self, run: Run) -> None:
        super().draw(run)
        model, self._clicked = run.outcome.result, None
        with self.sparsity.changed.blocked():
            self.sparsity.max = min(model.matrix.shape)
            self.sparsity.value = run.outcome.sparsity or model.sparsity
        self.sparsity.visible = self.compare_button.visible = run.outcome.rebuilt is not None
        self._explain()

    def _rebuild(self, sparsity: int) -> None:
        if (run := self.chosen) is not None:
            self._rebuilding.request(partial(_rebuilt, run, sparsity))

    def _show_rebuilt(self, found: tuple[Run, Outcome, dict[str, list[Any]]]) -> None:
        run, outcome, values = found
        run.outcome = outcome
        if self._is_over() or run is not self.chosen:
            return
        for role, arrays in values.items():
            for layer, array in zip(run.details.get(role, ()), arrays, strict=False):
                layer.data = array
        self.say(self.summary)
        self._explain()
        if self.task is None and not any(x.visible for x in run.layers if x not in run.main):
            self._toggle_detail(run, "approximation", True)

    def _click(self, viewer: ViewerModel, event: Any) -> Iterator[None]:
        position = event.position
        if not (yield from is_click(event)) or self._is_over() or not self.native.isVisible():
            return
        run = self.chosen
        if run is None or run.outcome.rebuilt is None or not run.sources:
            return
        source, shape = run.sources[0], run.outcome.rebuilt.axes.shape
        point = np.rint(source.world_to_data(position)).astype(int).tolist()
        point += [1] * (len(shape) - len(point))  # of a colour image, the green
        inside = all(0 <= at < size for at, size in zip(point, shape, strict=True))
        if inside and atom_under(viewer, position) is None:
            self._clicked = tuple(point)
            self._explain()

    def _explain(self) -> None:
        outcome = self.chosen and self.chosen.outcome
        if not outcome or outcome.rebuilt is None or self._clicked is None:
            self.patch_text.visible = False
            return self.patch_tiles.draw([])
        code = code_at(outcome.rebuilt, self._clicked)
        self.patch_text.value, self.patch_text.visible = code.text, True
        self.patch_tiles.draw(code.tiles)


def _rebuilt(run: Run, sparsity: int) -> tuple[Run, Outcome, dict[str, list[Any]]]:
    outcome = at_sparsity(run.outcome, sparsity)
    specs = {role: present_detail(outcome, run.origin, role) for role in list(run.details)}
    return run, outcome, {role: [spec[0] for spec in own] for role, own in specs.items()}
