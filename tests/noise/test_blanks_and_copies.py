import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scenes import field, noisy, shot
from scipy import ndimage

from napari_sparsify.noise.blanks import dropped_rows, unmeasured
from napari_sparsify.noise.copies import Copies, enlargement

Y, X = np.indices((64, 64))


@pytest.mark.parametrize(
    "blank",
    [X < 1, (Y > 60) | (X < 3), Y < X / 12, np.hypot(Y - 32, X - 32) > 24 + 4 * field(2, 64)],
    ids=["line", "corner", "wedge", "mask"],
)
def test_a_border_of_any_shape_holds_no_noise(blank):
    found = unmeasured(np.where(blank, 0, noisy(X + 500.0)))
    assert not found[~blank].any() and found[blank].mean() > 0.97


@pytest.mark.parametrize("photons", [0.02, 0.2, 1, 3])
def test_darkness_is_no_border(photons):
    assert not unmeasured(shot(np.full((10, 64, 64), photons)), series=True).any()


def test_nor_is_the_darkness_around_bright_objects():
    assert not unmeasured(shot(20 * ndimage.gaussian_filter(1.0 * (field(5) > 0.3), 0.8))).any()


def test_mended_frames_are_dropped_and_made_again():
    movie = noisy(np.zeros((12, 16, 16)))
    movie[2], movie[11] = movie[1], movie[10]
    movie[5:9] = np.linspace(movie[5], movie[8], 4)
    copies = Copies.of(movie, False, 0)
    assert_array_equal(copies.dropped(movie), movie[[0, 1, 3, 4, 5, 8, 9, 10]])
    assert_allclose(copies.restored(copies.dropped(movie)), movie, atol=1e-9)


@pytest.mark.parametrize("photons", [0, 0.01, 5])
def test_ordinary_frames_and_lines_are_no_copies(photons):
    movie = shot(np.full((40, 32, 32), photons) * np.linspace(0.2, 2, 40)[:, None, None])
    assert not Copies.of(movie, False, 0).axes
    assert enlargement(movie) == enlargement(movie[0]) == 1


def test_blank_lines_and_a_camera_s_stamp_are_found():
    movie = shot(np.full((10, 64, 64), 20.0))
    expected = np.zeros(movie.shape, bool)
    expected[3, 20] = expected[7, 40:42] = True
    movie[expected] = 0
    assert_array_equal(dropped_rows(movie), expected.all(axis=-1))
    movie[:, 0, :8], expected[:, 0, :8] = np.arange(10)[:, None] * 911 + 4000, True
    assert_array_equal(unmeasured(movie, series=True), expected)


@pytest.mark.parametrize("photons", [0.02, 0.2, 3])
def test_a_row_that_caught_no_photon_is_not_blank(photons):
    assert not dropped_rows(shot(np.full((40, 64, 64), photons))).any()
