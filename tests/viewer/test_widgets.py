"""The real widgets, clicked in a real viewer."""

import csv

import numpy as np
import pytest
import tifffile
from magicgui.widgets import Container, Label
from numpy.testing import assert_allclose, assert_array_equal
from qtpy.QtCore import Qt
from qtpy.QtWidgets import QApplication, QScrollArea
from scenes import coil_kspace, noisy, phantom, photons_of, picture, rms, shot

import napari_sparsify as nsp
from napari_sparsify.viewer import atoms
from napari_sparsify.viewer.layers import record_of

NAMES = ["Denoise", "Learn transform", "Reconstruct MRI"]
AWKWARD = '<b>it\'s</b> "=a"\\'


def roles(layers):
    return [record_of(layer)["role"] for layer in layers]


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("Denoise", ["image", "residual", "uncertainty", "noise", "removed", "atoms"]),
        ("Learn transform", ["atoms", "approximation", "error"]),
        (
            "Reconstruct MRI",
            [
                "image",
                "input",
                "uncertainty",
                "detail_kept",
                "reference",
                "error",
                "phase",
                "mask",
                "atoms",
            ],
        ),
    ],
)
def test_one_click_gives_a_layer_another_its_details_and_code_repeats_it(
    viewer, dock, press, name, expected
):
    widget = dock(name)
    press(widget)
    assert "first" in widget.status.value
    geometry = {
        "scale": (0.5, 0.25),
        "translate": (3, 4),
        "rotate": 10,
        "units": "um",
        "axis_labels": ("y", "x"),
    }
    source = viewer.add_image(noisy(picture(48)), name=AWKWARD, **geometry)
    press(widget)
    assert len(viewer.layers) == 2
    for button in widget.detail_buttons.values():
        press(widget, button)
        assert button.isChecked() and viewer.layers[-1].visible
    first = viewer.layers[1:]
    assert roles(first) == expected and widget.status.native.textFormat() == Qt.TextFormat.PlainText
    assert (
        record_of(first[0])["version"] == nsp.__version__
        and record_of(first[0])["settings"]["method"]
    )
    assert_allclose(first[1].data_to_world((7, 9)), source.data_to_world((7, 9)))
    assert all(layer.units == source.units for layer in first)
    press(widget, widget.code_button)
    scope = {"viewer": viewer}
    exec(QApplication.clipboard().text(), scope)
    assert_array_equal(scope["job"].layers[0].data, first[0].data)
    assert len(viewer.layers) == 2 + len(expected)


@pytest.mark.parametrize("name", NAMES)
def test_widgets_fit_a_narrow_dock_and_explain_themselves(viewer, dock, name):
    viewer.add_image(np.zeros((3, 9, 20, 20)), name="a very long name " * 10)
    widget = dock(name)
    widget.advanced.setChecked(True)
    assert widget.native.findChild(QScrollArea).widget().minimumSizeHint().width() <= 335

    def controls(parts):
        for part in parts:
            yield from controls(part) if isinstance(part, Container) else [part]

    every = controls(
        [
            *widget._groups,
            widget.run_button,
            widget.busy,
            *(w for w in widget._afterwards if isinstance(w, Container)),
        ]
    )
    assert [c.label for c in every if not c.tooltip and not isinstance(c, Label)] == []


def test_only_the_chosen_method_s_settings_show(dock):
    widget = dock("Denoise")
    widget.advanced.setChecked(True)
    for method, shown in (
        ("ksvd", ["patch_size", "n_atoms", "n_iter"]),
        ("nonlocal", ["patch_size"]),
    ):
        widget.method.value = method
        own = ("patch_size", "n_atoms", "n_iter", "update")
        assert [name for name in own if not widget.controls[name].native.isHidden()] == shown


