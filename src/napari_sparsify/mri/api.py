"""`reconstruct`: from a scan or an array to a result."""

import math
import os
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, Literal

import numpy as np

from ..core.arrays import as_source, load
from ..core.axis_options import AxisNames
from ..core.checks import choice, fixed_seed, only_settings, positive_number, whole_number
from ..core.errors import InputError, InputTypeError
from ..core.executor import active_client, offloaded, only_threads, spread, warm_up
from ..core.image import Image
from ..core.memory import require_memory
from ..core.runtime import ProgressOption, portion, running
from ..core.types import Array, Seed, Shape
from ..io.formats import read_if_path
from ..priors.given import Denoiser
from . import delays
from .adaptive import solve_adaptive, solve_given
from .assembly import Assembly
from .coils import Receiver
from .formats.reader import holds_kspace, read_kspace
from .fourier import corner_axes, middle_and_ends
from .maps import given_maps
from .naming import array_names, is_echo, names_of
from .problems import Problem, problems_of
from .published import solve_dlmri, solve_tlmri
from .reconstructor import Reconstructor, Solved, working_bytes
from .result import Reconstruction
from .scan import Scan
from .series import SeriesAxes, chosen_axes, repeating_axes
from .solver import Solution

DEFAULT_METHOD = "orthonormal"


@dataclass(frozen=True)
class Method:
    solve: Callable[..., Solution]
    settings: tuple[str, ...] = ()
    # Whether it does more than 2D images by themselves.
    general: bool = False


METHODS = {
    "orthonormal": Method(partial(solve_adaptive, "orthonormal"), general=True),
    "dct": Method(partial(solve_adaptive, "dct"), general=True),
    "square": Method(solve_tlmri, ("n_iter",)),
    "ksvd": Method(solve_dlmri, ("n_iter",)),
}


