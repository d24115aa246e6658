"""Real and simulated movies with nothing given: decibels, artefacts, and what learning adds."""

from pathlib import Path

import numpy as np
import simulations
import tifffile
from common import data_folder, heading, psnr, read, row, timed
from scipy import ndimage
from skimage.feature import peak_local_max

import napari_sparsify as nsp

INNER = np.s_[:, 8:-8, 8:-8]


def held_out_halves(movie: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Two movies at half the size with independent noise: the diagonals of each 2×2 block.

    Both would share a blank scan line, and reward keeping it. So it is taken from a distant frame,
    and is NaN in the first movie, which is the judge.
    """
    blank = np.broadcast_to((movie == 0).mean(axis=2, keepdims=True) > 0.9, movie.shape)
    frames, rows, columns = movie.shape
    mended, blank = (
        array.reshape(frames, rows // 2, 2, columns // 2, 2)
        for array in (np.where(blank, np.roll(movie, frames // 2, 0), movie).astype("f4"), blank)
    )
    judge = mended[:, :, 0, :, 1] + mended[:, :, 1, :, 0]
    judge[blank.any(axis=(2, 4))] = np.nan
    return judge, mended[:, :, 0, :, 0] + mended[:, :, 1, :, 1]


def score(truth: np.ndarray, noisy: np.ndarray, image: np.ndarray) -> float:
    """The PSNR; or against a judge, which has NaN and noise of its own, the fall of the error."""
    truth, noisy, image = (array[INNER].astype(float) for array in (truth, noisy, image))
    if np.isfinite(truth).all():
        return psnr(image, truth, np.ptp(truth))
    noise = np.nanmean((noisy - truth) ** 2) / 2
    return float(10 * np.log10(noise / (np.nanmean((image - truth) ** 2) - noise)))


def movies_in(data: Path) -> dict[str, tuple[np.ndarray, np.ndarray]]:
    folder, rng = data / "recordings", np.random.default_rng(0)
    video, colony = np.load(folder / "beads.npz")["video"], np.load(folder / "colony.npz")["clean"]
    # The beads are dark and well lit. Here they are bright, at a few photons a pixel.
    beads = np.maximum(2 + (np.median(video) - video.astype(float)) / 2, 0.3)
    return {
        "two_photon": held_out_halves(tifffile.imread(folder / "two_photon.tif")),
        "beads": simulations.with_shot_noise(beads, rng),
        "colony": (colony.astype("f4"), rng.poisson(colony).astype("f4")),
        "live_cell": simulations.live_cell(read(folder / "nuclei.png")),
        "flowing": simulations.flowing(read(folder / "actin.png")),
        "dendrites": simulations.dendrites(read(folder / "tissue.png")),
        "diffusing": simulations.diffusing(),
    }


def centres(movie: np.ndarray, frames: np.ndarray, near: np.ndarray) -> np.ndarray:
    """The peak of the blurred movie within 3 pixels of each place (places, 2) in its frame."""
    smooth = np.pad(ndimage.gaussian_filter(movie, (0, 1.5, 1.5)), ((0, 0), (4, 4), (4, 4)), "edge")
    found = []
    for frame, (y, x) in zip(frames, np.rint(near).astype(int), strict=True):
        patch = smooth[frame, y : y + 9, x : x + 9]
        down, across = np.add(np.unravel_index(patch[1:-1, 1:-1].argmax(), (7, 7)), 1)
        before, top, after = np.array(
            [patch[down - 1 : down + 2, across], patch[down, across - 1 : across + 2]]
        ).T
        vertex = np.clip((after - before) / (2 * (2 * top - before - after) + 1e-9), -0.5, 0.5)
        found.append(vertex + np.add((y, x), (down, across)) - 4)
    return np.array(found)


def diffusion_ratio(clean: np.ndarray, image: np.ndarray, length: int = 50) -> float:
    """The slope of the mean squared displacement over lags 1 to 10, over that in the clean movie.

    The clean movie's bright peaks are followed for `length` frames, and found again in the image.
    """
    tracks: list[np.ndarray] = []
    for start in range(0, len(clean) - length + 1, length):
        first = ndimage.gaussian_filter(clean[start], 1.5)
        least = (np.median(first) + first.max()) / 2
        places = [peak_local_max(first, 5, least, exclude_border=10)]
        for frame in clean[start : start + length]:
            inside = np.clip(places[-1], 0, np.subtract(frame.shape, 1))
            places.append(centres(frame[None], np.zeros(len(inside), int), inside))
        true = np.clip(places[1:], 0, np.subtract(first.shape, 1))
        frames = np.repeat(np.arange(length), true.shape[1])
        seen = centres(image[start : start + length], frames, true.reshape(-1, 2))
        tracks.append(np.array([true, seen.reshape(true.shape)]))
    both, lags = np.concatenate(tracks, axis=2), np.arange(1, 11)
    squares = [np.mean((both[:, lag:] - both[:, :-lag]) ** 2, axis=(1, 2, 3)) for lag in lags]
    true_slope, seen_slope = np.polyfit(lags, squares, 1)[0]
    return float(seen_slope / true_slope)


def artefacts(clean: np.ndarray, image: np.ndarray) -> tuple[float, float, float]:
    """Of a growing colony: seams, dark spots and ghosts, where its background is still empty."""
    background = np.median(clean[0])
    empty = ndimage.binary_erosion(
        clean < background + 0.1 * np.ptp(clean[0]), np.ones((1, 13, 13)), border_value=1
    )
    error = image - clean
    # A seam is a place where the error steps in all frames.
    steps = np.sqrt(np.mean(np.diff(error - error.mean(axis=0), axis=2) ** 2, axis=0))
    steps = steps[empty.all(axis=0)[:, 1:]]
    # A ghost is an error in proportion to what will be there in the end.
    future = np.broadcast_to(clean[-1] - clean[-1].mean(), clean.shape)
    ghost = np.polyfit(future[empty], error[empty], 1)[0]
    return np.quantile(steps, 0.999) / np.median(steps), np.mean(image < 0), ghost


def false_events(seeds: int = 10) -> int:
    """Runs of frames in which a slowly rising cell is off by over its raw trace's noise."""
    count = 0
    for seed in range(seeds):
        clean, noisy, cell = simulations.slow_rise(seed)
        raw, denoised = nsp.denoise(noisy, axis_names="TYX").traces(cell) - clean[:, cell].mean(1)
        count += ndimage.label(np.abs(denoised) > raw.std())[1]
    return count


def main(data: Path) -> None:
    movies, images = movies_in(data), {}
    heading(
        "dB", "Movie", "Input", "Default", "Seconds", "One class", "orthonormal", "dct", "Union"
    )
    for name, (truth, noisy) in movies.items():
        result, seconds = timed(nsp.denoise, noisy, axis_names="TYX")
        images[name], union = result.image, result.union
        one = nsp.learn(noisy, method="union", n_classes=1, axis_names="TYX")
        others = [
            score(truth, noisy, nsp.denoise(noisy, axis_names="TYX", **options).image)
            for options in ({"model": one}, {"method": "orthonormal"}, {"method": "dct"})
        ]
        scores = (score(truth, noisy, image) for image in (noisy, result.image))
        row(name, *scores, seconds, *others, union.describe())
    heading("Measurements and artefacts", "What", "Value")
    for name in ("diffusing", "beads"):
        row(f"D in {name}, over the true one", diffusion_ratio(movies[name][0], images[name]))
    seams, negative, ghost = artefacts(movies["colony"][0], images["colony"])
    row("Seams in colony", float(seams))
    row("Pixels below zero in colony", f"{negative:.3%}")
    row("Ghost in colony", f"{ghost:.2%}")
    row("False transients in 7,000 frames", false_events())


if __name__ == "__main__":
    main(data_folder(__doc__))
