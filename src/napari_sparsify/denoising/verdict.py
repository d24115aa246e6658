"""Whether what was removed is noise, judged from the result, and whether the data can tell at all.

A white residual proves nothing by itself: texture as fine as a pixel is white too. In one image the
specimen's spectrum must be seen to end on the noise's floor. In a series the frames show that.
"""

from enum import IntEnum

import numpy as np
from scipy import fft, ndimage

from ..core.algebra import root_mean_square
from ..core.slices import planes_of
from ..core.types import PLANE, Array, Region, Source
from ..noise.blanks import fill
from ..noise.blocks import BLOCK, LOW, MIN_PICTURE_VARIANCE, ORDER, Blocks
from ..noise.patterns import fit_patterns
from ..noise.profile import NoiseProfile
from ..noise.white import at_most_linear
from .engine import Engine
from .error_maps import DenoisedRun, removed_signal, without_lines
from .maps import in_plane
from .signal import Signal

# Noise alone leaves a removed signal whose RMS is under this share of the residual's.
_MAX_STRUCTURE = 0.05
# The correlation that a residual may have beyond chance, between pixels up to `_MAX_LAG` apart.
_MAX_CORRELATION = 0.05
_MAX_LAG = 6
# The range of the finest detail's power over the noise's, if the noise is right and is all of it.
_FINEST_POWER = (0.6, 1.2)
# A floor is level if it has at most this many times as much power a little below the finest detail.
_MAX_FLOOR_RATIO = 1.08


class Verdict(IntEnum):
    """What a residual shows, ordered from best to worst. A result gets the highest of its parts."""

    # `_SENTENCES` says what each means.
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
        """True if the noise is known well enough to estimate a gain."""
        return self <= Verdict.SIGNAL_LOST

    @property
    def sentence(self) -> str:
        """The verdict in words, for the user."""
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


