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
_NAMED_RUNS = 4
# What a value takes while it is registered.
REGISTERING_BYTES = 20


def apart_axes(axes: Axes) -> Shape:
    """Those whose slices each move in their own way. Channels move together."""
    return tuple(axis for axis in axes.batch_axes if axis != axes.channel_axis)


def unmoved(shape: Shape, *counts: int) -> Array:
    """The `Motion.placements` of so many frames of this `shape` that are known not to move."""
    field = (len(shape), *nodes_for(shape))
    placements = np.zeros(
        counts, [("field", "f4", field), ("line_offset", "f4"), ("reliable", "?")]
    )
    placements["reliable"] = True
    return placements


@dataclass(frozen=True, eq=False, repr=False)
class Motion(Drawable):
    """How far the scene lies from its place at rest, in pixels. ``np.asarray`` gives `fields`.

    Attributes
    ----------
    placements
        A record for each frame, with its "field", its "line_offset" and whether it is "reliable".
        If the image has separate slices, such as stage positions, their axes come first.
    axes
        The image's. Its `spanned` ones are the series, and then those of a frame.
    """

    placements: Array
    axes: Axes

    @classmethod
    def of(cls, axes: Axes, **columns: Array) -> Motion:
        """From arrays that are named as the parts of the `placements`. Any may be left out."""
        frames = (axes[place].size for place in (*apart_axes(axes), axes.spanned[0]))
        placements = unmoved(axes.spanned_shape[1:], *frames)
        for name, values in columns.items():
            placements[name] = values
        return cls(placements, axes)

    @property
    def fields(self) -> Array:
        """(frames, axes, *nodes): what rests at a node is seen that much further along each axis.

        The nodes are spread evenly from a frame's first pixel to its last.
        """
        return self.placements["field"]

    @property
    def reliable(self) -> Array:
        """False for a frame that could not be placed: dark, scrambled, blurred or out of reach."""
        return self.placements["reliable"]

    @property
    def line_offsets(self) -> Array:
        """For each frame, how far a bidirectional scanner has put its odd rows beyond the even."""
        return self.placements["line_offset"]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.array(self.fields, dtype, copy=copy)

    @property
    def shape(self) -> Shape:
        return tuple(self.fields.shape)

    @property
    def found(self) -> bool:
        """Whether there is anything to correct. If not, `reliable` tells whether that is known."""
        return bool(self.fields.any() or self.line_offsets.any())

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

    def on_image(self, values: Array) -> Array:
        """A value for each frame, with axes of length 1 added to line it up with the image."""
        places = (*apart_axes(self.axes), self.axes.spanned[0])
        others = [axis for axis in range(len(self.axes)) if axis not in places]
        return np.expand_dims(values.transpose(np.argsort(places)), others)

    def shows(self, frames: slice) -> Array:
        """Lines up with those `frames` of the registered image: True where they are to be trusted.

        That is at the pixels which a frame has in view, if it is reliable or none is.
        """
        trusted = self.reliable | ~self.reliable.any(axis=-1, keepdims=True)
        found, shifts = self.on_image(trusted[..., frames]), self.shifts[..., frames, :]
        for number, axis in enumerate(self.axes.spanned[1:]):
            size, behind = self.axes[axis].size, len(self.axes) - axis - 1
            places = np.arange(size).reshape(-1, *[1] * behind) + self.on_image(shifts[..., number])
            found = found & (places > -1) & (places < size)
        return found

    def at(self, *index: int) -> Array:
        """(axes, *pixels): one frame's field at every pixel. Any slice's index comes first."""
        field = self.fields[index]
        if field.ndim != len(self.axes.spanned):
            raise InputError(f"This needs {self.shifts.ndim - 1} indices, the frame's last.")
        return _at_pixels(field, self.axes)

    def of_place(self, index: Shape, place: Shape) -> Array:
        """(frames, axes): the displacements of one pixel at rest, in the slice at `index`."""
        found = self.fields[index]
        for at, size in zip(place[::-1], self.axes.spanned_shape[:0:-1], strict=True):
            found = found @ tents(size, found.shape[-1], at, 1)[0]
        return np.asarray(found)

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
            return lazily_registered(image, self.axes, da.from_array(self.placements, name=False))
        out, places = (
            np.empty(image.shape, output_dtype(image.dtype)),
            (*apart_axes(self.axes), self.axes.spanned[0]),
        )

        at_rest, size = offloaded(registered_block), whole_frames(self.axes)

        def register(key: Region) -> None:
            out[key] = at_rest(image[key], self.axes, self.placements[*(key[p] for p in places)])

        with running():
            list(spread(register, boxes(image.shape, size), REGISTERING_BYTES * math.prod(size)))
        return out

    @property
    def distances(self) -> da.Array:
        """A lazy array of the image's shape: how far the scene at each pixel has moved."""
        empty = da.empty(self.axes.shape, dtype=np.float32, chunks=whole_frames(self.axes))
        return _by_frames(_distances, empty, self.axes, da.from_array(self.placements, name=False))

    def describe(self) -> str:
        """What was found, as a phrase."""
        parts = []
        if self.fields.any():
            lengths = np.linalg.norm(self.shifts, axis=-1)
            rms, warping = (np.sqrt(np.mean(own**2)) for own in (lengths, self.warping))
            parts.append(f"shifts of {rms:.2g} pixels RMS and at most {lengths.max():.2g}")
            if warping >= 0.01:
                parts.append(f"non-rigid motion of {warping:.2g}")
        if (offsets := self.line_offsets[self.line_offsets != 0]).size:
            parts.append(f"an offset of {np.median(offsets):.2g} pixels between odd and even lines")
        if not self.reliable.any():
            parts.append("could not tell whether it moves")
        elif not self.reliable.all():
            parts = parts or ["no motion in those that could be placed"]
            parts.append(f"{np.sum(~self.reliable)} frames that could not be placed")
        return ", and ".join(parts) or "no motion"

    @property
    def notes(self) -> tuple[str, ...]:
        """A sentence on the frames that could not be placed, if there are any."""
        return _doubts_about(
            np.asarray(self.reliable.all(axis=tuple(range(self.reliable.ndim - 1))))
        )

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
        if (doubted := ~self.reliable).any():
            marks = times[doubted.reshape(times.shape)]
            panel.plot(marks, 0 * marks, "kx", ms=4, label="not placed")
        unit = self.axes[self.axes.spanned[0]].unit
        panel.set(xlabel=unit if "time" in table and unit else "frame", ylabel="pixels")
        panel.legend(ncols=5, fontsize="small")
        return figure

    def _table(self) -> dict[str, Array]:
        *slices, frames = (own.ravel() for own in np.indices(self.warping.shape))
        series, apart = self.axes[self.axes.spanned[0]], apart_axes(self.axes)
        table = {f"axis_{axis}": own for axis, own in zip(apart, slices, strict=True)}
        table["frame"] = frames
        if series.step:
            table["time"] = np.array([series.position(at) for at in range(series.size)])[frames]
        shifts = self.shifts.reshape(len(frames), -1).T
        table |= dict(zip(self.names, shifts, strict=True))
        others = {"non_rigid": self.warping, "line_offset": self.line_offsets}
        return table | {k: v.ravel() for k, v in (others | {"reliable": self.reliable}).items()}

    def save(self, path: PathLike) -> None:
        """Write all of it as .npz, for `load_motion`; a table as .csv; or the `fields` as .npy."""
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
    """The one that `Motion.save` wrote to this .npz file."""
    header, columns = read_archive(path, "motion", _FILE_VERSION)
    if not all(np.isfinite(values).all() for values in columns.values()):
        raise InputError("it is damaged: some displacements are not numbers.")
    return Motion.of(axes_of_series(header), **columns)


