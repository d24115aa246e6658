"""Which axis is taken for a series, and long series in windows."""

import dask.array as da
import numpy as np
import pytest
import tifffile
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal
from scenes import noisy, picture, rms
from scipy import ndimage
from skimage import data

import napari_sparsify as nsp
from napari_sparsify.denoising import tiles
from napari_sparsify.denoising.series_plan import SeriesPlan
from napari_sparsify.denoising.windows import windows_of

MOVIE = noisy(np.stack([picture(40)] * 20)).astype("f4")


def taken(image, **options):
    settings = nsp.denoise(image, method="dct", **options).settings
    return settings["series_axis"], settings["axes"]


def named(array, dims):
    return xr.DataArray(array, dims=dims.split())


@pytest.mark.parametrize(
    ("image", "options", "expected"),
    [
        (MOVIE, {}, (0, [1, 2])),
        (MOVIE, {"series_axis": None}, (None, [1, 2])),
        (MOVIE, {"axes": (0, 1, 2)}, (None, [0, 1, 2])),
        (MOVIE, {"axis_names": "QYX"}, (None, [1, 2])),
        (MOVIE, {"channel_axis": 0}, (None, [1, 2])),
        (MOVIE[:4], {}, (None, [1, 2])),
        (MOVIE[:1], {"series_axis": 0}, (None, [1, 2])),
        (named(MOVIE[:2], "echo y x"), {}, (0, [1, 2])),
        (named(MOVIE, "position y x"), {}, (None, [1, 2])),
        (named(MOVIE, "z y x"), {}, (None, [0, 1, 2])),
        (named(MOVIE, "z y x"), {"series_axis": 0}, (0, [1, 2])),
        (named(MOVIE.reshape(4, 5, 40, 40), "t z y x"), {}, (0, [1, 2, 3])),
        (MOVIE.reshape(2, 10, 40, 40), {}, (1, [2, 3])),
        (np.moveaxis(MOVIE, 0, -1), {}, (2, [0, 1])),
        (np.moveaxis(MOVIE[:3], 0, -1), {"series_axis": -1}, (2, [0, 1])),
        (MOVIE.reshape(2, 10, 40, 40).transpose(2, 3, 0, 1), {}, (3, [0, 1])),
        (noisy(np.zeros((8, 40, 40))), {}, (None, [1, 2])),
    ],
)
def test_the_settings_say_which_axis_was_taken(image, options, expected):
    assert taken(image, **options) == expected


def test_a_movie_s_columns_are_not_its_frames():
    scenes = [picture(40), data.coins()[20:60, 20:60]]
    flashes = 400 * np.random.default_rng(0).random((32, 1, 1))
    assert taken(noisy(np.repeat(scenes, 16, axis=0) + flashes)) == (0, [1, 2])


