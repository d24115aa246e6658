"""The analysis methods' time against bm3d's, and our OMP against scikit-learn's."""

import bm3d
import numpy as np
from common import data_folder, heading, read, row, timed, with_noise
from sklearn.linear_model import orthogonal_mp_gram

import napari_sparsify as nsp

house = read(data_folder(__doc__) / "set12/house.png")
noisy = with_noise(house, 10)
peer_seconds = timed(bm3d.bm3d, noisy, 10)[1]
heading("Learning plus denoising on House, σ = 10", "Method", "Time over bm3d's")
for method in ("analysis_ksvd", "kplane", "subset_pursuit"):
    row(method, timed(nsp.denoise, noisy, method=method, sigma=10)[1] / peer_seconds)

model = nsp.learn(house, method="ksvd", n_iter=2)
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
