"""Which axis is a series: one along which a single scene repeats."""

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

# Frames are one scene if they share this much of their detail.
_ALIKE = 0.3
# Of what neighbours share: distant slices of a volume share less, and a movie's frames more.
_LASTS = 0.7
# Of slices that fill the window, and of small ones.
_FEWEST_PAIRS, _MOST_PAIRS = 5, 16
_WINDOW = 128
_CUBE = 64
# Planes or channels that are looked for, where they take turns along one axis.
_MOST_TURNS = 12


def find_series(
    source: Source,
    known: Axes,
    keywords: dict[str, Any],
    series_axis: SeriesAxis,
    trusts_names: bool,
) -> tuple[Axes, int | None, tuple[str, ...]]:
    """The axes that `resolve_axes` makes of the keywords, their series, and notes on that.

    It reads a few frames, to see whether they show one scene, unless it `trusts_names`.
    """
    if series_axis is None:
        return resolve_axes(known, **keywords), None, ()
    source, series = Cached(source), None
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
        axes = _beside(known, keywords, place)
        if axes[place].size > 1 and (
            trusts_names or _likeness(source, axes, place, 1, outlines=True)[1] >= _ALIKE
        ):
            series = place
    if series is not None:
        along = f"axis {series}{f' ({axes[series].name})' * bool(axes[series].name)}"
        taken = f"The {axes[series].size} frames were filtered as a series, along {along}."
        return axes, series, (taken,)
    if depths := [p for p in axes.spanned if axes[p].is_guess and axes[p].unit and axes[p].step]:
        doubt = (
            f"Axis {depths[0]} was taken as depth, with a step of 1 {axes[depths[0]].unit}. ImageJ "
            "saves a movie in the same way. If it is one, pass axis_names= with T for that axis."
        )
        return axes, None, (doubt, *_why_apart(source, axes, place))
    return axes, None, _why_apart(source, axes, place)


