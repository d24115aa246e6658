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
from panels import Panels
from scenes import coil_kspace, cortex, noisy, phantom, picture, shaken, shot, tremor

import napari_sparsify as nsp
from napari_sparsify.app.settings import Choice


class Page(Panels):
    """An explorer, as the browser would work it."""

    groups = (
        "questions",
        "viewing",
        "tab Tools",
        "tab Measure",
        "tab Save",
        "tab Runs",
        "busy",
        "plots",
    )

    def __init__(self, subject, **options):
        self.explorer = explorer = nsp.explore(subject, **options)
        self.renderer, self.bench, self.stage = explorer._renderer, explorer._bench, explorer._stage
        self.wait = explorer.wait

    def set(self, label, value):
        view = self.view(label)
        assert not view.widget.disabled
        if isinstance(view.item.setting, Choice):
            view.widget.index = self.index(label, value)
        else:
            view.widget.value = value
        self.wait()

    def value(self, label):
        return self.view(label).widget.value

    def press(self, key, *paths):
        for box, path in zip(self.view(key).names, paths, strict=False):
            box.value = str(path)
        assert not self.view(key).button.disabled
        self.view(key).button.click()
        return self.wait()

    def run(self, tool="Denoise", **settings):
        self.explorer._tools.value = tool
        self.set_all(**settings)
        return self.press(tool)

    def point(self, **message):
        self.stage.canvas._handle_custom_msg(message, [])
        self.wait()

    def draw(self, top, left, bottom, right):
        self.point(outline=[[top, left], [top, right], [bottom, right], [bottom, left]])

    @property
    def sides(self):
        """What the browser has been sent, by title."""
        self.wait()
        sent = [side for side in self.stage.canvas.frame["sides"] if "url" in side]
        files = [io.BytesIO(base64.b64decode(side["url"].partition(",")[2])) for side in sent]
        return {s["title"]: np.asarray(PIL.Image.open(f)) for s, f in zip(sent, files, strict=True)}

    def repeated(self, **variables):
        exec(self.explorer.code, variables)
        return variables["result"]


def quick(subject, method="Orthonormal (fast)"):
    (page := Page(subject)).set("Method", method)
    return page


def two_channels(frames=12):
    movie = np.stack([[picture(32), 10 * picture(32).T]] * frames) / 10
    items = [nsp.Axis.named("t", frames, 0.5, "s"), *map(nsp.Axis.named, "cyx", movie.shape[1:])]
    return nsp.Image(shot(movie), nsp.Axes.of(items, [nsp.Channel("GFP"), nsp.Channel("<b>")]))


def test_a_run_its_details_its_code_and_its_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    page = Page(noisy(np.stack([picture(48), 2 * picture(48)]) + 99).astype("u2"))
    page.set("Strength", 1.2)
    assert "Preview" in page.sides and not page.has("Save")
    for _ in range(2):
        page.view("Denoise").button.click()
    result = page.wait()
    assert_array_equal(result.image, page.repeated().image)
    assert page.explorer.results == [result] and "Estimated gain" in page.text("summary")
    first = page.sides["1: denoised, strength 1.2"]
    page.stage.sliders.controls[0].value = 0
    assert not np.array_equal([*page.sides.values()][1], first)
    for title in ("Residual", "Uncertainty", "Removed signal"):
        page.set("Show", title)
        assert list(page.sides.values())[1].shape == (48, 48, 3)
        assert page.stage.canvas.frame["sides"][1]["bar"]["unit"] in page.stage.view.caption
    page.set("What to save", "uint16")
    page.press("Save", "<b>.ome.tif")
    assert "&lt;b&gt;" in page.explorer._right.children[-2].value
    assert nsp.read_image("<b>.ome.tif").dtype == "u2"
    page.set("Strength", 2)
    assert page.view("Save").button.disabled and page.view("Copy as code").button.disabled
    page.run()
    assert (
        "uint16" in page.value("What to save") and page.view("Save").names[0].value == "<b>.ome.tif"
    )
    page.set_all(Run="1:", What_to_save="The result")
    assert page.value("Strength") == 1.2
    page.press("Save")
    assert "exists" in page.status
    page.view("Save").replace.value = True
    page.press("Save")
    assert_array_equal(nsp.read_image("<b>.ome.tif"), result.image)


