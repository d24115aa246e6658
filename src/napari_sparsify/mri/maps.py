"""A problem's coil sensitivity maps: the user's, or estimated from its best calibration data."""

import math
from collections.abc import Sequence
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from ..core.algebra import single
from ..core.arrays import as_source
from ..core.errors import InputError
from ..core.files import reading
from ..core.slices import sample_items
from ..core.types import Array
from ..io.cfl import with_cfl_ending
from .adaptive import solve_uncalibrated
from .calibration import LEAST_SIDE, Calibration, is_regular
from .coils import espirit_maps
from .encoding import GridSampler, Sampler, TrajectorySampler
from .formats.bart import read_maps
from .fourier import to_kspace
from .naming import broadcasts
from .problems import Problem
from .scan import Scan

_CALIBRATING_FRAMES = 6
# A calibration region of this side in single frames beats a larger one averaged over motion.
_AMPLE_SIDE = 12


def estimated_maps(
    problem: Problem,
    samplers: Sequence[Sampler],
    measured: Sequence[Array],
    compress: Array,
    direction: Array,
    one_contrast: bool,
) -> Array:
    """Estimate the maps (sets, virtual coils, *shape) that all frames of a `problem` share.

    Each frame has a sampler and `measured` samples (coils, samples), which `compress` takes to the
    virtual coils. `direction` (virtual coils,) is the phase reference of `espirit_maps`. With
    `one_contrast`, the frames may pool their samples. That is for frames that are not echoes or
    inversions. Frames with no signal are left out.
    """
    frames = [frame for frame, samples in enumerate(measured) if samples.any()]
    samplers, measured = [samplers[n] for n in frames], [measured[n] for n in frames]
    if problem.points is None:
        calibration = _cartesian_calibration(problem, samplers, measured, compress, one_contrast)
    else:
        sampler, samples = samplers[0], measured[0]
        if one_contrast and len(frames) > 1:
            # Frames with four samples a pixel between them have enough spokes for the centre.
            count = max(4 * math.prod(problem.shape) // len(sampler.radius), 1)
            picked = sample_items(range(len(frames)), count)
            points = np.concatenate([problem.points[frames[n]][0] for n in picked])
            sampler = TrajectorySampler(points, problem.shape)
            samples = np.concatenate([measured[n] for n in picked], axis=1)
        calibration = _filled_in(sampler, compress @ samples)
    return espirit_maps(calibration, problem.shape, direction)


def _cartesian_calibration(
    problem: Problem,
    samplers: Sequence[Any],
    measured: Sequence[Array],
    compress: Array,
    one_contrast: bool,
) -> Calibration:
    """Choose the best calibration data of a Cartesian problem, in the virtual coils.

    The arguments are those of `estimated_maps`. The frames' own calibration region, of at least
    `LEAST_SIDE`, is used if it is ample or if there are no frames to pool. Next come a separate
    reference scan, the mean of the frames, and their own region after all. Last, k-space is filled
    in by reconstructing each coil alone. Regular sampling cannot be, and raises `InputError`.
    """

    def gridded(frame: int) -> Array:
        """Return a frame's zero-filled k-space (virtual coils, *shape)."""
        kspace = np.zeros((len(compress), *problem.shape), np.complex64)
        kspace[:, samplers[frame].mask] = compress @ measured[frame]
        return kspace

    picked = sample_items(range(len(measured)), _CALIBRATING_FRAMES)
    common: Array = np.stack([samplers[frame].mask for frame in picked]).min(axis=0)
    in_frames = Calibration.within(np.stack(list(map(gridded, picked))), common)
    in_frames = in_frames or Calibration.within(gridded(0)[None], samplers[0].mask)
    if in_frames is not None and (
        in_frames.side >= _AMPLE_SIDE or not one_contrast or len(measured) == 1
    ):
        return in_frames
    if (reference := problem.calibration) is not None and reference.any():
        kspace = np.tensordot(compress, single(reference / np.abs(reference).max()), 1)
        if separate := Calibration.within(kspace[None], np.abs(reference).sum(axis=0) > 0):
            return separate
    # Echoes differ in phase, so their mean is no image of anything.
    frames = range(len(measured) if one_contrast else 1)
    counts = np.sum([samplers[frame].mask for frame in frames], axis=0)
    mean = sum(map(gridded, frames)) / np.maximum(counts, 1).astype(np.float32)
    if averaged := Calibration.within(mean[None], counts > 0) or in_frames:
        return averaged
    if is_regular(counts > 0):
        raise InputError(
            f"The undersampling is regular and the centre has under {LEAST_SIDE} fully "
            "sampled lines, so coil maps cannot be found. Pass maps=, or acquire calibration lines."
        )
    return _filled_in(GridSampler(counts > 0), mean[:, counts > 0])


def _filled_in(sampler: Sampler, samples: Array) -> Calibration:
    """Make calibration data by reconstructing each coil alone, which fills in k-space's centre.

    `samples` are (coils, samples). The result's scale is arbitrary.
    """
    images = solve_uncalibrated(sampler, samples)
    kspace = to_kspace(images, range(1, images.ndim))
    calibration = Calibration.within(kspace[None], np.ones(sampler.shape, bool))
    assert calibration is not None
    return calibration


def given_maps(maps: Any, scan: Scan, names: Sequence[str]) -> Array:
    """Check the user's `maps`, an array or a path, and return them as (*batch, sets, coils, *grid).

    `names` are the axes of the k-space as the user has it. The maps may have that k-space's shape
    and order, or be (..., [sets,] coils, *grid), or have their coils last if the k-space has. A
    leading axis that fits the batch is taken for that, and not for the sets.
    """
    if scan.coils == 1:
        raise InputError("maps need k-space with several coils. Pass coil_axis.")
    if isinstance(maps, str | PathLike):
        with reading(path := with_cfl_ending(Path(maps).expanduser()), "coil maps"):
            maps = np.load(path) if path.suffix.lower() == ".npy" else read_maps(path, scan)
    values = np.asarray(as_source(maps, "maps"))
    set_shape, batch = (scan.coils, *scan.grid), scan.batch_shape
    if not np.isfinite(values).all() or not values.any():
        raise InputError("maps must be finite, and not all zero.")
    given_shape, sizes = values.shape, dict(zip(scan.axes, scan.data.shape, strict=True))
    if given_shape == tuple(sizes.get(name, 1) for name in names):
        present = [name for name in names if name in sizes]
        values = values.reshape([sizes[name] for name in present])
        values = values.transpose([present.index(name) for name in scan.axes])
    elif given_shape == (*scan.grid, scan.coils) and names[-1] == "coil":
        values = np.moveaxis(values, -1, 0)
    leading = values.shape[: -len(set_shape)]
    if len(leading) <= len(batch) and broadcasts(leading, batch):
        leading = (*leading, 1)
    fits = broadcasts(leading[:-1], batch) and leading[-1] <= 2
    if values.shape[-len(set_shape) :] != set_shape or not fits:
        raise InputError(
            f"maps of shape {given_shape} do not fit: they need (coils, ...) = {set_shape}, in "
            "one or two sets."
        )
    return np.broadcast_to(values.reshape(*leading, *set_shape), (*batch, leading[-1], *set_shape))
