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
from ..motion.motion import separately_moving_axes
from .block import RUN_BYTES
from .stack import Stack

# The largest blocks, in pixels. Larger blocks spend less on their halos, and smaller ones come
# sooner and keep more workers busy.
LARGEST_PLANE = (768, 768)
LARGEST_VOLUME = (40, 256, 256)
LARGEST_VOLUME_IN_SERIES = (32, 192, 192)
# The limits on a window of a series. More frames give more to learn from, but the first frame
# takes longer to come, and they need more temporary space.
MOST_FRAMES = 2048
_FEWEST_FRAMES = 32
_MOST_VALUES_IN_WINDOW = 2**31
# This many frames are shown or stored as one chunk. Windows start at multiples of it.
FRAMES_IN_CHUNK = 8
# Blocks start at multiples of these along z, y and x, so that the filters' strides and coarse
# scales fall as they would in the whole image, unless that is filtered on a coarser grid.
ALIGNMENT = (2, 8, 8)
# Slices that lie in one chunk of the input are read together, up to this many values.
VALUES_IN_BATCH = 2**23
# The working memory for each value while an image is filtered, and while a series is.
IMAGE_BYTES = 200
_SERIES_BYTES = 16
# A series's runs take more for each value, but only a few of them are worked on at once.
_MAX_BYTES_FOR_RUNS = 4e8


def schedule_of(stack: Stack) -> Schedule:
    """Cut the input into blocks of one slice each, and into the batches in which they are read.

    A batch of a series is a *window*: consecutive whole frames, with all their channels.

    Blocks hold all colours, and exclude their halos. Slices that move separately, such as stage
    positions, have windows of their own.
    """
    axes, frame = stack.axes, stack.frames.axes
    if len(frame.spanned) == 2:
        largest: Shape = LARGEST_PLANE
    else:
        largest = LARGEST_VOLUME if stack.series is None else LARGEST_VOLUME_IN_SERIES
    block = [axis.size if axis.role == "colour" else 1 for axis in axes]
    sides = even_size(frame.spanned_shape, largest)
    if len(sides) == 2:
        sides = tuple(map(_side_for_even_count, frame.spanned_shape, sides))
    for axis, side, step in zip(frame.spanned, sides, ALIGNMENT[-len(sides) :], strict=True):
        block[axis] = min(math.ceil(side / step) * step, axes[axis].size)
    if stack.series is None:
        batch, chunk = list(block), chunk_shape(stack.source) or block
        for axis in reversed(axes.batch_axes):
            batch[axis] = max(min(chunk[axis], VALUES_IN_BATCH // math.prod(batch)), 1)
    else:
        batch = [
            1 if place in separately_moving_axes(axes) else n for place, n in enumerate(axes.shape)
        ]
        block[stack.series] = batch[stack.series] = _window_length(stack)
    values = math.prod(block) * (1 + stack.is_complex)
    series_bytes = _SERIES_BYTES * values + min(RUN_BYTES * values, _MAX_BYTES_FOR_RUNS)
    return Schedule(
        Grid.of(axes.shape, block),
        Grid.of(axes.shape, batch),
        IMAGE_BYTES * values if stack.series is None else series_bytes,
        costly=stack.series is not None,
        workers=worker_count(),
    )


def temporary_bytes(stack: Stack, schedule: Schedule) -> int:
    """Return the least temporary disk space for one block of a series and its window's input.

    Arrays that are small enough to stay in memory do not count. It is 0 if there is no series.
    """
    if stack.series is None:
        return 0
    window, block = (math.prod(grid.block_shape) for grid in (schedule.batches, schedule.blocks))
    read = window * np.dtype(stack.source.dtype).itemsize * is_lazy(stack.source)
    block *= 1 + stack.is_complex
    # The input, the registered values, their standard deviations in half precision, and the result.
    sizes = (read, 4 * block, 2 * block, 4 * block)
    return sum(size for size in sizes if size > scratch.MOST_IN_MEMORY)


def _side_for_even_count(size: int, side: int) -> int:
    """Return a block length, at most `side`, that cuts `size` pixels into 1 or an even number.

    Cores come in even numbers, and an odd block would leave the others idle at the end.
    """
    count = math.ceil(size / side)
    return side if count == 1 else math.ceil(size / (count + count % 2))


def _window_length(stack: Stack) -> int:
    """Return the number of frames in each window of a series, but for a shorter last one."""
    frames, *frame = stack.axes.spanned_shape
    values = math.prod(frame) * stack.channels * stack.components
    most = int(np.clip(_MOST_VALUES_IN_WINDOW // values, _FEWEST_FRAMES, MOST_FRAMES))
    (length,) = even_size((frames,), [most])
    return min(math.ceil(length / FRAMES_IN_CHUNK) * FRAMES_IN_CHUNK, frames)