def test_a_model_learned_in_a_region_is_saved_and_used(viewer, dock, press, choose_files, tmp_path):
    source = viewer.add_image(noisy(picture()), scale=(2, 2))
    shapes = viewer.add_shapes([[0, 0], [81, 101]], shape_type="rectangle")
    learner, denoiser = dock("Learn transform"), dock("Denoise")
    learner.region.value, learner.controls["n_iter"].value = shapes, 5
    press(learner)
    assert_array_equal(
        learner.job.result().matrix, nsp.learn(source.data[:41, :51], n_iter=5).matrix
    )
    assert "The DCT" in learner.summary.value and learner.plots[0].chart.curves
    assert denoiser.model.value is learner.job.layers[0]
    choose_files(tmp_path / "m.npz", tmp_path / "m.npz")
    press(learner, learner.save_button)
    press(denoiser, denoiser.open_button)
    press(denoiser)
    assert_array_equal(denoiser.job.result().models[0].matrix, learner.job.result().matrix)


def test_atoms_explain_themselves(viewer, qtbot):
    source = viewer.add_image(picture())
    mosaic = nsp.submit(viewer, nsp.learn, source, method="dct")
    model, layer = mosaic.result(), mosaic.layers[0]
    event = type(
        "Event",
        (),
        {"position": layer.data_to_world((4, 13)), "pos": np.zeros(2), "type": "mouse_release"},
    )
    atoms._hover(viewer, event)
    assert viewer.canvas.overlays.text.text.startswith(f"Atom 1: {model.energy_share[1]:.1%}")
    list(atoms._click(viewer, event))
    qtbot.waitUntil(lambda: record_of(viewer.layers[-1])["role"] == "response")
    expected = model.matrix[1] @ picture()[16:24, 26:34].ravel()
    assert viewer.layers[-1].data[20, 30] == pytest.approx(expected, rel=1e-4)


def test_axes_come_from_the_file_and_can_be_changed(viewer, dock, press, choose_files, tmp_path):
    stack = noisy(np.zeros((2, 6, 24, 24))).astype(np.float32)
    metadata = {"axes": "TZYX", "PhysicalSizeZ": 2.0, "PhysicalSizeY": 0.5, "PhysicalSizeX": 0.5}
    tifffile.imwrite(tmp_path / "a.ome.tif", stack, metadata=metadata)
    viewer.open(tmp_path / "a.ome.tif")
    widget = dock("Denoise")
    assert [box.value for box in widget.axes.boxes.values()] == ["T", "Z"]
    press(widget)
    assert widget.job.result().settings["axes"] == [1, 2, 3]
    choose_files(tmp_path / "out.ome.tif")
    press(widget, widget.save_button)
    (opened,) = viewer.open(tmp_path / "out.ome.tif", plugin="napari-sparsify")
    assert_array_equal(opened.data, widget.job.layers[0].data)
    saved = nsp.read_image(tmp_path / "out.ome.tif").axes
    assert [(a.name, a.step) for a in saved] == [("t", None), ("z", 2), ("y", 0.5), ("x", 0.5)]
    widget.image.value = viewer.layers[0]
    widget.axes.boxes[1].value = "Q"
    press(widget)
    assert widget.job.result().settings["axes"] == [2, 3]


def test_several_layers_of_any_kind(viewer, dock, press):
    image = noisy(picture(48)).clip(0, 255)
    sources = [
        viewer.add_image(np.dstack([image] * 4).astype(np.uint8), rgb=True),
        viewer.add_image([image, image[::2, ::2]], multiscale=True),
        viewer.add_labels(image.astype(np.int32)),
    ]
    widget = dock("Denoise")
    widget.several.value, viewer.layers.selection = True, sources
    press(widget)
    results = [layer for layer in viewer.layers if record_of(layer).get("role") == "image"]
    assert [(layer.data.shape, layer.rgb) for layer in results] == [
        ((48, 48, 4), True),
        *[((48, 48), False)] * 2,
    ]


