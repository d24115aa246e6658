"""The papers' claims, on small pictures that scikit-image ships. `benchmarks` has their own."""

import functools

import numpy as np
import pytest
from scenes import noisy, picture, rms
from skimage import data

import napari_sparsify as nsp
from napari_sparsify.mri.fourier import to_kspace

pytestmark = pytest.mark.usefixtures("one_thread")

BRICK = data.brick()[:256, :256].astype(float)


@functools.cache
def learned(**options):
    """The last objective, NSE and condition number, and the recovery PSNR, as in the poster."""
    model = nsp.learn(BRICK, stride=8, n_iter=150, **options)
    last = {name: values[-1] for name, values in model.history.items()}
    return last | {"psnr": model.approximate(BRICK).psnr}


def denoised_psnr(method, sigma, **options):
    result = nsp.denoise(noisy(picture(), sigma), sigma=sigma, method=method, **options)
    return 20 * np.log10(255 / rms(result.image - picture()))


def test_learning_takes_a_third_off_the_dct_s_nse_and_recovers_over_1_5_db_more():
    square, dct = learned(), learned(method="dct")
    assert square["nse"] / dct["nse"] == pytest.approx(4.4 / 6.8, abs=0.03)
    assert square["psnr"] - dct["psnr"] > 1.5
    assert square["nse"] < learned(method="orthonormal")["nse"] < dct["nse"]


@pytest.mark.parametrize("init", ["klt", "identity", "random"])
def test_every_start_reaches_the_same_objective(init):
    assert learned(init=init)["objective"] == pytest.approx(learned()["objective"], rel=0.007)


def test_lambda_trades_nse_for_conditioning_and_recovery_is_best_in_between():
    weak, usual, strong = learned(regularization=1e-5), learned(), learned(regularization=1)
    assert weak["nse"] < usual["nse"] < strong["nse"]
    assert weak["condition"] > 10 > usual["condition"] > 1.001 > strong["condition"]
    assert usual["psnr"] > max(weak["psnr"], strong["psnr"])


@pytest.mark.parametrize(
    ("method", "sigma", "options", "expected"),
    [
        ("square", 10, {}, 33.04),
        ("square", 20, {}, 29.13),
        ("ksvd", 10, {}, 32.98),
        ("kplane", 10, {}, 32.45),
        ("subset_pursuit", 10, {}, 32.67),
        ("analysis_ksvd", 10, {"n_iter": 10}, 32.36),
    ],
    ids=str,
)
def test_denoising_keeps_its_figures(method, sigma, options, expected):
    """P3 is level with K-SVD. K-plane is level with analysis K-SVD, and below subset pursuit."""
    assert denoised_psnr(method, sigma, **options) == pytest.approx(expected, abs=0.1)


def test_tlmri_gains_over_3_db_on_zero_filling_at_fivefold_undersampling():
    truth = data.camera()[60:316:2, 140:396:2] / 255
    mask = nsp.sampling_mask(truth.shape, "random", acceleration=5)
    result = nsp.reconstruct(to_kspace(truth), mask, method="square")
    # Hard thresholds amplify rounding: the gain is 3.45 to 3.64 dB, by the build of BLAS.
    assert 20 * np.log10(rms(result.zero_filled - truth) / rms(abs(result.image) - truth)) > 3.3
