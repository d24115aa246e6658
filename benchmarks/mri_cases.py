"""The MRI benchmarks' cases, and BART's reconstruction of one."""

import subprocess
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import scipy.io
from common import psnr, timed

import napari_sparsify as nsp
from napari_sparsify.io.cfl import read_cfl
from napari_sparsify.mri.fourier import root_sum_of_squares, to_image, to_kspace
from napari_sparsify.mri.sense import RIDGE


@dataclass(frozen=True)
class Case:
    name: str
    full: np.ndarray
    mask: np.ndarray

    @property
    def scan(self) -> nsp.Scan:
        whole = nsp.Scan.from_array(self.full, np.ones_like(self.mask), coil_axis=0)
        return whole.undersample(self.mask)

    def bart(self, weight: float) -> tuple[np.ndarray, float]:
        """Coil images from wavelet compressed sensing, and its time with calibration."""
        images, maps, seconds = self._pics(f"-R W:3:0:{weight}")
        return np.sum(maps * images, axis=0), seconds

    def bart_sense(self) -> tuple[np.ndarray, np.ndarray, float]:
        """The least-squares image with the same ridge as ours, its maps, and its time."""
        images, maps, seconds = self._pics(f"-l2 -r {RIDGE}")
        return images[0, 0], maps[0], seconds

    def _pics(self, prior: str) -> tuple[np.ndarray, np.ndarray, float]:
        """The images (sets, 1, y, x), the maps (sets, coils, y, x) and the seconds."""
        commands = [f"pics -S -i100 {prior} kspace maps image"]
        if len(self.full) > 1:
            sets = "-m2" if "folded" in self.name else "-m1 -c0"
            commands.insert(0, f"ecalib {sets} -r20 kspace maps")
        inputs = {
            "kspace": np.moveaxis(self.full * self.mask, 0, -1)[:, :, None],
            "maps": np.ones((*self.mask.shape, 1, 1)),
        }
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            for stem, array in inputs.items():
                sizes = " ".join(map(str, array.shape))
                (folder / f"{stem}.hdr").write_text(f"# Dimensions\n{sizes}\n")
                array.astype("<c8").ravel(order="F").tofile(folder / f"{stem}.cfl")
            options = {"cwd": folder, "check": True, "capture_output": True}
            seconds = sum(
                timed(subprocess.run, ["bart", *c.split()], **options)[1] for c in commands
            )
            found = [np.array(read_cfl(folder / stem)) for stem in ("image", "maps")]
        images, maps = (
            a.reshape(*self.mask.shape, *a.shape[3:5]).transpose(3, 2, 0, 1) for a in found
        )
        return images, maps, seconds


def best_score(coil_images: np.ndarray, full: np.ndarray, mask: np.ndarray) -> float:
    """A peer's better score: as it is, or with the measured samples put back as ours are."""
    truth = root_sum_of_squares(to_image(full))
    restored = to_image(np.where(mask, full, to_kspace(coil_images)))
    return max(psnr(root_sum_of_squares(c), truth, truth.max()) for c in (coil_images, restored))


def real_scans(data: Path) -> dict[str, np.ndarray]:
    """Fully sampled (coils, y, x), scaled so that their images peak at 1."""
    head = to_kspace(np.moveaxis(scipy.io.loadmat(data / "mri/real/head.mat")["data"], -1, 0))
    scans = {"head": head, "brain_8coil": np.load(data / "mri/kspace/brain_8coil.npy")}
    return {name: k / root_sum_of_squares(to_image(k)).max() for name, k in scans.items()}


def cases(data: Path) -> Iterator[Case]:
    for path in sorted(data.glob("mri/masks/*.npy")):
        mask = np.load(path).astype(bool)
        full = np.load(data / f"mri/kspace/{path.stem.split('-')[0]}.npy")
        yield Case(path.stem, full.reshape(-1, *mask.shape), mask)
