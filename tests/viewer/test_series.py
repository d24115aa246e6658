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


@pytest.fixture
def plotted(qtbot):
    def curves(widget):
        qtbot.waitUntil(lambda: widget.task is None, timeout=60_000)
        return [curve.y for curve in widget.plot.chart.curves]

    return curves


def test_traces_follow_the_pointer_and_labels(viewer, dock, press, plotted):
    clean, cells = firing()
    movie, geometry = (
        np.random.default_rng(0).poisson(clean),
        {"scale": (2, 2), "translate": (5, 0)},
    )
    labels = viewer.add_labels(cells[0] * 3 + cells[4] * 7, **geometry)
    viewer.add_image(movie, scale=(0.1, 2, 2), translate=(0, 5, 0))
    widget = dock("Denoise")
    press(widget)
    assert "100 frames were filtered as a series" in widget.summary.value
    press(widget, widget.traces_button)
    traces, result = dock("Traces"), widget.job.result()
    viewer.cursor.position = (0, 5 + 2 * 9, 2 * 10)
    assert_array_equal(plotted(traces), [movie[:, 9, 10], result.image[:, 9, 10]])
    assert 0 < len(traces.atoms.chart.curves) <= 6
    viewer.dims.set_current_step(0, 30)
    assert traces.plot.marker == pytest.approx(30)
    traces.labels_layer.value = labels
    labels.selected_label = 7
    assert_allclose(plotted(traces)[0], movie[:, cells[4]].mean(axis=1))
    viewer.cursor.position = (0, 5 + 2 * 9, 2 * 9)
    assert_allclose(plotted(traces)[0], movie[:, cells[0]].mean(axis=1))
    traces.held.value = True
    viewer.cursor.position = (0, 5 + 2 * 24, 2 * 24)
    assert plotted(traces) and traces.plot.chart.title.startswith("Label 3")
    viewer.layers.remove(widget.job.layers[0])
    assert "first" in traces.status.value and not traces.plot.isVisible()


def test_traces_of_a_channel_with_a_label_painted_on_one_frame(viewer, dock, plotted):
    movie = noisy(np.stack([[picture(32), 2 * picture(32)]] * 6))
    layers = viewer.add_image(movie, channel_axis=1)
    job = nsp.submit(viewer, nsp.denoise, layers, method="dct")
    assert job.result().settings["series_axis"] == 1
    labels = viewer.add_labels(np.zeros((6, 32, 32), "u1"))
    labels.data[2, 4:9, 5:8] = 1
    viewer.dims.set_current_step(0, 2)
    traces = dock("Traces")
    traces.series.value, traces.labels_layer.value = job.layers[1], labels
    assert_allclose(plotted(traces)[0], movie[:, 1, 4:9, 5:8].mean(axis=(1, 2)))
    assert traces.plot.marker == 2


def test_the_preview_is_the_series_result_on_every_frame(viewer, dock, qtbot):
    movie = noisy(np.stack([picture(40)] * 10))
    viewer.add_image(movie)
    widget, expected = dock("Denoise"), nsp.denoise(movie).image
    qtbot.wait(100)
    viewer.fit_to_view(margin=0.3)
    widget.live.value = True
    for frame in (4, 7):
        viewer.dims.set_current_step(0, frame)
        qtbot.wait(300)
        qtbot.waitUntil(lambda: widget.preview.exact, timeout=60_000)
        assert_array_equal(widget.preview.layer.data[0], expected[frame])
    widget.live.value = False


@pytest.mark.parametrize(
    ("letter", "series", "axes"), [("?", 0, 2), ("Z", None, 3), ("Q", None, 2)]
)
def test_a_stack_that_imagej_calls_z(viewer, dock, press, tmp_path, letter, series, axes):
    movie = noisy(np.stack([picture(32)] * 6)).astype("f4")
    tifffile.imwrite(tmp_path / "a.tif", movie, imagej=True, metadata={"axes": "ZYX"})
    viewer.open(tmp_path / "a.tif", plugin="napari-sparsify")
    widget = dock("Denoise")
    assert widget.axes.boxes[0].value == "?"
    widget.axes.boxes[0].value, widget.method.value = letter, "dct"
    press(widget)
    settings = widget.job.result().settings
    assert (settings["series_axis"], len(settings["axes"])) == (series, axes)


