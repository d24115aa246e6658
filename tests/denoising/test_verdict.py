"""A result's notes and verdict say only what the outcome bears out."""

import numpy as np
import pytest
from scenes import cells, field, noisy, picture, rms, shot
from skimage import data, transform

import napari_sparsify as nsp

pytestmark = pytest.mark.usefixtures("one_thread")

FAST = {"method": "orthonormal"}
WARNING = "may be worse than the input"
FINE = {
    "white": 100 + 12 * field(0),
    "one pixel": 100 + 12 * field(0.45),
    "white, in cells": 50 + cells(128) * (30 + 6 * field(0)),
    "gravel": data.gravel()[:256:2, :256:2],
    "grass": transform.downscale_local_mean(data.grass(), 4),
    "photograph": data.camera()[::4, ::4],
}


@pytest.mark.parametrize("sigma", [1, 3, 10])
@pytest.mark.parametrize("texture", FINE)
def test_fine_texture_is_never_harmed_in_silence(texture, sigma):
    image = noisy(FINE[texture], sigma)
    result = nsp.denoise(image)
    gain = 20 * np.log10(rms(image - FINE[texture]) / rms(result.image - FINE[texture]))
    assert gain > 0 or WARNING in result.verdict
    # White texture whose power follows the brightness is exactly like shot noise.
    if texture != "white, in cells":
        assert np.isnan(result.estimated_gain) or result.estimated_gain < gain + 3


def test_shot_noise_gets_its_gain_and_a_series_needs_no_warning():
    for image in (shot(30 * cells(128)), noisy(np.stack([FINE["white"][:64, :64]] * 8), 3)):
        result = nsp.denoise(image, **FAST)
        assert "looks like noise" in result.verdict and result.estimated_gain > 5
    assert WARNING not in result.verdict


@pytest.mark.parametrize("harmed", [0, 2])
def test_every_channel_is_judged(harmed):
    image, sigmas = noisy(np.stack([picture(96)] * 3), 5), [5, 5, 5]
    assert WARNING not in nsp.denoise(image, axis_names="CYX", sigma=sigmas, **FAST).verdict
    sigmas[harmed] = 60
    result = nsp.denoise(image, axis_names="CYX", sigma=sigmas, **FAST)
    assert result.verdict.startswith(f"Channel {harmed}: ") and WARNING in result.verdict
    assert np.isnan(result.estimated_gain)


def test_nothing_is_said_to_be_removed_at_a_strength_of_zero():
    image = noisy(40 * cells(128) + noisy(np.zeros(128), 7, 1), 8)
    assert "Removed stripes" in nsp.denoise(image, **FAST).notes[0]
    result = nsp.denoise(image, strength=0, **FAST)
    assert not result.notes and result.verdict.startswith("Nothing was removed")


def test_a_dropped_frame_is_no_lost_signal():
    movie = noisy(np.stack([100 + 30 * field(3, 64)] * 8), 5)
    movie[4] = np.nan
    assert "looks like noise" in nsp.denoise(movie, axis_names="TYX", **FAST).verdict
