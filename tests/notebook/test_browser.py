"""The notebook's tools in JupyterLab, with no display, clicked in Chromium."""

import os
import re
import secrets
import shutil
import subprocess
import sys

import nbformat
import pytest
from playwright.sync_api import expect, sync_playwright

import napari_sparsify as nsp

pytestmark = pytest.mark.skipif(not shutil.which("chromium"), reason="Chromium is not installed")
PATIENCE = 90_000
CELLS = [
    "import napari_sparsify as nsp\nmovie = nsp.firing_neurons()[1]\n"
    "explorer = nsp.explore(movie)\nexplorer",
    "print('busy' if explorer.result is None else explorer.result)",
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
    command = [sys.executable, "-m", "jupyterlab", *options]
    with subprocess.Popen(
        command, cwd=tmp_path, env=environment, stderr=subprocess.PIPE, text=True
    ) as server:
        try:
            ports = (re.search(r"127\.0\.0\.1:([1-9]\d*)/lab", line) for line in server.stderr)
            address = f"http://127.0.0.1:{next(filter(None, ports))[1]}"
            with sync_playwright() as playwright:
                browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
                page = browser.new_page(viewport={"width": 1400, "height": 1000})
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


def test_a_movie_is_denoised_looked_at_and_saved(page, tmp_path):
    canvas, status = page.locator(".sparsify-canvas"), page.locator(".sparsify-status")
    second = page.locator(".jp-CodeCell").nth(1).locator(".jp-OutputArea")

    def press(name):
        page.locator("button.widget-button", has_text=re.compile(f"^{name}$")).click()

    def pixels():
        return canvas.evaluate("canvas => canvas.toDataURL()")

    expect(canvas).to_have_attribute("aria-label", "Input")
    expect(page.locator(".sparsify-still")).to_be_hidden()
    page.get_by_label("Live preview").check()
    expect(canvas).to_have_attribute("aria-label", "Input | Preview")
    page.get_by_label("Method").first.select_option(label="Paper: K-SVD")
    press("Denoise")
    run_cell(page, 1)
    expect(second).to_contain_text("busy")
    press("Cancel")
    expect(status).to_have_text("Cancelled.")
    page.get_by_label("Method").first.select_option(label="Orthonormal (fast)")
    press("Denoise")
    expect(canvas).to_have_attribute("aria-label", "Input | Result")
    expect(status).to_contain_text("160 frames were filtered as a series")
    canvas.click(position={"x": 550, "y": 155})
    expect(page.locator("img.widget-image")).to_be_visible()
    page.screenshot(path=tmp_path / "result.png")

    seen, box = [pixels()], canvas.bounding_box()
    page.mouse.move(box["x"] + box["width"] / 2, box["y"] + 100)
    page.mouse.down()
    page.mouse.move(box["x"] + box["width"] / 3, box["y"] + 100, steps=3)
    page.mouse.up()
    seen.append(pixels())
    page.locator(".sparsify-view button", has_text="+").click()
    assert len({*seen, pixels()}) == 3
    page.get_by_label("Show", exact=True).select_option(label="Uncertainty")
    expect(canvas).to_have_attribute("aria-label", re.compile("Uncertainty"))
    page.screenshot(path=tmp_path / "uncertainty.png")

    page.get_by_label("File", exact=True).last.fill("clean.ome.tif")
    press("Save")
    expect(status).to_contain_text("Saved")
    assert nsp.read_image(tmp_path / "clean.ome.tif").shape == (160, 112, 112)
    press("Copy as code")
    expect(page.locator(".widget-textarea textarea")).to_have_value(
        "result = nsp.denoise(movie, method='orthonormal')"
    )
    run_cell(page, 1)
    expect(second).to_contain_text("Denoised(orthonormal")
    with page.expect_response(
        lambda reply: reply.request.method == "PUT" and "contents" in reply.url
    ):
        page.keyboard.press("Control+s")
    outputs = nbformat.read(tmp_path / "a.ipynb", 4).cells[0].outputs
    assert "image/png" in outputs[-1].data
