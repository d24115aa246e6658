"""`register` on scenes that mislead, and beside jnormcorre, which needs jax<0.9."""

from pathlib import Path

import numpy as np
import tifffile
from common import data_folder, heading, row, timed
from hard_scenes import FRAMES, SCENES, recorded, shaking, shifted
from scipy import ndimage

import napari_sparsify as nsp

EDGE, SEEDS = 16, 10


def rms(values: np.ndarray, axis: int | None = None) -> np.ndarray:
    return np.sqrt(np.mean(np.square(values), axis=axis))


def shift_error(found: np.ndarray, true: np.ndarray) -> float:
    """RMS along one axis. Each registration has its own idea of where the scene rests."""
    return float(rms(found - true - np.median(found - true, axis=0)))


def trial(kind: str, seed: int, size: float) -> tuple[nsp.Motion, float, np.ndarray]:
    """The motion, its error in reliable frames, and each raw trace's error over that with none."""
    rng = np.random.default_rng(seed)
    scene, shifts = SCENES[kind](rng), shaking(rng, FRAMES, size)
    movie = rng.poisson(recorded(scene, shifts))
    motion, labels = nsp.register(movie, axis_names="TYX"), scene.labels
    present = np.unique(labels)[1:]
    truth = np.ravel([recorded(scene, 0 * shifts)[:, labels == n].mean(axis=1) for n in present])
    registered, raw = (
        nsp.denoise(movie, axis_names="TYX", method="dct", motion=given).measurement(labels).table()
        for given in (motion, None)
    )
    errors = (rms(np.reshape(own.raw - truth, (-1, FRAMES)), 1) for own in (registered, raw))
    followed = motion.reliable
    error = shift_error(motion.shifts[followed], shifts[followed]) if followed.any() else np.nan
    return motion, error, np.divide(*errors)


def sweep() -> None:
    heading(
        f"{SEEDS} seeds of each",
        *("Scene", "Reliable frames", "Their error, median and worst seed"),
        *("Trace error ÷ uncorrected, median and worst ROI", "Still seeds with motion"),
    )
    for kind in SCENES:
        motions, errors, ratios = zip(*(trial(kind, s, 2) for s in range(SEEDS)), strict=True)
        ratios = np.concatenate(ratios)
        row(
            kind,
            f"{np.mean([motion.reliable for motion in motions]):.0%}",
            f"{np.nanmedian(errors):.2f}, {np.nanmax(errors):.2f}",
            f"{np.median(ratios):.2f}, {ratios.max():.2f}",
            sum(trial(kind, seed, 0)[0].found for seed in range(SEEDS)),
        )


def ours(movie: np.ndarray) -> nsp.Motion:
    return nsp.register(movie, axis_names="TYX")


def theirs(movie: np.ndarray, patch: tuple[int, int] | None = None) -> np.ndarray:
    """Its shifts (frames, 2). It reports only the rigid ones."""
    from jnormcorre.motion_correction import MotionCorrect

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
    return -np.array(corrector.shifts_rig)


def field_error(found: np.ndarray, flow: np.ndarray) -> float:
    """RMS in pixels. `flow` is given every 8 pixels, and leads from a frame to its rest."""
    places = np.arange(EDGE, found.shape[-1] - EDGE, 8)
    found = found[..., places[:, None], places]
    grid, errors = np.array(np.meshgrid(places, places, indexing="ij")), []
    for own, true in zip(found, flow.astype(float), strict=True):
        seen = (grid - true.mean(axis=(1, 2), keepdims=True)) / 8
        errors.append(own + [ndimage.map_coordinates(a, seen, mode="nearest") for a in true])
    return float(np.std(errors - np.mean(errors, axis=0)))


def real_frames(data: Path) -> dict[str, np.ndarray]:
    return {
        "two_photon": tifffile.imread(data / "recordings/two_photon.tif"),
        "tirf_200hz": tifffile.imread(data / "series/tirf_200hz.tif"),
        "miniscope_bands": tifffile.imread(data / "recordings/miniscope_bands.tif"),
    }


def beside_jnormcorre(data: Path) -> None:
    heading("Error in pixels", "Data", "Ours", "jnormcorre, rigid")
    for name in ("shaking", "bending", "calcium"):
        stored = np.load(data / f"series/{name}.npz")
        movie = stored["noisy"].astype(np.float32)
        flow = stored["flow"] if "flow" in stored else np.zeros((len(movie), 2, 2, 2))
        motion, rigid = ours(movie), theirs(movie)[..., None, None] * np.ones(movie.shape[1:])
        found = np.array([motion.at(t) for t in range(len(movie))])
        row(name, field_error(found, flow), field_error(rigid, flow))
    # What these recordings move by themselves is not known, and counts as an error of both.
    for name, frames in real_frames(data).items():
        shifts = shaking(np.random.default_rng(0), len(frames), 2.5)
        movie = np.float32(shifted(frames, shifts))
        row(name, shift_error(ours(movie).shifts, shifts), shift_error(theirs(movie), shifts))

    heading("Time, real frames of 512×512", "Ours", "jnormcorre, rigid", "jnormcorre, patches")
    frames = np.tile(real_frames(data)["two_photon"], (1, 3, 3))[:, :560, :560]
    movie = np.float32(shifted(frames, shaking(np.random.default_rng(0), len(frames), 2.5)))
    seconds = timed(ours, movie)[1]
    peers = (timed(theirs, movie, patch)[1] / seconds for patch in (None, (96, 32)))
    row(f"{len(movie) / seconds:.0f} frames a second", *(f"{ratio:.1f}×" for ratio in peers))


if __name__ == "__main__":
    folder = data_folder(__doc__)
    sweep()
    beside_jnormcorre(folder)
