"""Every kind of work gives in worker processes exactly what it gives in one."""

import os
import threading

import dask.array as da
import h5py
import nibabel
import numpy as np
import PIL.Image
import pytest
import tifffile
from numpy.testing import assert_array_equal
from pandas.testing import assert_frame_equal
from scenes import (
    coil_kspace,
    complex_normal,
    cortex,
    noisy,
    phantom,
    picture,
    shaken,
    shot,
    tremor,
)
from vendor_files import counts, write_czi, write_dicom, write_ome_zarr

import napari_sparsify as nsp
from napari_sparsify.core import executor, processes
from napari_sparsify.denoising import cutting
from napari_sparsify.denoising.batch import folder
from napari_sparsify.series import registered

FAST = {"method": "orthonormal"}
MOVIE = shot(shaken(cortex(24, 56), tremor(24)))
IMAGES = {
    "tiles with a mask and a map": lambda: (
        np.ma.masked_greater(noisy(picture(96)), 240),
        {"sigma": np.full((96, 96), 15.0)},
    ),
    "slices beyond the sample": lambda: (
        noisy(np.stack([picture(16)] * 18)),
        {"series_axis": None},
    ),
    "a movie that shakes": lambda: (MOVIE, {}),
    "positions and channels, frames last": lambda: (
        noisy(np.ones((2, 2, 6)) * picture(20)[..., None, None, None]),
        {"axis_names": "YXCQT"},
    ),
    "a complex series": lambda: (phantom(20, 20) + 0.05 * complex_normal((24, 20, 20)), {}),
}


@pytest.fixture
def sent(in_processes, monkeypatch):
    """All work counts as large, and none stays here. The list grows with each piece."""
    monkeypatch.setattr(executor, "LARGE_BYTES", 0)
    monkeypatch.setattr(cutting, "LARGEST_PLANE", (64, 64))
    monkeypatch.setattr(registered, "_MAX_RUN_FRAMES", 16)
    monkeypatch.setattr(processes._pool, "busy_here", True)
    pieces, call = [], processes._Process.call
    monkeypatch.setattr(processes._Process, "call", lambda *a: pieces.append(1) or call(*a))
    return pieces


@pytest.mark.parametrize("kind", IMAGES)
def test_images_their_maps_and_their_measurements(sent, kind, monkeypatch):
    image, options = IMAGES[kind]()
    if "positions" in kind:  # whole blocks are sent, and the workers cut them into runs
        monkeypatch.setattr(registered, "_MAX_RUN_FRAMES", 256)
    one, two = (nsp.denoise(image, workers=workers, **FAST, **options) for workers in (1, 2))
    assert sent and one.notes == two.notes and bool(one.moves) == (image is MOVIE)
    for name in ("image", "noise_map", "uncertainty", "registered"):
        assert_array_equal(getattr(two, name), getattr(one, name))
    labels = np.pad(np.ones((9, 9), int), [(5, one.axes[p].size - 14) for p in one.axes.plane])
    assert_frame_equal(two.measure(labels), one.measure(labels), check_exact=True)
    if (series := one.settings["series_axis"]) is not None:
        pixel = [1] * (image.ndim - 1)
        assert_array_equal(two.series_atoms(pixel)[1], one.series_atoms(pixel)[1], series)


def test_one_worker_stays_one_for_later_work(sent, tmp_path):
    lazy = nsp.denoise(da.from_array(MOVIE), workers=1, **FAST)
    lazy.save(tmp_path / "a.atoms.zarr")
    assert np.isfinite(lazy.noise_map.compute()).all() and not sent


@pytest.mark.parametrize("name", ["a.ome.tif", "a.ome.zarr", "a.atoms.zarr", "a.npy"])
def test_an_input_that_cannot_be_pickled_is_saved(sent, tmp_path, name):
    with h5py.File(tmp_path / "in.h5", "w") as file:
        source = file.create_dataset("movie", data=MOVIE, chunks=True)
        for workers in (1, 2):
            nsp.denoise(source, workers=workers, **FAST).save(tmp_path / f"{workers}{name}")
    assert sent
    assert_array_equal(*(nsp.read_image(tmp_path / f"{workers}{name}") for workers in (1, 2)))


def test_dask_s_threads_hand_their_blocks_on(sent):
    stack = noisy(np.stack([picture(64)] * 8))
    lazy = nsp.denoise(da.from_array(stack, (1, 64, 64)), series_axis=None).image
    assert_array_equal(lazy.compute(num_workers=2), nsp.denoise(stack, series_axis=None, workers=1))
    assert sent


def test_slices_of_a_scan_but_not_a_user_s_prior(sent):
    kspace, mask = coil_kspace(np.stack([phantom(32, 32)] * 3)), nsp.sampling_mask((32, 32))
    one, two = (nsp.reconstruct(kspace, mask, coil_axis=1, workers=n) for n in (1, 2))
    assert_array_equal(two.image, one.image)
    assert len(sent) == 3
    lock = threading.Lock()
    nsp.reconstruct(kspace, mask, coil_axis=1, prior=lambda image, sigma: lock and image)
    assert len(sent) == 3


def test_a_folder_s_files_of_every_kind(sent, tmp_path):
    (source := tmp_path / "raw").mkdir()
    write_czi(source / "a.czi", counts(2, 1, 2, 1, 16, 16))
    write_ome_zarr(source / "b.zarr", counts(1, 2, 1, 16, 16), "0.5")
    nibabel.Nifti1Image(counts(16, 16, 4), np.eye(4)).to_filename(source / "c.nii")
    PIL.Image.fromarray(counts(16, 16)).save(source / "d.png")
    write_dicom(source, counts(2, 16, 16))
    rows = [nsp.denoise_folder(source, tmp_path / f"{n}", workers=n, method="dct") for n in (1, 2)]
    outputs = [row["output"] for row in rows[1] if row["status"] == "done"]
    assert len(outputs) == len(sent) == 6
    assert [row | {"seconds": 0} for row in rows[0]] == [row | {"seconds": 0} for row in rows[1]]
    for name in outputs:
        assert_array_equal(*(nsp.read_image(tmp_path / f"{n}" / name) for n in (1, 2)))


def test_a_file_that_kills_its_worker_fails_alone(sent, tmp_path, monkeypatch):
    for name in "abc":
        tifffile.imwrite(tmp_path / f"{name}.tif", counts(16, 16))

    def fatal(function):
        return executor.offloaded(lambda e: os._exit(1) if e.file.stem == "b" else function(e))

    monkeypatch.setattr(folder, "offloaded", fatal)
    rows = nsp.denoise_folder(tmp_path, tmp_path / "out", method="dct")
    assert [row["status"] for row in rows] == ["done", "failed", "done"]
    assert "worker process died" in rows[1]["note"]
