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
# Departures under this many standard errors of one frame are ignored. A long recording would
# detect smaller ones, but they hardly matter.
_NEGLIGIBLE = 0.25
# The relative error that single precision may leave in a mean.
_ROUNDING = 1e-6
# A magnitude's noise floor gets a note if it is above this many standard errors.
_NOTED_FLOOR = 0.5
_LIGHTING_NOTE = (
    "The specimen moves through uneven light, such as vignetting. The means are corrected to the "
    "light at each region's registered place."
)


def measurement_of(
    rows: Rows, sums: Mapping[str, Array], noise: Noise, motion: Motion | None
) -> Measurement:
    """Turn the `sums` that `sums_in` gave for these `rows` into means, errors and notes.

    It warns of ROIs whose denoised mean departs from the raw one by more than the `noise` explains.
    With a `motion`, it adds the column "reliable".

    Each of the `sums` is (rows,), and their names are explained at `roi_pixels.SUMS` and
    `SUMS_OVER_TIME`. A row whose ROI has no pixel in view gets NaN.
    """
    rois = rows.rois
    seen = np.where(sums["seen"] > 0, sums["seen"], np.nan)
    # A mean must not jump when a bright or a dim part of its ROI leaves the view.
    offset = sums["time_mean"] / np.maximum(sums["ever_seen"], 1) - sums["time_mean_seen"] / seen
    raw, denoised, expected = (sums[n] / seen + offset for n in ("raw", "denoised", "expected"))
    # The variances of each mean, and what one photon adds to it.
    changing, fixed, photon = (sums[name] / seen**2 for name in ("changing", "fixed", "gain"))
    error = np.sqrt(changing + fixed)

    def labels(where: Array) -> str:
        """Name the ROIs of the rows in this mask, without background rings; "" if none."""
        roi_indices = np.unique(rows.roi_indices[where])
        chosen = rois.labels[roi_indices[roi_indices < len(rois.labels) - rois.rings]]
        return describe_labels(chosen) if len(chosen) else ""

    lags = max((profile.lags for profile in noise.profiles), key=len)
    difference = np.where(np.isclose(raw, expected, _ROUNDING, 0), 0, raw - expected)
    parts = np.nan_to_num([difference, changing, fixed, photon])
    departs = np.zeros(len(rows), bool)
    # The chance is shared among the rows, the two signs, and a factor of 2 for the spans.
    z_limit = -special.ndtri(_FALSE_ALARMS / 4 / max(int(np.count_nonzero(parts[1])), 1))
    for at in rows.traces():
        departs[at] = _departs(lags, z_limit, *parts[:, at])[:, None]

    warning = ""
    if changed := labels(departs):
        warning = (
            f"For {changed}, the denoised mean departs from the raw one by more than noise "
            "explains. Use the raw values there."
        )
    notes = [warning, *rois.notes]
    if sums["relit"].any():
        notes.append(_LIGHTING_NOTE)
    if hidden := labels(sums["seen"] < sums["pixels"]):
        notes.append(
            f"Some pixels of {hidden} are missing, are padding or move out of view. Each mean "
            "is of the pixels that are there, corrected for any that other frames show."
        )
    if dim := labels(expected - denoised > _NOTED_FLOOR * error):
        notes.append(
            f"The raw mean of {dim} includes the noise floor of the magnitudes, which the "
            "denoised one does not."
        )
    kept = {finding.kind for finding in noise.findings if not finding.reason}
    if kept & {"grain", "stripes", "ripple"}:
        notes.append(
            "The data do not tell whether the texture or pattern that was kept is noise, so the "
            "standard errors are in doubt."
        )

    values = {"raw": raw, "standard_error": error, "denoised": denoised}
    # This is the intensity at which the shot noise's variance would fall to zero.
    no_shot_noise = raw - changing / np.where(photon > 0, photon, np.nan)
    measurement = Measurement(
        rows,
        values,
        tuple(filter(None, notes)),
        warning,
        darkest=sums["darkest"] / seen,
        offset=np.nan_to_num(no_shot_noise),
    )
    return with_reliable(measurement, motion)


def with_reliable(measurement: Measurement, motion: Motion | None) -> Measurement:
    """Add the `motion`'s notes, and a column that says whether each row's frame was registered.

    With no motion, the measurement is returned as it is.

    The column is "reliable". A row that pools slices which move separately is True only if all of
    them were registered.
    """
    if motion is None:
        return measurement
    rows = measurement.rows
    reliable = motion.on_image(motion.reliable)
    others = tuple(axis for axis in range(reliable.ndim) if axis not in rows.places)
    reliable = np.asarray(reliable.all(axis=others, keepdims=True))
    column = reliable[*(rows.places.get(a, 0) % n for a, n in enumerate(reliable.shape))]
    values = {**measurement.values, "reliable": np.asarray(column)}
    return replace(measurement, values=values, notes=(*measurement.notes, *motion.notes))


def _departs(
    lags: tuple[float, ...],
    z_limit: float,
    difference: Array,
    changing: Array,
    fixed: Array,
    photon: Array,
) -> Array:
    """Return a mask (traces,) of the traces whose `difference` is more than noise explains.

    That is where its sum over some span of 1, 2, 4, … or all frames exceeds `z_limit` standard
    errors, and is not `_NEGLIGIBLE`. The arrays are (traces, frames): raw minus denoised means,
    their variance from `changing` noise and from the `fixed` pattern, and what one `photon` adds to
    a mean. `lags` is the noise's correlation between frames that are 1, 2, … apart.
    """
    frames = difference.shape[-1]
    departs = np.zeros(difference.shape[:-1], bool)
    totals = np.cumsum([difference, changing, np.sqrt(fixed), np.sqrt(changing)], axis=-1)
    totals = np.concatenate([0 * totals[..., :1], totals], axis=-1)
    for width in {*(2**power for power in range(frames.bit_length())), frames}:
        size, variance, fixed_error, errors = np.abs(totals[..., width:] - totals[..., :-width])
        # Bernstein's term: a count of few photons has a longer tail than its variance tells.
        variance = variance + photon.max(axis=-1, keepdims=True) * size / 3
        variance = variance * persistence(lags, min(width, 64)) + fixed_error**2
        significant = size > np.maximum(z_limit * np.sqrt(variance), _NEGLIGIBLE * errors)
        departs |= (significant & (errors > 0)).any(axis=-1)
    return departs
