"""`denoise` and `estimate_noise`: from the user's array to a result."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Literal

from ..core.arrays import as_source, is_lazy, output_dtype
from ..core.axis_options import AxisNames, AxisOption, ChannelAxis, UnitOption
from ..core.checks import fixed_seed
from ..core.errors import InputError
from ..core.memory import require_memory
from ..core.runtime import ProgressOption, portion, running
from ..core.types import Array, PathLike, Seed
from ..io.formats import read_if_path
from ..models.model import Model
from ..motion.motion import Motion
from ..noise.estimate import Noise
from ..noise.findings import Choices
from .engine import engine_for
from .files import with_files_read
from .methods import DENOISERS
from .options import Options
from .result import Denoised
from .series_axis import SeriesAxis
from .stack import Stack
from .survey import measure_sample


def denoise(
    image: Any,
    *,
    phase: Any = None,
    method: str | None = None,
    sigma: float | Sequence[float] | Array | PathLike | None = None,
    noise: Noise | PathLike | None = None,
    remove: Sequence[str] | None = None,
    keep: Sequence[str] | None = None,
    strength: float = 1.0,
    model: Model | PathLike | None = None,
    axes: Sequence[AxisOption] | None = None,
    series_axis: SeriesAxis = "auto",
    motion: Literal["auto"] | Motion | PathLike | None = "auto",
    channel_axis: ChannelAxis = "auto",
    rgb: bool | None = None,
    axis_names: AxisNames = None,
    spacing: Sequence[float] | None = None,
    unit: UnitOption = None,
    magnitude: bool | None = None,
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
        A real or complex array; or, with their axes, a file's name, what `read_image` returns, a
        `DataArray` or an OME-Zarr group. A dask, zarr or memory-mapped array gives a lazy result.
        `phase`, `sigma`, `noise`, `model` and `reference` may be files too.
    phase
        The phase of a magnitude `image`, in radians, degrees or a scanner's integers. The two are
        denoised as one complex image, which has no noise floor, and the result is complex.
    method
        "nonlocal" (the default, and the best), "orthonormal" (fast), "dct" (the same without
        learning), or as published: "square", "kplane", "subset_pursuit", "analysis_ksvd", "ksvd".
    sigma
        White noise of this standard deviation, in the image's units: one number, one for each
        channel, or a map such as a result's `noise_map`. By default the noise is measured, as by
        `estimate_noise`.
    noise
        An earlier estimate, to use in place of a new one.
    remove
        Kinds of noise to take out, though the data do not show that they are noise: "grain",
        "stripes", "ripple", "fixed_pattern", "hot_pixels" or "blank_lines". A result's notes say
        what was seen.
    keep
        Kinds of noise to leave in, whatever the data show. They have the names that `remove` takes.
    strength
        Multiplies the noise level: above 1 smooths more, below 1 keeps more.
    model
        A model to use in place of one learned now. A union is for a series.
    axes
        The two or three axes that a patch spans; by default those that the image names as
        space, or else the last two that are longer than 1 and are not the channels.
    series_axis
        An axis along which one scene repeats, such as time, echoes or diffusion directions: its
        frames are filtered together. "auto" takes an axis that is named so, or an unnamed one of
        over four slices that clearly show one scene. None keeps all slices apart, and so do
        frames that have nothing in common. The result's settings say which was taken.
    motion
        "auto" estimates a series's rigid and smooth non-rigid motion, and denoises the registered
        frames. The result's `image` still lies on the input. None turns that off. It also takes
        what `register` returns, or the .npz file that that was saved as.
    channel_axis
        Channels each get their own noise estimate and model. "auto" takes a last axis of 3 or 4
        as colour wherever napari would; None means no channels.
    rgb
        Whether the last axis is colour, which is filtered jointly with alpha left as it is. By
        default it is when "auto" finds it, or when `channel_axis` is a last axis of 3.
    axis_names
        A letter for each axis, such as "TZYX", in place of what the image says: also C for
        channels, S for colour, Q for separate slices and ? for unknown. Or a name for each, such
        as ("echo", "y", "x"). `axes`, `series_axis` and `channel_axis` take names too.
    spacing, unit
        The voxel size, for each axis or each of `axes`, or one number for a square pixel; and its
        unit, for space or for each axis. They shape 3D patches and are saved. The unit is by
        default the image's, or µm.
    magnitude
        Whether it is a magnitude image, as from MRI. Its noise then leaves a floor, which is
        taken out. By default it is if its DICOM or BIDS file says so.
    patch_size
        Pixels along each patch axis: one number, or one for each axis.
    n_atoms, n_iter
        For the methods that have them: the size of the dictionary, and the rounds of learning.
    update
        For "square": "closed_form", "orthonormal" or "cg".
    reference
        The clean image, for the result's `error_map` and `metrics`.
    progress
        A callable that gets a `Progress` on the calling thread, or True for a progress bar.
    workers
        How many cores work on it; by default all that the process may use. Large work goes to
        worker processes, as many as fit in free memory. They do not change the result.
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
    settings: dict[str, Any] = {
        "phase": phase,
        "method": method,
        "sigma": sigma,
        "noise": noise,
        "remove": remove,
        "keep": keep,
        "strength": strength,
        "model": model,
        "axes": axes,
        "series_axis": series_axis,
        "motion": motion,
        "channel_axis": channel_axis,
        "rgb": rgb,
        "axis_names": axis_names,
        "spacing": spacing,
        "unit": unit,
        "magnitude": magnitude,
        "patch_size": patch_size,
        "n_atoms": n_atoms,
        "n_iter": n_iter,
        "update": update,
        "rng": rng,
    }
    stack = Stack.of(image, settings := with_files_read(settings))
    options = Options.of(stack, settings)
    with running(progress, workers):
        result = denoised(stack, options, reference)
    return replace(result, reconstruction=getattr(image, "reconstruction", None))


def denoised(
    stack: Stack, options: Options, reference: Any = None, *, keeps: bool = True
) -> Denoised:
    """Do the work of `denoise`, given its checked input and options, inside `running`.

    A lazy input gives a lazy result, which caches its blocks if it `keeps` them. Pass False for a
    result that is only to be written to a file.
    """
    shape = stack.axes.shape
    if reference is not None:
        reference = as_source(read_if_path(reference), "reference")
        if reference.shape != shape:
            raise InputError(f"The reference has shape {reference.shape}, and the image {shape}.")
    if is_lazy(stack.source):
        engine = engine_for(stack, options, starts_workers=not keeps)
        return Denoised.on_demand(engine, reference, keeps=keeps)
    result_bytes = math.prod(shape) * output_dtype(stack.source.dtype).itemsize
    cure = "Use denoise_to_disk, or pass a dask array for a lazy result."
    # The result, and working memory of 100 times that, up to 0.5 GB or for a series 0.8 GB.
    require_memory(
        result_bytes + min(100 * result_bytes, 5e8 if stack.series is None else 8e8), cure
    )
    # Fitting uses a bounded sample, so its share of the time falls beyond 512² pixels.
    fitting_share = DENOISERS[options.method].fitting_share
    fitting_share /= fitting_share + (1 - fitting_share) * max(math.prod(shape) / 2**18, 1)
    with portion(fitting_share):
        engine = engine_for(stack, options)
    with portion(1 - fitting_share, "Denoising"):
        image = stack.masked_like_input(engine.denoised().compute())
    engine.release_input()
    return Denoised.of(engine, image, reference)


def estimate_noise(
    image: Any,
    *,
    remove: Sequence[str] | None = None,
    keep: Sequence[str] | None = None,
    axes: Sequence[AxisOption] | None = None,
    series_axis: SeriesAxis = "auto",
    channel_axis: ChannelAxis = "auto",
    rgb: bool | None = None,
    axis_names: AxisNames = None,
    magnitude: bool | None = None,
    progress: ProgressOption = None,
    workers: int | None = None,
    rng: Seed = 0,
) -> Noise:
    """Measure an image's noise: its level against intensity, and what else is shown to be noise.

    Each channel is measured by itself, from a bounded sample; a series, from what differs between
    its frames. The parameters are those of `denoise`, which takes the result as ``noise=``.
    The sample is fixed: `rng` changes nothing.

    Examples
    --------
    >>> import numpy as np
    >>> noisy = np.random.default_rng(0).normal(100, 5, (256, 256))
    >>> round(estimate_noise(noisy).sigma)
    5
    """
    keywords = {"axes": axes, "series_axis": series_axis, "channel_axis": channel_axis, "rgb": rgb}
    stack = Stack.of(image, keywords | {"axis_names": axis_names, "magnitude": magnitude})
    choices = Choices.of(remove, keep)
    fixed_seed(rng)
    with running(progress, workers), portion(1, "Measuring noise"):
        return measure_sample(stack.cached(), choices).noise
