import gc
import os
import time

import pytest
from hypothesis import settings

# Empty means no file, so the tests leave the user's own napari settings alone.
os.environ["NAPARI_CONFIG"] = ""
# Each core has its own tests, so more threads for software OpenGL would only spin.
os.environ["LP_NUM_THREADS"] = "0"

settings.register_profile("quick", max_examples=25, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")


@pytest.fixture(autouse=True)
def _quick_garbage_collection():
    """napari collects whenever a layer goes, which would scan all imported libraries each time."""
    gc.collect()
    gc.freeze()


@pytest.fixture
def in_processes(monkeypatch):
    """Two cores and a worker process that is ready. Calling it waits for a new one."""
    from napari_sparsify.core import processes, runtime

    def ready():
        deadline = time.monotonic() + 60
        while processes.start(1, "napari_sparsify.denoising.api") or not processes._pool.idle:
            assert time.monotonic() < deadline
            time.sleep(0.01)

    for module in (processes, runtime):
        monkeypatch.setattr(module, "cpu_count", lambda: 2)
    ready()
    return ready


@pytest.fixture
def one_thread(monkeypatch):
    """For tests of figures, which `workers` does not change. Other cores have their own tests."""
    from napari_sparsify.core import runtime

    monkeypatch.setattr(runtime, "cpu_count", lambda: 1)
