"""The table of ROIs: what is in it, how true its errors are, and when it warns."""

from dataclasses import replace

import dask.array as da
import nibabel
import numpy as np
import pandas as pd
import PIL.Image
import pytest
import roifile
import tifffile
import xarray
from numpy.testing import assert_allclose, assert_array_equal
from scenes import cortex, firing, magnitudes, noisy, phantom, picture, rms, shaken, shot, tremor
from scipy import ndimage

import napari_sparsify as nsp

pytestmark = pytest.mark.filterwarnings("error")
COLUMNS = ["label", "frame", "time", "raw", "standard_error", "denoised"]


def denoised(image, **settings):
    return nsp.denoise(image, method="orthonormal", **settings)


def squares(side, size=6, margin=8):
    grid = np.tile(np.pad(np.ones((size, size)), (0, 2)), [(side - 2 * margin) // (size + 2)] * 2)
    return np.pad(ndimage.label(grid)[0], (margin, side - margin - len(grid)))


def means(frames, labels):
    frames, present = frames.reshape(-1, *labels.shape), np.unique(labels)[1:]
    return np.transpose([ndimage.mean(frame, labels, present) for frame in frames]).ravel()


def grainy(clean):
    return clean + ndimage.gaussian_filter(noisy(0 * clean, 5), 1, axes=(-2, -1))


def enlarged(clean):
    return clean + noisy(0 * clean[..., ::3, ::3], 2).repeat(3, -1).repeat(3, -2)


def striped(clean):
    return shot(clean) + noisy(0 * clean[..., :1], 1.5, 1)


@pytest.fixture(scope="module")
def movie():
    clean, cells = firing(60)
    labels = sum(3 * (n + 1) * cell for n, cell in enumerate(cells))
    timed = {"axis_names": "TYX", "spacing": (50, 1, 1), "unit": ("ms", "µm", "µm")}
    return denoised(shot(clean), **timed), labels


def test_the_table(movie):
    result, labels = movie
    table = result.measure(labels)
    assert list(table) == [*COLUMNS, "reliable"] and table.reliable.all()
    assert table.attrs == {"time_unit": "s", "notes": ()}
    assert_array_equal(table.label, np.arange(3, 28, 3).repeat(60))
    assert_allclose(table.time, 0.05 * table.frame)
    assert_allclose(table.raw, means(result.source, labels))
    assert_allclose(table.denoised, means(result.image, labels))


@pytest.mark.parametrize(
    ("draw", "moves"), [(shot, 0), (grainy, 0), (enlarged, 0), (striped, 0), (shot, 1), (grainy, 1)]
)
def test_standard_errors_are_the_true_scatter(draw, moves):
    clean, labels = 2 * shaken(cortex(24, 88), moves * tremor(24)), squares(72)
    result = denoised(draw(clean))
    table = result.measure(labels)
    assert result.moves == moves
    scatter = rms(table.raw - means(result.motion.register(clean), labels))
    assert rms(table.standard_error) == pytest.approx(scatter, rel=0.07)


def test_a_single_image_has_errors_that_follow_its_brightness():
    clean, labels = 5 + 80.0 * (np.indices((256, 256))[1] >= 128), squares(256)
    table = denoised(shot(clean)).measure(labels)
    assert list(table) == COLUMNS and not table.frame.any() and table.time.isna().all()
    assert np.median(table.standard_error / np.sqrt(means(clean, labels) / 36)) == pytest.approx(
        1, 0.05
    )
    assert rms((table.raw - means(clean, labels)) / table.standard_error) == pytest.approx(1, 0.1)


def test_it_warns_of_a_lost_response_and_names_its_label(movie):
    result, labels = movie
    flattened = result.image.copy()
    flattened[:, labels == 6] = flattened[:, labels == 6].mean(axis=0)
    with pytest.warns(UserWarning, match="For label 6, the denoised mean departs"):
        replace(result, image=flattened).measure(labels)


def test_single_pixels_of_few_photons_set_off_no_warning():
    labels = np.arange(48 * 48).reshape(48, 48)
    assert not denoised(shot(firing(40)[0] / 8)).measure(labels).attrs["notes"]


def test_regions_follow_the_motion_from_where_they_were_drawn():
    shifts = np.outer(np.linspace(-6, 6, 25), (1, 0))
    still = np.stack([8 * cortex(1)[0]] * 25)
    result = denoised(shot(shaken(still, shifts)))
    at_rest, on_last = np.zeros((64, 64), int), np.zeros((25, 64, 64), int)
    at_rest[13:20, 13:20] = on_last[-1, 19:26, 13:20] = 1
    at_rest[:3, :9] = 2
    table = result.measure(at_rest)
    followed = table[table.label == 1]
    assert followed.raw.std() < 1.2 * followed.standard_error.mean()
    assert_allclose(result.measure(on_last).raw, followed.raw)
    assert "label 2 are missing, are padding or move out of view" in table.attrs["notes"][0]
    assert table[table.label == 2].raw.isna().tolist()[::24] == [True, False]
    on_last[3, 40:44, 40:44] = 1
    tracked = result.measure(on_last)
    assert list(tracked.frame) == [3, 24]
    assert tracked.raw[0] == pytest.approx(result.source[3, 40:44, 40:44].mean())


def test_a_lazy_recording_is_read_once(monkeypatch):
    monkeypatch.setattr("napari_sparsify.denoising.cutting.MOST_FRAMES", 32)
    monkeypatch.setattr("napari_sparsify.denoising.cutting.LARGEST_PLANE", (32, 64))
    movie, reads = shot(shaken(cortex(64, 64), tremor(64, 1))), []
    lazy = da.from_array(movie, (1, -1, -1)).map_blocks(
        lambda frame: reads.append(1) or frame, meta=movie[:0]
    )
    result, labels = nsp.denoise(lazy, method="dct", axis_names="TYX"), squares(48, 10, 6)
    reads.clear()
    table = result.measure(labels)
    # Each window has 8 frames of the other, and 48 frames say where the scene rests.
    assert len(reads) <= 64 + 2 * 8 + 48
    whole = nsp.denoise(movie, method="dct", axis_names="TYX")
    assert_allclose(table.denoised, means(whole.registered, labels), rtol=0.005)
    assert_allclose(table.raw, means(whole.motion.register(movie), labels), rtol=0.005)


def test_channels_planes_and_volumes():
    stack = noisy(np.stack([[picture(32)] * 5, [2 * picture(32)] * 5]))
    axes = nsp.Axes.of(
        list(map(nsp.Axis.named, "czyx", stack.shape)), [nsp.Channel("=GFP"), nsp.Channel("RFP")]
    )
    result, flat = denoised(nsp.Image(stack, axes), sigma=15), squares(32)
    table = result.measurement(flat).table()
    assert list(table) == ["label", "channel", "z", *COLUMNS[1:]]
    assert_allclose(table.raw, means(stack, flat))
    solid = result.measurement(np.stack([flat] * 5)).table()
    assert list(solid.channel[:2]) == ["=GFP", "RFP"]
    assert_allclose(solid.raw, means(stack.mean(axis=1), flat))
    assert_allclose(solid.standard_error, 15 / np.sqrt(180), rtol=1e-5)
    colour = denoised(noisy(np.dstack([picture(32)] * 3))).measurement(flat == 1).table()
    assert list(colour.channel) == ["red", "green", "blue"]


def test_dff_has_no_bias_at_rest(movie):
    result, labels = movie
    table = result.measure(labels == 3, dff=slice(0, 5))
    assert_allclose(table.denoised_dff, table.denoised / table.raw[:5].mean() - 1)
    resting = denoised(shot(np.stack([picture(48) / 30] * 60))).measure(squares(48, 2), dff=True)
    assert abs(resting.raw_dff.mean()) < 0.1 * resting.standard_error_dff.mean()


def test_a_decay_in_milliseconds_and_its_floor():
    times = np.arange(1, 9) * 0.01
    echoes = phantom(48, 48) * np.exp(-times / 0.015)[:, None, None]
    scan = nsp.Scan.from_array(nsp.Scan.from_image(echoes).data, axes=("echo", "y", "x"))
    result, labels = nsp.reconstruct(scan.with_times("echo", "EchoTime", times)), squares(48, 6, 20)
    table = result.measure(labels)
    assert_allclose(table.time, 1000 * times)
    assert_allclose(table.raw, means(np.abs(echoes), labels))
    image = nsp.Image(magnitudes(np.abs(echoes), 0.01), result.axes, magnitude=True)
    again = denoised(image).measure(labels)
    assert again.attrs["time_unit"] == "ms" and "noise floor" in again.attrs["notes"][0]
    complex_noise = noisy(0 * echoes.real, 0.01) + 1j * noisy(0 * echoes.real, 0.01, 1)
    with_phase = denoised(nsp.Image(echoes + complex_noise, result.axes)).measure(labels)
    assert_allclose(with_phase.standard_error, 0.01 / 6, rtol=0.15)
    assert_allclose(with_phase.raw, table.raw, atol=4 * 0.01 / 6)


def test_files_of_labels_and_of_imagej_rois_which_may_overlap(movie, tmp_path):
    result, labels = movie
    tifffile.imwrite(tmp_path / "labels.tif", labels.astype("u2"))
    pd.testing.assert_frame_equal(result.measure(tmp_path / "labels.tif"), result.measure(labels))
    box = roifile.ImagejRoi(
        roitype=roifile.ROI_TYPE.RECT, left=5, top=3, right=12, bottom=9, name="soma"
    )
    polygon = roifile.ImagejRoi.frompoints([[8, 4], [20, 4], [20, 10], [8, 10]], name="=1")
    roifile.roiwrite(tmp_path / "RoiSet.zip", [box, polygon], name=["a", "b"])
    parts = result.source[:, 3:9, 5:12], result.source[:, 4:10, 8:20]
    expected = np.ravel([part.mean(axis=(1, 2)) for part in parts])
    table = result.measure(tmp_path / "RoiSet.zip")
    assert_allclose(table.raw, expected)
    assert table.name.tolist()[::60] == ["soma", "=1"]


@pytest.mark.parametrize(
    ("labels", "dff", "said"),
    [
        (np.ones((40, 48)), False, r"need \(48, 48\) or \(60, 48, 48\)"),
        (np.zeros((48, 48)), False, "no pixel"),
        (picture(48) / 7, False, "whole numbers"),
        ([nsp.Outline([(90, 90), (90, 99), (99, 99)])], False, "Region 1 holds no pixel"),
        (np.ones((48, 48)), slice(70, 80), "none of the 60 frames"),
    ],
)
def test_bad_input_is_named(movie, labels, dff, said):
    with pytest.raises(ValueError, match=said):
        movie[0].measure(labels, dff=dff)


def test_a_region_that_leaves_the_view_gets_no_false_transient():
    ramp = np.linspace(20, 400, 80)[:, None] * cortex(1, 80)[0] / cortex(1, 80).mean()
    labels, movie = np.zeros((64, 64), int), shot(shaken(np.stack([ramp] * 40), tremor(40)))
    labels[54:, 54:], labels[4:11, 20:28] = 1, 2
    movie[:, :4] = 0
    for _, rows in denoised(movie).measurement(labels).table().groupby("label"):
        assert rows.raw.std() < 1.15 * rms(rows.standard_error.dropna())


@pytest.mark.parametrize("width", [0, 1.5])
def test_rare_bright_objects_have_their_own_shot_noise(width):
    y, x = np.indices((256, 256)) % 64 - 32
    cells = np.hypot(y, x) < 4
    clean, labels = 20 + 200 * ndimage.gaussian_filter(1.0 * cells, width), ndimage.label(cells)[0]
    table = denoised(shot(clean)).measurement(labels).table()
    true = np.sqrt(means(clean, labels) / cells.sum() * 16)
    assert rms(table.standard_error) == pytest.approx(rms(true), rel=0.15)


def test_bright_objects_under_white_noise_keep_its_level():
    cells = np.hypot(*np.indices((256, 256)) % 64 - 32) < 4
    image = noisy(200 * ndimage.gaussian_filter(1.0 * cells, 1.5), 5)
    table = denoised(image).measurement(ndimage.label(cells)[0]).table()
    assert_allclose(table.standard_error, 5 / np.sqrt(cells.sum() / 16), rtol=0.05)


def test_a_weak_complex_signal_has_no_floor_and_keeps_its_size():
    labels = np.ones((48, 48), int)
    labels[8:18, 8:18] = labels[28:38, 20:30] = 2
    clean = np.stack([10.0 * (labels == 2)] * 60)
    series = noisy(clean, 10) + 1j * noisy(0 * clean, 10, 1)
    result = denoised(series, axis_names="TYX")
    raw = result.measurement(labels).table().groupby("label").raw.mean()
    assert abs(raw[1]) < 0.5 and 7 < raw[2] < 10.5
    assert result.image[:, labels == 2].real.mean() == pytest.approx(10, rel=0.06)


def test_a_result_that_was_saved_is_not_taken_for_raw_data(movie, tmp_path):
    movie[0].save(tmp_path / "a.ome.tif")
    with pytest.raises(ValueError, match="denoised before"):
        nsp.denoise(tmp_path / "a.ome.tif", method="dct", sigma=1).measure(movie[1])
    with pytest.raises(ValueError, match="denoised before"):
        nsp.denoise(movie[0], method="dct", sigma=1).measure(movie[1])


def test_labels_go_by_the_names_and_places_of_their_axes(tmp_path):
    volume, affine = noisy(np.stack([picture(24)] * 3)), np.diag([2.0, 1, 3, 1])
    mask = np.zeros(volume.shape, "u1")
    mask[0, 2:6, 3:12] = 1
    turned = affine @ [[0, 1, 0, 0], [-1, 0, 0, 23], [0, 0, 1, 0], [0, 0, 0, 1]]
    nibabel.Nifti1Image(volume.T, affine).to_filename(tmp_path / "scan.nii")
    nibabel.Nifti1Image(mask[:, ::-1].mT.T, turned).to_filename(tmp_path / "turned.nii")
    nibabel.Nifti1Image(mask.T, np.eye(4)).to_filename(tmp_path / "elsewhere.nii")
    result = denoised(tmp_path / "scan.nii", sigma=1)
    for labels in (tmp_path / "turned.nii", xarray.DataArray(mask, dims=[*"zyx"]).T):
        table = result.measure(labels)
        assert_allclose(table.raw, volume[mask > 0].mean())
        assert "reordered or flipped" in table.attrs["notes"][0]
    with pytest.raises(ValueError, match="on different grids"):
        result.measure(tmp_path / "elsewhere.nii")


def test_labels_in_a_palette_keep_their_numbers(movie, tmp_path):
    result, labels = movie
    coloured = PIL.Image.fromarray(labels.astype("u1"))
    coloured.putpalette(np.random.default_rng(0).integers(256, size=768).tolist())
    coloured.save(tmp_path / "labels.png")
    pd.testing.assert_frame_equal(result.measure(tmp_path / "labels.png"), result.measure(labels))


def test_a_hidden_pixel_in_one_sector_leaves_the_mean_over_several_alone(monkeypatch):
    monkeypatch.setattr("napari_sparsify.denoising.cutting.LARGEST_PLANE", (32, 32))
    movie, labels = noisy(np.full((8, 32, 64), 100.0), 3), np.zeros((32, 64), int)
    movie[5, 10, 20], labels[8:16, 16:48] = np.nan, 1
    table = denoised(movie, axis_names="TYX").measure(labels)
    assert_allclose(table.raw, np.nanmean(movie[:, labels > 0], axis=1), atol=0.02)


def test_padding_is_left_out_and_a_clipped_background_is_not():
    labels = np.pad(np.ones((20, 20), int), [(20, 24), (8, 36)])
    padded = noisy(np.full((64, 64), 5.0), 3) * (np.arange(64) >= 16)
    clipped = np.maximum(np.rint(noisy(np.pad(np.full((24, 24), 72.0), 20) - 12, 5)), 0)
    for image, counted in ((padded, labels * (padded != 0)), (clipped, labels)):
        assert_allclose(denoised(image).measurement(labels).table().raw, image[counted > 0].mean())


def test_a_tiff_that_fits_either_way_round_is_not_guessed_at(tmp_path):
    for columns in (32, 24):
        image, mask = noisy(picture(32))[:, :columns], np.tri(32, columns, dtype="u1")
        tifffile.imwrite(path := tmp_path / "mask.tif", mask)
        result = denoised(image, axis_names="XY", sigma=1)
        if columns == 32:
            with pytest.raises(ValueError, match="both transposed and not"):
                result.measure(path)
    assert_allclose(result.measure(path).raw, image[mask > 0].mean())
