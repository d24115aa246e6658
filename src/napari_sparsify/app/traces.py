"""A series's values over time at a pixel, and where its ROIs are seen.

A `point` has an index for each axis of the result's image.
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any, Literal

import numpy as np
from scipy import ndimage

from ..core.arrays import as_double, is_lazy, read
from ..core.axes import Axes
from ..core.types import Array, Shape, Source
from ..denoising.result import Denoised
from ..motion.motion import separately_moving_axes
from ..mri.result import Reconstruction
from ..regions.rois import Rois
from .charts import COLOURS, GREY, Chart, Curve, frame_axis
from .details import magnitude

# The most values that are read for a pixel's trace, from a result that is computed on demand.
_MAX_COMPUTED_VALUES = 2**27
# The same limit for a result that is read from a file.
_MAX_STORED_VALUES = 2**24
_FEWEST_FRAMES = 64
_MOST_ATOMS = 6


def series_of(result: Any) -> int | None:
    """Return the number of a denoised or reconstructed result's series axis, or else None."""
    if isinstance(result, Denoised):
        return result.settings["series_axis"]  # type: ignore[no-any-return]
    return result.series_axis if isinstance(result, Reconstruction) else None


def displacements(result: Any, point: Shape, places: Mapping[int, Any]) -> dict[int, Any]:
    """Return the motion in the frame of a `point`, in whole pixels, by the number of the axis.

    `places` has the indices at which to look it up, as a number or an array for each axis. An axis
    that it lacks gets the point's index. Adding the displacement to a registered position gives the
    position in the frame. The dict is empty if the result does not move.
    """
    if not getattr(result, "moves", False):
        return {}
    axes = result.motion.axes
    moved = result.motion.at(
        *(point[axis] for axis in (*separately_moving_axes(axes), axes.spanned[0]))
    )
    at = [np.clip(places.get(a, point[a]), 0, axes[a].size - 1) for a in axes.spanned[1:]]
    return dict(zip(axes.spanned[1:], np.rint(moved[:, *at]).astype(int), strict=True))


def registered_position(result: Any, point: Shape) -> Shape:
    """Return where a `point` of a recorded frame lies in the registered movie."""
    moved = displacements(result, point, {})
    shape = result.image.shape
    return tuple(int(np.clip(at - moved.get(a, 0), 0, shape[a] - 1)) for a, at in enumerate(point))


