"""A series's motion, as a value to look at, save and apply."""

from __future__ import annotations

import math
import uuid
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from ..core.arrays import as_dask, as_source, is_lazy, output_dtype
from ..core.axes import Axes
from ..core.errors import InputError
from ..core.executor import offloaded, spread
from ..core.figures import Drawable, panels
from ..core.files import read_archive, write_archive
from ..core.libraries import da
from ..core.output import replacing
from ..core.patches import boxes
from ..core.runtime import running
from ..core.types import Array, PathLike, Region, Shape, Source
from ..noise.blanks import fill
from ..noise.hot_pixels import hot_pixels
from ..priors.lapped import multiply_axes
from .warping import Canvas, nodes_for, tents

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_FRAMES_AT_ONCE = 8
MOTION_ENDINGS = (".csv", ".npy", ".npz")
_FILE_VERSION = 1
# A note names at most so many stretches of consecutive frames that are not reliable.
_NAMED_RUNS = 4
# In bytes: the working memory for each value of an image while it is registered.
REGISTERING_BYTES = 20


def separately_moving_axes(axes: Axes) -> Shape:
    """Return the numbers of the axes whose slices each move separately, as stage positions do.

    Those are the batch axes other than the channels', since channels move together.
    """
    return tuple(axis for axis in axes.batch_axes if axis != axes.channel_axis)


def still_placements(shape: Shape, *counts: int) -> Array:
    """Return the `Motion.placements` of frames of this `shape` that are known not to move.

    `counts` is the shape of the result, which ends with the number of frames. Each record has a
    "field" (axes, *nodes) and a "line_offset" of 0, and is "reliable".
    """
    field = (len(shape), *nodes_for(shape))
    placements = np.zeros(
        counts, [("field", "f4", field), ("line_offset", "f4"), ("reliable", "?")]
    )
    placements["reliable"] = True
    return placements


