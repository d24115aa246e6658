"""A viewer's workbench, whose state its layers follow; and what keeps its window alive."""

from __future__ import annotations

import weakref
from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from typing import Any

from napari.components import ViewerModel
from napari.layers import Image, Layer

from ..app.calls import Call
from ..app.jobs import Job
from ..app.workbench import Workbench
from . import submit
from .compare import compare, on_one_scale
from .layers import channel_layers, record_of, source_of
from .qt import QT, is_closed
from .runs import LayerRun
from .slicing import guard_slicer

_ONLY_IN_2D = (
    "Sparsify's flat pictures, and results that are computed as you look, show only in 2D."
)


class Workspace:
    """A run is kept for as long as it has a main layer.

    The layers show what the `bench` says. What the user does to them goes back to the bench.
    """

    def __init__(self, viewer: ViewerModel) -> None:
        self._viewer = weakref.ref(viewer)
        self.bench = Workbench(QT, self._launch)
        # Whether layers are being added, removed or arranged, which no listener may disturb.
        self.is_busy = False
        self._shown: tuple[LayerRun | None, str, list[list[Layer]]] = (None, "", [])
        self._scaled: weakref.WeakSet[Layer] = weakref.WeakSet()
        self._hidden_in_3d: list[Layer] = []
        # Closing it puts the view back.
        self._comparison = ExitStack()
        self.bench.listen(self._follow_bench)
        for event in ("inserting", "moving", "removing"):
            getattr(viewer.layers.events, event).connect(self._hold_still, position="first")
        viewer.layers.events.removing.connect(self._before_removing)
        viewer.layers.events.removed.connect(self._forget)
        viewer.layers.events.inserted.connect(self._watch)
        viewer.layers.selection.events.active.connect(self._follow_selection)
        viewer.dims.events.ndisplay.connect(self._keep_flat)
        guard_slicer(
            viewer,
            lambda layer: record_of(layer).get("flat", False),
            lambda: _abandon(layer for run in self.runs for layer in run.main),
        )

    @property
    def viewer(self) -> ViewerModel:
        return self._viewer()

    @property
    def runs(self) -> list[LayerRun]:
        return [run for run in self.bench.runs if isinstance(run, LayerRun)]

    @property
    def chosen(self) -> LayerRun | None:
        return next((run for run in self.runs if run is self.bench.chosen), None)

    def _launch(self, call: Call) -> Job:
        return submit(self.viewer, call.function, *call.args, **call.kwargs)

    def add(self, run: LayerRun, written: Call | None = None) -> None:
        """`written` is its call, for the table. Details that came with it stay in view."""
        if run.tool.ways(run.result):
            self.bench.compare(None, comparing=False)
            self.bench.shown = next(reversed(run.details_in_view), "")
            self._shown = (run, self.bench.shown, [])
            self.bench.runs.add(run, written)
            self._arranging(self._bring_forward, run)

    def _arranging(self, arrange: Any, *given: Any) -> None:
        before, self.is_busy = self.is_busy, True
        try:
            arrange(*given)
        finally:
            self.is_busy = before

    def _follow_bench(self) -> None:
        """Until what is asked for is ready, the picture stays as it is."""
        bench, run = self.bench, self.chosen
        if self.is_busy or self._viewer() is None or is_closed(self.viewer) or not bench.is_ready:
            return
        state = (run, bench.shown, self._columns(run) if run and bench.comparing else [])
        if state != self._shown:
            before, self._shown = self._shown[0], state
            self._arranging(self._show, before)

    def _show(self, before: LayerRun | None) -> None:
        self._comparison.close()
        run, role, columns = self._shown
        if run is not None:
            if run is not before:
                self._bring_forward(run)
            self._show_detail(run, role)
        if columns:
            self._comparison = compare(self.viewer, columns)

    def _columns(self, run: LayerRun) -> list[list[Layer]]:
        """The input, each run's picture, and then their maps."""
        runs, tool = [own for own in self.runs if own in (self.bench.against, run)], run.tool
        maps = [own.layers_of(role) for role in self.bench.compared for own in runs]
        # Two runs with their maps make a square, with no room for the input.
        columns = [] if runs[1:] and maps else [run.details.get(tool.input_detail, run.sources)]
        columns += [own.details.get(tool.result_detail) or own.main for own in runs]
        there = [[x for x in column if x in self.viewer.layers] for column in (*columns, *maps)]
        return [column for column in there if len(column) == len(run.main)]

    def _rivals(self, run: LayerRun) -> list[LayerRun]:
        return [own for own in self.runs if own is not run and run.is_rival(own)]

    def _bring_forward(self, run: LayerRun) -> None:
        """Show a run in place of its rivals. Its channels add up in place of their sources."""
        _hide(layer for other in self._rivals(run) for layer in other.layers)
        layers = self.viewer.layers
        self._hide_other_mosaics(run.main)
        for layer in run.main:
            source = source_of(layer)
            several = source is not None and len(channel_layers(layers, source)) > 1
            if source is not None and (several or layer.blending == "additive"):
                source.visible = False
                if len(run.main) == 1 and "result" in record_of(layer):
                    layer.blending = "additive"
            if not layer.visible:
                layer.visible = True
        self._uncover(run.main, run.layers)

    def _uncover(self, shown: Sequence[Layer], beside: Sequence[Layer]) -> None:
        """Lift layers over the pictures that would hide them, but for those in `beside`."""
        layers = self.viewer.layers
        others = (x for x in layers if x.visible and isinstance(x, Image) and x not in beside)
        top = max((layers.index(x) for x in others if not _is_aside(x)), default=-1)
        for layer in [x for x in shown if not _is_aside(x) and layers.index(x) < top]:
            layers.move(layers.index(layer), top + 1)

    def _show_detail(self, run: LayerRun, role: str) -> None:
        """In place of the run's others. A map shows only the channel that is selected."""
        layers, selection = run.layers_of(role), self.viewer.layers.selection
        if layers and record_of(layers[0]).get("is_map"):
            channel = record_of(selection.active).get("channel")
            layers = [x for x in layers if record_of(x).get("channel") == channel][:1] or layers[:1]
        others = [x for x in run.layers if x.visible and x not in (*run.main, *layers)]
        _hide(others)
        # The pen stays in the hand of whoever is drawing regions.
        is_drawing = selection.active is not None and not isinstance(selection.active, Image)
        if layers:
            self._hide_other_mosaics(layers)
            _show(x for x in layers if not x.visible)
            self._uncover(layers, layers)
            self._share_scale(run, role)
        if not is_drawing and selection.active not in (layers or run.main):
            channel = record_of(selection.active).get("channel")
            selection.active = max(
                layers or run.main, key=lambda x: record_of(x).get("channel") == channel
            )
        if any(map(_is_aside, (*others, *layers))):
            self.viewer.fit_to_view(layers=[x for x in self.viewer.layers if x.visible] or None)

    def _share_scale(self, run: LayerRun, role: str) -> None:
        """A new map and its rivals' get one scale in each channel, so the worse looks worse."""
        others = [own.details[role] for own in self._rivals(run) if role in own.details]
        for channel in zip(run.details[role], *others, strict=False):
            if record_of(channel[0]).get("is_map") and channel[0] not in self._scaled:
                self._scaled.add(channel[0])
                on_one_scale(channel)

    def _hide_other_mosaics(self, layers: Sequence[Layer]) -> None:
        if "model" in record_of(layers[0]):
            _hide(x for x in self.viewer.layers if "model" in record_of(x) and x not in layers)

    def _follow_selection(self, _: object) -> None:
        """Selecting a run's layer chooses that run."""
        active = self.viewer.layers.selection.active
        if not (self.is_busy or self.bench.comparing):
            for run in self.runs:
                if active in run.layers and run is not self.chosen:
                    self.bench.shown = next(
                        (role for role, own in run.details.items() if active in own), ""
                    )
                    self.bench.choose(run)

    def _follow_visibility(self, _: object = None) -> None:
        """The run and the detail that count as shown are those that the user has left in view."""
        bench, run = self.bench, self.chosen
        if (
            run is not None
            and not (self.is_busy or bench.comparing)
            and bench.is_ready
            and self._shown[0] is run
        ):
            if not any(layer.visible for layer in run.layers):
                for rival in (own for own in self._rivals(run) if own.main[0].visible):
                    bench.shown = ""
                    return bench.choose(rival)
            bench.shown = next(reversed(run.details_in_view), "")
            self._shown = (run, bench.shown, [])
            bench.changed()

    def _hold_still(self, _: object = None) -> None:
        """Until napari has added, moved or removed this layer, and any that follow it at once."""

        def go_on() -> None:
            self.is_busy = False
            self.bench.changed()

        self.is_busy = True
        QT.soon(go_on)

    def _before_removing(self, _: object) -> None:
        """Software OpenGL crashes if a layer's textures are freed in another widget's context."""
        if hasattr(self.viewer, "window") and not is_closed(self.viewer):
            self.viewer.window._qt_viewer.canvas.native.makeCurrent()

    def _forget(self, event: Any) -> None:
        _abandon([gone := event.value])
        was_compared = any(gone in column for column in self._shown[2])
        for run in self.runs:
            run.main = [layer for layer in run.main if layer is not gone]
            left = {role: [x for x in own if x is not gone] for role, own in run.details.items()}
            run.details = {role: own for role, own in left.items() if own}
            if not run.main:
                self.bench.runs.remove(run)
        if was_compared:
            self.bench.compare(None, comparing=False)
        self.bench.runs.announce()
        source = source_of(gone) if record_of(gone).get("role") == "image" else None

        def uncover() -> None:
            if self._viewer() is not None and not is_closed(self.viewer):
                # A channel whose result was deleted comes back into view.
                results = [x for run in self.runs for x in run.main if source_of(x) is source]
                if (
                    source is not None
                    and source in self.viewer.layers
                    and not any(x.visible for x in results)
                ):
                    source.visible = True

        QT.soon(uncover)  # napari is still removing layers, and may remove the others next

    def _watch(self, event: Any) -> None:
        if (model := record_of(event.value).get("model")) is not None and model.grid.caption:
            event.value.name_overlay.font_size, event.value.name_overlay.visible = 8, True
        if record_of(event.value).get("is_map"):
            event.value.colorbar.visible = True
            event.value.events.contrast_limits.connect(self._announce)
        if record_of(event.value):
            event.value.events.visible.connect(self._follow_visibility)
        if record_of(event.value).get("flat"):
            event.value.events.visible.connect(self._keep_flat)
            if self.viewer.dims.ndisplay == 3:
                self._hidden_in_3d.append(event.value)
                self.viewer.status = _ONLY_IN_2D

    def _announce(self, _: object) -> None:
        self.bench.changed()

    def _keep_flat(self, _: object) -> None:
        viewer = self.viewer
        if viewer.dims.ndisplay == 2:
            layers, self._hidden_in_3d = self._hidden_in_3d, []
            _show(x for x in layers if x in viewer.layers)
        elif flat := [x for x in viewer.layers if x.visible and record_of(x).get("flat")]:
            self._hidden_in_3d += flat
            _hide(flat)
            viewer.status = _ONLY_IN_2D


def _is_aside(layer: Layer) -> bool:
    """Whether it lies beside an image, as atoms and k-space do."""
    return record_of(layer).get("role") in ("atoms", "union", "mask", "kspace")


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
