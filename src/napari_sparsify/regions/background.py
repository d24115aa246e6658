"""The background under each ROI: a given number, another ROI's mean, or a surrounding ring's."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace
from numbers import Integral, Real
from typing import TypeAlias

import numpy as np
from scipy import ndimage

from ..core.errors import InputError, InputTypeError
from ..core.types import Array
from .rois import Rois
from .rows import Rows
from .table import VALUES, Measurement, describe_labels

Background: TypeAlias = float | str | None

# The distance in pixels that a ring keeps from every ROI.
_RING_GAP = 2
# The least width of a ring, in pixels.
_MIN_RING_WIDTH = 3


def measure_with_background(
    measure: Callable[[Rois], Measurement], rois: Rois, given: Background
) -> Measurement:
    """Return ``measure(rois)`` with the `background` of each of its rows filled in.

    `given` is the `background` of `Denoised.measure`: None, a number, a label or "ring". For
    "ring", `measure` is called once, on the ROIs together with their rings.
    """
    if given is None:
        return measure(rois)
    if _is_ring(given):
        return _with_rings(measure(_ringed(rois)), rois)
    if (owner := label_named(given, rois)) is not None:
        return _with_label(measure(rois), owner, is_ambiguous=not isinstance(given, str))
    measurement = measure(rois)
    level = np.full(len(measurement.rows), float(given))
    return replace(
        measurement, background={"raw": level, "standard_error": 0 * level, "denoised": level}
    )


def label_named(given: Background, rois: Rois) -> int | None:
    """Return the index in `rois.labels` of the ROI that the background `given` names, or None.

    A string names an ROI by its name or as in "label 3", and an integer does so if there is such a
    label. A value that is no valid background raises an error.
    """
    if given is None or _is_ring(given):
        return None
    if isinstance(given, str):
        for names in (rois.names, [f"label {label}" for label in rois.labels]):
            if given in names:
                return names.index(given)
        raise InputError(
            f"background={given!r} names no region. Give 'ring', a number, or a region as in "
            f"'label {rois.labels[-1]}'."
        )
    if isinstance(given, bool) or not isinstance(given, Real) or not math.isfinite(given):
        raise InputTypeError(f"background must be a number, a label or 'ring', not {given!r}.")
    is_label = isinstance(given, Integral) and given in rois.labels
    return rois.labels.tolist().index(given) if is_label else None


def _is_ring(given: Background) -> bool:
    return isinstance(given, str) and given.lower() == "ring"


def _with_label(measurement: Measurement, owner: int, *, is_ambiguous: bool) -> Measurement:
    """Take the background from the ROI with index `owner`, and say so in a note.

    `is_ambiguous` means that the user gave an integer, and may have meant it as a value. The note
    is then a warning if that ROI is anywhere brighter than another.
    """
    rows, label = measurement.rows, measurement.rois.labels[owner]
    background = _values_at(measurement, rows.find(owner, dict(rows.places)))
    is_brighter = np.any(
        background["denoised"] > measurement.values["denoised"], where=rows.roi_indices != owner
    )
    measurement = replace(measurement, background=background)
    note = f"The background is the mean of label {label}."
    if not is_ambiguous:
        return measurement.noting(note)
    note += f" For the number {label}, pass background={label}.0."
    return measurement.noting(note, warns=bool(is_brighter))


def _with_rings(both: Measurement, rois: Rois) -> Measurement:
    """Reduce a measurement of `rois` and their rings to the ROIs, with the rings as background.

    `both` was measured on ``_ringed(rois)``. An ROI with no room for a ring gets NaN and a note.
    """
    rows = Rows.of(rois)
    inside, around = (
        both.rows.find(rows.roi_indices + n, dict(rows.places)) for n in (0, len(rois.labels))
    )
    background = _values_at(both, around)
    measurement = replace(both.part(rows, inside), background=background)
    if len(ringless := rois.labels[np.unique(rows.roi_indices[around < 0])]):
        return measurement.noting(
            f"Other regions leave no room for a ring around {describe_labels(ringless)}."
        )
    return measurement


def _values_at(measurement: Measurement, rows: Array) -> dict[str, Array]:
    """Return the `VALUES` in these `rows`, with NaN where a row's index is -1."""
    return {name: np.where(rows < 0, np.nan, measurement.values[name][rows]) for name in VALUES}


def _ringed(rois: Rois) -> Rois:
    """Return the ROIs followed by a ring for each, in the plane and about one radius wide.

    The ring of ROI n has the index ``n + len(rois.labels)``, and the same label. Rings keep
    `_RING_GAP` from every ROI and may overlap each other. A ring may have no pixels.
    """
    plane = sorted(rois.axes.plane)
    axes = [axis for axis in rois.places if axis not in plane] + plane
    places = np.array([rois.places[axis] for axis in axes])
    taken = np.zeros([rois.axes[axis].size for axis in axes], bool)
    taken[*places] = True
    taken = ndimage.maximum_filter(taken, 2 * _RING_GAP + 1, axes=(-2, -1))
    # An ROI gets a ring in each frame and plane that it is drawn on.
    parts = np.unique(np.vstack([rois.roi_indices, places[:-2]]), axis=1, return_inverse=True)[1]
    roi_indices, rings = [rois.roi_indices], [places]
    for (pixels,) in ndimage.value_indices(parts.ravel()).values():
        where, inside = places[:-2, pixels[0]], places[-2:, pixels]
        reach = _RING_GAP + max(math.ceil(math.sqrt(len(pixels) / math.pi)), _MIN_RING_WIDTH)
        corner = np.maximum(inside.min(axis=1, keepdims=True) - reach, 0)
        near = taken[*where, *map(slice, corner[:, 0], inside.max(axis=1) + reach + 1)]
        outside = np.ones(near.shape, bool)
        outside[*(inside - corner)] = False
        ring = np.nonzero((ndimage.distance_transform_edt(outside) <= reach) & ~near) + corner
        rings.append(np.vstack([where[:, None].repeat(ring.shape[1], axis=1), ring]))
        roi_indices.append(np.full(ring.shape[1], rois.roi_indices[pixels[0]] + len(rois.labels)))
    return replace(
        rois,
        labels=np.tile(rois.labels, 2),
        roi_indices=np.concatenate(roi_indices),
        places=dict(zip(axes, np.hstack(rings), strict=True)),
        drawn_on=None if rois.drawn_on is None else np.tile(rois.drawn_on, 2),
        rings=len(rois.labels),
    )
