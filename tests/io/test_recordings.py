"""Movies as laboratories keep them: numbered files, ScanImage, HDF5, NWB and MRC."""

import warnings
from pathlib import Path

import h5py
import mrcfile
import numpy as np
import PIL.Image
import pytest
import tifffile
from numpy.testing import assert_array_equal
from scenes import field, shot
from vendor_files import counts

import napari_sparsify as nsp

MOVIE = counts(12, 16, 20)


def write_frames(folder, movie=MOVIE, name="t{}.tif"):
    folder.mkdir(exist_ok=True)
    for number, frame in enumerate(movie):
        PIL.Image.fromarray(frame).save(folder / name.format(number))


@pytest.mark.parametrize("name", ["t{}.tif", "frame_{:04}.png"])
def test_numbered_files_are_one_image_in_natural_order(tmp_path, name):
    write_frames(tmp_path / "a [1]", name=name)
    for path in (tmp_path / "a [1]", tmp_path / "a [1]" / f"*{name[-4:]}"):
        with warnings.catch_warnings(action="error", category=UserWarning):
            image = nsp.read_image(path, lazy=True)
        assert_array_equal(image, MOVIE)
        assert image.axes[0].role == "series"


def test_a_gap_and_a_stranger_are_reported(tmp_path):
    write_frames(tmp_path)
    (tmp_path / "t4.tif").rename(tmp_path / "overview.tif")
    with pytest.warns(UserWarning) as said:
        assert_array_equal(nsp.read_image(tmp_path), np.delete(MOVIE, 4, 0))
    assert "number 4 is missing" in str(said[0].message) and "overview" in str(said[1].message)
    tifffile.imwrite(tmp_path / "t4.tif", MOVIE[0, :9])
    with pytest.raises(ValueError, match=r"t4\.tif holds"):
        nsp.read_image(tmp_path / "t*.tif")


def test_two_numbers_are_two_axes(tmp_path):
    stack = MOVIE.reshape(6, 2, 16, 20)
    for t, c in np.ndindex(6, 2):
        tifffile.imwrite(tmp_path / f"cell_t{t}_ch{c}.tif", stack[t, c])
    image = nsp.read_image(tmp_path)
    assert_array_equal(image, stack)
    assert [axis.role for axis in image.axes][:2] == ["series", "channel"]
    (tmp_path / "cell_t3_ch1.tif").unlink()
    with pytest.raises(ValueError, match="holes"):
        nsp.read_image(tmp_path)


def test_a_recording_in_many_files_runs_on_and_holds_few_handles(tmp_path):
    movie = counts(121, 9, 9)
    for number, start in enumerate(range(0, 121, 3)):
        tifffile.imwrite(
            tmp_path / f"run_{number}.tif",
            movie[start : start + 3],
            imagej=True,
            metadata={"axes": "TYX"},
        )
    before = len(list(Path("/dev/fd").iterdir()))
    image = nsp.read_image(tmp_path, lazy=True)
    assert_array_equal(image, movie)
    assert len(list(Path("/dev/fd").iterdir())) - before <= 20


@pytest.mark.parametrize("one_movie", [True, False])
def test_a_folder_run_says_when_its_files_are_one_movie(tmp_path, one_movie):
    lighting = 1 + 0.3 * np.sin(np.linspace(0, np.pi, 96))
    frames = [shot(lighting * (60 + 10 * field(3, 96, 0 if one_movie else n)), n) for n in range(4)]
    write_frames(tmp_path / "in", np.array(frames, "u2"))
    rows = nsp.denoise_folder(tmp_path / "in", tmp_path / "out", method="dct")
    assert ["t*.tif" in row["note"] for row in rows] == [one_movie] * 4


def test_a_tiff_that_was_appended_frame_by_frame(tmp_path):
    for frame in MOVIE:
        tifffile.imwrite(tmp_path / "a.tif", frame, append=True)
    assert_array_equal(nsp.read_image(tmp_path / "a.tif"), MOVIE)


