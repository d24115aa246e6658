import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from numpy.testing import assert_allclose
from scipy import ndimage

from napari_sparsify.core.algebra import inverse_cholesky
from napari_sparsify.core.axes import Axes
from napari_sparsify.core.axis_options import resolve_axes
from napari_sparsify.core.metrics import compare
from napari_sparsify.core.patches import (
    add_patches,
    gather_patches,
    local_means,
    patch_sums,
    sample_patches,
    spread_over_patches,
)
from napari_sparsify.priors.patch_filter import filter_patches

CASES = [
    ((13, 17), (4, 3), 1),
    ((14, 16), (6, 6), 2),
    ((21, 17), (7, 8), 3),
    ((7, 9, 8), (2, 3, 4), 1),
]


@pytest.mark.parametrize(("shape", "patch", "stride"), CASES)
def test_patches_are_numpys_windows(shape, patch, stride):
    image = np.random.default_rng(0).random(shape[::-1]).T
    windows = sliding_window_view(image, patch)
    assert_allclose(patch_sums(image, patch), windows.sum(axis=tuple(range(-len(patch), 0))))
    rows = windows[(slice(None, None, stride),) * len(patch)].reshape(-1, np.prod(patch))
    assert_allclose(gather_patches(image, patch, stride), rows.T)


@pytest.mark.parametrize("window", [(1, 4), (9, 9), (45, 13)])
def test_local_means_are_scipys(window):
    planes = np.random.default_rng(0).random((2, 11, 30))
    expected = ndimage.uniform_filter(planes, window, axes=(1, 2))
    assert_allclose(local_means(planes, window), expected)


@pytest.mark.parametrize(("shape", "patch", "stride"), CASES)
def test_operators_match_their_adjoints(shape, patch, stride):
    rng = np.random.default_rng(0)
    image = rng.standard_normal(shape)
    gathered, sums = gather_patches(image, patch, stride), patch_sums(image, patch)
    columns, values = rng.standard_normal(gathered.shape), rng.standard_normal(sums.shape)
    assert_allclose(
        np.vdot(gathered, columns), np.vdot(image, add_patches(columns, shape, patch, stride))
    )
    assert_allclose(np.vdot(sums, values), np.vdot(image, spread_over_patches(values, patch)))


@pytest.mark.parametrize(("shape", "patch", "stride"), [*CASES, ((301, 15), (8, 8), 2)])
def test_averaging_unchanged_patches_gives_the_image(shape, patch, stride):
    image = np.random.default_rng(0).random(shape, np.float32)
    averaged = filter_patches([image], np.ones(shape), patch, lambda c, v: (c[0], v), stride, 2000)
    assert_allclose(averaged, image, atol=1e-5)


@pytest.mark.parametrize("shape", [(8, 9), (13, 20)])
def test_shifted_grids_cover_the_image_and_no_patch_twice(shape):
    image, seen = np.random.default_rng(0).random(shape, np.float32), []
    estimate = lambda c, v: seen.extend(map(bytes, c[0].T.copy())) or (c[0], v)  # noqa: E731
    averaged = filter_patches([image], np.ones(shape), (4, 3), estimate, 2, shifts=[(0, 1), (1, 0)])
    assert_allclose(averaged, image, atol=1e-5)
    assert len(set(seen)) == len(seen) >= (shape[0] - 3) * (shape[1] - 2) / 2


@pytest.mark.parametrize("size", [16, 64])
def test_single_precision_inverts_the_worst_matrices_that_groups_give(size):
    rows = np.random.default_rng(0).standard_normal((9, size, 2))
    gram = rows @ rows.mT
    matrices = gram / (1e-5 * np.linalg.trace(gram)[:, None, None]) + np.eye(size)
    factor = inverse_cholesky(matrices.astype(np.float32))
    assert_allclose(factor.mT @ factor, np.linalg.inv(matrices), atol=0.02)


def test_sampled_patches_avoid_missing_pixels():
    image = np.arange(100.0).reshape(10, 10)
    image[:, 4] = np.nan
    patches = sample_patches([image], (3, 3), 1000, np.random.default_rng(0))
    assert len(patches) == 8 * 5 and np.isfinite(patches).all()


@pytest.mark.parametrize("size", [1, 7, 24, 32])
def test_stacked_inverses(size):
    rows = np.random.default_rng(0).standard_normal((5, size, 40))
    matrices = rows @ rows.mT + np.eye(size)
    factor = inverse_cholesky(matrices)
    assert_allclose(factor.mT @ factor, np.linalg.inv(matrices), atol=1e-10)


@pytest.mark.parametrize(
    ("shape", "options", "axes", "colour"),
    [
        ((40, 40, 3), {}, (0, 1), True),
        ((20, 40, 3), {}, (1, 2), False),
        ((5, 40, 1, 40, 1), {}, (1, 3), False),
        ((40, 2, 40), {"channel_axis": 1}, (0, 2), False),
        ((40, 40, 4), {"channel_axis": -1}, (0, 1), False),
        ((40, 40, 3), {"axes": (0, 1, 2)}, (0, 1, 2), False),
    ],
)
def test_default_axes(shape, options, axes, colour):
    chosen = resolve_axes(Axes.unnamed(shape), **options)
    assert (chosen.spanned, chosen.colour) == (axes, colour)


def test_metrics_agree_with_scikit_image():
    from scenes import noisy, picture
    from skimage.metrics import peak_signal_noise_ratio, structural_similarity

    clean = picture()
    scores = compare(noisy(clean), clean, resolve_axes(Axes.unnamed(clean.shape)))
    assert scores["psnr"] == pytest.approx(
        peak_signal_noise_ratio(clean, noisy(clean), data_range=255)
    )
    assert scores["ssim"] == pytest.approx(
        structural_similarity(clean, noisy(clean), data_range=255)
    )
