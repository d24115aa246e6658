"""A block of a series made ready for its filters: conditioned, registered, and sorted into scenes.

Frames are read in short *runs*, so that memory does not grow with their number. A *scene* is the
frames that show one view. The *fixed pattern* is noise that stays with the detector's pixels.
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
from ..series.registered import MAX_FLOAT16, RegisteredFrames, Scene
from ..series.scenes import detail_of, scenes_of
from . import stages
from .block import Block
from .conditioner import Conditioner
from .plan import Plan


@dataclass(frozen=True)
class Findings:
    """What the first reading of a run found, which is kept for when the run is read again.

    Attributes
    ----------
    copies
        The lines and frames that repeat others.
    frames
        The numbers, in the block, of the frames that are not copies.
    untouched
        The `Signal.untouched` mask packed into bits, or an empty array if it marks nothing.
    """

    copies: Copies
    frames: Array
    untouched: Array


class RegisteredBlock:
    """A block's frames with white noise, registered onto one canvas on the filters' grid.

    Making it reads all the frames. `read` gives a run's values, as `Block.read` does.

    Attributes
    ----------
    block
        The block that was given.
    plan
        The plan that was given, with one offset and unit for all runs in `Conditioner.units`.
    canvas
        Where each frame lies in the template's coordinates.
    frames_on_canvas
        The registered frames, and their noise's standard deviation, both in those units.
    fixed_share
        (*axes of a frame): the variance of the fixed pattern over that of the noise which changes
        from frame to frame. It is 0.0 if there is no fixed pattern.
    findings
        The `Findings` of each run, by the number of its first frame.
    """

    def __init__(self, block: Block, plan: Plan, read: Callable[[slice], Array]) -> None:
        count, conditioner = block.length, plan.conditioner
        sample = np.hstack([read(slice(at, at + 1)) for at in {0, count // 2, count - 1}])
        self._lines = Copies.of(sample, conditioner.repeats > 1, None)
        sample = self._lines.dropped(sample)
        hot = np.stack(list(map(hot_pixels, sample, conditioner.profiles)))
        units = stages.units_of(sample, np.isnan(sample) | hot, conditioner)
        conditioner = replace(conditioner, units=units)
        self.block, self.plan = block, replace(plan, conditioner=conditioner)
        self.canvas = canvas = _canvas(block, conditioner.shape_on_grid(sample.shape[2:]))
        origin = conditioner.place_on_grid(corner(block.region[1:]))
        # The filters' grid has this share of the image's pixels. Its scale is in eighths.
        area = math.prod(conditioner.grid_scale) / 64
        self.frames_on_canvas = RegisteredFrames(
            (count, len(sample), *canvas.shape),
            tuple(np.subtract(origin, canvas.home).tolist()),
            conditioner.profiles[0].gain / units[0][1] * math.sqrt(area),
        )
        self.fixed_share = _fixed_share(conditioner, sample)
        block.spatial_level  # noqa: B018  (measured once, before the block is sent to the workers)
        register = offloaded(lambda run: self._register(run, read(run)))
        findings, details, levels = zip(*spread(register, block.runs, block.run_bytes), strict=True)
        self.findings = dict(zip((run.start for run in block.runs), findings, strict=True))
        frames = np.concatenate([of_run.frames for of_run in findings])
        level = np.concatenate(levels)
        groups = scenes_of(np.concatenate(details), level, region_shape(self._compared[-2:]))
        self._groups = [(frames[members], level[members]) for members in groups]

    def scenes(self) -> list[Scene]:
        """Return the scenes, each of which has the frames that show one view."""
        return [Scene.of(self.frames_on_canvas, frames, levels) for frames, levels in self._groups]

    @property
    def moving_pattern(self) -> Array | float:
        """`fixed_share` if the scene moves, or else 0.

        The fixed pattern is then new in every registered frame, and counts as more noise.
        """
        return self.fixed_share if self.canvas.shakes else 0.0

    @property
    def still_pattern(self) -> Array | float:
        """`fixed_share` on the canvas if the scene does not move, or else 0."""
        if self.canvas.shakes or isinstance(self.fixed_share, float):
            return 0.0
        return np.asarray(self.canvas.with_rim(self.fixed_share[None])[0])

    @property
    def _compared(self) -> Region:
        """The part of the canvas in which frames are compared, to sort them into scenes.

        That is what all frames show, or the whole canvas if that is under half a frame on any axis.
        """
        common, sides = self.canvas.common, self.canvas.sides
        enough = all(2 * side >= n for side, n in zip(region_shape(common), sides, strict=True))
        return common if enough else whole(self.canvas.shape)

    def _register(self, run: slice, block: Array) -> tuple[Findings, Array, Array]:
        """Condition and register a run's values `block`, and store them in `frames_on_canvas`.

        Returns the run's findings and, for each frame that is no copy, its `detail_of` and the mean
        variance of its noise.
        """
        plan, canvas = self.plan, self.canvas
        mended = Copies.of(plan.mend(block), False, 1 if plan.conditioner.estimated else None)
        frames = mended.dropped(np.arange(run.start, run.stop)[None])[0]
        signal = self.block.signal(plan.conditioner, run, block)
        signal.copies = copies = Copies(self._lines.axes | mended.axes)
        signal.through(plan.stages)
        white, variance = signal.values, signal.variance
        untouched = np.packbits(signal.untouched)
        del signal, block
        variance *= np.float32(1 + self.moving_pattern)
        shape = (run.stop - run.start, len(white), *canvas.shape)
        values, deviation = np.zeros(shape, np.float32), np.zeros(shape, np.float16)
        for number, frame in enumerate(frames):
            place = (frame - run.start, slice(None), *canvas.view(frame, rim=True))
            values[place] = canvas.register(white[:, number], frame)
            sigma = canvas.with_rim(np.minimum(np.sqrt(variance[:, number]), MAX_FLOAT16))
            # A negative sign marks the pixels of the rim that the frame does not show.
            deviation[place] = np.negative(sigma, out=sigma, where=~canvas.shown(frame))
        self.frames_on_canvas.values[run] = values
        self.frames_on_canvas.deviation[run] = deviation
        return (
            Findings(copies, frames, untouched if untouched.any() else untouched[:0].copy()),
            detail_of(values[:, 0][:, *self._compared])[frames - run.start],
            variance[0].reshape(len(frames), -1).mean(axis=1).astype(float),
        )


def _canvas(block: Block, sides: Shape) -> Canvas:
    """Return a block's canvas on the filters' grid, where its frames have these `sides`.

    The displacements are converted from the image's pixels to the grid's.
    """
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
    """Return `RegisteredBlock.fixed_share`, from a few `frames` (components, frames, *axes)."""
    profiles = conditioner.profiles
    if all(profile.fixed is None for profile in profiles):
        return 0.0
    means = conditioner.grid.on_grid(np.nan_to_num(frames.mean(axis=1)))
    shares = [profile.fixed_share(mean) for profile, mean in zip(profiles, means, strict=True)]
    correlation_factor = persistence(conditioner.lags, frames.shape[1])
    return np.asarray(np.mean(shares, 0) / correlation_factor, np.float32)
