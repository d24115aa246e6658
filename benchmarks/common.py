"""What the benchmarks share: the data folder, scores, timing and tables."""

import argparse
import contextlib
import multiprocessing
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import imageio.v3 as iio
import numpy as np
import psutil

from napari_sparsify.core import metrics


def data_folder(description: str | None) -> Path:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("data", type=Path, help="the folder laid out as docs/benchmarks.md says")
    return parser.parse_args().data


def read(path: Path) -> np.ndarray:
    return np.asarray(np.load(path) if path.suffix == ".npy" else iio.imread(path), float)


def with_noise(image: np.ndarray, sigma: float, seed: int = 0) -> np.ndarray:
    return np.random.default_rng(seed).normal(image, sigma)


def psnr(image: Any, truth: np.ndarray, peak: float = 255) -> float:
    return metrics.psnr(float(np.mean((np.asarray(image) - truth) ** 2)), peak)


def gain(image: np.ndarray, noisy: np.ndarray, clean: np.ndarray, where: Any = ...) -> float:
    """By how many dB the `image` has less error than the `noisy` one, at the pixels `where`."""
    errors = [np.mean((own - clean)[where] ** 2) for own in (noisy, image)]
    return float(10 * np.log10(errors[0] / errors[1]))


def timed(function: Callable[..., Any], *args: Any, **kwargs: Any) -> tuple[Any, float]:
    started = time.perf_counter()
    return function(*args, **kwargs), time.perf_counter() - started


def alone(function: Callable[..., Any], *args: Any) -> Any:
    """In a new process, which has imported nothing and whose peak memory is its own."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *args).result()


def with_peak_memory(work: Callable[[], Any]) -> tuple[float, int, int]:
    """Seconds, and the bytes of this process and its workers together: before, and at the peak."""
    process, done = psutil.Process(), threading.Event()
    sizes = [process.memory_info().rss]

    def watch() -> None:
        family, looks = [process], 0
        while not done.wait(0.02):
            with contextlib.suppress(psutil.NoSuchProcess):
                if (looks := looks + 1) % 10 == 0:  # listing them takes a while
                    family = [process, *process.children()]
                sizes.append(sum(member.memory_info().rss for member in family))

    threading.Thread(target=watch, daemon=True).start()
    seconds = timed(work)[1]
    done.set()
    return seconds, sizes[0], max(sizes)


def heading(title: str, *columns: str) -> None:
    print(f"\n{title}\n")
    row(*columns)
    print("|" + "---|" * len(columns))


def row(*cells: Any) -> None:
    texts: Sequence[str] = [f"{c:.2f}" if isinstance(c, float) else str(c) for c in cells]
    print(f"| {' | '.join(texts)} |", flush=True)
