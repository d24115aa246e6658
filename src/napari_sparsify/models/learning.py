"""`learn` and `learn_signals`: from the user's data to a model."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from ..core.algebra import centre_rows, double, energy, root_mean_square, single
from ..core.arrays import as_source, is_lazy, load, read
from ..core.axes import Axes
from ..core.checks import choice, fixed_seed, only_settings, positive_number, whole_number
from ..core.choosing import ChannelAxis, choose
from ..core.errors import InputError, InputTypeError
from ..core.image import as_image
from ..core.memory import require_memory
from ..core.patches import sample_patches
from ..core.runtime import ProgressOption, Snapshot, checkpoint, portion, publish, running, steps
from ..core.slices import components_first, sample_indices, sample_regions, slice_key, unpack
from ..core.types import Array, Seed, Shape
from .methods import ANALYSIS, METHODS, TRANSFORM
from .model import MAX_ATOMS, MAX_PATCH_PIXELS, Model, as_rows
from .problem import STARTS, Problem
from .transforms import UPDATES

_SAMPLED_PIXELS = 2**23
_SAMPLED_SLICES = 32
_ENOUGH_PATCHES = 4096


def learn(
    image: Any,
    *,
    method: str = "square",
    patch_size: int | Sequence[int] | None = None,
    stride: int | None = None,
    sparsity: int | None = None,
    n_iter: int | None = None,
    n_atoms: int | None = None,
    init: str | None = None,
    regularization: float | None = None,
    update: str | None = None,
    max_patches: int = 20_000,
    mask: Any = None,
    axes: Sequence[int] | None = None,
    channel_axis: ChannelAxis = "auto",
    progress: ProgressOption = None,
    workers: int | None = None,
    rng: Seed = 0,
) -> Model:
    """Learn a sparse model of an image's patches, less their means.

    Parameters
    ----------
    image
        An image as `denoise` takes it, or a list of them. Large and lazy arrays are sampled.
    method
        "square", "orthonormal", "dct", "kplane", "subset_pursuit", "analysis_ksvd" or "ksvd".
        Settings left at None take the method's published values.
    patch_size
        Pixels along each patch axis: one number, or one for each axis.
    stride
        Pixels between patches. By default a transform's patches do not overlap, unless that
        leaves fewer than 4,096; a dictionary's are at stride 1.
    sparsity
        Nonzeros in each code. An analysis dictionary's co-sparsity is the pixels less this.
    n_iter, n_atoms
        Iterations, and the rows of a dictionary.
    init
        "dct", "klt", "identity" or "random".
    regularization, update
        For "square": lambda over the patches' energy, and "closed_form" or "cg".
    max_patches
        A random sample of this many is used where there are more.
    mask
        Learn only from patches wholly where it is nonzero. A list of images takes a list of masks.
    axes, channel_axis, progress, workers, rng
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
    spec = choice("method", method, METHODS)
    several = isinstance(image, list | tuple) and len(image) > 0 and not _is_row(image[0])
    images = [as_image(one) for one in (image if several else [image])]
    sources = [one.data for one in images]
    masks = mask if several and isinstance(mask, list | tuple) else [mask] * len(sources)
    if len(masks) != len(sources):
        raise InputError(f"There are {len(sources)} images but {len(masks)} masks.")
    chosen = [choose(one.axes, axes, channel_axis) for one in images]
    if axes is None and patch_size is not None and np.shape(patch_size) == (2,):
        chosen = [replace(own, spanned=own.plane) for own in chosen]
    if len({len(own.spanned) for own in chosen}) > 1:
        deep = next(
            one.name for one, own in zip(images, chosen, strict=True) if len(own.spanned) == 3
        )
        raise InputError(
            f"Some images are flat and some are volumes{f', such as {deep}' * bool(deep)}. Learn "
            "from one kind, or from all their planes with patch_size=(8, 8)."
        )
    smallest = tuple(np.min([own.spanned_shape for own in chosen], axis=0).tolist())
    usual = spec.patch_size if len(smallest) == 2 else tuple(min(4, n) for n in smallest)
    patch = patch_shape(usual if patch_size is None else patch_size, smallest)
    count = whole_number("max_patches", max_patches, 1, 10**8)
    generator = np.random.default_rng(fixed_seed(rng))
    with running(progress, workers):
        with portion(0.02, "Sampling patches"):
            blocks = [
                block
                for source, own, own_mask in zip(sources, chosen, masks, strict=True)
                for block in _sample_blocks(source, own, own_mask, len(sources))
                if all(np.greater_equal(block.shape, patch))
            ]
            pixels = sum(int(np.isfinite(block).sum()) for block in blocks)
            if stride is None:
                sparse = int((pixels / _ENOUGH_PATCHES) ** (1 / len(patch)) + 1e-9)
                stride = 1 if spec.overlapping else max(min(sparse, *patch), 1)
            stride = whole_number("stride", stride, 1, 10**6)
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
        options = _Options(method, sparsity, n_iter, n_atoms, init, regularization, update)
        return _learn(signals, patch, options, generator, mean_removed=True, grey_level=grey_level)


