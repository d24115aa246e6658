"""A layer that follows the view and shows what denoising would give there."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from napari.components import ViewerModel
from napari.layers import Layer

from ..app.inputs import with_phase
from ..app.panels.forms.base import Form
from ..app.preview import Preview, Previewer, plain_keywords, previewed_part
from ..app.workbench import Workbench
from ..core.arrays import is_lazy
from ..core.errors import InputError, InputTypeError
from ..core.types import Array, Region, Source
from .inputs import axes_of, image_of, with_inputs
from .layers import Origin, add_layer, channel_layers, finest
from .qt import QT, is_closed

_POLL_SECONDS = 0.1
_FINGERPRINT_PIXELS = 20_000


def visible_region(viewer: ViewerModel, layer: Layer) -> Region | None:
    """Return the part of the layer that is on screen, as one slice for each axis of its array.

    The slices count pixels at full resolution, and a very large part is cut to its centre. It is
    None if the view is not a 2D view of the layer, or if none of the layer is on screen.
    """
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
        key[axis] = slice(int(max(start, 0)), int(min(stop, shape[axis])))
    empty = any(span.stop <= span.start for span in key)
    return None if empty else previewed_part(tuple(key), shown)


def _fingerprint(data: Source) -> object:
    """Return a value that changes when an array is replaced, or edited at a sampled pixel."""
    if is_lazy(data):
        return id(data)
    # An odd stride, so that the samples do not all fall in a few columns.
    return id(data), data.flat[:: data.size // _FINGERPRINT_PIXELS | 1].tobytes()


class PreviewLayer:
    """Shows the denoising preview of the visible region as a temporary `layer`.

    While `bench` is previewing, it polls the view and the settings in `form` several times a
    second, and requests a new preview when either has changed.
    """

    def __init__(self, viewer: ViewerModel, bench: Workbench, form: Form) -> None:
        self._viewer, self._bench, self._form = viewer, bench, form
        self.layer: Layer | None = None
        # The last request. It begins with the source layer, and its first four entries are those
        # whose change needs a new `Previewer`.
        self._wanted: Any = None
        # The channel's layer that is hidden while the preview stands in for it.
        self._replaced: Layer | None = None
        self._previewer: Previewer | None = None
        self._preview = bench.preview = Preview(self._place, self._tell, QT, bench.changed)
        self._stop_polling: Callable[[], None] | None = None

    def follow(self) -> None:
        """Start or stop previewing, as the workbench says. Stopping removes the layer."""
        if self._bench.previewing and self._stop_polling is None:
            self._stop_polling = QT.every(_POLL_SECONDS, self._poll)
        elif not self._bench.previewing:
            self._stop()

    def _stop(self) -> None:
        stop_polling, self._stop_polling = self._stop_polling, None
        if stop_polling is not None:
            stop_polling()
            self._preview.drop()
            self._wanted = self._previewer = None
            self._remove_layer()

    def _remove_layer(self) -> None:
        layer, self.layer = self.layer, None
        if layer is not None and not is_closed(self._viewer) and layer in self._viewer.layers:
            self._viewer.layers.remove(layer)
        if self._replaced is not None:
            self._replaced.visible = True
            self._replaced = None

    def _poll(self) -> None:
        """Request a new preview if the input, the visible region or the settings have changed.

        Previewing ends if the viewer is closed, the preview's layer is deleted or there is no
        input. Of the form's further inputs, only the phase, the model and the motion are used.
        """
        form, source = self._form, self._form.given
        is_over = is_closed(self._viewer) or self.layer not in (None, *self._viewer.layers)
        if is_over or source is None or not self._bench.previewing:
            self._bench.previewing = False
            self._stop()
            return self._bench.say("") if is_over else self._bench.changed()
        key = visible_region(self._viewer, source)
        settings = plain_keywords(form.keywords(form.image))
        # One channel is previewed, so its phase is one layer too.
        values = {name: value for name, (_, value) in form.current().items()}
        given = {
            name: layer
            for name in ("phase", "model", "motion")
            if not isinstance(layer := values.get(name), str | None)
        }
        fingerprints = [_fingerprint(finest(layer)) for layer in (source, *given.values())]
        wanted = (source, given, fingerprints, axes_of(source), key, settings)
        if wanted == self._wanted:
            return
        is_new = self._wanted is None or wanted[:4] != self._wanted[:4]
        self._wanted = wanted
        if is_new or key is None:
            self._preview.drop()
            self._remove_layer()
        try:
            if is_new or self._previewer is None:
                self._previewer = None
                inputs = {name: with_inputs(layer) for name, layer in given.items()}
                self._previewer = Previewer.of(with_phase(image_of(source)), inputs)
            if key is None:
                raise InputError("Preview shows a 2D view of the image.")
            self._preview.request(self._previewer, key, settings)
        except (InputError, InputTypeError) as error:
            self._bench.say(str(error))

    def _tell(self, text: str) -> None:
        """Put the preview's state in the layer's name, and `text` in the status line."""
        if self.layer is not None and self._wanted is not None:
            self.layer.name = f"{Origin.of(self._wanted[0]).name} {self._preview.title}"
        self._bench.say(text)

    def _place(self, key: Region, values: Array) -> None:
        """Show `values` over the region `key` of the source layer."""
        if is_closed(self._viewer):
            return
        source = self._wanted[0]
        values = abs(values) if np.iscomplexobj(values) else values
        origin = Origin.of(source)
        corner = np.array([span.start for span in key[: source.ndim]], float)
        linear = source._transforms["data2physical"].linear_matrix
        translate = source.translate + linear @ corner
        if self.layer is not None and self.layer in self._viewer.layers:
            self.layer.translate, self.layer.data = translate, values
            return
        # A channel's preview adds to the other channels in its place.
        if source.visible and len(channel_layers(self._viewer.layers, source)) > 1:
            source.visible, self._replaced = False, source
        keywords = {
            **origin.display,
            "rgb": origin.rgb,
            "translate": translate,
            "blending": "translucent_no_depth" if self._replaced is None else "additive",
        }
        self.layer = add_layer(
            self._viewer,
            origin.image(values, "live", "preview", {"flat": True}, **keywords),
            select=False,
        )
