"""Files that commits 982884c and 29c6fea wrote."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import napari_sparsify as nsp
from napari_sparsify.core.files import read_archive, write_archive

RELEASED = Path(__file__).parents[1] / "released"
VALUES = np.arange(480.0).reshape(2, 3, 8, 10)
RAMP = np.add.outer(np.arange(96), np.arange(96)) / 4


def test_a_model_and_a_noise_estimate_open_and_work():
    model, noise = nsp.load_model(RELEASED / "model.npz"), nsp.load_noise(RELEASED / "noise.npz")
    assert (model.kind, model.patch_shape, len(model.history["nse"])) == ("square", (3, 3), 2)
    assert noise.sigma == pytest.approx(np.sqrt([RAMP.mean(), 4 * RAMP.mean()]), rel=0.03)
    clean = np.array([RAMP, 4 * RAMP])
    image = np.random.default_rng(1).poisson(clean)
    result = nsp.denoise(image, model=model, noise=noise, channel_axis=0)
    assert np.std(result.image - clean) < 0.12 * np.std(image - clean)


def test_a_model_file_with_two_matrices_is_refused(tmp_path):
    header, arrays = read_archive(RELEASED / "model.npz", "model", 1)
    arrays["matrices"] = np.concatenate([arrays["matrices"]] * 2)
    write_archive(tmp_path / "two.npz", "model", 1, header, arrays)
    with pytest.raises(ValueError, match=r"two\.npz"):
        nsp.load_model(tmp_path / "two.npz")


@pytest.mark.parametrize(
    ("name", "values", "steps", "unit"),
    [
        ("volume.ome.tif", VALUES, [None, 2, 0.5, 0.25], "µm"),
        ("volume.ome.zarr", VALUES, [None, 2, 0.5, 0.25], "nm"),
        ("um.ome.tif", VALUES[0], [None, 3, 3], "µm"),
        ("scan.nii.gz", VALUES[0] * (1 + 1j), [3, 0.5, 0.75], "mm"),
        ("29c6fea/volume.ome.tif", VALUES, [None, 2, 0.5, 0.25], "µm"),
        ("29c6fea/volume.ome.zarr", VALUES, [None, 2, 0.5, 0.25], "nm"),
        ("29c6fea/volume.nii.gz", VALUES[0], [2, 0.5, 0.25], "mm"),
    ],
)
def test_results_open_whole(name, values, steps, unit):
    image = nsp.read_image(RELEASED / name)
    assert_allclose(image, values, atol=1e-3)
    assert ([axis.step for axis in image.axes], image.axes["x"].unit) == (steps, unit)
    assert name == "scan.nii.gz" or image.settings["method"] == "nonlocal"


def test_a_bart_result_opens():
    scan = nsp.read_kspace(RELEASED / "scan.cfl", domain="image", coil_axis=None)
    assert_array_equal(np.rint(scan.zero_filled / 2**0.5), VALUES[0])


@pytest.mark.parametrize(
    ("name", "sigma", "left", "words"),
    [
        ("patterns", 10, 0.07, ["row stripes of", "every 6.6 pixels"]),
        ("grain", 12, 0.61, ["correlation 0.5"]),
        ("series", 7.1, 0.047, ["shared by 2 frames", "fixed pattern of"]),
        ("patchy", 22, 0.08, ["position"]),
        ("photons", 0.22, 0.024, ["lone photons"]),
    ],
)
def test_noise_files_of_version_2_open_whole_and_work(name, sigma, left, words, tmp_path):
    noise = nsp.load_noise(RELEASED / "29c6fea" / f"{name}.npz")
    assert noise.sigma == pytest.approx(sigma, rel=0.05)
    assert all(word in noise.describe() for word in words)
    noise.save(tmp_path / "again.npz")
    assert nsp.load_noise(tmp_path / "again.npz").as_lists() == noise.as_lists()
    image = np.random.default_rng(1).normal(100, sigma, (64, 64))
    assert nsp.denoise(image, noise=noise, method="dct").image.std() < left * sigma


def test_a_store_of_atoms_in_format_1_plays():
    movie = nsp.read_image(RELEASED / "atoms/movie.atoms.zarr")
    assert movie.axes[0].step == 0.5
    assert_allclose(
        np.asarray(movie)[::5, ::3, ::3], np.load(RELEASED / "atoms/some.npy"), atol=0.11
    )


def test_a_store_of_atoms_from_b59a516_gives_the_frames_that_it_gave_then():
    store = RELEASED / "b59a516/movie.atoms.zarr"
    frames = np.asarray(nsp.read_image(store))[:, ::2, ::2]
    assert_allclose(frames, np.load(RELEASED / "b59a516/frames.npy"), atol=1e-3)
    assert nsp.load_motion(store).found


def test_a_result_and_its_noise_from_b59a516_are_measured_as_they_were():
    folder = RELEASED / "b59a516"
    noise = nsp.load_noise(folder / "noise.npz")
    assert [(finding.kind, bool(finding.reason)) for finding in noise.findings] == [("grain", True)]
    result = nsp.load_result(folder / "movie.ome.tif", folder / "movie.npy", noise=noise)
    table, before = result.measure(np.eye(32, dtype=int)), pd.read_csv(folder / "means.csv")
    np.testing.assert_allclose(table[["raw", "denoised"]], before[["raw", "denoised"]], rtol=1e-6)
    np.testing.assert_allclose(table.standard_error, before.standard_error, rtol=0.05)