def reconstruct(
    kspace: Any,
    mask: Any = None,
    *,
    method: str = DEFAULT_METHOD,
    strength: float = 1.0,
    coil_axis: int | None = None,
    axis_names: AxisNames = None,
    axes: Sequence[str] | None = None,
    series_axis: SeriesAxes = "auto",
    maps: Any = None,
    gradient_delays: Literal["auto"] | None = "auto",
    prior: Denoiser | None = None,
    n_iter: int | None = None,
    reference: Any = None,
    progress: ProgressOption = None,
    workers: int | None = None,
    rng: Seed = 0,
) -> Reconstruction:
    """Reconstruct undersampled MRI with a sparse model learned from the scan itself.

    Parameters
    ----------
    kspace
        A `Scan`, a raw file, or centred k-space (orthonormal FFT) whose last two axes, coils aside,
        are the plane. `mask`, `maps` and `reference` may be files too.
        Slices are reconstructed in parallel, on a dask cluster if one is active.
    mask
        Nonzero where samples were acquired; the others are ignored. By default the scan's own,
        or where the array is not zero. Given with a `Scan`, it undersamples that scan.
    method
        "orthonormal" (picks its own threshold), "dct" (the same without learning), or as
        published: "square" (TLMRI) and "ksvd" (DLMRI).
    strength
        Multiplies the final threshold: above 1 is smoother, below 1 keeps more.
    coil_axis
        The array's coil axis, if it has one.
    axis_names, axes
        A name for each axis of an array, as for `read_kspace`. A 3D scan needs them, such as
        ("coil", "z", "y", "x"). `axis_names` also takes letters, such as "CZYX" for that.
    series_axis
        The axes, by number or name, along which one anatomy repeats: their frames are
        reconstructed together. "auto" takes those named as echoes, sets, phases, frames and so on,
        and an unnamed one of over four that clearly hold one anatomy. None keeps all apart.
    maps
        Coil sensitivities: (coils, y, x) for all slices, (sets, coils, y, x), the k-space's shape,
        an earlier result's `maps`, or a .cfl or .npy file. By default ESPIRiT finds them.
    gradient_delays
        "auto" estimates a radial scan's gradient delays from its spokes, and corrects them. None
        takes the trajectory as it is.
    prior
        Your own ``prior(image, sigma)`` in place of the method's. It takes a complex image,
        volume or series whose peak is near 1, and returns it without noise of that deviation.
    n_iter
        Rounds of "square" or "ksvd".
    reference
        The fully sampled image or scan, for the result's `error_map` and `metrics`.
    progress, workers, rng
        As in `denoise`.

    References
    ----------
    Ravishankar and Bresler, "Closed-form optimal updates in transform learning".

    Examples
    --------
    >>> from napari_sparsify import sampling_mask
    >>> scan = Scan.from_image(np.pad(np.ones((32, 32)), 16))
    >>> result = reconstruct(scan.undersample(sampling_mask((64, 64), acceleration=3)))
    >>> result.metrics["psnr"] > 40
    True
    """
    solver = choice("method", method, METHODS)
    only_settings(method, {"n_iter": n_iter}, solver.settings)
    solve = solver.solve
    if n_iter is not None:
        solve = partial(solve, n_iter=whole_number("n_iter", n_iter, 1, 10**4))
    if prior is not None:
        if not callable(prior) or method != DEFAULT_METHOD:
            raise InputTypeError("prior must be a function of (image, sigma), with no method.")
        solve, method = partial(solve_given, prior), "own prior"
    strength, seed = positive_number("strength", strength), fixed_seed(rng)
    if gradient_delays not in ("auto", None):
        raise InputError(f"gradient_delays must be 'auto' or None, not {gradient_delays!r}.")
    automatic = isinstance(series_axis, str) and series_axis == "auto"
    with running(progress, workers):
        axes = names_of(axis_names, axes)
        scan, names, shape = _as_scan(kspace, read_if_path(mask), coil_axis, axes)
        require_memory(3 * math.prod(shape) * scan.data.dtype.itemsize, "Read fewer slices.")
        if prior is None and scan.batch_axes:
            warm_up(__name__, math.prod(scan.batch_shape) * working_bytes(scan.grid, 1, scan.coils))
        reference = _reference(scan.reference if reference is None else reference, shape)
        series = () if automatic else chosen_axes(scan, names, series_axis)
        if series and not solver.general:
            raise InputError(f"method={method!r} solves frames apart. Leave series_axis out.")
        if automatic or series_axis is None:
            _refuse_unnamed_depth(scan, names)
        with portion(0.02):
            if (found := delays.gradient_delays(scan) if gradient_delays else None) is not None:
                scan = delays.corrected(scan, found)
            repeating, receiver = repeating_axes(scan), Receiver.of(scan)
        series = repeating if automatic and solver.general else series
        shared = tuple(name for name in scan.batch_axes if name in (*series, *repeating))
        maps = None if maps is None else given_maps(maps, scan, names)
        one_contrast = not any(map(is_echo, shared))
        worker = Reconstructor(
            solve, strength, seed, receiver, _joint(scan, shared, series), one_contrast
        )
        assemble = partial(_assembled, worker, shared, maps, not solver.general, prior is None)
        with portion(0.98):
            assembly = assemble(scan)
        places = [names.index(name) for name in series]
        settings = {"method": method, "strength": strength, "n_iter": n_iter, "rng": seed}
        settings |= {} if gradient_delays else {"gradient_delays": None}
        settings |= {} if maps is None else {"maps": "given"}
        taken = {"series_axis": places if len(places) > 1 else next(iter(places), None)}
        return assembly.result(
            shape, settings | taken, reference, receiver, found, series, assemble
        )


def _assembled(
    worker: Reconstructor,
    shared: tuple[str, ...],
    maps: Array | None,
    flat: bool,
    is_ours: bool,
    scan: Scan,
) -> Assembly:
    """A user's prior may hold a GPU or a state, so only one that `is_ours` goes to processes."""
    problems, assembly = list(problems_of(scan, shared, maps, flat=flat)), Assembly(scan, shared)
    each = working_bytes(problems[0].shape, *problems[0].kspace.shape[:2])
    require_memory(each, "Compress the coils, or reconstruct fewer frames at once.")
    solve, on_cluster = offloaded(worker), active_client() is not None

    def solved(problem: Problem) -> Solved:
        # A cluster's workers read for themselves. Ours may not be able to open the user's array.
        return solve(problem if on_cluster else replace(problem, kspace=load(problem.kspace)))

    # Frames that are solved apart can be shared out in their turn.
    divisible = len(worker.joint) > len(problems)
    with nullcontext() if is_ours else only_threads(), portion(1, "Reconstructing"):
        found = spread(solved, problems, each, divisible=divisible, portable=True)
        for problem, solution in zip(problems, found, strict=True):
            assembly.add(problem, solution)
    return assembly


