"""A series's motion, as a value to look at, save and apply."""

from __future__ import annotations

import math
import uuid
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from ..core.arrays import as_dask, as_source, is_lazy, output_dtype
from ..core.axes import Axes
from ..core.errors import InputError
from ..core.executor import offloaded, spread
from ..core.figures import Drawable, panels
from ..core.libraries import da
from ..core.output import replacing
from ..core.patches import boxes
from ..core.runtime import running
from ..core.types import Array, PathLike, Region, Shape, Source
from ..noise.blanks import fill
from ..noise.hot_pixels import hot_pixels
from ..priors.lapped import along
from .warping import Canvas, tents

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_FRAMES_AT_ONCE = 8
# What a value takes while it is registered.
REGISTERING_BYTES = 20


def apart_axes(axes: Axes) -> Shape:
    """Those whose slices each move in their own way. Channels move together."""
    return tuple(axis for axis in axes.batch_axes if axis != axes.channel_axis)


@dataclass(frozen=True, eq=False, repr=False)
class Motion(Drawable):
    """How far the scene lies from its place at rest, in pixels. ``np.asarray`` gives `fields`.

    Attributes
    ----------
    fields
        (frames, axes, *nodes): what rests at a node is seen that much further along each axis.
        The nodes are spread evenly from a frame's first pixel to its last. If the image has
        separate slices, such as stage positions, their axes come first.
    axes
        The image's. Its `spanned` ones are the series, and then those of a frame.
    """

    fields: Array
    axes: Axes

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.array(self.fields, dtype, copy=copy)

    @property
    def shape(self) -> Shape:
        return tuple(self.fields.shape)

    @property
    def found(self) -> bool:
        """Whether anything moves."""
        return bool(self.fields.any())

    @property
    def names(self) -> tuple[str, ...]:
        """Of the axes along which the displacements are."""
        own = self.axes.spanned[1:]
        letters = [self.axes[axis].role for axis in own]
        return tuple(letters if {*letters} <= {*"zyx"} else "zyx"[-len(own) :])

    @property
    def shifts(self) -> Array:
        """(frames, axes): the rigid part, which is each field's mean."""
        return np.asarray(self.fields.mean(axis=self._nodes))

    @property
    def warping(self) -> Array:
        """For each frame, the RMS length of what its field has beyond the shift."""
        beyond = self.fields - self.fields.min(axis=self._nodes, keepdims=True)
        return np.asarray(np.sqrt(beyond.var(axis=self._nodes).sum(axis=-1)))

    @property
    def furthest(self) -> float:
        return float(np.linalg.norm(self.fields, axis=self._nodes[0] - 1).max())

    @property
    def in_view(self) -> Region:
        """For each of the `names`, the pixels at rest that every frame shows."""
        along_each = np.moveaxis(self.fields, self._nodes[0] - 1, 0).reshape(len(self._nodes), -1)
        return tuple(
            slice(max(int(np.ceil(-own.min())), 0), n - max(int(np.ceil(own.max())), 0))
            for own, n in zip(along_each, self.axes.spanned_shape[1:], strict=True)
        )

    @property
    def _nodes(self) -> Shape:
        return tuple(range(1 - len(self.axes.spanned), 0))

    def at(self, *index: int) -> Array:
        """(axes, *pixels): one frame's field at every pixel. Any slice's index comes first."""
        field = self.fields[index]
        if field.ndim != len(self.axes.spanned):
            raise InputError(f"This needs {self.shifts.ndim - 1} indices, the frame's last.")
        return _at_pixels(field, self.axes)

    def register(self, image: Any) -> Source:
        """Bring an image of the input's shape to rest, such as the raw movie. A lazy one stays so.

        What a frame does not show is filled with the nearest pixel that it does: see `in_view`.
        """
        image = as_source(image)
        if image.shape != self.axes.shape:
            raise InputError(
                f"The image has shape {image.shape}, and the motion is for {self.axes.shape}."
            )
        if not self.found:
            return image
        if is_lazy(image):
            return lazily_at_rest(image, self.axes, da.from_array(self.fields, name=False))
        out, places = (
            np.empty(image.shape, output_dtype(image.dtype)),
            (*apart_axes(self.axes), self.axes.spanned[0]),
        )

        at_rest, size = offloaded(brought_to_rest), whole_frames(self.axes)

        def register(key: Region) -> None:
            out[key] = at_rest(image[key], self.axes, self.fields[tuple(key[p] for p in places)])

        with running():
            list(spread(register, boxes(image.shape, size), REGISTERING_BYTES * math.prod(size)))
        return out

    @property
    def distances(self) -> da.Array:
        """A lazy array of the image's shape: how far the scene at each pixel has moved."""
        empty = da.empty(self.axes.shape, dtype=np.float32, chunks=whole_frames(self.axes))
        return _by_frames(_distances, empty, self.axes, da.from_array(self.fields, name=False))

    def describe(self) -> str:
        if not self.found:
            return "no motion"
        lengths = np.linalg.norm(self.shifts, axis=-1)
        rms, warping = (np.sqrt(np.mean(own**2)) for own in (lengths, self.warping))
        text = f"shifts of {rms:.2g} pixels RMS and at most {lengths.max():.2g}"
        return text + f", and non-rigid motion of {warping:.2g}" * bool(warping >= 0.01)

    def __repr__(self) -> str:
        return f"Motion({self.describe()})"

    def plot(self) -> Figure:
        """The shifts and the non-rigid motion, frame by frame."""
        figure, (panel,) = panels(1, repr(self))
        figure.set_size_inches(7, 2.8)
        panel.set_axis_on()
        table = self._table()
        times = table.get("time", table["frame"]).reshape(-1, self.shifts.shape[-2])
        for number, name in enumerate([*self.names, "non_rigid"]):
            lines = panel.plot(times.T, table[name].reshape(times.shape).T, f"C{number}", lw=0.8)
            lines[0].set_label(name.replace("_", "-"))
        unit = self.axes[self.axes.spanned[0]].unit
        panel.set(xlabel=unit if "time" in table and unit else "frame", ylabel="pixels")
        panel.legend(ncols=4, fontsize="small")
        return figure

    def _table(self) -> dict[str, Array]:
        *slices, frames = (own.ravel() for own in np.indices(self.warping.shape))
        series, apart = self.axes[self.axes.spanned[0]], apart_axes(self.axes)
        table = {f"axis_{axis}": own for axis, own in zip(apart, slices, strict=True)}
        table["frame"] = frames
        if series.step:
            table["time"] = np.array([series.position(at) for at in range(series.size)])[frames]
        shifts = self.shifts.reshape(len(frames), -1).T
        return (
            table | dict(zip(self.names, shifts, strict=True)) | {"non_rigid": self.warping.ravel()}
        )

    def save(self, path: PathLike) -> None:
        """Write each frame's shifts as .csv, or the `fields` as .npy."""
        ending, table = motion_ending(path), self._table()
        with replacing(path) as scratch, scratch.open("wb") as file:
            if ending == ".npy":
                np.save(file, self.fields)
            else:
                rows = np.column_stack(list(table.values()))
                np.savetxt(file, rows, "%.8g", ",", header=",".join(table), comments="")