def test_of_a_huge_lazy_stack_only_what_is_in_view_is_read_and_sent():
    reads = []

    def chunk(block_id=None):
        reads.append(block_id)
        return noisy(np.zeros((1, 512, 512)), seed=sum(block_id))

    stack = da.map_blocks(
        chunk, chunks=((1,) * 1000, (512,) * 4, (512,) * 4), meta=np.empty((0, 0, 0))
    )
    page = Page(stack)
    assert max(page.sides["Input"].shape) <= 1024 and {at[0] for at in reads} == {500}
    reads.clear()
    page.stage.canvas.viewport = [10, 110, 600, 800, 700]
    assert page.sides["Input"].shape == (100, 200) and reads == [(500, 0, 1)]


def test_cancel_leaves_no_result():
    page = Page(picture())
    page.explorer._tools.value = "Learn"
    page.set("Iterations", 100_000)
    page.explorer.run()
    assert page.view("Learn").button.disabled
    assert page.press("Cancel") is None and page.status == "Cancelled."


def test_models_are_seen_compared_at_one_sparsity_and_feed_denoise():
    page, errors = Page(image := noisy(picture(48))), []
    model = page.run("Learn", Iterations=3)
    page.set("Atoms per patch", model.sparsity + 1e-12)  # as a browser answers
    assert [own.shape for own in page.sides.values()] == [model.mosaic().shape]
    page.point(click=[4, 13])
    assert page.value("Show") == "Response of atom 1"
    assert_allclose(page.bench.chosen.details["response"], model.response(image, 1), atol=1e-3)
    for sparsity in (2, 32):
        page.set("Atoms per patch", sparsity)
        before, after = page.sides.values()
        errors.append(np.abs(after.astype(int) - before).mean())
    assert errors[0] > 3.3 * errors[1] and "32 atoms per patch" in page.text("summary")
    page.point(click=[20, 35])
    assert "at 16, 32 is its mean and 32 atoms" in page.chart("code").title
    smaller = page.run("Learn", Patch_size=4)
    assert [row["atoms per patch"] for row in page.rows("runs")] == [32, 8]
    assert_array_equal(page.run().models[0].matrix, smaller.matrix)
    assert_array_equal(page.repeated().image, page.result.image)


@pytest.mark.parametrize("method", ["square", "kplane"])
def test_the_energy_left_out_is_that_of_the_rebuilt_image(method):
    page = Page(image := noisy(picture(48)))
    page.explorer._tools.value = "Learn"
    page.view("Method").item.set(method)
    page.run("Learn", Iterations=3, Patch_size=4)
    patches = image.reshape(12, 4, 12, 4)
    held = np.sum((patches - patches.mean(axis=(1, 3), keepdims=True)) ** 2)
    missed = np.sum((page.result.approximate(image).image - image) ** 2)
    assert page.rows("runs")[0]["energy left out"] == pytest.approx(missed / held, abs=1e-3)


