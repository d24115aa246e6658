"""Estimating a series's motion: rigid shifts, then a smooth flow, then the test of each frame.

All of it is done in copies of the frames, which are downsampled and band-pass filtered.

A *field* is one frame's displacements at a coarse grid of *nodes*: what lies at a node in the
template is seen that much further along each axis in the frame. A *match* is a correlation with the
template, in standard deviations of what chance gives. `shape` is always that of a full frame, and
`sides` that of a copy.
"""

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
from .optical_flow import Flow, register_frames, steadied
from .predictor import predictor_for
from .shifts import LEAST_MATCH, likeliest_path, peaks_of, spectra_of
from .template import template_of
from .warping import nodes_for, shifts_of

# A template is made from at most so many frames, and from fewer if they hold more values than this.
_SAMPLED_FRAMES = 128
_SAMPLED_VALUES = 2**22
_VALUES_IN_RUN = 2**19
# In pixels, RMS. Less motion than this counts as none.
_NEGLIGIBLE = 0.1
# A frame whose match is under this share of most frames' is blurred or shows something else.
_RELIABLE_MATCH_SHARE = 0.6
# A frame whose match is under this share of the median has another contrast.
_SAME_CONTRAST_SHARE = 0.85
# In the standard deviations of `peaks_of`: what chance may take off a frame's match.
_MATCH_SCATTER = 2.0
# In a copy's pixels: a frame whose best match is this near needs no correction to be reliable.
_IN_PLACE = 0.5
# A place with under this share of the mean energy is empty, as those outside a mask are.
_EMPTY_SHARE = 0.02
# The least match between two templates of one specimen, in the standard deviations of `peaks_of`.
# Two means have less noise than a frame, and match more by chance.
_SAME_SPECIMEN_MATCH = 7.0
_BENDING_ROUNDS = 4
_MASKED_ROUNDS = 4
# Frames that drift out of a template's reach get another template, which shares so many frames with
# the first.
_SHARED_FRAMES = 6
# They have drifted if the last frame in reach is shifted by this share of a side.
_DRIFTED_SHARE = 0.15


@dataclass(frozen=True)
class Track:
    """The estimated motion of some frames.

    Attributes
    ----------
    fields
        (frames, axes, *nodes): the displacements, in the pixels of the full frames.
    reliable
        (frames,): False for each frame that could not be placed.
    specimen
        (channels, *axes): the mean of a sample of the copies, registered if motion was found. It
        shows the template's coordinates.
    """

    fields: Array
    reliable: Array
    specimen: Array

    @property
    def shifts(self) -> Array:
        """The rigid part of the `fields`, as (frames, axes)."""
        return shifts_of(self.fields)


def track_of(copies: Source, shape: Shape, mask: Array | None = None) -> Track:
    """Estimate the motion of frames of `shape` from their `copies` (frames, channels, *axes).

    The field of a frame that could not be placed is interpolated from its neighbours'. A `mask`
    (*axes) has a weight for each of a copy's pixels, in the template's coordinates. With one, the
    whole estimate is made up to four times, on a masked duplicate of the copies.
    """
    if mask is None:
        track = _track_with_drift(copies, np.arange(len(copies)), shape, whole_frame=False)
        return _with_unreliable_interpolated(track)
    masked = Scratch(copies.shape, np.float32)
    shifts = np.zeros((len(copies), len(shape)))
    # A mask that stayed in place would bias the shifts to 0, so it follows the last round's.
    for _ in range(_MASKED_ROUNDS):
        for at, shift in enumerate(shifts * np.divide(mask.shape, shape)):
            masked[at : at + 1] = copies[at : at + 1] * ndimage.shift(mask, shift, order=1)
        with portion(1 / _MASKED_ROUNDS):
            track = _track_with_drift(masked, np.arange(len(copies)), shape, whole_frame=True)
            track = _with_unreliable_interpolated(track)
        shifts, before = track.shifts, shifts
        if np.abs(shifts - before).max() < _NEGLIGIBLE:
            break
    return track


