"""Time-lapses and other series, with nothing given, beside BM4D, MP-PCA and a tuned blur."""

import itertools
from collections.abc import Callable

import bm4d
import numpy as np
import tifffile
from common import data_folder, heading, psnr, read, row, timed, with_noise
from dipy.denoise.localpca import mppca
from scipy import ndimage

import napari_sparsify as nsp

METHODS = ("nonlocal", "orthonormal", "dct")


def through_anscombe(peer: Callable, noisy: np.ndarray, clean: np.ndarray) -> np.ndarray:
    """A peer for white noise of 1, given the true noise."""
    gain, floor = np.polyfit(clean.ravel(), ((noisy - clean) ** 2).ravel(), 1)
    if gain * np.ptp(clean) < 0.1 * floor:
        sigma = np.std(noisy - clean)
        return sigma * peer(noisy / sigma)
    shift = 3 / 8 + floor / gain**2
    even = peer(2 * np.sqrt(np.maximum(noisy / gain + shift, 0)))
    return gain * (even**2 / 4 + 1 / 4 - shift)


def local_pca(movie: np.ndarray) -> np.ndarray:
    return mppca(movie.transpose(1, 2, 0)[:, :, None], patch_radius=(7, 7, 0))[:, :, 0].transpose(
        2, 0, 1
    )


def tuned_blur(noisy: np.ndarray, clean: np.ndarray) -> np.ndarray:
    widths = itertools.product((0.5, 0.7, 1, 1.5, 2, 3, 4), (0.5, 0.7, 1, 1.3, 1.6, 2))
    blurs = (ndimage.gaussian_filter(noisy, (t, s, s)) for t, s in widths)
    return min(blurs, key=lambda blurred: np.mean((blurred - clean) ** 2))


def movies() -> dict[str, np.ndarray]:
    """Prints the table, and returns each method's estimate of the calcium movie."""
    heading(
        "PSNR in dB (speed over BM4D's)", "Data", "Input", "Tuned blur", "MP-PCA", "BM4D", *METHODS
    )
    pairs = {name: np.load(data / f"series/{name}.npz") for name in ("calcium", "crawling")}
    video = read(data / "series/carphone.npy")
    pairs["carphone"] = {"clean": video, "noisy": with_noise(video, 20)}
    estimates = {}
    for name, pair in pairs.items():
        clean, noisy = pair["clean"], pair["noisy"]
        theirs, seconds = timed(through_anscombe, lambda even: bm4d.bm4d(even, 1), noisy, clean)
        found = {"Input": noisy, "Tuned blur": tuned_blur(noisy, clean)}
        found |= {"MP-PCA": through_anscombe(local_pca, noisy, clean), "BM4D": theirs}
        cells: list = [psnr(image, clean, clean.max()) for image in found.values()]
        for method in METHODS:
            found[method], own = timed(nsp.denoise, noisy, method=method)
            cells.append(f"{psnr(found[method], clean, clean.max()):.2f} ({seconds / own:.0f}×)")
        row(name, *cells)
        estimates[name] = found
    return estimates["calcium"]


def traces(estimates: dict[str, np.ndarray]) -> None:
    heading("Cell traces", "Method", "Error over raw, median", "Worst cell", "Height at onset")
    stored = np.load(data / "series/calcium.npz")
    footprints = stored["cells"] / stored["cells"].sum(axis=(1, 2), keepdims=True)

    def of(movie: np.ndarray) -> np.ndarray:
        return np.tensordot(footprints, np.asarray(movie), ((1, 2), (1, 2)))

    truth, raw = of(stored["clean"]), of(stored["noisy"])
    rises = np.diff(truth, prepend=np.inf)
    onsets = rises > np.maximum(0.4 * rises.max(axis=1, keepdims=True), 0.3)
    baseline = np.quantile(truth, 0.2, axis=1, keepdims=True)
    for name, movie in list(estimates.items())[1:]:
        ratios = np.linalg.norm(of(movie) - truth, axis=1) / np.linalg.norm(raw - truth, axis=1)
        heights = (of(movie) - baseline)[onsets] / (truth - baseline)[onsets]
        row(name, float(np.median(ratios)), float(ratios.max()), f"{np.median(heights):.1%}")


