"""What lies under each ROI and is not its own: a number, another ROI's mean, or a ring's."""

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

# In pixels: how far a ring stays from every ROI, and its least width.
_GAP, _LEAST_WIDTH = 2, 3


def measured(measure: Callable[[Rois], Measurement], rois: Rois, given: Background) -> Measurement:
    """``measure(rois)``, with each row's background as `Denoised.measure` describes it."""
    if given is None:
        return measure(rois)
    if _is_ring(given):
        return _with_rings(measure(_ringed(rois)), rois)
    if (owner := label_named(given, rois)) is not None:
        return _with_label(measure(rois), owner, is_in_doubt=not isinstance(given, str))
    found = measure(rois)
    level = np.full(len(found.rows), float(given))
    return replace(found, background={"raw": level, "standard_error": 0 * level, "denoised": level})


def label_named(given: Background, rois: Rois) -> int | None:
    """The ROI that a background names, if any. One that is nothing of use is refused."""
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


def _with_label(found: Measurement, owner: int, *, is_in_doubt: bool) -> Measurement:
    rows, label = found.rows, found.rois.labels[owner]
    under = _values_at(found, rows.find(owner, dict(rows.places)))
    is_brighter = np.any(under["denoised"] > found.values["denoised"], where=rows.owners != owner)
    found = replace(found, background=under)
    note = f"The background is the mean of label {label}."
    if not is_in_doubt:
        return found.noting(note)
    note += f" For the number {label}, pass background={label}.0."
    return found.noting(note, warns=bool(is_brighter))


def _with_rings(both: Measurement, rois: Rois) -> Measurement:
    rows = Rows.of(rois)
    inside, around = (
        both.rows.find(rows.owners + n, dict(rows.places)) for n in (0, len(rois.labels))
    )
    under = _values_at(both, around)
    found = replace(both.part(rows, inside), background=under)
    if len(bare := rois.labels[np.unique(rows.owners[around < 0])]):
        return found.noting(
            f"Other regions leave no room for a ring around {describe_labels(bare)}."
        )
    return found


def _values_at(found: Measurement, rows: Array) -> dict[str, Array]:
    return {name: np.where(rows < 0, np.nan, found.values[name][rows]) for name in VALUES}


def _ringed(rois: Rois) -> Rois:
    """With a ring in the plane around each ROI, about as wide as its radius, after all of them."""
    plane = sorted(rois.axes.plane)
    axes = [axis for axis in rois.places if axis not in plane] + plane
    places = np.array([rois.places[axis] for axis in axes])
    taken = np.zeros([rois.axes[axis].size for axis in axes], bool)
    taken[*places] = True
    taken = ndimage.maximum_filter(taken, 2 * _GAP + 1, axes=(-2, -1))
    # An ROI has a ring in each frame and plane that it is drawn on.
    parts = np.unique(np.vstack([rois.owners, places[:-2]]), axis=1, return_inverse=True)[1]
    owners, rings = [rois.owners], [places]
    for (pixels,) in ndimage.value_indices(parts.ravel()).values():
        where, inside = places[:-2, pixels[0]], places[-2:, pixels]
        reach = _GAP + max(math.ceil(math.sqrt(len(pixels) / math.pi)), _LEAST_WIDTH)
        corner = np.maximum(inside.min(axis=1, keepdims=True) - reach, 0)
        near = taken[*where, *map(slice, corner[:, 0], inside.max(axis=1) + reach + 1)]
        outside = np.ones(near.shape, bool)
        outside[*(inside - corner)] = False
        ring = np.nonzero((ndimage.distance_transform_edt(outside) <= reach) & ~near) + corner
        rings.append(np.vstack([where[:, None].repeat(ring.shape[1], axis=1), ring]))
        owners.append(np.full(ring.shape[1], rois.owners[pixels[0]] + len(rois.labels)))
    return replace(
        rois,
        labels=np.tile(rois.labels, 2),
        owners=np.concatenate(owners),
        places=dict(zip(axes, np.hstack(rings), strict=True)),
        drawn_on=None if rois.drawn_on is None else np.tile(rois.drawn_on, 2),
        rings=len(rois.labels),
    )
