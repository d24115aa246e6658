"""The Reconstruct MRI widget."""

from types import MappingProxyType

import numpy as np
from magicgui.widgets import CheckBox, FloatSpinBox
from napari.components import ViewerModel
from napari.layers import Labels, Layer
from qtpy.QtWidgets import QFileDialog

from ...app.calls import Call
from ...app.operations import RECONSTRUCT
from ...app.outcomes import describe_scan
from ...core.errors import InputError
from ...core.types import Shape
from ...mri.formats.reader import READERS, read_kspace
from ...mri.fourier import resize
from ...mri.sampling import PATTERNS, sampling_mask
from ..layers import Origin, add_layer, finest, is_picture, record_of
from .controls import LayerBox, choice_box
from .panel import Panel

_PAINTED = "painted"


class ReconstructWidget(Panel):
    operation = RECONSTRUCT
    save_kinds = MappingProxyType(
        {"NIfTI, complex": ".nii.gz", "BART, complex": ".cfl", "NumPy, complex": ".npy"}
    )

    def __init__(self, napari_viewer: ViewerModel) -> None:
        super().__init__(
            napari_viewer, "Reconstruct", "Fill in the missing k-space and show the image."
        )
        viewer = self.viewer
        self.open_button = self.action(
            "Open raw file…",
            "Open ISMRMRD, fastMRI, BART, twix, MATLAB or NumPy k-space.",
            self._open,
        )
        self.scan = LayerBox(
            viewer, "Scan", "A raw scan, or any image to simulate one from.", is_picture
        )
        self.pattern = choice_box(
            "Drop samples",
            "For an experiment: throw samples away, and score the result against the full image.",
            {
                "No": None,
                **{name.capitalize(): name for name in PATTERNS},
                "Painted mask": _PAINTED,
            },
        )
        self.acceleration = FloatSpinBox(
            label="Acceleration",
            tooltip="All samples over those kept, as a factor.",
            value=4,
            min=1,
            max=64,
            step=0.5,
        )
        self.mask = LayerBox(
            viewer,
            "Mask",
            "A Labels layer: painted samples are kept.",
            lambda x: isinstance(x, Labels),
            "None",
        )
        self.paint_button = self.action(
            "New mask to paint", "Add a Labels layer of the k-space's size.", self._new_mask
        )
        self.strength = self.controls["strength"]
        self.phase = CheckBox(
            text="Add a phase layer", tooltip="Also show the image's phase, in radians."
        )
        self.reference = LayerBox(
            viewer, "Reference", "The true image, for an error map and scores.", none="Automatic"
        )
        self.lay_out(
            [
                self.open_button,
                self.answer,
                self.answer_button,
                self.scan,
                self.pattern,
                self.acceleration,
                self.mask,
                self.paint_button,
                self.strength,
            ],
            [self.method, self.controls["n_iter"], self.reference, self.phase],
        )
        self.scan.changed.connect(self._follow_scan)
        self.pattern.changed.connect(self.show_settings)
        self._follow_scan()

    def show_settings(self) -> None:
        super().show_settings()
        self.acceleration.visible = self.pattern.value in PATTERNS
        self.mask.visible = self.paint_button.visible = self.pattern.value == _PAINTED

    def _follow_scan(self) -> None:
        """Real samples are never thrown away unasked; an image has no use without a pattern."""
        scan = record_of(self.scan.value).get("scan")
        self.pattern.value = "random" if scan is None and self.scan.value is not None else None
        if self.task is None:
            simulated = "An image: its k-space is simulated." if self.scan.value is not None else ""
            self.say(simulated if scan is None else describe_scan(scan))
        self.show_settings()

    def _chosen(self) -> tuple[Layer, Shape]:
        """The layer, and the shape of a mask for it."""
        if (layer := self.scan.value) is None:
            raise InputError("Open a raw file or an image first.")
        scan = record_of(layer).get("scan")
        return layer, tuple(
            finest(layer).shape[: layer.ndim][-2:]
        ) if scan is None else scan.mask_shape

    def run(self) -> None:
        layer, shape = self._chosen()
        mask = None
        if self.pattern.value == _PAINTED:
            if (mask := self.mask.value) is None:
                raise InputError("Choose a mask layer, or make one to paint.")
        elif self.pattern.value is not None:
            mask = Call(
                sampling_mask,
                [shape, self.pattern.value],
                {"acceleration": self.acceleration.value},
            )
        self.submit(
            RECONSTRUCT.function,
            layer,
            mask=mask,
            **RECONSTRUCT.keywords(self.values()),
            reference=self.reference.value,
            phase=self.phase.value or None,
        )

    def _new_mask(self) -> None:
        layer, shape = self._chosen()
        origin = Origin.of(layer)
        centre = resize(np.ones((24, 24), np.uint8), shape)
        keywords = {**origin.keywords("mask", "painted mask"), **origin.beside(shape, -1)}
        self.mask.value = add_layer(self.viewer, (centre, keywords, "labels"))
        self.mask.value.mode = "paint"
        self.viewer.fit_to_view()

    def _open(self) -> None:
        kinds = f"Raw MRI data ({' '.join('*' + ending for ending in READERS)})"
        if path := QFileDialog.getOpenFileName(self.native, "Open raw MRI data", "", kinds)[0]:
            self.read(read_kspace, path, {})
