import sys

import h5py
import hdf5storage
import nibabel
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from raw_files import (
    acquisition,
    ismrmrd_header,
    write_cfl,
    write_fastmri,
    write_ismrmrd,
    write_twix,
)
from scenes import coil_kspace, complex_normal, phantom, rms
from scipy.io import savemat

import napari_sparsify as nsp
from napari_sparsify.mri.encoding import TrajectorySampler
from napari_sparsify.mri.fourier import resize, to_image, to_kspace

IMAGE = phantom(32, 40)
TRUTH = np.abs(IMAGE)
KSPACE = coil_kspace(IMAGE)
OVERSAMPLED = to_kspace(resize(to_image(KSPACE), (32, 80)))
SPOKES = np.linspace(-0.5, 0.5, 64, endpoint=False) * np.exp(
    1j * np.pi * np.arange(56)[:, None] / 56
)
POINTS = np.stack([SPOKES.real, SPOKES.imag], axis=-1)
SQUARE = phantom(32, 32)


def radial_samples():
    return TrajectorySampler(POINTS.reshape(-1, 2), (32, 32)).forward(SQUARE[None]).reshape(56, 64)


def lines(kspace, rows, first=0, **fields):
    counters = fields.pop("counters", {})
    return [
        acquisition(
            kspace[:, r], counters={"kspace_encode_step_1": r - first, **counters}, **fields
        )
        for r in rows
    ]


def test_ismrmrd_slices_averages_noise_and_orientation(tmp_path):
    records = [acquisition(complex_normal((4, 500)) * [[1], [1], [1], [3]], flag=19)]
    records.append(acquisition(np.full((2, 7), 1e6), flag=23))
    directions = {"read_dir": (1, 0, 0), "phase_dir": (0, 1, 0), "slice_dir": (0, 0, 1)}
    for number, height in enumerate([0, 10, 5]):
        for average, error in enumerate([-0.5, 0.5]):
            counters = {"slice": number, "average": average}
            values = OVERSAMPLED * (1 + height + error)
            records += lines(
                values,
                range(32),
                counters=counters,
                center_sample=40,
                position=(3, 4, height),
                **directions,
            )
    path = write_ismrmrd(
        tmp_path / "a.mrd", ismrmrd_header((80, 32, 1), (40, 32, 1), 16, 31), records, "scan"
    )
    before = path.read_bytes()
    scan = nsp.read_kspace(path)
    assert (scan.axes, scan.spacing, scan.slice_spacing) == (("slice", "coil", "y", "x"), (2, 2), 5)
    assert_allclose(scan.zero_filled, TRUTH * np.reshape([1, 6, 11], (3, 1, 1)), atol=1e-4)
    assert_allclose(np.diag(scan.noise_covariance).real, [2, 2, 2, 18], rtol=0.15)
    assert_array_equal(nsp.read_kspace(path, slices=[2]).data, scan.data[2])
    nsp.reconstruct(scan).save(tmp_path / "a.nii")
    assert_allclose(nibabel.load(tmp_path / "a.nii").affine @ [20, 16, 2, 1], [-3, -4, 10, 1])
    assert scan.fully_sampled and path.read_bytes() == before


def test_ismrmrd_partial_fourier_and_asymmetric_echo(tmp_path):
    junk = np.pad(KSPACE[..., 10:], ((0, 0), (0, 0), (3, 2)), constant_values=99)
    records = lines(junk, range(8, 32), first=8, center_sample=13, discard_pre=3, discard_post=2)
    scan = nsp.read_kspace(
        write_ismrmrd(tmp_path / "a.h5", ismrmrd_header((40, 32, 1), (40, 32, 1), 8, 23), records)
    )
    assert_array_equal(scan.mask, np.pad(np.ones((24, 30)), ((8, 0), (10, 0))))
    assert_array_equal(scan.data, KSPACE * scan.mask)


def test_ismrmrd_separate_calibration_stays_out_of_the_image(tmp_path):
    records = lines(KSPACE, range(0, 32, 2), center_sample=20) + lines(
        7j * KSPACE, range(8, 24), center_sample=20, flag=20
    )
    mode = "<parallelImaging><calibrationMode>separate</calibrationMode></parallelImaging>"
    header = ismrmrd_header((40, 32, 1), (40, 32, 1), 16, 31, extra=mode)
    scan = nsp.read_kspace(write_ismrmrd(tmp_path / "a.h5", header, records))
    assert scan.acceleration == 2 and rms(np.abs(nsp.reconstruct(scan).image) - TRUTH) < 0.002


