"""`reconstruct`: from a scan or an array to a result."""

import math
import os
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, Literal

import numpy as np

from ..core.arrays import as_source, load
from ..core.axis_options import AxisNames
from ..core.checks import choice, fixed_seed, only_settings, positive_number, whole_number
from ..core.errors import InputError, InputTypeError
from ..core.executor import warm_up
from ..core.image import Image
from ..core.memory import require_memory
from ..core.runtime import ProgressOption, portion, running
from ..core.types import Array, Seed, Shape
from ..io.formats import read_if_path
from . import delays
from .adaptive import solve_adaptive, solve_given
from .cleaning import cleaned, is_noisy
from .coils import Receiver
from .formats.reader import holds_kspace, read_kspace
from .fourier import corner_axes, middle_and_ends
from .given import with_given
from .maps import given_maps
from .naming import array_names, names_of
from .plan import Plan
from .priors import Denoiser
from .problems import working_bytes
from .published import solve_dlmri, solve_tlmri
from .result import Reconstruction
from .scan import Scan
from .sense import solve_sense
from .series import SeriesAxes, chosen_axes, repeating_axes
from .solver import Solution
from .spokes import widened

DEFAULT_METHOD = "orthonormal"


@dataclass(frozen=True)
class Method:
    """What a name of `reconstruct`'s `method` stands for.

    Attributes
    ----------
    solve
        The `Solver`, which also takes the `settings` as keywords.
    settings
        The keywords of `reconstruct` that apply only to this method.
    takes_volumes, takes_series
        Whether it can solve a 3D volume, and several frames jointly, rather than single planes.
    """

    solve: Callable[..., Solution]
    settings: tuple[str, ...] = ()
    takes_volumes: bool = True
    takes_series: bool = True


