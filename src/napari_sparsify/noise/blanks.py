"""Pixels that carry no measurement: NaN, blank lines, stamps, padding, masks and saturation.

They are found from the values alone, so every stage gets the same answer before the noise is known.
Noise does not repeat a value for long. Only darkness does, where no photon arrived.
"""

import numpy as np
from scipy import ndimage

from ..core.patches import local_means, patch_sums, spread_over_patches
from ..core.types import PLANE, Array
from .hot_pixels import neighbour_extreme

# In pixels: a run along an edge, and the side of a square, that noise does not leave constant.
_RUN, _SQUARE = 24, 16
# A value that would repeat so often with less than this probability was not measured.
_CHANCE = 1e-7
# A stamp lies within so many pixels of a corner, and departs from the next row by this many times
# what that row does from the one after.
_STAMP, _STAMP_STEP = 32, 12


def unmeasured(image: Array, series: bool = False) -> Array:
    """Which pixels of (..., rows, columns) carry no measurement. A `series` has frames first."""
    edges = _borders(image)
    found = edges | _plateaus(image, _SQUARE)
    if series and len(image) > 2:
        found |= _frozen(image)
    if found.any():
        found &= ~_darkness(image)
    if (edges := edges & found).any():
        # A mask reaches from the border into every bay of its outline.
        masked = image == image[edges].min()
        for at in np.ndindex(image.shape[:-2]):
            found[at] |= ndimage.binary_propagation(edges[at], mask=masked[at])
    return np.asarray(found | blank_lines(image) | _stamps(image) | np.isnan(image))


