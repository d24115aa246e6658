"""What is saved and read back equals what went in, and other programs agree."""

import os
import subprocess
import sys
import threading
from concurrent.futures import CancelledError
from dataclasses import replace

import dask.array as da
import numpy as np
import ome_types
import pytest
import tifffile
import xarray
import zarr
from bioio import BioImage
from hypothesis import given
from hypothesis import strategies as st
from napari.components import ViewerModel
from numpy.testing import assert_allclose, assert_array_equal
from ome_zarr_models.v05.image import Image as ZarrImage
from scenes import noisy, phantom, picture
from vendor_files import counts

import napari_sparsify as nsp
from napari_sparsify.core.runtime import cancellable
from napari_sparsify.core.units import UNITS, convert
from napari_sparsify.io.formats import write_image
from napari_sparsify.mri.fourier import to_kspace

ENDINGS = [".ome.tif", ".ome.zarr", ".nii.gz"]
NAMES = st.text(st.characters(exclude_categories=("Cs", "Cc", "Cn")), min_size=1, max_size=6)
STEPS = st.floats(0.01, 900).map(lambda step: float(f"{step:.4g}"))
UNITS_OF = {"t": ["µs", "ms", "s", "min", "h"], **dict.fromkeys("zyx", ("Å", "nm", "µm", "mm"))}


@st.composite
def images(draw):
    """Any axes of t, c, z, y and x in any order, each with its own step, unit and origin."""
    names = draw(st.permutations([*draw(st.sets(st.sampled_from("tcz")).map(sorted)), "y", "x"]))
    items = []
    for name in names:
        size = draw(st.integers(16, 19) if name in "yx" else st.integers(2, 4))
        measure = ()
        if name != "c":
            unit, origin = st.sampled_from(UNITS_OF[name]), st.integers(-50, 50)
            measure = draw(st.tuples(STEPS, unit, origin))
        items.append(nsp.Axis.named(name, size, *measure))
    count = next((axis.size for axis in items if axis.name == "c"), 0)
    labels = draw(st.lists(NAMES, min_size=count, max_size=count, unique=True))
    axes = nsp.Axes.of(items, [nsp.Channel(label) for label in labels])
    return nsp.Image(counts(*axes.shape), axes)


def from_a_file(image, folder):
    write_image(folder / "in.ome.tif", image)
    return nsp.denoise(nsp.read_image(folder / "in.ome.tif"), method="dct", sigma=8)


def from_a_data_array(image, _):
    coords = {
        a.name: (a.name, a.origin + a.step * np.arange(a.size), {"units": a.unit})
        for a in image.axes
        if a.step
    }
    coords |= {"c": [c.name for c in image.axes.channels]} if image.axes.channels else {}
    array = xarray.DataArray(image.data, coords, [axis.name for axis in image.axes])
    return nsp.denoise(array, method="dct", sigma=8)


def from_layers(image, _):
    viewer, items = ViewerModel(), [axis for axis in image.axes if axis.name != "c"]
    geometry = {
        "scale": [axis.step for axis in items],
        "translate": [axis.origin for axis in items],
        "units": [UNITS[axis.unit].name for axis in items],
        "axis_labels": [axis.name for axis in items],
        "rgb": False,
    }
    place = image.axes.channel_axis
    parts = [image.data] if place is None else np.moveaxis(image.data, place, 0)
    labels = [channel.name for channel in image.axes.channels] or ["image"]
    layers = [viewer.add_image(x, name=n, **geometry) for x, n in zip(parts, labels, strict=True)]
    return nsp.submit(viewer, nsp.denoise, layers, method="dct", sigma=8).result()


@pytest.mark.parametrize("denoised", [from_a_file, from_a_data_array, from_layers])
@given(image=images(), ending=st.sampled_from(ENDINGS))
def test_any_axes_come_back(tmp_path_factory, denoised, image, ending):
    folder = tmp_path_factory.mktemp("round")
    result = denoised(image, folder)
    result.save(folder / f"out{ending}")
    back = nsp.read_image(folder / f"out{ending}")
    assert_array_equal(back, result.image)
    for axis in image.axes:
        assert back.axes[axis.name] == replace(axis, step=axis.step and pytest.approx(axis.step))
    assert [c.name for c in back.axes.channels] == [c.name for c in image.axes.channels]
    assert back.settings["measured_noise"]["sigma"] == pytest.approx(result.noise.sigma)
    if ending == ".ome.tif":  # and not only through our own record
        with tifffile.TiffFile(folder / f"out{ending}") as tiff:
            pixels = ome_types.from_xml(tiff.ome_metadata, validate=True).images[0].pixels
        for axis in (axis for axis in image.axes if axis.step):
            field = "time_increment" if axis.name == "t" else f"physical_size_{axis.name}"
            unit = getattr(pixels, f"{field}_unit").value
            assert convert(getattr(pixels, field), unit, axis.unit) == pytest.approx(axis.step)


