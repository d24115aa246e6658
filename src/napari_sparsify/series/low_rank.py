"""Local low-rank denoising: a transform along the series, learned for each tile of the frame.

Within a tile, the frames depart from their mean in only a few ways. Each such *atom* has a trace
over the frames and an image of coefficients, and both are far cleaner than any frame.

Tiles are handled in batches. Their arrays have the same number of atoms for every tile, and a mask
`used` (tiles, atoms) says which are real. The others are zero. An axis of frames holds those of all
components, one component after another.

An array that is called `atoms` here holds only the traces, made orthonormal. A tile's *place* is
its index in the grid of tiles, and a *block* is a box of that grid.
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
_LOW_FREQUENCY_SHARE = 0.46
# A principal component must exceed Marchenko and Pastur's edge by this factor. Those just above the
# edge are mostly noise, the more so where that has long tails.
_EDGE_MARGIN = 1.1
# The ridge in the traces' least squares, in units of the noise's variance. It keeps an image that
# shrinkage has emptied from getting a huge trace.
_RIDGE = 3.0
# A tile that needs more atoms is moving, and is left to the union of transforms.
_MAX_ATOMS = 40
_VALUES_IN_BATCH = 2**20
# A block of tiles is read at once, with all its frames. Several batches are cut from it.
_VALUES_IN_BLOCK = 2**24


@dataclass(frozen=True)
class LocalLowRank:
    """The denoiser that finds a scene's `Atoms`.

    Attributes
    ----------
    tile
        The shape of a tile. Tiles overlap by half.
    window, step
        The atoms' images are shrunk in windows of this shape, every `step` pixels.
    rounds
        How often the images and then the traces are fitted. With 0 nothing is learned, and the
        traces are cosines.
    """

    tile: Shape
    window: Shape
    step: int
    rounds: int

    def __call__(self, scene: Scene, mean_image: Array) -> Atoms:
        """Return the atoms of the frames' departures from their mean.

        The scene's denoised `mean_image` (components, *axes) guides the denoising of their images.
        """
        tiling = Tiling(mean_image.shape[1:], self.tile, scene.origin)
        depth = len(scene.frames) * len(mean_image)
        side = (_VALUES_IN_BLOCK / depth / math.prod(tiling.tile)) ** (1 / len(tiling.tile))
        # Several blocks keep several workers busy.
        max_tiles = int(np.clip(2 * side - 1, 1, 7 if len(tiling.tile) == 2 else 3))
        blocks = list(
            boxes(tiling.counts, even_size(tiling.counts, [max_tiles] * len(tiling.tile)))
        )
        learn = functools.partial(self._in_block, scene, mean_image, tiling)
        values = 2 * mean_image.size * len(scene.frames) / len(blocks)  # with their overlap
        learned = spread(offloaded(learn), blocks, 20 * values)
        return Atoms(tiling, {place: tile for block in learned for place, tile in block.items()})

    def _in_block(
        self, scene: Scene, mean_image: Array, tiling: Tiling, block: Region
    ) -> dict[Shape, TileAtoms]:
        """Return the atoms of each tile in `block`, a box of the grid of tiles, by its place."""
        places = [
            tuple(np.add(at, [s.start for s in block]).tolist())
            for at in np.ndindex(*(s.stop - s.start for s in block))
        ]
        changes = _Changes(scene, mean_image, tiling, places)
        count = max(_VALUES_IN_BATCH // (math.prod(tiling.tile) * len(changes.values)), 1)
        by_place = {}
        for batch in steps([places[at : at + count] for at in range(0, len(places), count)]):
            tiles, unseen = changes.gather(batch)
            images, traces, kept = self._factors(tiles)
            if unseen is not None:
                # What a frame does not show is first taken as unchanged, and then as predicted.
                tiles = replace(tiles, values=np.where(unseen, images.mT @ traces, tiles.values))
                images, traces, kept = self._factors(tiles)
            by_tile = zip(batch, images, traces, kept, strict=True)
            for place, tile_images, tile_traces, shares in by_tile:
                used = tile_images.any(axis=1) & tile_traces.any(axis=1)
                tile_images = tile_images[used]
                tile_traces = tile_traces[used].reshape(-1, len(mean_image), len(shares))
                onsets = onsets_in(tile_traces, tile_images)
                tile_images = tile_images * scene.deviation[tiling.region(place)].ravel()
                by_place[place] = TileAtoms(tile_images, tile_traces, shares, onsets)
        return by_place

    def _factors(self, tiles: _Tiles) -> tuple[Array, Array, Array]:
        """Factor `tiles` into images (tiles, atoms, pixels) and traces (tiles, atoms, frames).

        Each tile's denoised `values` are ``images.T @ traces``, and unused atoms are zero. Also
        returns the share of the noise's variance that they keep, (tiles, frames of a component).
        """
        values, level = tiles.values, tiles.level
        coarse = _coarsened(values.mT, tiles.shape).mT / level
        if self.rounds:
            atoms, used = _principal_atoms(coarse)
            atoms, used = missed_atoms(
                coarse, atoms, used, _coarse_shape(tiles.shape), tiles.components, tiles.skew
            )
            atoms = _sparsest_rotation(atoms @ coarse.mT, used) @ atoms
        else:
            atoms, used = _cosine_atoms(coarse, tiles.components)
        images, share = self._images_of(atoms, used, tiles)
        traces, kept = tiles.traces_of(images, used) if self.rounds else (atoms * level, 0 * level)
        for _ in range(1, self.rounds):
            atoms = _nearest_orthonormal(traces / level * _row_norms(images), used)
            images, share = self._images_of(atoms, used, tiles)
            traces, kept = tiles.traces_of(images, used)
        kept = kept.sum(axis=1) / values.shape[1] + np.einsum("ta,taf->tf", share, atoms**2)
        return images, traces, kept.reshape(len(kept), tiles.components, -1).mean(axis=1)

    def _images_of(self, atoms: Array, used: Array, tiles: _Tiles) -> tuple[Array, Array]:
        """Project `tiles` on the orthonormal traces `atoms`, and denoise the resulting images.

        `atoms` are (tiles, atoms, frames). Returns the images (tiles, atoms, pixels), and the share
        of the noise that each keeps, (tiles, atoms).
        """
        images, shares = (atoms / tiles.level) @ tiles.values.mT, np.zeros(used.shape, np.float32)
        mean_images = tiles.mean_images[used.nonzero()[0]]
        skews = (tiles.skew[:, None] * np.sum(atoms**3, axis=2))[used]
        images[used], shares[used] = denoise_images(
            images[used], mean_images, skews, tiles.shape, self.window, self.step
        )
        return images * used[..., None], shares


@dataclass(frozen=True)
class _Tiles:
    """A batch of tiles of one `shape`, less their mean and in units of each pixel's noise.

    Attributes
    ----------
    values
        (tiles, pixels, frames), with the frames of all `components` one after another.
    level
        (tiles, 1, frames): the noise's standard deviation in each frame, which is near 1.
    mean_images
        (tiles, pixels): the denoised mean image, with no offset and with norm 1.
    skew
        (tiles,): the skewness of the noise.
    """

    values: Array
    level: Array
    mean_images: Array
    shape: Shape
    components: int
    skew: Array

    def traces_of(self, images: Array, used: Array) -> tuple[Array, Array]:
        """Fit the traces (tiles, atoms, frames) of `images` by least squares, and denoise them.

        The fit gives back what shrinking the images took from each transient. Also returns the
        share of the noise that each point of the traces keeps.
        """
        ridge = np.eye(images.shape[1], dtype=np.float32) * _RIDGE
        inverse = np.linalg.inv(images.astype(float) @ images.mT + ridge).astype(np.float32)
        estimators = inverse @ images
        traces = estimators @ self.values
        variance = (row_energy(estimators)[..., None] + 1e-30) * self.level**2
        kept, count = np.zeros_like(traces), traces.shape[2]
        rows = (a[used].reshape(-1, count // self.components) for a in (traces, variance))
        traces[used], kept[used] = (result.reshape(-1, count) for result in denoise_traces(*rows))
        return traces * used[..., None], kept


class _Changes:
    """The departures from the mean in a box of tiles, scaled so that all pixels have unit noise.

    `places` are all the tiles of a block, in C order. Their pixels are read once, for all frames.

    Attributes
    ----------
    box, first
        The pixels that the tiles cover, and the first tile's place.
    values
        (frames, *box): the departures, which are 0 where a pixel is out of view.
    unseen
        The mask of those values that are out of view, or None if there are none.
    flat_and_mean
        (2, *box): an image of ones and the first component's mean image, both scaled as the values.
    skew
        (*box): the skewness of the noise.
    """

    def __init__(
        self, scene: Scene, mean_image: Array, tiling: Tiling, places: list[Shape]
    ) -> None:
        first, last = tiling.region(places[0]), tiling.region(places[-1])
        self.box = box = tuple(slice(a.start, b.stop) for a, b in zip(first, last, strict=True))
        self.tiling = tiling
        self.first = places[0]
        self.components = len(mean_image)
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
        self.flat_and_mean = np.stack([np.ones_like(scale), mean_image[0][box]]) / scale
        # The skewness of shot noise is one photon over the standard deviation.
        self.skew = scene.photon / scale
        means = [
            (cover[a : b + 1, span] > 0).T / np.float32(side)
            for cover, a, b, span, side in zip(
                tiling.covers, places[0], places[-1], box, tiling.tile, strict=True
            )
        ]
        # (*tiles, frames): the noise's standard deviation, as an RMS over each tile.
        self.levels = np.sqrt(multiply_axes_adjoint(variance, means))

    def gather(self, places: list[Shape]) -> tuple[_Tiles, Array | None]:
        """Return the tiles at `places`, and the mask of their values that are out of view.

        The mask is (tiles, pixels, frames), or None if all values are in view.
        """
        regions = [relative_region(self.tiling.region(place), self.box) for place in places]

        def cut(array: Array) -> Array:
            return np.stack([array[:, *region] for region in regions]).reshape(
                len(regions), len(array), -1
            )

        flat, mean_images = cut(self.flat_and_mean).swapaxes(0, 1).astype(float)
        # The mean image's offset is arbitrary, and would add the shape of the noise to it.
        mean_images -= flat * (np.vecdot(flat, mean_images) / row_energy(flat))[:, None]
        tiles = _Tiles(
            cut(self.values).mT,
            np.stack(
                [self.levels[tuple(np.subtract(place, self.first))][None] for place in places]
            ),
            unit_rows(mean_images).astype(np.float32),
            self.tiling.tile,
            self.components,
            cut(self.skew[None]).mean(axis=(1, 2)),
        )
        has_unseen = self.unseen is not None and any(
            self.unseen[:, *region].any() for region in regions
        )
        return tiles, cut(self.unseen).mT if self.unseen is not None and has_unseen else None


def _row_norms(images: Array) -> Array:
    """Return the norm of each row, keeping the last axis with length 1."""
    return np.sqrt(row_energy(images))[..., None]


def _coarse_shape(shape: Shape) -> Shape:
    """Return the shape of a tile at the lower resolution in which atoms are looked for."""
    return tuple(math.ceil(_LOW_FREQUENCY_SHARE * side) for side in shape)


@functools.lru_cache(maxsize=16)
def _coarsening(shape: Shape) -> Array:
    """Return the matrix that lowers a tile's resolution. Orthonormal rows keep the noise white."""
    factors = [
        dct_matrix((count,)).T @ dct_matrix((side,))[:count]
        for side, count in zip(shape, _coarse_shape(shape), strict=True)
    ]
    return np.asarray(functools.reduce(np.kron, factors).astype(np.float32))


