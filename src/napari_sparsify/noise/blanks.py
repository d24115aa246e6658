"""Pixels that carry no measurement: NaN, blank lines, stamps, padding, masks and saturation.

They are found from the values alone, so every stage gets the same answer before the noise is known.
Noise does not repeat a value for long. Only darkness does, where no photon arrived. A *stamp* is a
frame counter or clock that a camera writes into the image.
"""

import numpy as np
from scipy import ndimage

from ..core.patches import local_means, patch_sums, spread_over_patches
from ..core.types import PLANE, Array
from .hot_pixels import neighbour_extreme

# Noise does not leave a run of so many pixels along an edge constant,
_MIN_RUN = 24
# nor a square with this side.
_MIN_SQUARE = 16
# A value was not measured if noise would repeat it so often with less than this probability.
_MAX_PROBABILITY = 1e-7
# A stamp lies within so many pixels of a corner,
_MAX_STAMP_LENGTH = 32
# and differs from the next row by this many times what that row differs from the one after.
_MIN_STAMP_STEP = 12


def unmeasured(image: Array, series: bool = False) -> Array:
    """Return the mask of the pixels in `image` (..., rows, columns) that carry no measurement.

    Those are NaN, `blank_lines`, stamps, and constant borders and squares unless they are merely
    dark. In a `series`, the first axis is the frames, and pixels that never change count too.
    """
    edges = _borders(image)
    blank = edges | _plateaus(image, _MIN_SQUARE)
    if series and len(image) > 2:
        blank |= _frozen(image)
    if blank.any():
        blank &= ~_darkness(image)
    if (edges := edges & blank).any():
        # A mask reaches from the border into every bay of its outline.
        masked = image == image[edges].min()
        for at in np.ndindex(image.shape[:-2]):
            blank[at] |= ndimage.binary_propagation(edges[at], mask=masked[at])
    return np.asarray(blank | blank_lines(image) | _stamps(image) | np.isnan(image))


def blank_lines(image: Array) -> Array:
    """Return the mask of whole rows and columns of a value that is rare in the lines beside them.

    `image` is (..., rows, columns). Registration leaves such lines along the edges and, if it moves
    each line, inside the frame.
    """
    blank = np.zeros(image.shape, bool)
    for turned, marks in ((image, blank), (image.mT, blank.mT)):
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
                    # The limit is squared, as a frame has many lines and a recording many frames.
                    if (
                        min(share, 1) ** length < _MAX_PROBABILITY**2
                        and length > plane.shape[1] / 2
                    ):
                        marks[at][run] |= same
    return blank


def _only_value(lines: Array) -> Array:
    """Return the one value of each line along the last axis, or NaN if it has several.

    NaN in a line is ignored.
    """
    lowest = np.fmin.reduce(lines, axis=-1)
    return np.where(lowest == np.fmax.reduce(lines, axis=-1), lowest, np.nan)


def dropped_rows(frames: Array, series: bool = True) -> Array:
    """Return the (..., rows) mask of the dark, blank rows inside `frames` (..., rows, columns).

    Blank rows that reach the top or bottom edge do not count. In a `series`, whose first axis is
    the frames, neither do rows that are blank in most frames.
    """
    # A row that a flash saturated is not blank.
    dark = (frames == 0) | (frames <= np.fmin.reduce(frames, PLANE, keepdims=True))
    rows = np.asarray((blank_lines(frames) & dark).mean(axis=-1) > 0.5)
    for inwards in (np.s_[..., :], np.s_[..., ::-1]):
        rows[inwards] &= ~np.logical_and.accumulate(rows[inwards], axis=-1)
    return rows & (rows.mean(axis=0) <= 0.5) if series else rows


def interpolate_rows(planes: Array, rows: Array) -> None:
    """Replace rows of `planes` in place, by linear interpolation between the nearest other rows.

    `planes` is (..., rows, columns), and `rows` (..., rows) marks those to replace. NaN stays NaN.
    """
    for at in map(tuple, np.argwhere(rows.any(axis=-1))):
        plane, known = planes[at], np.flatnonzero(~rows[at])
        places = np.interp(np.flatnonzero(rows[at]), known, np.arange(len(known)))
        above, below = (plane[known[way(places).astype(int)]] for way in (np.floor, np.ceil))
        between = above + (places % 1)[:, None] * (below - above)
        between = np.where(np.isnan(between), np.fmin(above, below), between)
        plane[rows[at]] = np.where(np.isnan(plane[rows[at]]), np.nan, between)


def _plateaus(image: Array, side: int) -> Array:
    """Return the mask of pixels that lie in a constant square of `side` × `side` pixels."""
    if min(image.shape[-2:]) < side:
        return np.zeros(image.shape, bool)
    depth = (1,) * (image.ndim - 2)
    varies = patch_sums(image[..., 1:] != image[..., :-1], (*depth, side, side - 1))
    if varies.all():
        return np.zeros(image.shape, bool)
    varies |= patch_sums(image[..., 1:, :] != image[..., :-1, :], (*depth, side - 1, side))
    return spread_over_patches(~varies, (*depth, side, side))


