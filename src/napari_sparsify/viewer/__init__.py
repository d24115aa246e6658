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

    The result comes back as new layers. Layers may stand in for arrays, scans, models, masks and
    references. Unless `axes` or `channel_axis` is given, they follow the layer's axis names, or
    ``axis_names="TZYX"``.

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
    """Add layers for a model, scan or result. They take the geometry of `like`, if it is given."""
    from .atoms import introduce
    from .layers import Origin, add_layer, unwrap
    from .presentation import present

    origin = Origin.of(like, name) if like is not None else Origin(name)
    layers = [add_layer(viewer, spec) for spec in present(result, origin)]
    introduce(unwrap(viewer), layers)
    return layers