@pytest.mark.parametrize("kind", ["scan", "image"])
def test_two_experiments_share_a_scale_and_the_chosen_one_is_denoised(kind):
    image = phantom(32, 32)
    page = Page(nsp.Scan.from_image(image) if kind == "scan" else image)
    good = page.run("Reconstruct", Drop_samples="Random", Acceleration=2, Method="dct")
    page.run("Reconstruct", Drop_samples="Regular", Acceleration=4)
    assert "acceleration is 2.3×" in page.text("summary") and page.rows("runs")[1]["psnr"] > 25
    page.set_all(Show="Error", Compare_with="1:")
    better, worse = page.sides.values()
    left, right = (side["bar"] for side in page.stage.canvas.frame["sides"])
    assert left == right and better.mean() < worse.mean() / 15
    page.set("Show", "mask")
    assert_array_equal(next(iter(page.sides.values())) > 0, good.scan.mask)
    page.set("Run", "1:")
    assert_array_equal(page.repeated().image, good.image)
    assert_array_equal(page.run(Method="dct").source, good.image)
    assert_array_equal(page.repeated().image, page.result.image)


def test_sense_is_one_click_from_a_comparison():
    page = Page(nsp.Scan.from_array(coil_kspace(phantom(32, 32)), coil_axis=0))
    first = page.run("Reconstruct", Drop_samples="Regular", Acceleration=2, Method="dct")
    assert "faint lesion keeps about" in page.text("summary")
    page.press(*page.bench.offers)
    assert [title.split()[-1] for title in page.sides] == ["dct", "sense"]
    assert_array_equal(page.result.scan.mask, first.scan.mask)
    page.set("Show", "Detail kept")
    assert len(page.sides) == 2 and not page.bench.offers


def test_an_undersampled_scan_is_not_denoised_and_a_full_one_is():
    scan = nsp.Scan.from_image(phantom(32, 32))
    for own in (scan, scan.undersample(nsp.sampling_mask((32, 32)))):
        page = Page(own)
        page.explorer._tools.value = "Denoise"
        is_refused = page.view("Denoise").button.disabled
        assert is_refused == ("Reconstruct it first" in page.text("about")) == (own is not scan)


def test_a_stack_gets_a_pattern_a_frame_and_a_click_plots_it():
    echoes = nsp.Scan.from_image(phantom(32, 32) * np.exp(-np.arange(5) / 3)[:, None, None])
    page = Page(nsp.Scan.from_array(echoes.data, axes=("echo", "y", "x")))
    result = page.run("Reconstruct", Drop_samples="Lines", Acceleration=2, Method="dct")
    assert result.scan.mask.shape == (5, 32, 32) and "1 coil" in page.text("about")
    page.point(click=[16.5, 12.5])
    assert_array_equal(page.chart("first").curves[1].y, np.abs(result.image[:, 16, 12]))
    page.set("Times", "10, 20, 30, 40, 55")
    assert (page.chart("first").x_label, page.chart("first").curves[0].x[-1]) == (
        "Echo time (ms)",
        55,
    )
    again = Page(result)
    again.run("Reconstruct", Drop_samples="Random")
    assert "already 2.0× undersampled" in again.text("summary")


def test_each_channel_has_its_name_its_contrast_its_scale_and_its_trace():
    page = quick(two_channels(), "dct")
    result, stage = page.run(), page.stage
    page.set("Show", "Residual")
    page.point(click=[5.5, 9.5])
    stage.contrast.slider.value, dim = (100, 120), stage.map_range.scale.limits
    stage.sliders.controls[1].label = "<b>"
    page.wait()
    assert stage.contrast.scale.limits[1] > 100 and stage.map_range.scale.limits[1] > 2 * dim[1]
    assert_array_equal(page.chart("first").curves[0].y, result.source[:, 1, 5, 9])
    assert page.chart("first").curves[0].x[-1] == 5.5
    stage.sliders.controls[1].label = "GFP"
    page.wait()
    assert stage.contrast.slider.value == (100, 120)
    stage.contrast.auto.click()
    assert len(np.unique(page.sides["Input"])) > 10


