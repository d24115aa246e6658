"""A recording is denoised once: its maps, traces and ROI means come from that, or from its file."""

import gc
import tempfile

import dask.array as da
import numpy as np
import pytest
import tifffile
from numpy.testing import assert_allclose, assert_array_equal
from scenes import cortex, noisy, picture, rms, shaken, shot, tremor

import napari_sparsify as nsp
from napari_sparsify.cli import main
from napari_sparsify.core import scratch
from napari_sparsify.denoising import cutting
from napari_sparsify.denoising.series_filter import SeriesFilter

FAST = {"method": "orthonormal", "axis_names": "TYX"}
CONTROL = {"method": "dct", "axis_names": "TYX"}
OPTIONS = {**FAST, "strength": 1.2, "spacing": (0.1, 2, 2)}
WINDOW = 24
MOVIE = shot(shaken(cortex(72, 56), tremor(72))).astype("u2")
LABELS = np.pad(np.ones((9, 9), "u1"), [(20, size - 29) for size in MOVIE.shape[1:]])


@pytest.fixture
def learned(monkeypatch):
    """Three windows. The list gets the key of each block that is learned from."""
    monkeypatch.setattr(cutting, "MOST_FRAMES", WINDOW)
    keys, learn = [], SeriesFilter.__init__
    monkeypatch.setattr(SeriesFilter, "__init__", lambda *a: keys.append(a[1].key) or learn(*a))
    return keys


@pytest.fixture(scope="module")
def expected():
    """The result in memory, from the same three windows."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(cutting, "MOST_FRAMES", WINDOW)
        return nsp.denoise(MOVIE, **OPTIONS)


def assert_answers_as(found, expected, tolerance=0.0):
    """A store's `tolerance` holds for each value, and as an RMS once those are mixed."""
    assert_allclose(found.image, expected.image, atol=tolerance)
    for name in ("noise_map", "removed_signal", "registered"):
        assert rms(np.asarray(getattr(found, name)) - getattr(expected, name)) <= tolerance
    for registered in (False, True):
        traces = (own.traces((30, 30), registered=registered) for own in (found, expected))
        assert rms(np.subtract(*traces)) <= tolerance
    assert_allclose(
        *(own.measure(LABELS).astype(float) for own in (found, expected)), atol=tolerance
    )
    assert found.notes == expected.notes


@pytest.mark.parametrize("in_files", [False, True])
def test_a_lazy_result_computes_each_window_once(
    learned, expected, in_files, tmp_path, monkeypatch
):
    monkeypatch.setattr(scratch, "MOST_IN_MEMORY", 0 if in_files else 2**27)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    lazy = nsp.denoise(da.from_array(MOVIE, (1, -1, -1)), **OPTIONS)
    assert_array_equal(lazy.noise_map[30], expected.noise_map[30])
    assert len(learned) == 1
    assert_answers_as(lazy, expected)
    assert_array_equal(lazy.series_atoms((30, 30), 60)[1], expected.series_atoms((30, 30), 60)[1])
    lazy.save(tmp_path / "a.ome.tif", registered=True)
    assert_array_equal(nsp.read_image(tmp_path / "a.ome.tif"), expected.registered)
    assert len(learned) == 3 and bool(list(tmp_path.glob("sparsify-*"))) == in_files
    del lazy
    gc.collect()
    assert not list(tmp_path.glob("sparsify-*"))


def test_kept_windows_give_way_when_the_disk_fills(learned, monkeypatch):
    monkeypatch.setattr(scratch, "MOST_IN_MEMORY", 0)
    lazy = nsp.denoise(da.from_array(MOVIE), **CONTROL)
    # Enough to keep two windows, and to work on one.
    room = MOVIE.size * 3 + lazy._engine.schedule.batch_bytes
    monkeypatch.setattr(scratch, "free_temporary_space", lambda: room)
    frames = [lazy.image[WINDOW * n].compute() for n in (0, 1, 2, 1, 0)]
    assert len(learned) == 4
    assert_array_equal(frames[0], frames[-1])


@pytest.mark.parametrize("name", ["a.ome.zarr", "a.atoms.zarr"])
def test_a_store_answers_with_no_denoising_also_when_the_call_is_repeated(
    learned, expected, name, tmp_path
):
    lazy = da.from_array(MOVIE, (1, -1, -1))
    for _ in range(2):
        stored = nsp.denoise_to_disk(lazy, tmp_path / name, **OPTIONS)
        assert_answers_as(stored, expected, expected.noise.sigma / 20 * ("atoms" in name))
    assert len(learned) == 3
    changed = MOVIE.copy()
    changed[7, 0, 0] += 1
    with pytest.raises(ValueError, match="other data"):
        nsp.denoise_to_disk(da.from_array(changed, (1, -1, -1)), tmp_path / name, **OPTIONS)


