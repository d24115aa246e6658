"""DICOM's timing, parts, values and tables."""

import json
import pickle
import struct
import subprocess

import dcm2niix
import nibabel
import numpy as np
import pydicom
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from vendor_files import counts, write_mr

import napari_sparsify as nsp
from napari_sparsify.io.formats import write_image

MOVIE = counts(5, 3, 12, 16)


def write_movie(folder, fields, movie=MOVIE):
    for number, (t, z) in enumerate(np.ndindex(movie.shape[:2])):
        write_mr(folder, number, movie[t, z], z, **{"AcquisitionNumber": t + 1, **fields(t)})


def item(**fields):
    own = pydicom.Dataset()
    own.update(fields)
    return own


@pytest.mark.parametrize(
    ("fields", "step"),
    [
        (lambda t: {"RepetitionTime": 2000}, 2000),
        (lambda t: {"RepetitionTime": 3, "TriggerTime": 40 * t}, 40),
        (lambda t: {"RepetitionTime": 4.5, "AcquisitionTime": f"1000{10 * t:02}"}, 10_000),
        (
            lambda t: {
                "RepetitionTime": 5,
                "AcquisitionTime": f"1000{10 * t:02}",
                "Manufacturer": "GE",
            },
            10_000,
        ),
    ],
)
def test_the_time_step_is_that_between_volumes(tmp_path, fields, step):
    write_movie(tmp_path / "in", lambda t: {"MRAcquisitionType": "3D", **fields(t)})
    image = nsp.read_image(tmp_path / "in")
    assert_array_equal(image, MOVIE)
    assert image.axes[0].step == step
    write_image(tmp_path / "a.nii", image)
    header = nibabel.load(tmp_path / "a.nii").header
    assert (header["pixdim"][4], header.get_xyzt_units()[1]) == (pytest.approx(step / 1000), "sec")


def test_an_enhanced_cine_s_frames_are_time(tmp_path):
    frames = [
        item(
            PlanePositionSequence=[item(ImagePositionPatient=[0, 0, 0])],
            CardiacSynchronizationSequence=[item(NominalCardiacTriggerDelayTime=40.0 * n)],
        )
        for n in range(5)
    ]
    write_mr(tmp_path, 0, MOVIE[:, 0], 0, PerFrameFunctionalGroupsSequence=frames)
    image = nsp.read_image(tmp_path)
    assert_array_equal(image, MOVIE[:, 0])
    assert (image.axes[0].role, image.axes[0].step) == ("series", 40)


def test_ge_s_parts_are_scenes_and_only_one_is_a_magnitude(tmp_path):
    def part(t):
        private = (0x43, "GEMS_PARM_01", 0x2F, "SS", (0, 2, 3)[t])
        return {
            "private": private,
            "Manufacturer": "GE",
            "ImageType": ["ORIGINAL", "PRIMARY", "OTHER"],
        }

    write_movie(tmp_path, part, MOVIE[:3])
    images = [nsp.read_image(tmp_path, scene=name) for name in ("1", "1 real", "1 imaginary")]
    assert_array_equal(images, MOVIE[:3])
    assert [own.magnitude for own in images] == [True, False, False]


def test_echoes_over_time_keep_time_as_time(tmp_path):
    def fields(n):
        return {"RepetitionTime": 2000, "EchoTime": 10 + 5 * (n % 2), "EchoNumbers": 1 + n % 2}

    write_movie(tmp_path / "in", fields, movie := counts(6, 3, 12, 16))
    image = nsp.read_image(tmp_path / "in")
    assert_array_equal(image, [movie[::2], movie[1::2]])
    write_image(tmp_path / "a.nii", image)
    assert nibabel.load(tmp_path / "a.nii").shape == (16, 12, 3, 3, 2)
    assert json.loads((tmp_path / "a.json").read_text())["EchoTime"] == [0.01, 0.015]


def test_a_dose_is_scaled(tmp_path):
    write_mr(tmp_path, 0, MOVIE[0], 0, GridFrameOffsetVector=[0, 5, 10], DoseGridScaling=0.5)
    assert_array_equal(nsp.read_image(tmp_path), MOVIE[0] / 2)


def test_deflated_files_and_those_without_pixels(tmp_path):
    write_movie(tmp_path, lambda t: {}, MOVIE[:1])
    file = pydicom.dcmread(tmp_path / "0001.dcm")
    file.file_meta.TransferSyntaxUID = pydicom.uid.DeflatedExplicitVRLittleEndian
    file.save_as(tmp_path / "0001.dcm")
    file = pydicom.dcmread(tmp_path / "0000.dcm")
    del file.PixelData
    file.save_as(tmp_path / "XX_0004")
    image = nsp.read_image(tmp_path, lazy=True)
    assert_array_equal(image, MOVIE[0])
    assert_array_equal(pickle.loads(pickle.dumps(image.data)), MOVIE[0])


