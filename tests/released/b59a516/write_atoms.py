"""Wrote the store beside it, and the frames that it gave, when it was run with commit b59a516."""

import sys
from pathlib import Path

import numpy as np
from scipy import ndimage

import napari_sparsify as nsp

if __name__ == "__main__":
    folder, rng = Path(sys.argv[1]), np.random.default_rng(0)
    scene = 100 + 300 * ndimage.gaussian_filter(rng.normal(size=(56, 56)), 2)
    bends = 30 * ndimage.gaussian_filter(rng.normal(size=(8, 2, 56, 56)), 14, axes=(2, 3))
    places = np.indices(scene.shape) + bends + 2 * rng.normal(size=(8, 2, 1, 1))
    movie = np.stack([ndimage.map_coordinates(scene, own)[8:-8, 8:-8] for own in places])
    movie = movie * np.linspace(1, 1.2, 8)[:, None, None] + rng.normal(0, 2, movie.shape)
    result = nsp.denoise(movie.astype("f4"), axis_names="TYX", method="dct")
    result.save(store := folder / "movie.atoms.zarr")
    print(result.motion)
    np.save(folder / "frames.npy", np.asarray(nsp.read_image(store))[:, ::2, ::2])
