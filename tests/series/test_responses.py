"""What is plain in a region's raw trace keeps its size, and what is not there stays away."""

import numpy as np
import pytest
from scenes import field, noisy, rms, shot
from scipy import ndimage, signal

import napari_sparsify as nsp
from napari_sparsify.series.responses import lost_flashes

pytestmark = pytest.mark.usefixtures("one_thread")

Y, X = np.indices((64, 64))
CELLS = np.array(
    [np.hypot(Y - row, X - column) < 4 for row in range(8, 60, 12) for column in range(8, 60, 12)]
)


def denoised(movie, **options):
    return nsp.denoise(movie, axis_names={3: "TYX", 4: "TZYX"}[movie.ndim], **options).image


def means(movie, masks=CELLS):
    return np.tensordot(movie, masks / masks.sum(axis=(1, 2), keepdims=True), ((1, 2), (1, 2)))


def firing_once(frames, size):
    """Two photons a pixel in the cells, whose raw means then have a noise of 0.1 ΔF/F."""
    onsets = np.random.default_rng(2).integers(20, frames - 20, len(CELLS))
    changes = signal.lfilter([size], [1, -0.88], np.arange(frames)[:, None] == onsets, axis=0)
    return 1 + np.tensordot(1 + 2 * changes, CELLS, 1), onsets


def height(traces, onsets):
    return np.mean(
        [own[at] - own[at - 12 : at - 2].mean() for own, at in zip(traces.T, onsets, strict=True)]
    )


@pytest.mark.parametrize(
    ("frames", "motion", "least", "most"), [(100, "auto", 0.91, 0.43), (900, None, 0.95, 0.3)]
)
def test_a_cell_that_fires_once_keeps_its_height(frames, motion, least, most):
    clean, onsets = firing_once(frames, 0.5)
    movie = shot(clean)
    raw, traces = means(movie), means(denoised(movie, motion=motion))
    assert least < height(traces, onsets) / height(raw, onsets) < 1.05
    assert rms(traces - means(clean)) < most * rms(raw - means(clean))


def test_a_cell_that_has_clear_transients_keeps_about_half_of_its_faint_ones():
    every = np.arange(20, 580, 28)[:, None] + np.random.default_rng(2).integers(8, size=(20, 25))
    sizes, onsets = np.resize([0.25, 0.5, 1, 0.5], (20, 1)), every[::4]
    spikes = ((np.arange(600)[:, None, None] == every) * sizes).sum(axis=1)
    clean = 1 + np.tensordot(1 + 2 * signal.lfilter([1], [1, -0.88], spikes, axis=0), CELLS, 1)
    true, kept = (
        np.mean([height(means(movie), at) for at in onsets])
        for movie in (clean, denoised(shot(clean), motion=None))
    )
    assert 0.45 < kept / true < 1.05


@pytest.mark.parametrize(("seed", "motion"), [(0, "auto"), (1, None), (2, None)])
def test_a_cell_that_only_brightens_gets_no_transients(seed, motion):
    cell, rise = CELLS[6, 4:36, 4:36], np.linspace(6, 6.8, 700)
    movie = shot(np.where(cell, rise[:, None, None], 2), seed)
    raw, errors = (m[:, cell].mean(axis=1) - rise for m in (movie, denoised(movie, motion=motion)))
    assert rms(errors) < 0.3 * rms(raw) and np.abs(errors).max() < rms(raw)


def test_spikes_of_one_frame_in_a_crowd():
    rings = np.array(
        [np.abs(np.hypot(Y - a, X - b) - 6) < 1.5 for a in (12, 32, 52) for b in (12, 32, 52)]
    )
    spikes = (np.arange(250)[:, None] + 3 * np.arange(9)) % 29 == 0
    size = 8 * np.sqrt(300 / rings[0].sum())
    movie = shot(100 + np.tensordot(200 + size * spikes, rings, 1))
    raw, kept = (
        (own - np.median(own, axis=0))[spikes].mean()
        for own in (means(movie, rings), means(denoised(movie, motion=None), rings))
    )
    assert 0.93 < kept / raw < 1.05


def test_recovery_after_bleaching_keeps_its_depth_and_its_course():
    time, squares = np.arange(-10, 50)[:, None, None], ((Y - 24) ** 2 + (X - 24) ** 2)[:48, :48]
    width = 16 + 3 * np.maximum(time, 0)
    clean = 20 * (1 - (time >= 0) * 0.8 * 16 / width * np.exp(-squares / 2 / width))
    movies = [shot(clean, seed) for seed in range(4)]
    raw, kept = (
        np.mean([m[:, squares < 25].mean(axis=1) for m in own], axis=0)
        for own in (movies, map(denoised, movies))
    )
    assert kept[9] - kept[10] > 0.93 * (raw[9] - raw[10])
    assert kept[11:25].mean() == pytest.approx(raw[11:25].mean(), rel=0.03)


