"""Compressing a denoised movie to its mean image, each tile's atoms, and what those leave.

These atoms are not the denoiser's. They are the principal components of the registered result, in
tiles that do not overlap. So they hold whatever any filter has added, and a frame is one sparse
product. What they leave is the *rest*, and its quantisation *step* at each pixel is the unit of
everything but the mean image. docs/own-formats.md describes the format.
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

# The shape of a tile, by the number of a frame's axes.
TILES = {2: (16, 16), 3: (4, 8, 8)}
# In steps: an atom's trace is rounded to multiples of this. Coarser leaves more to the rest.
_TRACE_QUANTUM = 1.5
# In squared steps: the energy that an atom must explain for each number that it adds to the store.
_MIN_ENERGY_PER_NUMBER = 0.7
# A value is an outlier if it lies so many times the range of the ordinary values beyond that range.
_OUTLIER_RANGES = 1000
_VALUES_AT_ONCE = 2**23
# The rest has fewer binary places than this. A value that needs more is stored as it is.
_BINARY_PLACES = 10


@dataclass(frozen=True)
class Packed:
    """A movie's mean image and its atoms' images, on a canvas that is padded to whole tiles.

    The fields are named as the store's arrays are.

    Attributes
    ----------
    picture
        (*canvas): the registered mean image.
    step
        (*canvas): the quantisation step, in the movie's units.
    counts
        The number of atoms in each tile, in the shape of the grid of tiles.
    images
        (atoms, pixels of a tile), as 16-bit integers. The tiles are in C order.
    scales
        (atoms,): the factor that turns an image times its trace into steps.
    """

    picture: Array
    step: Array
    counts: Array
    images: Array
    scales: Array

    def predictor(self) -> Callable[[Array], Array]:
        """Return a function from a frame's traces (atoms,) to that frame on the whole canvas.

        The frame is registered and in the movie's units: the mean image plus the atoms, without the
        rest.
        """
        images = self.images.astype(np.float32) * self.scales[:, None]
        images *= _tiles(self.step[None], self.counts.shape).repeat(self.counts.ravel(), 0)[:, 0]
        atoms = np.arange(len(images), dtype=np.int32)
        ends = np.cumsum(np.r_[0, self.counts.ravel()]).astype(np.int32)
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
    """Fit atoms to a movie of so many `frames`. Return them and their traces (frames, atoms).

    `read` returns a run of the movie's frames, (frames, *axes), and `canvas` registers them.
    `step_at` takes the mean image and returns the step at each of its pixels. The traces are 16-bit
    integers. The whole movie is held once more, registered, in memory or a temporary file.
    """
    tile = TILES[len(canvas.shape)]
    counts = tuple(math.ceil(n / side) for n, side in zip(canvas.shape, tile, strict=True))
    shape = tuple(np.multiply(counts, tile).tolist())
    first = read(slice(0, 1))
    # An outlier would cost its tile's atoms their precision, so it is left to the rest.
    ordinary = np.concatenate(
        [read(slice(at, at + 1)).ravel() for at in (0, frames // 2, frames - 1)]
    )
    ordinary = ordinary[np.isfinite(ordinary)]
    low, high = np.quantile(ordinary, [0.01, 0.99]) if ordinary.size else (0, 0)
    margin = _OUTLIER_RANGES * (high - low)
    registered = Scratch((frames, *shape), first.dtype)

    def register_run(run: slice) -> Array:
        """Store a run, registered. Return the sum and the count of its values at each pixel."""
        block = np.full((run.stop - run.start, *shape), np.nan, first.dtype)
        for target, frame, number in zip(block, read(run), itertools.count(run.start)):
            filled = fill(frame, ~((frame >= low - margin) & (frame <= high + margin)))
            moved = canvas.register(filled[None], number)[0]
            np.copyto(target[canvas.view(number, rim=True)], moved, where=canvas.shown(number))
        registered[run] = block
        seen = ~np.isnan(block)
        return np.stack([block.sum(axis=0, dtype=float, where=seen), seen.sum(axis=0)])

    runs = runs_of(frames, shape)
    with portion(0.4):
        sums = spread(offloaded(register_run), runs, 40 * runs[0].stop * math.prod(shape))
        total, count = sum(sums, np.zeros((2, *shape)))
    mean_image = fill(total / np.maximum(count, 1), count == 0).astype(first.dtype)
    step = step_at(mean_image).astype(first.dtype)
    across = int(np.clip(_VALUES_AT_ONCE // (frames * math.prod(tile)), 1, 36) ** (1 / len(tile)))

    def atoms_in_block(block: Region) -> list[tuple[Array, Array, Array]]:
        """Return the `_atoms` of each tile in `block`, a box of the grid of tiles, in C order."""
        box = tuple(
            slice(s.start * side, s.stop * side) for s, side in zip(block, tile, strict=True)
        )
        changes = ((registered[:, *box] - mean_image[box]) / step[box]).astype(np.float32)
        changes[np.isnan(changes)] = 0
        return list(map(_atoms, _tiles(changes, tuple(s.stop - s.start for s in block))))

    blocks = list(boxes(counts, [across] * len(tile)))
    by_tile = np.empty(counts, object)
    with portion(0.6):
        learned = spread(offloaded(atoms_in_block), blocks, 6 * registered.nbytes / len(blocks))
        for block, of_block in zip(blocks, learned, strict=True):
            for place, atoms in zip(np.ndindex(by_tile[block].shape), of_block, strict=True):
                by_tile[block][place] = atoms
    images, scales, traces = (
        np.concatenate(arrays) for arrays in zip(*by_tile.ravel(), strict=True)
    )
    sizes = np.reshape([len(atoms[0]) for atoms in by_tile.ravel()], counts)
    return Packed(mean_image, step, sizes, images, scales), traces.T


def rest_of(values: Array, predicted: Array, step: Array, allowed: Array) -> tuple[Array, Array]:
    """Return the `rest` for which ``predicted + rest * step`` is within `allowed` of `values`.

    All arrays have the shape of a frame. The rest is whole numbers where those will do, and else
    has as few binary places as it needs. Also returns the mask of the pixels where the rest is the
    value itself: where no error is allowed, too many places are needed, or the value is not finite.
    """
    with np.errstate(invalid="ignore", over="ignore"):
        steps = (values - predicted) / step
        # Adding 0 makes a plain zero of -0, which compresses better.
        rest = np.rint(steps) + 0
        is_exact = ~(np.abs(predicted + rest * step - values) < allowed)
        for places in range(1, _BINARY_PLACES):
            at = np.nonzero(is_exact & (allowed > 0))
            rest[at] = np.rint(steps[at] * 2**places) / 2**places + 0
            is_exact[at] = ~(np.abs(predicted[at] + rest[at] * step[at] - values[at]) < allowed[at])
            if not len(at[0]):
                break
    return np.where(is_exact, values, rest), is_exact


def _tiles(frames: Array, counts: Shape) -> Array:
    """Cut (frames, *axes) into a grid of `counts` tiles, and return (tiles, frames, pixels)."""
    sides = [(count, n // count) for count, n in zip(counts, frames.shape[1:], strict=True)]
    cut = frames.reshape(len(frames), *np.ravel(sides))
    order = [*range(1, cut.ndim, 2), 0, *range(2, cut.ndim, 2)]
    return cut.transpose(order).reshape(math.prod(counts), len(frames), -1)


def _atoms(changes: Array) -> tuple[Array, Array, Array]:
    """Return one tile's images (atoms, pixels), scales (atoms,) and traces (atoms, frames).

    `changes` (frames, pixels) are the tile's departures from the mean image, in steps. Images and
    traces are 16-bit integers, and an image times its trace and its scale is in steps. There may be
    no atoms.
    """
    frames, pixels = changes.shape
    # Single precision would lose a faint atom beside a strong one.
    rows = changes.astype(float) if np.abs(changes).max() > 1e3 else changes
    min_energy = _MIN_ENERGY_PER_NUMBER * (frames + pixels)
    gram = rows.T @ rows if pixels <= frames else rows @ rows.T
    energies, vectors = scipy.linalg.eigh(
        gram, subset_by_value=(min_energy, np.inf), check_finite=False
    )
    images = vectors.T if pixels <= frames else vectors.T @ rows / np.sqrt(energies)[:, None]
    traces = images @ rows.T
    # Rounding an image then errs as much as rounding its trace, and both fit in 16 bits.
    trace_quanta = np.maximum(_TRACE_QUANTUM, np.abs(traces).max(axis=1) / 3e4)[:, None]
    image_quanta = np.maximum(trace_quanta * np.sqrt(frames / pixels / energies)[:, None], 1 / 3e4)
    return (
        np.rint(images / image_quanta).astype(np.int16),
        (image_quanta * trace_quanta)[:, 0].astype(np.float32),
        np.rint(traces / trace_quanta).astype(np.int16),
    )
