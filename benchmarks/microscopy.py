"""Real microscope noise (FMD) with nothing given, against a blur tuned on the ground truth."""

from collections import defaultdict

import numpy as np
from common import data_folder, heading, psnr, read, row
from scipy import ndimage

import napari_sparsify as nsp

METHODS = ("nonlocal", "orthonormal", "dct")

data = data_folder(__doc__)
for kind in ("raw", "avg8"):
    groups = defaultdict(list)
    for path in sorted(data.glob(f"fmd/{kind}/*.png")):
        noisy, truth = read(path), read(data / "fmd/gt" / path.name)
        widths = np.geomspace(0.3, 6, 40)
        blur = max(psnr(ndimage.gaussian_filter(noisy, width), truth) for width in widths)
        ours = [psnr(nsp.denoise(noisy, method=method), truth) for method in METHODS]
        groups[path.stem.rpartition("_")[0]].append([psnr(noisy, truth), blur, *ours])
    heading(f"fmd/{kind}, PSNR in dB", "Group", "Input", "Tuned blur", *METHODS)
    for name, scores in groups.items():
        row(name, *np.mean(scores, axis=0))
    row("Mean", *np.mean(np.concatenate(list(groups.values())), axis=0))
