"""Regions of interest as they are drawn."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from ..core.axes import Axes
from ..core.types import Array

_ELLIPSE_POINTS = 128


@dataclass(frozen=True)
class Outline:
    """A polygon's (row, column) corners, where a pixel's centre is at its index.

    `at` has its index along other axes of the image, by their number.
    """

    corners: Sequence[Sequence[float]]
    at: Mapping[int, int] = field(default_factory=dict)
    name: str = ""

    def corners_in(self, axes: Axes) -> Array:
        """Along the two axes of the image's plane, in the array's order."""
        return np.array(self.corners, float)


def ellipse(centre: Array, first: Array, second: Array) -> Array:
    """The corners of one with these two half axes."""
    angles = np.linspace(0, 2 * np.pi, _ELLIPSE_POINTS, endpoint=False)[:, None]
    return np.asarray(centre + np.cos(angles) * first + np.sin(angles) * second)
