"""The main claims in a minute or two, on simulations and on pictures that dependencies ship.

The peers are those that scikit-image and SciPy have, each tuned on the truth. BM3D and BART join
them if they are installed.
"""

import importlib.util
import shutil
from collections.abc import Callable, Iterable

import numpy as np
import simulations
from common import heading, psnr, row, timed, with_noise
from movies import diffusion_ratio
from mri_cases import Case, best_score
from mri_trials import noise, ring_of_coils
from scipy import ndimage
from skimage import data, restoration

import napari_sparsify as nsp
from napari_sparsify.mri.fourier import to_kspace
from napari_sparsify.viewer.samples import head_slice

MISSING = "not installed"


def tuned(peer: Callable, settings: Iterable, truth: np.ndarray) -> float:
    """The PSNR of a `peer`, which takes one setting, at the best of them."""
    return max(psnr(peer(setting), truth, np.ptp(truth)) for setting in settings)


def photographs(sigma: float = 25) -> None:
    heading(
        f"White noise of σ = {sigma}: PSNR in dB",
        *("Picture", "Input", "Tuned non-local means", "BM3D, given σ", "Sparsify", "dct"),
        "Speed over BM3D's",
    )
    nsp.denoise(with_noise(np.zeros((64, 64)), 1))  # the libraries load at their first use
    for name in ("camera", "brick", "coins"):
        clean = getattr(data, name)().astype(float)
        noisy, peak = with_noise(clean, sigma), np.ptp(clean)
        means = tuned(
            lambda h, noisy=noisy: restoration.denoise_nl_means(noisy, 7, 7, h, sigma=sigma),
            sigma * np.array([0.4, 0.6, 0.8]),
            clean,
        )
        result, seconds = timed(nsp.denoise, noisy)
        peer = speed = MISSING
        if importlib.util.find_spec("bm3d"):
            import bm3d

            image, peer_seconds = timed(bm3d.bm3d, noisy, sigma)
            peer, speed = psnr(image, clean, peak), f"{peer_seconds / seconds:.0f}×"
        ours = (psnr(image, clean, peak) for image in (result, nsp.denoise(noisy, method="dct")))
        row(name, psnr(noisy, clean, peak), means, peer, *ours, speed)


def micrographs(photons: float = 5) -> None:
    heading(f"{photons} photons a pixel: PSNR in dB", "Picture", "Input", "Tuned blur", "Sparsify")
    pictures = {"A cell": data.cell(), "Colon glands": 255 - data.immunohistochemistry().mean(-1)}
    for name, picture in pictures.items():
        clean = photons * picture / picture.mean()
        noisy = np.random.default_rng(0).poisson(clean).astype(float)
        blur = tuned(
            lambda width, noisy=noisy: ndimage.gaussian_filter(noisy, width),
            np.geomspace(0.7, 8, 20),
            clean,
        )
        peak = np.ptp(clean)
        row(name, psnr(noisy, clean, peak), blur, psnr(nsp.denoise(noisy), clean, peak))


def movies() -> None:
    heading("Movies: PSNR in dB", "Movie", "Input", "Tuned blur", "Sparsify", "dct")
    neurons, shaking, labels = nsp.firing_neurons(shake=2)
    beads, faint = simulations.diffusing()
    results = []
    for name, clean, noisy in (("Neurons that shake", neurons, shaking), ("Beads", beads, faint)):
        blur = tuned(
            lambda widths, noisy=noisy: ndimage.gaussian_filter(1.0 * noisy, widths),
            [(time, side, side) for time in (0.5, 1, 2, 3) for side in (1, 1.5, 2)],
            clean,
        )
        results.append(nsp.denoise(noisy, axis_names="TYX"))
        images = (noisy, results[-1], nsp.denoise(noisy, axis_names="TYX", method="dct"))
        before, *after = (psnr(image, clean, np.ptp(clean)) for image in images)
        row(name, before, blur, *after)
    table, cells = results[0].measure(labels), np.unique(labels)[1:]
    registered = results[0].motion.register(neurons)
    true = np.transpose([ndimage.mean(frame, labels, cells) for frame in registered]).ravel()
    raw, denoised, reported = (
        np.sqrt(np.mean(np.square(errors)))
        for errors in (table.raw - true, table.denoised - true, table.standard_error)
    )
    heading("What is measured in them", "Measurement", "Ratio")
    row("The cells' traces: denoised error ÷ raw error", denoised / raw)
    row("Their standard error ÷ the true scatter", reported / raw)
    row("The beads' diffusion coefficient ÷ the true one", diffusion_ratio(beads, results[1].image))


def mri() -> None:
    heading(
        "A real MRI slice with 8 simulated coils: PSNR in dB",
        *("Sampling", "Zero filled", "BART at its best λ", "Sparsify"),
    )
    image = head_slice() / head_slice().max()
    full = to_kspace(image * ring_of_coils(8, image.shape)) + noise((8, *image.shape), 0.003)
    for pattern, acceleration in (("lines", 4), ("poisson", 8)):
        case = Case(
            "head", full, nsp.sampling_mask(image.shape, pattern, acceleration=acceleration)
        )
        scan, peer = case.scan, MISSING
        if shutil.which("bart"):
            peer = max(best_score(case.bart(w)[0], full, case.mask) for w in (1e-3, 3e-3, 1e-2))
        before, after = (
            psnr(estimate, scan.reference, scan.reference.max())
            for estimate in (scan.zero_filled, nsp.reconstruct(scan).rss)
        )
        row(f"{pattern}, {acceleration}×", before, peer, after)


def learning() -> None:
    heading("The poster's experiment, on a brick wall", "Transform", "NSE", "Recovery PSNR in dB")
    for method in ("dct", "orthonormal", "square"):
        model = nsp.learn(data.brick(), method=method, stride=8)
        row(method, f"{model.history['nse'][-1]:.2%}", model.approximate(data.brick()).psnr)


if __name__ == "__main__":
    for benchmark in (photographs, micrographs, movies, mri, learning):
        benchmark()
