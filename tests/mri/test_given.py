"""A plain array's calibration scan, noise scan and times."""

import json

import numpy as np
import pytest
import scipy.io
from scenes import coil_kspace, complex_normal, phantom, rms

import napari_sparsify as nsp

BODY = phantom(48, 48)
KSPACE, ROWS = coil_kspace(BODY, 6), np.arange(48)[:, None]
ECHOES = coil_kspace(BODY * np.exp(-np.arange(3) / 3)[:, None, None], 6)


@pytest.mark.parametrize("coil_axis", [0, -1])
def test_a_small_calibration_scan_gives_the_maps(coil_axis):
    kspace, centre = (np.moveaxis(own, 0, coil_axis) for own in (KSPACE, KSPACE[:, 14:34, 8:40]))
    options = {"coil_axis": coil_axis, "calibration_scan": 7 * centre, "method": "sense"}
    result = nsp.reconstruct(kspace, ROWS % 2 == 0, **options)
    assert rms(np.abs(result.image) - np.abs(BODY)) < 0.0025


def test_a_noise_scan_prewhitens_the_coils(tmp_path):
    mixing = 0.01 * np.eye(6) + 0.1 * np.outer(complex_normal((6,)), np.eye(6)[0])
    kspace = KSPACE + np.tensordot(mixing, complex_normal(KSPACE.shape, 1), 1)
    np.save(tmp_path / "noise.npy", (mixing @ complex_normal((6, 500), 2)).T)
    plain, told = (
        rms(np.abs(nsp.reconstruct(kspace, coil_axis=0, noise_scan=own).image) - np.abs(BODY))
        for own in (None, tmp_path / "noise.npy")
    )
    assert told < 0.1 * plain


def test_times_name_their_axis_and_reach_the_table_and_the_sidecar(tmp_path):
    result = nsp.reconstruct(ECHOES, coil_axis=1, echo_times=[2, 5, 11])
    assert result.axes["echo"].positions == (2, 5, 11)
    assert list(result.measure(BODY != 0).time) == [2, 5, 11]
    result.save(tmp_path / "a.nii")
    assert json.loads((tmp_path / "a.json").read_text()) == {"EchoTime": [0.002, 0.005, 0.011]}
    both = np.stack([ECHOES] * 3)
    names = ("echo", "phase", "coil", "y", "x")
    axes = nsp.reconstruct(both, axis_names=names, frame_times=0.04, echo_times=(1, 2, 3)).axes
    assert [(axis.step, axis.unit) for axis in axes.items[:2]] == [(1, "ms"), (0.04, "s")]


@pytest.mark.parametrize("times", [[0.002, 0.004, 0.006], [2, 4, 6]])
def test_a_mat_file_s_echo_times_are_read_in_either_unit(tmp_path, times):
    scipy.io.savemat(tmp_path / "a.mat", {"data": {"kspace": ECHOES[:, 0].T, "TE": times}})
    scan = nsp.read_kspace(tmp_path / "a.mat")
    assert scan.axes == ("echo", "y", "x") and scan.image_geometry["echo"].step == 2
    assert "echo times were taken to be in" in scan.notes[0]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"echo_times": [1, 2]}, "fit none of the series"),
        ({"echo_times": "long"}, "must be numbers"),
        ({"frame_times": -1}, "not negative"),
        ({"noise_scan": np.ones((5, 100), complex)}, "one axis of 6 coils"),
        ({"noise_scan": np.ones((6, 100))}, "must be complex"),
        ({"calibration_scan": KSPACE[:4]}, "with 6 coils"),
        ({"calibration_scan": np.fft.fftshift(KSPACE, (1, 2))}, "centre at the edge"),
        ({"calibration_scan": KSPACE[0]}, "It needs the axes"),
    ],
)
def test_what_does_not_fit_is_named(options, message):
    with pytest.raises(ValueError, match=message):
        nsp.reconstruct(ECHOES, coil_axis=1, **options)


@pytest.mark.parametrize("kind", ["cfl", "npy", "scan"])
def test_a_calibration_scan_keeps_its_own_layout(tmp_path, kind):
    centre = KSPACE[:, 14:34, 8:40]
    given = tmp_path / f"a.{kind}"
    if kind == "cfl":
        (tmp_path / "a.hdr").write_text("# Dimensions\n20 32 1 6\n")
        centre.astype(np.complex64).transpose(0, 2, 1).tofile(given)
    elif kind == "npy":
        np.save(given, np.moveaxis(centre, 0, -1))
    else:
        given = nsp.Scan.from_array(centre.transpose(2, 1, 0), axes=("x", "y", "coil"))
    result = nsp.reconstruct(
        np.moveaxis(KSPACE, 0, 1),
        ROWS % 2 == 0,
        coil_axis=1,
        calibration_scan=given,
        method="sense",
    )
    assert rms(np.abs(result.image) - np.abs(BODY)) < 0.0025 and not result.failed


def test_sense_notices_a_calibration_scan_that_does_not_fit():
    shuffled, turned = (
        nsp.reconstruct(KSPACE, ROWS % 2 == 0, coil_axis=0, calibration_scan=own, method="sense")
        for own in (KSPACE[[1, 4, 0, 5, 2, 3]], KSPACE.swapaxes(1, 2))
    )
    assert "coil maps" in shuffled.notes[0] and turned.failed


def test_each_kind_of_times_gets_an_axis_of_its_own():
    kspace = np.broadcast_to(KSPACE[0], (3, 4, 48, 48))
    axes = nsp.reconstruct(kspace, frame_times=0.5, echo_times=[1, 2, 3, 4]).axes
    assert [(axis.name, axis.step) for axis in axes.items[:2]] == [("frame", 0.5), ("echo", 1)]
    times = {"echo_times": [1, 2, 3], "inversion_times": [100, 200, 300]}
    axes = nsp.reconstruct(kspace[:, :3], axis_names=("ti", "te", "y", "x"), **times).axes
    assert [axis.step for axis in axes.items[:2]] == [100, 1]
    one = nsp.reconstruct(KSPACE[0], inversion_times=[900], echo_times=[5])
    assert one.scan.acquisition == {"EchoTime": 0.005, "InversionTime": 0.9} and not one.notes
    assert "as seconds" in nsp.reconstruct(kspace[0], echo_times=[0.01, 0.02, 0.03, 0.04]).notes[0]


def test_as_many_echo_times_as_coils_leave_a_question(tmp_path):
    scipy.io.savemat(tmp_path / "a.mat", {"kspace": KSPACE.T, "TE": np.arange(1.0, 7)})
    with pytest.raises(ValueError, match="is the coils"):
        nsp.read_kspace(tmp_path / "a.mat")