def _borders(image: Array) -> Array:
    """Return the mask of each long run of one value along an edge, and inwards while it lasts."""
    border = np.zeros(image.shape, bool)
    depth = (1,) * (image.ndim - 1)
    for turned, marks in ((image, border), (image.mT, border.mT)):
        if turned.shape[-1] < _MIN_RUN:
            continue
        for inwards in (np.s_[..., :, :], np.s_[..., ::-1, :]):
            edge = turned[inwards][..., :1, :]
            varies = patch_sums(edge[..., 1:] != edge[..., :-1], (*depth, _MIN_RUN - 1))
            if not varies.all():
                same = np.logical_and.accumulate(turned[inwards] == edge, axis=-2)
                marks[inwards] |= same & spread_over_patches(~varies, (*depth, _MIN_RUN))
    return border


def _frozen(frames: Array) -> Array:
    """Return the mask of pixels that never change, while their neighbours seldom repeat a value.

    `frames` are (frames, ..., rows, columns), and the mask has the shape of one frame.
    """
    repeats = np.mean(frames[1:] == frames[:-1], axis=0, dtype=np.float32)
    if not (frozen := repeats == 1).any():
        return np.asarray(frozen)
    total, count = (local_means(values * ~frozen, (5, 5)) for values in (repeats, np.float32(1)))
    return np.asarray(
        frozen & ((total / np.maximum(count, 1e-3)) ** (len(frames) - 1) < _MAX_PROBABILITY)
    )


def _darkness(image: Array) -> Array:
    """Return the mask of pixels at the lowest value, if that is because they caught no photon.

    One decision is made for the whole `image`, so the mask has all those pixels or none. An area
    that was masked out ends at its outline. Darkness goes on behind the photons that lie beside it,
    and many of those come singly.
    """
    lowest: Array = image == np.fmin.reduce(image, axis=None)
    single = image == np.fmin.reduce(
        image, axis=None, where=~lowest, initial=np.fmax.reduce(image, None)
    )
    areas = lowest & _plateaus(image, 4)
    # These count the lit pixels that follow a dark area, those of them with darkness behind them,
    # and those that hold a single photon, which is the second lowest value.
    counts = np.zeros(3)
    for area, dark, photon in ((areas, lowest, single), (areas.mT, lowest.mT, single.mT)):
        lit = area[..., :-2] & ~dark[..., 1:-1]
        counts += lit.sum(), (lit & dark[..., 2:]).sum(), (lit & photon[..., 1:-1]).sum()
    beside, behind, singly = counts
    return lowest & (behind > beside / 12 or singly > beside / 5)


def _stamps(image: Array) -> Array:
    """Return the mask of stamps, which lie at either end of the top or the bottom row."""
    stamped = np.zeros(image.shape, bool)
    if min(image.shape[-2:]) < _MIN_RUN:
        return stamped
    for corner in (np.s_[..., ::down, ::across] for down in (1, -1) for across in (1, -1)):
        steps = np.abs(
            np.diff(np.nan_to_num(image[corner][..., :4, :_MAX_STAMP_LENGTH]) * 1.0, axis=-2)
        )
        steps = steps.reshape(-1, *steps.shape[-2:]).mean(axis=0)
        outliers = np.flatnonzero(steps[0] > _MIN_STAMP_STEP * np.quantile(steps[1:], 0.9))
        # A photon is an outlier too, but it is alone, or in darkness where most steps are zero.
        if len(outliers) > max(outliers, default=0) / 2 + 0.5 and np.median(steps[1:]) > 0:
            stamped[corner][..., 0, : outliers[-1] + 1] = True
    return stamped


def is_drawing(plane: Array) -> bool:
    """True if a plane has only constant areas and their edges, as a mask or a label image has.

    Noise would leave lone maxima.
    """
    changes = np.count_nonzero(np.abs(np.diff(plane)) > 0)
    if changes > 0.3 * plane.size:
        return False
    peaks = np.count_nonzero(plane > neighbour_extreme(plane, np.fmax))
    return bool(peaks <= 0.004 * changes)


def fill(image: Array, missing: Array | None = None) -> Array:
    """Return `image` with its missing pixels replaced by a smooth continuation of those around.

    `missing` is a mask of the image's shape, and by default marks NaN. Values spread along all
    axes. If no pixel is missing, `image` itself is returned, and if all are, zeros.
    """
    missing = np.isnan(image) if missing is None else missing
    if not missing.any():
        return image
    if missing.all():
        return np.zeros_like(image)
    # Most gaps are a line or two, and nothing beyond the blur's reach, 7 pixels, counts.
    (gaps,) = ndimage.find_objects(missing.astype(np.uint8))
    box = tuple(slice(max(span.start - 7, 0), span.stop + 7) for span in gaps)
    filled = image.copy()
    filled[box] = _continued(image[box], missing[box])
    return filled


def _continued(image: Array, missing: Array) -> Array:
    """Fill in a Gaussian mean of the valid pixels, or beyond its reach the nearest such mean."""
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
