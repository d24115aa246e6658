"""Local low-rank denoising: a transform along the series, learned for each tile of the picture.

Within a tile, the frames depart from their mean in only a few ways. Each such atom has a trace over
the frames and an image of coefficients, and both are far cleaner than any frame.
"""

from __future__ import annotations

import functools
import math
from dataclasses import dataclass, replace

import numpy as np
from scipy import fft

from ..core.algebra import row_energy, unit_rows
from ..core.arrays import relative_region
from ..core.executor import offloaded, spread
from ..core.patches import boxes, dct_matrix, even_size
from ..core.runtime import steps
from ..core.types import Array, Region, Shape
from ..priors.lapped import multiply_axes_adjoint
from .atom_images import denoise_images
from .atoms import Atoms, TileAtoms, Tiling
from .events import missed_atoms
from .registered import Scene
from .responses import onsets_in
from .temporal_wavelets import denoise_traces

# Atoms are looked for in this share of each axis's frequencies, where a specimen's energy is.
_LOW_SHARE = 0.46
# Components just above the edge are mostly noise, the more so where that has long tails.
_EDGE_MARGIN = 1.1
# In units of the noise. It keeps an image that shrinkage has emptied from getting a huge trace.
_RIDGE = 3.0
# A tile that needs more is moving, and is left to the union of transforms.
_MOST_ATOMS = 40
# In a batch of tiles, and in the block of all frames that several batches are cut from.
_VALUES_AT_ONCE, _VALUES_IN_BLOCK = 2**20, 2**24


