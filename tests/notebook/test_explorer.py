"""The notebook's tools, driven from Python."""

import base64
import io
from types import SimpleNamespace

import dask.array as da
import numpy as np
import pandas as pd
import PIL.Image
import pytest
import tifffile
from numpy.testing import assert_allclose, assert_array_equal
from scenes import coil_kspace, cortex, noisy, phantom, picture, shaken, shot, tremor

import napari_sparsify as nsp


def sides(explorer):
    """What the browser has been sent, by title."""
    explorer.wait()
    sent = [side for side in explorer.stage.canvas.frame["sides"] if "url" in side]
    files = [io.BytesIO(base64.b64decode(side["url"].partition(",")[2])) for side in sent]
    return {s["title"]: np.asarray(PIL.Image.open(f)) for s, f in zip(sent, files, strict=True)}


def choose(control, label):
    control.label = next(own for own, _ in control.options if label in own)


def repeated(explorer, **variables):
    exec(explorer.code, variables)
    return variables["result"]


def quick(subject, **options):
    explorer = nsp.explore(subject, **options)
    explorer.tools["Denoise"].controls["method"].value = "orthonormal"
    return explorer


def run(explorer, tool="Denoise", **settings):
    explorer.tool.value = tool
    for name, value in settings.items():
        explorer.tools[tool].controls[name].value = value
    explorer.run()
    return explorer.wait()


def point(explorer, **message):
    explorer.stage.canvas._handle_custom_msg(message, [])
    explorer.wait()


def two_channels(frames=12):
    movie = np.stack([[picture(32), 10 * picture(32).T]] * frames) / 10
    items = [nsp.Axis.named("t", frames, 0.5, "s"), *map(nsp.Axis.named, "cyx", movie.shape[1:])]
    return nsp.Image(shot(movie), nsp.Axes.of(items, [nsp.Channel("GFP"), nsp.Channel("<b>")]))


def test_a_run_its_details_its_code_and_its_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    explorer = nsp.explore(noisy(np.stack([picture(48), 2 * picture(48)]) + 99).astype("u2"))
    explorer.tools["Denoise"].controls["strength"].value = 1.5
    assert "Preview" in sides(explorer) and explorer.saving.save.disabled
    explorer.run_button.click()
    explorer.run_button.click()
    result, saving = explorer.wait(), explorer.saving
    assert_array_equal(result.image, repeated(explorer).image)
    assert explorer.results == [result] and "Estimated gain" in explorer.summary.value
    first = sides(explorer)["1: denoised, strength 1.5"]
    explorer.stage.sliders.controls[0].value = 0
    assert not np.array_equal([*sides(explorer).values()][1], first)
    for role in ("residual", "uncertainty", "removed"):
        explorer.chooser.shown.value = role
        assert list(sides(explorer).values())[1].shape == (48, 48, 3)
        assert (
            explorer.stage.canvas.frame["sides"][1]["bar"]["unit"] in explorer.stage.caption.value
        )
    saving.file.path.value, saving.way.index = "<b>.ome.tif", 1
    saving.save.click()
    explorer.wait()
    assert "&lt;b&gt;" in explorer.status.value and nsp.read_image("<b>.ome.tif").dtype == "u2"
    explorer.tools["Denoise"].controls["strength"].value = 2
    assert saving.save.disabled and saving.code.disabled
    run(explorer)
    assert (saving.way.index, saving.file.path.value) == (1, "<b>.ome.tif")
    explorer.chooser.run.index, saving.way.index = 0, 0
    assert explorer.tools["Denoise"].controls["strength"].value == 1.5
    saving.save.click()
    assert "exists" in explorer.status.value
    saving.file.replace.value = True
    saving.save.click()
    explorer.wait()
    assert_array_equal(nsp.read_image("<b>.ome.tif"), result.image)


