"""The store of atoms."""

import json
import shutil

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scenes import complex_normal, cortex, noisy, phantom, picture, rms, shaken, shot, tremor
from skimage import data

import napari_sparsify as nsp
from napari_sparsify.cli import main
from napari_sparsify.io.formats import write_image

FAST = {"method": "orthonormal"}


def assert_holds(path, result):
    stored = nsp.read_image(path)
    values, finite = np.asarray(stored), np.isfinite(result.image)
    assert stored.axes == result.axes and values.dtype == result.image.dtype
    assert_array_equal(values[~finite], result.image[~finite])
    errors = (values[finite] - result.image[finite]).view(values.real.dtype)
    assert np.abs(errors).max() <= np.max(result.noise.sigma) / 20
    return stored


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    movie = (100 + 20 * shot(shaken(cortex(400), tremor(400)))).astype("u2")
    result = nsp.denoise(movie, axis_names="TYX", spacing=(0.1, 2, 2), **FAST)
    result.save(path := tmp_path_factory.mktemp("store") / "movie.atoms.zarr")
    return movie, result, path


def test_it_is_small_and_opens_as_the_lazy_movie_with_its_motion(stored):
    movie, result, path = stored
    image = assert_holds(path, result)
    assert hasattr(image.data, "dask") and image.name == "movie"
    assert image.settings["method"] == "orthonormal"
    assert sum(file.stat().st_size for file in path.rglob("*") if file.is_file()) < movie.nbytes / 9
    motion = nsp.load_motion(path)
    assert_array_equal(motion, result.motion)
    assert_array_equal(motion.reliable, result.motion.reliable)
    # Resampling mixes the values' errors, so their bound holds as an RMS.
    assert rms(motion.register(image)[9].compute() - result.registered[9]) < result.noise.sigma / 20


def _spoilt():
    movie = noisy(np.stack([picture(40)] * 12))
    movie[3], movie[:, :4], movie[5, 20, 20], movie[9, 30, 9] = np.nan, np.nan, 1e6, np.inf
    return movie + 1e9, {}


KINDS = {
    "missing, hot and far from zero": _spoilt,
    "complex": lambda: ((phantom(32, 32) + 0.05 * complex_normal((6, 32, 32))).astype("c8"), {}),
    "colour and alpha": lambda: (
        noisy(np.stack([np.dstack([data.astronaut()[60:92, 180:212], np.eye(32)])] * 6)),
        {},
    ),
    "frames last, channels, slices": lambda: (
        noisy(np.ones((2, 2, 6)) * picture(32)[..., None, None, None]),
        {"axis_names": "YXCQT"},
    ),
    "volumes": lambda: (
        noisy(np.stack([[picture(40)[z : z + 20, :21] for z in range(7)]] * 6)),
        {"axis_names": "TZYX"},
    ),
    "moving things": lambda: (
        noisy(np.stack([picture(64)[t : t + 32, :32] for t in range(12)])),
        {"motion": None},
    ),
}


@pytest.mark.parametrize("kind", KINDS)
def test_it_holds_any_series(kind, tmp_path):
    movie, options = KINDS[kind]()
    result = nsp.denoise(movie, **options, **FAST)
    result.save(tmp_path / "a.atoms.zarr")
    assert_holds(tmp_path / "a.atoms.zarr", result)


def test_damage_and_newer_versions_are_named(stored, tmp_path):
    path = shutil.copytree(stored[2], tmp_path / "a.atoms.zarr")
    (path / "parts/0.0.0/rest/c.3.0.0").unlink()
    with pytest.raises(ValueError, match="is incomplete"):
        np.asarray(nsp.read_image(path))
    record = json.loads((path / "zarr.json").read_text())
    record["attributes"]["napari-sparsify"]["format_version"] = 2
    (path / "zarr.json").write_text(json.dumps(record))
    with pytest.raises(ValueError, match="newer"):
        nsp.read_image(path)


def test_what_cannot_be_stored_is_refused_and_nothing_else_is_replaced(stored, tmp_path):
    path, result = tmp_path / "a.atoms.zarr", stored[1]
    for write in (
        lambda: nsp.denoise(picture(32), method="dct").save(path),
        lambda: nsp.denoise_to_disk(picture(32), path),
    ):
        with pytest.raises(ValueError, match="Only a series"):
            write()
    with pytest.raises(ValueError, match="dtype= does not apply"):
        result.save(path, dtype="u2")
    with pytest.raises(ValueError, match="Only a denoised series"):
        write_image(path, nsp.read_image(stored[2]))
    path.mkdir()
    (path / "notes.txt").write_text("keep")
    with pytest.raises(ValueError, match="holds more than atoms"):
        result.save(path)
    assert [own.name for own in tmp_path.rglob("*")] == ["a.atoms.zarr", "notes.txt"]


def test_the_command_writes_the_store_the_motion_and_the_registered_movie(stored, tmp_path, capsys):
    np.save(source := tmp_path / "in.npy", stored[0][:40])
    expected, table = nsp.denoise(stored[0][:40], **FAST), tmp_path / "motion.csv"

    def run(name, *options):
        return main(
            ["denoise", str(source), str(tmp_path / name), "--method", "orthonormal", *options]
        )

    assert run("a.atoms.zarr", "--save-motion", str(table)) == 0
    assert (
        "Corrected the motion" in capsys.readouterr().out and len(table.read_text().split()) == 41
    )
    assert (
        np.abs(nsp.read_image(tmp_path / "a.atoms.zarr") - expected.image).max()
        < expected.noise.sigma / 20
    )
    assert run("b.npy", "--registered") == 0
    assert_array_equal(np.load(tmp_path / "b.npy"), expected.registered)
    assert run("c.npy", "--registered", "--motion", "none") != 0
