"""Ordinary files that are easy to read wrongly."""

from types import SimpleNamespace

import nibabel
import numpy as np
import PIL.Image
import pydicom
import pytest
import tifffile
import xarray
import zarr
from numpy.testing import assert_allclose, assert_array_equal
from vendor_files import counts, lif_image, write_dicom, write_lif

import napari_sparsify as nsp
from napari_sparsify.io import nd2
from napari_sparsify.io.formats import write_image


@pytest.mark.parametrize("shape", [(20, 1, 24), (1, 20, 24), (20, 24, 1), (20, 1, 24, 3)])
def test_a_lone_nifti_slice_stays_in_place(tmp_path, shape):
    affine = np.array([[-2, 0, 0, 90], [0, 1.5, 0, -100], [0, 0, 3, -70], [0, 0, 0, 1]])
    nibabel.Nifti1Image(counts(*shape), affine).to_filename(tmp_path / "a.nii")
    result = nsp.denoise(nsp.read_image(tmp_path / "a.nii"), method="dct", workers=1)
    result.save(tmp_path / "b.nii")
    saved = nibabel.load(tmp_path / "b.nii")
    assert saved.shape == shape
    assert_allclose(saved.affine, affine)
    assert_array_equal(np.squeeze(saved.dataobj), result.image.T)
    assert_array_equal(nsp.read_image(tmp_path / "b.nii"), result.image)


@pytest.mark.parametrize(("dpi", "step"), [(150, None), (300, None), (254, 100), (127_000, 0.2)])
def test_a_printer_s_resolution_is_no_pixel_size(tmp_path, dpi, step):
    PIL.Image.fromarray(counts(9, 9)).save(tmp_path / "a.tif", dpi=(dpi, dpi))
    assert nsp.read_image(tmp_path / "a.tif").axes["x"].step == pytest.approx(step)


