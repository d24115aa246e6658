"""MRI series and volumes with nothing tuned, against BART at its best prior and weight."""

import subprocess
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from common import data_folder, heading, psnr, read, row, timed, with_peak_memory
from scipy import ndimage

import napari_sparsify as nsp
from napari_sparsify.mri.encoding import TrajectorySampler
from napari_sparsify.mri.formats.bart import read_cfl
from napari_sparsify.mri.fourier import resize, to_image, to_kspace

WEIGHTS = (0.0003, 0.001, 0.003, 0.01, 0.03)
ALONG_TIME = ("L:3:3", "T:1024:0")
rng = np.random.default_rng(0)


@dataclass
class Case:
    """`kspace` is in BART's dimensions, and `truth` is (frames, *space) or a volume."""

    name: str
    truth: np.ndarray
    kspace: np.ndarray
    priors: tuple[str, ...] = ALONG_TIME
    calibration: list[str] = field(default_factory=list)
    trajectory: np.ndarray | None = None
    region: np.ndarray | None = None


def frames_for_bart(array: np.ndarray) -> np.ndarray:
    """(frames, dimension 3, 0, 1, 2) with the frames in dimension 10."""
    return np.expand_dims(array.transpose(2, 3, 4, 1, 0), tuple(range(4, 10)))


def noise(shape: tuple[int, ...], sigma: float) -> np.ndarray:
    return sigma * (rng.standard_normal(shape) + 1j * rng.standard_normal(shape)) / 2**0.5