@dataclass(frozen=True, eq=False, repr=False)
class Motion(Drawable):
    """The displacement of each frame of a movie from the registered movie, in pixels.

    ``np.asarray`` gives its `fields`. If the image has slices that move separately, such as stage
    positions, their axes come before the frames' in every array that has a value for each frame.

    Attributes
    ----------
    placements
        A structured array with a record for each frame: its "field", its "line_offset" and whether
        it is "reliable".
    axes
        The image's `Axes`. The `spanned` ones are the series, and then those of a frame.
    """

    placements: Array
    axes: Axes

    @classmethod
    def of(cls, axes: Axes, **columns: Array) -> Motion:
        """Make a motion for an image with these `axes` from its "field", "line_offset" and so on.

        The keywords are the parts of the `placements`. By default, frames are reliable and unmoved.
        """
        frames = (axes[place].size for place in (*separately_moving_axes(axes), axes.spanned[0]))
        placements = still_placements(axes.spanned_shape[1:], *frames)
        for name, values in columns.items():
            placements[name] = values
        return cls(placements, axes)

    @property
    def fields(self) -> Array:
        """The displacements at a coarse grid of nodes, as (frames, axes, *nodes).

        What lies at a node in the registered movie is seen that much further along each axis in the
        frame. The nodes are spread evenly from a frame's first pixel to its last.
        """
        return self.placements["field"]

    @property
    def reliable(self) -> Array:
        """False for each frame that could not be placed, such as a dark, blurred or distant one."""
        return self.placements["reliable"]

    @property
    def line_offsets(self) -> Array:
        """For each frame, how far a bidirectional scanner has put its odd rows beyond the even.

        It is in pixels, and positive towards higher columns.
        """
        return self.placements["line_offset"]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.array(self.fields, dtype, copy=copy)

    @property
    def shape(self) -> Shape:
        """The shape of the `fields`."""
        return tuple(self.fields.shape)

    @property
    def found(self) -> bool:
        """Whether there is any displacement or line offset to correct.

        If not, the movie is known to be still only where it is `reliable`.
        """
        return bool(self.fields.any() or self.line_offsets.any())

    @property
    def names(self) -> tuple[str, ...]:
        """The letters of the axes along which the displacements are given, such as ("y", "x")."""
        spatial = self.axes.spanned[1:]
        letters = [self.axes[axis].role for axis in spatial]
        return tuple(letters if {*letters} <= {*"zyx"} else "zyx"[-len(spatial) :])

    @property
    def shifts(self) -> Array:
        """The rigid part of the motion, as (frames, axes). It is the mean of each field."""
        return np.asarray(self.fields.mean(axis=self._node_axes))

    @property
    def warping(self) -> Array:
        """For each frame, the RMS length of the non-rigid part: its field less its shift."""
        beyond = self.fields - self.fields.min(axis=self._node_axes, keepdims=True)
        return np.asarray(np.sqrt(beyond.var(axis=self._node_axes).sum(axis=-1)))

    @property
    def furthest(self) -> float:
        """The length of the largest displacement, at any place in any frame."""
        return float(np.linalg.norm(self.fields, axis=self._node_axes[0] - 1).max())

    @property
    def in_view(self) -> Region:
        """The part of the registered movie that every frame shows: a slice for each of `names`."""
        along_each = np.moveaxis(self.fields, self._node_axes[0] - 1, 0).reshape(
            len(self._node_axes), -1
        )
        return tuple(
            slice(
                max(int(np.ceil(-displacements.min())), 0),
                n - max(int(np.ceil(displacements.max())), 0),
            )
            for displacements, n in zip(along_each, self.axes.spanned_shape[1:], strict=True)
        )

    @property
    def _node_axes(self) -> Shape:
        """The numbers of the nodes' axes in `fields`, counted from the end."""
        return tuple(range(1 - len(self.axes.spanned), 0))

    def on_image(self, values: Array) -> Array:
        """Arrange `values`, one for each frame, so that they broadcast against the image.

        They have the axes of `reliable`: any slices that move separately, and then the frames.
        """
        places = (*separately_moving_axes(self.axes), self.axes.spanned[0])
        others = [axis for axis in range(len(self.axes)) if axis not in places]
        return np.expand_dims(values.transpose(np.argsort(places)), others)

    def shows(self, frames: slice) -> Array:
        """Return a mask that is True where these `frames` of the registered image can be trusted.

        That is at the pixels which a frame has in view, if it is reliable or no frame is. The mask
        broadcasts against those frames of the image. What is in view is judged by the `shifts`
        alone, without the non-rigid part.
        """
        trusted = self.reliable | ~self.reliable.any(axis=-1, keepdims=True)
        shown, shifts = self.on_image(trusted[..., frames]), self.shifts[..., frames, :]
        for number, axis in enumerate(self.axes.spanned[1:]):
            size, behind = self.axes[axis].size, len(self.axes) - axis - 1
            places = np.arange(size).reshape(-1, *[1] * behind) + self.on_image(shifts[..., number])
            shown = shown & (places > -1) & (places < size)
        return shown

    def at(self, *index: int) -> Array:
        """Return one frame's displacement at every pixel, as (axes, *pixels).

        `index` is the frame's number, after the indices of its slice if there are several.
        """
        field = self.fields[index]
        if field.ndim != len(self.axes.spanned):
            raise InputError(f"This needs {self.shifts.ndim - 1} indices, the frame's last.")
        return _at_pixels(field, self.axes)

    def of_place(self, index: Shape, place: Shape) -> Array:
        """Return the displacements (frames, axes) of the registered movie's pixel at `place`.

        `place` has a coordinate for each of `names`, and the frames show that pixel at `place` plus
        the result. `index` is the slice's position along the axes whose slices move separately, and
        is () if there are none.
        """
        displacements = self.fields[index]
        for at, size in zip(place[::-1], self.axes.spanned_shape[:0:-1], strict=True):
            displacements = displacements @ tents(size, displacements.shape[-1], at, 1)[0]
        return np.asarray(displacements)

    def register(self, image: Any) -> Source:
        """Register an image of the input's shape, such as the raw movie. A lazy one stays lazy.

        What a frame does not show is filled with the nearest pixel that it does: see `in_view`. The
        result is in floating point, unless no motion was `found`: the image then comes back as it
        is.
        """
        image = as_source(image)
        if image.shape != self.axes.shape:
            raise InputError(
                f"The image has shape {image.shape}, and the motion is for {self.axes.shape}."
            )
        if not self.found:
            return image
        if is_lazy(image):
            return lazily_registered(image, self.axes, da.from_array(self.placements, name=False))
        out = np.empty(image.shape, output_dtype(image.dtype))
        places = (*separately_moving_axes(self.axes), self.axes.spanned[0])
        registered = offloaded(registered_block)
        size = frame_chunk_shape(self.axes)

        def register(key: Region) -> None:
            out[key] = registered(image[key], self.axes, self.placements[*(key[p] for p in places)])

        with running():
            list(spread(register, boxes(image.shape, size), REGISTERING_BYTES * math.prod(size)))
        return out

    @property
    def distances(self) -> da.Array:
        """The length of the displacement at each pixel, as a lazy array of the image's shape."""
        empty = da.empty(self.axes.shape, dtype=np.float32, chunks=frame_chunk_shape(self.axes))
        return _by_frames(_distances, empty, self.axes, da.from_array(self.placements, name=False))

    def describe(self) -> str:
        """Return a phrase that says what motion was found."""
        parts = []
        if self.fields.any():
            lengths = np.linalg.norm(self.shifts, axis=-1)
            rms, warping = (np.sqrt(np.mean(sizes**2)) for sizes in (lengths, self.warping))
            parts.append(f"shifts of {rms:.2g} pixels RMS and at most {lengths.max():.2g}")
            if warping >= 0.01:
                parts.append(f"non-rigid motion of {warping:.2g}")
        if (offsets := self.line_offsets[self.line_offsets != 0]).size:
            parts.append(f"an offset of {np.median(offsets):.2g} pixels between odd and even lines")
        if not self.reliable.any():
            parts.append("could not tell whether it moves")
        elif not self.reliable.all():
            parts = parts or ["no motion in those that could be placed"]
            parts.append(f"{np.sum(~self.reliable)} of {self.reliable.size} frames not placed")
        return ", and ".join(parts) or "no motion"

    @property
    def notes(self) -> tuple[str, ...]:
        """A sentence on the frames that could not be placed, if there are any."""
        return _unreliable_note(
            np.asarray(self.reliable.all(axis=tuple(range(self.reliable.ndim - 1))))
        )

    def __repr__(self) -> str:
        return f"Motion({self.describe()})"

    def plot(self) -> Figure:
        """Plot the shifts and the non-rigid motion, frame by frame, and return the figure."""
        figure, (panel,) = panels(1, repr(self))
        figure.set_size_inches(7, 2.8)
        panel.set_axis_on()
        table = self._table()
        times = table.get("time", table["frame"]).reshape(-1, self.shifts.shape[-2])
        for number, name in enumerate([*self.names, "non_rigid"]):
            lines = panel.plot(times.T, table[name].reshape(times.shape).T, f"C{number}", lw=0.8)
            lines[0].set_label(name.replace("_", "-"))
        if (doubted := ~self.reliable).any():
            marks = times[doubted.reshape(times.shape)]
            panel.plot(marks, 0 * marks, "kx", ms=4, label="not placed")
        unit = self.axes[self.axes.spanned[0]].unit
        panel.set(xlabel=unit if "time" in table and unit else "frame", ylabel="pixels")
        panel.legend(ncols=5, fontsize="small")
        return figure

    def _table(self) -> dict[str, Array]:
        """Return the columns of the .csv file, with a row for each frame of each slice."""
        *slices, frames = (indices.ravel() for indices in np.indices(self.warping.shape))
        series, apart = self.axes[self.axes.spanned[0]], separately_moving_axes(self.axes)
        table = {f"axis_{axis}": indices for axis, indices in zip(apart, slices, strict=True)}
        table["frame"] = frames
        if series.step:
            table["time"] = np.array([series.position(at) for at in range(series.size)])[frames]
        shifts = self.shifts.reshape(len(frames), -1).T
        table |= dict(zip(self.names, shifts, strict=True))
        others = {"non_rigid": self.warping, "line_offset": self.line_offsets}
        return table | {k: v.ravel() for k, v in (others | {"reliable": self.reliable}).items()}

    def save(self, path: PathLike) -> None:
        """Write the motion as .npz for `load_motion`, a table as .csv, or the `fields` as .npy."""
        ending, table = motion_ending(path), self._table()
        if ending == ".npz":
            columns = {name: self.placements[name] for name in self.placements.dtype.names or ()}
            roles = [axis.role for axis in self.axes]
            header = {"axes": self.axes.as_plain(), "roles": roles, "spanned": self.axes.spanned}
            write_archive(path, "motion", _FILE_VERSION, header, columns)
            return
        with replacing(path) as scratch, scratch.open("wb") as file:
            if ending == ".npy":
                np.save(file, self.fields)
            else:
                rows = np.column_stack(list(table.values()))
                np.savetxt(file, rows, "%.8g", ",", header=",".join(table), comments="")


