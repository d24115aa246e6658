"""Frames that were processed, striped or very faint, against a blur tuned on the ground truth."""

from collections import defaultdict

import numpy as np
from common import data_folder, heading, row
from scipy import ndimage

import napari_sparsify as nsp

METHODS = ("nonlocal", "orthonormal")

kinds = defaultdict(list)
for path in sorted(data_folder(__doc__).glob("untidy/*.npz")):
    clean, noisy = (np.load(path)[name].astype(float) for name in ("clean", "noisy"))
    blurs = (ndimage.gaussian_filter(noisy, width) for width in np.geomspace(0.3, 24, 60))
    blur = min(np.mean((image - clean) ** 2) for image in blurs)
    # One frame cannot show that ripple is no lattice, so the user has to say.
    asked = ["ripple"] * path.stem.startswith("ripple")
    results = [nsp.denoise(noisy, method=method, remove=asked) for method in METHODS]
    errors = [np.mean((result.image - clean) ** 2) for result in results]
    kinds[path.stem.rpartition("-")[0]].append(10 * np.log10(blur / np.array(errors)))
heading("dB over the tuned blur", "Kind", *METHODS)
for name, gains in kinds.items():
    row(name, *np.mean(gains, axis=0))
row("Mean", *np.mean(np.concatenate(list(kinds.values())), axis=0))
