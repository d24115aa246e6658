"""Bare arrays from .npy, .npz, .mat and HDF5 files, which say nothing of what they hold."""

import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from scipy import fft, ndimage

from ...core.algebra import looks_like_image
from ...core.checks import whole_number
from ...core.errors import AmbiguousFileError, InputError, NeedsTrajectoryError
from ...core.types import Array
from ..fourier import corner_axes, line_energy, middle_and_ends, resize, to_image, to_kspace
from ..naming import array_names, batch_names
from ..scan import ENCODED, Scan
from ..spokes import unstacked
from ..times import with_stored_times
from .options import ReadingOptions, require_grid
from .trajectories import coordinates_last, normalised, with_slices

# A longer axis is not guessed to be the coils.
_MOST_COILS = 64
# Coils' smooth images differ: their second singular value is at least this share of the first.
_MIN_SHADING = 0.05
# The share of their detail that one shaded picture leaves unexplained stays below this times the
# measured shading.
_MAX_UNEXPLAINED = 0.7
# K-space's largest magnitude is over this many times its mean. A trajectory's is 2 to 5 times.
_MIN_PEAK_RATIO = 10
# The names, in lower case, by which a file's variables are recognised.
_TRAJECTORY_NAMES = {"k", "traj", "trajectory", "ktraj", "coord", "coords", "kloc"}
_DENSITY_NAMES = {"w", "dcf", "density", "weights"}
_MASK_NAMES = {"mask", "sampling_mask", "samp", "sampling", "pattern"}
_KSPACE_NAMES = {"kspace", "k_space", "ksp", "kdata"}
_TIME_NAMES = {
    "echo": {"te", "tes", "echo_time", "echo_times", "echotime", "echotimes"},
    "inversion": {"ti", "tis", "inversion_time", "inversion_times", "inversiontime"},
}


def read_variables(path: Path, variables: Mapping[str, Array], options: ReadingOptions) -> Scan:
    """Make a scan from a file's arrays, which `variables` holds by name.

    The k-space is picked among them, with any mask, trajectory, density weights and times that go
    with it. `path` is only for the errors that ask the user to choose.
    """

    def called(names: set[str]) -> list[str]:
        """Return the variables' names whose last dotted part, in lower case, is in `names`."""
        return [name for name in variables if name.rpartition(".")[2].lower() in names]

    complex_names = [
        n for n, v in variables.items() if v.dtype.kind == "c" and sum(np.greater(v.shape, 1)) >= 2
    ]
    if not complex_names:
        raise InputError("it holds no complex array of two or more axes, so no k-space.")
    # A complex variable called k may be k-space too, but only a trajectory has no peak.
    trajectory_names = [
        n
        for n in called(_TRAJECTORY_NAMES)
        if n not in complex_names or not _has_peak(variables[n])
    ]
    candidates = [name for name in complex_names if name not in trajectory_names] or complex_names
    candidates = [name for name in candidates if name in called(_KSPACE_NAMES)] or candidates
    if options.variable not in complex_names and (len(candidates) > 1 or options.variable):
        raise AmbiguousFileError(path, "which variable is the k-space?", "variable", complex_names)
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
            (variables[n] for n in trajectory_names if n != name and variables[n].ndim >= 2), None
        )
    times = {kind: variables[n] for kind, names in _TIME_NAMES.items() for n in called(names)}
    if trajectory is not None:
        density = next((variables[n] for n in called(_DENSITY_NAMES)), None)
        return with_stored_times(
            _with_trajectory(path, data, np.asarray(trajectory), density, options), times
        )
    axes = _name_axes(path, data, options, [values.size for values in times.values()])
    masks = (_sampling_mask(variables[n] != 0, data, axes) for n in called(_MASK_NAMES))
    scan = cartesian_scan(path, data, axes, next(masks, None), options)
    scan = options.noting_unused(scan, ("echoes", "encoding"))
    return with_stored_times(
        replace(scan if options.axes else _with_assumed_axes(scan), readout=None), times
    )


def _with_assumed_axes(scan: Scan) -> Scan:
    """Return the `scan` with its batch axes marked as `assumed`: their names are placeholders."""
    geometry = scan.geometry
    for place in geometry.batch_axes:
        geometry = geometry.changed(place, assumed=True)
    return replace(scan, geometry=geometry)


def _has_peak(values: Array) -> bool:
    """True if the largest magnitude stands far above the mean, as at the centre of k-space."""
    sizes = np.abs(values)
    return bool(sizes.max() > _MIN_PEAK_RATIO * sizes.mean())


