"""Layers, jobs, readers and widgets: the only code that imports napari or Qt.

This module itself imports neither, so the rest of the package works without a screen.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from napari.components import ViewerModel
    from napari.layers import Layer

    from .jobs import Job


def submit(viewer: ViewerModel, function: Callable[..., Any], *args: Any, **kwargs: Any) -> Job:
    """Start ``function(*args, **kwargs)`` in the background, and return at once.

    The result comes back as new layers. Layers and files may stand in for images, scans, models,
    masks and references, and a list of layers for an image's channels. Axes follow the layer's
    labels and units, or ``axis_names="TZYX"``.

    Examples
    --------
    >>> job = submit(viewer, denoise, viewer.layers["cells"])  # doctest: +SKIP
    >>> job.result().noise  # doctest: +SKIP
    """
    from .jobs import Job

    return Job(viewer, function, args, kwargs)


def show(
    viewer: ViewerModel, result: Any, *, name: str | None = None, like: Layer | None = None
) -> list[Layer]:
    """Add layers for an image, model, scan or result, or for a list of them.

    They take the geometry of `like`, if it is given.
    """
    from ..app.outcomes import review
    from .atoms import introduce
    from .layers import Origin, add_layer, unwrap
    from .presentation import present_outcome

    origin = Origin.of(like, name) if like is not None else Origin(name)
    layers = [add_layer(viewer, spec) for spec in present_outcome(review(result), origin)]
    introduce(unwrap(viewer), layers)
    return layers
