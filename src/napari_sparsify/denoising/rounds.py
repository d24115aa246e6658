"""Removing noise in rounds of group filters, each of which takes out a part (LIChI)."""

import math

import numpy as np

from ..core.patches import patch_sums
from ..core.runtime import steps
from ..core.types import Array, Shape
from ..models.groups import Grouping, Groups, aggregate_groups, combination_weights

_ROUNDS = 6


def filter_in_rounds(
    noisy: Array, pilot: Array, variance: Array, grouping: Grouping, origin: Shape
) -> Array:
    """Denoise (components, *axes). All components share the groups of the first."""
    noise = patch_sums(variance, (1, *grouping.patch))
    current = noisy
    for number in steps(range(1, _ROUNDS + 1)):
        target = 0.75 * (1 - number / _ROUNDS)
        # Each round moves the references, so that no pixel is always at a patch's edge.
        phase = tuple(start + number * (2 + axis) for axis, start in enumerate(origin))
        guide = pilot[0] if number == 1 else current[0]
        removed = patch_sums((noisy - current) ** 2, (1, *grouping.patch))
        pilot, kept = _round(current, pilot, guide, noise, removed, grouping, target, phase)
        current = pilot + kept * (current - pilot)
    return pilot


def _round(
    current: Array,
    pilot: Array,
    guide: Array,
    noise: Array,
    removed: Array,
    grouping: Grouping,
    target: float,
    phase: Shape,
) -> tuple[Array, Array]:
    """The next pilot, and the share of what it removes that must stay to leave `target` noise."""

    def estimate(groups: Groups) -> tuple[list[Array], list[Array]]:
        sums: list[Array] = []
        tallies: list[Array] = []
        for part in range(len(current)):
            noise_energy = groups.values(noise[part]).mean(axis=1)
            left = 1 - np.sqrt(groups.values(removed[part]).mean(axis=1) / noise_energy)
            left = np.maximum(left, target + 0.01)
            theta, weights = combination_weights(
                groups.patches(pilot[part]), noise_energy * left**2
            )
            weights *= math.prod(grouping.patch) / noise_energy[:, None]
            theta *= weights[..., None]
            sums.append(groups.add_patches(theta @ groups.patches(current[part])))
            tallies += map(groups.add_values, (weights, weights * (target / left)[:, None]))
        return sums, tallies

    sums, tallies = aggregate_groups(guide, grouping, phase, estimate)
    return sums / tallies[::2], tallies[1::2] / tallies[::2]
