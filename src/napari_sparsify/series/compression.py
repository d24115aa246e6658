"""A denoised movie in few bytes: its mean picture, each tile's atoms, and what those leave.

These atoms are the result's own principal components at rest, in tiles that do not overlap. So they
hold whatever any filter has added, and a frame is one sparse product.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import scipy

from ..core.executor import offloaded, spread
from ..core.patches import boxes
from ..core.runtime import portion
from ..core.scratch import Scratch
from ..core.types import Array, Region, Shape
from ..motion.warping import Canvas
from ..noise.blanks import fill
from .registered import runs_of

TILES = {2: (16, 16), 3: (4, 8, 8)}
# In steps of the rest: what an atom's trace is rounded to. Coarser leaves more to the rest.
_QUANTUM = 1.5
# In squared steps: an atom must explain so much for each number that it adds.
_WORTH_STORING = 0.7
# In the range of a movie's ordinary values.
_WILD = 1000
_VALUES_AT_ONCE = 2**23
# Of a step, in binary. A value that needs more is stored as it is.
_MOST_PLACES = 10


@dataclass(frozen=True)
class Packed:
    """On a canvas of whole tiles: the mean `picture`, and the `step` that is the unit of all else.

    Each tile has `counts` atoms. `images` (atoms, pixels) are whole numbers, which their `scales`
    turn into steps for each unit of their traces.
    """

    picture: Array
    step: Array
    counts: Array
    images: Array
    scales: Array

    def predictor(self) -> Callable[[Array], Array]:
        """From a frame's traces, to the whole canvas that they give."""
        images = self.images.astype(np.float32) * self.scales[:, None]
        images *= _tiles(self.step[None], self.counts.shape).repeat(self.counts.ravel(), 0)[:, 0]
        atoms, ends = (
            np.arange(len(images), dtype=np.int32),
            np.cumsum(np.r_[0, self.counts.ravel()]).astype(np.int32),
        )
        tile, counts = TILES[self.picture.ndim], self.counts.shape
        order = np.arange(2 * len(tile)).reshape(2, -1).T.ravel()

        def predicted(traces: Array) -> Array:
            mixing = scipy.sparse.csr_array(
                (traces.astype(np.float32), atoms, ends), (len(ends) - 1, len(atoms))
            )
            changes = np.asarray(mixing @ images).reshape(*counts, *tile).transpose(order)
            return np.asarray(changes.reshape(self.picture.shape) + self.picture)

        return predicted


