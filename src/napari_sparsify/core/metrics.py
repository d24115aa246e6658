"""Scores of an image against a reference."""

import math

import numpy as np
import skimage
from scipy import ndimage

from .axes import Axes
from .slices import read_slice, whole
from .types import Array, Source


def psnr(mean_squared_error: float, peak: float) -> float:
    """Return the peak signal-to-noise ratio in dB, which is infinite if there is no error."""
    if mean_squared_error == 0:
        return math.inf
    return 20 * math.log10(peak) - 10 * math.log10(mean_squared_error)


def nominal_peak(low: float, high: float) -> float:
    """Return PSNR's peak for data whose values run from `low` to `high`.

    It is 1 or 255 if they lie between 0 and that number, and reach over half of it. Otherwise it is
    their range, or 1 if they are constant.
    """
    for full_scale in (1.0, 255.0):
        if low >= 0 and full_scale / 2 < high <= full_scale:
            return full_scale
    return high - low or 1.0


def compare(
    image: Source, reference: Source, axes: Axes, peak: float | None = None
) -> dict[str, float]:
    """Score `image` against a `reference` of the same shape and `axes`, plane by plane.

    Complex values are compared by their magnitudes. A pixel that is NaN or infinite in either is
    left out, and for SSIM so are the windows that hold one. The result has "psnr" in dB, "ssim",
    "nmse" (the normalised mean squared error), "hfen" (the relative norm of the error after a
    Laplacian of Gaussian), and the "peak" that was used, which defaults to the reference's
    `nominal_peak`. `axes.spanned` must be set.
    """

    def planes(source: Source, index: tuple[int, ...]) -> Array:
        values = read_slice(source, axes, index, whole(axes.spanned_shape))
        values = np.abs(values) if np.iscomplexobj(values) else values
        return values.reshape(-1, *values.shape[-2:])

    indices = list(np.ndindex(axes.batch_shape))
    if peak is None:
        ranges = [(np.fmin.reduce(p, None), np.fmax.reduce(p, None)) for p in
                  (planes(reference, index) for index in indices)]  # fmt: skip
        peak = nominal_peak(float(np.nanmin(ranges)), float(np.nanmax(ranges)))
    sums = np.zeros(7)
    for index in indices:
        for plane, truth in zip(planes(image, index), planes(reference, index), strict=True):
            sums += _plane_sums(plane / peak, truth / peak)
    pixels, error, energy, similarity, windows, edge_error, edge_energy = sums
    with np.errstate(divide="ignore", invalid="ignore"):
        return {
            "psnr": psnr(error / pixels, 1.0),
            "ssim": float(similarity / windows),
            "nmse": float(error / energy),
            "hfen": float(np.sqrt(edge_error / edge_energy)),
            "peak": float(peak),
        }


def _plane_sums(image: Array, truth: Array) -> Array:
    """Return the seven sums that `compare` adds up, for one pair of planes whose peak is 1.

    In order: the number of valid pixels; the squared error and the squared truth; the sum of the
    local SSIM and the number of its windows; and the squared error and squared truth after a
    Laplacian of Gaussian.
    """
    valid = np.isfinite(image) & np.isfinite(truth)
    image, truth = np.where(valid, image, 0), np.where(valid, truth, 0)
    # SSIM's window must be odd, and fit the plane.
    window = min(7, (min(image.shape) - 1) | 1)
    similarities = np.empty(0)
    if window > 1:
        _, local = skimage.metrics.structural_similarity(
            image, truth, data_range=1.0, win_size=window, full=True
        )
        similarities = local[ndimage.minimum_filter(valid, window, mode="constant")]
    edges = [ndimage.gaussian_laplace(plane, 1.5, radius=7) for plane in (image - truth, truth)]
    energies = [np.sum(plane**2) for plane in (image - truth, truth, *edges)]
    return np.array(
        [valid.sum(), *energies[:2], similarities.sum(), similarities.size, *energies[2:]]
    )
