"""One block of one slice with its halo: all that is needed to compute it, in any process."""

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

# What a value of a run of frames takes while it is conditioned.
RUN_BYTES = 60
# More frames would hardly sharpen a map of the noise.
_MAPPED_FRAMES = 32


@dataclass(frozen=True)
class Block:
    """The part `key` of the array is computed from the part `outer`, which has its halo too.

    It is worked on in `runs`: spans of its first spanned axis, counted from the start of `outer`.
    For a series those are some frames each, and an image or a volume is one run.

    Attributes
    ----------
    stack, planner
        They hold only excerpts of the user's arrays, which contain `outer`.
    placements
        For a series: the `Motion.placements` of the frames of `outer`.
    known_in_space
        Its `in_space`, if that was measured in more frames than it has.
    """

    stack: Stack
    planner: Planner
    key: Region
    outer: Region
    placements: Array | None = None
    known_in_space: Array | None = None

    @property
    def index(self) -> Shape:
        """Of its slice."""
        return tuple(self.key[axis].start for axis in self.stack.axes.batch_axes)

    @property
    def region(self) -> Region:
        """`outer` along the spanned axes, with any series first."""
        return tuple(self.outer[axis] for axis in self.stack.axes.spanned)

    @property
    def length(self) -> int:
        return region_shape(self.region)[0]

    @cached_property
    def plan(self) -> Plan:
        return self.planner.plan_for(self.stack, self.index)

    @property
    def runs(self) -> list[slice]:
        if self.stack.series is None:
            return [slice(0, self.length)]
        return runs_of(self.length, (self.stack.components, *region_shape(self.region[1:])))

    @property
    def run_bytes(self) -> float:
        frame = self.stack.components * math.prod(region_shape(self.region[1:]))
        return float(RUN_BYTES * frame * self.runs[0].stop)

    def region_of(self, run: slice) -> Region:
        start = self.region[0].start
        return (slice(start + run.start, start + run.stop), *self.region[1:])

    def key_of(self, run: slice) -> Region:
        """What selects a run from the array."""
        return slice_key(self.stack.axes, self.index, self.region_of(run))

    def origin(self, run: slice) -> Shape:
        """Where a run lies in its slice."""
        return corner(self.region_of(run))

    def read(self, run: slice) -> Array:
        """A new double-precision array (components, *spanned axes), with NaN for no value."""
        return self.stack.read(self.index, self.region_of(run))

    def given(self, run: slice) -> Array | None:
        """The user's map of the noise's deviation, in the shape that `read` gives."""
        if (sigma_map := self.planner.options.sigma_map) is None:
            return None
        return self.stack.deviations(sigma_map, self.index, self.region_of(run))

    def signal(self, conditioner: Conditioner, run: slice, values: Array) -> Signal:
        """A run's `values`, ready for the stages."""
        return Signal(conditioner, values, self.given(run), self.in_space)

    @cached_property
    def in_space(self) -> Array | None:
        """For a series whose noise varies with position: `Signal.in_space`, from some frames."""
        conditioner = self.plan.conditioner
        if self.known_in_space is not None or not (conditioner.series and conditioner.is_patchy):
            return self.known_in_space
        frames = (slice(at, at + 1) for (at,) in sample_indices((self.length,), _MAPPED_FRAMES))
        signal = Signal(conditioner, np.hstack([self.read(at) for at in frames]))
        return signal.through(stages.MAPPING).in_space

    def filled(self, values_of: Callable[[slice], Array], dtype: DTypeLike) -> Excerpt:
        """The block at `key`, from a function that gives ``array[key_of(run)]`` for each run."""
        output = Excerpt.empty(self.stack.axes.shape, dtype, self.key, self.stack.series or 0)

        def store(run: slice) -> None:
            part = overlap(self.key_of(run), self.key)
            output[part] = values_of(run)[relative_region(part, self.key_of(run))]

        runs = [run for run in self.runs if overlap(self.key_of(run), self.key)]
        self.in_space  # noqa: B018  (measured once, before the block is sent to the workers)
        list(spread(offloaded(store), runs, self.run_bytes))
        return output
