"""`denoise`: from the user's array to a result."""

import math
from collections.abc import Sequence
from typing import Any

from ..core.arrays import ChannelAxis, as_source, is_lazy, output_dtype
from ..core.errors import InputError
from ..core.memory import require_memory
from ..core.runtime import ProgressOption, portion, running
from ..core.types import Array, Seed, Source
from ..models.model import Model
from .fitted import Fitted
from .methods import DENOISERS
from .noise import Noise
from .recipe import Recipe
from .result import Denoised
from .survey import Stack


def denoise(
    image: Any,
    *,
    method: str | None = None,
    sigma: float | Sequence[float] | Array | None = None,
    noise: Noise | None = None,
    strength: float = 1.0,
    model: Model | None = None,
    axes: Sequence[int] | None = None,
    channel_axis: ChannelAxis = "auto",
    rgb: bool | None = None,
    spacing: Sequence[float] | None = None,
    patch_size: int | Sequence[int] | None = None,
    n_atoms: int | None = None,
    n_iter: int | None = None,
    update: str | None = None,
    reference: Any = None,
    progress: ProgressOption = None,
    workers: int | None = None,
    rng: Seed = 0,
) -> Denoised:
    """Denoise an image with a sparse model learned from it.

    Parameters
    ----------
    image
        A real or complex array. A dask, zarr or memory-mapped array gives a lazy result.
    method
        "nonlocal" (the default, and the best), "orthonormal" (fast), "dct" (the same without
        learning), or as published: "square", "kplane", "subset_pursuit", "analysis_ksvd", "ksvd".
    sigma
        White noise of this standard deviation, in the image's units: one number, or one for
        each channel. By default the noise is measured, as by `estimate_noise`.
    noise
        An earlier estimate, to use in place of a new one.
    strength
        Multiplies the noise level: above 1 smooths more, below 1 keeps more.
    model
        A model to use in place of one learned now.
    axes
        The two or three axes that a patch spans; by default the last two that are longer than 1
        and are not the channels. Slices along other axes are never mixed.
    channel_axis
        Channels each get their own noise estimate and model. "auto" takes a last axis of 3 or 4
        as colour wherever napari would; None means no channels.
    rgb
        Whether the last axis is colour, which is filtered jointly with alpha left as it is. By
        default it is when "auto" finds it, or when `channel_axis` is a last axis of 3.
    spacing
        The voxel size, for each axis or each of `axes`. It shapes 3D patches and is saved.
    patch_size, n_atoms, n_iter, update
        Settings of the methods that have them; see the manual.
    reference
        The clean image, for the result's `error_map` and `metrics`.
    progress
        A callable that takes a `Progress`, or True for a progress bar.
    workers
        Threads; by default the cores that the process may use. They do not change the result.
    rng
        A seed or generator for the patches that are sampled.

    References
    ----------
    Ravishankar and Bresler, "Closed-form optimal updates in transform learning".
    Herbreteau and Kervrann's NL-Ridge and LIChI, for the filters on groups.

    Examples
    --------
    >>> import numpy as np
    >>> clean = np.kron(np.eye(4), np.full((16, 16), 100.0))
    >>> noisy = np.random.default_rng(0).normal(clean, 10)
    >>> bool(np.std(denoise(noisy).image - clean) < 3)
    True
    """
    stack = Stack.of(image, axes, channel_axis, rgb)
    recipe = Recipe.of(
        stack,
        method=method,
        sigma=sigma,
        noise=noise,
        strength=strength,
        model=model,
        spacing=spacing,
        patch_size=patch_size,
        n_atoms=n_atoms,
        n_iter=n_iter,
        update=update,
        rng=rng,
    )
    shape, lazy = stack.layout.shape, is_lazy(stack.source)
    if reference is not None:
        reference = as_source(reference, "reference")
        if reference.shape != shape:
            raise InputError(f"The reference has shape {reference.shape}, and the image {shape}.")
    if not lazy:
        size = math.prod(shape) * output_dtype(stack.source.dtype).itemsize
        cure = "Use denoise_to_disk, or pass a dask array for a lazy result."
        require_memory(size + min(100 * size, 5e8), cure)
    fitting = DENOISERS[recipe.method].fitting_share
    fitting /= fitting + (1 - fitting) * max(math.prod(shape) / 2**18, 1)
    with running(progress, workers):
        with portion(1 if lazy else fitting):
            fitted = Fitted.of(stack, recipe)
        with portion(0 if lazy else 1 - fitting, "Denoising"):
            return result_of(fitted, fitted.lazy() if lazy else fitted.compute(), reference)


def result_of(fitted: Fitted, image: Source, reference: Source | None = None) -> Denoised:
    stack = fitted.stack
    models = tuple(plan.prior.models[0] for plan in fitted.plans)
    settings = fitted.recipe.settings(stack)
    return Denoised(image, stack.source, stack.layout, fitted.noise, models, settings, reference)
