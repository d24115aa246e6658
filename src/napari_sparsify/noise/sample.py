"""A sample of one component, made ready to be measured.

A *component* is a channel, a colour, or a real or imaginary part. Its *blocks* here are large parts
of the image, with rows and columns last.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ..core.slices import planes_of, sample_items
from ..core.types import Array
from .blanks import is_drawing, unmeasured
from .hot_pixels import hot_pixels
from .innovations import innovations
from .profile import NoiseProfile

# A series's noise is measured from differences between frames with about this many pixels in all.
_COMPARED_PIXELS = 2**18


@dataclass(frozen=True)
class NoiseSample:
    """Blocks of one component, normalised, with NaN wherever a pixel has no ordinary noise.

    `blocks` hold ``(values - offset) / scale`` as float32, where `offset` is about the median and
    `scale` about the range. Each is (*axes), or in a series a *clip* of (frames, *axes).
    """

    blocks: list[Array]
    offset: float
    scale: float

    @classmethod
    def of(
        cls, blocks: Sequence[Array], photons: NoiseProfile | None, series: bool
    ) -> NoiseSample | None:
        """Normalise `blocks`, with NaN for unmeasured and hot pixels and for masks or label images.

        `photons` is the noise of an image so dim that single photons show, or None. It keeps
        them from being taken for hot pixels. With `series`, each block's first axis is its
        frames. Returns None if nothing is left to measure.
        """
        cleaned = []
        for block in blocks:
            blank = unmeasured(block, series) | hot_pixels(block, photons)
            for at in np.ndindex(block.shape[:-2]):
                blank[at] |= is_drawing(block[at])
            cleaned.append(np.where(blank, np.nan, block))
        values = np.concatenate([block[np.isfinite(block)][::7] for block in cleaned])
        if values.size == 0 or (scale := float(np.ptp(values))) == 0:
            return None
        offset = float(np.quantile(values, 0.5, method="lower"))
        normalised = [((block - offset) / scale).astype(np.float32) for block in cleaned]
        return cls(normalised, offset, scale)

    @property
    def _pairs_per_clip(self) -> int:
        """How many differences between frames to take from each clip."""
        return max(math.ceil(_COMPARED_PIXELS / sum(clip[0].size for clip in self.blocks)), 2)

    def differences(self, lag: int) -> tuple[list[Array], list[Array]]:
        """Return the differences between frames that are `lag` apart, and those pairs' means.

        Both lists have a (pairs, rows, columns) stack for each plane of each clip. The differences
        are divided by √2, so that they have one frame's noise.

        In a clip that is shorter than the `lag`, the first and last frames are compared.
        """
        changes, means = [], []
        for clip in self.blocks:
            apart, planes = min(lag, len(clip) - 1), clip.reshape(len(clip), -1, *clip.shape[-2:])
            starts = np.array(sample_items(range(len(clip) - apart), self._pairs_per_clip))
            a, b = (planes[at].swapaxes(0, 1) for at in (starts, starts + apart))
            changes += list((a - b) * np.float32(0.5**0.5))
            means += list((a + b) / 2)
        return changes, means

    def innovations(self, lag: int) -> tuple[list[Array], list[Array]]:
        """Return the part of some frames that the others do not predict, and the intensity there.

        The lists are laid out as those of `differences`. Frames that are `lag` apart share no
        noise.
        """
        results = [innovations(clip, self._pairs_per_clip, lag) for clip in self.blocks]
        new, under = (
            [stack for a in arrays for stack in a.reshape(len(a), -1, *a.shape[-2:]).swapaxes(0, 1)]
            for arrays in zip(*results, strict=True)
        )
        return new, under

    def mean_planes(self) -> tuple[list[Array], int]:
        """Return the planes of each clip's mean over time, and the length of the longest clip.

        Clips of up to half that length are left out. A pixel is NaN unless most frames have it.
        """
        frames = max(map(len, self.blocks))
        means = []
        for clip in (block for block in self.blocks if len(block) > frames / 2):
            counts = np.isfinite(clip).sum(axis=0, dtype=np.float32)
            means.append(np.nansum(clip, axis=0) / np.where(counts > len(clip) / 2, counts, np.nan))
        return planes_of(means), frames
