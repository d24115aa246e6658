"""Noise that frames share, or that changes between them."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scenes import noisy, picture, rms
from scipy import ndimage

import napari_sparsify as nsp

pytestmark = pytest.mark.usefixtures("one_thread")

SCENE = ndimage.gaussian_filter(picture(80), 1)


def assert_no_worse_than_its_frames(movie, method="orthonormal", **options):
    alone = np.mean([rms(nsp.denoise(frame, method=method).image - SCENE) for frame in movie[:3]])
    assert rms(nsp.denoise(movie, method=method, **options).image - SCENE) < alone
    apart = nsp.denoise(movie[:3], method=method, series_axis=None)
    assert rms(apart.image - SCENE) < 1.04 * alone


@pytest.mark.parametrize("frames", [6, 30])
def test_a_running_mean(frames):
    raw = noisy(np.stack([SCENE] * (frames + 2)), 30)
    movie = (raw[2:] + raw[1:-1] + raw[:-2]) / 3
    noise = nsp.estimate_noise(movie)
    assert noise.sigma == pytest.approx(30 / 3**0.5, rel=0.03)
    assert_allclose(noise.profiles[0].lags[:2], [2 / 3, 1 / 3], atol=0.06)
    assert_no_worse_than_its_frames(movie)


@pytest.mark.parametrize("level", [5, 15, 30])
def test_a_fixed_pattern(level):
    movie = noisy(np.stack([noisy(SCENE, level, seed=3)] * 24), 15)
    noise = nsp.estimate_noise(movie, remove=["fixed_pattern"])
    assert noise.sigma == pytest.approx(15, rel=0.02) and "fixed pattern" in noise.describe()
    assert noise.profiles[0].fixed.mean() == pytest.approx(level, rel=0.1)
    assert_no_worse_than_its_frames(movie, "nonlocal", remove=["fixed_pattern"])


def test_independent_noise_is_neither():
    (profile,) = nsp.estimate_noise(noisy(np.stack([SCENE] * 24), 15)).profiles
    assert profile.lags == () and profile.fixed is None


def test_what_frames_share_is_saved_and_reused(tmp_path):
    raw = noisy(np.stack([noisy(SCENE, 10, seed=3)] * 13), 20)
    movie = (raw[1:] + raw[:-1]) / 2
    first = nsp.denoise(movie, method="dct", remove=["fixed_pattern"])
    first.noise.save(tmp_path / "noise.npz")
    noise = nsp.load_noise(tmp_path / "noise.npz")
    assert "shared by 2 frames, with a fixed pattern" in noise.describe()
    assert_array_equal(nsp.denoise(movie, method="dct", noise=noise).image, first.image)


@pytest.mark.parametrize("loud", [slice(7, 8), slice(10, None)], ids=["one frame", "half"])
def test_frames_with_other_noise_get_their_own_level(loud):
    sigma = np.full((20, 1, 1), 6.0)
    sigma[loud] = 24
    error = nsp.denoise(noisy(np.stack([SCENE] * 20), sigma), method="orthonormal").image - SCENE
    assert rms(error[loud]) < 1.6 and rms(error[:7]) < 1.2


def test_a_fast_decay_is_no_shared_noise():
    clean = (50 + SCENE) * np.exp(-np.arange(20) / 4)[:, None, None]
    movie = np.random.default_rng(0).poisson(clean)
    joint, apart = (nsp.denoise(movie, method="orthonormal", series_axis=s) for s in (0, None))
    assert joint.noise.profiles[0].lags == ()
    assert rms(joint.image - clean) < 0.59 * rms(apart.image - clean)
