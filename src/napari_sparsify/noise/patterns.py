"""Stripes and ripple together: finding them in a sample, and in each plane that is filtered."""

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

# Planes that are searched, and frames in which ripple is watched.
_SEARCHED, _WATCHED = 3, 8
_CHANGE = "they change from frame to frame"
_CROSS = "they cross dark and bright parts unchanged"
_ROLLS = "its phase changes from frame to frame while the scene stays"


def find_patterns(
    planes: Sequence[Array], choices: Choices, clip: Array | None = None
) -> tuple[Patterns, Patterns, list[Finding]]:
    """What most of the planes have, and what of that goes.

    With a `clip`, the planes are differences between its frames.
    """
    usable = [p for p in planes if min(p.shape) >= LEAST_SIDE and np.isnan(p).mean() < 0.7]
    searched = [(fill(plane), ~np.isnan(plane)) for plane in sample_items(usable, _SEARCHED)]
    if not searched:
        return Patterns(), Patterns(), []
    found, middle = {}, (len(searched) - 1) // 2
    seen = Patterns(waves=sorted((find_waves(*own) for own in searched), key=len)[middle])
    if seen:
        rolling = clip is not None and _roll(clip[:_WATCHED], seen)
        found["waves"] = choices.finding("ripple", _ROLLS * rolling)
        searched = [(plane - patterns_in(plane, ~valid, seen), valid) for plane, valid in searched]
    if clip is not None and (bands := _bands(clip, seen))[0]:
        seen += Patterns(bands=bands)
        found["bands"] = choices.finding("stripes", _CHANGE)
        searched = [(p - patterns_in(p, ~v, Patterns(bands=bands)), v) for p, v in searched]
    for lines, turned in (("rows", [(p.T, v.T) for p, v in searched]), ("columns", searched)):
        if size := sorted(measure_stripes(*own) for own in turned)[middle]:
            seen += Patterns(rows=size) if lines == "rows" else Patterns(columns=size)
            crossing = clip is None and sorted(cross_dark_parts(*own) for own in turned)[middle]
            found[lines] = choices.finding(
                "stripes", _CROSS * crossing if clip is None else _CHANGE
            )
    going = Patterns(**{name: getattr(seen, name) for name in found if found[name].reason})
    return seen, going, list(found.values())


def _fullest_plane(clip: Array) -> Array:
    frames = clip.reshape(len(clip), -1, *clip.shape[-2:])
    return np.asarray(frames[:, np.isfinite(frames).sum(axis=(0, 2, 3)).argmax()])


def _bands(clip: Array, waves: Patterns) -> tuple[float, float]:
    frames = _fullest_plane(clip)
    frames = frames[np.isfinite(frames).any(axis=(1, 2))]
    filled = fill(frames)
    return measure_bands(filled - patterns_in(filled, np.isnan(frames), waves))


def _roll(clip: Array, patterns: Patterns) -> bool:
    frames = _fullest_plane(clip)
    valid = np.logical_or.reduce(np.isfinite(frames))
    return all(rolls(fill(frames), valid, wave[:2]) for wave in patterns.waves)


def patterns_in(image: Array, missing: Array, patterns: Patterns) -> Array:
    """The patterns as each plane has them. Its `missing` pixels have been filled in."""
    found = np.zeros_like(image)
    if not patterns or min(image.shape[-2:]) < LEAST_SIDE:
        return found
    for at in np.ndindex(image.shape[:-2]):
        plane, own, valid = image[at], found[at], ~missing[at]
        if not valid[::4, ::4].any():
            continue
        for *frequency, height in patterns.waves:
            own += Wave(plane - own, valid, frequency).fitted(2 * height)
        if patterns.bands[0]:
            own += band_offsets(plane - own, patterns.bands[0])[:, None]
        if patterns.columns:
            own += column_offsets(plane - own, valid, patterns.columns)
        if patterns.rows:
            own += column_offsets((plane - own).T, valid.T, patterns.rows)[:, None]
    return found
