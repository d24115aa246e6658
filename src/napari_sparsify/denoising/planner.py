"""The second step of denoising: from the `Noise` to a `Plan` for each slice.

A slice is one image, volume or movie of the `Stack`, and its index is its position on the batch
axes.
"""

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

# Single precision must resolve the noise's standard deviation into this many steps.
_STEPS_IN_NOISE = 16


class Planner:
    """The plans for an image: one for each kind of noise that a sample of its slices showed.

    Making it measures the noise and learns the models of patches.

    Attributes
    ----------
    options, noise
        The user's options, and the noise that was measured or given.
    plans
        The plan for each of ``noise.kinds``.
    assigned
        The plan of each slice, by its index. A slice that is missing gets one from `plan_for`.
    dtype
        The type of the result.
    sample_digest
        A digest of the sampled values. It identifies data that are too large to read whole.
    """

    def __init__(self, whole: Stack, options: Options, found: Survey | None = None) -> None:
        """Fit the plans to the `whole` image. Pass its survey as `found`, if that is at hand."""
        stack = whole.cached()
        with portion(0.5, "Measuring noise"):
            found = found or survey(stack, options)
        self.options, self.noise = options, found.noise

        def fit(number: int) -> tuple[Plan, float, bytes]:
            """Return the plan for one kind of noise, and its sample's peak magnitude and digest."""
            blocks = stack.sample(found.members[number])
            peak = max(np.nanmax(np.abs(block), initial=0) for block in blocks)
            digest = hashlib.sha256(b"".join(block.tobytes() for block in blocks)).digest()
            plan = fit_plan(stack, options, found.noise.kinds[number].profiles, blocks)
            return plan, peak, digest

        with portion(0.5, "Learning"):
            self.plans, peaks, digests = zip(
                *parallel_map(fit, range(len(found.members))), strict=True
            )
        self.sample_digest = b"".join(digests)
        self.dtype = self._dtype(np.dtype(stack.source.dtype), max(peaks))
        self.assigned: dict[Shape, Plan] = {}
        if options.noise is None:
            for plan, members in zip(self.plans, found.members, strict=True):
                self.assigned |= dict.fromkeys(members, plan)

    def _dtype(self, given: np.dtype[Any], peak: float) -> np.dtype[Any]:
        """Return the result's type, for an input of the type `given` whose values reach `peak`.

        Large integers need double precision to hold their noise.
        """
        if given.kind in "iu" and given.itemsize > 2:
            step, sigma = np.spacing(np.float32(peak)), np.min(self.noise.sigma)
            if step > 1 or 0 < sigma < _STEPS_IN_NOISE * step:
                return np.dtype(np.float64)
        return output_dtype(given)

    def __getstate__(self) -> dict[str, Any]:
        """Copy `assigned`, since other threads may be adding to it while it is pickled."""
        return vars(self) | {"assigned": dict(self.assigned)}

    def limited_to(self, indices: list[Shape], key: Region) -> Planner:
        """Return a light copy for the slices at `indices`, with any noise map cut to `key`."""
        limited = Planner.__new__(Planner)
        vars(limited).update(vars(self))  # copy.copy would copy all that is assigned
        limited.assigned = {at: self.assigned[at] for at in indices if at in self.assigned}
        if (sigma_map := self.options.sigma_map) is not None:
            limited.options = replace(self.options, sigma_map=Excerpt.of(sigma_map, key))
        return limited

    def plan_for(self, stack: Stack, index: Shape) -> Plan:
        """Return the plan for the slice at `index`, sampling it from `stack` if it has none yet.

        If its noise is unlike that of every plan, it is measured in full now, unless the user gave
        the noise.
        """
        if index not in self.assigned:
            with portion(0):
                self._assign(stack, index)
        return self.assigned[index]

    def _assign(self, stack: Stack, index: Shape) -> None:
        """Give a slice the plan whose noise is most like its own.

        If they disagree and the noise was not given, the plan is refitted to the slice's measured
        noise, and keeps its filter.
        """
        is_given = self.options.noise is not None
        kinds = self.noise.kinds
        candidates = [n for n, kind in enumerate(kinds) if kind.channel == stack.channel_of(index)]
        distance, best = 0.0, candidates[0]
        if not is_given or len(candidates) > 1:
            signature = signature_of(stack, index)
            distance, best = min(
                (disagreement(stack, signature, kinds[n].signature), n) for n in candidates
            )
        plan = self.plans[best]
        if distance > 1 and not is_given:
            # The result's notes describe the sample, so only the kinds that they name are removed.
            named = {finding.kind for finding in self.noise.findings if finding.reason}
            choices = Choices(
                tuple(kind for kind in self.options.choices.remove if kind in named),
                tuple(kind for kind in KINDS if kind not in named),
            )
            profiles = measure_blocks(stack, blocks := stack.sample([index]), choices)
            plan = replace(plan, conditioner=fit_conditioner(stack, self.options, profiles, blocks))
        self.assigned[index] = plan