def axes_of_series(record: Mapping[str, Any]) -> Axes:
    """From a file's "axes", with the "roles" and "spanned" axes that a series gave them."""
    axes = Axes.from_plain(record["axes"])
    items = (replace(axis, role=role) for axis, role in zip(axes, record["roles"], strict=True))
    return replace(axes, items=tuple(items), spanned=tuple(record["spanned"]))


def _doubts_about(reliable: Array) -> tuple[str, ...]:
    """A sentence that names the frames which are not `reliable`, or none."""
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
    """That of a file that a `Motion` can be saved as. Any other is refused."""
    if (ending := Path(path).suffix.lower()) not in MOTION_ENDINGS:
        raise InputError(
            f"{Path(path).name} must end in .csv for shifts, .npy for fields, or .npz for all."
        )
    return ending


def whole_frames(axes: Axes) -> Shape:
    """The shape of a few frames of one slice, with all their channels."""
    sides = dict.fromkeys(apart_axes(axes), 1) | {axes.spanned[0]: _FRAMES_AT_ONCE}
    return tuple(min(sides.get(place, n), n) for place, n in enumerate(axes.shape))


def _by_frames(
    work: Callable[[Array, Axes, Array], Array], image: Source, axes: Axes, placements: da.Array
) -> da.Array:
    places, image = (*apart_axes(axes), axes.spanned[0]), as_dask(image, whole_frames(axes))
    own = tuple(range(image.ndim))
    placements = placements.rechunk(tuple(image.chunks[place] for place in places))
    return da.blockwise(
        lambda block, its: work(block, axes, its),
        own,
        *(image, own),
        *(placements, places),
        meta=np.empty((0,) * image.ndim, output_dtype(image.dtype)),
        name=f"{work.__name__}-{uuid.uuid4().hex}",
    )


