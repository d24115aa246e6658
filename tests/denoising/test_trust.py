"""What survives denoising, and what a result says of itself with no reference."""

import dask.array as da
import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scenes import firing, noisy, phantom, picture, rms
from scipy import ndimage, stats

import napari_sparsify as nsp


def spots(width, clearness, apart=0.0):
    """100 spots or pairs that stand so many deviations clear, and the pixels that are theirs."""
    rng, (y, x) = np.random.default_rng(0), np.indices((240, 240))
    light, near = np.zeros((240, 240)), np.zeros((240, 240), bool)
    for centre in 24 * (np.indices((10, 10)).reshape(2, -1).T + rng.uniform(0.45, 0.55, (100, 2))):
        for shift in {-apart / 2, apart / 2}:
            squared = (y - centre[0]) ** 2 + (x - centre[1] - shift * width) ** 2
            light += np.exp(-squared / (2 * width**2))
            near |= squared <= (2.3 * width) ** 2
    return light * clearness / np.sqrt(np.pi) / width, near


@pytest.mark.parametrize("width", [0.8, 1.4, 2.2])
@pytest.mark.parametrize("kind", ["bright", "dark", "paired", "on texture"])
def test_clear_spots_keep_their_light(kind, width):
    light, near = spots(width, -7.5 if kind == "dark" else 7.5, 3.5 * (kind == "paired"))
    under = picture(240) / 15 * (kind == "on texture")
    result = nsp.denoise(noisy(under + light, 1), method="orthonormal").image
    assert 0.88 < (result - under)[near].sum() / light[near].sum() < 1.08


def test_the_response_to_a_spot_has_no_step():
    bump, noise = spots(1.0, 1)[0][:24, :24], noisy(np.zeros((24, 24)), 1)
    heights = np.arange(2, 9, 0.1)
    stack = np.stack([noise + height * bump for height in heights])
    results = nsp.denoise(stack, sigma=1, method="dct", series_axis=None).image
    assert np.diff(np.tensordot(results, bump)).max() < 0.7


@pytest.mark.parametrize("sigma", [10, 30])
def test_uncertainty_follows_the_true_error(sigma):
    clean = picture(160)
    result = nsp.denoise(noisy(clean, sigma))
    error = result.image - clean
    assert 1 / 1.12 < rms(result.uncertainty) / rms(error) < 1.12
    smooth = ndimage.gaussian_filter(error**2, 3)
    assert stats.spearmanr(smooth.ravel(), result.uncertainty.ravel())[0] > 0.7
    assert result.estimated_gain == pytest.approx(20 * np.log10(sigma / rms(error)), abs=0.7)
    assert not result.notes


@pytest.mark.parametrize("strength", [0, 0.5, 3])
def test_uncertainty_shows_a_wrong_strength(strength):
    clean = picture(128)
    result = nsp.denoise(noisy(clean), method="orthonormal", strength=strength)
    assert rms(result.uncertainty) == pytest.approx(rms(result.image - clean), rel=0.2)


def test_uncertainty_of_a_series():
    clean, _ = firing(60)
    result = nsp.denoise(np.random.default_rng(0).poisson(clean), method="orthonormal")
    assert 1 / 1.25 < rms(result.uncertainty) / rms(result.image - clean) < 1.25


def test_maps_of_complex_colour_missing_and_lazy_images():
    clean = phantom(64, 64)
    result = nsp.denoise(noisy(clean.real, 0.1) + 1j * noisy(clean.imag, 0.1, 1), method="dct")
    assert result.uncertainty.dtype == result.removed_signal.dtype == np.float64
    assert 1 / 1.25 < rms(result.uncertainty) / rms(result.image - clean) < 1.25
    image = noisy(np.dstack([picture(64)] * 4)).astype("f4")
    image[5, 5] = np.nan
    eager, lazy = (nsp.denoise(own, method="dct") for own in (image, da.from_array(image)))
    assert np.isnan(eager.uncertainty[5, 5, :3]).all() and not eager.uncertainty[..., 3].any()
    assert isinstance(lazy.uncertainty, da.Array)
    assert np.nanmax(np.abs(np.asarray(lazy.uncertainty) - eager.uncertainty)) < 0.01


def test_lost_faint_spots_are_noticed_and_noise_alone_is_not():
    light, near = spots(0.8, 4.2)
    result = nsp.denoise(noisy(light, 1), method="orthonormal")
    assert result.residual_structure() > 0.05
    assert result.removed_signal[near].mean() > 20 * abs(result.removed_signal[~near].mean())
    empty = nsp.denoise(noisy(0 * light, 1), method="orthonormal")
    assert empty.residual_structure() == 0
    assert_array_equal(empty.removed_signal, 0)


def test_noise_that_the_model_does_not_explain_is_named():
    clean = ndimage.gaussian_filter(picture(256), 6)
    grain = ndimage.gaussian_filter(noisy(np.zeros((256, 256)), 70, seed=1), 2)
    assert "remove=['grain']" in nsp.denoise(noisy(clean + grain, 5), method="dct").notes[0]
    assert nsp.denoise(noisy(clean, 5), method="dct").notes == ()
