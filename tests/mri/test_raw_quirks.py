"""Raw files as scanners and people really write them."""

import json

import h5py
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
    write_twix_blocks,
)
from scenes import coil_kspace, coil_maps, complex_normal, phantom, picture, rms

import napari_sparsify as nsp
from napari_sparsify.io.cfl import read_cfl
from napari_sparsify.mri.encoding import TrajectorySampler
from napari_sparsify.mri.fourier import resize, to_image, to_kspace

IMAGE = phantom(32, 40)
KSPACE, WIDE = coil_kspace(IMAGE), to_kspace(resize(IMAGE, (32, 80)))[None]
HEADER = ismrmrd_header((40, 32, 1), (40, 32, 1), 16, 31)
SPOKES = (np.arange(64) / 64 - 0.5) * np.exp(1j * np.pi * np.arange(56)[:, None] / 56)
POINTS = np.stack([SPOKES.real, SPOKES.imag], axis=-1)
SQUARE = phantom(32, 32)


def spokes():
    return (
        TrajectorySampler(POINTS.reshape(-1, 2), (32, 32)).forward(SQUARE[None]).reshape(56, 1, 64)
    )


def line(kspace, row, number=None, counters=(), **fields):
    counters = {"kspace_encode_step_1": row if number is None else number, **dict(counters)}
    return acquisition(kspace[:, row], counters=counters, **{"center_sample": 20, **fields})


@pytest.fixture
def mrd(tmp_path):
    return lambda records, header=HEADER: write_ismrmrd(tmp_path / "a.h5", header, records)


@pytest.fixture
def twix(tmp_path):
    return lambda blocks, *more: write_twix_blocks(tmp_path / "a.dat", blocks, 32, 80, *more)


def plain(flags=(), kspace=WIDE, **fields):
    return [(kspace[:, row], flags, {"Lin": row, **fields}) for row in range(32)]


def twice(header):
    encoding = header[header.index("<encoding>") : header.index("</ismrmrdHeader>")]
    return header.replace(encoding, 2 * encoding)


@pytest.mark.parametrize("flag", ["RETRO_DUMMYSCAN", "SLICE_ACCEL_REFSCAN", "SLICE_ACCEL_PHASCOR"])
def test_twix_lines_that_are_not_the_image(twix, flag):
    scan = nsp.read_kspace(twix(plain([flag], 5 * WIDE[:, ::-1]) + plain()))
    assert_allclose(scan.zero_filled, np.abs(IMAGE), atol=1e-4)


def test_twix_cut_off_samples_and_free_counters(twix):
    spoilt = np.where(np.arange(80) < 2, 9, WIDE)
    scan = nsp.read_kspace(
        twix(plain(kspace=spoilt, Pre=2) + plain(kspace=2 * spoilt, Pre=2, Idb=1))
    )
    assert (
        scan.axes == ("idb", "y", "x") and rms(scan.zero_filled - np.abs([IMAGE, 2 * IMAGE])) < 0.02
    )


def test_bipolar_echoes(twix, mrd):
    scan = nsp.read_kspace(twix(plain() + plain(["REFLECT"], WIDE[..., ::-1], Eco=1)))
    assert_allclose(to_image(scan.data), [IMAGE, IMAGE], atol=1e-4)
    assert "read backwards" in nsp.reconstruct(scan).notes[0]
    assert not nsp.reconstruct(nsp.read_kspace(twix(plain() + plain(Eco=1)))).notes
    second = [line(KSPACE[..., ::-1], row, counters={"contrast": 1}, flag=22) for row in range(32)]
    assert_array_equal(
        nsp.read_kspace(mrd([line(KSPACE, r) for r in range(32)] + second)).data, [KSPACE] * 2
    )


def test_multiband_is_refused(twix, mrd):
    factor = "<multiband><multiband_factor>2</multiband_factor></multiband>"
    factor = f"<parallelImaging>{factor}</parallelImaging>"
    for path in (
        twix(plain(), "gre", {"sSliceAcceleration.lMultiBandFactor": 2}),
        mrd([line(KSPACE, 3)], ismrmrd_header((40, 32, 1), (40, 32, 1), 16, 31, extra=factor)),
    ):
        with pytest.raises(ValueError, match="multiband"):
            nsp.read_kspace(path)


