"""A window that stays tidy, and alive."""

import subprocess
import sys
import threading

import dask.array as da
import numpy as np
import pytest
from napari.utils.notifications import notification_manager
from numpy.testing import assert_array_equal
from qtpy.QtWidgets import QApplication
from raw_files import write_cfl
from scenes import noisy, phantom, picture

import napari_sparsify as nsp
from napari_sparsify.core import executor, runtime
from napari_sparsify.denoising.plan import Plan


def visible(viewer):
    return [layer.name for layer in viewer.layers if layer.visible]


def two_channels(viewer):
    stack = noisy(np.stack([[picture(32) + 99, picture(32).T + 99]] * 3)).astype("u2")
    return viewer.add_image(stack, channel_axis=1, name=["a", "b"], axis_labels=tuple("zyx"))


def test_two_strengths_are_compared_and_one_is_kept(viewer, dock, choose_files, tmp_path):
    two_channels(viewer)
    widget = dock("Denoise")
    widget.set("Method", "dct")
    for strength in (1, 2):
        widget.set("Strength", strength, wait=False)
        widget.press("Denoise")
    first, second = ([f"{n} denoised, dct{more}" for n in "ab"] for more in ("", ", strength 2"))
    assert [layer.name for layer in viewer.layers] == ["a", "b", *first, *second]
    assert visible(viewer) == second and widget.value("Patch size") == "Automatic (6)"
    widget.set("Compare with", "1: dct")
    cells = [viewer.canvas.grid.position(n, viewer.layers) for n in range(6)]
    assert cells[::2] == cells[1::2] and len(set(cells)) == 3
    widget.set("Compare with", "Nothing")
    viewer.layers.selection.active = viewer.layers[first[1]]
    assert widget.run.name == first[0] and visible(viewer) == first
    widget.set("What to save", "The result, rounded to uint16")
    choose_files(tmp_path / "kept.ome.tif")
    widget.press("Save")
    saved = nsp.read_image(tmp_path / "kept.ome.tif")
    assert (saved.dtype, saved.shape, saved.settings["strength"]) == ("u2", (2, 3, 32, 32), 1)
    widget.press("Copy methods")
    assert "strength=1.0" in QApplication.clipboard().text()
    viewer.layers.selection.active = viewer.layers[second[0]]
    widget.set("Show", "uncertainty")
    widget.press("Remove this run")
    assert [layer.name for layer in viewer.layers] == ["a", "b", *first] and visible(
        viewer
    ) == first
    table = widget.view("runs").widget
    assert (table.rowCount(), table.columnCount()) == (2, 7)


def test_a_channels_preview_leaves_the_others_in_view(viewer, dock, qtbot):
    two_channels(viewer)
    widget = dock("Denoise")
    widget.set_all(Method="dct", Live_preview=True)
    qtbot.waitUntil(lambda: widget.bench.preview.exact, timeout=60_000)
    assert (
        visible(viewer) == ["a", "b preview"] and widget.front.preview.layer.blending == "additive"
    )
    widget.set("Live preview", False)
    assert visible(viewer) == ["a", "b"]


def test_changes_to_a_layer_are_followed_but_not_in_mid_run(viewer, dock, qtbot):
    layer = viewer.add_image(noisy(np.zeros((5, 32, 32))))
    widget = dock("Denoise")
    layer.axis_labels = tuple("zyx")
    assert widget.view("Axis z").item.value == "Z"
    layer.data = noisy(np.zeros((7, 32, 32)))
    assert widget.value("Axis z").startswith("7 ")
    widget.press("Denoise", wait=False)
    layer.data[:] += 1000
    widget.wait()
    assert np.abs(widget.run.main[0].data).max() < 10
    widget.set_all(Method="dct", Live_preview=True)
    qtbot.waitUntil(lambda: widget.bench.preview.exact, timeout=60_000)
    layer.data[:] += 1000
    qtbot.waitUntil(lambda: not widget.bench.preview.exact)
    qtbot.waitUntil(lambda: widget.bench.preview.exact, timeout=60_000)
    assert widget.front.preview.layer.data.mean() == pytest.approx(2000, abs=2)
    widget.set("Live preview", False)