def motion_ending(path: PathLike) -> str:
    if (ending := Path(path).suffix.lower()) not in (".csv", ".npy"):
        raise InputError(f"{Path(path).name} must end in .csv for shifts, or .npy for fields.")
    return ending


def whole_frames(axes: Axes) -> Shape:
    """The shape of a few frames of one slice, with all their channels."""
    sides = dict.fromkeys(apart_axes(axes), 1) | {axes.spanned[0]: _FRAMES_AT_ONCE}
    return tuple(min(sides.get(place, n), n) for place, n in enumerate(axes.shape))


def _by_frames(
    work: Callable[[Array, Axes, Array], Array], image: Source, axes: Axes, fields: da.Array
) -> da.Array:
    places, image = (*apart_axes(axes), axes.spanned[0]), as_dask(image, whole_frames(axes))
    own = tuple(range(image.ndim))
    fields = fields.rechunk((*(image.chunks[p] for p in places), *[-1] * len(axes.spanned)))
    return da.blockwise(
        lambda block, its: work(block, axes, its),
        own,
        *(image, own),
        *(fields, (*places, *range(-len(axes.spanned), 0))),
        concatenate=True,
        meta=np.empty((0,) * image.ndim, output_dtype(image.dtype)),
        name=f"{work.__name__}-{uuid.uuid4().hex}",
    )


def lazily_at_rest(image: Source, axes: Axes, fields: da.Array) -> da.Array:
    return _by_frames(brought_to_rest, image, axes, fields)


def _frames_in(block: Array, axes: Axes) -> Iterator[tuple[Shape, Array]]:
    """Views of each frame with all its channels, and its index among the fields."""
    apart = apart_axes(axes)
    together = [axis for axis in range(block.ndim) if axis not in (*apart, *axes.spanned)]
    frames = block.transpose(*apart, axes.spanned[0], *together, *axes.spanned[1:])
    return ((index, frames[index]) for index in np.ndindex(frames.shape[: len(apart) + 1]))


def brought_to_rest(block: Array, axes: Axes, fields: Array) -> Array:
    """Some whole frames of an image with these `axes`, registered by their `fields`."""
    block = np.array(np.ma.filled(block.astype(output_dtype(block.dtype), copy=False), np.nan))
    for index, frame in _frames_in(block, axes):
        if fields[index].any():
            planes = frame.reshape(-1, *axes.spanned_shape[1:])
            frame[...] = _at_rest(planes, fields[index]).reshape(frame.shape)
    return block


def _distances(block: Array, axes: Axes, fields: Array) -> Array:
    block = np.empty_like(block)
    for index, frame in _frames_in(block, axes):
        frame[...] = np.linalg.norm(_at_pixels(fields[index], axes), axis=0)
    return block


def _at_pixels(field: Array, axes: Axes) -> Array:
    bases = list(map(tents, axes.spanned_shape[1:], field.shape[1:]))
    return along(np.moveaxis(field, 0, -1), bases)


def _at_rest(planes: Array, field: Array) -> Array:
    if np.iscomplexobj(planes):
        return np.asarray(_at_rest(planes.real, field) + 1j * _at_rest(planes.imag, field))
    # A hot pixel would ring, so like a missing one it moves by whole pixels.
    canvas, missing = Canvas(field[None], planes.shape[1:]), ~np.isfinite(planes)
    missing |= hot_pixels(np.where(missing, np.nan, planes))
    moved = canvas.at_rest(np.stack(list(map(fill, planes, missing))), 0)
    np.copyto(moved, canvas.with_rim(planes), where=canvas.with_rim(missing))
    for axis, (shift, n) in enumerate(zip(canvas.home, canvas.sides, strict=True), 1):
        moved = moved.take(np.arange(n) + shift, axis, mode="clip")
    return moved
