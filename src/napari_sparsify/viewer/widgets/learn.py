"""The Learn transform widget."""

from types import MappingProxyType
from typing import Any

from magicgui.widgets import CheckBox, FloatSpinBox
from napari.components import ViewerModel
from napari.layers import Labels, Layer, Shapes

from ...models.learning import learn
from ...models.methods import METHODS
from ...models.model import MAX_ATOMS, Model
from ...models.problem import STARTS
from ..layers import record_of
from .controls import AxesBox, CountBox, LayerBox, choice_box, chosen_layers, method_box
from .panel import Panel


class LearnWidget(Panel):
    save_kinds = MappingProxyType({"Sparsify model": ".npz"})

    def __init__(self, napari_viewer: ViewerModel) -> None:
        super().__init__(napari_viewer, "Learn", "Learn a sparse model of the image's patches.")
        self.image = LayerBox(self.viewer, "Image", "The layer to learn from.")
        self.axes = AxesBox(self.image)
        self.method = method_box(list(METHODS), "The kind of sparse model.")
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
        self.settings = {
            "patch_size": CountBox("Patch size", "The side of a patch, in pixels.", 32, "px"),
            "stride": CountBox("Stride", "The distance between patches, in pixels.", 256, "px"),
            "sparsity": CountBox("Sparsity", "Coefficients kept in each patch.", 1024),
            "n_iter": CountBox("Iterations", "Rounds of sparse coding and updating.", 100_000),
            "n_atoms": CountBox("Atoms", "The size of the dictionary, in atoms.", MAX_ATOMS),
            "init": choice_box(
                "Start",
                "The matrix that learning starts from.",
                {"Automatic": None, **{s: s for s in STARTS}},
            ),
            "regularization": FloatSpinBox(
                label="Regularization",
                tooltip="λ as a fraction of the patches' energy. More is nearer to orthogonal.",
                value=0.0031,
                min=0.0001,
                step=0.0001,
            ),
            "update": choice_box(
                "Update",
                "How the transform is updated.",
                {"Closed form": None, "Conjugate gradients": "cg"},
            ),
        }
        self.lay_out(
            [self.image, self.axes, self.method, self.region],
            [self.several, *self.settings.values()],
        )
        self.compare_button.hide()
        self.save_button.text = "Save model…"
        self.method.changed.connect(self._show_settings)
        self._show_settings()

    def _applicable(self) -> tuple[str, ...]:
        return ("patch_size", "stride", "sparsity", *METHODS[self.method.value].settings)

    def _show_settings(self) -> None:
        for name, control in self.settings.items():
            control.visible = name in self._applicable()

    def run(self) -> None:
        layers = chosen_layers(self.viewer, self.image, self.several)
        settings = {name: self.settings[name].value or None for name in self._applicable()}
        source = layers if len(layers) > 1 else layers[0]
        self.submit(
            learn,
            source,
            method=self.method.value,
            mask=self.region.value,
            **self.axes.settings(layers[0]),
            **settings,
        )

    def describe(self, result: Any, layers: list[Layer], seconds: float) -> str:
        model: Model = result
        record = record_of(layers[0])
        ours, dct = record["metrics"], record["dct_metrics"]
        self.draw_history(model.history)
        return (
            f"Learned {len(model.matrix)} atoms in {seconds:.1f} s. "
            f"Energy left out (NSE) {model.history['nse'][-1]:.2%}, "
            f"condition number {model.history['condition'][-1]:.3g}.\n"
            f"Rebuilt from {ours['kept']:.0%} of the coefficients: {ours['psnr']:.2f} dB. "
            f"The DCT, from {dct['kept']:.0%}: {dct['psnr']:.2f} dB.\n"
            "Point at an atom, or click it."
        )
