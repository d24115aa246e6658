"""Naming a bare array's axes, and fitting masks to them."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ..core.arrays import as_source
from ..core.axes import Axis
from ..core.checks import whole_number
from ..core.errors import InputError
from ..core.types import Array, Shape


def is_series(axis: Axis) -> bool:
    """True if one anatomy is known, and not just assumed, to repeat along a scan's `axis`."""
    return axis.role == "series" and not axis.assumed


def names_of(
    axis_names: str | Sequence[str] | None, axes: Sequence[str] | None
) -> Sequence[str] | None:
    """Return the axes' names from whichever of the two keywords was given, or None for neither.

    The letters of `axis_names` are those of `denoise`, with C for the coils. They become words,
    such as "frame" for T.
    """
    if axis_names is None:
        return axes
    if axes is not None:
        raise InputError("axis_names and axes both name the axes. Pass one of them.")
    words = {"T": "frame", "C": "coil", "Z": "z", "Y": "y", "X": "x", "Q": "slice"}
    if isinstance(axis_names, str) and not set(axis_names := axis_names.upper()) <= set(words):
        raise InputError(
            f"axis_names takes the letters {', '.join(words)}, or a name for each axis."
        )
    return [words.get(name, name) for name in axis_names]


def array_names(shape: Shape, coil_axis: int | None, axes: Sequence[str] | None) -> list[str]:
    """Return a name for each axis of a bare k-space array of this `shape`.

    Given `axes` are checked and returned. Without them, the last two axes that are not the
    `coil_axis` are "y" and "x", and the others get `batch_names`.
    """
    ndim = len(shape)
    coil = (
        None if coil_axis is None else whole_number("coil_axis", coil_axis, -ndim, ndim - 1) % ndim
    )
    if axes is not None:
        names = list(axes)
        named = all(isinstance(name, str) for name in names) and {"y", "x"} <= set(names)
        if named and {"shot", "sample"} & set(names):
            raise InputError(
                "'shot' and 'sample' name the axes of a non-Cartesian scan. Choose other names."
            )
        if not named or len(set(names)) != ndim or len(names) != ndim:
            raise InputError(
                f"axes must name each axis of {shape} once, with 'y' and 'x' among them."
            )
        if coil is not None and names[coil] != "coil":
            raise InputError(f"axes calls the coil_axis {names[coil]!r}. Leave coil_axis out.")
        return names
    sizes = [size for axis, size in enumerate(shape) if axis != coil]
    if len(sizes) < 2 or min(sizes[-2:]) < 8:
        raise InputError(
            f"K-space of shape {shape} needs two last axes of at least 8 samples. "
            "If one of them is coils, pass coil_axis. For any other order, pass axes=."
        )
    names = [*batch_names(len(sizes) - 2), "y", "x"]
    return names if coil is None else [*names[:coil], "coil", *names[coil:]]


def batch_names(count: int) -> list[str]:
    """Return placeholder names for `count` batch axes: "batch0", ..., "frame", "slice".

    They are taken from the end, so a single axis is "slice".
    """
    return [*(f"batch{n}" for n in range(count - 2)), "frame", "slice"][-count:] if count else []


def broadcasts(shape: Shape, onto: Shape) -> bool:
    """True if an array of `shape` can be broadcast to the shape `onto`."""
    pairs = zip(reversed(shape), reversed(onto), strict=False)
    return len(shape) <= len(onto) and all(size in (1, full) for size, full in pairs)


def as_mask(mask: Any) -> Array:
    """Convert a user's sampling mask to booleans, refusing one that is empty or not finite."""
    values = np.asarray(as_source(mask, "mask"))
    if values.ndim == 0 or not np.isfinite(values).all():
        raise InputError("mask must be an array that is nonzero where samples were acquired.")
    if not values.any():
        raise InputError("The mask keeps no samples.")
    return np.asarray(values != 0)
