"""Layers and files keep their axes, and results lie on their sources."""

from functools import partial

import dask.array as da
import numpy as np
import pytest
import tifffile
from napari.components import ViewerModel
from napari.utils.notifications import notification_manager
from numpy.testing import assert_allclose, assert_array_equal
from vendor_files import counts, write_czi, write_dicom, write_ome_zarr

import napari_sparsify as nsp
from napari_sparsify.core.axes import Axes, Axis
from napari_sparsify.core.axis_options import letters_of
from napari_sparsify.viewer import files, presentation
from napari_sparsify.viewer.geometry import geometry_of_axes
from napari_sparsify.viewer.inputs import axes_of

FAST = {"method": "dct", "sigma": 8}
OURS = {"plugin": "napari-sparsify"}
ENDINGS = [".ome.tif", ".ome.tiff", ".ome.zarr", ".nii.gz"]


def steps(axes):
    return [(axis.step and round(axis.step, 9), axis.unit) for axis in axes]


def assert_overlay(first, second):
    assert first.units == second.units
    for corner in (np.zeros(first.ndim), np.arange(3, 3 + first.ndim)):
        assert_allclose(first.data_to_world(corner), second.data_to_world(corner), atol=1e-9)


@pytest.mark.parametrize(
    ("shape", "keywords", "letters"),
    [
        ((9, 40, 40), {}, "?YX"),
        ((9, 2, 40, 40), {}, "?CYX"),
        ((40, 40, 2), {}, "YXC"),
        ((40, 40, 3), {"rgb": False}, "YXC"),
        ((9, 40, 40, 3), {"rgb": True}, "?YXS"),
        ((3, 40, 40), {"units": ("s", "um", "um")}, "TYX"),
        ((3, 9, 40, 40), {"axis_labels": ("Time (s)", "depth", "a", "b")}, "TZYX"),
    ],
)
def test_proposed_axes(shape, keywords, letters):
    assert letters_of(axes_of(ViewerModel().add_image(np.zeros(shape), **keywords))) == letters


@pytest.mark.parametrize(
    ("metadata", "changes", "first"),
    [
        ({"axes": "TYX", "finterval": 30}, {}, (30, "s")),
        ({"axes": "TYX", "finterval": 30}, {"scale": (1, 0.2, 0.2)}, (30, "s")),
        ({"axes": "TYX", "finterval": 30}, {"scale": (1, 0.2, 0.2), "units": "um"}, (30, "s")),
        ({"axes": "ZYX"}, {"scale": (2, 0.2, 0.2)}, (2, "µm")),
        ({"axes": "ZYX"}, {"scale": (900, 0.2, 0.2), "units": ("nm", "um", "um")}, (900, "nm")),
        ({"axes": "ZYX", "spacing": 3}, {}, (3, "µm")),
    ],
)
def test_a_file_fills_in_what_napari_s_own_reader_left_out(tmp_path, metadata, changes, first):
    options = {"imagej": True, "resolution": (5, 5), "metadata": metadata | {"unit": "um"}}
    tifffile.imwrite(tmp_path / "a.tif", counts(5, 20, 20), **options)
    (layer,) = ViewerModel().open(tmp_path / "a.tif", plugin="napari")
    for name, value in changes.items():
        setattr(layer, name, value)
    assert steps(axes_of(layer)) == [first, (0.2, "µm"), (0.2, "µm")]
    layer.scale, layer.units = (1, 7, 7), "pixel"
    assert steps(axes_of(layer))[1:] == [(7, None)] * 2


@pytest.mark.parametrize("ending", ENDINGS)
@pytest.mark.parametrize(
    "geometry",
    [
        {},
        {"scale": (3, 0.5, 0.5)},
        {"scale": (2, 100, 100), "units": ("um", "nm", "nm"), "axis_labels": tuple("zyx")},
        {"scale": (30, -2, 1), "units": ("s", "mm", "mm"), "translate": (5, 6, 7), "rotate": 20},
        {"affine": np.array([[2, 0, 0, 1], [0, 1, 0.3, 2], [0, 0, 3, 3], [0, 0, 0, 1]])},
    ],
)
def test_a_layer_its_result_and_that_reopened_overlay(tmp_path, geometry, ending):
    viewer = ViewerModel()
    source = viewer.add_image(counts(5, 20, 20), **geometry)
    job = nsp.submit(viewer, nsp.denoise, source, **FAST)
    job.result().save(tmp_path / f"a{ending}")
    job.layers[0].save(str(tmp_path / f"b{ending}"), **OURS)
    for name in "ab":
        (opened,) = ViewerModel().open(tmp_path / f"{name}{ending}", **OURS)
        assert_array_equal(opened.data, job.result().image)
        assert_overlay(source, opened)
        assert opened.metadata["sparsify"]["settings"]["measured_noise"]["sigma"] == 8
    assert_overlay(source, job.layers[0])


def test_beside_a_source_that_was_opened_without_its_scale(viewer, tmp_path):
    metadata = {"axes": "ZYX", "PhysicalSizeZ": 2, "PhysicalSizeY": 0.5, "PhysicalSizeX": 0.5}
    tifffile.imwrite(tmp_path / "a.ome.tif", counts(5, 20, 20), metadata=metadata)
    (source,) = viewer.open(tmp_path / "a.ome.tif", plugin="napari")
    viewer.layers.save(str(tmp_path / "copy.ome.tif"), **OURS)
    nsp.submit(viewer, nsp.denoise, source, **FAST).result().save(tmp_path / "b.ome.tif")
    (opened,) = viewer.open(tmp_path / "b.ome.tif", **OURS)
    assert_overlay(source, opened)
    for axes in (axes_of(opened), nsp.read_image(tmp_path / "copy.ome.tif").axes):
        assert (letters_of(axes), steps(axes)[:2]) == ("ZYX", [(2, "µm"), (0.5, "µm")])


