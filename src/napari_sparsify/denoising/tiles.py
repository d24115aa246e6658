"""Denoising an array tile by tile: at once, lazily, or any part by itself."""

from __future__ import annotations

import itertools
import math
import uuid
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from ..core.arrays import within
from ..core.libraries import da
from ..core.patches import boxes, even_size
from ..core.runtime import lanes_for, parallel_map, portion, run_alone, steps
from ..core.slices import components_first, read_slice, slice_key, unpack
from ..core.types import Array, Region, Shape
from .plan import Plan
from .planner import Planner
from .series_plan import SeriesPlan
from .stack import Stack
from .windows import FADE, chunk_edges, crossfade, faded, windows_of

# Blocks start on this grid, so that strides and coarse scales fall as in the whole image, unless
# that is filtered on a coarser grid.
_ALIGNMENT = (2, 8, 8)
# In a window of a series, by the axes of a frame. More frames teach more, and leave smaller tiles.
_MOST_FRAMES = {2: 256, 3: 72}
# Wide halos shorten the windows, down to this.
_FEWEST_FRAMES = 64
# In one block of a series. Each takes about 100 bytes while it is filtered.
_MOST_VALUES = 6 * 2**20
_LONGEST_SIDE = 1024


@dataclass(frozen=True)
class Tiles:
    """Denoises any part of one array. Each part's result depends on nothing but that part."""

    stack: Stack
    planner: Planner

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.planner.dtype

    @cached_property
    def windows(self) -> list[slice]:
        """The runs of a series's frames that are filtered together."""
        frames, *space = self.stack.axes.spanned_shape
        smallest = math.prod(min(3 * h, n) for h, n in zip(self._halos, space, strict=True))
        room = max(_MOST_VALUES // (self.stack.components * smallest), _FEWEST_FRAMES)
        return windows_of(frames, min(room, _MOST_FRAMES[len(space)]))

    def _windows_at(self, span: slice) -> list[slice]:
        return [w for w in self.windows if w.start < span.stop and span.start < w.stop]

    def _along_series(self, key: Region, span: slice) -> Region:
        return tuple(span if axis == self.stack.series else own for axis, own in enumerate(key))

    @cached_property
    def _halos(self) -> list[int]:
        """Along each axis of a frame."""
        halos = np.max([plan.halo for plan in self.planner.plans], axis=0).tolist()
        return list(halos[self.stack.series is not None :])

    def _padded(self, key: Region) -> Region:
        axes, grown, halos = self.stack.frames.axes, list(key), self._halos
        for axis, halo, grid in zip(axes.spanned, halos, _ALIGNMENT[-len(halos) :], strict=True):
            start = max(key[axis].start - halo, 0) // grid * grid
            grown[axis] = slice(start, min(key[axis].stop + halo, axes[axis].size))
        return tuple(grown)

    def at_no_cost(self, key: Region) -> Region:
        """`key` with all the frames that are computed along with its own."""
        if self.stack.series is None:
            return key
        span, edges = key[self.stack.series], chunk_edges(self.windows)
        start, stop = (
            max(e for e in edges if e <= span.start),
            min(e for e in edges if e >= span.stop),
        )
        return self._along_series(key, slice(start, stop))

    def denoise(self, key: Region, out: Array | None = None) -> Array:
        """The result for ``source[key]``, where `key` has a slice with bounds for every axis."""
        if out is None:
            out = np.empty([s.stop - s.start for s in key], self.dtype)
        for part, values in self.in_runs(key, lambda _: None):
            out[within(part, key)] = values
        return out

    def reads(self, key: Region) -> list[Region]:
        """The input that the result at `key` is made from: of a series, window by window."""
        if self.stack.series is None:
            return [self._padded(key)]
        windows = self._windows_at(key[self.stack.series])
        return [self._padded(self._along_series(key, window)) for window in windows]

    def in_runs(
        self, key: Region, fetch: Callable[[Region], Stack | None]
    ) -> Iterator[tuple[Region, Array]]:
        """The result in parts, each with its place: of a series, one for each window.

        `fetch` is given each of the `reads`, and may return a cached copy that holds it.
        """
        if (axis := self.stack.series) is None:
            yield key, self.filtered(key, fetch(self._padded(key)))
            return
        span, before, tail = key[axis], (slice(None),) * axis, None
        for window in steps(self._windows_at(span)):
            block = self._along_series(key, window)
            own = self.filtered(block, fetch(self._padded(block)))
            if tail is not None:
                own[*before, :FADE] = crossfade(tail, own[*before, :FADE], axis)
            tail = own[*before, -FADE:].copy()
            start = max(window.start, span.start)
            stop = min(window.stop - FADE * (window != self.windows[-1]), span.stop)
            if start < stop:
                frames = slice(start - window.start, stop - window.start)
                yield self._along_series(key, slice(start, stop)), own[*before, frames]

    def filtered(self, key: Region, stack: Stack | None = None) -> Array:
        """One block by itself. Along a series, `key` is one of the windows."""
        axes, outer = self.stack.axes, self._padded(key)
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

    def _plan_for(self, stack: Stack, index: Shape, region: Region) -> Plan:
        if index not in self.planner.assigned:
            # It was not in the sample. Its noise is that of the whole slice, not of this region.
            with portion(0):
                self.planner.assign(stack if stack.series is None else self.stack, index)
        plan = self.planner.assigned[index]
        if (given := self.planner.options.sigma_map) is None:
            return plan
        deviation = read_slice(given, stack.axes, index, region)
        return plan.with_map(deviation.repeat(2, 0) / np.sqrt(2) if stack.is_complex else deviation)

    def _filter_slice(self, stack: Stack, index: Shape, region: Region) -> Array:
        plan = self._plan_for(stack, index, region)
        raw = stack.source[slice_key(stack.axes, index, region)]
        values, origin = unpack(stack.axes, raw), tuple(span.start for span in region)
        parts, phase = stack.split(values)
        if phase is None:
            denoised = plan.apply(parts, origin)
        else:
            removed = parts - plan.apply(parts.copy(), origin)
            denoised = values - (removed[:1] + 1j * removed[1:]) * phase
        # Starting from the input keeps alpha, infinities and what lies under a mask.
        output = np.array(raw, self.dtype, subok=False)
        np.copyto(components_first(stack.axes, output), denoised, "same_kind", ~np.isnan(denoised))
        return output

    def atoms_at(self, point: Shape) -> tuple[range, Array]:
        """The frames of the window at a point of the array, and the atoms of a tile around it."""
        stack, axes = self.stack, self.stack.axes
        index = tuple(point[axis] for axis in axes.batch_axes)
        frame, *pixel = (point[axis] for axis in axes.spanned)
        first, window = self.planner.plans[0], self._windows_at(slice(frame, frame + 1))[-1]
        region, sides = [window], first.conditioner.reach(first.prior.subspace.tile)
        for at, side, size in zip(pixel, sides, axes.spanned_shape[1:], strict=True):
            start = max(min(at - side // 2, size - side), 0)
            region.append(slice(start, min(start + side, size)))
        plan = self._plan_for(stack, index, tuple(region))
        assert isinstance(plan, SeriesPlan)
        return range(window.start, window.stop), plan.atoms(stack.read(index, tuple(region)))

    def shape(self, *, small: bool = False) -> Shape:
        """The size of the parts. Small ones come sooner; large ones spend less on their halos."""
        axes = self.stack.axes
        if self.stack.series is not None:
            size = (axes.spanned_shape[0], *self._frame_tile())
        elif len(axes.spanned) == 2:
            size = even_size(axes.spanned_shape, (512, 512) if small else (1024, 1024))
        else:
            depth = 32 if small or self.stack.components > 1 else 48
            size = even_size(axes.spanned_shape, (depth, 256, 256))
        sides = dict(zip(axes.spanned, size, strict=True))
        return tuple(a.size if a.role == "colour" else sides.get(n, 1) for n, a in enumerate(axes))

    def _frame_tile(self) -> Shape:
        """The longest side is cut until a window of the tile, with its halo, is small enough.

        No side is cut that is within its halo, since that would save little.
        """
        shape, counts = self.stack.frames.axes.spanned_shape, [1] * len(self._halos)
        depth = self.stack.components * max(window.stop - window.start for window in self.windows)
        least = np.maximum(self._halos, _ALIGNMENT[-len(shape) :])
        while True:
            grids = zip(shape, counts, _ALIGNMENT[-len(shape) :], strict=True)
            size = [min(math.ceil(n / count / grid) * grid, n) for n, count, grid in grids]
            read = [
                min(s + 2 * halo, n) for s, halo, n in zip(size, self._halos, shape, strict=True)
            ]
            small = depth * math.prod(read) <= _MOST_VALUES and max(size) <= _LONGEST_SIDE
            if small or all(np.less_equal(size, least)):
                return tuple(size)
            counts[int(np.argmax(np.divide(size, least)))] += 1

    def compute(self) -> Array:
        source = self.stack.source
        output = np.empty(source.shape, self.dtype)
        tile = self.shape()

        def fill(key: Region) -> None:
            self.denoise(key, out=output[key])

        keys = list(boxes(source.shape, tile))
        for _ in parallel_map(fill, keys, at_once=lanes_for(len(keys), math.prod(tile))):
            pass
        if isinstance(source, np.ma.MaskedArray):
            return np.ma.MaskedArray(output, np.ma.getmaskarray(source).copy())
        return output

    def lazy(self) -> da.Array:
        source, series = self.stack.source, self.stack.series
        tile, dtype = self.shape(small=True), self.dtype
        spans = [
            [box[0] for box in boxes((n,), (side,))]
            for n, side in zip(source.shape, tile, strict=True)
        ]
        if series is not None:
            spans[series] = self.windows
        blocks = da.map_blocks(
            _Chunks(self, spans),
            chunks=tuple(tuple(span.stop - span.start for span in own) for own in spans),
            dtype=dtype,
            meta=np.empty((0,) * len(tile), dtype),
            name=f"denoise-{uuid.uuid4().hex}",
        )
        return blocks if series is None else faded(blocks, self.windows, series)


class _Chunks:
    """Not a dataclass: dask would look inside one, find the source and compute all of it."""

    def __init__(self, tiles: Tiles, spans: list[list[slice]]) -> None:
        self.tiles, self.spans = tiles, spans

    def __call__(self, block_id: Shape) -> Array:
        key = tuple(own[n] for own, n in zip(self.spans, block_id, strict=True))
        return run_alone(self.tiles.filtered, key, self.tiles.planner)
