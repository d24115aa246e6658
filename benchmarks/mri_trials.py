"""Simulated MRI series, and BART's and our reconstructions of one."""

import subprocess
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from common import read, timed
from scipy import ndimage

import napari_sparsify as nsp
from napari_sparsify.io.cfl import read_cfl
from napari_sparsify.mri.encoding import TrajectorySampler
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


def beating_heart(data: Path, frames: int = 16, uptake: float = 1) -> tuple[np.ndarray, np.ndarray]:
    """A real image that contracts and takes up contrast, and the region of the uptake."""
    heart = to_image(resize(np.load(data / "mri/kspace/heart.npy"), (96, 128)))
    offsets = np.indices(heart.shape) - np.reshape([44, 66], (2, 1, 1))
    radius, series = np.hypot(*offsets), []
    for time in range(frames):
        squeeze = 0.25 * np.sin(np.pi * time / frames) ** 2 * np.exp(-(radius**2) / 392)
        moved = ndimage.map_coordinates(heart, np.indices(heart.shape) + squeeze * offsets)
        since = max(time - 2, 0) / 4
        series.append(moved * (1 + uptake * since**2 * np.exp(2 - 2 * since - (radius / 9) ** 4)))
    return np.array(series) / np.abs(heart).max(), radius < 6


def cases(data: Path) -> Iterator[Case]:
    for name in ("echoes-varied4", "echoes-same3", "cine-varied8"):
        stored = np.load(data / f"mri/series/{name}.npz")
        kept = (stored["kspace"] * stored["mask"])[:, None, ..., None]
        yield Case(name, to_image(stored["kspace"]), frames_for_bart(kept))
    heart, region = beating_heart(data)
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
    yield real_cine(data)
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


def real_cine(data: Path) -> Case:
    """A human heart's magnitudes, with a smooth phase, 6 coils and noise that are simulated."""
    series = np.load(data / "mri/real/cine.npz")["magnitude"][:, 32:224, 28:188].astype(float)
    y, x = np.meshgrid(*(np.linspace(-1, 1, n) for n in series.shape[1:]), indexing="ij")
    series = series / series.max() * np.exp(1j * (y + 0.7 * x**2))
    coil_images = series[:, None] * ring_of_coils(6, series.shape[1:])
    masks = nsp.sampling_mask(y.shape, "lines", acceleration=8, calibration=4, frames=len(series))
    noisy = to_kspace(coil_images) + 0.005 * np.random.default_rng(1).normal(
        size=(*coil_images.shape, 2)
    ) @ (1, 1j)
    maps = ["avg -w 1024 kspace mean", "ecalib -m1 -r20 -c0 mean maps"]
    kspace = frames_for_bart((noisy * masks[:, None])[..., None])
    return Case("A real cine, 6 coils, 8×", series, kspace, calibration=maps)


def interleaved(data: Path) -> Iterator[Case]:
    """Every R-th line in turn, with no calibration lines, 8 coils and a phase that drifts."""
    heart, _ = beating_heart(data, 24, uptake=0)
    y, x = np.indices(heart.shape[1:])
    radius, since = np.hypot(y - 44, x - 66), np.maximum(np.arange(24)[:, None, None] - 5, 0) / 4
    bolus = since**3 * np.exp(3 - 3 * since)
    wall = np.cumsum(bolus, axis=0) / 25 * (np.abs(radius - 13) < 4)
    pools = bolus * (radius < 8) + np.roll(bolus, -3, axis=0) * (np.hypot(y - 40, x - 42) < 6)
    perfusion = np.exp(1j * np.angle(heart[0])) * (0.4 * np.abs(heart[0]) + pools + wall)
    coils, frames = ring_of_coils(8, heart.shape[1:]), np.arange(24)[:, None, None]
    maps = ["avg -w 1024 kspace mean", "ecalib -m1 -r20 -c0 mean maps"]
    for name, series, region in (("Cine", heart, None), ("Perfusion", perfusion, radius < 4)):
        for every, degrees in ((4, 0), (6, 0), (8, 0), (8, 5)):
            drift = np.exp(1j * np.radians(degrees) * frames * (1 + y / 200))
            full = to_kspace((series * drift)[:, None] * coils)
            kspace = (full + noise(full.shape, 0.01)) * ((y - frames) % every == 0)[:, None]
            title = f"{name}, {every}×" + f", {degrees}° a frame" * bool(degrees)
            yield Case(
                title,
                series,
                frames_for_bart(kspace[..., None]),
                ("T:1024:0",),
                maps,
                region=region,
            )


def write(folder: Path, **arrays: np.ndarray) -> None:
    for stem, array in arrays.items():
        (folder / f"{stem}.hdr").write_text(f"# Dimensions\n{' '.join(map(str, array.shape))}\n")
        array.astype("<c8").ravel(order="F").tofile(folder / f"{stem}.cfl")


class Trial:
    """A case in a folder of its own. Images have the shape of its truth, and are magnitudes."""

    def __init__(self, case: Case) -> None:
        self.case, self._folder = case, tempfile.TemporaryDirectory()
        self.folder, self.off_grid = Path(self._folder.name), case.trajectory is not None
        arrays = {"kspace": case.kspace, "maps": np.ones(case.kspace.shape[:2])}
        write(self.folder, **arrays, traj=case.trajectory if self.off_grid else np.ones(1))

    def _run(self, *commands: str) -> float:
        options = {"cwd": self.folder, "check": True, "capture_output": True}
        return sum(timed(subprocess.run, ["bart", *c.split()], **options)[1] for c in commands)

    def _image(self) -> np.ndarray:
        image = np.abs(read_cfl(self.folder / "image.cfl").squeeze())
        return image if self.case.kspace.ndim == 4 else np.moveaxis(image, -1, 0)

    def bart(self, weights: tuple[float, ...] = WEIGHTS) -> tuple[np.ndarray, str, float]:
        """At its best prior and weight, which it also names; and that run's seconds."""
        calibrating, truth, runs = self._run(*self.case.calibration), np.abs(self.case.truth), []
        for prior in (f"{prior}:{weight}" for prior in self.case.priors for weight in weights):
            options = f"-S -e -i100 {'-t traj' * self.off_grid} -R {prior}"
            seconds, image = self._run(f"pics {options} kspace maps image"), self._image()
            if self.off_grid:  # BART's scale off the grid is its own
                image = image * np.vdot(image, truth) / np.vdot(image, image)
            runs.append((image, prior, calibrating + seconds))
        return min(runs, key=lambda run: np.nan_to_num(np.mean((run[0] - truth) ** 2), nan=np.inf))

    def ours(self, **options: str) -> tuple[np.ndarray, float]:
        trajectory = self.folder / "traj.cfl" if self.off_grid else None
        scan = nsp.read_kspace(self.folder / "kspace.cfl", trajectory=trajectory)
        result, seconds = timed(nsp.reconstruct, scan, **options)
        result.save(self.folder / "image.cfl")
        return self._image(), seconds
