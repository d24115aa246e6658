"""The `Axes` of a scan's image: its slices and series, its voxel size and its place in the scanner.

Their `spanned` axes are the encoded ones, ([z,] y, x), and the `batch_axes` come before those.
"""

import json
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from ..core.axes import Axes, Axis
from ..core.types import Array, Shape
from ..io.nifti import Provenance, placed
from .naming import is_echo


def geometry_of(batch: Sequence[Axis], shape: Shape) -> Axes:
    """For images of this `shape` along the `batch` axes, with no voxel size yet."""
    space = list(map(Axis.named, "zyx"[-len(shape) :], shape))
    stacked = [replace(a, role="z") if a.name == "slice" and len(shape) == 2 else a for a in batch]
    spanned = tuple(range(len(batch), len(batch) + len(shape)))
    return Axes.of([*stacked, *space], spanned=spanned)


def spaced(axes: Axes, spacing: Sequence[float] | None, between: float | None) -> Axes:
    """With the voxel size along the spanned axes and the distance `between` slices, in mm.

    A lone slice's thickness becomes an omitted axis. None is for unknown.
    """
    steps: dict[int, float | None] = dict.fromkeys(axes.spanned)
    steps |= zip(axes.spanned, spacing or (), strict=False)
    between = between if spacing else None
    steps |= {place: between for place, axis in enumerate(axes) if axis.name == "slice"}
    for place, step in steps.items():
        axes = axes.changed(place, step=float(step) if step else None, unit="mm" if step else None)
    is_lone = between and not axes.having("z")
    return replace(axes, omitted=(Axis.named("z", 1, between, "mm"),) if is_lone else ())


def with_series(axes: Axes, names: Sequence[str]) -> Axes:
    """With the axes of these `names` as series. One that was assumed to be slices is frames."""
    has_frames = any(axis.name == "frame" for axis in axes)
    for place, axis in enumerate(axes):
        if axis.name in names and axis.role != "series":
            name = (
                "frame" if axis.assumed and axis.name == "slice" and not has_frames else axis.name
            )
            axes = axes.changed(place, name=name, role="series", step=None, unit=None)
    return axes


def described(axes: Axes, affine: Array | None, acquisition: Mapping[str, Any]) -> Axes:
    """Placed by an `affine` from voxels to RAS, with the `acquisition` for a NIfTI's sidecar."""
    axes = replace(axes, items=tuple(replace(axis, assumed=False) for axis in axes))
    if affine is not None:
        if all(axis.role != "z" for axis in axes.every):
            axes = replace(axes, omitted=(Axis.named("z", 1),))
        axes = placed(axes, affine, "mm", "scanner")
    sidecars = {".json": json.dumps(acquisition, indent=2).encode()}
    return Provenance(axes, None, sidecars).attached() if acquisition else axes


def series_axis_of(axes: Axes) -> int | None:
    """The axis of echoes, or else the first series."""
    places = [place for place in axes.having("series") if axes[place].size > 1]
    return max(places, key=lambda place: is_echo(axes[place].name), default=None)
