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
from .geometry import world_to_pixel
from .inputs import edition_of, image_of_layers
from .layers import KEY, Origin, Spec, add_layer, finest, folder_of, record_of, source_of
from .presentation import present_detail, present_outcome
from .qt import is_closed


@dataclass(eq=False, kw_only=True)
class LayerRun(Run):
    """A run whose image and details are layers of a viewer.

    `main` has one layer for each channel, and each value of `details` is a list of layers. `call`
    is the call as it was submitted, with layers as its arguments.
    """

    # A weak reference to the viewer.
    viewer: Callable[[], Any]
    origin: Origin
    # The call with a `LayerInput` in place of each layer, so that its code follows their names.
    written: Call | None = None
    main: list[Layer] = field(default_factory=list)
    # The `edition_of` each layer of the call, taken when the job began.
    editions: dict[Layer, object] = field(default_factory=dict)

    def having(self, layers: Sequence[Layer]) -> LayerRun:
        """Take `layers` as this run's, and return the run.

        Those with the role of the first become `main`, and the others become `details`.
        """
        for layer in layers:
            self.details.setdefault(record_of(layer)["role"], []).append(layer)
        self.main = self.details.pop(next(iter(self.details)))
        return self

    @property
    def name(self) -> str:
        return str(self.main[0].name) if self.main else ""

    @property
    def distinction(self) -> str:
        """A few words on the settings that set this run apart, such as "strength 1.5"."""
        return self.origin.distinction

    @property
    def image_name(self) -> str:
        return getattr(self.result, "name", "") or self.origin.name or ""

    @property
    def as_input(self) -> Layer:
        """The layer that stands for this run's result in another call."""
        return self.main[0]

    @property
    def code(self) -> str:
        """Python that submits the run again, or "" if its result was only given to `show`."""
        if self.written is None:
            return str(record_of(self.main[0]).get("code", ""))
        return submitting(self.written).rstrip() + self._later_code(self.written)

    def _was_edited(self, call: Call) -> bool:
        """Return whether a layer that the call took has since been deleted or edited."""
        layers = self.viewer().layers
        edited = (
            x not in layers or edition_of(x) != edition for x, edition in self.editions.items()
        )
        return any(edited) or super()._was_edited(call)

    def _image_code(self, call: Call) -> str:
        """Return the code for the input layer's array."""
        return f"{super()._image_code(call)}.data"

    @property
    def layers(self) -> list[Layer]:
        """All layers of the run: the main ones, and then those of its details."""
        return [*self.main, *(layer for detail in self.details.values() for layer in detail)]

    def layers_of(self, role: str) -> list[Layer]:
        """Return the layers of a detail, without the channels whose main layer was deleted."""
        channels = {None, *(record_of(layer).get("channel") for layer in self.main)}
        return [x for x in self.details.get(role, ()) if record_of(x).get("channel") in channels]

    @property
    def details_in_view(self) -> list[str]:
        """The roles of the details whose layers are visible, from the lowest layer up."""
        layers = (x for x in self.viewer().layers if x.visible and x in self.layers)
        return [
            role
            for x in layers
            if x not in self.main and (role := record_of(x)["role"]) in self.offered
        ]

    @property
    def sources(self) -> list[Layer]:
        """The layers that the main layers were computed from, as far as they still exist."""
        return [source for layer in self.main if (source := source_of(layer)) is not None]

    @property
    def offered(self) -> dict[str, Detail]:
        """The details that can be shown, by role.

        An MRI result's "input", its zero-filled image, is left out if the source layer already
        shows that scan.
        """
        scan = getattr(self.result, "scan", None)
        shown = scan is not None and any(record_of(x).get("scan") is scan for x in self.sources)
        return {
            role: detail
            for role, detail in super().offered.items()
            if not (shown and role == "input")
        }

    @property
    def folder(self) -> Path | None:
        return folder_of(self.main[0])

    def is_rival(self, other: Run) -> bool:
        """True if `other` is a run of the same tool on the same source layers."""
        return (
            isinstance(other, LayerRun)
            and self.tool is other.tool
            and self.sources == other.sources != []
        )

    @property
    def is_channel_missing(self) -> bool:
        """True if the main layers hold only part of the result, as after deleting a channel."""
        return sum(math.prod(finest(layer).shape) for layer in self.main) != math.prod(
            self.axes.shape
        )

    def to_save(self) -> Callable[[], Any]:
        """Return a function that gives the result for saving, on any thread.

        A denoised image gets the present axes of its layers, whose scale the user may have changed.
        """
        if not isinstance(result := self.result, Denoised) or self.is_channel_missing:
            return super().to_save()
        image, calibration = image_of_layers(self.main), self.calibration

        def with_axes() -> Denoised:
            axes = axes if (axes := image().axes).shape == result.axes.shape else result.axes
            rescaled = replace(result, axes=replace(axes, spanned=result.axes.spanned))
            return rescaled.calibrated(**calibration) if calibration else rescaled

        return with_axes

    def preparing(self, roles: Sequence[str], loop: Loop | None) -> Task:
        """Start and return a task that adds the missing details of `roles` as hidden layers."""
        return _DetailTask(self, [role for role in roles if role not in self.details], loop)

    def discard(self) -> None:
        for layer in reversed(self.layers):
            if layer in (layers := self.viewer().layers):
                layers.remove(layer)

    def changing_to(self, outcome: Outcome) -> Callable[[], None]:
        """Describe the layers for a new `outcome`, and return a function that updates them.

        This method may run on any thread, and the function runs on the GUI thread. The layers are
        kept and get new data. Main layers change only if they show the quick stand-in for a series
        that was not yet denoised.
        """
        specs = {role: present_detail(outcome, self.origin, role) for role in list(self.details)}
        is_rough = "exact" in record_of(self.main[0]) and not self.is_channel_missing
        main = present_outcome(outcome, self.origin) if is_rough else []

        def change() -> None:
            self.outcome = outcome
            for role in self.details.keys() - specs.keys():  # a detail that was added meanwhile
                specs[role] = present_detail(outcome, self.origin, role)
            pairs = [
                (self.main, main),
                *((self.details.get(role, ()), new_specs) for role, new_specs in specs.items()),
            ]
            for layers, new_specs in pairs:
                for layer, (data, keywords, _) in zip(layers, new_specs, strict=False):
                    layer.metadata[KEY], layer.data = keywords["metadata"][KEY], data
                    if new_specs is main or record_of(layer)["role"] == "response":
                        layer.name = keywords["name"]
                        layer.contrast_limits = keywords["contrast_limits"]

        return change


