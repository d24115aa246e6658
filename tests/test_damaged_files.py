"""Every reader, on damaged copies of a good file: it opens or names the file, within a cap."""

import faulthandler
import tracemalloc
import warnings

import numpy as np
import PIL.Image
import pytest
import tifffile
from raw_files import (
    acquisition,
    ismrmrd_header,
    write_cfl,
    write_fastmri,
    write_ismrmrd,
    write_twix,
)
from scenes import coil_kspace, noisy, phantom, picture
from scipy.io import savemat
from vendor_files import counts, lif_image, write_dicom, write_lif

import napari_sparsify as nsp

KSPACE = coil_kspace(phantom(16, 16), 2)
HEADER = ismrmrd_header((16, 16, 1), (16, 16, 1), 8, 15)
LINES = [acquisition(KSPACE[:, row], counters={"kspace_encode_step_1": row}) for row in range(16)]
FILES = {
    "model.npz": (
        lambda path: nsp.learn(picture(), patch_size=3, n_iter=1).save(path),
        nsp.load_model,
    ),
    "noise.npz": (lambda path: nsp.estimate_noise(noisy(picture())).save(path), nsp.load_noise),
    "image.tif": (lambda path: tifffile.imwrite(path, picture(16), ome=True), nsp.read_image),
    "image.nii.gz": (lambda path: nsp.denoise(picture(16), sigma=0).save(path), nsp.read_image),
    "fiji.tif": (
        lambda path: tifffile.imwrite(path, counts(3, 2, 16, 16), imagej=True),
        nsp.read_image,
    ),
    "result.ome.tif": (lambda path: nsp.denoise(picture(16), sigma=0).save(path), nsp.read_image),
    "IM1_99": (lambda path: write_dicom(path.parent, counts(1, 16, 16)), nsp.read_image),
    "image.lif": (
        lambda path: write_lif(path, [lif_image("a", counts(8, 8, dtype="u1"), [(0, "Gray", 0)])]),
        nsp.read_image,
    ),
    "image.npy": (lambda path: np.save(path, counts(16, 16)), nsp.read_image),
    "image.png": (lambda path: PIL.Image.fromarray(counts(16, 16)).save(path), nsp.read_image),
    "raw.npy": (lambda path: np.save(path, KSPACE), nsp.read_kspace),
    "raw.npz": (lambda path: np.savez_compressed(path, raw=KSPACE), nsp.read_kspace),
    "raw.mat": (lambda path: savemat(path, {"raw": KSPACE}, do_compression=True), nsp.read_kspace),
    "raw.hdr": (lambda path: write_cfl(path.with_suffix(".cfl"), KSPACE.T[None]), nsp.read_kspace),
    "raw.dat": (lambda path: write_twix(path, KSPACE[None], [0]), nsp.read_kspace),
    "raw.mrd": (lambda path: write_ismrmrd(path, HEADER, LINES), nsp.read_kspace),
    "raw.h5": (lambda path: write_fastmri(path, KSPACE[None], HEADER), nsp.read_kspace),
}


def damaged_copies(good):
    rng = np.random.default_rng(0)
    yield from (b"", b"some other text\n" * 40)
    for _ in range(12):
        yield good[: rng.integers(len(good))]
    for reach in [min(300, len(good)), len(good)] * 15:
        copy = np.frombuffer(good, np.uint8).copy()
        copy[rng.integers(reach, size=3)] = rng.choice([0, 57, 127, 255], 3)
        yield copy.tobytes()


@pytest.mark.parametrize("name", FILES)
def test_damage_gives_a_clear_error(tmp_path, name):
    write, read = FILES[name]
    path = tmp_path / name
    write(path)
    read(path)
    refused = 0
    faulthandler.dump_traceback_later(120, exit=True)  # a cap on hangs, not a timing
    tracemalloc.start()
    try:
        for content in damaged_copies(path.read_bytes()):
            path.write_bytes(content)
            try:
                with warnings.catch_warnings(action="ignore"):
                    read(path)
            except ValueError as error:
                assert name in str(error)
                refused += 1
        assert refused >= 10 and tracemalloc.get_traced_memory()[1] < 1e8
    finally:
        tracemalloc.stop()
        faulthandler.cancel_dump_traceback_later()


@pytest.mark.parametrize("part", ["zarr.json", "0/zarr.json"])
def test_a_store_with_damaged_metadata(tmp_path, part):
    store = tmp_path / "a.ome.zarr"
    nsp.denoise(picture(16), sigma=0).save(store)
    refused = 0
    for content in damaged_copies((store / part).read_bytes()):
        (store / part).write_bytes(content)
        try:
            nsp.read_image(store)
        except ValueError as error:
            assert store.name in str(error)
            refused += 1
    assert refused >= 10
