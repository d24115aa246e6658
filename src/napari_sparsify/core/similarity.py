"""How much of their detail pictures have in common, beyond noise and chance."""

from collections.abc import Iterable

import numpy as np
from scipy import fft

from .types import Array

# "Detail" is the difference of two Gaussian blurs with these standard deviations, in pixels. What
# is finer is mostly noise, and what is coarser is the illumination.
_FINE_SIGMA = 1.5
_COARSE_SIGMA = 5.0
# Shared detail counts only if it is so many standard deviations above chance.
_MIN_Z_SCORE = 4.0
# A shift is accepted if its cross-correlation is so many standard deviations above chance,
_MIN_SHIFT_Z_SCORE = 5.0
# and if the shifted planes share this fraction of their detail.
_MIN_SHARED_DETAIL = 0.7
# The frequencies at which noise is measured, in radians per pixel. They are only just above those
# of the detail, since an enlarged image has no noise at higher ones.
_NOISE_BAND = (1.0, 1.7)


def shared_detail(
    pairs: Iterable[Iterable[Array]], *, crossed: bool = False
) -> tuple[float, float]:
    """Return a lower and an upper bound on the fraction of their detail that paired planes share.

    Each pair is two real (rows, columns) planes of one shape, which may hold NaN, and all pairs are
    pooled. The fraction is the correlation of their detail, allowing for noise. Its sign is
    ignored, so inverted contrast counts as shared. The lower bound is 0 unless the planes are more
    alike than by chance. The upper bound is 1 if they have too little detail to tell, and may
    exceed 1.

    A clear shift between the planes is undone first. `crossed` turns that off, and subtracts the
    means of their rows and columns, so that stripes do not count as detail.
    """
    sums = []
    for pair in pairs:
        planes = list(map(_normalised, pair))
        if crossed:
            for axis in (0, 1):
                planes = [plane - plane.mean(axis, keepdims=True) for plane in planes]
        sums.append(_detail_statistics(*(planes if crossed else aligned(*planes))))
    common, detail, chance = np.sum(sums, axis=0).tolist()
    common = abs(common)
    margin = _MIN_Z_SCORE * chance**0.5
    lower = common / max(detail, common) if common > margin else 0.0
    upper = (common + margin / 2) / (detail - margin) if detail > margin else 1.0
    return lower, upper


def _normalised(plane: Array) -> Array:
    """Return the plane with outliers clipped, its median and any NaN at 0, and a range of 1."""
    valid = plane[np.isfinite(plane)]
    if valid.size == 0:
        return np.zeros(plane.shape)
    # Hot pixels would make all frames alike, so 0.2% of the values are clipped at each end.
    low, middle, high = np.sort(valid)[[valid.size // 500, valid.size // 2, -1 - valid.size // 500]]
    return np.asarray(
        (np.nan_to_num(plane, nan=middle).clip(low, high) - middle) / (high - low or 1)
    )


def aligned(first: Array, second: Array) -> tuple[Array, Array]:
    """Crop two planes of one shape to their overlap, if a shift makes them clearly alike.

    Shifts are whole pixels, up to a quarter of each side. If none is found, the planes are returned
    as they are. They must hold no NaN.
    """
    lags = [fft.fftfreq(n, 1 / n).astype(int) for n in first.shape]
    squares = np.add.outer(*((2 * np.pi * axis_lags / len(axis_lags)) ** 2 for axis_lags in lags))
    taper = np.outer(*(np.hanning(n + 2)[1:-1] ** 0.5 for n in first.shape))
    spectra = [
        fft.fft2((plane - plane.mean()) * taper) * _detail_filter(squares)
        for plane in (first, second)
    ]
    cross = spectra[0] * spectra[1].conj()
    correlation = fft.ifft2(cross).real * np.outer(
        *(np.abs(axis_lags) <= len(axis_lags) // 4 for axis_lags in lags)
    )
    best = np.unravel_index(correlation.argmax(), correlation.shape)
    if correlation[best] <= _MIN_SHIFT_Z_SCORE * np.linalg.norm(cross) / cross.size:
        return first, second
    shift = [int(axis_lags[at]) for axis_lags, at in zip(lags, best, strict=True)]
    moved = tuple(
        plane[
            tuple(
                slice(max(sign * at, 0), n + min(sign * at, 0))
                for at, n in zip(shift, plane.shape, strict=True)
            )
        ]
        for plane, sign in ((first, 1), (second, -1))
    )
    common, detail, _ = _detail_statistics(*moved)
    return (moved[0], moved[1]) if common > _MIN_SHARED_DETAIL * detail else (first, second)


def _detail_filter(squares: Array) -> Array:
    """Return the band-pass filter's gain at these squares of frequencies in radians per pixel."""
    return np.asarray(
        np.exp(-squares * _FINE_SIGMA**2 / 2) - np.exp(-squares * _COARSE_SIGMA**2 / 2)
    )


def _detail_statistics(first: Array, second: Array) -> tuple[float, float, float]:
    """Return the covariance of two planes' detail, its variance less noise, and a chance variance.

    The first two are relative to the geometric mean of the planes' variances after the band-pass
    filter. The third is the variance that the first would have if the planes were unrelated.
    """
    squares = np.add.outer(*((np.pi * np.arange(n) / n) ** 2 for n in first.shape))
    band = _detail_filter(squares)
    details, above_noise, energies = [], [], []
    for plane in (first, second):
        spectrum = fft.dctn(plane, norm="ortho")
        details.append(spectrum * band)
        noise = np.mean(
            spectrum[(squares > _NOISE_BAND[0] ** 2) & (squares < _NOISE_BAND[1] ** 2)] ** 2
        )
        energies.append(np.mean(details[-1] ** 2))
        above_noise.append(max(energies[-1] - noise * np.mean(band**2), 0))
    scale = np.sqrt(energies[0] * energies[1])
    if scale == 0:
        return 0.0, 0.0, 0.0
    degrees_of_freedom = np.sum(band**2) ** 2 / np.sum(band**4)
    common = np.mean(details[0] * details[1]) / scale
    return common, np.sqrt(above_noise[0] * above_noise[1]) / scale, 1 / degrees_of_freedom
