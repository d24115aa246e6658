"""Inputs that change, and runs that are killed, starved of space or made twice."""

import errno
import os
import shutil
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import tifffile
from numpy.testing import assert_array_equal
from vendor_files import counts

import napari_sparsify as nsp
from napari_sparsify.cli import main
from napari_sparsify.core.output import claimed
from napari_sparsify.denoising import engine
from napari_sparsify.io.formats import write_image

APART = {"method": "dct", "series_axis": None, "sigma": 5, "workers": 1}
STACK = counts(4, 24, 24)
ENDINGS = [".ome.tif", ".nii.gz", ".ome.zarr"]


def names(folder):
    return sorted(path.name for path in folder.iterdir())


def lazy_result(path):
    return nsp.denoise(nsp.read_image(path, lazy=True), **APART)


@pytest.fixture
def source(tmp_path, monkeypatch):
    monkeypatch.setattr("napari_sparsify.denoising.cutting.VALUES_IN_BATCH", 1)
    tifffile.imwrite(tmp_path / "in.tif", STACK, imagej=True, metadata={"axes": "TYX"})
    return tmp_path / "in.tif"


def test_each_link_gets_its_own_result(tmp_path):
    (tmp_path / "blind").mkdir()
    for name, target, level in (("1", "2", 200), ("2", "1", 100), ("shared-noise", "1", 100)):
        tifffile.imwrite(tmp_path / f"{target}.tif", STACK[0] + level)
        (tmp_path / "blind" / f"{name}.tif").symlink_to(tmp_path / f"{target}.tif")
    rows = nsp.denoise_folder(tmp_path / "blind", tmp_path / "out", **APART)
    found = [np.mean(nsp.read_image(tmp_path / "out" / row["output"])) for row in rows]
    assert np.round(found - STACK[0].mean(), -1).tolist() == [200, 100, 100]
    assert not any(name.startswith(".") for name in names(tmp_path / "out"))


@pytest.mark.parametrize("ending", [".ome.tif", ".nii", ".ome.zarr"])
@pytest.mark.parametrize("mishap", ["changed", "deleted"])
def test_an_input_that_changes_is_an_error(tmp_path, source, ending, mishap):
    write_image(path := tmp_path / f"copy{ending}", image := nsp.read_image(source))
    result = lazy_result(path)
    time.sleep(0.02)  # file times are no finer
    shutil.rmtree(path) if path.is_dir() else path.unlink()
    if mishap == "changed":
        write_image(path, image + 1)
    with pytest.raises(ValueError, match=mishap):
        result.save(tmp_path / "out.ome.tif")
    assert set(names(tmp_path)) <= {"in.tif", path.name}


@pytest.mark.parametrize("ending", ENDINGS)
def test_a_full_disk_is_named_and_long_work_resumes(tmp_path, source, ending, monkeypatch):
    monkeypatch.setattr("napari_sparsify.core.output._WORTH_KEEPING", 0)
    compute, made = engine.denoise_block, []

    def filling(block):
        made.append(block.key[0].start)
        if len(made) == 3:
            raise OSError(errno.ENOSPC, "No space left on device")
        return compute(block)

    monkeypatch.setattr(engine, "denoise_block", filling)
    with pytest.raises(OSError, match=f"out{ending}: No space"):
        lazy_result(source).save(tmp_path / f"out{ending}")
    assert not (tmp_path / f"out{ending}").exists()
    (result := lazy_result(source)).save(tmp_path / f"out{ending}")
    assert made.count(0) == made.count(1) == 1
    assert_array_equal(nsp.read_image(tmp_path / f"out{ending}"), result.image)
    assert names(tmp_path) == ["in.tif", f"out{ending}"]


STOPPED = """
import os, sys, time
from napari_sparsify.cli import main
from napari_sparsify.denoising import cutting, engine
from napari_sparsify.io import formats
formats._LAZY_FROM_BYTES, cutting.VALUES_IN_BATCH, compute = 0, 1, engine.denoise_block
def stopping(block):
    if block.key[0].start == 2:
        os.kill(os.getpid(), int(sys.argv[1]))
        time.sleep(0.3)
    return compute(block)
engine.denoise_block = stopping
sys.exit(main(sys.argv[2:]))
"""


@pytest.mark.parametrize(
    ("stop", "output"), [("SIGKILL", "o.nii.gz"), ("SIGKILL", "o/"), ("SIGHUP", "o.ome.tif")]
)
def test_the_command_is_stopped_and_run_again(tmp_path, source, stop, output, monkeypatch):
    words = ["denoise", str(source.parent if output == "o/" else source), f"{tmp_path}/{output}"]
    words += ["--method", "dct", "--series-axis", "none", "--workers", "1"]
    run = subprocess.run([sys.executable, "-c", STOPPED, str(signal.Signals[stop].value), *words])
    assert run.returncode == {"SIGKILL": -9, "SIGHUP": 130}[stop]
    assert stop == "SIGKILL" or names(tmp_path) == ["in.tif"]
    monkeypatch.setattr("napari_sparsify.io.formats._LAZY_FROM_BYTES", 0)
    assert main(words) == 0
    files = [path for path in tmp_path.rglob("*") if path.is_file() and path != source]
    (result,) = (path for path in files if path.name != "denoise-log.csv")
    whole = nsp.denoise(nsp.read_image(source), method="dct", series_axis=None)
    assert_array_equal(nsp.read_image(result), whole.image)


