"""How much of a spot's intensity, and of a dim image's mean, survives denoising. Needs no data."""

import numpy as np
from common import heading, row, with_noise
from skimage import data

import napari_sparsify as nsp

METHODS = ("nonlocal", "orthonormal", "dct")
PEAKS = (2, 3, 5, 10)


def field_of_spots(width: float) -> tuple[np.ndarray, np.ndarray]:
    """256 Gaussian spots of height 1, and the pixels within 2.3 widths of one."""
    rng = np.random.default_rng(0)
    rows, columns = np.indices((512, 512))
    spots, near = np.zeros((512, 512)), np.zeros((512, 512), bool)
    for y, x in np.ndindex(16, 16):
        centre = np.add((y, x), 0.5) * 32 + rng.uniform(-4, 4, 2)
        squared = (rows - centre[0]) ** 2 + (columns - centre[1]) ** 2
        spots += np.exp(-squared / (2 * width**2))
        near |= squared <= (3 / 1.3 * width) ** 2
    return spots, near


heading(
    "Intensity kept", "Spot σ in pixels", "Method", *(f"Peak {peak}× the noise" for peak in PEAKS)
)
for width in (0.8, 1.3, 2.5):
    spots, near = field_of_spots(width)
    for method in METHODS:
        results = [nsp.denoise(with_noise(peak * spots, 1), method=method).image for peak in PEAKS]
        kept = [
            r[near].sum() / (peak * spots[near].sum())
            for r, peak in zip(results, PEAKS, strict=True)
        ]
        row(str(width), method, *(f"{share:.0%}" for share in kept))

heading("Change of the mean", "Photons a pixel", *METHODS)
scene = data.cell() / data.cell().mean()
for photons in (0.2, 1, 10):
    counts = np.random.default_rng(0).poisson(photons * scene)
    means = [nsp.denoise(counts, method=method).image.mean() for method in METHODS]
    row(str(photons), *(f"{mean / counts.mean() - 1:+.2%}" for mean in means))
