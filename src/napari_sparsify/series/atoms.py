"""A series as atoms: in each tile of the picture, a few images with a trace for each."""

from __future__ import annotations

import functools
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from ..core.algebra import row_energy
from ..core.arrays import relative_region
from ..core.types import Array, Region, Shape
from ..priors.lapped import laid_out, taper, window_starts


class Tiling:
    """Tiles that overlap by half, on a grid that stays put when the picture starts at `origin`."""

    def __init__(self, shape: Shape, tile: Shape, origin: Shape) -> None:
        self.shape, self.tile = shape, tuple(map(min, tile, shape))
        self.starts = [
            window_starts(n, side, max(side // 2, 1), start)
            for n, side, start in zip(shape, self.tile, origin, strict=True)
        ]
        self.counts = tuple(map(len, self.starts))
        covers = [
            laid_out(taper(side)[None], starts, n)[:, 0]
            for n, side, starts in zip(shape, self.tile, self.starts, strict=True)
        ]
        # For each axis, (tiles, pixels). Their products add up to 1 at every pixel.
        self.covers = [cover / cover.sum(axis=0) for cover in covers]

    def region(self, place: Shape) -> Region:
        starts = (int(own[at]) for own, at in zip(self.starts, place, strict=True))
        return tuple(slice(at, at + side) for at, side in zip(starts, self.tile, strict=True))

    def weights(self, place: Shape) -> Array:
        spans = zip(self.covers, place, self.region(place), strict=True)
        return np.asarray(functools.reduce(np.multiply.outer, (c[at, s] for c, at, s in spans)))

    def nearest(self, pixel: Shape) -> Shape:
        return tuple(
            int(cover[:, at].argmax()) for cover, at in zip(self.covers, pixel, strict=True)
        )


@dataclass(frozen=True)
class TileAtoms:
    """`images` (atoms, pixels) and their `traces` (atoms, components, frames).

    `kept` is the share of the noise's variance that they keep in each frame, by their gains.
    `onsets` are those of the traces, as `onsets_in` gives them.
    """

    images: Array
    traces: Array
    kept: Array
    onsets: Array

    @property
    def strongest(self) -> Array:
        """The traces in their order, each from its largest component."""
        images, traces = self.images, self.traces
        energies = row_energy(traces)
        largest = traces[np.arange(len(traces)), energies.argmax(axis=1)]
        # The sign is free: let a trace rise where its image is brightest.
        largest = largest * np.sign(np.vecdot(images * images, images))[:, None]
        return np.asarray(largest[np.argsort(-row_energy(images) * energies.sum(axis=1))])


class Atoms:
    """The atoms of every tile. Their sum, with the tiles faded into each other, is the series."""

    def __init__(self, tiling: Tiling, tiles: Mapping[Shape, TileAtoms]) -> None:
        self.tiling, self.tiles = tiling, tiles
        self._faded = [
            (tiling.region(place), own.images * tiling.weights(place).ravel(), own.traces)
            for place, own in sorted(tiles.items())
        ]
        self._corners = np.array([[span.start for span in own[0]] for own in self._faded])

    def frames(self, run: slice, box: Region) -> Array:
        """(components, frames, *axes)."""
        low, high = np.transpose([(span.start, span.stop) for span in box])
        tile = self.tiling.tile
        inside = np.flatnonzero(np.all((self._corners < high) & (self._corners + tile > low), 1))
        first, last = self._faded[inside[0]][0], self._faded[inside[-1]][0]
        outer = tuple(slice(a.start, b.stop) for a, b in zip(first, last, strict=True))
        depth = self._faded[0][2][..., run].shape[1:]
        total = np.zeros((depth[0] * depth[1], *(s.stop - s.start for s in outer)), np.float32)
        for number in inside:
            region, images, traces = self._faded[number]
            own = traces[..., run].reshape(len(traces), len(total)).T @ images
            total[:, *relative_region(region, outer)] += own.reshape(-1, *tile)
        return total.reshape(*depth, *total.shape[1:])[:, :, *relative_region(box, outer)]

    @property
    def kept(self) -> Array:
        """(*tiles, frames): the share of the noise's variance that stays."""
        rows = [own.kept for _, own in sorted(self.tiles.items())]
        return np.reshape(rows, (*self.tiling.counts, -1))
