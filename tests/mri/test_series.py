"""Series and volumes, and what is measured from them: phases, decay rates, curves."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from raw_files import write_cfl
from scenes import coil_kspace, coil_maps, complex_normal, phantom, picture, rms
from scipy import ndimage

import napari_sparsify as nsp
from napari_sparsify.mri import problems
from napari_sparsify.mri.encoding import TrajectorySampler
from napari_sparsify.mri.fourier import to_kspace

BODY = phantom(48, 48) * (0.5 + picture(48) / 255)
INSIDE = np.abs(BODY) > 0.2
TIMES = np.arange(8)[:, None, None]
ECHOES = BODY * np.exp(TIMES * (-0.15 + 0.5j * np.linspace(-1, 1, 48) ** 2))


def lines(acceleration, frames=8, **options):
    return nsp.sampling_mask((48, 48), "lines", acceleration=acceleration, frames=frames, **options)


def error(result, truth):
    return rms(np.abs(result.image) - np.abs(truth))


def test_learning_along_the_echoes_beats_the_control_and_single_frames():
    joint, fixed, apart = (
        nsp.reconstruct(to_kspace(ECHOES), lines(4), **options)
        for options in ({}, {"method": "dct"}, {"series_axis": None})
    )
    assert (joint.settings["series_axis"], apart.settings["series_axis"]) == (0, None)
    assert len(joint.models) == len(joint.histories) == 8
    assert error(joint, ECHOES) < 0.8 * error(fixed, ECHOES) < 0.28 * error(apart, ECHOES)


def test_one_mask_for_all_frames_does_no_harm():
    joint, apart = (
        nsp.reconstruct(to_kspace(ECHOES[:3]), lines(2.4, None), series_axis=s) for s in (0, None)
    )
    assert error(joint, ECHOES[:3]) < 1.03 * error(apart, ECHOES[:3])


@pytest.mark.parametrize(("acceleration", "series_axis"), [(1, "auto"), (2, "auto"), (2, None)])
def test_echoes_have_one_phase_reference(acceleration, series_axis):
    kspace, mask = coil_kspace(ECHOES[:6], 6), lines(acceleration, None, calibration=14)
    result = nsp.reconstruct(kspace, mask, coil_axis=1, series_axis=series_axis)
    turns = np.angle(result.image * result.image[0].conj() * (ECHOES[:6] * ECHOES[0].conj()).conj())
    assert np.degrees(np.median(np.abs(turns[1:, INSIDE]), axis=1)).max() < 0.25
    assert result.maps.shape == (6, 48, 48)


def test_noise_leaves_no_floor_under_a_decay_rate():
    kspace = coil_kspace(BODY * np.exp(-0.4 * TIMES[:6]), 8)
    result = nsp.reconstruct(kspace + 0.02 * complex_normal(kspace.shape), coil_axis=1)

    def rate(magnitude):
        return -np.median(np.polyfit(range(6), np.log(magnitude[:, INSIDE]), 1)[0])

    assert result.models == () and rate(np.abs(result.image)) == pytest.approx(0.4, rel=0.04)
    assert rate(result.rss) < 0.36


def test_a_cine_gets_its_maps_from_the_time_average():
    bright = np.abs(BODY) > np.quantile(np.abs(BODY), 0.9)
    uptake = 1 + np.sin(np.arange(12) / 4)[:, None, None] * (bright)
    kspace, masks = coil_kspace(BODY * uptake), lines(6, 12, calibration=2)[:, None]
    one, two = (nsp.reconstruct(kspace * masks, coil_axis=1, workers=n) for n in (1, 2))
    assert_array_equal(one.image, two.image)
    assert error(one, BODY * uptake) < 0.15 * rms(one.zero_filled - np.abs(BODY * uptake))
    curves = [np.abs(a[:, bright]).mean(axis=1) for a in (one.image, BODY * uptake)]
    assert_allclose(*curves, atol=0.03 * curves[1].max(), equal_nan=False)


def test_slices_stay_apart_under_two_series():
    small = ECHOES[:4, ::2, ::2].reshape(2, 1, 2, 24, 24)
    truth = small * np.reshape([1, 0, 1j], (3, 1, 1, 1))
    names = ("echo", "slice", "phase", "coil", "y", "x")
    masks = nsp.sampling_mask((24, 24), acceleration=2, frames=4).reshape(2, 1, 2, 24, 24)
    result = nsp.reconstruct(coil_kspace(truth), masks, axes=names)
    assert result.settings["series_axis"] == [0, 2] and result.maps.shape == (3, 1, 4, 24, 24)
    assert [model is None for model in result.models] == [
        False,
        False,
        True,
        True,
        False,
        False,
    ] * 2
    assert error(result, truth) < 0.001
    assert_allclose(result.image[:, 2], 1j * result.image[:, 0], atol=0.02)
    by_echo = nsp.reconstruct(
        coil_kspace(truth), masks, axes=names, series_axis="echo", maps=result.maps
    )
    assert by_echo.settings["series_axis"] == 0 and rms(by_echo.image - result.image) < 0.025


def test_unrelated_slices_are_no_series():
    slices = np.stack([picture(400)[n * 60 : n * 60 + 32, n * 40 : n * 40 + 32] for n in range(6)])
    assert nsp.reconstruct(to_kspace(slices)).settings["series_axis"] is None


def test_a_long_series_is_cut_into_runs():
    truth = BODY[::2, ::2] * (1 + 0.3 * np.sin(np.arange(70) / 5))[:, None, None]
    masks = nsp.sampling_mask((24, 24), acceleration=4, frames=70)
    result = nsp.reconstruct(to_kspace(truth), masks, series_axis=0)
    assert np.abs(result.image - truth).mean(axis=(1, 2)).max() < 0.0005


@pytest.fixture(scope="module")
def volume():
    z, y, x = np.meshgrid(*(np.linspace(-1, 1, n) for n in (16, 24, 24)), indexing="ij")
    truth = (z**2 + y**2 + x**2 < 0.8) * (1.0 + (np.hypot(y - 0.2, x + z) < 0.3))
    places = [(1.5 * np.sin(a), 1.5 * np.cos(a), 0.6 * (-1) ** n) for n, a in enumerate(range(6))]
    maps = np.array(
        [
            np.exp(1j * (n + a * y)) / ((z - a) ** 2 + (y - b) ** 2 + (x - c) ** 2)
            for n, (a, b, c) in enumerate(places)
        ]
    )
    return truth, to_kspace(truth * maps / np.linalg.norm(maps, axis=0), (1, 2, 3)).astype("c8")


def test_a_3d_array_is_asked_about(volume):
    with pytest.raises(ValueError, match=r"axes=\('coil', 'z', 'y', 'x'\)"):
        nsp.reconstruct(volume[1], coil_axis=0)


@pytest.mark.parametrize("kind", ["planes", "slabs", "any axis"])
def test_volumes_have_3d_patches_and_a_smooth_phase(volume, kind, monkeypatch):
    truth, kspace = volume
    mask = nsp.sampling_mask((16, 24), "poisson", acceleration=2, calibration=10)[..., None]
    if kind == "any axis":
        mask = np.random.default_rng(0).random(truth.shape) < 0.25
        mask[3:13, 7:17, 7:17] = True
    if kind == "slabs":
        monkeypatch.setattr(problems, "_SLAB_VALUES", kspace.size // 3)
    result = nsp.reconstruct(kspace, mask, axes=("coil", "z", "y", "x"))
    assert not result.scan.fully_sampled and result.models[0].patch_shape == (4, 4, 4)
    assert error(result, truth) < 0.047 * rms(result.zero_filled - truth)
    steps = (result.image[..., 1:] * result.image[..., :-1].conj()).sum(axis=(0, 1))
    assert np.degrees(np.abs(np.angle(steps[3:-3]))).max() < 1


def golden_spokes(count, samples=64):
    spokes = np.exp(1j * np.pi * 0.618034 * np.arange(count))[:, None] * (
        np.arange(samples) / samples - 0.5
    )
    return np.stack([spokes.real, spokes.imag], axis=-1)


def along(points, images):
    sampler = TrajectorySampler(points.reshape(-1, points.shape[-1]), images.shape[1:])
    return sampler.forward(images).reshape(len(images), *points.shape[:-1])


@pytest.mark.parametrize("stored", ["binned on reading", "by frame"])
def test_golden_angle_series(tmp_path, stored):
    truth = phantom(32, 32) * (1 + TIMES[:6] * (np.abs(phantom(32, 32)) > 0.9) / 5)
    points = golden_spokes(48).reshape(6, 8, 64, 2)
    samples = np.stack(
        [along(p, coil_maps((32, 32)) * a) for p, a in zip(points, truth, strict=True)]
    )
    options = {"image_shape": (32, 32)}
    if stored == "by frame":
        np.savez(tmp_path / "a.npz", data=samples, traj=points)
    else:
        np.savez(tmp_path / "a.npz", data=np.hstack(list(samples)), traj=points.reshape(48, 64, 2))
        options["spokes_per_frame"] = 8
        assert nsp.read_kspace(tmp_path / "a.npz", spokes_per_frame=9).mask.sum() == 48 * 64
    scan = nsp.read_kspace(tmp_path / "a.npz", **options)
    assert scan.axes == ("frame", "coil", "shot", "sample")
    joint, apart = (nsp.reconstruct(scan, series_axis=s) for s in ("auto", None))
    assert error(joint, truth) < min(
        error(apart, truth), 0.3 * rms(scan.zero_filled - np.abs(truth))
    )


@pytest.mark.parametrize("turned", [False, True])
def test_stacks_of_stars(tmp_path, turned):
    truth = phantom(16, 16) * np.linspace(1, 2, 5)[:, None, None]
    plane = golden_spokes(120, 32).reshape(5, 24, 32, 2)[slice(None) if turned else [0] * 5]
    heights = np.broadcast_to(np.arange(-2, 3).reshape(5, 1, 1, 1) / 5, (5, 24, 32, 1))
    points = np.concatenate([heights, plane], axis=-1).reshape(120, 32, 3)
    write_cfl(tmp_path / "k.cfl", along(points, truth[None]).mT)
    write_cfl(tmp_path / "t.cfl", (points * (5, 16, 16))[..., [1, 2, 0]].T)
    scan = nsp.read_kspace(tmp_path / "k.cfl", trajectory="t")
    assert scan.image_axes == ("z" if turned else "slice", "y", "x")
    assert error(nsp.reconstruct(scan), truth) < (0.0015 if turned else 0.029)


def test_a_user_s_own_prior():
    seen = set()

    def median(image, sigma):
        seen.add((image.shape, image.dtype.kind, sigma > 0))
        return ndimage.median_filter(image.real, 3) + 1j * ndimage.median_filter(image.imag, 3)

    mask = nsp.sampling_mask((48, 48), acceleration=3)
    result = nsp.reconstruct(to_kspace(phantom(48, 48)), mask, prior=median)
    assert error(result, phantom(48, 48)) < 0.29 * rms(result.zero_filled - np.abs(phantom(48, 48)))
    nsp.reconstruct(to_kspace(ECHOES[:2]), mask, series_axis=0, prior=median)
    assert seen == {((48, 48), "c", True), ((2, 48, 48), "c", True)}
    with pytest.raises(ValueError, match="prior must return"):
        nsp.reconstruct(to_kspace(BODY), mask, prior=lambda image, sigma: image[1:])


@pytest.mark.parametrize("shift", [0, 5, 8])
def test_calibration_lines_are_found_where_they_are(shift):
    kspace, rows = np.roll(coil_kspace(phantom(), 6), shift, axis=1), np.arange(64)[:, None]
    result = nsp.reconstruct(kspace, (rows % 3 == 0) | (np.abs(rows - 32 - shift) < 7), coil_axis=0)
    assert error(result, phantom()) < 0.0008


def test_a_spike_is_left_out_and_a_noisy_coil_counts_for_less():
    kspace, mask = (
        coil_kspace(BODY, 8) + 0.003 * complex_normal((8, 48, 48)),
        lines(2, None, calibration=14),
    )
    clean = nsp.reconstruct(kspace, mask, coil_axis=0)
    spiked, noisy = kspace.copy(), kspace.copy()
    spiked[:, np.flatnonzero(mask[:, 0])[2], 9] += 2
    noisy[3] += 0.1 * complex_normal((48, 48), 1)
    assert clean.notes == ()
    for spoilt, word in ((spiked, "spike"), (noisy, "Coil 3")):
        result = nsp.reconstruct(spoilt, mask, coil_axis=0)
        assert word in result.notes[0] and error(result, BODY) < 1.4 * error(clean, BODY)


@pytest.mark.parametrize(
    "pattern", ["random", "lines", "poisson", "radial", "equispaced", "regular"]
)
def test_each_frame_gets_another_pattern(pattern):
    masks = nsp.sampling_mask((48, 40), pattern, frames=3)
    assert masks.shape == (3, 48, 40) and len({mask.tobytes() for mask in masks}) == 3
    assert_array_equal(masks[0], nsp.sampling_mask((48, 40), pattern))
    scan = nsp.Scan.from_array(np.ones((3, 3, 48, 40), "c8"), axes=("echo", "slice", "y", "x"))
    assert_array_equal(scan.undersample(masks).mask[:, 0], masks)


def test_the_regular_pattern_keeps_exactly_every_third_line():
    masks = nsp.sampling_mask((50, 8), "regular", acceleration=3, calibration=0, frames=2)
    assert_array_equal(masks[..., 0], [np.arange(50) % 3 == 1, np.arange(50) % 3 == 2])
    with pytest.raises(ValueError, match="whole acceleration"):
        nsp.sampling_mask((50, 8), "regular", acceleration=2.5)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"series_axis": 1}, "must pick among"),
        ({"series_axis": "echo"}, "must pick among"),
        ({"series_axis": 0, "method": "square"}, "frames apart"),
        ({"axes": ("y", "x")}, "name each axis"),
        ({"prior": "tv"}, "function"),
    ],
)
def test_bad_choices_are_named(options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        nsp.reconstruct(to_kspace(ECHOES), **options)


def test_the_peaks_of_tags_are_no_spikes():
    tagged = phantom() * (1 + np.cos(np.pi / 2 * np.arange(64)))[:, None]
    kept = np.arange(64)[:, None] != 16
    assert nsp.reconstruct(to_kspace(tagged), kept, method="dct").notes == ()


@pytest.mark.parametrize(
    ("axes", "shape"), [("z y x", (12, 12)), ("Echoes slice coil y x", (3, 12, 12))]
)
def test_a_mask_means_the_same_for_an_array_and_its_scan(axes, shape):
    kspace = np.ones((3, 3, 2, 12, 12) if "coil" in axes else (12, 12, 12), "c8")
    mask = np.random.default_rng(0).random(shape) < 0.5
    given = nsp.Scan.from_array(kspace, mask, axes=axes.split())
    assert_array_equal(
        given.mask, nsp.Scan.from_array(kspace, axes=axes.split()).undersample(mask).mask
    )
    assert given.mask.reshape(shape[0], -1).any(axis=1).all() and given.mask.ndim == kspace.ndim


def test_interleaved_echoes_do_not_calibrate_each_other():
    masks = nsp.sampling_mask((48, 48), "regular", acceleration=3, calibration=0, frames=8)
    with pytest.raises(ValueError, match="maps="):
        nsp.reconstruct(coil_kspace(ECHOES), masks, axes=("echo", "coil", "y", "x"))


def test_a_bright_frame_does_not_drown_the_others_and_an_empty_one_is_named():
    truth, masks = ECHOES[:6] * np.reshape([30, 1, 1, 1, 1, 1], (6, 1, 1)), lines(3, 6)
    masks[3] = False
    joint, apart = (nsp.reconstruct(to_kspace(truth), masks, series_axis=s) for s in (0, None))
    assert rms(joint.image[5] - truth[5]) < 0.33 * rms(apart.image[5] - truth[5])
    assert "No samples in 1 of" in joint.notes[0]