def submitting(call: Call) -> str:
    """Return Python that submits `call` to ``viewer`` and leaves its value in ``result``."""
    return (
        "import napari_sparsify as nsp\n\n"
        f"job = nsp.submit(viewer, {call.function_code}, {call.arguments_code})\n"
        "result = job.result()\n"
    )


def point_in(layer: Layer, position: Sequence[float], axes: Axes) -> Shape:
    """Return the pixel at a `position` in the world, as one index for each of the `axes`.

    `axes` are those of the whole image, of which `layer` may show only one channel. The index of a
    colour axis is 0. The pixel may lie outside the image.
    """
    point = np.rint(world_to_pixel(layer, position)).astype(int).tolist()
    if getattr(layer, "rgb", False):  # labels have no such attribute
        point.append(0)
    if "channel" in record_of(layer) and axes.channel_axis is not None and len(point) < len(axes):
        point.insert(axes.channel_axis, record_of(layer)["channel"])
    elif len(point) != len(axes):  # a scan that was simulated lacks axes of length 1
        indices = iter(at for at, size in zip(point, finest(layer).shape, strict=True) if size > 1)
        point = [next(indices) if axis.size > 1 else 0 for axis in axes]
    return tuple(point)


class _DetailTask(Task):
    """Computes some details of a run, and adds them as hidden layers.

    If the run's outcome has changed before the first is added, they are stale and none is. Once it
    has added one layer it adds them all, even if it is cancelled or the outcome changes.
    """

    def __init__(self, run: LayerRun, roles: Sequence[str], loop: Loop | None) -> None:
        self._shown_run, self._outcome = run, run.outcome
        self._specs: list[Spec] = []
        self._layers: list[Layer] = []

        def work(report: Callable[[Progress], None]) -> None:
            with running(report):
                by_role = [present_detail(run.outcome, run.origin, role) for role in roles]
            self._specs = [spec for specs in by_role for spec in specs]

        super().__init__(work, loop, undoable=False)

    def _advance(self) -> bool:
        """Once the work is done, add one layer at each call. Return True when the task is over."""
        run = self._shown_run
        if is_gone := is_closed(run.viewer()) or not run.main:
            self._cancelled.set()
        if not super()._advance():
            return False
        is_due = self._layers or run.outcome is self._outcome
        if self._error is None and self._specs and is_due and not is_gone:
            # One layer is added in each pass of the event loop, so that the window can draw.
            data, keywords, kind = self._specs.pop(0)
            layer = add_layer(
                run.viewer(), (data, {**keywords, "visible": False}, kind), select=False
            )
            self._layers.append(layer)
            return False
        for layer in (x for x in self._layers if not is_gone and x in run.viewer().layers):
            run.details.setdefault(record_of(layer)["role"], []).append(layer)
        return True
