"""The tools with no toolkit."""

import subprocess
import sys
import time
from types import SimpleNamespace

import numpy as np
import pytest
import tifffile
from numpy.testing import assert_allclose, assert_array_equal
from scenes import noisy, picture

import napari_sparsify as nsp
from napari_sparsify.app.calls import Call
from napari_sparsify.app.jobs import Job, Queue
from napari_sparsify.app.preview import Preview, Previewer
from napari_sparsify.app.registry import TOOLS, summary_of
from napari_sparsify.app.runs import Run, Runs
from napari_sparsify.app.words import with_control_names
from napari_sparsify.core import memory
from napari_sparsify.core.errors import InputError, in_plain_words


def test_nothing_here_needs_qt():
    code = "import sys, napari_sparsify.app.workbench, napari_sparsify.app.preview, "
    code += "napari_sparsify.app.jobs; sys.exit(bool({'qtpy', 'napari'} & set(sys.modules)))"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


@pytest.mark.parametrize("operation", TOOLS)
def test_settings_are_the_function_s_own(operation):
    assert {*operation.settings, *operation.converters} <= {*Call(operation.function).parameters}


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("If it is depth, pass axis_names= with Z.", "If it is depth, use “Axis”."),
        ("It was kept. Try remove=['grain'] too.", "It was kept. Try “Also remove” too."),
        ("background='label 9' names no region.", "“Background” names no region."),
        ("Cannot read /data/model=3.tif.", "Cannot read /data/model=3.tif."),
    ],
)
def test_keywords_become_the_names_of_controls(text, expected):
    assert with_control_names(text) == expected


def test_files_become_arguments_and_jobs_take_turns(tmp_path):
    image, runs, errors = noisy(picture(48)), Runs(), []
    tifffile.imwrite(tmp_path / "a.tif", image)
    calls = [Call(nsp.denoise, [tmp_path / "a.tif"], {"sigma": s}) for s in (15, -1, 15)]
    finished = []
    queue = Queue(
        lambda job: job.done() and finished.append(job),
        lambda error, _: errors.append(error),
        lambda: None,
    )
    for call in calls:
        queue.add(lambda call=call: Job(call))
    while queue.task is not None:
        queue.task.done()
        time.sleep(0.01)
    job, _after_the_failure = finished
    assert_array_equal(job.result().image, nsp.denoise(image, sigma=15).image)
    assert "sigma" in str(errors[0]) and "Noise: σ 15" in summary_of(job.outcome)
    runs.add(Run(job.outcome, job.call), job.call)
    assert runs.rows[0]["settings"] == f"{str(tmp_path / 'a.tif')!r}, sigma=15"


def test_a_preview_is_rough_and_then_exact():
    volume, shown = noisy(np.stack([picture(48)] * 6)), []
    preview = Preview(lambda _, values: shown.append(values), lambda _: None)
    key = (slice(2, 3), slice(8, 40), slice(0, 48))
    preview.request(Previewer(volume), key, {"axes": (0, 1, 2)})
    while not preview.exact:
        preview.task.result(60)
    assert len(shown) == 2
    assert_allclose(shown[1], nsp.denoise(volume, axes=(0, 1, 2)).image[key], atol=1e-3)


def test_our_faults_are_told_from_the_user_s(caplog):
    assert in_plain_words(InputError("Choose an image.")) == "Choose an image."
    assert not caplog.records
    assert "unexpectedly" in in_plain_words(ValueError("shapes differ"))
    assert caplog.records[0].exc_info


def test_a_container_s_memory_limit_counts(tmp_path, monkeypatch):
    (tmp_path / "cgroup").write_text("0::/slurm/job\n")
    (tmp_path / "slurm" / "job").mkdir(parents=True)
    files = {"memory.max": "9000", "memory.current": "5000", "memory.stat": "inactive_file 100\n"}
    for name, text in files.items():
        (tmp_path / "slurm" / name).write_text(text)
        (tmp_path / "slurm" / "job" / name).write_text(text.replace("9000", "max"))
    monkeypatch.setattr(memory, "_MEMBERSHIP", tmp_path / "cgroup")
    monkeypatch.setattr(memory, "_GROUPS", tmp_path)
    assert memory.available_memory() == 4100


def test_a_preview_of_a_part_is_close_to_the_full_run():
    image, shown = noisy(picture(256)), []
    preview = Preview(lambda _, values: shown.append(values), lambda _: None)
    key = (slice(100, 140), slice(90, 150))
    preview.request(Previewer(image), key, {})
    while not preview.exact:
        preview.task.result(60)
    assert 0 < np.std(shown[-1] - nsp.denoise(image).image[key]) < 0.025 * 15


def test_a_failed_rough_preview_is_reported_if_no_exact_one_follows():
    def rough(*_):
        raise InputError("It has no noise.")

    texts = []
    previewer = SimpleNamespace(is_quick=lambda *_: False, rough=rough, exact=lambda *_: None)
    preview = Preview(pytest.fail, texts.append)
    preview.request(previewer, (), {})
    with pytest.raises(InputError):
        preview.task.result(60)
    preview.task.result(60)
    assert (preview.title, texts[-1]) == ("preview, out of date", "It has no noise.")
