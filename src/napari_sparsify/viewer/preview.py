"""A layer that follows the view and shows what denoising would give there."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np
from napari.components import ViewerModel
from napari.layers import Layer
from qtpy.QtCore import QTimer

from ..core.types import Region
from ..denoising.api import denoise
from ..denoising.preview import Previewer
from .axes import finest
from .calls import Call, resolve
from .layers import Origin, add_layer, is_closed
from .tasks import Task

_LOOK_MILLISECONDS = 100
_LARGEST_SIDE = 1024
# Up to this many pixels, the exact preview comes soon enough without a rough one first.
_QUICK_PIXELS = 320**2


def visible_region(viewer: ViewerModel, layer: Layer) -> Region | None:
    """The part of the current slice that is on screen, cut to its centre if it is very large."""
    shape, offset = finest(layer).shape, viewer.dims.ndim - layer.ndim
    shown = [axis - offset for axis in viewer.dims.displayed]
    if len(shown) != 2 or min(shown) < 0:
        return None
    point = np.rint(layer.world_to_data(viewer.dims.point)).astype(int)
    corners = np.add(layer.corner_pixels, [[0], [1]])
    if layer.multiscale:
        corners = (corners * layer.downsample_factors[layer.data_level]).astype(int)
    key = [slice(0, size) for size in shape]
    for axis in range(layer.ndim):
        start, stop = corners[:, axis] if axis in shown else (point[axis], point[axis] + 1)
        if axis in shown and stop - start <= 1:  # not drawn yet
            start, stop = 0, shape[axis]
        excess = max(stop - start - _LARGEST_SIDE, 0) // 2
        key[axis] = slice(int(max(start + excess, 0)), int(min(stop - excess, shape[axis])))
    return tuple(key) if all(span.stop > span.start for span in key) else None


class Preview:
    """Asks `request` what to preview, a few times a second. Work on an older answer is dropped."""

    def __init__(
        self,
        viewer: ViewerModel,
        request: Callable[[], tuple[Layer, Mapping[str, Any]] | None],
        report: Callable[[str], None],
    ) -> None:
        self._viewer, self._request, self._report = viewer, request, report
        self.layer: Layer | None = None
        self.exact = False
        self._wanted: Any = None
        self._task: Task | None = None
        self._previewer: Previewer | None = None
        self._timer = QTimer()
        self._timer.timeout.connect(self._look)

    def start(self) -> None:
        self._timer.start(_LOOK_MILLISECONDS)

    def stop(self) -> None:
        self._timer.stop()
        self._drop()
        self._wanted = self._previewer = None
        self._remove_layer()

    def _drop(self) -> None:
        if self._task is not None:
            self._task.cancel()
        self._task, self.exact = None, False

    def _remove_layer(self) -> None:
        if (
            self.layer is not None
            and not is_closed(self._viewer)
            and self.layer in self._viewer.layers
        ):
            self._viewer.layers.remove(self.layer)
        self.layer = None

    def _look(self) -> None:
        if is_closed(self._viewer) or (request := self._request()) is None:
            return self.stop()
        source, options = request
        key = visible_region(self._viewer, source)
        wanted = (source, id(finest(source)), key, dict(options))
        if wanted == self._wanted:
            return
        if self._wanted is None or wanted[:2] != self._wanted[:2]:
            self._previewer = Previewer(finest(source))
            self._remove_layer()
        self._wanted = wanted
        self._drop()
        if key is None:
            self._remove_layer()
            return self._report("Preview shows a 2D view of the image.")
        try:
            settings = resolve(Call(denoise, [source], options)).kwargs
        except ValueError as error:
            return self._report(str(error))
        pixels = math.prod(span.stop - span.start for span in key)
        quick = (
            pixels <= _QUICK_PIXELS
            and len(settings["axes"]) == 2
            and settings.get("method") in (None, "nonlocal", "orthonormal", "dct")
        )
        self._begin(source, key, settings, exact=quick)

    def _begin(
        self, source: Layer, key: Region, settings: Mapping[str, Any], *, exact: bool
    ) -> None:
        assert self._previewer is not None
        compute = self._previewer.exact if exact else self._previewer.rough

        def show(task: Task) -> None:
            if task is not self._task or not task.done() or is_closed(self._viewer):
                return
            if task.exception() is None:
                self._place(source, key, task.result())
                self.exact = exact
                self._report(
                    "Preview of the visible part." if exact else "Rough preview; refining…"
                )
            elif exact:
                self._report(str(task.exception()))
            if not exact:
                self._begin(source, key, settings, exact=True)

        self._task = Task(partial(compute, key, settings)).watch(show)

    def _place(self, source: Layer, key: Region, values: Any) -> None:
        origin = Origin.of(source)
        corner = np.array([span.start for span in key[: source.ndim]], float)
        linear = source._transforms["data2physical"].linear_matrix
        translate = source.translate + linear @ corner
        if self.layer is not None and self.layer in self._viewer.layers:
            self.layer.translate, self.layer.data = translate, values
            return
        keywords = {
            **origin.display,
            "rgb": origin.rgb,
            "translate": translate,
            "blending": "translucent_no_depth",
        }
        self.layer = add_layer(
            self._viewer, origin.image(values, "live", "preview", **keywords), select=False
        )
