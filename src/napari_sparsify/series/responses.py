"""Keeping responses: in the frame in which one begins, its size is refitted to the raw data.

Every filter spreads an onset over the frames around it, which lowers the first. That loss is too
faint to find in the residual. But the atoms' traces tell when something begins, and their images
tell where, so one number is left to fit. Nothing is added that the atoms do not already show.
"""

from __future__ import annotations

import numpy as np
from scipy import ndimage

from ..core.algebra import row_energy, smoothstep
from ..core.types import Array
from ..priors.spot_recovery import lost_signal
from .atoms import Atoms

# A step of a trace is an onset if it is well above the mean step of so many frames around it. So
# the smooth traces of things that move have none.
_ABRUPT, _AROUND = 3.5, 21
# In deviations of the trace's noise: where that excess starts to count and where it counts fully,
# for an onset and for a strong one.
_ONSET = (0.25, 0.55)
_STRONG_ONSET = (2.5, 4.5)
# The union spreads a strong onset over so many frames.
_SPREAD_FRAMES = 15
# The union blurs an image whose steps from pixel to pixel hold such a share of its energy. A cell
# of 8 pixels across has 0.3, and a spot of 2 has 1.
_FINE = (0.65, 0.95)
# Noise has fine images too, but its traces do not reach such a mean square.
_CLEAR = (2.5, 4.0)
# A flash is missing so many frames before and after. A series has many more pixels than an image in
# which noise may stand out, so it starts to count, and counts fully, at more deviations than there.
_FLASH_APART = 2
_FLASH = (5.0, 6.0)
# Marks are kept in bytes, since there are as many as there are values in the traces.
_FULL = 255


def onsets_in(traces: Array, images: Array) -> Array:
    """For traces (atoms, components, frames) of images (atoms, pixels) whose noise is 1.

    Returns (2, atoms, components, frames), from 0 to 255: the onsets, and where the union would
    blur the atom, which is near strong onsets and in all frames of a fine image.
    """
    traces = traces * np.sqrt(row_energy(images))[:, None, None]
    steps = np.abs(np.diff(traces, prepend=traces[..., :1]))
    excess = steps - _ABRUPT * ndimage.uniform_filter1d(steps, _AROUND)
    onsets = smoothstep(excess, _ONSET) * (steps >= ndimage.maximum_filter1d(steps, 3))
    near = ndimage.maximum_filter1d(smoothstep(excess, _STRONG_ONSET), _SPREAD_FRAMES)
    fine = smoothstep(row_energy(np.diff(images)) / (row_energy(images) + 1e-30), _FINE)[
        :, None, None
    ]
    clear = smoothstep(np.mean(traces**2, axis=-1, keepdims=True), _CLEAR)
    blurred = np.maximum(near, fine * clear) * (1 - onsets)
    return np.asarray(np.rint(_FULL * np.stack([onsets, blurred])), np.uint8)


def refitted(atoms: Atoms, deviation: Array, run: slice, residual: Array, change: Array) -> Array:
    """What to add to an estimate of a `run` of frames, which leaves this `residual`.

    Along each atom's image, the residual goes back at an onset, and the union's `change` is taken
    out again where it blurs. Both are (components, frames, *axes), and `deviation` is (*axes).
    """
    found = np.zeros_like(residual)
    for place, tile in atoms.tiles.items():
        marks = tile.onsets[..., run] / np.float32(_FULL)
        if not (used := marks.any(axis=(0, 2, 3))).any():
            continue
        region, images = atoms.tiling.region(place), tile.images[used]
        readers = images / deviation[region].ravel() ** 2
        readers /= np.vecdot(readers, images)[:, None] + 1e-30
        lost, blurred = (
            array[:, :, *region].reshape(-1, images.shape[1])
            @ readers.T
            * mark.reshape(len(images), -1).T
            for array, mark in zip((residual, change), marks[:, used], strict=True)
        )
        faded = images * atoms.tiling.weights(place).ravel()
        found[:, :, *region] += ((lost - blurred) @ faded).reshape(
            *found.shape[:2], *atoms.tiling.tile
        )
    return found


def lost_flashes(denoised: Array, residual: Array, variance: Array) -> Array:
    """What the `residual` holds of spots that are significant in one frame and gone in others.

    All are (components, frames, *axes). It is the same fit as for the spots of a single image.
    """
    frames = np.pad(np.arange(denoised.shape[1]), _FLASH_APART, "reflect")
    earlier, later = frames[: -2 * _FLASH_APART], frames[2 * _FLASH_APART :]
    before, after = denoised[:, earlier], denoised[:, later]
    # The variance follows each frame's light, so a dip of shot noise would seem too clear.
    variance = np.maximum(variance, (variance[:, earlier] + variance[:, later]) / 2)
    brief = denoised - np.clip(denoised, np.minimum(before, after), np.maximum(before, after))
    # Where all is new in each frame, that would only hide what the residual shows by itself.
    is_sparse = np.mean(brief * brief / variance) < 1
    return lost_signal(residual, variance, brief if is_sparse else None, _FLASH)
