"""Whether what was removed is noise, judged from the result, and whether the data can tell at all.

A white residual proves nothing by itself: texture as fine as a pixel is white too. In one image the
specimen's spectrum must be seen to end on the noise's floor. In a series the frames show that.
"""

from enum import IntEnum

import numpy as np
from scipy import fft, ndimage

from ..core.algebra import root_mean_square
from ..core.slices import planes_of
from ..core.types import PLANE, Array
from ..noise.blanks import fill
from ..noise.blocks import BLOCK, LOW, ORDER, PICTURE, Blocks
from ..noise.patterns import patterns_in
from ..noise.profile import NoiseProfile
from ..noise.white import at_most_linear
from .error_maps import DenoisedRun, removed_signal, without_lines
from .signal import Signal

# Noise alone leaves less structure than this in a residual.
_NOISE_LIKE = 0.05
# The correlation that a residual may have between pixels up to so far apart.
_UNCORRELATED, _NEARBY = 0.05, 6
# The power of the finest detail over the noise's, if that noise is right and is all there is.
_FINEST = (0.6, 1.2)
# A floor is level if it has at most this many times as much power a little below the finest detail.
_LEVEL = 1.08


class Verdict(IntEnum):
    """From the best to the worst, so that a result gets the highest of its parts."""

    NOTHING_REMOVED = 0
    NOISE = 1
    NOISE_IN_ONE_IMAGE = 2
    PATTERN_LEFT = 3
    SIGNAL_LOST = 4
    SHARED = 5
    NO_PICTURE = 6
    UNEVEN = 7
    FINE_TEXTURE = 8
    TOO_MUCH = 9

    @property
    def is_settled(self) -> bool:
        """Whether the noise is known well enough to estimate a gain."""
        return self <= Verdict.SIGNAL_LOST

    @property
    def sentence(self) -> str:
        """What the user reads."""
        return _SENTENCES[self]


_LIKE_NOISE = "What was removed looks like noise: neighbouring pixels do not share it."
_DOUBT = (
    "the data cannot tell whether all that was removed is noise. The result may be worse than the "
    "input"
)
_CURE = "A second frame or the noise's σ would settle it."
_SENTENCES = {
    Verdict.NOTHING_REMOVED: "Nothing was removed from the middle plane.",
    Verdict.NOISE: _LIKE_NOISE,
    Verdict.NOISE_IN_ONE_IMAGE: (
        f"{_LIKE_NOISE} In one image, a specimen with a random texture of single pixels would "
        "look the same, and only then the result may be worse than the input."
    ),
    Verdict.PATTERN_LEFT: "Much of the stripes or ripple that were to go is still in the result.",
    Verdict.SIGNAL_LOST: (
        "Some signal went with the noise, and there the result may be worse than the input: see "
        "the removed signal. A lower strength keeps more of it, and more noise."
    ),
    Verdict.SHARED: (
        f"Neighbouring pixels share parts of the residual, so {_DOUBT}: look for the specimen in "
        "the residual."
    ),
    Verdict.NO_PICTURE: f"No picture stands above the image's texture, so {_DOUBT}. {_CURE}",
    Verdict.UNEVEN: f"The noise is uneven, as a fine texture would be, so {_DOUBT}. {_CURE}",
    Verdict.FINE_TEXTURE: f"The specimen has detail as fine as a pixel, so {_DOUBT}. {_CURE}",
    Verdict.TOO_MUCH: (
        "The image has less noise than it was filtered for, so the result may be worse than the "
        "input."
    ),
}


def judged(done: DenoisedRun) -> Array:
    """The `Verdict` on a plane or a few frames, as a map: at each pixel of the first component."""
    found = np.zeros(done.values.shape)
    found[0] = _verdict(done)
    return found


def _verdict(done: DenoisedRun) -> Verdict:
    signal = done.whitened()
    residual = np.where(signal.untouched, 0, np.nan_to_num(done.values - done.denoised))
    if not residual.any():
        return Verdict.NOTHING_REMOVED
    if doubt := _doubt_of_level(signal):
        return doubt
    conditioner, lost = signal.conditioner, root_mean_square(removed_signal(done, signal))
    is_lost = lost > _NOISE_LIKE * root_mean_square(residual)
    if is_lost and all(profile.spectrum is None for profile in conditioner.profiles):
        return Verdict.SIGNAL_LOST
    if _has_patterns_left(done, signal):
        return Verdict.PATTERN_LEFT
    if conditioner.series:
        # The frames have shown that these are noise.
        residual = without_lines(residual, conditioner.profiles)
    planes = residual.reshape(*residual.shape[: 1 + conditioner.series], -1, *residual.shape[-2:])
    is_white = all(_is_uncorrelated(own[..., 0, :, :], conditioner.series) for own in planes)
    if is_lost or not is_white:
        return Verdict.SHARED
    is_shown = conditioner.series or not conditioner.estimated
    return Verdict.NOISE if is_shown else Verdict.NOISE_IN_ONE_IMAGE


