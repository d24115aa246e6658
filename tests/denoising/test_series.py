"""What users measure from a denoised series."""

import functools

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scenes import complex_normal, field, firing, noisy, phantom, picture, rms, shot
from scipy import ndimage
from skimage import data

import napari_sparsify as nsp

METHODS = ["nonlocal", "orthonormal"]


def errors(movie, clean, method="orthonormal", **options):
    """As a series, and frame by frame."""
    results = [nsp.denoise(movie, method=method, series_axis=s, **options) for s in (0, None)]
    assert [result.settings["series_axis"] for result in results] == [0, None]
    return [rms(result.image - clean) for result in results]


def still(frames, side=48):
    return np.stack([picture(side)] * frames)


@functools.cache
def denoised_firing(method):
    return nsp.denoise(np.random.default_rng(0).poisson(firing()[0]), method=method)


@pytest.mark.parametrize("method", METHODS)
def test_traces_are_cleaner_and_transients_keep_their_height_and_onset(method):
    clean, cells = firing()
    result = denoised_firing(method)
    assert result.settings["series_axis"] == 0
    ratios, heights, early = [], [], []
    for cell in cells:
        truth, (raw, denoised) = clean[:, cell].mean(axis=1), result.traces(cell)
        ratios.append(rms(denoised - truth) / rms(raw - truth))
        for onset in np.flatnonzero(np.diff(truth) > 1):
            rise = truth[onset + 1] - truth[onset]
            heights.append((denoised[onset + 1] - truth.min()) / (truth[onset + 1] - truth.min()))
            early.append((denoised[onset] - truth[onset]) / rise)
    assert np.median(ratios) < 0.67 and max(ratios) < 0.82
    assert len(heights) > 10 and np.median(heights) > 0.97 and np.median(early) < 0.035


def test_learning_along_time_beats_the_control():
    clean, _ = firing()
    learned, fixed = (rms(denoised_firing(m).image - clean) for m in ("orthonormal", "dct"))
    assert 20 * np.log10(fixed / learned) > 4.1


def test_the_atoms_are_the_traces_of_the_cells_nearby():
    clean, _ = firing()
    result = denoised_firing("orthonormal")
    pixel = np.unravel_index(clean.std(axis=0).argmax(), clean.shape[1:])
    frames, atoms = result.series_atoms(pixel)
    assert frames == range(len(clean)) and len(atoms) < 10
    assert_allclose(np.linalg.norm(atoms, axis=1), 1, rtol=1e-4)
    assert max(np.corrcoef(atom, clean[:, *pixel])[0, 1] for atom in atoms) > 0.97
    assert_array_equal(result.traces(pixel)[1], result.image[:, *pixel])
    with pytest.raises(ValueError, match="every axis but the series"):
        result.traces((1, 2, 3))
    with pytest.raises(ValueError, match="no series"):
        nsp.denoise(clean[0], method="dct").traces((1, 2))


@pytest.mark.parametrize("method", METHODS)
def test_things_that_move_gain_too(method):
    wide = ndimage.gaussian_filter(picture(96), 0.7)
    clean = np.stack([ndimage.shift(wide, (0.4 * t, -0.7 * t))[20:68, 20:68] for t in range(20)])
    together, apart = errors(noisy(clean, 25), clean, method)
    assert together < 0.54 * apart


