"""The `Axes` of a scan's image: its slices and series, its voxel size and its place in the scanner.

Their `spanned` axes are the encoded ones, ([z,] y, x), and the `batch_axes` come before those.
"""

import json
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from ..core.axes import Axes, Axis, is_contrast
from ..core.types import Array, Shape
from ..io.nifti import Provenance, with_affine


def geometry_of(batch: Sequence[Axis], shape: Shape) -> Axes:
    """Make the axes of images of `shape` ([z,] y, x) along the `batch` axes, with no voxel size.

    Of 2D images, a batch axis called "slice" gets the role of z.
    """
    space = list(map(Axis.named, "zyx"[-len(shape) :], shape))
    stacked = [replace(a, role="z") if a.name == "slice" and len(shape) == 2 else a for a in batch]
    spanned = tuple(range(len(batch), len(batch) + len(shape)))
    return Axes.of([*stacked, *space], spanned=spanned)


def spaced(axes: Axes, spacing: Sequence[float] | None, between: float | None) -> Axes:
    """Return the `axes` with a voxel size ([z,] y, x) and a distance `between` slices, in mm.

    None means unknown, and `between` is ignored without a `spacing`. For a single slice, `between`
    is its thickness, which is kept as an omitted z axis.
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
    """Return the `axes` with those of these `names` marked as series.

    An axis that was only assumed to be "slice" is renamed "frame", unless that name is taken. An
    axis that was no series before loses its step and unit.
    """
    has_frames = any(axis.name == "frame" for axis in axes)
    for place, axis in enumerate(axes):
        if axis.name in names and axis.role != "series":
            name = (
                "frame" if axis.assumed and axis.name == "slice" and not has_frames else axis.name
            )
            axes = axes.changed(place, name=name, role="series", step=None, unit=None)
    return axes


def with_affine_and_sidecar(
    axes: Axes, affine: Array | None, acquisition: Mapping[str, Any]
) -> Axes:
    """Return the `axes` as a finished image carries them, with no role left `assumed`.

    They are placed in the scanner by the `affine` from voxels to RAS millimetres, if there is one.
    The `acquisition` settings are attached as the JSON sidecar of a NIfTI file.
    """
    axes = replace(axes, items=tuple(replace(axis, assumed=False) for axis in axes))
    if affine is not None:
        if all(axis.role != "z" for axis in axes.every):
            axes = replace(axes, omitted=(Axis.named("z", 1),))
        axes = with_affine(axes, affine, "mm", "scanner")
    sidecars = {".json": json.dumps(acquisition, indent=2).encode()}
    return Provenance(axes, None, sidecars).attached() if acquisition else axes


def series_axis_of(axes: Axes) -> int | None:
    """Return the position of the axis of echoes, or else of the first series, or else None."""
    places = [place for place in axes.having("series") if axes[place].size > 1]
    return max(places, key=lambda place: is_contrast(axes[place].name), default=None)