def test_regions_are_drawn_measured_saved_and_copied(tmp_path):
    page = quick(movie := two_channels(), "dct")
    result, explorer = page.run(), page.explorer
    for top in (2, 20):
        page.draw(top, 4, top + 5, 10)
    assert_allclose(explorer.table.raw[:12], movie[:, 0, 2:7, 4:10].mean(axis=(1, 2)))
    assert [name[0] for name in page.stage.canvas.frame["sides"][0]["regions"]["names"]] == [
        "1",
        "2",
    ]
    page.set("ΔF/F", True)
    page.point(click=[22, 6])
    assert (page.chart("one").title, page.chart("one").y_label) == ("Region 2, GFP", "ΔF/F")
    assert page.stage.canvas.mark == [20, 25, 4, 10]
    page.view("all").click(0.5, page.view("all").drawing.places[2])
    assert page.stage.canvas.mark == [2, 7, 4, 10] and page.view("regions").widget.picked == 0
    page.press("Save the table", tmp_path / "a.csv")
    exec(explorer.code, scope := {})
    pd.testing.assert_frame_equal(pd.read_csv(tmp_path / "a.csv"), scope["table"])
    second = page.run(Strength=0.3)
    assert_allclose(
        explorer.table.denoised[:12], second.image[:, 0, 2:7, 4:10].mean(axis=(1, 2)), 1e-6
    )
    tifffile.imwrite(tmp_path / "labels.tif", np.eye(32, dtype="u1") * 7)
    page.set("Run", "1:")
    page.press("Load regions", tmp_path / "labels.tif")
    pd.testing.assert_frame_equal(explorer.table, result.measure(7 * np.eye(32), dff=True))


def test_bad_input_loses_no_region_and_good_input_reaches_the_table_and_the_file(tmp_path):
    page = quick(shot(cortex(12, 32)))
    page.run()
    page.draw(2, 4, 7, 10)
    before, explorer = page.explorer.table, page.explorer
    tifffile.imwrite(tmp_path / "labels.tif", np.eye(31, dtype="u1"))
    page.press("Load regions", tmp_path / "labels.tif")
    assert "31" in page.status
    for label, text in (
        ("Times", "0,5"),
        ("Times", "1, 2, 3 s"),
        ("Times", "-1"),
        ("Pixel size", "big"),
    ):
        page.set(label, text)
        assert page.status and "unexpectedly" not in page.status
    pd.testing.assert_frame_equal(explorer.table, before)
    page.set_all(Times="4 Hz", Pixel_size="500 nm")
    assert not page.status and explorer.table.time.iloc[-1] == 2.75
    page.press("Clear")
    page.press("Undo")
    exec(explorer.code, scope := {})
    pd.testing.assert_frame_equal(scope["table"], explorer.table)
    page.press("Save", tmp_path / "a.ome.tif")
    assert [axis.step for axis in nsp.read_image(tmp_path / "a.ome.tif").axes] == [0.25, 0.5, 0.5]


def test_a_file_that_needs_an_answer_asks_unless_it_is_told(tmp_path):
    with tifffile.TiffWriter(path := tmp_path / "two.ome.tif", ome=True) as file:
        for side in (24, 32):
            file.write(noisy(picture(side)).astype("f4"))
    assert nsp.explore(path, scene=0).subject.shape == (24, 24)
    page = Page(path)
    assert page.value("Scene") == "Choose…"
    for side in (24, 32):
        page.set("Scene", str(side))
        assert page.explorer.subject.shape == (side, side)
    assert page.run(Method="dct").image.shape == (32, 32) and "scene=1" in page.explorer.code
    assert_array_equal(page.repeated().image, page.result.image)
    with pytest.raises(TypeError, match="It takes scene"):
        nsp.explore(path, sceen=1)


def test_every_control_explains_itself():
    def controls(widget):
        children = getattr(widget, "children", ())
        yield from (own for child in children for own in controls(child))
        yield from [widget] * bool(getattr(widget, "description", ""))

    explorer = nsp.explore(two_channels(3))
    explorer.run()
    explorer.wait()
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
        page = Page(result)
        assert page.explorer.result is result and len(page.sides) == 1 + (result is not model)
        page.press("Copy methods")
        assert page.repeated() is result and nsp.__version__ in page.text("copied")
        if hasattr(result, "settings"):
            assert (
                "DCT" in page.value("Method")
                and page.value("Strength") == result.settings["strength"]
            )
    assert_array_equal(nsp.explore(tmp_path / "m.npz").result.matrix, model.matrix)
    assert len(Page(model.approximate(picture())).sides) == 2