def _doubt_of_level(signal: Signal) -> Verdict | None:
    """What the input's spectrum says against its noise, if that is white."""
    conditioner = signal.conditioner
    if any(profile.spectrum is not None or profile.photon for profile in conditioner.profiles):
        return None
    white, variance = np.where(signal.gaps.any(axis=0), np.nan, [signal.values, signal.variance])
    # Blocks have their variance where they would have their mean intensity.
    parts = [
        Blocks.of(planes_of([a]), planes_of([b])) for a, b in zip(white, variance, strict=True)
    ]
    if not len(parts[0]):
        return Verdict.NO_PICTURE if conditioner.estimated and not conditioner.series else None
    finest = [np.mean(blocks.power(ORDER >= 10) / blocks.means) for blocks in parts]
    if np.mean(finest) < _FINEST[0]:
        return Verdict.TOO_MUCH
    if conditioner.series or not conditioner.estimated:
        return None
    if max(finest) > _FINEST[1] or not all(map(_has_level_floor, parts)):
        return Verdict.FINE_TEXTURE
    if not all(map(_is_like_a_detector, conditioner.profiles)):
        return Verdict.UNEVEN
    means = ndimage.uniform_filter(signal.values, BLOCK, axes=PLANE)
    picture = np.max([np.var(a) / np.mean(b) for a, b in zip(means, signal.variance, strict=True)])
    return Verdict.NO_PICTURE if picture * BLOCK**2 < PICTURE else None


def _is_like_a_detector(profile: NoiseProfile) -> bool:
    """Whether its variance depends on the intensity alone, and grows no faster than that."""
    variance = profile.deviation**2
    linear = at_most_linear(profile.intensity, variance, np.zeros_like(variance))
    return not profile.patchy and bool(profile.coils or np.all(variance < 2 * linear))


def _has_level_floor(blocks: Blocks) -> bool:
    """Whether the spectrum of the flatter half of the blocks has stopped falling at its end."""
    bands = np.array([LOW, (ORDER == 8) | (ORDER == 9), ORDER >= 11])
    coarse, fine, finest = blocks.power(bands) / blocks.means
    flat = coarse <= np.median(coarse)
    chance = np.sqrt(2 * np.sum(1 / bands[1:].sum(axis=1)) / flat.sum() / blocks.independent)
    return bool(fine[flat].mean() < (_LEVEL + 2 * chance) * finest[flat].mean())


def _has_patterns_left(done: DenoisedRun, signal: Signal) -> bool:
    """Whether the result has over half of the stripes and ripple that the input has."""
    conditioner = signal.conditioner
    for part, profile in enumerate(conditioner.profiles):
        if profile.patterns:
            missing, sizes = signal.untouched[part], []
            for image in (done.values[part], done.denoised[part]):
                image = fill((image - signal.units[part][0]).astype(np.float32), missing)
                image = image - image.mean(axis=0) if conditioner.series else image
                sizes.append(root_mean_square(patterns_in(image, missing, profile.patterns)))
            if sizes[1] > sizes[0] / 2:
                return True
    return False


def _is_uncorrelated(residual: Array, series: bool) -> bool:
    """Whether a plane, or frames, are like noise, by a test that knows no model of that.

    What was lost of a specimen is shared by nearby pixels, or by the frames of a `series`.
    """
    residual = residual.reshape(-1, *residual.shape[-2:])
    residual = np.nan_to_num(residual / (np.nanmax(np.abs(residual), initial=0) or 1))
    local = ndimage.gaussian_filter(residual**2, 4, axes=PLANE)
    residual = residual / np.sqrt(np.maximum(local, 1e-12))
    shared = fft.irfftn(np.abs(fft.rfftn(residual)) ** 2, residual.shape)
    near = np.roll(shared[0], _NEARBY, 1)[: _NEARBY + 1, : 2 * _NEARBY + 1].ravel()
    others = np.r_[np.delete(near, _NEARBY), shared[1 : 1 + series, 0, 0]]
    chance = 4 / np.sqrt(np.count_nonzero(residual) + 1)
    return bool(others.max() <= (_UNCORRELATED + chance) * shared[0, 0, 0])