@pytest.mark.parametrize("name", ["a.ome.tif", "a.nii.gz", "a.atoms.zarr"])
def test_a_saved_result_answers_after_a_restart(learned, expected, name, tmp_path):
    expected.save(tmp_path / name)
    learned.clear()
    loaded = nsp.load_result(tmp_path / name, MOVIE)
    assert loaded.axes == expected.axes and loaded.settings == expected.settings
    assert_answers_as(loaded, expected, expected.noise.sigma / 20 * ("atoms" in name))
    assert not learned


def test_a_saved_result_keeps_the_names_and_times_of_its_axes(tmp_path):
    echoes = noisy(picture(32) * np.linspace(1, 0.5, 6)[:, None, None])
    named = {"axis_names": ("echo", "y", "x"), "spacing": (10, 1, 1), "unit": ("ms", "mm", "mm")}
    (result := nsp.denoise(echoes, method="dct", **named)).save(tmp_path / "a.ome.tif")
    loaded = nsp.load_result(tmp_path / "a.ome.tif", echoes)
    assert loaded.axes == result.axes
    assert list(loaded.measure(np.eye(32, dtype=int)).time) == [0, 10, 20, 30, 40, 50]


def test_a_store_knows_its_input_whatever_is_held_or_however_it_is_chunked(learned, tmp_path):
    # The last window lies wholly inside what was read for the one before it.
    movie = da.from_array(np.concatenate([MOVIE, MOVIE[: WINDOW + 1]])[:, :24, :24])
    for chunks in (1, 7):
        nsp.denoise_to_disk(movie.rechunk(chunks * 9), tmp_path / "a.ome.zarr", **CONTROL)
        frames = movie[:9].rechunk((chunks, -1, -1))
        nsp.denoise_to_disk(frames, tmp_path / "b.ome.zarr", method="dct", series_axis=None)
    assert len(learned) == 5


def test_the_atoms_of_a_saved_result_are_learned_from_a_pixel_s_surroundings(learned, tmp_path):
    movie = np.tile(shot(cortex(WINDOW))[:, :48], (1, 1, 3))
    (result := nsp.denoise(movie, **FAST)).save(tmp_path / "a.ome.tif")
    again = nsp.load_result(tmp_path / "a.ome.tif", movie).series_atoms((30, 100))[1]
    assert learned[-1][2].stop - learned[-1][2].start < 40
    assert abs(again[0] @ result.series_atoms((30, 100))[1][0]) > 0.99


def test_what_does_not_belong_to_a_saved_result_is_refused(tmp_path):
    image, model = noisy(picture(48)), nsp.learn(picture(48), n_iter=1)
    nsp.denoise(image, model=model).save(path := tmp_path / "a.ome.tif")
    nsp.denoise(MOVIE[:12], **CONTROL).save(tmp_path / "b.ome.tif", registered=True)
    tifffile.imwrite(tmp_path / "plain.tif", image)
    for message, arguments, options in (
        ("model= of its own", (path, image), {}),
        ("other data", (path, noisy(picture(48), seed=1)), {"model": model}),
        ("has shape", (path, image[1:]), {"model": model}),
        ("denoised before", (path, path), {"model": model}),
        ("registered copy", (tmp_path / "b.ome.tif", MOVIE[:12]), {}),
        ("no record", (tmp_path / "plain.tif", image), {}),
    ):
        with pytest.raises(ValueError, match=message):
            nsp.load_result(*arguments, **options)
    assert nsp.load_result(path, image, model=model).models[0].kind == model.kind


def test_the_command_measures_a_saved_result(learned, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    tifffile.imwrite("movie.tif", MOVIE)
    tifffile.imwrite("labels.tif", LABELS)
    assert main(["measure", "movie.tif", "a.csv", "--labels", "labels.tif", "--method", "dct"]) == 0
    assert main(["denoise", "movie.tif", "clean.ome.tif", "--method", "dct"]) == 0
    learned.clear()
    words = ["measure", "movie.tif", "b.csv", "--labels", "labels.tif", "--result", "clean.ome.tif"]
    assert main(words) == 0 and not learned
    assert (tmp_path / "a.csv").read_text() == (tmp_path / "b.csv").read_text()
    assert main([*words, "--overwrite", "--strength", "2"]) == 1
