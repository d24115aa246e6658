"""The real widgets, clicked in a real viewer."""

import csv

import numpy as np
import pytest
import tifffile
from numpy.testing import assert_allclose, assert_array_equal
from qtpy.QtCore import Qt
from qtpy.QtWidgets import QApplication, QScrollArea
from scenes import coil_kspace, noisy, phantom, photons_of, picture, rms, shot

import napari_sparsify as nsp
from napari_sparsify.app.inputs import AXIS_ROLES
from napari_sparsify.app.panels.items import Group, Note, Plot
from napari_sparsify.viewer import atoms
from napari_sparsify.viewer.layers import record_of

AXES = {letter: name for name, letter in AXIS_ROLES.items()}
NAMES = ["Denoise", "Learn transform", "Reconstruct MRI"]
AWKWARD = '<b>it\'s</b> "=a"\\'


def roles(layers):
    return [record_of(layer)["role"] for layer in layers]


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("Denoise", ["image", "residual", "uncertainty", "noise", "removed", "atoms"]),
        ("Learn transform", ["atoms", "approximation", "error", "response"]),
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
    viewer, dock, name, expected
):
    widget = dock(name)
    widget.press(name.split()[0])
    assert "first" in widget.status
    geometry = {
        "scale": (0.5, 0.25),
        "translate": (3, 4),
        "rotate": 10,
        "units": "um",
        "axis_labels": ("y", "x"),
    }
    source = viewer.add_image(noisy(picture(48)), name=AWKWARD, **geometry)
    widget.press(name.split()[0])
    assert len(viewer.layers) == 2
    for detail in widget.options("Show")[1:]:
        widget.set("Show", detail)
        assert widget.value("Show") == detail and viewer.layers[-1].visible
        assert [own.visible for own in viewer.layers[2:-1]].count(True) == 0
    viewer.layers[-1].visible, viewer.layers[2].visible = False, True
    assert widget.value("Show") == widget.options("Show")[1]
    first = viewer.layers[1:]
    assert (
        roles(first) == expected
        and widget.view("summary").widget.textFormat() == Qt.TextFormat.PlainText
    )
    assert (
        record_of(first[0])["version"] == nsp.__version__
        and record_of(first[0])["settings"]["method"]
    )
    assert_allclose(first[1].data_to_world((7, 9)), source.data_to_world((7, 9)))
    assert all(layer.units == source.units for layer in first)
    widget.press("Copy as code")
    scope = {"viewer": viewer}
    exec(QApplication.clipboard().text(), scope)
    assert_array_equal(scope["job"].layers[0].data, first[0].data)
    assert len(viewer.layers) == 2 + len(expected)


@pytest.mark.parametrize("name", NAMES)
def test_widgets_fit_a_narrow_dock_and_explain_themselves(viewer, dock, name):
    viewer.add_image(np.zeros((3, 9, 20, 20)), name="a very long name " * 10)
    widget = dock(name)
    assert widget.has("Method")
    widget.renderer.views[Group, "Advanced"].opener.click()
    assert widget.widget.findChild(QScrollArea).widget().minimumSizeHint().width() <= 335
    controls = [own for own in widget.items if not isinstance(own, Group | Note | Plot)]
    assert [own.key for own in controls if len(widget.view(own.key).widget.toolTip()) < 20] == []


def test_only_the_settings_that_apply_show(viewer, dock):
    widget = dock("Denoise")
    for method, shown in (
        ("K-SVD", ["Patch size", "Atoms", "Iterations"]),
        ("Nonlocal", ["Patch size"]),
    ):
        widget.set("Method", method)
        assert list(filter(widget.has, ("Patch size", "Atoms", "Iterations", "Update"))) == shown
    layer = viewer.add_image(picture())
    assert list(filter(widget.has, own := ("Motion", "Phase", "MRI magnitude"))) == [*own[1:]]
    layer.units = "um"
    assert not any(map(widget.has, own))


