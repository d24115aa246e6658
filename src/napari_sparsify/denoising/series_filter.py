"""Filtering a block of a series: condition its frames and register them, learn, and go back.

Frames are read in short runs, twice, so that memory does not grow with their number.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ..core.arrays import sides_of
from ..core.executor import offloaded, spread
from ..core.grid import corner
from ..core.patches import local_means
from ..core.runtime import portion
from ..core.slices import whole
from ..core.types import Array, Region, Shape
from ..noise.copies import Copies
from ..noise.hot_pixels import hot_pixels
from ..noise.temporal_correlation import persistence
from ..priors.gains import garrote
from ..priors.lapped import along
from ..priors.spot_recovery import lost_signal
from ..series.atoms import Atoms, Traces
from ..series.estimate import Estimate
from ..series.prior import SeriesPrior
from ..series.resting import Resting, Scene
from ..series.scenes import detail_of, scenes_of
from ..series.warping import Canvas
from . import stages
from .block import Block
from .conditioner import Conditioner
from .plan import Plan, subtracted

# A series has many more pixels than one frame in which noise may stand out by chance.
_SIGNIFICANT_IN_A_FRAME = (5.0, 6.0)
# Resampling loses a little of the sharpest detail, and of a frame's outermost lines. In each part,
# that goes back where the residual's energy in the window is so many times the noise's.
_RESAMPLED: tuple[tuple[Any, Shape, float], ...] = (
    (np.s_[...], (5, 5), 3.0),
    *((np.s_[..., end, :], (1, 15), 2.0) for end in (np.s_[:2], np.s_[-2:])),
    *((np.s_[..., end], (15, 1), 2.0) for end in (np.s_[:2], np.s_[-2:])),
)
# Where an MRI series changes, it keeps this share of its noise's deviation. With less, a voxel's
# time course is so clean that the faintest leak from its neighbours passes a t-test.
_LEAST_LEFT = 0.21


@dataclass(frozen=True)
class _Findings:
    """What the first reading of a run found: its `copies`, the `frames` that are none, and its
    `untouched` pixels, packed into bits."""

    copies: Copies
    frames: Array
    untouched: Array


class SeriesFilter:
    """What was learned from a block's frames, scene by scene. Call it to denoise one of its runs.

    `read` gives a run's values, as `Block.read` does.
    """

    def __init__(self, block: Block, plan: Plan, read: Callable[[slice], Array]) -> None:
        count, conditioner, prior = block.length, plan.conditioner, plan.prior
        assert isinstance(prior, SeriesPrior)
        some = np.hstack([read(slice(at, at + 1)) for at in {0, count // 2, count - 1}])
        self._lines = Copies.of(some, conditioner.repeats > 1, None)
        some = self._lines.dropped(some)
        hot = np.stack(list(map(hot_pixels, some, conditioner.profiles)))
        units = stages.units_of(some, np.isnan(some) | hot, conditioner)
        conditioner = replace(conditioner, units=units)
        self._block, self._plan = block, replace(plan, conditioner=conditioner)
        self._canvas = canvas = _canvas(block, conditioner.shape_on_grid(some.shape[2:]))
        origin = conditioner.place_on_grid(corner(block.region[1:]))
        area = math.prod(conditioner.eighths) / 64
        self._resting = Resting(
            (count, len(some), *canvas.shape),
            tuple(np.subtract(origin, canvas.home).tolist()),
            conditioner.profiles[0].gain / units[0][1] * math.sqrt(area),
        )
        self._fixed = _fixed_share(conditioner, some)
        # A pattern that stays while the scene moves is new in every registered frame.
        self._moving_pattern = self._fixed if canvas.moves else 0.0
        still = 0.0 if canvas.moves else self._fixed
        block.in_space  # noqa: B018  (measured once, before the block is sent to the workers)
        with portion(0.15):
            register = offloaded(lambda run: self._register(run, read(run)))
            findings, *found = zip(*spread(register, block.runs, block.run_bytes), strict=True)
        self._findings = {run.start: f for run, f in zip(block.runs, findings, strict=True)}
        detail, levels = map(np.concatenate, found)
        frames = np.concatenate([run.frames for run in findings])
        self._scenes: list[tuple[Array, Estimate]] = []
        for members in scenes_of(detail, levels, sides_of(self._compared[-2:])):
            with portion(0):
                scene = Scene.of(self._resting, frames[members], levels[members])
            with portion(0.85 * len(members) / len(frames)):
                self._scenes.append((frames[members], prior(scene, still, plan.variance_factor)))
        self._spared = [_spared(found.atoms) for _, found in self._scenes if prior.is_mri]

    @property
    def _compared(self) -> Region:
        """Where frames are compared, to sort them into scenes."""
        common, sides = self._canvas.common, self._canvas.sides
        enough = all(2 * side >= n for side, n in zip(sides_of(common), sides, strict=True))
        return common if enough else whole(self._canvas.shape)

    def _register(self, run: slice, block: Array) -> tuple[_Findings, Array, Array]:
        """Store a run at rest. Also returns each frame's detail and the variance of its noise."""
        plan, canvas = self._plan, self._canvas
        mended = Copies.of(plan.mend(block), False, 1 if plan.conditioner.estimated else None)
        frames = mended.dropped(np.arange(run.start, run.stop)[None])[0]
        signal = self._block.signal(plan.conditioner, run, block)
        signal.copies = copies = Copies(self._lines.axes | mended.axes)
        signal.through(plan.stages)
        white, variance, untouched = signal.values, signal.variance, np.packbits(signal.untouched)
        del signal, block
        variance *= np.float32(1 + self._moving_pattern)
        shape = (run.stop - run.start, len(white), *canvas.shape)
        values, deviation = np.zeros(shape, np.float32), np.zeros(shape, np.float16)
        for number, frame in enumerate(frames):
            place = (frame - run.start, slice(None), *canvas.view(frame, rim=True))
            values[place] = canvas.at_rest(white[:, number], frame)
            sigma = canvas.with_rim(np.minimum(np.sqrt(variance[:, number]), 6e4))
            deviation[place] = np.negative(sigma, out=sigma, where=~canvas.shown(frame))
        self._resting.values[run], self._resting.deviation[run] = values, deviation
        return (
            _Findings(copies, frames, untouched if untouched.any() else untouched[:0].copy()),
            detail_of(values[:, 0][:, *self._compared])[frames - run.start],
            variance[0].reshape(len(frames), -1).mean(axis=1).astype(float),
        )

    def __call__(self, run: slice, block: Array) -> Array:
        """Denoise, in place, the values (components, frames, *axes) of one of the block's runs."""
        plan, canvas, found = self._plan, self._canvas, self._findings[run.start]
        signal = self._block.signal(plan.conditioner, run, plan.mend(block))
        shape = found.copies.dropped(block).shape
        signal.copies, signal.untouched = found.copies, np.zeros(shape, bool)
        if found.untouched.size:
            bits = np.unpackbits(found.untouched, count=math.prod(shape))
            signal.untouched = bits.view(bool).reshape(shape)
        if signal.untouched.all():
            return block
        # The variance was stored with the frames. Only a magnitude's floor needs more than that.
        has_floor = plan.conditioner.has_floor
        signal.through(fit for fit in plan.stages if fit is not stages.level or has_floor)
        residual, deviation = signal.values, self._resting.deviation[run]
        views = [deviation[frame - run.start, :, *canvas.view(frame)] for frame in found.frames]
        variance = np.square(np.stack(views, axis=1), dtype=np.float32)
        variance *= np.float32(
            plan.variance_factor * (1 + self._fixed) / (1 + self._moving_pattern)
        )
        for frames, estimate in self._scenes:
            shown = slice(*np.searchsorted(frames, [run.start, run.stop]).tolist())
            if shown.start < shown.stop:
                resting = estimate.frames(shown).swapaxes(0, 1)
                for frame, values in zip(frames[shown], resting, strict=True):
                    number = int(np.searchsorted(found.frames, frame))
                    residual[:, number] -= canvas.as_seen(values, frame)
        # What stands in for a gap differs from one reading to the next, and must not spread.
        measured = ~signal.gaps.any(axis=0)
        with portion(0):
            residual -= lost_signal(residual * measured, variance, limits=_SIGNIFICANT_IN_A_FRAME)
        for number, frame in enumerate(found.frames):
            if canvas.moves:
                _spare_what_resampling_lost(residual[:, number], variance[:, number])
            for (frames, _), spared in zip(self._scenes, self._spared, strict=False):
                residual[:, number] *= 1 - spared[canvas.view(frame)] * (frame in frames)
        return subtracted(block, signal, residual, variance)

    def traces(self) -> list[Traces]:
        """Those of each scene's atoms. Their frames count from the start of the block's `outer`."""
        box, canvas = self._block.region[1:], self._canvas
        starts, sides, on_canvas = corner(box), sides_of(box), canvas.sides
        home, last = canvas.home, np.subtract(canvas.shape, 1)

        def on_grid(pixel: Shape) -> Shape:
            place = np.subtract(pixel, starts) * on_canvas // sides + home
            return tuple(np.clip(place, 0, last).tolist())

        return [Traces.of(found.atoms, frames, on_grid) for frames, found in self._scenes]


