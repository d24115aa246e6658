"""`learn` and `learn_signals`: from the user's data to a model."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ..core.algebra import centre_rows, double, energy, root_mean_square, single
from ..core.arrays import ChannelAxis, Layout, as_source, is_lazy, load, read
from ..core.checks import choice, fixed_seed, only_settings, positive_number, whole_number
from ..core.errors import InputError, InputTypeError
from ..core.memory import require_memory
from ..core.patches import sample_patches
from ..core.runtime import ProgressOption, Snapshot, checkpoint, portion, publish, running, steps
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
        A real or complex array, or a list of them. Large and lazy arrays are sampled.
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
    several = isinstance(image, list | tuple) and len(image) > 0 and np.ndim(image[0]) >= 2
    sources = [as_source(one) for one in (image if several else [image])]
    masks = mask if several and isinstance(mask, list | tuple) else [mask] * len(sources)
    if len(masks) != len(sources):
        raise InputError(f"There are {len(sources)} images but {len(masks)} masks.")
    layouts = [Layout.of(source.shape, axes, channel_axis) for source in sources]
    if len({len(layout.axes) for layout in layouts}) > 1:
        raise InputError("Some images are flat and some are volumes. Learn from one kind.")
    smallest = tuple(np.min([layout.spatial_shape for layout in layouts], axis=0).tolist())
    usual = spec.patch_size if len(smallest) == 2 else tuple(min(4, n) for n in smallest)
    patch = patch_shape(usual if patch_size is None else patch_size, smallest)
    count = whole_number("max_patches", max_patches, 1, 10**8)
    generator = np.random.default_rng(fixed_seed(rng))
    with running(progress, workers):
        with portion(0.02, "Sampling patches"):
            blocks = [
                block
                for source, layout, own_mask in zip(sources, layouts, masks, strict=True)
                for block in _sample_blocks(source, layout, own_mask, len(sources))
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
        options = (sparsity, n_iter, n_atoms, init, regularization, update)
        return _learn(signals, method, patch, True, grey_level, generator, *options)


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
        options = (sparsity, n_iter, n_atoms, init, regularization, update)
        return _learn(double(rows), method, patch, False, 0.0, generator, *options)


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


def _sample_blocks(source: Any, layout: Layout, mask: Any, images: int) -> Iterator[Array]:
    """Parts of the image, with NaN outside the mask."""
    corner = (0,) * len(layout.shape)
    if mask is not None:
        mask, corner, layout = _crop_to_mask(as_source(mask, "mask"), layout)
    budget = _SAMPLED_PIXELS // images
    whole = not is_lazy(source) and math.prod(layout.shape) <= budget
    indices = layout.sample_indices(2**16 if whole else _SAMPLED_SLICES)
    if mask is not None and not whole:
        occupied = np.argwhere(mask.any(axis=tuple(set(range(mask.ndim)) - set(layout.batch_axes))))
        indices = [tuple(i) for i in occupied[:: math.ceil(len(occupied) / _SAMPLED_SLICES)]]
    for index in indices:
        for region in layout.sample_regions(budget // len(indices)):
            checkpoint()
            key = layout.key(index, region)
            shifted = tuple(
                slice(s.start + c, s.stop + c) for s, c in zip(key, corner, strict=True)
            )
            block = layout.unpack(read(source, shifted))
            if mask is not None:
                block[~layout.channels_first(mask[key])] = np.nan
            yield from block


def _crop_to_mask(mask: Any, layout: Layout) -> tuple[Array, Shape, Layout]:
    require_memory(2 * math.prod(mask.shape), "Pass a mask of one plane: it repeats over the rest.")
    inside = load(mask[...]) != 0
    if layout.colour and inside.shape != layout.shape:
        inside = inside[..., None]
    inside = inside.reshape((1,) * (len(layout.shape) - inside.ndim) + inside.shape)
    fits = all(m in (1, n) for m, n in zip(inside.shape, layout.shape, strict=False))
    if inside.ndim != len(layout.shape) or not fits:
        raise InputError(f"A mask of shape {mask.shape} does not fit an image of {layout.shape}.")
    if not inside.any():
        raise InputError("The mask is empty. Mark the region to learn from.")
    box = [
        slice(0, size) if inside.shape[axis] == 1 else slice(used.min(), used.max() + 1)
        for axis, (size, used) in enumerate(zip(layout.shape, np.nonzero(inside), strict=True))
    ]
    cropped = np.broadcast_to(inside, layout.shape)[tuple(box)]
    return cropped, tuple(span.start for span in box), replace(layout, shape=cropped.shape)


def _learn(
    signals: Array,
    method: str,
    patch: Shape,
    mean_removed: bool,
    grey_level: float,
    rng: np.random.Generator,
    sparsity: int | None,
    n_iter: int | None,
    n_atoms: int | None,
    init: str | None,
    regularization: float | None,
    update: str | None,
) -> Model:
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
