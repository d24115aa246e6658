"""Motion is found where there is some, and nowhere else."""

import dask.array as da
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scenes import cortex, field, firing, noisy, picture, rms, shaken, shot, tremor
from scipy import ndimage, signal

import napari_sparsify as nsp
from napari_sparsify.motion.warping import Canvas

pytestmark = pytest.mark.usefixtures("one_thread")

FAST = {"method": "orthonormal"}
SHIFTS = tremor(60)


def motion_of(movie, **options):
    """A lazy result follows the motion without filtering anything."""
    options = {"method": "dct", "series_axis": 0, **options}
    return nsp.denoise(da.from_array(movie), **options).motion


def centred(values):
    return values - values.mean(axis=0)


@pytest.fixture(scope="module")
def shaking():
    clean = shaken(cortex(), SHIFTS)
    movie = shot(clean).astype("u2")
    return clean, movie, nsp.denoise(movie, axis_names="TYX", spacing=(0.5, 1, 1), **FAST)


def test_shifts_are_found_and_cost_little_even_at_the_edges(shaking):
    clean, movie, result = shaking
    assert rms(centred(result.motion.shifts - SHIFTS)) < 0.09 and not result.motion.warping.any()
    assert result.motion.names == ("y", "x") and "Corrected the motion" in result.notes[-1]
    resting = cortex()[:, 8:-8, 8:-8]
    at_rest = rms(nsp.denoise(shot(resting), **FAST).image - resting)
    ignored = nsp.denoise(movie, motion=None, **FAST)
    assert rms(result.image - clean) < 1.15 * at_rest < 0.57 * rms(ignored.image - clean)
    assert ignored.motion is None and ignored.registered is ignored.image
    edges = np.pad(np.zeros((58, 58), bool), 3, constant_values=True)
    assert rms((result.image - clean)[:, edges]) < 0.35 < 0.25 * rms((movie - clean)[:, edges])


def test_the_registered_movie_is_at_rest(shaking, tmp_path):
    _, movie, result = shaking
    inner = (slice(None), *result.motion.in_view)
    assert np.isfinite(result.registered).all() and 45 < inner[1].stop - inner[1].start < 60
    assert (
        rms((result.registered - cortex()[:, 8:-8, 8:-8])[inner])
        < 0.15 * movie.mean() ** 0.5 + 0.05
    )
    lazy = nsp.denoise(da.from_array(movie), axis_names="TYX", **FAST)
    assert_array_equal(lazy.registered[7], result.registered[7])
    for own in (result, nsp.denoise(da.from_array(movie), axis_names="TYX", **FAST)):
        own.save(tmp_path / "still.ome.tif", registered=True)
        assert_array_equal(nsp.read_image(tmp_path / "still.ome.tif"), result.registered)


def test_motion_is_plotted_saved_and_described(shaking, tmp_path):
    motion = shaking[2].motion
    motion.save(tmp_path / "motion.csv")
    table = np.genfromtxt(tmp_path / "motion.csv", delimiter=",", names=True)
    assert table.dtype.names == ("frame", "time", "y", "x", "non_rigid", "line_offset", "reliable")
    assert table["time"][4] == 2
    assert_allclose(table["x"], motion.shifts[:, 1], atol=1e-6)
    motion.save(tmp_path / "motion.npy")
    assert_array_equal(np.load(tmp_path / "motion.npy"), motion)
    assert_allclose(motion.plot().axes[0].lines[0].get_ydata(), motion.shifts[:, 0])
    assert_allclose(motion.distances[3], np.linalg.norm(motion.shifts[3]), rtol=1e-5)
    with pytest.raises(ValueError, match="must end in"):
        motion.save(tmp_path / "motion.txt")
    text = shaking[2].methods_text()
    assert motion.describe() in text and "local low-rank" in text and "mean image" in text


def test_a_smooth_warp_is_followed():
    y, x = np.indices((80, 80))
    sizes = tremor(40, 1.0)
    flows = np.stack([sizes[:, :1, None] * np.sin(x / 16), sizes[:, 1:, None] * np.cos(y / 20)], 1)
    scene = 5 * cortex(40)
    clean = np.array(
        [
            ndimage.map_coordinates(f, (y, x) - w, mode="reflect")
            for f, w in zip(scene, flows, strict=True)
        ]
    )
    result = nsp.denoise(shot(clean.clip(0)), **FAST)
    found = np.stack([result.motion.at(frame) for frame in range(40)])
    assert rms(centred(found - flows)[..., 8:-8, 8:-8]) < 0.13
    ignored = nsp.denoise(shot(clean.clip(0)), motion=None, **FAST)
    assert rms(result.image - clean) < 0.74 * rms(ignored.image - clean)