def test_a_model_learned_in_a_region_is_saved_and_used(viewer, dock, choose_files, tmp_path):
    source = viewer.add_image(noisy(picture()), scale=(2, 2))
    shapes = viewer.add_shapes([[0, 0], [81, 101]], shape_type="rectangle")
    learner, denoiser = dock("Learn transform"), dock("Denoise")
    learner.set_all(Region=shapes.name, Iterations=5)
    learner.press("Learn")
    model = learner.result
    assert_array_equal(learner.result.matrix, nsp.learn(source.data[:41, :51], n_iter=5).matrix)
    assert "The DCT" in learner.text("summary") and learner.chart("first").curves
    assert denoiser.value("Model") == learner.run.name
    choose_files(tmp_path / "m.npz", tmp_path / "m.npz")
    learner.press("Save")
    denoiser.press("Open a model")
    assert denoiser.value("Model") == "m square atoms"
    denoiser.press("Denoise")
    assert_array_equal(denoiser.result.models[0].matrix, model.matrix)


@pytest.mark.parametrize("is_opened", [False, True])
def test_atoms_explain_themselves(viewer, qtbot, is_opened):
    source = viewer.add_image(picture())
    mosaic = nsp.submit(viewer, nsp.learn, source, method="dct")
    model, layer = mosaic.result(), mosaic.layers[0]
    layer = nsp.show(viewer, model, like=source)[0] if is_opened else layer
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


def test_axes_come_from_the_file_and_can_be_changed(viewer, dock, choose_files, tmp_path):
    stack = noisy(np.zeros((2, 6, 24, 24))).astype(np.float32)
    metadata = {"axes": "TZYX", "PhysicalSizeZ": 2.0, "PhysicalSizeY": 0.5, "PhysicalSizeX": 0.5}
    tifffile.imwrite(tmp_path / "a.ome.tif", stack, metadata=metadata)
    viewer.open(tmp_path / "a.ome.tif")
    widget = dock("Denoise")
    assert [widget.view(f"Axis {name}").item.value for name in "tz"] == ["T", "Z"]
    widget.set("Method", "dct")
    widget.press("Denoise")
    assert widget.result.settings["axes"] == [1, 2, 3]
    choose_files(tmp_path / "out.ome.tif")
    widget.press("Save")
    (opened,) = viewer.open(tmp_path / "out.ome.tif", plugin="napari-sparsify")
    assert_array_equal(opened.data, widget.run.main[0].data)
    saved = nsp.read_image(tmp_path / "out.ome.tif").axes
    assert [(a.name, a.step) for a in saved] == [("t", None), ("z", 2), ("y", 0.5), ("x", 0.5)]
    widget.set_all(Input=viewer.layers[0].name, Axis_z=AXES["Q"])
    widget.press("Denoise")
    assert widget.result.settings["axes"] == [2, 3]


def test_several_layers_of_any_kind(
    viewer,
    dock,
):
    image = noisy(picture(48)).clip(0, 255)
    sources = [
        viewer.add_image(np.dstack([image] * 4).astype(np.uint8), rgb=True),
        viewer.add_image([image, image[::2, ::2]], multiscale=True),
        viewer.add_labels(image.astype(np.int32)),
    ]
    widget = dock("Denoise")
    widget.set_all(Method="dct", All_selected_layers=True)
    viewer.layers.selection = sources
    widget.press("Denoise")
    results = [layer for layer in viewer.layers if record_of(layer).get("role") == "image"]
    assert [(layer.data.shape, layer.rgb) for layer in results] == [
        ((48, 48, 4), True),
        *[((48, 48), False)] * 2,
    ]


def test_deleting_a_result_ends_its_comparison_and_summary(viewer, dock, qtbot):
    viewer.add_image(noisy(picture(48)))
    widget = dock("Denoise")
    widget.set("Method", "dct")
    widget.press("Denoise")
    widget.set("Compare with", "Its input")
    viewer.layers.clear()
    widget.until(lambda: not viewer.canvas.grid.enabled)
    assert widget.text("summary") == ""


