"""Bare arrays from .npy, .npz, .mat and HDF5 files, which say nothing of what they hold."""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from scipy import fft

from ...core.checks import whole_number
from ...core.errors import AmbiguousFileError, InputError
from ...core.types import Array
from ..fourier import corner_axes, line_energy, middle_and_ends, to_image, to_kspace
from ..scan import ENCODED, Scan, batch_names
from .options import Options, require_grid
from .trajectories import normalised

_MOST_COILS = 64
_TRAJECTORY_NAMES = {"k", "traj", "trajectory", "ktraj", "coord", "coords", "kloc"}
_DENSITY_NAMES = {"w", "dcf", "density", "weights"}
_MASK_NAMES = {"mask", "sampling_mask", "samp", "sampling", "pattern"}
_KSPACE_NAMES = {"kspace", "k_space", "ksp", "kdata"}


def read_variables(path: Path, variables: Mapping[str, Array], options: Options) -> Scan:
    """Pick the k-space among a file's arrays, with the mask or trajectory that goes with it."""

    def called(names: set[str]) -> list[str]:
        return [name for name in variables if name.rpartition(".")[2].lower() in names]

    planes = [
        n for n, v in variables.items() if v.dtype.kind == "c" and sum(np.greater(v.shape, 1)) >= 2
    ]
    if not planes:
        raise InputError("it holds no complex array of two or more axes, so no k-space.")
    candidates = [name for name in planes if name not in called(_TRAJECTORY_NAMES)] or planes
    candidates = [name for name in candidates if name in called(_KSPACE_NAMES)] or candidates
    if options.variable not in planes and (len(candidates) > 1 or options.variable):
        raise AmbiguousFileError(path, "which variable is the k-space?", "variable", planes)
    name = options.variable or candidates[0]
    data = variables[name]
    trajectory = options.trajectory
    if isinstance(trajectory, str):
        if trajectory not in variables:
            raise AmbiguousFileError(
                path, "which variable is the trajectory?", "trajectory", list(variables)
            )
        trajectory = variables[trajectory]
    elif trajectory is None:
        trajectory = next(
            (
                variables[n]
                for n in called(_TRAJECTORY_NAMES)
                if n != name and variables[n].ndim >= 2
            ),
            None,
        )
    if trajectory is not None:
        density = next((variables[n] for n in called(_DENSITY_NAMES)), None)
        return _with_trajectory(path, data, np.asarray(trajectory), density, options)
    axes = _name_axes(path, data, options)
    masks = (_sampling_mask(variables[n] != 0, data, axes) for n in called(_MASK_NAMES))
    return cartesian_scan(path, data, axes, next(masks, None), options)


def _sampling_mask(mask: Array, data: Array, axes: Sequence[str]) -> Array | None:
    """A file's mask with the data's axes, unless it is something else, such as a brain mask."""
    sizes = [size for size in mask.shape if size > 1]
    fits = []
    # MATLAB files lose axes of length 1, so every way of laying the mask along the data is tried.
    for along in itertools.combinations(range(data.ndim), len(sizes)):
        if [data.shape[a] for a in along] == sizes and any(axes[a] in ENCODED for a in along):
            fits.append(mask.reshape([n if a in along else 1 for a, n in enumerate(data.shape)]))
    explaining = [fit for fit in fits if not np.any(data, where=~fit)]
    # Unlike an outline of the body, a pattern that is yet to be applied has many gaps.
    edges = max(
        (np.count_nonzero(np.diff(mask, axis=a), axis=a).max() for a in range(mask.ndim)), default=0
    )
    chosen = explaining or (fits if len(fits) == 1 and edges > 8 else [])
    if not chosen:
        return None
    return (
        np.max(chosen[0], axis=axes.index("coil"), keepdims=True) if "coil" in axes else chosen[0]
    )


