"""The controls that only the window has: opening files, and working on several layers."""

from __future__ import annotations

from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from ...app.calls import Call
from ...app.operation import Operation
from ...app.panels.forms.base import Form
from ...app.panels.forms.reconstruct import PAINTED, ReconstructForm
from ...app.panels.items import Ask, Button, Field, Group, Item, when
from ...app.preview import plain_keywords
from ...app.settings import Count, Flag
from ...app.tools.denoise import DENOISE, DENOISE_FOLDER
from ...app.tools.learn import LEARN
from ...io.formats import ENDINGS, read_image
from ...io.model_file import load_model
from ...mri.formats.reader import READERS, read_kspace
from ...mri.fourier import resize
from .. import show
from ..layers import Origin, add_layer, channel_layers

if TYPE_CHECKING:
    from .front import ViewerFront

_CHANNELS = Flag("With its other channels", "Also the layers that are channels of the same image.")
_SEVERAL = Flag("All selected layers", "Denoise each in turn, or learn one model from them all.")
_SPOKES = Count(
    "Spokes a frame", "When opening a golden-angle scan, bin its spokes into frames.", 10_000
)
_IMAGE = Ask("Open an image", "open", {"Images": " ".join((*ENDINGS, ".json"))})
_MODEL = Ask("Open a model", "open", {"Sparsify model": ".npz"})
_RAW = Ask("Open raw MRI data", "open", {"Raw MRI data": " ".join(READERS)})
_TRAJECTORY = Ask("Open its trajectory", "open", {"Trajectories": ".cfl .npy"})
_FOLDERS = (
    Ask("The folder of images to denoise", "folder"),
    Ask("The folder for the results", "folder"),
)


class Opening:
    """The controls that napari adds to a tool's form, and their state.

    `with_channels` is True if a layer is to be processed with the other channels of its image.
    `for_all_selected` has the tools that are to work on all selected layers.
    """

    def __init__(self, front: ViewerFront) -> None:
        self._front, self._bench = front, front.bench
        self.with_channels = True
        self._spokes = 0  # in each frame of a radial scan; 0 leaves the scan as it is
        self.for_all_selected: set[Operation] = set()
        self._folder_settings: dict[str, Any] = {
            name: DENOISE_FOLDER.settings[name].default for name in ("share", "recursive")
        }

    def items(self, form: Form) -> tuple[list[Item], list[Item]]:
        """Return the items that go above the form's settings, and those among the advanced."""
        if isinstance(form, ReconstructForm):
            return self._scan_items(form)
        layers = self._front.viewer.layers
        has_channels = (
            form.tool is not LEARN
            and form.given is not None
            and channel_layers(layers, form.given)[1:]
        )
        is_for_all = form.tool in self.for_all_selected
        advanced = [
            *when(
                has_channels,
                Field(_CHANNELS, self.with_channels, partial(setattr, self, "with_channels")),
            ),
            *when(
                form.tool in (DENOISE, LEARN),
                Field(_SEVERAL, is_for_all, partial(self._set_for_all, form.tool)),
            ),
        ]
        if form.tool is not DENOISE:
            return [], advanced
        model = Button(
            "Open a model",
            "Use a model that was saved.",
            partial(self._open_model, form),
            asks=[_MODEL],
        )
        text = "Denoise every image in a folder into another."
        advanced += [
            *when(DENOISE.takes("model", form.method), model),
            Button("Denoise a folder", text, partial(self._denoise_folder, form), asks=_FOLDERS),
            *(
                Field(
                    DENOISE_FOLDER.settings[name],
                    value,
                    partial(self._folder_settings.__setitem__, name),
                )
                for name, value in self._folder_settings.items()
            ),
        ]
        text = "Open a file with its axes, units and channels."
        return [Button("Open an image", text, self._open_image, asks=[_IMAGE])], advanced

    def _scan_items(self, form: ReconstructForm) -> tuple[list[Item], list[Item]]:
        """Return `items` for Reconstruct: opening raw data, painting a mask, and binning spokes."""
        raw = Button(
            "Open raw file",
            "ISMRMRD, fastMRI, BART, twix, MATLAB or NumPy k-space.",
            self._open_scan,
            asks=[_RAW],
        )
        text = "Open a radial or spiral scan, and then its trajectory: a BART or NumPy file."
        radial = Button("With a trajectory", text, self._open_scan, asks=[_RAW, _TRAJECTORY])
        mask = Button(
            "New mask to paint",
            "Add a Labels layer of the k-space's size.",
            partial(self._add_mask, form),
        )
        is_painted = form.given is not None and form.values.get("pattern") == PAINTED
        spokes = Field(_SPOKES, self._spokes, partial(setattr, self, "_spokes"))
        return [Group("opening", [raw, radial], "row"), *when(is_painted, mask)], [spokes]

    def _set_for_all(self, tool: Operation, is_on: bool) -> None:
        (self.for_all_selected.add if is_on else self.for_all_selected.discard)(tool)

    def _open_image(self, path: Path) -> None:
        self._bench.open(Call(read_image, [str(path)]))

    def _open_scan(self, path: Path, trajectory: Path | None = None) -> None:
        options = {"spokes_per_frame": self._spokes, "trajectory": trajectory and str(trajectory)}
        self._bench.open(Call(read_kspace, [str(path)], {k: v for k, v in options.items() if v}))

    def _open_model(self, form: Form, path: Path) -> None:
        """Read a model on this thread, add its atoms as a layer, and choose that in the `form`."""
        form.set(
            "model", show(self._front.viewer, load_model(path), name=path.stem, like=form.given)[0]
        )

    def _denoise_folder(self, form: Form, source: Path, destination: Path) -> None:
        """Start denoising the folder `source` into `destination`, with the form's settings.

        Its phase, reference, motion and axis roles belong to one image, and are left out.
        """
        keywords = form.keywords()
        # Of the layers that the form names, only a model suits every file.
        keywords = {
            k: v for k, v in keywords.items() if k == "model" or k in plain_keywords(keywords)
        }
        changed = {
            k: v
            for k, v in self._folder_settings.items()
            if v != DENOISE_FOLDER.settings[k].default
        }
        self._bench.start(
            Call(DENOISE_FOLDER.function, [str(source), str(destination)], keywords | changed)
        )

    def _add_mask(self, form: ReconstructForm) -> None:
        """Add a Labels layer for painting a sampling mask, with the centre of k-space filled."""
        origin, shape = Origin.of(form.given), form.experiment.mask_shape
        centre = resize(np.ones((24, 24), np.uint8), shape)
        keywords = {**origin.keywords("mask", "painted mask"), **origin.beside(shape, -1)}
        form.set("mask", layer := add_layer(self._front.viewer, (centre, keywords, "labels")))
        layer.mode = "paint"
        self._front.viewer.fit_to_view()