def test_a_resolution_in_micrometres(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", counts(9, 9), resolution=(5, 5), resolutionunit=5)
    axis = nsp.read_image(tmp_path / "a.tif").axes["x"]
    assert (axis.step, axis.unit) == (0.2, "µm")


@pytest.mark.parametrize(("offset", "slope", "dtype"), [(-32768, 1, "i2"), (-10, 0.5, "f4")])
def test_imagej_s_calibrated_values(tmp_path, offset, slope, dtype):
    stored, metadata = counts(9, 9) + 32700, {"cf": 0, "c0": float(offset), "c1": float(slope)}
    tifffile.imwrite(tmp_path / "a.tif", stored, imagej=True, metadata=metadata)
    image = nsp.read_image(tmp_path / "a.tif")
    assert image.dtype == dtype
    assert_array_equal(image, stored * float(slope) + offset)


def test_xarray_s_coordinates_are_steps_and_no_scenes(tmp_path):
    places = {"z": ("z", 2.0 * np.arange(5), {"units": "um"}), "x": 0.5 * np.arange(9)}
    array = xarray.DataArray(counts(5, 9, 9), places, tuple("zyx"), name="cells")
    array.to_dataset().to_zarr(tmp_path / "a.zarr", consolidated=False)
    image = nsp.read_image(tmp_path / "a.zarr")
    assert_array_equal(image, array)
    assert [(a.step, a.unit) for a in image.axes] == [(2, "µm"), (None, None), (0.5, None)]


def test_a_refused_dicom_series_does_not_block_the_others(tmp_path):
    volume = counts(5, 9, 9)
    for series in (1, 2):
        write_dicom(tmp_path / "study", volume, series)
    (tmp_path / "study" / "IM1_97").unlink()
    assert_array_equal(nsp.read_image(tmp_path / "study", scene=1), volume)
    with pytest.raises(ValueError, match="missing"):
        nsp.read_image(tmp_path / "study", scene=0, lazy=True)
    with pytest.raises(ValueError, match="a folder inside it"):
        nsp.read_image(tmp_path)


def test_a_dicom_orientation_s_last_digits_do_not_split_a_series(tmp_path):
    volume = counts(4, 9, 9)
    write_dicom(tmp_path, volume, ImageOrientationPatient=[0, 1, 0, 0.000499, 0, -1])
    write_dicom(tmp_path, volume[:2], ImageOrientationPatient=[0, 1, 0, 0.000501, 0, -1])
    assert_array_equal(nsp.read_image(tmp_path), volume)


def test_a_lone_dicom_slice_without_spacing_has_its_thickness(tmp_path):
    write_dicom(tmp_path, counts(1, 9, 9), SpacingBetweenSlices=0, SliceThickness=4)
    assert nsp.read_image(tmp_path).axes["z"].step == 4


def test_unequal_echoes_and_palettes_are_refused(tmp_path):
    for number, echo in enumerate((5, 5, 5, 9)):
        write_dicom(tmp_path / "a", counts(2, 9, 9), prefix=f"E{number}", EchoTime=echo)
    write_dicom(tmp_path / "b", counts(1, 9, 9), PhotometricInterpretation="PALETTE COLOR")
    for name, cause in (("a", "unequal"), ("b", "palette")):
        with pytest.raises(ValueError, match=cause):
            nsp.read_image(tmp_path / name)


@pytest.mark.parametrize("count", [2, 3, 4])
def test_an_nd2_pixel_s_components(count):
    """No library writes ND2, so this stands in for an open file."""
    frame = counts(5, 7, count)
    file = SimpleNamespace(read_frame=lambda _: frame, components_per_channel=count)
    file.is_legacy = False
    expected = frame[..., ::-1] if count == 3 else frame.transpose(2, 0, 1)
    assert_array_equal(nd2._read({}, 0, file, ()), expected)


def test_lif_colours_channels_and_units(tmp_path):
    rgb, planes = counts(8, 12, 3, dtype="u1"), counts(2, 8, 12, dtype="u1")
    elements = [
        lif_image("photo", rgb[..., ::-1], [(3, "Blue", 0), (2, "Green", 1), (1, "Red", 2)]),
        lif_image("dyes", planes, [(0, "Red", 96), (0, "Green", 0)], unit=""),
    ]
    write_lif(tmp_path / "a.lif", elements)
    photo, dyes = (nsp.read_image(tmp_path / "a.lif", scene=name) for name in ("photo", "dyes"))
    assert_array_equal(photo, rgb)
    assert photo.axes.colour and (photo.axes["x"].step, photo.axes["x"].unit) == (0.2, "µm")
    assert_array_equal(dyes, planes)
    assert [channel.colour for channel in dyes.axes.channels] == ["#00FF00", "#FF0000"]
    assert dyes.axes["x"].step is None


def test_every_image_of_a_lif_is_read_whatever_is_beside_it(tmp_path):
    planes, grey = counts(2, 8, 12, dtype="u1"), [(0, "Gray", 0)]
    elements = [
        ("flim", '<SingleMoleculeDetection IsImage="true"/>', b""),
        lif_image("point", planes[0, :1, :1], grey),
        *(lif_image("twin", plane, grey) for plane in planes),
    ]
    write_lif(tmp_path / "a.lif", elements)
    for scene, cause in (("flim", "photon arrivals"), ("point", "no image")):
        with pytest.raises(ValueError, match=cause):
            nsp.read_image(tmp_path / "a.lif", scene=scene)
    assert_array_equal([nsp.read_image(tmp_path / "a.lif", scene=n) for n in (2, 3)], planes)
    rows = nsp.denoise_folder(tmp_path, tmp_path / "out", method="dct", workers=1)
    assert [row["status"] for row in rows] == ["failed", "failed", "done", "done"]
    assert "photon arrivals" in rows[0]["note"]


def test_a_dicom_file_that_was_copied_is_no_time_point(tmp_path):
    volume = counts(3, 9, 9)
    write_dicom(tmp_path, volume)
    for file in list(tmp_path.iterdir()):
        file.with_name(f"{file.name} copy").write_bytes(file.read_bytes())
    assert_array_equal(nsp.read_image(tmp_path), volume)


def test_values_that_xarray_packed_are_unpacked(tmp_path):
    stored = counts(9, 9)
    zarr.create_array(tmp_path / "a.zarr", data=stored, attributes={"scale_factor": 0.5})
    assert_array_equal(nsp.read_image(tmp_path / "a.zarr"), stored / 2)


@pytest.mark.parametrize("version", [2, 3])
def test_gaps_in_a_packed_store_stay_gaps(tmp_path, version):
    values = np.where(np.eye(20), np.nan, counts(20, 20) % 99 / 10)
    packing = {"a": {"dtype": "i2", "scale_factor": 0.1, "_FillValue": -9999}}
    xarray.Dataset({"a": (("y", "x"), values)}).to_zarr(
        tmp_path / "a.zarr", encoding=packing, zarr_format=version, consolidated=False
    )
    assert_allclose(nsp.read_image(tmp_path / "a.zarr"), values)


def test_dicom_frames_with_offsets_are_a_volume(tmp_path):
    write_dicom(tmp_path, counts(1, 20, 20), 1)
    file = pydicom.dcmread(path := next(tmp_path.iterdir()))
    file.set_pixel_data(counts(3, 20, 20), "MONOCHROME2", 16)
    file.GridFrameOffsetVector = [0, 2.5, 5]
    file.save_as(path)
    axis = nsp.read_image(path).axes[0]
    assert (axis.role, axis.size, axis.step) == ("z", 3, 2.5)


@pytest.mark.parametrize("ending", [".nii", ".ome.tif", ".ome.zarr"])
def test_a_magnitude_has_its_floor_until_it_is_denoised(tmp_path, ending):
    write_dicom(
        tmp_path, counts(2, 20, 20), 1, Modality="MR", ImageType=["ORIGINAL", "PRIMARY", "M"]
    )
    write_image(tmp_path / f"a{ending}", nsp.read_image(tmp_path))
    copy = nsp.read_image(tmp_path / f"a{ending}")
    nsp.denoise(copy, method="dct").save(tmp_path / f"b{ending}")
    assert copy.magnitude and not nsp.read_image(tmp_path / f"b{ending}").magnitude


def test_a_lazy_result_is_not_saved_over_what_it_is_computed_from(tmp_path):
    path, values = tmp_path / "a.ome.zarr", counts(20, 20)
    nsp.denoise(values, strength=0).save(path)
    with pytest.raises(ValueError, match="would replace the input"):
        nsp.denoise(nsp.read_image(path), method="dct").save(path)
    assert_allclose(nsp.read_image(path), values)