def test_a_second_run_keeps_the_typed_name_and_asks_again_to_replace(tmp_path):
    (path := tmp_path / "a.nii").write_text("precious")
    page = Page(nsp.denoise(noisy(picture(32))))
    page.press("Save", path)
    page.view("Save").replace.value = True
    page.run()
    page.press("Save")
    assert f"{path} exists" in page.status and path.read_text() == "precious"


def test_contrast_reaches_every_plane_that_was_shown():
    stack = noisy(np.stack([picture(32)] * 3)) * np.reshape([1, 0, 100], (3, 1, 1))
    page = Page(stack)
    page.stage.sliders.controls[0].value = 0
    assert len(np.unique(page.sides["Input"])) > 170
    page.stage.sliders.controls[0].value = 2
    page.wait()
    assert page.stage.contrast.scale.reach[1] == pytest.approx(stack.max())
    assert np.mean(page.sides["Input"] == 255) < 0.01


def test_code_repeats_a_run_on_a_result_or_a_scan(monkeypatch):
    image = noisy(picture(32))
    scope = {"nsp": nsp, "first": nsp.denoise(image), "scan": nsp.Scan.from_image(image)}
    shell = SimpleNamespace(user_ns=scope)
    monkeypatch.setattr("napari_sparsify.notebook.variables.get_ipython", lambda: shell)
    for name in ("first", "scan"):
        page = Page(scope[name])
        result = page.run()
        assert page.explorer.code.startswith(f"result = nsp.denoise(nsp.Image({name}.")
        assert_array_equal(page.repeated(**scope).image, result.image)
    scope["scan"], scope["mine"] = None, page.explorer
    assert "mine.subject.zero_filled" in page.explorer.code


def test_one_click_beside_a_note_decides_the_other_way():
    page = Page(noisy(picture() + 12 * np.sin(0.9 * np.arange(96)), 8))
    page.run()
    assert "periodic pattern was kept" in page.text("summary")
    page.set("Method", "dct")
    for label, keywords in (("Remove", "remove=['ripple']"), ("Keep", "keep=['ripple']")):
        assert page.press(f"{label} ripple").settings["method"] == "nonlocal"
        assert page.explorer.code.endswith(f".subject, {keywords})")
        assert ("Removed ripple" in page.text("summary")) == (label == "Remove")


