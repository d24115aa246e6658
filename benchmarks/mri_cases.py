"""The MRI benchmarks' cases, and BART's reconstruction of one."""

import subprocess
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from common import timed

import napari_sparsify as nsp
from napari_sparsify.io.cfl import read_cfl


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
        commands = [f"pics -S -i100 -R W:3:0:{weight} kspace maps image"]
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
            coils = (read_cfl(folder / "maps") * read_cfl(folder / "image")).sum(axis=4)
        return np.moveaxis(coils.reshape(*self.mask.shape, -1), -1, 0), seconds


def cases(data: Path) -> Iterator[Case]:
    for path in sorted(data.glob("mri/masks/*.npy")):
        mask = np.load(path).astype(bool)
        full = np.load(data / f"mri/kspace/{path.stem.split('-')[0]}.npy")
        yield Case(path.stem, full.reshape(-1, *mask.shape), mask)
