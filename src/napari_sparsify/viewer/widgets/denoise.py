"""The Denoise widget."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any
from weakref import WeakSet

from magicgui.widgets import CheckBox
from napari.components import ViewerModel
from napari.layers import Layer
from qtpy.QtWidgets import QFileDialog

from ...app.calls import Call
from ...app.tools.denoise import (
    DENOISE,
    DENOISE_FOLDER,
    DENOISE_TO_DISK,
    STORE,
    STORE_HELP,
    STORE_LABEL,
    method_for,
)
from ...core.errors import InputError
from ...io.formats import ENDINGS, read_image
from ...io.model_file import load_model
from .. import show
from ..layers import channel_layers, folder_of, record_of, source_of
from ..preview import PreviewLayer
from ..qt import is_gone
from ..runs import LayerRun
from .controls import AxesBox, LayerBox, ask_to_save, chosen_layers, is_new_input
from .tools import ToolPanel


class DenoiseWidget(ToolPanel):
    def __init__(self, napari_viewer: ViewerModel) -> None:
        super().__init__(napari_viewer, DENOISE, DENOISE_FOLDER)
        viewer, controls = self.viewer, self.controls
        self.image_button = self.action(
            "Open image…", "Open a file with its axes, units and channels.", self._open_image
        )
        self.image = LayerBox(viewer, "Image", "The layer to denoise.", follows=is_new_input)
        self.channels = CheckBox(
            text="With its other channels",
            tooltip="Also denoise the layers that are channels of the same image.",
            value=True,
        )
        self.axes = AxesBox(self.image)
        self.strength = controls["strength"]
        self.live = CheckBox(
            text="Live preview",
            tooltip="Denoise just the visible part, as you pan, zoom and change settings.",
        )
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
        self.disk_button = self.action(
            "Denoise to disk…",
            "Stream a layer of any size to OME-Zarr. Repeat it to resume.",
            self._to_disk,
        )
        self.folder_button = self.action(
            "Denoise a folder…", "Denoise every image in a folder into another.", self._folder
        )
        self.phase = LayerBox(
            viewer,
            "Phase",
            "The phase of an MRI magnitude image, to denoise both together.",
            none="None",
        )
        self.motion = LayerBox(
            viewer,
            "Motion from",
            "A layer from Register, whose motion is then not estimated again.",
            lambda x: "motion" in record_of(x),
            "The movie itself",
        )
        self._offered_models: WeakSet[Layer] = WeakSet()
        self.lay_out(
            [
                *(self.image_button, self.image, self.channels, self.axes),
                *(self.method, self.model, self.strength, self.live),
            ],
            [
                *(controls[name] for name in ("sigma", "remove", "keep", "motion", "magnitude")),
                *(self.motion, self.open_button, self.phase, self.reference),
                *(controls[name] for name in ("patch_size", "n_atoms", "n_iter", "update")),
                *(self.several, self.disk_button),
                *(self.folder_button, controls["recursive"], controls["share"]),
            ],
        )
        self.preview = PreviewLayer(viewer, self._preview_request, self.bench.say)
        self.live.changed.connect(self._switch_preview)
        self.image.changed.connect(self.show_settings)
        self.image.native.model().rowsInserted.connect(lambda *_: self.show_settings())
        self.model.changed.connect(self._follow_model)
        self.model.native.model().rowsInserted.connect(lambda *_: self.show_settings())

    def _switch_preview(self, on: bool) -> None:
        self.preview.start() if on else self.preview.stop()
        if on != self.bench.previewing:
            self.bench.attempt(lambda: self.bench.preview(on))

    def _take_model(self) -> None:
        """Once, the latest that was learned from the image that is to be denoised."""
        learned = [run.main[0] for run in self.workspace.runs if "model" in record_of(run.main[0])]  # type: ignore[attr-defined]
        if learned and (layer := learned[-1]) not in self._offered_models:
            self._offered_models.add(layer)
            if self.image.value is not None and source_of(layer) is self.image.value:
                self.model.reset_choices()
                self.model.value = layer
                self._follow_model()

    def draw(self) -> None:
        super().draw()
        self._take_model()
        if self.live.value and not self.bench.previewing:
            self.live.value = False

    def draw_run(self, run: LayerRun | None) -> None:
        super().draw_run(run)
        if self.bench.needs_a_store:
            self.offers.append(self.action(STORE_LABEL, STORE_HELP, self._store))

    def values(self) -> dict[str, Any]:
        return super().values() | {"model": self.model.value}

    def show_settings(self) -> None:
        super().show_settings()
        self.open_button.visible = takes_model = DENOISE.takes("model", self.method.value)
        self.model.visible = takes_model and self.model.native.count() > 1
        layer = self.image.value
        self.channels.visible = (
            layer is not None and len(channel_layers(self.viewer.layers, layer)) > 1
        )

    def _follow_model(self) -> None:
        if (model := record_of(self.model.value).get("model")) is not None:
            self.method.value = method_for(model, self.method.value)
        self.show_settings()

    def _preview_request(self) -> tuple[Layer, Mapping[str, Any]] | None:
        if is_gone(self):
            return None
        if (layer := self.image.value) is not None and self.native.isVisible():
            phase = {} if self.phase.value is None else {"phase": self.phase.value}
            return layer, DENOISE.keywords(self.values()) | self.axes.settings(layer) | phase
        self.live.value = False
        return None

    def _with_channels(self, layer: Layer | None) -> Layer | list[Layer] | None:
        together = layer is not None and self.channels.value
        layers = channel_layers(self.viewer.layers, layer) if together else [layer]
        return layers if len(layers) > 1 else layer

    def _keywords(self, layer: Layer, **others: LayerBox) -> dict[str, Any]:
        given = {
            name: self._with_channels(box.value)
            for name, box in others.items()
            if box.value is not None
        }
        if self.motion.value is not None:
            given["motion"] = self.motion.value
        return DENOISE.keywords(self.values()) | self.axes.settings(layer) | given

    def calls(self) -> list[Call]:
        calls: list[Call] = []
        for layer in chosen_layers(self.viewer, self.image, self.several):
            if (image := self._with_channels(layer)) not in [call.first for call in calls]:
                keywords = self._keywords(layer, phase=self.phase, reference=self.reference)
                calls.append(Call(DENOISE.function, [image], keywords))
        return calls

    def _open_image(self) -> None:
        kinds = f"Images ({' '.join('*' + ending for ending in ENDINGS)});;All files (*)"
        if path := QFileDialog.getOpenFileName(self.native, "Open an image", "", kinds)[0]:
            self.bench.start(Call(read_image, [path]))

    def _open_model(self) -> None:
        path, _ = QFileDialog.getOpenFileName(
            self.native, "Open a model", "", "Sparsify model (*.npz)"
        )
        if path:
            self.model.value = show(
                self.viewer, load_model(path), name=Path(path).stem, like=self.image.value
            )[0]

    def _to_disk(self) -> None:
        layer, *others = chosen_layers(self.viewer, self.image, self.several)
        if any(self._with_channels(other) != self._with_channels(layer) for other in others):
            raise InputError("A store holds one image. Select one, or untick All selected layers.")
        name = f"{layer.name.replace('/', '_')} denoised.ome.zarr"
        name = str((folder_of(layer) or Path()) / name)
        if path := QFileDialog.getSaveFileName(
            self.native,
            "Denoise to OME-Zarr",
            name,
            "OME-Zarr (*.zarr);;Store of atoms (*.atoms.zarr)",
        )[0]:
            arguments = [self._with_channels(layer), path]
            self.bench.start(
                Call(DENOISE_TO_DISK.function, arguments, self._keywords(layer, phase=self.phase))
            )

    def _folder(self) -> None:
        source = QFileDialog.getExistingDirectory(self.native, "The folder of images to denoise")
        destination = source and QFileDialog.getExistingDirectory(
            self.native, "The folder for the results", source
        )
        if destination:
            keywords = DENOISE_FOLDER.keywords(self.values())
            self.bench.start(Call(DENOISE_FOLDER.function, [source, destination], keywords))

    def _store(self) -> None:
        if (run := self.chosen) is not None:
            name = f"{self.file_name(run)} {STORE.noun}".strip()
            if path := ask_to_save(self.native, STORE_LABEL, name, STORE.endings, run.folder):
                self.bench.store(path)
