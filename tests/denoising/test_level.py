"""The noise's level from place to place, against a run that is told it."""

import numpy as np
import pytest
from scenes import cells, field, magnitudes, noisy, rms, shot
from scipy import ndimage

import napari_sparsify as nsp

pytestmark = pytest.mark.usefixtures("one_thread")

FAST = {"method": "orthonormal"}
RADIUS = np.hypot(*np.indices((128, 128)) - 63.5)
HEAD = RADIUS < 48
FOLDS = ndimage.gaussian_filter(1.0 * (field(2.5) > 0), 0.7)


def shortfall(clean, image, deviation, where, **options):
    """In dB, and the default's result."""
    blind, told = (nsp.denoise(image, sigma=own, **FAST, **options) for own in (None, deviation))
    errors = [rms((own.image - clean)[where]) for own in (blind, told)]
    assert errors[0] < rms((image - clean)[where])
    return 20 * np.log10(errors[0] / errors[1]), blind


@pytest.mark.parametrize("magnitude", [False, True])
def test_air_that_is_noisier_than_the_head_costs_it_little(magnitude):
    clean, deviation = 2000 + 1200 * HEAD * FOLDS, np.where(HEAD, 150.0, 1100.0)
    image = noisy(clean, deviation).clip(0, 4095)
    for where in (HEAD, HEAD & (RADIUS > 40)):
        short, result = shortfall(clean, image, deviation, where, magnitude=magnitude)
        assert short < -1
    assert np.median(result.noise_map[HEAD]) == pytest.approx(150, rel=0.1)


@pytest.mark.parametrize("magnitude", [False, True])
def test_one_image_follows_its_g_factor(magnitude):
    clean, deviation = HEAD * (300 + 150 * FOLDS), 8 + 30 * np.exp(-((RADIUS / 28) ** 2))
    image, middle = magnitudes(clean, deviation), RADIUS < 20
    short, result = shortfall(clean, image, deviation, middle, magnitude=magnitude)
    assert short < 1
    assert np.mean((result.noise_map / deviation)[middle]) == pytest.approx(1, abs=0.15)


@pytest.mark.parametrize("seed", range(3))
def test_a_decay_of_a_few_photons_is_denoised_in_every_seed(seed):
    times, bodies = np.arange(48)[:, None, None], cells(48)
    clean = bodies * np.exp(-times / (6 + 3 * bodies))
    image = shot(clean, seed)
    result = nsp.denoise(image, axis_names="TYX", **FAST)
    assert rms(result.image - clean) < rms(image - clean) / 10
    assert not any("Removed" in note for note in result.notes)


def test_a_small_resampled_series_has_its_noise_measured():
    """As a diffusion scan is after its eddy currents were corrected."""
    weights = np.random.default_rng(0).uniform(0.3, 1, (40, 3))
    tissues = [[200 + 40 * field(1.5, 15, 3 * z + n) for z in range(8)] for n in range(3)]
    clean = np.tensordot(weights, np.array(tissues), 1)
    noise = ndimage.gaussian_filter(noisy(0 * clean, 30), 0.6, axes=(2, 3))
    result = nsp.denoise(clean + noise, axis_names="TZYX", **FAST)
    assert np.median(result.noise_map) == pytest.approx(rms(noise), rel=0.12)


def test_rows_that_a_stimulus_lights_leave_the_other_frames_alone():
    clean, lit = np.stack([8 + 6 * cells(48)] * 60), np.arange(60) % 6 == 3
    for frame in np.flatnonzero(lit):
        clean[frame, frame // 2 : frame // 2 + 10] += 200
    roi = np.pad(np.ones((7, 7), int), (8, 33))
    result = nsp.denoise(shot(clean), axis_names="TYX", **FAST)
    assert not any("Removed" in note for note in result.notes)
    expected = np.sqrt(clean[0][roi > 0].mean() / roi.sum())
    assert result.measure(roi).standard_error[~lit].median() == pytest.approx(expected, rel=0.06)


def test_a_movie_with_next_to_no_noise_comes_back_nearly_unchanged():
    movie = shot(np.stack([12 * np.exp(field(2.5, 48) / 2)] * 20))
    once = nsp.denoise(movie, axis_names="TYX", **FAST).image
    assert rms(nsp.denoise(once, axis_names="TYX", **FAST).image - once) < 0.01


def test_bright_objects_among_lone_photons_do_not_pass_for_large_ones():
    clean = 0.1 + 40 * (field(5, 192, 1) > 1.5)
    result = nsp.denoise(image := shot(clean), **FAST)
    assert result.noise.profiles[0].photon < 1.5
    assert rms(result.image - clean) < 0.73 * rms(image - clean)
