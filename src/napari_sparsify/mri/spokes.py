"""Regrouping a scan's spokes or other shots: into frames, or into the slices of a stack."""

from dataclasses import replace

import numpy as np

from ..core.checks import whole_number
from ..core.errors import InputError
from ..core.types import Array
from .fourier import to_image
from .scan import Scan


def _with_new_axis(scan: Scan, name: str, shots: Array, used: Array) -> Scan:
    """A last batch axis, for which `shots` (its length, shots) picks; only `used` ones count."""
    assert scan.trajectory is not None
    shape = (*scan.batch_shape, *scan.encoded_shape)

    def regrouped(array: Array) -> Array:
        return np.moveaxis(array[..., shots, :], -3, len(scan.batch_shape))

    mask = np.broadcast_to(scan.mask, scan.data.shape)
    mask = mask[..., :1, :, :] if "coil" in scan.axes else mask
    used = used.reshape(len(shots), *[1] * ("coil" in scan.axes), -1, 1)
    coordinates = np.moveaxis(np.broadcast_to(scan.trajectory, (*shape, len(scan.grid))), -1, 0)
    return replace(
        scan,
        data=regrouped(scan.data) * used,
        mask=regrouped(mask) & used,
        axes=(*scan.batch_axes, name, *scan.axes[len(scan.batch_axes) :]),
        trajectory=np.stack(list(map(regrouped, coordinates)), axis=-1),
        density=None,
    )


def binned(scan: Scan, spokes_per_frame: int) -> Scan:
    """Consecutive spokes as frames. Those left over join the last frame."""
    if scan.trajectory is None or "frame" in scan.axes:
        raise InputError("spokes_per_frame is for radial or spiral scans that have no frames yet.")
    total = scan.encoded_shape[0]
    count = whole_number("spokes_per_frame", spokes_per_frame, 1, total // 2)
    shots = count * np.arange(total // count)[:, None] + np.arange(count + total % count)
    used = np.broadcast_to(np.arange(shots.shape[1]) < count, shots.shape).copy()
    used[-1] = True
    frames = replace(_with_new_axis(scan, "frame", shots, used), guessed=False)
    if scan.shot_time is None or "VolumeTiming" in scan.acquisition:
        return frames
    return frames.with_times("frame", "VolumeTiming", shots[:, 0] * scan.shot_time)


def unstacked(scan: Scan) -> Scan:
    """A stack of stars or spirals as slices, if all its partitions have the same shots."""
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
    flat = np.allclose(heights, partition[:, None], atol=1e-3)
    if not (flat and np.array_equal(levels, np.arange(depth) - depth // 2) and np.ptp(counts) == 0):
        return scan
    shots = np.argsort(partition, kind="stable").reshape(depth, -1)
    stack = _with_new_axis(scan, "slice", shots, np.ones(shots.shape, bool))
    assert stack.trajectory is not None
    points = stack.trajectory[..., 1:]
    if not np.allclose(points, points[..., :1, :, :, :], atol=1e-5):
        return scan
    return replace(
        stack,
        data=to_image(stack.data, (len(scan.batch_shape),)),
        trajectory=points[..., :1, :, :, :],
        matrix=scan.grid[1:],
        spacing=scan.spacing and scan.spacing[1:],
        slice_spacing=scan.spacing[0] if scan.spacing else None,
    )
