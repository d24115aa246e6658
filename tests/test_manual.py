"""The manual's examples run, and its links lead somewhere."""

import re
import shlex

import pytest
from manual import CUT_THE_SAMPLE, PAGES, blocks, run, write_files

import napari_sparsify as nsp
from napari_sparsify.cli import main


def commands(page):
    lines = "".join(blocks(page, "sh")).splitlines()
    return [shlex.split(line)[1:] for line in lines if line.startswith("sparsify ")]


@pytest.mark.parametrize("page", [p for p in PAGES if blocks(p, "python")], ids=lambda p: p.stem)
def test_examples(page, tmp_path, monkeypatch, qapp):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(nsp, "firing_neurons", nsp.firing_neurons)  # to be put back
    exec(CUT_THE_SAMPLE.format(frames=80, side=48), {})
    scope = write_files()
    for code in blocks(page, "python"):
        if "SLURMCluster" not in code:
            run(code, scope)
    if "viewer" in scope:
        scope["viewer"].close()


@pytest.mark.parametrize("page", [p for p in PAGES if commands(p)], ids=lambda p: p.stem)
def test_commands(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_files()
    for words in commands(page):
        assert main(words) == 0, words


@pytest.mark.parametrize("page", PAGES, ids=lambda p: p.stem)
def test_links(page):
    for target in re.findall(r"\]\(([^)]+)\)", page.read_text(encoding="utf-8")):
        name, _, anchor = target.partition("#")
        path = page.parent / name if name else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in [heading.lower().replace(" ", "-") for heading in headings], target
