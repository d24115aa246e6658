"""NumPy's and BART's files, as formats like any other."""

import dask.array as da
import numpy as np
import pytest
from numpy.testing import assert_array_equal
from raw_files import write_cfl
from scenes import coil_kspace, complex_normal, noisy, phantom, picture

import napari_sparsify as nsp
from napari_sparsify.io.cfl import read_cfl

APART = {"method": "dct", "series_axis": None}
STACK = noisy(np.stack([picture(40)[:, :24]] * 3)).astype("f4")
ECHOES = (phantom(40, 32)[..., None] + 0.02 * complex_normal((40, 32, 3))).astype("c8")


@pytest.mark.parametrize("source", [STACK, da.from_array(STACK, (1, -1, -1))])
def test_a_result_is_saved_to_both_with_the_last_axis_as_bart_s_first(source, tmp_path):
    result = nsp.denoise(source, **APART)
    result.save(tmp_path / "a.npy")
    result.save(tmp_path / "b.npy", dtype="i2")
    result.save(tmp_path / "a.cfl")
    assert_array_equal(np.load(tmp_path / "a.npy"), np.asarray(result), strict=True)
    assert_array_equal(
        np.load(tmp_path / "b.npy"), np.rint(np.asarray(result)).astype("i2"), strict=True
    )
    assert_array_equal(read_cfl(tmp_path / "a").squeeze(), np.asarray(result).T)
    with pytest.raises(ValueError, match="always complex"):
        result.save(tmp_path / "b.cfl", dtype="i2")


@pytest.mark.parametrize("lazy", [False, True])
def test_bart_s_dimensions_are_named_and_kept(lazy, tmp_path):
    write_cfl(tmp_path / "in.cfl", stored := ECHOES.reshape(1, 40, 32, 1, 1, 3))
    image = nsp.read_image(tmp_path / "in", lazy=lazy)
    assert [axis.name for axis in image.axes] == ["y", "x", "echo"]
    assert_array_equal(image, ECHOES)
    (result := nsp.denoise(image, **APART)).save(tmp_path / "out.cfl")
    assert read_cfl(tmp_path / "out").shape[:6] == stored.shape
    assert_array_equal(read_cfl(tmp_path / "out").squeeze(), result.image)
    result.save(tmp_path / "out.nii.gz")
    assert_array_equal(nsp.read_image(tmp_path / "out.nii.gz"), result.image)


def test_a_folder_s_images_are_denoised_and_its_k_space_is_not(tmp_path):
    write_cfl(tmp_path / "image.cfl", ECHOES[..., 0])
    write_cfl(tmp_path / "k.cfl", np.moveaxis(coil_kspace(phantom(40, 32)), 0, -1)[:, :, None])
    for status in ("done", "already done"):
        rows = nsp.denoise_folder(tmp_path, tmp_path / "out", **APART)
        assert [row["status"] for row in rows] == [status, "skipped", "skipped", "skipped"]
    assert "header of image.cfl" in rows[1]["note"] and "k-space" in rows[2]["note"]
    assert read_cfl(tmp_path / "out" / "image.denoised").shape[:3] == (40, 32, 1)
