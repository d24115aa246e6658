"""Uneven noise against a run that is told it; fine textures and their verdicts; bands and lines."""

from collections.abc import Iterator

import numpy as np
import tifffile
from common import data_folder, gain, heading, read, row, with_noise
from scipy import ndimage
from skimage import transform

import napari_sparsify as nsp

DATA = data_folder(__doc__)


def field(width: float, side: int, seed: int = 1) -> np.ndarray:
    values = ndimage.gaussian_filter(with_noise(np.zeros((side, side)), 1, seed), width)
    return values / values.std()


def complex_noise(deviation: np.ndarray, seed: int) -> np.ndarray:
    parts = np.random.default_rng(seed).normal(0, deviation, (2, *deviation.shape))
    return parts[0] + 1j * parts[1]


RADIUS = np.hypot(*np.indices((192, 192)) - 95.5)
HEAD = RADIUS < 80
BRAIN = ndimage.zoom(read(DATA / "stacks/mni152_t1_clean.npy")[32], 2) / 255


def mp2rage(seed: int) -> tuple[np.ndarray, np.ndarray]:
    """The ratio of two inversion times, which in the air is noise over the whole range."""

    def ratio(sigma: float) -> np.ndarray:
        first, second = (
            HEAD * own + complex_noise(np.full(HEAD.shape, sigma), 2 * seed + number)
            for number, own in enumerate((1.2 * BRAIN - 0.7, 1))
        )
        power = abs(first) ** 2 + abs(second) ** 2
        return 2048 + 4095 * (first * second.conj()).real / (power + 1e-9)

    return ratio(0), ratio(0.05)


def g_factor(seed: int) -> tuple[np.ndarray, np.ndarray]:
    clean = HEAD * (0.2 + BRAIN)
    return clean, abs(clean + complex_noise(0.02 + 0.06 * np.exp(-((RADIUS / 45) ** 2)), seed))


def flim(seed: int) -> tuple[np.ndarray, np.ndarray]:
    """64 time bins, with 20 photons a pixel in the cells and 2 outside."""
    cells = ndimage.gaussian_filter(1.0 * (field(4, 64) > 0.7), 0.8)
    decays = np.exp(-np.arange(64)[:, None, None] / (4 + cells * (6 + 2 * field(12, 64, 2))))
    clean = (2 + 18 * cells) * decays / decays.sum(axis=0)
    return clean, 1.0 * np.random.default_rng(seed).poisson(clean)


heading("Gain in dB, over ten seeds", "Case", "Default", "Told the noise", "Most short")
for name, make, where, options in (
    ("MP2RAGE", mp2rage, HEAD, {}),
    ("MP2RAGE, as a magnitude", mp2rage, HEAD, {"magnitude": True}),
    ("One image with a g-factor", g_factor, HEAD, {}),
    ("The same, as a magnitude", g_factor, HEAD, {"magnitude": True}),
    ("FLIM", flim, ..., {"axis_names": "TYX"}),
):
    clean = make(0)[0]
    deviation = np.sqrt(np.mean([(make(seed)[1] - clean) ** 2 for seed in range(10, 210)], axis=0))
    gains = np.array(
        [
            [
                gain(nsp.denoise(noisy, sigma=sigma, **options).image, noisy, clean, where)
                for sigma in (None, deviation)
            ]
            for noisy in (make(seed)[1] for seed in range(10))
        ]
    )
    row(name, *gains.mean(axis=0), np.diff(gains).max())


def textures() -> Iterator[np.ndarray]:
    """Random fields down to one pixel, alone and on a picture; photographs, binned or sampled."""
    for width in (0, 0.3, 0.45, 0.6, 0.8, 1.2):
        yield 100 + 12 * field(width, 192)
        yield 100 + 12 * field(width, 192) + 30 * field(10, 192, 2)
        yield 100 + 12 * field(width, 192) * (field(10, 192, 2) > 0)
    for path in sorted(DATA.glob("set12/*.png")):
        yield read(path)[::2, ::2]
        yield transform.downscale_local_mean(read(path), 2)


cases = []
for clean in textures():
    for sigma in (1, 3, 10):
        result = nsp.denoise(noisy := with_noise(clean, sigma))
        cases.append((gain(result.image, noisy, clean), result.estimated_gain, result.verdict))
true, estimated, verdicts = map(np.array, zip(*cases, strict=True))
worse, withheld = true < 0, np.isnan(estimated)
heading(f"Of {len(cases)} fine textures", "Measure", "Cases")
row("Worse than the input", worse.sum())
row("Of those, with no word that they may be", sum("worse" not in own for own in verdicts[worse]))
row("Of those, with an estimated gain", np.sum(worse & ~withheld))
row("Better than the input, with no estimated gain", np.sum(~worse & withheld))


def banding(movie: np.ndarray) -> float:
    rows = movie.mean(axis=2)
    return float(np.std(rows - np.median(rows, axis=0)))


heading("Lines", "Measure", "Share")
movie = 1.0 * tifffile.imread(DATA / "recordings/miniscope_bands.tif")
left = banding(nsp.denoise(movie, axis_names="TYX").image) / banding(movie)
row("What stays of the miniscope's bands", f"{left:.0%}")
clean, noisy = (np.load(DATA / "series/calcium.npz")[name][:200] for name in ("clean", "noisy"))
blank = np.random.default_rng(0).random(clean.shape[:2]) < 0.012
errors = [
    np.std((nsp.denoise(own, axis_names="TYX").image - clean)[~blank])
    for own in (noisy, noisy * ~blank[..., None])
]
row("The error beside blank lines, over that with none", f"{errors[1] / errors[0]:.0%}")