def _with_unreliable_interpolated(track: Track) -> Track:
    """Interpolate the fields of the frames that are not reliable from those that are.

    Those at either end take the nearest reliable field. If no frame is reliable, all fields become
    0.
    """
    if not track.reliable.any():
        return replace(track, fields=0 * track.fields)
    known, frames = np.flatnonzero(track.reliable), np.arange(len(track.fields))
    places = np.interp(frames, known, np.arange(len(known)))
    before, after = (
        track.fields[known[rounded(places).astype(int)]] for rounded in (np.floor, np.ceil)
    )
    shares = (places % 1).astype(np.float32).reshape(-1, *[1] * (before.ndim - 1))
    return replace(track, fields=before + shares * (after - before))


def _track_with_drift(copies: Source, frames: Array, shape: Shape, whole_frame: bool) -> Track:
    """Track these `frames`, with further templates for those that drift out of the first's reach.

    That can happen at either end of the series, and such frames get only shifts. `frames` are
    rising indices into `copies`, and the track has an entry for each. With `whole_frame`, the test
    of a correction counts all pixels, and otherwise it leaves out the spot that matches best.
    """
    track = _track_by_one_template(copies, frames, shape, whole_frame)
    for direction in (1, -1):
        known = np.flatnonzero(track.reliable[::direction])
        if not (len(known) > _SHARED_FRAMES and known[-1] + 1 < len(frames)):
            continue
        if np.abs(track.shifts[::direction][known[-1]] / shape).max() < _DRIFTED_SHARE:
            continue
        rest = np.arange(len(frames))[::direction][known[-_SHARED_FRAMES] :][::direction]
        with portion(0):
            further = _track_with_drift(copies, frames[rest], shape, whole_frame)
        if (shared := further.reliable & track.reliable[rest]).sum() < 2:
            continue
        new = further.reliable & ~shared
        fields, reliable = track.fields.copy(), track.reliable.copy()
        offset = np.median((track.shifts[rest] - further.shifts)[shared], axis=0)
        # The nodes span the template, which these frames have left. So only shifts are kept.
        fields[rest[new]] = _rigid_fields(further.shifts[new] + offset, shape)
        reliable[rest[new]] = True
        track = Track(fields, reliable, track.specimen)
    return track