def _coarsened(rows: Array, shape: Shape) -> Array:
    """Return tiles of `shape`, flattened to (..., pixels), at the resolution of `_coarse_shape`.

    Transforming the first axis apart from the others saves most of the products.
    """
    inner = rows.reshape(-1, math.prod(shape[1:])) @ _coarsening(shape[1:]).T
    coarse = _coarsening(shape[:1]) @ inner.reshape(-1, shape[0], inner.shape[1])
    return np.asarray(coarse.reshape(*rows.shape[:-1], -1))


def _principal_atoms(coarse: Array) -> tuple[Array, Array]:
    """Return the principal components above Marchenko and Pastur's edge for noise alone.

    They are orthonormal traces (tiles, atoms, frames) of `coarse` (tiles, pixels, frames), and come
    with the mask `used`.
    """
    pixels, frames = coarse.shape[1:]
    coarse = coarse.astype(float)
    energies, vectors = np.linalg.eigh(
        coarse.mT @ coarse if frames <= pixels else coarse @ coarse.mT
    )
    used = energies > _EDGE_MARGIN * (math.sqrt(pixels) + math.sqrt(frames)) ** 2
    strongest = slice(-np.clip(used.sum(axis=1).max(), 1, _MAX_ATOMS), None)
    atoms, used = vectors[..., strongest].mT, used[:, strongest]
    if frames > pixels:
        atoms = atoms @ coarse / np.sqrt(np.maximum(energies[:, strongest, None], 1))
    return (atoms * used[..., None]).astype(np.float32), used


