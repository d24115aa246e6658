"""The Denoise widget."""

from collections import Counter
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from types import MappingProxyType
from typing import Any

import numpy as np
from magicgui.widgets import CheckBox, FloatSpinBox
from napari.components import ViewerModel
from napari.layers import Layer
from qtpy.QtWidgets import QFileDialog

from ...core.figures import describe_metrics
from ...denoising.api import denoise
from ...denoising.folder import LOG_NAME, denoise_folder
from ...denoising.methods import DEFAULT_METHOD, DENOISERS
from ...denoising.noise import Noise
from ...denoising.store import denoise_to_disk
from ...models.model import MAX_ATOMS, load_model
from .. import show
from ..files import layer_writer
from ..jobs import Job
from ..layers import record_of
from ..preview import Preview
from .controls import (
    AxesBox,
    CountBox,
    LayerBox,
    StrengthSlider,
    choice_box,
    chosen_layers,
    method_box,
)
from .panel import Panel


class DenoiseWidget(Panel):
    save_kinds = MappingProxyType({"OME-TIFF": ".ome.tif"})

    def __init__(self, napari_viewer: ViewerModel) -> None:
        super().__init__(napari_viewer, "Denoise", "Denoise the whole layer into a new one.")
        viewer = self.viewer
        self.image = LayerBox(viewer, "Image", "The layer to denoise.")
        self.axes = AxesBox(self.image)
        self.method = method_box(
            list(DENOISERS),
            "Nonlocal gives the best picture; orthonormal is much faster.",
            orthonormal="Orthonormal (fast)",
        )
        self.strength = StrengthSlider("A factor on the noise level: above 1 smooths more.")
        self.live = CheckBox(
            text="Live preview",
            tooltip="Denoise just the visible part, as you pan, zoom and change settings.",
        )
        self.sigma = FloatSpinBox(
            label="Noise σ",
            tooltip="Assume white noise of this level, in the image's units.",
            max=1e9,
            step=0.001,
        )
        self.sigma.native.setSpecialValueText("Measure it")
        self.model = LayerBox(
            viewer,
            "Model",
            "Atoms from an earlier run or a file.",
            lambda x: "model" in record_of(x),
            "Learn from the image",
        )
        self.open_button = self.action(
            "Open model…", "Open a saved model and use it.", self._open_model
        )
        self.reference = LayerBox(
            viewer, "Reference", "A clean image, for an error map, PSNR and SSIM.", none="None"
        )
        self.several = CheckBox(
            text="All selected layers", tooltip="Denoise every selected layer in turn."
        )
        self.settings = {
            "patch_size": CountBox("Patch size", "The side of a patch, in pixels.", 32, "px"),
            "n_atoms": CountBox("Atoms", "The size of the dictionary, in atoms.", MAX_ATOMS),
            "n_iter": CountBox("Iterations", "Rounds of learning.", 10_000),
            "update": choice_box(
                "Update",
                "How the transform is updated.",
                {"Closed form": None, "Orthonormal": "orthonormal", "Conjugate gradients": "cg"},
            ),
        }
        self.share = choice_box(
            "Folder shares",
            "For a folder: fit these once, so that all files are filtered alike.",
            {"Nothing": "none", "Noise and model": "both", "Noise": "noise", "Model": "model"},
        )
        self.disk_button = self.action(
            "Denoise to disk…",
            "Stream a layer of any size to OME-Zarr. Repeat it to resume.",
            self._to_disk,
        )
        self.folder_button = self.action(
            "Denoise a folder…", "Denoise every TIFF in a folder into another.", self._folder
        )
        self.lay_out(
            [self.image, self.axes, self.method, self.model, self.strength, self.live],
            [
                self.sigma,
                self.open_button,
                self.reference,
                *self.settings.values(),
                self.several,
                self.disk_button,
                self.folder_button,
                self.share,
            ],
        )
        self.preview = Preview(viewer, self._preview_request, self.say)
        self.live.changed.connect(lambda on: self.preview.start() if on else self.preview.stop())
        self.model.changed.connect(self._follow_model)
        self.model.native.model().rowsInserted.connect(lambda *_: self._show_settings())
        self.method.changed.connect(self._show_settings)
        self._show_settings()

    def _applicable(self) -> list[str]:
        known = DENOISERS[self.method.value].settings
        given = "model" in known and self.model.value is not None
        return [] if given else [name for name in self.settings if name in known]

    def _show_settings(self) -> None:
        for name, control in self.settings.items():
            control.visible = name in self._applicable()
        self.open_button.visible = takes_model = "model" in DENOISERS[self.method.value].settings
        self.model.visible = takes_model and self.model.native.count() > 1

    def _follow_model(self) -> None:
        model = record_of(self.model.value).get("model")
        if model is not None and DENOISERS[self.method.value].family is not model.family:
            fits_default = DENOISERS[DEFAULT_METHOD].family is model.family
            self.method.value = DEFAULT_METHOD if fits_default else model.kind
        self._show_settings()

    def _options(self) -> dict[str, Any]:
        takes_model = "model" in DENOISERS[self.method.value].settings
        options = {
            "method": self.method.value,
            "strength": self.strength.factor,
            "sigma": self.sigma.value or None,
            "model": self.model.value if takes_model else None,
            **{name: self.settings[name].value or None for name in self._applicable()},
        }
        return {name: value for name, value in options.items() if value is not None}

    def _preview_request(self) -> tuple[Layer, Mapping[str, Any]] | None:
        try:
            layer = self.image.value
            if layer is not None and self.native.isVisible():
                return layer, self._options() | self.axes.settings(layer)
            self.live.value = False
        except RuntimeError:  # Qt has deleted the controls with their dock
            pass
        return None

    def run(self) -> None:
        self.live.value = False
        for layer in chosen_layers(self.viewer, self.image, self.several):
            self.submit(
                denoise,
                layer,
                **self._options(),
                **self.axes.settings(layer),
                reference=self.reference.value,
            )

    def _open_model(self) -> None:
        path, _ = QFileDialog.getOpenFileName(
            self.native, "Open a model", "", "Sparsify model (*.npz)"
        )
        if path:
            self.model.value = show(
                self.viewer, load_model(path), name=Path(path).stem, like=self.image.value
            )[0]

    def _to_disk(self) -> None:
        layer = chosen_layers(self.viewer, self.image, self.several)[0]
        name = f"{layer.name.replace('/', '_')} denoised.ome.zarr"
        if path := QFileDialog.getSaveFileName(
            self.native, "Denoise to OME-Zarr", name, "OME-Zarr (*.zarr)"
        )[0]:
            self.live.value = False
            self.submit(
                denoise_to_disk, layer, path, **self._options(), **self.axes.settings(layer)
            )

    def _folder(self) -> None:
        source = QFileDialog.getExistingDirectory(self.native, "The folder of TIFFs to denoise")
        destination = source and QFileDialog.getExistingDirectory(
            self.native, "The folder for the results", source
        )
        if destination:
            self.submit(
                denoise_folder, source, destination, share=self.share.value, **self._options()
            )

    def save(self, job: Job, path: str) -> Callable[[], object]:
        return partial(layer_writer(job.layers[0]), path)

    def describe(self, result: Any, layers: list[Layer], seconds: float) -> str:
        if isinstance(result, list):
            counts = Counter(row["status"] for row in result)
            files = ", ".join(f"{count} {status}" for status, count in counts.items())
            return f"Files: {files}. See {LOG_NAME} beside the results."
        record = record_of(layers[0])
        self._draw_noise(result.noise, layers[0])
        lines = [
            f"Made “{layers[0].name}” in {seconds:.1f} s."
            if "structure" in record
            else "Slices are loaded as you look at them."
        ]
        if "model" in result.settings:
            lines.append(f"With your {result.models[0].kind} model.")
        lines.append(f"Noise: {result.noise.describe()}.")
        if record.get("metrics"):
            lines.append(f"{describe_metrics(record['metrics'])}.")
        elif "structure" in record:
            verdict = (
                "it looks like noise"
                if record["structure"] < 0.05
                else "some detail was removed; try a lower strength"
            )
            lines.append(f"Structure in the residual: {record['structure']:.0%}, so {verdict}.")
        return "\n".join(lines)

    def _draw_noise(self, noise: Noise, layer: Layer) -> None:
        curves = [
            (p.intensity, p.deviation)
            if len(p.intensity) > 1
            else (layer.contrast_limits, np.full(2, p.sigma))
            for p in noise.profiles
        ]
        self.plot.draw("Noise σ against intensity", curves, from_zero=True)
