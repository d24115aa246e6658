"""From a picture to a number, and from one tool to the next, in the real viewer."""

import numpy as np
import pandas as pd
import roifile
import tifffile
from matplotlib.colors import to_rgb
from numpy.testing import assert_allclose
from qtpy.QtWidgets import QApplication, QFileDialog
from scenes import cortex, firing, noisy, phantom, picture, shaken, shot, tremor

import napari_sparsify as nsp
from napari_sparsify.viewer.runs import point_in


def test_regions_are_drawn_measured_saved_and_copied(
    viewer, dock, choose_files, qtbot, tmp_path, monkeypatch
):
    (tmp_path / "data").mkdir()
    movie = shot(firing(20)[0]).astype("u2")
    described = {"axes": "TYX", "TimeIncrement": 0.25, "PhysicalSizeX": 2, "PhysicalSizeY": 2}
    tifffile.imwrite(tmp_path / "data" / "a.ome.tif", movie, metadata=described)
    (source,) = viewer.open(tmp_path / "data" / "a.ome.tif", plugin="napari-sparsify")
    denoiser = dock("Denoise")
    denoiser.set("Method", "dct")
    viewer.add_labels(np.zeros((48, 48), "u1"))
    assert denoiser.value("Input") == source.name
    denoiser.press("Denoise")
    denoiser.press("Measure")
    widget = dock("Measure")
    widget.press("Draw regions")
    viewer.layers["regions"].add_rectangles([[[4.5, 5.5], [10.5, 12.5]]])
    widget.set("ΔF/F", True)
    widget.until(lambda: widget.has("one"))
    assert (widget.chart("one").x_label, widget.chart("one").y_label) == ("Time (s)", "ΔF/F")
    assert widget.view("regions").widget.rowCount() == 1 and widget.value("Show") == "Mean image"
    assert [layer.name for layer in viewer.layers[-2:]] == ["regions", "regions' numbers"]
    assert viewer.layers.selection.active.mode == "add_ellipse"
    opened_in = []
    choose_files(tmp_path / "table.csv")
    monkeypatch.setattr(
        QFileDialog, "exec", lambda own: opened_in.append(own.directory().path()) or 1
    )
    widget.press("Save the table")
    table = pd.read_csv(tmp_path / "table.csv")
    assert opened_in == [str(tmp_path / "data")] and table.time.iloc[-1] == 4.75
    assert_allclose(table.raw, movie[:, 5:11, 6:13].mean(axis=(1, 2)))
    widget.press("Copy as code")
    exec(QApplication.clipboard().text(), scope := {"viewer": viewer})
    pd.testing.assert_frame_equal(scope["table"], table)

    tifffile.imwrite(tmp_path / "cells.tif", firing(1)[1][0] * np.uint8(4))
    choose_files(tmp_path / "cells.tif", tmp_path / "pixel.csv")
    widget.press("Load regions")
    widget.until(lambda: widget.has("one"))
    viewer.layers["cells"].paint((30, 30), 9)
    assert widget.bench.measuring.table is None
    widget.until(lambda: widget.has("regions") and len(widget.rows("regions")) == 2)
    colours = [viewer.layers["cells"].get_color(label)[:3] for label in (4, 9)]
    assert_allclose([to_rgb(colour) for _, colour in widget.chart("all").rows], colours, atol=0.01)
    assert list(viewer.layers["regions' numbers"].text.values) == ["4", "9"]
    widget.front.click((0, 60, 60))
    assert widget.chart("one").title.startswith("Region 9")
    traces = dock("Traces")
    traces.widget.show_at((0, 18, 20))
    traces.press("Save the traces")
    assert pd.read_csv(tmp_path / "pixel.csv").to_numpy()[-1, :2].tolist() == [
        4.75,
        movie[-1, 9, 10],
    ]


def test_the_errors_of_two_experiments_are_compared_on_one_scale(
    viewer,
    dock,
):
    nsp.show(viewer, nsp.Scan.from_image(phantom(32, 32)))
    widget, errors = dock("Reconstruct MRI"), []
    for pattern in ("Random", "Regular"):
        widget.set_all(Method="dct", Drop_samples=pattern, Acceleration=2)
        widget.press("Reconstruct")
        widget.set("Show", "error")
        errors += widget.run.details["error"]
    assert errors[0].contrast_limits == errors[1].contrast_limits and errors[1].colorbar.visible
    assert "% of the peak" in widget.text("caption")
    widget.set("Compare with", "1:")
    assert [layer for layer in viewer.layers if layer.visible][2:] == errors


