"""Filtering a block of a series: learn from its scenes at rest, and go back to each frame."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ..core.algebra import row_energy, smoothstep
from ..core.patches import local_means
from ..core.runtime import portion
from ..core.types import Array, Shape
from ..priors.gains import garrote
from ..priors.lapped import multiply_axes
from ..series.estimate import Estimate
from ..series.prior import SeriesPrior
from ..series.responses import lost_flashes
from . import stages
from .block import Block
from .learned import Learned
from .plan import Plan, subtracted
from .registered_block import RegisteredBlock

# Resampling loses a little of the sharpest detail, and of a frame's outermost lines. In each part,
# that goes back where the residual's energy in the window is so many times the noise's.
_RESAMPLED: tuple[tuple[Any, Shape, float], ...] = (
    (np.s_[...], (5, 5), 3.0),
    *((np.s_[..., end, :], (1, 15), 2.0) for end in (np.s_[:2], np.s_[-2:])),
    *((np.s_[..., end], (15, 1), 2.0) for end in (np.s_[:2], np.s_[-2:])),
)
# Where an MRI series changes faintly, as in fMRI, it keeps this share of its noise's deviation.
# With less, a time course is so clean that the faintest leak from its neighbours passes a t-test.
_LEAST_LEFT = 0.21
# Between these mean squares of a tile's changes, over the noise's variance, they cease to be faint.
# Nobody tests whether a decay or a diffusion weighting is there.
_FAINT = (0.5, 1.5)
# Between these sums of those squares, they cease to be chance.
_PRESENT = (100.0, 200.0)


class SeriesFilter:
    """What was learned from a block's frames, scene by scene. Call it to denoise one of its runs.

    `read` gives a run's values, as `Block.read` does.
    """

    def __init__(self, block: Block, plan: Plan, read: Callable[[slice], Array]) -> None:
        prior = plan.prior
        assert isinstance(prior, SeriesPrior)
        with portion(0.15):
            self._at_rest = at_rest = RegisteredBlock(block, plan, read)
        with portion(0):
            scenes = at_rest.scenes()
        self._estimates: list[Estimate] = []
        for scene in scenes:
            with portion(0.85 * len(scene.frames) / block.length):
                self._estimates.append(prior(scene, at_rest.still_pattern, plan.variance_factor))
        self._spared = [_spared(estimate) for estimate in self._estimates if prior.is_mri]

    def __call__(self, run: slice, block: Array) -> Array:
        """Denoise, in place, the values (components, frames, *axes) of one of the block's runs."""
        at_rest = self._at_rest
        plan, canvas, found = at_rest.plan, at_rest.canvas, at_rest.findings[run.start]
        signal = at_rest.block.signal(plan.conditioner, run, plan.mend(block))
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
        residual, deviation = signal.values.copy(), at_rest.frames_on_canvas.deviation[run]
        views = [deviation[frame - run.start, :, *canvas.view(frame)] for frame in found.frames]
        variance = np.square(np.stack(views, axis=1), dtype=np.float32)
        variance *= np.float32(
            plan.variance_factor * (1 + at_rest.fixed) / (1 + at_rest.moving_pattern)
        )
        for estimate in self._estimates:
            frames = estimate.scene.frames
            shown = slice(*np.searchsorted(frames, [run.start, run.stop]).tolist())
            if shown.start < shown.stop:
                resting = estimate.frames(shown).swapaxes(0, 1)
                for frame, values in zip(frames[shown], resting, strict=True):
                    number = int(np.searchsorted(found.frames, frame))
                    residual[:, number] -= canvas.unregister(values, frame)
        # What stands in for a gap differs from one reading to the next, and must not spread.
        measured = ~signal.gaps.any(axis=0)
        with portion(0):
            residual -= lost_flashes(signal.values - residual, residual * measured, variance)
        for number, frame in enumerate(found.frames):
            if canvas.moves:
                _spare_what_resampling_lost(residual[:, number], variance[:, number])
            for estimate, spared in zip(self._estimates, self._spared, strict=False):
                residual[:, number] *= 1 - spared[canvas.view(frame)] * (
                    frame in estimate.scene.frames
                )
        return subtracted(block, signal, residual, variance)

    def learned(self) -> list[Learned]:
        """What a result keeps of each scene."""
        box, canvas = self._at_rest.block.region[1:], self._at_rest.canvas
        return [Learned.of(estimate, canvas, box) for estimate in self._estimates]


def _spare_what_resampling_lost(residual: Array, variance: Array) -> None:
    for part, window, beyond in _RESAMPLED:
        lost = residual[part]
        lost -= lost * garrote(local_means(lost * lost / variance[part], window), beyond)


def _spared(estimate: Estimate) -> Array:
    """At each pixel, the share of the residual that stays, on top of what the atoms keep."""
    tiling, shares = estimate.atoms.tiling, np.zeros(estimate.atoms.tiling.counts, np.float32)
    for place, tile in estimate.atoms.tiles.items():
        images = tile.images / estimate.scene.deviation[tiling.region(place)].ravel()
        energy = row_energy(images) @ np.sum(tile.traces**2, axis=(1, 2))
        values = images.shape[1] * math.prod(tile.traces.shape[1:])
        missing = math.sqrt(max(_LEAST_LEFT**2 - tile.kept.mean(), 0))
        shares[place] = (
            missing * smoothstep(energy, _PRESENT) * (1 - smoothstep(energy / values, _FAINT))
        )
    return multiply_axes(shares, [cover.T for cover in tiling.covers])
