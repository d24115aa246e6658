"""A result's maps and its registered movie, as functions of the same blocks that made it.

A `Measure` is one of the functions in `error_maps`. A *window* is the frames of a series that are
filtered together, and a *run* is the few of them that are in memory at once.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from ..core.algebra import root_mean_square
from ..core.arrays import along_axis, is_lazy, region_shape, relative_region
from ..core.block_array import BlockArray, excerpt_of
from ..core.excerpt import Excerpt
from ..core.executor import offloaded
from ..core.grid import Grid, corner
from ..core.runtime import portion
from ..core.slices import read_slice, whole
from ..core.types import Array, Region, Shape, Source
from ..motion.motion import (
    REGISTERING_BYTES,
    frame_chunk_shape,
    registered_block,
    separately_moving_axes,
)
from ..series.registered import runs_of
from . import error_maps
from .block import Block
from .engine import Engine
from .error_maps import DenoisedRun, Measure
from .filtering import filter_for
from .stack import components

# In pixels: the band from which a result's gain is estimated, by the number of a frame's axes.
_SAMPLE = {2: (64, 512), 3: (4, 32, 128)}
_SAMPLE_OF_SERIES = {2: (16, 96), 3: (2, 8, 48)}
# The working memory for each value while it is mapped.
_MAPPING_BYTES = 100


def map_of(engine: Engine, image: Source, measure: Measure) -> BlockArray:
    """Return a `measure` of the denoised `image`, as a real array that is computed on demand.

    `image` is an array, a saved result or a `BlockArray`. The map has its shape and units.
    """
    schedule, inputs, series = engine.schedule, engine.inputs, engine.stack.series
    # The uncertainty needs a whole window to be denoised again. A series's other maps are made a
    # few frames at a time, so that any frame of them comes quickly.
    by_runs = series is not None and measure is not error_maps.uncertainty
    spatial_level: dict[Shape, Array | None] = {}
    if by_runs:
        blocks, batches = (_in_runs(engine, grid) for grid in (schedule.blocks, schedule.batches))
        bytes_each = _MAPPING_BYTES * math.prod(blocks.block_shape)
        schedule = replace(
            schedule, blocks=blocks, batches=batches, bytes_each=bytes_each, costly=False
        )

    def runs_in(region: Region) -> Callable[[Region], Block]:
        """Do as `Engine.blocks_in` does, but read only the frames of `region`, with no motion."""
        # The phase of a complex frame is found from all of it.
        needed = schedule.batches.around(region) if engine.stack.is_complex else region
        excerpts = inputs.excerpts(inputs.padded(needed))
        return lambda key: Block(*excerpts, key, inputs.padded(key))

    def with_window_levels(block: Block) -> Block:
        """Give a run its window's `spatial_level`, which a few frames would measure less well."""
        if not by_runs:
            return block
        window = engine.schedule.blocks.around(block.key)
        if corner(window) not in spatial_level:
            outer = along_axis(block.outer, series or 0, inputs.needed_for(window)[series or 0])
            spatial_level[corner(window)] = Block(
                engine.stack, engine.planner, window, outer
            ).spatial_level
        return replace(block, known_spatial_level=spatial_level[corner(window)])

    def prepare(region: Region) -> Callable[[Region], Excerpt]:
        """Read what a `region` of one batch needs, and return a function that maps its blocks."""
        block_at = runs_in(region) if by_runs else engine.blocks_in(region)
        outer = block_at(region).outer
        known = None
        # In a lazy image, it is quicker to denoise a block again with its halo than to denoise all
        # the neighbours that the halo touches.
        if not isinstance(image, BlockArray) or series is not None or outer == region:
            with portion(0):
                known = excerpt_of(image, outer, series or 0)
        compute = offloaded(partial(map_block, measure, known))
        return lambda key: compute(with_window_levels(block_at(key)))

    is_derived = isinstance(image, BlockArray) and series is not None
    base = (image, inputs.padded if by_runs else inputs.needed_for) if is_derived else None
    return BlockArray(schedule, _map_type(engine.planner.dtype), prepare, base=base)


def _in_runs(engine: Engine, grid: Grid) -> Grid:
    """Return the `grid` with each window cut into the runs in which it is filtered."""
    series, sides = engine.stack.axes.spanned[0], engine.schedule.blocks.block_shape
    frame = (engine.stack.components, *(sides[axis] for axis in engine.stack.axes.spanned[1:]))
    starts = [
        start + run.start
        for start, stop in itertools.pairwise(grid.edges[series])
        for run in runs_of(stop - start, frame)
    ]
    return grid.with_edges(series, [*starts, grid.shape[series]])


