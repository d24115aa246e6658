"""Wrote the files in this folder, with the package as it was at commit 982884c."""

import sys
from pathlib import Path

import numpy as np

import napari_sparsify as nsp

if __name__ == "__main__":
    folder = Path(sys.argv[1])
    rng = np.random.default_rng(0)
    ramp = np.add.outer(np.arange(96), np.arange(96)) / 4
    nsp.learn(rng.normal(ramp), patch_size=3, n_iter=2).save(folder / "model.npz")
    nsp.estimate_noise(rng.poisson([ramp, 4 * ramp]), channel_axis=0).save(folder / "noise.npz")

    # With no noise to remove, the values that were saved are these.
    values = np.arange(2 * 3 * 8 * 10, dtype=np.float32).reshape(2, 3, 8, 10)
    options = {"sigma": 0, "axes": (1, 2, 3), "channel_axis": 0, "spacing": (2, 0.5, 0.25)}
    nsp.denoise(values, **options).save(folder / "volume.ome.tif")
    nsp.denoise(values[0], sigma=0).save(folder / "um.ome.tif", spacing=(1, 3, 3), unit="um")
    nsp.denoise_to_disk(values, folder / "volume.ome.zarr", unit="nm", **options)

    scan = nsp.Scan.from_image((values[0] * (1 + 1j)).astype(np.complex64))
    result = nsp.reconstruct(nsp.Scan(scan.data, scan.mask, scan.axes, (0.5, 0.75), 3.0))
    result.save(folder / "scan.nii.gz")
    result.save(folder / "scan.cfl")
