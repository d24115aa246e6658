"""The notebook's tools in JupyterLab, with no display, clicked in Chromium."""

import base64
import io
import os
import re
import secrets
import shutil
import subprocess
import sys

import nbformat
import pandas as pd
import PIL.Image
import pytest
import tifffile
from playwright.sync_api import expect, sync_playwright

import napari_sparsify as nsp

pytestmark = pytest.mark.skipif(not shutil.which("chromium"), reason="Chromium is not installed")
PATIENCE = 90_000
# A run of K-SVD ends only when it is cancelled, however slow the browser is.
ENDLESS = """
import time, napari_sparsify.denoising.api as api
def engine_for(stack, options, usual=api.engine_for, **others):
    while options.method == 'ksvd':
        nsp.core.runtime.checkpoint()
        time.sleep(0.05)
    return usual(stack, options, **others)
api.engine_for = engine_for
"""
CELLS = [
    # A small file is then treated as a long recording is.
    "import napari_sparsify as nsp, napari_sparsify.denoising.result, napari_sparsify.io.formats\n"
    "nsp.io.formats._LAZY_FROM_BYTES = nsp.denoising.result.QUICK_VALUES = 0\n"
    f"exec({ENDLESS!r})\n"
    "earlier = globals().get('explorer')\n"
    "explorer = nsp.explore('movie.tif')\nexplorer",
    "print('busy' if earlier is None else earlier.wait() or earlier._bench.status)",
    "nsp.explore('movie denoised.ome.tif')",
]


@pytest.fixture
def page(tmp_path):
    """With a notebook of `CELLS` open, whose first has been run."""
    notebook = nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, CELLS)))
    notebook.metadata.kernelspec = {
        "name": "python3",
        "display_name": "Python",
        "language": "python",
    }
    tifffile.imwrite(tmp_path / "movie.tif", nsp.firing_neurons()[1][:40], metadata={"axes": "TYX"})
    nbformat.write(notebook, tmp_path / "a.ipynb")
    environment = {k: v for k, v in os.environ.items() if "DISPLAY" not in k}
    environment |= {f"JUPYTER_{name}_DIR": str(tmp_path / ".own") for name in ("CONFIG", "RUNTIME")}
    options = [
        *("--no-browser", "--allow-root", "--ip=127.0.0.1", "--port=0"),
        f"--IdentityProvider.token={(token := secrets.token_hex())}",
        "--LabApp.news_url=",
        "--LabApp.extension_manager=readonly",
        "--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate",
    ]
    settings = tmp_path / ".own/lab/user-settings/@jupyterlab/apputils-extension"
    settings.mkdir(parents=True)
    (settings / "notification.jupyterlab-settings").write_text('{"fetchNews": "false"}')
    (settings / "themes.jupyterlab-settings").write_text('{"theme": "JupyterLab Dark"}')
    command = [sys.executable, "-m", "jupyterlab", *options]
    with subprocess.Popen(
        command, cwd=tmp_path, env=environment, stderr=subprocess.PIPE, text=True
    ) as server:
        try:
            ports = (re.search(r"127\.0\.0\.1:([1-9]\d*)/lab", line) for line in server.stderr)
            address = f"http://127.0.0.1:{next(filter(None, ports))[1]}"
            with sync_playwright() as playwright:
                browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
                page = browser.new_page(viewport={"width": 1366, "height": 700})
                page.set_default_timeout(PATIENCE)
                expect.set_options(timeout=PATIENCE)
                page.goto(f"{address}/doc/tree/a.ipynb?token={token}")
                expect(page.locator("#jp-main-statusbar")).to_contain_text("| Idle")
                run_cell(page, 0)
                yield page
        finally:
            server.terminate()


def run_cell(page, number):
    page.locator(".jp-CodeCell .jp-InputPrompt").nth(number).click()
    page.locator("[data-command='notebook:run-cell-and-select-next']").first.click()


def press(page, name):
    page.locator(
        "button.jupyter-button:visible:not(.widget-toggle-button)", has_text=re.compile(f"^{name}$")
    ).last.click()


def choose(page, name, label):
    page.get_by_label(name, exact=True).locator("visible=true").last.select_option(label=label)


