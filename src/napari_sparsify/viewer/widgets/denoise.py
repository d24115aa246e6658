"""The Denoise widget."""

import math
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from magicgui.widgets import CheckBox
from napari.components import ViewerModel
from napari.layers import Layer
from qtpy.QtWidgets import QFileDialog

from ...app.calls import Call
from ...app.operations import DENOISE, DENOISE_FOLDER, DENOISE_TO_DISK
from ...app.outcomes import OFFER_HELP
from ...app.saving import (
    STORE_HELP,
    STORE_LABEL,
    endings_for,
    save_part,
    saved_parts,
    stored_types,
    to_store,
)
from ...core.axes import Axes
from ...core.errors import InputError
from ...denoising.methods import DEFAULT_METHOD, DENOISERS
from ...denoising.result import Denoised
from ...io.atom_store import ENDING, names_atoms
from ...io.formats import ENDINGS, read_image, write_image
from ...models.model import load_model
from ...noise.findings import Finding
from .. import show
from ..inputs import image_of_layers
from ..layers import channel_layers, finest, record_of
from ..preview import PreviewLayer
from ..qt import is_gone
from ..workspace import Run
from .controls import AxesBox, LayerBox, ask_to_save, choice_box, chosen_layers, group
from .plot import Plot
from .results import ResultPanel