def _name_axes(path: Path, data: Array, options: Options) -> list[str]:
    if options.axes is not None:
        names = list(options.axes)
        if len(set(names)) != data.ndim or len(names) != data.ndim or not {"y", "x"} <= set(names):
            raise InputError(
                f"axes must name each axis of {data.shape} once, with 'y' and 'x' among them."
            )
        return names
    long = [axis for axis in range(data.ndim) if data.shape[axis] > 1]
    coil = options.coil_axis
    if coil == "auto":
        plane = sorted(long, key=lambda axis: data.shape[axis])[-2:]
        small = [a for a in long if a not in plane and data.shape[a] <= _MOST_COILS]
        clear = len(long) == 3 and small and data.shape[small[0]] < data.shape[plane[0]]
        if small and not (clear and options.domain != "image"):
            possible = [a for a in long if data.shape[a] <= _MOST_COILS]
            question = f"which axis of {data.shape} is the coils, if any?"
            raise AmbiguousFileError(path, question, "coil_axis", [*possible, None])
        coil = small[0] if small else None
    elif coil is not None:
        coil = whole_number("coil_axis", coil, -data.ndim, data.ndim - 1) % data.ndim
    rest = sorted((axis for axis in long if axis != coil), key=lambda axis: data.shape[axis])
    if len(rest) < 2:
        raise InputError(f"without its coil axis, its shape {data.shape} holds no plane.")
    # A third axis is encoded if its energy gathers in the middle, as along the other two.
    third = len(rest) > 2 and data.shape[rest[-3]] >= 8 and middle_and_ends(data, rest[-3])[0] > 0.5
    space = sorted(rest[-3:] if third and options.domain != "image" else rest[-2:])
    batch = sorted(set(rest) - set(space))
    known = dict(zip(space, "zyx"[-len(space) :], strict=True))
    known |= dict(zip(batch, batch_names(len(batch)), strict=True))
    return [
        "coil" if axis == coil else known.get(axis, f"unused{axis}") for axis in range(data.ndim)
    ]


def _read_slices(
    data: Array, axes: Sequence[str], options: Options, extra: Array | None = None
) -> tuple[Array, Array | None]:
    """Copy the chosen slices into memory, and cut `extra`, which has the same axes, alike."""
    axis = axes.index("slice") if "slice" in axes else None
    chosen = options.chosen_slices(1 if axis is None else data.shape[axis])
    require_grid(
        tuple(len(chosen) if a == axis else n for a, n in enumerate(data.shape)), data.itemsize
    )
    if axis is not None:
        data = np.moveaxis(np.moveaxis(data, axis, 0)[chosen], 0, axis)
        extra = extra.take(chosen, axis) if extra is not None and extra.shape[axis] > 1 else extra
    return np.array(data, data.dtype.newbyteorder("="), subok=False), extra


