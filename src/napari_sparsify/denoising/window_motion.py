"""A recording's motion, which is estimated window by window and only once."""

from __future__ import annotations

import math
from dataclasses import dataclass, field, replace

import numpy as np

from ..core.arrays import along_axis, sides_of, within
from ..core.block_array import BlockArray
from ..core.excerpt import Excerpt
from ..core.executor import in_turn, offloaded
from ..core.grid import Grid, corner
from ..core.runtime import portion
from ..core.slices import whole
from ..core.types import Array, Region, Shape
from ..series.motion import apart_axes
from ..series.registration import offset_between
from .inputs import Inputs
from .motion_estimation import motion_in, no_motion

# The frames that say where the scene rests, for all windows.
_REFERENCE_FRAMES = 48


@dataclass(eq=False)
class WindowMotion:
    """Fields are (frames, axes, *nodes) in pixels, and are kept by the corner of their window."""

    inputs: Inputs
    _fields: dict[Shape, Array] = field(default_factory=dict)
    _fields_at_rest: dict[Shape, Array] = field(default_factory=dict)
    _references: dict[Shape, Array] = field(default_factory=dict)

    @property
    def _series(self) -> int:
        return self.inputs.stack.axes.spanned[0]

    @property
    def _places(self) -> Shape:
        """The axes of the image that `Motion.fields` has too."""
        return (*apart_axes(self.inputs.stack.axes), self._series)

    @property
    def is_known(self) -> bool:
        """Whether asking for all of it reads nothing."""
        windows = math.prod(map(len, self.inputs.schedule.batches.chunks))
        return len(self._fields_at_rest) == windows

    def fields(self, window: Region) -> Array:
        """Of all frames that a window learns from, as seen from its own place of rest."""
        with in_turn(self, name := corner(window)):
            if name not in self._fields:
                frames, *shape = self.inputs.stack.axes.spanned_shape
                outer, offset = self.inputs.needed_for(window), np.zeros(len(shape), np.float32)
                fields = no_motion(tuple(shape), sides_of(outer)[self._series])
                if self.inputs.planner.options.motion:
                    with portion(0.05, "Correcting the motion"):
                        fields, scene = self._estimated(outer)
                    if len(fields) < frames:
                        offset = offset_between(scene, self._reference(window), tuple(shape))
                at_rest = fields[within(window, outer)[self._series]]
                at_rest = at_rest + offset.reshape(-1, *[1] * len(shape))
                self._fields_at_rest.setdefault(name, at_rest)
                self._fields[name] = fields
            return self._fields[name]

    def fields_at_rest(self, window: Region) -> Array:
        """Of a window's own frames, as seen from the place where the whole recording rests."""
        if corner(window) not in self._fields_at_rest:
            self.fields(window)
        return self._fields_at_rest[corner(window)]

    def _estimated(self, outer: Region) -> tuple[Array, Array]:
        inputs, patterns = self.inputs, {}
        for index in inputs.slices_in(outer):
            profile = inputs.planner.plan_for(inputs.stack, index).conditioner.profiles[0]
            patterns[index] = profile.patterns + profile.still_patterns
        stack = replace(inputs.stack, source=inputs.read(outer), phases=None)
        return offloaded(motion_in)(stack, patterns, outer[self._series])

    def _reference(self, window: Region) -> Array:
        """A small copy of the scene at rest, from the middle of the window's slice."""
        frames = self.inputs.stack.axes[self._series].size
        start = max((frames - _REFERENCE_FRAMES) // 2, 0)
        middle = along_axis(
            window, self._series, slice(start, min(start + _REFERENCE_FRAMES, frames))
        )
        with in_turn(self, ("reference", name := corner(middle))), portion(0):
            if name not in self._references:
                self._references[name] = self._estimated(middle)[1]
            return self._references[name]

    def use_saved(self, fields: Array) -> None:
        """Use the `Motion.fields` that were saved with the result, in place of estimating them."""
        for window in self.inputs.schedule.batches.blocks():
            found = fields[tuple(window[place] for place in self._places)]
            self._fields_at_rest[corner(window)] = found[(0,) * (len(self._places) - 1)]

    def as_array(self) -> BlockArray:
        """`Motion.fields`, with one block for each window."""
        axes, schedule = self.inputs.stack.axes, self.inputs.schedule
        nodes = ((0, size) for size in no_motion(axes.spanned_shape[1:], 1).shape[1:])
        grid = Grid((*(schedule.batches.edges[place] for place in self._places), *nodes))

        def fields_in(key: Region) -> Excerpt:
            window = whole(axes.shape)
            for place, span in zip(self._places, key, strict=False):
                window = along_axis(window, place, span)
            fields = self.fields_at_rest(window).reshape(sides_of(key))
            return Excerpt.holding(grid.shape, key, fields)

        each = 0 if self.is_known else schedule.batch_bytes
        schedule = replace(schedule, blocks=grid, batches=grid, bytes_each=each)
        return BlockArray(schedule, np.dtype(np.float32), lambda _: fields_in, keeps=False)
