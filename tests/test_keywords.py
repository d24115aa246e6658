"""A keyword means one thing, and works in every function where it makes sense."""

import numpy as np
import pytest
import tifffile
from numpy.testing import assert_array_equal
from scenes import coil_kspace, noisy, phantom, picture

import napari_sparsify as nsp

STACK = noisy(np.stack([[picture(24), 3 * picture(24).T]] * 3)).astype("f4")
VALUES = {
    "denoise": lambda *a, **k: nsp.denoise(*a, method="dct", **k).image,
    "estimate_noise": lambda *a, **k: nsp.estimate_noise(*a, **k).sigma,
    "learn": lambda *a, **k: nsp.learn(*a, n_iter=2, patch_size=3, **k).matrix,
}


@pytest.mark.parametrize("values", VALUES.values(), ids=VALUES)
def test_files_letters_names_and_numbers_agree(values, tmp_path):
    tifffile.imwrite(path := tmp_path / "a.ome.tif", STACK, metadata={"axes": "ZCYX"})
    expected = values(STACK, axes=(0, 2, 3), channel_axis=1)
    assert not np.array_equal(values(STACK), expected)
    for image, keywords in (
        (path, {}),
        (str(path), {"axes": ("z", "y", "x"), "channel_axis": "c"}),
        (STACK, {"axis_names": "ZCYX"}),
        (STACK, {"axis_names": ("depth", "channel", "y", "x"), "axes": ("depth", "Y", -1)}),
    ):
        assert_array_equal(values(image, **keywords), expected)
    with pytest.raises(ValueError, match="no axis 'echo' among z, c, y, x"):
        values(path, axes=("echo", "y"))


def test_a_series_by_name_and_settings_from_files(tmp_path):
    frames, model = STACK[:, 0], nsp.learn(picture(24), n_iter=1)
    first = nsp.denoise(frames, axis_names=("echo", "y", "x"), series_axis="echo", model=model)
    assert first.settings["series_axis"] == 0 and first.axes[0].name == "echo"
    model.save(tmp_path / "model.npz")
    first.noise.save(tmp_path / "noise.npz")
    files = {name: tmp_path / f"{name}.npz" for name in ("model", "noise")}
    expected = nsp.denoise(frames, series_axis=0, model=model, noise=first.noise)
    assert_array_equal(nsp.denoise(frames, axis_names="TYX", series_axis="t", **files), expected)


def test_reconstruct_takes_files_and_letters(tmp_path):
    kspace, mask = coil_kspace(phantom(32, 32)), nsp.sampling_mask((32, 32), acceleration=1.5)
    np.save(raw := tmp_path / "raw.npy", kspace)
    tifffile.imwrite(tmp_path / "mask.tif", mask.astype("u1"))
    expected = nsp.reconstruct(kspace, mask, coil_axis=0, method="dct")
    from_files = nsp.reconstruct(
        raw, tmp_path / "mask.tif", axis_names="CYX", method="dct", reference=raw
    )
    assert np.allclose(from_files, expected, atol=1e-3) and from_files.metrics["psnr"] > 68


def test_read_kspace_takes_letters_and_names_what_it_did_not_use(tmp_path):
    kspace = coil_kspace(phantom(32, 32))
    np.save(tmp_path / "raw.npy", kspace)
    assert not nsp.read_kspace(tmp_path / "raw.npy", axis_names="CYX").notes
    scan = nsp.read_kspace(tmp_path / "raw.npy", axis_names="QYX", image_shape=(8, 8))
    assert scan.coils == 1 and "image_shape= does not apply" in scan.notes[0]
    with pytest.raises(FileNotFoundError, match="nope"):
        nsp.read_kspace(tmp_path / "raw.npy", trajectory="nope.npy")
    np.savez(tmp_path / "both.npz", k=kspace[0], img=phantom(32, 32) + 0j)
    with pytest.raises(nsp.AmbiguousFileError, match="which variable is the k-space"):
        nsp.read_kspace(tmp_path / "both.npz")


def test_a_magnitude_in_other_units_is_still_one():
    image = nsp.Image(plain := picture(24), nsp.Axes.unnamed((24, 24)), magnitude=True)
    assert (image / 2).magnitude and not (image - 1).magnitude and not (1 / (image + 1)).magnitude
    plain += image
    assert type(plain) is np.ndarray


@pytest.mark.parametrize("seed", [-1, 1.5])
def test_a_bad_seed_is_named(seed):
    with pytest.raises((ValueError, TypeError), match="rng"):
        nsp.denoise(np.eye(16), rng=seed)
