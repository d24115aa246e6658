"""A quick first look at a part of an image, from that part alone."""

from __future__ import annotations

import math
import uuid
from collections.abc import Mapping
from typing import Any

import numpy as np

from ..core.arrays import load, within
from ..core.cluster import local_threads
from ..core.libraries import da
from ..core.patches import even_size
from ..core.runtime import run_alone
from ..core.types import Array, Region, Shape
from .options import Options
from .planner import Planner
from .recording import Recording
from .stack import Stack
from .tiles import Tiles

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
    planner = Planner(small, Options.of(small, own))
    image = (Tiles if small.series is None else Recording)(small, planner).compute()
    return np.asarray(image)[within(key, tuple(around))]


def _frames(pixels: int) -> int:
    return max(_PIXELS // pixels, _FEWEST_FRAMES)


def rough_series(recording: Recording) -> da.Array:
    """A lazy array whose chunks are each a few frames of one plane."""
    stack, axes = recording.stack, recording.stack.frames.axes
    sides = {p: even_size((axes[p].size,), [_LONGEST_SIDE])[0] for p in axes.plane}
    sides[recording.series] = even_size(
        (axes[recording.series].size,), [_frames(math.prod(sides.values()))]
    )[0]
    chunk = tuple(a.size if a.role == "colour" else sides.get(p, 1) for p, a in enumerate(axes))
    return da.map_blocks(
        _Chunks(recording, chunk),
        chunks=da.core.normalize_chunks(chunk, stack.axes.shape),
        meta=np.empty((0,) * len(chunk), recording.dtype),
        name=f"rough-{uuid.uuid4().hex}",
    )


class _Chunks:
    """Not a dataclass: dask would look inside one, find the source and compute all of it."""

    def __init__(self, recording: Recording, chunk: Shape) -> None:
        self.recording, self.chunk = recording, chunk

    def __call__(self, block_id: Shape) -> Array:
        stack, planner = self.recording.stack, self.recording.planner
        places = zip(block_id, self.chunk, stack.axes.shape, strict=True)
        key = tuple(slice(at * side, min(at * side + side, n)) for at, side, n in places)

        def look(own: Region) -> Array:
            return rough(stack, own, planner.options.settings()).astype(self.recording.dtype)

        return run_alone(look, key, planner, local_threads())
