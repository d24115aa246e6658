"""Series of several windows and sectors: in memory, lazily and on disk."""

import dask.array as da
import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scenes import cortex, firing, noisy, picture, rms, shaken, shot, tremor

import napari_sparsify as nsp
from napari_sparsify.core import scratch
from napari_sparsify.denoising import cutting, result
from napari_sparsify.denoising.series_filter import SeriesFilter

FAST = {"method": "orthonormal", "axis_names": "TYX"}
CONTROL = {"method": "dct", "axis_names": "TYX"}
MOVIE = shot(firing(200)[0][:, :20, :20]).astype("u2")


@pytest.fixture
def learned(monkeypatch):
    """Windows of 72 frames. The list gets the length of each that is learned from."""
    monkeypatch.setattr(cutting, "MOST_FRAMES", 72)
    lengths, learn = [], SeriesFilter.__init__
    monkeypatch.setattr(
        SeriesFilter, "__init__", lambda *a: lengths.append(a[1].length) or learn(*a)
    )
    return lengths


def in_planes(values, reads):
    def plane(block_id):
        reads.append(block_id)
        return values[block_id[:-2]].reshape(*[1] * (values.ndim - 2), *values.shape[-2:])

    chunks = da.core.normalize_chunks((*[1] * (values.ndim - 2), -1, -1), values.shape)
    return da.map_blocks(plane, chunks=chunks, meta=values[(slice(0),) * values.ndim])


def test_windows_leave_no_step_in_a_slow_rise(monkeypatch):
    monkeypatch.setattr(cutting, "MOST_FRAMES", 300)
    cell = np.hypot(*np.indices((32, 32)) - 16) < 4.2
    rise = np.linspace(3, 3.9, 600)
    trace = nsp.denoise(shot(3 + cell * rise[:, None, None]), **FAST).traces(cell)[1] - 3
    assert np.abs((trace - rise).reshape(12, 50).mean(axis=1)).max() < 0.1
    # A raw frame's mean has a noise of 0.34.
    assert abs(trace[304:324].mean() - trace[284:304].mean()) < 0.1


def test_a_lazy_series_is_the_same_and_filters_each_window_once(learned):
    expected = nsp.denoise(MOVIE, **FAST).image
    assert learned == [88, 104, 72]
    learned.clear()
    lazy = nsp.denoise(da.from_array(MOVIE, (1, -1, -1)), **FAST)
    assert_array_equal(lazy.image[100], expected[100])
    assert_array_equal(lazy.traces((9, 9), slice(80, 120))[1], expected[80:120, 9, 9])
    assert lazy.series_atoms((9, 9), 100)[0] == range(72, 144) and learned == [104]
    assert_array_equal(lazy.image[:144], expected[:144])
    assert learned == [104, 88]


@pytest.mark.parametrize("name", ["a.ome.tif", "a.ome.zarr", "a.atoms.zarr"])
def test_saving_filters_once_and_reads_each_plane_a_few_times(learned, name, tmp_path):
    reads = []
    lazy = nsp.denoise(in_planes(MOVIE, reads), **CONTROL)
    reads.clear()
    lazy.save(tmp_path / name)
    assert learned == [88, 104, 72] and len(reads) < 1.6 * len(MOVIE)


def test_volumes_in_sectors_read_each_plane_once_and_leave_no_seam(monkeypatch):
    clean = np.stack([[picture(96)[z : z + 32, :64] for z in range(16)]] * 10)
    movie, reads, options = noisy(clean), [], {**FAST, "axis_names": "TZYX"}
    whole = nsp.denoise(movie, **options).image
    monkeypatch.setattr(cutting, "LARGEST_VOLUME_IN_SERIES", (8, 32, 32))
    lazy = nsp.denoise(in_planes(movie, reads), **options).image
    reads.clear()
    tiled = lazy.compute()
    assert lazy.numblocks[1:] == (2, 1, 2) and len(reads) == 10 * 16
    for seam in (np.s_[:, 7:9], np.s_[..., 30:34]):
        assert rms((tiled - clean)[seam]) == pytest.approx(rms((whole - clean)[seam]), rel=0.02)


def test_sectors_and_windows_of_a_drifting_movie_share_one_place_of_rest(learned, monkeypatch):
    shifts = tremor(140, 1.0) + np.linspace(-3, 3, 140)[:, None]
    clean = shaken(2 * cortex(140), shifts)
    whole = nsp.denoise(shot(clean), **CONTROL)
    errors = whole.motion.shifts - shifts
    assert rms(errors - errors.mean(axis=0)) < 0.08
    monkeypatch.setattr(cutting, "LARGEST_PLANE", (64, 32))
    tiled = nsp.denoise(shot(clean), **CONTROL).image
    assert len(learned) == 6
    assert rms((tiled - clean)[..., 29:35]) < 1.05 * rms((whole.image - clean)[..., 29:35])


@pytest.mark.parametrize(("name", "options"), [("a.ome.zarr", FAST), ("a.atoms.zarr", CONTROL)])
def test_an_interrupted_run_resumes_at_its_window(learned, name, options, tmp_path, monkeypatch):
    def stop_in_the_second(*arguments, learn=SeriesFilter.__init__):
        learn(*arguments)
        if len(learned) == 2:
            raise KeyboardInterrupt

    monkeypatch.setattr(SeriesFilter, "__init__", stop_in_the_second)
    with pytest.raises(KeyboardInterrupt):
        nsp.denoise_to_disk(MOVIE, tmp_path / name, **options)
    resumed = nsp.denoise_to_disk(MOVIE, tmp_path / name, **options)
    assert learned == [88, 104, 104, 72] and [path.name for path in tmp_path.iterdir()] == [name]
    assert_array_equal(
        resumed.image, nsp.denoise_to_disk(MOVIE, tmp_path / f"b{name}", **options).image
    )


def test_working_in_temporary_files_changes_nothing(monkeypatch):
    movie = shot(shaken(cortex(24, 56), tremor(24)))
    expected = nsp.denoise(movie, **FAST).image
    monkeypatch.setattr(scratch, "MOST_IN_MEMORY", 0)
    assert_array_equal(nsp.denoise(da.from_array(movie), **FAST).image, expected)
    monkeypatch.setattr("shutil.disk_usage", lambda _: type("Usage", (), {"free": 10}))
    with pytest.raises(ValueError, match="TMPDIR"):
        nsp.denoise(movie, **FAST)


def test_a_rough_frame_needs_only_its_neighbours(monkeypatch):
    clean, reads = np.stack([picture(256)] * 120), []
    movie = noisy(clean, 20).astype("f4")
    assert nsp.denoise(da.from_array(movie[:8]), **CONTROL).rough is None
    monkeypatch.setattr(result, "QUICK_VALUES", 2**20)
    lazy = nsp.denoise(in_planes(movie, reads), **FAST)
    reads.clear()
    assert rms(lazy.rough[50].compute() - clean[50]) < 3.5 and len(reads) <= 16