def _sampling_mask(mask: Array, data: Array, axes: Sequence[str]) -> Array | None:
    """Reshape a file's `mask` to the axes of `data`, or return None if it is no sampling mask.

    It is one if the data are zero outside it, or if it looks like a pattern that has not been
    applied yet. A brain mask, for example, is neither.
    """
    sizes = [size for size in mask.shape if size > 1]
    fits = []
    # MATLAB files lose axes of length 1, so every way of laying the mask along the data is tried.
    for along in itertools.combinations(range(data.ndim), len(sizes)):
        if [data.shape[a] for a in along] == sizes and any(axes[a] in ENCODED for a in along):
            fits.append(mask.reshape([n if a in along else 1 for a, n in enumerate(data.shape)]))
    explaining = [fit for fit in fits if not np.any(data, where=~fit)]
    unapplied = len(fits) == 1 and not explaining and _is_pattern(fits[0], data, axes)
    chosen = fits if unapplied else explaining
    if not chosen:
        return None
    return (
        np.max(chosen[0], axis=axes.index("coil"), keepdims=True) if "coil" in axes else chosen[0]
    )


def _is_pattern(mask: Array, data: Array, axes: Sequence[str]) -> bool:
    """True if `mask` looks like a sampling pattern, rather than an outline of the body.

    A pattern has many gaps, and they are not correlated with the image.
    """
    space = [place for place, name in enumerate(axes) if name in ENCODED]
    edges = [np.count_nonzero(np.diff(mask, axis=a), axis=a) for a in space]
    counts = [per_line.sum() for per_line in edges]
    # Whole lines have no gaps along one axis, and scattered samples have few neighbours.
    scattered = min(counts) == 0 or sum(counts) > 0.8 * mask.sum()
    if max(per_line.max() for per_line in edges) <= 8 or not scattered:
        return False
    first = tuple(slice(None) if place in space else 0 for place in range(data.ndim))
    image = np.abs(to_image(np.nan_to_num(data[first]), range(len(space))))
    marks = np.broadcast_to(mask[first], image.shape).astype(float)
    fine = [(a - ndimage.uniform_filter(a, 5)).ravel() for a in (image, marks)]
    chance = 4 / math.sqrt(image.size)
    return bool(abs(fine[0] @ fine[1]) <= (0.05 + chance) * math.prod(map(np.linalg.norm, fine)))


def _are_coils(data: Array, axis: int) -> bool:
    """True if the images along `axis` look like coils, or if there is nothing to judge by.

    Coils see one picture through the same samples, each with a different smooth shading.
    """
    kspace = np.nan_to_num(np.moveaxis(data, axis, 0).squeeze())
    if kspace.ndim != 3 or not kspace.any():
        return True
    sampled = np.count_nonzero(kspace, axis=0)
    if np.mean(sampled[sampled > 0] == sampled.max()) < 0.5:
        return False
    kspace = fft.fftshift(kspace, corner_axes(kspace, (1, 2))) / np.abs(kspace).max()
    # A taper keeps bright areas from ringing into faint ones.
    images = np.abs(to_image(resize(kspace, (32, 32)) * np.outer(*[np.hanning(32) ** 0.5] * 2)))
    whole = np.linalg.norm(images, axis=0)
    smooth = ndimage.gaussian_filter(images, 1.5, axes=(1, 2))
    shadings = smooth / (np.linalg.norm(smooth, axis=0) + 1e-30)
    unexplained = np.sum((images - shadings * whole) ** 2) / np.sum((images - smooth) ** 2)
    strengths = np.linalg.svd(smooth.reshape(len(smooth), -1), compute_uv=False)
    shaded = strengths[1] / strengths[0]
    return bool(shaded > max(_MIN_SHADING, unexplained / _MAX_UNEXPLAINED))


