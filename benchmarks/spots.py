"""How much of a spot's intensity, and of a dim image's mean, survives denoising. Needs no data."""

import numpy as np
from common import heading, row, with_noise
from scipy import ndimage
from skimage import data

import napari_sparsify as nsp

METHODS = ("nonlocal", "orthonormal", "dct")
SIDE = 512
# Peak × √π × width, in deviations of the noise.
CLEARNESS = (3, 4, 5, 7, 10)
texture = ndimage.gaussian_filter(with_noise(np.zeros((SIDE, SIDE)), 1, seed=2), 2)
# The sign, the distance within a pair in widths, and what the spots lie on.
KINDS = {
    "Bright": (1, 0, 0),
    "Dark": (-1, 0, 0),
    "Paired": (1, 3.5, 0),
    "On random texture": (1, 0, texture / texture.std()),
    "On a photograph": (1, 0, data.camera() / 15),
}


def field_of_spots(width: float, apart: float) -> tuple[np.ndarray, np.ndarray]:
    """256 Gaussian spots or pairs of height 1, and the pixels within 2.3 widths of one."""
    rng = np.random.default_rng(0)
    rows, columns = np.ogrid[:SIDE, :SIDE]
    spots, near = np.zeros((SIDE, SIDE)), np.zeros((SIDE, SIDE), bool)
    for y, x in np.ndindex(16, 16):
        centre = np.add((y, x), 0.5) * 32 + rng.uniform(-3, 3, 2)
        half = apart * width / 2 * np.exp(1j * rng.uniform(0, np.pi))
        for shift in {half, -half}:
            squared = (rows - centre[0] - shift.imag) ** 2 + (columns - centre[1] - shift.real) ** 2
            spots += np.exp(-squared / (2 * width**2))
            near |= squared <= (2.3 * width) ** 2
    return spots, near


def kept(kind: str, width: float, clearness: float, method: str = "nonlocal") -> str:
    sign, apart, under = KINDS[kind]
    spots, near = field_of_spots(width, apart)
    spots *= sign * clearness / np.sqrt(np.pi) / width
    result = nsp.denoise(with_noise(under + spots, 1), method=method).image - under
    return f"{result[near].sum() / spots[near].sum():.0%}"


heading("Intensity kept", "Spots", "Width", *map(str, CLEARNESS), "7, orthonormal")
for kind in KINDS:
    for width in (0.8, 1.3, 2.5):
        shares = [kept(kind, width, clearness) for clearness in CLEARNESS]
        row(kind, str(width), *shares, kept(kind, width, 7, "orthonormal"))

heading("Pure noise, in its deviations", "Measure", *METHODS)
noises = [with_noise(np.zeros((SIDE, SIDE)), 1, seed) for seed in range(16)]
results = [np.array([nsp.denoise(own, method=m).image for own in noises]) for m in METHODS]
row("RMS", *(f"{result.std():.3f}" for result in results))
row("Spots over 1 in 16 images", *(ndimage.label(np.abs(own) > 1)[1] for own in results))

heading("Change of the mean", "Photons a pixel", *METHODS)
scene = data.cell() / data.cell().mean()
for photons in (0.02, 0.2, 1, 10):
    counts = np.random.default_rng(0).poisson(photons * scene)
    means = [nsp.denoise(counts, method=method).image.mean() for method in METHODS]
    row(str(photons), *(f"{mean / counts.mean() - 1:+.2%}" for mean in means))