def spot(width=1.2, side=13):
    return np.exp(-np.sum((np.indices((side, side)) - side // 2) ** 2, axis=0) / (2 * width**2))


@pytest.mark.parametrize("method", METHODS)
def test_a_steady_spot_stays_steady(method):
    spots = 2.5 * np.tile(spot(side=21), (3, 3))
    movie = noisy(np.stack([spots] * 40), 1)

    def brightness(frames):
        return frames.reshape(-1, 3, 21, 3, 21)[:, :, 8:13, :, 8:13].sum(axis=(2, 4))

    kept = brightness(nsp.denoise(movie, method=method).image)
    assert 0.96 < kept.mean() / brightness(spots).mean() < 1.05
    assert np.all(kept.std(axis=0) < 0.5 * brightness(movie).std(axis=0))


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("peak", [4.5, 20, -6])
def test_a_flash_stays_in_its_frame(method, peak):
    background = ndimage.gaussian_filter(still(40), (0, 2, 2)) / 20
    clean, places = background.copy(), [(7, 2, 2), (15, 30, 4), (22, 3, 31), (33, 30, 30)]
    for frame, row, column in places:
        clean[frame, row : row + 13, column : column + 13] += peak * spot()
    added = nsp.denoise(noisy(clean, 1), method=method).image - background
    seen = [
        (added[t - 1 : t + 2, y : y + 13, x : x + 13] * spot()).sum((1, 2)) for t, y, x in places
    ]
    assert_allclose(np.mean(seen, 0) / (peak * np.sum(spot() ** 2)), [0, 1, 0], atol=0.17)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("event", ["blank", "cut", "jump", "bleaching", "drift"])
def test_changes_leave_no_ghosts(method, event):
    clean, wide = still(24, 64), picture(96)
    if event == "blank":
        clean[12] = 0
    elif event == "cut":
        clean[12:] = data.coins()[20:84, 10:74]
    elif event == "jump":
        clean[12:] = wide[7:71, 4:68]
    elif event == "bleaching":
        clean *= np.exp(-np.arange(24) / 8)[:, None, None]
    else:
        clean = np.stack([wide[t : t + 64, :64] for t in range(24)])
    movie = noisy(clean, 20)
    error = nsp.denoise(movie, method=method).image - clean
    for frame, other in ((11, 12), (12, 11), (23, 0)):
        alone = nsp.denoise(movie[frame], method=method, sigma=20).image - clean[frame]
        assert rms(error[frame]) < max(rms(alone), 20 / 8)
        if rms(ghost := clean[other] - clean[frame]) > 30:
            assert abs(np.mean(error[frame] * ghost) / np.mean(ghost**2)) < 0.018


@pytest.mark.parametrize("series_axis", ["auto", 0])
def test_unrelated_slices_lose_nothing(series_axis):
    slices = noisy(np.stack([data.camera()[n * 70 : n * 70 + 64, 200:264] for n in range(1, 7)]))
    result = nsp.denoise(slices, method="dct", series_axis=series_axis)
    assert result.settings["series_axis"] is None
    assert_array_equal(result.image, nsp.denoise(slices, method="dct", series_axis=None).image)


@pytest.mark.parametrize("peak", [20, 200])
def test_the_fringes_of_structured_illumination_stay(peak):
    y, x = np.indices((128, 128))
    slopes = [(y * np.cos(angle) + x * np.sin(angle)) / 3.3 for angle in (0.2, 1.25, 2.3)]
    waves = np.cos(2 * np.pi * np.array([own + step / 3 for own in slopes for step in range(3)]))
    filaments = 0.05 + np.exp(-((field(5) / 0.12) ** 2))
    clean = ndimage.gaussian_filter(filaments * (1 + 0.9 * waves), (0, 1, 1))
    movie = noisy(shot(clean * peak / clean.max()), 1.5)
    image = nsp.denoise(movie).image
    raw, kept = (np.sum((own - own.mean(axis=0)) * waves) for own in (movie, image))
    assert kept / raw == pytest.approx(1, abs=0.08)


def test_two_frames():
    together, apart = errors(noisy(still(2, 64), 20), still(2, 64), "nonlocal")
    assert together < 0.85 * apart


def test_the_order_of_a_series_means_nothing():
    y, x = np.indices((40, 40))
    angles = np.random.default_rng(0).uniform(0, np.pi, (24, 1, 1))
    clean = picture(40) * np.exp(-1.5 * np.cos(angles - np.arctan2(y - 20, x - 20)) ** 2)
    movie = noisy(clean, 10)
    shuffled, apart = errors(movie, clean)
    order = np.argsort(angles.ravel())
    in_order = nsp.denoise(movie[order], method="orthonormal", series_axis=0).image - clean[order]
    assert shuffled < 0.55 * apart and shuffled < 1.07 * rms(in_order)


def test_complex_echoes_keep_their_phase_and_decay():
    echoes = np.arange(8)[:, None, None]
    clean = phantom(48, 48) * np.exp(echoes * (-0.2 + 1j * np.linspace(-1.5, 1.5, 48)))
    result = nsp.denoise((clean + 0.05 * complex_normal(clean.shape)).astype("c8"))
    assert result.settings["series_axis"] == 0 and result.image.dtype == "c8"
    steps = (result.image[1:] * result.image[:-1].conj()).sum(0)[np.abs(clean[0]) > 0.5]
    truth = (clean[1:] * clean[:-1].conj()).sum(0)[np.abs(clean[0]) > 0.5]
    assert np.degrees(rms(np.angle(steps / truth))) < 0.45
    decay = np.log(np.abs(result.image[:, np.abs(clean[0]) > 0.5]).mean(axis=1))
    assert np.polyfit(range(8), decay, 1)[0] == pytest.approx(-0.2, rel=0.02)


def test_volumes_over_time_with_channels():
    volume = np.stack([picture(64)[2 * z : 2 * z + 32, 20:52] for z in range(8)])
    clean = np.stack([volume, 255 - volume], -1) * (1 + 0.3 * np.sin(range(6))).reshape(
        6, 1, 1, 1, 1
    )
    options = {"axes": (1, 2, 3), "channel_axis": 4}
    movie = noisy(clean, 20)
    together, apart = errors(movie, clean, **options)
    assert together < 0.67 * apart
    assert rms(nsp.denoise(movie[..., 0], axes=(1, 2, 3)).image - clean[..., 0]) < 0.62 * apart


def test_colour_movies_and_their_alpha():
    clean = np.stack([np.dstack([data.astronaut()[60:108, 180:228], np.eye(48)])] * 6)
    movie = noisy(clean, 20)
    result = nsp.denoise(movie, method="orthonormal")
    assert_array_equal(result.image[..., 3], movie[..., 3])
    alone = nsp.denoise(movie[0], method="orthonormal").image
    assert rms((result.image - clean)[..., :3]) < 0.61 * rms((alone - clean[0])[..., :3])


@pytest.mark.parametrize("method", METHODS)
def test_missing_pixels_and_frames_stay_and_do_not_spread(method):
    movie = noisy(still(12))
    movie[3], movie[7], movie[:, :4], movie[5, 20, 20], movie[9, 30, 9] = (
        np.nan,
        0,
        np.nan,
        1e6,
        np.inf,
    )
    given = movie.copy()
    result = nsp.denoise(movie, method=method)
    assert_array_equal(movie, given)
    spoilt = ~np.isfinite(movie) | (movie == 0) | (movie == 1e6)
    assert_array_equal(result.image[spoilt], movie[spoilt])
    assert result.settings["series_axis"] == 0 and rms((result.image - still(12))[~spoilt]) < 4.6


@pytest.mark.parametrize("shape", [(2, 8, 8), (5, 9, 40), (17, 25, 8), (3, 2, 9, 10), (19, 17, 33)])
@pytest.mark.parametrize("method", [*METHODS, "dct"])
def test_any_shape_for_any_workers(shape, method):
    clean = np.broadcast_to(100.0 * (np.indices(shape[1:]).sum(axis=0) > 8), shape)
    options = {"method": method, "series_axis": 0, "axes": range(1, len(shape)), "sigma": 10}
    one, two = (nsp.denoise(noisy(clean, 10), workers=n, **options).image for n in (1, 2))
    assert_array_equal(one, two)
    assert rms(one - clean) < (9 if shape == (2, 8, 8) else 6)


@pytest.mark.parametrize("value", [0, 7.5, np.nan])
def test_a_constant_movie_comes_back(value):
    movie = np.full((6, 20, 20), value)
    assert_array_equal(nsp.denoise(movie, series_axis=0).image, movie)


def test_a_clean_movie_comes_back():
    clean = np.stack([picture(96)[t : t + 64, t // 2 : t // 2 + 64] for t in range(12)])
    assert rms(nsp.denoise(clean).image - clean) < 0.9


def test_scaling_and_shifting_commute():
    movie = noisy(still(8))
    plain, moved = (
        nsp.denoise(a, method="orthonormal").image for a in (movie, movie * 1e-20 + 1e-15)
    )
    assert rms((moved - 1e-15) * 1e20 - plain) < 0.01
