"""A measurement as charts and as a list of numbers, in the channel and plane that are in view.

A `point` has an index for each axis of the image, and says which channel, plane and frame that is.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from ..core.types import Array, Shape
from ..regions.table import VALUES, Measurement, channel_names, column_of
from .charts import GREY, Chart, Curve, frame_axis

# More regions than this are shown as a heat map.
_MOST_STACKED = 12
# Further regions are in the saved table, but are not listed on screen.
MOST_LISTED = 200

# A function that gives a region's colour from its index, counted from 0.
Colours = Callable[[int], str]


def place_in(measured: Measurement, point: Shape) -> list[str]:
    """Return words such as "GFP" and "z = 3" that say where a `point` lies.

    There is one entry for each axis along which the table has a row for each index, in the order of
    the axes. The series axis and axes of length 1 are left out.
    """
    rois, axes = measured.rois, measured.rois.axes
    return [
        channel_names(axes, p)[point[p]]
        if axes[p].role in ("channel", "colour")
        else f"{column_of(axes, p).replace('_', ' ')} = {point[p]}"
        for p in rois.kept_axes
        if p != rois.series and axes[p].size > 1
    ]


def _columns(measured: Measurement) -> Array:
    """Return the table's raw means, standard errors and denoised means, as (3, rows).

    They are ΔF/F if the measurement has that.
    """
    return np.array([measured.values.get(f"{name}_dff", measured.values[name]) for name in VALUES])


def regions_at(measured: Measurement, point: Shape) -> list[int]:
    """Return the indices of the regions in the channel and the plane of a `point`, in order."""
    return list(
        np.unique(measured.rows.roi_indices[measured.rows.at(point, all_frames=True)]).tolist()
    )


def _traces(measured: Measurement, point: Shape, title: str) -> tuple[Chart, Array, Array]:
    """Return a chart with no curves yet, its x (frames,), and `_columns` as (3, regions, frames).

    The values are those in the channel and plane of `point`, and NaN for a region that has none
    there. With no series, there is one frame.
    """
    rois = measured.rois
    rows = measured.rows.at(point, all_frames=True)
    x, label = (np.zeros(1), "") if rois.series is None else frame_axis(rois.axes[rois.series])
    values = np.full((len(VALUES), len(rois.labels), len(x)), np.nan)
    values[:, measured.rows.roi_indices[rows], measured.rows.frames[rows]] = _columns(measured)[
        :, rows
    ]
    doubted = np.zeros(len(x), bool)
    if "reliable" in measured.values:
        doubted[measured.rows.frames[rows]] = ~measured.values["reliable"][rows]
    unit = "ΔF/F" if measured.has_dff else "Mean"
    title = ", ".join([title, *place_in(measured, point)])
    return Chart(title, label, unit, doubted=doubted), x, values


def _raw_and_denoised(x: Array, values: Array, colour: str) -> list[Curve]:
    """Return the curves of `values` (3, points), ordered as in `_columns`, unless all NaN."""
    raw, error, denoised = values
    curves = [
        Curve(x, raw, "raw ± error", GREY, True, error),
        Curve(x, denoised, "denoised", colour),
    ]
    return [curve for curve in curves if np.isfinite(curve.y).any()]


def chart_of_one(measured: Measurement, point: Shape, number: int, colours: Colours) -> Chart:
    """Return a chart of the raw and the denoised trace of the region with index `number`."""
    chart, x, values = _traces(measured, point, f"Region {measured.rois.labels[number]}")
    return replace(chart, curves=_raw_and_denoised(x, values[:, number], colours(number)))


def chart_of_all(
    measured: Measurement, point: Shape, picked: int | None, colours: Colours
) -> Chart:
    """Return a chart of all regions' denoised traces, stacked or as a heat map.

    Row n is the nth of `regions_at`, and the region with index `picked` is outlined. With no
    series, the chart has each region's raw and denoised mean against its label.

    Stacked traces each start from their own minimum and share one scale. A heat map of means shows
    the change above each region's minimum, and one of ΔF/F the values themselves.
    """
    rois, shown = measured.rois, regions_at(measured, point)
    chart, x, values = _traces(measured, point, f"{len(shown)} regions")
    if rois.series is None:
        curves = _raw_and_denoised(rois.labels[shown], values[:, shown, 0], colours(0))
        return replace(chart, x_label="Region", curves=curves, doubted=None)
    traces, unit = values[2, shown], chart.y_label
    if not np.isfinite(traces).any():
        return chart
    if unit == "Mean":
        traces, unit = traces - np.fmin.reduce(traces, axis=1, keepdims=True), "Change"
    chart = replace(chart, rows=[(str(rois.labels[n]), colours(n)) for n in shown])
    if picked in shown:
        row = shown.index(picked)
        chart = replace(chart, outlined=(x[0], x[-1], 0.5 - row, -0.5 - row))
    if len(shown) > _MOST_STACKED:
        return replace(chart, y_label=unit, heat=traces, curves=[Curve(x, traces[0])])
    traces = traces - np.fmin.reduce(traces, axis=1, keepdims=True)
    height = float(np.nanmax(traces)) or 1.0
    curves = [
        Curve(x, traces[row] / height - row - 0.45, "", colours(n)) for row, n in enumerate(shown)
    ]
    scale = f"A row is {height:.3g}{' ΔF/F' if unit == 'ΔF/F' else ''} high"
    return replace(chart, title=f"{chart.title}. {scale}", curves=curves)


def numbers_at(measured: Measurement, point: Shape) -> list[tuple[int, dict[str, str]]]:
    """Return each region's index and its table row as text, in the frame of a `point`.

    Values are rounded to the digits that their standard error makes meaningful. A colour image has
    a row for each colour.

    A row has the keys "region", "raw", "± error" and "denoised". At most `MOST_LISTED` regions are
    listed.
    """
    raw, error, denoised = _columns(measured)
    axes = measured.rois.axes
    listed = []
    names = channel_names(axes, len(axes) - 1)[:3] if axes.colour else [""]
    for colour, name in enumerate(names):
        for n in measured.rows.at((*point[:-1], colour) if name else point)[:MOST_LISTED]:
            snr = np.abs([raw[n], denoised[n]]) / error[n] if error[n] > 0 else [np.nan]
            digits = int(np.clip(np.nan_to_num(np.log10(np.max(snr) + 1), nan=2) + 2.5, 3, 9))
            texts = f"{raw[n]:.{digits}g}", f"{error[n]:.2g}", f"{denoised[n]:.{digits}g}"
            values = zip(("raw", "± error", "denoised"), texts, strict=True)
            owner = int(measured.rows.roi_indices[n])
            row = {"region": f"{measured.rois.labels[owner]} {name}".strip()}
            listed.append((owner, row | {key: text.replace("nan", "–") for key, text in values}))
    return sorted(listed, key=lambda entry: entry[0])
