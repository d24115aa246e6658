"""Lazy arrays, stores and clusters."""

import errno
import functools
import os
import signal
import subprocess
import sys

import dask.array as da
import numpy as np
import pytest
import xarray
import zarr
from distributed import Client, LocalCluster
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scenes import coil_kspace, noisy, phantom, picture, rms
from skimage import data

import napari_sparsify as nsp
from napari_sparsify.core.arrays import read
from napari_sparsify.core.patches import dct_matrix
from napari_sparsify.core.slices import sample_indices
from napari_sparsify.denoising import cutting, engine
from napari_sparsify.denoising.series_filter import SeriesFilter
from napari_sparsify.series import registered

STACK = noisy(np.stack([picture(64)] * 12)).astype(np.float32)
FAST = {"method": "orthonormal"}


def contents(folder):
    return {f.relative_to(folder): f.read_bytes() for f in folder.rglob("*") if f.is_file()}


@functools.cache
def in_memory(axes):
    return nsp.denoise(STACK[:3], axes=axes, **FAST).image


@settings(max_examples=8)
@given(st.tuples(st.integers(1, 3), st.integers(9, 64), st.integers(9, 64)), st.booleans())
def test_chunking_does_not_change_the_result(chunks, volume):
    options = {**FAST, "axes": (0, 1, 2) if volume else None}
    lazy = nsp.denoise(da.from_array(STACK[:3], chunks), **options)
    assert isinstance(lazy.image, da.Array) and isinstance(lazy.residual, da.Array)
    assert_array_equal(lazy.image, in_memory(options["axes"]))


@pytest.mark.parametrize("method", ["nonlocal", "orthonormal"])
@pytest.mark.parametrize("axis", [0, 1])
def test_tiles_leave_no_seam(method, axis, monkeypatch):
    clean = np.hstack([data.camera()[100:196], data.camera()[300:396, :202]]).astype(float)
    clean = np.moveaxis(clean, 1, axis)
    whole = nsp.denoise(noisy(clean), method=method).image
    monkeypatch.setattr(cutting, "LARGEST_PLANE", (512, 512))
    lazy = nsp.denoise(da.from_array(noisy(clean)), method=method).image
    assert_array_equal(tiled := nsp.denoise(noisy(clean), method=method).image, lazy)
    assert lazy.chunks[axis] == (360, 354)
    assert 0 < rms((whole - tiled).take(range(354, 366), axis)) < 0.03 * 15
    assert rms(tiled - clean) == pytest.approx(rms(whole - clean), rel=0.003)


@pytest.mark.parametrize("method", ["nonlocal", "orthonormal"])
def test_tiles_of_a_volume_leave_no_seam(method, monkeypatch):
    clean = np.stack([picture(96)[z : z + 32, 20:52] for z in range(46)])
    options = {"method": method, "axes": (0, 1, 2)}
    lazy = nsp.denoise(da.from_array(noisy(clean)), **options).image
    monkeypatch.setattr(cutting, "LARGEST_VOLUME", (46, 32, 32))
    whole, tiled = nsp.denoise(noisy(clean), **options).image, lazy.compute()
    assert lazy.chunks[0] == (24, 22)
    assert 0 < rms((whole - tiled)[22:26]) < 0.03 * 15
    assert rms((tiled - clean)[22:26]) == pytest.approx(rms((whole - clean)[22:26]), rel=0.01)


def test_a_residual_s_graph_does_not_hold_the_input_s_chunks():
    source = da.from_array(STACK, (1, 4, 4))
    result = nsp.denoise(source, series_axis=None, reference=STACK, **FAST)
    assert len(result.residual.dask) < 30 < source.npartitions
    assert_array_equal(result.residual[5], STACK[5] - result.image[5].compute())
    assert_array_equal(result.error_map[5], abs(result.residual[5]))


def test_zarr_memmap_and_xarray(tmp_path):
    np.save(tmp_path / "stack.npy", STACK)
    sources = [
        zarr.array(STACK, chunks=(5, 40, 40)),
        np.load(tmp_path / "stack.npy", mmap_mode="r"),
    ]
    expected = nsp.denoise(STACK, method="dct")
    for source in (*sources, xarray.DataArray(STACK), xarray.DataArray(STACK).chunk()):
        result = nsp.denoise(source, method="dct")
        assert_array_equal(np.asarray(result), expected.image)
        assert_array_equal(result.residual[2], expected.residual[2])