def test_deleting_a_result_ends_its_comparison_and_summary(viewer, dock, press, qtbot):
    viewer.add_image(noisy(picture(48)))
    widget = dock("Denoise")
    press(widget)
    press(widget, widget.compare_button)
    viewer.layers.clear()
    qtbot.waitUntil(lambda: not viewer.canvas.grid.enabled and widget.summary.value == "")


def test_compare_and_the_table_of_runs(viewer, dock, press, choose_files, tmp_path):
    clean, source = viewer.add_image(picture()), viewer.add_image(noisy(picture()), name="=noisy")
    widget = dock("Denoise")
    widget.reference.value = clean
    press(widget)
    assert all(word in widget.summary.value for word in ("PSNR", "Estimated gain"))
    assert widget.plots[0].chart.curves[0].label
    press(widget, widget.detail_buttons["residual"])
    result, residual = viewer.layers[2:]
    before = [(layer, layer.visible) for layer in viewer.layers]
    press(widget, widget.compare_button)
    assert [layer for layer in viewer.layers if layer.visible] == [source, result, residual]
    source.contrast_limits = (10, 90)
    assert list(result.contrast_limits) == [10, 90] and sum(residual.contrast_limits) == 0
    assert viewer.canvas.grid.enabled and residual.colorbar.visible
    press(widget, widget.compare_button)
    assert [(layer, layer.visible) for layer in viewer.layers] == before
    assert not viewer.canvas.grid.enabled
    press(widget, widget.runs_button)
    choose_files(tmp_path / "runs.csv")
    widget.runs_dialog.save.click()
    (row,) = csv.DictReader((tmp_path / "runs.csv").read_text("utf-8-sig").splitlines())
    assert (row["run"], row["method"]) == ("'=noisy denoised", "nonlocal") and float(
        row["psnr"]
    ) > 25


def test_the_preview_follows_the_view_and_matches_the_full_run(viewer, dock, qtbot):
    stack = noisy(np.stack([picture(256), picture(256).T]))
    source = viewer.add_image(stack, scale=(1, 2, 2), translate=(0, 5, 9))
    widget = dock("Denoise")
    widget.live.value = True
    for plane, centre, strength in ((0, (200, 300), 1), (1, (330, 150), 1.5)):
        viewer.dims.set_current_step(0, plane)
        viewer.scene.camera.center, viewer.scene.camera.zoom, widget.strength.value = (
            centre,
            6,
            strength,
        )
        qtbot.wait(400)
        qtbot.waitUntil(lambda: widget.preview.exact, timeout=60_000)
        shown = widget.preview.layer
        corner = np.rint(source.world_to_data(shown.data_to_world((0, 0, 0)))).astype(int)
        key = tuple(
            slice(start, start + size) for start, size in zip(corner, shown.data.shape, strict=True)
        )
        assert corner[0] == plane and shown.data.size < 256**2 / 2
        assert (
            rms(shown.data - nsp.denoise(stack, channel_axis=0, strength=strength).image[key])
            < 0.1 * 15
        )
    widget.live.value = False
    assert list(viewer.layers) == [source]


def test_to_disk_and_a_folder(viewer, dock, press, choose_files, tmp_path, qtbot):
    image = noisy(picture(48))
    viewer.add_image(image, scale=(0.5, 0.5), units="um")
    tifffile.imwrite(tmp_path / "a.tif", image)
    widget = dock("Denoise")
    choose_files(tmp_path / "a.ome.zarr", tmp_path, tmp_path / "out")
    press(widget, widget.disk_button)
    assert_array_equal(widget.job.layers[0].data, nsp.denoise(image).image)
    assert '"micrometer"' in (tmp_path / "a.ome.zarr" / "zarr.json").read_text()
    press(widget, widget.folder_button)
    assert "2 done" in widget.status.value


