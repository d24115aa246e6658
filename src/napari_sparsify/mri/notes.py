"""Whether a reconstruction has failed, and the sentences on what was found in its scan."""

import numpy as np

from ..core.algebra import root_mean_square
from ..core.slices import sample_indices
from ..core.types import Array
from .calibration import aliased_copies
from .jolts import jolt_error
from .linear import has_enough_coils
from .plan import Plan, Solved
from .scan import Scan
from .spokes import is_curved

# Above this misfit of a solution, its image is visibly wrong. Sound images reach 0.1.
_MAX_MISFIT = 0.12
# The same limit for the RMS error that a jolt leaves, as a share of the signal.
_MAX_JOLT_ERROR = 0.03
# At most this many images are checked for a jolt.
_CHECKED_IMAGES = 64
# An echo is asymmetric if the gaps at the readout's two ends differ by more samples than this.
_MAX_ASYMMETRY = 2


def failure_of(scan: Scan, plan: Plan, solved: Solved, *, is_linear: bool) -> str:
    """Return a clause on why the image is not to be trusted, or "" if the samples show no reason.

    `is_linear` says that the `scan` was `solved` by SENSE.
    """
    if is_linear and not has_enough_coils(scan):
        return "SENSE needs at least as many coils as the acceleration"
    if scan.trajectory is None and (copies := _most_copies(scan, plan)) > scan.coils:
        return (
            "regular undersampling folds the image into more copies than there are coils to tell "
            f"apart, {copies} for {scan.coils}"
        )
    if solved.misfit > _MAX_MISFIT:
        causes = "the coil maps" if scan.trajectory is None else "the trajectory and its units"
        return (
            f"it misses the samples by {solved.misfit:.0%} of the signal, beyond their noise. "
            f"Check {causes}, and whether the body moved or the acceleration is too high"
        )
    if scan.trajectory is None and (share := _jolted_share(solved.image, scan)) > _MAX_JOLT_ERROR:
        return (
            "some lines of k-space disagree with the others, as when the body moves during the "
            f"scan. That leaves an error of about {share:.0%} of the signal"
        )
    return ""


def _jolted_share(image: Array, scan: Scan) -> float:
    """Return the RMS `jolt_error` over the RMS signal, in the worst of a sample of the images."""
    images = [image[index] for index in sample_indices(scan.batch_shape, _CHECKED_IMAGES)]
    # A slice at the edge of the body has too little signal to be judged by.
    least = max(map(root_mean_square, images)) / 3 or 1.0
    return max(root_mean_square(jolt_error(a)) / max(root_mean_square(a), least) for a in images)


def _most_copies(scan: Scan, plan: Plan) -> int:
    """Return the most aliased copies that any mask folds an image into.

    Frames that are solved jointly pool their masks. It is 1 if no mask is a lattice.
    """
    masks = scan.mask[(None,) * (len(scan.axes) - scan.mask.ndim)]
    masks = np.max(masks, axis=tuple(map(scan.axes.index, plan.series)))
    distinct = {mask.tobytes(): mask for mask in masks.reshape(-1, *scan.encoded_shape)}
    return max(map(aliased_copies, distinct.values()))


def notes_on(scan: Scan, plan: Plan, solved: Solved, failure: str) -> tuple[str, ...]:
    """Return the notes on a reconstruction. The first gives the `failure`, unless that is ""."""
    notes = [f"The reconstruction failed: {failure}. Do not measure from it."] if failure else []
    notes += scan.notes
    if solved.spikes:
        notes.append(f"Samples that were left out as spikes: {solved.spikes}.")
    encoded = tuple(range(-len(scan.encoded_shape), 0))
    empty = ~np.broadcast_to(scan.mask.any(axis=encoded), scan.data.shape[: encoded[0]])
    if count := int(empty.sum()) // scan.coils:
        notes.append(f"No samples in {count} of the slices or frames, which are left empty.")
    if noisy := ", ".join(map(str, plan.receiver.noisy_coils)):
        notes.append(f"Coil {noisy} had far more noise than the others, and counted for less.")
    if solved.folded and not failure:
        notes.append(
            "One set of coil maps did not explain the scan, as where the body folds over. "
            "There the magnitude holds both layers, and the phase is that of the first."
        )
    if is_curved(scan):
        notes.append(
            "Spiral readouts are not corrected for off-resonance. Where the field is off by over "
            "a quarter of a cycle in one readout, the image is blurred."
        )
    read = np.max(scan.mask.reshape(-1, scan.mask.shape[-1]), axis=0)
    is_asymmetric = abs(int(read.argmax()) - int(read[::-1].argmax())) > _MAX_ASYMMETRY
    if is_asymmetric and solved.in_slabs:
        notes.append(
            "The missing part of the asymmetric echo was zero-filled, since the volume is "
            "solved in slabs. That blurs it a little along x."
        )
    return tuple(notes)