def _joint(scan: Scan, shared: tuple[str, ...], series: tuple[str, ...]) -> Array:
    """Among the frames that share their maps, each row has those that are solved together."""
    sizes = [scan.batch_shape[scan.batch_axes.index(name)] for name in shared]
    masks = scan.mask[(None,) * (len(scan.axes) - scan.mask.ndim)]

    def innermost(place: int) -> tuple[bool, ...]:
        """Frames that take turns at the samples become neighbours."""
        turned = np.moveaxis(masks, scan.axes.index(shared[place]), 0)
        return shared[place] in series, bool((turned != turned[0]).any())

    order = sorted(range(len(shared)), key=innermost)
    together = math.prod(size for name, size in zip(shared, sizes, strict=True) if name in series)
    return np.arange(math.prod(sizes)).reshape(sizes).transpose(order).reshape(-1, together)


def _as_scan(
    kspace: Any, mask: Any, coil_axis: int | None, axes: Sequence[str] | None
) -> tuple[Scan, Sequence[str], Shape]:
    """The scan, the names of the given axes, and the image's shape with any axes of length 1."""
    if isinstance(kspace, str | os.PathLike):
        kspace = read_kspace(
            kspace, coil_axis="auto" if coil_axis is None else coil_axis, axes=axes
        )
        coil_axis = axes = None
    if isinstance(kspace, Image) and kspace.scan is not None:
        kspace = kspace.scan
    if isinstance(kspace, Scan):
        if coil_axis is not None or axes is not None:
            raise InputError("A Scan names its own axes. Leave coil_axis and axes out.")
        scan = kspace if mask is None else kspace.undersample(mask)
        return scan, scan.axes, scan.image_shape
    source = as_source(kspace, "kspace")
    if np.dtype(source.dtype).kind != "c":
        raise InputTypeError(
            f"K-space must be complex, not {source.dtype}. To experiment on an image, pass "
            "Scan.from_image(image) and a mask."
        )
    scan = Scan.from_array(source, mask, coil_axis=coil_axis, axes=axes)
    shape = source.shape
    unnamed = coil_axis is None and axes is None
    if unnamed and len(shape) > 2 and shape[-1] <= min(32, min(shape[-3:-1]) // 3):
        raise InputError(
            f"The last axis of {shape} looks like coils: pass coil_axis=-1. Slices go first."
        )
    middle = load(scan.part(scan.data, tuple(size // 2 for size in scan.batch_shape)))
    if corner_axes(middle, range(1, middle.ndim)):
        raise InputError(
            "The k-space has its centre at the edge. Apply np.fft.fftshift to it first."
        )
    names = array_names(shape, coil_axis, axes)
    kept = tuple(size for name, size in zip(names, shape, strict=True) if name != "coil")
    return scan, names, kept if axes is None else scan.image_shape


def _refuse_unnamed_depth(scan: Scan, names: Sequence[str]) -> None:
    """Along a third encoded axis, the energy gathers in the middle as along the other two."""
    planar = scan.trajectory is None and len(scan.grid) == 2
    if not (scan.guessed and planar and scan.batch_axes) or scan.batch_shape[-1] < 8:
        return
    last = load(scan.data[tuple(size // 2 for size in scan.batch_shape[:-1])])
    if middle_and_ends(last, 0)[0] > 0.5:
        three = tuple("z" if name == scan.batch_axes[-1] else name for name in names)
        raise InputError(
            f"The energy of axis {names.index(scan.batch_axes[-1])} gathers in its middle, as in "
            f"3D k-space. Pass axes={three} if it is that, or axes={tuple(names)} if it is slices."
        )


def _reference(reference: Any, shape: Shape) -> Array | None:
    if reference is None:
        return None
    if isinstance(reference, str | os.PathLike):
        is_raw = Path(reference).is_file() and holds_kspace(Path(reference))
        reference = read_kspace(reference) if is_raw else read_if_path(reference)
    image = (
        reference.zero_filled if isinstance(reference, Scan) else as_source(reference, "reference")
    )
    if np.squeeze(image).shape != tuple(size for size in shape if size > 1):
        raise InputError(f"The reference has shape {image.shape}, and the image will have {shape}.")
    return np.asarray(image).reshape(shape)
