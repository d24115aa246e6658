"""Plans for a whole array, and the tiles that it is denoised in."""

from __future__ import annotations

import itertools
import math
import uuid
from dataclasses import dataclass, field, replace

import dask.array as da
import numpy as np

from ..core.arrays import Cached, output_dtype
from ..core.patches import boxes, even_size
from ..core.runtime import lanes_for, parallel_map, portion, run_alone, steps
from ..core.types import Array, Region, Shape
from .noise import Noise, NoiseGroup
from .plan import Plan
from .recipe import Recipe
from .survey import Stack, Survey, measure_group, survey

# Blocks start on this grid, so that strides and coarse scales fall as in the whole image.
_ALIGNMENT = (2, 8, 8)


@dataclass(frozen=True)
class Fitted:
    """Denoises any part of one array. Each part's result depends on nothing but that part."""

    stack: Stack
    recipe: Recipe
    groups: list[NoiseGroup]
    plans: list[Plan]
    _chosen: dict[Shape, Plan] = field(default_factory=dict, compare=False, repr=False)

    @classmethod
    def of(cls, whole: Stack, recipe: Recipe, found: Survey | None = None) -> Fitted:
        """`found` saves looking at the noise again, if that has been done."""
        stack = replace(whole, source=Cached(whole.source))
        if recipe.noise is None:
            with portion(0.5, "Measuring noise"):
                found = found or survey(stack)
        else:
            found = [
                (
                    NoiseGroup(channel, group.profiles, group.signature),
                    stack.sample_indices(channel),
                )
                for channel in range(stack.channels)
                for group in recipe.noise.groups
                if group.channel == channel % recipe.noise.channels
            ]
        with portion(0.5, "Learning"):
            plans = list(parallel_map(lambda f: recipe.fit(stack, f[0], stack.sample(f[1])), found))
        fitted = cls(whole, recipe, [group for group, _ in found], plans)
        if recipe.noise is None:
            for plan, (_, members) in zip(plans, found, strict=True):
                fitted._chosen.update(dict.fromkeys(members, plan))
        return fitted

    @property
    def noise(self) -> Noise:
        return Noise(tuple(self.groups))

    def _plan_for(self, stack: Stack, index: Shape) -> Plan:
        """The plan whose noise the slice has; if there is none, one fitted to that slice."""
        if index not in self._chosen:
            self._chosen[index] = self._choose(stack, index)
        return self._chosen[index]

    def _choose(self, stack: Stack, index: Shape) -> Plan:
        given = self.recipe.noise is not None
        own = [n for n, g in enumerate(self.groups) if g.channel == stack.layout.channel_of(index)]
        if given and len(own) == 1:
            return self.plans[own[0]]
        signature = stack.signature(index)
        apart, best = min((stack.disagreement(signature, self.groups[n].signature), n) for n in own)
        if given or apart <= 1:
            return self.plans[best]
        return self.recipe.fit(
            stack, measure_group(stack, [index], signature), stack.sample([index])
        )

    def denoise(self, key: Region) -> Array:
        """The result for ``source[key]``, where `key` has a slice with bounds for every axis."""
        layout = self.stack.layout
        spans = [range(key[axis].start, key[axis].stop) for axis in layout.batch_axes]
        output = np.empty([s.stop - s.start for s in key], output_dtype(self.stack.source.dtype))
        region = tuple(key[axis] for axis in layout.axes)
        outer = tuple(
            slice(max(span.start - halo, 0) // grid * grid, min(span.stop + halo, size))
            for span, halo, size, grid in zip(
                region, self._halo, layout.spatial_shape, _ALIGNMENT[-len(region) :], strict=True
            )
        )
        # One read serves all the slices, however the source is chunked.
        stack = replace(self.stack, source=Cached(self.stack.source))
        around = dict(zip(layout.axes, outer, strict=True))
        stack.source[tuple(around.get(axis, span) for axis, span in enumerate(key))]
        for index in steps(list(itertools.product(*spans))):
            place = [slice(None)] * output.ndim
            for axis, position, span in zip(layout.batch_axes, index, spans, strict=True):
                place[axis] = slice(position - span.start, position - span.start + 1)
            output[tuple(place)] = self._denoise_slice(stack, index, region, outer)
        return output

    @property
    def _halo(self) -> Shape:
        return tuple(np.max([plan.prior.halo for plan in self.plans], axis=0).tolist())

    def _denoise_slice(self, stack: Stack, index: Shape, region: Region, outer: Region) -> Array:
        layout = stack.layout
        with portion(0):
            plan = self._plan_for(stack, index)
        raw = stack.source[layout.key(index, outer)]
        denoised = plan.apply(stack.split(layout.unpack(raw)), tuple(s.start for s in outer))
        if stack.is_complex:
            denoised = denoised[:1] + 1j * denoised[1:]
        # Starting from the input keeps alpha, infinities and what lies under a mask.
        output = np.array(raw, output_dtype(raw.dtype), subok=False)
        np.copyto(layout.channels_first(output), denoised, "same_kind", ~np.isnan(denoised))
        inner = [slice(None)] * output.ndim
        for axis, span, around in zip(layout.axes, region, outer, strict=True):
            inner[axis] = slice(span.start - around.start, span.stop - around.start)
        return output[tuple(inner)]

    def tile_shape(self, *, small: bool = False) -> Shape:
        """The size of the parts. Small ones come sooner; large ones spend less on their halos."""
        layout = self.stack.layout
        if len(layout.axes) == 2:
            limit: Shape = (512, 512) if small else (1024, 1024)
        else:
            limit = (32, 256, 256) if small or self.stack.components > 1 else (48, 256, 256)
        sides = dict(zip(layout.axes, even_size(layout.spatial_shape, limit), strict=True))
        colour = len(layout.shape) - 1 if layout.colour else None
        return tuple(n if a == colour else sides.get(a, 1) for a, n in enumerate(layout.shape))

    def compute(self) -> Array:
        source = self.stack.source
        output = np.empty(source.shape, output_dtype(source.dtype))
        tile = self.tile_shape()

        def fill(key: Region) -> None:
            output[key] = self.denoise(key)

        keys = list(boxes(source.shape, tile))
        for _ in parallel_map(fill, keys, at_once=lanes_for(len(keys), math.prod(tile))):
            pass
        if isinstance(source, np.ma.MaskedArray):
            return np.ma.MaskedArray(output, np.ma.getmaskarray(source).copy())
        return output

    def lazy(self) -> da.Array:
        source, tile = self.stack.source, self.tile_shape(small=True)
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

    def __init__(self, fitted: Fitted, tile: Shape) -> None:
        self.fitted, self.tile = fitted, tile

    def __call__(self, block_id: Shape) -> Array:
        shape = self.fitted.stack.layout.shape
        key = tuple(
            slice(n * side, min((n + 1) * side, size))
            for n, side, size in zip(block_id, self.tile, shape, strict=True)
        )
        return run_alone(self.fitted.denoise, key)