def channel_verdicts(
    engine: Engine, image: Source, plane: Region, series: int | None
) -> list[Verdict]:
    """Judge the denoised `image` in one `plane` of each channel.

    `plane` has a slice for every axis. Along any `series`, the four middle frames are judged.
    """
    axes, key = engine.stack.axes, list(plane)
    if series is not None:
        start = max(axes[series].size // 2 - 2, 0)
        key[series] = slice(start, min(start + 4, axes[series].size))
    verdicts = []
    for channel in range(engine.stack.channels):
        if axes.channel_axis is not None:
            key[axes.channel_axis] = slice(channel, channel + 1)
        ranks = in_plane(engine, image, _verdict_map, tuple(key))
        verdicts.append(Verdict(round(np.nan_to_num(ranks).max())))
    return verdicts


def describe_worst(verdicts: list[Verdict]) -> str:
    """Return the worst channel's verdict in words. A bad one names the channels that have it.

    They are not named if all channels have the same verdict.
    """
    worst = max(verdicts)
    if min(verdicts) == worst or worst <= Verdict.NOISE_IN_ONE_IMAGE:
        return worst.sentence
    channels = [str(channel) for channel, verdict in enumerate(verdicts) if verdict == worst]
    noun = "Channels" if len(channels) > 1 else "Channel"
    return f"{noun} {', '.join(channels)}: {worst.sentence}"


def _verdict_map(done: DenoisedRun) -> Array:
    """Return the run's verdict at each pixel of its first component, to serve as a `Measure`."""
    ranks = np.zeros(done.values.shape)
    ranks[0] = _verdict(done)
    return ranks


def _verdict(done: DenoisedRun) -> Verdict:
    """Judge the residual, input minus result, of one plane or a few frames.

    The first test that fails gives the verdict. Doubt of the noise's level is tested first.
    """
    signal = done.whitened()
    residual = np.where(signal.untouched, 0, np.nan_to_num(done.values - done.denoised))
    if not residual.any():
        return Verdict.NOTHING_REMOVED
    if doubt := _doubt_of_level(signal):
        return doubt
    conditioner = signal.conditioner
    lost = root_mean_square(removed_signal(done, signal))
    is_lost = lost > _MAX_STRUCTURE * root_mean_square(residual)
    if is_lost and all(profile.spectrum is None for profile in conditioner.profiles):
        return Verdict.SIGNAL_LOST
    if _has_patterns_left(done, signal):
        return Verdict.PATTERN_LEFT
    if conditioner.series:
        # In a series, the frames have shown that the stripes are noise.
        residual = without_lines(residual, conditioner.profiles)
    planes = residual.reshape(*residual.shape[: 1 + conditioner.series], -1, *residual.shape[-2:])
    is_white = all(_is_uncorrelated(part[..., 0, :, :], conditioner.series) for part in planes)
    if is_lost or not is_white:
        return Verdict.SHARED
    is_shown = conditioner.series or not conditioner.estimated
    return Verdict.NOISE if is_shown else Verdict.NOISE_IN_ONE_IMAGE


def _doubt_of_level(signal: Signal) -> Verdict | None:
    """Return a verdict if the input's spectrum casts doubt on the noise's level, or else None.

    Only white noise is tested, and not that of single photons.

    `signal` is the whitened input. `Blocks` are its squares of 8×8 pixels, and `ORDER` is the sum
    of a DCT coefficient's two frequency indices, from 0 to 14.
    """
    conditioner = signal.conditioner
    if any(profile.spectrum is not None or profile.photon for profile in conditioner.profiles):
        return None
    white, variance = np.where(signal.gaps.any(axis=0), np.nan, [signal.values, signal.variance])
    # The variance is passed in place of the intensity, so `Blocks.means` is each block's variance.
    parts = [
        Blocks.of(planes_of([a]), planes_of([b])) for a, b in zip(white, variance, strict=True)
    ]
    if not len(parts[0]):
        return Verdict.NO_PICTURE if conditioner.estimated and not conditioner.series else None
    finest = [np.mean(blocks.power(ORDER >= 10) / blocks.means) for blocks in parts]
    if np.mean(finest) < _FINEST_POWER[0]:
        return Verdict.TOO_MUCH
    if conditioner.series or not conditioner.estimated:
        return None
    if max(finest) > _FINEST_POWER[1] or not all(map(_has_level_floor, parts)):
        return Verdict.FINE_TEXTURE
    if not all(map(_is_like_a_detector, conditioner.profiles)):
        return Verdict.UNEVEN
    means = ndimage.uniform_filter(signal.values, BLOCK, axes=PLANE)
    picture = np.max([np.var(a) / np.mean(b) for a, b in zip(means, signal.variance, strict=True)])
    return Verdict.NO_PICTURE if picture * BLOCK**2 < MIN_PICTURE_VARIANCE else None


def _is_like_a_detector(profile: NoiseProfile) -> bool:
    """True if the noise's variance depends on the intensity alone, and grows at most linearly."""
    variance = profile.deviation**2
    linear = at_most_linear(profile.intensity, variance, np.zeros_like(variance))
    return not profile.patchy and bool(profile.coils or np.all(variance < 2 * linear))


def _has_level_floor(blocks: Blocks) -> bool:
    """True if the spectrum of the flatter half of the blocks has stopped falling at its end.

    ``blocks.means`` must hold each block's noise variance, as in `_doubt_of_level`.
    """
    bands = np.array([LOW, (ORDER == 8) | (ORDER == 9), ORDER >= 11])
    coarse, fine, finest = blocks.power(bands) / blocks.means
    flat = coarse <= np.median(coarse)
    chance = np.sqrt(2 * np.sum(1 / bands[1:].sum(axis=1)) / flat.sum() / blocks.independent)
    return bool(fine[flat].mean() < (_MAX_FLOOR_RATIO + 2 * chance) * finest[flat].mean())


def _has_patterns_left(done: DenoisedRun, signal: Signal) -> bool:
    """True if a component of the result has over half the RMS of its input's stripes and ripple.

    Only patterns that were to be removed count. `signal` is ``done.whitened()``.
    """
    conditioner = signal.conditioner
    for part, profile in enumerate(conditioner.profiles):
        if profile.patterns:
            missing = signal.untouched[part]
            sizes = []
            for image in (done.values[part], done.denoised[part]):
                image = fill((image - signal.units[part][0]).astype(np.float32), missing)
                image = image - image.mean(axis=0) if conditioner.series else image
                sizes.append(root_mean_square(fit_patterns(image, missing, profile.patterns)))
            if sizes[1] > sizes[0] / 2:
                return True
    return False


def _is_uncorrelated(residual: Array, series: bool) -> bool:
    """True if a `residual` is like white noise, by a test that needs no model of the noise.

    It is a plane, or in a `series` (frames, rows, columns). What was lost of a specimen is shared
    by nearby pixels, or by consecutive frames. Only positive correlation counts.
    """
    residual = residual.reshape(-1, *residual.shape[-2:])
    residual = np.nan_to_num(residual / (np.nanmax(np.abs(residual), initial=0) or 1))
    local = ndimage.gaussian_filter(residual**2, 4, axes=PLANE)
    residual = residual / np.sqrt(np.maximum(local, 1e-12))
    covariance = fft.irfftn(np.abs(fft.rfftn(residual)) ** 2, residual.shape)
    near = np.roll(covariance[0], _MAX_LAG, 1)[: _MAX_LAG + 1, : 2 * _MAX_LAG + 1].ravel()
    others = np.r_[np.delete(near, _MAX_LAG), covariance[1 : 1 + series, 0, 0]]
    chance = 4 / np.sqrt(np.count_nonzero(residual) + 1)
    return bool(others.max() <= (_MAX_CORRELATION + chance) * covariance[0, 0, 0])
