"""Groups of similar patches, and the linear filter that is learned for each.

After Herbreteau and Kervrann's NL-Ridge and LIChI: each patch of a group becomes the affine
combination of the group's patches that is best for a pilot estimate.
"""

import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ..core.algebra import invert_positive_definite
from ..core.patches import boxes, even_size, patch_grid, spread_over_patches
from ..core.runtime import parallel_map
from ..core.types import Array, Region, Shape
from .lapped import window_starts
from .matching import PatchTable, nearest_patches


@dataclass(frozen=True)
class Grouping:
    """Groups of `size` patches, for references every `step`, from within at least `radius`.

    Along each axis, so many references `together` share a search window.
    """

    patch: Shape
    size: int
    step: Shape
    radius: Shape
    together: Shape | None = None


@dataclass(frozen=True)
class Groups:
    """The groups of one part of an image. `members` are corners within `box`, (groups, size)."""

    patch: Shape
    box: Region
    members: tuple[Array, ...]

    @property
    def pixels(self) -> Region:
        return _covered(self.box, self.patch)

    def patches(self, image: Array) -> Array:
        """(groups, size, pixels of a patch)."""
        return PatchTable(image[self.pixels], self.patch).take(self.members)

    def values(self, by_patch: Array) -> Array:
        return np.asarray(by_patch[self.box][self.members])

    def add_patches(self, patches: Array) -> Array:
        """The adjoint of `patches`."""
        total = np.zeros(_shape(self.pixels), np.float32)
        if self.patch[-1] % 2:
            np.add.at(total.ravel(), self._pixel_places, patches.ravel())
        else:  # as complex numbers, two pixels are added at once
            pairs = np.ndarray((total.size - 1,), np.complex64, total, strides=(total.itemsize,))
            np.add.at(pairs, self._pixel_places, patches.ravel().view(np.complex64))
        return total

    def add_values(self, values: Array) -> Array:
        """The adjoint of `values`."""
        total = np.zeros(_shape(self.box), np.float32)
        np.add.at(
            total.ravel(), np.ravel_multi_index(self.members, total.shape).ravel(), values.ravel()
        )
        return total

    @cached_property
    def _pixel_places(self) -> Array:
        shape = _shape(self.pixels)
        offsets = np.ravel_multi_index(tuple(np.indices(self.patch)), shape).ravel()
        offsets = offsets[:: 2 - self.patch[-1] % 2]
        return np.asarray(
            np.ravel_multi_index(self.members, shape).reshape(-1, 1) + offsets
        ).ravel()


def _shape(region: Region) -> Shape:
    return tuple(span.stop - span.start for span in region)


def _covered(box: Region, patch: Shape) -> Region:
    return tuple(slice(s.start, s.stop + side - 1) for s, side in zip(box, patch, strict=True))


def combination_weights(pilots: Array, noise_energy: Array | float) -> tuple[Array, Array]:
    """Theta = I - a (X X^T + a I)^-1 + 1 1^T / k, for centred pilot patches X (k x n).

    Also returns each row's weight: the less noise it lets through, the more it counts.
    """
    k = pilots.shape[1]
    pilots = pilots - np.full((1, k), 1 / k, np.float32) @ pilots
    # With a copy, NumPy takes the plain product, which is much faster than its symmetric one.
    gram = pilots @ pilots.mT.copy()
    diagonal = gram.reshape(len(gram), -1)[:, :: k + 1]
    # The floor keeps the condition number within what single precision can invert.
    gram /= np.maximum(noise_energy, 1e-5 * diagonal.sum(axis=1))[:, None, None]
    diagonal += 1
    theta = invert_positive_definite(gram)
    np.subtract(np.float32(1 / k), theta, out=theta)
    theta.reshape(len(gram), -1)[:, :: k + 1] += 1
    return theta, 1 / np.clip(np.einsum("gij,gij->gi", theta, theta), 1 / k, 1)