def test_a_rare_event_that_the_mean_picture_hides_gets_an_atom():
    clean = np.full((900, 40, 40), 4.0)
    event = signal.lfilter([2.5], [1, -0.88], np.arange(900) == 500)
    clean += event[:, None, None] * CELLS[6, :40, :40]
    result = nsp.denoise(shot(clean), series_axis=0, axis_names="TYX", motion=None)
    assert np.corrcoef(result.series_atoms((20, 20), 500)[1][0], event)[0, 1] > 0.87
    assert (result.traces(CELLS[6, :40, :40])[1][500:510] - 4).sum() > 0.85 * event[500:510].sum()


def test_silent_cells_get_no_responses():
    clean = firing_once(300, 0)[0]
    movie = shot(clean)
    errors = means(denoised(movie, motion=None) - clean)
    assert rms(errors) < 0.15 * rms(means(movie - clean)) and np.mean(np.abs(errors) > 0.5) < 0.002


def test_a_still_scene_of_few_photons_gets_no_blobs_that_come_and_go():
    clean = 2 * np.exp(0.3 * field(3, 128)) * np.ones((150, 1, 1))
    movie = shot(clean)
    image = denoised(movie, motion=None)
    noise, changes = (
        ndimage.gaussian_filter(error / np.sqrt(clean), 2, axes=(1, 2))[:, 2:-2, 2:-2]
        for error in (movie - clean, image - image.mean(axis=0))
    )
    assert np.abs(changes).max() < 1.5 * noise.std()


def test_a_faint_step_of_a_large_cell():
    cell = np.hypot(Y - 32, X - 32) < 12
    clean = 20 * np.exp(0.3 * field(3, 64)) * np.ones((100, 1, 1))
    clean[40:70, cell] *= 1.025
    movies = [
        clean,
        *(denoised(shot(clean, seed), method="orthonormal", motion=None) for seed in range(3)),
    ]
    true, *kept = (np.mean(own[42:68, cell]) - np.mean(own[:38, cell]) for own in movies)
    assert 0.92 < np.mean(kept) / true < 1.05


@pytest.mark.parametrize(("size", "frames", "least"), [(30, 80, 0.91), (24, 120, 0.85)])
def test_a_small_activation(size, frames, least):
    z, y, x = np.indices((5, 32, 32))
    spot, task = (z - 2) ** 2 + (y - 20) ** 2 + (x - 12) ** 2 <= 1, np.arange(frames) // 10 % 2
    clean = 1000 * (1 + 0.05 * field(2, 32)) + size * spot * task[:, None, None, None]
    movie = noisy(clean, 18)
    raw, kept = (np.polyfit(task, m[:, spot].mean(axis=1), 1)[0] for m in (movie, denoised(movie)))
    assert kept / raw > least


def test_weak_neighbours_stay_independent():
    places = [
        (row, column + gap) for row in (10, 32, 54) for column in (6, 28, 50) for gap in (0, 7)
    ]
    shapes = np.array([1 / (1 + np.exp(3 * np.hypot(Y - a, X - b) - 9)) for a, b in places])
    traces = signal.lfilter(
        [1.4], [1, -0.85], np.random.default_rng(0).random((200, 18)) < 0.04, axis=0
    )
    clean = 2 + np.tensordot(2 + traces, shapes, 1)
    true, found = (
        np.corrcoef(means(m, shapes).T).diagonal(1)[::2].mean()
        for m in (clean, denoised(shot(clean)))
    )
    assert found == pytest.approx(true, abs=0.08)


@pytest.mark.parametrize("count", [25, 500])
def test_spots_in_single_frames_keep_their_light_and_noise_makes_none(count):
    spots = np.zeros((60, 64, 64))
    spots[*np.random.default_rng(0).integers([[60], [64], [64]], size=(3, count))] = 1
    spots = 35 * ndimage.gaussian_filter(spots, 1.3, axes=(1, 2))  # an SNR of 7.6
    still = 20 + 3 * field(3, 64)
    assert np.sum((denoised(noisy(still + spots, 1)) - still) * spots) > 0.85 * np.sum(spots**2)
    nothing = np.zeros((1, *spots.shape), "f4")
    assert not lost_flashes(nothing, np.float32(noisy(nothing, 1)), nothing + 1).any()
