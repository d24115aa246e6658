"""Regions of interest as they are drawn."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from ..core.axes import Axes
from ..core.types import Array

_ELLIPSE_POINTS = 128


@dataclass(frozen=True)
class Outline:
    """A region of interest (ROI) that is given as a polygon, for `measure`.

    Attributes
    ----------
    corners
        The (row, column) of each corner, in pixels. A pixel's centre lies at its index.
    at
        The ROI's index along other axes of the image, by the axis's number: ``{0: 5}`` puts it at
        index 5 of the first axis.
    name
        What the table's "name" column calls it.
    """

    corners: Sequence[Sequence[float]]
    at: Mapping[int, int] = field(default_factory=dict)
    name: str = ""

    def corners_in(self, axes: Axes) -> Array:
        """Return the corners (n, 2) along the two axes of the image's plane, in array order."""
        return np.array(self.corners, float)


def ellipse(centre: Array, first: Array, second: Array) -> Array:
    """Return the corners (n, 2) of a polygon that approximates an ellipse.

    `centre` is a point (2,), and `first` and `second` are the semi-axes as vectors (2,).
    """
    angles = np.linspace(0, 2 * np.pi, _ELLIPSE_POINTS, endpoint=False)[:, None]
    return np.asarray(centre + np.cos(angles) * first + np.sin(angles) * second)