def read_motion(path: Path) -> Motion:
    """Read the motion that `Motion.save` wrote to an .npz file.

    Unlike `load_motion`, it does not name the file in its errors: that is left to the caller.
    """
    header, columns = read_archive(path, "motion", _FILE_VERSION)
    if not all(np.isfinite(values).all() for values in columns.values()):
        raise InputError("it is damaged: some displacements are not numbers.")
    return Motion.of(axes_of_series(header), **columns)


def axes_of_series(record: Mapping[str, Any]) -> Axes:
    """Rebuild a series's `Axes` from the "axes", "roles" and "spanned" in a file's header."""
    axes = Axes.from_plain(record["axes"])
    items = (replace(axis, role=role) for axis, role in zip(axes, record["roles"], strict=True))
    return replace(axes, items=tuple(items), spanned=tuple(record["spanned"]))


def _unreliable_note(reliable: Array) -> tuple[str, ...]:
    """Return a sentence that names the frames which are not `reliable`, or none if all are."""
    if reliable.all():
        return ()
    if not reliable.any():
        return (
            "Could not tell whether the specimen moves, as the frames show too little that stays "
            "the same. Any motion is left in.",
        )
    edges = np.flatnonzero(np.diff(reliable, prepend=True, append=True)).reshape(-1, 2)
    runs = [f"{a}" if b == a + 1 else f"{a} to {b - 1}" for a, b in edges[:_NAMED_RUNS].tolist()]
    named = ", ".join(runs) + (" and others" if len(edges) > _NAMED_RUNS else "")
    return (
        f"Could not place {np.sum(~reliable)} of {len(reliable)} frames ({named}), which may be "
        "dark, blurred, changed or too far off. They are marked as not reliable, and may be out of "
        "register.",
    )


