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

_PIXELS, _FEWEST_FRAMES, _LONGEST_SIDE = 2**20, 5, 1024
# A window of a series with more values than this takes more than some seconds.
QUICK_VALUES = 2**24


def rough(stack: Stack, key: Region, settings: Mapping[str, Any]) -> Array:
    """By a fast method, in the plane, and with a few frames of a series."""
    names = ("sigma", "strength", "remove", "keep")
    own = {name: settings[name] for name in names if name in settings}
    around, method = list(key), "dct"
    if (axis := stack.series) is not None:
        size, given = stack.axes[axis].size, key[axis].stop - key[axis].start
        count = min(max(_frames(math.prod(s.stop - s.start for s in key) // given), given), size)
        start = min(max(key[axis].start - (count - given) // 2, 0), size - count)
        around[axis], method = slice(start, start + count), "orthonormal"
    sigma, channels = own.pop("sigma", None), stack.axes.channel_axis
    if isinstance(sigma, list) and channels is not None and len(sigma) > 1:
        own["sigma"] = sigma[key[channels].start]
    elif isinstance(sigma, list | int | float):  # a map's level is measured again
        own["sigma"] = sigma
    plane = [place for place in stack.frames.axes.plane if key[place].stop - key[place].start > 1]
    own |= {"method": method, "motion": None, "series_axis": axis, "rgb": stack.axes.colour}
    own |= {"axes": plane if len(plane) == 2 else None, "magnitude": stack.magnitude}
    small = Stack.of(load(stack.source[tuple(around)]), own)
    image = engine_for(small, Options.of(small, own)).denoised(keeps=False).compute()
    return image[relative_region(key, tuple(around))]


def _frames(pixels: int) -> int:
    return max(_PIXELS // pixels, _FEWEST_FRAMES)


def rough_series(engine: Engine) -> BlockArray:
    """Its blocks are each a few frames of one plane."""
    stack, axes, dtype = engine.stack, engine.stack.frames.axes, engine.planner.dtype
    assert stack.series is not None
    sides = {p: even_size((axes[p].size,), [_LONGEST_SIDE])[0] for p in axes.plane}
    frames = _frames(math.prod(sides.values()))
    sides[stack.series] = even_size((axes[stack.series].size,), [frames])[0]
    block = [a.size if a.role == "colour" else sides.get(p, 1) for p, a in enumerate(axes)]
    grid, settings = Grid.of(axes.shape, block), engine.planner.options.settings()

    def look(key: Region) -> Excerpt:
        return Excerpt.holding(axes.shape, key, rough(stack, key, settings).astype(dtype))

    return BlockArray(
        Schedule(grid, grid, 0, False, engine.schedule.workers), dtype, lambda _: look
    )
