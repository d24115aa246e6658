"""Layers, jobs, readers and widgets: the only code that imports napari or Qt.

This module itself imports neither, so the rest of the package works without a screen.
"""

from __future__ import annotations

import weakref
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from napari.components import ViewerModel
    from napari.layers import Layer

    from .jobs import Job


def submit(viewer: ViewerModel, function: Callable[..., Any], *args: Any, **kwargs: Any) -> Job:
    """Start ``function(*args, **kwargs)`` in the background, and return at once.

    The result comes back as new layers. Layers and files may stand in for images, scans, models,
    masks and references, and a list of layers for an image's channels. Axes follow the layer's
    labels and units, or ``axis_names="TZYX"``. ``details=["residual"]`` adds layers, as in `show`.

    Examples
    --------
    >>> job = submit(viewer, denoise, viewer.layers["cells"])  # doctest: +SKIP
    >>> job.result().noise  # doctest: +SKIP
    """
    from .jobs import Job

    return Job(viewer, function, args, kwargs)


def show(
    viewer: ViewerModel,
    result: Any,
    *,
    name: str | None = None,
    like: Layer | None = None,
    details: Sequence[str] = (),
) -> list[Layer]:
    """Add layers for an image, model, scan or result, or for a list of them.

    They take the geometry of `like`, if it is given. `details` names further layers: "residual",
    "uncertainty", "noise", "removed", "error" or "atoms"; for a movie "registered", "motion",
    "mean", "max", "activity", "union" or "classes"; and for MRI "detail_kept", "g_factor", "input",
    "reference", "phase", "rss" or "mask".
    """
    from ..app.registry import review
    from .atoms import introduce
    from .layers import Origin, add_layer, unwrap
    from .presentation import present_detail, present_outcome
    from .runs import LayerRun
    from .scans import make_room_for_scan
    from .workspace import workspace_of

    origin = Origin.of(like, name) if like is not None else Origin(name)
    outcome, workspace = review(result), workspace_of(unwrap(viewer))
    specs = present_outcome(outcome, origin)
    specs += [spec for role in details for spec in present_detail(outcome, origin, role)]
    make_room_for_scan(unwrap(viewer), specs)
    layers = [add_layer(viewer, spec) for spec in specs]
    if layers:
        workspace.add(
            LayerRun(outcome, viewer=weakref.ref(unwrap(viewer)), origin=origin).having(layers)
        )
        introduce(unwrap(viewer), layers)
    return layers
