"""Threads, measuring noise, importing and lazy slices, each against other work. Needs no data."""

import subprocess
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import dask.array as da
import numpy as np
import zarr
from common import heading, row, timed, with_noise
from skimage import data
from threadpoolctl import threadpool_limits

import napari_sparsify as nsp


def ratio(first: Callable[[], object], second: Callable[[], object]) -> float:
    """The median of nine turns, so that a machine's moods touch both alike."""
    return float(np.median([timed(first)[1] / timed(second)[1] for _ in range(9)]))


def products(threads: int) -> None:
    matrices = [np.ones((600, 600), np.float32)] * 100
    with threadpool_limits(1), ThreadPoolExecutor(threads) as pool:
        list(pool.map(lambda matrix: (matrix @ matrix)[0, 0], matrices))


def python(code: str) -> Callable[[], object]:
    return partial(subprocess.run, [sys.executable, "-c", code], check=True)


frame = with_noise(data.camera(), 25)
heading("Ratios of time", "Measurement", "Ratio")
row("One thread over two: bare matrix products", ratio(*(partial(products, n) for n in (1, 2))))
for name, options in (("default", {}), ("default, σ given", {"sigma": 25})):
    runs = (partial(nsp.denoise, frame, workers=n, **options) for n in (1, 2))
    row(f"One thread over two: {name}", ratio(*runs))
fast = partial(nsp.denoise, frame, method="orthonormal", sigma=25)
row("Measuring the noise, over orthonormal", ratio(partial(nsp.estimate_noise, frame), fast))
scipy = python("import scipy.ndimage, scipy.fft")
for code in ("import napari_sparsify", "from napari_sparsify import denoise"):
    row(f"`{code}`, over SciPy's `ndimage` and `fft`", ratio(python(code), scipy))

# A store with no chunks written reads as its fill value, so only the planes in use are filled.
store = zarr.create_array({}, shape=(62_500, 512, 512), chunks=(1, 128, 128), dtype="f4")
store[:18] = np.stack([frame] * 18)
result = nsp.denoise(da.from_zarr(store), series_axis=None, sigma=25)
# A slice that has been computed is kept, so each turn takes a new one.
planes = iter(range(18))
slices = (
    lambda: result.residual[next(planes)].compute(),
    lambda: result.image[next(planes)].compute(),
)
row("A slice of `residual` over one of `image`, of a million chunks", ratio(*slices))