@pytest.mark.parametrize("as_dask", [False, True])
def test_nothing_reads_the_whole_array(as_dask):
    counts = np.random.default_rng(0).poisson(30, 1_200_007).astype("u2")

    class Huge:
        ndim = 3
        shape, dtype, chunks, read = (500, 2048, 2048), np.dtype("u2"), (1, 256, 256), 0

        def __getitem__(self, key):
            shape = [span.stop - span.start for span in key]
            self.read += np.prod(shape)
            assert self.read < 2e8
            start = np.random.default_rng([span.start for span in key]).integers(len(counts))
            return np.resize(np.roll(counts, start), shape)

    huge = source = Huge()
    if as_dask:
        source = da.from_array(huge, (1, 512, 512), name=False, meta=np.empty(0, "u2"))
    nsp.learn(source, n_iter=1)
    assert nsp.estimate_noise(source).sigma == pytest.approx(30**0.5, rel=0.02)
    assert nsp.denoise(source, **FAST).image[250, :64, :64].compute().std() < 0.3
    assert huge.read < 2e8


def test_a_store_has_the_image_and_its_geometry(tmp_path):
    path, image = tmp_path / "out.ome.zarr", np.moveaxis(STACK.reshape(2, 6, 64, 64), 0, -1)
    options = {**FAST, "channel_axis": -1, "axes": (0, 1, 2), "spacing": (2, 0.5, 0.5)}
    result = nsp.denoise_to_disk(image, path, **options)
    assert_array_equal(result.image, nsp.denoise(image, **options).image)
    (scales,) = zarr.open_group(path).attrs["ome"]["multiscales"]
    assert [(a["name"], a.get("unit")) for a in scales["axes"][:2]] == [
        ("c", None),
        ("z", "micrometer"),
    ]
    assert scales["datasets"][0]["coordinateTransformations"][0]["scale"] == [1, 2, 0.5, 0.5]
    assert zarr.open_array(path / "0").shape == (2, 6, 64, 64)


def test_nothing_is_overwritten(tmp_path):
    source = zarr.create_array(tmp_path / "in.zarr", data=STACK)
    nsp.denoise_to_disk(source, tmp_path / "done.zarr", method="dct")
    (tmp_path / "mine.partial").mkdir()
    (tmp_path / "mine.partial" / "notes.txt").write_text("keep")
    before = contents(tmp_path)
    for name in ("in.zarr", "in.zarr/inside", "done.zarr", "mine", "."):
        with pytest.raises(ValueError, match="hoose"):
            nsp.denoise_to_disk(source, tmp_path / name, strength=2, method="dct")
    with pytest.raises(ValueError, match="other data"):
        nsp.denoise_to_disk(STACK + (np.arange(64) == 5), tmp_path / "done.zarr", method="dct")
    assert contents(tmp_path) == before


def test_a_full_disk_is_resumed_without_redoing_anything(tmp_path, monkeypatch):
    apart = {**FAST, "series_axis": None}
    nsp.denoise_to_disk(STACK, tmp_path / "unbroken", **apart)
    compute, written, room = engine.denoise_block, [], [5]

    def limited(block):
        if len(written) == room[0]:
            raise OSError(errno.ENOSPC, "No space left on device")
        written.append(block.key[0].start)
        return compute(block)

    monkeypatch.setattr(engine, "denoise_block", limited)
    with pytest.raises(OSError, match="No space"):
        nsp.denoise_to_disk(STACK, tmp_path / "out", workers=1, **apart)
    assert (
        not (tmp_path / "out").exists()
        and "ome" not in zarr.open_group(tmp_path / "out.partial").attrs
    )
    room[0] = 99
    nsp.denoise_to_disk(STACK, tmp_path / "out", **apart)
    assert sorted(written) == list(range(12))
    assert contents(tmp_path / "out") == contents(tmp_path / "unbroken")


def test_a_resumed_run_does_not_mix_old_input_with_new(tmp_path):
    source = zarr.create_array({}, data=np.concatenate([STACK] * 4), chunks=(1, 64, 64))

    options = {"sigma": 15, "series_axis": None}

    def stop(_):
        if len(list(tmp_path.glob("out.partial/0/c/*"))) > 8:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        nsp.denoise_to_disk(source, tmp_path / "out", workers=1, progress=stop, **options)
    sampled = {index for (index,) in sample_indices((48,), 16)}
    source[min(set(range(8)) - sampled)] += 100
    resumed = nsp.denoise_to_disk(source, tmp_path / "out", **options)
    assert_array_equal(resumed.image, nsp.denoise(source[:], **options).image)


