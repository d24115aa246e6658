"""`register` follows the specimen, says which frames it could not place, and takes guidance."""

import dask.array as da
import numpy as np
import pytest
import tifffile
from numpy.testing import assert_allclose, assert_array_equal
from scenes import field, noisy, picture, rms, shaken, shot, tremor
from scipy import ndimage, signal

import napari_sparsify as nsp
from napari_sparsify.cli import main

pytestmark = pytest.mark.usefixtures("one_thread")

TISSUE = 12 * np.exp(0.5 * field(2.5, 96))
SHIFTS = tremor(30)
CLEAN = shaken([TISSUE] * 30, SHIFTS, 16)


def register(movie, **options):
    return nsp.register(movie, **{"axis_names": "TYX", **options})


def error(found, true):
    return rms(found - true - np.median(found - true, axis=0))


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("size", [0, 1.5])
def test_one_cell_is_not_put_on_another(seed, size):
    y, x = np.indices((96, 96))
    cells = ndimage.gaussian_filter(
        [np.hypot(y - a, x - b) < 5 for a, b in ((38, 35), (54, 60))] * np.ones(1), 1, axes=(1, 2)
    )
    traces = signal.lfilter([8], [1, -0.85], np.random.default_rng(seed).random((2, 50)) < 0.06)
    shifts = size * tremor(50, 1)
    scene = 0.5 + 0.075 * field(2, 96, seed) + np.tensordot(traces.T, cells, 1)
    motion = register(shot(shaken(scene, shifts), seed))
    assert np.abs(motion.shifts - shifts).max() < 5 and (size or not motion.found)
    assert error(motion.shifts[motion.reliable], shifts[motion.reliable]) <= 0.3 * size


def test_a_lattice_drifts_by_more_than_its_spacing():
    drift, (y, x) = np.outer(np.arange(30), (0.25, 0.4)), np.indices((64, 64))
    clean = [2 + 10 * (np.cos((y - a) / 2.9) * np.cos((x - b) / 2.9)) ** 4 for a, b in drift]
    assert error(register(shot(clean)).shifts, drift) < 0.11


@pytest.mark.parametrize("size", [0.7, 4])
def test_a_rim_and_vignetting_hold_neither_the_frames_nor_the_traces(size):
    radius, shifts = np.hypot(*np.indices((112, 112)) - 56) / 56, tremor(40, size)
    optics = 0.57 ** (radius**2) * (0.15 + 0.85 * ndimage.gaussian_filter(1.0 * (radius < 0.95), 2))
    tissue = 2000 - 120 * ndimage.gaussian_filter(np.exp(-((field(7, 144) / 0.15) ** 2)), 1)
    clean = shaken([tissue] * 40, shifts, 16) * optics
    result = nsp.denoise(shot(clean), method="dct")
    assert error(result.motion.shifts, shifts) < 0.15 and not result.motion.warping.any()
    labels = np.zeros((112, 112), int)
    labels[26:34, 52:60], labels[60:68, 78:86] = 1, 2
    # With no noise in the frames, all that a trace varies by is the error of that motion.
    result = nsp.denoise(clean, method="dct", motion=result.motion, noise=result.noise)
    table = result.measurement(labels).table()
    assert any("uneven light" in note for note in table.attrs["notes"])
    for label, rows in table.groupby("label"):
        unmoved = result.source[:, labels == label].mean(axis=1)
        assert rows.raw.std() < max(unmoved.std(), 0.25 * rows.standard_error.mean())


def test_a_stamp_does_not_count():
    movie = shot(CLEAN).astype("u2")
    movie[:, 0, :4] = np.random.default_rng(0).integers(2**16, size=(30, 4))
    motion = register(movie)
    assert error(motion.shifts, SHIFTS) < 0.065 and not motion.warping.any()


def test_one_object_that_crosses_the_frame_is_followed_only_under_a_mask():
    y, x = np.indices((64, 64))
    movie = shot([10 + 90 * np.exp(-((y - 30) ** 2 + (x - 22 - t) ** 2) / 18) for t in range(20)])
    assert not register(movie).found
    steps = np.diff(register(movie, mask=np.ones((64, 64))).shifts[:, 1])
    assert np.median(steps) == pytest.approx(1, abs=0.1)


