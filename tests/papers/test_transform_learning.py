import numpy as np
import pytest
from numpy.testing import assert_allclose
from scenes import complex_normal, noisy, picture
from scipy.stats import ortho_group

import napari_sparsify as nsp
from napari_sparsify.papers import transform_learning as transforms


def problem(is_complex):
    signals, codes = complex_normal((2, 6, 80)).astype(complex)
    return (signals, codes) if is_complex else (signals.real, codes.real)


@pytest.mark.parametrize("is_complex", [False, True])
def test_the_closed_form_is_the_minimum(is_complex):
    y, x = problem(is_complex)
    gram, correlation, weight = y @ y.conj().T, y @ x.conj().T, 3.0

    def objective(w):
        return np.linalg.norm(w @ y - x) ** 2 + weight * transforms.regularizer(w)

    best = transforms.closed_form_update(gram, weight)(None, correlation)
    gradient = 2 * (best @ y - x) @ y.conj().T + weight * (2 * best - np.linalg.inv(best).conj().T)
    assert_allclose(gradient, 0, atol=1e-9)
    descend = transforms.conjugate_gradient_update(gram, weight, 500)
    starts = complex_normal((8, 6, 6), 1).astype(complex)
    found = [objective(descend(s if is_complex else s.real, correlation)) for s in starts]
    assert min(found) >= objective(best) - 1e-9
    assert min(found) == pytest.approx(objective(best), rel=1e-4)


@pytest.mark.parametrize("is_complex", [False, True])
def test_the_orthonormal_update_is_the_minimum(is_complex):
    y, x = problem(is_complex)
    best = transforms.orthonormal_update(y @ x.conj().T)
    assert_allclose(best @ best.conj().T, np.eye(6), atol=1e-12)
    bound = np.linalg.svd(y @ x.conj().T, compute_uv=False).sum()
    assert np.trace(best @ y @ x.conj().T).real == pytest.approx(bound)


def test_sparse_coding_keeps_exactly_the_largest_even_with_ties():
    values = np.array([[1.0, -3, 2, 0], [2, 2, -2, 2], [5, 4, 3, 2], [5, 4, 3, 2]])
    kept = transforms.keep_largest(values, np.array([2, 3, 0, 4]))
    assert kept.tolist() == [[0, -3, 2, 0], [2, 2, -2, 0], [0, 0, 0, 0], [5, 4, 3, 2]]


@pytest.mark.parametrize("init", ["dct", "klt", "identity", "random"])
@pytest.mark.parametrize("options", [{}, {"method": "orthonormal"}, {"update": "cg"}], ids=str)
@pytest.mark.parametrize("phase", [1, np.exp(0.1j * np.arange(96))], ids=["real", "complex"])
def test_the_objective_never_rises(init, options, phase):
    model = nsp.learn(picture() * phase, patch_size=4, n_iter=12, init=init, **options)
    objective = model.history["objective"]
    assert [len(values) for values in model.history.values()] == [12] * 3
    assert np.all(np.diff(objective) <= 1e-6 * objective[0]) and objective[-1] < objective[0]


@pytest.mark.parametrize("method", ["square", "orthonormal"])
def test_a_planted_transform_is_recovered(method):
    rng = np.random.default_rng(0)
    planted = ortho_group.rvs(12, random_state=0)
    signals = transforms.keep_largest(rng.standard_normal((2000, 12)), 2) @ planted
    learned = nsp.learn_signals(signals, method=method, sparsity=2, n_iter=100).matrix
    cosines = np.abs(learned @ planted.T) / np.linalg.norm(learned, axis=1, keepdims=True)
    assert np.count_nonzero(cosines.max(axis=0) > 0.999) >= 10


def test_learning_beats_the_dct_at_any_scale():
    learned, scaled = (nsp.learn(picture() * scale, n_iter=30) for scale in (1, 1e-120))
    control = nsp.learn(picture(), method="dct")
    assert_allclose(learned.matrix, scaled.matrix, atol=1e-3)
    assert learned.history["nse"][-1] < 0.55 * control.history["nse"][-1]
    assert learned.approximate(picture()).psnr > control.approximate(picture()).psnr + 0.5


def test_volumes_and_several_images():
    volume = noisy(np.broadcast_to(picture(32), (6, 32, 32)))
    model = nsp.learn([volume, volume[:, :20]], axes=(0, 1, 2), patch_size=(2, 3, 4), n_iter=3)
    assert model.matrix.shape == (24, 24) and model.mosaic().ndim == 2
    assert model.approximate(volume, sparsity=24).psnr > 90


def test_a_mask_confines_learning():
    stripes = np.tile(np.random.default_rng(0).random(64), (64, 1))
    image, mask = np.hstack([stripes, picture(64)]), np.indices((64, 128))[1] < 64
    inside, outside = (
        nsp.learn(image, method="dct", mask=m).history["nse"][0] for m in (mask, ~mask)
    )
    assert inside < 1e-9 < 1e-3 < outside
    assert (
        nsp.learn(image, method="dct", mask=np.where(mask, 1, np.nan)).history["nse"][0] == inside
    )


@pytest.mark.parametrize(
    ("image", "options", "message"),
    [
        (np.ones((32, 32)), {}, "constant"),
        (np.full((32, 32), np.nan), {}, "No patch"),
        (picture(4), {}, "too small"),
        (picture(), {"patch_size": 40}, "1024"),
        (picture(), {"sparsity": 65}, "sparsity"),
        (picture(), {"method": "pca"}, "Choose from"),
        (picture(), {"n_atoms": 100}, "does not apply"),
        (picture(), {"method": "ksvd", "n_atoms": 10**5}, "4096"),
        (picture(), {"mask": np.zeros((96, 96))}, "empty"),
        (picture() * 1j, {"method": "kplane"}, "real data"),
    ],
)
def test_bad_input_is_named(image, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        nsp.learn(image, **options)
