"""SENSE against BART's, and its g-factor and standard errors against repeated noise.

Also `detail_kept` against lesions that are added before sampling, and noisy scans.
"""

from unittest.mock import patch

import numpy as np
from common import data_folder, heading, psnr, row, timed
from mri_cases import Case, real_scans
from mri_trials import noise
from scipy import ndimage

import napari_sparsify as nsp
from napari_sparsify.mri import cleaning
from napari_sparsify.mri.fourier import root_sum_of_squares, to_image, to_kspace
from napari_sparsify.mri.measuring import phase_of

REPLICAS = 60


def mask_for(kspace: np.ndarray, pattern: str, acceleration: int) -> np.ndarray:
    calibration = {"calibration": 24} if pattern == "regular" else {}
    return nsp.sampling_mask(kspace.shape[1:], pattern, acceleration=acceleration, **calibration)


def reconstructed(kspace: np.ndarray, mask: np.ndarray | None = None, **options: object):
    return nsp.reconstruct(kspace.astype("c8"), mask, coil_axis=0, **options)


def against_bart() -> None:
    heading("SENSE: RMS difference from BART's in the head", "R", "Same maps", "Own maps", "Time")
    for every in (2, 3, 4):
        mask = mask_for(head, "regular", every)
        theirs, maps, their_seconds = Case("", head, mask).bart_sense()
        own, seconds = timed(reconstructed, head, mask, method="sense")
        images = (reconstructed(head, mask, method="sense", maps=maps).image, own.image)
        apart = [np.linalg.norm((abs(image) - abs(theirs))[inside]) for image in images]
        shares = np.divide(apart, np.linalg.norm(theirs[inside]))
        row(every, *(f"{share:.1%}" for share in shares), seconds / their_seconds)


def against_repeats() -> None:
    """The added noise drowns the scan's own, so that it is all that the errors have to explain."""
    columns = ("g: median", "g: ratio", "g: RMS error", "Standard error ÷ scatter, by ROI size")
    heading(f"Against {REPLICAS} repeats", "Sampling", *columns, "Time to measure, in runs")
    labels, sides, sigma = np.zeros(inside.shape, int), (3, 8, 24), 0.03
    for label, (side, top) in enumerate(zip(sides, (128, 90, 150), strict=True), 1):
        labels[top : top + side, 110 : 110 + side] = label
    for pattern, every in (("regular", 2), ("regular", 4), ("lines", 3), ("poisson", 4)):
        mask, noisy = mask_for(head, pattern, every), head + noise(head.shape, sigma)
        result, seconds = timed(reconstructed, noisy, mask)
        table, measuring = timed(result.measure, labels)
        sense = {"method": "sense", "maps": result.maps}
        replicas = np.array(
            [reconstructed(noise(head.shape, sigma), mask, **sense).image for _ in range(REPLICAS)]
        )
        true = np.sqrt(np.mean(abs(replicas) ** 2, axis=0) * mask.mean()) / sigma
        ratio = (reconstructed(noisy, mask, **sense).g_factor / true)[inside]
        # What the repeats themselves leave in doubt is no error of the map.
        error = np.sqrt(max(np.mean((1 / ratio - 1) ** 2) - 1 / (4 * REPLICAS), 0))
        turned = replicas * phase_of(result.image).conj()
        means = [turned[:, labels == label].mean(axis=1) for label in (1, 2, 3)]
        errors = table.standard_error / np.sqrt(np.mean(np.abs(means) ** 2, axis=1) / 2)
        cells = (np.median(true[inside]), np.median(ratio), f"{error:.0%}")
        row(
            f"{pattern} {every}", *cells, ", ".join(f"{e:.2f}" for e in errors), measuring / seconds
        )


def lesions(name: str, kspace: np.ndarray) -> None:
    """Three scatterings of bright lesions, each reconstructed under the scan's own noise."""
    coils, rng = to_image(kspace), np.random.default_rng(1)
    truth, cells = root_sum_of_squares(coils), []
    corners = np.mgrid[: len(truth) : 24, : truth.shape[1] : 24].reshape(2, -1).T
    marks = np.zeros((3, *truth.shape), bool)
    for spots in marks:
        for y, x in corners + rng.integers(18, size=corners.shape):
            spots[y : y + 3, x : x + 3] = True
    marks &= ndimage.minimum_filter(truth, 5) > 0.12
    times = []
    for pattern, every in SAMPLINGS:
        mask = mask_for(kspace, pattern, every)
        plain, seconds = timed(reconstructed, kspace, mask)
        predicted, more = timed(lambda result=plain: result.detail_kept)
        marked = (reconstructed(to_kspace(coils * (1 + 0.15 * own)), mask).image for own in marks)
        found = sum(
            (abs(a) - abs(plain.image))[own].sum() for a, own in zip(marked, marks, strict=True)
        )
        weights = truth * marks.sum(axis=0)
        cells.append(
            f"{np.average(predicted, weights=weights):.0%}, {found / 0.15 / weights.sum():.0%}"
        )
        times.append(more / seconds)
    row(name, *cells, max(times))


def noisy_scans() -> None:
    heading(
        "The head with added noise, dB", "σ", "Sampling", "Not denoised", "Then denoise", "Default"
    )
    truth = abs(reconstructed(head).image)[inside]
    for sigma in (0.005, 0.02, 0.05):
        for pattern, every in (("regular", 2), ("lines", 4), ("poisson", 6)):
            noisy, mask = head + noise(head.shape, sigma), mask_for(head, pattern, every)
            default = reconstructed(noisy, mask)
            with patch.object(cleaning, "_NOISY_WITH_COILS", np.inf):
                plain = reconstructed(noisy, mask)
            images = (plain.image, nsp.denoise(plain).image, default.image)
            row(
                f"{sigma:g}",
                f"{pattern} {every}",
                *(psnr(abs(a)[inside], truth, 1) for a in images),
            )


SAMPLINGS = [
    *(("regular", every) for every in (2, 3, 4, 6)),
    *((pattern, every) for pattern in ("lines", "poisson") for every in (4, 8)),
]

if __name__ == "__main__":
    scans = real_scans(data_folder(__doc__))
    head = scans["head"]
    inside = root_sum_of_squares(to_image(head)) > 0.1
    against_bart()
    against_repeats()
    names = (f"{pattern} {every}" for pattern, every in SAMPLINGS)
    heading("Contrast kept: predicted, true", "Scan", *names, "Most time, in runs")
    for name, kspace in scans.items():
        lesions(name, kspace)
    noisy_scans()
