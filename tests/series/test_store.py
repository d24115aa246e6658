"""The store of atoms."""

import json
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
import zarr
from numpy.testing import assert_allclose, assert_array_equal
from scenes import complex_normal, cortex, noisy, phantom, picture, rms, shaken, shot, tremor
from scipy import ndimage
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
    assert np.all(np.abs(values[finite] - result.image[finite]) <= result.noise_map[finite] / 20)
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
    assert (
        sum(file.stat().st_size for file in path.rglob("*") if file.is_file()) < movie.nbytes / 10.3
    )
    motion = nsp.load_motion(path)
    assert_array_equal(motion, result.motion)
    assert_array_equal(motion.reliable, result.motion.reliable)
    # Resampling mixes the values' errors, so their bound holds as an RMS.
    assert rms(motion.register(image)[9].compute() - result.registered[9]) < result.noise.sigma / 20


def _spoilt():
    movie = noisy(np.stack([picture(40)] * 12))
    movie[3], movie[:, :4], movie[5, 20, 20], movie[9, 30, 9] = np.nan, np.nan, 1e6, np.inf
    return movie + 1e9, {}


def _uneven():
    light = np.where(np.arange(40) < 20, 0.02, 30) * np.exp(-np.arange(16) / 4)[:, None, None]
    return shot(picture(40) * light).astype("f4") * (np.arange(40) > 5)[:, None], {}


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
    "bleaching, dark beside bright, masked": _uneven,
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
    record["attributes"]["napari-sparsify"]["format_version"] = 3
    (path / "zarr.json").write_text(json.dumps(record))
    with pytest.raises(ValueError, match="newer"):
        nsp.read_image(path)


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    rng = np.random.default_rng(0)
    bends = 30 * ndimage.gaussian_filter(rng.normal(size=(8, 2, 64, 64)), 14, axes=(2, 3))
    places = np.indices((64, 64)) + bends + 2 * rng.normal(size=(8, 2, 1, 1))
    scene = 100 + 300 * ndimage.gaussian_filter(rng.normal(size=(64, 64)), 2)
    movie = np.stack([ndimage.map_coordinates(scene, own)[8:-8, 10:-10] for own in places])
    movie = movie * np.linspace(1, 1.2, 8)[:, None, None] + rng.normal(0, 2, movie.shape)
    movie[2, 5, 7] = np.nan
    result = nsp.denoise(movie.astype("f4"), axis_names="TYX", method="dct")
    result.save(path := tmp_path_factory.mktemp("store") / "movie.atoms.zarr")
    assert result.motion.warping.max() > 0.1
    return result, path


def test_no_flipped_bit_or_cut_file_changes_a_value_in_silence(small, tmp_path):
    path, rng = shutil.copytree(small[1], tmp_path / "a.atoms.zarr"), np.random.default_rng(0)

    def read():
        image = nsp.read_image(path)
        return np.asarray(image).tobytes(), image.axes, nsp.load_motion(path).placements.tobytes()

    good = read()
    for file in sorted(filter(Path.is_file, path.rglob("*"))):
        intact = file.read_bytes()
        flipped = bytearray(intact)
        flipped[rng.integers(len(intact))] ^= 1 << rng.integers(8)
        for damaged in (flipped, intact[: rng.choice([0, len(intact) // 2])]):
            file.write_bytes(damaged)
            try:
                assert read() == good, file
            except ValueError as error:
                assert re.search("atoms.zarr|checksums.json", str(error))
        file.write_bytes(intact)


def test_it_can_be_decoded_from_the_manual_alone(small):
    result, path = small
    store = zarr.open_group(path, mode="r")
    group, sides = store["parts/0.0.0"], result.image.shape[1:]
    part, home = {name: array[...] for name, array in group.arrays()}, group.attrs["home"]
    tiles = np.argwhere(np.ones(part["counts"].shape)).repeat(part["counts"].ravel(), axis=0)
    pixels = np.indices(part["picture"].shape)
    for t, expected in enumerate(result.image):
        canvas = np.zeros(part["picture"].shape)
        weights = part["traces"][t] * part["scales"]
        for (y, x), image, weight in zip(16 * tiles, part["images"], weights, strict=True):
            canvas[y : y + 16, x : x + 16] += weight * image.reshape(16, 16)
        canvas = canvas * part["step"] + part["picture"]
        field, corner = store["motion"][t], part["corners"][t]
        nodes = [(pixels[a] - home[a]) * (field.shape[a + 1] - 1) / (sides[a] - 1) for a in (0, 1)]
        for axis in (1, 0):
            displacement = ndimage.map_coordinates(field[axis], nodes, order=1, mode="nearest")
            places = pixels[axis] - displacement + home[axis] - corner[axis]
            near = [np.floor(places).astype(int) + n for n in range(-3, 5)]
            canvas = sum(
                np.take_along_axis(canvas, np.clip(at, 0, canvas.shape[axis] - 1), axis)
                * np.prod([(places - other) / (at - other) for other in near if other is not at], 0)
                for at in near
            )
        view = tuple(map(slice, corner, corner + sides))
        rest, bits = part["rest"][t], np.unpackbits(part["exact"][t])[: expected.size]
        frame = np.where(bits.reshape(sides), rest, canvas[view] + rest * part["step"][view])
        assert_allclose(frame, nsp.read_image(path)[t], atol=1e-3)
        assert_allclose(frame, expected, atol=result.noise.sigma / 20)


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
    np.save(source := tmp_path / "in.npy", stored[0][:20])
    expected, table = nsp.denoise(stored[0][:20], method="dct"), tmp_path / "motion.csv"

    def run(name, *options):
        return main(["denoise", str(source), str(tmp_path / name), "--method", "dct", *options])

    assert run("a.atoms.zarr", "--save-motion", str(table)) == 0
    assert (
        "Corrected the motion" in capsys.readouterr().out and len(table.read_text().split()) == 21
    )
    assert (
        np.abs(nsp.read_image(tmp_path / "a.atoms.zarr") - expected.image).max()
        < expected.noise.sigma / 20
    )
    assert run("b.npy", "--registered") == 0
    assert_array_equal(np.load(tmp_path / "b.npy"), expected.registered)
    assert run("c.npy", "--registered", "--motion", "none") != 0
