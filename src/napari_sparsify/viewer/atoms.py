"""Hovering over an atom names it; clicking shows its response over the image."""

import math
from collections.abc import Generator, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
from napari import current_viewer
from napari.components import ViewerModel
from napari.layers import Layer
from qtpy.QtCore import QTimer

from ..app.tasks import Task
from ..core.arrays import load
from ..core.errors import in_plain_words
from ..core.figures import contrast_limits
from ..core.memory import require_memory
from ..models.model import Model
from ..models.union import Union
from .layers import Origin, Spec, add_layer, finest, is_picture, record_of, source_of
from .qt import QT, is_closed
from .scans import make_room_for_scan
from .workspace import workspace_of

# It begins every hint, which tells ours from other text on the canvas.
_HINT_PREFIX = "Atom "
_HINT_MILLISECONDS = 5000


def introduce(viewer: ViewerModel, layers: Sequence[Layer]) -> None:
    """Select the first of some new `layers`, bring them into view, and make atoms clickable."""
    if layers and layers[0] in viewer.layers:
        viewer.layers.selection.active = layers[0]
        # A result that lies on its source leaves the view where the user has it.
        if source_of(layers[0]) is None or record_of(layers[0]).get("role") != "image":
            viewer.fit_to_view(layers=[layer for layer in viewer.layers if layer.visible] or None)
        _slide_into(viewer, layers[0])
    if _hover not in viewer.mouse_move_callbacks:
        viewer.mouse_move_callbacks.append(_hover)
        viewer.mouse_drag_callbacks.append(_click)


def _slide_into(viewer: ViewerModel, layer: Layer) -> None:
    """Move each slider that points outside the layer to the layer's middle.

    A movie with another time step or length may not reach where the sliders are.
    """
    first = viewer.dims.ndim - layer.ndim
    for axis in (at for at in viewer.dims.not_displayed if at >= first):
        low, high = layer.extent.world[:, axis - first]
        if not low <= viewer.dims.point[axis] <= high:
            viewer.dims.set_point(axis, (low + high) / 2)


def introduce_soon(specs: list[Spec]) -> list[Spec]:
    """Return `specs`, and `introduce` their layers once napari has added them.

    This is for readers and samples, which only describe their layers. A model that is opened alone
    is put beside the topmost image.
    """
    if (viewer := current_viewer()) is not None:
        before = set(viewer.layers)
        make_room_for_scan(viewer, specs)

        def later() -> None:
            if not is_closed(viewer):
                added = [x for x in viewer.layers if x not in before and record_of(x)]
                # Of all layers, only an Image has a gamma.
                images = [
                    x
                    for x in viewer.layers
                    if x in before and hasattr(x, "gamma") and "model" not in record_of(x)
                ]
                if images and len(added) == 1 and "model" in record_of(added[0]):
                    for name, value in Origin.of(images[-1]).beside(added[0].data.shape, 1).items():
                        setattr(added[0], name, value)
                introduce(viewer, added)

        QTimer.singleShot(0, later)
    return specs


def atom_under(viewer: ViewerModel, position: Any) -> tuple[Layer, int] | None:
    """Return the topmost visible mosaic with an atom at a world `position`, and the atom's index.

    It is None if there is no atom there.
    """
    for layer in reversed(viewer.layers):
        if layer.visible and (model := record_of(layer).get("model")) is not None:
            atom = model.grid.atom_at(*layer.world_to_data(position)[-2:])
            if atom is not None:
                return layer, atom
    return None


def describe_atom(model: Model, atom: int) -> str:
    """Return the hint that is shown while the pointer is over the atom of that index."""
    if isinstance(model, Union):
        row, column = divmod(atom, model.grid.columns)
        return f"{_HINT_PREFIX}{column} of class {row + 1}. Click for its response."
    share = "" if model.energy_share is None else f": {model.energy_share[atom]:.1%} of the energy"
    return f"{_HINT_PREFIX}{atom}{share}. Click for its response."


def _hover(viewer: ViewerModel, event: Any) -> None:
    """Name the atom under the pointer in the canvas's text overlay, or clear that hint."""
    text = viewer.canvas.overlays.text

    def clear(hint: str) -> None:
        if not is_closed(viewer) and text.text == hint and hint.startswith(_HINT_PREFIX):
            text.text = ""

    if (hit := atom_under(viewer, event.position)) is None:
        return clear(text.text)
    if (hint := describe_atom(record_of(hit[0])["model"], hit[1])) != text.text:
        text.text, text.visible = hint, True
        # No event tells that the pointer has left the canvas.
        QTimer.singleShot(_HINT_MILLISECONDS, lambda: clear(hint))


def is_click(event: Any) -> Generator[None, None, bool]:
    """Wait for the mouse button's release, and return True if it was a click and no drag.

    A click ends less than 3 screen pixels from where it began. A drag callback uses this as
    ``clicked = yield from is_click(event)``.
    """
    start = np.array(event.pos)
    yield
    while event.type == "mouse_move":
        yield
    return bool(np.abs(event.pos - start).max() < 3)


def _click(viewer: ViewerModel, event: Any) -> Iterator[None]:
    """Show the response of an atom that is clicked. This is a drag callback of napari's."""
    hit = atom_under(viewer, event.position)
    if (yield from is_click(event)) and hit is not None:
        show_response(viewer, *hit)


def show_response(viewer: ViewerModel, mosaic: Layer, atom: int) -> None:
    """Show an image filtered by one `atom` of the model in `mosaic`, replacing the last response.

    The image is the model's source, or else the topmost one. It is filtered in the background.

    The response is the atom's coefficient in the patch around each pixel. If the mosaic is that of
    a run with a rebuilt image, the run is chosen and shows it as a detail. With no image, nothing
    happens.
    """
    record, workspace = record_of(mosaic), workspace_of(viewer)
    for run in workspace.runs:
        if mosaic in run.main and run.outcome.rebuilt is not None:  # the run has it as a detail
            workspace.bench.choose(run)
            return workspace.bench.attempt(partial(workspace.bench.revising.respond, atom))
    images = list(filter(is_picture, viewer.layers))
    source = source_of(mosaic)
    if source not in images and not images:
        return None
    source = source if source in images else images[-1]
    origin, data = Origin.of(source), finest(source)

    def work(_: object) -> Spec:
        # The filtering is allowed 32 bytes a pixel.
        require_memory(32 * math.prod(data.shape), "Crop the image to see an atom's response.")
        image, model = load(data[...]), record["model"]
        image = image[..., :3].mean(axis=-1) if origin.rgb else image
        # A union's patches have time first, and a layer may have other axes between.
        has_time = isinstance(model, Union) and image.ndim >= len(model.patch_shape)
        axes = (origin.time_axis, -len(model.patch_shape)) if has_time else (0, 0)
        response = np.moveaxis(model.response(np.moveaxis(image, *axes), atom).real, *axes[::-1])
        keywords = {
            "colormap": "RdBu_r",
            "opacity": 0.75,
            "contrast_limits": contrast_limits(response, signed=True),
        }
        return origin.image(
            response, "response", f"response of atom {atom}", {"is_map": True}, **keywords
        )

    def show(task: Task) -> None:
        if not task.done() or is_closed(viewer):
            return
        if (error := task.exception()) is not None:
            viewer.status = in_plain_words(error)
            return
        earlier = [x for x in viewer.layers if record_of(x).get("role") == "response"]
        add_layer(viewer, task.result(), select=False)
        for layer in earlier:
            viewer.layers.remove(layer)

    Task(work, QT).watch(show)
