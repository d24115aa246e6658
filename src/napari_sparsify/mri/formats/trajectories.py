"""Converting trajectories from whatever unit a file uses to cycles a pixel."""

import math
from dataclasses import replace
from pathlib import Path

import numpy as np

from ...core.checks import choice, whole_number
from ...core.errors import AmbiguousFileError, InputError
from ...core.types import Array, Shape
from ..sampling import MAX_SIDE
from ..scan import Scan
from .options import ReadingOptions, even_spacing


def normalised(
    path: Path,
    trajectory: Array,
    matrix: Shape | None,
    options: ReadingOptions,
    units: str | None = None,
) -> tuple[Array, Shape]:
    """Return the `trajectory` in cycles a pixel, and the shape of its image.

    The trajectory is (..., shots, samples, axes) along ([z,] y, x). `matrix` and `units` are the
    image's shape and the trajectory's unit as the file declares them, or None to infer them. The
    `options` override both. `path` is only for the error that asks for the unit. Coordinates in
    cycles a pixel run from -0.5 to 0.5.
    """
    if not np.isfinite(trajectory).all() or not trajectory.any():
        raise InputError("its trajectory is all zero or not finite.")
    if options.image_shape is not None:
        matrix = tuple(whole_number("image_shape", n, 2, MAX_SIDE) for n in options.image_shape)
        if not 2 <= len(matrix) <= trajectory.shape[-1] or min(matrix[-2:]) < 8:
            raise InputError("image_shape needs a side for each axis, of at least 8 in the plane.")
    plane, shape, units = _in_plane(
        path, trajectory[..., -2:], matrix and matrix[-2:], options, units
    )
    if trajectory.shape[-1] == 2:
        return plane, shape
    heights = trajectory[..., :1] / (2 * math.pi if units == "radians/pixel" else 1)
    # A stack has no more distinct heights than shots, and their spacing gives its depth in voxels.
    levels = np.unique(heights.round(4))
    stacked = 1 < len(levels) <= trajectory.shape[-3]
    step = 1 if units == "cycles/fov" else np.diff(levels).min() if stacked else 1 / shape[0]
    depth = math.ceil(max(-2 * levels[0] / step, 2 * levels[-1] / step + stacked) - 0.05)
    depth = matrix[0] if matrix and len(matrix) == 3 else max(depth, 2)
    heights = heights / depth if units == "cycles/fov" else heights
    if np.abs(heights).max() > 0.75:
        raise InputError(f"in {units}, its trajectory leaves k-space along z.")
    return np.concatenate([heights, plane], axis=-1), (depth, *shape)


def _in_plane(
    path: Path, trajectory: Array, matrix: Shape | None, options: ReadingOptions, units: str | None
) -> tuple[Array, Shape, str]:
    """Do the work of `normalised` for the coordinates (y, x), and return their unit too."""
    reach = np.abs(trajectory).reshape(-1, 2).max(axis=0)
    implied_matrix = tuple(2 * math.ceil(r - 0.01) for r in reach)
    # Where the edge of k-space lies in each unit.
    edges = {
        "cycles/pixel": 0.5,
        "radians/pixel": math.pi,
        "cycles/fov": np.array(matrix or implied_matrix) / 2,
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
    return (
        trajectory,
        matrix or (implied_matrix if units == "cycles/fov" else _supported_shape(trajectory)),
        units,
    )


def _supported_shape(trajectory: Array) -> Shape:
    """Choose a square image for a `trajectory` in cycles a pixel, from 16 to 768 a side.

    It is as large as the readout's steps support, or as the number of samples does if that is more.
    """
    step = float(np.median(np.linalg.norm(np.diff(trajectory, axis=-2), axis=-1)))
    side = min(max(1 / max(step, 1e-9), 1.4 * math.sqrt(math.prod(trajectory.shape[-3:-1]))), 768)
    return (max(2 * round(side / 2), 16),) * 2


def coordinates_last(trajectory: Array) -> Array:
    """Return a `trajectory` as real numbers, with its coordinates ([z,] y, x) on the last axis.

    It may be complex, as y + ix, or have 2 or 3 coordinates on its first or last axis. A third
    coordinate is z, and is dropped if it is all zero.
    """
    if np.iscomplexobj(trajectory) and trajectory.imag.any():
        return np.stack([trajectory.real, trajectory.imag], axis=-1)
    trajectory = np.squeeze(trajectory.real)
    if trajectory.ndim > 1 and trajectory.shape[-1] not in (2, 3):
        trajectory = np.moveaxis(trajectory, 0, -1)
    if trajectory.ndim < 2 or trajectory.shape[-1] not in (2, 3):
        raise InputError(f"a trajectory of {trajectory.shape} needs an axis of 2 or 3 coordinates.")
    return trajectory[..., [2, 0, 1]] if trajectory[..., 2:].any() else trajectory[..., :2]


def with_slices(scan: Scan, options: ReadingOptions) -> Scan:
    """Keep the slices that the `options` choose, of a scan that had a 3D trajectory.

    Such a scan has slices only once it is `unstacked`, so they cannot be chosen while reading.
    """
    if options.slices is None:
        return scan
    if "slice" not in scan.axes:
        raise InputError("its trajectory is 3D, so it has no slices to choose. Leave slices out.")
    axis = scan.axes.index("slice")
    chosen = options.chosen_slices(scan.data.shape[axis])
    data, mask = (array.take(chosen, axis) for array in (scan.data, scan.mask))
    gaps, picking = set(np.diff(chosen).tolist()) or {1}, np.eye(4)
    picking[2, 2:] = min(gaps), chosen[0]
    affine = scan.affine @ picking if scan.affine is not None and len(gaps) == 1 else None
    spacing = even_spacing(chosen, scan.slice_spacing)
    geometry = scan.geometry.changed(axis, size=len(chosen))
    scan = replace(scan, data=data, mask=mask, geometry=geometry, affine=affine)
    return scan.with_spacing(scan.spacing, spacing)
