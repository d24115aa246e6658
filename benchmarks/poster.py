"""The poster's experiments: transform learning, P3 denoising and TLMRI, with their baselines."""

import bm3d
import numpy as np
from common import data_folder, heading, psnr, read, row, timed, with_noise

import napari_sparsify as nsp

data = data_folder(__doc__)
barbara = read(data / "set12/barbara.png")


def learned(name: str, **options: object) -> None:
    model, seconds = timed(nsp.learn, barbara, patch_size=8, stride=8, sparsity=11, **options)
    last = {key: values[-1] for key, values in model.history.items()}
    recovery = model.approximate(barbara).psnr
    row(
        name, f"{last['nse']:.2%}", recovery, last["condition"], f"{last['objective']:.4e}", seconds
    )


heading(
    "Learning on Barbara", "Transform", "NSE", "Recovery dB", "Condition", "Objective", "Seconds"
)
learned("DCT", method="dct")
learned("Orthonormal", method="orthonormal")
for start in ("dct", "klt", "identity", "random"):
    learned(f"Square, from {start}", init=start)
learned("Square, conjugate gradients", update="cg")
for weight in (1e-4, 1e-3, 1e-2, 1e-1, 1.0):
    learned(f"Square, λ₀ = {weight:g}", regularization=weight)

DENOISERS = {
    "P3, 8×8": {"method": "square"},
    "P3, 11×11": {"method": "square", "patch_size": 11},
    "Square K-SVD": {"method": "ksvd", "n_atoms": 64},
    "Overcomplete K-SVD": {"method": "ksvd"},
}
heading("The authors' noisy images: dB (time over bm3d's)", "Image", "bm3d", *DENOISERS)
for path in sorted(data.glob("authors_noisy/*.npy")):
    name, sigma = path.stem.split("_sigma")
    noisy, truth = read(path), read(data / f"set12/{name}.png")
    # The authors' clean Couple is one grey level brighter than Set12's: their noise shows it.
    offset = round(np.mean(noisy - truth))
    truth += offset
    peer, peer_seconds = timed(bm3d.bm3d, noisy, float(sigma))
    runs = [
        timed(nsp.denoise, noisy, sigma=float(sigma), **options) for options in DENOISERS.values()
    ]
    cells = [
        f"{psnr(result, truth):.2f} ({seconds / peer_seconds:.2f})" for result, seconds in runs
    ]
    row(f"{name}{f' + {offset}' if offset else ''}, σ = {sigma}", psnr(peer, truth), *cells)

heading("P3 on Barbara as noise grows, dB", "σ", "Square", "Orthonormal")
for sigma in (5, 10, 20, 50, 100):
    noisy = with_noise(barbara, sigma)
    results = [
        nsp.denoise(noisy, method="square", sigma=sigma, update=u)
        for u in ("closed_form", "orthonormal")
    ]
    row(sigma, *(psnr(result, barbara) for result in results))

heading("brain512-random7", "Method", "dB", "Time over TLMRI's")
scan = nsp.read_kspace(data / "mri/kspace/brain512.npy")
scan = scan.undersample(np.load(data / "mri/masks/brain512-random7.npy"))
row("Zero filled", psnr(scan.zero_filled, scan.reference, scan.reference.max()), "")
runs = {
    name: timed(nsp.reconstruct, scan, method=m)
    for name, m in (("TLMRI", "square"), ("DLMRI", "ksvd"))
}
for name, (result, seconds) in runs.items():
    row(name, result.metrics["psnr"], seconds / runs["TLMRI"][1])
