"""Bands and blank lines, which a scanner or a sensor's rows leave in a movie."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scenes import cells, firing, noisy, rms, shot
from scipy import ndimage

import napari_sparsify as nsp

pytestmark = pytest.mark.usefixtures("one_thread")

FAST = {"method": "orthonormal", "axis_names": "TYX"}
SCENE = np.stack([60 + 30 * cells(64)] * 24)


def bands(width):
    offsets = ndimage.gaussian_filter1d(noisy(np.zeros((24, 64, 1)), 1, 2), width, axis=1)
    return 5 * offsets / offsets.std()


def banding(movie):
    return (movie - SCENE).mean(axis=2).std(axis=0).mean()


@pytest.mark.parametrize("width", [1.5, 4])
def test_bands_go_at_their_width(width, tmp_path):
    movie = noisy(SCENE + bands(width), 1.5)
    result = nsp.denoise(movie, **FAST)
    assert any("Removed stripes" in note for note in result.notes)
    assert banding(result.image) < 0.055 * banding(movie)
    assert "looks like noise" in result.verdict
    result.noise.save(tmp_path / "noise.npz")
    again = nsp.denoise(movie, noise=nsp.load_noise(tmp_path / "noise.npz"), **FAST)
    assert banding(again.image) < 0.055 * banding(movie)


def test_bands_that_are_said_to_be_kept_are_there():
    movie = noisy(SCENE + bands(1.5), 1.5)
    result = nsp.denoise(movie, keep=["stripes"], **FAST)
    assert any("Stripes were kept" in note for note in result.notes)
    assert banding(result.image) > 0.97 * banding(movie)


def test_a_change_of_brightness_is_no_band():
    light = 1 + 0.2 * (np.arange(24) % 8 == 3)[:, None, None]
    result = nsp.denoise(noisy(SCENE * light + bands(1.5), 1.5), **FAST)
    means = result.image.mean(axis=(1, 2)) / SCENE.mean()
    assert means[3::8].mean() - np.median(means) == pytest.approx(0.2, rel=0.1)


CLEAN = 3 + 3 * np.tile(firing(48)[0], (1, 1, 2))
BLANK = np.random.default_rng(0).random(CLEAN.shape[:2]) < 0.015


def test_blank_lines_cost_the_other_rows_and_the_traces_nothing():
    movie = shot(CLEAN)
    whole, holed = (nsp.denoise(own, **FAST) for own in (movie, movie * ~BLANK[..., None]))
    assert "blank lines" in str(holed.notes) and "blank lines" not in str(whole.notes)
    errors = [rms((own.image - CLEAN)[~BLANK]) for own in (whole, holed)]
    assert errors[1] < 1.1 * errors[0]
    assert holed.image[:, 1:-1][BLANK[:, 1:-1]].mean() > 0.97 * CLEAN[BLANK].mean()
    labels = np.tile(np.tensordot(np.arange(1, 10), firing(1)[1], 1), (1, 2))
    before, after = whole.measure(labels), holed.measure(labels)
    assert ((after.raw - before.raw) / before.standard_error).min() > -2


def test_blank_lines_can_be_kept():
    result = nsp.denoise(shot(CLEAN) * ~BLANK[..., None], keep=["blank_lines"], **FAST)
    assert_array_equal(result.image[BLANK], 0)
    assert "left as they are" in str(result.notes)


@pytest.mark.parametrize("beside", ["a NaN border", "a NaN row", "a negative pixel"])
def test_a_blank_line_is_filled_whatever_lies_beside_it(beside):
    movie = noisy(SCENE[:8], 5)
    movie[2, 20] = 0
    if beside == "a negative pixel":
        movie[:, 5, 5] = -1
    else:
        movie[np.s_[..., :3] if beside == "a NaN border" else np.s_[2, 21]] = np.nan
    result = nsp.denoise(movie, **FAST)
    assert_array_equal(np.isnan(result.image), np.isnan(movie))
    assert rms((result.image - SCENE[:8])[2, 20, 3:]) < 3.5


def test_one_image_keeps_its_blank_lines_unless_asked():
    image = noisy(SCENE[0], 5)
    image[20] = 0
    kept = nsp.denoise(image)
    assert not kept.image[20].any() and "remove=['blank_lines']" in kept.notes[0]
    for given in ({}, {"sigma": 5}):
        assert rms((nsp.denoise(image, remove=["blank_lines"], **given).image - SCENE[0])[20]) < 2.5


@pytest.mark.parametrize("frames", [2, 3, 5])
def test_a_few_frames_of_white_noise_have_no_bands(frames):
    for seed in range(8):
        assert not nsp.estimate_noise(noisy(SCENE[:frames], 5, seed), axis_names="TYX").findings