def motion_ending(path: PathLike) -> str:
    """Return the ending of `path` in lower case, or raise unless a `Motion` can be saved so."""
    if (ending := Path(path).suffix.lower()) not in MOTION_ENDINGS:
        raise InputError(
            f"{Path(path).name} must end in .csv for shifts, .npy for fields, or .npz for all."
        )
    return ending


def frame_chunk_shape(axes: Axes) -> Shape:
    """Return the shape of a chunk that is registered at once: a few frames with all channels."""
    sides = dict.fromkeys(separately_moving_axes(axes), 1) | {axes.spanned[0]: _FRAMES_AT_ONCE}
    return tuple(min(sides.get(place, n), n) for place, n in enumerate(axes.shape))


def _by_frames(
    work: Callable[[Array, Axes, Array], Array], image: Source, axes: Axes, placements: da.Array
) -> da.Array:
    """Apply ``work(block, axes, placements)`` lazily to each chunk of whole frames of `image`.

    `placements` are those of all frames. `work` gets those of its block, and returns an array of
    the block's shape.
    """
    places = (*separately_moving_axes(axes), axes.spanned[0])
    image = as_dask(image, frame_chunk_shape(axes))
    all_axes = tuple(range(image.ndim))
    placements = placements.rechunk(tuple(image.chunks[place] for place in places))
    return da.blockwise(
        lambda block, block_placements: work(block, axes, block_placements),
        all_axes,
        *(image, all_axes),
        *(placements, places),
        meta=np.empty((0,) * image.ndim, output_dtype(image.dtype)),
        name=f"{work.__name__}-{uuid.uuid4().hex}",
    )


