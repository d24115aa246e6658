"""Groups of similar patches, and the linear filter that is learned for each.

After Herbreteau and Kervrann's NL-Ridge and LIChI: each patch of a group becomes the affine
combination of the group's patches that is best for a pilot estimate.

A group is a *reference* patch and the patches most like it within a *search window*. A patch's
position is that of its first corner, in the grid of all patches at a stride of 1.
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

# The smallest ridge, as a share of the Gram matrix's trace. It keeps the condition number within
# what single precision can invert.
_LEAST_RIDGE = 1e-5
# How many neighbouring references share a search window along one axis: of a 2D image, across the
# planes of a volume, and within those planes. Sharing turns the search into matrix products.
_SHARING_IN_2D = 4
_SHARING_ACROSS_PLANES = 2
_SHARING_WITHIN_PLANES = 3
# How many search windows one piece of work has along each axis. More do not fit the cache, and
# fewer leave threads waiting for the interpreter's lock.
_PIECE_IN_2D = (6, 12)
_PIECE_SIDE_IN_VOLUME = 3
# A group's remaining noise counts as at least this much above the target, so that its filter always
# has something to remove. Both are shares of the noise's original standard deviation.
_LEAST_TO_REMOVE = 0.01


@dataclass(frozen=True)
class Grouping:
    """How groups are formed. Each has `size` patches of the shape `patch`.

    Along each axis, references lie `step` pixels apart, and the search for their groups reaches at
    least `radius` pixels to each side.
    """

    patch: Shape
    size: int
    step: Shape
    radius: Shape


class Groups:
    """The groups in one part of an image: it gathers their patches, and adds estimates back.

    `box` is a region of the grid of patches, and `pixels` is the region of the image that those
    patches cover. `members` (groups, size) are flat indices into `box`.
    """

    def __init__(self, patch: Shape, box: Region, members: Array) -> None:
        self.patch, self.box, self._members = patch, box, members
        self.pixels = _covered(box, patch)
        shape = _shape(self.pixels)
        self._table = PatchTable(shape, patch, members)
        flat = np.arange(math.prod(shape), dtype=np.int32).reshape(shape)
        corners = flat[tuple(map(slice, _shape(box)))].take(members)
        # Every pixel of every member, as a flat index into `pixels`.
        self._places = (corners[..., None] + flat[tuple(map(slice, patch))].ravel()).ravel()

    def patches(self, image: Array) -> Array:
        """Return the members' patches of the whole `image`, (groups, size, pixels in a patch)."""
        return self._table.take(image[self.pixels])

    def values(self, by_patch: Array) -> Array:
        """Return the members' values (groups, size), given one for each patch of the whole grid."""
        return np.asarray(by_patch[self.box].take(self._members))

    def add_patches(self, patches: Array, weights: Array) -> Array:
        """Return the sum of the `patches` in their places, as an image of the region `pixels`.

        Each is multiplied by its entry in `weights` (groups, size). This is the adjoint of the
        method `patches`.
        """
        shape = _shape(self.pixels)
        # The sum is the product of a sparse matrix, which has a patch in each column, with the
        # weights. SciPy lets other threads run during that product.
        ends = np.arange(0, patches.size + 1, patches.shape[2], dtype=np.int32)
        columns = (patches.ravel(), self._places, ends)
        matrix = scipy.sparse.csc_array(columns, (math.prod(shape), weights.size))
        return np.asarray(matrix @ weights.ravel()).reshape(shape)

    def add_values(self, values: Array) -> Array:
        """Return the sum of the members' `values` (groups, size) for each patch of `box`."""
        total = np.zeros(_shape(self.box), np.float32)
        np.add.at(total.ravel(), self._members.ravel(), values.ravel())
        return total


def _shape(region: Region) -> Shape:
    return tuple(span.stop - span.start for span in region)


def _covered(box: Region, patch: Shape) -> Region:
    """Return the pixels that the patches in a `box` of the grid cover."""
    return tuple(slice(s.start, s.stop + side - 1) for s, side in zip(box, patch, strict=True))