def test_ismrmrd_3d_with_phase_oversampling(tmp_path):
    volume = IMAGE * np.linspace(1, 2, 8)[:, None, None]
    kspace = to_kspace(resize(volume, (40, 40)), (0, 1, 2))
    records = [
        r
        for z in range(8)
        for r in lines(kspace[z][None], range(40), counters={"kspace_encode_step_2": z})
    ]
    header = ismrmrd_header((40, 40, 8), (40, 32, 8), 20, 39)
    scan = nsp.read_kspace(write_ismrmrd(tmp_path / "a.h5", header, records))
    assert scan.axes == ("z", "y", "x")
    assert_allclose(nsp.reconstruct(scan).image, volume, atol=1e-4)


@pytest.mark.parametrize("edge", [0.5, 16, np.pi, 3000])
def test_ismrmrd_trajectory_units(tmp_path, edge):
    records = [
        acquisition(values[None], trajectory=(2 * edge * points[:, ::-1]).astype("f4"))
        for values, points in zip(radial_samples(), POINTS, strict=True)
    ]
    path = write_ismrmrd(
        tmp_path / "a.h5", ismrmrd_header((64, 56, 1), (32, 32, 1), 0, 55, "radial"), records
    )
    if edge == 3000:
        with pytest.raises(nsp.AmbiguousFileError, match="trajectory_units"):
            nsp.read_kspace(path)
    else:
        assert rms(nsp.read_kspace(path).zero_filled - np.abs(SQUARE)) < 0.033


@pytest.mark.parametrize(
    ("encoded", "flag", "message"),
    [
        ((40, 32, 1), 22, "EPI"),
        ((40, 32, 1), 19, "no imaging"),
        ((40, 10**6, 1), 0, "limit"),
        ((4000, 4000, 1), 0, "far more"),
    ],
)
def test_ismrmrd_refusals(tmp_path, encoded, flag, message):
    header = ismrmrd_header(encoded, (40, 32, 1), 16, 31)
    with pytest.raises(ValueError, match=rf"a\.h5.*{message}"):
        nsp.read_kspace(
            write_ismrmrd(tmp_path / "a.h5", header, lines(KSPACE, range(4), flag=flag))
        )


@pytest.mark.parametrize("coils", [slice(None), 0])
def test_fastmri(tmp_path, coils):
    kspace = np.stack([OVERSAMPLED.swapaxes(1, 2) * gain for gain in (1, 2, 3)])[:, coils]
    header = ismrmrd_header((80, 32, 1), (40, 24, 1), 16, 31)
    path = write_fastmri(
        tmp_path / "a.h5", kspace, header, reconstruction_rss=np.zeros((3, 40, 24))
    )
    scan = nsp.read_kspace(path, slices=slice(1, 3))
    expected = np.linalg.norm(to_image(KSPACE[coils]).reshape(-1, 32, 40), axis=0).T[:, 4:28]
    assert_allclose(np.abs(nsp.reconstruct(scan).image), [2 * expected, 3 * expected], atol=1e-4)
    assert scan.spacing == (2, 2)
    mask = np.arange(32) % 2 == 0
    undersampled = nsp.read_kspace(
        write_fastmri(tmp_path / "b.h5", kspace * mask, header, mask=mask)
    )
    assert_array_equal(undersampled.mask, np.broadcast_to(mask, (40, 32)))


def test_twix(tmp_path):
    kspace = np.stack([OVERSAMPLED * gain for gain in (1, 3, 2)])
    scan = nsp.read_kspace(write_twix(tmp_path / "a.dat", kspace, [0, 8, 4]))
    assert (scan.axes, scan.spacing, scan.slice_spacing) == (("slice", "coil", "y", "x"), (2, 2), 4)
    assert_allclose(scan.zero_filled, TRUTH * np.reshape([1, 2, 3], (3, 1, 1)), atol=1e-4)
    pulseq = nsp.read_kspace(write_twix(tmp_path / "b.dat", kspace[:1], [0], sequence="Pulseq"))
    assert_allclose(pulseq.data, OVERSAMPLED, atol=1e-6)
    with pytest.raises(ValueError, match="EPI"):
        nsp.read_kspace(write_twix(tmp_path / "c.dat", kspace, [0, 8, 4], flags=["REFLECT"]))
    (tmp_path / "a.dat").write_bytes((tmp_path / "a.dat").read_bytes()[:-30_000])
    with pytest.raises(ValueError, match="truncated"):
        nsp.read_kspace(tmp_path / "a.dat")


@pytest.mark.parametrize("shape", [(32, 40, 1, 4), (1, 32, 40, 4, 1)])
def test_bart(tmp_path, shape):
    write_cfl(tmp_path / "k.cfl", np.moveaxis(KSPACE, 0, -1).reshape(shape))
    for name in ("k.cfl", "k.hdr", "k"):
        assert_array_equal(nsp.read_kspace(tmp_path / name).data, KSPACE)
    (tmp_path / "k.hdr").write_text("# Dimensions\n32 40 100000 4\n")
    with pytest.raises(ValueError, match="truncated"):
        nsp.read_kspace(tmp_path / "k.cfl")