def learn_signals(
    signals: ArrayLike,
    *,
    method: str = "square",
    sparsity: int | None = None,
    n_iter: int | None = None,
    n_atoms: int | None = None,
    init: str | None = None,
    regularization: float | None = None,
    update: str | None = None,
    patch_shape: Sequence[int] | None = None,
    progress: ProgressOption = None,
    workers: int | None = None,
    rng: Seed = 0,
) -> Model:
    """Learn a sparse model of your own matrix, one signal a row, taken as it is.

    `patch_shape` says how a row folds into a patch, for the DCT start, mosaics and denoising.
    The other parameters are those of `learn`.
    """
    choice("method", method, METHODS)
    rows = as_rows(signals, "signals")
    n = whole_number("The length of a signal", rows.shape[1], 2, MAX_PATCH_PIXELS)
    patch = (n,) if patch_shape is None else tuple(int(side) for side in patch_shape)
    if math.prod(patch) != n:
        raise InputError(f"patch_shape {patch} does not hold the {n} values of a signal.")
    generator = np.random.default_rng(fixed_seed(rng))
    with running(progress, workers):
        options = _Options(method, sparsity, n_iter, n_atoms, init, regularization, update)
        return _learn(double(rows), patch, options, generator, mean_removed=False)


def _is_row(item: Any) -> bool:
    """Whether a list's item is a row of pixels, and not an image of its own."""
    return (
        np.ndim(item) < 2
        if isinstance(item, list | tuple)
        else getattr(item, "ndim", 2) < 2 or np.isscalar(item)
    )


def patch_shape(size: int | Sequence[int], within: Shape) -> Shape:
    """Check a user's patch size against the image and the limits."""
    sides = list(size) if isinstance(size, Sequence | np.ndarray) else [size] * len(within)
    if len(sides) != len(within):
        raise InputError(f"A patch of {size} does not fit {len(within)} axes. Check axes=.")
    patch = tuple(whole_number("patch_size", side, 1, MAX_PATCH_PIXELS) for side in sides)
    if not 4 <= math.prod(patch) <= MAX_PATCH_PIXELS:
        raise InputError(f"A patch must hold 4 to {MAX_PATCH_PIXELS} pixels, unlike {patch}.")
    if any(np.greater(patch, within)):
        raise InputError(f"An image of {within} is too small for patches of {patch}.")
    return patch


def _sample_blocks(source: Any, axes: Axes, mask: Any, images: int) -> Iterator[Array]:
    """Parts of the image, with NaN outside the mask."""
    corner = (0,) * len(axes.shape)
    if mask is not None:
        mask, corner, axes = _crop_to_mask(as_source(mask, "mask"), axes)
    budget = _SAMPLED_PIXELS // images
    whole = not is_lazy(source) and math.prod(axes.shape) <= budget
    indices = sample_indices(axes.batch_shape, 2**16 if whole else _SAMPLED_SLICES)
    if mask is not None and not whole:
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
    require_memory(2 * math.prod(mask.shape), "Pass a mask of one plane: it repeats over the rest.")
    inside = load(mask[...]) != 0
    if axes.colour and inside.shape != axes.shape:
        inside = inside[..., None]
    inside = inside.reshape((1,) * (len(axes.shape) - inside.ndim) + inside.shape)
    fits = all(m in (1, n) for m, n in zip(inside.shape, axes.shape, strict=False))
    if inside.ndim != len(axes.shape) or not fits:
        raise InputError(f"A mask of shape {mask.shape} does not fit an image of {axes.shape}.")
    if not inside.any():
        raise InputError("The mask is empty. Mark the region to learn from.")
    box = [
        slice(0, size) if inside.shape[axis] == 1 else slice(used.min(), used.max() + 1)
        for axis, (size, used) in enumerate(zip(axes.shape, np.nonzero(inside), strict=True))
    ]
    cropped = np.broadcast_to(inside, axes.shape)[tuple(box)]
    return cropped, tuple(span.start for span in box), axes.resized(cropped.shape)


