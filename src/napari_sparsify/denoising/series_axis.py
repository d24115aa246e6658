"""Which axis is a series: one along which a single scene repeats.

The *likeness* of two slices is the fraction of their detail that they share, noise aside, from 0 to
about 1. In these functions `known` are the axes that the array came with, `keywords` are those of
`resolve_axes`, and a *place* is the number of an axis.
"""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Any, TypeAlias

import numpy as np

from ..core.arrays import Cached
from ..core.axes import MAX_CHANNELS_GUESSED, MIN_PLANE_SIDE, Axes
from ..core.axis_options import axis_number, renamed, resolve_axes, with_role
from ..core.errors import InputError
from ..core.similarity import shared_detail
from ..core.slices import read_slice, sample_pairs
from ..core.types import Array, Source
from ..noise.blanks import unmeasured

SeriesAxis: TypeAlias = int | str | None

# Frames are one scene if they share this fraction of their detail.
_MIN_SHARED_DETAIL = 0.3
# A movie's distant frames share at least this fraction of what neighbours share. Distant slices of
# a volume share less.
_MIN_DISTANT_SHARE = 0.7
# How many pairs of slices are compared: the fewest if they fill the window, and more if not.
_FEWEST_PAIRS = 5
_MOST_PAIRS = 16
# In pixels: the side of the window in which slices are compared.
_WINDOW = 128
# In pixels: the side of the cube that is read to test the last axis.
_CUBE = 64
# The most planes or channels that are looked for, where they are interleaved along one axis.
_MOST_INTERLEAVED = 12


def find_series(
    source: Source,
    known: Axes,
    keywords: dict[str, Any],
    series_axis: SeriesAxis,
    trusts_names: bool,
) -> tuple[Axes, int | None, tuple[str, ...]]:
    """Resolve an image's axes, and find which of them is a series.

    It reads a few frames, to see whether they show one scene. If it `trusts_names`, an axis that is
    named or asked for as a series is taken without that test.

    Parameters
    ----------
    source, known
        The array, and the axes that it came with.
    keywords
        Those keywords of `denoise` that `resolve_axes` takes.
    series_axis
        As in `denoise`.

    Returns
    -------
    The axes, whose spanned ones are those of a frame; the number of the series axis, or None; and
    notes for the user on that choice.
    """
    if series_axis is None:
        return resolve_axes(known, **keywords), None, ()
    source = Cached(source)
    series = None
    if isinstance(series_axis, str) and series_axis == "auto":
        axes = resolve_axes(known, **keywords)
        named = [place for place in axes.having("series") if place in axes.batch_axes]
        place = max(
            (p for p in named if axes[p].size > 1), key=lambda p: axes[p].size, default=None
        )
    else:
        place = axis_number(renamed(known, keywords.get("axis_names")), "series_axis", series_axis)
    if place is None:
        axes, series = _unnamed_series(source, known, keywords, axes)
    else:
        axes = _axes_with_series(known, keywords, place)
        if axes[place].size > 1 and (
            trusts_names
            or _likeness(source, axes, place, 1, outlines=True)[1] >= _MIN_SHARED_DETAIL
        ):
            series = place
    if series is not None:
        name = axes[series].name
        along = f"axis {series} ({name})" if name else f"axis {series}"
        taken = f"The {axes[series].size} frames were filtered as a series, along {along}."
        return axes, series, (taken,)
    if depths := [p for p in axes.spanned if axes[p].is_guess and axes[p].unit and axes[p].step]:
        doubt = (
            f"Axis {depths[0]} was taken as depth, with a step of 1 {axes[depths[0]].unit}. ImageJ "
            "saves a movie in the same way. If it is one, pass axis_names= with T for that axis."
        )
        return axes, None, (doubt, *_notes_on_no_series(source, axes, place))
    return axes, None, _notes_on_no_series(source, axes, place)


