import numpy as np
import pytest
from numpy.testing import assert_allclose
from scenes import complex_normal, picture
from scipy.linalg import null_space

import napari_sparsify as nsp
from napari_sparsify.core.algebra import unit_rows
from napari_sparsify.models.methods import METHODS
from napari_sparsify.papers.analysis_learning import cosparse_pursuit
from napari_sparsify.papers.ksvd import matching_pursuit
from napari_sparsify.papers.transform_learning import keep_largest


def recovered(learned, planted):
    return np.mean(np.abs(learned @ planted.conj().T).max(axis=0) > 0.99)


def cosparse_signals(omega, count, rank, rng):
    spaces = [null_space(omega[rng.choice(len(omega), rank, replace=False)]) for _ in range(count)]
    return np.array([space @ rng.standard_normal(space.shape[1]) for space in spaces])


def test_omp_matches_least_squares_on_a_greedy_support():
    atoms = unit_rows(complex_normal((20, 10)).astype(complex))
    signals = complex_normal((15, 10), 1).astype(complex)
    for signal, code in zip(signals, matching_pursuit(atoms, signals, 4), strict=True):
        support, residual = [], signal
        for _ in range(4):
            support.append(np.abs(atoms.conj() @ residual).argmax())
            amounts = np.linalg.lstsq(atoms[support].T, signal)[0]
            residual = signal - amounts @ atoms[support]
        assert_allclose(code[support], amounts)
        assert np.count_nonzero(code) == 4


def test_omp_stops_at_the_tolerance():
    codes = matching_pursuit(np.eye(3), np.array([[3, 2, 0.1], [0.1, 0.1, 0]]), 3, tolerance=0.05)
    assert codes.tolist() == [[3, 2, 0], [0, 0, 0]]


def test_cosparse_pursuit_is_equation_4_within_its_tolerance():
    rng = np.random.default_rng(0)
    omega, signals = unit_rows(rng.standard_normal((14, 10))), rng.standard_normal((40, 10))
    estimates, cosupports = cosparse_pursuit(omega, signals, 10, tolerance=1.5)
    for signal, estimate, cosupport in zip(signals, estimates, cosupports, strict=True):
        rows = omega[cosupport]
        assert_allclose(estimate, signal - np.linalg.pinv(rows) @ rows @ signal, atol=1e-9)
        assert 0 < np.sum((signal - estimate) ** 2) < 1.5


def test_ksvd_recovers_a_planted_dictionary():
    rng = np.random.default_rng(0)
    planted = unit_rows(rng.standard_normal((30, 20)))
    signals = keep_largest(rng.standard_normal((1500, 30)), 3) @ planted
    model = nsp.learn_signals(signals, method="ksvd", n_atoms=30, sparsity=3, n_iter=50)
    assert recovered(model.matrix, planted) >= 0.9


@pytest.mark.parametrize("method", ["kplane", "subset_pursuit", "analysis_ksvd"])
def test_a_planted_analysis_dictionary_is_recovered(method):
    rng = np.random.default_rng(0)
    planted = unit_rows(rng.standard_normal((12, 9)))
    signals = cosparse_signals(planted, 3000, 7, rng)
    model = nsp.learn_signals(signals, method=method, n_atoms=12, sparsity=2, n_iter=60)
    assert recovered(model.matrix, planted) >= 0.9


@pytest.mark.parametrize("method", METHODS)
def test_every_model_codes_and_approximates(method):
    model = nsp.learn(picture(), method=method, patch_size=5, n_iter=4, max_patches=1500)
    few, many = (model.approximate(picture(), sparsity=count) for count in (3, 12))
    assert 27 < few.psnr < many.psnr - 3 and 0 < few.kept < many.kept < 1
    assert few.error_map.shape == few.residual.shape == (96, 96)
    signals = picture(25) - picture(25).mean(axis=1, keepdims=True)
    rebuilt = model.decode(model.encode(signals, sparsity=24))
    assert np.linalg.norm(rebuilt - signals) < 0.02 * np.linalg.norm(signals)
    assert model._repr_png_().startswith(b"\x89PNG") and few._repr_png_().startswith(b"\x89PNG")
