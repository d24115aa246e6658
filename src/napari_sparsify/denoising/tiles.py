"""Denoising images and volumes tile by tile: at once, lazily, or any part by itself."""

from __future__ import annotations

import itertools
import math
import uuid
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from ..core.arrays import within
from ..core.libraries import da
from ..core.patches import boxes, even_size
from ..core.runtime import lanes_for, parallel_map, run_alone, steps
from ..core.slices import slice_key, unpack
from ..core.types import Array, Region, Shape
from .plan import BlockPlan
from .planner import Planner
from .stack import Stack, components

# Blocks start on this grid, so that strides and coarse scales fall as in the whole image, unless
# that is filtered on a coarser grid.
_ALIGNMENT = (2, 8, 8)


@dataclass(frozen=True)
class Tiles:
    """Denoises any part of one array. Each part's result depends on nothing but that part."""

    stack: Stack
    planner: Planner

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.planner.dtype

    @cached_property
    def _halos(self) -> list[int]:
        return list(np.max([plan.halo for plan in self.planner.plans], axis=0).tolist())

    def padded(self, key: Region) -> Region:
        """The input that the result at `key` is made from."""
        axes, grown, halos = self.stack.axes, list(key), self._halos
        for axis, halo, grid in zip(axes.spanned, halos, _ALIGNMENT[-len(halos) :], strict=True):
            start = max(key[axis].start - halo, 0) // grid * grid
            grown[axis] = slice(start, min(key[axis].stop + halo, axes[axis].size))
        return tuple(grown)

    def denoise(self, key: Region, stack: Stack | None = None) -> Array:
        """The result for ``source[key]``, where `key` has a slice with bounds for every axis.

        `stack` may be a cached copy that holds the `padded` key.
        """
        axes, outer = self.stack.axes, self.padded(key)
        spans = [range(key[axis].start, key[axis].stop) for axis in axes.batch_axes]
        output = np.empty([s.stop - s.start for s in key], self.dtype)
        # One read serves all the slices, however the source is chunked.
        stack = stack or self.stack.cached()
        stack.source[outer]
        inner = within(key, outer)
        for index in steps(list(itertools.product(*spans))):
            place = [slice(None)] * output.ndim
            for axis, position, span in zip(axes.batch_axes, index, spans, strict=True):
                place[axis] = slice(position - span.start, position - span.start + 1)
            region = tuple(outer[axis] for axis in axes.spanned)
            output[tuple(place)] = self._filter_slice(stack, index, region)[inner]
        return output

    def _plan_for(self, stack: Stack, index: Shape, region: Region) -> BlockPlan:
        plan, given = self.planner.plan_for(stack, index), self.planner.options.sigma_map
        assert isinstance(plan, BlockPlan)
        return plan if given is None else plan.with_map(stack.deviations(given, index, region))

    def _filter_slice(self, stack: Stack, index: Shape, region: Region) -> Array:
        plan = self._plan_for(stack, index, region)
        raw = stack.source[slice_key(stack.axes, index, region)]
        values, origin = unpack(stack.axes, raw), tuple(span.start for span in region)
        parts = components(values, phase := stack.phase_at(index, region, values))
        if phase is None:
            denoised = plan.apply(parts, origin)
        else:
            removed = parts - plan.apply(parts.copy(), origin)
            denoised = values - (removed[:1] + 1j * removed[1:]) * phase
        return stack.written_over(raw, denoised, self.dtype)

    def shape(self, *, small: bool = False) -> Shape:
        """The size of the parts. Small ones come sooner; large ones spend less on their halos."""
        axes = self.stack.axes
        if len(axes.spanned) == 2:
            size = even_size(axes.spanned_shape, (512, 512) if small else (1024, 1024))
        else:
            depth = 32 if small or self.stack.components > 1 else 48
            size = even_size(axes.spanned_shape, (depth, 256, 256))
        sides = dict(zip(axes.spanned, size, strict=True))
        return tuple(a.size if a.role == "colour" else sides.get(n, 1) for n, a in enumerate(axes))

    def compute(self) -> Array:
        source = self.stack.source
        output = np.empty(source.shape, self.dtype)
        tile = self.shape()

        def fill(key: Region) -> None:
            output[key] = self.denoise(key)

        keys = list(boxes(source.shape, tile))
        for _ in parallel_map(fill, keys, at_once=lanes_for(len(keys), math.prod(tile))):
            pass
        if isinstance(source, np.ma.MaskedArray):
            return np.ma.MaskedArray(output, np.ma.getmaskarray(source).copy())
        return output

    def lazy(self) -> da.Array:
        source = self.stack.source
        tile, dtype = self.shape(small=True), self.dtype
        spans = [
            [box[0] for box in boxes((n,), (side,))]
            for n, side in zip(source.shape, tile, strict=True)
        ]
        return da.map_blocks(
            _Chunks(self, spans),
            chunks=tuple(tuple(span.stop - span.start for span in own) for own in spans),
            dtype=dtype,
            meta=np.empty((0,) * len(tile), dtype),
            name=f"denoise-{uuid.uuid4().hex}",
        )


class _Chunks:
    """Not a dataclass: dask would look inside one, find the source and compute all of it."""

    def __init__(self, tiles: Tiles, spans: list[list[slice]]) -> None:
        self.tiles, self.spans = tiles, spans

    def __call__(self, block_id: Shape) -> Array:
        key = tuple(own[n] for own, n in zip(self.spans, block_id, strict=True))
        return run_alone(self.tiles.denoise, key, self.tiles.planner)