def write_scanimage(path, pages, first=1, **settings):
    text = "".join(f"SI.{name.replace('_', '.')} = {own}\n" for name, own in settings.items())
    with tifffile.TiffWriter(path) as writer:
        for page in pages:
            writer.write(page, software=text, description=f"frameNumbers = {first}", metadata=None)


def test_scanimage_stopped_early_has_all_its_frames_and_their_rate(tmp_path):
    settings = {"hStackManager_framesPerSlice": 200, "hRoiManager_scanFrameRate": 20}
    write_scanimage(tmp_path / "a.tif", MOVIE, hChannels_channelSave="[1;2]", **settings)
    image = nsp.read_image(tmp_path / "a.tif")
    assert_array_equal(image, MOVIE.reshape(6, 2, 16, 20))
    assert (image.axes[0].step, image.axes[0].unit, image.axes[1].role) == (0.05, "s", "channel")


def test_scanimage_s_volumes_lose_only_their_flyback(tmp_path):
    settings = {"hStackManager_numSlices": 3, "hFastZ_numDiscardFlybackFrames": 1}
    write_scanimage(tmp_path / "a.tif", MOVIE, hFastZ_enable="true", **settings)
    with pytest.warns(UserWarning, match="flyback"):
        image = nsp.read_image(tmp_path / "a.tif")
    assert_array_equal(image, MOVIE.reshape(3, 4, 16, 20)[:, :3])
    assert [axis.role for axis in image.axes][:2] == ["series", "z"]


@pytest.mark.parametrize("channels", [1, 2])
def test_scanimage_split_in_the_middle_of_a_volume(tmp_path, channels):
    settings = {"hStackManager_numSlices": 3, "hFastZ_enable": "true"}
    settings["hChannels_channelSave"] = "[1;2]" if channels == 2 else 1
    pages = counts(15 * channels, 16, 20)
    for number, part in enumerate(np.split(pages, 3)):
        write_scanimage(tmp_path / f"m_00001_{number + 1:05}.tif", part, 5 * number + 1, **settings)
    volumes = pages.reshape(5, 3, channels, 16, 20).squeeze()
    image = nsp.read_image(tmp_path)
    assert_array_equal(image, volumes)
    assert not image.notes and image.axes[1].role == "z"
    row, *_ = nsp.denoise_folder(tmp_path, tmp_path / "out", method="dct", series_axis=None)
    assert nsp.read_image(tmp_path / "out" / row["output"]).shape == volumes.shape
    with pytest.warns(UserWarning) as warned:
        assert_array_equal(nsp.read_image(tmp_path / "m_00001_00002.tif"), volumes[2])
    assert "begins in the file before" in str(warned[0].message)


def test_scanimage_4_s_averaging_sets_the_frame_time(tmp_path):
    write_scanimage(tmp_path / "a.tif", MOVIE, scanFrameRate=20, acqNumAveragedFrames=10)
    assert nsp.read_image(tmp_path / "a.tif").axes[0].step == 0.5


@pytest.mark.parametrize("mode", ["r", "r+"])
def test_an_hdf5_file_is_read_beside_the_user_s_own_handle(tmp_path, mode):
    with h5py.File(path := tmp_path / "a.h5", "w") as file:
        file.create_dataset("movie", data=MOVIE * (mode == "r"), chunks=True)
    with h5py.File(path, mode) as file:
        if mode == "r+":
            (held := file["movie"])[:] = MOVIE
            assert held.shape == MOVIE.shape
        assert_array_equal(nsp.read_image(path), MOVIE)
    assert_array_equal(lazy := nsp.read_image(path, lazy=True), MOVIE)
    with h5py.File(path, mode) as file:
        assert file["movie"].shape == lazy.shape