def with_protocol(vendor="", **values):
    entries = "".join(f"<{k}>{v}</{k}>" for k, own in values.items() for v in own)
    system = f"<systemVendor>{vendor}</systemVendor>"
    more = f"<acquisitionSystemInformation>{system}</acquisitionSystemInformation>"
    more += f"<sequenceParameters>{entries}</sequenceParameters>"
    return HEADER.replace("</ismrmrdHeader>", f"{more}</ismrmrdHeader>")


def test_a_siemens_scan_lies_alike_in_both_formats(twix, mrd):
    directions = {"read_dir": (-1, 0, 0), "phase_dir": (0, 1, 0), "slice_dir": (0, 0, 1)}
    records = [line(KSPACE, row, **directions) for row in range(32)]
    raw = nsp.read_kspace(twix(plain(Quaternion=(0.5**0.5, 0, 0, 0.5**0.5))))
    converted, other = (nsp.read_kspace(mrd(records, with_protocol(v))) for v in ("SIEMENS", "GE"))
    assert_allclose(converted.affine[:, :2], raw.affine[:, :2], atol=1e-4)
    assert_allclose(other.affine[:, :2], -raw.affine[:, :2], atol=1e-4)


def test_echo_and_frame_times_reach_the_result_its_plot_and_a_sidecar(twix, tmp_path):
    blocks = [
        block
        for frame, echo in np.ndindex(2, 3)
        for block in plain(Eco=echo, Rep=frame, TimeStamp=9000 + 600 * frame)
    ]
    protocol = {f"alTE[{n}]": own for n, own in enumerate((5000, 12000, 30000, 40000))}
    scan = nsp.read_kspace(twix(blocks, "gre", protocol | {"lContrasts": 3, "alTR[0]": 45000}))
    assert scan.kspace_axes["echo"].positions == (5, 12, 30)
    result = nsp.reconstruct(scan)
    assert (result.axes["echo"].unit, result.axes["repetition"].step) == ("ms", 1.5)
    assert result.plot((1, 2)).axes[1].get_title().endswith("repetition at 1.5 s, echo at 30 ms")
    result.save(tmp_path / "a.nii")
    assert json.loads((tmp_path / "a.json").read_text()) == {
        "RepetitionTimeExcitation": 0.045,
        "EchoTime": [0.005, 0.012, 0.03],
        "VolumeTiming": [0, 1.5],
    }
    assert nibabel.load(tmp_path / "a.nii").shape == (40, 32, 1, 2, 3)
    assert nsp.read_image(tmp_path / "a.nii").axes["echo"].positions == (5, 12, 30)


@pytest.mark.parametrize(
    ("vendor", "tr", "step"), [("Siemens", 7, 0.8), ("", 10, 0.32), ("", 7, None)]
)
def test_ismrmrd_times_are_only_taken_in_a_known_unit(mrd, vendor, tr, step):
    records = [
        line(
            KSPACE,
            row,
            counters={"repetition": frame, "set": inversion},
            acquisition_time_stamp=10 * (64 * inversion + 32 * frame + row),
        )
        for inversion, frame, row in np.ndindex(3, 2, 32)
    ]
    scan = nsp.read_kspace(
        mrd(records, with_protocol(vendor, TE=[4], TI=[100, 400, 1600], TR=[tr]))
    )
    axes = nsp.reconstruct(scan).axes
    assert axes["repetition"].step == step and scan.acquisition["EchoTime"] == 0.004
    assert (axes["set"].role, axes["set"].positions) == ("series", (100, 400, 1600))


def test_twix_orientation_agrees_with_twixtools(twix, tmp_path):
    from twixtools.geometry import quat_to_rotmat

    quaternion = tuple(np.array([4, 1, 2, 2]) / 5)
    scan = nsp.read_kspace(twix(plain(Quaternion=quaternion, Sag=3, Cor=4, Tra=5)))
    nsp.reconstruct(scan).save(tmp_path / "a.nii", values="magnitude")
    saved = nibabel.load(tmp_path / "a.nii")
    in_patient = np.diag([-1, -1, 1, 1]) @ saved.affine
    assert_allclose(in_patient @ [20, 16, 0, 1], [3, 4, 5, 1], atol=1e-3)
    assert_allclose(
        in_patient[:3, :3], -quat_to_rotmat(*quaternion)[:, [1, 0, 2]] * (2, 2, 3), atol=1e-4
    )
    assert_allclose(saved.get_fdata()[..., 0].T, np.abs(IMAGE), atol=1e-4)


