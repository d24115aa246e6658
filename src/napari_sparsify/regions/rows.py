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
    """The index of a measurement's table: which ROI, frame, channel and plane each row is for.

    Row n is for the ROI with index ``roi_indices[n]``, at ``places[axis][n]`` along each of the
    `Rois.kept_axes`. Rows are sorted first by ROI and last by frame, so that the rows of one trace
    are consecutive.
    """

    rois: Rois
    roi_indices: Array
    places: dict[int, Array]

    @classmethod
    def of(cls, rois: Rois) -> Rows:
        """Return the rows for these ROIs. A tracked ROI gets rows only for the frames it is in."""
        axes = sorted(rois.kept_axes, key=lambda axis: axis == rois.series)
        sizes = (len(rois.labels), *(rois.axes[axis].size for axis in axes))
        # Rows are found by their numbers, as in `_numbered`. `firsts` are those at index 0 of the
        # axes along which ROIs apply everywhere, and `steps` lead on to the other indices.
        firsts = np.unique(
            np.ravel_multi_index((rois.roi_indices, *(rois.places.get(a, 0) for a in axes)), sizes)
        )
        free = np.ix_(*(np.arange(1 if a in rois.places else rois.axes[a].size) for a in axes))
        steps = np.ravel(np.ravel_multi_index((0, *free), sizes))
        roi_indices, *places = np.unravel_index(
            np.sort(np.add.outer(firsts, steps), axis=None), sizes
        )
        return cls(rois, roi_indices, dict(zip(axes, places, strict=True)))

    def __len__(self) -> int:
        return len(self.roi_indices)

    @property
    def frames(self) -> Array:
        """The frame number (rows,) of each row, which is 0 where there is no series."""
        return 0 * self.roi_indices if self.rois.series is None else self.places[self.rois.series]

    def _numbered(self, roi_indices: Array | int, places: Sequence[Array | int]) -> Array:
        """Return one integer for each ROI and position, which increases in the rows' order."""
        sizes = (len(self.rois.labels), *(self.rois.axes[axis].size for axis in self.places))
        return np.asarray(np.ravel_multi_index((roi_indices, *places), sizes))

    @cached_property
    def _numbers(self) -> Array:
        """The number (rows,) that `_numbered` gives each row. They ascend, so can be searched."""
        return self._numbered(self.roi_indices, list(self.places.values()))

    def find(self, roi_indices: Array | int, places: dict[int, Array | int]) -> Array:
        """Return the index of the row for each ROI and position, or -1 where there is none.

        `roi_indices` are indices of ROIs, and `places` has indices for each kept axis. They are
        broadcast against each other, which gives the result's shape.
        """
        wanted = self._numbered(roi_indices, [places[axis] for axis in self.places])
        rows = np.minimum(np.searchsorted(self._numbers, wanted), len(self) - 1)
        return np.where(self._numbers[rows] == wanted, rows, -1)

    def at(self, point: Sequence[int], *, all_frames: bool = False) -> Array:
        """Return the indices of the rows in the channel, plane and frame of a `point`.

        `point` has an index for each axis of the image. With `all_frames`, its frame is ignored.
        """
        chosen = np.ones(len(self), bool)
        for axis, places in self.places.items():
            chosen &= (places == point[axis]) | (all_frames and axis == self.rois.series)
        return np.flatnonzero(chosen)

    def traces(self) -> Iterator[Array]:
        """Yield the row indices (traces, frames) of all traces, one array for each length.

        A trace is the rows of one ROI in one channel and plane, in the order of their frames.
        Traces differ in length only if ROIs are tracked, and so are missing from some frames.
        """
        frames = 1 if self.rois.series is None else self.rois.axes[self.rois.series].size
        starts, lengths = np.unique(self._numbers // frames, True, return_counts=True)[1:]
        for length in np.unique(lengths):
            yield starts[lengths == length, None] + np.arange(length)

    @cached_property
    def _pixels(self) -> tuple[Array, Array]:
        """The flat index in the image, and the row, of each pixel of each row's ROI.

        Both arrays have an entry for each pixel in each frame and channel, so they can be large.
        """
        rois, shape = self.rois, self.rois.axes.shape
        free = [axis for axis in range(len(shape)) if axis not in rois.places]
        sizes = [shape[axis] for axis in free]
        indices = np.indices(sizes).reshape(len(free), math.prod(sizes))
        places = {axis: at[:, None] for axis, at in rois.places.items()}
        places |= dict(zip(free, indices, strict=True))
        flat = np.ravel_multi_index([places[axis] for axis in range(len(shape))], shape)
        rows = np.broadcast_to(self.find(rois.roi_indices[:, None], dict(places)), flat.shape)
        return flat.ravel(), rows.ravel()

    @property
    def sizes(self) -> Array:
        """The number of pixels (rows,) that each row is the mean of."""
        return np.bincount(self._pixels[1])

    def means_in(self, image: Array) -> Array:
        """Return each row's unweighted mean (rows,) in a NumPy array of the image's shape."""
        pixels, rows = self._pixels
        sums = np.zeros(len(self), np.result_type(image, float))
        np.add.at(sums, rows, image.ravel()[pixels])
        return np.asarray(sums / self.sizes)

    def painted(self, values: Array) -> Array:
        """Return an image of zeros, with each row's value (rows,) added to its ROI's pixels."""
        pixels, rows = self._pixels
        image = np.zeros(self.rois.axes.shape, values.dtype)
        np.add.at(image.ravel(), pixels, values[rows])
        return image
