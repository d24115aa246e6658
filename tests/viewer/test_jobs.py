import asyncio
import signal
import subprocess
import sys
import threading
from concurrent.futures import CancelledError
from pathlib import Path

import dask.array as da
import numpy as np
import pytest
from jupyter_client.manager import start_new_kernel
from manual import CUT_THE_SAMPLE
from numpy.testing import assert_array_equal
from qtpy.QtCore import QTimer
from scenes import noisy, phantom, picture

import napari_sparsify as nsp
from napari_sparsify.denoising.plan import Plan
from napari_sparsify.denoising.series_filter import SeriesFilter
from napari_sparsify.mri.fourier import to_kspace

FOREVER = {"n_iter": 10**6}


def test_jobs_overlap_in_two_viewers_while_their_layers_change(new_viewer):
    viewers, image = (new_viewer(), new_viewer()), noisy(picture(128))
    sources = [viewer.add_image(image.copy(), scale=(2, 3)) for viewer in viewers]
    jobs = [
        nsp.submit(v, nsp.denoise, source)
        for v, source in zip(viewers * 2, sources * 2, strict=True)
    ]
    sources[0].name, sources[0].data, sources[0].scale = "renamed", np.zeros((5, 5)), (1, 1)
    viewers[1].layers.clear()
    expected = nsp.denoise(image).image
    for job in jobs:
        assert_array_equal(job.result().image, expected)
        assert tuple(job.layers[0].scale) == (2, 3) and job.done()
    assert [len(viewer.layers) for viewer in viewers] == [3, 2]


def test_closing_the_viewer_cancels(viewer):
    job = nsp.submit(viewer, nsp.learn, picture(), **FOREVER)
    viewer.close()
    with pytest.raises(CancelledError):
        job.result(timeout=60)


def test_waiting_keeps_qt_running_and_an_interrupt_cancels(viewer):
    job = nsp.submit(viewer, nsp.learn, picture(), **FOREVER)
    with pytest.raises(TimeoutError):
        job.result(timeout=0.05)
    QTimer.singleShot(50, lambda: signal.raise_signal(signal.SIGINT))
    with pytest.raises(KeyboardInterrupt):
        job.result(timeout=60)
    with pytest.raises(CancelledError):
        job.result(timeout=60)
    assert job.cancelled() and len(viewer.layers) == 0


def test_await_and_errors(viewer):
    async def run(*args, **kwargs):
        return await nsp.submit(viewer, *args, **kwargs)

    result = asyncio.run(run(nsp.reconstruct, to_kspace(phantom()), nsp.sampling_mask((64, 64))))
    assert_array_equal(viewer.layers["reconstruction"].data, np.abs(result.image))
    with pytest.raises(ValueError, match="sigma"):
        asyncio.run(run(nsp.denoise, picture(), sigma=-1))


def test_a_lazy_result_is_computed_off_the_gui_thread(viewer, qtbot, monkeypatch):
    threads, apply = [], SeriesFilter.__init__
    monkeypatch.setattr(
        SeriesFilter, "__init__", lambda *a: threads.append(threading.current_thread()) or apply(*a)
    )
    stack = noisy(np.stack([picture(64)] * 30))
    job = nsp.submit(viewer, nsp.denoise, viewer.add_image(da.from_array(stack, (1, 64, 64))))
    job.result()
    viewer.dims.set_current_step(0, 3)
    qtbot.waitUntil(lambda: job.layers[0].loaded, timeout=30_000)
    assert 0 < len(threads) < 4 and threading.main_thread() not in threads
    assert job.layers[0].get_value((3, 9, 9)) == job.result().image[3, 9, 9].compute()


def test_a_huge_lazy_plane_is_computed_only_where_it_is_zoomed_in(viewer, qtbot, monkeypatch):
    calls, apply = [], Plan.apply
    monkeypatch.setattr(Plan, "apply", lambda *a: calls.append(1) or apply(*a))
    source = viewer.add_image(da.random.default_rng(0).normal(size=(4200, 4200), chunks=700))
    job = nsp.submit(viewer, nsp.denoise, source, method="dct")
    job.result()
    qtbot.waitUntil(lambda: job.layers[0].loaded, timeout=30_000)
    assert job.layers[0].data[0] is job.result().image and not calls


def test_samples_and_dropped_files(viewer, tmp_path):
    for key in ("tissue", "camera", "head"):
        assert any(
            "simulated" in layer.name for layer in viewer.open_sample("napari-sparsify", key)
        )
    np.save(tmp_path / "k.npy", to_kspace(phantom()))
    np.save(tmp_path / "plain.npy", picture())
    nsp.learn(picture(), n_iter=1).save(tmp_path / "model.npz")
    nsp.reconstruct(to_kspace(phantom())).save(tmp_path / "saved.cfl")

    def opened(name):
        return viewer.open(tmp_path / name, plugin="napari-sparsify")

    assert [layer.name for layer in opened("k.npy")] == ["k fully sampled", "k mask", "k k-space"]
    assert_array_equal(opened("plain.npy")[0].data, picture())
    assert opened("model.npz")[0].metadata["sparsify"]["model"].kind == "square"
    np.testing.assert_allclose(opened("saved.cfl")[0].data, np.abs(phantom()), atol=1e-5)
    (tmp_path / "cut.npy").write_bytes((tmp_path / "k.npy").read_bytes()[:999])
    with pytest.raises(ValueError, match="truncated"):
        opened("cut.npy")


def test_run_all_and_an_interrupt_in_a_real_kernel():
    cells = [
        "import napari, numpy as np, napari_sparsify as nsp\nviewer = napari.Viewer()",
        "layer = viewer.add_image(np.random.default_rng(0).random((64, 64)))",
        "nsp.submit(viewer, nsp.denoise, layer).result()\nassert len(viewer.layers) == 2",
        "await nsp.submit(viewer, nsp.denoise, layer)\nassert len(viewer.layers) == 3",
    ]
    manager, client = start_new_kernel()

    def status():
        while (reply := client.get_shell_msg(timeout=120))["msg_type"] != "execute_reply":
            pass
        return reply["content"]["status"]

    def replies(*sources):
        for source in sources:
            client.execute(source, stop_on_error=False)
        return [status() for _ in sources]

    try:
        assert replies(*cells) == ["ok"] * 4
        for wait in ("job.result()", "await job"):
            client.execute(
                f"job = nsp.submit(viewer, nsp.learn, layer, n_iter=10**6)\n"
                f"job.watch(lambda _: print('on'))\n{wait}",
                stop_on_error=False,
            )
            while client.get_iopub_msg(timeout=60)["content"].get("text", "")[:2] != "on":
                pass
            manager.interrupt_kernel()
            assert status() == "error", wait
            assert replies(
                "import time\nwhile not job.done(): time.sleep(0.01)\nassert job.cancelled()"
            ) == ["ok"]
            while client.iopub_channel.msg_ready():
                client.get_iopub_msg()
    finally:
        client.stop_channels()
        manager.shutdown_kernel(now=True)


def test_the_demo_script(tmp_path):
    script = Path(__file__).parents[2] / "tutorials" / "drive_the_viewer.py"
    code = CUT_THE_SAMPLE.format(frames=20, side=112)
    code += f"import runpy; runpy.run_path({str(script)!r})"
    command = [sys.executable, "-c", code, "--screenshot", tmp_path / "window.png"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr
    assert done.stdout.count("PSNR") == 1 and (tmp_path / "window.png").stat().st_size > 10**5