@dataclass(frozen=True)
class LocalLowRank:
    """Tiles overlap by half. Without `rounds` of learning, the atoms are the DCT's.

    `window` is the patch in which images of coefficients are shrunk, every `step` pixels.
    """

    tile: Shape
    window: Shape
    step: int
    rounds: int

    def __call__(self, scene: Scene, picture: Array) -> Atoms:
        """What the frames have beyond their denoised mean `picture`."""
        tiling = Tiling(picture.shape[1:], self.tile, scene.origin)
        depth = len(scene.frames) * len(picture)
        side = (_VALUES_IN_BLOCK / depth / math.prod(tiling.tile)) ** (1 / len(tiling.tile))
        # Several blocks keep several workers busy.
        most = int(np.clip(2 * side - 1, 1, 7 if len(tiling.tile) == 2 else 3))
        blocks = list(boxes(tiling.counts, even_size(tiling.counts, [most] * len(tiling.tile))))
        learn = functools.partial(self._in_block, scene, picture, tiling)
        values = 2 * picture.size * len(scene.frames) / len(blocks)  # with their overlap
        learned = spread(offloaded(learn), blocks, 20 * values)
        return Atoms(tiling, {place: own for block in learned for place, own in block.items()})

    def _in_block(
        self, scene: Scene, picture: Array, tiling: Tiling, block: Region
    ) -> dict[Shape, TileAtoms]:
        places = [
            tuple(np.add(at, [s.start for s in block]).tolist())
            for at in np.ndindex(*(s.stop - s.start for s in block))
        ]
        changes = _Changes(scene, picture, tiling, places)
        count = max(_VALUES_AT_ONCE // (math.prod(tiling.tile) * len(changes.values)), 1)
        found = {}
        for batch in steps([places[at : at + count] for at in range(0, len(places), count)]):
            tiles, unseen = changes.gather(batch)
            images, traces, kept = self._factors(tiles)
            if unseen is not None:
                # What a frame does not show is first taken as unchanged, and then as predicted.
                tiles = replace(tiles, values=np.where(unseen, images.mT @ traces, tiles.values))
                images, traces, kept = self._factors(tiles)
            for place, own, its, shares in zip(batch, images, traces, kept, strict=True):
                used = own.any(axis=1) & its.any(axis=1)
                own, its = own[used], its[used].reshape(-1, len(picture), len(shares))
                onsets = onsets_in(its, own)
                own = own * scene.deviation[tiling.region(place)].ravel()
                found[place] = TileAtoms(own, its, shares, onsets)
        return found

    def _factors(self, tiles: _Tiles) -> tuple[Array, Array, Array]:
        """Images (tiles, atoms, pixels), their traces, and the share of the noise kept by frame."""
        values, level = tiles.values, tiles.level
        coarse = _coarsened(values.mT, tiles.shape).mT / level
        if self.rounds:
            atoms, used = _principal_atoms(coarse)
            atoms, used = missed_atoms(
                coarse, atoms, used, _low_sides(tiles.shape), tiles.parts, tiles.skew
            )
            atoms = _sparsest_rotation(atoms @ coarse.mT, used) @ atoms
        else:
            atoms, used = _cosine_atoms(coarse, tiles.parts)
        images, share = self._images_of(atoms, used, tiles)
        traces, kept = tiles.traces_of(images, used) if self.rounds else (atoms * level, 0 * level)
        for _ in range(1, self.rounds):
            atoms = _nearest_orthonormal(traces / level * _lengths(images), used)
            images, share = self._images_of(atoms, used, tiles)
            traces, kept = tiles.traces_of(images, used)
        kept = kept.sum(axis=1) / values.shape[1] + np.einsum("ta,taf->tf", share, atoms**2)
        return images, traces, kept.reshape(len(kept), tiles.parts, -1).mean(axis=1)

    def _images_of(self, atoms: Array, used: Array, tiles: _Tiles) -> tuple[Array, Array]:
        """Each used atom's denoised image, and the share of the noise that it keeps."""
        images, shares = (atoms / tiles.level) @ tiles.values.mT, np.zeros(used.shape, np.float32)
        pictures = tiles.pictures[used.nonzero()[0]]
        skews = (tiles.skew[:, None] * np.sum(atoms**3, axis=2))[used]
        images[used], shares[used] = denoise_images(
            images[used], pictures, skews, tiles.shape, self.window, self.step
        )
        return images * used[..., None], shares


@dataclass(frozen=True)
class _Tiles:
    """`values` are (tiles, pixels, frames), with the frames of all `parts` in a row.

    `level` is each frame's noise deviation, and `pictures` (tiles, pixels) the mean picture.
    """

    values: Array
    level: Array
    pictures: Array
    shape: Shape
    parts: int
    # Of each tile's noise.
    skew: Array

    def traces_of(self, images: Array, used: Array) -> tuple[Array, Array]:
        """Least squares gives back what shrinking the images took from each transient."""
        ridge = np.eye(images.shape[1], dtype=np.float32) * _RIDGE
        inverse = np.linalg.inv(images.astype(float) @ images.mT + ridge).astype(np.float32)
        readers = inverse @ images
        traces = readers @ self.values
        variance = (row_energy(readers)[..., None] + 1e-30) * self.level**2
        kept, count = np.zeros_like(traces), traces.shape[2]
        rows = (a[used].reshape(-1, count // self.parts) for a in (traces, variance))
        traces[used], kept[used] = (own.reshape(-1, count) for own in denoise_traces(*rows))
        return traces * used[..., None], kept


class _Changes:
    """Some tiles' departures from their mean, scaled so that all pixels have the same noise."""

    def __init__(self, scene: Scene, picture: Array, tiling: Tiling, places: list[Shape]) -> None:
        first, last = tiling.region(places[0]), tiling.region(places[-1])
        self.box = box = tuple(slice(a.start, b.stop) for a, b in zip(first, last, strict=True))
        self.tiling, self.first, self.parts = tiling, places[0], len(picture)
        scale = scene.deviation[box]
        values, variance = scene.read(box)
        values -= scene.mean[:, None, *box]
        values /= scale
        self.values = values.reshape(-1, *scale.shape)
        variance = variance.reshape(self.values.shape)
        variance /= scale**2
        self.unseen = None if variance.all() else variance == 0
        if self.unseen is not None:
            self.values[self.unseen], variance[self.unseen] = 0, 1
        self.flat_and_picture = np.stack([np.ones_like(scale), picture[0][box]]) / scale
        self.skew = scene.photon / scale
        means = [
            (cover[a : b + 1, span] > 0).T / np.float32(side)
            for cover, a, b, span, side in zip(
                tiling.covers, places[0], places[-1], box, tiling.tile, strict=True
            )
        ]
        self.levels = np.sqrt(multiply_axes_adjoint(variance, means))

    def gather(self, places: list[Shape]) -> tuple[_Tiles, Array | None]:
        """Also where their values are out of view, if any are."""
        regions = [relative_region(self.tiling.region(place), self.box) for place in places]

        def cut(array: Array) -> Array:
            return np.stack([array[:, *own] for own in regions]).reshape(
                len(regions), len(array), -1
            )

        flat, pictures = cut(self.flat_and_picture).swapaxes(0, 1).astype(float)
        # The picture's offset is arbitrary, and would add the shape of the noise to it.
        pictures -= flat * (np.vecdot(flat, pictures) / row_energy(flat))[:, None]
        tiles = _Tiles(
            cut(self.values).mT,
            np.stack(
                [self.levels[tuple(np.subtract(place, self.first))][None] for place in places]
            ),
            unit_rows(pictures).astype(np.float32),
            self.tiling.tile,
            self.parts,
            cut(self.skew[None]).mean(axis=(1, 2)),
        )
        is_cut = self.unseen is not None and any(self.unseen[:, *own].any() for own in regions)
        return tiles, cut(self.unseen).mT if self.unseen is not None and is_cut else None


def _lengths(images: Array) -> Array:
    return np.sqrt(row_energy(images))[..., None]


def _low_sides(shape: Shape) -> Shape:
    return tuple(math.ceil(_LOW_SHARE * side) for side in shape)


@functools.lru_cache(maxsize=16)
def _coarsening(shape: Shape) -> Array:
    """Orthonormal rows that give a tile at a lower resolution, so that its noise stays white."""
    factors = [
        dct_matrix((count,)).T @ dct_matrix((side,))[:count]
        for side, count in zip(shape, _low_sides(shape), strict=True)
    ]
    return np.asarray(functools.reduce(np.kron, factors).astype(np.float32))


def _coarsened(rows: Array, shape: Shape) -> Array:
    """Of (..., pixels). Taking the first axis apart from the others saves most of the products."""
    inner = rows.reshape(-1, math.prod(shape[1:])) @ _coarsening(shape[1:]).T
    coarse = _coarsening(shape[:1]) @ inner.reshape(-1, shape[0], inner.shape[1])
    return np.asarray(coarse.reshape(*rows.shape[:-1], -1))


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
    strongest = slice(-np.clip(used.sum(axis=1).max(), 1, _MOST_ATOMS), None)
    atoms, used = vectors[..., strongest].mT, used[:, strongest]
    if frames > pixels:
        atoms = atoms @ coarse / np.sqrt(np.maximum(energies[:, strongest, None], 1))
    return (atoms * used[..., None]).astype(np.float32), used


def _cosine_atoms(coarse: Array, parts: int) -> tuple[Array, Array]:
    """The DCT's atoms whose images hold more than noise."""
    pixels, frames = coarse.shape[1:]
    spectra = fft.dct(coarse.reshape(len(coarse), pixels, parts, -1), norm="ortho")
    energies = np.square(spectra).sum(axis=1).reshape(-1, frames)
    used = energies > pixels + 2 * math.sqrt(2 * pixels)
    order = np.argsort(-energies, axis=1)[:, : np.clip(used.sum(axis=1).max(), 1, 4 * _MOST_ATOMS)]
    used = np.take_along_axis(used, order, axis=1)
    picks = (order[..., None] == np.arange(frames)) & used[..., None]
    atoms = fft.idct(picks.reshape(*order.shape, parts, -1).astype(np.float32), norm="ortho")
    return atoms.reshape(picks.shape), used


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
