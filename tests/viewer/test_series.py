"""Movies in the real viewer."""

import dask.array as da
import numpy as np
import pytest
import tifffile
from numpy.testing import assert_allclose, assert_array_equal
from qtpy.QtWidgets import QFileDialog
from raw_files import write_cfl
from scenes import (
    coil_kspace,
    coil_maps,
    cortex,
    firing,
    noisy,
    phantom,
    picture,
    rms,
    shaken,
    shot,
    tremor,
)

import napari_sparsify as nsp


def plotted(traces):
    return [curve.y for curve in traces.chart("first").curves]


def test_traces_follow_the_pointer_until_they_are_held(viewer, dock):
    movie = np.random.default_rng(0).poisson(firing(40)[0])
    viewer.add_image(movie, scale=(0.1, 2, 2), translate=(0, 5, 0))
    widget = dock("Denoise")
    widget.set("Method", "orthonormal")
    widget.press("Denoise")
    assert "40 frames were filtered as a series" in widget.text("summary")
    widget.press("Traces")
    traces, result = dock("Traces"), widget.result
    viewer.cursor.position = (0, 5 + 2 * 9, 2 * 10)
    assert_array_equal(plotted(traces), [movie[:, 9, 10], result.image[:, 9, 10]])
    assert 0 < len(traces.chart("second").curves) <= 6
    viewer.dims.set_current_step(0, 30)
    assert traces.view("first").item.marker == pytest.approx(30)
    traces.set("Hold", True)
    viewer.cursor.position = (0, 5 + 2 * 24, 2 * 24)
    assert traces.chart("first").title == "Pixel 9, 10"
    viewer.layers.remove(widget.run.main[0])
    assert "first" in traces.text("hint") and not traces.has("first")


def test_the_trace_of_a_channel_with_a_label_painted_on_one_frame(viewer, dock):
    movie = noisy(np.stack([[picture(32), 2 * picture(32)]] * 6))
    layers = viewer.add_image(movie, channel_axis=1)
    job = nsp.submit(viewer, nsp.denoise, layers, method="dct")
    assert job.result().settings["series_axis"] == 1
    labels = viewer.add_labels(np.zeros((6, 32, 32), "u1"))
    labels.data[2, 4:9, 5:8] = 1
    viewer.dims.set_current_step(0, 2)
    viewer.layers.selection.active = job.layers[1]
    widget = dock("Measure")
    widget.until(lambda: widget.has("one"))
    assert_allclose(widget.chart("one").curves[0].y, movie[:, 1, 4:9, 5:8].mean(axis=(1, 2)))
    assert widget.view("one").item.marker == 2


def test_the_preview_is_the_series_result_on_every_frame(viewer, dock, qtbot):
    movie = noisy(np.stack([picture(40)] * 10))
    viewer.add_image(movie)
    widget, expected = dock("Denoise"), nsp.denoise(movie).image
    qtbot.wait(100)
    viewer.fit_to_view(margin=0.3)
    widget.set("Live preview", True)
    for frame in (4, 7):
        viewer.dims.set_current_step(0, frame)
        qtbot.wait(300)
        qtbot.waitUntil(lambda: widget.bench.preview.exact, timeout=60_000)
        assert_array_equal(widget.front.preview.layer.data[0], expected[frame])
    widget.set("Live preview", False)


@pytest.mark.parametrize(
    ("letter", "series", "axes"), [("?", 0, 2), ("Z", None, 3), ("Q", None, 2)]
)
def test_a_stack_that_imagej_calls_z(viewer, dock, tmp_path, letter, series, axes):
    movie = noisy(np.stack([picture(32)] * 6)).astype("f4")
    tifffile.imwrite(tmp_path / "a.tif", movie, imagej=True, metadata={"axes": "ZYX"})
    viewer.open(tmp_path / "a.tif", plugin="napari-sparsify")
    widget = dock("Denoise")
    (axis,) = (own for own in widget.items if own.key.startswith("Axis"))
    assert axis.value == "?"
    widget.set(axis.key, widget.options(axis.key)[axis.setting.index(letter)])
    widget.set("Method", "dct")
    widget.press("Denoise")
    settings = widget.result.settings
    assert (settings["series_axis"], len(settings["axes"])) == (series, axes)


def test_an_experiment_on_echoes_saved_as_magnitude_and_phase(viewer, dock, choose_files, tmp_path):
    echoes = phantom(32, 32) * np.exp(np.arange(3)[:, None, None] * (0.3j - 0.2))
    write_cfl(tmp_path / "maps.cfl", np.moveaxis(coil_maps((32, 32)), 0, -1)[:, :, None])
    nsp.show(viewer, nsp.Scan.from_array(coil_kspace(echoes), axes=("echo", "coil", "y", "x")))
    widget = dock("Reconstruct MRI")
    widget.set_all(Drop_samples="Lines", Acceleration=2, Coil_maps=tmp_path / "maps.cfl")
    widget.press("Reconstruct")
    result = widget.result
    assert "as a series" in widget.text("summary") and "frames=3" in widget.bench.code
    assert result.scan.mask.shape == (3, 1, 32, 32) and rms(result.image - echoes) < 0.001
    choose_files(tmp_path / "a.nii.gz", tmp_path / "b.nii.gz")
    widget.press("Save")
    assert_array_equal(nsp.read_image(tmp_path / "a.nii.gz"), np.abs(result.image))
    widget.set("What to save", "The magnitude, with the phase beside it")
    widget.press("Save")
    assert_array_equal(nsp.read_image(tmp_path / "b_phase.nii.gz"), np.angle(result.image))
    assert "32×32 matrix, 4 coils, 3 along echo" in widget.text("about")
    assert dock("Denoise").value("Input") == widget.run.name
    widget.set_all(Series="None", Method="dct")
    widget.press("Reconstruct")
    assert widget.result.settings["series_axis"] is None


