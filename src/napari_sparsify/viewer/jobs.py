"""A call that runs in the background and ends as layers."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from napari.components import ViewerModel
from napari.layers import Layer

from ..core.arrays import Layout, as_source, is_lazy, load
from ..core.errors import InputTypeError
from ..core.patches import dct_matrix
from ..core.runtime import Progress, running
from ..models.learning import learn
from ..models.model import Model
from .atoms import introduce
from .calls import Call, arguments_code, calibration_of, resolve, source_layers, submit_code
from .layers import Origin, Spec, is_closed, record_of, unwrap
from .live import LiveLayers
from .presentation import present
from .runs import runs_of
from .tasks import Task

_LARGEST_APPROXIMATION = 2**22


class Job(Task):
    """What `submit` returns.

    Attributes
    ----------
    layers
        The new layers, once the job is done. The first is the main image.
    progress
        The latest `Progress`.
    code
        Python that repeats the job.
    """

    def __init__(
        self,
        viewer: ViewerModel,
        function: Callable[..., Any],
        args: Sequence[Any],
        kwargs: Mapping[str, Any],
    ) -> None:
        self._viewer = unwrap(viewer)
        if not isinstance(self._viewer, ViewerModel) or not callable(function):
            raise InputTypeError(
                "submit takes a napari viewer, a function such as denoise, and its arguments."
            )
        written = Call(function, args, kwargs)
        options = dict(kwargs)
        listener, phase = options.pop("progress", None), options.pop("phase", False)
        call = resolve(Call(function, args, options))
        self.code = submit_code(written)
        self.layers: list[Layer] = []
        self._row = {"job": getattr(function, "__name__", ""), "settings": arguments_code(written)}
        self._origin = _origin(written).noting(code=self.code, phase=phase)
        self._specs: list[Spec] = []
        self._live = LiveLayers(self._viewer, self._origin)

        def work(report: Callable[[Progress], None]) -> Any:
            def relay(progress: Progress) -> None:
                report(progress)
                if callable(listener):
                    listener(progress)

            with running(relay, call.kwargs.get("workers")):
                result = call(progress=relay) if call.accepts("progress") else call()
                self._specs = _layers_for(result, call, self._origin)
            return result

        super().__init__(work)

    def _advance(self) -> bool:
        if is_closed(self._viewer):
            self._cancelled.set()
            return super()._advance()
        if not self._future.done():
            self._live.update(self.progress.snapshot)
            return False
        super()._advance()
        # One layer a turn, so that the window gets to draw in between.
        if self._error is None and len(self.layers) < len(self._specs):
            self.layers.append(self._live.become(self._specs[len(self.layers)]))
            return False
        self._specs = []
        self._live.remove()
        if self.layers:
            introduce(self._viewer, self.layers)
            runs_of(self._viewer).add(self._row, self.layers[0], self.seconds)
        return True

    def cancel(self) -> bool:
        return not self.layers and super().cancel()


def _origin(call: Call) -> Origin:
    sources = source_layers(call)
    if not sources:
        named = bool(call.args) and isinstance(call.args[0], str | Path)
        return Origin(Path(call.args[0]).name.partition(".")[0] if named else None)
    layer, record = sources[0], record_of(sources[0])
    if record.get("role") == "kspace":  # it lies beside the scan's image, not on it
        return Origin(record["name"])
    origin = Origin.of(layer, record.get("name"))
    return replace(origin, calibration=calibration_of(layer, call.kwargs.get("axis_names")))


def _layers_for(result: Any, call: Call, origin: Origin) -> list[Spec]:
    if call.function is not learn or not call.args:
        return present(result, origin)
    image = as_source(call.args[0][0] if isinstance(call.args[0], list | tuple) else call.args[0])
    axes = {name: call.kwargs[name] for name in ("axes", "channel_axis") if name in call.kwargs}
    whole = not is_lazy(image) and math.prod(image.shape) <= _LARGEST_APPROXIMATION
    if not whole:
        layout = Layout.of(image.shape, **axes)
        image = load(
            image[layout.key(layout.sample_indices(1)[0], layout.sample_regions(2**18)[0])]
        )
    ours = result.approximate(image, **axes)
    control = Model.of("dct", dct_matrix(result.patch_shape), result.patch_shape)
    baseline = control.approximate(image, sparsity=result.sparsity, **axes)
    settings = {k: v for k, v in call.kwargs.items() if isinstance(v, str | int | float | tuple)}
    noted = origin.noting(
        metrics=ours.metrics,
        dct_metrics=baseline.metrics,
        settings={"method": result.kind, **settings},
    )
    details = present(ours, origin) if whole else []
    return present(result, noted) + [
        (data, {**kw, "visible": False}, kind) for data, kw, kind in details
    ]
