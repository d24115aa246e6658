"""Trajectories in whatever unit a file uses, brought to cycles a pixel."""

import math
from pathlib import Path

import numpy as np

from ...core.checks import choice, whole_number
from ...core.errors import AmbiguousFileError, InputError
from ...core.types import Array, Shape
from ..sampling import MAX_SIDE
from .options import Options


def normalised(
    path: Path, trajectory: Array, matrix: Shape | None, options: Options, units: str | None = None
) -> tuple[Array, Shape]:
    """The trajectory (..., 2) in cycles a pixel, and the image's shape."""
    if not np.isfinite(trajectory).all() or not trajectory.any():
        raise InputError("its trajectory is all zero or not finite.")
    if options.image_shape is not None:
        rows, columns = (whole_number("image_shape", n, 8, MAX_SIDE) for n in options.image_shape)
        matrix = (rows, columns)
    reach = np.abs(trajectory).reshape(-1, 2).max(axis=0)
    own = tuple(2 * math.ceil(r - 0.01) for r in reach)
    edges = {
        "cycles/pixel": 0.5,
        "radians/pixel": math.pi,
        "cycles/fov": np.array(matrix or own) / 2,
    }
    units = options.trajectory_units or units
    if units is None:
        # A trajectory ends near the edge of k-space. Without a matrix, any large reach could be
        # cycles/fov or cycles/m, which differ only in the field of view that is shown.
        fits = [name for name, edge in edges.items() if 0.9 < np.max(reach / edge) < 1.02]
        fits = [name for name in fits if name != "cycles/fov" or reach.max() >= 4]
        if len(fits) != 1:
            question = f"its trajectory reaches {reach.max():.4g}, in an unknown unit."
            raise AmbiguousFileError(path, question, "trajectory_units", list(edges))
        units = fits[0]
    trajectory = trajectory / (2 * choice("trajectory_units", units, edges))
    if np.abs(trajectory).max() > 0.75:
        raise InputError(
            f"in {units}, its trajectory leaves k-space. Check trajectory_units and image_shape."
        )
    return trajectory, matrix or (own if units == "cycles/fov" else _supported_shape(trajectory))


def _supported_shape(trajectory: Array) -> Shape:
    """A field of view as large as the readout's steps, or else the number of samples, support."""
    step = float(np.median(np.linalg.norm(np.diff(trajectory, axis=-2), axis=-1)))
    side = min(max(1 / max(step, 1e-9), 1.4 * math.sqrt(math.prod(trajectory.shape[-3:-1]))), 768)
    return (max(2 * round(side / 2), 16),) * 2