def blank_lines(image: Array) -> Array:
    """Whole rows and columns of one value, which the lines beside them seldom have.

    Registration leaves them along the edges and, if it moves each line, inside the frame.
    """
    found = np.zeros(image.shape, bool)
    for turned, marks in ((image, found), (image.mT, found.mT)):
        # A few pixels rule most lines out.
        constant = ~np.isnan(_only_value(turned[..., :: turned.shape[-1] // 8 + 1]))
        for at in map(tuple, np.argwhere(constant.any(axis=-1))):
            plane, values = turned[at], _only_value(turned[at])
            for (run,) in ndimage.find_objects(ndimage.label(~np.isnan(values))[0]):
                beside = [n for n in (run.start - 1, run.stop) if 0 <= n < len(plane)]
                if beside and (values[run] == (value := values[run.start])).all():
                    same = plane[run] == value
                    length = same.sum(axis=1).min()
                    share = np.sum(plane[beside] == value, axis=1).max() / length
                    # Squared, because a frame has many lines, and a recording many frames.
                    if min(share, 1) ** length < _CHANCE**2 and length > plane.shape[1] / 2:
                        marks[at][run] |= same
    return found


def _only_value(lines: Array) -> Array:
    """Of each line along the last axis, whatever pixels it lacks; NaN if it has several."""
    lowest = np.fmin.reduce(lines, axis=-1)
    return np.where(lowest == np.fmax.reduce(lines, axis=-1), lowest, np.nan)


def dropped_rows(frames: Array, series: bool = True) -> Array:
    """The (..., rows) that are blank inside their plane, and in a `series` only in some frames."""
    # A row that a flash saturated is not blank.
    dark = (frames == 0) | (frames <= np.fmin.reduce(frames, PLANE, keepdims=True))
    rows = np.asarray((blank_lines(frames) & dark).mean(axis=-1) > 0.5)
    for inwards in (np.s_[..., :], np.s_[..., ::-1]):
        rows[inwards] &= ~np.logical_and.accumulate(rows[inwards], axis=-1)
    return rows & (rows.mean(axis=0) <= 0.5) if series else rows


def interpolate_rows(planes: Array, rows: Array) -> None:
    """Replace the `rows` (..., rows) of the planes, in place, from the nearest that are not."""
    for at in map(tuple, np.argwhere(rows.any(axis=-1))):
        plane, known = planes[at], np.flatnonzero(~rows[at])
        places = np.interp(np.flatnonzero(rows[at]), known, np.arange(len(known)))
        above, below = (plane[known[way(places).astype(int)]] for way in (np.floor, np.ceil))
        between = above + (places % 1)[:, None] * (below - above)
        between = np.where(np.isnan(between), np.fmin(above, below), between)
        plane[rows[at]] = np.where(np.isnan(plane[rows[at]]), np.nan, between)


def _plateaus(image: Array, side: int) -> Array:
    """Pixels inside a square of `side` whose values are all the same."""
    if min(image.shape[-2:]) < side:
        return np.zeros(image.shape, bool)
    depth = (1,) * (image.ndim - 2)
    varies = patch_sums(image[..., 1:] != image[..., :-1], (*depth, side, side - 1))
    if varies.all():
        return np.zeros(image.shape, bool)
    varies |= patch_sums(image[..., 1:, :] != image[..., :-1, :], (*depth, side - 1, side))
    return spread_over_patches(~varies, (*depth, side, side))


def _borders(image: Array) -> Array:
    """From each long run of one value along an edge, inwards for as long as that value lasts."""
    found, depth = np.zeros(image.shape, bool), (1,) * (image.ndim - 1)
    for turned, marks in ((image, found), (image.mT, found.mT)):
        for inwards in (np.s_[..., :, :], np.s_[..., ::-1, :]) * (turned.shape[-1] >= _RUN):
            edge = turned[inwards][..., :1, :]
            varies = patch_sums(edge[..., 1:] != edge[..., :-1], (*depth, _RUN - 1))
            if not varies.all():
                same = np.logical_and.accumulate(turned[inwards] == edge, axis=-2)
                marks[inwards] |= same & spread_over_patches(~varies, (*depth, _RUN))
    return found


def _frozen(frames: Array) -> Array:
    """Pixels that never change, while those around them seldom repeat a value."""
    repeats = np.mean(frames[1:] == frames[:-1], axis=0, dtype=np.float32)
    if not (frozen := repeats == 1).any():
        return np.asarray(frozen)
    total, count = (local_means(own * ~frozen, (5, 5)) for own in (repeats, np.float32(1)))
    return np.asarray(frozen & ((total / np.maximum(count, 1e-3)) ** (len(frames) - 1) < _CHANCE))


def _darkness(image: Array) -> Array:
    """The pixels at the lowest value, if they are so because they caught no photon.

    A mask ends at its outline. Darkness goes on behind the photons that lie beside it, and many of
    those come singly.
    """
    lowest: Array = image == np.fmin.reduce(image, axis=None)
    single = image == np.fmin.reduce(
        image, axis=None, where=~lowest, initial=np.fmax.reduce(image, None)
    )
    areas, counts = lowest & _plateaus(image, 4), np.zeros(3)
    for area, dark, one in ((areas, lowest, single), (areas.mT, lowest.mT, single.mT)):
        lit = area[..., :-2] & ~dark[..., 1:-1]
        counts += lit.sum(), (lit & dark[..., 2:]).sum(), (lit & one[..., 1:-1]).sum()
    beside, behind, singly = counts
    return lowest & (behind > beside / 12 or singly > beside / 5)


def _stamps(image: Array) -> Array:
    """A camera's frame counter or clock, which it writes over the first pixels of the top row."""
    found = np.zeros(image.shape, bool)
    if min(image.shape[-2:]) < _RUN:
        return found
    for corner in (np.s_[..., ::down, ::across] for down in (1, -1) for across in (1, -1)):
        steps = np.abs(np.diff(np.nan_to_num(image[corner][..., :4, :_STAMP]) * 1.0, axis=-2))
        steps = steps.reshape(-1, *steps.shape[-2:]).mean(axis=0)
        wild = np.flatnonzero(steps[0] > _STAMP_STEP * np.quantile(steps[1:], 0.9))
        # A photon is wild too, but it is alone, or in darkness where most steps are zero.
        if len(wild) > max(wild, default=0) / 2 + 0.5 and np.median(steps[1:]) > 0:
            found[corner][..., 0, : wild[-1] + 1] = True
    return found


def is_drawing(plane: Array) -> bool:
    """Whether the plane is flat areas and their edges, like a mask: noise leaves lone extremes."""
    changes = np.count_nonzero(np.abs(np.diff(plane)) > 0)
    if changes > 0.3 * plane.size:
        return False
    peaks = np.count_nonzero(plane > neighbour_extreme(plane, np.fmax))
    return bool(peaks <= 0.004 * changes)


def fill(image: Array, missing: Array | None = None) -> Array:
    """Replace the missing pixels, by default NaN, by a smooth continuation of those around."""
    missing = np.isnan(image) if missing is None else missing
    if not missing.any():
        return image
    if missing.all():
        return np.zeros_like(image)
    # Most gaps are a line or two, and nothing beyond the blur's reach from them counts.
    (gaps,) = ndimage.find_objects(missing.astype(np.uint8))
    box = tuple(slice(max(span.start - 7, 0), span.stop + 7) for span in gaps)
    filled = image.copy()
    filled[box] = _continued(image[box], missing[box])
    return filled


def _continued(image: Array, missing: Array) -> Array:
    weight = ndimage.gaussian_filter((~missing).astype(image.dtype), 1.5)
    total = ndimage.gaussian_filter(np.where(missing, 0, image), 1.5)
    reached = weight > 0.05
    smooth = total / np.maximum(weight, 1e-30)
    if not reached[missing].all():
        nearest = ndimage.distance_transform_edt(
            missing & ~reached, return_distances=False, return_indices=True
        )
        smooth = smooth[tuple(nearest)]
    return np.where(missing, smooth, image)
