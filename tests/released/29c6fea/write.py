"""Wrote the files in this folder, with the package as it was at commit 29c6fea."""

import sys
from pathlib import Path

import numpy as np
from scipy import ndimage

import napari_sparsify as nsp

if __name__ == "__main__":
    folder = Path(sys.argv[1])
    rng = np.random.default_rng(0)
    y, x = np.indices((128, 128))
    scene = 100 + 60 * np.sin(y / 17) * np.cos(x / 23)

    def noise(*shape: int) -> np.ndarray:
        return rng.normal(0, 10, shape or scene.shape)

    frames = scene + noise() + noise(13, 128, 128)
    images = {
        "patterns": scene + noise() + 0.7 * noise(128, 1) + 10 * np.sin(0.9 * x + 0.3 * y),
        "grain": scene + 3 * ndimage.gaussian_filter(noise(), 0.7),
        "series": (frames[1:] + frames[:-1]) / 2,
        "patchy": scene + noise() * (1 + (x / 70) ** 2),
        "photons": rng.poisson(scene / 2000),
    }
    for name, image in images.items():
        found = nsp.estimate_noise(image)
        found.save(folder / f"{name}.npz")
        print(name, found)

    # With no noise to remove, the values that were saved are these.
    values = np.arange(2 * 3 * 8 * 10, dtype=np.float32).reshape(2, 3, 8, 10)
    options = {"sigma": 0, "axis_names": "CZYX", "spacing": (2, 0.5, 0.25)}
    nsp.denoise(values, **options).save(folder / "volume.ome.tif")
    nsp.denoise_to_disk(values, folder / "volume.ome.zarr", unit="nm", **options)
    options |= {"axis_names": "ZYX", "unit": "mm"}
    nsp.denoise(values[0], **options).save(folder / "volume.nii.gz")