def _name_axes(path: Path, data: Array, options: ReadingOptions, timed: list[int]) -> list[str]:
    """Name each axis of Cartesian `data`, from the `options` or else by guessing.

    `timed` holds the lengths of the file's lists of times. An axis that alone has such a length is
    not taken for the coils; if it looks like coils all the same, the user is asked. By default the
    two longest axes are the plane. An axis of length 1 is called "unused" and its number.
    """
    if options.axes is not None:
        return array_names(data.shape, None, options.axes)
    long = [axis for axis in range(data.ndim) if data.shape[axis] > 1]
    coil = options.coil_axis
    if coil == "auto":
        plane = sorted(long, key=lambda axis: data.shape[axis])[-2:]
        small = [a for a in long if a not in plane and data.shape[a] <= _MOST_COILS]
        alone = len(small) == 1 and len(long) == 3 and data.shape[small[0]] < data.shape[plane[0]]
        are_coils = alone and options.domain != "image" and _are_coils(data, small[0])
        untimed = [
            a for a in small if data.shape[a] not in timed or data.shape.count(data.shape[a]) > 1
        ]
        if are_coils != bool(untimed):
            possible = [a for a in long if data.shape[a] <= _MOST_COILS]
            question = f"which axis of {data.shape} is the coils, if any?"
            raise AmbiguousFileError(path, question, "coil_axis", [*possible, None])
        coil = small[0] if are_coils else None
    elif coil is not None:
        coil = whole_number("coil_axis", coil, -data.ndim, data.ndim - 1) % data.ndim
    rest = sorted((axis for axis in long if axis != coil), key=lambda axis: data.shape[axis])
    if len(rest) < 2:
        raise InputError(f"without its coil axis, its shape {data.shape} holds no plane.")
    # A third axis is encoded if its energy gathers in the middle, as along the other two.
    is_3d = len(rest) > 2 and data.shape[rest[-3]] >= 8 and middle_and_ends(data, rest[-3])[0] > 0.5
    space = sorted(rest[-3:] if is_3d and options.domain != "image" else rest[-2:])
    batch = sorted(set(rest) - set(space))
    known = dict(zip(space, "zyx"[-len(space) :], strict=True))
    known |= dict(zip(batch, batch_names(len(batch)), strict=True))
    return [
        "coil" if axis == coil else known.get(axis, f"unused{axis}") for axis in range(data.ndim)
    ]


