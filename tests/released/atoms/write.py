"""Wrote the store in this folder, in format 1, and the frames that it must give."""

import sys
from pathlib import Path

import numpy as np
from scipy import ndimage

import napari_sparsify as nsp

if __name__ == "__main__":
    folder, rng = Path(sys.argv[1]), np.random.default_rng(0)
    scene = 100 + 300 * ndimage.gaussian_filter(rng.normal(size=(64, 64)), 2)
    bends = 30 * ndimage.gaussian_filter(rng.normal(size=(12, 2, 64, 64)), 14, axes=(2, 3))
    places = np.indices(scene.shape) + bends + rng.normal(size=(12, 2, 1, 1))
    movie = np.stack([ndimage.map_coordinates(scene, own)[8:-8, 8:-8] for own in places])
    movie += rng.normal(0, 2, movie.shape)
    result = nsp.denoise(movie.astype("f4"), axis_names="TYX", spacing=(0.5, 1, 1))
    result.save(folder / "movie.atoms.zarr")
    print(result.motion)
    np.save(folder / "some.npy", result.image[::5, ::3, ::3])
