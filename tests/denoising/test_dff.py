"""ΔF/F with a background and a baseline, their errors, and the pictures to draw ROIs on."""

import tracemalloc
import zipfile

import numpy as np
import pandas as pd
import pytest
import roifile
import tifffile
from numpy.testing import assert_allclose, assert_array_equal
from scenes import cortex, field, noisy, rms, shaken, shot, tremor

import napari_sparsify as nsp
from napari_sparsify.cli import main

pytestmark = pytest.mark.filterwarnings("error")
FRAMES = np.arange(96)
LABELS = np.kron(np.arange(1, 10).reshape(3, 3), np.pad(np.ones((4, 4), int), 7))
CELLS, RESPONSE = (LABELS > 0) & (LABELS < 9), 1.0 * (FRAMES % 32 > 25)
TISSUE = np.linspace(0, 10, 54) * ~CELLS


def denoised(movie):
    return nsp.denoise(movie, method="dct", axis_names="TYX")


def measured(result, **options):
    table = result.measurement(LABELS, **options).table()
    return table[table.label < 9]


def assert_true_within_its_errors(table):
    errors = table.raw_dff - np.tile(RESPONSE, 8)
    assert abs(errors[np.tile(RESPONSE, 8) > 0].mean()) < 0.05
    assert rms(errors / table.standard_error_dff) == pytest.approx(1, abs=0.15)


@pytest.fixture(scope="module")
def on_offset():
    return denoised(200 + shot(np.multiply.outer(1 + RESPONSE, 20 * CELLS) + TISSUE))


def test_an_offset_is_subtracted_or_else_warned_of(on_offset):
    assert_true_within_its_errors(table := measured(on_offset, dff=True, background=200))
    assert (table.background == 200).all() and not any("darkest" in n for n in table.attrs["notes"])
    assert "ΔF/F is too small" in on_offset.measurement(LABELS, dff=True).warning


def test_a_bright_specimen_with_no_offset_gets_no_warning():
    result = denoised(shot([40 * np.exp(0.3 * field(4, 54))] * 24))
    assert not result.measurement(LABELS, dff=True).warning


@pytest.fixture(scope="module")
def in_haze():
    haze = 30 + 15 * np.sin(FRAMES / 5)[:, None, None]
    return haze, denoised(shot(np.multiply.outer(1 + RESPONSE, 40 * CELLS) + haze))


@pytest.mark.parametrize("background", ["ring", 9, "label 9"])
def test_a_background_that_changes_is_measured_in_each_frame(in_haze, background):
    haze, result = in_haze
    table = measured(result, dff=True, background=background)
    assert_true_within_its_errors(table)
    assert rms((table.background - np.tile(haze.ravel(), 8)) / table.background_error) < 1.2


def test_the_baseline_follows_bleaching():
    fading = 0.4 + 0.6 * np.exp(-FRAMES / 30)
    result = denoised(shot(np.multiply.outer((1 + RESPONSE) * fading, 80 * CELLS) + 4 * TISSUE))
    assert_true_within_its_errors(table := measured(result, dff=True, bleaching=True))
    assert rms(table.baseline / np.tile(80 * fading, 8) - 1) < 0.02
    assert rms(measured(result, dff=True).raw_dff - np.tile(RESPONSE, 8)) > 0.3


def test_a_short_baseline_adds_its_own_error(on_offset):
    table = measured(on_offset, dff=slice(0, 1), background=200.0)
    resting = table[(table.frame > 0) & (table.frame < 20)]
    ratios = resting.standard_error_dff * 20 / resting.standard_error
    assert ratios.mean() == pytest.approx(np.sqrt(2), rel=0.1)


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ({"background": "rings"}, "names no region"),
        ({"background": np.nan}, "must be a number"),
        ({"bleaching": True}, "needs dff=True"),
    ],
)
def test_bad_options_are_named(on_offset, options, said):
    with pytest.raises((ValueError, TypeError), match=said):
        on_offset.measure(LABELS, **options)


