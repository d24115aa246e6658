"""Series with nothing given: movies that move, and how much of a response is kept."""

import numpy as np
from common import data_folder, heading, psnr, row
from recordings import simulated

import napari_sparsify as nsp

METHODS = ("nonlocal", "orthonormal")
SIZES = (0.25, 0.5, 1, 2)


def moving() -> None:
    heading("PSNR, 12 pixels in from the edges", "Data", "motion=None", *METHODS, "nonlocal, whole")
    inner = np.s_[:, 12:-12, 12:-12]
    for name in ("shaking", "bending"):
        clean, noisy = (
            np.load(data / f"series/{name}.npz")[k].astype("f4") for k in ("clean", "noisy")
        )
        options = [{"motion": None}, *({"method": method} for method in METHODS)]
        images = [nsp.denoise(noisy, **own).image for own in options]
        scores = [psnr(image[inner], clean[inner], clean.max()) for image in images]
        row(name, *scores, psnr(images[1], clean, clean.max()))


def heights() -> None:
    heading("Height kept, by ΔF/F", "Frames", "Method", *map(str, SIZES), "Trace error over raw")
    stored = np.load(data / "series/graded.npz")
    cells = np.array([stored["labels"] == label for label in range(1, 37)])
    cells = cells / cells.sum(axis=(1, 2), keepdims=True)

    def traces(movie: np.ndarray) -> np.ndarray:
        return np.tensordot(movie.astype("f4"), cells, ((1, 2), (1, 2)))

    def height(own: np.ndarray, size: float) -> float:
        onsets = np.argwhere(stored["events"] == size)
        return np.mean([own[t, c] - own[t - 12 : t - 2, c].mean() for t, c in onsets if t > 12])

    truth, raw = traces(stored["clean"]), traces(stored["noisy"])
    for pieces in (1, 10):
        for method in METHODS:
            parts = np.split(stored["noisy"], pieces)
            found = np.concatenate([traces(nsp.denoise(own, method=method).image) for own in parts])
            kept = [f"{height(found, size) / height(truth, size):.0%}" for size in SIZES]
            ratios = np.linalg.norm(found - truth, axis=0) / np.linalg.norm(raw - truth, axis=0)
            row(len(parts[0]), method, *kept, float(np.median(ratios)))


def length() -> None:
    heading("2,048 still frames of 96×96", "Learned from at once", "PSNR")
    clean, noisy = map(np.array, zip(*simulated(2048, 96, 0), strict=True))
    for pieces in (8, 1):
        found = np.concatenate([nsp.denoise(own).image for own in np.split(noisy, pieces)])
        row(2048 // pieces, psnr(found, clean, np.ptp(clean)))


data = data_folder(__doc__)
moving()
heights()
length()