def test_an_experiment_on_echoes_saved_as_magnitude_and_phase(
    viewer, dock, press, choose_files, tmp_path
):
    echoes = phantom(32, 32) * np.exp(np.arange(3)[:, None, None] * (0.3j - 0.2))
    write_cfl(tmp_path / "maps.cfl", np.moveaxis(coil_maps((32, 32)), 0, -1)[:, :, None])
    nsp.show(viewer, nsp.Scan.from_array(coil_kspace(echoes), axes=("echo", "coil", "y", "x")))
    widget = dock("Reconstruct MRI")
    widget.pattern.value, widget.acceleration.value = "lines", 2
    widget.maps.value = tmp_path / "maps.cfl"
    press(widget)
    result = widget.job.result()
    assert "as a series" in widget.summary.value and "frames=3" in widget.job.code
    assert result.scan.mask.shape == (3, 1, 32, 32) and rms(result.image - echoes) < 0.01
    choose_files(tmp_path / "a.nii.gz", tmp_path / "b.nii.gz")
    press(widget, widget.save_button)
    assert_array_equal(nsp.read_image(tmp_path / "a.nii.gz"), np.abs(result.image))
    widget.way.value = "The magnitude, with the phase beside it"
    press(widget, widget.save_button)
    assert_array_equal(nsp.read_image(tmp_path / "b_phase.nii.gz"), np.angle(result.image))
    assert "32×32 matrix, 4 coils, 3 along echo" in widget.about.value
    assert dock("Denoise").image.value is widget.job.layers[0]
    widget.series.value = None
    press(widget)
    assert widget.job.result().settings["series_axis"] is None


def test_a_scan_is_opened_with_its_trajectory_and_binned(
    viewer, dock, press, tmp_path, monkeypatch
):
    spokes = np.exp(1.94j * np.arange(12)) * np.linspace(-8, 8, 32)[:, None]
    files = [
        write_cfl(tmp_path / "k.cfl", np.exp(-np.abs(spokes))[None]),
        write_cfl(tmp_path / "t.cfl", np.stack([spokes.real, spokes.imag, 0 * spokes.real])),
    ]
    monkeypatch.setattr(QFileDialog, "getOpenFileName", lambda *_: (str(files.pop(0)), ""))
    widget = dock("Reconstruct MRI")
    widget.spokes.value = 4
    press(widget, widget.trajectory_button)
    assert widget.scan.value.data.shape == (3, 16, 16) and widget.series.choices[-1] == "frame"


def test_motion_is_shown_plotted_and_saved(viewer, dock, press, choose_files, plotted, tmp_path):
    viewer.add_image(shot(shaken(cortex(30), tremor(30))), axis_labels=("t", "y", "x"))
    widget = dock("Denoise")
    widget.method.value = "orthonormal"
    press(widget)
    result = widget.job.result()
    assert "Corrected the motion" in widget.summary.value
    assert_allclose(widget.plots[0].chart.curves[1].y, result.motion.shifts[:, 1])
    press(widget, widget.detail_buttons["registered"])
    assert_array_equal(viewer.layers[-1].data, result.registered)
    press(widget, widget.detail_buttons["motion"])
    assert viewer.layers[-1].contrast_limits[1] == pytest.approx(result.motion.furthest)
    names = {"result": "a.atoms.zarr", "registered movie": "b.ome.tif", "motion": "c.npy"}
    for part, name in names.items():
        widget.way.value = f"The {part}"
        choose_files(tmp_path / name)
        press(widget, widget.save_button)
    assert_array_equal(np.load(tmp_path / "c.npy"), nsp.load_motion(tmp_path / "a.atoms.zarr"))
    assert_array_equal(nsp.read_image(tmp_path / "b.ome.tif"), result.registered)
    (stored,) = viewer.open(tmp_path / "a.atoms.zarr", plugin="napari-sparsify")
    assert_allclose(stored.data[5], result.image[5], atol=result.noise.sigma / 20)
    traces = dock("Traces")
    traces.show_at((0, 30, 30))
    at_rest = np.rint(30 - result.motion.shifts[0]).astype(int)
    assert_allclose(plotted(traces)[1], result.registered[:, *at_rest])
    widget.image.value, widget.controls["motion"].value = viewer.layers[0], None
    assert widget.calls()[0].kwargs["motion"] is None


def test_a_long_lazy_series_is_rough_until_its_store_is_written(
    viewer, dock, press, choose_files, monkeypatch, tmp_path
):
    monkeypatch.setattr("napari_sparsify.denoising.result.QUICK_VALUES", 0)
    movie = shot(firing(20)[0])
    viewer.add_image(da.from_array(movie), name="movie", axis_labels=("t", "y", "x"))
    widget, exact = dock("Denoise"), nsp.denoise(movie, axis_names="TYX").image
    press(widget)
    assert "(rough)" in viewer.layers[-1].name and "are rough" in widget.summary.value
    viewer.layers[-1].save(str(tmp_path / "a.ome.tif"), plugin="napari-sparsify")
    assert_array_equal(nsp.read_image(tmp_path / "a.ome.tif"), exact)
    choose_files(tmp_path / "a.atoms.zarr")
    press(widget, next(button for button in widget.offers if button.text == "Denoise all and save"))
    assert "rough" not in viewer.layers[-1].name + widget.summary.value
    assert_allclose(viewer.layers[-1].data, exact, atol=0.1)


def test_a_union_plays_beside_its_movie_and_its_classes_lie_on_it(viewer, tmp_path):
    source = viewer.add_image(shot(cortex(24, 48)), name="movie", scale=(0.5, 2, 2))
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
    again = nsp.submit(viewer, nsp.denoise, source, model=opened).result()
    assert_array_equal(again.union.matrix, result.union.matrix)
