"""One block of one slice with its halo: all that is needed to compute it, in any process.

A slice is one image, volume or movie of the `Stack`, such as one channel. The halo is the margin of
input that the filters need around the values that they give.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import DTypeLike

from ..core.arrays import overlap, region_shape, relative_region
from ..core.excerpt import Excerpt
from ..core.executor import offloaded, spread
from ..core.grid import corner
from ..core.slices import sample_indices, slice_key
from ..core.types import Array, Region, Shape
from ..series.registered import runs_of
from . import stages
from .conditioner import Conditioner
from .plan import Plan
from .planner import Planner
from .signal import Signal
from .stack import Stack

# The working memory for each value of a run of frames while it is conditioned.
RUN_BYTES = 60
# The noise is mapped over space from this many frames. More would hardly sharpen the map.
_MAPPED_FRAMES = 32


@dataclass(frozen=True)
class Block:
    """A region of one slice that is computed by itself, with the input that it needs.

    It is worked on in `runs`: spans of its first spanned axis, counted from the start of `outer`.
    In a series each run is a few frames. An image or a volume is one run.

    Attributes
    ----------
    stack, planner
        The input and its plans. They may hold only excerpts of the user's arrays around `outer`.
    key
        The region to compute, with a slice for every axis of the array.
    outer
        The region that it is computed from: `key` with its halo.
    placements
        For a series, the `Motion.placements` of the frames of `outer`.
    known_spatial_level
        The value of `spatial_level`, if that was measured from more frames than this block has.
    """

    stack: Stack
    planner: Planner
    key: Region
    outer: Region
    placements: Array | None = None
    known_spatial_level: Array | None = None

    @property
    def index(self) -> Shape:
        """The index of the block's slice: a position on each of the batch axes."""
        return tuple(self.key[axis].start for axis in self.stack.axes.batch_axes)

    @property
    def region(self) -> Region:
        """The spans of `outer` along the spanned axes, with any series first."""
        return tuple(self.outer[axis] for axis in self.stack.axes.spanned)

    @property
    def length(self) -> int:
        """The size of `outer` along the first spanned axis: in a series, its number of frames."""
        return region_shape(self.region)[0]

    @cached_property
    def plan(self) -> Plan:
        """The plan for the block's slice, which is assigned now if the slice has none yet."""
        return self.planner.plan_for(self.stack, self.index)

    @property
    def runs(self) -> list[slice]:
        """The spans of ``range(length)`` that are worked on at once."""
        if self.stack.series is None:
            return [slice(0, self.length)]
        return runs_of(self.length, (self.stack.components, *region_shape(self.region[1:])))

    @property
    def run_bytes(self) -> float:
        """About how much memory one run takes while it is conditioned."""
        frame = self.stack.components * math.prod(region_shape(self.region[1:]))
        return float(RUN_BYTES * frame * self.runs[0].stop)

    def region_of(self, run: slice) -> Region:
        """Return the spans of a run along the spanned axes, in the array's coordinates."""
        start = self.region[0].start
        return (slice(start + run.start, start + run.stop), *self.region[1:])

    def key_of(self, run: slice) -> Region:
        """Return the key that selects a run from the array, with a slice for every axis."""
        return slice_key(self.stack.axes, self.index, self.region_of(run))

    def origin(self, run: slice) -> Shape:
        """Return the position of a run's first pixel along the spanned axes."""
        return corner(self.region_of(run))

    def read(self, run: slice) -> Array:
        """Read a run as a new float64 array (components, *spanned axes), with NaN for no value."""
        return self.stack.read(self.index, self.region_of(run))

    def given(self, run: slice) -> Array | None:
        """Read a run of the user's map of the noise's standard deviation, or return None.

        The map has the shape that `read` gives, and the image's units.
        """
        if (sigma_map := self.planner.options.sigma_map) is None:
            return None
        return self.stack.deviations(sigma_map, self.index, self.region_of(run))

    def signal(self, conditioner: Conditioner, run: slice, values: Array) -> Signal:
        """Return the `Signal` for a run's `values`, before any stage of conditioning."""
        return Signal(conditioner, values, self.given(run), self.spatial_level)

    @cached_property
    def spatial_level(self) -> Array | None:
        """The noise's variance at each pixel, over its `NoiseProfile`'s at that intensity.

        It is (components, *axes of a frame), and is measured from a sample of the frames. It is
        None unless the block is of a series whose noise varies with position.
        """
        conditioner = self.plan.conditioner
        if self.known_spatial_level is not None or not (
            conditioner.series and conditioner.is_patchy
        ):
            return self.known_spatial_level
        frames = (slice(at, at + 1) for (at,) in sample_indices((self.length,), _MAPPED_FRAMES))
        signal = Signal(conditioner, np.hstack([self.read(at) for at in frames]))
        return signal.through(stages.MAPPING).spatial_level

    def filled(self, values_of: Callable[[slice], Array], dtype: DTypeLike) -> Excerpt:
        """Compute the block run by run, using the workers, and return an excerpt of `key`.

        ``values_of(run)`` must give the values at ``key_of(run)``, with the array's own order of
        axes. The halo is cut off, and runs that lie wholly in it are skipped.
        """
        output = Excerpt.empty(self.stack.axes.shape, dtype, self.key, self.stack.series or 0)

        def store(run: slice) -> None:
            part = overlap(self.key_of(run), self.key)
            output[part] = values_of(run)[relative_region(part, self.key_of(run))]

        runs = [run for run in self.runs if overlap(self.key_of(run), self.key)]
        self.spatial_level  # noqa: B018  (measured once, before the block is sent to the workers)
        list(spread(offloaded(store), runs, self.run_bytes))
        return output
