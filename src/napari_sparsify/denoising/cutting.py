"""Where an array is cut into blocks. The cuts depend on its shape alone, never on the workers."""

import math

import numpy as np

from ..core import scratch
from ..core.arrays import is_lazy
from ..core.block_array import Schedule
from ..core.excerpt import chunk_shape
from ..core.grid import Grid
from ..core.patches import even_size
from ..core.runtime import worker_count
from ..core.types import Shape
from ..motion.motion import apart_axes
from .block import RUN_BYTES
from .stack import Stack

# The largest block of a plane, of a volume, and of a series's volume. Larger ones spend less on
# their halos, and smaller ones come sooner and keep more workers busy.
LARGEST_PLANE = (768, 768)
LARGEST_VOLUME = (40, 256, 256)
LARGEST_VOLUME_IN_SERIES = (32, 192, 192)
# More frames teach more, but take longer to give the first, and more temporary space.
MOST_FRAMES = 2048
_FEWEST_FRAMES = 32
_MOST_VALUES_IN_WINDOW = 2**31
# Frames that are shown or stored as one chunk. Windows start at multiples of this.
FRAMES_IN_CHUNK = 8
# Blocks start on this grid, so that strides and coarse scales fall as in the whole image, unless
# that is filtered on a coarser grid.
ALIGNMENT = (2, 8, 8)
# Slices that lie in one chunk of the input are read together, up to so many values.
VALUES_IN_BATCH = 2**23
# What a value takes while an image is filtered, and while a series is. A series's runs take more,
# but only a few of them are worked on at once.
IMAGE_BYTES = 200
_SERIES_BYTES = 16
_MOST_FOR_RUNS = 4e8


def schedule_of(stack: Stack) -> Schedule:
    """Blocks of one slice each, and the batches in which they are read.

    A batch of a series is a *window*: some whole frames, with all their channels.
    """
    axes, frame = stack.axes, stack.frames.axes
    if len(frame.spanned) == 2:
        largest: Shape = LARGEST_PLANE
    else:
        largest = LARGEST_VOLUME if stack.series is None else LARGEST_VOLUME_IN_SERIES
    block = [axis.size if axis.role == "colour" else 1 for axis in axes]
    sides = even_size(frame.spanned_shape, largest)
    if len(sides) == 2:
        sides = tuple(map(_in_even_count, frame.spanned_shape, sides))
    for axis, side, step in zip(frame.spanned, sides, ALIGNMENT[-len(sides) :], strict=True):
        block[axis] = min(math.ceil(side / step) * step, axes[axis].size)
    if stack.series is None:
        batch, chunk = list(block), chunk_shape(stack.source) or block
        for axis in reversed(axes.batch_axes):
            batch[axis] = max(min(chunk[axis], VALUES_IN_BATCH // math.prod(batch)), 1)
    else:
        batch = [1 if place in apart_axes(axes) else n for place, n in enumerate(axes.shape)]
        block[stack.series] = batch[stack.series] = _window_length(stack)
    values = math.prod(block) * (1 + stack.is_complex)
    in_series = _SERIES_BYTES * values + min(RUN_BYTES * values, _MOST_FOR_RUNS)
    return Schedule(
        Grid.of(axes.shape, block),
        Grid.of(axes.shape, batch),
        IMAGE_BYTES * values if stack.series is None else in_series,
        costly=stack.series is not None,
        workers=worker_count(),
    )


def temporary_bytes(stack: Stack, schedule: Schedule) -> int:
    """What one block of a series keeps in temporary files at least, with its window's input."""
    if stack.series is None:
        return 0
    window, block = (math.prod(grid.block_shape) for grid in (schedule.batches, schedule.blocks))
    read = window * np.dtype(stack.source.dtype).itemsize * is_lazy(stack.source)
    # At rest, the values and their deviations; and the result.
    block *= 1 + stack.is_complex
    sizes = (read, 4 * block, 2 * block, 4 * block)
    return sum(size for size in sizes if size > scratch.MOST_IN_MEMORY)


def _in_even_count(size: int, side: int) -> int:
    """Cores come in even numbers, and an odd block would leave the others idle at the end."""
    count = math.ceil(size / side)
    return side if count == 1 else math.ceil(size / (count + count % 2))


def _window_length(stack: Stack) -> int:
    frames, *frame = stack.axes.spanned_shape
    values = math.prod(frame) * stack.channels * stack.components
    most = int(np.clip(_MOST_VALUES_IN_WINDOW // values, _FEWEST_FRAMES, MOST_FRAMES))
    (length,) = even_size((frames,), [most])
    return min(math.ceil(length / FRAMES_IN_CHUNK) * FRAMES_IN_CHUNK, frames)
