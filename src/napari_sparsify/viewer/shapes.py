"""A Shapes layer's areas, as outlines on the pixels of another layer."""

from collections.abc import Iterator

import numpy as np
from napari.layers import Layer, Shapes

from ..core.types import Array
from ..regions.outlines import ellipse

AREAS = ("rectangle", "ellipse", "polygon")


def areas_on(shapes: Shapes, target: Layer) -> Iterator[tuple[Array, list[float]]]:
    """Each one's corners in the target's plane, and the place of its first corner in the world."""
    for vertices, kind in zip(shapes.data, shapes.shape_type, strict=True):
        if kind in AREAS:
            world = [
                [*[0.0] * target.ndim, *shapes.data_to_world(own)][-target.ndim :]
                for own in vertices
            ]
            corners = np.array([target.world_to_data(own)[-2:] for own in world])
            if kind == "ellipse":
                halves = (corners[[1, 3]] - corners[0]) / 2
                corners = ellipse(corners.mean(axis=0), *halves)
            yield corners, world[0]
