"""A result's maps and its registered movie, as functions of the same blocks that made it."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from ..core.arrays import along_axis, is_lazy, region_shape, relative_region
from ..core.block_array import BlockArray, excerpt_of
from ..core.excerpt import Excerpt
from ..core.executor import offloaded
from ..core.grid import Grid, corner
from ..core.runtime import portion
from ..core.slices import read_slice, whole
from ..core.types import Array, Region, Shape, Source
from ..motion.motion import REGISTERING_BYTES, apart_axes, registered_block, whole_frames
from ..series.registered import runs_of
from . import error_maps
from .block import Block
from .engine import Engine
from .error_maps import DenoisedRun, Measure
from .filtering import filter_for
from .stack import components

# The sides of the part that stands for a result, by the axes of a frame; and in a series.
_SAMPLE = {2: (64, 512), 3: (4, 32, 128)}
_SAMPLE_OF_SERIES = {2: (16, 96), 3: (2, 8, 48)}
# What a value takes while it is mapped.
_BYTES = 100


def map_of(engine: Engine, image: Source, measure: Measure) -> BlockArray:
    """A `measure` of the denoised `image`, which is an array, a saved result or a `BlockArray`."""
    schedule, inputs, series = engine.schedule, engine.inputs, engine.stack.series
    # Other maps look at a few frames at a time, so that any frame of them comes quickly.
    by_runs = series is not None and measure is not error_maps.uncertainty
    in_space: dict[Shape, Array | None] = {}
    if by_runs:
        blocks, batches = (_in_runs(engine, grid) for grid in (schedule.blocks, schedule.batches))
        each = _BYTES * math.prod(blocks.block_shape)
        schedule = replace(schedule, blocks=blocks, batches=batches, bytes_each=each, costly=False)

    def runs_in(region: Region) -> Callable[[Region], Block]:
        # The phase of a complex frame is found from all of it.
        needed = schedule.batches.around(region) if engine.stack.is_complex else region
        excerpts = inputs.excerpts(inputs.padded(needed))
        return lambda key: Block(*excerpts, key, inputs.padded(key))

    def with_its_window(block: Block) -> Block:
        """A few frames would map the noise over the frame less well than their window does."""
        if not by_runs:
            return block
        window = engine.schedule.blocks.around(block.key)
        if corner(window) not in in_space:
            outer = along_axis(block.outer, series or 0, inputs.needed_for(window)[series or 0])
            in_space[corner(window)] = Block(engine.stack, engine.planner, window, outer).in_space
        return replace(block, known_in_space=in_space[corner(window)])

    def prepare(region: Region) -> Callable[[Region], Excerpt]:
        block_at = runs_in(region) if by_runs else engine.blocks_in(region)
        outer, known = block_at(region).outer, None
        # An image's block is sooner denoised again with its halo than all its neighbours are.
        if not isinstance(image, BlockArray) or series is not None or outer == region:
            with portion(0):
                known = excerpt_of(image, outer, series or 0)
        compute = offloaded(partial(map_block, measure, known))
        return lambda key: compute(with_its_window(block_at(key)))

    is_derived = isinstance(image, BlockArray) and series is not None
    base = (image, inputs.padded if by_runs else inputs.needed_for) if is_derived else None
    return BlockArray(schedule, _map_type(engine.planner.dtype), prepare, base=base)


def _in_runs(engine: Engine, grid: Grid) -> Grid:
    """With each window cut into the runs in which it is filtered."""
    series, sides = engine.stack.axes.spanned[0], engine.schedule.blocks.block_shape
    frame = (engine.stack.components, *(sides[axis] for axis in engine.stack.axes.spanned[1:]))
    starts = [
        start + run.start
        for start, stop in itertools.pairwise(grid.edges[series])
        for run in runs_of(stop - start, frame)
    ]
    return grid.with_edges(series, [*starts, grid.shape[series]])


def _map_type(dtype: np.dtype[Any]) -> np.dtype[Any]:
    return np.finfo(dtype).dtype


def map_block(measure: Measure, known: Source | None, block: Block) -> Excerpt:
    """A `measure` at the block's `key`. Unless the result is `known`, that is computed here."""
    stack, plan, dtype = block.stack, block.plan, _map_type(block.planner.dtype)

    def unfiltered(run: slice, values: Array) -> DenoisedRun:
        return DenoisedRun(block, run, values, values)

    def nudged(run: slice) -> Array:
        return error_maps.nudged(unfiltered(run, block.read(run)))

    first = again = None
    if known is None and measure is not error_maps.noise_level:
        with portion(0.4):
            first = filter_for(block, plan, block.read)
    if measure is error_maps.uncertainty:
        with portion(0.4):
            again = filter_for(block, error_maps.allowing_for_nudge(plan), nudged)

    def mapped(run: slice) -> Array:
        region = block.region_of(run)
        raw = read_slice(stack.source, stack.axes, block.index, region)
        phase = stack.phase_at(block.index, region, raw)
        done = unfiltered(run, values := components(raw, phase))
        if again is not None:
            done = replace(done, again=again(run, error_maps.nudged(done)))
        if known is not None:
            denoised = components(read_slice(known, stack.axes, block.index, region), phase)
        else:
            denoised = values if first is None else first(run, values.copy())
        found = error_maps.measured(measure, replace(done, denoised=denoised))
        return stack.as_map(block.key_of(run), found, dtype)

    return block.filled(mapped, dtype)


