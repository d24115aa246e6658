"""Measuring ROIs in a reconstruction, beside the unbiased means that SENSE gives."""

from collections.abc import Callable

import numpy as np

from ..core.algebra import MEDIAN_SQUARE
from ..core.runtime import portion
from ..core.types import PLANE, Array
from ..denoising.phases import phase_of_planes, signal_phase
from ..regions.rows import Rows
from ..regions.table import Measurement, describe_labels
from .linear import has_enough_coils, standard_errors_in
from .plan import Plan
from .scan import Scan

# SENSE must keep this share of an ROI's contrast, for its mean to count as unbiased.
_MIN_CONTRAST_KEPT = 0.9
# To have its phase trusted, a pixel must be this many times further above the noise than a pixel of
# a denoised image must be.
_PHASE_NOISE_FACTOR = 3


def measurement_of(
    rows: Rows, image: Array, scan: Scan, plan: Plan, unfold: Callable[[], tuple[Array, Array]]
) -> Measurement:
    """Measure the ROIs' `rows` in a complex `image` of the `scan`, and in its SENSE image.

    The column "denoised" is the mean magnitude of `image`. "raw" and "standard_error" come from the
    SENSE `plan`, and are NaN where the coils cannot unfold an ROI. `unfold` is slow, and is only
    called if there are enough coils. It returns a low-noise image (*batch, *grid), and the SENSE
    image with the shape of `image`.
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
        errors, kept = standard_errors_in(rows, phase, plan, scan, guide)
    is_unfolded = kept >= _MIN_CONTRAST_KEPT
    values["raw"] = np.where(is_unfolded, rows.means_in((raw * phase.conj()).real), np.nan)
    values["standard_error"] = np.where(is_unfolded, errors, np.nan)
    if len(folded := rows.rois.labels[np.unique(rows.roi_indices[~is_unfolded])]):
        notes = (
            f"The coils cannot unfold {describe_labels(folded)}, because of wide gaps in k-space "
            "or an empty slice. There are no raw means or standard errors there, though a larger "
            "region may have them.",
            *notes,
        )
    return Measurement(rows, values, notes)


def phase_of(image: Array) -> Array:
    """Estimate the body's phase in an `image` (..., y, x), as complex numbers of magnitude 1.

    A pixel that is weak against the noise gets the phase of the pixels around it.
    """
    quadrature = np.abs((image * phase_of_planes(image).conj()).imag)
    sigma = np.median(quadrature, axis=PLANE, keepdims=True) / MEDIAN_SQUARE**0.5
    return signal_phase(image, image, np.broadcast_to(_PHASE_NOISE_FACTOR * sigma, image.shape))
