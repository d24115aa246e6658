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
    """With the figures of a rebuilt image, which mean the same for every kind of model."""
    metrics, of_dct = ({**own.metrics, "left out": _left_out(own)} for own in (ours, dct))
    return replace(outcome, metrics=metrics, dct_metrics=of_dct, rebuilt=ours if is_whole else None)


def _left_out(rebuilt: Approximation) -> float:
    """The error's share of the energy that the patches have beyond their means."""
    source, side = as_double(load(rebuilt.source)), np.ones(len(rebuilt.axes), int)
    side[sorted(rebuilt.axes.spanned)] = rebuilt.model.patch_shape
    means = block_reduce(source, tuple(side.tolist()), np.mean, cval=np.nan)
    means = means[np.ix_(*(np.arange(n) // own for n, own in zip(source.shape, side, strict=True)))]
    missed, held = energy(source - rebuilt.image), energy(source - means)
    known = np.isfinite(missed + held)
    return float(missed[known].sum() / (held[known].sum() or 1))


def at_sparsity(outcome: Outcome, sparsity: int) -> Outcome:
    """A model's outcome, with its image rebuilt from so many coefficients a patch."""
    assert outcome.rebuilt is not None
    source, axes = outcome.rebuilt.source, outcome.rebuilt.axes
    model = replace(outcome.result, sparsity=sparsity)
    ours, dct = against_dct(model, Image(source, axes), sorted(axes.spanned))
    return scored(replace(outcome, sparsity=sparsity), ours, dct, is_whole=True)


def response_of(atom: int, rebuilt: Approximation) -> Array:
    """The atom's coefficient around each pixel of the image that was rebuilt."""
    spanned = sorted(rebuilt.axes.spanned)
    last = range(-len(spanned), 0)
    image = np.moveaxis(load(rebuilt.source), spanned, last)
    return np.moveaxis(rebuilt.model.response(image, atom).real, last, spanned)


def mosaic_chart(model: Model, atom: int) -> Chart:
    """The atoms, with one of them outlined."""
    (row, column), (height, width) = divmod(atom, model.grid.columns), model.grid.tile
    top, left = row * (height + 1), column * (width + 1)
    outlined = (left, left + width + 1, top, top + height + 1)
    return Chart("Click an atom for its response", picture=model.mosaic(), outlined=outlined)


def code_chart(rebuilt: Approximation, point: Shape) -> Chart:
    """The patch that holds a point of the image, as a sum of atoms."""
    model: Model = rebuilt.model
    key: list[int | slice] = list(point)
    for axis, side in zip(sorted(rebuilt.axes.spanned), model.patch_shape, strict=True):
        start = min(point[axis] // side * side, rebuilt.axes[axis].size - side)
        key[axis] = slice(start, start + side)
    corner = tuple(at.start for at in key if isinstance(at, slice))
    patch = np.nan_to_num(as_double(load(rebuilt.source[tuple(key)]))).ravel()
    mean = patch.mean() * model.mean_removed
    code = model.encode(patch - mean)
    used = np.argsort(-np.abs(code), kind="stable")[: np.count_nonzero(code)]
    atoms: Any = model.decode(np.eye(len(code))[used[:_MOST_ATOMS]]) if len(used) else []
    centred, again = patch - patch.mean(), model.decode(code) + mean - patch.mean()
    peak = np.abs(centred).max() or 1.0

    def tile(values: Array, peak: float) -> Array:
        return np.asarray(
            np.hstack(list((values.real / peak).reshape(-1, *model.patch_shape[-2:])))
        )

    tiles = [("patch", tile(centred, peak)), ("rebuilt", tile(again, peak))]
    tiles += [
        (f"{code[number].real:+.3g} ×\natom {number}", tile(atom, np.abs(atom).max() or 1.0))
        for number, atom in zip(used, atoms, strict=False)
    ]
    missed = np.sum(np.abs(centred - again) ** 2) / (np.sum(np.abs(centred) ** 2) or 1.0)
    shown = f" The {_MOST_ATOMS} largest are shown." * (len(used) > _MOST_ATOMS)
    made = f"is its mean and {len(used)} atoms, which leave"
    if model.family.name == "analysis":
        made = f"lies in {model.sparsity} dimensions, where {len(used)} atoms respond. That leaves"
    text = (
        f"The patch at {', '.join(map(str, corner))} {made} out {missed:.0%} of its energy.{shown}"
    )
    return Chart(text, tiles=tiles)