def test_compare_and_the_table_of_runs(viewer, dock, choose_files, tmp_path):
    clean, source = viewer.add_image(picture()), viewer.add_image(noisy(picture()), name="=noisy")
    widget = dock("Denoise")
    widget.set("Reference", clean.name)
    widget.press("Denoise")
    assert all(word in widget.text("summary") for word in ("PSNR", "Estimated gain"))
    assert widget.chart("first").curves[0].label
    widget.set("Show", "residual")
    result, residual = viewer.layers[2:]
    before = [(layer, layer.visible) for layer in viewer.layers]
    widget.set("Compare with", "Its input")
    assert [layer for layer in viewer.layers if layer.visible] == [source, result, residual]
    source.contrast_limits = (10, 90)
    assert list(result.contrast_limits) == [10, 90] and sum(residual.contrast_limits) == 0
    assert viewer.canvas.grid.enabled and residual.colorbar.visible
    widget.set("Compare with", "Nothing")
    assert [(layer, layer.visible) for layer in viewer.layers] == before
    assert not viewer.canvas.grid.enabled
    widget.press("Save the list", tmp_path / "runs.csv")
    (row,) = csv.DictReader((tmp_path / "runs.csv").read_text("utf-8-sig").splitlines())
    assert (row["run"], row["method"]) == ("'=noisy denoised", "nonlocal")
    assert float(row["psnr"]) > 30.9


def test_the_preview_follows_the_view_and_matches_the_full_run(viewer, dock, qtbot):
    stack = noisy(np.stack([picture(256), picture(256).T]))
    source = viewer.add_image(stack, scale=(1, 2, 2), translate=(0, 5, 9))
    widget = dock("Denoise")
    widget.set("Live preview", True)
    for plane, centre, strength in ((0, (200, 300), 1), (1, (330, 150), 1.5)):
        viewer.dims.set_current_step(0, plane)
        viewer.scene.camera.center, viewer.scene.camera.zoom = centre, 6
        widget.set("Strength", strength)
        qtbot.wait(400)
        qtbot.waitUntil(lambda: widget.bench.preview.exact, timeout=60_000)
        shown = widget.front.preview.layer
        corner = np.rint(source.world_to_data(shown.data_to_world((0, 0, 0)))).astype(int)
        key = tuple(
            slice(start, start + size) for start, size in zip(corner, shown.data.shape, strict=True)
        )
        assert corner[0] == plane and shown.data.size < 256**2 / 8
        assert (
            rms(shown.data - nsp.denoise(stack, channel_axis=0, strength=strength).image[key])
            < 0.06 * 15
        )
    widget.set("Live preview", False)
    assert list(viewer.layers) == [source]


def test_to_disk_and_a_folder(viewer, dock, choose_files, tmp_path, qtbot):
    image = noisy(picture(48))
    viewer.add_image(image, scale=(0.5, 0.5), units="um")
    tifffile.imwrite(tmp_path / "a.tif", image)
    widget = dock("Denoise")
    choose_files(tmp_path / "a.ome.zarr", tmp_path, tmp_path / "out")
    widget.set("Method", "dct")
    widget.press("Denoise to disk")
    assert_array_equal(widget.run.main[0].data, nsp.denoise(image, method="dct").image)
    assert '"micrometer"' in (tmp_path / "a.ome.zarr" / "zarr.json").read_text()
    widget.press("Denoise a folder")
    assert "2 done" in widget.status


def test_an_ambiguous_raw_file_is_asked_about(viewer, dock, choose_files, tmp_path):
    kspace = coil_kspace(phantom(32, 32)) * nsp.sampling_mask((32, 32), acceleration=2)
    np.savez(tmp_path / "raw.npz", first=0 * kspace, second=kspace)
    widget = dock("Reconstruct MRI")
    choose_files(tmp_path / "raw.npz", tmp_path / "out.nii.gz")
    widget.press("Open raw file")
    assert widget.value("Variable") == "Choose…"
    widget.set("Variable", "second")
    assert (
        roles(viewer.layers) == ["scan", "mask", "kspace"] and widget.value("Drop samples") == "No"
    )
    widget.press("Reconstruct")
    assert list(widget.run.offered) == [
        "uncertainty",
        "detail_kept",
        "phase",
        "rss",
        "mask",
        "atoms",
    ]
    assert_array_equal(widget.run.main[0].data, np.abs(nsp.reconstruct(kspace, coil_axis=0).image))
    widget.press("Save")
    assert_array_equal(nsp.read_image(tmp_path / "out.nii.gz"), widget.run.main[0].data)


