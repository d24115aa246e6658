"""The link between a viewer's layers and its workbench, and guards for the viewer's window.

A run's *main* layers show its result, one for each channel, and its *rivals* are the same tool's
other runs on the same source layers. A *map* is a detail with a colour bar, such as a residual.
A *flat* layer is only for 2D views: a picture such as atoms, or a result that is computed as it is
read.
"""

from __future__ import annotations

import weakref
from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from typing import Any, cast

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
    """Keeps a viewer's layers and its workbench, `bench`, in step.

    The layers show the run, the detail and the comparison that the workbench names. When the user
    selects, hides or deletes a layer, the workbench follows. A run is kept for as long as it has a
    main layer.
    """

    def __init__(self, viewer: ViewerModel) -> None:
        self._viewer = weakref.ref(viewer)
        self.bench = Workbench(QT, self._launch)
        # True while layers are being added, removed or arranged, which no listener may disturb.
        self.is_busy = False
        # What the layers show now: the run, the role of its detail, and the compared columns.
        self._shown: tuple[LayerRun | None, str, list[list[Layer]]] = (None, "", [])
        # The maps whose contrast limits have already been matched to those of their rivals.
        self._scaled: weakref.WeakSet[Layer] = weakref.WeakSet()
        self._hidden_in_3d: list[Layer] = []
        # Closing this stack ends the comparison and restores the view.
        self._comparison = ExitStack()
        self.bench.listen(self._follow_bench)
        for event in ("inserting", "moving", "removing"):
            getattr(viewer.layers.events, event).connect(self._stay_busy, position="first")
        viewer.layers.events.removing.connect(self._before_removing)
        viewer.layers.events.removed.connect(self._after_removing)
        viewer.layers.events.inserted.connect(self._after_inserting)
        viewer.layers.selection.events.active.connect(self._follow_selection)
        viewer.dims.events.ndisplay.connect(self._hide_flat_in_3d)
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
        """The workbench's runs, from the oldest to the newest."""
        return [run for run in self.bench.runs if isinstance(run, LayerRun)]

    @property
    def chosen(self) -> LayerRun | None:
        """The run that the workbench has chosen, or None."""
        return next((run for run in self.runs if run is self.bench.chosen), None)

    def _launch(self, call: Call) -> Job:
        return submit(self.viewer, call.function, *call.args, **call.kwargs)

    def add(self, run: LayerRun, written: Call | None = None) -> None:
        """Add a run whose layers are in the viewer, choose it and bring it forward.

        `written` is its call, for the table of runs. Details that came with the run stay in view. A
        result that its tool has no way of saving, such as an opened image, is not kept as a run.
        """
        if run.tool.save_options(run.result):
            self.bench.compare(None, comparing=False)
            self.bench.shown = next(reversed(run.details_in_view), "")
            self._shown = (run, self.bench.shown, [])
            self.bench.runs.add(run, written)
            self._arranging(self._bring_forward, run)

    def _arranging(self, arrange: Any, *given: Any) -> None:
        """Call ``arrange(*given)`` with `is_busy` set."""
        before, self.is_busy = self.is_busy, True
        try:
            arrange(*given)
        finally:
            self.is_busy = before

    def _follow_bench(self) -> None:
        """Make the layers show the workbench's state, once all that it asks for is computed."""
        bench, run = self.bench, self.chosen
        if self.is_busy or self._viewer() is None or is_closed(self.viewer) or not bench.is_ready:
            return
        state = (run, bench.shown, self._columns(run) if run and bench.comparing else [])
        if state != self._shown:
            before, self._shown = self._shown[0], state
            self._arranging(self._show, before)

    def _show(self, before: LayerRun | None) -> None:
        """Arrange the layers as `_shown` says. `before` is the run that they showed until now."""
        self._comparison.close()
        run, role, columns = self._shown
        if run is not None:
            if run is not before:
                self._bring_forward(run)
            self._show_detail(run, role)
        if columns:
            self._comparison = compare(self.viewer, columns)

    def _columns(self, run: LayerRun) -> list[list[Layer]]:
        """Return the layers to compare, by column: the input, each run's picture, their maps.

        A column has a layer for each channel. One that has lost a layer is left out.
        """
        runs = [compared for compared in self.runs if compared in (self.bench.against, run)]
        tool = run.tool
        maps = [compared.layers_of(role) for role in self.bench.compared for compared in runs]
        # Two runs with their maps make a square, with no room for the input.
        columns = [] if runs[1:] and maps else [run.details.get(tool.input_detail, run.sources)]
        columns += [compared.details.get(tool.result_detail) or compared.main for compared in runs]
        present = [[x for x in column if x in self.viewer.layers] for column in (*columns, *maps)]
        return [column for column in present if len(column) == len(run.main)]

    def _rivals(self, run: LayerRun) -> list[LayerRun]:
        return cast(list[LayerRun], self.bench.runs.rivals(run))

    def _bring_forward(self, run: LayerRun) -> None:
        """Show a run's main layers and hide its rivals.

        A channel's source is hidden too, so that the result adds to the other channels in its
        place.
        """
        _hide(layer for rival in self._rivals(run) for layer in rival.layers)
        layers = self.viewer.layers
        self._hide_other_mosaics(run.main)
        for layer in run.main:
            source = source_of(layer)
            is_channel = source is not None and len(channel_layers(layers, source)) > 1
            if source is not None and (is_channel or layer.blending == "additive"):
                source.visible = False
                if len(run.main) == 1 and "result" in record_of(layer):
                    layer.blending = "additive"
            if not layer.visible:
                layer.visible = True
        self._lift(run.main, run.layers)

    def _lift(self, shown: Sequence[Layer], ignored: Sequence[Layer]) -> None:
        """Move `shown` above the visible images that would cover them, except the `ignored`."""
        layers = self.viewer.layers
        others = (x for x in layers if x.visible and isinstance(x, Image) and x not in ignored)
        top = max((layers.index(x) for x in others if not _lies_beside(x)), default=-1)
        for layer in [x for x in shown if not _lies_beside(x) and layers.index(x) < top]:
            layers.move(layers.index(layer), top + 1)

    def _show_detail(self, run: LayerRun, role: str) -> None:
        """Show the detail of that `role`, or none for "", and hide the run's other details.

        A map is shown only for the channel whose layer is selected.
        """
        layers, selection = run.layers_of(role), self.viewer.layers.selection
        if layers and record_of(layers[0]).get("is_map"):
            channel = record_of(selection.active).get("channel")
            layers = [x for x in layers if record_of(x).get("channel") == channel][:1] or layers[:1]
        others = [x for x in run.layers if x.visible and x not in (*run.main, *layers)]
        _hide(others)
        # A layer on which the user is drawing regions stays selected.
        is_drawing = selection.active is not None and not isinstance(selection.active, Image)
        if layers:
            self._hide_other_mosaics(layers)
            _show(x for x in layers if not x.visible)
            self._lift(layers, layers)
            self._share_scale(run, role)
        if not is_drawing and selection.active not in (layers or run.main):
            channel = record_of(selection.active).get("channel")
            selection.active = max(
                layers or run.main, key=lambda x: record_of(x).get("channel") == channel
            )
        if any(map(_lies_beside, (*others, *layers))):
            self.viewer.fit_to_view(layers=[x for x in self.viewer.layers if x.visible] or None)

    def _share_scale(self, run: LayerRun, role: str) -> None:
        """Give a new map and its rivals' maps the same limits, so that the worse looks worse.

        Each channel has its limits.
        """
        rival_maps = [rival.details[role] for rival in self._rivals(run) if role in rival.details]
        for channel in zip(run.details[role], *rival_maps, strict=False):
            if record_of(channel[0]).get("is_map") and channel[0] not in self._scaled:
                self._scaled.add(channel[0])
                on_one_scale(channel)

    def _hide_other_mosaics(self, layers: Sequence[Layer]) -> None:
        """If `layers` show a model's atoms, hide other models' atoms, which may overlap them."""
        if "model" in record_of(layers[0]):
            _hide(x for x in self.viewer.layers if "model" in record_of(x) and x not in layers)

    def _follow_selection(self, _: object) -> None:
        """Choose the run, and the detail, whose layer the user has selected."""
        active = self.viewer.layers.selection.active
        if not (self.is_busy or self.bench.comparing):
            for run in self.runs:
                if active in run.layers and run is not self.chosen:
                    self.bench.shown = next(
                        (role for role, layers in run.details.items() if active in layers), ""
                    )
                    self.bench.choose(run)

    def _follow_visibility(self, _: object = None) -> None:
        """Tell the workbench which run and which detail the user has left visible."""
        bench, run = self.bench, self.chosen
        if (
            run is not None
            and not (self.is_busy or bench.comparing)
            and bench.is_ready
            and self._shown[0] is run
        ):
            if not any(layer.visible for layer in run.layers):
                for rival in self._rivals(run):
                    if rival.main[0].visible:
                        bench.shown = ""
                        return bench.choose(rival)
            bench.shown = next(reversed(run.details_in_view), "")
            self._shown = (run, bench.shown, [])
            bench.changed()

    def _stay_busy(self, _: object = None) -> None:
        """Set `is_busy` until the event loop's next turn, and then tell the workbench's listeners.

        By then napari has added, moved or removed this layer, and any others that go with it.
        """

        def go_on() -> None:
            self.is_busy = False
            self.bench.changed()

        self.is_busy = True
        QT.soon(go_on)

    def _before_removing(self, _: object) -> None:
        """Make the canvas's OpenGL context current.

        Software OpenGL crashes if a layer's textures are freed in another widget's context.
        """
        if hasattr(self.viewer, "window") and not is_closed(self.viewer):
            self.viewer.window._qt_viewer.canvas.native.makeCurrent()

    def _after_removing(self, event: Any) -> None:
        """Take a removed layer out of its run, and drop a run that has no main layer left.

        It also stops computing the layer's lazy result, ends a comparison that held the layer, and
        shows the source again if no result of it is left visible.
        """
        gone = event.value
        _abandon([gone])
        was_compared = any(gone in column for column in self._shown[2])
        for run in self.runs:
            run.main = [layer for layer in run.main if layer is not gone]
            run.details = {
                role: left
                for role, layers in run.details.items()
                if (left := [x for x in layers if x is not gone])
            }
            if not run.main:
                self.bench.runs.remove(run)
        if was_compared:
            self.bench.compare(None, comparing=False)
        self.bench.runs.announce()
        source = source_of(gone) if record_of(gone).get("role") == "image" else None

        def show_source() -> None:
            if self._viewer() is not None and not is_closed(self.viewer):
                # A channel whose result was deleted comes back into view.
                results = [x for run in self.runs for x in run.main if source_of(x) is source]
                if (
                    source is not None
                    and source in self.viewer.layers
                    and not any(x.visible for x in results)
                ):
                    source.visible = True

        QT.soon(show_source)  # napari is still removing layers, and may remove the others next

    def _after_inserting(self, event: Any) -> None:
        """Give a new layer its caption or its colour bar, and listen to its changes."""
        if (model := record_of(event.value).get("model")) is not None and model.grid.caption:
            event.value.name_overlay.font_size, event.value.name_overlay.visible = 8, True
        if record_of(event.value).get("is_map"):
            event.value.colorbar.visible = True
            event.value.events.contrast_limits.connect(self._announce)
        if record_of(event.value):
            event.value.events.visible.connect(self._follow_visibility)
        if record_of(event.value).get("flat"):
            event.value.events.visible.connect(self._hide_flat_in_3d)
            if self.viewer.dims.ndisplay == 3:
                self._hidden_in_3d.append(event.value)
                self.viewer.status = _ONLY_IN_2D

    def _announce(self, _: object) -> None:
        self.bench.changed()

    def _hide_flat_in_3d(self, _: object) -> None:
        """Hide the flat layers while the view is 3D, and show them again in 2D."""
        viewer = self.viewer
        if viewer.dims.ndisplay == 2:
            layers, self._hidden_in_3d = self._hidden_in_3d, []
            _show(x for x in layers if x in viewer.layers)
        elif flat := [x for x in viewer.layers if x.visible and record_of(x).get("flat")]:
            self._hidden_in_3d += flat
            _hide(flat)
            viewer.status = _ONLY_IN_2D


def _lies_beside(layer: Layer) -> bool:
    """True if the layer lies beside an image and not on it, as atoms and k-space do."""
    return record_of(layer).get("role") in ("atoms", "union", "mask", "kspace")


def _hide(layers: Iterable[Layer]) -> None:
    for layer in list(layers):
        if layer.visible:
            layer.visible = False


def _show(layers: Iterable[Layer]) -> None:
    for layer in layers:
        layer.visible = True


def _abandon(layers: Iterable[Layer]) -> None:
    """Stop computing the lazy results that these layers show."""
    for layer in layers:
        if record_of(layer).get("flat") and (result := record_of(layer).get("result")) is not None:
            result.abandon()


_workspaces: dict[int, Workspace] = {}


def workspace_of(viewer: ViewerModel) -> Workspace:
    """Return the viewer's workspace, which is made at the first call and ends with the viewer."""
    if id(viewer) not in _workspaces:
        _workspaces[id(viewer)] = Workspace(viewer)
        weakref.finalize(viewer, _workspaces.pop, id(viewer))
    return _workspaces[id(viewer)]
