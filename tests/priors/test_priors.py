import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from numpy.testing import assert_array_equal
from scenes import noisy, rms

from napari_sparsify.priors.groups import Groups
from napari_sparsify.priors.matching import nearest_patches
from napari_sparsify.priors.nonlocal_filter import fit_nonlocal
from napari_sparsify.priors.prior import Sample
from napari_sparsify.priors.transform import fit_orthonormal

PRIORS = {
    "transform": lambda sample: fit_orthonormal(sample, patch_size=3),
    "nonlocal": lambda sample: fit_nonlocal(sample, patch_size=3),
}


@pytest.mark.parametrize("name", PRIORS)
@pytest.mark.parametrize("shape", [(40, 41), (9, 20, 21), (4, 5, 14, 15)], ids=str)
def test_priors_work_in_any_dimension(name, shape):
    clean = 8.0 * (np.indices(shape)[-1] > 6)
    image = noisy(clean, 1).astype(np.float32)
    variance = np.ones((1, *shape), np.float32)
    spacing, rng = (1.0,) * len(shape), np.random.default_rng(0)
    prior = PRIORS[name](Sample([image], [variance[0]], shape, spacing, True, rng))
    assert len(prior.halo) == len(shape)
    assert rms(prior(image[None], variance, (1,) * len(shape))[0] - clean) < 0.31


@pytest.mark.parametrize(
    ("shape", "patch"), [((19, 23), (4, 3)), ((7, 12, 11), (2, 1, 3))], ids=str
)
def test_groups_are_the_nearest_patches_and_go_back_where_they_came_from(shape, patch):
    rng = np.random.default_rng(0)
    image = rng.normal(1000, 1, shape).astype(np.float32)
    windows = sliding_window_view(image, patch)
    grid = windows.shape[: len(shape)]
    extent, starts = tuple(n - 2 for n in grid), np.tile([0, 2], (len(shape), 1))
    references = starts[..., None] + rng.integers(3, size=(len(shape), 2, 4))
    members = nearest_patches(image, patch, starts, extent, references, 5)
    patches = windows.reshape(np.prod(grid), -1)
    for window, number in np.ndindex(2, 4):
        inside = np.indices(extent).reshape(len(shape), -1) + starts[:, window, None]
        candidates = np.ravel_multi_index(inside, grid)
        distances = np.linalg.norm(
            patches[candidates] - windows[*references[:, window, number]].ravel(), axis=1
        )
        assert set(members[window, number]) == set(candidates[distances.argsort()[:5]])
    members = members.reshape(8, 5)
    groups = Groups(patch, tuple(slice(0, n) for n in grid), members)
    assert_array_equal(groups.patches(image), patches[members])
    values, weights = rng.random((8, 5, patches.shape[1]), "f4"), rng.random((8, 5), "f4")
    expected = np.sum(patches[members] * values * weights[..., None])
    assert np.sum(groups.add_patches(values, weights) * image) == pytest.approx(expected, rel=1e-5)