@pytest.mark.parametrize("counted", [False, True])
def test_pulseq_without_labels(twix, counted):
    def read(readouts, step=4, **options):
        fields = [{"Lin": n * counted, "TimeStamp": int(n * step)} for n in range(len(readouts))]
        blocks = [(values, [], own) for values, own in zip(readouts, fields, strict=True)]
        return nsp.read_kspace(twix(blocks, "pulseq"), **options)

    rows = (WIDE + 1e-3 * complex_normal(WIDE.shape)).swapaxes(0, 1)
    assert_allclose(read(rows).data, rows[:, 0], atol=1e-6)
    echoes = [row * factor for row in rows for factor in (1, 0.7j, -0.5)]
    segments = rows[np.arange(30).reshape(3, 10).T.ravel() + 1]
    centric = rows[np.argsort(np.abs(np.arange(32) - 16.1))]
    for readouts in (echoes, spokes(), segments, centric):
        with pytest.raises(nsp.AmbiguousFileError, match=r"trajectory=.*echoes="):
            read(readouts)
    assert_allclose(read(echoes, echoes=3).data[1], 0.7j * rows[:, 0], atol=1e-6)
    assert (
        rms(read(spokes(), trajectory=POINTS, image_shape=(32, 32)).zero_filled - np.abs(SQUARE))
        < 0.033
    )
    with pytest.raises(ValueError, match="EPI"):
        read(rows, 0.3)


def test_ismrmrd_later_encodings_are_asked_about(mrd):
    records = [line((1 + n) * KSPACE, r, encoding_space_ref=n) for n in (0, 1) for r in range(32)]
    path = mrd(records, twice(HEADER))
    with pytest.raises(nsp.AmbiguousFileError, match="encoding=0 or encoding=1"):
        nsp.read_kspace(path)
    assert_array_equal(nsp.read_kspace(path, encoding=1).data, 2 * KSPACE)


@pytest.mark.parametrize(("first", "encoding"), [(0, 0), (8, 1)])
def test_ismrmrd_separate_references_anywhere(mrd, first, encoding):
    mode = "<parallelImaging><calibrationMode>separate</calibrationMode></parallelImaging>"
    records = [
        line(7j * KSPACE, 8 + n, first + n, flag=20, encoding_space_ref=encoding) for n in range(16)
    ]
    records += [line(KSPACE, row) for row in range(0, 32, 2)]
    header = twice(ismrmrd_header((40, 32, 1), (40, 32, 1), 16, 31, extra=mode))
    assert rms(nsp.reconstruct(nsp.read_kspace(mrd(records, header))).rss - np.abs(IMAGE)) < 0.002


def test_ismrmrd_samples_past_the_grid_are_kept(mrd):
    records = [line(KSPACE[..., 10:], row, center_sample=10) for row in range(32)]
    scan = nsp.read_kspace(mrd(records, ismrmrd_header((30, 28, 1), (30, 28, 1), 16, 31)))
    assert_array_equal(scan.data, KSPACE * (np.arange(40) >= 10))
    assert scan.spacing == (56 / 32, 60 / 40)


def test_a_lower_phase_resolution_is_fully_sampled(mrd):
    assert nsp.read_kspace(mrd([line(KSPACE, row) for row in range(4, 28)])).fully_sampled


def test_an_interpolating_recon_space_keeps_the_true_size(mrd):
    header = ismrmrd_header((32, 32, 1), (32, 32, 1), 0, 55, "radial")
    start = header.index("<reconSpace>")
    header = header[:start] + header[start:].replace(">32<", ">64<", 2)
    records = [
        acquisition(v, trajectory=p[:, ::-1].astype("f4"))
        for v, p in zip(spokes(), POINTS, strict=True)
    ]
    scan = nsp.read_kspace(mrd(records, header))
    assert scan.spacing == (2, 2) and rms(scan.zero_filled - np.abs(SQUARE)) < 0.033


