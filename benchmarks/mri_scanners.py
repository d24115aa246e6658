"""MRI as scanners sample it: interleaved lines, gradient delays, and small lesions."""

from dataclasses import replace

import numpy as np
from common import data_folder, heading, psnr, row
from mri_cases import Case as Plane
from mri_trials import Trial, interleaved, noise
from numpy.lib.stride_tricks import sliding_window_view

import napari_sparsify as nsp
from napari_sparsify.mri.encoding import TrajectorySampler
from napari_sparsify.mri.fourier import resize, root_sum_of_squares, to_image, to_kspace


def nrmse(image: np.ndarray, truth: np.ndarray) -> str:
    """Within the head."""
    head = truth > 0.15 * truth.max()
    squared = np.mean((np.abs(image) - truth)[..., head] ** 2) / np.mean(truth[head] ** 2)
    return f"{np.sqrt(squared):.3f}"


def interleaved_series() -> None:
    heading("Interleaved, dB", "Data", "BART (prior)", "Default", "The bolus's peak, and BART's")
    for case in interleaved(data):
        trial, truth = Trial(case), np.abs(case.truth)
        (theirs, prior, _), (ours, _) = trial.bart((0.3, 1, 3, 10)), trial.ours()
        peaks = [
            f"{image[:, case.region].mean(1).max() / truth[:, case.region].mean(1).max():.0%}"
            for image in (ours, theirs)
            if case.region is not None
        ]
        scores = [psnr(image, truth, truth.max()) for image in (theirs, ours)]
        row(case.name, f"{scores[0]:.2f} ({prior})", scores[1], ", ".join(peaks))


def still_scene() -> None:
    columns = ("Time average, root sum of squares", "Time average, by coil maps", "Default")
    heading("A still brain in 24 interleaved frames, NRMSE", "R", *columns)
    kspace = resize(brain, (96, 80))
    truth = root_sum_of_squares(to_image(kspace))
    for every in (4, 6, 8):
        mask = ((np.arange(96) - np.arange(24)[:, None]) % every == 0)[:, None, :, None]
        frames = (kspace + noise((24, *kspace.shape), 0.014 * truth.max())) * mask
        average = root_sum_of_squares(to_image(frames.sum(axis=0) / mask.sum(axis=0)))
        result = nsp.reconstruct(frames, axes=("frame", "coil", "y", "x"))
        combined = nsp.reconstruct(frames.sum(axis=0) / mask.sum(axis=0), coil_axis=0).image
        row(every, *(nrmse(own, truth) for own in (average, combined, result.image)))


def delays() -> None:
    heading("55 spokes, NRMSE", "Delays in samples", "Uncorrected", "Default", "True trajectory")
    coils = to_image(resize(brain, (96, 96)))
    truth, angles = root_sum_of_squares(coils), np.arange(55) * np.pi * (5**0.5 - 1) / 2
    steps = np.stack([np.sin(angles), np.cos(angles)], axis=-1)[:, None] / 192
    nominal = (np.arange(192) - 96)[:, None] * steps
    for sizes in ((0, 0), (0.6, 0.3), (2, -1.5)):
        actual = nominal + steps * sizes
        samples = TrajectorySampler(actual.reshape(-1, 2), (96, 96)).forward(coils)
        samples = (samples + noise(samples.shape, 0.004 * truth.max())).reshape(-1, 55, 192)
        names, mask = ("coil", "shot", "sample"), np.ones((1, 1, 1), bool)
        scan = nsp.Scan.named(samples, mask, names, trajectory=nominal[None], matrix=(96, 96))
        results = (
            nsp.reconstruct(scan, gradient_delays=None),
            nsp.reconstruct(scan),
            nsp.reconstruct(replace(scan, trajectory=actual), gradient_delays=None),
        )
        row(sizes, *(nrmse(own.image, truth) for own in results))


def grappa(kspace: np.ndarray, mask: np.ndarray, every: int, ridge: float) -> np.ndarray:
    """Coil images, by kernels of 4 acquired lines and 5 columns."""
    lines, measured = np.flatnonzero(mask[:, 0]), kspace * mask
    padded = np.pad(measured, [(0, 0), (every, 2 * every), (2, 2)], "wrap")
    windows = sliding_window_view(padded, (3 * every + 1, 5), (1, 2))[..., ::every, :]
    sources = np.moveaxis(windows, 0, 2).reshape(*mask.shape, -1)
    taught = [
        at for at in lines if mask[max(at - every, 0) : at + 2 * every + 1, 0].sum() > 3 * every
    ]
    rows = sources[taught].reshape(-1, sources.shape[-1])
    gram = rows.conj().T @ rows
    gram += ridge * np.trace(gram) / len(gram) * np.eye(len(gram))
    filled, lattice = measured.copy(), np.arange(lines[0], len(mask), every)
    for offset in range(1, every):
        targets = measured[:, np.add(taught, offset)].reshape(len(kspace), -1).T
        found = sources[lattice] @ np.linalg.solve(gram, rows.conj().T @ targets)
        filled[:, (lattice + offset) % len(mask)] = np.moveaxis(found, -1, 0)
    return to_image(np.where(mask, measured, filled))


def lesions() -> None:
    """Each scan is reconstructed with and without them, under the same noise."""
    columns = ("GRAPPA", "BART", "Default", "strength=0.4")
    heading("Lesions at R = 3: contrast kept (dB)", "Noise", "Contrast", *columns)
    coils = to_image(brain)
    truth, (y, x) = root_sum_of_squares(coils), np.indices(coils.shape[1:])
    spots = (np.hypot(y % 23 - 11, x % 23 - 11) < 1.5) & (np.hypot(y - 115, 1.3 * (x - 90)) < 70)
    mask = nsp.sampling_mask(truth.shape, "regular", acceleration=3, calibration=24)
    own_noise = np.sqrt(np.mean(np.abs(brain[:, :8, :8]) ** 2))

    def ours(kspace: np.ndarray, strength: float) -> np.ndarray:
        return nsp.reconstruct(kspace, mask, coil_axis=0, strength=strength).rss

    methods = (
        (lambda k, ridge: root_sum_of_squares(grappa(k, mask, 3, ridge)), (1e-4, 1e-3, 1e-2, 0.1)),
        (lambda k, w: root_sum_of_squares(Plane("", k, mask).bart(w)[0]), (1e-3, 3e-3, 0.01, 0.03)),
        (ours, (1,)),
        (ours, (0.4,)),
    )
    for factor in (1, 2):
        added = noise(brain.shape, own_noise * np.sqrt(factor**2 - 1))
        plain = []
        for method, settings in methods:
            runs = [(method(brain + added, own), own) for own in settings]
            plain.append(max(runs, key=lambda run: psnr(run[0], truth)))
        for contrast in (0.15, 0.4):
            cells, marked = [], to_kspace(coils * (1 + contrast * spots)) + added
            for (method, _), (image, best) in zip(methods, plain, strict=True):
                kept = (method(marked, best) - image)[spots].sum() / (contrast * truth[spots].sum())
                cells.append(f"{kept:.0%} ({psnr(image, truth, truth.max()):.1f})")
            row(f"{factor}×", f"{contrast:.0%}", *cells)


if __name__ == "__main__":
    data = data_folder(__doc__)
    brain = np.load(data / "mri/kspace/brain_8coil.npy")
    interleaved_series()
    still_scene()
    delays()
    lesions()
