"""A sample of one component, made ready to be measured."""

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

# In the differences that a series's noise is measured from.
_COMPARED_PIXELS = 2**18


@dataclass(frozen=True)
class NoiseSample:
    """Blocks as ``(values - offset) / scale``, with NaN wherever a pixel has no ordinary noise."""

    blocks: list[Array]
    offset: float
    scale: float

    @classmethod
    def of(
        cls, blocks: Sequence[Array], photons: NoiseProfile | None, series: bool
    ) -> NoiseSample | None:
        """None if nothing is left."""
        cleaned = []
        for block in blocks:
            blank = unmeasured(block, series) | hot_pixels(block, photons)
            for at in np.ndindex(block.shape[:-2]):
                blank[at] |= is_drawing(block[at])
            cleaned.append(np.where(blank, np.nan, block))
        values = np.concatenate([own[np.isfinite(own)][::7] for own in cleaned])
        if values.size == 0 or (scale := float(np.ptp(values))) == 0:
            return None
        offset = float(np.quantile(values, 0.5, method="lower"))
        return cls([((own - offset) / scale).astype(np.float32) for own in cleaned], offset, scale)

    @property
    def _compared(self) -> int:
        """How many changes between frames each clip gives."""
        return max(math.ceil(_COMPARED_PIXELS / sum(clip[0].size for clip in self.blocks)), 2)

    def differences(self, lag: int) -> tuple[list[Array], list[Array]]:
        """For each plane of each clip, differences with one frame's noise; and the pairs' means."""
        changes, means = [], []
        for clip in self.blocks:
            apart, planes = min(lag, len(clip) - 1), clip.reshape(len(clip), -1, *clip.shape[-2:])
            starts = np.array(sample_items(range(len(clip) - apart), self._compared))
            a, b = (planes[at].swapaxes(0, 1) for at in (starts, starts + apart))
            changes += list((a - b) * np.float32(0.5**0.5))
            means += list((a + b) / 2)
        return changes, means

    def innovations(self, lag: int) -> tuple[list[Array], list[Array]]:
        """As `differences`, but of what is new in each frame, and the intensity under that."""
        found = zip(*(innovations(clip, self._compared, lag) for clip in self.blocks), strict=True)
        new, under = (
            [stack for a in arrays for stack in a.reshape(len(a), -1, *a.shape[-2:]).swapaxes(0, 1)]
            for arrays in found
        )
        return new, under

    def mean_planes(self) -> tuple[list[Array], int]:
        """Of the longer clips, and how many frames those have."""
        frames, means = max(map(len, self.blocks)), []
        for clip in (own for own in self.blocks if len(own) > frames / 2):
            counts = np.isfinite(clip).sum(axis=0, dtype=np.float32)
            means.append(np.nansum(clip, axis=0) / np.where(counts > len(clip) / 2, counts, np.nan))
        return planes_of(means), frames
