"""napari as a front end: its inputs, models and regions are layers."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from napari.components import ViewerModel
from napari.layers import Labels, Layer, Shapes
from qtpy.QtWidgets import QApplication

from ...app.operation import Operation
from ...app.panels.forms.base import Form
from ...app.panels.front import Front, Kind
from ...app.panels.items import Item
from ...app.tools.denoise import DENOISE
from ...app.tools.learn import LEARN
from ...app.tools.reconstruct import RECONSTRUCT
from ...core.errors import InputError
from ...core.image import Image
from ...core.types import Shape
from ...denoising.result import Denoised
from ...models.model import Model
from ..atoms import is_click
from ..inputs import image_of
from ..layers import channel_layers, is_picture, path_of, record_of
from ..preview import PreviewLayer
from ..qt import is_closed
from ..runs import LayerRun, point_in
from ..workspace import Workspace, workspace_of
from .opening import Opening
from .regions import LayerRegions

_IS_OF_KIND: dict[Kind, Callable[[Layer], bool]] = {
    "image": is_picture,
    "regions": lambda layer: isinstance(layer, Labels | Shapes),
    "labels": lambda layer: isinstance(layer, Labels),
    "model": lambda layer: "model" in record_of(layer),
    "motion": lambda layer: "motion" in record_of(layer),
}
# After these events of the layers, an input may have another image, name or axes.
_INPUT_EVENTS = ("inserted", "removed", "name", "data", "axis_labels", "units", "scale")


class ViewerFront(Front):
    """The `Front` that all docks of a viewer share. Its inputs are layers."""

    def __init__(self, workspace: Workspace) -> None:
        super().__init__(workspace.bench)
        self.workspace, viewer = workspace, workspace.viewer
        self._images: dict[Layer, Image] = {}
        # The picture that was selected last, and the layer of the channel that is pointed at.
        self._active: Layer | None = viewer.layers.selection.active
        self._channel: Layer | None = None
        self.opening = Opening(self)
        self.regions = LayerRegions(self)
        self.preview = PreviewLayer(viewer, self.bench, self.forms[DENOISE])
        self.bench.listen(self.follow)
        # napari refers to these methods weakly, so they are disconnected with the last dock.
        viewer.layers.events.connect(self._follow_layers)
        viewer.layers.selection.events.active.connect(self._follow_selection)
        viewer.dims.events.point.connect(self._redraw)
        this = weakref.ref(self)

        def click(_: ViewerModel, event: Any) -> Iterator[None]:
            position = event.position
            if (yield from is_click(event)) and (front := this()) is not None:
                front.click(position)

        viewer.mouse_drag_callbacks.append(click)

    @property
    def viewer(self) -> ViewerModel:
        return self.workspace.viewer

    @property
    def run(self) -> LayerRun | None:
        """The run that the workbench has chosen, or None."""
        return self.workspace.chosen

    def follow(self) -> None:
        """Bring the forms up to date, and start or stop the preview's layer."""
        if not is_closed(self.viewer):
            super().follow()
            self.preview.follow()

    def _redraw(self, _: object = None) -> None:
        self.bench.changed()

    def _follow_layers(self, event: Any) -> None:
        if event.type in _INPUT_EVENTS:
            self._images.clear()
            self._redraw()

    def _follow_selection(self, _: object) -> None:
        """Remember the selected picture. napari also selects a new map or preview: ignore those."""
        active = self.viewer.layers.selection.active
        if active is not None and record_of(active).get("role", "image") in ("image", "scan"):
            self._active = active
        self._redraw()

    def inputs(self, tool: Operation) -> dict[str, Any]:
        """Return the layers that can be an input: first those that suit the tool, from the top."""
        layers = sorted(self.others("image").values(), key=lambda x: not _suits(x, tool))
        return {layer.name: layer for layer in layers}

    def suggested(self, tool: Operation) -> Any:
        layer = self._active
        return layer if layer in self.others("image").values() and _suits(layer, tool) else None

    def image(self, given: Layer) -> Image:
        if given not in self._images:
            self._images[given] = image_of(given)
        return self._images[given]

    def path(self, given: Layer) -> Path | None:
        return path_of(given)

    def with_channels(self, layer: Layer) -> Layer | list[Layer]:
        """Return all channels of the layer's image, or just the layer.

        It is just the layer if there are no others, or if the user has chosen to work without them.
        """
        layers = channel_layers(self.viewer.layers, layer) if self.opening.with_channels else []
        return layers if layers[1:] else layer

    def arguments(self, form: Form) -> list[tuple[Any, Image]]:
        """Return the first argument, a layer or a list of them, and its `Image` for each call.

        With "All selected layers", the selection replaces the form's input. Learn and Reconstruct
        make one call. The other tools make one for each image, whose channels go together.
        """
        layers, selection = [form.given], self.viewer.layers.selection
        if form.tool in self.opening.for_all_selected:
            layers = [x for x in self.viewer.layers if x in selection and is_picture(x)]
        if not layers:
            raise InputError("Select an image layer first.")
        if form.tool in (LEARN, RECONSTRUCT):
            return [(layers if layers[1:] else layers[0], self.image(layers[0]))]
        arguments: list[tuple[Any, Image]] = []
        for layer in layers:
            if (first := self.with_channels(layer)) not in [earlier for earlier, _ in arguments]:
                arguments.append((first, self.image(layer)))
        return arguments

    def argument(self, name: str, value: Any) -> Any:
        """Return a further image's layer with its other channels, and any other value as it is."""
        is_image = name in ("phase", "reference", "template") and isinstance(value, Layer)
        return self.with_channels(value) if is_image else value

    def others(self, kind: Kind) -> dict[str, Any]:
        return {x.name: x for x in reversed(self.viewer.layers) if _IS_OF_KIND[kind](x)}

    def model(self, given: Layer) -> Model:
        return record_of(given)["model"]

    def drop(self, given: Layer) -> None:
        if given in self.viewer.layers:
            self.viewer.layers.remove(given)

    def extra_items(self, form: Form) -> tuple[list[Item], list[Item]]:
        return self.opening.items(form)

    def region_items(self) -> list[Item]:
        return self.regions.items()

    def add_regions(self, labels: Any, path: Path) -> None:
        self.regions.load(labels, path)

    def reveal(self, region: int) -> None:
        self.regions.reveal(region)

    def copy(self, text: str) -> None:
        if clipboard := QApplication.clipboard():
            clipboard.setText(text)
        self.bench.say(f"Copied: {text.removeprefix('import napari_sparsify as nsp').strip()}")

    def _pixel_at(self, run: LayerRun, position: Sequence[float]) -> Shape:
        """Return the index in the run's image of a world `position`, which may lie outside it.

        The channel is that of the layer that was selected last. For a model, the image is its
        source.
        """
        layers = run.main if run.outcome.rebuilt is None else run.sources
        candidates = (x for x in (self._active, self._channel, *layers) if x in layers)
        self._channel = next(candidates, None)
        return (
            (0,) * len(run.axes)
            if self._channel is None
            else point_in(self._channel, position, run.axes)
        )

    @property
    def point(self) -> Shape:
        """The indices at napari's sliders, clipped to the run's image, and 0 along its plane."""
        run = self.run
        assert run is not None
        point = np.clip(
            self._pixel_at(run, self.viewer.dims.point), 0, np.subtract(run.axes.shape, 1)
        )
        return tuple(0 if axis in run.axes.plane else int(at) for axis, at in enumerate(point))

    def point_in_run(self, position: Sequence[float]) -> Shape | None:
        """Return the index in the chosen run's image of a world `position`, or None if outside."""
        if (run := self.run) is None or not hasattr(run.outcome.pictured, "axes"):
            return None
        point = self._pixel_at(run, position)
        return (
            point if all(0 <= at < n for at, n in zip(point, run.axes.shape, strict=True)) else None
        )

    @property
    def shows_registered(self) -> bool:
        """True if the detail in view shows the scene with its motion removed."""
        detail = self.run.offered.get(self.bench.shown) if self.run else None
        return detail is not None and detail.is_registered

    def click(self, position: Sequence[float]) -> None:
        """Pick the measured region, or a model's patch, at a `position` in the world.

        The position counts as registered, since a layer's regions do not move with the frames.
        """
        if (run := self.run) is not None and (point := self.point_in_run(position)):
            self.pick_at(point, is_registered=True)
            if run.outcome.rebuilt is not None:
                self.point_at(point, is_registered=True)
            self.bench.changed()


def _suits(layer: Layer | None, tool: Operation) -> bool:
    """True if the layer is a likely input for `tool`, and so may be suggested.

    Labels are there to be painted, a denoised image is finished, and a reconstruction is not
    reconstructed again. A registered movie is denoised from its source, with its motion.
    """
    record = record_of(layer)
    is_done = isinstance(record.get("result"), Denoised) or (
        "result" in record and tool is RECONSTRUCT
    )
    return not (is_done or "motion" in record or isinstance(layer, Labels))


_fronts: weakref.WeakValueDictionary[int, ViewerFront] = weakref.WeakValueDictionary()


def front_of(viewer: ViewerModel) -> ViewerFront:
    """Return the front that the viewer's docks share. It lives for as long as one of them does."""
    workspace = workspace_of(viewer)
    if (front := _fronts.get(id(workspace))) is None:
        _fronts[id(workspace)] = front = ViewerFront(workspace)
    return front