@pytest.fixture(scope="module")
def result():
    measures = {
        "t": (30, "sec"),
        "z": (2, "um"),
        "c": (),
        "y": (0.25, "micron"),
        "x": (0.5, "µm", 7),
    }
    sizes = zip(measures.items(), (2, 3, 2, 150, 40), strict=True)
    items = [nsp.Axis.named(name, size, *measure) for (name, measure), size in sizes]
    channels = [nsp.Channel('<DAPI> & "co"', "#0000FF", 405, 461), nsp.Channel("GFP", "#00FF00")]
    axes = nsp.Axes.of(items, channels)
    return nsp.denoise(nsp.Image(counts(*axes.shape), axes), method="dct")


@pytest.mark.parametrize("ending", ENDINGS[:2])
def test_bioio_reads_the_standard_fields(tmp_path, result, ending):
    result.save(tmp_path / f"a{ending}")
    image = BioImage(tmp_path / f"a{ending}")
    assert_array_equal(image.get_image_data("TZCYX"), result.image)
    assert tuple(image.physical_pixel_sizes) == (2, 0.25, 0.5)
    assert image.channel_names == ['<DAPI> & "co"', "GFP"]


def test_ome_tiff_is_valid_and_has_fiji_s_tags(tmp_path, result):
    result.save(tmp_path / "a.ome.tif")
    with tifffile.TiffFile(tmp_path / "a.ome.tif") as tiff:
        pixels = ome_types.from_xml(tiff.ome_metadata, validate=True).images[0].pixels
        assert tiff.pages.first.get_resolution("micrometer") == pytest.approx((2, 4))
    first = pixels.channels[0]
    assert (first.color.as_rgb_tuple(), first.emission_wavelength) == ((0, 0, 255), 461)
    assert (pixels.time_increment, pixels.planes[0].position_x) == (30, 7)


def test_ome_zarr_is_valid_and_multiscale(tmp_path, result):
    result.save(tmp_path / "a.ome.zarr")
    group = zarr.open_group(tmp_path / "a.ome.zarr", mode="r")
    (scales,) = ZarrImage.from_zarr(group).ome_attributes.multiscales
    assert [axis.unit for axis in scales.axes] == ["second", None, *["micrometer"] * 3]
    assert_allclose(group["1"][0, 0, 0, 0, 0], result.image[0, 0, 0, :2, :2].mean(), 1e-6)


def test_another_program_s_edit_outranks_our_record(tmp_path, result):
    path = tmp_path / "a.ome.tif"
    result.save(path)
    xml = tifffile.tiffcomment(path).replace('PhysicalSizeZ="2.0"', 'PhysicalSizeZ="9.0"')
    tifffile.tiffcomment(path, xml.encode())
    assert nsp.read_image(path).axes["z"].step == 9


@pytest.mark.parametrize("wrap", [np.asarray, da.from_array])
@pytest.mark.parametrize(
    ("shape", "options", "axes", "order"),
    [
        ((3, 40, 40), {}, "TYX", (0, 1, 2)),
        ((40, 40, 3), {}, "YXS", (0, 1, 2)),
        ((2, 4, 20, 20), {"axes": (1, 2, 3), "channel_axis": 0}, "CZYX", (0, 1, 2, 3)),
        ((20, 20, 2), {"channel_axis": 2}, "CYX", (2, 0, 1)),
    ],
)
def test_a_bare_array_is_saved_as_its_keywords_say(tmp_path, wrap, shape, options, axes, order):
    image, path = wrap(noisy(np.zeros(shape)).astype(np.float32)), tmp_path / "résultat.ome.tif"
    result = nsp.denoise(image, method="dct", spacing=[0.25] * len(shape), **options)
    result.save(path)
    with tifffile.TiffFile(path) as tiff:
        assert_array_equal(tiff.asarray(), np.asarray(result).transpose(order))
        assert tiff.series[0].axes == axes
    saved = nsp.read_image(path)
    assert (saved.axes["x"].step, saved.axes["x"].unit) == (0.25, "µm")
    assert saved.settings == result.saved_settings


