"""Which axis is taken for a series, and long series in windows."""

import numpy as np
import pytest
import tifffile
import xarray as xr
from scenes import field, noisy, picture, rms, shot
from skimage import data

import napari_sparsify as nsp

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
        assert rms(saved[0] - picture(40)) < 3.2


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


def test_a_cube_with_a_long_spectrum_last():
    lines = np.exp(-(((np.arange(120) - np.array([[30], [70]])) / 4) ** 2))
    grains = (field(3, 40) > 0)[..., None]
    assert taken(shot(0.01 + 0.6 * np.where(grains, *lines))) == (2, [0, 1])


@pytest.mark.parametrize("seed", range(3))
def test_a_skull_stripped_series_stays_one_and_stays_still(seed):
    rng, brain = np.random.default_rng(seed), np.hypot(*np.indices((48, 48)) - 23.5) < 20
    clean = 100 + np.tensordot(rng.normal(0, 6, (20, 2)), [field(2, 48, n) for n in (1, 2)], 1)
    result = nsp.denoise(noisy(clean, 30, seed) * brain, axis_names="TYX", method="dct")
    assert result.settings["series_axis"] == 0 and not result.motion.shifts.any()
