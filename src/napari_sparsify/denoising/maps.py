"""Maps of a result's error and losses, made tile by tile as the result was."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from ..core.arrays import is_lazy
from ..core.runtime import portion, running
from ..core.slices import components_first, slice_key, unpack, whole
from ..core.types import Array, Region, Shape, Source
from .stack import Stack
from .tiles import Tiles
from .trust import Measure

# The sides of the part that stands for a result, by the axes of a frame; and in a series.
_SAMPLE = {2: (64, 512), 3: (4, 32, 128)}
_SAMPLE_OF_SERIES = {2: (16, 96), 3: (2, 8, 48)}


@dataclass(frozen=True)
class MapTiles(Tiles):
    """Gives a `measure` in place of the image. What is `known` of that need not be made again."""

    measure: Measure
    known: Source | None
    # Whether a part is measured by itself, with no halo and no other frames.
    bare: bool

    def _padded(self, key: Region) -> Region:
        return key if self.bare else super()._padded(key)

    @property
    def dtype(self) -> np.dtype[Any]:
        return np.finfo(self.planner.dtype).dtype

    def _filter_slice(self, stack: Stack, index: Shape, region: Region) -> Array:
        plan, key = self._plan_for(stack, index, region), slice_key(stack.axes, index, region)
        origin = tuple(span.start for span in region)
        parts, phase = stack.split(unpack(stack.axes, stack.source[key]))
        # Where windows of a series overlap, the result is a blend that neither of them gave.
        blended = stack.series is not None and len(self.windows) > 1
        again = self.known is None or (blended and not self.bare)
        with portion(0.5 * again):
            if again:
                denoised = plan.apply(parts.copy(), origin)
            else:
                assert self.known is not None
                denoised = stack.split(unpack(stack.axes, self.known[key]), phase)[0]
        with portion(1 - 0.5 * again):
            copies = plan.copies_in(parts)
            found = self.measure(plan, copies.dropped(parts), copies.dropped(denoised), origin)
            found = np.where(np.isnan(parts), np.nan, copies.restored(found))
        output = np.zeros([span.stop - span.start for span in key], self.dtype)
        components_first(stack.axes, output)[...] = found if phase is None else np.hypot(*found)
        return output

    def sample_key(self) -> Region:
        """A band across the middle of one slice of each channel; of a series, in one window."""
        axes, series = self.stack.frames.axes, self.stack.series
        sides = (_SAMPLE if series is None else _SAMPLE_OF_SERIES)[len(axes.spanned)]
        sizes = dict(zip(axes.spanned, sides, strict=True))
        # What a narrow image leaves of the band's length goes into its height.
        sizes[axes.spanned[-2]] = sides[-2] * sides[-1] // min(sides[-1], axes.spanned_shape[-1])
        key = list(whole(axes.shape))
        for place, axis in enumerate(axes):
            if axis.role not in ("channel", "colour"):
                side = min(sizes.get(place, 1), axis.size)
                key[place] = slice((axis.size - side) // 2, (axis.size + side) // 2)
        return self.at_no_cost(tuple(key))


@dataclass(frozen=True)
class Maps:
    """Any `Measure` of the `image` that these tiles gave: whole, or where it costs little."""

    tiles: Tiles
    image: Source

    def _tiles(self, measure: Measure, *, bare: bool = False) -> MapTiles:
        known = None if is_lazy(self.image) and not bare else self.image
        return MapTiles(self.tiles.stack, self.tiles.planner, measure, known, bare)

    def whole(self, measure: Measure) -> Source:
        with running():
            return (
                self._tiles(measure).lazy()
                if is_lazy(self.image)
                else self._tiles(measure).compute()
            )

    def sample(self, measure: Measure) -> Array:
        tiles = self._tiles(measure)
        with running(), portion(0):
            return tiles.denoise(tiles.sample_key())

    def by_itself(self, measure: Measure, key: Region) -> Array:
        with running(), portion(0):
            return self._tiles(measure, bare=True).filtered(key)
