"""Fitting a plan to each kind of noise in an image, and finding each slice's plan."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from ..core.runtime import parallel_map, portion
from ..core.slices import sample_indices, some_planes
from ..core.types import Array, Shape
from .methods import DENOISERS
from .noise.conditioning import Conditioner
from .noise.estimate import Noise, NoiseKind
from .noise.rician import Floor
from .noise.survey import Survey, disagreement, measure_slices, signature_of, some_frames, survey
from .options import Options
from .plan import Plan
from .series_plan import SAME_LEVEL, SeriesPlan
from .stack import LEAST_SAMPLE_PIXELS, Stack

_WATCHED_FRAMES = 16


def _conditioner(
    stack: Stack, options: Options, kind: NoiseKind, blocks: list[Array]
) -> Conditioner:
    profiles = list(kind.profiles) * (stack.components // len(kind.profiles))
    series = stack.series is not None
    return Conditioner.fit(
        some_frames(blocks, LEAST_SAMPLE_PIXELS) if series else blocks,
        profiles if series else [profile.in_mean(1) for profile in profiles],
        strength=options.strength,
        blind=options.sigma is None,
        frames=stack.axes.spanned_shape[0] if series else 1,
    )


def _floors(
    stack: Stack, options: Options, kind: NoiseKind, blocks: list[Array]
) -> tuple[Floor, ...]:
    if not stack.magnitude or not all(profile.sigma for profile in kind.profiles):
        return ()
    if options.sigma is not None:
        return tuple(Floor(profile.sigma) for profile in kind.profiles)
    parts = enumerate(kind.profiles)
    return tuple(Floor.measure(p.in_mean(1), some_planes(blocks, n)) for n, p in parts)


def fit_plan(stack: Stack, options: Options, kind: NoiseKind, blocks: list[Array]) -> Plan:
    """`blocks` are a sample of the slices that have this kind of noise."""
    denoiser, axes = DENOISERS[options.method], stack.frames.axes
    conditioner = _conditioner(stack, options, kind, blocks)
    floors = _floors(stack, options, kind, blocks)
    fit = partial(
        Plan.fit,
        fit_prior=partial(denoiser.fit, **options.own),
        shape=conditioner.shape_on_grid(axes.spanned_shape),
        spacing=conditioner.spacing_on_grid(axes.relative_steps(axes.spanned)),
        seed=options.seed,
        keeps_flux=not denoiser.published,
    )
    if stack.series is None or denoiser.along_series is None:
        return replace(fit(blocks, conditioner), floors=floors)
    # The patches' model serves the mean picture, so that is what it learns from.
    frames = blocks[0].shape[1]
    profiles = tuple(profile.in_mean(frames) for profile in conditioner.profiles)
    means = [block.mean(axis=1) for block in blocks]
    still = fit(means, replace(conditioner, profiles=profiles, series=False)).prior
    prior = denoiser.along_series(still, conditioner.shape_on_grid(stack.axes.spanned_shape))
    return SeriesPlan(
        conditioner, prior, not denoiser.published, floors, blind=options.sigma is None
    )


def _following_level(stack: Stack, options: Options, plan: Plan, index: Shape) -> Plan:
    """If the noise's level changes along this series, a plan that measures it in every frame."""
    if not isinstance(plan, SeriesPlan) or not plan.blind or not options.strength:
        return plan
    _, (_, *window) = stack.windows([index], 1)[0]
    times = sample_indices(stack.axes.spanned_shape[:1], _WATCHED_FRAMES)
    frames = np.concatenate([stack.read(index, (slice(t, t + 1), *window)) for (t,) in times], 1)
    levels = plan.conditioner.forward(frames).frame_levels()
    levels = levels[np.isfinite(levels)]
    if len(levels) == 0 or np.divide(*np.quantile(levels, [0.85, 0.15])) < SAME_LEVEL:
        return plan
    shares = [
        1 + profile.fixed_share(profile.intensity).mean() for profile in plan.conditioner.profiles
    ]
    return replace(plan, usual_level=float(np.mean(shares)))


@dataclass(frozen=True)
class Planner:
    """One plan for each kind of noise that a sample showed. All learning is over once it exists."""

    options: Options
    noise: Noise
    plans: tuple[Plan, ...]
    _chosen: dict[Shape, Plan] = field(default_factory=dict, compare=False, repr=False)

    @classmethod
    def fit(cls, whole: Stack, options: Options, found: Survey | None = None) -> Planner:
        """`found` saves looking at the noise again, if that has been done."""
        stack, given = whole.cached(), options.noise
        if given is None:
            with portion(0.5, "Measuring noise"):
                found = found or survey(stack)
        else:
            found = [
                (replace(kind, channel=channel), stack.sample_indices(channel))
                for channel in range(stack.channels)
                for kind in given.kinds
                if kind.channel == channel % given.channels
            ]
        with portion(0.5, "Learning"):
            plans = tuple(
                parallel_map(lambda f: fit_plan(stack, options, f[0], stack.sample(f[1])), found)
            )
        planner = cls(options, Noise(tuple(kind for kind, _ in found)), plans)
        for plan, (_, members) in zip(plans, found, strict=True) if given is None else ():
            for index in members:
                planner._chosen[index] = _following_level(stack, options, plan, index)
        return planner

    def plan_for(self, stack: Stack, index: Shape) -> Plan:
        """The plan whose noise the slice has; or else the nearest, with the slice's own noise."""
        if index not in self._chosen:
            plan = self._choose(stack, index)
            self._chosen[index] = _following_level(stack, self.options, plan, index)
        return self._chosen[index]

    def _choose(self, stack: Stack, index: Shape) -> Plan:
        given, kinds = self.options.noise is not None, self.noise.kinds
        own = [n for n, kind in enumerate(kinds) if kind.channel == stack.channel_of(index)]
        if given and len(own) == 1:
            return self.plans[own[0]]
        signature = signature_of(stack, index)
        apart, best = min((disagreement(stack, signature, kinds[n].signature), n) for n in own)
        if given or apart <= 1:
            return self.plans[best]
        kind = measure_slices(stack, [index], signature)
        own_noise = (stack, self.options, kind, stack.sample([index]))
        return replace(
            self.plans[best], conditioner=_conditioner(*own_noise), floors=_floors(*own_noise)
        )