def test_an_ambiguous_raw_file_is_asked_about(viewer, dock, press, choose_files, tmp_path):
    kspace = coil_kspace(phantom(32, 32)) * nsp.sampling_mask((32, 32), acceleration=2)
    np.savez(tmp_path / "raw.npz", first=0 * kspace, second=kspace)
    widget = dock("Reconstruct MRI")
    choose_files(tmp_path / "raw.npz", tmp_path / "out.nii.gz")
    press(widget, widget.open_button)
    widget.answer.native.setCurrentText("variable = second")
    press(widget, widget.answer_button)
    assert roles(viewer.layers) == ["scan", "mask", "kspace"] and widget.pattern.value is None
    press(widget)
    assert list(widget.detail_buttons) == [
        "uncertainty",
        "detail_kept",
        "phase",
        "rss",
        "mask",
        "atoms",
    ]
    assert_array_equal(
        widget.job.layers[0].data, np.abs(nsp.reconstruct(kspace, coil_axis=0).image)
    )
    press(widget, widget.save_button)
    assert (tmp_path / "out.nii.gz").exists()


def test_a_full_scan_is_kept_whole_unless_a_mask_is_painted(viewer, dock, press):
    nsp.show(viewer, nsp.Scan.from_image(phantom(48, 48)))
    widget = dock("Reconstruct MRI")
    press(widget)
    assert "Fully sampled" in widget.summary.value
    widget.pattern.value = "painted"
    press(widget, widget.paint_button)
    widget.mask.value.paint((4, 4), 1)
    press(widget)
    assert_array_equal(widget.job.result().scan.mask, widget.mask.value.data)
    assert all(word in widget.summary.value for word in ("PSNR", "SSIM", "NMSE", "HFEN", "peak"))


@pytest.mark.parametrize(
    ("error", "said"),
    [
        (MemoryError(), "not enough memory"),
        (RuntimeError("odd"), "odd"),
        (SystemExit(), "SystemExit"),
        (ValueError("<b>No."), "<b>No."),
    ],
)
def test_any_error_frees_the_widget(viewer, dock, press, monkeypatch, error, said):
    def fail(*_):
        raise error

    monkeypatch.setattr("napari_sparsify.denoising.plan.Plan.apply", fail)
    viewer.add_image(noisy(picture()))
    widget = dock("Denoise")
    press(widget)
    assert widget.run_button.enabled and len(viewer.layers) == 1
    assert said in widget.status.value


def test_learning_shows_itself_and_can_be_cancelled(viewer, dock, press, qtbot):
    viewer.add_image(picture())
    widget = dock("Learn transform")
    widget.controls["n_iter"].value = 100_000
    press(widget, wait=False)
    qtbot.waitUntil(lambda: len(viewer.layers) == 2 and bool(widget.plots[0].chart), timeout=30_000)
    assert not widget.run_button.enabled
    press(widget, widget.cancel_button)
    assert (widget.status.value, len(viewer.layers), widget.run_button.enabled) == (
        "Cancelled.",
        1,
        True,
    )


def test_closing_the_dock_ends_the_preview_but_not_the_job(viewer, dock, press, qtbot):
    viewer.add_image(noisy(picture(200)))
    widget = dock("Denoise")
    press(widget, wait=False)
    job, widget.live.value = widget.task, True
    viewer.window.remove_dock_widget("all")
    widget.native.deleteLater()
    job.result()
    qtbot.wait(300)
    assert roles(viewer.layers[1:]) == ["image"]


def test_a_field_of_cells_stays_and_one_click_decides_otherwise(viewer, dock, press):
    clean = photons_of("walls", 8)
    viewer.add_image(shot(clean), name="cells")
    widget = dock("Denoise")
    press(widget)
    kept = widget.chosen
    assert rms(kept.main[0].data - clean) < np.sqrt(clean.mean())
    assert "Fine texture was kept" in widget.summary.value and "remove=" not in widget.summary.value
    widget.image.value = viewer.add_image(noisy(clean), name="another")
    (offer,) = widget.offers
    assert offer.text == "Remove grain"
    press(widget, offer)
    assert widget.chosen.name == "cells denoised, grain removed"
    assert [button.text for button in widget.offers] == ["Keep grain"]
