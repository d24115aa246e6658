"""Conversion between `Axes` and a layer's scale, units, labels and transforms."""

from __future__ import annotations

import copy
import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from napari.layers import Layer
from napari.utils.transforms import Affine, CompositeAffine

from ..core.axes import SPACE, Axes, Axis
from ..core.axis_options import guess_roles, with_role
from ..core.types import Array
from ..core.units import UNITS, parse_unit, quantity_of

# The keywords that place a layer in the world, such as its scale, translate, units and axis_labels.
Geometry: TypeAlias = Mapping[str, Any]
_DEFAULT_LABEL = re.compile(r"(axis )?-?\d*")


class _LayerAxis(NamedTuple):
    """One axis as a layer has it. `step` and `origin` are in `unit`; a default label is ""."""

    label: str
    step: float
    unit: str | None
    origin: float

    @property
    def spacing(self) -> tuple[float, str | None]:
        return self.step, self.unit


def world_to_pixel(layer: Layer, position: Sequence[float]) -> Any:
    """Return the layer's fractional pixel coordinates of a `position` in the world.

    The position may have more axes than the layer, or fewer. The last axes are matched, and
    missing leading coordinates count as 0.
    """
    return layer.world_to_data([*[0.0] * layer.ndim, *position][-layer.ndim :])


def geometry_of_layer(layer: Layer) -> Geometry:
    """Return a copy of the layer's geometry, as keywords for another layer."""
    copied = ("scale", "translate", "rotate", "shear", "axis_labels")
    geometry = {key: copy.deepcopy(getattr(layer, key)) for key in copied}
    return geometry | {"units": layer.units, "affine": layer.affine.affine_matrix.copy()}


def geometry_of_axes(axes: Axes) -> Geometry:
    """Return the geometry keywords for a layer that shows an image with these `axes`.

    A colour axis is left out. So is the tilt of a body in a scanner, since napari slices along the
    world's axes.

    An axis with no step gets 1, and one with no known unit gets "pixel".
    """
    items = axes.items[: len(axes) - axes.colour]
    n = len(items)
    geometry: dict[str, Any] = {
        "scale": list(map(_slider_step, items)),
        "translate": [axis.origin for axis in items],
        "units": [UNITS[a.unit].name if a.unit in UNITS else "pixel" for a in items],
        "axis_labels": [axis.name or str(place - n) for place, axis in enumerate(items)],
    }
    if axes.directions is not None and axes.frame is None:
        affine = np.eye(n + 1)
        affine[:n] = np.column_stack([axes.direction_matrix[:n, :n], geometry.pop("translate")])
        geometry["affine"] = affine
    return geometry


def _slider_step(axis: Axis) -> float:
    """Return the axis's step, raised in its last digits if need be to reach the last index.

    napari rounds a slider's length down, so a rounding error would cost the last frame.
    """
    step, last = axis.step or 1.0, axis.size - 1
    nearby = (step * (1 + n * 2**-52) for n in range(64))
    return next(
        (tried for tried in nearby if (axis.origin + last * tried - axis.origin) / tried >= last),
        step,
    )


def _layer_axes(geometry: Geometry) -> tuple[list[_LayerAxis], Array]:
    """Return each axis of a geometry, and a matrix whose columns are their unit directions.

    Both are in the world, after any rotation, shear and affine transform. The matrix is (ndim,
    ndim).
    """
    scale = np.asarray(geometry["scale"], float)
    n = len(scale)
    parts = {key: geometry[key] for key in ("translate", "rotate", "shear") if key in geometry}
    to_physical = CompositeAffine(scale, **{"translate": np.zeros(n), **parts}, ndim=n)
    to_world = Affine(affine_matrix=geometry.get("affine", np.eye(n + 1))).compose(to_physical)
    lengths = np.linalg.norm(to_world.linear_matrix, axis=0)
    steps = np.where(np.isclose(lengths, abs(scale), 1e-12, 0), scale, np.copysign(lengths, scale))
    shown = []
    for label, step, spelling, origin in zip(
        geometry["axis_labels"], steps, geometry["units"], to_world.translate, strict=True
    ):
        factor, unit = parse_unit(str(spelling))
        name = "" if _DEFAULT_LABEL.fullmatch(str(label)) else str(label)
        shown.append(_LayerAxis(name, float(step) * factor, unit, float(origin) * factor))
    return shown, to_world.linear_matrix / steps


def as_shown(known: Axes, before: Geometry | None, now: Geometry) -> Axes:
    """Return the `known` axes, updated with what differs between two geometries of their layer.

    `before` is the geometry for which the axes were known, and `now` the present one. `before` is
    None for a layer that was given no geometry, as napari's built-in reader leaves it.

    The user's changes to the layer thus win: a new label renames an axis and may give it a role,
    and a new scale, unit, offset or rotation replaces the known one.
    """
    n = len(now["scale"])
    plain = {"scale": [1] * n, "units": [""] * n, "axis_labels": [""] * n}
    (old, old_directions), (new, directions) = _layer_axes(before or plain), _layer_axes(now)
    for place, (was, shown) in enumerate(zip(old, new, strict=True)):
        if shown.label and shown.label != was.label:
            role = Axis.named(shown.label, known[place].size).role
            known = known if role == "unknown" else with_role(known, place, role)
            known = known.changed(place, name=shown.label)
        if quantity_of(shown.unit) == "time" and known[place].role in (*SPACE, "unknown"):
            known = known.changed(place, role="series")
    known = guess_roles(replace(known, items=Axes.of(known.items).items))
    space = [place for place in known.having(*SPACE) if place < n]
    # A scale that repeats the file's pixel size is taken to be in the file's unit. Any other new
    # scale replaces the file's steps along all spatial axes.
    agrees = all(math.isclose(new[p].step, known[p].step or 0, rel_tol=1e-3) for p in space[-2:])
    replaced = not agrees and any(new[p].spacing != old[p].spacing for p in space)
    implied = known[space[-1]].unit if space and agrees else None
    for place, (was, shown) in enumerate(zip(old, new, strict=True)):
        axis = known[place]
        if shown.spacing != was.spacing or (replaced and place in space):
            axis = _with_layer_step(axis, shown, implied if place in space else None)
        if shown.origin != was.origin or axis.unit != known[place].unit:
            moved = tuple(at - axis.origin + shown.origin for at in axis.positions)
            axis = replace(axis, origin=shown.origin, positions=moved)
        known = known.changed(place, **vars(axis))
    if np.allclose(directions, old_directions, rtol=0, atol=1e-12):
        return known
    matrix = np.eye(len(known.every))
    matrix[:n, :n] = directions
    return replace(known, frame=None).directed(matrix)


def _with_layer_step(axis: Axis, shown: _LayerAxis, implied: str | None) -> Axis:
    """Return `axis` with the layer's step and unit, unless those say nothing new about it.

    `implied` is the unit for a step that the layer gives without one.
    """
    unit = shown.unit
    # ``units="um"`` gives every axis that unit, time and channels too.
    if unit is not None and Axis.named(axis.name, axis.size, 1, unit).unit is None:
        unit = None
    if axis.role == "channel" or (unit is None and shown.step == 1 and axis.role not in SPACE):
        return axis
    if unit is None and math.isclose(shown.step, axis.step or 0, rel_tol=1e-3):
        return axis
    return replace(axis, step=shown.step, unit=unit or implied, positions=())
