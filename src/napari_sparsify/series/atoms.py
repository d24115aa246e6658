"""A series as atoms: in each tile of the frame, a few images with a trace for each.

A *trace* is an atom's weight in every frame. A tile's *place* is its index along each axis of the
grid of tiles.
"""

from __future__ import annotations

import functools
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from ..core.algebra import row_energy
from ..core.arrays import relative_region
from ..core.types import Array, Region, Shape
from ..priors.lapped import placed_at_starts, taper, window_starts


class Tiling:
    """Tiles that overlap by half and cover an image of `shape`.

    The image's first pixel is at `origin` in a larger one, to which the grid is fixed. So
    overlapping parts of that image get the same tiles, except at their edges.

    Attributes
    ----------
    tile
        The shape of a tile, cut to that of the image.
    starts, counts
        For each axis: the first pixel of each tile, and the number of tiles.
    covers
        For each axis, the tapered weights (tiles, pixels). They add up to 1 at every pixel.
    """

    def __init__(self, shape: Shape, tile: Shape, origin: Shape) -> None:
        self.shape = shape
        self.tile = tuple(map(min, tile, shape))
        self.starts = [
            window_starts(n, side, max(side // 2, 1), start)
            for n, side, start in zip(shape, self.tile, origin, strict=True)
        ]
        self.counts = tuple(map(len, self.starts))
        covers = [
            placed_at_starts(taper(side)[None], starts, n)[:, 0]
            for n, side, starts in zip(shape, self.tile, self.starts, strict=True)
        ]
        self.covers = [cover / cover.sum(axis=0) for cover in covers]

    def region(self, place: Shape) -> Region:
        """Return the box of pixels that the tile at `place` covers."""
        starts = (int(along_axis[at]) for along_axis, at in zip(self.starts, place, strict=True))
        return tuple(slice(at, at + side) for at, side in zip(starts, self.tile, strict=True))

    def weights(self, place: Shape) -> Array:
        """Return the tile's weight at each of its pixels. All tiles' weights add up to 1."""
        spans = zip(self.covers, place, self.region(place), strict=True)
        return np.asarray(functools.reduce(np.multiply.outer, (c[at, s] for c, at, s in spans)))

    def nearest(self, pixel: Shape) -> Shape:
        """Return the place of the tile that has the most weight at `pixel`."""
        return tuple(
            int(cover[:, at].argmax()) for cover, at in zip(self.covers, pixel, strict=True)
        )


@dataclass(frozen=True)
class TileAtoms:
    """The atoms of one tile.

    Attributes
    ----------
    images
        (atoms, pixels), in the units of the scene's values.
    traces
        (atoms, components, frames): the weight of each image in each frame.
    kept
        (frames,): the share of the noise's variance that the atoms keep, going by their gains.
    onsets
        (2, atoms, components, frames), from 0 to 255: the marks of `responses.onsets_in`. The first
        are where a response begins, and the second where the union would blur the atom.
    """

    images: Array
    traces: Array
    kept: Array
    onsets: Array

    @property
    def strongest(self) -> Array:
        """The traces (atoms, frames), strongest atom first, each from its largest component."""
        images, traces = self.images, self.traces
        energies = row_energy(traces)
        largest = traces[np.arange(len(traces)), energies.argmax(axis=1)]
        # The sign is free: let a trace rise where its image is brightest.
        largest = largest * np.sign(np.vecdot(images * images, images))[:, None]
        return np.asarray(largest[np.argsort(-row_energy(images) * energies.sum(axis=1))])


class Atoms:
    """The atoms of every tile of a `tiling`. `tiles` has them by the tile's place.

    Their sum, with the tiles faded into each other, is the denoised series less its mean image.
    """

    def __init__(self, tiling: Tiling, tiles: Mapping[Shape, TileAtoms]) -> None:
        self.tiling, self.tiles = tiling, tiles
        self._faded = [
            (tiling.region(place), tile.images * tiling.weights(place).ravel(), tile.traces)
            for place, tile in sorted(tiles.items())
        ]
        self._corners = np.array([[span.start for span in region] for region, _, _ in self._faded])

    def frames(self, run: slice, box: Region) -> Array:
        """Return the atoms' sum in a `run` of frames and a `box`: (components, frames, *axes).

        `run` is a slice of the traces' frames, and `box` a slice of pixels for each axis of the
        tiled image. The mean image is not included.
        """
        low, high = np.transpose([(span.start, span.stop) for span in box])
        tile = self.tiling.tile
        inside = np.flatnonzero(np.all((self._corners < high) & (self._corners + tile > low), 1))
        first, last = self._faded[inside[0]][0], self._faded[inside[-1]][0]
        outer = tuple(slice(a.start, b.stop) for a, b in zip(first, last, strict=True))
        depth = self._faded[0][2][..., run].shape[1:]
        total = np.zeros((depth[0] * depth[1], *(s.stop - s.start for s in outer)), np.float32)
        for number in inside:
            region, images, traces = self._faded[number]
            tile_frames = traces[..., run].reshape(len(traces), len(total)).T @ images
            total[:, *relative_region(region, outer)] += tile_frames.reshape(-1, *tile)
        return total.reshape(*depth, *total.shape[1:])[:, :, *relative_region(box, outer)]

    @property
    def kept(self) -> Array:
        """The share of the noise's variance that each tile keeps: (*tiling.counts, frames)."""
        rows = [tile.kept for _, tile in sorted(self.tiles.items())]
        return np.reshape(rows, (*self.tiling.counts, -1))