def test_a_last_slice_that_was_cut_short_is_not_dropped(tmp_path):
    write_movie(tmp_path, lambda t: {}, MOVIE[:1])
    (tmp_path / "0002.dcm").write_bytes((tmp_path / "0002.dcm").read_bytes()[:-100])
    with pytest.raises(ValueError, match="missing, damaged"):
        nsp.read_image(tmp_path)


def in_the_world(path):
    """The voxels from left to right and so on, their affine, and the diffusion directions."""
    volume, directions = nibabel.load(path), np.loadtxt(path.with_suffix(".bvec"))
    turn = volume.affine[:3, :3] / volume.header.get_zooms()[:3]
    directions[0] *= -np.sign(np.linalg.det(turn))
    canonical = nibabel.as_closest_canonical(volume)
    way = json.loads(path.with_suffix(".json").read_text())["PhaseEncodingDirection"]
    encoding = turn[:, "ijk".index(way[0])] * (-1 if "-" in way else 1)
    return canonical.get_fdata(), canonical.affine, turn @ directions, encoding


@pytest.mark.parametrize("orientation", [[1, 0, 0, 0, 1, 0], [0.8, 0.6, 0, -0.6, 0.8, 0]])
def test_diffusion_agrees_with_dcm2niix(tmp_path, orientation):
    directions = np.array([[0, 0, 0], [0.6, 0.8, 0], [0, 0.6, 0.8], [0.8, 0, 0.6], [0.6, -0.8, 0]])

    def fields(t):
        return {
            "Manufacturer": "SIEMENS",
            "ImageOrientationPatient": orientation,
            "InPlanePhaseEncodingDirection": "COL",
            "private": (0x21, "SIEMENS MR SDI 02", 0x1C, "IS", 1),
            "SoftwareVersions": "syngo MR XA30",
            "DiffusionBValue": 1000.0 * bool(t),
            "DiffusionGradientOrientation": directions[t].tolist(),
        }

    write_movie(tmp_path / "in", fields)
    subprocess.run([dcm2niix.bin, "-f", "theirs", "-o", tmp_path, tmp_path / "in"], check=True)
    write_image(tmp_path / "ours.nii", nsp.read_image(tmp_path / "in"))
    ours, theirs = (in_the_world(tmp_path / f"{name}.nii") for name in ("ours", "theirs"))
    for own, other in zip(ours, theirs, strict=True):
        assert_allclose(own, other, atol=1e-4)
    assert_allclose(np.abs(np.sum(ours[2].T * directions * [-1, -1, 1], axis=1))[1:], 1, atol=1e-4)
    assert (tmp_path / "ours.bval").read_text() == (tmp_path / "theirs.bval").read_text()


@pytest.mark.parametrize(
    "number",
    [
        lambda t, z: 3 * t + (0, 2, 1)[z],
        lambda t, z: 3 * t + (2 - z if t % 2 else z),
        lambda t, z: 5 * z + t,
        lambda t, z: z,
        lambda t, z: 3 * (4 - t) + z,
    ],
    ids=["interleaved", "alternating", "slice by slice", "restarting", "backwards"],
)
def test_instance_numbers_do_not_decide_the_order(tmp_path, number):
    for name, (t, z) in enumerate(np.ndindex(5, 3)):
        fields = {"InstanceNumber": number(t, z) + 1, "AcquisitionTime": f"1000{2 * t:02}"}
        write_mr(tmp_path, name, MOVIE[t, z], z, **fields)
    for path in (tmp_path, tmp_path / "*.dcm"):
        assert_array_equal(image := nsp.read_image(path), MOVIE)
        assert image.axes["z"].step == 3 and not image.notes
    for name in (4, 8, 11):
        (tmp_path / f"{name:04}.dcm").unlink()
    with pytest.raises(ValueError, match="missing"):
        nsp.read_image(tmp_path)


def test_a_missing_volume_is_said(tmp_path):
    write_movie(tmp_path, lambda t: {"AcquisitionTime": f"1000{2 * (t + (t > 2)):02}"})
    with pytest.warns(UserWarning, match="not evenly spaced in time"):
        assert nsp.read_image(tmp_path).axes[0].positions == (0, 2000, 4000, 8000, 10_000)


def test_water_and_fat_are_no_time_points(tmp_path):
    write_movie(tmp_path, lambda t: {"ImageType": ["DERIVED", ("FAT", "WATER")[t]]}, MOVIE[:2])
    assert_array_equal([nsp.read_image(tmp_path, scene=n) for n in (0, 1)], MOVIE[:2])


def test_a_gantry_tilt_keeps_the_slices_where_they_are(tmp_path):
    write_movie(
        tmp_path / "in",
        lambda t: {
            "ImageOrientationPatient": [1, 0, 0, 0, 0.8, -0.6],
            "Modality": "CT",
            "GantryDetectorTilt": 36.87,
        },
        MOVIE[:1],
    )
    write_image(tmp_path / "a.nii", nsp.read_image(tmp_path / "in"))
    assert_allclose(nibabel.load(tmp_path / "a.nii").affine @ [0, 0, 2, 1], [0, 0, 6, 1], atol=1e-3)


