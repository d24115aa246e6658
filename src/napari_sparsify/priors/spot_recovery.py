"""Restoring the intensity of significant spots, bright or dark, at any scale.

Every filter shrinks what it is unsure of, so a feature near the noise loses part of its light. Here
a Gaussian spot is fitted to the residual at each compact peak or dip, to find what was lost.
"""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from ..core.algebra import row_energy, smoothstep
from ..core.patches import patch_sums
from ..core.runtime import parallel_map
from ..core.types import Array

# Between these z-scores, the share of a spot that is restored rises from none to all. Noise alone
# reaches their middle about once in a million pixels.
_Z_SCORES = (4.75, 5.6)
# A peak is fitted only if the quick search sees this share of the lower z-score.
_CANDIDATE_SHARE = 0.65
# Restoring a spot lets noise back in. That pays only if its peak is this many times the RMS
# unevenness around it, which corners and edges are not. Again the share rises between the two.
# They are for a width of one pixel, and are raised for wider spots, which are more easily mimicked.
_PEAK_OVER_UNEVENNESS = (2.9, 5.8)
# Each scale has half the resolution of the last.
_SCALES = 3
# The standard deviations of the Gaussian spots that are fitted, in the pixels of each scale.
_WIDTHS = np.array([0.8, 1.1, 1.5])[:, None]
# A spot is fitted in a flattened square window, whose pixels' offsets are `_DOWN` and `_ACROSS`.
_RADIUS = 5
_SIDE = 2 * _RADIUS + 1
_DOWN, _ACROSS = (np.indices((_SIDE, _SIDE)) - _RADIUS).reshape(2, -1)
_PIXELS_AT_ONCE = 2**18


def _gaussians(widths: Array, norm: int) -> Array:
    """Return Gaussians (widths, pixels of a window), each with an L1 or L2 `norm` of 1."""
    bells = np.exp(-(_DOWN**2 + _ACROSS**2) / (2 * widths**2))
    return np.asarray(bells / np.linalg.norm(bells, norm, axis=1, keepdims=True), np.float32)


def _amplitude_filters(probes: Array) -> Array:
    """Scale `probes` (widths, pixels) into columns that give 1 for the spot of the same width."""
    return np.asarray(probes.T / np.sum(probes * _SPOTS, axis=1))


def _ring_residuals() -> Array:
    """Return the matrix that takes a window to a ring around its middle, less its fitted plane.

    It is (pixels of a window, pixels of the ring), and the ring lies 3 to 5 pixels from the middle.
    What it leaves is the unevenness around a spot.
    """
    ring = np.abs(np.hypot(_DOWN, _ACROSS) - 4.05) < 1.15
    plane = np.stack([np.ones(_SIDE**2), _DOWN, _ACROSS], axis=1)[ring]
    picks = np.eye(_SIDE**2)[:, ring]
    return np.asarray(picks - picks @ plane @ np.linalg.pinv(plane), np.float32)


# (widths, pixels of a window). A spot's *amplitude* is the multiple of its row that it equals.
_SPOTS = _gaussians(_WIDTHS, 2)
# A window times these filters gives the amplitude of a spot above its surroundings, for each width.
_OVER_SURROUND = _amplitude_filters(_gaussians(_WIDTHS, 1) - _gaussians(2.2 * _WIDTHS, 1))
# These give the amplitude to restore. They are a little wider than the spots, so that they catch
# all of a spot's light even if its width or centre is not exact.
_WHOLE_LIGHT = _amplitude_filters(_gaussians(1.2 * _WIDTHS, 2))
_RING_RESIDUALS = _ring_residuals()