def test_one_bad_layer_is_named_and_the_rest_are_done_as_volumes(
    viewer,
    dock,
):
    shapes = {"first": (5, 24, 24), "tiny": (5, 4, 4), "last": (6, 32, 24)}
    layers = [viewer.add_image(noisy(np.zeros(s)), name=n) for n, s in shapes.items()]
    widget = dock("Denoise")
    widget.set_all(Axis_0="volume", Method="dct", All_selected_layers=True)
    viewer.layers.selection = layers
    widget.press("Denoise")
    assert [run.outcome.settings["axes"] for run in widget.bench.runs] == [[0, 1, 2]] * 2
    assert "tiny: " in widget.status and "Denoised" in widget.text("summary")


def test_a_lazy_result_is_not_computed_for_3d_or_once_deleted(viewer, qtbot, monkeypatch):
    stack = da.from_array(noisy(np.zeros((40, 32, 32))), (1, 32, 32))
    job = nsp.submit(viewer, nsp.denoise, viewer.add_image(stack), series_axis=None, method="dct")
    job.result()
    (layer,), calls, apply = job.layers, [], Plan.apply
    qtbot.waitUntil(lambda: layer.loaded, timeout=30_000)
    monkeypatch.setattr(Plan, "apply", lambda *a: calls.append(1) or apply(*a))
    viewer.dims.ndisplay = 3
    layer.visible = True
    qtbot.wait(300)
    assert not layer.visible and not calls
    viewer.dims.ndisplay = 2
    qtbot.waitUntil(lambda: layer.visible and layer.loaded, timeout=30_000)

    def endless(*_):
        while True:
            runtime.checkpoint()

    monkeypatch.setattr(Plan, "apply", endless)
    viewer.dims.set_current_step(0, 1)
    qtbot.waitUntil(lambda: bool(executor._under_way))
    viewer.layers.remove(layer)
    qtbot.waitUntil(lambda: not executor._under_way)


def test_a_lazy_slice_arrives_though_its_source_is_sliced_meanwhile(viewer, qtbot, monkeypatch):
    source = viewer.add_image(da.from_array(noisy(np.zeros((40, 32, 32))), (1, 32, 32)))
    job = nsp.submit(viewer, nsp.denoise, source, series_axis=None, method="dct")
    job.result()
    (layer,), apply, go_on = job.layers, Plan.apply, threading.Event()
    qtbot.waitUntil(lambda: layer.loaded, timeout=30_000)
    monkeypatch.setattr(Plan, "apply", lambda *a: go_on.wait(30) and apply(*a))
    viewer.dims.set_current_step(0, 1)
    qtbot.waitUntil(lambda: bool(executor._under_way))
    source.visible = False
    source.visible = True
    go_on.set()
    qtbot.waitUntil(lambda: layer.loaded, timeout=10_000)
    np.testing.assert_array_equal(layer._slice.image.raw, layer.data[1])


def test_a_large_stored_result_shows_its_own_coarse_levels(viewer, tmp_path):
    source = viewer.add_image(noisy(np.zeros((2100, 64))))
    job = nsp.submit(viewer, nsp.denoise_to_disk, source, tmp_path / "a.ome.zarr", method="dct")
    job.result()
    assert job.layers[0].multiscale and np.asarray(job.layers[0].data[-1]).std() < 0.45


def test_learn_teaches(viewer, dock, qtbot):
    source = viewer.add_image(picture())
    widget = dock("Learn transform")
    widget.set("Iterations", 3)
    widget.press("Learn")
    errors = []
    for sparsity in (2, 20):
        widget.set("Atoms per patch", sparsity)
        assert f"{sparsity} atoms per patch" in widget.text("summary")
        errors.append(np.abs(widget.run.details["approximation"][0].data - source.data).mean())
    assert errors[0] > 3.2 * errors[1]
    widget.front.click((20, 35))
    assert "at 16, 32 is its mean and 20 atoms" in widget.chart("code").title
    assert len(widget.chart("code").tiles) == 12
    widget.set("Compare with", "Its input")
    assert len(visible(viewer)) == 3
    viewer.add_image(noisy(np.zeros((6, 24, 24))), axis_labels=tuple("zyx"))
    widget.press("Learn")
    assert [name for name in visible(viewer) if "atoms" in name] == [widget.run.main[0].name]
    assert "planes is one atom" in widget.run.main[0].name


