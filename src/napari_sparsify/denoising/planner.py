"""The second step of denoising: from the `Noise` to a `Plan` for each slice."""

from __future__ import annotations

import hashlib
from dataclasses import replace
from typing import Any

import numpy as np

from ..core.arrays import output_dtype
from ..core.excerpt import Excerpt
from ..core.runtime import parallel_map, portion
from ..core.types import Region, Shape
from ..noise.findings import KINDS, Choices
from .fitting import fit_conditioner, fit_plan
from .options import Options
from .plan import Plan
from .stack import Stack
from .survey import Survey, disagreement, measure_blocks, signature_of, survey

# Single precision must resolve the noise into this many steps.
_STEPS_IN_NOISE = 16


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

        def fit(number: int) -> tuple[Plan, float, bytes]:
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
        self.assigned: dict[Shape, Plan] = {}
        for plan, members in zip(self.plans, found.members, strict=True):
            self.assigned |= dict.fromkeys(members if options.noise is None else (), plan)

    def _dtype(self, given: np.dtype[Any], peak: float) -> np.dtype[Any]:
        """The result's. Large integers need double precision to hold their noise."""
        if given.kind in "iu" and given.itemsize > 2:
            step, sigma = np.spacing(np.float32(peak)), np.min(self.noise.sigma)
            if step > 1 or 0 < sigma < _STEPS_IN_NOISE * step:
                return np.dtype(np.float64)
        return output_dtype(given)

    def __getstate__(self) -> dict[str, Any]:
        """Other threads may be assigning plans while it is pickled."""
        return vars(self) | {"assigned": dict(self.assigned)}

    def limited_to(self, indices: list[Shape], key: Region) -> Planner:
        """A light copy for the slices at these `indices`, with the user's map at `key` alone."""
        limited = Planner.__new__(Planner)
        vars(limited).update(vars(self))  # copy.copy would copy all that is assigned
        limited.assigned = {at: self.assigned[at] for at in indices if at in self.assigned}
        if (sigma_map := self.options.sigma_map) is not None:
            limited.options = replace(self.options, sigma_map=Excerpt.of(sigma_map, key))
        return limited

    def plan_for(self, stack: Stack, index: Shape) -> Plan:
        """That of the slice at `index`, which is sampled for it if it has none yet."""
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
            plan = replace(plan, conditioner=fit_conditioner(stack, self.options, profiles, blocks))
        self.assigned[index] = plan
