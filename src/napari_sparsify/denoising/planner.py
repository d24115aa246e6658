"""Fitting a plan to each kind of noise in an image, and finding each slice's plan."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from functools import partial

from ..core.runtime import parallel_map, portion
from ..core.types import Array, Shape
from .methods import DENOISERS
from .noise.conditioning import Conditioner
from .noise.estimate import Noise, NoiseKind
from .noise.survey import Survey, disagreement, measure_slices, signature_of, survey
from .options import Options
from .plan import Plan
from .stack import Stack


def _conditioner(
    stack: Stack, options: Options, kind: NoiseKind, blocks: list[Array]
) -> Conditioner:
    profiles = [profile.scaled(options.strength) for profile in kind.profiles]
    profiles *= stack.components // len(profiles)
    return Conditioner.fit(blocks, profiles, blind=options.sigma is None)


def fit_plan(stack: Stack, options: Options, kind: NoiseKind, blocks: list[Array]) -> Plan:
    """`blocks` are a sample of the slices that have this kind of noise."""
    denoiser, axes = DENOISERS[options.method], stack.axes
    return Plan.fit(
        blocks,
        _conditioner(stack, options, kind, blocks),
        partial(denoiser.fit, **options.own),
        shape=axes.spanned_shape,
        spacing=axes.relative_steps(axes.spanned),
        seed=options.seed,
        keeps_flux=denoiser.keeps_flux,
    )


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
            planner._chosen.update(dict.fromkeys(members, plan))
        return planner

    def plan_for(self, stack: Stack, index: Shape) -> Plan:
        """The plan whose noise the slice has; or else the nearest, with the slice's own noise."""
        if index not in self._chosen:
            self._chosen[index] = self._choose(stack, index)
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
        conditioner = _conditioner(stack, self.options, kind, stack.sample([index]))
        return replace(self.plans[best], conditioner=conditioner)