def ring_of_coils(count: int, shape: tuple[int, ...]) -> np.ndarray:
    *depth, y, x = np.meshgrid(*(np.linspace(-1, 1, n) for n in shape), indexing="ij")
    turns = np.exp(2j * np.pi * np.arange(count) / count).reshape(-1, *[1] * len(shape))
    across = x + 1j * y - 1.5 * turns
    along = depth[0] - 0.5 * (turns ** (count // 2)).real if depth else 0
    maps = -across / turns / np.abs(across) / np.hypot(np.abs(across), along)
    return maps / np.linalg.norm(maps, axis=0)


def beating_heart(frames: int = 16) -> tuple[np.ndarray, np.ndarray]:
    """A real image that contracts and takes up contrast, and the region of the uptake."""
    heart = to_image(resize(np.load(data / "mri/kspace/heart.npy"), (96, 128)))
    offsets = np.indices(heart.shape) - np.reshape([44, 66], (2, 1, 1))
    radius, series = np.hypot(*offsets), []
    for time in range(frames):
        squeeze = 0.25 * np.sin(np.pi * time / frames) ** 2 * np.exp(-(radius**2) / 392)
        moved = ndimage.map_coordinates(heart, np.indices(heart.shape) + squeeze * offsets)
        since = max(time - 2, 0) / 4
        series.append(moved * (1 + since**2 * np.exp(2 - 2 * since - (radius / 9) ** 4)))
    return np.array(series) / np.abs(heart).max(), radius < 6


def cases() -> Iterator[Case]:
    for name in ("echoes-varied4", "echoes-same3", "cine-varied8"):
        stored = np.load(data / f"mri/series/{name}.npz")
        kept = (stored["kspace"] * stored["mask"])[:, None, ..., None]
        yield Case(name, to_image(stored["kspace"]), frames_for_bart(kept))
    heart, region = beating_heart()
    coil_images = heart[:, None] * ring_of_coils(6, heart.shape[1:])
    masks = nsp.sampling_mask(heart.shape[1:], "lines", acceleration=8, calibration=4, frames=16)
    kspace = (to_kspace(coil_images) + noise(coil_images.shape, 0.01)) * masks[:, None]
    maps = ["avg -w 1024 kspace mean", "ecalib -m1 -r20 -c0 mean maps"]
    yield Case(
        "Cine, 6 coils, 8×",
        heart,
        frames_for_bart(kspace[..., None]),
        calibration=maps,
        region=region,
    )
    golden = np.exp(1j * np.pi * (5**0.5 - 1) / 2 * np.arange(16 * 13)).reshape(16, 1, 13)
    spokes = golden * (np.arange(-128, 128) / 256)[:, None]
    points = np.stack([spokes.real, spokes.imag], axis=-1)
    square = resize(coil_images, (128, 128))
    samples = np.array(
        [
            TrajectorySampler(p.reshape(-1, 2), (128, 128)).forward(c)
            for p, c in zip(points, square, strict=True)
        ]
    ).reshape(16, 6, 1, 256, 13)
    maps = [
        *(f"reshape 1028 208 1 {name} all_{name}" for name in ("traj", "kspace")),
        "nufft -i -t -d128:128:1 all_traj all_kspace coils",
        "fft -u 3 coils mean",
        "ecalib -m1 -r20 -c0 mean maps",
    ]
    trajectory = np.stack([128 * spokes.real, 128 * spokes.imag, 0 * spokes.real], axis=1)[:, None]
    yield Case(
        "Golden angle, 6 coils, 13 spokes a frame",
        resize(heart, (128, 128)),
        frames_for_bart(samples + noise(samples.shape, 0.01)),
        calibration=maps,
        trajectory=frames_for_bart(trajectory),
        region=resize(region, (128, 128)),
    )
    volume = read(data / "stacks/mni152_t1_clean.npy")[8:56] / 255
    edge = np.linalg.norm(
        np.meshgrid(*(np.linspace(-1, 1, n) for n in volume.shape), indexing="ij"), axis=0
    )
    volume = volume * np.clip(8 * (1.05 - edge), 0, 1)
    full = to_kspace(volume * ring_of_coils(8, volume.shape), (1, 2, 3))
    mask = nsp.sampling_mask(volume.shape[1:], "poisson", acceleration=8, calibration=20)
    kspace = np.moveaxis((full + noise(full.shape, 0.01)) * mask, 0, -1)
    yield Case(
        "3D Poisson, 8 coils, 8×",
        volume,
        kspace,
        ("W:7:0", "T:7:0"),
        ["ecalib -m1 -r20 -c0 kspace maps"],
    )


def write(folder: Path, **arrays: np.ndarray) -> None:
    for stem, array in arrays.items():
        (folder / f"{stem}.hdr").write_text(f"# Dimensions\n{' '.join(map(str, array.shape))}\n")
        array.astype("<c8").ravel(order="F").tofile(folder / f"{stem}.cfl")


def compare(case: Case, folder: Path) -> None:
    def bart(*commands: str) -> float:
        options = {"cwd": folder, "check": True, "capture_output": True}
        return sum(timed(subprocess.run, ["bart", *c.split()], **options)[1] for c in commands)

    def scored(file: str, *, rescale: bool = False) -> tuple[float, float]:
        image, truth = np.abs(read_cfl(folder / file).squeeze()), np.abs(case.truth)
        image = image if case.kspace.ndim == 4 else np.moveaxis(image, -1, 0)
        if rescale:  # BART's scale off the grid is its own
            image = image * np.vdot(image, truth) / np.vdot(image, image)
        curve = (
            1
            if case.region is None
            else image[:, case.region].mean(1) / truth[:, case.region].mean(1)
        )
        return psnr(image, truth, truth.max()), float(np.abs(curve - 1).max())

    off_grid = case.trajectory is not None
    write(
        folder,
        kspace=case.kspace,
        maps=np.ones(case.kspace.shape[:2]),
        traj=case.trajectory if off_grid else np.ones(1),
    )
    calibrating, runs = bart(*case.calibration), []
    for prior in (f"{prior}:{weight}" for prior in case.priors for weight in WEIGHTS):
        seconds = bart(f"pics -S -e -i100 {'-t traj' * off_grid} -R {prior} kspace maps image")
        runs.append((*scored("image.cfl", rescale=off_grid), prior, calibrating + seconds))
    theirs, their_curve, prior, their_seconds = max(run for run in runs if np.isfinite(run[0]))
    scan = nsp.read_kspace(
        folder / "kspace.cfl", trajectory=folder / "traj.cfl" if off_grid else None
    )
    ours = []
    for method in ("orthonormal", "dct"):
        result, seconds = timed(nsp.reconstruct, scan, method=method)
        result.save(folder / "ours.cfl")
        ours.append((*scored("ours.cfl"), seconds))
    curves = "" if case.region is None else f"{ours[0][1]:.1%} against {their_curve:.1%}"
    row(
        case.name,
        f"{theirs:.2f} ({prior})",
        ours[0][0],
        ours[1][0],
        ours[0][2] / their_seconds,
        curves,
    )


def size() -> None:
    heading(
        "16 coils × 256×256", "Frames", "Peak MB of the process", "Time a frame over that of 10"
    )
    heart = to_image(resize(to_kspace(beating_heart(30)[0]), (256, 256))).astype("c8")
    coils, first = ring_of_coils(16, (256, 256)).astype("c8"), None
    masks = nsp.sampling_mask((256, 256), "lines", acceleration=8, frames=30)
    for frames in (10, 30):
        kspace = np.array(
            [
                (to_kspace(a * coils) + noise(coils.shape, 0.005).astype("c8")) * m
                for a, m in zip(heart[:frames], masks, strict=False)
            ]
        )
        seconds, _, peak = with_peak_memory(
            lambda k=kspace: nsp.reconstruct(k, coil_axis=1, series_axis=0)
        )
        first = first or seconds / frames
        row(frames, round(peak / 1e6), seconds / frames / first)


data = data_folder(__doc__)
heading(
    "PSNR in dB",
    "Data",
    "BART (prior)",
    "Default",
    "dct",
    "Time over BART's",
    "Error of the uptake curve",
)
for case in cases():
    with tempfile.TemporaryDirectory() as name:
        compare(case, Path(name))
size()