def lazily_registered(image: Source, axes: Axes, placements: da.Array) -> da.Array:
    """Return an `image` with these `axes` as a dask array that is registered as it is read.

    `placements` are the `Motion.placements` of all its frames.
    """
    return _by_frames(registered_block, image, axes, placements)


def _frames_in(block: Array, axes: Axes) -> Iterator[tuple[Shape, Array]]:
    """Yield each frame's index among the placements, and a view of it with all its channels.

    The view has any channels and colours first, and then a frame's axes. Writing to it changes
    `block`.
    """
    apart = separately_moving_axes(axes)
    together = [axis for axis in range(block.ndim) if axis not in (*apart, *axes.spanned)]
    frames = block.transpose(*apart, axes.spanned[0], *together, *axes.spanned[1:])
    return ((index, frames[index]) for index in np.ndindex(frames.shape[: len(apart) + 1]))


def registered_block(block: Array, axes: Axes, placements: Array) -> Array:
    """Return a registered copy of a `block` of whole frames from an image with these `axes`.

    `placements` are the `Motion.placements` of the block's frames. Masked values become NaN, and
    what a frame does not show is filled with the nearest pixel that it does.
    """
    block = np.array(np.ma.filled(block.astype(output_dtype(block.dtype), copy=False), np.nan))
    for index, frame in _frames_in(block, axes):
        if (placement := placements[index])["field"].any() or placement["line_offset"]:
            planes = frame.reshape(-1, *axes.spanned_shape[1:])
            frame[...] = _registered_frame(planes, np.array([placement])).reshape(frame.shape)
    return block


def _distances(block: Array, axes: Axes, placements: Array) -> Array:
    """Return an array like `block` with the length of the displacement at each pixel."""
    block = np.empty_like(block)
    for index, frame in _frames_in(block, axes):
        frame[...] = np.linalg.norm(_at_pixels(placements["field"][index], axes), axis=0)
    return block


def _at_pixels(field: Array, axes: Axes) -> Array:
    """Interpolate one frame's field from (axes, *nodes) to (axes, *pixels)."""
    bases = list(map(tents, axes.spanned_shape[1:], field.shape[1:]))
    return multiply_axes(np.moveaxis(field, 0, -1), bases)


def _registered_frame(planes: Array, placement: Array) -> Array:
    """Register one frame (channels, *axes) by its `placement`, an array of one record."""
    if np.iscomplexobj(planes):
        return np.asarray(
            _registered_frame(planes.real, placement)
            + 1j * _registered_frame(planes.imag, placement)
        )
    canvas = Canvas.of(placement, planes.shape[1:])
    # A hot pixel would ring, so like a missing one it moves by whole pixels.
    missing = ~np.isfinite(planes)
    missing |= hot_pixels(np.where(missing, np.nan, planes))
    moved = canvas.register(np.stack(list(map(fill, planes, missing))), 0)
    np.copyto(moved, canvas.with_rim(planes), where=canvas.with_rim(missing))
    for axis, (shift, n) in enumerate(zip(canvas.home, canvas.sides, strict=True), 1):
        moved = moved.take(np.arange(n) + shift, axis, mode="clip")
    return moved
