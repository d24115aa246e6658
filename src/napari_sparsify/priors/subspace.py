"""A transform along the series, learned for each tile of the picture.

Within a tile, the frames depart from their mean in only a few ways. Each such atom has a trace over
the frames and an image of coefficients, and both are far cleaner than any frame.
"""

from __future__ import annotations

import functools
import math
from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from ..core.algebra import row_energy
from ..core.patches import dct_matrix
from ..core.runtime import parallel_map
from ..core.types import Array, Shape
from .lapped import (
    Lapped,
    above,
    along,
    back_along,
    cosine_windows,
    laid_out,
    taper,
    trusting,
    window_starts,
)
from .traces import denoise_traces

# Atoms are looked for in this share of each axis's frequencies, where a specimen's energy is.
_LOW_SHARE = 0.46
# Noise passes the edge in one tile of six, and this in one of twenty. More loses faint cells.
_EDGE_MARGIN = 1.015
_IMAGE_THRESHOLD = 2.7
_IMAGE_WIENER_NOISE = 0.8
# In units of the noise. It keeps an image that shrinkage has emptied from getting a huge trace.
_RIDGE = 3.0
# The share of an image's energy from which it borrows the mean picture.
_MOSTLY = 0.65
_VALUES_AT_ONCE = 2**19


