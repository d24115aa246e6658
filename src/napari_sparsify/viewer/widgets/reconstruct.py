"""The Reconstruct MRI widget."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from magicgui.widgets import CheckBox, FileEdit, FloatSpinBox
from napari.components import ViewerModel
from napari.layers import Labels, Layer
from qtpy.QtWidgets import QFileDialog

from ...app.calls import mask_call
from ...app.operations import RECONSTRUCT
from ...app.outcomes import describe_scan
from ...core.errors import InputError, NeedsTrajectoryError
from ...core.types import Shape
from ...io.formats import NIFTI, format_of
from ...io.phase import phase_beside
from ...mri.api import METHODS
from ...mri.formats.reader import READERS, read_kspace
from ...mri.fourier import resize
from ...mri.naming import batch_names, is_series
from ...mri.result import Reconstruction
from ...mri.sampling import PATTERNS
from ..files import NEEDS_TRAJECTORY
from ..layers import Origin, add_layer, finest, is_picture, record_of
from ..workspace import Run
from .controls import CountBox, LayerBox, choice_box
from .results import ResultPanel

_PAINTED = "painted"


class ReconstructWidget(ResultPanel):
    result_type = Reconstruction
    compared = (("input",), ("reference", "error"))
    operation = RECONSTRUCT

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
        self.trajectory_button = self.action(
            "Open with a trajectory…",
            "Open a radial or spiral scan, and then its trajectory: a BART or NumPy file.",
            partial(self._open, with_trajectory=True),
        )
        self.spokes = CountBox(
            "Spokes a frame",
            "When opening a golden-angle scan, bin its spokes into frames.",
            10_000,
        )
        self.spokes.native.setSpecialValueText("As stored")
        self.series = choice_box(
            "Series", "The axis whose frames are reconstructed together.", {"Automatic": "auto"}
        )
        self.varied = CheckBox(
            text="Another pattern for each frame",
            tooltip="Frames that lack different samples fill in each other's.",
            value=True,
        )
        self.maps = FileEdit(
            label="Coil maps",
            tooltip="A .cfl or .npy file of sensitivities. Leave it empty to estimate them.",
            filter="*.cfl *.npy",
        )
        self.nifti = choice_box(
            "NIfTI holds",
            "What Save writes to NIfTI. Few programs read complex values.",
            {
                "Magnitude": ("magnitude",),
                "Magnitude, with phase beside it": ("magnitude", "phase"),
                "Complex values": ("complex",),
            },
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
        self.reference = LayerBox(
            viewer, "Reference", "The true image, for an error map and scores.", none="Automatic"
        )
        self.result_options.append(self.nifti)
        self.lay_out(
            [
                self.open_button,
                self.trajectory_button,
                self.answer,
                self.answer_button,
                self.scan,
                self.series,
                self.pattern,
                self.acceleration,
                self.varied,
                self.mask,
                self.paint_button,
                self.strength,
            ],
            [
                *(self.spokes, self.maps),
                *(self.method, self.controls["n_iter"], self.reference),
            ],
        )
        self.scan.changed.connect(self._follow_scan)
        self.pattern.changed.connect(self.show_settings)
        self.series.changed.connect(self.show_settings)
        self._follow_scan()

    def show_settings(self) -> None:
        super().show_settings()
        self.acceleration.visible = self.pattern.value in PATTERNS
        self.series.visible = bool(self._batch_axes()) and METHODS[self.method.value].general
        self.varied.visible = self.pattern.value in PATTERNS and self._frames() is not None
        self.mask.visible = self.paint_button.visible = self.pattern.value == _PAINTED

    def _batch_axes(self) -> dict[str, int]:
        """The chosen layer's slices and frames: their names in its scan, and their lengths."""
        if (layer := self.scan.value) is None:
            return {}
        if (scan := record_of(layer).get("scan")) is not None:
            return dict(zip(scan.batch_axes, scan.batch_shape, strict=True))
        sizes = finest(layer).shape[: layer.ndim - 2]
        return {n: size for n, size in zip(batch_names(len(sizes)), sizes, strict=True) if size > 1}

    def _frames(self) -> int | None:
        """How many get a pattern of their own: those of the series, or of what may be one."""
        axes, scan = self._batch_axes(), record_of(self.scan.value).get("scan")
        likely = [name for name in axes if scan is None or scan.guessed or is_series(name)]
        chosen = likely[:1] if self.series.value == "auto" else [self.series.value]
        return next((axes[name] for name in chosen if name in axes), None)

    def _follow_scan(self) -> None:
        """Real samples are never thrown away unasked; an image has no use without a pattern."""
        scan = record_of(self.scan.value).get("scan")
        self.pattern.value = "random" if scan is None and self.scan.value is not None else None
        named = scan is not None and not scan.guessed
        axes = [
            (f"{size} along {name if named else f'axis {place}'}", name)
            for place, (name, size) in enumerate(self._batch_axes().items())
        ]
        self._series_choices = [("Automatic", "auto"), ("None: keep all apart", None), *axes]
        self.series.choices = lambda _: self._series_choices
        self.series.value = "auto"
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
            frames = self._frames() if self.varied.value else None
            mask = mask_call(shape, self.pattern.value, self.acceleration.value, frames)
        chosen = self.series.value != "auto" and METHODS[self.method.value].general
        maps = self.maps.line_edit.value.strip()
        self.submit(
            RECONSTRUCT.function,
            layer,
            mask=mask,
            **RECONSTRUCT.keywords(self.values()),
            **({"series_axis": self.series.value} if chosen else {}),
            maps=maps or None,
            reference=self.reference.value,
        )

    def _new_mask(self) -> None:
        layer, shape = self._chosen()
        origin = Origin.of(layer)
        centre = resize(np.ones((24, 24), np.uint8), shape)
        keywords = {**origin.keywords("mask", "painted mask"), **origin.beside(shape, -1)}
        self.mask.value = add_layer(self.viewer, (centre, keywords, "labels"))
        self.mask.value.mode = "paint"
        self.viewer.fit_to_view()

    def _open(self, with_trajectory: bool = False) -> None:
        kinds = f"Raw MRI data ({' '.join('*' + ending for ending in READERS)})"
        if not (
            path := QFileDialog.getOpenFileName(self.native, "Open raw MRI data", "", kinds)[0]
        ):
            return
        options: dict[str, Any] = {"spokes_per_frame": self.spokes.value or None}
        if with_trajectory:
            asked = ("Open its trajectory", str(Path(path).parent), "Trajectories (*.cfl *.npy)")
            options["trajectory"] = QFileDialog.getOpenFileName(self.native, *asked)[0]
        if options.get("trajectory") != "":
            self.read(read_kspace, path, options)

    def explain(self, error: BaseException) -> str:
        if isinstance(error.__cause__, NeedsTrajectoryError):
            return f"This {NEEDS_TRAJECTORY}."
        return super().explain(error)

    def save_kinds(self, run: Run) -> dict[str, str]:
        return {"NIfTI": ".nii.gz", "BART, complex": ".cfl", "NumPy, complex": ".npy"}

    def writer(self, run: Run, path: str) -> Callable[[], Any]:
        file = Path(path)
        if format_of(file) is not NIFTI:
            return super().writer(run, path)
        beside = phase_beside(file)
        files = dict(zip(self.nifti.value, (file, beside), strict=False))
        # The dialog has asked about one of the two.
        if "phase" in files and beside.exists() and not file.exists():
            raise InputError(f"{beside.name} already exists. Choose another name.")
        return lambda: [
            run.outcome.result.save(own, values=values) for values, own in files.items()
        ]
