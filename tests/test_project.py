"""The package as a whole: its imports, its wheel and its tutorials."""

import ast
import importlib.resources
import os
import runpy
import subprocess
import sys
import zipfile
from pathlib import Path

import nbformat
import pytest
from manual import CUT_THE_SAMPLE
from nbclient import NotebookClient

import napari_sparsify as nsp

ROOT = Path(__file__).parents[1]
PACKAGE = ROOT / "src" / "napari_sparsify"
# Each floor may import from those below it.
FLOORS = [
    ["core"],
    ["papers"],
    ["models", "noise"],
    ["priors"],
    ["motion"],
    ["series"],
    ["io"],
    ["regions"],
    ["denoising"],
    ["mri"],
    ["learning"],
    ["app"],
    ["viewer", "notebook", "cli"],
]
MAY_IMPORT = {
    part: {below for floor in FLOORS[:level] for below in floor}
    for level, parts in enumerate(FLOORS)
    for part in parts
}
MAY_IMPORT["cli"].add("")  # for the package's version
GUI = {"napari", "napari_builtins", "qtpy", "magicgui", "superqt"}


def python(*arguments, **options):
    done = subprocess.run([sys.executable, *arguments], capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.parametrize("part", MAY_IMPORT)
def test_imports_point_one_way(part):
    for file in (PACKAGE / part).rglob("*.py"):
        for node in ast.walk(ast.parse(file.read_text(encoding="utf-8"))):
            if isinstance(node, ast.ImportFrom) and node.level:
                folder = file.relative_to(PACKAGE).parts[: -node.level]
                target = (*folder, *(node.module or "").split("."))[0]
                assert target in MAY_IMPORT[part] | {part}, file
            elif isinstance(node, ast.Import | ast.ImportFrom):
                names = (
                    [node.module]
                    if isinstance(node, ast.ImportFrom)
                    else [a.name for a in node.names]
                )
                outside = {name.split(".")[0] for name in names}
                assert not outside & {"PyQt6", "PySide6", "napari_sparsify"}, file
                assert part == "viewer" or not outside & GUI, file


def test_everything_but_the_viewer_works_without_napari_or_qt():
    code = (
        "import sys, numpy, napari_sparsify as nsp;"
        "nsp.denoise(numpy.random.default_rng(0).random((40, 40)))._repr_png_();"
        "print([m for m in ('napari', 'qtpy', 'PyQt6', 'PySide6') if m in sys.modules])"
    )
    assert python("-c", code, env={**os.environ, "DISPLAY": ""}).strip() == "[]"


def test_the_installed_manifest_is_the_one_in_the_project():
    installed = importlib.resources.files("napari_sparsify_manifest") / "napari.yaml"
    assert installed.read_bytes() == (ROOT / "napari.yaml").read_bytes(), "Reinstall the package."


def test_a_wheel_built_from_the_sdist_is_a_plugin_that_runs(tmp_path):
    python("-m", "build", "--no-isolation", "--outdir", tmp_path, ROOT)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        wheel.extractall(tmp_path / "site")
        assert {"napari_sparsify/py.typed", "napari_sparsify_manifest/napari.yaml"} <= {
            *wheel.namelist()
        }
    code = (
        "import napari_sparsify as nsp; from napari.components import ViewerModel; import npe2;"
        "npe2.PluginManager.instance().discover(); viewer = ViewerModel();"
        "layer = viewer.open_sample('napari-sparsify', 'camera')[1];"
        "print(nsp.__file__, nsp.submit(viewer, nsp.denoise, layer, method='dct').result())"
    )
    printed = python(
        "-c", code, cwd=tmp_path, env={**os.environ, "PYTHONPATH": str(tmp_path / "site")}
    )
    assert printed.startswith(str(tmp_path)) and "Denoised(dct" in printed


def test_the_reference_is_that_of_the_docstrings_and_names_everything_public():
    reference = (ROOT / "docs" / "api.md").read_text(encoding="utf-8")
    made = runpy.run_path(ROOT / "docs" / "reference.py")["page"]()
    assert reference == made, "Run python docs/reference.py."
    assert [name for name in nsp.__all__ if f"`{name}`" not in reference] == []


@pytest.mark.parametrize("path", sorted(ROOT.glob("tutorials/*.ipynb")), ids=lambda path: path.stem)
def test_notebooks_run_without_a_screen_and_hold_their_pictures(path, tmp_path, monkeypatch):
    def pictures(notebook):
        outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
        return sum("image/png" in output.get("data", {}) for output in outputs)

    monkeypatch.delenv("DISPLAY", raising=False)
    notebook = nbformat.read(path, as_version=4)
    saved = pictures(notebook)
    cut = CUT_THE_SAMPLE.format(frames=30, side=72)
    notebook.cells.insert(0, nbformat.v4.new_code_cell(cut))
    NotebookClient(notebook, timeout=300).execute(cwd=tmp_path)
    assert pictures(notebook) == saved >= 2


def test_the_folder_script():
    assert python(ROOT / "tutorials" / "denoise_a_folder.py").count(".tif done") == 2
