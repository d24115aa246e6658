"""Work in worker processes: its results, its errors, and that no process or file is left."""

import multiprocessing
import os
import signal
import subprocess
import sys
import tempfile
import threading
import time
import warnings
from concurrent.futures import CancelledError

import numpy as np
import psutil
import pytest

from napari_sparsify.core import executor, processes, runtime
from napari_sparsify.core.executor import offloaded, only_threads, spread
from napari_sparsify.core.runtime import cancellable, checkpoint, running
from napari_sparsify.core.scratch import Scratch

LARGE = executor.LARGE_BYTES
pytestmark = pytest.mark.usefixtures("in_processes")


def elsewhere(function):
    """It runs only in a worker process. Here, items just wait, so that a worker gets some."""
    parent = os.getpid()
    return offloaded(lambda item: time.sleep(0.05) if os.getpid() == parent else function(item))


def pids(bytes_each=LARGE, count=8, workers=2, **options):
    where = offloaded(lambda _: time.sleep(0.03) or os.getpid())
    with running(workers=workers):
        return set(spread(where, range(count), bytes_each, **options))


def test_only_large_work_leaves_this_process(monkeypatch):
    monkeypatch.setattr(executor, "LARGE_BYTES", 1e6)
    assert len(pids(1e6)) == 2 and os.getpid() in pids(1e6)
    assert pids(1e3) == pids(1e6, workers=1) == pids(1e6, count=1) == {os.getpid()}
    with only_threads():
        assert pids(1e6) == {os.getpid()}


def test_workers_follow_the_cores_and_the_free_memory(monkeypatch):
    assert len(pids(workers=16, count=32)) == 2
    monkeypatch.setattr(executor, "available_memory", lambda: 3 * LARGE)
    assert pids() == {os.getpid()}


def test_a_few_divisible_items_take_turns_and_share_out_their_parts():
    with running():
        found = list(spread(lambda _: pids(), range(3), LARGE, divisible=True))
    assert all(len(used) == 2 for used in found)


def test_small_divisible_items_go_side_by_side_though_cores_are_left_over(monkeypatch):
    monkeypatch.setattr(runtime, "cpu_count", lambda: 16)
    with running():
        threads = set(spread(lambda _: threading.get_ident(), range(10), LARGE / 2, divisible=True))
    assert threading.get_ident() not in threads


def test_cores_that_a_few_items_leave_over_are_their_threads(monkeypatch):
    monkeypatch.setattr(runtime, "cpu_count", lambda: 6)
    with running():
        few, many = (
            set(spread(offloaded(lambda _: runtime.worker_count()), range(count), LARGE / 2))
            for count in (2, 6)
        )
    assert min(few) > 1 and many == {1}


def test_workers_write_to_one_scratch_whose_file_goes_with_it():
    scratch = Scratch((8, 4, 6), "f4")
    scratch[:] = -1

    def put(number, scratch=scratch):
        time.sleep(0.03)
        scratch[number : number + 1, 1:3, 2:] = number

    with running():
        list(spread(offloaded(put), range(8), LARGE))
    expected, path = np.full((8, 4, 6), -1), scratch.to_disk().path
    expected[:, 1:3, 2:] = np.arange(8)[:, None, None]
    np.testing.assert_array_equal(scratch[:], expected)
    del scratch, put
    assert not path.exists()


def test_a_temporary_folder_may_have_any_name_or_no_room(tmp_path, monkeypatch):
    (tmp_path / "José").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "José"))
    assert len(pids()) == 2 and not list((tmp_path / "José").iterdir())
    monkeypatch.setattr(executor, "free_temporary_space", lambda: 1e6)
    assert pids() == {os.getpid()}


def test_errors_and_warnings_come_back():
    with running(), pytest.raises(ZeroDivisionError):
        list(spread(elsewhere(lambda _: 1 / 0), range(8), LARGE))
    with running(), pytest.warns(UserWarning, match="from afar"):
        list(spread(elsewhere(lambda _: warnings.warn("from afar", stacklevel=1)), range(8), LARGE))


def test_a_worker_that_dies_is_named_and_replaced(in_processes):
    with running(), pytest.raises(OSError, match=r"worker process died.*workers="):
        list(spread(elsewhere(lambda _: os._exit(1)), range(8), LARGE))
    in_processes()
    assert len(pids()) == 2


def test_cancelling_reaches_a_worker_and_lets_it_tidy_up(tmp_path):
    def endless(_):
        (tmp_path / "begun").touch()
        try:
            while True:
                checkpoint()
        finally:
            (tmp_path / "tidied").touch()

    stop = threading.Event()
    with (
        pytest.raises(CancelledError),
        cancellable(stop),
        running(lambda _: (tmp_path / "begun").exists() and stop.set()),
    ):
        list(spread(elsewhere(endless), range(8), LARGE))
    assert (tmp_path / "tidied").exists()


def test_no_work_waits_for_a_process_to_start(monkeypatch):
    monkeypatch.setattr(processes, "_pool", processes._Pool())
    monkeypatch.setattr(processes._Pool, "_start_one", lambda *_: None)
    assert pids() == {os.getpid()}


def test_a_child_process_does_not_wait_for_its_idle_workers():
    code = (
        "from napari_sparsify.core import processes as p; import time; p.cpu_count = lambda: 2\n"
        "p.start(1, 'os')\nwhile not p._pool.idle: time.sleep(0.01)"
    )
    child = multiprocessing.get_context("spawn").Process(target=exec, args=(code, {}))
    child.start()
    child.join(processes._IDLE_SECONDS / 2)
    assert child.exitcode == 0


def test_a_daemon_works_with_threads():
    def work(found):
        found.put(pids() == {os.getpid()})

    context = multiprocessing.get_context("fork")
    child = context.Process(target=work, args=(found := context.SimpleQueue(),), daemon=True)
    child.start()
    assert found.get()


SCRIPT = """
import multiprocessing, os, sys, time
multiprocessing.set_start_method("spawn")
from napari_sparsify.core import executor, processes, runtime, scratch
runtime.cpu_count = processes.cpu_count = lambda: 2
print("the script ran", flush=True)
parent, held = os.getpid(), scratch.Scratch((2**28,), "u1")
def work(_):
    if os.getpid() != parent:
        print(os.getpid(), flush=True)
        time.sleep(60)
    time.sleep(0.05)
with runtime.running():
    list(executor.spread(executor.offloaded(work), range(999), 1e8))
"""


def test_a_script_needs_no_main_guard_and_a_kill_leaves_no_worker_or_file(tmp_path):
    (tmp_path / "script.py").write_text(SCRIPT)
    (temporary := tmp_path / "temporary").mkdir()
    command, environment = [sys.executable, "script.py"], {**os.environ, "TMPDIR": str(temporary)}
    with subprocess.Popen(
        command, cwd=tmp_path, env=environment, stdout=subprocess.PIPE, text=True
    ) as script:
        assert script.stdout.readline() == "the script ran\n"
        worker, children = int(script.stdout.readline()), psutil.Process(script.pid).children()
        assert worker in [child.pid for child in children] and list(temporary.iterdir())
        script.send_signal(signal.SIGKILL)
        # It ends when the last process that shares it does.
        assert script.communicate(timeout=20)[0] == ""
    assert not list(temporary.iterdir())