class _Options(NamedTuple):
    method: str
    sparsity: int | None
    n_iter: int | None
    n_atoms: int | None
    init: str | None
    regularization: float | None
    update: str | None


def _learn(
    signals: Array,
    patch: Shape,
    options: _Options,
    rng: np.random.Generator,
    *,
    mean_removed: bool,
    grey_level: float = 0.0,
) -> Model:
    method, sparsity, n_iter, n_atoms, init, regularization, update = options
    spec, n = METHODS[method], signals.shape[1]
    # The control ignores n_iter, so that one loop over methods can include it.
    given = {"n_atoms": None if n_atoms == n and spec.family is TRANSFORM else n_atoms,
             "init": init, "regularization": regularization, "update": update}  # fmt: skip
    only_settings(method, given, spec.settings)
    if spec.family is ANALYSIS and np.iscomplexobj(signals):
        raise InputTypeError(
            f"{method!r} takes real data. Use 'square' or 'ksvd' for complex data."
        )
    fewest = n if spec.family is ANALYSIS else 1
    atoms = whole_number(
        "n_atoms", spec.atoms(n) if n_atoms is None else n_atoms, fewest, MAX_ATOMS
    )
    most = min(n - (spec.family is ANALYSIS), atoms)
    sparsity = min(spec.default_sparsity(n), most) if sparsity is None else sparsity
    scale = root_mean_square(signals)
    if scale == 0 or (mean_removed and not np.any(signals != signals[:, :1])):
        raise InputError("The data are constant, so there is nothing to learn.")
    signals = single(signals / scale)
    start = choice("init", spec.init if init is None else init, STARTS)(signals, patch, atoms, rng)
    problem = Problem(
        signals,
        start.astype(np.result_type(start, signals)),
        whole_number("sparsity", sparsity, 1, most),
        rng,
        grey_level=grey_level / scale,
    )
    if regularization is not None:
        problem = replace(problem, regularization=positive_number("regularization", regularization))
    if update is not None:
        choice("update", update, UPDATES)
        problem = replace(problem, update=update)
    iterations = whole_number("n_iter", spec.n_iter if n_iter is None else n_iter, 1, 10**6)
    with portion(0.98, "Learning"):
        return run_learner(method, problem, patch, iterations, scale, mean_removed=mean_removed)


def run_learner(
    method: str,
    problem: Problem,
    patch: Shape,
    iterations: int,
    scale: float = 1.0,
    *,
    mean_removed: bool = True,
) -> Model:
    """Advance a learner, recording its history. `scale` restores the objective's units."""
    history: dict[str, list[float]] = {"objective": [], "nse": [], "condition": []}
    model = Model(method, problem.start[None], patch, problem.sparsity, mean_removed)
    learner = METHODS[method].learner(problem)
    for _, iterate in zip(steps(range(iterations)), learner, strict=False):
        singular = np.linalg.svd(double(iterate.matrix), compute_uv=False)
        history["objective"].append(iterate.objective * scale * scale)
        history["nse"].append(iterate.nse)
        history["condition"].append(singular[0] / singular[singular > 1e-6 * singular[0]][-1])
        model = replace(model, matrices=double(iterate.matrix)[None])
        publish(Snapshot(model, history=history))
    sample = problem.signals[:: len(problem.signals) // 2048 + 1]
    energies = energy(model.encode(centre_rows(sample) if mean_removed else sample)).sum(axis=0)
    return replace(
        model,
        history={name: np.array(values) for name, values in history.items()},
        energy_share=energies / max(energies.sum(), 1e-30),
    )
