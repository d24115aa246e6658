"""Showing how a model sees an image: at any sparsity, and one patch at a time."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np
from skimage.measure import block_reduce

from ..core.algebra import energy
from ..core.arrays import as_double, load
from ..core.image import Image
from ..core.types import Array, Shape
from ..models.approximation import Approximation, against_dct
from ..models.model import Model
from .charts import Chart
from .outcomes import Outcome

_MOST_ATOMS = 10


def scored(outcome: Outcome, ours: Approximation, dct: Approximation, *, is_whole: bool) -> Outcome:
    """Return the outcome with the scores of an image rebuilt by its model, `ours`, and the `dct`.

    The scores mean the same for every kind of model. `ours` is kept for display only if it
    `is_whole`, and not just a sample of the image.

    They are the approximation's `metrics`, and "left out", from `_left_out`.
    """
    metrics, of_dct = (
        {**rebuilt.metrics, "left out": _left_out(rebuilt)} for rebuilt in (ours, dct)
    )
    return replace(outcome, metrics=metrics, dct_metrics=of_dct, rebuilt=ours if is_whole else None)


def _left_out(rebuilt: Approximation) -> float:
    """Return the squared error, as a share of the patches' energy about their means.

    The patches here tile the image without overlap. Incomplete ones at its edges, and any that hold
    a NaN, do not count.
    """
    source = as_double(load(rebuilt.source))
    sides = np.ones(len(rebuilt.axes), int)
    sides[sorted(rebuilt.axes.spanned)] = rebuilt.model.patch_shape
    means = block_reduce(source, tuple(sides.tolist()), np.mean, cval=np.nan)
    means = means[
        np.ix_(*(np.arange(n) // side for n, side in zip(source.shape, sides, strict=True)))
    ]
    missed, held = energy(source - rebuilt.image), energy(source - means)
    known = np.isfinite(missed + held)
    return float(missed[known].sum() / (held[known].sum() or 1))


def at_sparsity(outcome: Outcome, sparsity: int) -> Outcome:
    """Return a model's outcome with its image rebuilt from `sparsity` coefficients a patch."""
    assert outcome.rebuilt is not None
    source, axes = outcome.rebuilt.source, outcome.rebuilt.axes
    model = replace(outcome.result, sparsity=sparsity)
    ours, dct = against_dct(model, Image(source, axes), sorted(axes.spanned))
    return scored(replace(outcome, sparsity=sparsity), ours, dct, is_whole=True)


def response_of(atom: int, rebuilt: Approximation) -> Array:
    """Return an atom's coefficient in the patch around each pixel, in the source's shape.

    `atom` is an index into the model. Of a complex coefficient, the real part is taken.
    """
    spanned = sorted(rebuilt.axes.spanned)
    last = range(-len(spanned), 0)
    image = np.moveaxis(load(rebuilt.source), spanned, last)
    return np.moveaxis(rebuilt.model.response(image, atom).real, last, spanned)


def mosaic_chart(model: Model, atom: int) -> Chart:
    """Return a picture of all the model's atoms, in which the one with index `atom` is outlined."""
    row, column = divmod(atom, model.grid.columns)
    height, width = model.grid.tile
    # The mosaic has a line of one pixel between its tiles and around them.
    top, left = row * (height + 1), column * (width + 1)
    outlined = (left, left + width + 1, top, top + height + 1)
    return Chart("Click an atom for its response", picture=model.mosaic(), outlined=outlined)


def patch_start(pixel: int, side: int, size: int) -> int:
    """Return where the patch that holds a `pixel` starts, along an axis of `size` pixels.

    Patches of this `side` tile the axis without overlap, and the last is moved inwards.
    """
    return min(pixel // side * side, size - side)


def code_chart(rebuilt: Approximation, point: Shape) -> Chart:
    """Return a chart of the patch that holds a `point`, its approximation and its largest atoms.

    `point` has an index for each axis of the image.

    The patch begins at `patch_start`, and is coded afresh by itself. Atoms are shown by their real
    parts, each scaled to its own peak.
    """
    model: Model = rebuilt.model
    key: list[int | slice] = list(point)
    for axis, side in zip(sorted(rebuilt.axes.spanned), model.patch_shape, strict=True):
        start = patch_start(point[axis], side, rebuilt.axes[axis].size)
        key[axis] = slice(start, start + side)
    corner = tuple(at.start for at in key if isinstance(at, slice))
    patch = np.nan_to_num(as_double(load(rebuilt.source[tuple(key)]))).ravel()
    mean = patch.mean() * model.mean_removed
    code = model.encode(patch - mean)
    used = np.argsort(-np.abs(code), kind="stable")[: np.count_nonzero(code)]
    atoms: Any = model.decode(np.eye(len(code))[used[:_MOST_ATOMS]]) if len(used) else []
    centred = patch - patch.mean()
    decoded = model.decode(code) + mean - patch.mean()
    peak = np.abs(centred).max() or 1.0

    def tile(values: Array, peak: float) -> Array:
        """Return a flattened patch over `peak` as a picture, with any planes side by side."""
        return np.asarray(
            np.hstack(list((values.real / peak).reshape(-1, *model.patch_shape[-2:])))
        )

    tiles = [("patch", tile(centred, peak)), ("rebuilt", tile(decoded, peak))]
    tiles += [
        (f"{code[number].real:+.3g} ×\natom {number}", tile(atom, np.abs(atom).max() or 1.0))
        for number, atom in zip(used, atoms, strict=False)
    ]
    missed = np.sum(np.abs(centred - decoded) ** 2) / (np.sum(np.abs(centred) ** 2) or 1.0)
    shown = f" The {_MOST_ATOMS} largest are shown." if len(used) > _MOST_ATOMS else ""
    made = f"is its mean and {len(used)} atoms, which leave"
    if model.family.name == "analysis":
        made = f"lies in {model.sparsity} dimensions, where {len(used)} atoms respond. That leaves"
    text = (
        f"The patch at {', '.join(map(str, corner))} {made} out {missed:.0%} of its energy.{shown}"
    )
    return Chart(text, tiles=tiles)
