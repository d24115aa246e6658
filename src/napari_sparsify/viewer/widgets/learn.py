"""The Learn transform widget."""

from types import MappingProxyType

from magicgui.widgets import CheckBox
from napari.components import ViewerModel
from napari.layers import Labels, Shapes

from ...app.operations import LEARN
from ...app.outcomes import Outcome
from .controls import AxesBox, LayerBox, chosen_layers
from .panel import Panel


class LearnWidget(Panel):
    operation = LEARN
    save_kinds = MappingProxyType({"Sparsify model": ".npz"})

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
        advanced = [control for control in self.controls.values() if control is not self.method]
        self.lay_out([self.image, self.axes, self.method, self.region], [self.several, *advanced])
        self.compare_button.hide()
        self.save_button.text = "Save model…"

    def run(self) -> None:
        layers = chosen_layers(self.viewer, self.image, self.several)
        self.submit(
            LEARN.function,
            layers if len(layers) > 1 else layers[0],
            **LEARN.keywords(self.values()),
            mask=self.region.value,
            **self.axes.settings(layers[0]),
        )

    def describe(self, outcome: Outcome, seconds: float) -> str:
        return f"{outcome.summary(seconds)}\nPoint at an atom, or click it."