@pytest.mark.parametrize("ending", ENDINGS)
def test_a_second_run_is_refused(tmp_path, source, ending):
    path = tmp_path / f"out{ending}"
    with claimed(path):
        with pytest.raises(ValueError, match="Another run"):
            lazy_result(source).save(path)
        with pytest.raises(ValueError, match="Another run"):
            nsp.denoise_to_disk(STACK, path, **APART)
    assert names(tmp_path) == ["in.tif"]


def test_runs_that_wait_take_turns(tmp_path, monkeypatch):
    monkeypatch.setattr("napari_sparsify.core.output._POLL_SECONDS", 0)
    inside = []

    def turn(number):
        with claimed(tmp_path / "log", wait=True):
            inside.append(number)
            time.sleep(0.0005)
            return inside.pop() == number and not inside

    with ThreadPoolExecutor(6) as pool:
        assert all(pool.map(turn, range(300)))
    assert names(tmp_path) == []


def test_the_finder_s_litter_does_not_protect_a_store(tmp_path, source):
    for _ in range(2):
        lazy_result(source).save(tmp_path / "out.ome.zarr")
        (tmp_path / "out.ome.zarr" / ".DS_Store").touch()
    assert names(tmp_path) == ["in.tif", "out.ome.zarr"]


def test_the_command_refuses_before_it_works(tmp_path, source, monkeypatch, capsys):
    monkeypatch.setattr("napari_sparsify.denoising.engine.Planner", None)
    np.save(tmp_path / "six.npy", counts(2, 2, 5, 5, 16, 16))
    assert main(["denoise", str(tmp_path / "six.npy"), str(tmp_path / "a.ome.tif")]) == 1
    assert "axes" in capsys.readouterr().err
    monkeypatch.setattr(os, "access", lambda *_: False)
    assert main(["denoise", str(source), str(tmp_path / "a.ome.tif")]) == 1
    assert "read-only" in capsys.readouterr().err


def test_the_command_takes_a_pattern_or_a_folder_as_one_image(tmp_path, capsys):
    (tmp_path / "in").mkdir()
    for number, frame in zip((1, 2, 3, 5), STACK, strict=True):
        tifffile.imwrite(tmp_path / "in" / f"t{number}.tif", frame)
    for given, made in (("in", "a.ome.tif"), ("in/t*.tif", "b.ome.tif")):
        assert main(["denoise", str(tmp_path / given), str(tmp_path / made), "--method=dct"]) == 0
        assert nsp.read_image(tmp_path / made).shape == STACK.shape
        assert capsys.readouterr().out.count("number 4 is missing") == 1


@pytest.mark.parametrize("code", [errno.ENOLCK, errno.ENOTSUP, errno.ENOSYS])
def test_a_file_server_with_no_locks_and_no_modes(tmp_path, source, monkeypatch, code):
    def refuse(*_, **__):
        raise OSError(code, os.strerror(code))

    monkeypatch.setattr("fcntl.flock", refuse)
    monkeypatch.setattr("shutil.copymode", refuse)
    result = lazy_result(source)
    with claimed(tmp_path / "a.ome.tif"), pytest.raises(ValueError, match="Another run"):
        result.save(tmp_path / "a.ome.tif")
    for _ in range(2):
        result.save(tmp_path / "a.ome.tif")
    assert names(tmp_path) == ["a.ome.tif", "in.tif"]


@pytest.mark.parametrize("listed", [2, 4096])
def test_a_file_server_s_clock_may_be_ahead(tmp_path, source, monkeypatch, listed):
    monkeypatch.setattr("napari_sparsify.io.watched_store._MOST_STAMPS", listed)
    write_image(path := tmp_path / "a.ome.zarr", nsp.read_image(source))
    now = time.time_ns()
    for file in path.rglob("*"):
        os.utime(file, ns=(now + 30 * 10**9,) * 2)
    image = nsp.read_image(path)
    monkeypatch.setattr("time.time_ns", lambda: now + 200 * 10**9)
    assert_array_equal(image, STACK)
    os.utime(path / "0/c/3/0/0", ns=(now + 150 * 10**9,) * 2)
    with pytest.raises(ValueError, match="has changed"):
        np.asarray(image)


def test_too_little_temporary_space_is_named_before_the_work(monkeypatch):
    monkeypatch.setattr("napari_sparsify.core.scratch.MOST_IN_MEMORY", 0)
    monkeypatch.setattr("napari_sparsify.core.scratch.free_temporary_space", lambda: 9 * STACK.size)
    monkeypatch.setattr(engine, "Planner", None)
    with pytest.raises(ValueError, match=r"temporary files.*TMPDIR"):
        nsp.denoise(STACK, series_axis=0)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_a_log_that_lost_its_last_newline_gets_whole_rows(tmp_path, source, encoding):
    nsp.denoise_folder(tmp_path, tmp_path / "out", **APART)
    log = tmp_path / "out/denoise-log.csv"
    log.write_text(log.read_text("utf-8-sig").rstrip(), encoding)
    nsp.denoise_folder(tmp_path, tmp_path / "out", **APART)
    assert [line[:6] for line in log.read_text(encoding).splitlines()[1:]] == ["in.tif"] * 2


def test_a_large_store_s_lost_chunk_is_noticed_at_once(tmp_path, source, monkeypatch):
    monkeypatch.setattr("napari_sparsify.io.watched_store._MOST_STAMPS", 1)
    write_image(path := tmp_path / "a.ome.zarr", nsp.read_image(source))
    image = nsp.read_image(path)
    time.sleep(0.02)  # file times are no finer
    (path / "0/c/3/0/0").unlink()
    with pytest.raises(ValueError, match="has changed"):
        np.asarray(image)
