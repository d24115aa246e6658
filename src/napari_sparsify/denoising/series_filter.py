"""Filtering a block of a series: learning from its registered frames, and denoising each frame.

A *run* is a few consecutive frames of the block, and a *scene* is the frames that show one view.
The *residual* is the input minus the estimate: what is to be removed.
"""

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

# Resampling loses a little of the sharpest detail, and of a frame's outermost lines. Each entry is
# a part of the frame, a window, and a threshold. What was lost goes back where the residual's
# energy in the window is that many times the noise's.
_RESAMPLING_CHECKS: tuple[tuple[Any, Shape, float], ...] = (
    (np.s_[...], (5, 5), 3.0),
    *((np.s_[..., end, :], (1, 15), 2.0) for end in (np.s_[:2], np.s_[-2:])),
    *((np.s_[..., end], (15, 1), 2.0) for end in (np.s_[:2], np.s_[-2:])),
)
# Where an MRI series changes faintly, as in fMRI, it keeps this share of its noise's standard
# deviation. With less, a time course is so clean that the faintest leak from its neighbours passes
# a t-test.
_LEAST_NOISE_LEFT = 0.21
# A tile's changes cease to be faint between these mean squares, over the noise's variance. Strong
# changes need no noise left, since nobody tests whether a decay or a diffusion weighting is there.
_FAINT_MEAN_SQUARES = (0.5, 1.5)
# Between these sums of the same squares, the changes cease to be chance.
_SIGNIFICANT_ENERGIES = (100.0, 200.0)


class SeriesFilter:
    """What was learned from a block's frames, scene by scene. Call it to denoise one of its runs.

    Making it reads, registers and filters all the frames, which is most of the work. `read` gives a
    run's values, as `Block.read` does.
    """

    def __init__(self, block: Block, plan: Plan, read: Callable[[slice], Array]) -> None:
        prior = plan.prior
        assert isinstance(prior, SeriesPrior)
        with portion(0.15):
            self._registered = registered = RegisteredBlock(block, plan, read)
        with portion(0):
            scenes = registered.scenes()
        self._estimates: list[Estimate] = []
        for scene in scenes:
            with portion(0.85 * len(scene.frames) / block.length):
                self._estimates.append(prior(scene, registered.still_pattern, plan.variance_factor))
        # One map for each estimate in an MRI series, and none in any other.
        self._spared = [_spared_share(estimate) for estimate in self._estimates if prior.is_mri]

    def __call__(self, run: slice, block: Array) -> Array:
        """Denoise a `run`'s values `block` (components, frames, *axes) in place, and return them.

        The estimate is moved back onto each frame, so the result is not registered.
        """
        registered = self._registered
        plan, canvas = registered.plan, registered.canvas
        findings = registered.findings[run.start]
        signal = registered.block.signal(plan.conditioner, run, plan.mend(block))
        shape = findings.copies.dropped(block).shape
        signal.copies = findings.copies
        signal.untouched = np.zeros(shape, bool)
        if findings.untouched.size:
            bits = np.unpackbits(findings.untouched, count=math.prod(shape))
            signal.untouched = bits.view(bool).reshape(shape)
        if signal.untouched.all():
            return block
        # The variance was stored with the frames, so only a magnitude's floor needs `level` again.
        has_floor = plan.conditioner.has_floor
        signal.through(fit for fit in plan.stages if fit is not stages.level or has_floor)
        residual = signal.values.copy()
        deviation = registered.frames_on_canvas.deviation[run]
        views = [deviation[frame - run.start, :, *canvas.view(frame)] for frame in findings.frames]
        variance = np.square(np.stack(views, axis=1), dtype=np.float32)
        # The stored variance includes the fixed pattern only if the scene moves. Here it always
        # counts.
        variance *= np.float32(
            plan.variance_factor * (1 + registered.fixed_share) / (1 + registered.moving_pattern)
        )
        for estimate in self._estimates:
            frames = estimate.scene.frames
            shown = slice(*np.searchsorted(frames, [run.start, run.stop]).tolist())
            if shown.start < shown.stop:
                estimated = estimate.frames(shown).swapaxes(0, 1)
                for frame, values in zip(frames[shown], estimated, strict=True):
                    number = int(np.searchsorted(findings.frames, frame))
                    residual[:, number] -= canvas.unregister(values, frame)
        # The values that fill a gap differ from one reading to the next, and must not spread.
        measured = ~signal.gaps.any(axis=0)
        with portion(0):
            residual -= lost_flashes(signal.values - residual, residual * measured, variance)
        for number, frame in enumerate(findings.frames):
            if canvas.moves:
                _spare_what_resampling_lost(residual[:, number], variance[:, number])
            for estimate, spared in zip(self._estimates, self._spared, strict=False):
                residual[:, number] *= 1 - spared[canvas.view(frame)] * (
                    frame in estimate.scene.frames
                )
        return subtracted(block, signal, residual, variance)

    def learned(self) -> list[Learned]:
        """Return what a result keeps of each scene's estimate."""
        box, canvas = self._registered.block.region[1:], self._registered.canvas
        return [Learned.of(estimate, canvas, box) for estimate in self._estimates]


def _spare_what_resampling_lost(residual: Array, variance: Array) -> None:
    """Shrink one frame's `residual` in place, where it is too strong to be noise.

    That part then stays in the result. The residual and its noise's `variance` are (components,
    *axes).
    """
    for part, window, threshold in _RESAMPLING_CHECKS:
        lost = residual[part]
        lost -= lost * garrote(local_means(lost * lost / variance[part], window), threshold)


def _spared_share(estimate: Estimate) -> Array:
    """Return the share of the residual that an MRI series keeps, at each pixel of the canvas.

    With the noise that the atoms keep, it makes up `_LEAST_NOISE_LEFT` where changes are faint.
    """
    tiling = estimate.atoms.tiling
    shares = np.zeros(tiling.counts, np.float32)
    for place, tile in estimate.atoms.tiles.items():
        images = tile.images / estimate.scene.deviation[tiling.region(place)].ravel()
        energy = row_energy(images) @ np.sum(tile.traces**2, axis=(1, 2))
        values = images.shape[1] * math.prod(tile.traces.shape[1:])
        missing = math.sqrt(max(_LEAST_NOISE_LEFT**2 - tile.kept.mean(), 0))
        shares[place] = (
            missing
            * smoothstep(energy, _SIGNIFICANT_ENERGIES)
            * (1 - smoothstep(energy / values, _FAINT_MEAN_SQUARES))
        )
    return multiply_axes(shares, [cover.T for cover in tiling.covers])
