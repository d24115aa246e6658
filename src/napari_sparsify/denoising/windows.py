"""Cutting a long series into windows of frames, each of which fades into the next."""

from __future__ import annotations

import itertools
import math
import operator
from collections.abc import Sequence

import numpy as np

from ..core.libraries import da, dask
from ..core.types import Array

# Windows start on this grid, and overlap by twice as much.
GRID = 8
FADE = 2 * GRID


def windows_of(frames: int, longest: int) -> list[slice]:
    count = 1 if frames <= longest else math.ceil((frames - FADE) / (longest - FADE - GRID))
    starts = [round(n * (frames - FADE) / count / GRID) * GRID for n in range(count)]
    return list(map(slice, starts, [*(start + FADE for start in starts[1:]), frames]))


def crossfade(earlier: Array, later: Array, axis: int) -> Array:
    """Frames that two windows share."""
    ramp = np.sin(np.pi / 2 * (np.arange(FADE) + 0.5) / FADE) ** 2
    ramp = ramp.astype(np.float32).reshape(-1, *[1] * (later.ndim - axis - 1))
    with np.errstate(invalid="ignore"):  # infinities stay as they are
        return np.where(earlier == later, later, earlier + ramp * (later - earlier))


def _fade_in(earlier: Array, later: Array, axis: int) -> Array:
    return crossfade(earlier.take(range(-FADE, 0), axis), later.take(range(FADE), axis), axis)


def chunk_edges(windows: Sequence[slice]) -> list[int]:
    """Between these, frames come from the same one or two windows."""
    return sorted({edge for window in windows for edge in (window.start, window.stop)})


def faded(windowed: da.Array, windows: Sequence[slice], axis: int) -> da.Array:
    """The series, from an array with a chunk for each window. Each is computed once."""
    if len(windows) == 1:
        return windowed
    name = f"fade-{windowed.name}"
    tasks: dict[tuple[object, ...], object] = {}
    for index in np.ndindex(windowed.numblocks):
        number = index[axis]

        def key(array: str, place: int, index: tuple[int, ...] = index) -> tuple[object, ...]:
            return (array, *index[:axis], place, *index[axis + 1 :])

        own = key(windowed.name, number)
        alone = slice(FADE * (number > 0), -FADE if number + 1 < len(windows) else None)
        tasks[key(name, 2 * number)] = (operator.getitem, own, (*[slice(None)] * axis, alone))
        if number:
            tasks[key(name, 2 * number - 1)] = (_fade_in, key(windowed.name, number - 1), own, axis)
    chunks = list(windowed.chunks)
    chunks[axis] = tuple(b - a for a, b in itertools.pairwise(chunk_edges(windows)))
    graph = dask.highlevelgraph.HighLevelGraph.from_collections(name, tasks, [windowed])
    return da.Array(graph, name, tuple(chunks), meta=windowed)
