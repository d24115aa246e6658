"""The shots of a non-Cartesian scan: regrouping them, their shape, and their field of view."""

import math
from dataclasses import replace

import numpy as np

from ..core.algebra import energy
from ..core.arrays import load
from ..core.axes import Axis
from ..core.checks import whole_number
from ..core.errors import InputError
from ..core.types import Array
from .fourier import to_image
from .geometry import geometry_of, spaced
from .scan import Scan

# Shots are curved if their paths are over this many times as long as from end to end.
_MIN_PATH_RATIO = 2
# Spokes with fewer samples than this are not checked for signal outside the image.
_FEWEST_SAMPLES = 16
# The grid is widened if more than this share of the projections' energy lies outside the image.
_MAX_ENERGY_OUTSIDE = 1e-3


def _with_new_axis(scan: Scan, name: str, shots: Array, used: Array) -> Scan:
    """Regroup the shots along a new, last batch axis of this `name`.

    `shots` (the axis's length, shots in each) holds their indices. Those where `used`, of the same
    shape, is False only pad a row, and are masked out. The density weights are dropped, and the
    other batch axes are no longer `assumed`.
    """
    assert scan.trajectory is not None
    shape = (*scan.batch_shape, *scan.encoded_shape)

    def regrouped(array: Array) -> Array:
        """Take (*batch, ..., shots, samples) to (*batch, new axis, ..., shots, samples)."""
        return np.moveaxis(array[..., shots, :], -3, len(scan.batch_shape))

    mask = np.broadcast_to(scan.mask, scan.data.shape)
    mask = mask[..., :1, :, :] if "coil" in scan.axes else mask
    used = used[:, None, :, None] if "coil" in scan.axes else used[:, :, None]
    coordinates = np.moveaxis(np.broadcast_to(scan.trajectory, (*shape, len(scan.grid))), -1, 0)
    batch = [*(replace(axis, assumed=False) for axis in scan.batch), Axis.named(name, len(shots))]
    spacings = scan.spacing, scan.slice_spacing
    return replace(
        scan,
        data=regrouped(scan.data) * used,
        mask=regrouped(mask) & used,
        geometry=spaced(geometry_of(batch, scan.geometry.spanned_shape), *spacings),
        trajectory=np.stack(list(map(regrouped, coordinates)), axis=-1),
        density=None,
    )


