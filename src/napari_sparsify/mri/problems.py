"""Cutting a scan into the parts that are reconstructed independently."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from ..core.arrays import load
from ..core.errors import InputError
from ..core.memory import require_memory
from ..core.types import Array, Shape, Source
from .fourier import to_image, to_kspace
from .sampling import is_full
from .scan import Scan

# A volume with more values than this is cut into slabs along its readout, where the mask allows.
_SLAB_VALUES = 2**23
_THINNEST_SLAB = 8
# Patches wrap round a slab's ends, so it is solved with this many extra planes at each end.
_SLAB_MARGIN = 2
_PLANES_ONLY = "This method needs 2D scans, or whole readouts on a grid. Leave method out."


@dataclass(frozen=True)
class Problem:
    """One slice, volume or slab with all the frames that share its coil sensitivity maps.

    Its *frames* are the images along all the shared batch axes, such as echoes, in C order.

    Attributes
    ----------
    index
        Its index into the scan's batch axes, with ``slice(None)`` along those of its frames.
    kspace, mask
        The samples (frames, coils, *encoded), and which were acquired (frames, *encoded).
    shape
        The shape of one frame's image.
    points
        For a non-Cartesian scan, each frame's trajectory and density weights from `Scan.points`.
    calibration
        K-space (coils, *shape) of a separate reference scan, if there is one.
    maps
        The user's coil sensitivity maps (frames, sets, coils, *shape), if any.
    taken, placed, kept
        Only for a slab: the range of the volume's x that it covers with its margins, the range
        without them, and that second range counted from the slab's first plane.
    """

    index: tuple[int | slice, ...]
    kspace: Source
    mask: Array
    shape: Shape
    points: list[tuple[Array, Array | None]] | None = None
    calibration: Array | None = None
    maps: Array | None = None
    kept: slice | None = None
    placed: slice | None = None
    taken: slice | None = None

    @property
    def working_bytes(self) -> int:
        """The approximate memory in bytes that solving it takes."""
        return working_bytes(self.shape, *self.kspace.shape[:2])

    def part_of(self, whole: Array) -> Array:
        """Cut its part (..., frames, *shape), with any margins, out of (..., *batch, *grid)."""
        leading = whole.shape[: whole.ndim - len(self.index) - self._grid_axes]
        part = whole[(slice(None),) * len(leading) + self.index][..., self.taken or slice(None)]
        return part.reshape(*leading, -1, *self.shape)

    def put(self, whole: Array, part: Array) -> None:
        """Write its `part`, without margins, into `whole`. The shapes are as for `part_of`."""
        leading = whole.ndim - len(self.index) - self._grid_axes
        target = whole[(slice(None),) * leading + self.index]
        kept = part.reshape(*target.shape[:-1], -1)[..., self.kept or slice(None)]
        target[..., self.placed or slice(None)] = kept

    @property
    def _grid_axes(self) -> int:
        """The number of encoded axes in the whole scan. A single plane of a volume counts 3."""
        return len(self.shape) if self.placed is None else 3


def working_bytes(shape: Shape, frames: int, coils: int) -> int:
    """Estimate the memory in bytes for solving `frames` images of this `shape` jointly."""
    return math.prod(shape) * (frames * (150 + 16 * coils) + 60 * coils)


def problems_of(
    scan: Scan, shared: tuple[str, ...], maps: Array | None, *, planes_only: bool
) -> Iterator[Problem]:
    """Yield the `scan`'s problems: one for each slice or volume, or for each slab of a large one.

    `shared` names the batch axes whose frames go into one problem. `maps` are the user's (*batch,
    sets, coils, *grid), or None. With `planes_only`, volumes are cut into single planes.
    """
    if scan.trajectory is None and min(scan.mask_shape) < 6:
        raise InputError(
            f"A plane of {scan.mask_shape} is too small to reconstruct: 6 a side is the least."
        )
    pairs = list(zip(scan.batch_axes, scan.batch_shape, strict=True))
    masks = np.broadcast_to(scan.mask, scan.data.shape)
    for place in np.ndindex(*(1 if name in shared else size for name, size in pairs)):
        index = tuple(
            slice(None) if n in shared else at for (n, _), at in zip(pairs, place, strict=True)
        )
        shape = (-1, scan.coils, *scan.encoded_shape)
        mask = masks[(*index, 0) if "coil" in scan.axes else index].reshape(-1, *shape[2:])
        problem = Problem(index, scan.data[index].reshape(shape), mask, scan.grid)
        if maps is not None:
            frame_maps = maps[index]
            problem = replace(problem, maps=frame_maps.reshape(-1, *maps.shape[len(index) :]))
        if scan.trajectory is not None:
            if planes_only and len(scan.grid) == 3:
                raise InputError(_PLANES_ONLY)
            frames = np.moveaxis(np.indices(scan.batch_shape), 0, -1)[index].reshape(len(mask), -1)
            yield replace(problem, points=[scan.points(tuple(frame)) for frame in frames])
            continue
        if scan.calibration is not None:
            problem = replace(problem, calibration=scan.part(scan.calibration, place))
        yield from _slabs(problem, planes_only)


def _slabs(whole: Problem, planes_only: bool) -> list[Problem]:
    """Cut a large volume into slabs along its readout, x, or into planes if `planes_only`.

    That needs all readouts to have the same samples along x. Otherwise the problem stays whole. But
    a volume that has to be cut into planes then raises `InputError`. Cutting loads the whole
    volume, and zero-fills what all the readouts lack along x.
    """
    mask, length = whole.mask, whole.shape[-1]
    count = min(math.ceil(math.prod(whole.kspace.shape) / _SLAB_VALUES), length // _THINNEST_SLAB)
    if len(whole.shape) == 2 or (count <= 1 and not planes_only):
        return [whole]
    planes = mask.any(axis=-1, keepdims=True)
    if not np.array_equal(mask, planes & mask.any(axis=(0, 1, 2))):
        if planes_only:
            raise InputError(_PLANES_ONLY)
        return [whole]
    count, margin = (length, 0) if planes_only else (count, _SLAB_MARGIN)
    require_memory(3 * whole.kspace.nbytes, "Compress the coils first.")
    hybrid = to_image(np.where(mask[:, None], load(whole.kspace), 0), (-1,))
    reference = None if whole.calibration is None else to_image(whole.calibration, (-1,))
    edges, slabs = np.linspace(0, length, count + 1).astype(int).tolist(), []
    for start, stop in itertools.pairwise(edges):
        taken = slice(max(start - margin, 0), min(stop + margin, length))
        shape = (*whole.shape[:2], taken.stop - taken.start)
        slab = Problem(
            whole.index,
            to_kspace(hybrid[..., taken], (-1,)),
            np.broadcast_to(planes, (len(mask), *shape)),
            shape,
            calibration=None if reference is None else to_kspace(reference[..., taken], (-1,)),
            maps=None if whole.maps is None else whole.maps[..., taken],
            kept=slice(start - taken.start, stop - taken.start),
            placed=slice(start, stop),
            taken=taken,
        )
        slabs.append(_as_plane(slab) if planes_only else slab)
    return slabs


def _as_plane(slab: Problem) -> Problem:
    """Turn a slab that is one plane thick into a 2D problem."""
    arrays = {name: getattr(slab, name) for name in ("kspace", "mask", "calibration", "maps")}
    planes = {name: array[..., 0] for name, array in arrays.items() if array is not None}
    return replace(slab, shape=slab.shape[:2], **planes)


def needs_solving(problem: Problem) -> list[bool]:
    """Return for each frame whether it needs a solver: it is undersampled or non-Cartesian."""
    return [problem.points is not None or not is_full(mask) for mask in problem.mask]
