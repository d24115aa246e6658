"""A series's values over time at a pixel, and where its ROIs are seen."""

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
from ..motion.motion import apart_axes
from ..mri.result import Reconstruction
from ..regions.rois import Rois
from .charts import COLOURS, GREY, Chart, Curve, along
from .details import magnitude

# So many values of a lazy result are read for a pixel's trace: of one that is kept, and of a file.
_VALUES_KEPT = 2**27
_VALUES_STORED = 2**24
_FEWEST_FRAMES = 64
_MOST_ATOMS = 6


def series_of(result: Any) -> int | None:
    if isinstance(result, Denoised):
        return result.settings["series_axis"]  # type: ignore[no-any-return]
    return result.series_axis if isinstance(result, Reconstruction) else None


def displacements(result: Any, point: Shape, places: Mapping[int, Any]) -> dict[int, Any]:
    """In whole pixels along each axis of a frame, at `places` in the frame of a `point`."""
    if not getattr(result, "moves", False):
        return {}
    axes = result.motion.axes
    moved = result.motion.at(*(point[axis] for axis in (*apart_axes(axes), axes.spanned[0])))
    at = [np.clip(places.get(a, point[a]), 0, axes[a].size - 1) for a in axes.spanned[1:]]
    return dict(zip(axes.spanned[1:], np.rint(moved[:, *at]).astype(int), strict=True))


def registered_position(result: Any, point: Shape) -> Shape:
    """Where in the scene at rest a point of the array is."""
    moved, shape = displacements(result, point, {}), result.image.shape
    return tuple(int(np.clip(at - moved.get(a, 0), 0, shape[a] - 1)) for a, at in enumerate(point))


def frames_around(result: Any, frame: int) -> slice:
    """Those that a pixel's trace shows: all, unless reading them would take over a second."""
    shape, series = result.axes.shape, series_of(result)
    assert series is not None
    if not is_lazy(result.image):
        return slice(0, shape[series])
    most = _VALUES_KEPT if result.is_computed_on_demand else _VALUES_STORED
    count = max(most * shape[series] // math.prod(shape), _FEWEST_FRAMES)
    return slice(start := frame // count * count, min(start + count, shape[series]))


def trace_chart(result: Any, axes: Axes, point: Shape) -> Chart:
    """The values before and after at a `point` at rest, which is followed as it moves.

    `axes` are the result's, with any times that the user has given since.
    """
    series = series_of(result)
    assert series is not None
    frames, (times, label) = frames_around(result, point[series]), along(axes[series])
    places = np.repeat(np.array(point, float)[:, None], frames.stop - frames.start, axis=1)
    places[series], doubted = np.arange(frames.start, frames.stop), None
    title = f"Pixel {', '.join(str(point[axis]) for axis in sorted(axes.plane))}"
    if getattr(result, "moves", False):
        motion, space = result.motion, list(result.motion.axes.spanned[1:])
        index = tuple(point[axis] for axis in apart_axes(motion.axes))
        places[space] += motion.of_place(index, tuple(point[axis] for axis in space))[frames].T
        doubted, title = ~motion.reliable[*index, frames], f"{title}, followed as it moves"
    places = np.clip(places, 0, np.array(axes.shape)[:, None] - 1)
    corner = np.floor(places.min(axis=1)).astype(int)
    key = list(map(slice, corner.tolist(), (np.ceil(places.max(axis=1)).astype(int) + 1).tolist()))

    def trace(source: Source, order: Literal[0, 1]) -> Array:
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
    """The time courses that were learned around a `point` at rest."""
    series = result.settings["series_axis"]
    frames, atoms = result.series_atoms([*point[:series], *point[series + 1 :]], point[series])
    (times, label), shown = along(axes[series]), atoms[:_MOST_ATOMS]
    curves = [
        Curve(times[frames], (atom - atom.min()) / np.ptp(atom) - 1.1 * n, "", COLOURS[n])
        for n, atom in enumerate(shown)
    ]
    count = f"{len(shown)} of {len(atoms)}" if len(atoms) > len(shown) else len(atoms)
    return Chart(f"Atoms learned here: {count}", label, "", curves)


def rois_in_plane(rois: Rois, result: Any, point: Shape, *, is_registered: bool) -> Array:
    """The plane through a `point`, with each ROI's number plus 1 where it is seen."""
    plane, count = sorted(rois.axes.plane), len(rois.labels)
    centres = {axis: np.rint(rois.centres(axis)).astype(int) for axis in rois.places}
    shifts = {axis: np.zeros(count, int) for axis in rois.places}
    is_fixed = is_registered or rois.series in rois.places
    frames = [] if is_fixed or rois.series is None else [(point[rois.series], np.ones(count, int))]
    if rois.drawn_on is not None:
        frames += [(at, -1 * (rois.drawn_on == at)) for at in np.unique(rois.drawn_on)]
    for frame, signs in frames:
        own = tuple(frame if axis == rois.series else at for axis, at in enumerate(point))
        for axis, moved in displacements(result, own, centres).items():
            shifts[axis] = shifts.get(axis, 0) + signs * moved
    places = {axis: at + shifts[axis][rois.owners] for axis, at in rois.places.items()}
    seen = np.logical_and.reduce(
        [
            (at >= 0) & (at < rois.axes[axis].size) if axis in plane else at == point[axis]
            for axis, at in places.items()
        ]
    )
    numbers = np.zeros([rois.axes[axis].size for axis in plane], np.min_scalar_type(count))
    numbers[tuple(places[axis][seen] for axis in plane)] = rois.owners[seen] + 1
    return numbers