METHODS = {
    "orthonormal": Method(partial(solve_adaptive, "orthonormal")),
    "dct": Method(partial(solve_adaptive, "dct")),
    "sense": Method(solve_sense, takes_series=False),
    "square": Method(solve_tlmri, ("n_iter",), takes_volumes=False, takes_series=False),
    "ksvd": Method(solve_dlmri, ("n_iter",), takes_volumes=False, takes_series=False),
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
    calibration_scan: Any = None,
    noise_scan: Any = None,
    echo_times: Sequence[float] | None = None,
    inversion_times: Sequence[float] | None = None,
    frame_times: float | Sequence[float] | None = None,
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
        "orthonormal" (picks its own threshold), "dct" (the same without learning), "sense"
        (linear, with no prior), or as published: "square" (TLMRI) and "ksvd" (DLMRI).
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
    calibration_scan
        Centred k-space of a separate reference scan, for the coil maps. It has the axes of
        `kspace`, or only the coils and the encoded ones, and may be smaller along those. It is
        usually ignored where the scan has 8 or more calibration lines of its own.
    noise_scan
        Samples of noise alone, with an axis for the coils. They are used to prewhiten the coils.
    echo_times, inversion_times
        One for each echo or inversion, in ms.
    frame_times
        One for each frame, or the time from one frame to the next, in seconds.
    gradient_delays
        "auto" estimates a radial scan's gradient delays from its spokes, and corrects them. None
        takes the trajectory as it is.
    prior
        Your own ``prior(image, sigma)`` in place of the method's. It takes a complex image,
        volume or series whose peak is near 1, and returns it without noise of the standard
        deviation `sigma`.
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
    if not (gradient_delays is None or _is_auto(gradient_delays)):
        raise InputError(
            "gradient_delays must be 'auto' or None. To use delays that you know, add them to the "
            "trajectory and pass None."
        )
    with running(progress, workers):
        axes = names_of(axis_names, axes)
        scan, names, shape = _as_scan(kspace, read_if_path(mask), coil_axis, axes)
        require_memory(3 * math.prod(shape) * scan.data.dtype.itemsize, "Read fewer slices.")
        if prior is None and scan.batch_axes:
            warm_up(__name__, math.prod(scan.batch_shape) * working_bytes(scan.grid, 1, scan.coils))
        chosen = () if _is_auto(series_axis) else chosen_axes(scan, names, series_axis)
        if chosen and not solver.takes_series:
            raise InputError(f"method={method!r} solves frames apart. Leave series_axis out.")
        # Giving times can rename an axis, so the chosen ones are remembered by their places.
        places = [names.index(name) for name in chosen]
        times = {"echo": echo_times, "inversion": inversion_times, "frame": frame_times}
        completed = with_given(scan, names, chosen, calibration_scan, noise_scan, times)
        renamed = dict(zip(scan.batch_axes, completed.batch_axes, strict=True))
        scan, names = completed, [renamed.get(name, name) for name in names]
        if not chosen:
            _refuse_unnamed_depth(scan, names)
        with portion(0.02):
            if (
                delay_matrix := delays.gradient_delays(scan) if gradient_delays else None
            ) is not None:
                scan = delays.corrected(scan, delay_matrix)
            scan, maps = _with_maps(scan, maps, names)
            repeating, receiver = repeating_axes(scan), Receiver.of(scan)
        reference = _reference(scan.reference if reference is None else reference, shape)
        series = tuple(names[place] for place in places)
        series = repeating if _is_auto(series_axis) and solver.takes_series else series
        # Frames of one anatomy share their coil maps, even where they are solved apart.
        shared = tuple(name for name in scan.batch_axes if name in (*series, *repeating))
        plan = Plan(
            solve,
            strength,
            seed,
            receiver,
            shared,
            series,
            maps,
            planes_only=not solver.takes_volumes,
            is_portable=prior is None,
        )
        with portion(0.85):
            solved, noise = plan.solve(scan), None
        if prior is None and is_noisy(solved):
            with portion(0.13):
                denoised = cleaned(solved.image, scan, series, strength)
            solved, noise = replace(solved, image=denoised.image), denoised.noise
        places = [names.index(name) for name in series]
        settings = {"method": method, "strength": strength, "n_iter": n_iter, "rng": seed}
        settings |= {} if gradient_delays else {"gradient_delays": None}
        settings |= {} if maps is None else {"maps": "given"}
        settings |= {"series_axis": places if len(places) > 1 else next(iter(places), None)}
        return Reconstruction(scan, settings, reference, delay_matrix, shape, plan, solved, noise)


def _is_auto(value: object) -> bool:
    return isinstance(value, str) and value == "auto"


def _with_maps(scan: Scan, maps: Any, names: Sequence[str]) -> tuple[Scan, Array | None]:
    """Return the scan on a grid that holds the whole body, and the user's `maps` checked for it.

    Only a radial scan's grid can be `widened`. If the `maps` do not fit the wider grid, the scan
    keeps its own. The maps are (*batch, sets, coils, *grid), or None if none were given. `names`
    are the axes of the k-space as the user has it.
    """
    if (wide := widened(scan)) is not scan and maps is not None:
        with suppress(InputError):
            return wide, given_maps(maps, wide, names)
    return (wide, None) if maps is None else (scan, given_maps(maps, scan, names))


def _as_scan(
    kspace: Any, mask: Any, coil_axis: int | None, axes: Sequence[str] | None
) -> tuple[Scan, Sequence[str], Shape]:
    """Return the scan, the names of the axes as given, and the shape of the result's image.

    That shape keeps any axes of length 1 that an array without named axes had. `kspace` is a path,
    a `Scan`, an `Image` that holds one, or an array. A `mask` undersamples a scan or a file, but
    only says which of an array's samples were acquired. An array that seems to have its coils last
    or its centre at the edge is refused.
    """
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
    """Raise if an unnamed axis looks like z of 3D k-space, whose energy gathers in the middle."""
    planar = scan.trajectory is None and len(scan.grid) == 2
    if not (planar and scan.batch and scan.batch[-1].assumed) or scan.batch_shape[-1] < 8:
        return
    stack = load(scan.data[tuple(size // 2 for size in scan.batch_shape[:-1])])
    if middle_and_ends(stack, 0)[0] > 0.5:
        in_3d = tuple("z" if name == scan.batch_axes[-1] else name for name in names)
        raise InputError(
            f"The energy of axis {names.index(scan.batch_axes[-1])} gathers in its middle, as in "
            f"3D k-space. Pass axes={in_3d} if it is that, or axes={tuple(names)} if it is slices."
        )


def _reference(reference: Any, shape: Shape) -> Array | None:
    """Return the user's reference (a file, scan or array) as an image of this `shape`.

    Of a scan or a raw file, that is the zero-filled magnitude. None stays None.
    """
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
