"""No write replaces what its run reads."""

from pathlib import Path

import dask.array as da
import h5py
import numpy as np
import pytest
import tifffile
import zarr
from raw_files import write_cfl
from scenes import coil_kspace, coil_maps, phantom
from vendor_files import counts

import napari_sparsify as nsp
from napari_sparsify.cli import main
from napari_sparsify.io.formats import write_image

MOVIE = counts(6, 24, 24)


def contents(folder):
    return {file: file.read_bytes() for file in folder.rglob("*") if file.is_file()}


@pytest.mark.parametrize(
    "words",
    [
        "denoise seq/t*.tif seq/t3.tif",
        "denoise seq seq/t3.tif",
        "denoise seq link.tif",
        "denoise a.tif b.tif --reference b.tif",
        "denoise a.tif b.tif --sigma b.tif",
        "denoise a.tif b.tif --phase b.tif",
        "denoise m.npy o.tif --series-axis 0 --save-motion m.npy",
        "denoise m.npy o.npy --series-axis 0 --save-motion ./o.npy",
        "register seq seq/t3.tif --series-axis 0",
        "register m.npy a.tif --series-axis 0 --template a.tif",
        "reconstruct k maps.cfl --maps maps",
        "reconstruct k maps.cfl --calibration-scan maps.hdr",
        "reconstruct k a.tif --mask a.tif",
    ],
)
def test_the_command_replaces_nothing_that_it_reads(tmp_path, monkeypatch, capsys, words):
    monkeypatch.chdir(tmp_path)
    Path("seq").mkdir()
    for name, frame in zip([f"seq/t{n}" for n in range(4)] + ["a", "b"], MOVIE, strict=True):
        tifffile.imwrite(f"{name}.tif", frame)
    Path("link.tif").symlink_to("seq/t1.tif")
    np.save("m.npy", MOVIE)
    for name, values in (("k", coil_kspace(phantom(24, 24), 4)), ("maps", coil_maps((24, 24), 4))):
        write_cfl(Path(f"{name}.cfl"), values.T[:, :, None])
    before = contents(tmp_path)
    assert main([*words.split(), "--overwrite"]) == 1 and contents(tmp_path) == before
    assert ("two outputs" if "./o" in words else "replace the input") in capsys.readouterr().err


@pytest.mark.parametrize(
    ("name", "opened"),
    [
        ("a.ome.zarr", nsp.read_image),
        ("a.ome.zarr", lambda path: da.from_zarr(f"{path}/0") + 1),
        ("a.ome.zarr", lambda path: zarr.open_array(path / "0")),
        ("a.ome.tif", lambda path: nsp.read_image(path, lazy=True)),
        ("a.ome.zarr", lambda path: da.from_zarr(f"{path}/0", inline_array=True)),
        ("a.ome.tif", lambda path: da.from_zarr(tifffile.imread(path, aszarr=True))),
        ("a.npy", lambda path: np.load(path, mmap_mode="r")),
    ],
)
def test_a_result_is_not_saved_over_what_it_still_reads(tmp_path, name, opened):
    write_image(path := tmp_path / name, nsp.Image(MOVIE[0], nsp.Axes.unnamed((24, 24))))
    before, result = contents(tmp_path), nsp.denoise(opened(path), method="dct")
    with pytest.raises(ValueError, match="would replace the input"):
        result.save(path)
    assert contents(tmp_path) == before
    for _ in range(2):
        result.save(tmp_path / f"other {name}")


def test_a_reopened_result_keeps_its_store_and_an_hdf5_input_is_known(tmp_path):
    result = nsp.denoise_to_disk(MOVIE, path := tmp_path / "a.atoms.zarr", axis_names="TYX")
    with pytest.raises(ValueError, match="would replace the input"):
        result.save(path)
    with h5py.File(tmp_path / "a.h5", "w") as file:
        lazy = nsp.denoise(file.create_dataset("a", data=MOVIE[0]), method="dct")
        assert lazy.input_files == [tmp_path / "a.h5"]
