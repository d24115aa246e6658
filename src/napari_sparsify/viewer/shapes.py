"""A Shapes layer's areas, as outlines on the pixels of another layer."""

from collections.abc import Iterator, Sequence

import numpy as np
from napari.layers import Layer, Shapes

from ..core.types import Array
from ..regions.outlines import ellipse
from .geometry import world_to_pixel

# The kinds of shape that enclose an area.
AREAS = ("rectangle", "ellipse", "polygon")


def areas_on(shapes: Shapes, target: Layer) -> Iterator[tuple[Array, Sequence[float]]]:
    """Yield the corners of each shape that has an area, and the world position of its first.

    The corners are an (n, 2) array of rows and columns in the pixels of `target`. An ellipse
    becomes a polygon.
    """
    for vertices, kind in zip(shapes.data, shapes.shape_type, strict=True):
        if kind in AREAS:
            world = [shapes.data_to_world(vertex) for vertex in vertices]
            corners = np.array([world_to_pixel(target, position)[-2:] for position in world])
            if kind == "ellipse":  # napari keeps the corners of its bounding box
                halves = (corners[[1, 3]] - corners[0]) / 2
                corners = ellipse(corners.mean(axis=0), *halves)
            yield corners, world[0]