def tab(page, name):
    page.locator(".sparsify-explorer .lm-TabBar-tab", has_text=name).last.click()


def drag(page, start, end):
    """Between two places on the canvas, as shares of its width and height."""
    (canvas := page.locator(".sparsify-canvas").last).scroll_into_view_if_needed()
    box = canvas.bounding_box()
    for (across, down), act in ((start, page.mouse.down), (end, page.mouse.up)):
        page.mouse.move(box["x"] + across * box["width"], box["y"] + down * box["height"], steps=3)
        act()


def test_a_long_recording_from_opening_to_table_and_from_its_saved_result(page, tmp_path):
    canvas, status = page.locator(".sparsify-canvas"), page.locator(".sparsify-status").last
    second = page.locator(".jp-CodeCell").nth(1).locator(".jp-OutputArea")

    def pixels():
        return canvas.evaluate("canvas => canvas.toDataURL()")

    def saved_picture():
        with page.expect_response(
            lambda reply: reply.request.method == "PUT" and "contents" in reply.url
        ):
            page.keyboard.press("Control+s")
        png = nbformat.read(tmp_path / "a.ipynb", 4).cells[0].outputs[0].data["image/png"]
        return PIL.Image.open(io.BytesIO(base64.b64decode(png))).size

    expect(canvas).to_have_attribute("aria-label", "Input")
    expect(page.locator(".sparsify-still")).to_be_hidden()
    page.get_by_label("Live preview").check()
    expect(canvas).to_have_attribute("aria-label", "Input | Preview")
    choose(page, "Method", "Paper: K-SVD")
    press(page, "Denoise")
    run_cell(page, 1)
    expect(second).to_contain_text("busy")
    run_cell(page, 0)
    run_cell(page, 1)
    expect(second).to_contain_text("Cancelled.")

    alone = saved_picture()
    page.reload()
    choose(page, "Method", "Orthonormal (fast)")
    page.locator(".sparsify-view button", has_text="+").click()
    press(page, "Denoise")
    expect(canvas).to_have_attribute("aria-label", "Input | 1: denoised, orthonormal")
    expect(page.locator(".sparsify-summary")).to_contain_text("40 frames were filtered as a series")
    seen = pixels()
    drag(page, (0.5, 0.3), (0.3, 0.3))
    assert pixels() != seen
    tab(page, "Measure")
    choose(page, "Draw", "Ellipse")
    drag(page, (0.45, 0.4), (0.55, 0.6))
    expect(canvas).to_have_attribute("aria-label", re.compile("^1: .* mean image$"))
    page.get_by_label("Times").fill("20 Hz")
    page.keyboard.press("Enter")
    expect(page.locator(".sparsify-measured td")).to_have_count(4)
    expect(page.locator(".sparsify-plot img")).to_have_attribute("alt", re.compile("^Region 1"))
    choose(page, "Compare with", "Its input")
    choose(page, "Show", "Residual")
    expect(page.locator(".sparsify-caption")).to_contain_text("Residual (image units)")

    expect(page.locator(".sparsify-explorer")).to_contain_text(re.compile(r"-4\.\d+ to 4\.\d+"))
    tab(page, "Save")
    page.get_by_label("File", exact=True).last.fill("movie denoised.ome.tif")
    press(page, "Save")
    expect(status).to_contain_text("Saved")
    assert nsp.read_image(tmp_path / "movie denoised.ome.tif").shape == (40, 112, 112)
    press(page, "Copy as code")
    expect(page.locator(".sparsify-copied")).to_contain_text("table = result.measure(")
    expect(page.locator(".jupyter-widgets-error-widget")).to_have_count(0)
    assert saved_picture()[0] > 1.9 * alone[0]

    run_cell(page, 2)
    press(page, "Open it with its recording")
    expect(canvas.last).to_have_attribute("aria-label", re.compile("from movie denoised"))
    tab(page, "Measure")
    choose(page, "Draw", "Rectangle")
    expect(canvas.last).to_have_attribute("aria-label", re.compile("mean image"))
    drag(page, (0.2, 0.2), (0.3, 0.3))
    press(page, "Save the table")
    expect(status).to_contain_text("Saved the table")
    assert pd.read_csv(tmp_path / "movie measurements.csv").time.iloc[-1] == pytest.approx(39 / 20)
