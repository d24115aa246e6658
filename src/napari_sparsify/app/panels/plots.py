"""Which plots go with the chosen run, with the pixel that is pointed at, and with the regions."""

from __future__ import annotations

from functools import partial

import numpy as np

from ...core.types import Shape
from ..charts import Chart, frame_axis, history_charts
from ..region_charts import chart_of_all, chart_of_one, regions_at
from ..runs import Run
from ..sparse_codes import code_chart, mosaic_chart
from ..traces import atoms_chart, frames_around, series_of, trace_chart
from .front import Front
from .items import Plot

# The seconds between two plots of a job's progress.
_LIVE_INTERVAL = 1.5


def of_run(front: Front) -> list[Plot]:
    """Return the plots of the chosen run as a whole, or of the job that is under way.

    A model gets its learning curve and, while a detail is shown, its clickable atoms. If a pixel is
    pointed at in any detail but the response, that patch's sparse code replaces both.

    The keys "first" and "second" only name widgets, which different charts take in turn.
    """
    bench, run = front.bench, front.bench.chosen
    if bench.is_running and (task := bench.busy_with) and (snapshot := task.progress.snapshot):
        moment = (task, task.seconds // _LIVE_INTERVAL)
        return [Plot("first", moment, lambda: next(iter(history_charts(snapshot.history)), None))]
    if run is None or bench.previewing:
        return []
    outcome, model = run.outcome, run.result
    if outcome.rebuilt is None:
        keys = ("first",) if series_of(run.result) is None else ("first", "second")
        return [
            Plot(key, (run, id(outcome)), partial(_chart, run, n)) for n, key in enumerate(keys)
        ]

    def respond(x: float, y: float) -> None:
        if (atom := model.grid.atom_at(y, x)) is not None:
            bench.revising.respond(atom)

    atoms = Plot(
        "atoms", (run, outcome.atom), partial(mosaic_chart, model, outcome.atom), click=respond
    )
    if bench.pixel and bench.shown not in ("", "response"):
        point = _pointed(front)
        return [
            Plot("code", (run, run.sparsity, point), partial(code_chart, outcome.rebuilt, point))
        ]
    history = Plot("first", run, partial(_chart, run, 0))
    return [atoms, history] if bench.shown else [history]


def _chart(run: Run, number: int) -> Chart | None:
    """Return the run's chart with the index `number`, or None if it has fewer."""
    return next(iter(run.tool.charts(run.outcome)[number:]), None)


def of_pixel(front: Front) -> list[Plot]:
    """Return the plots at the workbench's `pixel`: a series's trace and the atoms learned there.

    There are none with no series, no pixel, or a result that is yet to be denoised.
    """
    run = front.bench.chosen
    if run is None or not front.bench.pixel or (series := series_of(run.result)) is None:
        return []
    result = run.result
    point = _pointed(front)
    marker = _marker(front, run)
    if not getattr(result, "is_at_hand", True):  # any trace would cost the whole run
        return []
    source = (run, run.axes, _in_first_frame(point, series), frames_around(result, point[series]))
    plots = [Plot("first", source, partial(trace_chart, result, run.axes, point), marker)]
    if getattr(result, "has_atoms", False):
        plots.append(Plot("second", source, partial(atoms_chart, result, run.axes, point), marker))
    return plots


def of_regions(front: Front) -> list[Plot]:
    """Return the plots of the regions: all traces, and the picked one with its raw values.

    A click on the first plot picks a region.
    """
    run, measuring = front.bench.chosen, front.bench.measuring
    if run is None or (table := measuring.table) is None:
        return []
    point = _in_first_frame(front.point, table.rois.series)
    picked, colours = measuring.picked, measuring.colour_of
    shown = regions_at(table, point)
    marker = _marker(front, run)

    def pick(x: float, y: float) -> None:
        """Pick the region nearest to a click.

        Row n of the traces lies at y = -n. With no series, x is the label.
        """
        distances = (
            table.rois.labels[shown] - x if table.rois.series is None else np.arange(len(shown)) + y
        )
        measuring.picked = shown[np.abs(distances).argmin()]
        front.reveal(measuring.picked)

    source = (table, point, picked)
    plots = []
    if len(shown) > 1 or (shown and table.rois.series is None):
        plots.append(
            Plot("all", source, partial(chart_of_all, table, point, picked, colours), marker, pick)
        )
    if (
        table.rois.series is not None
        and (region := shown[0] if len(shown) == 1 else picked) in shown
    ):
        plots.append(
            Plot("one", source, partial(chart_of_one, table, point, region, colours), marker)
        )
    return plots


def _pointed(front: Front) -> Shape:
    """Return the point in view, moved within its plane to the workbench's `pixel`."""
    return tuple(front.bench.pixel.get(axis, at) for axis, at in enumerate(front.point))


def _in_first_frame(point: Shape, series: int | None) -> Shape:
    """Return the `point` in frame 0, so that a plot's source is the same in every frame."""
    return tuple(0 if axis == series else at for axis, at in enumerate(point))


def _marker(front: Front, run: Run) -> float | None:
    """Return the x in a chart of the frame that is in view, or None with no series."""
    series = series_of(run.result)
    return None if series is None else float(frame_axis(run.axes[series])[0][front.point[series]])
