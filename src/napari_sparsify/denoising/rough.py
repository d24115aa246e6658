"""A quick first look at a part of an image, from that part alone."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

from ..core.arrays import load, relative_region
from ..core.block_array import BlockArray, Schedule
from ..core.excerpt import Excerpt
from ..core.grid import Grid
from ..core.patches import even_size
from ..core.types import Array, Region
from .engine import Engine, engine_for
from .options import Options
from .stack import Stack

# A quick look at a series uses frames with about this many pixels together.
_PIXELS = 2**20
_FEWEST_FRAMES = 5
# In pixels: larger frames are cut into blocks.
_LONGEST_SIDE = 1024
# A window of a series with more values than this takes more than a few seconds to denoise.
QUICK_VALUES = 2**24


def quick_denoise(stack: Stack, key: Region, settings: Mapping[str, Any]) -> Array:
    """Denoise the region `key` of one channel quickly, and return the values there.

    It uses a fast method, flat patches and no registration. A series gets a few more frames around
    `key`. Of the `settings` of `denoise`, only sigma, strength, remove and keep count. Unless sigma
    is a number or a list, the noise is measured from this region alone.
    """
    names = ("sigma", "strength", "remove", "keep")
    keywords = {name: settings[name] for name in names if name in settings}
    around = list(key)
    method = "dct"
    if (axis := stack.series) is not None:
        size, wanted = stack.axes[axis].size, key[axis].stop - key[axis].start
        frame_pixels = math.prod(s.stop - s.start for s in key) // wanted
        count = min(max(_frames_to_use(frame_pixels), wanted), size)
        start = min(max(key[axis].start - (count - wanted) // 2, 0), size - count)
        around[axis] = slice(start, start + count)
        method = "orthonormal"
    sigma = keywords.pop("sigma", None)
    channels = stack.axes.channel_axis
    if isinstance(sigma, list) and channels is not None and len(sigma) > 1:
        keywords["sigma"] = sigma[key[channels].start]
    elif isinstance(sigma, list | int | float):  # a map's level is measured again
        keywords["sigma"] = sigma
    plane = [place for place in stack.frames.axes.plane if key[place].stop - key[place].start > 1]
    keywords |= {"method": method, "motion": None, "series_axis": axis, "rgb": stack.axes.colour}
    keywords |= {"axes": plane if len(plane) == 2 else None, "magnitude": stack.magnitude}
    small = Stack.of(load(stack.source[tuple(around)]), keywords)
    image = engine_for(small, Options.of(small, keywords)).denoised(keeps=False).compute()
    return image[relative_region(key, tuple(around))]


def _frames_to_use(pixels: int) -> int:
    """Return how many frames a quick look filters together, if each has this many `pixels`."""
    return max(_PIXELS // pixels, _FEWEST_FRAMES)


def rough_series(engine: Engine) -> BlockArray:
    """Return a series that `quick_denoise` computes on demand, in blocks of a few frames."""
    stack, axes, dtype = engine.stack, engine.stack.frames.axes, engine.planner.dtype
    assert stack.series is not None
    sides = {p: even_size((axes[p].size,), [_LONGEST_SIDE])[0] for p in axes.plane}
    frames = _frames_to_use(math.prod(sides.values()))
    sides[stack.series] = even_size((axes[stack.series].size,), [frames])[0]
    block = [a.size if a.role == "colour" else sides.get(p, 1) for p, a in enumerate(axes)]
    grid = Grid.of(axes.shape, block)
    settings = engine.planner.options.settings()

    def look(key: Region) -> Excerpt:
        return Excerpt.holding(axes.shape, key, quick_denoise(stack, key, settings).astype(dtype))

    return BlockArray(
        Schedule(grid, grid, 0, False, engine.schedule.workers), dtype, lambda _: look
    )
