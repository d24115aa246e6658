"""Which of a scan's axes are series: those along which one anatomy repeats."""

from collections.abc import Sequence
from typing import TypeAlias

import numpy as np

from ..core.axes import MAX_CHANNELS_GUESSED, Axis
from ..core.checks import whole_number
from ..core.errors import InputError
from ..core.similarity import shared_detail
from ..core.slices import sample_pairs
from .calibration import LEAST_SIDE, is_regular
from .fourier import resize
from .naming import is_series
from .scan import Scan

SeriesAxes: TypeAlias = int | str | Sequence[int | str] | None

# This many pairs of images, half an axis apart, are compared.
_PAIRS = 4
# Frames that far apart have this share of their detail in common, and slices do not.
_MIN_LIKENESS = 0.5


def repeating_axes(scan: Scan) -> tuple[str, ...]:
    """Return the names of the batch axes that are series.

    An axis with a known name is judged by its role, and an `assumed` one by its masks and images.
    Images are only compared along an axis longer than `MAX_CHANNELS_GUESSED`, and that reads a
    few of them.
    """

    def repeats(axis: Axis) -> bool:
        if not axis.assumed:
            return is_series(axis)
        is_long = axis.size > MAX_CHANNELS_GUESSED
        return _is_interleaved(scan, axis.name) or (is_long and _is_one_anatomy(scan, axis.name))

    return tuple(axis.name for axis in scan.batch if repeats(axis))


def _is_interleaved(scan: Scan, name: str) -> bool:
    """True if this axis's first mask is regular, has no calibration lines and is not its second.

    Such patterns are only used for frames, never for slices.
    """
    if scan.trajectory is not None:
        return False
    indices = [(0,) * len(scan.batch_axes), tuple(int(axis == name) for axis in scan.batch_axes)]
    first, second = (scan.part(scan.mask, index)[0] for index in indices)
    calibrated = resize(first, np.minimum(LEAST_SIDE, first.shape).tolist()).all()
    return not calibrated and not np.array_equal(first, second) and is_regular(first)


def _is_one_anatomy(scan: Scan, name: str) -> bool:
    """True if zero-filled images that are far apart along this axis show the same detail."""
    place, pairs = scan.batch_axes.index(name), []
    for pair in sample_pairs(scan.batch_shape, place, scan.batch_shape[place] // 2, _PAIRS):
        images = map(scan.zero_filled_at, pair)
        pairs.append([image[len(image) // 2] if image.ndim == 3 else image for image in images])
    return shared_detail(pairs)[0] > _MIN_LIKENESS


def chosen_axes(scan: Scan, names: Sequence[str], series_axis: SeriesAxes) -> tuple[str, ...]:
    """Return the names of the batch axes that the user's `series_axis` picks, in the scan's order.

    `names` are the axes of the k-space as the user has it. They may include axes of length 1 that
    the scan has dropped.
    """
    chosen = []
    for axis in () if series_axis is None else np.ravel(np.array(series_axis, object)):
        if not isinstance(axis, str):
            axis = names[whole_number("series_axis", axis, -len(names), len(names) - 1)]
        if axis not in scan.batch_axes and (axis in scan.axes or axis not in names):
            raise InputError(
                f"series_axis={series_axis!r} must pick among the axes of frames or slices; "
                f"the axes are {tuple(names)}."
            )
        chosen.append(axis)
    return tuple(name for name in scan.batch_axes if name in chosen)