def lazily_registered(image: Source, axes: Axes, placements: da.Array) -> da.Array:
    """`registered_block` for a whole image, each part of which is registered when it is read."""
    return _by_frames(registered_block, image, axes, placements)


def _frames_in(block: Array, axes: Axes) -> Iterator[tuple[Shape, Array]]:
    """Views of each frame with all its channels, and its index among the placements."""
    apart = apart_axes(axes)
    together = [axis for axis in range(block.ndim) if axis not in (*apart, *axes.spanned)]
    frames = block.transpose(*apart, axes.spanned[0], *together, *axes.spanned[1:])
    return ((index, frames[index]) for index in np.ndindex(frames.shape[: len(apart) + 1]))


def registered_block(block: Array, axes: Axes, placements: Array) -> Array:
    """Some whole frames of an image with these `axes`, registered by their `placements`."""
    block = np.array(np.ma.filled(block.astype(output_dtype(block.dtype), copy=False), np.nan))
    for index, frame in _frames_in(block, axes):
        if (placed := placements[index])["field"].any() or placed["line_offset"]:
            planes = frame.reshape(-1, *axes.spanned_shape[1:])
            frame[...] = _at_rest(planes, np.array([placed])).reshape(frame.shape)
    return block


def _distances(block: Array, axes: Axes, placements: Array) -> Array:
    block = np.empty_like(block)
    for index, frame in _frames_in(block, axes):
        frame[...] = np.linalg.norm(_at_pixels(placements["field"][index], axes), axis=0)
    return block


def _at_pixels(field: Array, axes: Axes) -> Array:
    bases = list(map(tents, axes.spanned_shape[1:], field.shape[1:]))
    return multiply_axes(np.moveaxis(field, 0, -1), bases)


def _at_rest(planes: Array, placed: Array) -> Array:
    if np.iscomplexobj(planes):
        return np.asarray(_at_rest(planes.real, placed) + 1j * _at_rest(planes.imag, placed))
    # A hot pixel would ring, so like a missing one it moves by whole pixels.
    canvas, missing = Canvas.of(placed, planes.shape[1:]), ~np.isfinite(planes)
    missing |= hot_pixels(np.where(missing, np.nan, planes))
    moved = canvas.register(np.stack(list(map(fill, planes, missing))), 0)
    np.copyto(moved, canvas.with_rim(planes), where=canvas.with_rim(missing))
    for axis, (shift, n) in enumerate(zip(canvas.home, canvas.sides, strict=True), 1):
        moved = moved.take(np.arange(n) + shift, axis, mode="clip")
    return moved
