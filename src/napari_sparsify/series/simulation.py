"""A simulated movie, for trying things with no data at hand."""

import numpy as np
import scipy
import skimage
from scipy import ndimage

from ..core.checks import positive_number
from ..core.types import Array


def firing_neurons(shake: float = 0.0) -> tuple[Array, Array, Array]:
    """Simulate calcium imaging of 25 cells, at about three photons a pixel.

    Returns the clean movie and the noisy one, both (160, 112, 112), and the cells' labels (112,
    112) in the coordinates of the scene before it moves. It moves by `shake` pixels RMS along each
    axis. The movies are in photons, the labels are 0 outside the cells, and every call gives the
    same draw.
    """
    frames, side = 160, 112
    rng = np.random.default_rng(0)
    centres = 12 + 22 * np.argwhere(np.ones((5, 5))) + rng.uniform(-5, 5, (25, 2))
    offsets = np.indices((side, side)) - centres[..., None, None]
    distance = np.hypot(*np.moveaxis(offsets / rng.uniform(3.5, 5.5, (25, 2, 1, 1)), 1, 0))
    # The indicator stays out of the nucleus, so a cell is a ring.
    shapes = ndimage.gaussian_filter((distance < 1) - 0.5 * (distance < 0.5), 0.8, axes=(1, 2))
    spikes = (rng.random((25, frames)) < 0.025) * rng.uniform(0.8, 2.5, (25, frames))
    traces = rng.uniform(1.5, 3.5, (25, 1)) * (1 + scipy.signal.lfilter([1], [1, -0.88], spikes))
    neuropil = 1 + 2 * (
        1 - skimage.data.immunohistochemistry()[: 2 * side : 2, : 2 * side : 2, 2] / 255
    )
    clean = (neuropil + np.tensordot(traces.T, shapes, 1)).astype(np.float32)
    if positive_number("shake", shake, or_zero=True):
        shifts = ndimage.gaussian_filter1d(
            np.random.default_rng(1).normal(size=(frames, 2)), 1.5, axis=0
        )
        shifts = (shifts - np.median(shifts, axis=0)) * (shake / shifts.std())
        moved = [
            ndimage.shift(frame, shift, mode="reflect")
            for frame, shift in zip(clean, shifts, strict=True)
        ]
        clean = np.clip(moved, 0, None)
    labels = (distance.argmin(axis=0) + 1) * (distance.min(axis=0) < 1)
    return clean, rng.poisson(clean).astype(np.uint16), labels.astype(np.uint8)
