"""Lines of k-space that disagree with the others, as those after a jolt of the body do.

Without its smooth phase an image is nearly real, so each line is the conjugate of its mirror line.
A line that was acquired while the body lay elsewhere agrees with its mirror only after a shift.
A body with a rough phase has no such symmetry, and then nothing can be told.
"""

import numpy as np
from scipy import ndimage

from ..core.algebra import single
from ..core.types import Array
from .fourier import resize, smooth_phase, to_image, to_kspace

# The shifts that are tried, in pixels, and the index of the zero shift among them.
_SHIFTS = np.arange(-16, 17) / 2
_NO_SHIFT = len(_SHIFTS) // 2
# Axes with fewer lines than this are not checked.
_LEAST_SIDE = 32
# A line's agreement is its correlation with its mirror. A shift must give this much agreement.
_MIN_AGREEMENT = 0.3
# It must also add this many standard deviations of chance, since the best of many shifts is taken.
_MIN_Z_SCORE = 6.0
# A passing twitch spoils fewer lines in a row than this.
_NEIGHBOURS = 15
# Where the neighbours agree less than this, as between fat and water, single lines stray anyway.
_MIN_NEIGHBOUR_AGREEMENT = 0.5


def jolt_error(image: Array) -> Array:
    """Map the error that lines acquired after a movement leave in one complex image or volume.

    The map is a magnitude with the `image`'s shape and units. It is 0 if there are no such lines.
    """
    error, unit = np.zeros(image.shape, np.float32), np.abs(image).max()
    if not unit:
        return error
    image, axes = single(image / unit), range(image.ndim)
    spectrum = to_kspace(image * smooth_phase(image[None])[0].conj(), axes)
    # With odd sides, each sample has a mirror.
    paired = resize(spectrum, tuple(size - 1 + size % 2 for size in image.shape))
    # For a real image, a sample times its mirror is real and positive. If the body moved between
    # the two, the product has the phase of that shift.
    products = paired * np.flip(paired)
    # Compress the magnitudes, so that the few strongest samples do not dominate a line.
    products /= np.sqrt(np.abs(products)) + 1e-20
    # Files do not say in which order their lines were acquired, so every axis is tried.
    for axis in (axis for axis in axes if image.shape[axis] >= _LEAST_SIDE):
        lines = np.moveaxis(products, axis, 0)[products.shape[axis] // 2 + 1 :]
        if (lost := _lost_agreement(lines.reshape(len(lines), -1, lines.shape[-1]))).any():
            # Which of a line and its mirror is wrong makes little difference to the error's map.
            gains = np.zeros(image.shape[axis], np.float32)
            gains[len(gains) // 2 + 1 :] = np.sqrt(lost)
            wrong = np.moveaxis(np.moveaxis(spectrum, axis, -1) * gains, -1, axis)
            error = np.maximum(error, np.abs(to_image(wrong, axes)))
    return np.asarray(error * unit)


def _lost_agreement(products: Array) -> Array:
    """Return (lines,): the agreement that a shift would give back to each line.

    It is a fraction of what the line should have: 0 for a sound one, and at most 2. `products`
    (lines, planes, samples) are each sample times its mirror, for the lines on one side of the
    centre, from the centre outwards. A 2D image has one plane. Shifts are tried along the
    samples and across the lines, but not across the planes.
    """
    count, _, length = products.shape
    products = products / (np.abs(products).sum(axis=(1, 2), keepdims=True) + 1e-20)
    variance = np.sum(np.abs(products) ** 2, axis=(1, 2))
    along = np.outer(np.arange(length) / length - 0.5 + 0.5 / length, _SHIFTS)
    shifted = products.sum(axis=1) @ single(np.exp(-2j * np.pi * along))
    agreement = shifted[:, _NO_SHIFT].real
    # A twitch: the line would agree as well as its neighbours do, if it alone were shifted.
    of_neighbours = ndimage.grey_closing(agreement, (_NEIGHBOURS,))
    expected = np.minimum(of_neighbours, np.abs(shifted).max(axis=1))
    least = np.maximum(_MIN_AGREEMENT, _MIN_Z_SCORE * np.sqrt(variance / 2))
    expected = np.where(
        (of_neighbours > _MIN_NEIGHBOUR_AGREEMENT) & (expected - agreement > least),
        expected,
        agreement,
    )
    # A jolt: all lines from some point on agree under one shift.
    across = np.outer(np.arange(1, count + 1) / (2 * count + 1), _SHIFTS)
    moved = (shifted[:, None] * single(np.exp(-2j * np.pi * across))[..., None]).real
    beyond = np.cumsum((moved - agreement[:, None, None])[::-1], axis=0)[::-1]
    first, *shift = np.unravel_index(beyond.argmax(), beyond.shape)
    after = moved[first:, *shift]
    # Fat gives the outer lines a common phase, which must not be taken for a shift.
    gain = after.sum() - abs(shifted[first:, _NO_SHIFT].sum())
    if after.mean() > _MIN_AGREEMENT and gain > _MIN_Z_SCORE * np.sqrt(variance[first:].sum()):
        expected[first:] = np.maximum(expected[first:], after)
    return np.asarray(np.minimum((expected - agreement) / np.maximum(expected, _MIN_AGREEMENT), 2))
