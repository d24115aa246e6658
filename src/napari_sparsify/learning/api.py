"""`learn`: from the user's images to their patches, and to a model."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from ..core.algebra import centre_rows
from ..core.alignment import reoriented
from ..core.arrays import as_dask, is_lazy, load, read
from ..core.axes import Axes
from ..core.axis_options import AxisNames, AxisOption, ChannelAxis, resolve_axes
from ..core.checks import choice, fixed_seed, only_settings, whole_number
from ..core.errors import InputError
from ..core.image import Image, as_image
from ..core.libraries import da
from ..core.memory import require_memory
from ..core.patches import sample_patches
from ..core.runtime import ProgressOption, checkpoint, portion, running
from ..core.slices import components_first, sample_indices, sample_regions, slice_key, unpack
from ..core.types import Array, Seed, Shape
from ..models.learning import LearningSettings, learn_from, patch_shape
from ..models.methods import METHODS
from ..models.model import Model
from .union import union_of

# The most pixels that are read from all images together, and the most slices of a large image.
_SAMPLED_PIXELS = 2**23
_SAMPLED_SLICES = 32
# A transform's patches overlap if there would otherwise be fewer than this.
_ENOUGH_PATCHES = 4096
_DEFAULT_MAX_PATCHES = 20_000


class Learner(NamedTuple):
    """The keywords of `learn` that a method takes, among those that only some methods take."""

    settings: tuple[str, ...]


LEARNERS = {
    **{name: Learner((*method.settings, "stride", "sparsity")) for name, method in METHODS.items()},
    "union": Learner(("n_iter", "n_classes")),
}


def learn(
    image: Any,
    *,
    method: str = "square",
    patch_size: int | Sequence[int] | None = None,
    stride: int | None = None,
    sparsity: int | None = None,
    n_iter: int | None = None,
    n_atoms: int | None = None,
    n_classes: int | None = None,
    init: str | None = None,
    regularization: float | None = None,
    update: str | None = None,
    max_patches: int | None = None,
    mask: Any = None,
    axes: Sequence[AxisOption] | None = None,
    channel_axis: ChannelAxis = "auto",
    axis_names: AxisNames = None,
    progress: ProgressOption = None,
    workers: int | None = None,
    rng: Seed = 0,
) -> Model:
    """Learn a sparse model of an image's patches, less their means, and return the `Model`.

    Parameters
    ----------
    image
        An image as `denoise` takes it, or a list of them. Large and lazy arrays are sampled.
    method
        "square", "orthonormal", "dct", "kplane", "subset_pursuit", "analysis_ksvd" or "ksvd".
        Settings left at None take the method's published values. "union" learns a union of
        space-time transforms from a movie, as `denoise` does.
    patch_size
        Pixels along each patch axis: one number, or one for each axis. A union's
        first axis is the series, and one number leaves its length to the data.
    stride
        Pixels between patches. By default a transform's patches do not overlap, unless that
        leaves fewer than 4,096; a dictionary's are at stride 1.
    sparsity
        Nonzeros in each code. An analysis dictionary's co-sparsity is the pixels less this.
    n_iter, n_atoms
        Iterations, and the rows of a dictionary.
    n_classes
        The transforms in a union. By default there are more for a larger movie, up to 32.
    init
        "dct", "klt", "identity" or "random".
    regularization, update
        For "square": lambda over the patches' energy, and "closed_form" or "cg".
    max_patches
        A random sample of this many is used where there are more: 20,000 by default.
    mask
        Learn only from patches wholly where it is nonzero. A list of images takes a list of masks.
    axes, channel_axis, axis_names, progress, workers, rng
        As in `denoise`.

    References
    ----------
    Ravishankar and Bresler, "Closed-form optimal updates in transform learning".
    Zhang, Wang, Wang and Sanei, "K-plane clustering algorithm for analysis dictionary learning".

    Examples
    --------
    >>> from skimage import data
    >>> learn(data.camera(), n_iter=5).matrix.shape
    (64, 64)
    """
    choice("method", method, LEARNERS)
    several = isinstance(image, list | tuple) and len(image) > 0 and not _is_row(image[0])
    images = [as_image(item) for item in (image if several else [image])]
    sources = [item.data for item in images]
    masks = mask if several and isinstance(mask, list | tuple) else [mask] * len(sources)
    if len(masks) != len(sources):
        raise InputError(f"There are {len(sources)} images but {len(masks)} masks.")
    if method == "union":
        unsupported: dict[str, object] = {
            "stride": stride,
            "sparsity": sparsity,
            "n_atoms": n_atoms,
            "init": init,
            "regularization": regularization,
            "update": update,
            "max_patches": max_patches,
        }
        only_settings(method, unsupported, ())
        keywords = {"axes": axes, "channel_axis": channel_axis, "axis_names": axis_names}
        movies = [
            _masked(movie, movie_mask, axis_names)
            for movie, movie_mask in zip(images, masks, strict=True)
        ]
        with running(progress, workers):
            return union_of(movies, keywords, patch_size, n_classes, n_iter, fixed_seed(rng))
    only_settings(method, {"n_classes": n_classes}, ())
    spec = METHODS[method]
    layouts = [
        resolve_axes(item.axes, axes, channel_axis, axis_names=axis_names) for item in images
    ]
    if axes is None and patch_size is not None and np.shape(patch_size) == (2,):
        layouts = [replace(layout, spanned=layout.plane) for layout in layouts]
    if len({len(layout.spanned) for layout in layouts}) > 1:
        volume_name = next(
            item.name
            for item, layout in zip(images, layouts, strict=True)
            if len(layout.spanned) == 3
        )
        example = f", such as {volume_name}" if volume_name else ""
        raise InputError(
            f"Some images are flat and some are volumes{example}. Learn "
            "from one kind, or from all their planes with patch_size=(8, 8)."
        )
    smallest = tuple(np.min([layout.spanned_shape for layout in layouts], axis=0).tolist())
    default_size = spec.patch_size if len(smallest) == 2 else tuple(min(4, n) for n in smallest)
    patch = patch_shape(default_size if patch_size is None else patch_size, smallest)
    count = whole_number(
        "max_patches", _DEFAULT_MAX_PATCHES if max_patches is None else max_patches, 1, 10**8
    )
    generator = np.random.default_rng(fixed_seed(rng))
    with running(progress, workers):
        with portion(0.02, "Sampling patches"):
            blocks = [
                block
                for source, layout, source_mask in zip(sources, layouts, masks, strict=True)
                for block in _sample_blocks(source, layout, source_mask, len(sources))
                if all(np.greater_equal(block.shape, patch))
            ]
            pixels = sum(int(np.isfinite(block).sum()) for block in blocks)
            if stride is None:
                # The largest stride that still gives enough patches.
                widest = int((pixels / _ENOUGH_PATCHES) ** (1 / len(patch)) + 1e-9)
                stride = 1 if spec.overlapping else max(min(widest, *patch), 1)
            stride = whole_number("stride", stride, 1, 10**6)
            # About five arrays of the patches in double precision, in bytes.
            needed = 40 * math.prod(patch) * min(count, pixels // stride ** len(patch))
            require_memory(needed, "Lower max_patches.")
            signals = (
                sample_patches(blocks, patch, count, generator, stride) if blocks else np.empty(0)
            )
        if len(signals) == 0:
            raise InputError(
                f"No patch of {patch} fits among the valid pixels. Use a larger region or mask, "
                "or a smaller patch_size."
            )
        grey_level = float(np.ptp(np.real(signals))) / 255
        signals = signals if spec.keeps_means else centre_rows(signals)
        options = LearningSettings(method, sparsity, n_iter, n_atoms, init, regularization, update)
        return learn_from(
            signals, patch, options, generator, mean_removed=True, grey_level=grey_level
        )


def _masked(image: Image, mask: Any, axis_names: AxisNames) -> Image:
    """Return `image` cropped to the box around `mask`, with NaN outside the mask.

    Its data are then a dask array. With a `mask` of None, the image is returned as it is.
    """
    if mask is None:
        return image
    axes = resolve_axes(image.axes, axis_names=axis_names)
    mask = reoriented(as_image(mask, "mask"), axes, "mask").data
    inside, corner, _ = _crop_to_mask(mask, axes)
    box = tuple(slice(at, at + side) for at, side in zip(corner, inside.shape, strict=True))
    values = da.where(as_dask(inside), as_dask(image.data)[box], np.nan)
    return replace(image, data=values, axes=image.axes.resized(inside.shape), coarser=())


def _is_row(item: Any) -> bool:
    """Return whether a list's item is a row of pixels, and not a whole image."""
    if isinstance(item, str):
        return False
    return (
        np.ndim(item) < 2
        if isinstance(item, list | tuple)
        else getattr(item, "ndim", 2) < 2 or np.isscalar(item)
    )


