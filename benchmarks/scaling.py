"""Large images, lazy arrays, stores and many-slice MRI. Needs no data, and 7 GB of disk.

Each measurement runs in a process of its own, so that its peak memory is its own.
"""

import hashlib
import multiprocessing
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any
from unittest import mock

import dask.array as da
import numpy as np
import zarr
from common import alone, heading, psnr, row, with_peak_memory
from skimage import data

import napari_sparsify as nsp
from napari_sparsify.denoising import cutting
from napari_sparsify.mri.fourier import to_kspace

SPAWN = multiprocessing.get_context("spawn")


def cost(work: Callable[[], Any]) -> tuple[float, float, float]:
    """Seconds, and the megabytes of all processes together: before, and at the peak."""
    seconds, before, peak = with_peak_memory(work)
    return seconds, before / 2**20, peak / 2**20


def scene(side: int) -> np.ndarray:
    return np.tile(data.camera(), (side // 512, side // 512))


def frames(count: int, side: int) -> np.ndarray:
    stack = np.random.default_rng(0).standard_normal((count, side, side), np.float32)
    stack *= 25
    stack += scene(side)
    return stack


def in_memory(method: str, count: int, side: int, workers: int) -> tuple[float, float]:
    """Seconds a megapixel, and the megabytes used beyond input and output."""
    stack = frames(count, side)
    denoise = partial(nsp.denoise, method=method, series_axis=None, workers=workers)
    denoise(stack[0, :64, :64])  # the libraries load at their first use
    runs = [cost(partial(denoise, stack)) for _ in range(5 if stack.size <= 2**20 else 1)]
    seconds, (_, before, peak) = np.median([run[0] for run in runs]), runs[0]
    return float(seconds / stack.size * 1e6), peak - before - stack.nbytes / 2**20


def first_piece() -> tuple[float, float]:
    noise = da.random.default_rng(0).poisson(20, (50_000, 1024, 1024), chunks=(1, 1024, 1024))
    stack = (noise + scene(1024)).astype(np.uint16)
    seconds, _, peak = cost(
        lambda: nsp.denoise(stack, series_axis=None).image[25_000, :512, :512].compute()
    )
    return seconds, peak


def make_store(path: Path, count: int) -> None:
    store = zarr.create_array(path, shape=(count, 1024, 1024), chunks=(4, 512, 512), dtype="f4")
    for start in range(0, count, 4):
        store[start : start + 4] = np.random.default_rng(start).normal(
            scene(1024), 25, (4, 1024, 1024)
        )


def to_disk(source: Path, target: Path) -> tuple[float, float]:
    store = zarr.open_array(source)
    options = {"method": "orthonormal", "series_axis": None}
    seconds, _, peak = cost(partial(nsp.denoise_to_disk, store, target, **options))
    return seconds / store.size * 1e6, peak


def contents(folder: Path) -> dict[Path, str]:
    files = (file for file in folder.rglob("*") if file.is_file())
    return {f.relative_to(folder): hashlib.sha256(f.read_bytes()).hexdigest() for f in files}


def many_slices(count: int) -> tuple[float, float]:
    rng = np.random.default_rng(0)
    y, x = np.indices((320, 320)) / 160 - 1
    turns = np.exp(2j * np.pi * np.arange(32) / 32)[:, None, None]
    maps = turns / (x + 1j * y - 1.6 * turns)
    head = data.shepp_logan_phantom()[40:360, 40:360] + 0.2 * data.camera()[:320, :320] / 255
    kspace = np.empty((count, 32, 320, 320), np.complex64)
    for number in range(count):
        kspace[number] = to_kspace(maps * np.roll(head, number, 0)) + rng.normal(
            0, 0.005, maps.shape
        )
    mask = nsp.sampling_mask((320, 320), "lines", acceleration=4)
    seconds, _, peak = cost(partial(nsp.reconstruct, kspace, mask, coil_axis=1, series_axis=None))
    return seconds / count, peak


def main() -> None:
    heading(
        "Images in memory",
        "Method",
        "Two cores over one",
        "Time a pixel, 4096² over 1024²",
        "Extra MB, 4096²",
        "Extra MB, 3×4096²",
    )
    for method in ("nonlocal", "orthonormal"):
        one, two, large, stack = (
            alone(in_memory, method, *case)
            for case in ((1, 1024, 1), (1, 1024, 2), (1, 4096, 2), (3, 4096, 2))
        )
        row(method, one[0] / two[0], large[0] / two[0], round(large[1]), round(stack[1]))

    heading("Beyond memory", "Measurement", "Result")
    noisy = frames(1, 1024)[0]
    chunked = nsp.denoise(noisy).image
    with mock.patch.object(cutting, "LARGEST_PLANE", noisy.shape):
        whole = nsp.denoise(noisy).image
    change = psnr(chunked, scene(1024)) - psnr(whole, scene(1024))
    seam = np.std((chunked - whole)[508:516]) / 25
    row("In blocks, against whole", f"{change:+.3f} dB; {seam:.3f}σ RMS at a seam")
    row(
        "Lazy 105 GB stack: the call and one 512×512 piece",
        "{:.1f} s, {:.0f} MB".format(*alone(first_piece)),
    )
    reference = alone(in_memory, "orthonormal", 48, 1024, 2)[0]
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for count in (48, 480):
            alone(make_store, folder / f"{count}.zarr", count)
            pace, megabytes = alone(to_disk, folder / f"{count}.zarr", folder / f"{count}.ome.zarr")
            row(
                f"{count * 4.194 / 1000:.1f} GB of zarr to disk, orthonormal",
                f"{megabytes:.0f} MB, {reference / pace:.0%} of the speed in memory",
            )
        paths = folder / "48.zarr", folder / "killed.ome.zarr"
        process = SPAWN.Process(target=to_disk, args=paths)
        process.start()
        while process.is_alive() and len(list(folder.glob("killed*/0/c/*"))) < 20:
            time.sleep(0.1)
        process.kill()
        process.join()
        alone(to_disk, *paths)
        row(
            "Killed and resumed",
            "the same bytes"
            if contents(paths[1]) == contents(folder / "48.ome.zarr")
            else "DIFFERENT",
        )
    (few, _), (many, megabytes) = alone(many_slices, 6), alone(many_slices, 30)
    row(
        "MRI, 30 slices × 32 coils × 320×320",
        f"{megabytes:.0f} MB; time a slice is {many / few:.2f}× that of 6 slices",
    )


if __name__ == "__main__":
    main()
