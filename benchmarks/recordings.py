"""Real and simulated two-photon recordings of 512×512 from TIFF to disk: time, memory and size."""

import argparse
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from unittest import mock

import numpy as np
import tifffile
from common import alone, heading, row, with_peak_memory
from scipy import fft, ndimage, signal
from skimage import data


def simulated(frames: int, side: int, shake: float) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Clean and noisy frames of firing cells in a fluctuating neuropil, at two or three photons."""
    rng, count = np.random.default_rng(0), side * side // 230
    neuropil = 1 + 2 * ndimage.gaussian_filter(1 - data.immunohistochemistry()[..., 2] / 255, 0.8)
    radius = np.hypot(*np.indices((13, 13)) - 6)
    ring = ndimage.gaussian_filter((radius < 3.5) - 0.5 * (radius < 2), 0.7)
    places = tuple(rng.integers(side, size=(2, count)))
    spikes = (rng.random((frames, count)) < 0.02) * rng.lognormal(0, 0.5, (frames, count))
    traces = 0.8 + signal.lfilter([3], [1, -0.88], spikes, axis=0)
    haze = ndimage.gaussian_filter(rng.normal(size=(frames, side // 8, side // 8)), (3, 1.5, 1.5))
    haze *= 0.08 / haze.std()
    shifts = ndimage.gaussian_filter1d(rng.normal(size=(frames, 2)), 1.5, axis=0)
    for trace, cloud, shift in zip(traces, haze, shifts * shake / shifts.std(), strict=True):
        cells = np.zeros((side, side))
        np.add.at(cells, places, trace)
        scene = neuropil[:side, :side] * (1 + ndimage.zoom(cloud, 8, order=1))
        scene += signal.fftconvolve(cells, ring, "same")
        scene = fft.irfft2(ndimage.fourier_shift(fft.rfft2(scene), shift, side)).clip(0)
        counts = rng.poisson(scene) + 0.3 * rng.standard_normal(scene.shape)
        yield np.float32(100 + 20 * scene), np.rint(100 + 20 * counts).astype("u2")


def write(path: Path, frames: int, side: int, shake: float) -> None:
    noisy = (own for _, own in simulated(frames, side, shake))
    shape = (frames, side, side)
    tifffile.imwrite(path, noisy, shape=shape, dtype="u2", imagej=True, metadata={"axes": "TYX"})


def to_disk(source: Path, target: Path, frames: int) -> list[float]:
    """Seconds a frame, peak gigabytes of all processes, and the bytes read over the input's."""
    import napari_sparsify as nsp

    image, sizes = nsp.read_image(source, lazy=True), []
    counted = image.data[:frames].map_blocks(lambda own: sizes.append(own.nbytes) or own)
    letters = "TYX" if counted.ndim == 3 else "TZYX"
    seconds, _, peak = with_peak_memory(
        lambda: nsp.denoise_to_disk(counted, target, axis_names=letters)
    )
    return [seconds / frames, peak / 1e9, sum(sizes) / counted.nbytes]


def to_disk_with(package: Path, source: Path, frames: int) -> float:
    """Seconds a frame with another version. A new process imports it from the inherited path."""
    with mock.patch.object(sys, "path", [str(package), *sys.path]):
        return alone(to_disk, source, source.with_suffix(".other.ome.zarr"), frames)[0]


def write_real(path: Path, recording: Path, frames: int) -> None:
    """A short recording of 256×256, repeated along all axes."""
    movie = np.tile(tifffile.imread(recording), (1, 2, 2))
    repeated = (movie[frame % len(movie)] for frame in range(frames))
    shape = (frames, *movie.shape[1:])
    tifffile.imwrite(path, repeated, shape=shape, dtype="u2", imagej=True, metadata={"axes": "TYX"})


def frame_time(path: Path) -> float:
    """Of playing it, as a viewer asks for frames."""
    import napari_sparsify as nsp

    movie = nsp.read_image(path, lazy=True)
    np.asarray(movie[0])
    started = time.perf_counter()
    for frame in range(1, 201):
        np.asarray(movie[frame])
    return (time.perf_counter() - started) / 200


def size_of(folder: Path) -> int:
    return sum(file.stat().st_size for file in folder.rglob("*") if file.is_file())


def real(folder: Path, recording: Path, other: Path | None) -> None:
    heading("Real, tiled to 512×512", "Frames", "Frames a second", "Over the other's", "Peak GB")
    for frames in (300, 2000):
        write_real(source := folder / f"real{frames}.tif", recording, frames)
        pace, peak, _ = alone(to_disk, source, source.with_suffix(".ome.zarr"), frames)
        theirs = to_disk_with(other.resolve(), source, frames) if other else np.nan
        row(frames, 1 / pace, theirs / pace, peak)


def simulations(folder: Path) -> None:
    heading(
        "Simulated, 512×512×2,000",
        *(
            "Motion",
            "Output",
            "Frames a second",
            "Peak GB",
            "Bytes read",
            "Size",
            "A frame's reading",
        ),
    )
    for shake in (0, 2.5):
        write(source := folder / f"{shake}.tif", 2000, 512, shake)
        for ending in (".ome.zarr", ".atoms.zarr")[: 1 + bool(shake)]:
            pace, peak, read = alone(to_disk, source, target := source.with_suffix(ending), 2000)
            size = size_of(target) / source.stat().st_size
            reading = alone(frame_time, target) / alone(frame_time, source)
            row(shake, ending, f"{1 / pace:.1f}", peak, read, f"{size:.3f}", f"{reading:.1f}")

    heading("Other shapes", "Input", "ms a frame", "Peak GB", "Bytes read")
    write(source := folder / "long.tif", 20_480, 96, 2.5)
    for frames in (2048, 20_480):
        pace, peak, read = alone(to_disk, source, folder / f"{frames}.ome.zarr", frames)
        row(f"{frames} frames of 96×96, shaking", 1000 * pace, peak, read)
    volume = ndimage.gaussian_filter(np.random.default_rng(0).normal(size=(24, 256, 256)), 2)
    volumes = np.random.default_rng(1).poisson(
        np.exp(1 + volume / volume.std() / 2), (40, *volume.shape)
    )
    tifffile.imwrite(
        source := folder / "3d.tif", volumes.astype("u2"), imagej=True, metadata={"axes": "TZYX"}
    )
    pace, peak, read = alone(to_disk, source, folder / "3d.ome.zarr", 40)
    row("40 volumes of 24×256×256", 1000 * pace, peak, read)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder laid out as docs/benchmarks.md says")
    parser.add_argument("other", nargs="?", type=Path, help="the src folder of another version")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        real(Path(name), given.data / "recordings/two_photon.tif", given.other)
        simulations(Path(name))