def test_a_long_lazy_movie_is_denoised_once_and_then_only_looked_at(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("napari_sparsify.denoising.result.QUICK_VALUES", 0)
    page = quick(da.from_array(shot(shaken(3 * cortex(30, 56), tremor(30)))))
    page.run()
    monkeypatch.setattr("napari_sparsify.denoising.plan.Plan.apply", None)
    assert "rough" not in [*page.sides][1] and "Corrected the motion" in page.text("summary")
    assert page.chart("first").title == "Motion"
    page.point(click=[20, 20])
    assert len(page.chart("first").curves[1].y) == 30
    for title in ("Registered", "Motion", "Residual", "Mean image"):
        page.set("Show", title)
        assert title.lower() in list(page.sides)[1] and not page.status
    page.press("Save")
    assert nsp.load_motion("denoised.atoms.zarr").found
    page.set("What to save", "The motion")
    page.press("Save")
    assert len(np.loadtxt("motion.csv", delimiter=",", skiprows=1)) == 30


def test_a_movie_that_is_too_long_to_keep_is_rough_and_goes_to_a_store(tmp_path, monkeypatch):
    monkeypatch.setattr("napari_sparsify.denoising.result.QUICK_VALUES", 0)
    monkeypatch.setattr("napari_sparsify.core.block_array.BlockArray.can_keep_all", False)
    page = quick(da.from_array(shot(cortex(30, 32))))
    page.run()
    assert "rough" in [*page.sides][1] and page.options("Show") == ["Result", "Atoms"]
    page.set("Strength", 1.5)
    assert page.press("Denoise to disk", tmp_path / "a.atoms.zarr").settings["strength"] == 1.5
    assert "rough" not in [*page.sides][1] and len(set(page.options("Run"))) == 2
    assert_array_equal(page.repeated().image, page.result.image)


def test_a_hot_pixel_leaves_the_contrast_slider_usable():
    image = shot(picture(48) / 10)
    image[3, 3] = 65535
    row = Page(image).stage.contrast
    low, high = row.slider.value
    row.slider.value = low, high - 10
    assert high - low > 100 and 0.8 * image[8:].max() > row.scale.limits[1] / 2 > 0
    row.slider.value = low, row.slider.max
    assert row.scale.limits[1] == 65535


def test_a_run_keeps_its_input_when_the_array_is_edited():
    page = quick(image := noisy(picture(32)))
    result, before = page.run(), image.copy()
    assert "edited" not in page.explorer.code
    image *= 2
    assert np.array_equal(result.source, before) and "edited" in page.explorer.code


def test_a_refused_preview_says_so():
    page = quick(noisy(picture(32)))
    page.set_all(Also_remove="Ripple", Keep="Ripple", Live_preview=True)
    assert page.stage.canvas.frame["sides"][-1]["title"] == "No preview"
    assert "ripple" in page.status and "=" not in page.status


def test_a_preview_follows_the_phase(tmp_path):
    page, seen = quick(np.abs(noisy(picture(32)))), []
    page.set("Live preview", True)
    for turn in (0, 1):
        np.save(
            path := tmp_path / f"{turn}.npy", noisy(np.zeros((32, 32)), 0.1 + turn).clip(-3.1, 3.1)
        )
        page.set("Phase", str(path))
        seen.append(page.sides["Preview"])
    assert not np.array_equal(*seen)


def test_a_union_is_learned_played_and_reused_with_its_classes():
    page = quick(shot(cortex(24, 32)))
    union = page.run("Learn", Method="union", Classes=3)
    assert len(union.classes) == 3 and "3 classes" in page.text("summary")
    (first,) = page.sides.values()
    page.stage.sliders.controls[0].value = 0
    assert not np.array_equal(*page.sides.values(), first)
    assert page.run().union is union
    for role in ("classes", "union"):
        page.set("Show", role)
        assert role in list(page.sides)[-1]


def test_a_movie_is_registered_saved_and_denoised_with_that_motion(tmp_path):
    page = quick(movie := shot(shaken(3 * cortex(12, 64), tremor(12))))
    motion = page.run("Register")
    assert motion.found and page.chart("first").title == "Motion" and len(page.sides) == 2
    assert_array_equal(page.repeated().fields, motion.fields)
    for way, name in (("registered movie", "a.ome.tif"), ("The motion", "a.npz")):
        page.set("What to save", way)
        page.press("Save", tmp_path / name)
    assert_allclose(nsp.read_image(tmp_path / "a.ome.tif"), motion.register(movie), rtol=1e-6)
    assert_array_equal(nsp.load_motion(tmp_path / "a.npz"), motion)
    result = page.run()
    assert result.settings["motion"] == "given"
    assert_array_equal(page.repeated().image, result.image)
    page.set("Draw", "Rectangle")
    assert page.value("Show") == "Mean image"
    page.draw(20, 14, 25, 20)
    page.set("ΔF/F", True)
    page.set("Background", "0.5")
    assert (page.explorer.table.background == 0.5).all() and page.explorer.table.reliable.all()
