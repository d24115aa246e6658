"""The rows of a measurement: one for each ROI in each frame, channel and plane that it is in."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ..core.types import Array
from .rois import Rois


@dataclass(frozen=True, eq=False)
class Rows:
    """Row n is of ROI ``owners[n]``, at ``places[axis][n]`` along each kept axis.

    They are sorted by ROI, and last by frame, so the rows of one trace lie together.
    """

    rois: Rois
    owners: Array
    places: dict[int, Array]

    @classmethod
    def of(cls, rois: Rois) -> Rows:
        """Tracked ROIs get rows only in the frames that they are in."""
        axes = sorted(rois.kept_axes, key=lambda axis: axis == rois.series)
        sizes = (len(rois.labels), *(rois.axes[axis].size for axis in axes))
        firsts = np.unique(
            np.ravel_multi_index((rois.owners, *(rois.places.get(a, 0) for a in axes)), sizes)
        )
        free = np.ix_(*(np.arange(1 if a in rois.places else rois.axes[a].size) for a in axes))
        steps = np.ravel(np.ravel_multi_index((0, *free), sizes))
        owners, *places = np.unravel_index(np.sort(np.add.outer(firsts, steps), axis=None), sizes)
        return cls(rois, owners, dict(zip(axes, places, strict=True)))

    def __len__(self) -> int:
        return len(self.owners)

    @property
    def frames(self) -> Array:
        """Of each row; 0 in a single image."""
        return 0 * self.owners if self.rois.series is None else self.places[self.rois.series]

    def _numbered(self, owners: Array | int, places: Sequence[Array | int]) -> Array:
        sizes = (len(self.rois.labels), *(self.rois.axes[axis].size for axis in self.places))
        return np.asarray(np.ravel_multi_index((owners, *places), sizes))

    @cached_property
    def _numbers(self) -> Array:
        return self._numbered(self.owners, list(self.places.values()))

    def find(self, owners: Array | int, places: dict[int, Array | int]) -> Array:
        """The rows of these ROIs at these places, and -1 where there is none."""
        wanted = self._numbered(owners, [places[axis] for axis in self.places])
        rows = np.minimum(np.searchsorted(self._numbers, wanted), len(self) - 1)
        return np.where(self._numbers[rows] == wanted, rows, -1)

    def at(self, point: Sequence[int], *, all_frames: bool = False) -> Array:
        """Those in the channel, the plane and the frame of a `point` of the image."""
        chosen = np.ones(len(self), bool)
        for axis, places in self.places.items():
            chosen &= (places == point[axis]) | (all_frames and axis == self.rois.series)
        return np.flatnonzero(chosen)

    def traces(self) -> Iterator[Array]:
        """The rows (traces, frames) of all traces of one length, for each length."""
        frames = 1 if self.rois.series is None else self.rois.axes[self.rois.series].size
        starts, lengths = np.unique(self._numbers // frames, True, return_counts=True)[1:]
        for length in np.unique(lengths):
            yield starts[lengths == length, None] + np.arange(length)

    @cached_property
    def _pixels(self) -> tuple[Array, Array]:
        """For each pixel of each row's ROI: its flat index in the image, and the row."""
        rois, shape = self.rois, self.rois.axes.shape
        free = [axis for axis in range(len(shape)) if axis not in rois.places]
        sizes = [shape[axis] for axis in free]
        indices = np.indices(sizes).reshape(len(free), math.prod(sizes))
        places = {axis: at[:, None] for axis, at in rois.places.items()}
        places |= dict(zip(free, indices, strict=True))
        flat = np.ravel_multi_index([places[axis] for axis in range(len(shape))], shape)
        rows = np.broadcast_to(self.find(rois.owners[:, None], dict(places)), flat.shape)
        return flat.ravel(), rows.ravel()

    @property
    def sizes(self) -> Array:
        """How many pixels each row is the mean of."""
        return np.bincount(self._pixels[1])

    def means_in(self, image: Array) -> Array:
        """Each row's plain mean, in an image that is in memory."""
        pixels, rows = self._pixels
        sums = np.zeros(len(self), np.result_type(image, float))
        np.add.at(sums, rows, image.ravel()[pixels])
        return np.asarray(sums / self.sizes)

    def painted(self, values: Array) -> Array:
        """An image in which each row's value is added to the pixels of its ROI."""
        pixels, rows = self._pixels
        image = np.zeros(self.rois.axes.shape, values.dtype)
        np.add.at(image.ravel(), pixels, values[rows])
        return image
