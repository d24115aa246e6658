"""The K-plane paper's Table 1 and Figure 1, and our OMP against scikit-learn's.

Writes the mosaics to analysis-mosaics.png in the current folder.
"""

import bm3d
import numpy as np
from common import data_folder, heading, psnr, read, row, timed, with_noise
from matplotlib.figure import Figure
from sklearn.linear_model import orthogonal_mp_gram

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
peer_seconds = timed(bm3d.bm3d, with_noise(images["house"], 10), 10)[1]
figure = Figure(figsize=(7, 7), layout="constrained")
panels = figure.subplots(3, 3)
summary = []
heading("Ours (the paper's), dB", "Method", "σ", *IMAGES)
for (method, published), own_panels in zip(PUBLISHED.items(), panels, strict=True):
    scores, house_seconds = np.empty((len(SIGMAS), len(IMAGES))), []
    for i, sigma in enumerate(SIGMAS):
        for j, (name, image) in enumerate(images.items()):
            result, seconds = timed(
                nsp.denoise, with_noise(image, sigma), method=method, sigma=sigma
            )
            scores[i, j] = psnr(result, image)
            house_seconds += [seconds] * (name == "house")
            if sigma == 10:
                own_panels[j].imshow(result.models[0].mosaic(), cmap="gray")
                own_panels[j].set(title=f"{method}, {name}", xticks=[], yticks=[])
        row(
            method,
            sigma,
            *(f"{a:.2f} ({b:.2f})" for a, b in zip(scores[i], published[i], strict=True)),
        )
    gaps = scores - published
    summary.append(
        (
            method,
            f"{gaps.mean():+.2f}",
            f"{gaps.min():+.2f}",
            f"{max(house_seconds) / peer_seconds:.1f}",
        )
    )
figure.savefig("analysis-mosaics.png", dpi=90)
heading(
    "Against the paper", "Method", "Mean, dB", "Worst cell, dB", "Longest time on House over bm3d's"
)
for line in summary:
    row(*line)

model = nsp.learn(images["lena"], method="ksvd", n_iter=2)
signals = np.random.default_rng(0).standard_normal((10_000, 64))
ours = timed(model.encode, signals, sparsity=8, workers=1)[1]
theirs = timed(
    lambda: orthogonal_mp_gram(
        model.matrix @ model.matrix.T, model.matrix @ signals.T, n_nonzero_coefs=8
    )
)[1]
print(
    f"\nOMP, 10,000 signals, 8 of 256 atoms, one thread: {theirs / ours:.1f}× scikit-learn's speed"
)