def _sample_blocks(source: Any, axes: Axes, mask: Any, image_count: int) -> Iterator[Array]:
    """Yield parts of planes or volumes from `source`, with NaN outside the `mask`.

    Each has the spanned `axes`, in double precision, and each colour is yielded by itself. `mask`
    is the user's, or None. The image is one of `image_count`, which share the pixels that may be
    read.
    """
    corner = (0,) * len(axes.shape)
    if mask is not None:
        mask = reoriented(as_image(mask, "mask"), axes, "mask").data
        mask, corner, axes = _crop_to_mask(mask, axes)
    budget = _SAMPLED_PIXELS // image_count
    reads_all = not is_lazy(source) and math.prod(axes.shape) <= budget
    indices = sample_indices(axes.batch_shape, 2**16 if reads_all else _SAMPLED_SLICES)
    if mask is not None and not reads_all:
        occupied = np.argwhere(mask.any(axis=tuple(set(range(mask.ndim)) - set(axes.batch_axes))))
        indices = [tuple(i) for i in occupied[:: math.ceil(len(occupied) / _SAMPLED_SLICES)]]
    for index in indices:
        for region in sample_regions(axes.spanned_shape, budget // len(indices)):
            checkpoint()
            key = slice_key(axes, index, region)
            shifted = tuple(
                slice(s.start + c, s.stop + c) for s, c in zip(key, corner, strict=True)
            )
            block = unpack(axes, read(source, shifted))
            if mask is not None:
                block[~components_first(axes, mask[key])] = np.nan
            yield from block


def _crop_to_mask(mask: Any, axes: Axes) -> tuple[Array, Shape, Axes]:
    """Check `mask`, broadcast it to the image of `axes`, and crop it to the box around its pixels.

    Returns the boolean mask in that box, the box's first corner, and the box's axes.
    """
    require_memory(2 * math.prod(mask.shape), "Pass a mask of one plane: it repeats over the rest.")
    inside = np.nan_to_num(load(mask[...])) != 0
    if axes.colour and inside.shape != axes.shape:
        inside = inside[..., None]
    inside = inside.reshape((1,) * (len(axes.shape) - inside.ndim) + inside.shape)
    fits = all(m in (1, n) for m, n in zip(inside.shape, axes.shape, strict=False))
    if inside.ndim != len(axes.shape) or not fits:
        raise InputError(f"A mask of shape {mask.shape} does not fit an image of {axes.shape}.")
    if not inside.any():
        raise InputError("The mask is empty. Mark the region to learn from.")
    box = []
    for axis, size in enumerate(axes.shape):
        marked = inside.any(axis=tuple(set(range(inside.ndim)) - {axis}))
        used = np.flatnonzero(np.broadcast_to(marked, size))
        box.append(slice(used[0], used[-1] + 1))
    cropped = np.broadcast_to(inside, axes.shape)[tuple(box)]
    return cropped, tuple(span.start for span in box), axes.resized(cropped.shape)