def test_of_a_huge_lazy_stack_only_what_is_in_view_is_read_and_sent():
    reads = []

    def chunk(block_id=None):
        reads.append(block_id)
        return noisy(np.zeros((1, 512, 512)), seed=sum(block_id))

    stack = da.map_blocks(
        chunk, chunks=((1,) * 1000, (512,) * 4, (512,) * 4), meta=np.empty((0, 0, 0))
    )
    explorer = nsp.explore(stack)
    assert max(sides(explorer)["Input"].shape) <= 1024 and {at[0] for at in reads} == {500}
    reads.clear()
    explorer.stage.canvas.viewport = [10, 110, 600, 800, 700]
    assert sides(explorer)["Input"].shape == (100, 200) and reads == [(500, 0, 1)]


def test_cancel_leaves_no_result():
    explorer = nsp.explore(picture())
    explorer.tool.value = "Learn"
    explorer.tools["Learn"].controls["n_iter"].value = 100_000
    explorer.run()
    assert explorer.run_button.disabled
    explorer.cancel_button.click()
    assert explorer.wait() is None and explorer.status.value == "Cancelled."


def test_a_model_is_rebuilt_at_any_sparsity_and_feeds_denoise():
    explorer, errors = nsp.explore(noisy(picture(48))), []
    run(explorer, "Learn", n_iter=3)
    for explorer.chooser.sparsity.value in (2, 30):
        before, after = sides(explorer).values()
        errors.append(np.abs(after.astype(int) - before).mean())
    assert errors[0] > 2 * errors[1] and "30 atoms per patch" in explorer.summary.value
    smaller = run(explorer, "Learn", patch_size=4)
    assert explorer.chooser.sparsity.value == smaller.sparsity == 3
    assert "from 3 atoms" in explorer.summary.value
    assert_array_equal(run(explorer).models[0].matrix, smaller.matrix)
    assert_array_equal(repeated(explorer).image, explorer.result.image)


@pytest.mark.parametrize("kind", ["scan", "image"])
def test_two_experiments_share_a_scale_and_the_chosen_one_is_denoised(kind):
    image = phantom(32, 32)
    explorer = nsp.explore(nsp.Scan.from_image(image) if kind == "scan" else image)
    good = run(explorer, "Reconstruct", pattern="random", acceleration=2, method="dct")
    run(explorer, "Reconstruct", pattern="regular", acceleration=4)
    assert (
        "acceleration is 2.3×" in explorer.summary.value and "PSNR" in explorer.listing.list.value
    )
    explorer.chooser.shown.value, explorer.chooser.against.index = "error", 1
    better, worse = sides(explorer).values()
    left, right = (side["bar"] for side in explorer.stage.canvas.frame["sides"])
    assert left == right and better.mean() < worse.mean() / 2
    explorer.chooser.shown.value = "mask"
    assert_array_equal(next(iter(sides(explorer).values())) > 0, good.scan.mask)
    explorer.chooser.run.index = 0
    assert_array_equal(repeated(explorer).image, good.image)
    assert_array_equal(run(explorer, method="dct").source, good.image)
    assert_array_equal(repeated(explorer).image, explorer.result.image)


def test_sense_is_one_click_from_a_comparison():
    explorer = nsp.explore(nsp.Scan.from_array(coil_kspace(phantom(32, 32)), coil_axis=0))
    first = run(explorer, "Reconstruct", pattern="regular", acceleration=2, method="dct")
    assert "faint lesion keeps about" in explorer.summary.value
    explorer.offers.children[0].click()
    assert [title.split()[-1] for title in sides(explorer)] == ["dct", "sense"]
    assert_array_equal(explorer.result.scan.mask, first.scan.mask)
    explorer.chooser.shown.value = "detail_kept"
    assert len(sides(explorer)) == 2 and not explorer.offers.children


