"""Measuring ROIs in a reconstruction, beside the unbiased means that SENSE gives."""

from collections.abc import Callable

import numpy as np

from ..core.algebra import MEDIAN_SQUARE
from ..core.runtime import portion
from ..core.types import PLANE, Array
from ..denoising.phases import phase_of_planes, signal_phase
from ..regions.rows import Rows
from ..regions.table import Measurement, describe_labels
from .linear import errors_in, has_enough_coils
from .plan import Plan
from .scan import Scan

# The share of an ROI's own contrast that SENSE must keep, for its mean to count as unbiased.
_UNFOLDED = 0.9
# A pixel's own phase is only trusted this much further above the noise than a denoised one's.
_NOISIER = 3


def measurement_of(
    rows: Rows, image: Array, scan: Scan, plan: Plan, unfold: Callable[[], tuple[Array, Array]]
) -> Measurement:
    """The mean magnitudes of a complex `image`, and the means and errors that SENSE's `plan` gives.

    `unfold` is slow. It gives an image on the grid with little noise, and the SENSE image.
    """
    unknown, notes = np.full(len(rows), np.nan), rows.rois.notes
    values = {"raw": unknown, "standard_error": unknown, "denoised": rows.means_in(np.abs(image))}
    if not has_enough_coils(scan):
        coils = "One coil" if scan.coils == 1 else f"{scan.coils} coils"
        note = f"{coils} cannot unfold this scan, so it has no raw means and no standard errors."
        return Measurement(rows, values, (note, *notes))
    with portion(0.25, "Measuring"):
        guide, raw = unfold()
    phase = phase_of(scan.finish(guide).reshape(raw.shape))
    with portion(0.75, "Measuring"):
        errors, kept = errors_in(rows, phase, plan, scan, guide)
    is_unfolded = kept >= _UNFOLDED
    values["raw"] = np.where(is_unfolded, rows.means_in((raw * phase.conj()).real), np.nan)
    values["standard_error"] = np.where(is_unfolded, errors, np.nan)
    if len(folded := rows.rois.labels[np.unique(rows.owners[~is_unfolded])]):
        notes = (
            f"The coils cannot unfold {describe_labels(folded)}, because of wide gaps in k-space "
            "or an empty slice. There are no raw means or standard errors there, though a larger "
            "region may have them.",
            *notes,
        )
    return Measurement(rows, values, notes)


def phase_of(image: Array) -> Array:
    """The body's, as unit numbers. Where a pixel is weak, it is that of the pixels around it."""
    across = np.abs((image * phase_of_planes(image).conj()).imag)
    deviation = np.median(across, axis=PLANE, keepdims=True) / MEDIAN_SQUARE**0.5
    return signal_phase(image, image, np.broadcast_to(_NOISIER * deviation, image.shape))