def sample_of(engine: Engine, image: Source, measure: Measure) -> Array:
    """A `measure` in a band across the middle of one slice of each channel, and of one window."""
    axes, series = engine.stack.frames.axes, engine.stack.series
    sides = (_SAMPLE if series is None else _SAMPLE_OF_SERIES)[len(axes.spanned)]
    sizes = dict(zip(axes.spanned, sides, strict=True))
    # What a narrow image leaves of the band's length goes into its height.
    sizes[axes.spanned[-2]] = sides[-2] * sides[-1] // min(sides[-1], axes.spanned_shape[-1])
    key = list(whole(axes.shape))
    for place, axis in enumerate(axes):
        if axis.role not in ("channel", "colour"):
            side = min(sizes.get(place, 1), axis.size)
            key[place] = slice((axis.size - side) // 2, (axis.size + side) // 2)
    if series is not None:
        key[series] = engine.schedule.batches.around(tuple(key))[series]
    # A series learns other atoms from the band alone, so both of its runs must be of the band.
    known = image if series is None and not is_lazy(image) else None
    return engine.part(tuple(key), partial(map_block, measure, known))


def in_plane(engine: Engine, image: Source, measure: Measure, key: Region) -> Array:
    """A `measure` at a `key` in one slice, with no look at anything around it."""
    block = Block(engine.stack, engine.planner, key, key)
    return map_block(measure, excerpt_of(image, key), block)[key]


def classes(engine: Engine, image: Source) -> BlockArray:
    """The union's class at each pixel of a series, from 1; and 0 in a frame that has no union."""
    axes, schedule = engine.stack.axes, engine.schedule
    series, *space = axes.spanned

    def block_at(key: Region) -> Excerpt:
        first = engine.inputs.needed_for(key)[series].start
        frames = np.arange(key[series].start, key[series].stop) - first
        box = tuple(key[axis] for axis in space)
        labels = sum(scene.classes(frames, box) for scene in engine.learned_in(key, image))
        found = np.empty(region_shape(key), np.uint8)
        found.transpose(*axes.batch_axes, *[len(axes) - 1] * axes.colour, *axes.spanned)[...] = (
            labels
        )
        return Excerpt.holding(axes.shape, key, found, series)

    return BlockArray(schedule, np.dtype(np.uint8), lambda _: block_at)


def registered(engine: Engine, image: Source) -> BlockArray:
    """The denoised `image` with its motion taken out, in blocks of a few whole frames."""
    axes, series = engine.stack.axes, engine.stack.axes.spanned[0]
    size, slices = whole_frames(axes), (None,) * len(apart_axes(axes))
    schedule = replace(
        engine.schedule,
        blocks=Grid.of(axes.shape, size),
        bytes_each=REGISTERING_BYTES * math.prod(size),
    )

    def prepare(region: Region) -> Callable[[Region], Excerpt]:
        window, at_rest = schedule.batches.around(region), offloaded(registered_block)
        with portion(0.9):
            known = excerpt_of(image, region, series)
        placements = engine.motion.placements(window)

        def block_at(key: Region) -> Excerpt:
            moved = at_rest(
                known[key], axes, placements[relative_region(key, window)[series]][slices]
            )
            return Excerpt.holding(axes.shape, key, moved.reshape(region_shape(key)), series)

        return block_at

    return BlockArray(schedule, engine.planner.dtype, prepare, keeps=False)
