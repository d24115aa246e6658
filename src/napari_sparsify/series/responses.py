"""Keeping responses: in the frame in which one begins, its size is refitted to the raw data.

Every filter spreads an onset over the frames around it, which lowers the first. That loss is too
faint to find in the residual. But the atoms' traces tell when something begins, and their images
tell where, so one number is left to fit. Nothing is added that the atoms do not already show.

An *atom* is an image in a tile of the frame, with a *trace*: its weight in each frame. The *union*
is the filter of space-time patches whose estimate is blended with the atoms'.
"""

from __future__ import annotations

import numpy as np
from scipy import ndimage

from ..core.algebra import row_energy, smoothstep
from ..core.types import Array
from ..priors.spot_recovery import lost_spots
from .atoms import Atoms

# A step of a trace is an onset if it exceeds the mean step of the surrounding frames by this
# factor. So the smooth traces of things that move have none.
_ONSET_FACTOR = 3.5
_SURROUNDING_FRAMES = 21
# Each pair below is where a test starts to count, and where it counts fully.
# The excess of an onset and of a strong one, in standard deviations of the trace's noise.
_ONSET_EXCESS = (0.25, 0.55)
_STRONG_ONSET_EXCESS = (2.5, 4.5)
# The union blurs a fine image: one whose steps from pixel to pixel hold such a share of its energy.
# A cell of 8 pixels across has 0.3, and a spot of 2 has 1.
_FINE_SHARES = (0.65, 0.95)
# Noise has fine images too, but its traces do not reach such a mean square.
_SIGNAL_MEAN_SQUARES = (2.5, 4.0)
# The height of a flash. A series has many more pixels than an image in which noise may stand out,
# so these are higher than for the spots of an image.
_FLASH_Z_SCORES = (5.0, 6.0)
# A flash is absent so many frames before and after.
_FLASH_GAP = 2
# The union spreads a strong onset over so many frames.
_SPREAD_FRAMES = 15
# Marks are kept in bytes, since there are as many as there are values in the traces.
_FULL_MARK = 255


def onsets_in(traces: Array, images: Array) -> Array:
    """Mark the onsets in a tile's `traces`, and the frames in which the union would blur an atom.

    `traces` are (atoms, components, frames), and their `images` (atoms, pixels) are in units of the
    noise's standard deviation. Returns (2, atoms, components, frames), from 0 to 255. The first
    marks are the onsets. The second are near strong onsets, and in all frames of a fine image.
    """
    traces = traces * np.sqrt(row_energy(images))[:, None, None]
    steps = np.abs(np.diff(traces, prepend=traces[..., :1]))
    excess = steps - _ONSET_FACTOR * ndimage.uniform_filter1d(steps, _SURROUNDING_FRAMES)
    onsets = smoothstep(excess, _ONSET_EXCESS) * (steps >= ndimage.maximum_filter1d(steps, 3))
    near = ndimage.maximum_filter1d(smoothstep(excess, _STRONG_ONSET_EXCESS), _SPREAD_FRAMES)
    fineness = row_energy(np.diff(images)) / (row_energy(images) + 1e-30)
    fine = smoothstep(fineness, _FINE_SHARES)[:, None, None]
    clear = smoothstep(np.mean(traces**2, axis=-1, keepdims=True), _SIGNAL_MEAN_SQUARES)
    blurred = np.maximum(near, fine * clear) * (1 - onsets)
    return np.asarray(np.rint(_FULL_MARK * np.stack([onsets, blurred])), np.uint8)


def refitted(atoms: Atoms, deviation: Array, run: slice, residual: Array, change: Array) -> Array:
    """Return the correction to add to the blended estimate of a `run` of a scene's frames.

    `residual` is the noisy frames less that estimate, and `change` is what the union has added to
    the atoms' estimate. Along each atom's image, the residual goes back at an onset, and the change
    is taken out again where it blurs. Those two and the result are (components, frames, *axes).
    `deviation` (*axes) is the noise's standard deviation.
    """
    correction = np.zeros_like(residual)
    for place, tile in atoms.tiles.items():
        marks = tile.onsets[..., run] / np.float32(_FULL_MARK)
        if not (used := marks.any(axis=(0, 2, 3))).any():
            continue
        region, images = atoms.tiling.region(place), tile.images[used]
        estimators = images / deviation[region].ravel() ** 2
        estimators /= np.vecdot(estimators, images)[:, None] + 1e-30
        lost, blurred = (
            array[:, :, *region].reshape(-1, images.shape[1])
            @ estimators.T
            * mark.reshape(len(images), -1).T
            for array, mark in zip((residual, change), marks[:, used], strict=True)
        )
        faded = images * atoms.tiling.weights(place).ravel()
        correction[:, :, *region] += ((lost - blurred) @ faded).reshape(
            *correction.shape[:2], *atoms.tiling.tile
        )
    return correction


def lost_flashes(denoised: Array, residual: Array, variance: Array) -> Array:
    """Return what the `residual` holds of flashes: spots that are significant in one frame only.

    The residual is the noisy frames less the `denoised` ones, so adding the result to those
    restores the flashes. `variance` is that of the noise, and all arrays are (components, frames,
    *axes). The fit is the same as for the spots of a single image.
    """
    frames = np.pad(np.arange(denoised.shape[1]), _FLASH_GAP, "reflect")
    earlier, later = frames[: -2 * _FLASH_GAP], frames[2 * _FLASH_GAP :]
    before, after = denoised[:, earlier], denoised[:, later]
    # The variance follows each frame's light, so a dip of shot noise would seem too clear.
    variance = np.maximum(variance, (variance[:, earlier] + variance[:, later]) / 2)
    brief = denoised - np.clip(denoised, np.minimum(before, after), np.maximum(before, after))
    # Where all is new in each frame, that would only hide what the residual shows by itself.
    is_sparse = np.mean(brief * brief / variance) < 1
    return lost_spots(residual, variance, brief if is_sparse else None, _FLASH_Z_SCORES)
