"""Undersampled MRI with default settings, against BART and SigPy at their best λ for each case."""

from dataclasses import replace

import numpy as np
import sigpy.mri.app
from common import data_folder, heading, psnr, row
from mri_cases import best_score, cases

import napari_sparsify as nsp

WEIGHTS = (1e-4, 3e-4, 1e-3, 3e-3, 1e-2, 3e-2, 1e-1)


def sigpy_score(full: np.ndarray, mask: np.ndarray) -> float:
    measured, maps = full * mask, np.ones_like(full)
    if len(full) > 1:
        maps = sigpy.mri.app.EspiritCalib(measured, calib_width=20, crop=0, show_pbar=False).run()
    images = (
        sigpy.mri.app.L1WaveletRecon(measured, maps, weight, max_iter=100, show_pbar=False).run()
        for weight in WEIGHTS
    )
    return max(best_score(maps * image, full, mask) for image in images)


data = data_folder(__doc__)
heading("PSNR in dB", "Case", "Zero filled", "SigPy", "BART", "Default", "dct")
table = []
for case in cases(data):
    scan = case.scan
    zero_filled = psnr(scan.zero_filled, scan.reference, scan.reference.max())
    bart = max(best_score(case.bart(weight)[0], case.full, case.mask) for weight in WEIGHTS)
    results = (nsp.reconstruct(scan, method=m) for m in ("orthonormal", "dct"))
    ours = [psnr(own.rss, scan.reference, scan.reference.max()) for own in results]
    table.append([zero_filled, sigpy_score(case.full, case.mask), bart, *ours])
    row(case.name, *table[-1])
row("Mean", *np.mean(table, axis=0))

spiral = nsp.read_kspace(data / "mri/files/mripy_spiral.mat", image_shape=(260, 360))
third = spiral.undersample(np.indices(spiral.mask_shape)[0] % 3 == 0)
truth = third.reference
# Gridding gets the better of the file's density weights and ours, each at its best scale.
gridded = [third.zero_filled, replace(third, density=spiral.density).zero_filled]
gridding = max(psnr(g * np.vdot(g, truth) / np.vdot(g, g), truth, truth.max()) for g in gridded)
heading("The spiral's every third interleave, dB", "Gridding", "Default", "dct")
images = (nsp.reconstruct(third, method=m).rss for m in ("orthonormal", "dct"))
row(gridding, *(psnr(image, truth, truth.max()) for image in images))
