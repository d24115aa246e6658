"""What more cores gain on a large image, a scan of many slices, a recording and a folder.

Each run is in a new process, so the time includes starting the workers.
"""

import heapq
import tempfile
import threading
import time
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import tifffile
from common import alone, data_folder, heading, row, timed, with_peak_memory

import napari_sparsify as nsp
from napari_sparsify.core import executor, processes, runtime

MANY = 16


def image(data: Path) -> Callable[..., Any]:
    frame = tifffile.imread(data / "stacks/convallaria_frame0.tif")
    return partial(nsp.denoise, np.tile(frame, (3, 3)))


def slices(data: Path) -> Callable[..., Any]:
    kspace = np.stack([np.load(data / "mri/kspace/brain_8coil.npy")] * 32)
    mask = np.load(data / "mri/masks/brain_8coil-lines4.npy")
    return partial(nsp.reconstruct, kspace, mask, axes=("slice", "coil", "y", "x"))


def recording(method: str, data: Path) -> Callable[..., Any]:
    movie = np.tile(tifffile.imread(data / "recordings/two_photon.tif"), (1, 2, 2))
    return partial(nsp.denoise, movie, axis_names="TYX", method=method)


def folder(data: Path) -> Callable[..., Any]:
    denoise_folder = nsp.denoise_folder

    def run(workers: int) -> None:
        with tempfile.TemporaryDirectory() as destination:
            denoise_folder(data / "fmd/raw", destination, workers=workers)

    return run


JOBS = {
    "An image of 3072×3072": image,
    "32 MRI slices of 8 coils": slices,
    "A folder of 24 frames of 512×512": folder,
    "A recording of 300×512×512": partial(recording, "nonlocal"),
    "The same recording, orthonormal": partial(recording, "orthonormal"),
}


def seconds(name: str, data: Path, workers: int) -> float:
    return timed(JOBS[name](data), workers=workers)[1]


def crowded(name: str, data: Path) -> tuple[float, float]:
    """With `MANY` workers asked for: seconds, and the peak gigabytes of all processes together."""
    took, _, peak = with_peak_memory(partial(JOBS[name](data), workers=MANY))
    return took, peak / 1e9


def makespan(durations: list[float]) -> float:
    """How long they take if each goes to the first of `MANY` workers that is free."""
    ends = [0.0] * MANY
    for duration in durations:
        heapq.heapreplace(ends, ends[0] + duration)
    return max(ends)


def projected(name: str, data: Path) -> tuple[float, float]:
    """The share of the CPU time that no other process can take, and the speed-up on `MANY` cores.

    The job is cut up as for that many, and the pieces that would go to processes are packed for
    them and timed one by one. All else counts as serial, even where threads help with it.
    """
    job, one_at_a_time = JOBS[name](data), threading.Lock()
    pieces: dict[str, list[float]] = defaultdict(list)

    def run_here(work: processes.Job, arguments: tuple[Any, ...], threads: int) -> Any:
        with one_at_a_time, runtime.setting(processes._is_worker, True):
            work.sent(lambda: processes._in_file(work.function))
            processes._in_file(arguments)
            started = time.thread_time()
            value = work.function(*arguments)
            pieces[threading.current_thread().name.rpartition("_")[0]].append(
                time.thread_time() - started
            )
            return value

    def named_pool(threads: int) -> Any:
        """Each `spread` has a pool of its own, whose name tells its pieces from the others'."""
        name = f"spread{time.perf_counter_ns()}"
        return runtime.ThreadPoolExecutor(threads, name, runtime.limit_this_thread)

    with (
        mock.patch.object(runtime, "cpu_count", lambda: MANY),
        mock.patch.object(executor, "available_memory", lambda: 32e9),
        mock.patch.object(executor, "thread_pool", named_pool),
        mock.patch.object(processes, "start", lambda *_: None),
        mock.patch.object(processes, "run", run_here),
    ):
        started = time.process_time()
        job(workers=MANY)
        total = time.process_time() - started
    serial = total - sum(map(sum, pieces.values()))
    return serial / total, total / (serial + sum(map(makespan, pieces.values())))


def main(data: Path) -> None:
    heading(
        "More cores",
        *("Job", "Speed-up from two", f"Time with workers={MANY}, over two", "Its peak GB"),
        *("Serial share", f"Projected speed-up on {MANY}"),
    )
    for name in JOBS:
        turns = 1 if "recording" in name else 3
        times = [[alone(seconds, name, data, workers) for workers in (1, 2)] for _ in range(turns)]
        (one, two), (many, peak) = np.median(times, axis=0), alone(crowded, name, data)
        share, speed_up = alone(projected, name, data)
        row(name, one / two, many / two, f"{peak:.1f}", f"{share:.1%}", f"{speed_up:.1f}")


if __name__ == "__main__":
    main(data_folder(__doc__))
