"""Stripes, bands and ripple together: detecting them in a sample, and fitting them to a plane."""

from collections.abc import Sequence

import numpy as np

from ..core.slices import sample_items
from ..core.types import Array
from .bands import band_offsets, measure_bands
from .blanks import fill
from .findings import Choices, Finding
from .profile import Patterns
from .ripple import Wave, find_waves, rolls
from .stripes import LEAST_SIDE, column_offsets, cross_dark_parts, measure_stripes

_SEARCHED_PLANES = 3
# The number of frames over which ripple's phase is followed.
_RIPPLE_FRAMES = 8
# Reasons for removing a pattern, as the notes give them.
_CHANGE = "they change from frame to frame"
_CROSS = "they cross dark and bright parts unchanged"
_ROLLS = "its phase changes from frame to frame while the scene stays"


def find_patterns(
    planes: Sequence[Array], choices: Choices, clip: Array | None = None
) -> tuple[Patterns, Patterns, list[Finding]]:
    """Return the patterns that most `planes` have, those of them to remove, and their findings.

    `planes` are (rows, columns), with NaN for missing pixels. In a series they are differences
    between frames, and `clip` (frames, *axes) holds such frames, with 0 for darkness. The first
    result has all that were seen, and the second only those with evidence or that the user's
    `choices` remove. For a single image `clip` is None, and bands are not sought.
    """
    usable = [p for p in planes if min(p.shape) >= LEAST_SIDE and np.isnan(p).mean() < 0.7]
    # Each is a plane with its gaps filled, and the mask of its valid pixels.
    searched = [(fill(plane), ~np.isnan(plane)) for plane in sample_items(usable, _SEARCHED_PLANES)]
    if not searched:
        return Patterns(), Patterns(), []
    # The findings are keyed by the fields of `Patterns`.
    findings = {}
    median = (len(searched) - 1) // 2
    seen = Patterns(waves=sorted((find_waves(*pair) for pair in searched), key=len)[median])
    if seen:
        rolling = clip is not None and _all_waves_roll(clip[:_RIPPLE_FRAMES], seen)
        findings["waves"] = choices.finding("ripple", _ROLLS if rolling else "")
        searched = [(plane - fit_patterns(plane, ~valid, seen), valid) for plane, valid in searched]
    if clip is not None and (bands := _bands_in(clip, seen))[0]:
        seen += Patterns(bands=bands)
        findings["bands"] = choices.finding("stripes", _CHANGE)
        searched = [(p - fit_patterns(p, ~v, Patterns(bands=bands)), v) for p, v in searched]
    for lines, turned in (("rows", [(p.T, v.T) for p, v in searched]), ("columns", searched)):
        if size := sorted(measure_stripes(*pair) for pair in turned)[median]:
            seen += Patterns(rows=size) if lines == "rows" else Patterns(columns=size)
            if clip is None:
                crossing = sorted(cross_dark_parts(*pair) for pair in turned)[median]
                evidence = _CROSS if crossing else ""
            else:
                evidence = _CHANGE
            findings[lines] = choices.finding("stripes", evidence)
    removed = Patterns(**{name: getattr(seen, name) for name in findings if findings[name].reason})
    return seen, removed, list(findings.values())


def _fullest_plane(clip: Array) -> Array:
    """Return (frames, rows, columns) of the plane in `clip` that has the most valid pixels.

    `clip` is (frames, ..., rows, columns).
    """
    frames = clip.reshape(len(clip), -1, *clip.shape[-2:])
    return np.asarray(frames[:, np.isfinite(frames).sum(axis=(0, 2, 3)).argmax()])


def _bands_in(clip: Array, waves: Patterns) -> tuple[float, float]:
    """Return `measure_bands` of a `clip`, after subtracting the ripple in `waves`."""
    frames = _fullest_plane(clip)
    frames = frames[np.isfinite(frames).any(axis=(1, 2))]
    filled = fill(frames)
    return measure_bands(filled - fit_patterns(filled, np.isnan(frames), waves))


def _all_waves_roll(clip: Array, patterns: Patterns) -> bool:
    """True if every wave of the `patterns` shifts between frames as ripple does: see `rolls`."""
    frames = _fullest_plane(clip)
    valid = np.logical_or.reduce(np.isfinite(frames))
    return all(rolls(fill(frames), valid, wave[:2]) for wave in patterns.waves)


def fit_patterns(image: Array, missing: Array, patterns: Patterns) -> Array:
    """Fit the `patterns` to each plane of `image` (..., rows, columns), and return their sum.

    The result has the image's shape, and is what to subtract from it. The image holds no NaN:
    `missing` marks the pixels that were filled in. Planes with a side under `LEAST_SIDE` get zeros.
    `patterns` says which kinds to fit and how large they may be, in the image's units; the offsets
    and phases come from each plane.
    """
    fitted = np.zeros_like(image)
    if not patterns or min(image.shape[-2:]) < LEAST_SIDE:
        return fitted
    for at in np.ndindex(image.shape[:-2]):
        plane, total, valid = image[at], fitted[at], ~missing[at]
        if not valid[::4, ::4].any():
            continue
        for *frequency, height in patterns.waves:
            total += Wave(plane - total, valid, frequency).fitted(2 * height)
        if patterns.bands[0]:
            total += band_offsets(plane - total, patterns.bands[0])[:, None]
        if patterns.columns:
            total += column_offsets(plane - total, valid, patterns.columns)
        if patterns.rows:
            total += column_offsets((plane - total).T, valid.T, patterns.rows)[:, None]
    return fitted
