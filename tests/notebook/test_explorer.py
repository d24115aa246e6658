"""The notebook's tools, driven from Python."""

import base64
import io
from types import SimpleNamespace

import dask.array as da
import numpy as np
import PIL.Image
import pytest
from numpy.testing import assert_array_equal
from scenes import cortex, noisy, phantom, picture, shaken, shot, tremor

import napari_sparsify as nsp


def sides(explorer):
    """What the browser has been sent, by title."""
    explorer.wait()
    sent = [side for side in explorer.stage.canvas.frame["sides"] if "url" in side]
    files = [io.BytesIO(base64.b64decode(side["url"].partition(",")[2])) for side in sent]
    return {s["title"]: np.asarray(PIL.Image.open(f)) for s, f in zip(sent, files, strict=True)}


def test_a_run_its_details_its_code_and_its_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    image = noisy(np.stack([picture(48), 2 * picture(48)]) + 99).astype("u2")
    explorer = nsp.explore(image)
    explorer.tools["Denoise"].controls["strength"].value = 1.5
    assert "Preview" in sides(explorer)
    explorer.run_button.click()
    result = explorer.wait()
    scope = {"nsp": nsp, "image": image}
    exec(explorer.code, scope)
    assert_array_equal(result.image, scope["result"].image)
    assert result.settings["strength"] == 1.5 and "Estimated gain" in explorer.status.value
    first = sides(explorer)["Result"]
    explorer.stage.sliders[0].value = 0
    assert not np.array_equal(sides(explorer)["Result"], first)
    for role in ("residual", "uncertainty", "removed"):
        explorer.shown.value = role
        assert list(sides(explorer).values())[1].shape == (48, 48, 3)
    explorer.saving.path.value, explorer.saving.kind.index = "<b>.ome.tif", 1
    explorer.save_button.click()
    explorer.wait()
    assert "&lt;b&gt;" in explorer.status.value and nsp.read_image("<b>.ome.tif").dtype == "u2"
    explorer.saving.kind.index = 0
    explorer.save_button.click()
    assert "exists" in explorer.status.value
    explorer.saving.replace.value = True
    explorer.save_button.click()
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
    explorer.stage.canvas.view = [10, 110, 600, 800, 700]
    assert sides(explorer)["Input"].shape == (100, 200) and reads == [(500, 0, 1)]


def test_cancel_leaves_no_result():
    explorer = nsp.explore(picture())
    explorer.tool.value = "Learn"
    explorer.tools["Learn"].controls["n_iter"].value = 100_000
    explorer.run()
    assert explorer.run_button.disabled
    explorer.cancel_button.click()
    assert explorer.wait() is None and explorer.status.value == "Cancelled."


def test_learning_is_rebuilt_at_any_sparsity():
    explorer = nsp.explore(picture())
    explorer.tool.value = "Learn"
    explorer.tools["Learn"].controls["n_iter"].value = 3
    explorer.run()
    errors = []
    for sparsity in (2, 30):
        explorer.wait()
        explorer.sparsity.value = sparsity
        before, after = sides(explorer).values()
        errors.append(np.abs(after.astype(int) - before).mean())
    assert errors[0] > 3 * errors[1] and "30 atoms a patch" in explorer.status.value


@pytest.mark.parametrize("kind", ["scan", "image"])
def test_an_experiment_on_a_scan_or_an_image(kind):
    image = phantom(48, 48)
    given = nsp.Scan.from_image(image) if kind == "scan" else image
    explorer = nsp.explore(given)
    explorer.tool.value, explorer.tools["Reconstruct"].pattern.value = "Reconstruct", "lines"
    explorer.run()
    assert list(sides(explorer)) == ["Zero filled", "Result"] and "PSNR" in explorer.status.value
    scope = {"nsp": nsp, "kspace": given, "image": given}
    exec(explorer.code, scope)
    assert_array_equal(scope["result"].image, explorer.result.image)


