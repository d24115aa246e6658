"""Groups of similar patches, and the linear filter that is learned for each.

After Herbreteau and Kervrann's NL-Ridge and LIChI: each patch of a group becomes the affine
combination of the group's patches that is best for a pilot estimate.
"""

import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import scipy

from ..core.algebra import inverse_cholesky
from ..core.patches import boxes, even_size, patch_grid, spread_over_patches
from ..core.runtime import paired_rows, parallel_map
from ..core.types import Array, Region, Shape
from .lapped import window_starts
from .matching import PatchTable, nearest_patches

# Over the trace: it keeps the condition number within what single precision can invert.
_LEAST_RIDGE = 1e-5
# The references that share a search window: along an axis of a plane; across a volume's planes,
# and within them.
_TOGETHER, _ACROSS, _WITHIN = 4, 2, 3
# The windows in one piece of work. More leave the cache, and fewer leave threads waiting for the
# interpreter.
_PIECE, _PIECE_SIDE_IN_VOLUME = (6, 12), 3
# A group's noise never counts as so small that its filter would have nothing left to do.
_LEAST_TO_REMOVE = 0.01


@dataclass(frozen=True)
class Grouping:
    """Groups of `size` patches, for references every `step`, from within at least `radius`."""

    patch: Shape
    size: int
    step: Shape
    radius: Shape


class Groups:
    """The groups of one part of an image. `members` are flat indices into `box`, (groups, size)."""

    def __init__(self, patch: Shape, box: Region, members: Array) -> None:
        self.patch, self.box, self.pixels, self._members = patch, box, _covered(box, patch), members
        shape = _shape(self.pixels)
        self._table = PatchTable(shape, patch, members)
        flat = np.arange(math.prod(shape), dtype=np.int32).reshape(shape)
        corners = flat[tuple(map(slice, _shape(box)))].take(members)
        self._places = (corners[..., None] + flat[tuple(map(slice, patch))].ravel()).ravel()

    def patches(self, image: Array) -> Array:
        """(groups, size, pixels of a patch)."""
        return self._table.take(image[self.pixels])

    def values(self, by_patch: Array) -> Array:
        return np.asarray(by_patch[self.box].take(self._members))

    def add_patches(self, patches: Array, weights: Array) -> Array:
        """The adjoint of `patches`, with a weight for each.

        As a sparse matrix with a patch in each column, they are added while other threads run.
        """
        shape = _shape(self.pixels)
        ends = np.arange(0, patches.size + 1, patches.shape[2], dtype=np.int32)
        columns = (patches.ravel(), self._places, ends)
        matrix = scipy.sparse.csc_array(columns, (math.prod(shape), weights.size))
        return np.asarray(matrix @ weights.ravel()).reshape(shape)

    def add_values(self, values: Array) -> Array:
        """The adjoint of `values`."""
        total = np.zeros(_shape(self.box), np.float32)
        np.add.at(total.ravel(), self._members.ravel(), values.ravel())
        return total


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
    ridge = np.maximum(noise_energy, _LEAST_RIDGE * diagonal.sum(axis=1))[:, None]
    diagonal += ridge
    factor = inverse_cholesky(gram)
    theta = np.matmul((factor * -ridge[..., None]).mT, factor, out=gram)
    theta += np.float32(1 / k)
    diagonal += 1
    return theta, 1 / np.clip(np.vecdot(theta, theta), 1 / k, 1)


def filter_groups(
    current: Array,
    pilot: Array | None,
    guide: Array,
    noise: Array,
    grouping: Grouping,
    phase: Shape,
    removed: Array | None = None,
    target: float = 0.0,
) -> tuple[Array, Array]:
    """Filter (sets, components, *axes) in the guide's groups. A set's components share filters.

    The filters are learned from `pilot`, or from `current` itself. `noise` is each patch's noise
    energy for each set, of which earlier rounds have `removed` some. Also returns, for each set,
    the share of what is taken out that must stay, to leave `target` of the noise's deviation.
    """

    def estimate(groups: Groups) -> tuple[list[Array], list[Array]]:
        sums: list[Array] = []
        tallies: list[Array] = []
        for number, images in enumerate(current):
            energy = groups.values(noise[number]).mean(axis=1)
            left = np.ones_like(energy)
            if removed is not None:
                left -= np.sqrt(groups.values(removed[number]).mean(axis=1) / energy)
                left = np.maximum(left, target + _LEAST_TO_REMOVE)
            patches = list(map(groups.patches, images))
            pilots = patches if pilot is None else list(map(groups.patches, pilot[number]))
            joined = pilots[0] if len(pilots) == 1 else np.concatenate(pilots, axis=2)
            theta, weights = combination_weights(joined, energy * left**2)
            weights *= math.prod(grouping.patch) / energy[:, None]
            sums += [groups.add_patches(theta @ own, weights) for own in patches]
            tallies.append(groups.add_values(weights))
            if target:
                tallies.append(groups.add_values(weights * (target / left)[:, None]))
        return sums, tallies

    sums, tallies = _aggregate_groups(guide, grouping, phase, estimate)
    weights = tallies[::2] if target else tallies
    kept = tallies[1::2] / weights if target else np.zeros_like(weights)
    filtered = sums.reshape(current.shape)
    filtered /= weights[:, None]
    return filtered, kept