def test_a_killed_run_resumes_to_the_same_bytes(tmp_path):
    np.save(tmp_path / "in.npy", STACK)
    code = (
        "import os, glob, numpy, napari_sparsify as nsp;"
        "nsp.denoise_to_disk(numpy.load('in.npy'), 'out', workers=1, series_axis=None,"
        " progress=lambda _: len(glob.glob('out.partial/0/c/*')) > 2 and os._exit(9))"
    )
    assert subprocess.run([sys.executable, "-c", code], cwd=tmp_path).returncode == 9
    assert not (tmp_path / "out").exists()
    for name in ("out", "unbroken"):
        nsp.denoise_to_disk(STACK, tmp_path / name, series_axis=None)
    assert contents(tmp_path / "out") == contents(tmp_path / "unbroken")


def test_a_cluster_gives_the_same_results_though_a_worker_dies(tmp_path):
    stack = np.concatenate([STACK] * 4)
    kspace, mask = (
        coil_kspace(np.stack([phantom(32, 32)] * 3)),
        nsp.sampling_mask((32, 32), acceleration=2),
    )
    expected = nsp.denoise_to_disk(stack, tmp_path / "local", series_axis=None).image.compute()
    expected_mri = nsp.reconstruct(kspace, mask, coil_axis=1).image
    cluster = LocalCluster(
        n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None
    )
    with cluster, Client(cluster) as client:
        victims = list(client.run(os.getpid).values())[:1]

        def kill_one(progress):
            if victims and progress.fraction > 0.3:
                os.kill(victims.pop(), signal.SIGTERM if os.name == "nt" else signal.SIGKILL)

        nsp.denoise_to_disk(stack, tmp_path / "cluster", series_axis=None, progress=kill_one)
        assert sum(client.run(lambda dask_worker: dask_worker.state.executed_count).values()) > 20
        assert not victims and contents(tmp_path / "cluster") == contents(tmp_path / "local")
        held = da.from_array(stack, (6, 64, 64)).persist()
        assert_array_equal(nsp.denoise(held, series_axis=None).image[:4].compute(), expected[:4])
        lazy = nsp.reconstruct(da.from_array(kspace, (1, -1, -1, -1)), mask, coil_axis=1)
        assert_allclose(lazy.image, expected_mri, atol=1e-5)


def test_a_cluster_denoises_each_window_once_for_a_map(monkeypatch):
    monkeypatch.setattr(cutting, "MOST_FRAMES", 24)
    monkeypatch.setattr(registered, "_MAX_RUN_FRAMES", 8)
    movie, learned, learn = noisy(np.stack([picture(32)] * 48)), [], SeriesFilter.__init__
    expected = nsp.denoise(movie, **FAST).noise_map
    monkeypatch.setattr(SeriesFilter, "__init__", lambda *a: learned.append(1) or learn(*a))
    # Its workers are threads, so that they can be counted, and still get pickled copies.
    cluster = LocalCluster(
        n_workers=2,
        processes=False,
        protocol="tcp",
        threads_per_worker=1,
        dashboard_address=None,
        host="127.0.0.1",
    )
    with cluster, Client(cluster):
        assert_array_equal(nsp.denoise(da.from_array(movie), **FAST).noise_map, expected)
    assert len(learned) == 2


def test_reading_from_very_many_chunks():
    values = np.arange(50 * 60 * 7).reshape(50, 60, 7)
    source = (da.from_array(values, (1, 3, 2)) + 1)[:, ::-1]
    key = (slice(3, 5), slice(4, 60), slice(0, 6))
    assert_array_equal(read(source, key), (values + 1)[:, ::-1][key])


def test_a_large_series_of_volumes_is_learned_from():
    shape = (40, 40, 128, 128)
    clean = da.broadcast_to(picture(128), shape, chunks=(1, *shape[1:]))
    series = clean + da.random.default_rng(0).normal(0, 15, shape, chunks=clean.chunks)
    (model,) = nsp.denoise(series, axis_names="TZYX").models
    assert (
        model.patch_shape == (6, 6, 6) and np.abs(model.matrix - dct_matrix((6, 6, 6))).max() > 0.01
    )
    assert nsp.denoise(series, axis_names="TZYX", patch_size=8).settings["series_axis"] == 0
