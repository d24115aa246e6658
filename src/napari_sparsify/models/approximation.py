"""An image as a model sees it: rebuilt from sparse codes, or filtered by one atom."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy import ndimage

from ..core.algebra import energy, root_mean_square, single
from ..core.arrays import ChannelAxis, Layout, as_double, as_source, load, output_dtype
from ..core.errors import InputError
from ..core.memory import require_memory
from ..core.metrics import compare
from ..core.results import ImageResult
from ..core.runtime import steps
from ..core.types import Array

if TYPE_CHECKING:
    from .model import Model


@dataclass(frozen=True, eq=False, repr=False)
class Approximation(ImageResult):
    """An image rebuilt from its sparse codes.

    Attributes
    ----------
    kept
        The fraction of all coefficients that are not zero.
    """

    model: Model
    kept: float

    @cached_property
    def metrics(self) -> dict[str, float]:
        return {**compare(self.image, self.source, self.layout), "kept": self.kept}

    @property
    def psnr(self) -> float:
        """The recovery PSNR."""
        return self.metrics["psnr"]

    @property
    def error_map(self) -> Array:
        """The root-mean-square sparsification error over a patch around each pixel."""
        window = np.ones(self.image.ndim, int)
        window[sorted(self.layout.axes)] = self.model.patch_shape
        residual = np.nan_to_num(np.asarray(self.residual), posinf=0, neginf=0)
        return np.sqrt(np.maximum(ndimage.uniform_filter(energy(residual), window.tolist()), 0))

    def __repr__(self) -> str:
        return f"Approximation({self.model.kind}, PSNR {self.psnr:.2f} dB, {self.kept:.1%} kept)"


def approximate(
    model: Model, image: Any, sparsity: int, axes: Sequence[int] | None, channel_axis: ChannelAxis
) -> Approximation:
    source, patch = as_source(image), model.patch_shape
    if axes is None and len(patch) == len(source.shape) == 3:
        axes = (0, 1, 2)
    layout = Layout.of(source.shape, axes, channel_axis)
    if len(layout.axes) != len(patch):
        raise InputError(
            f"The model's patches have shape {patch}, so axes must name {len(patch)} axes. "
            "A model of plain signals works through encode and decode."
        )
    require_memory(24 * math.prod(source.shape), "Approximate a part of the image.")
    dtype = output_dtype(source.dtype)
    output = np.array(load(source[...]), np.result_type(dtype, single(model.matrix)), subok=False)
    whole = tuple(slice(0, size) for size in layout.spatial_shape)
    nonzero = total = 0
    for index in steps(list(np.ndindex(layout.batch_shape))):
        target = layout.channels_first(output[layout.key(index, whole)])
        for plane, out in zip(layout.read(source, index, whole), target, strict=True):
            rebuilt, codes = _rebuild(model, plane, sparsity)
            np.copyto(out, rebuilt, where=np.isfinite(rebuilt), casting="same_kind")
            nonzero, total = nonzero + int(np.count_nonzero(codes)), total + codes.size
    if dtype.kind != "c":
        output = output.real
    return Approximation(output, source, layout, model, nonzero / max(total, 1))


def _rebuild(model: Model, plane: Array, sparsity: int) -> tuple[Array, Array]:
    """Patches with a missing pixel come back as NaN."""
    patch, n = model.patch_shape, plane.ndim
    spare = [(0, -size % side) for size, side in zip(plane.shape, patch, strict=True)]
    padded = np.pad(plane, spare, "symmetric")
    split = [
        k for size, side in zip(padded.shape, patch, strict=True) for k in (size // side, side)
    ]
    order = [*range(0, 2 * n, 2), *range(1, 2 * n, 2)]
    tiles = padded.reshape(split).transpose(order)
    rows = tiles.reshape(-1, math.prod(patch)).astype(np.result_type(plane, model.matrix))
    valid = np.isfinite(rows).all(axis=1)
    rows[~valid] = np.nan
    codes = np.empty(0)
    if valid.any():
        signals = rows[valid] if np.iscomplexobj(plane) else rows[valid].real
        means = signals.mean(axis=1, keepdims=True) * model.mean_removed
        scale = root_mean_square(signals - means) or 1.0
        codes = model.encode(single((signals - means) / scale), sparsity=sparsity)
        rows[valid] = model.decode(codes) * np.float64(scale) + means
    rebuilt = rows.reshape(tiles.shape).transpose(np.argsort(order)).reshape(padded.shape)
    return rebuilt[tuple(slice(0, size) for size in plane.shape)], codes


def atom_response(model: Model, image: Array, atom: int) -> Array:
    values = as_double(np.asanyarray(image))
    if not 2 <= len(model.patch_shape) <= values.ndim:
        raise InputError(f"Patches of {model.patch_shape} do not fit an image of {values.shape}.")
    kernel = model.matrix[atom].reshape(
        (1,) * (values.ndim - len(model.patch_shape)) + model.patch_shape
    )
    # ndimage conjugates its weights, which is right for a synthesis atom only.
    kernel = kernel if model.family.name == "synthesis" else kernel.conj()
    return single(ndimage.correlate(values, kernel))
