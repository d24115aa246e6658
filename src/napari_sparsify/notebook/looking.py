"""The picture of an explorer: what the canvas shows, its preview, and what a click on it means."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from ..app.charts import colour_of
from ..app.preview import Preview, Previewer, plain_keywords, previewed_part
from ..app.sparse_codes import patch_start
from ..app.tools.denoise import DENOISE
from ..app.traces import displacements, rois_in_plane, series_of
from ..core.errors import InputError
from ..core.types import Array, Region, Shape
from ..regions.rois import Rois, rois_of
from .pictures import Picture
from .renderer import NotebookRenderer
from .stage import Overlay, Stage
from .views import View, view_of, view_of_subject

if TYPE_CHECKING:
    from .front import NotebookFront


class Looking:
    """Makes the `stage` show the workbench's state, and turns clicks on it into actions.

    The stage has one picture, or two on either side of the *curtain*, a line that the user drags. A
    picture with no `scale`, such as atoms or a sampling mask, does not lie on the image.
    """

    def __init__(self, front: NotebookFront, renderer: NotebookRenderer) -> None:
        self._front, self._bench = front, (bench := front.bench)
        self.stage = Stage(renderer, bench.changed, self._handle_pointer)
        self._preview = bench.preview = Preview(
            self._keep_preview, bench.say, bench.loop, bench.changed
        )
        # The inputs for which the previewer was made, and the previewer.
        self._previewer: tuple[object, Previewer] | None = None
        # The last preview that has arrived, and the last request for one.
        self._previewed: Picture | None = None
        self._requested: object = None
        # What the stage's view was made from. It is made again only when this changes.
        self._state: object = None
        self._rois: Rois | None = None

    def draw(self) -> None:
        """Bring the stage up to date, and request a preview if one is wanted."""
        bench, regions = self._bench, self._bench.measuring.regions
        if bench.previewing:
            shown = self._previewed or self._is_working
            state: object = (self._front.forms[DENOISE].given, shown, self._preview.title, regions)
        else:
            self._preview.drop()
            self._requested = self._previewed = None
            runs = [
                (run, id(run.outcome), run.calibration, bench.shown in run.details)
                for run in filter(None, (bench.against, bench.chosen))
            ]
            state = (bench.subject, runs, bench.shown, bench.comparing, regions)
        if state != self._state and (view := self._view()) is not None:
            self._state, self._rois = state, self._rois_in(view)
            self.stage.show(view, None if self._rois is None else self._overlay(self._rois, view))
        if bench.previewing:
            self._request_preview()
        self._mark()

    @property
    def _is_working(self) -> bool:
        """True if a preview is being computed, or is about to be requested."""
        task = self._preview.task
        return self._requested is None or (task is not None and not task.has_ended)

    def _view(self) -> View | None:
        """Return what the stage should show: the workbench's view, or the input and its preview."""
        if not self._bench.previewing:
            return view_of(self._bench)
        view = view_of_subject(self._front.forms[DENOISE].given)
        title = self._preview.title.capitalize()
        if (picture := self._previewed) is None:
            picture = Picture("", None)
            title = "Preview (working…)" if self._is_working else "No preview"
        return replace(view, pictures=(*view.pictures, replace(picture, title=title)))

    def _request_preview(self) -> None:
        """Request a preview of what is in view, unless that was the last request.

        Another input, or another keyword that is not plain, such as a model, needs a new
        `Previewer`.
        """
        form = self._front.forms[DENOISE]
        keywords = form.keywords(form.image)
        key = previewed_part(self.stage.key, self.stage.plane)
        if self._requested != (request := (form.given, key, keywords)):
            self._requested = request
            settings = plain_keywords(keywords)
            inputs = (
                form.given,
                {name: value for name, value in keywords.items() if name not in settings},
            )
            if self._previewer is None or self._previewer[0] != inputs:
                previewer = Previewer.of(form.given.as_picture.value, keywords)
                self._previewer = (inputs, previewer)
                self._previewed = None
            self._preview.request(self._previewer[1], key, settings)

    def _keep_preview(self, key: Region, values: Array) -> None:
        """Keep the denoised `values` of the region `key`, for the next `draw` to show."""
        self._previewed = Picture("", values, corner=tuple(span.start for span in key))

    def _rois_in(self, view: View) -> Rois | None:
        """Return the regions as ROIs, or None if they do not fit the view. Measuring tells why."""
        if (regions := self._bench.measuring.regions) is None or not view.pictures[0].scale:
            return None
        try:
            return rois_of(regions.labels, view.axes, series_of(view.run and view.run.result))
        except InputError:
            return None

    def _overlay(self, rois: Rois, view: View) -> Overlay:
        """Return the function that gives the stage the ROIs in any plane, moved with the frames."""
        result = view.run and view.run.result
        names = [(str(label), colour_of(n)) for n, label in enumerate(rois.labels)]
        return lambda point, is_registered: (
            rois_in_plane(rois, result, point, is_registered=is_registered),
            names,
        )

    def _handle_pointer(self, message: dict[str, Any]) -> None:
        """Act on a message from the canvas: add a region, or pick an atom, a region or a pixel.

        The message has the "side" of the curtain, which is an index into the view's pictures. It
        also has either a "click" or the list of corners of an "outline", each as a row and a column
        in the image's pixels.
        """
        bench, front, run = self._bench, self._front, self._bench.chosen
        if (view := self.stage.view) is None:
            return
        side = min(message.get("side", 0), len(view.pictures) - 1)
        is_registered = view.pictures[side].is_registered
        if "outline" in message:
            if not view.pictures[0].scale:
                raise InputError("Regions are drawn on the image. Choose Result under Show.")
            front.regions.add(
                message["outline"], view, self.stage.point, is_registered=is_registered
            )
        elif run is not None and run.outcome.rebuilt is not None and not bench.shown:
            if (atom := run.result.grid.atom_at(*message["click"])) is not None:
                bench.choose(run if side == len(view.pictures) - 1 else bench.against)
                bench.revising.respond(atom)
        elif view.run is not None and (point := self.stage.point_at(*message["click"])):
            front.pick_at(point, is_registered=is_registered)
            front.point_at(point, is_registered=is_registered)

    def _mark(self) -> None:
        """Outline the region that is picked, or else the patch or the pixel that was clicked."""
        bench, stage, view, rois = self._bench, self.stage, self.stage.view, self._rois
        if view is None or view.run is None:
            return stage.mark((), ())
        run, picked = view.run, bench.measuring.picked
        is_registered = view.pictures[-1].is_registered
        if rois is not None and picked is not None:
            numbers = rois_in_plane(rois, run.result, stage.point, is_registered=is_registered)
            inside = np.argwhere(numbers == picked + 1)
            if not len(inside):
                return stage.mark((), ())
            return stage.mark(inside.min(axis=0).tolist(), (np.ptp(inside, axis=0) + 1).tolist())
        if not bench.pixel:
            return stage.mark((), ())
        pixel: Shape = tuple(bench.pixel[axis] for axis in stage.plane)
        if run.outcome.rebuilt is not None:
            patch = run.result.patch_shape[-2:]
            sizes = [run.axes[axis].size for axis in stage.plane]
            return stage.mark(tuple(map(patch_start, pixel, patch, sizes)), patch)
        moved = {} if is_registered else displacements(run.result, stage.point, bench.pixel)
        stage.mark(tuple(int(bench.pixel[a] + moved.get(a, 0)) for a in stage.plane), (1, 1))