def packed(
    read: Callable[[slice], Array], canvas: Canvas, frames: int, step_at: Callable[[Array], Array]
) -> tuple[Packed, Array]:
    """The atoms of a movie, and their traces (frames, atoms) as whole numbers.

    `read` gives a run of its frames, and `step_at` the step for each value of a picture.
    """
    tile = TILES[len(canvas.shape)]
    counts = tuple(math.ceil(n / side) for n, side in zip(canvas.shape, tile, strict=True))
    shape = tuple(np.multiply(counts, tile).tolist())
    first = read(slice(0, 1))
    # A wild value would cost its tile's atoms their precision, so it is left to the rest.
    ordinary = np.concatenate(
        [read(slice(at, at + 1)).ravel() for at in (0, frames // 2, frames - 1)]
    )
    ordinary = ordinary[np.isfinite(ordinary)]
    low, high = np.quantile(ordinary, [0.01, 0.99]) if ordinary.size else (0, 0)
    wide = _WILD * (high - low)
    resting = Scratch((frames, *shape), first.dtype)

    def bring_to_rest(run: slice) -> Array:
        block = np.full((run.stop - run.start, *shape), np.nan, first.dtype)
        for own, frame, number in zip(block, read(run), itertools.count(run.start)):
            whole = fill(frame, ~((frame >= low - wide) & (frame <= high + wide)))
            moved = canvas.register(whole[None], number)[0]
            np.copyto(own[canvas.view(number, rim=True)], moved, where=canvas.shown(number))
        resting[run], seen = block, ~np.isnan(block)
        return np.stack([block.sum(axis=0, dtype=float, where=seen), seen.sum(axis=0)])

    runs = runs_of(frames, shape)
    with portion(0.4):
        sums = spread(offloaded(bring_to_rest), runs, 40 * runs[0].stop * math.prod(shape))
        total, count = sum(sums, np.zeros((2, *shape)))
    picture = fill(total / np.maximum(count, 1), count == 0).astype(first.dtype)
    step = step_at(picture).astype(first.dtype)
    across = int(np.clip(_VALUES_AT_ONCE // (frames * math.prod(tile)), 1, 36) ** (1 / len(tile)))

    def in_block(block: Region) -> list[tuple[Array, Array, Array]]:
        box = tuple(
            slice(s.start * side, s.stop * side) for s, side in zip(block, tile, strict=True)
        )
        changes = ((resting[:, *box] - picture[box]) / step[box]).astype(np.float32)
        changes[np.isnan(changes)] = 0
        return list(map(_atoms, _tiles(changes, tuple(s.stop - s.start for s in block))))

    blocks, found = list(boxes(counts, [across] * len(tile))), np.empty(counts, object)
    with portion(0.6):
        learned = spread(offloaded(in_block), blocks, 6 * resting.nbytes / len(blocks))
        for block, own in zip(blocks, learned, strict=True):
            for place, atoms in zip(np.ndindex(found[block].shape), own, strict=True):
                found[block][place] = atoms
    images, scales, traces = (np.concatenate(own) for own in zip(*found.ravel(), strict=True))
    sizes = np.reshape([len(own[0]) for own in found.ravel()], counts)
    return Packed(picture, step, sizes, images, scales), traces.T


def rest_of(values: Array, predicted: Array, step: Array, allowed: Array) -> tuple[Array, Array]:
    """The `rest` for which ``predicted + rest * step`` is within `allowed` of a frame's `values`.

    It is whole numbers where those will do, and else has as few binary places as it needs. Also
    returns where it is the value itself: where nothing is allowed, or the value is not finite.
    """
    with np.errstate(invalid="ignore", over="ignore"):
        steps = (values - predicted) / step
        # Adding 0 makes a plain zero of -0, which compresses better.
        rest = np.rint(steps) + 0
        is_exact = ~(np.abs(predicted + rest * step - values) < allowed)
        for places in range(1, _MOST_PLACES):
            at = np.nonzero(is_exact & (allowed > 0))
            rest[at] = np.rint(steps[at] * 2**places) / 2**places + 0
            is_exact[at] = ~(np.abs(predicted[at] + rest[at] * step[at] - values[at]) < allowed[at])
            if not len(at[0]):
                break
    return np.where(is_exact, values, rest), is_exact


def _tiles(frames: Array, counts: Shape) -> Array:
    """(tiles, frames, pixels)."""
    sides = [(count, n // count) for count, n in zip(counts, frames.shape[1:], strict=True)]
    cut = frames.reshape(len(frames), *np.ravel(sides))
    order = [*range(1, cut.ndim, 2), 0, *range(2, cut.ndim, 2)]
    return cut.transpose(order).reshape(math.prod(counts), len(frames), -1)


def _atoms(changes: Array) -> tuple[Array, Array, Array]:
    """The images, scales and traces of one tile's (frames, pixels), in steps."""
    frames, pixels = changes.shape
    # Single precision would lose a faint atom beside a strong one.
    rows = changes.astype(float) if np.abs(changes).max() > 1e3 else changes
    least = _WORTH_STORING * (frames + pixels)
    gram = rows.T @ rows if pixels <= frames else rows @ rows.T
    energies, vectors = scipy.linalg.eigh(gram, subset_by_value=(least, np.inf), check_finite=False)
    images = vectors.T if pixels <= frames else vectors.T @ rows / np.sqrt(energies)[:, None]
    traces = images @ rows.T
    # Rounding an image then errs as much as rounding its trace, and both fit in 16 bits.
    quanta = np.maximum(_QUANTUM, np.abs(traces).max(axis=1) / 3e4)[:, None]
    grains = np.maximum(quanta * np.sqrt(frames / pixels / energies)[:, None], 1 / 3e4)
    return (
        np.rint(images / grains).astype(np.int16),
        (grains * quanta)[:, 0].astype(np.float32),
        np.rint(traces / quanta).astype(np.int16),
    )
