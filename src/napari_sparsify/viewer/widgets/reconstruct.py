"""The Reconstruct MRI widget."""

from types import MappingProxyType
from typing import Any

import numpy as np
from magicgui.widgets import CheckBox, FloatSpinBox
from napari.components import ViewerModel
from napari.layers import Labels, Layer
from qtpy.QtWidgets import QFileDialog

from ...core.errors import AmbiguousFileError, InputError
from ...core.figures import describe_metrics
from ...core.types import Shape
from ...mri.api import SOLVERS, reconstruct
from ...mri.formats.reader import READERS, read_kspace
from ...mri.fourier import resize
from ...mri.sampling import PATTERNS, sampling_mask
from ...mri.scan import Scan
from ..axes import finest
from ..calls import Call
from ..layers import Origin, add_layer, record_of
from .controls import CountBox, LayerBox, StrengthSlider, choice_box, is_picture, method_box
from .panel import Panel

_TO_EXPERIMENT = "To experiment, choose a pattern under Drop samples."
_PAINTED = "painted"


class ReconstructWidget(Panel):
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
        self.answer = choice_box(
            "Read it with", "The file can be read in several ways. Choose one.", {}
        )
        self.answer_button = self.action(
            "Open this way", "Read the file with this choice.", self._answer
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
        self.method = method_box(
            list(SOLVERS),
            "The default picks its own threshold.",
            orthonormal="Adaptive (best)",
            square="TLMRI, as published",
            ksvd="DLMRI, as published",
        )
        self.strength = StrengthSlider("A factor on the threshold: above 1 is smoother.")
        self.n_iter = CountBox("Iterations", "Rounds of learning and reconstruction.", 1000)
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
            [self.method, self.n_iter, self.reference, self.phase],
        )
        self._reading: tuple[str, dict[str, Any]] = ("", {})
        self.answer.visible = self.answer_button.visible = False
        self.scan.changed.connect(self._follow_scan)
        for control in (self.pattern, self.method):
            control.changed.connect(self._show_settings)
        self._follow_scan()

    def _show_settings(self) -> None:
        self.acceleration.visible = self.pattern.value in PATTERNS
        self.mask.visible = self.paint_button.visible = self.pattern.value == _PAINTED
        self.n_iter.visible = "n_iter" in SOLVERS[self.method.value][1]

    def _follow_scan(self) -> None:
        """Real samples are never thrown away unasked; an image has no use without a pattern."""
        scan = record_of(self.scan.value).get("scan")
        self.pattern.value = "random" if scan is None and self.scan.value is not None else None
        if self.task is None:
            simulated = "An image: its k-space is simulated." if self.scan.value is not None else ""
            self.say(simulated if scan is None else _describe_scan(scan))
        self._show_settings()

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
            reconstruct,
            layer,
            mask=mask,
            method=self.method.value,
            strength=self.strength.factor,
            n_iter=self.n_iter.value or None if "n_iter" in SOLVERS[self.method.value][1] else None,
            reference=self.reference.value,
            phase=self.phase.value or None,
        )

    def _new_mask(self) -> None:
        layer, shape = self._chosen()
        origin = Origin.of(layer, record_of(layer).get("name"))
        centre = resize(np.ones((24, 24), np.uint8), shape)
        keywords = {**origin.keywords("mask", "painted mask"), **origin.beside(shape, -1)}
        self.mask.value = add_layer(self.viewer, (centre, keywords, "labels"))
        self.mask.value.mode = "paint"
        self.viewer.fit_to_view()

    def _open(self) -> None:
        kinds = f"Raw MRI data ({' '.join('*' + ending for ending in READERS)})"
        if path := QFileDialog.getOpenFileName(self.native, "Open raw MRI data", "", kinds)[0]:
            self._read(path, {})

    def _answer(self) -> None:
        path, options = self._reading
        self._read(path, options | dict([self.answer.value]))

    def _read(self, path: str, options: dict[str, Any]) -> None:
        self._reading = path, options
        self.answer.visible = self.answer_button.visible = False
        self.submit(read_kspace, path, **options)

    def failed(self, error: BaseException) -> None:
        if not isinstance(error, AmbiguousFileError):
            return super().failed(error)
        self.answer.choices = [
            (f"{error.keyword} = {option}", (error.keyword, option)) for option in error.choices
        ]
        self.answer.visible = self.answer_button.visible = True
        self.say(f"About this file: {error.question} Choose above.")

    def describe(self, result: Any, layers: list[Layer], seconds: float) -> str:
        if isinstance(result, Scan):
            return _describe_scan(result)
        if not result.models:
            return f"Fully sampled, so there was nothing to fill in. {_TO_EXPERIMENT}"
        self.draw_history(result.history)
        text = f"Reconstructed in {seconds:.1f} s."
        if metrics := result.metrics:
            text += (
                f"\n{describe_metrics(metrics)}, NMSE {metrics['nmse']:.4f}, "
                f"HFEN {metrics['hfen']:.3f}: magnitudes of the whole "
                f"{'×'.join(map(str, result.image.shape))} image, peak {metrics['peak']:.3g}."
            )
        return text


def _describe_scan(scan: Scan) -> str:
    advice = f" {_TO_EXPERIMENT}" if scan.fully_sampled else ""
    return f"{scan.describe()}.{advice}"