@pytest.mark.parametrize("libver", ["earliest", "latest"])
def test_an_hdf5_file_is_read_as_it_is_now(tmp_path, libver):
    with h5py.File(path := tmp_path / "a.h5", "w", libver=libver) as file:
        file.create_dataset("a", data=MOVIE, chunks=True)
    assert_array_equal(earlier := nsp.read_image(path, lazy=True), MOVIE)
    held = h5py.File(path, "r+", libver=libver)["a"]
    held[:] = MOVIE + 1
    assert_array_equal(nsp.read_image(path), MOVIE + 1)
    with pytest.raises(ValueError, match="has changed"):
        np.asarray(earlier)


def test_a_missing_hdf5_codec_is_named(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        options = {"chunks": MOVIE.shape, "compression": 399, "allow_unknown_filter": True}
        file.create_dataset("a", MOVIE.shape, "u2", **options).id.write_direct_chunk(
            (0, 0, 0), b"a"
        )
    with pytest.raises(ValueError, match=r"HDF5 filter 399.*hdf5plugin"):
        nsp.read_image(tmp_path / "a.h5")


def test_a_truncated_imagej_stack_is_read_when_asked(tmp_path):
    tifffile.imwrite(path := tmp_path / "a.tif", MOVIE, imagej=True, truncate=True)
    path.write_bytes(path.read_bytes()[: -2 * MOVIE[0].nbytes - 9])
    with pytest.raises(ValueError, match="incomplete=True"):
        nsp.read_image(path)
    with pytest.warns(UserWarning, match="first 9"):
        assert_array_equal(nsp.read_image(path, incomplete=True), MOVIE[:9])


def test_hdf5_asks_which_dataset(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.create_dataset("raw/movie", data=MOVIE, chunks=(5, 8, 8), compression="gzip")
        file["times"] = np.arange(12)
    assert_array_equal(nsp.read_image(tmp_path / "a.h5", lazy=True), MOVIE)
    with h5py.File(tmp_path / "a.h5", "a") as file:
        file["mean"] = MOVIE.mean(axis=0)
    with pytest.raises(nsp.AmbiguousFileError, match="raw/movie"):
        nsp.read_image(tmp_path / "a.h5")
    assert_array_equal(nsp.read_image(tmp_path / "a.h5", scene="/raw/movie"), MOVIE)


def test_a_folder_passes_over_hdf5_files_of_other_things(tmp_path):
    for name, values in (("a", MOVIE), ("kspace", MOVIE * 1j), ("table", np.arange(99))):
        with h5py.File(tmp_path / f"{name}.h5", "w") as file:
            file["data"] = values
    rows = nsp.denoise_folder(tmp_path, tmp_path / "out", method="dct")
    assert [row["status"] for row in rows] == ["done", "skipped", "skipped"]


def test_nwb_s_rate_and_conversion(tmp_path):
    with h5py.File(tmp_path / "a.nwb", "w") as file:
        series = file.create_group("acquisition/TwoPhotonSeries")
        series.attrs["neurodata_type"] = "TwoPhotonSeries"
        series["data"], series["starting_time"] = MOVIE, 2.0
        series["data"].attrs["conversion"], series["starting_time"].attrs["rate"] = 0.5, 10.0
        file["processing/masks"] = MOVIE
    image = nsp.read_image(tmp_path / "a.nwb")
    assert_array_equal(image, MOVIE / 2)
    assert image.axes[0] == nsp.Axis("t", 12, "series", 0.1, "s", 2)


@pytest.mark.parametrize(("ending", "is_volume"), [(".mrc", True), (".mrcs", False)])
def test_mrc(tmp_path, ending, is_volume):
    mrcfile.write(tmp_path / f"a{ending}", MOVIE, voxel_size=1.5)
    image = nsp.read_image(tmp_path / f"a{ending}", lazy=True)
    assert_array_equal(image, MOVIE)
    assert (image.axes["x"].step, image.axes["x"].unit) == (1.5, "Å")
    assert (image.axes[0].role == "z") == is_volume


def test_a_16_bit_composite_has_channels_and_no_colours(tmp_path):
    tifffile.imwrite(
        tmp_path / "a.tif",
        counts(16, 20, 3),
        photometric="rgb",
        metadata=None,
        description="ImageJ=1.54f\nchannels=3\nmode=composite\n",
    )
    assert not nsp.read_image(tmp_path / "a.tif").axes.colour


def test_an_axis_that_nothing_named_is_said(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", MOVIE, metadata=None)
    notes = nsp.denoise(nsp.read_image(tmp_path / "a.tif"), method="dct").notes
    assert any("axis_names=" in note for note in notes)


@pytest.mark.parametrize(
    "name",
    [
        lambda t, c: f"id{(7 * t + 40 * c) % 11}_t{t}_c{c}",
        lambda t, c: f"t{t}/w{c + 1}_{488 + 73 * c}",
        lambda t, c: f"img{2 * t + c}_stack{t}_ch{c}",
    ],
)
def test_other_numbers_in_the_names_do_not_decide_the_order(tmp_path, name):
    stack = MOVIE.reshape(6, 2, 16, 20)
    for t, c in np.ndindex(6, 2):
        (path := tmp_path / f"{name(t, c)}.tif").parent.mkdir(exist_ok=True)
        tifffile.imwrite(path, stack[t, c])
    assert_array_equal(nsp.read_image(tmp_path / "**" / "*.tif"), stack)


def test_decimals_of_unequal_length_are_not_guessed(tmp_path):
    for depth in (0.0, 0.25, 0.5):
        tifffile.imwrite(tmp_path / f"z{depth}.tif", MOVIE[0])
    with pytest.raises(ValueError, match="decimals"):
        nsp.read_image(tmp_path)


def test_hdf5_that_is_kept_in_other_files(tmp_path):
    layout = h5py.VirtualLayout(MOVIE.shape, MOVIE.dtype)
    layout[:] = h5py.VirtualSource("part.h5", "data", MOVIE.shape)
    with h5py.File(tmp_path / "part.h5", "w") as part, h5py.File(tmp_path / "a.h5", "w") as file:
        part["data"], file["linked"] = MOVIE, h5py.ExternalLink("part.h5", "data")
        file.create_virtual_dataset("virtual", layout)
    assert_array_equal([nsp.read_image(tmp_path / "a.h5", scene=n) for n in (0, 1)], [MOVIE] * 2)
    lazy = nsp.read_image(tmp_path / "a.h5", scene="virtual", lazy=True)
    (tmp_path / "part.h5").unlink()
    with pytest.raises(ValueError, match=r"part\.h5"):
        np.asarray(lazy)
    with pytest.raises(ValueError, match=r"part\.h5 is missing"):
        nsp.read_image(tmp_path / "a.h5")


def test_an_hdf5_group_may_be_linked_from_another_file(tmp_path):
    with h5py.File(tmp_path / "part.h5", "w") as part, h5py.File(tmp_path / "a.h5", "w") as file:
        part["entry/data"], part["entry/back"] = MOVIE, h5py.ExternalLink("a.h5", "/")
        file["entry"] = h5py.ExternalLink("part.h5", "/entry")
    assert_array_equal(nsp.read_image(tmp_path / "a.h5"), MOVIE)


def test_imod_s_bytes_are_unsigned(tmp_path):
    mrcfile.write(path := tmp_path / "a.mrc", np.full((4, 9, 9), -56, "i1"))
    assert nsp.read_image(path).max() == -56
    with path.open("rb+") as file:
        file.seek(152)
        file.write(b"IMOD")
    assert nsp.read_image(path).max() == 200


def test_each_numbered_frame_is_read_by_its_own_metadata(tmp_path):
    for number, photometric in enumerate(("minisblack", "miniswhite")):
        tifffile.imwrite(tmp_path / f"t{number}.tif", MOVIE[number], photometric=photometric)
    alone = [nsp.read_image(file).data for file in sorted(tmp_path.iterdir())]
    assert_array_equal(nsp.read_image(tmp_path), alone)
