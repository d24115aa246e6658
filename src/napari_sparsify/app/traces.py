"""A series's values over time, at a pixel or in measured ROIs, and where its ROIs are seen."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ..core.arrays import is_lazy
from ..core.types import Array, Shape
from ..denoising.result import Denoised
from ..motion.motion import apart_axes
from ..mri.result import Reconstruction
from ..regions.rois import Rois
from ..regions.table import VALUES, Measurement, channel_names, column_of
from .charts import COLOURS, GREY, Chart, Curve, along

_LAZY_FRAMES = 256
_MOST_ATOMS, _MOST_ROWS = 6, 200
MEASURE_HELP = {
    "dff": "Each trace's change over its baseline, which is the dimmest 30% of its frames.",
    "bleaching": "Let the baseline fall smoothly over the recording.",
    "background": "What ΔF/F subtracts first: a number, such as a camera's offset; a region, as in "
    "“label 3”; or “ring”, for the pixels around each region.",
    "numbers": f"The means in the frame that is shown, for up to {_MOST_ROWS} regions.",
    "save": "Write every region's values in every frame and channel.",
}


def series_of(result: Any) -> int | None:
    if isinstance(result, Denoised):
        return result.settings["series_axis"]  # type: ignore[no-any-return]
    return result.series_axis if isinstance(result, Reconstruction) else None


def displacements(result: Any, point: Shape, places: Mapping[int, Any]) -> dict[int, Any]:
    """In whole pixels along each axis of a frame, at `places` in the frame of a `point`."""
    if not getattr(result, "moves", False):
        return {}
    axes = result.motion.axes
    moved = result.motion.at(*(point[axis] for axis in (*apart_axes(axes), axes.spanned[0])))
    at = [np.clip(places.get(a, point[a]), 0, axes[a].size - 1) for a in axes.spanned[1:]]
    return dict(zip(axes.spanned[1:], np.rint(moved[:, *at]).astype(int), strict=True))


def place_at_rest(result: Any, point: Shape) -> Shape:
    """Where in the scene at rest a point of the array is."""
    moved, shape = displacements(result, point, {}), result.image.shape
    return tuple(int(np.clip(at - moved.get(a, 0), 0, shape[a] - 1)) for a, at in enumerate(point))


def trace_chart(result: Any, point: Shape, title: str, mask: Array | None = None) -> Chart:
    """At a `point` at rest, or in a `mask` of all axes but the series.

    A lazy result reads or computes what is plotted, so it shows only the frames around the point.
    """
    series = series_of(result)
    assert series is not None
    (times, label), frames = along(result.axes[series]), slice(None)
    pixel = [at for axis, at in enumerate(point) if axis != series]
    if is_lazy(result.image):
        frames = slice(start := max(point[series] - _LAZY_FRAMES // 2, 0), start + _LAZY_FRAMES)
    if isinstance(result, Denoised):
        names, title = ("raw", "denoised"), title + ", motion corrected" * result.moves
        traces = result.traces(pixel if mask is None else mask, frames, registered=result.moves)
    else:
        names, key = ("zero filled", "reconstruction"), tuple(pixel) if mask is None else mask
        parts = (np.moveaxis(own, series, -1)[key] for own in (result.zero_filled, result.image))
        traces = np.array([np.abs(own).reshape(-1, len(times)).mean(axis=0) for own in parts])
    before, after = np.abs(traces) if np.iscomplexobj(traces) else traces
    curves = [
        Curve(times[frames], before, names[0], GREY, True),
        Curve(times[frames], after, names[1]),
    ]
    doubted = None
    if getattr(result, "moves", False):
        axes = result.motion.axes
        doubted = ~result.motion.reliable[*(point[axis] for axis in apart_axes(axes)), frames]
    return Chart(title, label, "Intensity", curves, doubted=doubted)


def atoms_chart(result: Denoised, point: Shape) -> Chart:
    series = result.settings["series_axis"]
    frames, atoms = result.series_atoms([*point[:series], *point[series + 1 :]], point[series])
    (times, label), shown = along(result.axes[series]), atoms[:_MOST_ATOMS]
    curves = [
        Curve(times[frames], (atom - atom.min()) / np.ptp(atom) - 1.1 * n, "", COLOURS[n])
        for n, atom in enumerate(shown)
    ]
    count = f"{len(shown)} of {len(atoms)}" if len(atoms) > len(shown) else len(atoms)
    return Chart(f"Atoms learned here: {count}", label, "", curves)


def colour_of(number: int) -> str:
    return COLOURS[number % len(COLOURS)]


def measurement_chart(measured: Measurement, point: Sequence[int], picked: int | None) -> Chart:
    """In the channel and plane of a `point`: the first few ROIs, or the one of that number."""
    rois, axes = measured.rois, measured.rois.axes
    rows, columns = measured.rows.at(point, all_frames=True), _columns(measured)
    owners, relative = measured.rows.owners[rows], "raw_dff" in measured.values
    where = [
        channel_names(axes, p)[point[p]]
        if axes[p].role in ("channel", "colour")
        else f"{column_of(axes, p)} {point[p]}"
        for p in rois.kept_axes
        if p != rois.series and axes[p].size > 1
    ]
    present = np.unique(owners).tolist()
    shown: list[int] = [n for n in present if n == picked] or present[: len(COLOURS)]
    x, label = (rois.labels, "Label") if rois.series is None else along(axes[rois.series])

    def along_x(chosen: Array) -> Array:
        places = measured.rows.owners if rois.series is None else measured.rows.frames
        found = np.full((len(VALUES), len(x)), np.nan)
        found[:, places[chosen]] = columns[:, chosen]
        return found

    traces = {n: along_x(rows[owners == n]) for n in shown}
    if rois.series is None:
        raw, error, denoised = along_x(rows)
        curves = [Curve(x, raw, "raw", GREY, True, error), Curve(x, denoised, "denoised")]
        title = "Each region's mean"
    elif len(shown) == 1:
        (n,), title, (raw, error, denoised) = (
            shown,
            f"Label {rois.labels[shown[0]]}",
            traces[shown[0]],
        )
        curves = [
            Curve(x, raw, "raw ± standard error", GREY, True, error),
            Curve(x, denoised, "denoised", colour_of(n)),
        ]
    else:
        curves = [Curve(x, traces[n][0], "", colour_of(n), True) for n in shown]
        curves += [Curve(x, traces[n][2], str(rois.labels[n]), colour_of(n)) for n in shown]
        title = f"{len(shown)} of {len(rois.labels)} regions"
        title += ", raw (faint)" if np.isfinite(columns[0]).any() else ""
    doubted = np.zeros(len(x), bool)
    if "reliable" in measured.values:
        doubted[measured.rows.frames[rows]] = ~measured.values["reliable"][rows]
    curves = [own for own in curves if np.isfinite(own.y).any()]
    return Chart(
        ", ".join([title, *where]), label, "ΔF/F" if relative else "Mean", curves, doubted=doubted
    )


def _columns(measured: Measurement) -> Array:
    """The `VALUES` (3, rows), or their ΔF/F if it has that."""
    return np.array([measured.values.get(f"{name}_dff", measured.values[name]) for name in VALUES])


def numbers_at(measured: Measurement, point: Sequence[int]) -> list[dict[str, str]]:
    """Each ROI's values in the frame and channel of a `point`, to the digits that count."""
    (raw, error, denoised), rows = _columns(measured), []
    for n in measured.rows.at(point)[:_MOST_ROWS]:
        sizes = np.abs([raw[n], denoised[n]]) / error[n] if error[n] > 0 else [np.nan]
        digits = int(np.clip(np.nan_to_num(np.log10(np.max(sizes) + 1), nan=2) + 2.5, 3, 9))
        texts = f"{raw[n]:.{digits}g}", f"{error[n]:.2g}", f"{denoised[n]:.{digits}g}"
        values = dict(
            zip(("raw", "± error", "denoised"), (t.replace("nan", "–") for t in texts), strict=True)
        )
        rows.append({"label": str(measured.rois.labels[measured.rows.owners[n]]), **values})
    return rows