def test_a_movie_that_is_shorter_than_the_open_one_comes_into_view(viewer):
    viewer.add_image(np.zeros((50, 16, 16)), scale=(10, 1, 1))
    (layer,) = nsp.show(viewer, noisy(np.stack([picture(16)] * 5)))
    assert 0 <= viewer.dims.point[0] <= 4 and layer.visible


def test_docks_keep_up_with_new_runs_new_names_and_moved_labels(viewer, dock, qtbot):
    source = viewer.add_image(noisy(picture(32)), name="cells")
    labels = viewer.add_labels(np.eye(32, dtype="u1"))
    denoiser, widget = dock("Denoise"), dock("Measure")
    assert denoiser.value("Input") == source.name
    denoiser.set("Method", "dct")
    denoiser.press("Denoise")
    second = nsp.submit(viewer, nsp.denoise, source, method="dct", strength=2).result()
    assert denoiser.result is widget.result is second
    source.name, labels.name = "renamed", "rois"
    assert (denoiser.value("Input"), widget.value("Regions")) == ("renamed", "rois")
    widget.until(lambda: widget.has("regions"))
    assert "layers['renamed']" in widget.bench.code and "layers['rois']" in widget.bench.code
    labels.translate = (9, 9)
    assert point_in(labels, (12, 20.2), second.axes) == (3, 11)
    qtbot.waitUntil(lambda: "do not lie on the image's pixels" in widget.status)
    assert widget.bench.measuring.table is None


def test_a_movie_is_registered_and_its_motion_is_denoised_and_measured_with(
    viewer, dock, choose_files, qtbot, tmp_path
):
    clean = shaken(3 * cortex(16, 64), tremor(16))
    clean[5:8] = 0.1
    source, widget = viewer.add_image(movie := shot(clean), name="movie"), dock("Register")
    widget.press("Register")
    motion, registered = widget.result, viewer.layers["movie registered"]
    assert_allclose(registered.data, motion.register(movie))
    assert not motion.reliable[6] and "Could not place 3 of 16" in widget.text("summary")
    denoiser = dock("Denoise")
    assert widget.value("Input") == denoiser.value("Input") == source.name
    denoiser.set("Method", "dct")
    assert denoiser.value("Motion") == "As in movie registered"
    denoiser.press("Denoise")
    result = denoiser.result
    assert result.settings["motion"] == "given"
    denoiser.set("Show", "activity")
    assert_allclose(denoiser.run.details["activity"][0].data[3], result.activity_image)
    labels = viewer.add_labels(np.pad(np.ones((6, 6), "u1"), (14, 28)))
    denoiser.press("Measure")
    measurer = dock("Measure")
    assert measurer.value("Regions") == labels.name
    measurer.set("ΔF/F", True)
    measurer.set_all(Follow_bleaching=True, Background="ring")
    measurer.until(lambda: measurer.has("one"))
    assert measurer.chart("one").shaded == [(4.5, 7.5)]
    table = measurer.bench.measuring.table.table()
    measurer.press("Copy as code")
    assert "bleaching=True, background='ring'" in QApplication.clipboard().text()
    exec(QApplication.clipboard().text(), scope := {"viewer": viewer})
    pd.testing.assert_frame_equal(scope["table"], table)


