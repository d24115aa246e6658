"""From the sums over ROIs to their means and errors, and whether denoising has changed them."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
from scipy import special

from ..core.types import Array
from ..motion.motion import Motion
from ..noise.estimate import Noise
from ..noise.temporal_correlation import persistence
from ..regions.rows import Rows
from ..regions.table import Measurement, describe_labels

# The chance that noise alone sets off the warning, for a whole table.
_FALSE_ALARMS = 0.01
# In standard errors of one frame. A long recording shows smaller departures, which hardly matter.
_NEGLIGIBLE = 0.25
# A share of the mean that single precision may lose.
_ROUNDING = 1e-6
# In standard errors: a magnitude's floor that is worth a note.
_NOTED_FLOOR = 0.5
_RELIT = (
    "The specimen moves through uneven light, such as vignetting. The means are corrected to the "
    "light that each region has at rest."
)


def measurement_of(
    rows: Rows, sums: Mapping[str, Array], noise: Noise, motion: Motion | None
) -> Measurement:
    """From the `sums_in` its rows. With a `motion`, it says which frames are reliable."""
    rois = rows.rois
    seen = np.where(sums["seen"] > 0, sums["seen"], np.nan)
    # A mean must not jump when a bright or a dim part of its ROI leaves the view.
    offset = sums["usual"] / np.maximum(sums["known"], 1) - sums["usual_seen"] / seen
    raw, denoised, expected = (sums[n] / seen + offset for n in ("raw", "denoised", "expected"))
    changing, lasting, photon = (sums[name] / seen**2 for name in ("changing", "lasting", "gain"))
    error = np.sqrt(changing + lasting)

    def labels(where: Array) -> str:
        roi_indices = np.unique(rows.roi_indices[where])
        found = rois.labels[roi_indices[roi_indices < len(rois.labels) - rois.rings]]
        return describe_labels(found) if len(found) else ""

    lags = max((profile.lags for profile in noise.profiles), key=len)
    difference = np.where(np.isclose(raw, expected, _ROUNDING, 0), 0, raw - expected)
    parts, departs = (
        np.nan_to_num([difference, changing, lasting, photon]),
        np.zeros(len(rows), bool),
    )
    limit = -special.ndtri(_FALSE_ALARMS / 4 / max(int(np.count_nonzero(parts[1])), 1))
    for at in rows.traces():
        departs[at] = _departs(lags, limit, *parts[:, at])[:, None]
    changed = labels(departs)
    hidden, dim = (
        labels(sums["seen"] < sums["pixels"]),
        labels(expected - denoised > _NOTED_FLOOR * error),
    )
    kept = any(
        not own.reason and own.kind in ("grain", "stripes", "ripple") for own in noise.findings
    )
    warning = (
        f"For {changed}, the denoised mean departs from the raw one by more than noise "
        "explains. Use the raw values there."
    ) * bool(changed)
    notes: tuple[str, ...] = (
        warning,
        *rois.notes,
        *([_RELIT] if sums["relit"].any() else []),
        f"Some pixels of {hidden} are missing, are padding or move out of view. Each mean "
        "is of the pixels that are there, corrected for any that other frames show." * bool(hidden),
        f"The raw mean of {dim} includes the noise floor of the magnitudes, which the "
        "denoised one does not." * bool(dim),
        "The data do not tell whether the texture or pattern that was kept is noise, so the "
        "standard errors are in doubt." * kept,
    )
    values = {"raw": raw, "standard_error": error, "denoised": denoised}
    no_shot_noise = raw - changing / np.where(photon > 0, photon, np.nan)
    found = Measurement(
        rows,
        values,
        tuple(filter(None, notes)),
        warning,
        darkest=sums["darkest"] / seen,
        offset=np.nan_to_num(no_shot_noise),
    )
    return with_reliable(found, motion)


def with_reliable(found: Measurement, motion: Motion | None) -> Measurement:
    """With a column that says which rows' frames the `motion` placed, and its notes."""
    if motion is None:
        return found
    rows = found.rows
    reliable = motion.on_image(motion.reliable)
    others = tuple(axis for axis in range(reliable.ndim) if axis not in rows.places)
    reliable = np.asarray(reliable.all(axis=others, keepdims=True))
    column = reliable[*(rows.places.get(a, 0) % n for a, n in enumerate(reliable.shape))]
    values = {**found.values, "reliable": np.asarray(column)}
    return replace(found, values=values, notes=(*found.notes, *motion.notes))


def _departs(
    lags: tuple[float, ...],
    limit: float,
    difference: Array,
    changing: Array,
    lasting: Array,
    photon: Array,
) -> Array:
    """Which traces (..., frames) are `limit` errors from zero, in one frame or any run of them."""
    frames, found = difference.shape[-1], np.zeros(difference.shape[:-1], bool)
    totals = np.cumsum([difference, changing, np.sqrt(lasting), np.sqrt(changing)], axis=-1)
    totals = np.concatenate([0 * totals[..., :1], totals], axis=-1)
    for width in {*(2**power for power in range(frames.bit_length())), frames}:
        size, variance, shared, errors = np.abs(totals[..., width:] - totals[..., :-width])
        # Bernstein's term: a count of few photons has a longer tail than its variance tells.
        variance = variance + photon.max(axis=-1, keepdims=True) * size / 3
        variance = variance * persistence(lags, min(width, 64)) + shared**2
        clear = size > np.maximum(limit * np.sqrt(variance), _NEGLIGIBLE * errors)
        found |= (clear & (errors > 0)).any(axis=-1)
    return found
