"""The one path from an array to its result: read a block with its halo, and compute it."""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from ..core import scratch
from ..core.arrays import along_axis
from ..core.block_array import BlockArray, Schedule
from ..core.excerpt import Excerpt
from ..core.executor import offloaded, warm_up
from ..core.grid import Grid, corner
from ..core.runtime import portion, steps
from ..core.slices import slice_key
from ..core.types import Array, Region, Shape
from ..series.atoms import Traces
from .block import Block
from .cutting import FRAMES_IN_CHUNK, schedule_of
from .filtering import denoise_block
from .inputs import Inputs
from .options import Options
from .planner import Planner
from .stack import Stack
from .window_motion import WindowMotion


def engine_for(stack: Stack, options: Options, *, starts_workers: bool = True) -> Engine:
    """Measure the noise and learn. For large work, the worker processes start meanwhile."""
    schedule = schedule_of(stack)
    if starts_workers:
        warm_up(__name__, schedule.total_bytes)
    return Engine(stack, Planner(stack, options), schedule)


class Engine:
    """The source of `Block`s, of which the result, its maps and its ROI sums are all functions."""

    def __init__(self, stack: Stack, planner: Planner, schedule: Schedule) -> None:
        self.stack, self.planner, self.schedule = stack, planner, schedule
        self.inputs = Inputs(stack, planner, schedule)
        self.motion = WindowMotion(self.inputs)
        self._traces: dict[Shape, list[Traces]] = {}
        # A window's blocks may be asked for one by one, and should not each read it again.
        self._last_windows: deque[Excerpt] = deque(maxlen=2)

    def __reduce__(self) -> tuple[Any, ...]:
        known = {"inputs": self.inputs, "motion": self.motion}
        return type(self), (self.stack, self.planner, self.schedule), known

    @property
    def chunks(self) -> Grid:
        """What is shown or stored as one: a block, or a few frames of a series's block."""
        blocks, series = self.schedule.blocks, self.stack.series
        if series is None:
            return blocks
        frames = blocks.shape[series]
        return blocks.with_edges(series, [*range(0, frames, FRAMES_IN_CHUNK), frames])

    def blocks_in(self, region: Region) -> Callable[[Region], Block]:
        """Read a region of one batch. The function gives the `Block` for any key inside it."""
        inputs, series = self.inputs, self.stack.series
        stack, planner = inputs.excerpts(needed := inputs.needed_for(region))
        if series is None:
            return lambda key: Block(stack, planner, key, inputs.padded(key))
        if stack.source not in self._last_windows:
            self._last_windows.append(stack.source)
        fields = self.motion.fields(self.schedule.batches.around(region))

        def block_at(key: Region) -> Block:
            outer = inputs.padded(along_axis(key, series, needed[series]), fields)
            return Block(stack, planner, key, outer, fields)

        return block_at

    def release_input(self) -> None:
        """Free the working copies of the last windows."""
        self._last_windows.clear()

    def denoised(self, *, keeps: bool = True) -> BlockArray:
        """The result. If it `keeps` its blocks, the traces of a series's atoms are kept too."""
        return BlockArray(self.schedule, self.planner.dtype, partial(self._prepare, keeps), keeps)

    def _prepare(self, keeps: bool, region: Region) -> Callable[[Region], Excerpt]:
        block_at, denoise = self.blocks_in(region), offloaded(denoise_block)
        size = math.prod(self.stack.axes.shape) * self.planner.dtype.itemsize

        def denoised(key: Region) -> Excerpt:
            # A series has been through other stages since it was announced.
            with portion(1, None if self.stack.series is None else "Denoising"):
                image, scenes = denoise(block_at(key))
            if keeps and scenes:
                self._traces[corner(key)] = scenes
                for scene in scenes if size > scratch.MOST_IN_MEMORY else ():
                    scene.rows.to_disk()
            return image

        return denoised

    def part(self, key: Region, compute: Callable[[Block], Excerpt]) -> Array:
        """A function of a block at any small `key` of one window, off the grid. Nothing is kept."""
        axes, block_at = self.stack.axes, self.blocks_in(key)
        region = tuple(key[axis] for axis in axes.spanned)
        keys = [slice_key(axes, index, region) for index in self.inputs.slices_in(key)]
        return Excerpt.joined([compute(block_at(one)) for one in steps(keys)])[key]

    def atoms_at(self, point: Region) -> tuple[range, Array]:
        """The frames of the window at a point of a series, and the atoms around it over those."""
        series, *space = self.stack.axes.spanned
        key = self.schedule.blocks.around(point)
        if (scenes := self._traces.get(corner(key))) is None:
            # The atoms are local, so the point's own surroundings give them again.
            around = key
            for axis in space:
                around = along_axis(around, axis, point[axis])
            scenes = denoise_block(self.blocks_in(key)(self.inputs.padded(around)))[1]
        first, frames = self.inputs.needed_for(key)[series].start, key[series]
        frame = point[series].start - first
        nearest = min(scenes, key=lambda scene: np.abs(scene.frames - frame).min())
        pixel = tuple(point[axis].start for axis in space)
        atoms = nearest.around(pixel, slice(frames.start - first, frames.stop - first))
        return range(frames.start, frames.stop), atoms
