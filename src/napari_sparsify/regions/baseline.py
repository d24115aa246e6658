"""ΔF/F of traces: their baseline, which may follow bleaching, and the error that it adds."""

import numpy as np
from scipy import ndimage

from ..core.errors import InputError, InputTypeError
from ..core.types import Array
from .rois import Rois

# With no baseline given, it is this share of the frames: those whose neighbours are dimmest.
_QUIET_SHARE = 0.3
_NEIGHBOURS = (1, 1, 1, 0, 1, 1, 1)
# In standard errors: a frame that is further from its neighbours counts by itself.
_ERRORS = 5.0
# Bleaching is a sum of exponentials that fall by e so many times over the trace.
_DECAYS = (0.0, 1.0, 4.0, 16.0)
# For each of those, and for each stretch of the trace that gives its own quiet frames.
_FRAMES_EACH = 12
_MOST_STRETCHES = 8
_ROUNDS = 3


def check_dff(dff: object, rois: Rois, bleaching: object = False) -> None:
    """Refuse what `measure` cannot take, before any work is done."""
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
    """F₀ for traces (traces, frames), and the variance of F - F₀·(F / F₀), which ΔF/F's comes from.

    `variance` and `times` are those of each value. If the baseline `is_given`, it is all `allowed`
    frames, and otherwise the quiet ones among them. F₀ is NaN where it is not above 0.
    """
    allowed, frames = allowed & np.isfinite(traces), traces.shape[1]
    count = int(np.clip(frames // _FRAMES_EACH, 2, len(_DECAYS))) if bleaching else 1
    stretches = int(np.clip(frames // _FRAMES_EACH, 2, _MOST_STRETCHES)) if bleaching else 1
    elapsed = (times - times[:, :1]) / np.maximum(np.ptp(times, axis=1, keepdims=True), 1)
    curves = np.exp(-np.multiply.outer(elapsed, _DECAYS[:count]))
    values, quiet = np.nan_to_num(traces), allowed

    def products(weights: Array) -> Array:
        return np.asarray((curves.mT * weights[:, None]) @ curves)

    for rounds_left in reversed(range(1 if is_given else 2 + _ROUNDS * bleaching)):
        readers = curves @ np.linalg.pinv(products(quiet), hermitian=True, rtol=1e-12)
        level = np.vecdot(readers, (values * quiet)[:, None] @ curves)
        if rounds_left:
            quiet = _quiet(values - level, np.sqrt(variance), allowed, stretches)
    level = np.where(level > 0, level, np.nan)
    of_level = np.vecdot(readers @ products(quiet * np.nan_to_num(variance)), readers)
    ratios, own_share = traces / level, quiet * np.vecdot(readers, curves)
    return level, np.maximum(variance * (1 - 2 * ratios * own_share) + ratios**2 * of_level, 0)


def _quiet(changes: Array, errors: Array, allowed: Array, stretches: int) -> Array:
    # Within its noise a frame's own value has no say, or the baseline would be that noise's dips.
    sums, counts = (
        ndimage.correlate1d(own * 1.0, _NEIGHBOURS, mode="constant")
        for own in (changes * allowed, allowed)
    )
    leeway = _ERRORS * np.nan_to_num(errors, nan=np.inf, posinf=np.inf)
    around = np.clip(sums / np.maximum(counts, 1), changes - leeway, changes + leeway)
    around = np.where(allowed, around, np.inf)
    return np.hstack(
        [
            part.argsort().argsort() < _QUIET_SHARE * np.isfinite(part).sum(-1, keepdims=True)
            for part in np.array_split(around, stretches, axis=1)
        ]
    )
