"""From a picture to a number, and from one tool to the next, in the real viewer."""

import numpy as np
import pandas as pd
import tifffile
from numpy.testing import assert_allclose
from qtpy.QtWidgets import QApplication, QFileDialog
from scenes import cortex, firing, noisy, phantom, picture, shaken, shot, tremor

import napari_sparsify as nsp


def test_regions_are_drawn_measured_saved_and_copied(
    viewer, dock, press, choose_files, qtbot, tmp_path, monkeypatch
):
    (tmp_path / "data").mkdir()
    movie = shot(firing(20)[0]).astype("u2")
    described = {"axes": "TYX", "TimeIncrement": 0.25, "PhysicalSizeX": 2, "PhysicalSizeY": 2}
    tifffile.imwrite(tmp_path / "data" / "a.ome.tif", movie, metadata=described)
    (source,) = viewer.open(tmp_path / "data" / "a.ome.tif", plugin="napari-sparsify")
    denoiser = dock("Denoise")
    denoiser.method.value = "orthonormal"
    viewer.add_labels(np.zeros((48, 48), "u1"))
    assert denoiser.image.value is source
    press(denoiser)
    press(denoiser, denoiser.measure_button)
    widget = dock("Measure")
    press(widget, widget.draw_button)
    viewer.layers["regions"].add_rectangles([[[4.5, 5.5], [10.5, 12.5]]])
    widget.dff.value = True
    qtbot.waitUntil(lambda: widget.plot.chart is not None, timeout=30_000)
    assert (widget.plot.chart.x_label, widget.plot.chart.y_label) == ("Time (s)", "ΔF/F")
    assert widget.numbers.rowCount() == 1
    opened_in = []
    choose_files(tmp_path / "table.csv")
    monkeypatch.setattr(
        QFileDialog, "exec", lambda own: opened_in.append(own.directory().path()) or 1
    )
    press(widget, widget.save_button)
    table = pd.read_csv(tmp_path / "table.csv")
    assert opened_in == [str(tmp_path / "data")] and table.time.iloc[-1] == 4.75
    assert_allclose(table.raw, movie[:, 5:11, 6:13].mean(axis=(1, 2)))
    press(widget, widget.code_button)
    exec(QApplication.clipboard().text(), scope := {"viewer": viewer})
    pd.testing.assert_frame_equal(scope["table"], table)

    tifffile.imwrite(tmp_path / "cells.tif", firing(1)[1][0] * np.uint8(4))
    choose_files(tmp_path / "cells.tif", tmp_path / "pixel.csv")
    press(widget, widget.load_button)
    qtbot.waitUntil(lambda: widget.plot.chart is not None, timeout=30_000)
    viewer.layers["cells"].paint((30, 30), 9)
    assert widget.bench.table is None
    qtbot.waitUntil(lambda: widget.numbers.rowCount() == 2 and widget.task is None, timeout=30_000)
    traces = dock("Traces")
    traces.show_at((0, 18, 20))
    qtbot.waitUntil(lambda: traces.task is None)
    traces.save_button.native.click()
    assert pd.read_csv(tmp_path / "pixel.csv").to_numpy()[-1, :2].tolist() == [
        4.75,
        movie[-1, 9, 10],
    ]


def test_the_errors_of_two_experiments_are_compared_on_one_scale(viewer, dock, press):
    nsp.show(viewer, nsp.Scan.from_image(phantom(32, 32)))
    widget, errors = dock("Reconstruct MRI"), []
    widget.method.value, widget.acceleration.value = "dct", 2
    for widget.pattern.value in ("random", "regular"):
        press(widget)
        press(widget, widget.detail_buttons["error"])
        errors += widget.chosen.details["error"]
    assert errors[0].contrast_limits == errors[1].contrast_limits and errors[1].colorbar.visible
    assert "% of the peak" in widget.caption.value
    press(widget, widget.compare_button)
    assert [layer for layer in viewer.layers if layer.visible][2:] == errors


def test_a_movie_that_is_shorter_than_the_open_one_comes_into_view(viewer):
    viewer.add_image(np.zeros((50, 16, 16)), scale=(10, 1, 1))
    (layer,) = nsp.show(viewer, noisy(np.stack([picture(16)] * 5)))
    assert 0 <= viewer.dims.point[0] <= 4 and layer.visible


def test_docks_keep_up_with_new_runs_new_names_and_moved_labels(viewer, dock, press, qtbot):
    source = viewer.add_image(noisy(picture(32)), name="cells")
    labels = viewer.add_labels(np.eye(32, dtype="u1"))
    denoiser, widget = dock("Denoise"), dock("Measure")
    assert denoiser.image.value is source
    denoiser.method.value, widget.regions.value = "dct", labels
    press(denoiser)
    second = nsp.submit(viewer, nsp.denoise, source, method="dct", strength=2).result()
    assert denoiser.chosen.result is widget.chosen.result is second
    source.name, labels.name = "renamed", "rois"
    assert (denoiser.image.value, widget.regions.value) == (source, labels)
    qtbot.waitUntil(lambda: widget.bench.table is not None and widget.task is None)
    assert "layers['renamed']" in widget.bench.code and "layers['rois']" in widget.bench.code
    labels.translate = (9, 9)
    qtbot.waitUntil(lambda: "do not lie on the image's pixels" in widget.status.value)
    assert widget.bench.table is None


def test_a_movie_is_registered_and_its_motion_is_denoised_and_measured_with(
    viewer, dock, press, choose_files, qtbot, tmp_path
):
    clean = shaken(3 * cortex(16, 64), tremor(16))
    clean[5:8] = 0.1
    source, widget = viewer.add_image(movie := shot(clean), name="movie"), dock("Register")
    press(widget)
    motion, registered = widget.chosen.result, viewer.layers["movie registered"]
    assert_allclose(registered.data, motion.register(movie))
    assert not motion.reliable[6] and "Could not place 3 of 16" in widget.summary.value
    denoiser = dock("Denoise")
    assert widget.image.value is denoiser.image.value is source
    denoiser.method.value, denoiser.motion.value = "dct", registered
    press(denoiser)
    result = denoiser.chosen.result
    assert result.settings["motion"] == "given"
    press(denoiser, denoiser.detail_buttons["activity"])
    assert_allclose(denoiser.chosen.details["activity"][0].data[3], result.activity_image)
    labels = viewer.add_labels(np.pad(np.ones((6, 6), "u1"), (14, 28)))
    press(denoiser, denoiser.measure_button)
    measurer = dock("Measure")
    measurer.regions.value = labels
    measurer.dff.value = measurer.bleaching.value = True
    measurer.background.value = "ring"
    measurer.background.native.editingFinished.emit()
    qtbot.waitUntil(lambda: measurer.plot.chart is not None, timeout=30_000)
    assert measurer.plot.chart.shaded == [(4.5, 7.5)]
    table = measurer.bench.table.table()
    press(measurer, measurer.code_button)
    assert "bleaching=True, background='ring'" in QApplication.clipboard().text()
    exec(QApplication.clipboard().text(), scope := {"viewer": viewer})
    pd.testing.assert_frame_equal(scope["table"], table)