def binned(scan: Scan, spokes_per_frame: int) -> Scan:
    """Return the `scan` with consecutive spokes binned along a new "frame" axis.

    Spokes that are left over join the last frame. The frames get times if `shot_time` is known.
    """
    if scan.trajectory is None or "frame" in scan.axes:
        raise InputError("spokes_per_frame is for radial or spiral scans that have no frames yet.")
    total = scan.encoded_shape[0]
    count = whole_number("spokes_per_frame", spokes_per_frame, 1, total // 2)
    shots = count * np.arange(total // count)[:, None] + np.arange(count + total % count)
    used = np.broadcast_to(np.arange(shots.shape[1]) < count, shots.shape).copy()
    used[-1] = True
    frames = _with_new_axis(scan, "frame", shots, used)
    if scan.shot_time is None or "VolumeTiming" in scan.acquisition:
        return frames
    return frames.with_times("frame", "VolumeTiming", shots[:, 0] * scan.shot_time)


def unstacked(scan: Scan) -> Scan:
    """Turn a stack of stars or spirals into 2D slices, by a Fourier transform along z.

    That needs all partitions to be there, with the same shots. Any other scan is returned as it is.
    """
    if (
        scan.trajectory is None
        or len(scan.grid) == 2
        or "slice" in scan.axes
        or not scan.mask.all()
    ):
        return scan
    depth, heights = scan.grid[0], scan.trajectory[..., 0] * scan.grid[0]
    partition = np.rint(heights.reshape(-1, *scan.encoded_shape)[0, :, 0]).astype(int)
    levels, counts = np.unique(partition, return_counts=True)
    is_planar = np.allclose(heights, partition[:, None], atol=1e-3)
    if not (
        is_planar and np.array_equal(levels, np.arange(depth) - depth // 2) and np.ptp(counts) == 0
    ):
        return scan
    shots = np.argsort(partition, kind="stable").reshape(depth, -1)
    stack = _with_new_axis(scan, "slice", shots, np.ones(shots.shape, bool))
    assert stack.trajectory is not None
    points = stack.trajectory[..., 1:]
    if not np.allclose(points, points[..., :1, :, :, :], atol=1e-5):
        return scan
    slices = replace(
        stack,
        data=to_image(stack.data, (len(scan.batch_shape),)),
        trajectory=points[..., :1, :, :, :],
        geometry=geometry_of(stack.batch, scan.grid[1:]),
        matrix=scan.grid[1:],
    )
    return slices.with_spacing(scan.spacing[1:], scan.spacing[0]) if scan.spacing else slices


def _first_shots(scan: Scan) -> Array:
    """Return the trajectory (shots, samples, axes) of the first frame's complete shots."""
    assert scan.trajectory is not None
    shape = (*scan.batch_shape, *scan.encoded_shape, len(scan.grid))
    first = (0,) * len(scan.batch)
    is_whole = scan.part(scan.mask, first)[0].all(axis=1)
    return np.asarray(np.broadcast_to(scan.trajectory, shape)[first][is_whole])


def is_curved(scan: Scan) -> bool:
    """True if the `scan`'s shots wind through k-space, as spirals do."""
    if scan.trajectory is None:
        return False
    shots = _first_shots(scan)
    paths = np.linalg.norm(np.diff(shots, axis=1), axis=2).sum()
    return bool(paths > _MIN_PATH_RATIO * np.linalg.norm(shots[:, -1] - shots[:, 0], axis=1).sum())


def widened(scan: Scan) -> Scan:
    """Enlarge a radial scan's grid to its spokes' field of view, if the body exceeds the image.

    Oversampled spokes see more than the image, and a narrower grid could not explain their samples.
    The image is later cropped from the wider grid. Any other scan is returned as it is. The
    orthonormal transform of a larger grid makes the image brighter, so a `reference` is scaled
    alike, and a note says so.
    """
    if scan.trajectory is None or is_curved(scan) or scan.encoded_shape[1] < _FEWEST_SAMPLES:
        return scan
    shots, first = _first_shots(scan), (0,) * len(scan.batch)
    steps = np.diff(shots, axis=1)
    lengths = np.linalg.norm(steps, axis=2)
    # Only evenly spaced samples through the centre have a projection as their transform.
    is_through = np.vecdot(shots[:, 0], shots[:, -1]) < 0
    if not (len(shots) and is_through.all() and np.ptp(lengths) < 0.1 * lengths.mean()):
        return scan
    field, count = 1 / lengths.mean(), shots.shape[1]
    middle = (*first[:-1], *(size // 2 for size in scan.batch_shape[-1:] if "slice" in scan.axes))
    index = middle if len(middle) == len(first) else first
    samples = load(scan.part(scan.data, index))[:, scan.part(scan.mask, first)[0].all(axis=1)]
    samples = np.nan_to_num(samples / (np.abs(samples).max() or 1)) * np.hanning(count)
    projections = energy(to_image(samples, (-1,))).sum(axis=0)
    places = np.abs(np.arange(count) - count // 2) * field / count
    # In pixels, how far the image reaches along each spoke.
    reach = np.abs(steps[:, 0] / lengths[:, :1]) @ scan.grid / 2
    signal = np.maximum(projections - 2 * np.quantile(projections, 0.05), 0)
    if signal[places > reach[:, None] + 1].sum() <= _MAX_ENERGY_OUTSIDE * signal.sum():
        return scan
    matrix = tuple(max(2 * round(field / 2), size) for size in scan.grid)
    note = (
        f"The body is larger than the image, which was cropped from a grid of "
        f"{'×'.join(map(str, matrix))} and has that grid's scale."
    )
    gain = math.sqrt(math.prod(matrix) / math.prod(scan.grid))
    reference = None if scan.reference is None else scan.reference * gain
    return replace(scan, matrix=matrix, reference=reference, notes=(*scan.notes, note))
