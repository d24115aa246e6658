import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scenes import noisy, picture, rms
from scipy import ndimage
from skimage import data

import napari_sparsify as nsp


@pytest.mark.parametrize("sigma", [8, 25])
def test_white_noise_on_a_photograph(sigma):
    noise = nsp.estimate_noise(noisy(picture(256), sigma))
    assert noise.sigma == pytest.approx(sigma, rel=0.06)
    assert noise.profiles[0].spectrum is None


@pytest.mark.parametrize("photons", [1, 30])
def test_shot_noise_follows_the_intensity(photons):
    scene = ndimage.gaussian_filter(picture(384), 2) / 100 * photons
    (profile,) = nsp.estimate_noise(100 + 4 * np.random.default_rng(0).poisson(scene)).profiles
    levels = np.array([0.4, 1.5]) * photons
    assert_allclose(profile.variance(100 + 4 * levels), 16 * levels, rtol=0.2)


def test_correlated_noise_is_found_and_removed():
    clean = ndimage.gaussian_filter(picture(256), 2)
    grain = ndimage.gaussian_filter(noisy(np.zeros((256, 256))), 0.7)
    image = clean + 12 * grain / grain.std()
    result = nsp.denoise(image, method="orthonormal")
    assert result.noise.sigma == pytest.approx(12, rel=0.06)
    assert_allclose(result.noise.profiles[0].correlation, 0.59, atol=0.1)
    assert rms(result.image - clean) < 0.8 * rms(
        nsp.denoise(image, method="orthonormal", sigma=12).image - clean
    )


def test_neighbouring_frames_tell_noise_from_fine_texture():
    texture = noisy(np.zeros((96, 96)), 10, seed=5)
    assert nsp.estimate_noise(noisy(np.stack([texture] * 6), 10)).sigma == pytest.approx(
        10, rel=0.07
    )


def test_each_channel_has_its_own_noise():
    image = np.stack([noisy(picture(128) * gain, sigma) for gain, sigma in ((1, 20), (0.01, 0.1))])
    assert_allclose(nsp.estimate_noise(image, channel_axis=0).sigma, [20, 0.1], rtol=0.1)


@pytest.mark.parametrize("defect", ["padding", "saturation", "hot", "nan"])
def test_pixels_without_noise_are_left_out(defect):
    image = noisy(ndimage.gaussian_filter(picture(192), 2) + 500, 10)
    scattered = np.random.default_rng(1).random(image.shape) < 0.003
    image = {
        "padding": np.pad(image, 100),
        "saturation": np.where(np.indices(image.shape)[0] < 100, 4095, image),
        "hot": np.where(scattered, 65535, image),
        "nan": np.where(scattered, np.nan, image),
    }[defect]
    assert nsp.estimate_noise(image).sigma == pytest.approx(10, rel=0.03)


def test_an_estimate_is_reused_from_its_file(tmp_path):
    image = np.random.default_rng(0).poisson(data.astronaut()[:96, 150:246] / 8)
    first = nsp.denoise(image, method="orthonormal")
    first.noise.save(tmp_path / "noise.npz")
    noise = nsp.load_noise(tmp_path / "noise.npz")
    assert_array_equal(nsp.denoise(image, method="orthonormal", noise=noise).image, first.image)
    assert noise._repr_png_().startswith(b"\x89PNG")
    with pytest.raises(ValueError, match="3 channels"):
        nsp.denoise(image[..., 0], noise=noise)


@pytest.mark.parametrize("share", [0.03, 0.2])
def test_scattered_masked_pixels(share):
    clean = ndimage.gaussian_filter(picture(128), 2)
    missing = np.random.default_rng(1).random(clean.shape) < share
    result = nsp.denoise(np.ma.MaskedArray(noisy(clean) * ~missing, missing), method="dct")
    assert result.noise.sigma == pytest.approx(15, rel=0.05)
    assert rms((result.image - clean).compressed()) < 4.1 and not result.image.data[missing].any()
