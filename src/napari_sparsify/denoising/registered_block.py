"""A block of a series made ready for its filters: conditioned, registered, and sorted into scenes.

Frames are read in short runs, so that memory does not grow with their number.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from ..core.arrays import region_shape
from ..core.executor import offloaded, spread
from ..core.grid import corner
from ..core.slices import whole
from ..core.types import Array, Region, Shape
from ..motion.warping import Canvas
from ..noise.copies import Copies
from ..noise.hot_pixels import hot_pixels
from ..noise.temporal_correlation import persistence
from ..series.registered import LARGEST_HALF, RegisteredFrames, Scene
from ..series.scenes import detail_of, scenes_of
from . import stages
from .block import Block
from .conditioner import Conditioner
from .plan import Plan


@dataclass(frozen=True)
class Findings:
    """What reading a run found: its `copies`, the `frames` that are none, and its `untouched`
    pixels, packed into bits."""

    copies: Copies
    frames: Array
    untouched: Array


class RegisteredBlock:
    """`read` gives a run's values, as `Block.read` does.

    Attributes
    ----------
    plan
        The one that was given, with the units that suit this block.
    canvas, resting
        Where each frame lies at rest, and the frames there.
    fixed
        The variance of a pattern that all frames have, over that of their own noise.
    findings
        By the first frame of each run.
    """

    def __init__(self, block: Block, plan: Plan, read: Callable[[slice], Array]) -> None:
        count, conditioner = block.length, plan.conditioner
        some = np.hstack([read(slice(at, at + 1)) for at in {0, count // 2, count - 1}])
        self._lines = Copies.of(some, conditioner.repeats > 1, None)
        some = self._lines.dropped(some)
        hot = np.stack(list(map(hot_pixels, some, conditioner.profiles)))
        units = stages.units_of(some, np.isnan(some) | hot, conditioner)
        conditioner = replace(conditioner, units=units)
        self.block, self.plan = block, replace(plan, conditioner=conditioner)
        self.canvas = canvas = _canvas(block, conditioner.shape_on_grid(some.shape[2:]))
        origin = conditioner.place_on_grid(corner(block.region[1:]))
        area = math.prod(conditioner.grid_scale) / 64
        self.frames_on_canvas = RegisteredFrames(
            (count, len(some), *canvas.shape),
            tuple(np.subtract(origin, canvas.home).tolist()),
            conditioner.profiles[0].gain / units[0][1] * math.sqrt(area),
        )
        self.fixed = _fixed_share(conditioner, some)
        block.in_space  # noqa: B018  (measured once, before the block is sent to the workers)
        register = offloaded(lambda run: self._register(run, read(run)))
        findings, details, levels = zip(*spread(register, block.runs, block.run_bytes), strict=True)
        self.findings = {run.start: found for run, found in zip(block.runs, findings, strict=True)}
        frames, level = np.concatenate([found.frames for found in findings]), np.concatenate(levels)
        groups = scenes_of(np.concatenate(details), level, region_shape(self._compared[-2:]))
        self._groups = [(frames[members], level[members]) for members in groups]

    def scenes(self) -> list[Scene]:
        """Each has the frames that show one view."""
        return [Scene.of(self.frames_on_canvas, frames, levels) for frames, levels in self._groups]

    @property
    def moving_pattern(self) -> Array | float:
        """`fixed` if the scene moves, since the pattern is then new in every registered frame."""
        return self.fixed if self.canvas.shakes else 0.0

    @property
    def still_pattern(self) -> Array | float:
        """`fixed` on the canvas, if the scene does not move."""
        if self.canvas.shakes or isinstance(self.fixed, float):
            return 0.0
        return np.asarray(self.canvas.with_rim(self.fixed[None])[0])

    @property
    def _compared(self) -> Region:
        """Where frames are compared, to sort them into scenes."""
        common, sides = self.canvas.common, self.canvas.sides
        enough = all(2 * side >= n for side, n in zip(region_shape(common), sides, strict=True))
        return common if enough else whole(self.canvas.shape)

    def _register(self, run: slice, block: Array) -> tuple[Findings, Array, Array]:
        """Store a run at rest. Also returns each frame's detail and the variance of its noise."""
        plan, canvas = self.plan, self.canvas
        mended = Copies.of(plan.mend(block), False, 1 if plan.conditioner.estimated else None)
        frames = mended.dropped(np.arange(run.start, run.stop)[None])[0]
        signal = self.block.signal(plan.conditioner, run, block)
        signal.copies = copies = Copies(self._lines.axes | mended.axes)
        signal.through(plan.stages)
        white, variance, untouched = signal.values, signal.variance, np.packbits(signal.untouched)
        del signal, block
        variance *= np.float32(1 + self.moving_pattern)
        shape = (run.stop - run.start, len(white), *canvas.shape)
        values, deviation = np.zeros(shape, np.float32), np.zeros(shape, np.float16)
        for number, frame in enumerate(frames):
            place = (frame - run.start, slice(None), *canvas.view(frame, rim=True))
            values[place] = canvas.register(white[:, number], frame)
            sigma = canvas.with_rim(np.minimum(np.sqrt(variance[:, number]), LARGEST_HALF))
            deviation[place] = np.negative(sigma, out=sigma, where=~canvas.shown(frame))
        self.frames_on_canvas.values[run], self.frames_on_canvas.deviation[run] = values, deviation
        return (
            Findings(copies, frames, untouched if untouched.any() else untouched[:0].copy()),
            detail_of(values[:, 0][:, *self._compared])[frames - run.start],
            variance[0].reshape(len(frames), -1).mean(axis=1).astype(float),
        )


def _canvas(block: Block, sides: Shape) -> Canvas:
    """On the filters' grid, where the block's frames have these `sides`."""
    assert block.placements is not None
    box, frame = block.region[1:], block.stack.axes.spanned_shape[1:]
    scales = np.divide(sides, region_shape(box))
    starts = np.rint(scales * corner(box)).astype(int).tolist()
    return Canvas(
        block.placements["field"] * scales.astype(np.float32).reshape(-1, *[1] * len(sides)),
        tuple(np.rint(scales * frame).astype(int).tolist()),
        tuple(slice(at, at + side) for at, side in zip(starts, sides, strict=True)),
        # On a coarser grid, odd and even rows have been mixed.
        block.placements["line_offset"] * scales[-1] if scales[-2] == 1 else None,
    )


def _fixed_share(conditioner: Conditioner, frames: Array) -> Array | float:
    """The variance of a pattern that all frames have, over that of their own noise."""
    profiles = conditioner.profiles
    if all(profile.fixed is None for profile in profiles):
        return 0.0
    means = conditioner.grid.on_grid(np.nan_to_num(frames.mean(axis=1)))
    shares = [profile.fixed_share(mean) for profile, mean in zip(profiles, means, strict=True)]
    lasting = persistence(conditioner.lags, frames.shape[1])
    return np.asarray(np.mean(shares, 0) / lasting, np.float32)