def test_it_takes_results_models_and_files(tmp_path):
    model, colour = nsp.learn(picture(), n_iter=1), noisy(np.dstack([picture(40)] * 3))
    model.save(tmp_path / "m.npz")
    scan = nsp.Scan.from_image(phantom(32, 32)).undersample(nsp.sampling_mask((32, 32)))
    for result in (nsp.denoise(colour, method="dct"), nsp.reconstruct(scan, method="dct"), model):
        explorer = nsp.explore(result)
        assert explorer.result is result and len(sides(explorer)) == 1 + (result is not model)
        explorer.methods_button.click()
        assert nsp.__version__ in explorer.copied.value
    assert_array_equal(nsp.explore(tmp_path / "m.npz").result.matrix, model.matrix)
    assert len(sides(nsp.explore(model.approximate(picture())))) == 2


def test_a_second_run_keeps_the_typed_name_and_asks_again_to_replace(tmp_path):
    (path := tmp_path / "a.nii").write_text("precious")
    explorer = nsp.explore(nsp.denoise(noisy(picture(32))))
    explorer.saving.path.value = str(path)
    explorer.save_button.click()
    explorer.saving.replace.value = True
    for button in (explorer.run_button, explorer.save_button):
        button.click()
        explorer.wait()
    assert f"{path} exists" in explorer.status.value and path.read_text() == "precious"


def test_contrast_reaches_every_plane_that_was_shown():
    stack = noisy(np.stack([picture(32)] * 3)) * np.reshape([1, 0, 100], (3, 1, 1))
    explorer = nsp.explore(stack)
    explorer.stage.sliders[0].value = 0
    assert len(np.unique(sides(explorer)["Input"])) > 100
    explorer.stage.sliders[0].value = 2
    explorer.wait()
    assert explorer.stage.contrast.max == pytest.approx(stack.max())


def test_code_repeats_a_run_on_a_result_or_a_scan(monkeypatch):
    image = noisy(picture(32))
    scope = {"nsp": nsp, "first": nsp.denoise(image), "scan": nsp.Scan.from_image(image)}
    shell = SimpleNamespace(user_ns=scope)
    monkeypatch.setattr("napari_sparsify.notebook.subjects.get_ipython", lambda: shell)
    for name in ("first", "scan"):
        explorer = nsp.explore(scope[name])
        explorer.tool.value = "Denoise"
        explorer.run_button.click()
        result = explorer.wait()
        exec(explorer.code, scope)
        assert_array_equal(scope["result"].image, result.image)


def test_one_click_beside_a_note_decides_the_other_way():
    image = noisy(picture() + 12 * np.sin(0.9 * np.arange(96)), 8)
    explorer = nsp.explore(image)
    explorer.run()
    explorer.wait()
    assert "periodic pattern was kept" in explorer.status.value
    explorer.tools["Denoise"].controls["method"].value = "dct"
    for label, keywords in (("Remove", "remove=['ripple']"), ("Keep", "keep=['ripple']")):
        next(b for b in explorer.offers.children if b.description == f"{label} ripple").click()
        assert explorer.wait().settings["method"] == "nonlocal"
        assert explorer.code == f"result = nsp.denoise(image, {keywords})"
        assert ("Removed ripple" in explorer.status.value) == (label == "Remove")


def test_a_long_lazy_movie_is_rough_until_its_store_is_written(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("napari_sparsify.denoising.result.QUICK_VALUES", 0)
    explorer = nsp.explore(da.from_array(shot(shaken(cortex(30), tremor(30)))))
    explorer.tools["Denoise"].controls["method"].value = "orthonormal"
    explorer.run()
    assert "Rough" in sides(explorer) and explorer.saving.path.value == "denoised.atoms.zarr"
    explorer.offers.children[0].click()
    assert "Result" in sides(explorer) and "Followed the motion" in explorer.status.value
    assert explorer.figure.value and nsp.load_motion("denoised.atoms.zarr").found
    for role in ("registered", "motion"):
        explorer.shown.value = role
        assert role in list(sides(explorer))[1].lower()
    explorer.saving.kind.label = "The motion"
    explorer.save_button.click()
    explorer.wait()
    assert len(np.loadtxt("motion.csv", delimiter=",", skiprows=1)) == 30