def test_dark_frames_are_marked_and_enter_neither_the_baseline_nor_the_pictures():
    scene = 3 * cortex(30)
    clean = shaken(scene, tremor(30))
    clean[10:20] = 0.05
    result, lit = denoised(shot(clean)), (np.arange(30) // 10) != 1
    table = result.measurement(np.pad(np.ones((8, 8), int), (20, 36)), dff=True).table()
    assert_array_equal(table.reliable, lit)
    assert abs(table.raw_dff[lit].median()) < 0.05 and "(10 to 19)" in " ".join(
        table.attrs["notes"]
    )
    given = result.measurement(np.ones((64, 64)), dff=slice(5, 15)).table()
    assert abs(given.raw_dff[5:10].mean()) < 1e-6
    assert not any("uneven light" in note for note in table.attrs["notes"])
    inner = result.motion.in_view
    frames = result.registered[lit][:, *inner]
    pictures = result.mean_image, result.max_image, result.activity_image
    for picture, expected in zip(pictures, (np.mean, np.max, np.std), strict=True):
        assert_allclose(picture[inner], expected(frames, axis=0), rtol=1e-3)
    assert rms((result.mean_image - scene[lit, 8:-8, 8:-8].mean(axis=0))[inner]) < 0.8


def test_the_command_takes_a_background_and_bleaching(on_offset, tmp_path):
    paths = [tmp_path / name for name in ("a.tif", "a.csv", "labels.tif")]
    tifffile.imwrite(paths[0], on_offset.source[:32].astype("u2"), metadata={"axes": "TYX"})
    tifffile.imwrite(paths[2], LABELS.astype("u1"))
    options = ["--dff", "--bleaching", "--background", "ring", "--method", "dct"]
    assert not main(["measure", *map(str, paths[:2]), "--labels", str(paths[2]), *options])
    table = pd.read_csv(paths[1]).query("label < 9")
    assert table.background.mean() == pytest.approx(204.7, abs=0.3)
    assert (table.baseline + table.background).mean() == pytest.approx(220, abs=0.5)


def test_tracks_take_memory_in_proportion_to_their_rows():
    result = nsp.denoise(noisy(np.zeros((200, 16, 16))), series_axis=0, method="dct", motion=None)
    labels = 1 + np.arange(64).reshape(8, 8).repeat(2, 0).repeat(2, 1)
    labels = labels + 64 * (np.arange(200) // 2)[:, None, None]
    tracemalloc.start()
    table = result.measurement(labels).table()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    # One array with a value for each track in each frame would take 10 MB.
    assert len(table) == 64 * 200 and peak < 18e6


def test_imagej_s_splines_diagonals_and_a_zip_from_finder(tmp_path):
    spline = roifile.ImagejRoi.frompoints([[20, 10], [30, 20], [20, 30], [10, 20]])
    spline.roitype, spline.options = roifile.ROI_TYPE.POLYGON, roifile.ROI_OPTIONS.SPLINE_FIT
    corners = [[12, 10], [15, 10], [17, 12], [17, 15], [15, 17], [12, 17], [10, 15], [10, 12]]
    with zipfile.ZipFile(tmp_path / "set.zip", "w") as archive:
        archive.writestr("set/a.roi", spline.tobytes())
        archive.writestr("__MACOSX/set/._a.roi", b"attributes")
        archive.writestr("set/b.roi", roifile.ImagejRoi.frompoints(corners).tobytes())
    result = nsp.denoise(noisy(np.indices((40, 40))[1], 1e-3), method="dct")
    found = result.measurement(tmp_path / "set.zip")
    # Both figures are ImageJ's own.
    assert np.sum(found.rois.roi_indices == 0) == pytest.approx(308, abs=4)
    assert found.table().raw[1] == pytest.approx(13.24, abs=0.01)


def test_bleaching_goes_on_while_a_track_is_lost():
    movie = shot(np.multiply.outer(np.exp(-FRAMES[:60] / 60), np.full((16, 16), 400)))
    labels = np.ones(movie.shape, int)
    labels[15:45] = 0
    assert (
        denoised(movie).measurement(labels, True, bleaching=True).table().raw_dff.abs().max() < 0.03
    )


@pytest.mark.parametrize("frames", [2, 3, 6])
def test_a_short_series_s_one_bright_frame_is_not_its_baseline(frames):
    levels = np.where(np.arange(frames) == frames - 1, 1.5, 1)
    result = denoised(shot(np.multiply.outer(levels, 300 * np.exp(0.3 * field(3, 32)))))
    table = result.measurement(np.ones((32, 32)), dff=True).table()
    assert_allclose(table.raw_dff, levels - 1, atol=0.01)


def test_a_result_that_was_saved_as_integers_has_summary_images(tmp_path):
    movie = shot(3 * cortex(12, 32))
    result = nsp.denoise(movie, axis_names="TYX", method="dct", motion=None)
    result.save(tmp_path / "a.ome.tif", dtype="uint16")
    reopened = nsp.load_result(tmp_path / "a.ome.tif", movie)
    assert_allclose(reopened.mean_image, result.mean_image, atol=0.5)