def _track_by_one_template(copies: Source, frames: Array, shape: Shape, whole_frame: bool) -> Track:
    """Track these `frames` against one template. Those that get no correction have fields of 0.

    The arguments are as for `_track_with_drift`. Within this function, a frame's number is its
    position in `frames`.
    """
    sides, values = copies.shape[2:], math.prod(copies.shape[1:])
    size = int(np.clip(_SAMPLED_VALUES // values, 16, _SAMPLED_FRAMES))
    picks = np.unique(np.linspace(0, len(frames) - 1, size).round().astype(int))

    def stored(numbers: Array) -> Array:
        return np.concatenate([copies[at : at + 1] for at in frames[numbers].tolist()])

    def read(numbers: Array) -> Array:
        """Return the copies with these `numbers`, partly whitened by the sample's `gains`."""
        return flattened(stored(numbers), gains)

    def by_runs(work: Callable[[Array], tuple[Array, ...]], numbers: Array) -> list[Array]:
        """Call `work` on a few of the `numbers` at a time, and join each of its outputs."""
        runs = np.array_split(
            numbers, min(math.ceil(len(numbers) * values / _VALUES_IN_RUN), len(numbers))
        )
        parts = spread(offloaded(work), runs, 60 * len(runs[0]) * values)
        return [np.concatenate(output) for output in zip(*parts, strict=True)]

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
    fields = _rigid_fields(shifts, shape)
    placed = np.flatnonzero(matches > LEAST_MATCH)
    used, specimen = np.zeros(len(frames), bool), sample.mean(axis=0)
    if len(placed) > 1:
        # The furthest frames join the sample, which would miss a few jolts in a long recording.
        furthest = placed[np.argsort(-np.abs(shifts[placed]).sum(axis=1))[: max(size // 8, 2)]]
        picks = np.intersect1d(np.union1d(template.members, furthest), placed)
        with portion(0.2):
            least = _NEGLIGIBLE * np.divide(sides, shape)
            predictor = predictor_for(
                read(picks), picks, fields[picks], template.fixed, least, whole_frame=whole_frame
            )
        if predictor is not None:
            with portion(0.4):
                refined, errors, evidences = by_runs(
                    lambda run: predictor.followed(read(run), run, fields[run]), placed
                )
            is_unlike = (
                matches[placed] < _SAME_CONTRAST_SHARE * np.median(matches[placed]) - _MATCH_SCATTER
            )
            used[placed] = accepted(evidences, shifts_of(refined), is_unlike)
            fields[used] = steadied(refined[used[placed]], errors[used[placed]])
            specimen = predictor.flow.template
    fields[~used] = 0
    # This is each frame's match as it is left: corrected if `used`, and otherwise unmoved.
    achieved = np.where(used | (matches < 0), matches, scale * unmoved)
    usual = np.quantile(np.maximum(matches, achieved), 0.75)
    reliable = achieved > max(LEAST_MATCH, _RELIABLE_MATCH_SHARE * usual - _MATCH_SCATTER)
    if used.any():
        # Among frames that move, one whose shift failed the test is not known to be in place.
        reliable &= used | (np.abs(shifts).max(axis=1) < _IN_PLACE)
    return Track(_in_pixels(fields, shape, sides), reliable, specimen)


def offset_between(specimen: Array, reference: Array, shape: Shape, bends: bool) -> Array | None:
    """Return the field (axes, *nodes) by which `specimen` is displaced from `reference`.

    Both are copies (channels, *axes) of frames of this `shape`, such as a `Track.specimen`. The
    field is in the pixels of the full frames, and is a plain shift unless `bends` is true. Returns
    None if the two do not match. What lies at x in `reference` lies at x + field(x) in `specimen`.
    """
    sides = specimen.shape[1:]
    pair = np.stack([copy / (copy.std() + 1e-30) for copy in (specimen, reference)])
    frame, reference = np.split(flattened(pair, flattening(pair)), 2)
    peaks = peaks_of(spectra_of(frame), spectra_of(reference), sides)
    shifts, matches = likeliest_path(*peaks, sides)
    if matches[0] * math.sqrt(_filled_share(pair)) < _SAME_SPECIMEN_MATCH:
        return None
    fields = _rigid_fields(shifts, shape)
    for rigid in [True] + [False] * (_BENDING_ROUNDS if bends else 0):
        flow = Flow.fit(*register_frames(frame, fields), fields, rigid=rigid, template=reference[0])
        fields = flow.followed(frame, fields)[0]
    field = _in_pixels(fields, shape, sides)[0]
    return np.asarray(field * (np.abs(field).max() > _NEGLIGIBLE))


def _filled_share(copies: Array) -> float:
    """Return the share of the copies' pixels that hold any detail.

    Under a mask, chance gives higher matches than it would over the whole frame.
    """
    energy = reduced(np.mean(copies * copies, axis=0), copies.shape[-2:], 3.0)
    return float(np.mean(energy > _EMPTY_SHARE * energy.mean()))


def _in_pixels(fields: Array, shape: Shape, sides: Shape) -> Array:
    """Convert fields from the pixels of copies with these `sides` to those of frames of `shape`.

    A non-rigid part that is negligible in all frames is left out.
    """
    fields = fields * np.divide(shape, sides, dtype=np.float32).reshape(-1, *[1] * len(sides))
    rigid = _rigid_fields(shifts_of(fields), shape)
    return rigid if np.abs(fields - rigid).max() < _NEGLIGIBLE else fields


def _rigid_fields(shifts: Array, shape: Shape) -> Array:
    """Return `shifts` (frames, axes) as fields (frames, axes, *nodes) for frames of `shape`."""
    return np.multiply.outer(shifts, np.ones(nodes_for(shape), np.float32))
