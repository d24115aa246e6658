"""The `Axes` of a scan's image: its times, its voxel size and its place in the scanner."""

from __future__ import annotations

import json
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from ..core.axes import Axes, Axis
from ..io.nifti import Provenance, placed

if TYPE_CHECKING:
    from .scan import Scan


def geometry_of(scan: Scan, series: Sequence[str] = ()) -> Axes:
    """`series` names the batch axes that have turned out to be such."""
    space = scan.image_axes[len(scan.batch_axes) :]
    steps: dict[str, float | None] = dict(zip(space, scan.spacing or (), strict=False))
    steps["slice"] = scan.slice_spacing if scan.spacing else None

    def axis_of(name: str, size: int) -> Axis:
        if name in series:
            stands_in = scan.guessed and name == "slice" and "frame" not in scan.axes
            return scan.times.get(name, Axis("frame" if stands_in else name, size, "series"))
        axis = scan.times.get(name, Axis.named(name, size, steps.get(name), "mm"))
        return replace(axis, role="z") if name == "slice" and len(space) == 2 else axis

    items, lone = list(map(axis_of, scan.image_axes, scan.image_shape)), steps["slice"]
    flat = all(axis.role != "z" for axis in items) and (lone or scan.affine is not None)
    axes = Axes.of(items, omitted=(Axis.named("z", 1, lone, "mm"),) if flat else ())
    axes = axes if scan.affine is None else placed(axes, scan.affine, "mm", "scanner")
    axes = replace(axes, spanned=tuple(range(len(axes) - len(space), len(axes))))
    sidecars = {".json": json.dumps(scan.acquisition, indent=2).encode()}
    return Provenance(axes, None, sidecars).attached() if scan.acquisition else axes
