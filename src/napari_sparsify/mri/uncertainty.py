"""A reconstruction's error with no reference, from reconstructing again with fewer samples.

The two images differ where the data leave the picture in doubt. The samples that were dropped show
how far off a guess at each frequency is, and that scales the difference to all that is unmeasured.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from scipy import ndimage

from ..core.algebra import root_mean_square
from ..core.arrays import load
from ..core.runtime import portion
from ..core.slices import sample_indices
from ..core.types import Array, Shape
from .fourier import radii, to_kspace
from .jolts import jolt_error
from .scan import Scan

# Takes a scan to its complex image.
Solve = Callable[[Scan], Array]

# The share of the samples that the second reconstruction goes without.
_DROPPED = 0.25
# A centre this many samples across stays for the coil sensitivity maps, wherever it is fully
# sampled in blocks of `_CALIBRATION_BLOCK` a side.
_CALIBRATION_SIDE = 24
_CALIBRATION_BLOCK = 5
# With fewer shots than this, single samples are dropped instead of whole shots.
_FEW_SHOTS = 8
# A dropped sample's error stands for unmeasured samples within this share of k-space's width.
_REACH = 1 / 16
# The standard deviation in pixels of the Gaussian that smooths the squared errors.
_SMOOTHING = 3.0
_SAMPLED_FRAMES = 8
# The outermost share of the samples, which hold little but noise.
_OUTERMOST = 0.03


def expected_error(scan: Scan, image: Array, solve: Solve) -> Array:
    """Estimate the RMS error of the magnitude at each pixel of `image`, in the image's units.

    `image` is the complex reconstruction of the `scan`, and `solve` reconstructs a thinned scan in
    the same way. All images have the scan's `image_shape`. The error has three parts: unmeasured
    k-space, the noise of the measured samples, and any `jolt_error`. A fully sampled scan is not
    solved again.
    """
    magnitude = np.abs(image)
    unit = root_mean_square(magnitude) or 1.0
    squared = np.zeros(image.shape, np.float32)
    if not scan.fully_sampled:
        fewer = replace(scan, mask=_thinned(scan), density=None)
        with portion(0.95):
            thinned_image = solve(fewer)
        squared = ndimage.gaussian_filter(
            np.square((magnitude - np.abs(thinned_image)) / unit, dtype=np.float32),
            _SMOOTHING,
            axes=(-2, -1),
        )
        squared *= _unmeasured_over_dropped(scan, fewer, (image - thinned_image) / unit)
    for index in np.ndindex(scan.batch_shape):
        share, noise = _sampled_cells(scan, index).mean(), _noise_of_a_sample(scan, index, unit)
        if not scan.fully_sampled:  # a sample that was measured is no worse than one that was not
            noise = min(noise, squared[index].mean() / max(1 - share, 1e-6))
        squared[index] += share * noise
        if scan.trajectory is None:
            jolted = np.square(jolt_error(image[index]) / unit)
            squared[index] += ndimage.gaussian_filter(jolted, _SMOOTHING, axes=(-2, -1))
    return np.asarray(np.sqrt(squared) * magnitude.dtype.type(unit))


def _thinned(scan: Scan) -> Array:
    """Return the mask without some whole readouts, or without single samples if it has no lines.

    About `_DROPPED` of them go, at random. A Cartesian scan keeps its centre, for the coil
    sensitivity maps.
    """
    mask, count = scan.mask, len(scan.encoded_shape)
    encoded = tuple(range(mask.ndim - count, mask.ndim))
    # The mask sets the seed. A fixed seed might be the one that drew the mask, and then hardly any
    # of its samples would be dropped.
    rng = np.random.default_rng([mask.size, int(mask.sum())])
    if scan.trajectory is not None:
        shape = (*mask.shape[:-1], 1) if mask.shape[-2] >= _FEW_SHOTS else mask.shape
        return np.asarray(mask & (rng.random(shape) >= _DROPPED))
    units = mask
    for axis in encoded:
        lines = mask.any(axis, keepdims=True)
        along = mask.any(tuple(other for other in range(mask.ndim) if other != axis), keepdims=True)
        if np.array_equal(mask, lines & along):
            units = np.asarray(lines)
            break
    sizes = units.shape[-count:]
    block = [1] * encoded[0] + [min(size, _CALIBRATION_BLOCK) for size in sizes]
    radius = radii(sizes)
    stays = ndimage.binary_opening(units, np.ones(block, bool)) & (
        radius < 1.2 * _CALIBRATION_SIDE / max(sizes)
    )
    stays |= radius < _CALIBRATION_BLOCK / max(sizes)
    return np.asarray(mask & (stays | (rng.random(units.shape) >= _DROPPED)))


def _sampled_cells(scan: Scan, index: Shape) -> Array:
    """Return a mask (*grid) of the k-space cells that hold a sample at one batch `index`."""
    if scan.trajectory is None:
        return np.asarray(scan.part(scan.mask, index)[0])
    sizes, held = np.array(scan.grid), np.zeros(scan.grid, bool)
    cells = np.rint(scan.points(index)[0] * sizes).astype(int) + sizes // 2
    held[tuple(np.clip(cells, 0, sizes - 1).T)] = True
    return held


def _unmeasured_over_dropped(scan: Scan, fewer: Scan, change: Array) -> float:
    """Estimate the error's energy in unmeasured k-space, over the energy of the `change`.

    `change` is the difference between the images of the `scan` and of its thinned copy, `fewer`.
    """
    grid = scan.grid
    # The image may have been interpolated and cropped.
    sizes = zip(grid, scan.matrix or grid, change.shape[-len(grid) :], strict=True)
    cells = [((np.arange(n) - n // 2) * m / whole).astype(int) + m // 2 for n, whole, m in sizes]
    widths = [max(_REACH * size, 1) for size in grid]
    unmeasured = total = 0.0
    for index in sample_indices(scan.batch_shape, _SAMPLED_FRAMES):
        spectrum = to_kspace(change[index], range(len(grid)))
        for axis, indices in enumerate(cells):
            spectrum = spectrum.take(indices, axis, mode="clip")
        energy, measured = np.abs(spectrum) ** 2, _sampled_cells(scan, index)
        dropped = (measured & ~_sampled_cells(fewer, index)).astype(np.float32)
        near, count = (ndimage.gaussian_filter(a, widths) for a in (energy * dropped, dropped))
        unmeasured += float(np.sum(near / (count + 1e-4), where=~measured))
        total += float(energy.sum())
    return unmeasured / total if total else 0.0


def _noise_of_a_sample(scan: Scan, index: Shape, unit: float) -> float:
    """Return an upper bound on the noise variance of a fully sampled magnitude, over `unit`²."""
    mask = scan.part(scan.mask, index)[0]
    if not mask.any():
        return 0.0
    if scan.trajectory is None:
        radius = radii(mask.shape)[mask]
    else:
        radius = np.linalg.norm(scan.points(index)[0], axis=1)
    outer = np.zeros(mask.shape, bool)
    outer[mask] = radius >= np.quantile(radius, 1 - _OUTERMOST)
    energy = np.abs(load(scan.part(scan.data, index))[:, outer] / unit) ** 2
    # The median energy of complex noise is ln 2 of its mean, of which a magnitude gets half.
    return float(np.median(energy, axis=1).mean() / np.log(2) / 2)
