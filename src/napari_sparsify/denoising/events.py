"""Putting back brief, small events that a series's filters took for noise."""

import itertools

import numpy as np

from ..core.patches import patch_sums
from ..core.runtime import parallel_map
from ..core.types import Array

# In deviations of the noise. An event goes back in full from one more. Noise alone reaches this
# about once in a million pixels.
_LEAST_EVIDENCE = 5.0
# What the quick search must see of an event for it to be looked at.
_WORTH_A_LOOK = 3.8
_WIDTHS = (0.8, 1.3, 2.0, 3.0)
_RADIUS = 7
_SQUARED_DISTANCE = np.sum((np.indices((2 * _RADIUS + 1,) * 2) - _RADIUS) ** 2, axis=0)
_SPOTS = np.exp(-_SQUARED_DISTANCE / (2 * np.square(_WIDTHS)[:, None, None])).astype(np.float32)
_PIXELS_AT_ONCE = 2**18


def lost_events(residual: Array, variance: Array) -> Array:
    """What stands clear of the noise in each plane of the residual, as spots of either sign."""
    planes, noise = (a.reshape(-1, *residual.shape[-2:]) for a in (residual, variance))
    count = max(_PIXELS_AT_ONCE // planes[0].size, 1)
    spans = [slice(at, at + count) for at in range(0, len(planes), count)]
    found = parallel_map(lambda span: _spots_in(planes[span], noise[span]), spans)
    return np.concatenate(list(found)).reshape(residual.shape)


def _spots_in(planes: Array, variance: Array) -> Array:
    margin = [(0, 0), (_RADIUS, _RADIUS), (_RADIUS, _RADIUS)]
    scaled = np.pad(planes / np.sqrt(variance), margin)
    # Two boxes of 3 make a tent, whose squares add up to 19 along each axis.
    inner = slice(_RADIUS - 2, 2 - _RADIUS)
    quick = np.abs(patch_sums(patch_sums(scaled[:, inner, inner], (1, 3, 3)), (1, 3, 3))) / 19
    places = np.argwhere(quick > _WORTH_A_LOOK)
    heights = quick[tuple(places.T)]
    padded = np.pad(quick, [(0, 0), (1, 1), (1, 1)])
    for down, across in itertools.product(range(3), repeat=2):
        peak = heights >= padded[tuple((places + np.array([0, down, across])).T)]
        places, heights = places[peak], heights[peak]
    found = np.zeros_like(scaled)
    windows = np.lib.stride_tricks.sliding_window_view(scaled, _SPOTS.shape[1:], (1, 2))
    lengths = np.linalg.norm(_SPOTS, axis=(1, 2))
    scores = np.tensordot(windows[tuple(places.T)], _SPOTS, ((1, 2), (1, 2))) / lengths
    # One at a time, strongest first, so that neighbours do not put the same light back twice.
    clear = np.abs(scores).max(axis=1) > _LEAST_EVIDENCE
    for plane, row, column in places[clear][np.argsort(-heights[clear], kind="stable")]:
        window = (plane, slice(row, row + 2 * _RADIUS + 1), slice(column, column + 2 * _RADIUS + 1))
        own = np.tensordot(_SPOTS, scaled[window] - found[window]) / lengths
        best = np.abs(own).argmax()
        evidence = min(max(abs(own[best]) - _LEAST_EVIDENCE, 0), 1)
        found[window] += evidence * own[best] / lengths[best] * _SPOTS[best]
    return np.asarray(found[:, _RADIUS:-_RADIUS, _RADIUS:-_RADIUS] * np.sqrt(variance))
