"""An image as a model sees it: rebuilt from sparse codes, or filtered by one atom."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy import ndimage

from ..core.algebra import energy, root_mean_square, single
from ..core.arrays import as_double, is_lazy, load, output_dtype, read
from ..core.axis_options import ChannelAxis, resolve_axes
from ..core.errors import InputError
from ..core.image import Image, as_image
from ..core.memory import require_memory
from ..core.metrics import compare
from ..core.patches import dct_matrix
from ..core.results import ImageResult
from ..core.runtime import steps
from ..core.slices import components_first, read_slice, sample_key, slice_key, whole
from ..core.types import Array

if TYPE_CHECKING:
    from .model import Model

_MOST_PIXELS_SCORED = 2**22


@dataclass(frozen=True, eq=False, repr=False)
class Approximation(ImageResult):
    """An image rebuilt from its sparse codes.

    Attributes
    ----------
    image, source, axes
        The rebuilt image, the input that it was made from, and the `Axes` of both.
    model
        The `Model` that gave the codes.
    kept
        The fraction of all coefficients that are not zero.
    """

    model: Model
    kept: float

    @cached_property
    def metrics(self) -> dict[str, float]:
        """The scores against the input: "psnr", "ssim", "nmse", "hfen", "peak" and "kept"."""
        return {**compare(self.image, self.source, self.axes), "kept": self.kept}

    @property
    def psnr(self) -> float:
        """The recovery PSNR: that of the rebuilt image against the input, in dB."""
        return self.metrics["psnr"]

    @property
    def error_map(self) -> Array:
        """The root mean square of the `residual` over a patch around each pixel, in its units."""
        window = np.ones(self.image.ndim, int)
        window[sorted(self.axes.spanned)] = self.model.patch_shape
        residual = np.nan_to_num(np.asarray(self.residual), posinf=0, neginf=0)
        return np.sqrt(np.maximum(ndimage.uniform_filter(energy(residual), window.tolist()), 0))

    def methods_text(self) -> str:
        """Return a paragraph for a paper: the model, its settings and what to cite."""
        return self.model.methods_text()

    def __repr__(self) -> str:
        return f"Approximation({self.model.kind}, PSNR {self.psnr:.2f} dB, {self.kept:.1%} kept)"


def approximate(
    model: Model, image: Any, sparsity: int, axes: Sequence[int] | None, channel_axis: ChannelAxis
) -> Approximation:
    """Rebuild `image` from codes of this `sparsity` for its non-overlapping patches.

    This is the work of `Model.approximate`. Without `axes`, 2D patches span the image's plane, and
    3D patches all axes of a 3D array. Patches with a missing pixel come back unchanged.
    """
    given, patch = as_image(image), model.patch_shape
    source = given.data
    if axes is None and len(patch) == len(source.shape) == 3:
        axes = (0, 1, 2)
    resolved = resolve_axes(given.axes, axes, channel_axis)
    if axes is None and len(patch) == 2:
        resolved = replace(resolved, spanned=resolved.plane)
    if len(resolved.spanned) != len(patch):
        raise InputError(
            f"The model's patches have shape {patch}, so axes must name {len(patch)} axes. "
            "A model of plain signals works through encode and decode."
        )
    # This allows for three arrays of the image's size in double precision.
    require_memory(24 * math.prod(source.shape), "Approximate a part of the image.")
    dtype = output_dtype(source.dtype)
    output = np.array(load(source[...]), np.result_type(dtype, single(model.matrix)), subok=False)
    region = whole(resolved.spanned_shape)
    nonzero = total = 0
    for index in steps(list(np.ndindex(resolved.batch_shape))):
        target = components_first(resolved, output[slice_key(resolved, index, region)])
        for plane, out in zip(read_slice(source, resolved, index, region), target, strict=True):
            rebuilt, codes = _rebuild(model, plane, sparsity)
            np.copyto(out, rebuilt, where=np.isfinite(rebuilt), casting="same_kind")
            nonzero, total = nonzero + int(np.count_nonzero(codes)), total + codes.size
    if dtype.kind != "c":
        output = output.real
    return Approximation(output, source, resolved, model, nonzero / max(total, 1))


def against_dct(
    model: Model,
    image: Any,
    axes: Sequence[int] | None = None,
    channel_axis: ChannelAxis = "auto",
) -> tuple[Approximation, Approximation]:
    """Return `image` as rebuilt by `model`, and as rebuilt by the DCT at the same sparsity.

    Of a large or lazy image, both hold only one slice, or the centre of one. `axes` and
    `channel_axis` are as in `Model.approximate`.
    """
    given = as_image(image)
    if is_lazy(given.data) or math.prod(given.shape) > _MOST_PIXELS_SCORED:
        resolved = resolve_axes(given.axes, axes, channel_axis)
        part = read(given.data, sample_key(resolved))
        given = Image(part, resolved.resized(part.shape))
    dct = type(model).of("dct", dct_matrix(model.patch_shape), model.patch_shape)
    by_model = model.approximate(given, axes=axes, channel_axis=channel_axis)
    return by_model, approximate(dct, given, model.sparsity, axes, channel_axis)


def _rebuild(model: Model, plane: Array, sparsity: int) -> tuple[Array, Array]:
    """Return a plane or volume rebuilt from its patches' codes, and those codes.

    The codes are (patches, atoms), at an arbitrary scale. The far edges are mirrored to fill whole
    patches. Patches with a missing pixel have no codes, and come back as NaN.
    """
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
    """Return the inner product of atom number `atom` with the patch around each pixel of `image`.

    Patches span the image's last axes. The result has its shape, in single precision.
    """
    values = as_double(np.asanyarray(image))
    if not 2 <= len(model.patch_shape) <= values.ndim:
        raise InputError(f"Patches of {model.patch_shape} do not fit an image of {values.shape}.")
    kernel = model.matrix[atom].reshape(
        (1,) * (values.ndim - len(model.patch_shape)) + model.patch_shape
    )
    # ndimage conjugates its weights, which is right for a synthesis atom only.
    kernel = kernel if model.family.name == "synthesis" else kernel.conj()
    return single(ndimage.correlate(values, kernel))
