"""A run that is shown as layers."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
from napari.layers import Layer

from ..app.calls import Call
from ..app.details import Detail
from ..app.outcomes import Outcome
from ..app.runs import Run
from ..app.tasks import Loop, Task
from ..core.axes import Axes
from ..core.runtime import Progress, running
from ..core.types import Shape
from ..denoising.result import Denoised
from .inputs import edition_of, image_of_layers
from .layers import KEY, Origin, Spec, add_layer, finest, folder_of, record_of, source_of
from .presentation import present_detail, present_outcome
from .qt import is_closed


@dataclass(eq=False, kw_only=True)
class LayerRun(Run):
    """It has `main` layers, one for each channel, and each of its `details` is a list of layers.

    Its `call` is as it was submitted, with its layers.
    """

    viewer: Callable[[], Any]
    origin: Origin
    # With inputs in place of its layers, whose names may change.
    written: Call | None = None
    main: list[Layer] = field(default_factory=list)
    # The `edition_of` each layer of its call, when that began.
    editions: dict[Layer, object] = field(default_factory=dict)

    def having(self, layers: Sequence[Layer]) -> LayerRun:
        for layer in layers:
            self.details.setdefault(record_of(layer)["role"], []).append(layer)
        self.main = self.details.pop(next(iter(self.details)))
        return self

    @property
    def name(self) -> str:
        return str(self.main[0].name) if self.main else ""

    @property
    def distinction(self) -> str:
        return self.origin.distinction

    @property
    def image_name(self) -> str:
        return getattr(self.result, "name", "") or self.origin.name or ""

    @property
    def as_input(self) -> Layer:
        return self.main[0]

    @property
    def code(self) -> str:
        if self.written is None:
            return str(record_of(self.main[0]).get("code", ""))
        return submitting(self.written).rstrip() + self._later_code(self.written)

    def _was_edited(self, call: Call) -> bool:
        layers = self.viewer().layers
        is_other = (x not in layers or edition_of(x) != own for x, own in self.editions.items())
        return any(is_other) or super()._was_edited(call)

    def _image_code(self, call: Call) -> str:
        return f"{super()._image_code(call)}.data"

    @property
    def layers(self) -> list[Layer]:
        return [*self.main, *(layer for own in self.details.values() for layer in own)]

    def layers_of(self, role: str) -> list[Layer]:
        """Those of a detail, without the channels whose main layer was deleted."""
        channels = {None, *(record_of(layer).get("channel") for layer in self.main)}
        return [x for x in self.details.get(role, ()) if record_of(x).get("channel") in channels]

    @property
    def details_in_view(self) -> list[str]:
        """Their roles, from the lowest layer up."""
        layers = (x for x in self.viewer().layers if x.visible and x in self.layers)
        return [
            role
            for x in layers
            if x not in self.main and (role := record_of(x)["role"]) in self.offered
        ]

    @property
    def sources(self) -> list[Layer]:
        return [source for layer in self.main if (source := source_of(layer)) is not None]

    @property
    def offered(self) -> dict[str, Detail]:
        """Its details, but for a zero-filled image that its source already is."""
        scan = getattr(self.result, "scan", None)
        shown = scan is not None and any(record_of(x).get("scan") is scan for x in self.sources)
        return {
            role: own for role, own in super().offered.items() if not (shown and role == "input")
        }

    @property
    def folder(self) -> Path | None:
        return folder_of(self.main[0])

    def is_rival(self, other: Run) -> bool:
        """One of the same tool on the same layers."""
        return (
            isinstance(other, LayerRun)
            and self.tool is other.tool
            and self.sources == other.sources != []
        )

    @property
    def is_channel_missing(self) -> bool:
        """As when its layer was deleted."""
        return sum(math.prod(finest(own).shape) for own in self.main) != math.prod(self.axes.shape)

    def to_save(self) -> Callable[[], Any]:
        """With the axes of its layers, whose scale the user may have set since."""
        if not isinstance(result := self.result, Denoised) or self.is_channel_missing:
            return super().to_save()
        image, calibration = image_of_layers(self.main), self.calibration

        def with_axes() -> Denoised:
            axes = axes if (axes := image().axes).shape == result.axes.shape else result.axes
            own = replace(result, axes=replace(axes, spanned=result.axes.spanned))
            return own.calibrated(**calibration) if calibration else own

        return with_axes

    def preparing(self, roles: Sequence[str], loop: Loop | None) -> Task:
        return _DetailTask(self, [role for role in roles if role not in self.details], loop)

    def discard(self) -> None:
        for layer in reversed(self.layers):
            if layer in (layers := self.viewer().layers):
                layers.remove(layer)

    def changing_to(self, outcome: Outcome) -> Callable[[], None]:
        """Its layers stay. A rough picture gives way to the exact one."""
        specs = {role: present_detail(outcome, self.origin, role) for role in list(self.details)}
        is_rough = "exact" in record_of(self.main[0]) and not self.is_channel_missing
        main = present_outcome(outcome, self.origin) if is_rough else []

        def change() -> None:
            self.outcome = outcome
            for role in self.details.keys() - specs.keys():  # it has come since
                specs[role] = present_detail(outcome, self.origin, role)
            pairs = [
                (self.main, main),
                *((self.details.get(role, ()), own) for role, own in specs.items()),
            ]
            for layers, own in pairs:
                for layer, (data, keywords, _) in zip(layers, own, strict=False):
                    layer.metadata[KEY], layer.data = keywords["metadata"][KEY], data
                    if own is main or record_of(layer)["role"] == "response":
                        layer.name, layer.contrast_limits = (
                            keywords["name"],
                            keywords["contrast_limits"],
                        )

        return change


def submitting(call: Call) -> str:
    return (
        "import napari_sparsify as nsp\n\n"
        f"job = nsp.submit(viewer, {call.function_code}, {call.arguments_code})\n"
        "result = job.result()\n"
    )


def point_in(layer: Layer, position: Sequence[float], axes: Axes) -> Shape:
    """A place in the world, as an index for each of the `axes` of the image that a layer shows."""
    world = [*[0.0] * layer.ndim, *position][-layer.ndim :]
    point = np.rint(layer.world_to_data(world)).astype(int).tolist() + [0] * layer.rgb
    if "channel" in record_of(layer) and axes.channel_axis is not None and len(point) < len(axes):
        point.insert(axes.channel_axis, record_of(layer)["channel"])
    elif len(point) != len(axes):  # a scan that was simulated lacks axes of length 1
        long = iter(at for at, size in zip(point, finest(layer).shape, strict=True) if size > 1)
        point = [next(long) if axis.size > 1 else 0 for axis in axes]
    return tuple(point)


class _DetailTask(Task):
    """Works out some details and adds their layers: all of them, once it has begun to."""

    def __init__(self, run: LayerRun, roles: Sequence[str], loop: Loop | None) -> None:
        self._shown_run, self._outcome = run, run.outcome
        self._specs: list[Spec] = []
        self._layers: list[Layer] = []

        def work(report: Callable[[Progress], None]) -> None:
            with running(report):
                found = [present_detail(run.outcome, run.origin, role) for role in roles]
            self._specs = [spec for specs in found for spec in specs]

        super().__init__(work, loop, undoable=False)

    def _advance(self) -> bool:
        run = self._shown_run
        if is_gone := is_closed(run.viewer()) or not run.main:
            self._cancelled.set()
        if not super()._advance():
            return False
        is_due = self._layers or run.outcome is self._outcome
        if self._error is None and self._specs and is_due and not is_gone:
            # One a turn, so that the window gets to draw.
            data, keywords, kind = self._specs.pop(0)
            layer = add_layer(
                run.viewer(), (data, {**keywords, "visible": False}, kind), select=False
            )
            self._layers.append(layer)
            return False
        for layer in (own for own in self._layers if not is_gone and own in run.viewer().layers):
            run.details.setdefault(record_of(layer)["role"], []).append(layer)
        return True
