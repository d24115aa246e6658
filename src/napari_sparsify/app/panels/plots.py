"""Which plots go with the chosen run, with the pixel that is pointed at, and with the regions."""

from __future__ import annotations

from functools import partial

import numpy as np

from ...core.types import Shape
from ..charts import Chart, along, history_charts
from ..region_charts import chart_of_all, chart_of_one, regions_at
from ..runs import Run
from ..sparse_codes import code_chart, mosaic_chart
from ..traces import atoms_chart, frames_around, series_of, trace_chart
from .front import Front
from .items import Plot

# In seconds, between two plots of a job's progress.
_LIVE_INTERVAL = 1.5


def of_run(front: Front) -> list[Plot]:
    """Its own charts, or those of the job that is under way. A model's atoms can be clicked."""
    bench, run = front.bench, front.bench.chosen
    if bench.is_running and (task := bench.busy_with) and (snapshot := task.progress.snapshot):
        moment = (task, task.seconds // _LIVE_INTERVAL)
        return [Plot("first", moment, lambda: next(iter(history_charts(snapshot.history)), None))]
    if run is None or bench.previewing:
        return []
    outcome, model = run.outcome, run.result
    if outcome.rebuilt is None:
        keys = ("first", "second")[: 1 + (series_of(run.result) is not None)]
        return [
            Plot(key, (run, id(outcome)), partial(_chart, run, n)) for n, key in enumerate(keys)
        ]

    def respond(x: float, y: float) -> None:
        if (atom := model.grid.atom_at(y, x)) is not None:
            bench.respond(atom)

    atoms = Plot(
        "atoms", (run, outcome.atom), partial(mosaic_chart, model, outcome.atom), click=respond
    )
    if bench.pixel and bench.shown not in ("", "response"):
        point = _pointed(front)
        return [
            Plot("code", (run, run.sparsity, point), partial(code_chart, outcome.rebuilt, point))
        ]
    return [atoms] * bool(bench.shown) + [Plot("first", run, partial(_chart, run, 0))]


def _chart(run: Run, number: int) -> Chart | None:
    return next(iter(run.tool.charts(run.outcome)[number:]), None)


def of_pixel(front: Front) -> list[Plot]:
    """A series's values before and after, and the atoms that were learned there."""
    run = front.bench.chosen
    if run is None or not front.bench.pixel or (series := series_of(run.result)) is None:
        return []
    result, point, marker = run.result, _pointed(front), _marker(front, run)
    if not getattr(result, "is_at_hand", True):  # any trace would cost the whole run
        return []
    source = (run, run.axes, _without(point, series), frames_around(result, point[series]))
    plots = [Plot("first", source, partial(trace_chart, result, run.axes, point), marker)]
    if getattr(result, "has_atoms", False):
        plots.append(Plot("second", source, partial(atoms_chart, result, run.axes, point), marker))
    return plots


def of_regions(front: Front) -> list[Plot]:
    """All their traces, where a click picks one; and that one with its raw values."""
    run, measuring = front.bench.chosen, front.bench.measuring
    if run is None or (table := measuring.table) is None:
        return []
    point, picked, colours = (
        _without(front.point, table.rois.series),
        measuring.picked,
        measuring.colour_of,
    )
    shown, marker = regions_at(table, point), _marker(front, run)

    def pick(x: float, y: float) -> None:
        places = (
            table.rois.labels[shown] - x if table.rois.series is None else np.arange(len(shown)) + y
        )
        measuring.picked = shown[np.abs(places).argmin()]
        front.reveal(measuring.picked)

    source, plots = (table, point, picked), []
    if len(shown) > 1 or (shown and table.rois.series is None):
        plots.append(
            Plot("all", source, partial(chart_of_all, table, point, picked, colours), marker, pick)
        )
    if table.rois.series is not None and (one := shown[0] if len(shown) == 1 else picked) in shown:
        plots.append(Plot("one", source, partial(chart_of_one, table, point, one, colours), marker))
    return plots


def _pointed(front: Front) -> Shape:
    return tuple(front.bench.pixel.get(axis, at) for axis, at in enumerate(front.point))


def _without(point: Shape, series: int | None) -> Shape:
    return tuple(0 if axis == series else at for axis, at in enumerate(point))


def _marker(front: Front, run: Run) -> float | None:
    """Where the frame that is in view lies along a chart."""
    series = series_of(run.result)
    return None if series is None else float(along(run.axes[series])[0][front.point[series]])