def frames_around(result: Any, frame: int) -> slice:
    """Return the frames that a pixel's trace shows while `frame` is in view.

    These are all frames, unless the result is lazy and too large to read quickly. The series is
    then cut into equal stretches, and the one that holds `frame` is returned.
    """
    shape, series = result.axes.shape, series_of(result)
    assert series is not None
    if not is_lazy(result.image):
        return slice(0, shape[series])
    most = _MAX_COMPUTED_VALUES if result.is_computed_on_demand else _MAX_STORED_VALUES
    count = max(most * shape[series] // math.prod(shape), _FEWEST_FRAMES)
    return slice(start := frame // count * count, min(start + count, shape[series]))


def trace_chart(result: Any, axes: Axes, point: Shape) -> Chart:
    """Return a chart of the input and the result over time, at a `point` of the registered movie.

    The point is followed as it moves. `axes` are the result's, with any times that the user has
    given since.
    """
    series = series_of(result)
    assert series is not None
    frames = frames_around(result, point[series])
    times, label = frame_axis(axes[series])
    # The position that is read in each frame, as (axes, frames).
    places = np.repeat(np.array(point, float)[:, None], frames.stop - frames.start, axis=1)
    places[series] = np.arange(frames.start, frames.stop)
    doubted = None
    title = f"Pixel {', '.join(str(point[axis]) for axis in sorted(axes.plane))}"
    if getattr(result, "moves", False):
        motion, space = result.motion, list(result.motion.axes.spanned[1:])
        index = tuple(point[axis] for axis in separately_moving_axes(motion.axes))
        places[space] += motion.of_place(index, tuple(point[axis] for axis in space))[frames].T
        doubted = ~motion.reliable[*index, frames]
        title = f"{title}, followed as it moves"
    places = np.clip(places, 0, np.array(axes.shape)[:, None] - 1)
    corner = np.floor(places.min(axis=1)).astype(int)
    key = list(map(slice, corner.tolist(), (np.ceil(places.max(axis=1)).astype(int) + 1).tolist()))

    def trace(source: Source, order: Literal[0, 1]) -> Array:
        """Return the values (frames,) of `source` at `places`, with colours averaged.

        `order` is 0 for the nearest pixel, and 1 for linear interpolation.
        """
        values = as_double(
            magnitude(read(source, (*key[:-1], slice(0, 3) if axes.colour else key[-1])))
        )
        values = values.mean(axis=-1, keepdims=True) if axes.colour else values
        return np.asarray(ndimage.map_coordinates(values, places - corner[:, None], order=order))

    is_denoised = isinstance(result, Denoised)
    names = ("raw", "denoised") if is_denoised else ("zero filled", "reconstruction")
    # Interpolating the raw values would hide some of their noise.
    before = trace(result.source if is_denoised else result.zero_filled, 0)
    after = trace(result.image, 0 if doubted is None else 1)
    curves = [
        Curve(times[frames], before, names[0], GREY, True),
        Curve(times[frames], after, names[1]),
    ]
    return Chart(title, label, "Intensity", curves, doubted=doubted)


def atoms_chart(result: Denoised, axes: Axes, point: Shape) -> Chart:
    """Return a chart of the time courses learned around a `point` of the registered movie.

    They cover the frames that were filtered together with the point's. The strongest few are
    stacked from the top, each scaled to a height of 1.
    """
    series = result.settings["series_axis"]
    frames, atoms = result.series_atoms([*point[:series], *point[series + 1 :]], point[series])
    times, label = frame_axis(axes[series])
    shown = atoms[:_MOST_ATOMS]
    curves = [
        Curve(times[frames], (atom - atom.min()) / np.ptp(atom) - 1.1 * n, "", COLOURS[n])
        for n, atom in enumerate(shown)
    ]
    count = f"{len(shown)} of {len(atoms)}" if len(atoms) > len(shown) else len(atoms)
    return Chart(f"Atoms learned here: {count}", label, "", curves)


def rois_in_plane(rois: Rois, result: Any, point: Shape, *, is_registered: bool) -> Array:
    """Return a label image (rows, columns) of the ROIs in the plane through a `point`.

    A pixel holds its ROI's index plus 1, or 0 if it has none. The ROIs are moved by whole pixels to
    where they lie in the point's frame, or in the registered movie if `is_registered`.
    """
    plane, count = sorted(rois.axes.plane), len(rois.labels)
    centres = {axis: np.rint(rois.centres(axis)).astype(int) for axis in rois.places}
    shifts = {axis: np.zeros(count, int) for axis in rois.places}
    is_fixed = is_registered or rois.series in rois.places
    # Each entry is a frame, and the sign with which its motion counts for each ROI: the frame in
    # view adds its motion, and the frame that an ROI was drawn on takes its motion off.
    frames = [] if is_fixed or rois.series is None else [(point[rois.series], np.ones(count, int))]
    if rois.drawn_on is not None:
        frames += [(at, -1 * (rois.drawn_on == at)) for at in np.unique(rois.drawn_on)]
    for frame, signs in frames:
        in_frame = tuple(frame if axis == rois.series else at for axis, at in enumerate(point))
        for axis, moved in displacements(result, in_frame, centres).items():
            shifts[axis] = shifts.get(axis, 0) + signs * moved
    places = {axis: at + shifts[axis][rois.roi_indices] for axis, at in rois.places.items()}
    seen = np.logical_and.reduce(
        [
            (at >= 0) & (at < rois.axes[axis].size) if axis in plane else at == point[axis]
            for axis, at in places.items()
        ]
    )
    numbers = np.zeros([rois.axes[axis].size for axis in plane], np.min_scalar_type(count))
    numbers[tuple(places[axis][seen] for axis in plane)] = rois.roi_indices[seen] + 1
    return numbers