def lost_spots(
    residual: Array,
    variance: Array,
    kept: Array | None = None,
    limits: tuple[float, float] = _Z_SCORES,
) -> Array:
    """Return an image of the significant spots in each plane of `residual` (..., rows, columns).

    The residual is a filter's input minus its output, so adding the result to the output restores
    the spots. Its noise must be white, with this `variance` at each pixel. If the output is given
    as `kept`, what it still shows of a spot counts as evidence too. All have the same shape.

    Between the two z-scores of `limits`, the share of a spot that is returned rises from 0 to 1.
    """
    shape = (-1, *residual.shape[-2:])
    planes, noise = residual.reshape(shape), variance.reshape(shape)
    count = max(_PIXELS_AT_ONCE // planes[0].size, 1)

    def find(span: slice) -> Array:
        kept_planes = None if kept is None else kept.reshape(shape)[span]
        return _at_all_scales(planes[span], noise[span], kept_planes, limits, _SCALES)

    spans = [slice(at, at + count) for at in range(0, len(planes), count)]
    return np.concatenate(list(parallel_map(find, spans))).reshape(residual.shape)


def _at_all_scales(
    residual: Array, variance: Array, kept: Array | None, limits: tuple[float, float], scales: int
) -> Array:
    """Fit spots to (planes, rows, columns), and then to what remains at half the resolution.

    `scales` counts this one and those still to come. Returns the sum of all their spots, at this
    resolution. The other arguments are those of `lost_spots`.
    """
    spots = _fitted_spots(residual, variance, kept, limits)
    if scales == 1 or min(residual.shape[1:]) < 2 * _SIDE:
        return spots
    coarse = _at_all_scales(
        _halved(residual - spots),
        _halved(variance) / 4,
        None if kept is None else _halved(kept + spots),
        limits,
        scales - 1,
    )
    if coarse.any():
        doubled = coarse.repeat(2, axis=1).repeat(2, axis=2)
        doubled = _blurred(np.pad(doubled, [(0, 0), (1, 1), (1, 1)], "edge"))
        spots[:, : doubled.shape[1], : doubled.shape[2]] += doubled
    return spots


def _halved(planes: Array) -> Array:
    """Return the means of 2×2 pixels of (planes, rows, columns). An odd last line is dropped."""
    rows, columns = (size // 2 * 2 for size in planes.shape[1:])
    planes = planes[:, :rows:2, :columns] + planes[:, 1:rows:2, :columns]
    return np.asarray((planes[..., ::2] + planes[..., 1::2]) / 4)


def _blurred(planes: Array) -> Array:
    """Blur each plane by (1, 2, 1) / 4 along both axes, which takes a pixel off each side."""
    return patch_sums(patch_sums(planes, (1, 2, 2)), (1, 2, 2)) / 16


def _fitted_spots(
    residual: Array, variance: Array, kept: Array | None, limits: tuple[float, float]
) -> Array:
    """Return the image of the significant spots at one scale, for (planes, rows, columns).

    The arguments are those of `lost_spots`. Each candidate gets the best of the `_WIDTHS`, and its
    amplitude is scaled by the evidence for it, from 0 to 1.
    """
    margin = [(0, 0), (_RADIUS, _RADIUS), (_RADIUS, _RADIUS)]
    # Outside the plane, the residual counts as zero and the filter's output as mirrored.
    padded_residual = np.pad(residual, margin)
    padded_kept = None if kept is None else np.pad(kept, margin, "reflect")
    places = _candidates(padded_residual, padded_kept, _CANDIDATE_SHARE * limits[0], variance)

    def around(image: Array) -> Array:
        """Return the window of a padded `image` at each candidate, as (candidates, pixels)."""
        return sliding_window_view(image, (_SIDE, _SIDE), (1, 2))[places].reshape(-1, _SIDE**2)

    removed = around(padded_residual)
    # These are (candidates, widths). `lost` is the least-squares amplitude of a spot in the
    # residual, and `noise` is its standard error. `heights` add what the filter has kept of it.
    noise = np.sqrt(around(np.pad(variance, margin, "edge")) @ _SPOTS.T**2)
    lost = removed @ _SPOTS.T
    amplitudes = removed @ _WHOLE_LIGHT
    picture = None if padded_kept is None else around(padded_kept)
    heights = lost if picture is None else lost + picture @ _OVER_SURROUND
    residual_evidence = smoothstep(np.abs(lost) / noise, limits)
    evidence = np.maximum(residual_evidence, smoothstep(np.abs(heights) / noise, limits))
    # In choosing the width, the lost part counts for more than the structure that it sat on.
    scores = np.abs(heights + 2 * lost) / noise * evidence
    if picture is not None:
        ring = picture @ _RING_RESIDUALS
        uneven = np.sqrt(row_energy(ring) / ring.shape[1])[:, None] + 1e-9
        evidence = evidence * smoothstep(
            np.abs(heights) * _SPOTS.max(axis=1) / uneven / _WIDTHS.T**0.7, _PEAK_OVER_UNEVENNESS
        )
        # A spot that is significant in the residual alone is restored whatever surrounds it.
        evidence = np.maximum(evidence, residual_evidence)
    best = scores.argmax(axis=1)
    amplitudes = (amplitudes * evidence).astype(np.float32)[np.arange(len(best)), best]
    used = amplitudes != 0
    plane, row, column = (index[used, None] for index in places)
    spots = np.zeros_like(padded_residual)
    pixels = (plane, row + _RADIUS + _DOWN, column + _RADIUS + _ACROSS)
    np.add.at(spots, pixels, amplitudes[used, None] * _SPOTS[best[used]])
    return spots[:, _RADIUS:-_RADIUS, _RADIUS:-_RADIUS]


def _candidates(
    padded_residual: Array, padded_kept: Array | None, least_z_score: float, variance: Array
) -> tuple[Array, ...]:
    """Return the planes, rows and columns of the peaks and dips that pass a quick test.

    The test is on the blurred residual, plus the filter's blurred output less its local mean. Its
    magnitude must be a local maximum, and exceed `least_z_score` standard deviations of the blurred
    noise. The two padded arrays have a margin of `_RADIUS`, unlike `variance` and the indices.
    """

    def inner(planes: Array, margin: int) -> Array:
        return planes[:, margin:-margin, margin:-margin]

    if padded_kept is None:
        quick = _blurred(_blurred(inner(padded_residual, _RADIUS - 3)))
    else:
        quick = _blurred(_blurred(inner(padded_residual + padded_kept, _RADIUS - 3)))
        quick -= patch_sums(inner(padded_kept, _RADIUS - 4), (1, 7, 7)) / 49
    quick = np.square(quick, out=quick)
    # The two blurs leave 70 / 256 of the noise's standard deviation.
    peaks = inner(quick, 1) > np.float32((least_z_score * 70 / 256) ** 2) * variance
    rows, columns = peaks.shape[1:]
    for down, across in np.ndindex(3, 3):
        # Of two equal neighbours, only the first is a peak.
        beats = np.greater if (down, across) < (1, 1) else np.greater_equal
        peaks &= beats(inner(quick, 1), quick[:, down : down + rows, across : across + columns])
    return np.unravel_index(np.flatnonzero(peaks), peaks.shape)