def _why_apart(source: Source, axes: Axes, asked: int | None) -> tuple[str, ...]:
    """For the axis that was `asked` for or named as a series, or else one that may hide several."""
    unnamed = [place for place in axes.having("unknown") if place in axes.batch_axes]
    place = max(unnamed, key=lambda own: axes[own].size, default=None) if asked is None else asked
    if place is None or (size := axes[place].size) == 1:
        return ()
    apart = f"The frames along axis {place} were filtered apart: neighbours have little in common."
    axes, middle = replace(axes, spanned=axes.plane), [n // 2 for n in axes.shape]
    window = tuple(
        slice(max(middle[p] - _WINDOW // 2, 0), min(middle[p] + _WINDOW // 2, axes[p].size))
        for p in axes.plane
    )
    frames = [
        _grey(
            read_slice(
                source,
                axes,
                tuple(at if p == place else middle[p] for p in axes.batch_axes),
                window,
            )
        )
        for at in range(min(size, _MOST_TURNS + 2) * (size >= 2 * MAX_CHANNELS_GUESSED))
    ]
    for turns in range(2, min(len(frames) - 1, size // MAX_CHANNELS_GUESSED + 1)):
        if (
            shared_detail(list(zip(frames, frames[turns:], strict=False))[:MAX_CHANNELS_GUESSED])[0]
            > 2 * _ALIKE
        ):
            return (
                f"{apart} Frames {turns} apart are alike, so {turns} planes or channels seem to "
                "take turns. Give those an axis of their own, to filter each as a series.",
            )
    return (apart,) * (asked is not None)


def _beside(known: Axes, keywords: dict[str, Any], series: int) -> Axes:
    """The axes, with patches that do not span `series`."""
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
    """Of the axes whose neighbours are clearly alike, the one whose far slices are most alike."""
    free = keywords.get("axes") is None
    places = [place for place in usual.having("unknown") if place in usual.batch_axes]
    places += [p for p in usual.spanned if free and usual[p].is_guess]
    best: tuple[Axes, int | None] = usual, None
    most = -1.0
    for place in (place for place in places if known[place].size > MAX_CHANNELS_GUESSED):
        axes = _beside(known, keywords, place)
        clearly, at_most = _likeness(source, axes, place, 1)
        # Fiji saves a step of 1 µm as it saves a calibrated movie, but a movie's scene lasts.
        needed = _LASTS * clearly if usual[place].is_guess and usual[place].unit else most
        if clearly > _ALIKE and (lasting := _lasting(source, axes, place)) > max(most, needed):
            best, most = (axes, place), lasting
        elif at_most < _ALIKE and usual[place].assumed and best[1] is None:
            best = axes, None
    bare = keywords.get("axis_names") is None and all(axis.role == "unknown" for axis in known)
    thin = min(usual.spanned_shape) < MIN_PLANE_SIDE
    if free and bare and places and (thin or most >= 0) and usual[-1].role == "x":
        found = _frames_last(source, known, keywords, thin, most)
        return found or _spectrum_last(source, known, keywords, *best) or best
    return best


def _frames_last(
    source: Source, known: Axes, keywords: dict[str, Any], thin: bool, rival: float
) -> tuple[Axes, int] | None:
    """MATLAB's and NIfTI's arrays have their frames last, and then a picture's rows look alike.

    So do any picture's columns. The last axis must outlast its `rival` by far, unless the usual
    plane is too `thin` to be a picture.
    """
    last = len(known) - 1
    axes = _beside(known, keywords, last)
    if (
        known[last].size <= MAX_CHANNELS_GUESSED
        or min(axes.spanned_shape) < MIN_PLANE_SIDE
        or not (thin or rival < 0.5)
    ):
        return None
    # One read serves all, since this cuts across the chunks of an ordinary movie.
    sides = [
        min(axis.size, _CUBE if p in (*axes.spanned, last) else 1) for p, axis in enumerate(axes)
    ]
    starts = [(axis.size - side) // 2 for axis, side in zip(axes, sides, strict=True)]
    cube = source[tuple(slice(at, at + side) for at, side in zip(starts, sides, strict=True))]
    if thin:
        found = _likeness(cube, axes.resized(sides), last, 1, crossed=True)[0] > _ALIKE
    else:
        found = _lasting(cube, axes.resized(sides), last, crossed=True) > 2 * max(rival, _ALIKE)
    return (axes, last) if found else None


def _spectrum_last(
    source: Source, known: Axes, keywords: dict[str, Any], usual: Axes, rival: int | None
) -> tuple[Axes, int] | None:
    """A cube with a long spectrum last looks like a movie whose frames share only stripes.

    Its channels may each hold too few counts to compare, so sums of every second one are.
    """
    last = len(known) - 1
    if rival is None or last != 2 or known[last].size < 2 * max(known.shape[:2]):
        return None
    if min(known.shape) < MIN_PLANE_SIDE or _lasting(source, usual, rival, crossed=True) > _ALIKE:
        return None
    cube = np.nan_to_num(
        source[tuple(slice(max(n - _CUBE, 0) // 2, (n + _CUBE) // 2) for n in known.shape[:2])]
    )
    bands = np.array_split(cube, _FEWEST_PAIRS, axis=-1)
    pairs = [[band[..., start::2].mean(axis=-1) for start in (0, 1)] for band in bands]
    is_picture = shared_detail(pairs, crossed=True)[0] > _ALIKE
    return (_beside(known, keywords, last), last) if is_picture else None


def _lasting(source: Source, axes: Axes, series: int, crossed: bool = False) -> float:
    return _likeness(source, axes, series, min(axes[series].size // 2, _CUBE // 2), crossed)[0]


def _likeness(
    source: Source, axes: Axes, series: int, lag: int, crossed: bool = False, outlines: bool = False
) -> tuple[float, float]:
    """The share of their detail that slices `lag` apart have in common: at least, and at most.

    With `crossed`, stripes are no detail: a movie's columns all have those of its bleaching.
    With `outlines`, a mask's edge is detail, as the little that a stripped brain's frames share.
    """
    axes = replace(axes, spanned=axes.plane)
    pixels = math.prod(min(size, _WINDOW) for size in axes.spanned_shape)
    count, pairs = min(_FEWEST_PAIRS * _WINDOW**2 // pixels, _MOST_PAIRS), []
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
    """Echoes differ in phase, so complex slices are compared by their magnitudes."""
    grey = (np.abs(parts) if np.iscomplexobj(parts) else parts).mean(axis=0)
    # The border that registration leaves is sharper than any detail, and is none.
    return np.asarray(grey) if outlines else np.where(unmeasured(grey), np.nan, grey)