def test_a_second_scan_takes_the_place_of_the_first(viewer, dock, qtbot):
    scan = nsp.Scan.from_image(phantom(32, 32))
    nsp.show(viewer, scan.with_spacing((2, 2)), name="one")
    widget = dock("Reconstruct MRI")
    widget.set("Drop samples", "Lines")
    widget.press("Reconstruct")
    widget.set("Compare with", "Its input")
    assert "one reference, lines 4×" in visible(viewer)
    widget.set("Compare with", "Nothing")
    with notification_manager:
        before = len(notification_manager.records)
        nsp.show(viewer, scan, name="two")
        qtbot.wait(300)
        assert notification_manager.records[before:] == []
    assert visible(viewer) == ["two fully sampled", "two k-space"]


def test_a_radial_file_points_to_the_button_for_it(viewer, dock, choose_files, tmp_path):
    spokes = np.ones(24) * np.linspace(-8, 8, 32)[:, None]
    choose_files(write_cfl(tmp_path / "k.cfl", np.exp(-np.abs(spokes))[None]))
    widget = dock("Reconstruct MRI")
    widget.press("Open raw file")
    assert "With a trajectory" in widget.status


def test_details_from_code(viewer):
    job = nsp.submit(viewer, nsp.denoise, noisy(picture(32)), details=["residual", "atoms"])
    assert_array_equal(job.result().residual, job.layers[1].data)
    assert len(job.layers) == 3
    with pytest.raises(ValueError, match="uncertainty"):
        nsp.show(viewer, job.result(), details=["doubt"])


def test_emptying_and_refilling_the_viewer_does_not_crash():
    code = """
import napari, numpy as np, napari_sparsify as nsp
from qtpy.QtTest import QTest
viewer = napari.Viewer()
viewer.window.add_plugin_dock_widget("napari-sparsify", "Denoise")
for _ in range(3):
    layer = viewer.add_image(np.random.default_rng(0).random((64, 64)))
    nsp.submit(viewer, nsp.denoise, layer, method="dct", details=["residual"]).result()
    QTest.qWait(300)
    viewer.layers.clear()
"""
    assert subprocess.run([sys.executable, "-c", code], timeout=200).returncode == 0


def test_a_comparison_can_be_ended_whatever_came_between(viewer, dock, qtbot):
    two_channels(viewer)
    widget = dock("Denoise")
    widget.set("Method", "dct")
    widget.press("Denoise")
    widget.set("Compare with", "Its input")
    viewer.window.remove_dock_widget("all")
    widget = dock("Denoise")
    assert widget.value("Compare with") == "Its input" and viewer.canvas.grid.enabled
    widget.set("Compare with", "Nothing")
    assert not viewer.canvas.grid.enabled
    viewer.layers.remove(widget.run.main[0])
    qtbot.waitUntil(lambda: visible(viewer) == ["a", "b denoised, dct"])
    viewer.layers.remove(widget.run.details["residual"][0])
    widget.press("Remove this run")
    assert visible(viewer) == [layer.name for layer in viewer.layers] == ["a", "b"]


def test_the_run_that_is_chosen_is_the_one_in_view(viewer, dock):
    widget = dock("Denoise")
    widget.set("Method", "dct")
    for name in "ab":
        viewer.add_image(noisy(picture(32)), name=name)
        widget.press("Denoise")
    widget.set("Run", "1:")
    assert visible(viewer)[-1] == widget.run.name == "a denoised, dct"
    widget.set("Run", "2:")
    second = widget.run
    widget.set("Strength", 2)
    widget.until(lambda: widget.front.preview.layer)
    viewer.layers.remove(widget.front.preview.layer)
    widget.until(lambda: not widget.bench.previewing)
    widget.press("Denoise")
    widget.run.main[0].visible, second.main[0].visible = False, True
    assert widget.run is second and "deleted" not in widget.bench.code
    viewer.layers.remove("b")
    assert "deleted" in widget.bench.code


def test_a_map_is_of_the_channel_that_is_selected(viewer, dock):
    two_channels(viewer)
    widget = dock("Denoise")
    widget.set("Method", "dct")
    widget.press("Denoise")
    viewer.layers.selection.active = widget.run.main[1]
    widget.set("Show", "Residual")
    assert visible(viewer)[2:] == ["b residual, dct"]