def test_an_ismrmrd_stack_of_stars(mrd):
    profile = to_kspace(np.array([1.0, 2, 3, 4]), (0,))
    records = [
        acquisition(
            values * own,
            trajectory=points[:, ::-1].astype("f4"),
            counters={"kspace_encode_step_2": z},
        )
        for values, points in zip(spokes(), POINTS, strict=True)
        for z, own in enumerate(profile)
    ]
    scan = nsp.read_kspace(mrd(records, ismrmrd_header((32, 32, 4), (32, 32, 4), 0, 55, "radial")))
    assert scan.image_axes == ("slice", "y", "x") and scan.slice_spacing == 2
    assert rms(scan.zero_filled / np.reshape([1, 2, 3, 4], (4, 1, 1)) - np.abs(SQUARE)) < 0.033


def test_fastmri_odd_crops_spacing_and_phase_lines(tmp_path):
    images = np.stack([phantom(64, 28)] * 4)
    own = np.abs(images[:, 18:45, :27])
    header = ismrmrd_header((64, 28, 1), (32, 28, 1), 14, 27)
    path = write_fastmri(tmp_path / "a.h5", to_kspace(images), header, reconstruction_rss=own)
    scan = nsp.read_kspace(path, slices=slice(0, 4, 2))
    assert_allclose(scan.zero_filled, own[::2], atol=1e-4)
    assert scan.slice_spacing == 4
    mask = scan.undersample(nsp.sampling_mask(scan.mask_shape, "lines", acceleration=2)).mask
    assert mask.any(axis=1).all() and mask.any(axis=0).sum() == 14


@pytest.mark.parametrize(
    "shape", [(32, 40, 1, 4), (1, 32, 40, 4, 1, 1, 1), (32, 40, 1, 4, *[1] * 8)]
)
def test_bart_s_dimensions_are_kept(tmp_path, shape):
    kspace = np.moveaxis(KSPACE, 0, -1).reshape(shape)
    kspace = np.concatenate([kspace] * 2, axis=-1) if len(shape) > 4 else kspace
    scan = nsp.read_kspace(write_cfl(tmp_path / "k.cfl", kspace))
    write_cfl(tmp_path / "maps.cfl", np.moveaxis(coil_maps((32, 40)), 0, -1).reshape(shape))
    nsp.reconstruct(scan, maps=tmp_path / "maps.cfl").save(tmp_path / "image.cfl")
    saved = read_cfl(tmp_path / "image.cfl")
    assert saved.shape[: len(shape)] == (*shape[:3], 1, *kspace.shape[4:])
    assert_allclose(saved.reshape(32, 40, -1)[..., 0], IMAGE, atol=1e-4)
    mask = nsp.sampling_mask(scan.mask_shape, "lines", acceleration=2)
    assert mask.any(axis=1).all() == (shape[0] > 1)


def test_a_scanner_s_readout_is_bart_s_first_dimension(mrd, tmp_path):
    result = nsp.reconstruct(nsp.read_kspace(mrd([line(KSPACE, row) for row in range(32)])))
    result.save(tmp_path / "a.cfl")
    assert_array_equal(read_cfl(tmp_path / "a.cfl").squeeze(), result.image.T)
    reopened = nsp.read_kspace(tmp_path / "a.cfl", domain="image")
    assert_allclose(reopened.zero_filled, np.abs(result.image), atol=1e-5)


def test_a_relative_trajectory_path(tmp_path, monkeypatch):
    (tmp_path / "data").mkdir()
    write_cfl(tmp_path / "data/k.cfl", spokes().T.swapaxes(0, 1))
    write_cfl(tmp_path / "data/t.cfl", np.pad(32 * POINTS.T, ((0, 1), (0, 0), (0, 0))))
    monkeypatch.chdir(tmp_path)
    assert nsp.read_kspace("data/k.cfl", trajectory="data/t.cfl").matrix == (32, 32)


@pytest.mark.parametrize("step", [1, 40])
def test_single_coil_slices_are_not_taken_for_coils(tmp_path, step):
    slices = np.stack(
        [picture(400)[n * step : n * step + 32, :40] * (IMAGE != 0) for n in range(8)]
    )
    np.save(tmp_path / "a.npy", to_kspace(slices))
    with pytest.raises(nsp.AmbiguousFileError, match="coil_axis=None"):
        nsp.read_kspace(tmp_path / "a.npy")


