"""The second step of denoising: from the `Noise` to a `Plan` for each slice."""

from __future__ import annotations

import hashlib
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from ..core.arrays import output_dtype
from ..core.runtime import parallel_map, portion
from ..core.types import Array, Shape
from ..noise.copies import Copies
from ..noise.findings import KINDS, Choices
from ..noise.profile import NoiseProfile
from .conditioning import Conditioner
from .methods import DENOISERS
from .options import Options
from .plan import BlockPlan
from .series_plan import SeriesPlan
from .stack import LEAST_SAMPLE_PIXELS, Stack
from .survey import Survey, disagreement, measure_blocks, signature_of, some_frames, survey

# Single precision must resolve the noise into this many steps.
_STEPS_IN_NOISE = 16

AnyPlan = BlockPlan | SeriesPlan


def _originals(blocks: list[Array], profiles: Sequence[NoiseProfile]) -> list[Array]:
    lines = any(profile.repeats > 1 for profile in profiles)
    return [Copies.of(block, lines, None).dropped(block) for block in blocks]


def _conditioner(
    stack: Stack, options: Options, profiles: Sequence[NoiseProfile], blocks: list[Array]
) -> Conditioner:
    profiles = list(profiles) * (stack.components // len(profiles))
    series = stack.series is not None
    return Conditioner.fit(
        some_frames(blocks, LEAST_SAMPLE_PIXELS) if series else blocks,
        profiles if series else [profile.in_mean(1) for profile in profiles],
        strength=options.strength,
        blind=options.sigma is None,
        frames=stack.axes.spanned_shape[0] if series else 1,
    )


def fit_plan(
    stack: Stack, options: Options, profiles: Sequence[NoiseProfile], blocks: list[Array]
) -> AnyPlan:
    """`blocks` are a sample of the slices that have this noise."""
    denoiser, axes = DENOISERS[options.method], stack.frames.axes
    blocks = _originals(blocks, profiles)
    conditioner = _conditioner(stack, options, profiles, blocks)
    fit = partial(
        BlockPlan.fit,
        fit_prior=partial(denoiser.fit, **options.own),
        shape=conditioner.shape_on_grid(axes.spanned_shape),
        spacing=conditioner.spacing_on_grid(axes.relative_steps(axes.spanned)),
        seed=options.seed,
        keeps_flux=not denoiser.published,
    )
    if stack.series is None or denoiser.along_series is None:
        return fit(blocks, conditioner)
    # The patches' model serves the mean picture, so that is what it learns from.
    in_mean = (profile.in_mean(blocks[0].shape[1]) for profile in conditioner.profiles)
    still = replace(conditioner, profiles=tuple(in_mean), series=False, blind=False)
    prior = denoiser.along_series(
        fit([block.mean(axis=1) for block in blocks], still).prior,
        conditioner.shape_on_grid(stack.axes.spanned_shape),
    )
    prior = replace(prior, is_mri=stack.magnitude or stack.is_complex)
    return SeriesPlan(conditioner, prior, not denoiser.published)


class Planner:
    """One plan for each kind of noise that the sample showed. All learning is over once it exists.

    The sampled slices have theirs in `assigned`. Any other gets one when it is first read.
    """

    def __init__(self, whole: Stack, options: Options, found: Survey | None = None) -> None:
        """`found` saves looking at the noise again, if that has been done."""
        stack = whole.cached()
        with portion(0.5, "Measuring noise"):
            found = found or survey(stack, options)
        self.options, self.noise = options, found.noise

        def fit(number: int) -> tuple[AnyPlan, float, bytes]:
            blocks = stack.sample(found.members[number])
            peak = max(np.nanmax(np.abs(block), initial=0) for block in blocks)
            digest = hashlib.sha256(b"".join(block.tobytes() for block in blocks)).digest()
            return (
                fit_plan(stack, options, found.noise.kinds[number].profiles, blocks),
                peak,
                digest,
            )

        with portion(0.5, "Learning"):
            self.plans, peaks, digests = zip(
                *parallel_map(fit, range(len(found.members))), strict=True
            )
        # Stands for the data, where those are too many to read.
        self.sample_digest = b"".join(digests)
        self.dtype = self._dtype(np.dtype(stack.source.dtype), max(peaks))
        self.assigned: dict[Shape, AnyPlan] = {}
        for plan, members in zip(self.plans, found.members, strict=True):
            self.assigned |= dict.fromkeys(members if options.noise is None else (), plan)

    def _dtype(self, given: np.dtype[Any], peak: float) -> np.dtype[Any]:
        """The result's. Large integers need double precision to hold their noise."""
        if given.kind in "iu" and given.itemsize > 2:
            step, sigma = np.spacing(np.float32(peak)), np.min(self.noise.sigma)
            if step > 1 or 0 < sigma < _STEPS_IN_NOISE * step:
                return np.dtype(np.float64)
        return output_dtype(given)

    def plan_for(self, stack: Stack, index: Shape) -> AnyPlan:
        if index not in self.assigned:
            with portion(0):
                self._assign(stack, index)
        return self.assigned[index]

    def _assign(self, stack: Stack, index: Shape) -> None:
        """The plan whose noise the slice has; or else the nearest, with the slice's own noise."""
        given, kinds = self.options.noise is not None, self.noise.kinds
        own = [n for n, kind in enumerate(kinds) if kind.channel == stack.channel_of(index)]
        apart, best = 0.0, own[0]
        if not given or len(own) > 1:
            signature = signature_of(stack, index)
            apart, best = min((disagreement(stack, signature, kinds[n].signature), n) for n in own)
        plan = self.plans[best]
        if apart > 1 and not given:
            # The result's notes are of the sample, so nothing goes that they do not name.
            named = {finding.kind for finding in self.noise.findings if finding.reason}
            choices = Choices(
                tuple(kind for kind in self.options.choices.remove if kind in named),
                tuple(kind for kind in KINDS if kind not in named),
            )
            profiles = measure_blocks(stack, blocks := stack.sample([index]), choices)
            own_noise = _conditioner(stack, self.options, profiles, _originals(blocks, profiles))
            plan = replace(plan, conditioner=own_noise)
        self.assigned[index] = plan
