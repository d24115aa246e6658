"""Taking a Labels or Shapes layer as the regions to measure in a run."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from napari.layers import Labels, Layer, Shapes

from ..app.measuring import Regions
from ..core.errors import InputError
from ..io.scenes import hex_colour
from ..regions.outlines import Outline
from .geometry import world_to_pixel
from .layers import finest, record_of
from .runs import LayerRun, point_in
from .shapes import AREAS, areas_on

# The feature of a Shapes layer that has its regions' names.
_NAME = "name"


def geometry_on(run: LayerRun, count: int) -> dict[str, Any]:
    """Return geometry keywords for a layer on the last `count` axes of the run's image."""
    layer, last = run.main[0], np.s_[-count:]
    affine = np.asarray(layer.affine.affine_matrix)[-count - 1 :, -count - 1 :]
    parts = {
        key: getattr(layer, key)[last] for key in ("scale", "translate", "units", "axis_labels")
    }
    return parts | {"rotate": layer.rotate[last, last], "affine": affine}


def places_of(run: LayerRun) -> list[int]:
    """Return, for each axis of the run's layers, the index of that axis in the result.

    A layer has no colour axis, and no channel axis if the channels are separate layers.
    """
    axes, is_split = run.axes, "channel" in record_of(run.main[0])
    return [p for p in range(len(axes) - axes.colour) if not (is_split and p == axes.channel_axis)]


def regions_of(layer: Layer, run: LayerRun) -> Regions | None:
    """Return a copy of the regions in a Labels or Shapes layer, or None if it has none.

    Shapes become outlines on the pixels of the run's image. It raises `InputError` for a shape with
    no area, and for labels that do not lie on those pixels.
    """
    target, axes = run.main[0], run.axes
    if isinstance(layer, Labels):
        _require_on_pixels(layer, target)
        values = np.array(finest(layer))
        level = "[0]" if layer.multiscale else ""
        regions = Regions(
            values,
            lambda: f"viewer.layers[{layer.name!r}].data{level}",
            lambda label: hex_colour(*255 * layer.colormap.map(label)[:3]),
        )
        return regions if values.any() else None
    if lines := [n for n, kind in enumerate(layer.shape_type) if kind not in AREAS]:
        raise InputError(f"Shape {lines[0] + 1} is a line, which has no area. Remove it.")
    # A shape belongs to one index of each further axis that its layer has, such as a plane.
    further = [
        p for p in places_of(run)[-layer.ndim : -2] if p != axes.channel_axis and axes[p].size > 1
    ]
    outlines = []
    names = layer.features.get(_NAME, [""] * layer.nshapes)
    for (corners, world), name in zip(areas_on(layer, target), names, strict=True):
        at = {p: point_in(target, world, axes)[p] for p in further}
        # Four decimals keep the nudge that gives ImageJ's outlines the same pixels as there.
        outlines.append(Outline(corners.round(4).tolist(), at, str(name)))
    return Regions(outlines) if outlines else None


def name_shapes(shapes: Shapes, names: Sequence[str]) -> None:
    """Give each shape a name for `regions_of`. Shapes that are drawn later get none."""

    def clear_default() -> None:
        shapes.feature_defaults = {_NAME: ""}

    shapes.features = {_NAME: list(names)}
    clear_default()
    # napari would copy the name of the shape that was last selected.
    shapes.events.mode.connect(clear_default)


def _require_on_pixels(labels: Layer, target: Layer) -> None:
    """Raise `InputError` unless the plane of `labels` lies on the pixels of `target`.

    Labels with no scale and no offset pass too. They are matched by index, as an array is.
    """
    for corner in np.indices((2, 2)).reshape(2, -1).T * finest(labels).shape[-2:]:
        world = labels.data_to_world([*[0] * (labels.ndim - 2), *corner])
        pixel = world_to_pixel(target, world)[-2:]
        if not np.allclose(world[-2:], corner) and not np.allclose(pixel, corner, atol=0.5):
            raise InputError(
                f"The labels {labels.name!r} do not lie on the image's pixels. Give their layer "
                "the image's scale and position."
            )