@pytest.mark.parametrize(
    "spoil",
    [
        lambda frames: 0 * frames + 0.2,
        lambda frames: np.random.default_rng(0).permuted(frames, axis=2),
        lambda frames: ndimage.gaussian_filter(frames, 8, axes=(1, 2)),
        lambda frames: frames[:, ::-1, ::-1],
    ],
    ids=["dark", "scrambled", "out of focus", "elsewhere"],
)
def test_frames_that_cannot_be_placed_are_marked_and_the_rest_are_registered(spoil):
    clean = CLEAN.copy()
    clean[:11] = spoil(clean[:11])
    motion = register(shot(clean))
    assert_array_equal(motion.reliable, np.arange(30) >= 11)
    assert error(motion.shifts[11:], SHIFTS[11:]) < 0.06 and "(0 to 10)" in motion.notes[0]


def test_no_motion_and_could_not_tell_are_different_answers():
    still, blank = (register(shot([frame] * 20)) for frame in (CLEAN[0], 0 * CLEAN[0] + 5))
    assert still.describe() == "no motion" and still.reliable.all() and not still.notes
    assert not blank.found and not blank.reliable.any() and "Could not tell" in blank.notes[0]


def test_windows_agree_across_a_dark_middle(monkeypatch):
    monkeypatch.setattr("napari_sparsify.denoising.cutting.MOST_FRAMES", 64)
    shifts = tremor(192, 0.5) + np.outer(np.linspace(-4, 4, 192), (0, 1))
    clean = shaken([TISSUE] * 192, shifts, 20)
    clean[80:112] = 0.1
    motion = register(da.from_array(shot(clean)))
    assert_array_equal(np.flatnonzero(~motion.reliable), range(80, 112))
    assert error(motion.shifts[motion.reliable], shifts[motion.reliable]) < 0.065


def test_a_volume_of_another_contrast_is_not_shifted():
    volume = ndimage.gaussian_filter(noisy(np.zeros((12, 40, 40)), 1), 1.2)
    volume /= volume.std()
    # As in a real brain, b = 0 matches the rest about 0.7 as well as they match each other.
    first = volume + 1.6 * volume[:, ::-1, ::-1] + 0.7 * np.roll(volume, 1, axis=0)
    series = noisy(300 + 50 * np.stack([first, *[volume] * 6]), 3)
    assert np.abs(register(series, axis_names="TZYX").shifts).max() < 0.1


@pytest.mark.parametrize("offset", [0, 1, -2.5])
def test_a_line_offset_is_measured_and_corrected(offset):
    clean = 4 * CLEAN
    clean[:, 1::2] = ndimage.shift(clean[:, 1::2], (0, 0, offset), mode="nearest")
    motion = register(shot(clean))
    assert_allclose(motion.line_offsets, offset, atol=0.15 * bool(offset))
    mean = motion.register(clean).mean(axis=0)
    assert rms((mean - 4 * TISSUE[16:-16, 16:-16])[10:-10, 10:-10]) < 0.27


def test_a_channel_is_named():
    movie = shot(np.stack([CLEAN, CLEAN[[0] * 30, ::-1]], axis=1))
    moving, still = (register(movie, axis_names="TCYX", channel=n) for n in (0, 1))
    assert error(moving.shifts, SHIFTS) < 0.065 and not still.found


def test_another_day_rests_on_the_first_day_s_template():
    template = register(first := shot(CLEAN)).register(first).mean(axis=0)
    turned = ndimage.rotate(TISSUE, 2, reshape=False, mode="reflect")
    later = 0.5 * shaken([turned] * 30, np.add(SHIFTS[::-1], (5, -3)), 16)
    mean = register(shot(later, 1), template=template).register(later).mean(axis=0)
    assert np.corrcoef(mean[12:-12, 12:-12].ravel(), template[12:-12, 12:-12].ravel())[0, 1] > 0.99


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ({"template": field(2.5, 64, 3)}, "No frame matches the template"),
        ({"template": np.ones((9, 9))}, r"frame's shape, \(64, 64\)"),
        ({"mask": np.zeros((64, 64))}, "marks no pixel"),
        ({"mask": np.ones((9, 9))}, "needs one frame's"),
        ({"channel": 0}, "no separate channels"),
        ({"axis_names": "ZYX"}, "no frames of one scene"),
    ],
)
def test_bad_guidance_is_named(options, said):
    with pytest.raises(ValueError, match=said):
        register(shot(CLEAN[:8]), **options)