def test_a_full_scan_is_kept_whole_unless_a_mask_is_painted(
    viewer,
    dock,
):
    nsp.show(viewer, nsp.Scan.from_image(phantom(48, 48)), name="head")
    widget = dock("Reconstruct MRI")
    widget.set("Method", "dct")
    widget.press("Reconstruct")
    assert "Fully sampled" in widget.text("summary")
    widget.set("Drop samples", "Painted mask")
    widget.press("New mask to paint")
    viewer.layers["head painted mask"].paint((4, 4), 1)
    widget.press("Reconstruct")
    assert_array_equal(widget.result.scan.mask, viewer.layers["head painted mask"].data)
    assert "edited" not in widget.bench.code
    viewer.layers["head painted mask"].paint((40, 40), 1)
    assert "edited" in widget.bench.code
    assert all(word in widget.text("summary") for word in ("PSNR", "SSIM", "NMSE", "HFEN", "peak"))


@pytest.mark.parametrize(
    ("error", "said"),
    [
        (MemoryError(), "not enough memory"),
        (RuntimeError("odd"), "odd"),
        (SystemExit(), "SystemExit"),
        (ValueError("<b>No."), "<b>No."),
    ],
)
def test_any_error_frees_the_widget(viewer, dock, monkeypatch, error, said):
    def fail(*_):
        raise error

    monkeypatch.setattr("napari_sparsify.denoising.plan.Plan.apply", fail)
    viewer.add_image(noisy(picture()))
    widget = dock("Denoise")
    widget.press("Denoise")
    assert widget.view("Denoise").widget.isEnabled() and len(viewer.layers) == 1
    assert said in widget.status


def test_learning_shows_itself_and_can_be_cancelled(viewer, dock, qtbot):
    viewer.add_image(picture())
    widget = dock("Learn transform")
    widget.set("Iterations", 100_000)
    widget.press("Learn", wait=False)
    qtbot.waitUntil(lambda: len(viewer.layers) == 2 and widget.has("first"), timeout=30_000)
    widget.until(lambda: widget.view("first").drawing)
    assert not widget.view("Learn").widget.isEnabled()
    widget.press("Cancel")
    assert (widget.status, len(viewer.layers), widget.view("Learn").widget.isEnabled()) == (
        "Cancelled.",
        1,
        True,
    )


def test_closing_the_dock_ends_the_preview_but_not_the_job(viewer, dock, qtbot):
    viewer.add_image(noisy(picture(200)))
    widget = dock("Denoise")
    widget.set("Live preview", True, wait=False)
    widget.until(lambda: widget.front.preview.layer)
    viewer.window.remove_dock_widget("all")
    widget.until(lambda: len(viewer.layers) == 1)
    widget = dock("Denoise")
    widget.press("Denoise", wait=False)
    job = widget.bench.tasks[0]
    viewer.window.remove_dock_widget("all")
    widget.widget.deleteLater()
    job.result()
    qtbot.wait(300)
    assert roles(viewer.layers[1:]) == ["image"]


def test_a_field_of_cells_stays_and_one_click_decides_otherwise(
    viewer,
    dock,
):
    clean = photons_of("walls", 8)
    viewer.add_image(shot(clean), name="cells")
    widget = dock("Denoise")
    widget.press("Denoise")
    kept = widget.run
    assert rms(kept.main[0].data - clean) < 0.93 * np.sqrt(clean.mean())
    assert "Fine texture was kept" in widget.text("summary") and "remove=" not in widget.text(
        "summary"
    )
    viewer.add_image(noisy(clean), name="another")
    widget.press("Remove grain")
    assert widget.run.name == "cells denoised, grain removed"
    assert widget.has("Keep grain") and widget.value("Compare with") == kept.title