def _read_slices(
    data: Array, axes: Sequence[str], options: ReadingOptions, extra: Array | None = None
) -> tuple[Array, Array | None]:
    """Copy the chosen slices into memory, and cut `extra`, which has the same axes, alike.

    `extra` is a mask or a trajectory, or None. Both arrays are returned. Data with no axis called
    "slice" count as one slice.
    """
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
    path: Path, data: Array, axes: Sequence[str], mask: Array | None, options: ReadingOptions
) -> Scan:
    """Make a scan from the chosen slices of Cartesian `data`, whose `axes` are named.

    `mask` broadcasts against `data` with the same number of axes, or is None to infer it from the
    zeros. Images are transformed to k-space if the `options` say so. K-space that was stored
    without the usual FFT shifts is centred. `path` is only for the error that asks whether it is
    k-space.
    """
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
    shares = (middle_and_ends(image, axis) for axis in space)
    if options.centre != "middle" and all(ends > 4 * centre for centre, ends in shares):
        for axis, size in zip(space, scan.encoded_shape, strict=True):
            ramp = np.exp(2j * np.pi * (np.arange(size) - size // 2) * (size // 2) / size)
            scan.data[...] *= ramp.reshape(-1, *[1] * (-axis - 1))
    return scan


def _require_kspace(path: Path, data: Array, space: Sequence[int]) -> None:
    """Refuse samples off the grid, and ask about what looks like images.

    `data` is one image's (coils, *encoded), and `space` its encoded axes. Both cases raise an
    error.
    """
    if not data.any():
        return
    data = data / np.abs(data).max()
    # Along each axis of the plane: the strongest line's energy over the mean of the sampled lines.
    peaks = [
        (shares := line_energy(data, axis)).max() * np.count_nonzero(shares) for axis in space[-2:]
    ]
    if min(peaks) < 1.8 and max(peaks) > 10:
        raise NeedsTrajectoryError(
            "its energy peaks along one axis only, as in a radial or spiral scan. Pass "
            "trajectory=, or domain='kspace' if it is Cartesian."
        )
    if looks_like_image(data, space):
        question = "its complex array looks like images, not k-space. Which is it?"
        raise AmbiguousFileError(path, question, "domain", ["image", "kspace"])


def _with_trajectory(
    path: Path, data: Array, trajectory: Array, density: Array | None, options: ReadingOptions
) -> Scan:
    """Make a non-Cartesian scan, by matching the `trajectory`'s axes with those of `data`.

    The trajectory has samples, and may have shots and frames, in the data's order or its reverse.
    `density` is used only if it has a weight for each of its points.
    """
    trajectory, given = coordinates_last(np.squeeze(trajectory)), list(options.axes or ())
    wanted = {"sample"} if trajectory.ndim == 2 else {"shot", "sample"}
    distinct = len(set(given)) == len(given) == data.ndim
    if given and not (distinct and set(given) & set(ENCODED) == wanted):
        raise InputError(f"axes must name each axis of {data.shape} once, with {sorted(wanted)}.")
    if trajectory.ndim == 2:
        fitting = (a for a in range(data.ndim) if data.shape[a] == len(trajectory))
        before = given.index("sample") if given else next(fitting, 0)
        data, trajectory = np.expand_dims(data, before), trajectory[None]
        given = given and [*given[:before], "shot", *given[before:]]
    fits = [
        (list(places), order)
        for order in (range(trajectory.ndim - 1), range(trajectory.ndim - 2, -1, -1))
        for places in itertools.combinations(range(data.ndim), len(order))
        if [data.shape[a] for a in places] == [trajectory.shape[a] for a in order]
        and not (given and {"shot", "sample"} - {given[a] for a in places})
    ]
    if not fits:
        shape = trajectory.shape[:-1]
        raise InputError(f"its trajectory of {shape} does not match its data of {data.shape}.")
    places, order = min(fits, key=lambda fit: np.ptp(fit[0]))
    aligned_shape = [size if a in places else 1 for a, size in enumerate(data.shape)]
    if density is not None and density.size == math.prod(aligned_shape) and density.any():
        if density.squeeze().shape == trajectory.shape[-2::-1] != trajectory.shape[:-1]:
            density = density.T
        density = (
            np.abs(density).reshape(trajectory.shape[:-1]).transpose(order).reshape(aligned_shape)
        )
    else:
        density = None
    trajectory = trajectory.transpose(*order, -1).reshape(*aligned_shape, -1)
    axes = given or _off_grid_names(path, data, places, options)
    scan = off_grid_scan(path, data, axes, trajectory, density, options)
    are_known = given or len(places) > 2 or "slice" in set(scan.axes) - set(axes)
    return scan if are_known else _with_assumed_axes(scan)


def _off_grid_names(
    path: Path, data: Array, places: list[int], options: ReadingOptions
) -> list[str]:
    """Name each axis of non-Cartesian `data`, given the `places` of the axes of its trajectory.

    The longest of those is the readout, and the one nearest to it holds the shots. Any others of
    them are "frame" and "cycle". A single further long axis is taken for the coils; of several, the
    user is asked.
    """
    sample = max(reversed(places), key=lambda a: data.shape[a])
    shot = min(set(places) - {sample}, key=lambda a: (abs(a - sample), -data.shape[a]))
    names = {sample: "sample", shot: "shot"}
    names |= zip([a for a in places if a not in names], ("frame", "cycle"), strict=False)
    others = [a for a in range(data.ndim) if a not in places]
    long, coil = [a for a in others if data.shape[a] > 1], options.coil_axis
    if coil == "auto" and len(long) > 1:
        raise AmbiguousFileError(
            path, f"which axis of {data.shape} is the coils?", "coil_axis", [*long, None]
        )
    coil = next(iter(long), None) if coil == "auto" else coil
    if coil is not None:
        coil = whole_number("coil_axis", coil, -data.ndim, data.ndim - 1) % data.ndim
        if coil in places:
            raise InputError(f"axis {coil} belongs to its trajectory, so it is not the coils.")
        names[coil] = "coil"
    rest = [a for a in others if a not in names]
    spare = [name for name in batch_names(len(rest) + 1) if name not in names.values()]
    names |= zip(reversed(rest), reversed(spare), strict=False)
    return [names[a] for a in range(data.ndim)]


def off_grid_scan(
    path: Path,
    data: Array,
    axes: Sequence[str],
    trajectory: Array,
    density: Array | None,
    options: ReadingOptions,
    units: str | None = None,
) -> Scan:
    """Make a non-Cartesian scan from the chosen slices of `data`, whose `axes` are named.

    `trajectory` has the data's axes, some of length 1, and then its coordinates ([z,] y, x).
    `density` has only the data's axes. `units` is the format's unit for trajectories, if it has
    one. A stack of stars or spirals becomes slices. `path` is only for the error that asks for the
    unit.
    """
    is_3d = trajectory.shape[-1] == 3 and "slice" not in [
        n for n, s in zip(axes, data.shape, strict=True) if s > 1
    ]
    data, points = _read_slices(
        data, axes, replace(options, slices=None) if is_3d else options, trajectory
    )
    assert points is not None
    encoded = [axes.index(name) for name in ("shot", "sample")]
    points = np.moveaxis(np.array(points, float), encoded, (-3, -2))
    points, matrix = normalised(path, points, None, options, units)
    fields: dict[str, Any] = {
        "trajectory": np.moveaxis(points, (-3, -2), encoded),
        "density": density,
    }
    scan = Scan.named(data, np.ones((1,) * data.ndim, bool), axes, matrix=matrix, **fields)
    return with_slices(unstacked(scan), options) if is_3d else scan
