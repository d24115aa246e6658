"""A background job whose result becomes layers."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from napari.components import ViewerModel
from napari.layers import Layer
from napari.utils.notifications import show_error

from ..app import jobs
from ..app.calls import Call
from ..app.inputs import FileInput
from ..app.outcomes import Outcome
from ..app.registry import operation_of
from ..app.tools.learn import LEARN
from ..core.errors import InputTypeError, in_plain_words
from .atoms import introduce
from .inputs import LayerInput, edition_of, with_inputs
from .layers import Origin, Spec, record_of, unwrap
from .live import LiveLayers
from .presentation import present_detail, present_outcome
from .qt import QT, is_closed, without_tags
from .runs import LayerRun, submitting
from .scans import make_room_for_scan
from .workspace import workspace_of


class Job(jobs.Job):
    """A call that runs in the background and ends as layers, as `submit` returns it.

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
        # The call has three forms. `given` is as it was submitted. `written` has a `LayerInput` for
        # each layer, and gives the code. `call` is run, without the keywords that are meant for us.
        self._given = given = Call.of(function, args, kwargs)
        self._written = written = given.changed(lambda _, value: with_inputs(value))
        self.code = submitting(written)
        layers = [source.layer for source in written.sources if isinstance(source, LayerInput)]
        others = (x.layer for x in written.kwargs.values() if isinstance(x, LayerInput))
        # Checksums of the layers, by which the run's code can tell that they were edited since.
        self._editions = {layer: edition_of(layer) for layer in (*layers, *others)}
        options = dict(given.kwargs)
        self._details = [*options.pop("details", ())]
        # `phase=True` asks for the detail. Any other phase belongs to a magnitude image, and is
        # an argument of the function.
        if isinstance(options.get("phase"), bool) and options.pop("phase"):
            self._details.append("phase")
        names = options.pop("axis_names", None) if layers else None
        call = replace(given, kwargs=options).changed(
            lambda _, value: with_inputs(value, names if value is given.first else None)
        )
        self.layers: list[Layer] = []
        self._workspace = workspace_of(self._viewer)
        origin = _origin(layers, written.first).noting({"code": self.code})
        self._origin = replace(origin, distinction=written.distinction)
        self._specs: list[Spec] = []
        self._live = LiveLayers(
            self._viewer, self._origin, with_atoms=operation_of(given.function) is LEARN
        )
        super().__init__(call, QT)

    def prepare(self, outcome: Outcome) -> None:
        """Describe the result's layers. The job calls this on its thread, before it ends."""
        self._specs = present_outcome(outcome, self._origin)
        for role in self._details:
            self._specs += present_detail(outcome, self._origin, role)

    def _advance(self) -> bool:
        """Show the live layers or add the result's, and return whether the job is over.

        Closing the viewer cancels it. An error in showing becomes its `trouble`. An error that no
        one is listening for is shown as a notification.
        """
        if is_closed(self._viewer):
            self._cancelled.set()
            return super()._advance()
        try:
            if not self._show_more():
                return False
        except Exception as error:  # the result matters more than its picture
            self.trouble, self._specs = error, []
            if not self._future.done():
                return False
        super()._advance()
        if self._error is None and self.trouble is not None and not self._listeners:
            _notify("Sparsify could not show the result.", self.trouble)
        if self._error is not None and not self.is_watched and not self._cancelled.is_set():
            _notify("Sparsify's job failed.", self._error)
        return True

    def _show_more(self) -> bool:
        """Add at most one layer, so that the window can draw. Return True once all are there.

        While the work runs, this updates the live layers. After the last layer, it adds the run to
        the workspace. Work that has failed also gives True, with no layers.
        """
        if not self._future.done():
            with self._pause:
                self._live.update(self.progress.snapshot if self.trouble is None else None)
            return False
        super()._advance()
        if self._error is None and len(self.layers) < len(self._specs):
            make_room_for_scan(self._viewer, [] if self.layers else self._specs)
            self.layers.append(self._live.become(self._specs[len(self.layers)]))
            return False
        self._specs = []
        self._live.remove()
        if self.layers and self.outcome is not None:
            viewer = weakref.ref(self._viewer)
            run = LayerRun(
                self.outcome,
                self._given,
                self.seconds,
                viewer=viewer,
                origin=self._origin,
                written=self._written,
                editions=self._editions,
            )
            self.run = run.having(self.layers)
            self._workspace.add(run, self._written)
            introduce(self._viewer, self.layers)
        return True

    def cancel(self) -> bool:
        """Stop the job. Return False if it has ended, or its layers have begun to appear."""
        return not self.layers and super().cancel()


def _notify(what: str, error: BaseException) -> None:
    show_error(without_tags(f"{what} {in_plain_words(error)}"))


def _origin(layers: Sequence[Layer], first: Any) -> Origin:
    """Return the origin for a job on `layers`, or on a file if its `first` argument is a path."""
    if not layers:
        is_file = isinstance(first, str | Path)
        return (
            Origin(FileInput(Path(first)).name, record={"path": str(first)})
            if is_file
            else Origin()
        )
    if (record := record_of(layers[0])).get("role") == "kspace":  # its geometry is not the image's
        return Origin(record["name"], record={"path": record["path"]} if "path" in record else {})
    return Origin.of_layers(layers)
