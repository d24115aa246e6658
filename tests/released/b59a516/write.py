"""Wrote the files beside it, when it was run with commit b59a516."""

import sys
from pathlib import Path

import numpy as np

import napari_sparsify as nsp

if __name__ == "__main__":
    folder, rng = Path(sys.argv[1]), np.random.default_rng(0)
    scene = 100 + 60 * np.kron(rng.random((4, 4)), np.ones((8, 8)))
    movie = rng.normal(scene + rng.normal(0, 6, (8, 32, 1)), 5).astype(np.uint8)
    np.save(folder / "movie.npy", movie)
    result = nsp.denoise(movie, method="dct", axis_names="TYX")
    result.save(folder / "movie.ome.tif")
    result.noise.save(folder / "noise.npz")
    result.measure(np.eye(32, dtype=int)).to_csv(folder / "means.csv", index=False)