def _cosine_atoms(coarse: Array, components: int) -> tuple[Array, Array]:
    """Return the cosines in time whose images hold more than noise, as `_principal_atoms` does."""
    pixels, frames = coarse.shape[1:]
    spectra = fft.dct(coarse.reshape(len(coarse), pixels, components, -1), norm="ortho")
    energies = np.square(spectra).sum(axis=1).reshape(-1, frames)
    used = energies > pixels + 2 * math.sqrt(2 * pixels)
    order = np.argsort(-energies, axis=1)[:, : np.clip(used.sum(axis=1).max(), 1, 4 * _MAX_ATOMS)]
    used = np.take_along_axis(used, order, axis=1)
    picks = (order[..., None] == np.arange(frames)) & used[..., None]
    atoms = fft.idct(picks.reshape(*order.shape, components, -1).astype(np.float32), norm="ortho")
    return atoms.reshape(picks.shape), used


def _nearest_orthonormal(rows: Array, used: Array) -> Array:
    """Return the orthonormal rows nearest to the `used` ones of `rows`: their polar factor."""
    rows = rows.astype(float)
    energies, vectors = np.linalg.eigh(rows @ rows.mT)
    floor = 1e-12 * energies[:, -1:] + 1e-30
    inverse_root = (vectors / np.sqrt(np.maximum(energies, floor))[:, None]) @ vectors.mT
    return np.asarray((inverse_root @ rows * used[..., None]).astype(np.float32))


def _sparsest_rotation(images: Array, used: Array, iterations: int = 5) -> Array:
    """Return the rotation (tiles, atoms, atoms) that makes `images` (tiles, atoms, pixels) sparse.

    Each image then shows one cell, and not a blend of several. Each iteration is the orthonormal
    transform update, with cubes in place of thresholded codes.
    """
    images = images.astype(float)
    rotated, rotation = images, np.empty(0)
    for _ in range(iterations):
        correlation = (rotated * rotated * rotated) @ images.mT
        rotation = _nearest_orthonormal(
            correlation / (_row_norms(correlation) ** 0.5 + 1e-30), used
        )
        rotated = rotation @ images
    return rotation
