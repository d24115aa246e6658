"""Restoring the intensity of significant spots, bright or dark, at any scale.

Every filter shrinks what it is unsure of, so a feature near the noise loses part of its light. Here
each compact peak or dip gets, by least squares, what the residual still holds of it.
"""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from ..core.algebra import row_energy, smoothstep
from ..core.patches import patch_sums
from ..core.runtime import parallel_map
from ..core.types import Array

# In deviations of the noise: a feature goes back from none to all of it between these. Noise alone
# reaches their middle about once in a million pixels.
SIGNIFICANT = (4.75, 5.6)
# What the quick search must see of a feature, as a share of that, for it to be looked at.
_WORTH_A_LOOK = 0.65
# Refitting lets noise back in. It is worth that only where a feature stands this far above the
# unevenness around it, as corners and edges do not.
# That is for a width of one pixel; a wider feature is more easily mimicked.
_DISTINCT = (2.9, 5.8)
# Each scale has half the resolution of the last, and these widths in its own pixels.
_SCALES = 3
_WIDTHS = np.array([0.8, 1.1, 1.5])[:, None]
_RADIUS = 5
_SIDE = 2 * _RADIUS + 1
_DOWN, _ACROSS = (np.indices((_SIDE, _SIDE)) - _RADIUS).reshape(2, -1)
_PIXELS_AT_ONCE = 2**18


def _bells(widths: Array, norm: int) -> Array:
    bells = np.exp(-(_DOWN**2 + _ACROSS**2) / (2 * widths**2))
    return np.asarray(bells / np.linalg.norm(bells, norm, axis=1, keepdims=True), np.float32)


def _reading(probes: Array) -> Array:
    """Columns that each give 1 for their own width's spot."""
    return np.asarray(probes.T / np.sum(probes * _SPOTS, axis=1))


def _unevenness() -> Array:
    """Takes a window to the ring around its middle, less the plane that fits the ring."""
    ring = np.abs(np.hypot(_DOWN, _ACROSS) - 4.05) < 1.15
    plane = np.stack([np.ones(_SIDE**2), _DOWN, _ACROSS], axis=1)[ring]
    picks = np.eye(_SIDE**2)[:, ring]
    return np.asarray(picks - picks @ plane @ np.linalg.pinv(plane), np.float32)


_SPOTS = _bells(_WIDTHS, 2)
_OVER_SURROUND = _reading(_bells(_WIDTHS, 1) - _bells(2.2 * _WIDTHS, 1))
# A little wider than the spot, so that its light is whole though its width or centre is not exact.
_LIGHT = _reading(_bells(1.2 * _WIDTHS, 2))
_UNEVENNESS = _unevenness()