def steady_spots() -> None:
    heading("Steady spots", "Method", "Intensity kept", "Deviation over time, over the raw one")
    spot = 2.5 * np.exp(-np.sum((np.indices((21, 21)) - 10) ** 2, axis=0) / (2 * 1.2**2))
    clean = np.tile(spot, (40, 6, 6))
    noisy = with_noise(clean, 1)

    def sums(movie: np.ndarray) -> np.ndarray:
        return np.reshape(movie, (40, 6, 21, 6, 21))[:, :, 8:13, :, 8:13].sum(axis=(2, 4))

    for name, options in [
        *((m, {"method": m}) for m in METHODS),
        ("Frames apart", {"series_axis": None}),
    ]:
        own = sums(nsp.denoise(noisy, **options).image)
        row(
            name,
            f"{own.mean() / sums(clean).mean():.0%}",
            own.std(0).mean() / sums(noisy).std(0).mean(),
        )


def real_frames() -> None:
    heading("Ten real frames against the other ten", "Score", "Frames apart", *METHODS)
    frames = tifffile.imread(data / "series/tirf_200hz.tif").astype(float)
    noisy, reference = frames[:10], frames[10:].mean(axis=0)
    results = [
        nsp.denoise(noisy, series_axis=None),
        *(nsp.denoise(noisy, method=m) for m in METHODS),
    ]
    errors = np.array([np.mean((result.image - reference) ** 2) for result in results])
    own_noise = frames[10:].var(axis=0, ddof=1).mean() / 10
    for name, left in (("As it is", errors), ("Less the reference's noise", errors - own_noise)):
        row(name, *(10 * np.log10(reference.max() ** 2 / left)))


def diffusion() -> None:
    """Curved fibres in a T1 volume: 2 images at b = 0, 30 at b = 1000, and Rician noise."""
    rng, volume = np.random.default_rng(0), read(data / "stacks/mni152_t1_clean.npy")
    tissue = (volume / volume.max())[28:36, 24:72, 24:72].T[..., None]
    white, fluid = np.clip(5 * tissue - 3.25, 0, 1), np.clip(2.5 - 5 * tissue, 0, 1)
    x, y, _, _ = np.indices(tissue.shape)
    heading_of_fibres = np.arctan2(y - 24, x - 24) + np.pi / 2 + 0.8 * (x // 6 % 2)
    directions = rng.standard_normal((3, 32))
    directions /= np.linalg.norm(directions, axis=0)
    weighting = np.arange(32) >= 2
    along = np.cos(heading_of_fibres) * directions[0] + np.sin(heading_of_fibres) * directions[1]
    diffusivity = white * (0.3 + 1.4 * along**2) + (1 - white) * (0.8 + 2.2 * fluid)
    clean = (1 + fluid) * np.exp(-diffusivity * weighting)
    noisy = np.hypot(with_noise(clean, 0.08), with_noise(0 * clean, 0.08, 1))
    outer = np.einsum("in,jn->nij", directions, directions).reshape(32, 9)
    fit = np.linalg.pinv(np.column_stack([-outer * weighting[:, None], np.ones(32)]))[:9]

    def anisotropy(series: np.ndarray) -> np.ndarray:
        tensors = (np.log(np.maximum(series, 1e-3)) @ fit.T)[fluid[..., 0] < 0.5]
        values = np.linalg.eigvalsh(tensors.reshape(-1, 3, 3))
        return np.sqrt(1.5 * values.var(axis=1) / np.mean(values**2, axis=1))

    heading("A diffusion series", "Method", "PSNR", "RMS error of FA")
    named = {"axis_names": "XYZT"}
    estimates = {"Input": noisy, "MP-PCA": mppca(noisy, patch_radius=2)}
    estimates["nonlocal, bare array"] = nsp.denoise(noisy).image
    estimates |= {m: nsp.denoise(noisy, method=m, **named).image for m in METHODS}
    for name, image in estimates.items():
        error = np.sqrt(np.mean((anisotropy(image) - anisotropy(clean)) ** 2))
        row(name, psnr(image, clean, clean.max()), f"{error:.3f}")


data = data_folder(__doc__)
traces(movies())
steady_spots()
real_frames()
diffusion()