def test_a_stack_gets_a_pattern_a_frame_and_a_click_plots_it():
    echoes = nsp.Scan.from_image(phantom(32, 32) * np.exp(-np.arange(5) / 3)[:, None, None])
    scan = nsp.Scan.from_array(echoes.data, axes=("echo", "y", "x"))
    explorer = nsp.explore(scan.with_times("echo", "EchoTime", np.arange(1, 6) / 100))
    result = run(explorer, "Reconstruct", pattern="lines", acceleration=2, method="dct")
    assert result.scan.mask.shape == (5, 32, 32) and "1 coil" in explorer.about.value
    point(explorer, click=[16.5, 12.5])
    assert explorer.figure.chart.x_label == "Echo time (ms)"
    assert_array_equal(explorer.figure.chart.curves[1].y, np.abs(result.image[:, 16, 12]))
    again = nsp.explore(result)
    run(again, "Reconstruct", pattern="random")
    assert "already 2.0× undersampled" in again.summary.value


def test_each_channel_has_its_name_its_contrast_its_scale_and_its_trace():
    explorer = quick(two_channels())
    result, stage = run(explorer), explorer.stage
    explorer.chooser.shown.value = "residual"
    point(explorer, click=[5.5, 9.5])
    stage.contrast.slider.value, dim = (100, 120), stage.map_range.scale.limits
    choose(stage.sliders.controls[1], "<b>")
    explorer.wait()
    assert stage.contrast.scale.limits[1] > 100 and stage.map_range.scale.limits[1] > 2 * dim[1]
    assert_array_equal(explorer.figure.chart.curves[0].y, result.source[:, 1, 5, 9])
    assert explorer.figure.chart.curves[0].x[-1] == 5.5
    choose(stage.sliders.controls[1], "GFP")
    explorer.wait()
    assert stage.contrast.slider.value == (100, 120)
    stage.contrast.auto.click()
    assert len(np.unique(sides(explorer)["Input"])) > 10


def test_regions_are_drawn_measured_saved_and_copied(tmp_path):
    explorer = quick(movie := two_channels())
    result, pane = run(explorer), explorer.measuring
    for top in (2, 20):
        point(explorer, outline=[[top, 4], [top, 10], [top + 5, 10], [top + 5, 4]])
    assert_allclose(explorer.table.raw[:12], movie[:, 0, 2:7, 4:10].mean(axis=(1, 2)))
    assert [name[0] for name in explorer.stage.canvas.frame["sides"][0]["regions"]["names"]] == [
        "1",
        "2",
    ]
    pane.dff.value = True
    point(explorer, click=[22, 6])
    assert (explorer.figure.chart.title, explorer.figure.chart.y_label) == ("Label 2, GFP", "ΔF/F")
    pane.file.path.value = str(tmp_path / "a.csv")
    pane.save.click()
    explorer.wait()
    exec(explorer.code, scope := {})
    pd.testing.assert_frame_equal(pd.read_csv(tmp_path / "a.csv"), scope["table"])
    second = run(explorer, strength=0.3)
    assert_allclose(
        explorer.table.denoised[:12], second.image[:, 0, 2:7, 4:10].mean(axis=(1, 2)), 1e-6
    )
    tifffile.imwrite(tmp_path / "labels.tif", np.eye(32, dtype="u1") * 7)
    pane.labels.value, explorer.chooser.run.index = str(tmp_path / "labels.tif"), 0
    pane.load.click()
    explorer.wait()
    pd.testing.assert_frame_equal(explorer.table, result.measure(7 * np.eye(32), dff=True))


def test_a_file_that_needs_an_answer_asks_unless_it_is_told(tmp_path):
    with tifffile.TiffWriter(path := tmp_path / "two.ome.tif", ome=True) as file:
        for side in (24, 32):
            file.write(noisy(picture(side)).astype("f4"))
    assert nsp.explore(path, scene=0).subject.shape == (24, 24)
    explorer = nsp.explore(path)
    explorer.answer.index = 1
    explorer.answer_button.click()
    explorer.wait()
    assert run(explorer, method="dct").image.shape == (32, 32) and "scene=1" in explorer.code
    assert_array_equal(repeated(explorer).image, explorer.result.image)
    with pytest.raises(TypeError, match="It takes scene"):
        nsp.explore(path, sceen=1)


def test_every_control_explains_itself():
    def controls(widget):
        children = getattr(widget, "children", ())
        yield from (own for child in children for own in controls(child))
        yield from [widget] * bool(getattr(widget, "description", ""))

    explorer = nsp.explore(two_channels(3))
    assert [own.description for own in controls(explorer.widget) if not own.tooltip] == []


