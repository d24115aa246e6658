"""From the copies of a series's frames to their motion: shifts, a smooth flow, and the test."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from scipy import ndimage

from ..core.executor import offloaded, spread
from ..core.runtime import portion
from ..core.scratch import Scratch
from ..core.types import Array, Shape, Source
from .copies import flattened, flattening, reduced
from .evidence import accepted
from .optical_flow import Flow, at_rest, steadied
from .predictor import predictor_for
from .shifts import PLACED, likeliest_path, peaks_of, spectra_of
from .template import template_of
from .warping import nodes_for, shifts_of

_SAMPLED_FRAMES, _SAMPLED_VALUES = 128, 2**22
_VALUES_IN_RUN = 2**19
# In pixels, RMS. Less motion than this is none.
NEGLIGIBLE = 0.1
# A frame that matches less than this share as well as most is blurred or shows something else.
# Chance may take so many deviations off its match.
_AS_WELL, _SCATTER = 0.6, 2.0
# One that matches less than this share as well has another contrast.
_ALIKE = 0.85
# In a copy's pixels: a frame whose best match is this near needs no correction to be reliable.
_IN_PLACE = 0.5
# Of the mean energy: a place with less holds no pixels that count.
_EMPTY = 0.02
# In deviations of chance. Two means have less noise than a frame, and match more by chance.
_SAME_SPECIMEN = 7.0
_BENDING_ROUNDS = 4
_MASKED_ROUNDS = 4
# Frames that drift out of a template's reach get another, which shares so many with it.
# They have drifted if the last one in reach is this share of a side away.
_SHARED_FRAMES = 6
_FAR = 0.15


@dataclass(frozen=True)
class Track:
    """Some frames' `fields` (frames, axes, *nodes) in pixels, and which of them are `reliable`.

    `specimen` is its copy at rest, (channels, *axes).
    """

    fields: Array
    reliable: Array
    specimen: Array

    @property
    def shifts(self) -> Array:
        return shifts_of(self.fields)


def track_of(copies: Source, shape: Shape, mask: Array | None = None) -> Track:
    """The motion of frames of `shape`, from their `copies` (frames, channels, *axes).

    A frame that could not be placed lies between its neighbours. A `mask` has the weights of a
    copy's pixels at rest.
    """
    if mask is None:
        return _completed(_extended(copies, np.arange(len(copies)), shape, whole_frame=False))
    masked, shifts = Scratch(copies.shape, np.float32), np.zeros((len(copies), len(shape)))
    # A mask that stays would hold back what it shows, so it follows the last round's shifts.
    for _ in range(_MASKED_ROUNDS):
        for at, shift in enumerate(shifts * np.divide(mask.shape, shape)):
            masked[at : at + 1] = copies[at : at + 1] * ndimage.shift(mask, shift, order=1)
        with portion(1 / _MASKED_ROUNDS):
            track = _completed(_extended(masked, np.arange(len(copies)), shape, whole_frame=True))
        shifts, before = track.shifts, shifts
        if np.abs(shifts - before).max() < NEGLIGIBLE:
            break
    return track


def _completed(track: Track) -> Track:
    """With the fields of frames that are not reliable interpolated from those that are."""
    if not track.reliable.any():
        return replace(track, fields=0 * track.fields)
    known, frames = np.flatnonzero(track.reliable), np.arange(len(track.fields))
    places = np.interp(frames, known, np.arange(len(known)))
    before, after = (track.fields[known[way(places).astype(int)]] for way in (np.floor, np.ceil))
    shares = (places % 1).astype(np.float32).reshape(-1, *[1] * (before.ndim - 1))
    return replace(track, fields=before + shares * (after - before))


def _extended(copies: Source, frames: Array, shape: Shape, whole_frame: bool) -> Track:
    """With further templates for the frames at either end that the first does not reach."""
    track = _tracked(copies, frames, shape, whole_frame)
    for way in (1, -1):
        known = np.flatnonzero(track.reliable[::way])
        if not (len(known) > _SHARED_FRAMES and known[-1] + 1 < len(frames)):
            continue
        if np.abs(track.shifts[::way][known[-1]] / shape).max() < _FAR:
            continue
        rest = np.arange(len(frames))[::way][known[-_SHARED_FRAMES] :][::way]
        with portion(0):
            more = _extended(copies, frames[rest], shape, whole_frame)
        if (shared := more.reliable & track.reliable[rest]).sum() < 2:
            continue
        new, fields, reliable = more.reliable & ~shared, track.fields.copy(), track.reliable.copy()
        offset = np.median((track.shifts[rest] - more.shifts)[shared], axis=0)
        # The nodes span one frame at rest, which these frames have left. So only shifts are kept.
        fields[rest[new]], reliable[rest[new]] = _even(more.shifts[new] + offset, shape), True
        track = Track(fields, reliable, track.specimen)
    return track


def _tracked(copies: Source, frames: Array, shape: Shape, whole_frame: bool) -> Track:
    """Against one template. The frames that get no correction have fields of 0."""
    sides, values = copies.shape[2:], math.prod(copies.shape[1:])
    size = int(np.clip(_SAMPLED_VALUES // values, 16, _SAMPLED_FRAMES))
    picks = np.unique(np.linspace(0, len(frames) - 1, size).round().astype(int))

    def stored(some: Array) -> Array:
        return np.concatenate([copies[at : at + 1] for at in frames[some].tolist()])

    def read(some: Array) -> Array:
        return flattened(stored(some), gains)

    def by_runs(work: Callable[[Array], tuple[Array, ...]], some: Array) -> list[Array]:
        runs = np.array_split(some, min(math.ceil(len(some) * values / _VALUES_IN_RUN), len(some)))
        parts = spread(offloaded(work), runs, 60 * len(runs[0]) * values)
        return [np.concatenate(own) for own in zip(*parts, strict=True)]

    with portion(0.2):
        gains = flattening(sample := stored(picks))
        template = template_of(sample := flattened(sample, gains), picks)
    with portion(0.2):
        everything = np.arange(len(frames))
        *peaks, unmoved = by_runs(
            lambda run: template.compared(spectra_of(read(run)), run), everything
        )
    scale = math.sqrt(_filled_share(sample))
    shifts, matches = likeliest_path(peaks[0], scale * peaks[1], sides)
    fields, placed = _even(shifts, shape), np.flatnonzero(matches > PLACED)
    used, specimen = np.zeros(len(frames), bool), sample.mean(axis=0)
    if len(placed) > 1:
        # A few jolts in a long recording must not miss the sample.
        furthest = placed[np.argsort(-np.abs(shifts[placed]).sum(axis=1))[: max(size // 8, 2)]]
        picks = np.intersect1d(np.union1d(template.members, furthest), placed)
        with portion(0.2):
            least = NEGLIGIBLE * np.divide(sides, shape)
            predictor = predictor_for(
                read(picks), picks, fields[picks], template.fixed, least, whole_frame=whole_frame
            )
        if predictor is not None:
            with portion(0.4):
                found = by_runs(lambda run: predictor.followed(read(run), run, fields[run]), placed)
            is_unlike = matches[placed] < _ALIKE * np.median(matches[placed]) - _SCATTER
            used[placed] = accepted(found[2], shifts_of(found[0]), is_unlike)
            fields[used] = steadied(*(own[used[placed]] for own in found[:2]))
            specimen = predictor.flow.template
    fields[~used] = 0
    achieved = np.where(used | (matches < 0), matches, scale * unmoved)
    usual = np.quantile(np.maximum(matches, achieved), 0.75)
    reliable = achieved > max(PLACED, _AS_WELL * usual - _SCATTER)
    if used.any():
        # Among frames that move, one whose shift failed the test is not known to be in place.
        reliable &= used | (np.abs(shifts).max(axis=1) < _IN_PLACE)
    return Track(_in_pixels(fields, shape, sides), reliable, specimen)


def offset_between(specimen: Array, reference: Array, shape: Shape, bends: bool) -> Array | None:
    """The field (axes, *nodes) by which one copy at rest lies from another; None unless they match.

    Both are (channels, *axes), of frames of this `shape`. The field is a shift, unless it `bends`.
    """
    sides = specimen.shape[1:]
    pair = np.stack([own / (own.std() + 1e-30) for own in (specimen, reference)])
    frame, reference = np.split(flattened(pair, flattening(pair)), 2)
    peaks = peaks_of(spectra_of(frame), spectra_of(reference), sides)
    shifts, matches = likeliest_path(*peaks, sides)
    if matches[0] * math.sqrt(_filled_share(pair)) < _SAME_SPECIMEN:
        return None
    fields = _even(shifts, shape)
    for rigid in [True] + [False] * (_BENDING_ROUNDS * bends):
        flow = Flow.fit(*at_rest(frame, fields), fields, rigid=rigid, template=reference[0])
        fields = flow.followed(frame, fields)[0]
    field = _in_pixels(fields, shape, sides)[0]
    return np.asarray(field * (np.abs(field).max() > NEGLIGIBLE))


def _filled_share(copies: Array) -> float:
    """Of their pixels: under a mask, chance gives higher matches than it would over all."""
    energy = reduced(np.mean(copies * copies, axis=0), copies.shape[-2:], 3.0)
    return float(np.mean(energy > _EMPTY * energy.mean()))


def _in_pixels(fields: Array, shape: Shape, sides: Shape) -> Array:
    """From those of copies with these `sides`. Warping that is negligible is left out."""
    fields = fields * np.divide(shape, sides, dtype=np.float32).reshape(-1, *[1] * len(sides))
    even = _even(shifts_of(fields), shape)
    return even if np.abs(fields - even).max() < NEGLIGIBLE else fields


def _even(shifts: Array, shape: Shape) -> Array:
    """The fields of frames of this `shape` that only shift."""
    return np.multiply.outer(shifts, np.ones(nodes_for(shape), np.float32))
