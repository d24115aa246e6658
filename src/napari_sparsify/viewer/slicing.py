"""Changes to napari's slicing, which has no public API, for results that take time."""

import time
import weakref
from collections import defaultdict
from collections.abc import Callable, Iterable
from concurrent.futures import CancelledError
from contextlib import suppress
from typing import Any

from napari.components import ViewerModel
from napari.layers import Layer
from napari.utils import resize_dask_cache


def slice_in_background(viewer: ViewerModel, layer: Layer) -> None:
    """Make napari slice this layer off the GUI thread, since a lazy slice takes seconds.

    napari's switch for this is saved in the user's settings, so it is set here for this viewer and
    this layer only.
    """
    viewer._layer_slicer._force_sync = False
    # Threads share napari's dask cache, and a slice that ends clears the start times of the other
    # slices' tasks. With a default, looking those up does not fail.
    resize_dask_cache().starttimes = defaultdict(time.perf_counter)
    reference = weakref.ref(layer)

    def refresh(*_: Any, **__: Any) -> None:
        """Stand in for the layer's `refresh`: ask the viewer for a slice, and compute none here."""
        if (alive := reference()) is not None and alive.visible:
            alive._clear_extent()
            alive.events.reload(layer=alive)

    layer.refresh = refresh


def guard_slicer(
    viewer: ViewerModel, is_flat: Callable[[Layer], bool], abandon: Callable[[], None]
) -> None:
    """Keep the viewer from slicing flat layers in 3D, and from hanging when it closes.

    `is_flat` tells which layers to leave out in 3D. `abandon` must stop the slices that are being
    computed: it is called when the viewer closes, before napari waits for them.

    A *flat* layer is one that is only for 2D views: a picture such as atoms, or a lazy result that
    a 3D view would compute in full.
    """
    slicer = viewer._layer_slicer
    submit, slice_layers, shutdown = slicer.submit, slicer._slice_layers, slicer.shutdown

    def submit_others(*, layers: Iterable[Layer], dims: Any, **options: Any) -> Any:
        others = [x for x in layers if not (dims.ndisplay == 3 and x.visible and is_flat(x))]
        return submit(layers=others, dims=dims, **options)

    def slice_unless_abandoned(requests: Any) -> Any:
        with suppress(CancelledError):
            return slice_layers(requests)
        return {}

    def close() -> None:
        abandon()
        shutdown()

    slicer.submit = submit_others
    slicer._slice_layers = slice_unless_abandoned
    slicer.shutdown = close
