"""Where napari's slicing, which has no public API, must allow for results that take time."""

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
    """Each slice of a lazy result takes seconds, which must not be spent on the GUI thread.

    napari's own switch for this is saved in the user's settings, so it is set for this viewer
    and this layer only.
    """
    viewer._layer_slicer._force_sync = False
    # Threads share napari's cache, and a slice that ends forgets when the others' tasks began.
    resize_dask_cache().starttimes = defaultdict(time.perf_counter)
    reference = weakref.ref(layer)

    def refresh(*_: Any, **__: Any) -> None:
        if (alive := reference()) is not None and alive.visible:
            alive._clear_extent()
            alive.events.reload(layer=alive)

    layer.refresh = refresh


def guard_slicer(
    viewer: ViewerModel, is_flat: Callable[[Layer], bool], abandon: Callable[[], None]
) -> None:
    """No flat layer is sliced in 3D, and closing calls `abandon` before it waits for a slice."""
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

    slicer.submit, slicer._slice_layers, slicer.shutdown = (
        submit_others,
        slice_unless_abandoned,
        close,
    )