class DenoiseWidget(ResultPanel):
    result_type = Denoised
    compared = ((), ("residual",))
    operation = DENOISE_FOLDER  # it has the settings of the other two as well

    def __init__(self, napari_viewer: ViewerModel) -> None:
        super().__init__(napari_viewer, "Denoise", "Denoise the whole layer into a new one.")
        viewer, controls = self.viewer, self.controls
        self.image_button = self.action(
            "Open image…", "Open a file with its axes, units and channels.", self._open_image
        )
        self.image = LayerBox(viewer, "Image", "The layer to denoise.")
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
        self.traces_button = self.action(
            "Traces", "Plot a pixel's or a label's values over the series.", self._show_traces
        )
        self.saved_type = choice_box(
            "Save as",
            "Rounding makes a smaller file, but loses the precision that denoising gained.",
            {},
        )
        self.saved_type.choices = self._saved_types
        self.saved_part = choice_box("Save", "What the Save button writes.", {})
        self.saved_part.choices = self._saved_parts
        self.motion_plot = Plot()
        self.result_options.extend([self.saved_part, self.saved_type, self.traces_button])
        self.offers = group()
        self.offers.labels = False
        self._afterwards[:0] = [self.offers, self.motion_plot]
        self.lay_out(
            [
                *(self.image_button, self.answer, self.answer_button),
                *(self.image, self.channels, self.axes),
                *(self.method, self.model, self.strength, self.live),
            ],
            [
                *(controls[name] for name in ("sigma", "remove", "keep", "motion", "magnitude")),
                *(self.open_button, self.reference),
                *(controls[name] for name in ("patch_size", "n_atoms", "n_iter", "update")),
                *(self.several, self.disk_button),
                *(self.folder_button, controls["recursive"], controls["share"]),
            ],
        )
        self.preview = PreviewLayer(viewer, self._preview_request, self.say)
        self.live.changed.connect(lambda on: self.preview.start() if on else self.preview.stop())
        self.image.changed.connect(self.show_settings)
        self.image.native.model().rowsInserted.connect(lambda *_: self.show_settings())
        self.model.changed.connect(self._follow_model)
        self.model.native.model().rowsInserted.connect(lambda *_: self.show_settings())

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
        model = record_of(self.model.value).get("model")
        if model is not None and DENOISERS[self.method.value].family is not model.family:
            fits_default = DENOISERS[DEFAULT_METHOD].family is model.family
            self.method.value = DEFAULT_METHOD if fits_default else model.kind
        self.show_settings()

    def _preview_request(self) -> tuple[Layer, Mapping[str, Any]] | None:
        if is_gone(self):
            return None
        if (layer := self.image.value) is not None and self.native.isVisible():
            return layer, DENOISE.keywords(self.values()) | self.axes.settings(layer)
        self.live.value = False
        return None

    def _with_channels(self, layer: Layer | None) -> Layer | list[Layer] | None:
        together = layer is not None and self.channels.value
        layers = channel_layers(self.viewer.layers, layer) if together else [layer]
        return layers if len(layers) > 1 else layer

    def run(self) -> None:
        self.live.value = False
        taken: list[Layer | list[Layer] | None] = []
        for layer in chosen_layers(self.viewer, self.image, self.several):
            if (image := self._with_channels(layer)) in taken:
                continue
            taken.append(image)
            self.submit(
                DENOISE.function,
                image,
                **DENOISE.keywords(self.values()),
                **self.axes.settings(layer),
                reference=self._with_channels(self.reference.value),
            )

    def _open_image(self) -> None:
        kinds = f"Images ({' '.join('*' + ending for ending in ENDINGS)});;All files (*)"
        if path := QFileDialog.getOpenFileName(self.native, "Open an image", "", kinds)[0]:
            self.read(read_image, path, {})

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
        if path := QFileDialog.getSaveFileName(
            self.native,
            "Denoise to OME-Zarr",
            name,
            "OME-Zarr (*.zarr);;Store of atoms (*.atoms.zarr)",
        )[0]:
            self.live.value = False
            self.submit(
                DENOISE_TO_DISK.function,
                self._with_channels(layer),
                path,
                **DENOISE_TO_DISK.keywords(self.values()),
                **self.axes.settings(layer),
            )

    def _folder(self) -> None:
        source = QFileDialog.getExistingDirectory(self.native, "The folder of images to denoise")
        destination = source and QFileDialog.getExistingDirectory(
            self.native, "The folder for the results", source
        )
        if destination:
            self.submit(
                DENOISE_FOLDER.function,
                source,
                destination,
                **DENOISE_FOLDER.keywords(self.values()),
            )

    def _show_traces(self) -> None:
        self.viewer.window.add_plugin_dock_widget("napari-sparsify", "Traces")[0].raise_()

    def file_name(self, run: Run) -> str:
        return f"{run.outcome.result.name} denoised".strip()

    def _saved_types(self, _: object = None) -> list[tuple[str, str | None]]:
        return list(stored_types(self.chosen.outcome.result).items()) if self.chosen else []

    def _saved_parts(self, _: object = None) -> list[tuple[str, str]]:
        return list(saved_parts(self.chosen.outcome.result).items()) if self.chosen else []

    def save_kinds(self, run: Run) -> Mapping[str, str]:
        return endings_for(run.outcome.result, self.saved_part.value)

    def writer(self, run: Run, path: str) -> Callable[[], Any]:
        """From the layers, whose scale the user may have set since."""
        result, part, dtype = run.outcome.result, self.saved_part.value, self.saved_type.value
        shown = sum(math.prod(finest(layer).shape) for layer in run.main)
        # Layers lack a channel that was deleted, and the phase.
        if shown != math.prod(result.axes.shape) or result.image.dtype.kind == "c":
            return partial(save_part, result, path, part, dtype)
        image = image_of_layers(run.main)
        if part == "image" and not (names_atoms(path) or result.is_computed_on_demand):
            return lambda: write_image(path, image(), dtype)
        return lambda: save_part(_with_axes(result, image().axes), path, part, dtype)

    def _store(self, run: Run) -> None:
        kinds = {"Store of atoms": ENDING}
        if run.call and (path := ask_to_save(self.native, STORE_LABEL, self.file_name(run), kinds)):
            self.live.value = False
            call = to_store(run.call, path)
            self.submit(call.function, *call.args, **call.kwargs)

    def _draw_motion(self, result: Denoised) -> None:
        curves, names = [], list[str]()
        if result.moves and (motion := result.motion) is not None:
            shifts = motion.shifts.reshape(-1, *motion.shifts.shape[-2:])[0]
            curves, names = [(np.arange(len(shifts)), own) for own in shifts.T], [*motion.names]
        self.motion_plot.draw("Shift in pixels against frame", curves, legend=names)

    def _overrule(self, call: Call, finding: Finding) -> None:
        self.live.value = False
        self.submit(call.function, *call.args, **finding.overruled_in(call.kwargs))

    def draw(self, run: Run) -> None:
        result = run.outcome.result
        self.offers.clear()
        if run.call is not None and run.can_be_repeated:
            for label, finding in run.outcome.offers.items():
                act = partial(self._overrule, run.call, finding)
                self.offers.append(self.action(label, OFFER_HELP, act))
            if result.rough is not None:
                self.offers.append(self.action(STORE_LABEL, STORE_HELP, partial(self._store, run)))
        self._draw_motion(result)
        self.saved_part.reset_choices()
        self.saved_part.visible = len(self.saved_part.choices) > 1
        self.traces_button.visible = result.settings["series_axis"] is not None
        self.saved_type.reset_choices()
        self.saved_type.visible = len(self.saved_type.choices) > 1
        profiles = result.noise.profiles
        curves = [
            (p.intensity, p.deviation)
            if len(p.intensity) > 1
            else (run.main[0].contrast_limits, np.full(2, p.sigma))
            for p in profiles
        ]
        legend = result.noise.legend([channel.name for channel in result.axes.channels])
        self.plot.draw("Noise σ against intensity", curves, from_zero=True, legend=legend[:4])


def _with_axes(result: Denoised, axes: Axes) -> Denoised:
    same = axes.shape == result.axes.shape
    return replace(result, axes=replace(axes, spanned=result.axes.spanned)) if same else result