def _notes_on_no_series(source: Source, axes: Axes, asked: int | None) -> tuple[str, ...]:
    """Return any note on why frames were filtered separately.

    `asked` is the axis that was asked for or named as a series. Without one, the longest unknown
    axis gets a note only if several planes or channels seem to be interleaved along it.
    """
    unnamed = [place for place in axes.having("unknown") if place in axes.batch_axes]
    place = max(unnamed, key=lambda p: axes[p].size, default=None) if asked is None else asked
    if place is None or (size := axes[place].size) == 1:
        return ()
    note = f"The frames along axis {place} were filtered apart: neighbours have little in common."
    axes = replace(axes, spanned=axes.plane)
    middle = [n // 2 for n in axes.shape]
    window = tuple(
        slice(max(middle[p] - _WINDOW // 2, 0), min(middle[p] + _WINDOW // 2, axes[p].size))
        for p in axes.plane
    )
    count = min(size, _MOST_INTERLEAVED + 2) if size >= 2 * MAX_CHANNELS_GUESSED else 0
    indices = [
        tuple(at if p == place else middle[p] for p in axes.batch_axes) for at in range(count)
    ]
    frames = [_grey(read_slice(source, axes, index, window)) for index in indices]
    for period in range(2, min(len(frames) - 1, size // MAX_CHANNELS_GUESSED + 1)):
        pairs = list(zip(frames, frames[period:], strict=False))[:MAX_CHANNELS_GUESSED]
        if shared_detail(pairs)[0] > 2 * _MIN_SHARED_DETAIL:
            return (
                f"{note} Frames {period} apart are alike, so {period} planes or channels seem to "
                "take turns. Give those an axis of their own, to filter each as a series.",
            )
    return () if asked is None else (note,)


def _axes_with_series(known: Axes, keywords: dict[str, Any], series: int) -> Axes:
    """Resolve the axes so that patches do not span the axis `series`, or refuse if they must.

    If the user gave no `axes` and the plane was only guessed, the last two wide unknown axes become
    the plane.
    """
    given = keywords.get("axes")
    channel = keywords.get("channel_axis")
    if known[series].role == "unknown":
        known = with_role(known, series, "series")
    axes = resolve_axes(known, **keywords)
    if given is not None and series in axes.spanned:
        raise InputError(f"Axis {series} is both in axes and the series_axis. Choose one.")
    if axes[series].role == "colour" or (
        channel not in ("auto", None) and series == axes.channel_axis
    ):
        raise InputError(f"Axis {series} is both the channels and the series_axis. Choose one.")
    free = [p for p in known.having("unknown") if axes[p].role in ("y", "x", "unknown")]
    wide = [place for place in free if known[place].size >= MIN_PLANE_SIDE]
    if given is None and len(wide) > 1 and set(axes.spanned) <= set(free):
        keywords = {**keywords, "axes": wide[-2:]}
        return resolve_axes(known, **keywords)
    rest = [place for place in axes.spanned if place != series]
    if len(rest) < 2:
        raise InputError(f"Beside the series_axis, shape {known.shape} leaves no picture.")
    return replace(axes, spanned=tuple(rest))


def _unnamed_series(
    source: Source, known: Axes, keywords: dict[str, Any], usual: Axes
) -> tuple[Axes, int | None]:
    """Look for a series among the unknown and guessed axes.

    Returns the axes, whose spanned ones are those of a frame, and the number of the series axis or
    None. Of the axes whose neighbouring slices are clearly alike, it takes the one whose distant
    slices are most alike. `usual` is how the axes are resolved if there is no series, but a guessed
    depth whose slices are unrelated is taken out of them. In an array with no names at all, the
    last axis is tried too.
    """
    may_choose_axes = keywords.get("axes") is None
    places = [place for place in usual.having("unknown") if place in usual.batch_axes]
    places += [p for p in usual.spanned if may_choose_axes and usual[p].is_guess]
    best: tuple[Axes, int | None] = usual, None
    # The likeness of distant slices along the best axis so far, or -1 if there is none.
    highest = -1.0
    for place in (place for place in places if known[place].size > MAX_CHANNELS_GUESSED):
        axes = _axes_with_series(known, keywords, place)
        at_least, at_most = _likeness(source, axes, place, 1)
        # Fiji saves a volume with a step of 1 µm just as it saves a calibrated movie. Only in a
        # movie are distant slices nearly as alike as neighbours.
        may_be_depth = usual[place].is_guess and usual[place].unit
        needed = _MIN_DISTANT_SHARE * at_least if may_be_depth else highest
        is_alike = at_least > _MIN_SHARED_DETAIL
        if is_alike and (distant := _distant_likeness(source, axes, place)) > max(highest, needed):
            best, highest = (axes, place), distant
        elif at_most < _MIN_SHARED_DETAIL and usual[place].assumed and best[1] is None:
            # The slices are unrelated, so the axis is not depth either.
            best = axes, None
    is_unnamed = keywords.get("axis_names") is None and all(
        axis.role == "unknown" for axis in known
    )
    is_thin = min(usual.spanned_shape) < MIN_PLANE_SIDE
    if (
        may_choose_axes
        and is_unnamed
        and places
        and (is_thin or highest >= 0)
        and usual[-1].role == "x"
    ):
        frames_last = _frames_last(source, known, keywords, is_thin, highest)
        return frames_last or _spectrum_last(source, known, keywords, *best) or best
    return best


def _frames_last(
    source: Source, known: Axes, keywords: dict[str, Any], thin: bool, rival: float
) -> tuple[Axes, int] | None:
    """Return the axes and the last one as their series, if that holds the frames; else None.

    MATLAB's and NIfTI's arrays have their frames last, and then a picture's rows look alike. But so
    do any picture's columns. So distant slices along the last axis must be far more alike than
    those along the best other axis, whose likeness is `rival`, unless the usual plane is too `thin`
    to be a picture.
    """
    last = len(known) - 1
    axes = _axes_with_series(known, keywords, last)
    if (
        known[last].size <= MAX_CHANNELS_GUESSED
        or min(axes.spanned_shape) < MIN_PLANE_SIDE
        or not (thin or rival < 0.5)
    ):
        return None
    # One cube is read for all pairs, since these slices cut across an ordinary movie's chunks.
    sides = [
        min(axis.size, _CUBE if p in (*axes.spanned, last) else 1) for p, axis in enumerate(axes)
    ]
    starts = [(axis.size - side) // 2 for axis, side in zip(axes, sides, strict=True)]
    cube = source[tuple(slice(at, at + side) for at, side in zip(starts, sides, strict=True))]
    if thin:
        is_series = (
            _likeness(cube, axes.resized(sides), last, 1, crossed=True)[0] > _MIN_SHARED_DETAIL
        )
    else:
        is_series = _distant_likeness(cube, axes.resized(sides), last, crossed=True) > 2 * max(
            rival, _MIN_SHARED_DETAIL
        )
    return (axes, last) if is_series else None


def _spectrum_last(
    source: Source, known: Axes, keywords: dict[str, Any], usual: Axes, rival: int | None
) -> tuple[Axes, int] | None:
    """Return the axes and the last one as their series, if that is a long spectrum; else None.

    It is only for an array of three axes in which another one, `rival`, was found to be a series,
    with the axes `usual`. Along that, such a cube looks like a movie whose frames share only
    stripes. Each channel may hold too few counts to compare, so the means of odd and of even
    channels are compared, in a few bands.
    """
    last = len(known) - 1
    if rival is None or last != 2 or known[last].size < 2 * max(known.shape[:2]):
        return None
    if (
        min(known.shape) < MIN_PLANE_SIDE
        or _distant_likeness(source, usual, rival, crossed=True) > _MIN_SHARED_DETAIL
    ):
        return None
    cube = np.nan_to_num(
        source[tuple(slice(max(n - _CUBE, 0) // 2, (n + _CUBE) // 2) for n in known.shape[:2])]
    )
    bands = np.array_split(cube, _FEWEST_PAIRS, axis=-1)
    pairs = [[band[..., start::2].mean(axis=-1) for start in (0, 1)] for band in bands]
    is_picture = shared_detail(pairs, crossed=True)[0] > _MIN_SHARED_DETAIL
    return (_axes_with_series(known, keywords, last), last) if is_picture else None


def _distant_likeness(source: Source, axes: Axes, series: int, crossed: bool = False) -> float:
    """Return a lower bound on the share of detail common to slices far apart along `series`.

    They are half the axis apart, or 32 slices at most. `crossed` is as in `_likeness`.
    """
    return _likeness(source, axes, series, min(axes[series].size // 2, _CUBE // 2), crossed)[0]


def _likeness(
    source: Source, axes: Axes, series: int, lag: int, crossed: bool = False, outlines: bool = False
) -> tuple[float, float]:
    """Return a lower and an upper bound on the share of detail common to slices `lag` apart.

    With `crossed`, stripes do not count as detail: all columns of a movie have those of its
    bleaching. With `outlines`, the edge of a mask does count, since the frames of a skull-stripped
    brain may share little else.
    """
    axes = replace(axes, spanned=axes.plane)
    pixels = math.prod(min(size, _WINDOW) for size in axes.spanned_shape)
    count = min(_FEWEST_PAIRS * _WINDOW**2 // pixels, _MOST_PAIRS)
    pairs = []
    sampled = sample_pairs(axes.batch_shape, axes.batch_axes.index(series), lag, count)
    for number, pair in enumerate(sampled):
        # Every second window is central, where the specimen is likeliest to be.
        shares = (0.5, 0.5) if number % 2 == 0 else np.random.default_rng(number).random(2)
        starts = [
            int(s * max(n - _WINDOW, 0)) for s, n in zip(shares, axes.spanned_shape, strict=True)
        ]
        region = tuple(
            slice(start, min(start + _WINDOW, n))
            for start, n in zip(starts, axes.spanned_shape, strict=True)
        )
        pairs.append([_grey(read_slice(source, axes, at, region), outlines) for at in pair])
    return shared_detail(pairs, crossed=crossed)


def _grey(parts: Array, outlines: bool = False) -> Array:
    """Return the mean of a plane's components, with NaN where unmeasured unless `outlines`.

    Echoes differ in phase, so complex slices are compared by their magnitudes.
    """
    grey = (np.abs(parts) if np.iscomplexobj(parts) else parts).mean(axis=0)
    # The border that registration leaves is sharper than any detail, but is not the specimen.
    return np.asarray(grey) if outlines else np.where(unmeasured(grey), np.nan, grey)