def test_a_movie_that_imagej_calls_z(tmp_path):
    for name, depth in (("movie", {}), ("volume", {"spacing": 2, "unit": "um"})):
        tifffile.imwrite(
            tmp_path / f"{name}.tif", MOVIE, imagej=True, metadata={"axes": "ZYX", **depth}
        )
    image = nsp.read_image(tmp_path / "movie.tif")
    assert taken(image) == (0, [1, 2]) and nsp.denoise(image, method="dct").axes == image.axes
    volume = (None, [0, 1, 2])
    assert taken(image, series_axis=None) == taken(image, axis_names="ZYX") == volume
    assert taken(nsp.read_image(tmp_path / "volume.tif")) == volume
    for share in ("none", "both"):
        rows = nsp.denoise_folder(tmp_path, tmp_path / share, method="orthonormal", share=share)
        saved = [nsp.read_image(tmp_path / share / row["output"]) for row in rows if row["output"]]
        assert [image.settings["series_axis"] for image in saved] == [0, None]
        assert rms(saved[0] - picture(40)) < 4


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"series_axis": 3}, "series_axis"),
        ({"series_axis": "time"}, "series_axis"),
        ({"series_axis": 0, "axes": (0, 1, 2)}, "both in axes"),
        ({"series_axis": 0, "channel_axis": 0}, "both the channels"),
        ({"series_axis": 0, "method": "ksvd"}, "frames apart"),
    ],
)
def test_bad_choices_are_named(options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        nsp.denoise(MOVIE, **options)


def test_a_single_image_has_no_series():
    with pytest.raises(ValueError, match=r"two axes|no picture"):
        nsp.denoise(MOVIE[0], series_axis=0)


@pytest.fixture(scope="module")
def long_movie():
    frames = np.arange(700)[:, None, None]
    clean = ndimage.gaussian_filter(picture(24), 1) * (1 + 0.2 * np.sin(frames / 40))
    movie = noisy(clean, 20).astype("f4")
    movie[230:250, 3, 3] = np.inf
    return clean, movie, nsp.denoise(movie, method="orthonormal").image


def test_windows_leave_no_seam_in_time(long_movie):
    clean, movie, denoised = long_movie
    assert_array_equal(np.isinf(denoised), np.isinf(movie))
    error = (denoised - clean)[:, 8:]
    steps = np.diff(error - error.mean(axis=(1, 2), keepdims=True), axis=0).std(axis=(1, 2))
    # A hard cut would step by all that two windows differ, which is about the whole error.
    edges = [edge - 1 for w in windows_of(700, 256) for edge in (w.start, w.stop)][1:-1]
    assert len(edges) == 4 and steps[edges].max() < 0.25 * rms(error) and rms(error) < 2


def test_a_lazy_series_is_the_same_and_filters_each_window_once(long_movie, monkeypatch):
    _, movie, denoised = long_movie
    blocks, apply = [], SeriesPlan.apply
    monkeypatch.setattr(SeriesPlan, "apply", lambda *a: blocks.append(a[1].shape) or apply(*a))
    lazy = nsp.denoise(da.from_array(movie, (1, 24, 24)), method="orthonormal").image
    assert_array_equal(lazy[100], denoised[100])
    assert len(blocks) == 1
    assert_array_equal(lazy, denoised)
    assert len(blocks) == 4 and max(shape[1] for shape in blocks) <= 256


def test_a_series_goes_to_disk_in_pieces_and_resumes(long_movie, tmp_path, monkeypatch):
    _, movie, denoised = long_movie
    monkeypatch.setattr("napari_sparsify.denoising.pieces._SERIES_PIXELS_AT_ONCE", 240 * 24**2)
    keys, in_runs = [], tiles.Tiles.in_runs

    def failing_once(self, key, stack):
        keys.append(key[0].start)
        if len(keys) == 3:
            raise OSError("The disk is full.")
        return in_runs(self, key, stack)

    monkeypatch.setattr(tiles.Tiles, "in_runs", failing_once)
    with pytest.raises(OSError):
        nsp.denoise_to_disk(movie, tmp_path / "a.ome.zarr", method="orthonormal", workers=1)
    result = nsp.denoise_to_disk(movie, tmp_path / "a.ome.zarr", method="orthonormal")
    assert keys == [0, 240, 480, 480]
    assert_array_equal(result.image, denoised)


@pytest.mark.parametrize("method", ["nonlocal", "orthonormal"])
def test_tiles_of_a_series_leave_no_seam(method, monkeypatch):
    clean = np.stack([picture(128)[t // 2 : t // 2 + 40, :120] for t in range(8)])
    movie = noisy(clean)
    whole = nsp.denoise(movie, method=method).image
    monkeypatch.setattr(tiles, "_MOST_VALUES", 8 * 40 * 72)
    tiled = nsp.denoise(da.from_array(movie), method=method).image
    assert tiled.numblocks[2] == 3
    tiled = np.asarray(tiled)
    assert_allclose(*(rms((a - clean)[..., 38:42]) for a in (tiled, whole)), rtol=0.04)
    assert np.sqrt(np.mean((tiled - whole) ** 2, axis=(0, 1))).max() < 0.1 * 15