def combination_weights(pilots: Array, noise_energy: Array | float) -> tuple[Array, Array]:
    """Return each group's filter Theta (groups, k, k), and the weights (groups, k) of its rows.

    Theta = I - a (X X^T + a I)^-1 + 1 1^T / k, and Theta times a group's noisy patches is their
    estimate. X is the group's `pilots` (groups, k, n) less their mean patch, and the ridge a is
    its `noise_energy` (groups,): the expected sum of the squared noise in one patch.

    The weights are for averaging the estimates: the less noise a row passes, the more it counts.
    """
    k = pilots.shape[1]
    pilots = pilots - np.full((1, k), 1 / k, np.float32) @ pilots
    # Without the copy NumPy would choose its routine for symmetric products, which is much slower.
    gram = pilots @ pilots.mT.copy()
    # This is a view. Theta overwrites `gram` below, and it is then Theta's diagonal.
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
    origin: Shape,
    removed: Array | None = None,
    target: float = 0.0,
) -> tuple[Array, Array]:
    """Filter images once in groups of similar patches, and average the overlapping estimates.

    Parameters
    ----------
    current
        The images to filter, (sets, images, *axes). All have the same groups, and the images of
        one set also have the same filters. In later rounds, they have lost part of their noise.
    pilot
        An estimate of the clean images, of the same shape, from which the filters are learned. If
        it is None, they are learned from `current`.
    guide
        The image (*axes) in which patches are compared to form the groups.
    noise
        The sum of the original noise's variance over each patch, (sets, *grid of patches). It is
        used as it is, and not multiplied by the number of images in a set.
    grouping
        The sizes of the patches, the groups and the search.
    origin
        The position of the first pixel in the whole image, which places the grid of references.
    removed
        The sum over each patch of the squares of what earlier rounds have removed, laid out like
        `noise`. None means that `current` still has all of its noise.
    target
        The share of the original noise's standard deviation that this round should leave.

    Returns
    -------
    filtered
        The estimate of the clean images, shaped like `current`.
    kept
        The share of ``current - filtered`` to add back so as to leave `target`, (sets, *axes).
        It is zero if `target` is.
    """

    def estimate(groups: Groups) -> tuple[list[Array], list[Array]]:
        """Return the weighted sums of these groups' estimates, and the tallies of each set."""
        sums: list[Array] = []
        tallies: list[Array] = []
        for number, images in enumerate(current):
            energy = groups.values(noise[number]).mean(axis=1)
            # The share of the noise's standard deviation that each group still holds.
            left = np.ones_like(energy)
            if removed is not None:
                left -= np.sqrt(groups.values(removed[number]).mean(axis=1) / energy)
                left = np.maximum(left, target + _LEAST_TO_REMOVE)
            patches = list(map(groups.patches, images))
            pilots = patches if pilot is None else list(map(groups.patches, pilot[number]))
            joined = pilots[0] if len(pilots) == 1 else np.concatenate(pilots, axis=2)
            theta, weights = combination_weights(joined, energy * left**2)
            weights *= math.prod(grouping.patch) / energy[:, None]
            sums += [groups.add_patches(theta @ noisy, weights) for noisy in patches]
            tallies.append(groups.add_values(weights))
            if target:
                tallies.append(groups.add_values(weights * (target / left)[:, None]))
        return sums, tallies

    sums, tallies = _aggregate_groups(guide, grouping, origin, estimate)
    # With a target, each set has two tallies: its weights, and its weighted shares to add back.
    weights = tallies[::2] if target else tallies
    kept = tallies[1::2] / weights if target else np.zeros_like(weights)
    filtered = sums.reshape(current.shape)
    filtered /= weights[:, None]
    return filtered, kept


