"""The baseline F₀ for ΔF/F, which may follow bleaching, and the error that it adds."""

import numpy as np
from scipy import ndimage

from ..core.errors import InputError, InputTypeError
from ..core.types import Array
from .rois import Rois

# An automatic baseline is fitted to the "quiet" frames: this share, whose neighbours are dimmest.
_QUIET_SHARE = 0.3
_NEIGHBOUR_KERNEL = (1, 1, 1, 0, 1, 1, 1)
# The neighbours' mean stands for a frame only to within this many of the frame's standard errors.
_MAX_Z_SCORE = 5.0
# Bleaching is a sum of exponentials with these rates, in units of 1 / the trace's duration.
_DECAY_RATES = (0.0, 1.0, 4.0, 16.0)
# The frames needed for each exponential, and for each stretch in which quiet frames are chosen.
_FRAMES_PER_TERM = 12
_MOST_STRETCHES = 8
# With bleaching, the quiet frames are chosen and fitted this many more times.
_BLEACHING_ROUNDS = 3


def check_dff(dff: object, rois: Rois, bleaching: object = False) -> None:
    """Raise an error if `measure` cannot apply this `dff` and `bleaching` to these ROIs.

    It is quick, so that it can come before any long work.
    """
    if not isinstance(dff, bool | np.bool_ | slice):
        raise InputTypeError(f"dff must be True or the baseline's frames as a slice, not {dff!r}.")
    if not isinstance(bleaching, bool | np.bool_):
        raise InputTypeError(f"bleaching must be True or False, not {bleaching!r}.")
    if dff and rois.series is None:
        raise InputError("ΔF/F needs a series of frames, and this image has none.")
    if isinstance(dff, slice) and not range(frames := rois.axes[rois.series or 0].size)[dff]:
        raise InputError(f"The baseline {dff} holds none of the {frames} frames.")
    if bleaching and (isinstance(dff, slice) or not dff):
        raise InputError(
            "Following bleaching needs dff=True, which finds quiet frames all along each trace."
        )


def baseline_of(
    traces: Array, variance: Array, times: Array, allowed: Array, *, is_given: bool, bleaching: bool
) -> tuple[Array, Array]:
    """Return the baseline F₀ of each trace F, and the variance of ΔF/F multiplied by F₀².

    All arrays are (traces, frames). `variance` is that of each value of the `traces`, `times` are
    the values' frame numbers, and `allowed` is True where a value may be part of the baseline. If
    `is_given`, all allowed values are used, and otherwise the quiet ones among them.

    F₀ is constant in time, or with `bleaching` a sum of exponentials. It is NaN where it is not
    above 0. The variance that is returned includes the error of F₀.
    """
    allowed, frames = allowed & np.isfinite(traces), traces.shape[1]
    n_terms = int(np.clip(frames // _FRAMES_PER_TERM, 2, len(_DECAY_RATES))) if bleaching else 1
    stretches = int(np.clip(frames // _FRAMES_PER_TERM, 2, _MOST_STRETCHES)) if bleaching else 1
    elapsed = (times - times[:, :1]) / np.maximum(np.ptp(times, axis=1, keepdims=True), 1)
    # (traces, frames, terms). The first term is constant.
    basis = np.exp(-np.multiply.outer(elapsed, _DECAY_RATES[:n_terms]))
    values, quiet = np.nan_to_num(traces), allowed

    def gram(weights: Array) -> Array:
        """Return BᵀWB (traces, terms, terms) for the basis B and `weights` (traces, frames)."""
        return np.asarray((basis.mT * weights[:, None]) @ basis)

    # Least squares over the quiet frames. The first fit takes all allowed frames as quiet.
    for rounds_left in reversed(range(1 if is_given else 2 + _BLEACHING_ROUNDS * bleaching)):
        # The fit at frame i is the sum over quiet frames j of (dual_basis[i] · basis[j]) values[j].
        dual_basis = basis @ np.linalg.pinv(gram(quiet), hermitian=True, rtol=1e-12)
        level = np.vecdot(dual_basis, (values * quiet)[:, None] @ basis)
        if rounds_left:
            quiet = _quiet_frames(values - level, np.sqrt(variance), allowed, stretches)
    level = np.where(level > 0, level, np.nan)
    level_variance = np.vecdot(dual_basis @ gram(quiet * np.nan_to_num(variance)), dual_basis)
    ratios = traces / level
    # A quiet frame is part of its baseline, with this weight, so their errors are correlated.
    leverage = quiet * np.vecdot(dual_basis, basis)
    return level, np.maximum(variance * (1 - 2 * ratios * leverage) + ratios**2 * level_variance, 0)


def _quiet_frames(changes: Array, errors: Array, allowed: Array, stretches: int) -> Array:
    """Return a mask (traces, frames) of the dimmest allowed frames in each of the `stretches`.

    `changes` are the traces less their baseline so far, and `errors` their standard errors. The
    frames are cut into that many equal `stretches`, each of which gives its `_QUIET_SHARE`.
    """
    # Frames are ranked by their neighbours, or else the baseline would be the dips of the noise.
    sums, counts = (
        ndimage.correlate1d(series * 1.0, _NEIGHBOUR_KERNEL, mode="constant")
        for series in (changes * allowed, allowed)
    )
    leeway = _MAX_Z_SCORE * np.nan_to_num(errors, nan=np.inf, posinf=np.inf)
    around = np.clip(sums / np.maximum(counts, 1), changes - leeway, changes + leeway)
    around = np.where(allowed, around, np.inf)
    return np.hstack(
        [
            part.argsort().argsort() < _QUIET_SHARE * np.isfinite(part).sum(-1, keepdims=True)
            for part in np.array_split(around, stretches, axis=1)
        ]
    )
