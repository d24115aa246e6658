"""The runs in one viewer, and what keeps its window tidy and alive."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import Any

from napari.components import ViewerModel
from napari.layers import Layer

from ..app.calls import Call
from ..app.details import COLORMAPS, Detail, details_of
from ..app.operations import DENOISE
from ..app.outcomes import Outcome
from ..app.runs import Runs
from ..app.tasks import Task
from ..core.runtime import Progress, running
from .atoms import introduce
from .compare import compare
from .layers import Origin, Spec, add_layer, channel_layers, record_of, source_of
from .presentation import present_detail
from .qt import QT, is_closed
from .slicing import guard_slicer

_ONLY_IN_2D = (
    "Sparsify's flat pictures, and results that are computed as you look, show only in 2D."
)


@dataclass(eq=False)
class Run:
    """A result with its `main` layers, one for each channel, and the `details` that were shown."""

    outcome: Outcome
    origin: Origin
    main: list[Layer]
    details: dict[str, list[Layer]] = field(default_factory=dict)
    seconds: float | None = None
    # As it was submitted, with its layers.
    call: Call | None = None

    @classmethod
    def of(
        cls,
        outcome: Outcome,
        origin: Origin,
        layers: Sequence[Layer],
        seconds: float | None = None,
        call: Call | None = None,
    ) -> Run:
        roles: dict[str, list[Layer]] = {}
        for layer in layers:
            roles.setdefault(record_of(layer)["role"], []).append(layer)
        return cls(outcome, origin, roles.pop(next(iter(roles))), roles, seconds, call)

    @property
    def name(self) -> str:
        return str(self.main[0].name)

    @property
    def can_be_repeated(self) -> bool:
        """With other noise removed. A store is never overwritten, and other functions may not."""
        return self.call is not None and self.call.function is DENOISE.function

    @property
    def layers(self) -> list[Layer]:
        return [*self.main, *(layer for own in self.details.values() for layer in own)]

    @property
    def offered(self) -> dict[str, Detail]:
        """Its details, but for a zero-filled image that its source already is."""
        scan = getattr(self.outcome.result, "scan", None)
        shown = scan is not None and any(record_of(x).get("scan") is scan for x in self.sources)
        details = details_of(self.outcome)
        return {role: own for role, own in details.items() if not (shown and role == "input")}

    @property
    def sources(self) -> list[Layer]:
        return [source for layer in self.main if (source := source_of(layer)) is not None]


class Workspace:
    """`table` has every run, and `runs` those that still have their layers."""

    def __init__(self, viewer: ViewerModel) -> None:
        self._viewer = weakref.ref(viewer)
        self.table = Runs()
        self.runs: list[Run] = []
        self._listeners: list[weakref.WeakMethod[Callable[[], None]]] = []
        self._hidden_in_3d: list[Layer] = []
        # Closing it puts the view back.
        self.comparison: ExitStack | None = None
        viewer.layers.events.removing.connect(self._before_removing)
        viewer.layers.events.removed.connect(self._forget)
        viewer.layers.events.inserted.connect(self._watch)
        viewer.dims.events.ndisplay.connect(self._keep_flat)
        guard_slicer(
            viewer,
            lambda layer: record_of(layer).get("flat", False),
            lambda: _abandon(layer for run in self.runs for layer in run.main),
        )

    @property
    def viewer(self) -> ViewerModel:
        return self._viewer()

    def listen(self, changed: Callable[[], None]) -> None:
        """Call a method, for as long as its object lives, whenever a run comes or goes."""
        self._listeners.append(weakref.WeakMethod(changed))

    def _announce(self) -> None:
        for listener in filter(None, [reference() for reference in self._listeners]):
            listener()

    def add(self, run: Run) -> None:
        if hasattr(run.outcome.result, "save"):
            self.runs.append(run)
            self.bring_forward(run)
        introduce(self.viewer, run.layers)
        self._announce()

    def compare(self, columns: Sequence[Sequence[Layer]]) -> None:
        self.end_comparison()
        self.comparison = compare(self.viewer, columns)
        self._announce()

    def end_comparison(self) -> None:
        comparison, self.comparison = self.comparison, None
        if comparison is not None and not is_closed(self.viewer):
            comparison.close()
            self._announce()

    def rivals(self, run: Run) -> list[Run]:
        """The other runs of the same tool on the same layers."""
        alike = (own for own in self.runs if type(own.outcome.result) is type(run.outcome.result))
        return [own for own in alike if own is not run and own.sources == run.sources != []]

    def bring_forward(self, run: Run) -> None:
        """Show a run in place of its rivals. Its channels add up in place of their sources."""
        _hide(layer for other in self.rivals(run) for layer in other.layers)
        self._hide_other_mosaics(run.main)
        for layer in run.main:
            source = source_of(layer)
            several = source is not None and len(channel_layers(self.viewer.layers, source)) > 1
            if source is not None and (several or layer.blending == "additive"):
                source.visible = False
                if len(run.main) == 1 and "result" in record_of(layer):
                    layer.blending = "additive"
            if not layer.visible:
                layer.visible = True

    def show_detail(self, run: Run, role: str, shown: bool = True) -> None:
        """One that has its layers. It takes the place of any other that would cover it."""
        layers = run.details[role]
        beside = bool(record_of(layers[0]).get("model")) or role == "mask"
        _hide(
            layers
            if beside
            else (x for own in run.details.values() for x in own if _lies_on_image(x))
        )
        if shown:
            self._hide_other_mosaics(layers)
            layers[0].visible, self.viewer.layers.selection.active = True, layers[0]
            layers[0].colorbar.visible = details_of(run.outcome)[role].look in COLORMAPS
            if beside:
                self.viewer.fit_to_view(layers=[x for x in self.viewer.layers if x.visible] or None)

    def _hide_other_mosaics(self, layers: Sequence[Layer]) -> None:
        if "model" in record_of(layers[0]):
            _hide(x for x in self.viewer.layers if "model" in record_of(x) and x not in layers)

    def remove(self, run: Run) -> None:
        """With all its layers. The latest rival comes back into view, or else the sources."""
        rivals, sources = self.rivals(run), run.sources
        for layer in reversed(run.layers):
            if layer in self.viewer.layers:
                self.viewer.layers.remove(layer)
        if rivals:
            self.bring_forward(rivals[-1])
            self.viewer.layers.selection.active = rivals[-1].main[0]
        else:
            _show(sources)

    def _before_removing(self, _: object) -> None:
        """Software OpenGL crashes if a layer's textures are freed in another widget's context."""
        if hasattr(self.viewer, "window") and not is_closed(self.viewer):
            self.viewer.window._qt_viewer.canvas.native.makeCurrent()

    def _forget(self, event: Any) -> None:
        _abandon([event.value])
        gone = event.value
        if any(gone in run.layers or gone in run.sources for run in self.runs):
            # napari is still removing layers, and may remove the others next.
            QT.soon(self.end_comparison)
        if (
            gone.visible
            and any(gone in run.main for run in self.runs)
            and (source := source_of(gone)) is not None
        ):
            QT.soon(lambda: self._uncover(source))
        for run in self.runs:
            run.main = [layer for layer in run.main if layer is not gone]
            left = {role: [x for x in own if x is not gone] for role, own in run.details.items()}
            run.details = {role: own for role, own in left.items() if own}
        self.runs = [run for run in self.runs if run.main]
        self._announce()

    def _uncover(self, source: Layer) -> None:
        """A channel whose result was deleted comes back into view."""
        results = (layer for run in self.runs for layer in run.main if source_of(layer) is source)
        if self._viewer() and source in self.viewer.layers and not any(x.visible for x in results):
            source.visible = True

    def _watch(self, event: Any) -> None:
        if (model := record_of(event.value).get("model")) is not None and model.grid.caption:
            event.value.name_overlay.font_size, event.value.name_overlay.visible = 8, True
        if record_of(event.value).get("flat"):
            event.value.events.visible.connect(self._keep_flat)
            if self.viewer.dims.ndisplay == 3:
                self._hidden_in_3d.append(event.value)
                self.viewer.status = _ONLY_IN_2D

    def _keep_flat(self, _: object) -> None:
        viewer = self.viewer
        if viewer.dims.ndisplay == 2:
            layers, self._hidden_in_3d = self._hidden_in_3d, []
            _show(x for x in layers if x in viewer.layers)
        elif flat := [x for x in viewer.layers if x.visible and record_of(x).get("flat")]:
            self._hidden_in_3d += flat
            _hide(flat)
            viewer.status = _ONLY_IN_2D


def _lies_on_image(layer: Layer) -> bool:
    return "geometry" in record_of(layer)


def _hide(layers: Iterable[Layer]) -> None:
    for layer in list(layers):
        if layer.visible:
            layer.visible = False


def _show(layers: Iterable[Layer]) -> None:
    for layer in layers:
        layer.visible = True


def _abandon(layers: Iterable[Layer]) -> None:
    for layer in layers:
        if record_of(layer).get("flat") and (result := record_of(layer).get("result")) is not None:
            result.abandon()


_workspaces: dict[int, Workspace] = {}


def workspace_of(viewer: ViewerModel) -> Workspace:
    if id(viewer) not in _workspaces:
        _workspaces[id(viewer)] = Workspace(viewer)
        weakref.finalize(viewer, _workspaces.pop, id(viewer))
    return _workspaces[id(viewer)]


class DetailTask(Task):
    """Works out those of the `roles` that a run has no layers for, adds them, and calls `then`."""

    def __init__(
        self, viewer: ViewerModel, run: Run, roles: Iterable[str], then: Callable[[], object]
    ) -> None:
        self._viewer, self._shown_run, self._then = viewer, run, then
        self._specs: list[Spec] = []
        missing = [role for role in roles if role not in run.details]

        def work(report: Callable[[Progress], None]) -> str:
            with running(report):
                found = [present_detail(run.outcome, run.origin, role) for role in missing]
            self._specs = [spec for specs in found for spec in specs]
            return ""

        super().__init__(work, QT)

    def _advance(self) -> bool:
        if is_closed(self._viewer) or not self._shown_run.main:
            self._cancelled.set()
        if not super()._advance():
            return False
        if self._error is None and self._specs:  # one a turn, so that the window gets to draw
            layer = add_layer(self._viewer, self._specs.pop(0))
            self._shown_run.details.setdefault(record_of(layer)["role"], []).append(layer)
            return False
        if self._error is None:
            self._then()
        return True
