"""(P3) and (P4): the fast steps equal the papers' formulas."""

import numpy as np
from numpy.testing import assert_allclose
from scenes import complex_normal

from napari_sparsify.core.patches import add_patches, gather_patches
from napari_sparsify.papers.transform_denoising import denoise_patches
from napari_sparsify.papers.transform_learning import keep_largest
from napari_sparsify.papers.transform_mri import patch_gram, patch_response


def test_p3_finds_the_least_sparsity_within_the_noise():
    rng = np.random.default_rng(0)
    w = np.eye(64) + 0.02 * rng.standard_normal((64, 64))
    patches = (rng.laplace(size=(20, 64)) * rng.uniform(0.5, 1.5, (20, 1))).astype(np.float32)
    for y, x, s in zip(patches, *denoise_patches(w, patches, 0.01), strict=True):
        codes = keep_largest(np.tile(w @ y, (s + 1, 1)), np.arange(s + 1))
        tries = np.linalg.solve(w.T @ w + 0.01 * np.eye(64), (codes @ w + 0.01 * y).T).T
        within = np.linalg.norm(tries - y, axis=1) <= 1.08 * 8
        assert within.tolist() == [False] * s + [True]
        assert_allclose(x, tries[-1], atol=1e-4)


def test_p4_s_shortcuts_equal_sums_over_wrapped_patches():
    image, w = complex_normal((9, 12)).astype(complex), complex_normal((36, 36), 1).astype(complex)
    patches = gather_patches(np.pad(image, (0, 5), "wrap"), (6, 6))
    assert_allclose(patch_gram(image), patches @ patches.conj().T, atol=1e-9)
    padded, direct = add_patches(w.conj().T @ w @ patches, (14, 17), (6, 6)), np.zeros_like(image)
    np.add.at(direct, np.ix_(np.arange(14) % 9, np.arange(17) % 12), padded)
    assert_allclose(
        np.fft.ifft2(np.fft.fft2(image) * patch_response(w, (9, 12))), direct, rtol=1e-4
    )