@dataclass(frozen=True)
class _Runs:
    """The references along one axis, cut into runs of neighbours that share a search window.

    `references` (runs, longest run) are their positions; a shorter run repeats its last one. Each
    run's window begins at its entry of `starts`, and spans `extent` positions.
    """

    references: Array
    starts: Array
    extent: int

    @classmethod
    def along(cls, count: int, step: int, origin: int, sharing: int, radius: int) -> Self:
        """Make runs of `sharing` references each, along an axis with `count` patch positions.

        References lie `step` apart on the whole image's grid, in which this axis begins at
        `origin`. A window reaches `radius` beyond its run on each side, and is moved inwards at the
        ends.
        """
        corners = window_starts(count, 1, step, origin)
        # References are numbered as in the whole image, so every block cuts the same runs. Those at
        # the ends, if they are off the grid, take the numbers of the grid points just outside.
        runs = (np.arange(len(corners)) + origin // step) // sharing
        firsts, lengths = np.unique(runs, return_index=True, return_counts=True)[1:]
        references = corners[
            firsts[:, None] + np.minimum(range(max(lengths)), lengths[:, None] - 1)
        ]
        extent = min((sharing - 1) * step + 1 + 2 * radius, count)
        return cls(references, np.clip(corners[firsts] - radius, 0, count - extent), extent)


def _search_windows(axes: Sequence[_Runs], numbers: Array) -> tuple[Array, Array, Array]:
    """Combine one run of each axis into a search window, for each column of `numbers`.

    `numbers` (axes, windows) say which runs. Returns the windows' starts (axes, windows), their
    references (axes, windows, references), and a mask (windows, references) that is False for the
    repeats that fill up short runs.
    """
    places = np.indices([axis.references.shape[1] for axis in axes]).reshape(len(axes), -1)
    starts, references = [], []
    is_distinct = np.ones((numbers.shape[1], places.shape[1]), bool)
    for axis, picked, place in zip(axes, numbers, places, strict=True):
        runs = axis.references[picked]
        starts.append(axis.starts[picked])
        references.append(runs[:, place])
        is_distinct &= (runs[:, place] != runs[:, place - 1]) | (place == 0)
    return np.array(starts), np.array(references), is_distinct


def _aggregate_groups(
    guide: Array,
    grouping: Grouping,
    origin: Shape,
    estimate: Callable[[Groups], tuple[list[Array], list[Array]]],
) -> tuple[Array, Array]:
    """Group the `guide`'s patches piece by piece, and add up what `estimate` gives for each piece.

    `estimate` returns a list of results of `Groups.add_patches`, and one of `Groups.add_values`.
    Each list's totals are returned as (entries, *guide.shape), with a patch's value given to all
    of its pixels. The grid of references allows for `origin`, so that any block of an image forms
    the same groups as the whole.
    """
    patch, n = grouping.patch, guide.ndim
    grid = patch_grid(guide.shape, patch)
    if n <= 2:
        sharing = [_SHARING_IN_2D] * n
    else:
        sharing = [_SHARING_ACROSS_PLANES] * (n - 2) + [_SHARING_WITHIN_PLANES] * 2
    axes = list(map(_Runs.along, grid, grouping.step, origin, sharing, grouping.radius))
    extent = tuple(axis.extent for axis in axes)
    size = min(grouping.size, math.prod(extent))

    def estimate_piece(windows: list[Shape]) -> tuple[Groups, list[Array], list[Array]]:
        """Group and estimate the references of some `windows`: each is a run's number by axis."""
        starts, references, is_distinct = _search_windows(axes, np.transpose(windows))
        first = starts.min(axis=1, keepdims=True)
        box = tuple(map(slice, first[:, 0].tolist(), (starts.max(axis=1) + extent).tolist()))
        part, references = guide[_covered(box, patch)], references - first[..., None]
        members = nearest_patches(part, patch, starts - first, extent, references, size)
        groups = Groups(patch, box, members[is_distinct])
        return groups, *estimate(groups)

    counts = tuple(len(axis.starts) for axis in axes)
    if n == 2:
        piece_shape = (
            paired_rows(counts[0], _PIECE_IN_2D[0]),
            *even_size(counts[1:], _PIECE_IN_2D[1:]),
        )
    else:
        piece_shape = even_size(counts, (_PIECE_SIDE_IN_VOLUME,) * n)
    pieces = [
        list(itertools.product(*(range(s.start, s.stop) for s in piece)))
        for piece in boxes(counts, piece_shape)
    ]
    sums = tallies = np.empty(0, np.float32)
    for groups, images, values in parallel_map(estimate_piece, pieces):
        if sums.size == 0:
            sums = np.zeros((len(images), *guide.shape), np.float32)
            tallies = np.zeros((len(values), *grid), np.float32)
        sums[:, *groups.pixels] += images
        tallies[:, *groups.box] += values
    return sums, spread_over_patches(tallies, (1, *patch))