def test_bart_radial(tmp_path):
    path = write_cfl(tmp_path / "k.cfl", radial_samples().T[None])
    write_cfl(tmp_path / "t.cfl", np.pad(32 * POINTS.T, ((0, 1), (0, 0), (0, 0))))
    with pytest.raises(ValueError, match="trajectory="):
        nsp.read_kspace(path)
    assert rms(nsp.read_kspace(path, trajectory="t.cfl").zero_filled - np.abs(SQUARE)) < 0.033


def save_hdf5(path, variables):
    with h5py.File(path, "w") as file:
        file.update(variables)


SAVERS = {
    "a.npz": lambda path, variables: np.savez_compressed(path, **variables),
    "a.h5": save_hdf5,
    "v5.mat": savemat,
    "struct.mat": lambda path, variables: savemat(path, {"scan": variables}),
    "v73.mat": lambda path, variables: hdf5storage.savemat(
        str(path), variables, store_python_metadata=False
    ),
}


@pytest.mark.parametrize("name", SAVERS)
def test_files_of_variables(tmp_path, name):
    mask = nsp.sampling_mask((32, 40), acceleration=2)
    SAVERS[name](
        tmp_path / name, {"raw": np.moveaxis(KSPACE, 0, -1), "mask": mask.astype("u1"), "TE": 2.5}
    )
    scan = nsp.read_kspace(tmp_path / name)
    assert scan.axes == ("coil", "y", "x")
    assert_array_equal(scan.data, KSPACE * mask)
    assert scan._repr_png_().startswith(b"\x89PNG")


def test_a_matlab_trajectory(tmp_path):
    savemat(
        tmp_path / "a.mat",
        {"data": radial_samples().T, "k": SPOKES.T, "w": np.abs(SPOKES.T) + 0.002},
    )
    assert (
        rms(nsp.read_kspace(tmp_path / "a.mat", image_shape=(32, 32)).zero_filled - np.abs(SQUARE))
        < 0.08
    )


@pytest.mark.parametrize(
    "stored",
    [
        to_kspace(IMAGE).astype(">c16"),
        np.asfortranarray(to_kspace(IMAGE)[None, ..., None]),
        np.fft.ifftshift(to_kspace(IMAGE)),
        np.fft.fft2(IMAGE, norm="ortho"),
        np.fft.fftshift(np.fft.fft2(IMAGE, norm="ortho")),
    ],
    ids=["big-endian", "extra axes", "corner", "plain fft", "shifted once"],
)
def test_npy_as_people_save_it(tmp_path, stored):
    np.save(tmp_path / "a.npy", stored)
    assert_allclose(nsp.read_kspace(tmp_path / "a.npy").zero_filled, TRUTH, atol=1e-5)


def test_integer_samples_that_are_zero_count_as_acquired(tmp_path):
    kspace = np.round(to_kspace(IMAGE) * 200 + 3 * complex_normal((32, 40)))
    np.save(tmp_path / "a.npy", kspace * (np.arange(32) % 2 == 0)[:, None])
    assert np.any(kspace[::2] == 0) and nsp.read_kspace(tmp_path / "a.npy").acceleration == 2


@pytest.mark.parametrize(
    ("variables", "keyword", "answer"),
    [
        ({"a": KSPACE * 2, "b": KSPACE}, "variable", "b"),
        ({"a": np.stack([KSPACE] * 3)}, "coil_axis", 1),
        ({"a": IMAGE}, "domain", "image"),
    ],
)
def test_ambiguous_files_list_their_choices(tmp_path, variables, keyword, answer):
    np.savez(tmp_path / "a.npz", **variables)
    with pytest.raises(nsp.AmbiguousFileError, match=rf"a\.npz.*{keyword}={answer!r}") as caught:
        nsp.read_kspace(tmp_path / "a.npz")
    assert caught.value.keyword == keyword and answer in caught.value.choices
    image = nsp.read_kspace(tmp_path / "a.npz", **{keyword: answer}).zero_filled
    assert_allclose(image, np.broadcast_to(TRUTH, image.shape), atol=1e-5)


def test_a_missing_library_names_the_extra(tmp_path, monkeypatch):
    savemat(tmp_path / "a.mat", {"raw": KSPACE})
    monkeypatch.setitem(sys.modules, "pymatreader", None)
    with pytest.raises(ImportError, match="'mri' extra"):
        nsp.read_kspace(tmp_path / "a.mat")


def test_a_matlab_mask_of_one_column_or_of_the_body(tmp_path):
    rows = nsp.sampling_mask((32, 32), "lines", acceleration=2)
    for mask in (rows[:, :1], SQUARE != 0):
        savemat(tmp_path / "a.mat", {"kspace": to_kspace(SQUARE) * rows, "mask": mask})
        assert_array_equal(nsp.read_kspace(tmp_path / "a.mat").mask, rows)