def test_volumes_and_their_channels_move_together():
    volume = ndimage.gaussian_filter(np.random.default_rng(0).normal(size=(24, 48, 48)), 1.5)
    shifts = tremor(12, 1.0, axes=3)
    clean = shaken([100 + 20 * volume / volume.std()] * 12, shifts, 4)
    movie = noisy(np.stack([clean, 0 * clean + 50], axis=1), 15)
    motion = motion_of(movie, axis_names="TCZYX")
    assert motion.names == ("z", "y", "x") and rms(centred(motion.shifts - shifts)) < 0.15
    assert motion.register(movie)[:, 0, *motion.in_view].std(axis=0).mean() < 15.2


def test_separate_slices_each_have_their_own():
    scenes = [shaken(cortex(20), own * SHIFTS[:20]) for own in (1, 0)]
    motion = motion_of(shot(4 * np.stack(scenes, axis=1)), axis_names="TQYX")
    assert rms(centred(motion.shifts[0] - SHIFTS[:20])) < 0.07 and not motion.shifts[1].any()


def test_a_few_jolts_are_found_and_blank_frames_stay():
    shifts = np.zeros((150, 2))
    shifts[70:73] = 4, -3
    clean = shaken(cortex(150), shifts)
    clean[100:103] = 0.01
    found = motion_of(shot(clean)).shifts
    assert np.abs(found - shifts).max() < 0.25 and np.abs(found[100:103]).max() < 0.3


def _zero_borders():
    movie = shot(cortex(40)) + 100
    for frame, (a, b) in zip(movie, np.abs(tremor(40, 4)).astype(int), strict=True):
        frame[:a] = frame[:, :b] = 0
    return movie


def _lone_cells(seed):
    """Any one of them matches any other."""
    rng, (y, x) = np.random.default_rng(seed), np.indices((96, 96))
    shapes = [np.exp(-((y - a) ** 2 + (x - b) ** 2) / 18) for a, b in rng.uniform(8, 88, (6, 2))]
    traces = signal.lfilter([300], [1, -0.9], rng.random((6, 120)) < 0.02)
    return noisy(50 + np.tensordot(traces.T, shapes, 1))


FRAMES, COLUMNS = np.arange(60)[:, None, None], np.arange(80)
TISSUE = picture(80) / 100 + 0.3
STILL = {
    "firing cells": lambda: shot(cortex()),
    "bright cells in rows": lambda: shot(50 * firing(60)[0]),
    "a front of brightness": lambda: shot(
        30 * TISSUE * (1 + np.exp(-(((COLUMNS - FRAMES) / 5) ** 2)))
    ),
    "a front on nothing": lambda: shot(
        5 + 5 * np.exp(-(((COLUMNS - FRAMES) / 3) ** 2)) + 0 * TISSUE
    ),
    "a ring of brightness": lambda: shot(
        10
        * TISSUE
        * (1 + np.exp(-(((np.hypot(COLUMNS - 30, COLUMNS[:, None] - 35) - FRAMES) / 5) ** 2)))
    ),
    "fringes": lambda: shot(3 * TISSUE * (1 + 0.5 * np.sin((COLUMNS - FRAMES) / 3))),
    "changing contrast": lambda: noisy(
        100 * TISSUE * (1 - 2 * np.exp(-FRAMES[:20] / 4 / np.exp(0.4 * field(4, 80)))), 3
    ),
    "like cells on nothing": lambda: _lone_cells(6),
    "a cut": lambda: noisy(50 * np.repeat([field(3.5, 64, seed) for seed in (0, 1)], 12, axis=0)),
    "noise alone": lambda: noisy(np.zeros((30, 64, 64))),
    "borders left by registration": _zero_borders,
}


@pytest.mark.parametrize("kind", STILL)
def test_what_stays_in_place_gets_no_motion(kind):
    motion = motion_of(STILL[kind]())
    assert motion is None or not motion.found