def test_it_takes_results_models_and_files(tmp_path):
    model, colour = nsp.learn(picture(), n_iter=1), noisy(np.dstack([picture(40)] * 3))
    model.save(tmp_path / "m.npz")
    scan = nsp.Scan.from_image(phantom(32, 32)).undersample(nsp.sampling_mask((32, 32)))
    for result in (
        nsp.denoise(colour, method="dct", strength=2),
        nsp.reconstruct(scan, method="dct"),
        model,
    ):
        explorer = nsp.explore(result)
        assert explorer.result is result and len(sides(explorer)) == 1 + (result is not model)
        explorer.saving.methods.click()
        assert repeated(explorer) is result
        if hasattr(result, "settings"):
            shown = explorer.tools[explorer.tool.value].values()
            assert (shown["method"], shown["strength"]) == ("dct", result.settings["strength"])
        assert nsp.__version__ in explorer.saving.copied.value
    assert_array_equal(nsp.explore(tmp_path / "m.npz").result.matrix, model.matrix)
    assert len(sides(nsp.explore(model.approximate(picture())))) == 2


def test_a_second_run_keeps_the_typed_name_and_asks_again_to_replace(tmp_path):
    (path := tmp_path / "a.nii").write_text("precious")
    explorer = nsp.explore(nsp.denoise(noisy(picture(32))))
    explorer.saving.file.path.value = str(path)
    explorer.saving.save.click()
    explorer.saving.file.replace.value = True
    for button in (explorer.run_button, explorer.saving.save):
        button.click()
        explorer.wait()
    assert f"{path} exists" in explorer.status.value and path.read_text() == "precious"


def test_contrast_reaches_every_plane_that_was_shown():
    stack = noisy(np.stack([picture(32)] * 3)) * np.reshape([1, 0, 100], (3, 1, 1))
    explorer = nsp.explore(stack)
    explorer.stage.sliders.controls[0].value = 0
    assert len(np.unique(sides(explorer)["Input"])) > 100
    explorer.stage.sliders.controls[0].value = 2
    explorer.wait()
    assert explorer.stage.contrast.scale.reach[1] == pytest.approx(stack.max())
    assert np.mean(sides(explorer)["Input"] == 255) < 0.01


def test_code_repeats_a_run_on_a_result_or_a_scan(monkeypatch):
    image = noisy(picture(32))
    scope = {"nsp": nsp, "first": nsp.denoise(image), "scan": nsp.Scan.from_image(image)}
    shell = SimpleNamespace(user_ns=scope)
    monkeypatch.setattr("napari_sparsify.notebook.variables.get_ipython", lambda: shell)
    for name in ("first", "scan"):
        explorer = nsp.explore(scope[name])
        explorer.tool.value = "Denoise"
        explorer.run_button.click()
        result = explorer.wait()
        assert explorer.code.startswith(f"result = nsp.denoise(nsp.Image({name}.")
        assert_array_equal(repeated(explorer, **scope).image, result.image)
    scope["scan"], scope["mine"] = None, explorer
    assert "mine.subject.zero_filled" in explorer.code


def test_one_click_beside_a_note_decides_the_other_way():
    image = noisy(picture() + 12 * np.sin(0.9 * np.arange(96)), 8)
    explorer = nsp.explore(image)
    explorer.run()
    explorer.wait()
    assert "periodic pattern was kept" in explorer.summary.value
    explorer.tools["Denoise"].controls["method"].value = "dct"
    for label, keywords in (("Remove", "remove=['ripple']"), ("Keep", "keep=['ripple']")):
        next(b for b in explorer.offers.children if b.description == f"{label} ripple").click()
        assert explorer.wait().settings["method"] == "nonlocal"
        assert explorer.code.endswith(f".subject, {keywords})")
        assert ("Removed ripple" in explorer.summary.value) == (label == "Remove")


