"""Undersampled MRI with default settings, against BART and SigPy at their best λ for each case."""

import subprocess
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import sigpy.mri.app
from common import data_folder, heading, psnr, row, timed

import napari_sparsify as nsp
from napari_sparsify.mri.formats.bart import read_cfl
from napari_sparsify.mri.fourier import root_sum_of_squares, to_image, to_kspace

WEIGHTS = (1e-4, 3e-4, 1e-3, 2e-3, 3e-3, 5e-3, 1e-2, 2e-2, 3e-2, 1e-1)


def best_score(coil_images: np.ndarray, full: np.ndarray, mask: np.ndarray) -> float:
    """A peer's better score: as it is, or with the measured samples put back as ours are."""
    truth = root_sum_of_squares(to_image(full))
    restored = to_image(np.where(mask, full, to_kspace(coil_images)))
    return max(psnr(root_sum_of_squares(c), truth, truth.max()) for c in (coil_images, restored))


def bart(full: np.ndarray, mask: np.ndarray, sets: int) -> tuple[float, float]:
    """The best score, and the time of calibration plus the best run."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)

        def write(stem: str, array: np.ndarray) -> None:
            (folder / f"{stem}.hdr").write_text(
                f"# Dimensions\n{' '.join(map(str, array.shape))}\n"
            )
            array.astype("<c8").ravel(order="F").tofile(folder / f"{stem}.cfl")

        def run(command: str) -> float:
            return timed(
                subprocess.run,
                ["bart", *command.split()],
                cwd=folder,
                check=True,
                capture_output=True,
            )[1]

        write("kspace", np.moveaxis(full * mask, 0, -1)[:, :, None])
        write("maps", np.ones((*mask.shape, 1, 1)))
        calibration = (
            run(f"ecalib -m{sets} {'-c0' * (sets == 1)} -r20 kspace maps") if len(full) > 1 else 0
        )
        runs = []
        for weight in WEIGHTS:
            seconds = run(f"pics -S -i100 -R W:3:0:{weight} kspace maps image")
            coils = (read_cfl(folder / "maps") * read_cfl(folder / "image")).sum(axis=4)
            coils = np.moveaxis(coils.reshape(*mask.shape, -1), -1, 0)
            runs.append((best_score(coils, full, mask), calibration + seconds))
    return max(runs)


def sigpy_score(full: np.ndarray, mask: np.ndarray) -> float:
    measured, maps = full * mask, np.ones_like(full)
    if len(full) > 1:
        maps = sigpy.mri.app.EspiritCalib(measured, calib_width=20, crop=0, show_pbar=False).run()
    images = (
        sigpy.mri.app.L1WaveletRecon(measured, maps, weight, max_iter=100, show_pbar=False).run()
        for weight in (1e-4, 3e-4, 1e-3, 3e-3, 1e-2, 3e-2)
    )
    return max(best_score(maps * image, full, mask) for image in images)


data = data_folder(__doc__)
heading(
    "PSNR in dB", "Case", "Zero filled", "SigPy", "BART", "Default", "dct", "Time over one BART run"
)
table = []
for path in sorted(data.glob("mri/masks/*.npy")):
    mask = np.load(path).astype(bool)
    full = np.load(data / f"mri/kspace/{path.stem.split('-')[0]}.npy").reshape(-1, *mask.shape)
    scan = nsp.Scan.from_array(full, np.ones_like(mask), coil_axis=0).undersample(mask)
    theirs, their_seconds = bart(full, mask, sets=2 if "folded" in path.stem else 1)
    result, seconds = timed(nsp.reconstruct, scan)
    zero_filled = psnr(scan.zero_filled, scan.reference, scan.reference.max())
    ours = result.metrics["psnr"], nsp.reconstruct(scan, method="dct").metrics["psnr"]
    table.append([zero_filled, sigpy_score(full, mask), theirs, *ours, seconds / their_seconds])
    row(path.stem, *table[-1])
row("Mean", *np.mean(table, axis=0))

spiral = nsp.read_kspace(data / "mri/files/mripy_spiral.mat", image_shape=(260, 360))
third = spiral.undersample(np.indices(spiral.mask_shape)[0] % 3 == 0)
truth = third.reference
# Gridding gets the better of the file's density weights and ours, each at its best scale.
gridded = [third.zero_filled, replace(third, density=spiral.density).zero_filled]
gridding = max(psnr(g * np.vdot(g, truth) / np.vdot(g, g), truth, truth.max()) for g in gridded)
heading("The spiral's every third interleave, dB", "Gridding", "Default", "dct")
row(gridding, *(nsp.reconstruct(third, method=m).metrics["psnr"] for m in ("orthonormal", "dct")))