@pytest.mark.parametrize("dtype", ["u1", "u2"])
def test_colours(tmp_path, dtype):
    write_mr(tmp_path, 0, MOVIE[0, 0], 0)
    file, values = pydicom.dcmread(tmp_path / "0000.dcm"), counts(4, 12, 16, 3, dtype=dtype)
    file.set_pixel_data(values, "RGB", 8 * values.itemsize)
    file.save_as(tmp_path / "0000.dcm")
    assert_array_equal(image := nsp.read_image(tmp_path), values)
    assert image.axes.colour


def test_a_video_that_nothing_decodes_does_not_block_the_image_beside_it(tmp_path):
    write_mr(tmp_path, 0, MOVIE[0, 0], 0)
    video = pydicom.dcmread(tmp_path / "0000.dcm")
    video.set_pixel_data(counts(4, 12, 16, 3, dtype="u1"), "RGB", 8)
    video.SeriesInstanceUID, video.SeriesNumber = pydicom.uid.generate_uid(), 2
    video.file_meta.TransferSyntaxUID = pydicom.uid.MPEG4HP41
    video.PixelData = pydicom.encaps.encapsulate([bytes(64)])
    video["PixelData"].is_undefined_length = True
    video.save_as(tmp_path / "video.dcm")
    assert_array_equal(nsp.read_image(tmp_path, scene=0), MOVIE[0, 0])
    with pytest.raises(ValueError, match="Cannot read '2'"):
        nsp.read_image(tmp_path, scene=1)


@pytest.mark.parametrize("maker", ["Philips", "Other"])
def test_a_stray_acquisition_number_moves_no_image(tmp_path, maker):
    for name, (z, t) in enumerate(np.ndindex(3, 5)):
        fields = {"AcquisitionNumber": 19 if (z, t) == (1, 3) else 23, "AcquisitionTime": "134334"}
        private = (0x2005, "Philips MR Imaging DD 005", 0x13, "IS", t + 1)
        write_mr(tmp_path, name, MOVIE[t, z], z, private, Manufacturer=maker, **fields)
    assert_array_equal(nsp.read_image(tmp_path), MOVIE)


def mosaic_of(count):
    """The fields of a Siemens file with so many slices side by side, which its CSA header gives."""
    tag = struct.pack("<64si4siii", b"NumberOfImagesInMosaic", 1, b"US", 3, 1, 77)
    value = struct.pack("<iiii4s", 2, 2, 77, 2, str(count).encode())
    header = b"SV10" + bytes([4, 3, 2, 1]) + struct.pack("<ii", 1, 77) + tag + value
    return {
        "private": (0x29, "SIEMENS CSA HEADER", 0x10, "OB", header),
        "Manufacturer": "SIEMENS",
        "ImageType": ["ORIGINAL", "PRIMARY", "M", "MOSAIC"],
    }


@pytest.mark.parametrize(
    ("frames", "more"), [(2, mosaic_of(4)), (5, mosaic_of(4)), (5, {"ScanningSequence": "EP"})]
)
def test_the_reference_scans_of_a_multiband_run_take_no_frame_time(tmp_path, frames, more):
    def fields(t):
        stamp = f"1400{20 + 3 * t - 9 * (t == 0):02}"
        return {"RepetitionTime": 3000, "AcquisitionTime": stamp, **more}

    write_movie(tmp_path, fields, counts(frames, 1, 32, 32))
    image = nsp.read_image(tmp_path)
    assert (image.axes[0].step, image.axes[0].positions, image.notes) == (3000, (), ())


@pytest.mark.filterwarnings("ignore:Invalid value for VR")
def test_struck_out_dates_midnight_and_a_folder_that_is_not_ascii(tmp_path):
    stamps = ["235956", "235958", "000000", "000002", "000004"]
    folder = tmp_path / "Gehirn ü 脳"
    write_movie(folder, lambda t: {"AcquisitionDate": "***", "AcquisitionTime": stamps[t]})
    assert_array_equal(image := nsp.read_image(folder), MOVIE)
    assert image.axes[0].step == 2000


def test_a_series_over_several_days_keeps_its_order_and_a_pause_its_length(tmp_path):
    def days(t):
        return {"AcquisitionDate": f"2024010{t + 1}", "AcquisitionTime": f"{20 - 4 * t:02}0000"}

    write_movie(tmp_path / "days", days)
    assert_array_equal(image := nsp.read_image(tmp_path / "days"), MOVIE)
    assert image.axes[0].step == 20 * 3600_000
    stamps = ["100000", "100500", "100502", "100504", "100506"]
    write_movie(tmp_path / "a", lambda t: {"RepetitionTime": 2000, "AcquisitionTime": stamps[t]})
    with pytest.warns(UserWarning, match="not evenly spaced"):
        assert nsp.read_image(tmp_path / "a").axes[0].positions[1] == 300_000