@dataclass(frozen=True)
class Subspace:
    """Tiles overlap by half. Without `rounds` of learning, the atoms are the DCT's.

    `window` is the patch in which images of coefficients are shrunk, every `step` pixels.
    """

    tile: Shape
    window: Shape
    step: int
    rounds: int

    def __call__(
        self, changes: Array, variance: Array, picture: Array, origin: Shape
    ) -> tuple[Array, Array]:
        """The frames, from their `changes` (components, frames, *axes) and denoised mean.

        Also returns the share of the noise that the atoms keep, (frames, *axes).
        """
        tiling = _Tiling(changes, variance, picture, self.tile, origin)
        shape = changes.shape
        del changes
        total = np.zeros_like(tiling.changes)
        kept = np.empty((len(tiling.corners), shape[1]), np.float32)
        count = max(_VALUES_AT_ONCE // (math.prod(tiling.tile) * total.shape[-1]), 1)
        batches = [range(len(kept))[at : at + count] for at in range(0, len(kept), count)]

        def filtered(batch: range) -> tuple[Array, Array]:
            images, traces, share = self._factors(tiling.gather(batch))
            return (images * tiling.weights(batch)).mT @ traces, share

        for batch, (tiles, share) in zip(batches, parallel_map(filtered, batches), strict=True):
            kept[batch] = share
            for number, tile in zip(batch, tiles, strict=True):
                total[tiling.region(number)] += tile.reshape(*tiling.tile, -1)
        denoised = np.moveaxis(total, -1, 0).reshape(shape) * tiling.scale
        denoised += picture[:, None]
        grid = kept.reshape(*map(len, tiling.starts), -1)
        return denoised, along(grid, [cover.T for cover in tiling.covers])

    def atoms(self, noisy: Array, variance: Array) -> Array:
        """Unit traces (atoms, components, frames) of a block that is one tile, strongest first."""
        mean, origin = noisy.mean(axis=1), (0,) * len(self.tile)
        tiles = _Tiling(noisy - mean[:, None], variance, mean, noisy.shape[2:], origin).gather(
            range(1)
        )
        images, traces, _ = self._factors(tiles)
        lengths = np.sqrt(row_energy(traces[0, :-2]))
        # The sign is free: let a trace rise where its image is brightest.
        signs = np.sign((images[0, :-2] ** 3).sum(axis=1))
        strengths = row_energy(images[0, :-2]) * lengths**2
        order = np.argsort(-strengths)[: np.count_nonzero(strengths)]
        atoms = traces[0, order] * (signs[order] / lengths[order])[:, None]
        return np.asarray(atoms.reshape(len(order), *noisy.shape[:2]))

    def _factors(self, tiles: _Tiles) -> tuple[Array, Array, Array]:
        """Images (tiles, atoms, pixels), their traces, and the noise that each frame keeps."""
        values, level = tiles.values, tiles.level
        coarse = (_coarsening(tiles.shape) @ values) / level
        atoms, used = (
            _principal_atoms(coarse) if self.rounds else _cosine_atoms(coarse, tiles.parts)
        )
        if self.rounds:
            atoms = _sparsest_rotation(atoms @ coarse.mT, used) @ atoms
        images, share = self._images_of(atoms, used, tiles)
        traces, kept = tiles.traces_of(images, used) if self.rounds else (atoms * level, 0 * level)
        for _ in range(1, self.rounds):
            atoms = _nearest_orthonormal(traces / level * _lengths(images), used)
            images, share = self._images_of(atoms, used, tiles)
            traces, kept = tiles.traces_of(images, used)
        kept = kept.sum(axis=1) / values.shape[1] + np.einsum("ta,taf->tf", share, atoms**2)
        kept = kept.reshape(len(kept), tiles.parts, -1)
        # Bleaching, flicker and blank frames follow the mean picture down to its finest detail.
        others = _orthogonal_parts(tiles.known, images)
        more, _ = tiles.traces_of(others, row_energy(others) > 0.5, optional=True)
        return (
            np.concatenate([images, others], axis=1),
            np.concatenate([traces, more], axis=1),
            kept.mean(axis=1),
        )

    def _images_of(self, atoms: Array, used: Array, tiles: _Tiles) -> tuple[Array, Array]:
        """An image that is mostly the mean picture, like bleaching's, borrows its detail."""
        images = (atoms / tiles.level) @ tiles.values.mT
        amounts = images @ tiles.known.mT
        explained = row_energy(amounts) / np.maximum(row_energy(images) - images.shape[2], 1)
        borrowed = (amounts * np.clip(4 * (explained - _MOSTLY), 0, 1)[..., None]) @ tiles.known
        rest, shares = self._denoised_images(images - borrowed, used, tiles.shape)
        return rest + borrowed, shares

    def _denoised_images(self, images: Array, used: Array, shape: Shape) -> tuple[Array, Array]:
        """Images with noise of 1, and the share of it that each keeps."""
        sides = zip(shape, self.window, strict=True)
        lapped = Lapped([cosine_windows(n, side, min(self.step, side)) for n, side in sides])
        denoised, shares = np.zeros_like(images), np.zeros(used.shape, np.float32)
        places = np.argwhere(used)
        count = max(2**17 // math.prod(len(own.analysis) for own in lapped.windows), 1)
        for at in range(0, len(places), count):
            some = tuple(places[at : at + count].T)
            coefficients = lapped.analyse(images[some].T.reshape(*shape, -1))
            total, weights, _ = lapped.scaled(
                coefficients, above(_IMAGE_THRESHOLD)(coefficients**2)
            )
            pilot = lapped.analyse(total / lapped.spread(weights))
            total, weights, kept = lapped.scaled(
                coefficients, trusting(_IMAGE_WIENER_NOISE)(pilot**2)
            )
            shares[some] = kept.reshape(len(kept), -1).mean(axis=1)
            denoised[some] = (total / lapped.spread(weights)).reshape(-1, len(kept)).T
        return denoised, shares


@dataclass(frozen=True)
class _Tiles:
    """`values` are (tiles, pixels, frames), with the frames of all `parts` in a row.

    `level` is each frame's noise deviation, and `known` spans a flat image and the mean picture.
    """

    values: Array
    level: Array
    known: Array
    shape: Shape
    parts: int

    def traces_of(self, images: Array, used: Array, optional: bool = False) -> tuple[Array, Array]:
        """Least squares gives back what shrinking the images took from each transient."""
        ridge = np.eye(images.shape[1], dtype=np.float32) * (1e-3 if optional else _RIDGE)
        inverse = np.linalg.inv(images.astype(float) @ images.mT + ridge).astype(np.float32)
        readers = inverse @ images
        traces = readers @ self.values
        variance = (row_energy(readers)[..., None] + 1e-30) * self.level**2
        kept, count = np.zeros_like(traces), traces.shape[2]
        rows = (a[used].reshape(-1, count // self.parts) for a in (traces, variance))
        traces[used], kept[used] = (
            own.reshape(-1, count) for own in denoise_traces(*rows, optional=optional)
        )
        return traces * used[..., None], kept


class _Tiling:
    """A block's departures from its mean, scaled so that all pixels have the same noise."""

    def __init__(
        self, changes: Array, variance: Array, picture: Array, tile: Shape, origin: Shape
    ) -> None:
        shape, self.parts = changes.shape[2:], len(changes)
        self.tile = tuple(map(min, tile, shape))
        self.starts = [
            window_starts(n, side, max(side // 2, 1), start)
            for n, side, start in zip(shape, self.tile, origin, strict=True)
        ]
        self.corners = np.array(list(np.ndindex(*map(len, self.starts))))
        covers = [
            laid_out(taper(side)[None], starts, n)[:, 0]
            for n, side, starts in zip(shape, self.tile, self.starts, strict=True)
        ]
        self.covers = [cover / cover.sum(axis=0) for cover in covers]
        self.scale = np.sqrt(variance.mean(axis=(0, 1)))
        changes = changes / self.scale
        self.changes = np.ascontiguousarray(np.moveaxis(changes.reshape(-1, *shape), 0, -1))
        self.known = np.moveaxis(
            np.stack([np.ones_like(picture[0]), picture[0]]) / self.scale, 0, -1
        )
        relative = (variance / self.scale**2).reshape(-1, *shape)
        # The adjoint of `along` takes the last axes, which here are the picture's.
        means = [
            (cover > 0).T / np.float32(side) for cover, side in zip(covers, self.tile, strict=True)
        ]
        self.levels = np.sqrt(back_along(relative, means)).reshape(len(self.corners), 1, -1)

    def region(self, number: int) -> tuple[slice, ...]:
        places = zip(self.starts, self.corners[number], self.tile, strict=True)
        return tuple(slice(starts[at], starts[at] + side) for starts, at, side in places)

    def weights(self, batch: range) -> Array:
        """(tiles, 1, pixels). They add up to 1 at every pixel of the block."""
        weights = np.ones((len(batch), 1), np.float32)
        for cover, starts, side, at in zip(
            self.covers, self.starts, self.tile, self.corners[batch].T, strict=True
        ):
            own = sliding_window_view(cover, side, axis=1)[at, starts[at]]
            weights = (weights[..., None] * own[:, None]).reshape(len(batch), -1)
        return weights[:, None]

    def gather(self, batch: range) -> _Tiles:
        values, known = (
            np.stack([array[self.region(n)] for n in batch]).reshape(
                len(batch), -1, array.shape[-1]
            )
            for array in (self.changes, self.known)
        )
        orthonormal = _orthogonal_parts(known.mT, known.mT[:, :0])
        return _Tiles(values, self.levels[batch], orthonormal, self.tile, self.parts)


def _lengths(images: Array) -> Array:
    return np.sqrt(row_energy(images))[..., None]


@functools.lru_cache(maxsize=16)
def _coarsening(shape: Shape) -> Array:
    """Orthonormal rows that give a tile at a lower resolution, so that its noise stays white."""
    counts = [math.ceil(_LOW_SHARE * side) for side in shape]
    factors = [
        dct_matrix((count,)).T @ dct_matrix((side,))[:count]
        for side, count in zip(shape, counts, strict=True)
    ]
    return np.asarray(functools.reduce(np.kron, factors).astype(np.float32))


def _principal_atoms(coarse: Array) -> tuple[Array, Array]:
    """Those above Marchenko and Pastur's edge, which noise alone does not pass.

    Returns (tiles, atoms, frames), and which of those rows are used: the others are zero.
    """
    pixels, frames = coarse.shape[1:]
    coarse = coarse.astype(float)
    energies, vectors = np.linalg.eigh(
        coarse.mT @ coarse if frames <= pixels else coarse @ coarse.mT
    )
    used = energies > _EDGE_MARGIN * (math.sqrt(pixels) + math.sqrt(frames)) ** 2
    strongest = slice(-max(used.sum(axis=1).max(), 1), None)
    atoms, used = vectors[..., strongest].mT, used[:, strongest]
    if frames > pixels:
        atoms = atoms @ coarse / np.sqrt(np.maximum(energies[:, strongest, None], 1))
    return (atoms * used[..., None]).astype(np.float32), used


def _cosine_atoms(coarse: Array, parts: int) -> tuple[Array, Array]:
    """The DCT's atoms whose images hold more than noise."""
    pixels, frames = coarse.shape[1:]
    atoms = np.kron(np.eye(parts), dct_matrix((frames // parts,))).astype(np.float32)
    used = row_energy(atoms @ coarse.mT) > pixels + 2 * math.sqrt(2 * pixels)
    order = np.argsort(~used, axis=1, kind="stable")[:, : max(used.sum(axis=1).max(), 1)]
    used = np.take_along_axis(used, order, axis=1)
    return atoms[order] * used[..., None], used


def _nearest_orthonormal(rows: Array, used: Array) -> Array:
    """The polar factor of the used rows."""
    rows = rows.astype(float)
    energies, vectors = np.linalg.eigh(rows @ rows.mT)
    floor = 1e-12 * energies[:, -1:] + 1e-30
    inverse_root = (vectors / np.sqrt(np.maximum(energies, floor))[:, None]) @ vectors.mT
    return np.asarray((inverse_root @ rows * used[..., None]).astype(np.float32))


def _sparsest_rotation(images: Array, used: Array, steps: int = 5) -> Array:
    """Turn the atoms so that their images are sparse, each of one cell and not a blend of several.

    Each step is the orthonormal transform update, with cubes in place of thresholded codes.
    """
    images = images.astype(float)
    turned, rotation = images, np.empty(0)
    for _ in range(steps):
        pull = (turned * turned * turned) @ images.mT
        rotation = _nearest_orthonormal(pull / (_lengths(pull) ** 0.5 + 1e-30), used)
        turned = rotation @ images
    return rotation


def _orthogonal_parts(known: Array, images: Array) -> Array:
    """Orthonormal images that span what `images` lack of the `known` ones; or else zeros."""
    others = known.astype(float)
    gram = images.astype(float) @ images.mT + 1e-3 * np.eye(images.shape[1])
    others -= np.linalg.solve(gram, images @ others.mT).mT @ images
    for number in range(others.shape[1]):
        own, before = others[:, number : number + 1], others[:, :number]
        own -= own @ before.mT @ before
        new = _lengths(own) > 1e-4 * _lengths(known[:, number : number + 1])
        own *= new / (_lengths(own) + 1e-30)
    return others.astype(np.float32)
