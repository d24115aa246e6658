"""`reconstruct`: from a scan to a result, slice by slice."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from ..core.arrays import as_source, is_lazy, load
from ..core.checks import choice, fixed_seed, only_settings, positive_number, whole_number
from ..core.cluster import spread
from ..core.errors import InputError, InputTypeError
from ..core.image import Image
from ..core.memory import available_memory, require_memory
from ..core.runtime import ProgressOption, running, worker_count
from ..core.types import Array, Seed, Shape
from .adaptive import Solution, solve_adaptive
from .coils import CALIBRATION, LEAST_CALIBRATION
from .fourier import corner_axes, resize, to_image
from .published import solve_dlmri, solve_tlmri
from .result import Reconstruction
from .scan import Scan
from .slices import Slice, SliceReconstructor, can_calibrate, is_regular, require_finite

DEFAULT_METHOD = "orthonormal"


@dataclass(frozen=True)
class Solver:
    solve: Callable[..., Solution]
    settings: tuple[str, ...] = ()


SOLVERS = {
    "orthonormal": Solver(partial(solve_adaptive, "orthonormal")),
    "dct": Solver(partial(solve_adaptive, "dct")),
    "square": Solver(solve_tlmri, ("n_iter",)),
    "ksvd": Solver(solve_dlmri, ("n_iter",)),
}


def reconstruct(
    kspace: Any,
    mask: Any = None,
    *,
    method: str = DEFAULT_METHOD,
    strength: float = 1.0,
    coil_axis: int | None = None,
    maps: Any = None,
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
        A `Scan`, or centred k-space (orthonormal FFT) whose last two axes, coils aside, are the
        plane. Other axes are reconstructed in parallel, on a dask cluster if one is active.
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
    maps
        Coil sensitivities with the shape of the k-space, or (coils, y, x) for all slices, or
        (sets, coils, y, x). By default ESPIRiT finds them.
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
    solve = choice("method", method, SOLVERS).solve
    only_settings(method, {"n_iter": n_iter}, SOLVERS[method].settings)
    if isinstance(kspace, Image) and kspace.scan is not None:
        kspace = kspace.scan
    if n_iter is not None:
        solve = partial(solve, n_iter=whole_number("n_iter", n_iter, 1, 10**4))
    strength, seed = positive_number("strength", strength), fixed_seed(rng)
    with running(progress, workers):
        scan, shape = _as_scan(kspace, mask, coil_axis)
        require_memory(2 * math.prod(shape) * scan.data.dtype.itemsize, "Read fewer slices.")
        reference = _reference(scan.reference if reference is None else reference, shape)
        if maps is not None:
            maps = _as_maps(maps, scan, np.shape(kspace), coil_axis)
        slices = [
            part for index in np.ndindex(scan.batch_shape) for part in _split(scan, index, maps)
        ]
        each = 100 * max(scan.coils, 4) * math.prod(slices[0].shape)
        require_memory(each, "Compress the coils or lower the matrix size first.")
        lanes = int(available_memory() / 2 // each) if len(slices) >= worker_count() else 1
        worker = SliceReconstructor(solve, strength, seed, scan.noise_covariance)
        images, solutions = zip(*spread(worker, slices, at_once=max(lanes, 1)), strict=True)
        image = np.stack(images).reshape(*scan.batch_shape, -1, *slices[0].shape)
        image = np.moveaxis(image, -3, -1) if "z" in scan.axes else image[..., 0, :, :]
        solved = [solution for solution in solutions if solution is not None]
        settings = {"method": method, "strength": strength, "n_iter": n_iter, "rng": seed}
        return Reconstruction(
            scan.finish(image).reshape(shape),
            scan,
            tuple(solution.model for solution in solved),
            tuple({k: np.array(v) for k, v in solution.history.items()} for solution in solved),
            settings,
            reference,
        )


def _as_scan(kspace: Any, mask: Any, coil_axis: int | None) -> tuple[Scan, Shape]:
    """The scan, and the shape of its image: an array's axes of length 1 are kept."""
    if isinstance(kspace, Scan):
        if coil_axis is not None:
            raise InputError("A Scan names its own coil axis. Leave coil_axis out.")
        scan = kspace if mask is None else kspace.undersample(mask)
        return scan, scan.image_shape
    source = as_source(kspace, "kspace")
    if np.dtype(source.dtype).kind != "c":
        raise InputTypeError(
            f"K-space must be complex, not {source.dtype}. To experiment on an image, pass "
            "Scan.from_image(image) and a mask."
        )
    scan = Scan.from_array(source, mask, coil_axis=coil_axis)
    if (
        coil_axis is None
        and source.ndim > 2
        and source.shape[-1] <= min(32, min(source.shape[-3:-1]) // 3)
    ):
        raise InputError(
            f"The last axis of {source.shape} looks like coils: pass coil_axis=-1. Slices go first."
        )
    middle = tuple(size // 2 for size in scan.batch_shape)
    if corner_axes(load(scan.part(scan.data, middle)), (1, 2)):
        raise InputError(
            "The k-space has its centre at the edge. Apply np.fft.fftshift to it first."
        )
    return scan, tuple(np.delete(source.shape, [] if coil_axis is None else coil_axis).tolist())


def _reference(reference: Any, shape: Shape) -> Array | None:
    if reference is None:
        return None
    image = (
        reference.zero_filled if isinstance(reference, Scan) else as_source(reference, "reference")
    )
    if np.squeeze(image).shape != tuple(size for size in shape if size > 1):
        raise InputError(f"The reference has shape {image.shape}, and the image will have {shape}.")
    return np.asarray(image).reshape(shape)


def _as_maps(maps: Any, scan: Scan, given_shape: Shape, coil_axis: int | None) -> Array:
    """Maps as (*batch, sets, coils, *grid)."""
    values = np.asarray(as_source(maps, "maps"))
    if scan.coils == 1:
        raise InputError("maps need k-space with several coils. Pass coil_axis.")
    if not np.isfinite(values).all() or not values.any():
        raise InputError("maps must be finite, and not all zero.")
    grid = scan.encoded_shape if scan.trajectory is None else scan.matrix or ()
    one = (scan.coils, *grid)
    if coil_axis is not None and values.shape == given_shape:
        values = np.moveaxis(values, coil_axis, -3).reshape(scan.data.shape)
    elif coil_axis == -1 or coil_axis == len(given_shape) - 1:
        values = np.moveaxis(values, -1, 0) if values.shape == (*grid, scan.coils) else values
    if values.shape == (*scan.batch_shape, *one):
        values = np.expand_dims(values, len(scan.batch_shape))
    elif values.shape not in (one, (1, *one), (2, *one)):
        raise InputError(
            f"maps of shape {values.shape} do not fit: they need (coils, ...) = {one}."
        )
    sets = values.shape[-len(one) - 1] if values.ndim > len(one) else 1
    return np.broadcast_to(values, (*scan.batch_shape, sets, *one))


def _split(scan: Scan, index: Shape, maps: Array | None) -> list[Slice]:
    """The 2D problems of one batch index. A 3D scan gives one for each readout position."""
    kspace, mask = scan.part(scan.data, index), scan.part(scan.mask, index)[0]
    if not is_lazy(kspace):
        require_finite(kspace[:, mask])
    own_maps = None if maps is None else maps[index]
    if scan.trajectory is not None:
        return [Slice(kspace, mask, scan.matrix or (), scan.points(index), maps=own_maps)]
    plane = mask.any(axis=-1) if "z" in scan.axes else mask
    if min(plane.shape) < 6:
        raise InputError(
            f"A plane of {plane.shape} is too small to reconstruct: 6 a side is the least."
        )
    calibration = _calibration(scan, index, plane) if scan.coils > 1 and maps is None else None
    whole = Slice(kspace, plane, plane.shape, None, calibration, own_maps)
    if "z" not in scan.axes:
        return [whole]
    require_memory(3 * kspace.nbytes, "Compress the coils first.")
    kspace = to_image(np.where(mask, load(kspace), 0), (-1,))
    calibration = None if calibration is None else to_image(calibration, (-1,))
    return [
        replace(
            whole,
            kspace=kspace[..., x],
            calibration=None if calibration is None else calibration[..., x],
            maps=None if own_maps is None else own_maps[..., x],
        )
        for x in range(kspace.shape[-1])
    ]


def _calibration(scan: Scan, index: Shape, plane: Array) -> Array | None:
    """Central k-space from a reference scan or from other frames, where the slice needs it."""
    if can_calibrate(plane) or not plane.any():
        return None
    centre = (*np.minimum(CALIBRATION, plane.shape).tolist(), *scan.encoded_shape[2:])
    candidates = (
        [] if scan.calibration is None else [resize(scan.part(scan.calibration, index), centre)]
    )
    # Interleaved frames of one slice fill the centre between them.
    moving = [name in ("repetition", "phase", "frame") for name in scan.batch_axes]
    frames = [
        other
        for other in np.ndindex(scan.batch_shape)
        if all(free or i == j for free, i, j in zip(moving, other, index, strict=True))
    ]
    masks = [resize(scan.part(scan.mask, other), centre) for other in frames]
    data = (resize(load(scan.part(scan.data, other)), centre) for other in frames)
    total = sum(np.where(mask, part, 0) for mask, part in zip(masks, data, strict=True))
    candidates.append(total / np.maximum(sum(masks), 1))
    for candidate in candidates:
        if can_calibrate(np.abs(candidate).sum(axis=(0, *range(3, candidate.ndim))) > 0):
            return candidate.astype(scan.data.dtype)
    if is_regular(plane):
        raise InputError(
            f"The undersampling is regular and the centre has under {LEAST_CALIBRATION} fully "
            "sampled lines, so coil maps cannot be found. Pass maps=, or acquire calibration lines."
        )
    return None