def test_a_scan_is_opened_with_its_trajectory_and_binned(viewer, dock, tmp_path, monkeypatch):
    spokes = np.exp(1.94j * np.arange(12)) * np.linspace(-8, 8, 32)[:, None]
    files = [
        write_cfl(tmp_path / "k.cfl", np.exp(-np.abs(spokes))[None]),
        write_cfl(tmp_path / "t.cfl", np.stack([spokes.real, spokes.imag, 0 * spokes.real])),
    ]
    monkeypatch.setattr(QFileDialog, "getOpenFileName", lambda *_: (str(files.pop(0)), ""))
    widget = dock("Reconstruct MRI")
    widget.set("Spokes a frame", 4)
    widget.press("With a trajectory")
    assert viewer.layers[0].data.shape == (3, 16, 16) and "frame" in widget.options("Series")[-1]


def test_motion_is_shown_plotted_and_saved(viewer, dock, choose_files, tmp_path):
    viewer.add_image(shot(shaken(3 * cortex(16, 64), tremor(16))), axis_labels=("t", "y", "x"))
    widget = dock("Denoise")
    widget.set("Method", "orthonormal")
    widget.press("Denoise")
    result = widget.result
    assert "Corrected the motion" in widget.text("summary")
    assert_allclose(widget.chart("first").curves[1].y, result.motion.shifts[:, 1])
    widget.set("Show", "registered")
    assert_array_equal(viewer.layers[-1].data, result.registered)
    widget.set("Show", "motion")
    assert viewer.layers[-1].contrast_limits[1] == pytest.approx(result.motion.furthest)
    names = {"result": "a.atoms.zarr", "registered movie": "b.ome.tif", "motion": "c.npy"}
    for part, name in names.items():
        widget.set("What to save", f"The {part}")
        choose_files(tmp_path / name)
        widget.press("Save")
    assert_array_equal(np.load(tmp_path / "c.npy"), nsp.load_motion(tmp_path / "a.atoms.zarr"))
    assert_array_equal(nsp.read_image(tmp_path / "b.ome.tif"), result.registered)
    (stored,) = viewer.open(tmp_path / "a.atoms.zarr", plugin="napari-sparsify")
    assert_allclose(stored.data[5], result.image[5], atol=result.noise.sigma / 20)
    traces = dock("Traces")
    traces.set("Run", "1")
    traces.widget.show_at((0, 30, 30))
    is_registered = np.rint(30 - result.motion.shifts[0]).astype(int)
    assert_allclose(
        plotted(traces)[1], result.registered[:, *is_registered], atol=result.noise.sigma / 2
    )
    widget.set_all(Input=viewer.layers[0].name, Motion="Ignore it", Method="dct")
    widget.press("Denoise")
    assert not widget.result.moves


def test_a_lazy_series_that_is_only_shown_is_rough_until_it_is_denoised(
    viewer, dock, monkeypatch, tmp_path
):
    monkeypatch.setattr("napari_sparsify.denoising.result.QUICK_VALUES", 0)
    movie = shot(firing(20)[0])
    options = {"axis_names": "TYX", "method": "orthonormal"}
    widget, exact = dock("Denoise"), nsp.denoise(movie, **options).image
    (layer,) = nsp.show(viewer, nsp.denoise(da.from_array(movie), **options))
    assert "(rough)" in layer.name and "are rough" in widget.text("summary")
    assert widget.options("Show") == ["Result", "Atoms"]
    widget.press("Denoise all frames")
    assert "rough" not in layer.name + widget.text("summary") and "Residual" in widget.options(
        "Show"
    )
    assert_array_equal(layer.data, exact)


def test_a_rough_layer_is_saved_as_the_exact_result(viewer, monkeypatch, tmp_path):
    monkeypatch.setattr("napari_sparsify.denoising.result.QUICK_VALUES", 0)
    movie = shot(firing(20)[0])
    (layer,) = nsp.show(viewer, nsp.denoise(da.from_array(movie), axis_names="TYX", method="dct"))
    layer.save(str(tmp_path / "a.ome.tif"), plugin="napari-sparsify")
    exact = nsp.denoise(movie, axis_names="TYX", method="dct").image
    assert "(rough)" in layer.name and np.array_equal(nsp.read_image(tmp_path / "a.ome.tif"), exact)


def test_a_union_plays_beside_its_movie_and_its_classes_lie_on_it(viewer, tmp_path):
    source = viewer.add_image(shot(cortex(24, 32)), name="movie", scale=(0.5, 2, 2))
    result = nsp.denoise(source.data, method="orthonormal")
    _, mosaic, classes = nsp.show(viewer, result, like=source, details=["union", "classes"])
    length = result.union.patch_shape[0]
    assert len(mosaic.data) == 24 and mosaic.scale[0] == 0.5
    assert_array_equal(mosaic.data[length + 3], result.union.mosaic()[3])
    assert mosaic.extent.world[1, -1] < source.extent.world[0, -1]
    assert_array_equal(classes.data, result.classes)
    assert_array_equal(classes.extent.world, source.extent.world)
    result.union.save(tmp_path / "union.npz")
    (opened,) = viewer.open(tmp_path / "union.npz", plugin="napari-sparsify")
    again = nsp.submit(viewer, nsp.denoise, source, model=opened, method="orthonormal").result()
    assert_array_equal(again.union.matrix, result.union.matrix)