def test_a_motion_is_saved_given_to_denoise_and_kept_in_a_store(tmp_path):
    movie = shot(CLEAN[:16])
    movie[5] = shot(0 * movie[5] + 1)
    tifffile.imwrite(source := tmp_path / "a.tif", movie.astype("u2"), metadata={"axes": "TYX"})
    saved, still = tmp_path / "motion.npz", tmp_path / "still.ome.tif"
    assert not main(["register", str(source), str(still), "--save-motion", str(saved)])
    motion = nsp.load_motion(saved)
    assert_array_equal(motion.placements, register(movie).placements)
    assert_allclose(nsp.read_image(still), motion.register(movie), atol=1e-3)
    result = nsp.denoise(source, motion=saved, method="dct")
    assert_array_equal(result.image, nsp.denoise(source, method="dct").image)
    result.save(tmp_path / "a.atoms.zarr"), result.save(tmp_path / "a.ome.tif")
    reopened = nsp.load_result(tmp_path / "a.atoms.zarr", source)
    assert_array_equal(reopened.motion.placements, motion.placements)
    with pytest.raises(ValueError, match="motion= of its own"):
        nsp.load_result(tmp_path / "a.ome.tif", source)
    assert not nsp.load_result(tmp_path / "a.ome.tif", source, motion=motion).motion.reliable[5]
    with pytest.raises(ValueError, match="The motion is for a movie of shape"):
        nsp.denoise(movie[:9], motion=motion)


def test_a_stack_with_a_step_of_one_micron_is_a_volume(tmp_path):
    volume = ndimage.gaussian_filter(noisy(np.zeros((20, 48, 70)), 1), (4, 2, 2))
    leaning = np.array([plane[:, 20 - z : 68 - z] for z, plane in enumerate(volume / volume.std())])
    metadata = {"axes": "ZYX", "unit": "micron"}
    stack = shot(20 * np.exp(0.5 * leaning)).astype("u2")
    tifffile.imwrite(tmp_path / "z.tif", stack, imagej=True, resolution=(4, 4), metadata=metadata)
    result = nsp.denoise(tmp_path / "z.tif", method="dct")
    assert result.motion is None and "taken as depth" in result.notes[0]


def test_a_tight_mask_does_not_hold_back_what_it_shows():
    mask = np.pad(np.ones((14, 14)), 25)
    assert error(register(shot(4 * CLEAN), mask=mask).shifts, SHIFTS) < 0.08


def test_the_command_refuses_one_name_for_two_outputs_and_one_motion_for_a_folder(tmp_path, capsys):
    np.save(movie := tmp_path / "a.npy", shot(CLEAN[:6]))
    register(np.load(movie)).save(motion := tmp_path / "motion.npz")
    both = str(tmp_path / "b.npy")
    assert main(["denoise", str(movie), both, "--save-motion", both]) == 1
    assert main(["denoise", str(tmp_path), str(tmp_path / "out"), "--motion", str(motion)]) == 1
    said = capsys.readouterr().err
    assert "a name of its own" in said and "belongs to one movie" in said
    assert sorted(tmp_path.iterdir()) == [movie, motion]


def test_fibres_that_light_up_with_each_direction_of_diffusion_do_not_move():
    y, x = np.indices((48, 48))
    heading = np.arctan2(y - 24, x - 24) + 0.8 * (x // 6 % 2)
    directions = noisy(np.zeros((3, 24, 1, 1, 1)), 1)
    along = (np.cos(heading) * directions[0] + np.sin(heading) * directions[1]) ** 2
    white = np.clip(0.7 + np.stack([field(4, 48, seed) for seed in range(8)]) / 3, 0, 1)
    series = np.exp(-0.3 - 1.4 * white * along / np.sum(directions**2, axis=0))
    assert not register(noisy(series, 0.03), axis_names="TZYX").found


@pytest.mark.parametrize("frames", [2, 3, 8])
def test_a_few_frames_are_registered_only_if_they_move(frames):
    assert error(register(shot(CLEAN[::3][:frames])).shifts, SHIFTS[::3][:frames]) < 0.07
    for seed in range(6):
        assert not register(noisy(np.stack([picture(64)] * frames), 20, seed)).found