def lost_signal(
    residual: Array,
    variance: Array,
    kept: Array | None = None,
    limits: tuple[float, float] = SIGNIFICANT,
) -> Array:
    """The features in each plane of a residual whose noise is white.

    What the filter has `kept` of a feature counts as evidence for it, if that is given.
    """
    shape = (-1, *residual.shape[-2:])
    planes, noise = residual.reshape(shape), variance.reshape(shape)
    count = max(_PIXELS_AT_ONCE // planes[0].size, 1)

    def find(span: slice) -> Array:
        under = None if kept is None else kept.reshape(shape)[span]
        return _at_all_scales(planes[span], noise[span], under, limits, _SCALES)

    spans = [slice(at, at + count) for at in range(0, len(planes), count)]
    return np.concatenate(list(parallel_map(find, spans))).reshape(residual.shape)


def _at_all_scales(
    residual: Array, variance: Array, kept: Array | None, limits: tuple[float, float], scales: int
) -> Array:
    found = _features(residual, variance, kept, limits)
    if scales == 1 or min(residual.shape[1:]) < 2 * _SIDE:
        return found
    coarse = _at_all_scales(
        _halved(residual - found),
        _halved(variance) / 4,
        None if kept is None else _halved(kept + found),
        limits,
        scales - 1,
    )
    if coarse.any():
        doubled = coarse.repeat(2, axis=1).repeat(2, axis=2)
        doubled = _blurred(np.pad(doubled, [(0, 0), (1, 1), (1, 1)], "edge"))
        found[:, : doubled.shape[1], : doubled.shape[2]] += doubled
    return found


def _halved(planes: Array) -> Array:
    rows, columns = (size // 2 * 2 for size in planes.shape[1:])
    planes = planes[:, :rows:2, :columns] + planes[:, 1:rows:2, :columns]
    return np.asarray((planes[..., ::2] + planes[..., 1::2]) / 4)


def _blurred(planes: Array) -> Array:
    """By (1, 2, 1) / 4 along both axes, which takes a pixel off each side."""
    return patch_sums(patch_sums(planes, (1, 2, 2)), (1, 2, 2)) / 16


def _features(
    residual: Array, variance: Array, kept: Array | None, limits: tuple[float, float]
) -> Array:
    margin = [(0, 0), (_RADIUS, _RADIUS), (_RADIUS, _RADIUS)]
    # Outside the plane nothing was removed, and the picture goes on.
    left = np.pad(residual, margin)
    under = None if kept is None else np.pad(kept, margin, "reflect")
    places = _candidates(left, under, _WORTH_A_LOOK * limits[0], variance)

    def around(image: Array) -> Array:
        return sliding_window_view(image, (_SIDE, _SIDE), (1, 2))[places].reshape(-1, _SIDE**2)

    removed = around(left)
    noise = np.sqrt(around(np.pad(variance, margin, "edge")) @ _SPOTS.T**2)
    lost, amounts = removed @ _SPOTS.T, removed @ _LIGHT
    picture = None if under is None else around(under)
    heights = lost if picture is None else lost + picture @ _OVER_SURROUND
    alone = smoothstep(np.abs(lost) / noise, limits)
    evidence = np.maximum(alone, smoothstep(np.abs(heights) / noise, limits))
    # The width is that of what was lost, more than that of what it sat on.
    fits = np.abs(heights + 2 * lost) / noise * evidence
    if picture is not None:
        uneven = np.sqrt(row_energy(picture @ _UNEVENNESS) / _UNEVENNESS.shape[1])[:, None] + 1e-9
        evidence = evidence * smoothstep(
            np.abs(heights) * _SPOTS.max(axis=1) / uneven / _WIDTHS.T**0.7, _DISTINCT
        )
        evidence = np.maximum(evidence, alone)
    best = fits.argmax(axis=1)
    amounts = (amounts * evidence).astype(np.float32)[np.arange(len(best)), best]
    used = amounts != 0
    plane, row, column = (own[used, None] for own in places)
    found = np.zeros_like(left)
    pixels = (plane, row + _RADIUS + _DOWN, column + _RADIUS + _ACROSS)
    np.add.at(found, pixels, amounts[used, None] * _SPOTS[best[used]])
    return found[:, _RADIUS:-_RADIUS, _RADIUS:-_RADIUS]


def _candidates(
    left: Array, under: Array | None, least: float, variance: Array
) -> tuple[Array, ...]:
    """The peaks and dips of a quick filter. The first two have a margin."""

    def inner(planes: Array, margin: int) -> Array:
        return planes[:, margin:-margin, margin:-margin]

    if under is None:
        quick = _blurred(_blurred(inner(left, _RADIUS - 3)))
    else:
        quick = _blurred(_blurred(inner(left + under, _RADIUS - 3)))
        quick -= patch_sums(inner(under, _RADIUS - 4), (1, 7, 7)) / 49
    quick = np.square(quick, out=quick)
    # The blur leaves 70 / 256 of the noise's deviation.
    peaks = inner(quick, 1) > np.float32((least * 70 / 256) ** 2) * variance
    rows, columns = peaks.shape[1:]
    for down, across in np.ndindex(3, 3):
        beats = np.greater if (down, across) < (1, 1) else np.greater_equal
        peaks &= beats(inner(quick, 1), quick[:, down : down + rows, across : across + columns])
    return np.unravel_index(np.flatnonzero(peaks), peaks.shape)
