"""Putting a list of echo, inversion or frame times on the axis of a scan that it belongs to."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ..core.axes import Axis, is_contrast
from ..core.errors import InputError
from ..core.types import Array
from .naming import is_series
from .scan import Scan

# For each kind of times, their key in BIDS and the unit in which `reconstruct` takes them.
_KINDS = {
    "echo": ("EchoTime", "ms"),
    "inversion": ("InversionTime", "ms"),
    "frame": ("VolumeTiming", "s"),
}
# Times that are all below this number are probably in seconds. Hardly any sequence's longest time
# is as short as this in ms, or as long in seconds.
_LEAST_MILLISECONDS = {"echo": 0.8, "inversion": 20}


def with_stored_times(scan: Scan, times: Mapping[str, Array]) -> Scan:
    """Return the `scan` with the "echo" and "inversion" `times` that a file holds.

    Their size decides whether they are in seconds or in ms. A note says which, or that they fit no
    axis and were not used.
    """
    for kind, values in times.items():
        in_seconds = np.abs(values).max(initial=0) < _LEAST_MILLISECONDS[kind]
        try:
            scan = _timed(scan, kind, values * (1000 if in_seconds else 1))
            note = f"The file's {kind} times were taken to be in {'s' if in_seconds else 'ms'}."
        except InputError:
            fault = "fit no one axis" if (values >= 0).all() else "are negative or missing"
            note = f"The file's {kind} times, {values.size} of them, {fault}, and were not used."
        scan = replace(scan, notes=(*scan.notes, note))
    return scan


def with_given_times(scan: Scan, kind: str, given: Any, series: Sequence[str]) -> Scan:
    """Return the `scan` with the user's times, which replace the file's.

    `kind` is "echo" or "inversion", with `given` in ms, or "frame", with `given` in seconds. A
    single frame time is the step between frames. `series` names the axes that the user chose as
    series.
    """
    scan = _timed(scan, kind, given, series)
    notes = [note for note in scan.notes if not note.startswith(f"The file's {kind} times")]
    if (longest := np.array(given, float).max()) < _LEAST_MILLISECONDS.get(kind, 0):
        notes.append(
            f"The longest {kind} time is only {longest:g} ms. If {kind}_times were meant as "
            "seconds, multiply them by 1000."
        )
    return replace(scan, notes=tuple(notes))


def _timed(scan: Scan, kind: str, given: Any, series: Sequence[str] = ()) -> Scan:
    """Put times, in the unit of their `kind`, on the batch axis of their length.

    Among several such axes, it is the one that is named for them, or else one of the `series`. An
    axis whose name was only assumed is renamed to the `kind`. A single echo or inversion time with
    no axis is only recorded in `acquisition`. A single "frame" time is the step between frames.
    Unless exactly one axis fits best, it raises `InputError`.
    """
    key, unit = _KINDS[kind]
    try:
        times = np.array(given, float).ravel() / (1000 if unit == "ms" else 1)
    except (TypeError, ValueError):
        times = np.array([np.nan])
    is_step = kind == "frame" and len(times) == 1
    if not np.isfinite(times).all() or (times < 0).any():
        raise InputError(f"{kind}_times must be numbers that are not negative, not {given!r}.")
    if is_step and not times[0]:
        raise InputError("A single frame time is the step between frames, and must be above 0.")
    if len(times) == 1 and not is_step and kind not in map(_kind_of, scan.batch):
        return replace(scan, acquisition={**scan.acquisition, key: round(float(times[0]), 9)})
    # An axis can take the times if it may be a series, and holds no times of another kind: one with
    # no unit holds none. Last in rank, a known series beats one that is only assumed.
    ranks = {
        place: (_kind_of(axis) == kind, axis.name in series, is_series(axis))
        for place, axis in enumerate(scan.batch)
        if (is_step or axis.size == len(times))
        and (axis.assumed or axis.role == "series" or axis.name in series)
        and (axis.assumed or _kind_of(axis) in (kind, "frame") or axis.unit is None)
    }
    best = [place for place, rank in ranks.items() if rank == max(ranks.values())]
    if len(best) != 1:
        sizes = {axis.name: axis.size for axis in scan.batch}
        raise InputError(
            f"{kind}_times fit {'several' if best else 'none'} of the series among {sizes}. "
            "Give one time for each image, and name that axis with axis_names=."
        )
    if (axis := scan.batch[best[0]]).assumed and kind not in scan.batch_axes:
        scan = replace(scan, geometry=scan.geometry.changed(best[0], name=kind))
    times = times[0] * np.arange(axis.size) if is_step else times
    return scan.with_times(scan.batch_axes[best[0]], key, times)


def key_for(axis: Axis) -> str:
    """Return the BIDS key for the times along a series `axis`, such as "EchoTime"."""
    return _KINDS[_kind_of(axis) or "frame"][0]


def _kind_of(axis: Axis) -> str | None:
    """Return the key of `_KINDS` that fits an `axis`'s name and role, or None if none does."""
    if is_contrast(axis.name):
        return "inversion" if axis.name.lower().startswith(("inv", "ti")) else "echo"
    return "frame" if axis.role == "series" else None