def test_an_integer_export_reports_clipping(tmp_path):
    result = nsp.denoise(noisy(picture() * 2 - 50), method="dct")
    outside = np.count_nonzero((np.rint(result.image) < 0) | (np.rint(result.image) > 255))
    with pytest.warns(UserWarning, match=f"{outside} pixels"):
        assert result.save(tmp_path / "a.ome.tif", dtype=np.uint8) == outside > 0
    assert_array_equal(
        tifffile.imread(tmp_path / "a.ome.tif"), np.clip(np.rint(result.image), 0, 255)
    )


@pytest.mark.skipif(os.name == "nt", reason="needs a limit on the size of files")
def test_a_write_that_fails_in_its_last_bytes_keeps_the_old_file(tmp_path):
    code = """
import pathlib, resource, signal, numpy as np, napari_sparsify as nsp
signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
result = nsp.reconstruct(nsp.Scan.from_image(np.random.default_rng(0).random((50, 50))))
for name in ("a.npy", "a.cfl", "a.ome.tif", "a.nii", "a.nii.gz"):
    result.save(path := pathlib.Path(name))
    size = path.stat().st_size
    path.write_text("old")
    resource.setrlimit(resource.RLIMIT_FSIZE, (size - 9, -1))
    try:
        result.save(path)
    except OSError:
        print(path.read_text())
    resource.setrlimit(resource.RLIMIT_FSIZE, (-1, -1))
"""
    done = subprocess.run([sys.executable, "-c", code], cwd=tmp_path, capture_output=True)
    assert done.stdout.split() == [b"old"] * 5, done.stderr
    assert not list(tmp_path.glob(".*"))


def test_saving_loses_nothing_that_is_not_ours(tmp_path):
    result, target = nsp.reconstruct(to_kspace(phantom())), tmp_path / "target.ome.tif"
    target.write_text("old")
    stop = threading.Event()
    stop.set()
    with cancellable(stop), pytest.raises(CancelledError):
        result.save(target)
    assert target.read_text() == "old"
    (tmp_path / "link.ome.tif").symlink_to(target)
    result.save(tmp_path / "link.ome.tif")
    assert (tmp_path / "link.ome.tif").is_symlink() and nsp.read_image(target).shape == (64, 64)
    (tmp_path / "b.hdr").write_text("an Analyze header")
    (tmp_path / "c.zarr").mkdir()
    (tmp_path / "c.zarr" / "notes.txt").touch()
    for name in ("b.cfl", "c.zarr"):
        with pytest.raises(ValueError, match="Choose"):
            result.save(tmp_path / name)
    result.save(tmp_path / "D.CFL")
    assert nsp.read_kspace(tmp_path / "D.CFL", domain="image", coil_axis=None).data.shape == (
        64,
        64,
    )


def test_models_take_file_names_and_are_saved_only_as_npz(tmp_path):
    np.save(path := tmp_path / "a.npy", np.random.default_rng(0).random((32, 32)))
    model, image = nsp.learn(path, n_iter=2), nsp.read_image(path)
    assert_array_equal(model.approximate(str(path)).image, model.approximate(image).image)
    with pytest.raises(ValueError, match=r"saved as \.npz"):
        model.save(path)
    with pytest.raises(ValueError, match="truth value"):
        bool(image == image + 1)


def test_an_empty_folder_takes_a_store(tmp_path):
    (path := tmp_path / "a.ome.zarr").mkdir()
    result = nsp.denoise(noisy(picture(32)), method="dct")
    result.save(path)
    assert_array_equal(nsp.read_image(path), result.image)


def test_the_residual_of_a_result_that_was_saved_as_integers_has_a_sign(tmp_path):
    image = np.random.default_rng(0).poisson(50, (32, 32)).astype("u2")
    (result := nsp.denoise(image, method="dct")).save(tmp_path / "a.ome.tif", dtype="u2")
    reopened = nsp.load_result(tmp_path / "a.ome.tif", image)
    assert_allclose(reopened.residual, result.residual, atol=0.51)


def test_a_calibration_is_converted_to_the_unit_that_is_saved(tmp_path):
    movie = np.random.default_rng(0).poisson(50, (6, 16, 16)).astype("u2")
    result = nsp.denoise(movie, method="dct", axis_names="TYX")
    result.calibrated(0.05, pixel_size=0.1).save(tmp_path / "a.ome.tif", unit="nm")
    result.calibrated(0.05).save(tmp_path / "b.ome.tif", unit="nm")
    both, timed = (nsp.read_image(tmp_path / f"{name}.ome.tif").axes for name in "ab")
    assert both[-1].in_unit("nm").step == pytest.approx(100)
    assert (timed[0].step, timed[0].unit) == (0.05, "s")