def cartesian_scan(
    path: Path, data: Array, axes: Sequence[str], mask: Array | None, options: Options
) -> Scan:
    data, mask = _read_slices(data, axes, options, mask)
    if not np.isfinite(data).all(where=True if mask is None else mask):
        raise InputError("it holds NaN or infinite samples.")
    scan = Scan.named(data if mask is None else np.where(mask, data, 0), mask, axes)
    space = tuple(range(-len(scan.encoded_shape), 0))
    middle = scan.part(scan.data, tuple(size // 2 for size in scan.batch_shape))
    if options.domain == "image":
        return replace(
            scan, data=to_kspace(scan.data, space), mask=np.ones(scan.encoded_shape, bool)
        )
    if options.domain is None:
        _require_kspace(path, middle, space)
    corner = {None: corner_axes(middle, space), "middle": (), "corner": space}[options.centre]
    if corner:
        scan = replace(
            scan, data=fft.fftshift(scan.data, corner), mask=fft.fftshift(scan.mask, corner)
        )
        middle = fft.fftshift(middle, corner)
    # An FFT without ifftshift before it leaves the body split among the corners of the image.
    image = to_image(middle, space)
    if all(ends > 4 * centre for centre, ends in (middle_and_ends(image, axis) for axis in space)):
        for axis, size in zip(space, scan.encoded_shape, strict=True):
            ramp = np.exp(2j * np.pi * (np.arange(size) - size // 2) * (size // 2) / size)
            scan.data[...] *= ramp.reshape(-1, *[1] * (-axis - 1))
    return scan


def _require_kspace(path: Path, data: Array, space: Sequence[int]) -> None:
    """K-space gathers its energy in a few samples; an image does so only once transformed."""
    if not data.any():
        return
    data = data / np.abs(data).max()
    peaks = [
        (shares := line_energy(data, axis)).max() * np.count_nonzero(shares) for axis in space[-2:]
    ]
    if min(peaks) < 1.8 and max(peaks) > 10:
        raise InputError(
            "its energy peaks along one axis only, as in a radial or spiral scan. Pass "
            "trajectory=, or domain='kspace' if it is Cartesian."
        )
    own, transformed = (np.sum(np.abs(a) ** 4) for a in (data, to_kspace(data, space)))
    if transformed > 3 * own:
        question = "its complex array looks like images, not k-space. Which is it?"
        raise AmbiguousFileError(path, question, "domain", ["image", "kspace"])


def _with_trajectory(
    path: Path, data: Array, trajectory: Array, density: Array | None, options: Options
) -> Scan:
    """Match a trajectory's axes with the data's. It is complex, or has an axis of two."""
    if np.iscomplexobj(trajectory):
        trajectory = np.stack([trajectory.real, trajectory.imag], axis=-1)
    elif trajectory.shape[-1] not in (2, 3):
        trajectory = np.moveaxis(trajectory, 0, -1)
    if trajectory.shape[-1] not in (2, 3) or trajectory[..., 2:].any() or trajectory.ndim > 3:
        raise InputError(f"a trajectory of {trajectory.shape} is not supported: it must be 2D.")
    shape = trajectory.shape[:-1]
    starts = [a for a in range(data.ndim) if data.shape[a : a + len(shape)] == shape]
    if not starts:
        raise InputError(f"its trajectory of {shape} does not match its data of {data.shape}.")
    if density is not None:
        density = np.abs(density) if density.shape == shape and density.any() else None
    if len(shape) == 1:
        data, trajectory = np.expand_dims(data, starts[0]), trajectory[None]
        density = None if density is None else density[None]
    encoded = ["shot", "sample"]
    # The readout is the longer axis.
    if trajectory.shape[0] > trajectory.shape[1]:
        encoded.reverse()
        trajectory, density = trajectory.swapaxes(0, 1), None if density is None else density.T
    others = [a for a in range(data.ndim) if a not in (starts[0], starts[0] + 1)]
    long, coil = [a for a in others if data.shape[a] > 1], options.coil_axis
    if coil == "auto" and len(long) > 1:
        raise AmbiguousFileError(
            path, f"which axis of {data.shape} is the coils?", "coil_axis", [*long, None]
        )
    coil = (
        (long[0] if long else None)
        if coil == "auto"
        else coil
        if coil is None
        else int(coil) % data.ndim
    )
    batch = iter(batch_names(len(others) - (coil in others)))
    names = [
        "coil" if a == coil else next(batch) if a in others else encoded.pop(0)
        for a in range(data.ndim)
    ]
    return off_grid_scan(path, data, names, trajectory[..., :2], density, options)


def off_grid_scan(
    path: Path,
    data: Array,
    axes: Sequence[str],
    trajectory: Array,
    density: Array | None,
    options: Options,
    units: str | None = None,
) -> Scan:
    """`trajectory` is (shots, samples, 2); its first coordinate runs down the image."""
    data, _ = _read_slices(data, axes, options)
    trajectory, matrix = normalised(path, np.array(trajectory, float), None, options, units)
    mask = np.ones((1,) * data.ndim, bool)
    return Scan.named(data, mask, axes, trajectory=trajectory, density=density, matrix=matrix)