def _canvas(block: Block, sides: Shape) -> Canvas:
    """On the filters' grid, where the block's frames have these `sides`."""
    assert block.fields is not None
    box, frame = block.region[1:], block.stack.axes.spanned_shape[1:]
    scales = np.divide(sides, sides_of(box))
    starts = np.rint(scales * corner(box)).astype(int).tolist()
    return Canvas(
        block.fields * scales.astype(np.float32).reshape(-1, *[1] * len(sides)),
        tuple(np.rint(scales * frame).astype(int).tolist()),
        tuple(slice(at, at + side) for at, side in zip(starts, sides, strict=True)),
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


def _spare_what_resampling_lost(residual: Array, variance: Array) -> None:
    for part, window, beyond in _RESAMPLED:
        lost = residual[part]
        lost -= lost * garrote(local_means(lost * lost / variance[part], window), beyond)


def _spared(atoms: Atoms) -> Array:
    """At each pixel, the share of the residual that stays, on top of what the atoms keep."""
    kept = atoms.errors[..., 0].mean(axis=-1)
    changing = np.reshape([tile.learned > 0 for _, tile in sorted(atoms.tiles.items())], kept.shape)
    shares = np.sqrt(np.maximum(_LEAST_LEFT**2 - kept, 0)) * changing
    return along(shares, [cover.T for cover in atoms.tiling.covers])
