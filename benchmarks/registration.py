"""The motion that `denoise` finds, beside jnormcorre's. It needs jax<0.9."""

import dask.array as da
import numpy as np
from common import data_folder, heading, row, timed
from jnormcorre.motion_correction import MotionCorrect
from recordings import simulated
from scipy import ndimage

import napari_sparsify as nsp

EDGE = 16


def ours(movie: np.ndarray) -> nsp.Motion:
    return nsp.denoise(da.from_array(movie), axis_names="TYX").motion


def corrected(movie: np.ndarray, patch: tuple[int, int] | None) -> MotionCorrect:
    stride, overlap = patch or (96, 32)
    corrector = MotionCorrect(
        movie,
        max_shifts=(12, 12),
        niter_rig=3,
        pw_rigid=patch is not None,
        strides=(stride, stride),
        overlaps=(overlap, overlap),
    )
    corrector.motion_correct()
    return corrector


def theirs(movie: np.ndarray) -> np.ndarray:
    """Displacements (frames, 2, rows, columns). It reports only its rigid ones."""
    shifts = np.array(corrected(movie, None).shifts_rig)
    return -shifts[..., None, None] * np.ones(movie.shape[1:])


def error(found: np.ndarray, flow: np.ndarray) -> float:
    """RMS in pixels. `flow` is given every 8 pixels, and leads from a frame to its rest."""
    places = np.arange(EDGE, found.shape[-1] - EDGE, 8)
    found = found[..., places[:, None], places]
    grid, errors = np.array(np.meshgrid(places, places, indexing="ij")), []
    for own, true in zip(found, flow.astype(float), strict=True):
        seen = (grid - true.mean(axis=(1, 2), keepdims=True)) / 8
        errors.append(own + [ndimage.map_coordinates(a, seen, mode="nearest") for a in true])
    # Each has its own idea of where the scene rests.
    return float(np.std(errors - np.mean(errors, axis=0)))


data = data_folder(__doc__)
heading("Error in pixels", "Data", "Ours", "jnormcorre, rigid")
for name in ("shaking", "bending", "calcium"):
    stored = np.load(data / f"series/{name}.npz")
    movie = stored["noisy"].astype(np.float32)
    flow = stored["flow"] if "flow" in stored else np.zeros((len(movie), 2, 2, 2))
    motion = ours(movie)
    found = np.array([motion.at(t) for t in range(len(movie))])
    row(name, error(found, flow), error(theirs(movie), flow))

heading("200 frames of 512×512", "Ours", "jnormcorre, rigid", "jnormcorre, patches of 128")
movie = np.array([noisy for _, noisy in simulated(200, 512, 2.5)], np.float32)
seconds = timed(ours, movie)[1]
row("1×", *(f"{timed(corrected, movie, patch)[1] / seconds:.1f}×" for patch in (None, (96, 32))))