def filter_groups(
    current: Array,
    pilot: Array | None,
    guide: Array,
    noise: Array,
    grouping: Grouping,
    phase: Shape,
    removed: Array | None = None,
    target: float = 0.0,
    wanted: Array | None = None,
) -> tuple[Array, Array]:
    """Filter (sets, components, *axes) in the guide's groups. A set's components share filters.

    The filters are learned from `pilot`, or from `current` itself. `noise` is each patch's noise
    energy for each set, of which earlier rounds have `removed` some. Also returns, for each set,
    the share of what is taken out that must stay, to leave `target` of the noise's deviation.
    Pixels that are not `wanted` get the pilot.
    """

    def estimate(groups: Groups) -> tuple[list[Array], list[Array]]:
        sums: list[Array] = []
        tallies: list[Array] = []
        for number, images in enumerate(current):
            energy = groups.values(noise[number]).mean(axis=1)
            left = np.ones_like(energy)
            if removed is not None:
                left -= np.sqrt(groups.values(removed[number]).mean(axis=1) / energy)
                left = np.maximum(left, target + 0.01)
            patches = list(map(groups.patches, images))
            pilots = patches if pilot is None else list(map(groups.patches, pilot[number]))
            joined = pilots[0] if len(pilots) == 1 else np.concatenate(pilots, axis=2)
            theta, weights = combination_weights(joined, energy * left**2)
            weights *= math.prod(grouping.patch) / energy[:, None]
            theta *= weights[..., None]
            sums += [groups.add_patches(theta @ own) for own in patches]
            tallies.append(groups.add_values(weights))
            if target:
                tallies.append(groups.add_values(weights * (target / left)[:, None]))
        return sums, tallies

    sums, tallies = _aggregate_groups(guide, grouping, phase, estimate, wanted)
    weights = tallies[::2] if target else tallies
    if wanted is not None:
        weights[:, ~wanted] = 1
    kept = tallies[1::2] / weights if target else np.zeros_like(weights)
    filtered = sums.reshape(current.shape)
    filtered /= weights[:, None]
    if wanted is not None and pilot is not None:
        np.copyto(filtered, pilot, where=~wanted)
        kept[:, ~wanted] = target
    return filtered, kept


def _aggregate_groups(
    guide: Array,
    grouping: Grouping,
    phase: Shape,
    estimate: Callable[[Groups], tuple[list[Array], list[Array]]],
    wanted: Array | None,
) -> tuple[Array, Array]:
    """Group the guide's patches, and add up what `estimate` makes of the groups.

    It returns some `Groups.add_patches` and some `Groups.add_values`; both come back stacked,
    as images. The references lie on a grid that `phase` shifts, so that any block of an image
    forms the same groups as the whole.
    """
    patch = grouping.patch
    grid = patch_grid(guide.shape, patch)
    # Along each axis: the references that share a search window, and such runs in a piece of work.
    sharing = (4,) * guide.ndim if guide.ndim <= 2 else (*[2] * (guide.ndim - 2), 3, 3)
    sharing = grouping.together or sharing
    per_piece = (5 if guide.ndim <= 2 else 3,) * guide.ndim
    runs = []
    for count, step, shift, together in zip(grid, grouping.step, phase, sharing, strict=True):
        corners = window_starts(count, 1, step, shift)
        ends = np.flatnonzero(np.diff((corners + shift) // (step * together))) + 1
        runs.append(np.split(corners, ends))

    def is_wanted(references: Sequence[Array]) -> bool:
        box = tuple(slice(own[0], own[-1] + 1) for own in references)
        return wanted is None or bool(wanted[_covered(box, patch)].any())

    def run(references: list[Sequence[Array]]) -> tuple[Groups, list[Array], list[Array]]:
        box = tuple(
            slice(
                max(min(r[0] for r in own) - radius, 0),
                min(max(r[-1] for r in own) + radius + 1, count),
            )
            for own, radius, count in zip(
                zip(*references, strict=True), grouping.radius, grid, strict=True
            )
        )
        local = [[r - span.start for r, span in zip(own, box, strict=True)] for own in references]
        window = guide[_covered(box, patch)]
        groups = Groups(
            patch, box, nearest_patches(window, patch, local, grouping.radius, grouping.size)
        )
        return groups, *estimate(groups)

    counts = tuple(map(len, runs))
    pieces: list[list[Sequence[Array]]] = [
        list(filter(is_wanted, itertools.product(*map(list.__getitem__, runs, piece))))
        for piece in boxes(counts, even_size(counts, per_piece))
    ]
    sums = tallies = np.empty(0, np.float32)
    for groups, images, values in parallel_map(run, filter(None, pieces)):
        if sums.size == 0:
            sums = np.zeros((len(images), *guide.shape), np.float32)
            tallies = np.zeros((len(values), *grid), np.float32)
        sums[:, *groups.pixels] += images
        tallies[:, *groups.box] += values
    return sums, spread_over_patches(tallies, (1, *patch))