def test_a_long_recording_from_opening_to_table_and_after_a_restart(
    viewer, dock, monkeypatch, tmp_path
):
    monkeypatch.setattr("napari_sparsify.denoising.result.QUICK_VALUES", 0)
    monkeypatch.setattr("napari_sparsify.io.formats._LAZY_FROM_BYTES", 0)
    tifffile.imwrite(tmp_path / "a.tif", shot(firing(30)[0]).astype("u2"), metadata={"axes": "TYX"})
    widget, measurer = dock("Denoise"), dock("Measure")
    widget.press("Open an image", tmp_path / "a.tif")
    assert not isinstance(viewer.layers[0].data, np.ndarray)
    widget.set_all(Method="Orthonormal", Live_preview=True)
    widget.until(lambda: widget.front.preview.layer)
    widget.press("Denoise")
    assert [layer.name for layer in viewer.layers] == ["a", "a denoised, orthonormal"]

    def measured(corners):
        measurer.press("Draw regions")
        viewer.layers["regions"].add_rectangles(corners)
        measurer.set("Times", "20 Hz")
        measurer.until(
            lambda: measurer.has("regions") and len(measurer.rows("regions")) == len(corners)
        )
        return measurer.bench.measuring.table.table()

    monkeypatch.setattr("napari_sparsify.denoising.plan.Plan.apply", None)
    widget.set("Show", "Residual")
    first = measured([cell := [[4.5, 5.5], [10.5, 12.5]]])
    widget.press("Save", tmp_path / "a denoised.ome.tif")
    viewer.layers.clear()
    widget.press("Open an image", tmp_path / "a denoised.ome.tif")
    assert widget.view("Open it with its recording").item.asks[0].name == "a.tif"
    widget.press("Open it with its recording", tmp_path / "a.tif")
    assert not widget.status
    second = measured([cell, [[20, 20], [28, 28]]])
    pd.testing.assert_frame_equal(second[:30], first, rtol=1e-3)
    measurer.until(lambda: list(viewer.layers["regions' numbers"]._view_text) == ["1", "2"])
    assert first.time.iloc[-1] == 29 / 20 and widget.result.axes[0].step == 0.05


def test_the_table_follows_an_undo_a_paste_and_a_new_scale(viewer, dock, qtbot):
    source = viewer.add_image(image := noisy(picture(32)))
    (result,) = nsp.show(viewer, nsp.denoise(image, method="dct"), like=source)
    labels, widget = viewer.add_labels(np.zeros((32, 32), "u1")), dock("Measure")

    def means(count):
        widget.until(lambda: widget.has("regions") and len(widget.rows("regions")) == count)
        return widget.bench.measuring.table.table().raw.tolist()

    labels.paint((5, 5), 1)
    labels.paint((22, 22), 2)
    both = means(2)
    labels.undo()
    assert means(1) == both[:1]
    widget.press("Draw regions")
    (shapes := viewer.layers["regions"]).add_rectangles([[[4.5, 5.5], [10.5, 12.5]]])
    shapes.selected_data = {0}
    shapes._copy_data()
    widget.until(lambda: widget.bench.measuring.regions)
    shapes._paste_data()
    assert_allclose(means(2), image[5:11, 6:13].mean())
    source.scale = result.scale = (0.65, 0.65)
    assert widget.bench.measuring.table is None
    assert_allclose(means(2), image[5:11, 6:13].mean())
    table = widget.bench.measuring.table
    shapes.refresh()
    qtbot.wait(600)
    assert widget.bench.measuring.table is table
    widget.set("Pixel size", "2 µm")
    widget.set("Pixel size", "0,5")
    assert widget.value("Pixel size") == "2 µm" and "not understood" in widget.status


def test_imagej_s_regions_keep_their_names_and_pixels(viewer, dock, choose_files, tmp_path):
    corners = {"soma": [[4, 4], [20, 20], [4, 20]], "bg": [[30, 8], [40, 18], [40, 8]]}
    rois = [roifile.ImagejRoi.frompoints(corners[name], name=name) for name in corners]
    roifile.roiwrite(path := tmp_path / "RoiSet.zip", rois)
    nsp.show(viewer, result := nsp.denoise(noisy(picture(48)), method="dct"))
    choose_files(path)
    (widget := dock("Measure")).press("Load regions")
    widget.until(lambda: widget.has("regions"))
    pd.testing.assert_frame_equal(
        result.measure(widget.bench.measuring.regions.labels), result.measure(path)
    )
    shapes = viewer.layers["RoiSet"]
    shapes.selected_data = {1}
    shapes.mode = "add_rectangle"
    shapes.add_rectangles([[[30, 30], [40, 40]]])
    widget.until(lambda: widget.has("regions") and len(widget.rows("regions")) == 3)
    assert widget.bench.measuring.table.rois.names == ("soma", "bg", "")
    assert "'soma')" in widget.bench.measuring.code


def test_one_mask_serves_the_channels_that_are_registered_together(viewer):
    movie = shaken(3 * cortex(16, 64), tremor(16))
    layers = [viewer.add_image(shot(movie, seed)) for seed in (0, 1)]
    mask = viewer.add_labels(np.ones(movie.shape[1:], "u1"))
    assert nsp.submit(viewer, nsp.register, layers, mask=mask).result(60).found