def test_a_ragged_mask_of_the_body_discards_nothing(tmp_path):
    np.savez(tmp_path / "a.npz", kspace=to_kspace(picture()), mask=picture() % 64 > 25)
    assert nsp.read_kspace(tmp_path / "a.npz").fully_sampled


def test_a_body_in_the_corners_stays_there_if_the_centre_is_given(tmp_path):
    np.save(tmp_path / "a.npy", kspace := to_kspace(np.fft.fftshift(IMAGE)))
    assert_array_equal(nsp.read_kspace(tmp_path / "a.npy", centre="middle").data, kspace)


def test_hdf5_with_a_mask_is_not_taken_for_fastmri(tmp_path):
    mask = np.arange(40) % 3 > 0
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file["kspace"], file["mask"] = KSPACE * mask, mask
    scan = nsp.read_kspace(tmp_path / "a.h5", coil_axis=0)
    assert scan.axes == ("coil", "y", "x")
    assert_allclose(scan.data, KSPACE * mask)


@pytest.mark.parametrize("order", [(0, 1), (1, 0)])
def test_weights_may_lie_as_the_trajectory_or_as_the_data(tmp_path, order):
    weights = np.abs(SPOKES) + 0.01
    np.savez(tmp_path / "a.npz", kspace=spokes()[:, 0].T, traj=POINTS, dcf=weights.transpose(order))
    assert_allclose(nsp.read_kspace(tmp_path / "a.npz").density, weights)


def test_axes_name_an_array_with_a_trajectory(tmp_path):
    np.savez(tmp_path / "a.npz", kspace=spokes().repeat(3, 1).swapaxes(0, 1), traj=POINTS)
    scan = nsp.read_kspace(tmp_path / "a.npz", axes=("slice", "shot", "sample"), slices=[0, 2])
    assert (scan.axes, scan.data.shape) == (("slice", "shot", "sample"), (2, 56, 64))
    for axes, cause in ((("coil", "y", "x"), "once"), (("shot", "coil", "sample"), "not match")):
        with pytest.raises(ValueError, match=cause):
            nsp.read_kspace(tmp_path / "a.npz", axes=axes)


def test_slices_of_an_ismrmrd_stack_of_stars_stay_in_place(tmp_path):
    directions = {"read_dir": (1, 0, 0), "phase_dir": (0, 1, 0), "slice_dir": (0, 0, 1)}
    readouts = [
        acquisition(
            (1 + z) * values,
            trajectory=POINTS[shot].astype("f4"),
            counters={"kspace_encode_step_1": shot, "kspace_encode_step_2": z},
            **directions,
        )
        for z in range(4)
        for shot, values in enumerate(spokes())
    ]
    write_ismrmrd(
        tmp_path / "a.h5", ismrmrd_header((64, 56, 4), (32, 32, 4), 0, 55, "radial"), readouts
    )
    whole, part = (nsp.read_kspace(tmp_path / "a.h5", slices=own) for own in (None, [1, 3]))
    assert_array_equal(part.data, whole.data[1::2])
    assert_allclose(part.affine @ [5, 6, 1, 1], whole.affine @ [5, 6, 3, 1])


def test_a_simulated_scan_has_the_voxels_of_its_image():
    image = nsp.denoise(np.abs([IMAGE] * 3), axis_names="ZYX", spacing=(900, 500, 250), sigma=0.1)
    scan = nsp.Scan.from_image(image)
    assert (scan.slice_spacing, *scan.spacing) == (0.9, 0.5, 0.25)


@pytest.mark.parametrize(
    ("counter", "second", "key"),
    [("repetition", 1, "VolumeTiming"), ("set", 1, None), ("set", 0.4, "InversionTime")],
)
def test_inversion_times_left_in_a_siemens_protocol_label_only_inversions(
    mrd, counter, second, key
):
    records = [
        line(
            KSPACE * second**n,
            row,
            counters={counter: n},
            acquisition_time_stamp=40 * (32 * n + row),
        )
        for n, row in np.ndindex(2, 32)
    ]
    scan = nsp.read_kspace(mrd(records, with_protocol("Siemens", TI=[300, 1000])))
    assert list(scan.acquisition) == ([key] if key else [])
