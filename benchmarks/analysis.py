"""The K-plane paper's Table 1 and Figure 1.

Writes the mosaics to analysis-mosaics.png in the current folder.
"""

import numpy as np
from common import data_folder, heading, psnr, read, row, with_noise
from matplotlib.figure import Figure

import napari_sparsify as nsp

IMAGES, SIGMAS = ("lena", "house", "peppers"), (5, 10, 15, 20)
# The paper's Table 1, as [sigma][image].
PUBLISHED = {
    "analysis_ksvd": [
        [38.43, 39.20, 37.89],
        [34.85, 35.27, 33.80],
        [32.59, 33.00, 31.31],
        [31.42, 31.49, 29.80],
    ],
    "kplane": [
        [38.20, 38.68, 37.23],
        [34.82, 35.06, 33.34],
        [33.02, 33.00, 31.14],
        [31.52, 31.57, 29.47],
    ],
    "subset_pursuit": [
        [38.40, 38.90, 37.73],
        [35.13, 35.23, 33.83],
        [33.22, 33.25, 31.61],
        [31.90, 31.88, 30.05],
    ],
}

data = data_folder(__doc__)
images = {name: read(data / f"set12/{name}.png") for name in IMAGES}
figure = Figure(figsize=(7, 7), layout="constrained")
gaps = {method: [] for method in PUBLISHED}
heading("Ours (the paper's), dB", "Method", "σ", *IMAGES)
for (method, published), panels in zip(PUBLISHED.items(), figure.subplots(3, 3), strict=True):
    for sigma, theirs in zip(SIGMAS, published, strict=True):
        results = [
            nsp.denoise(with_noise(x, sigma), method=method, sigma=sigma) for x in images.values()
        ]
        ours = list(map(psnr, results, images.values()))
        gaps[method] += list(np.subtract(ours, theirs))
        row(method, sigma, *(f"{a:.2f} ({b:.2f})" for a, b in zip(ours, theirs, strict=True)))
        if sigma == 10:
            for panel, result, name in zip(panels, results, IMAGES, strict=True):
                panel.imshow(result.models[0].mosaic(), cmap="gray")
                panel.set(title=f"{method}, {name}", xticks=[], yticks=[])
figure.savefig("analysis-mosaics.png", dpi=90)
heading("Against the paper, dB", "Method", "Mean", "Worst cell")
for method, own in gaps.items():
    row(method, f"{np.mean(own):+.2f}", f"{min(own):+.2f}")