def _map_type(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """Return the real type with the precision of a real or complex `dtype`."""
    return np.finfo(dtype).dtype


def map_block(measure: Measure, known: Source | None, block: Block) -> Excerpt:
    """Return a `measure` at the block's `key`, as an excerpt of a real array.

    `known` holds the denoised image at the block's `outer`. If it is None, the block is denoised
    here. The uncertainty always denoises it once more, with added noise.
    """
    stack, plan, dtype = block.stack, block.plan, _map_type(block.planner.dtype)

    def unfiltered(run: slice, values: Array) -> DenoisedRun:
        """Return a run whose input `values` stand in for its result, which is not known yet."""
        return DenoisedRun(block, run, values, values)

    def nudged(run: slice) -> Array:
        return error_maps.nudged(unfiltered(run, block.read(run)))

    denoise = denoise_nudged = None
    if known is None and measure is not error_maps.noise_level:
        with portion(0.4):
            denoise = filter_for(block, plan, block.read)
    if measure is error_maps.uncertainty:
        with portion(0.4):
            denoise_nudged = filter_for(block, error_maps.allowing_for_nudge(plan), nudged)

    def mapped(run: slice) -> Array:
        """Return the measure of one run, with the array's own axes."""
        region = block.region_of(run)
        raw = read_slice(stack.source, stack.axes, block.index, region)
        phase = stack.phase_at(block.index, region, raw)
        done = unfiltered(run, values := components(raw, phase))
        if denoise_nudged is not None:
            done = replace(done, again=denoise_nudged(run, error_maps.nudged(done)))
        if known is not None:
            denoised = components(read_slice(known, stack.axes, block.index, region), phase)
        else:
            denoised = values if denoise is None else denoise(run, values.copy())
        parts = error_maps.apply_measure(measure, replace(done, denoised=denoised))
        return stack.as_map(block.key_of(run), parts, dtype)

    return block.filled(mapped, dtype)


def estimated_gain(engine: Engine, image: Source) -> float:
    """Return by how many dB the RMS error has fallen in a central band of the denoised `image`.

    Both errors are estimated with no reference, which denoises the band once or twice. It is
    positive for an improvement, and 0 if either error is 0.
    """
    before, after = (
        root_mean_square(np.nan_to_num(_in_band(engine, image, measure)))
        for measure in (error_maps.noise_level, error_maps.uncertainty)
    )
    return float(20 * np.log10(before / after)) if before and after else 0.0


def _in_band(engine: Engine, image: Source, measure: Measure) -> Array:
    """Return a `measure` in a band across the middle slice of each channel, in one window.

    The band is a small central box, whose sides are in `_SAMPLE` or `_SAMPLE_OF_SERIES`. The array
    has all the image's axes.
    """
    axes, series = engine.stack.frames.axes, engine.stack.series
    sides = (_SAMPLE if series is None else _SAMPLE_OF_SERIES)[len(axes.spanned)]
    sizes = dict(zip(axes.spanned, sides, strict=True))
    # In a narrow image the band is taller, so that it keeps its area.
    sizes[axes.spanned[-2]] = sides[-2] * sides[-1] // min(sides[-1], axes.spanned_shape[-1])
    key = list(whole(axes.shape))
    for place, axis in enumerate(axes):
        if axis.role not in ("channel", "colour"):
            side = min(sizes.get(place, 1), axis.size)
            key[place] = slice((axis.size - side) // 2, (axis.size + side) // 2)
    if series is not None:
        key[series] = engine.schedule.batches.around(tuple(key))[series]
    # A series learns other atoms from the band alone. So the band is denoised both without the
    # nudge and with it, and the whole result is not used.
    known = image if series is None and not is_lazy(image) else None
    return engine.part(tuple(key), partial(map_block, measure, known))


def in_plane(engine: Engine, image: Source, measure: Measure, key: Region) -> Array:
    """Return a `measure` of the denoised `image` at a `key` in one slice, with no halo."""
    block = Block(engine.stack, engine.planner, key, key)
    return map_block(measure, excerpt_of(image, key), block)[key]


def classes(engine: Engine, image: Source) -> BlockArray:
    """Return the union's class at each pixel of a series, as uint8 counted from 1.

    It is 0 in a frame that has no union. `image` is the result, as `Engine.learned_in` takes it.
    """
    axes, schedule = engine.stack.axes, engine.schedule
    series, *space = axes.spanned

    def block_at(key: Region) -> Excerpt:
        first = engine.inputs.needed_for(key)[series].start
        frames = np.arange(key[series].start, key[series].stop) - first
        box = tuple(key[axis] for axis in space)
        labels = sum(scene.classes(frames, box) for scene in engine.learned_in(key, image))
        output = np.empty(region_shape(key), np.uint8)
        colour = (len(axes) - 1,) if axes.colour else ()
        output.transpose(*axes.batch_axes, *colour, *axes.spanned)[...] = labels
        return Excerpt.holding(axes.shape, key, output, series)

    return BlockArray(schedule, np.dtype(np.uint8), lambda _: block_at)


def registered(engine: Engine, image: Source) -> BlockArray:
    """Return the denoised `image` of a series registered, in blocks of a few whole frames.

    The array is computed on demand, and keeps nothing.
    """
    axes, series = engine.stack.axes, engine.stack.axes.spanned[0]
    size = frame_chunk_shape(axes)
    slice_axes = (None,) * len(separately_moving_axes(axes))
    schedule = replace(
        engine.schedule,
        blocks=Grid.of(axes.shape, size),
        bytes_each=REGISTERING_BYTES * math.prod(size),
    )

    def prepare(region: Region) -> Callable[[Region], Excerpt]:
        window = schedule.batches.around(region)
        register = offloaded(registered_block)
        with portion(0.9):
            known = excerpt_of(image, region, series)
        placements = engine.motion.placements(window)

        def block_at(key: Region) -> Excerpt:
            frames = relative_region(key, window)[series]
            moved = register(known[key], axes, placements[frames][slice_axes])
            return Excerpt.holding(axes.shape, key, moved.reshape(region_shape(key)), series)

        return block_at

    return BlockArray(schedule, engine.planner.dtype, prepare, keeps=False)