def test_time_is_never_a_length(tmp_path):
    viewer, movie = ViewerModel(), counts(8, 20, 20)
    timed = viewer.add_image(movie, scale=(0.1, 1, 1), units=("s", "um", "um"))
    result = nsp.submit(viewer, nsp.denoise, timed, axis_names="ZYX", **FAST).result()
    assert result.models[0].patch_shape == (5, 5, 5)
    result.save(tmp_path / "a.ome.tif")
    assert tifffile.TiffFile(tmp_path / "a.ome.tif").series[0].axes == "TYX"


def test_wrappers_keep_the_layer_s_axes():
    viewer = ViewerModel()
    layer = viewer.add_image(counts(6, 20, 20), axis_labels=tuple("zyx"))
    expected = nsp.denoise(layer.data, axes=(0, 1, 2), **FAST).image
    for wrapper in (partial(nsp.denoise, **FAST), lambda picture: nsp.denoise(picture, **FAST)):
        assert_array_equal(nsp.submit(viewer, wrapper, layer).result().image, expected)


def test_failures_are_reported_and_results_are_kept(monkeypatch):
    viewer = ViewerModel()
    with notification_manager:
        job = nsp.submit(viewer, nsp.denoise, counts(20, 20), sigma=-1)
        while not job.done():
            pass
        assert "sigma" in notification_manager.records[-1].message
        result = nsp.denoise(counts(20, 20), **FAST)
        assert nsp.show(viewer, [result])[0].data is result.image
        monkeypatch.setattr(presentation, "contrast_limits", None)
        assert nsp.submit(viewer, lambda: result).result() is result
        assert "could not show" in notification_manager.records[-1].message


@pytest.mark.parametrize("ending", ENDINGS[1:])
@pytest.mark.parametrize("dtype", ["i8", "f2", "?"])
def test_layers_of_any_type_are_saved(tmp_path, dtype, ending):
    viewer, values = ViewerModel(), counts(20, 20).astype(dtype)
    viewer.add_image(values)
    viewer.layers.save(str(tmp_path / f"a{ending}"))
    assert_array_equal(nsp.read_image(tmp_path / f"a{ending}"), values)


def test_the_reader_takes_stores_and_folders(tmp_path):
    write_ome_zarr(tmp_path / "a.zarr", counts(2, 2, 5, 16, 16), "0.4")
    first, second = ViewerModel().open(tmp_path / "a.zarr", **OURS)
    assert (first.name, second.name, tuple(first.scale)) == ("a DAPI", "a GFP", (5, 2, 0.2, 0.2))
    assert (first.axis_labels, str(first.units[0])) == (tuple("tzyx"), "minute")
    assert_array_equal(second.colormap.colors[-1], (0, 1, 0, 1))
    write_dicom(tmp_path / "scan", counts(5, 12, 16))
    assert tuple(ViewerModel().open(tmp_path / "scan", **OURS)[0].scale) == (3, 0.5, 0.75)


def test_a_vendor_file_through_the_widget(viewer, dock, choose_files, tmp_path):
    write_czi(tmp_path / "a.czi", counts(2, 2, 2, 4, 20, 20))
    widget = dock("Denoise")
    choose_files(tmp_path / "a.czi", tmp_path / "b.ome.tif")
    widget.press("Open an image")
    widget.set("Scene", widget.options("Scene")[2])
    sources = list(viewer.layers)
    widget.set("Method", "dct")
    widget.press("Denoise")
    assert not any(source.visible for source in sources)
    widget.press("Save")
    image, saved = (nsp.read_image(tmp_path / n, scene=-1) for n in ("a.czi", "b.ome.tif"))
    assert saved.axes == image.axes
    assert_array_equal(saved, nsp.denoise(image, method="dct").image)
    for source, opened in zip(sources, viewer.open(tmp_path / "b.ome.tif", **OURS), strict=True):
        assert_overlay(source, opened)


def test_cancel_during_save_keeps_the_old_file(viewer, dock, choose_files, tmp_path):
    viewer.add_image(da.from_array(counts(200, 64, 64), (1, 64, 64)))
    widget, path = dock("Denoise"), tmp_path / "a.ome.tif"
    widget.press("Denoise")
    path.write_text("old")
    choose_files(path)
    widget.press("Save", wait=False)
    widget.press("Cancel")
    assert (widget.status, path.read_text()) == ("Cancelled.", "old")


def test_a_refused_scene_is_named_and_the_others_open(tmp_path, monkeypatch):
    warnings = []
    monkeypatch.setattr(files, "show_warning", warnings.append)
    for series in (1, 2):
        write_dicom(tmp_path, np.ones((5, 9, 9), np.uint16), series)
    (tmp_path / "IM1_97").unlink()
    ((data, keywords, _),) = files.read(str(tmp_path))
    assert data.shape == (5, 9, 9) and keywords["visible"]
    assert len(warnings) == 1 and "missing" in warnings[0]


@pytest.mark.parametrize("origin", [0, 1.3])
def test_the_slider_reaches_the_last_frame(origin):
    viewer = ViewerModel()
    for count in (21, 24, 38, 44, 100):
        axes = Axes.of([Axis.named("t", count, 3.516, "s", origin), *Axes.unnamed((8, 8))])
        viewer.add_image(np.zeros(axes.shape), **geometry_of_axes(axes))
        assert viewer.dims.nsteps[0] == count