@dataclass(frozen=True)
class _Runs:
    """Along one axis: the runs of references that share a search window, and where that starts.

    A short run repeats its last reference.
    """

    references: Array
    starts: Array
    extent: int

    @classmethod
    def along(cls, count: int, step: int, shift: int, together: int, radius: int) -> Self:
        corners = window_starts(count, 1, step, shift)
        # The ends, which are off the grid, count as the places just outside the axis.
        runs = (np.arange(len(corners)) + shift // step) // together
        firsts, lengths = np.unique(runs, return_index=True, return_counts=True)[1:]
        references = corners[
            firsts[:, None] + np.minimum(range(max(lengths)), lengths[:, None] - 1)
        ]
        extent = min((together - 1) * step + 1 + 2 * radius, count)
        return cls(references, np.clip(corners[firsts] - radius, 0, count - extent), extent)


def _windows(axes: Sequence[_Runs], numbers: Array) -> tuple[Array, Array, Array]:
    """The starts and references of the windows with these runs, and which are not repeats."""
    places = np.indices([own.references.shape[1] for own in axes]).reshape(len(axes), -1)
    starts, references, new = [], [], np.ones((numbers.shape[1], places.shape[1]), bool)
    for own, picked, place in zip(axes, numbers, places, strict=True):
        runs = own.references[picked]
        starts.append(own.starts[picked])
        references.append(runs[:, place])
        new &= (runs[:, place] != runs[:, place - 1]) | (place == 0)
    return np.array(starts), np.array(references), new


def _aggregate_groups(
    guide: Array,
    grouping: Grouping,
    phase: Shape,
    estimate: Callable[[Groups], tuple[list[Array], list[Array]]],
) -> tuple[Array, Array]:
    """Group the guide's patches, and add up what `estimate` makes of the groups.

    It returns some `Groups.add_patches` and some `Groups.add_values`; both come back stacked,
    as images. The references lie on a grid that `phase` shifts, so that any block of an image
    forms the same groups as the whole.
    """
    patch, n = grouping.patch, guide.ndim
    grid = patch_grid(guide.shape, patch)
    sharing = [_TOGETHER] * n if n <= 2 else [_ACROSS] * (n - 2) + [_WITHIN] * 2
    axes = list(map(_Runs.along, grid, grouping.step, phase, sharing, grouping.radius))
    extent = tuple(own.extent for own in axes)
    size = min(grouping.size, math.prod(extent))

    def run(windows: list[Shape]) -> tuple[Groups, list[Array], list[Array]]:
        starts, references, new = _windows(axes, np.transpose(windows))
        first = starts.min(axis=1, keepdims=True)
        box = tuple(map(slice, first[:, 0].tolist(), (starts.max(axis=1) + extent).tolist()))
        part, references = guide[_covered(box, patch)], references - first[..., None]
        members = nearest_patches(part, patch, starts - first, extent, references, size)
        groups = Groups(patch, box, members[new])
        return groups, *estimate(groups)

    counts = tuple(len(own.starts) for own in axes)
    if n == 2:
        each = (paired_rows(counts[0], _PIECE[0]), *even_size(counts[1:], _PIECE[1:]))
    else:
        each = even_size(counts, (_PIECE_SIDE_IN_VOLUME,) * n)
    pieces = [
        list(itertools.product(*(range(s.start, s.stop) for s in piece)))
        for piece in boxes(counts, each)
    ]
    sums = tallies = np.empty(0, np.float32)
    for groups, images, values in parallel_map(run, pieces):
        if sums.size == 0:
            sums = np.zeros((len(images), *guide.shape), np.float32)
            tallies = np.zeros((len(values), *grid), np.float32)
        sums[:, *groups.pixels] += images
        tallies[:, *groups.box] += values
    return sums, spread_over_patches(tallies, (1, *patch))