def test_a_long_lazy_movie_is_rough_until_its_store_is_written(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("napari_sparsify.denoising.result.QUICK_VALUES", 0)
    explorer = nsp.explore(da.from_array(shot(shaken(cortex(30), tremor(30)))))
    explorer.tools["Denoise"].controls["method"].value = "orthonormal"
    explorer.run()
    assert (
        "rough" in [*sides(explorer)][1]
        and explorer.saving.file.path.value == "denoised.atoms.zarr"
    )
    explorer.offers.children[0].click()
    assert "rough" not in [*sides(explorer)][1] and "Corrected the motion" in explorer.summary.value
    assert explorer.figure.chart.title == "Motion" and nsp.load_motion("denoised.atoms.zarr").found
    for role in ("registered", "motion"):
        explorer.chooser.shown.value = role
        assert role in list(sides(explorer))[1].lower()
    explorer.saving.way.label = "The motion"
    explorer.saving.save.click()
    explorer.wait()
    assert len(np.loadtxt("motion.csv", delimiter=",", skiprows=1)) == 30


def test_a_hot_pixel_leaves_the_contrast_slider_usable():
    image = shot(picture(48) / 10)
    image[3, 3] = 65535
    row = nsp.explore(image).stage.contrast
    low, high = row.slider.value
    row.slider.value = low, high - 10
    assert high - low > 100 and 0.8 * image[8:].max() > row.scale.limits[1] / 2 > 0
    row.slider.value = low, row.slider.max
    assert row.scale.limits[1] == 65535


def test_a_run_keeps_its_input_when_the_array_is_edited():
    explorer = quick(image := noisy(picture(32)))
    result, before = run(explorer), image.copy()
    image *= 2
    assert_array_equal(result.source, before)


def test_a_refused_preview_says_so():
    explorer = quick(noisy(picture(32)))
    form = explorer.tools["Denoise"]
    for name in ("remove", "keep"):
        choose(form.controls[name], "ipple")
    form.live.value = True
    explorer.wait()
    assert explorer.stage.canvas.frame["sides"][-1]["title"] == "No preview"
    assert "ripple" in explorer.status.value


def test_a_union_is_learned_played_and_reused_with_its_classes():
    explorer = quick(shot(cortex(24, 48)))
    union = run(explorer, "Learn", method="union", n_classes=3)
    assert len(union.classes) == 3 and "3 classes" in explorer.summary.value
    (first,) = sides(explorer).values()
    play = explorer.stage.sliders.box.children[0].children[-1]
    play.value = 0
    assert not np.array_equal(*sides(explorer).values(), first)
    assert run(explorer).union is union
    for role in ("classes", "union"):
        explorer.chooser.shown.value = role
        assert role in list(sides(explorer))[-1]


def test_a_movie_is_registered_saved_and_denoised_with_that_motion(tmp_path):
    explorer = quick(movie := shot(shaken(3 * cortex(12, 64), tremor(12))))
    motion, saving = run(explorer, "Register"), explorer.saving
    assert motion.found and explorer.figure.chart.title == "Motion" and len(sides(explorer)) == 2
    assert_array_equal(repeated(explorer).fields, motion.fields)
    for way, name in (("registered movie", "a.ome.tif"), ("The motion", "a.npz")):
        choose(saving.way, way)
        saving.file.path.value = str(tmp_path / name)
        saving.save.click()
        explorer.wait()
    assert_allclose(nsp.read_image(tmp_path / "a.ome.tif"), motion.register(movie), rtol=1e-6)
    assert_array_equal(nsp.load_motion(tmp_path / "a.npz"), motion)
    result = run(explorer)
    assert result.settings["motion"] == "given"
    assert_array_equal(repeated(explorer).image, result.image)
    explorer.chooser.shown.value = "mean"
    point(explorer, outline=[[20, 14], [20, 20], [25, 20], [25, 14]])
    explorer.measuring.dff.value, explorer.measuring.background.value = True, "0.5"
    explorer.wait()
    assert (explorer.table.background == 0.5).all() and explorer.table.reliable.all()
