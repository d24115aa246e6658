"""Denoising an array tile by tile: at once, lazily, or any part by itself."""

from __future__ import annotations

import itertools
import math
import uuid
from dataclasses import dataclass

import dask.array as da
import numpy as np

from ..core.arrays import output_dtype
from ..core.patches import boxes, even_size
from ..core.runtime import lanes_for, parallel_map, portion, run_alone, steps
from ..core.slices import components_first, slice_key, unpack
from ..core.types import Array, Region, Shape
from .planner import Planner
from .stack import Stack

# Blocks start on this grid, so that strides and coarse scales fall as in the whole image.
_ALIGNMENT = (2, 8, 8)


@dataclass(frozen=True)
class Tiles:
    """Denoises any part of one array. Each part's result depends on nothing but that part."""

    stack: Stack
    planner: Planner

    def with_halo(self, key: Region) -> Region:
        """The part of the input that the result at `key` is made from."""
        axes, grown = self.stack.axes, list(key)
        halos = np.max([plan.prior.halo for plan in self.planner.plans], axis=0).tolist()
        for axis, halo, grid in zip(axes.spanned, halos, _ALIGNMENT[-len(halos) :], strict=True):
            start = max(key[axis].start - halo, 0) // grid * grid
            grown[axis] = slice(start, min(key[axis].stop + halo, axes[axis].size))
        return tuple(grown)

    def denoise(self, key: Region, stack: Stack | None = None) -> Array:
        """The result for ``source[key]``, where `key` has a slice with bounds for every axis.

        `stack` is a cached copy that has read `with_halo` already.
        """
        axes, outer = self.stack.axes, self.with_halo(key)
        spans = [range(key[axis].start, key[axis].stop) for axis in axes.batch_axes]
        output = np.empty([s.stop - s.start for s in key], output_dtype(self.stack.source.dtype))
        # One read serves all the slices, however the source is chunked.
        stack = stack or self.stack.cached()
        stack.source[outer]
        inner = tuple(
            slice(span.start - around.start, span.stop - around.start)
            if axis in axes.spanned
            else slice(None)
            for axis, (span, around) in enumerate(zip(key, outer, strict=True))
        )
        for index in steps(list(itertools.product(*spans))):
            place = [slice(None)] * output.ndim
            for axis, position, span in zip(axes.batch_axes, index, spans, strict=True):
                place[axis] = slice(position - span.start, position - span.start + 1)
            region = tuple(outer[axis] for axis in axes.spanned)
            output[tuple(place)] = self._denoise_slice(stack, index, region)[inner]
        return output

    def _denoise_slice(self, stack: Stack, index: Shape, region: Region) -> Array:
        with portion(0):
            plan = self.planner.plan_for(stack, index)
        raw = stack.source[slice_key(stack.axes, index, region)]
        denoised = plan.apply(stack.split(unpack(stack.axes, raw)), tuple(s.start for s in region))
        if stack.is_complex:
            denoised = denoised[:1] + 1j * denoised[1:]
        # Starting from the input keeps alpha, infinities and what lies under a mask.
        output = np.array(raw, output_dtype(raw.dtype), subok=False)
        np.copyto(components_first(stack.axes, output), denoised, "same_kind", ~np.isnan(denoised))
        return output

    def shape(self, *, small: bool = False) -> Shape:
        """The size of the parts. Small ones come sooner; large ones spend less on their halos."""
        axes = self.stack.axes
        if len(axes.spanned) == 2:
            limit: Shape = (512, 512) if small else (1024, 1024)
        else:
            limit = (32, 256, 256) if small or self.stack.components > 1 else (48, 256, 256)
        sides = dict(zip(axes.spanned, even_size(axes.spanned_shape, limit), strict=True))
        return tuple(a.size if a.role == "colour" else sides.get(n, 1) for n, a in enumerate(axes))

    def compute(self) -> Array:
        source = self.stack.source
        output = np.empty(source.shape, output_dtype(source.dtype))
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
        source, tile = self.stack.source, self.shape(small=True)
        dtype = output_dtype(source.dtype)
        return da.map_blocks(
            _Chunks(self, tile),
            chunks=da.core.normalize_chunks(tile, source.shape),
            dtype=dtype,
            meta=np.empty((0,) * len(tile), dtype),
            name=f"denoise-{uuid.uuid4().hex}",
        )


class _Chunks:
    """Not a dataclass: dask would look inside one, find the source and compute all of it."""

    def __init__(self, tiles: Tiles, tile: Shape) -> None:
        self.tiles, self.tile = tiles, tile

    def __call__(self, block_id: Shape) -> Array:
        key = tuple(
            slice(n * side, min((n + 1) * side, size))
            for n, side, size in zip(block_id, self.tile, self.tiles.stack.axes.shape, strict=True)
        )
        return run_alone(self.tiles.denoise, key)