def test_resampling_keeps_noise_white_and_can_be_undone():
    fields = ndimage.gaussian_filter(noisy(np.zeros((2, 2, 6, 6)), 2), 1, axes=(2, 3)) + 2.3
    canvas, frames = (
        Canvas(fields.astype("f4"), (80, 80)),
        np.float32([noisy(0 * TISSUE, 1), TISSUE]),
    )
    resting = np.zeros((2, *canvas.shape), "f4")
    resting[:, *canvas.view(1, rim=True)] = canvas.register(frames, 1)
    noise = resting[0][canvas.view(1)]
    assert noise.std() == pytest.approx(1, abs=0.03) and abs(np.mean(noise[1:] * noise[:-1])) < 0.04
    assert rms(canvas.unregister(resting, 1)[1] - TISSUE) < 0.018 * TISSUE.std()
    # What is lost is the finest detail, of which a microscope's optics pass little.
    blurred = ndimage.gaussian_filter(frames[1:], 1, axes=(1, 2))
    resting[1:, *canvas.view(1, rim=True)] = canvas.register(blurred, 1)
    assert rms(canvas.unregister(resting, 1)[1] - blurred[0]) < 0.001 * blurred.std()


def test_sharp_detail_far_above_the_noise_survives_resampling():
    wide = picture(96)
    clean = np.stack([ndimage.shift(wide, own, order=1)[16:80, 16:80] for own in SHIFTS[:16]])
    result = nsp.denoise(noisy(clean, 0.5), sigma=0.5, **FAST)
    assert result.motion.found and rms(result.image - clean) < 0.5


def test_a_bright_specimen_that_bends_leaves_no_trace_in_the_residual():
    wide, places = 3000 * field(4, 96), np.indices((96, 96))
    bends = [[field(20, 96, 2 * frame + axis) for axis in (0, 1)] for frame in range(6)]
    clean = np.stack([ndimage.map_coordinates(wide, places + own, order=5) for own in bends])
    clean = clean[:, 8:-8, 8:-8]
    result = nsp.denoise(noisy(clean, 1), sigma=1, series_axis=0, **FAST)
    smooth = ndimage.gaussian_filter(result.residual, 2, axes=(1, 2))[:, 6:-6, 6:-6]
    # Blurred white noise has 0.14.
    assert result.motion.found and rms(smooth) < 0.14


def test_a_drift_across_the_whole_frame_is_followed():
    wide, path = 50 * field(2.5, 160), np.linspace(0, 80, 64)
    clean = np.stack([ndimage.shift(wide, (0, -at))[:72, :72] for at in path])
    shifts = motion_of(noisy(clean, 15)).shifts
    assert np.abs(centred(shifts[:, 1] + path)).max() < 0.25 and np.ptp(shifts[:, 0]) < 0.25


def test_a_blank_that_moves_leaves_the_pixels_beside_it_alone():
    clean = np.repeat(2000 * (field(6, 192) > 0)[None], 3, axis=0)
    clean = ndimage.gaussian_filter(clean * [[[0]], [[1]], [[1]]] + 20.0, 3, axes=(1, 2))
    movie = noisy(clean, 3)
    movie[0, 60:130, 60:130] = np.nan
    result = nsp.denoise(np.tile(movie, (1, 2, 2)), sigma=3, series_axis=0, motion=None, **FAST)
    assert np.nanmax(np.abs(result.image[0] - 20)) < 4


def test_motion_takes_two_values():
    with pytest.raises(ValueError, match="'auto', or None"):
        nsp.denoise(picture(32), motion="rigid")
    assert nsp.denoise(noisy(picture(32)), method="dct").motion is None


def jittering(size, frames=32):
    shifts = np.random.default_rng(0).normal(0, size, (frames, 2))
    return shaken([200 + 50 * field(2.5, 120).clip(-3)] * frames, shifts, 20), shifts


@pytest.mark.parametrize("size", [1.2, 5])
def test_a_texture_that_jitters_is_a_series_and_is_not_taken_for_grain(size):
    clean, shifts = jittering(size)
    result = nsp.denoise(noisy(clean), **FAST)
    assert result.noise.sigma == pytest.approx(15, rel=0.04) and not result.noise.findings
    assert rms(centred(result.motion.shifts - shifts)) < 0.035 and rms(result.image - clean) < 2.2


def test_hot_pixels_neither_hold_the_frames_nor_ring():
    clean, shifts = jittering(1.2)
    movie = noisy(clean)
    movie[:, [9, 30, 61], [40, 22, 70]] = 4095
    result = nsp.denoise(movie, **FAST)
    assert rms(centred(result.motion.shifts - shifts)) < 0.035 and result.registered.min() > 0
