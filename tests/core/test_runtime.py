import threading
from concurrent.futures import CancelledError

import numpy as np
import pytest
from scenes import coil_kspace, noisy, phantom, picture
from threadpoolctl import threadpool_info

import napari_sparsify as nsp
from napari_sparsify.core.files import append_csv, replacing
from napari_sparsify.core.runtime import cancellable, running

CALLS = {
    "learn": lambda **k: nsp.learn(picture(), n_iter=40, **k).matrix,
    "ksvd": lambda **k: nsp.learn(picture(), method="ksvd", n_iter=2, **k).matrix,
    "denoise": lambda **k: nsp.denoise(noisy(picture(200)), **k).image,
    "square": lambda **k: nsp.denoise(noisy(picture()), method="square", n_iter=2, **k).image,
    "reconstruct": lambda **k: (
        nsp.reconstruct(coil_kspace(phantom()), nsp.sampling_mask((64, 64)), coil_axis=0, **k).image
    ),
}


def limits():
    return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}


LIMITS_AT_START = limits()


def our_threads():
    return [thread for thread in threading.enumerate() if thread.name.startswith("sparsify_")]


@pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)
def test_workers_do_not_change_the_result_and_progress_only_rises(call):
    seen = []
    np.testing.assert_array_equal(call(workers=1), call(workers=3, progress=seen.append))
    fractions = [progress.fraction for progress in seen]
    assert fractions == sorted(fractions) and fractions[-1] == 1


@pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)
def test_an_interrupt_stops_the_threads(call, monkeypatch):
    def interrupt(progress):
        if progress.fraction > 0.2:
            raise KeyboardInterrupt

    monkeypatch.setattr("napari_sparsify.core.runtime.POLL_SECONDS", 0.001)
    with pytest.raises(KeyboardInterrupt):
        call(progress=interrupt, workers=2)
    assert our_threads() == []


def test_a_set_event_cancels():
    event = threading.Event()
    with cancellable(event), pytest.raises(CancelledError):
        nsp.learn(picture(), n_iter=10**6, progress=lambda _: event.set())


def test_overlapping_calls_share_the_blas_limit_and_restore_it():
    entered, release = threading.Event(), threading.Event()

    def hold():
        with running():
            entered.set()
            release.wait()

    other = threading.Thread(target=hold)
    with running():
        other.start()
        entered.wait()
    during = limits()
    release.set()
    other.join()
    assert (during, limits()) == ({1}, LIMITS_AT_START)


def test_a_progress_bar(capsys):
    nsp.learn(picture(), n_iter=2, progress=True)
    assert "100%" in capsys.readouterr().err


def test_a_failed_write_keeps_the_old_file(tmp_path):
    path = tmp_path / "kept.txt"
    path.write_text("old")
    with pytest.raises(OSError, match="full"), replacing(path) as scratch:
        scratch.write_text("half")
        raise OSError("The disk is full")
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]


def test_text_in_a_csv_is_not_a_formula(tmp_path):
    for _ in range(2):
        append_csv(tmp_path / "t.csv", [{"name": "=1+1", "value": -2}])
    assert (tmp_path / "t.csv").read_text("utf-8-sig").split() == ["name,value", *["'=1+1,-2"] * 2]