def rois_in_plane(rois: Rois, result: Any, point: Shape, *, at_rest: bool) -> Array:
    """The plane through a `point`, with each ROI's number plus 1 where it is seen."""
    plane, count = sorted(rois.axes.plane), len(rois.labels)
    centres = {axis: np.rint(rois.centres(axis)).astype(int) for axis in rois.places}
    shifts = {axis: np.zeros(count, int) for axis in rois.places}
    is_fixed = at_rest or rois.series in rois.places
    frames = [] if is_fixed or rois.series is None else [(point[rois.series], np.ones(count, int))]
    if rois.drawn_on is not None:
        frames += [(at, -1 * (rois.drawn_on == at)) for at in np.unique(rois.drawn_on)]
    for frame, signs in frames:
        own = tuple(frame if axis == rois.series else at for axis, at in enumerate(point))
        for axis, moved in displacements(result, own, centres).items():
            shifts[axis] = shifts.get(axis, 0) + signs * moved
    places = {axis: at + shifts[axis][rois.owners] for axis, at in rois.places.items()}
    seen = np.logical_and.reduce(
        [
            (at >= 0) & (at < rois.axes[axis].size) if axis in plane else at == point[axis]
            for axis, at in places.items()
        ]
    )
    numbers = np.zeros([rois.axes[axis].size for axis in plane], np.min_scalar_type(count))
    numbers[tuple(places[axis][seen] for axis in plane)] = rois.owners[seen] + 1
    return numbers
