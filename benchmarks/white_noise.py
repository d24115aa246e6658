"""Simulated white noise on grey images, colour images and a volume, against BM3D and BM4D."""

from collections.abc import Callable
from functools import partial

import bm3d
import bm4d
import numpy as np
from common import data_folder, heading, psnr, read, row, timed, with_noise

import napari_sparsify as nsp


def score(denoise: Callable, images: list[np.ndarray], sigma: float) -> tuple[float, float]:
    noisy = [with_noise(image, sigma, seed) for seed, image in enumerate(images)]
    results, seconds = timed(lambda: [denoise(image) for image in noisy])
    return float(np.mean(list(map(psnr, results, images)))), seconds


def compare(
    name: str, images: list[np.ndarray], sigma: float, peer: Callable, **options: object
) -> None:
    theirs, their_seconds = score(lambda image: peer(image, sigma), images, sigma)
    cells = []
    for method in ("nonlocal", "orthonormal", "dct"):
        own = partial(nsp.denoise, method=method, sigma=sigma, **options)
        # One short pass would show the machine's mood, which the peer's long one evens out.
        ours, seconds = np.median([score(own, images, sigma) for _ in range(5)], axis=0)
        cells.append(f"{ours:.2f} ({their_seconds / seconds:.1f}×)")
    row(
        f"{name}, σ = {sigma}",
        theirs,
        *cells,
        score(partial(nsp.denoise, **options), images, sigma)[0],
    )


data = data_folder(__doc__)
heading(
    "PSNR in dB (speed over the peer's)",
    "Data",
    "Peer",
    "nonlocal",
    "orthonormal",
    "dct",
    "nonlocal, σ not given",
)
for sigma in (15, 25, 50):
    compare("Set12", [read(path) for path in sorted(data.glob("set12/*"))], sigma, bm3d.bm3d)
compare("Colour", [read(path) for path in sorted(data.glob("colour/*"))], 25, bm3d.bm3d_rgb)
compare("Volume", [read(data / "stacks/mni152_t1_clean.npy")], 25, bm4d.bm4d, axes=(0, 1, 2))
