"""What an image's axes are: each one's role, step, unit and origin, and the channels' names.

The *place* of an axis is its number in the array, counted from 0. The *spanned* axes are those
along which a filter's patches extend.
"""

from __future__ import annotations

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field, fields, replace
from typing import Any, Literal, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from .types import Array, Shape
from .units import convert, parse_unit, quantity_of

# "series": one scene repeats along it. "slices": separate images. "colour": RGB or RGBA.
Role: TypeAlias = Literal["z", "y", "x", "series", "channel", "colour", "slices", "unknown"]
SPACE: tuple[Role, ...] = ("z", "y", "x")

_TIME_WORDS = "t time times timepoint timepoints frame frames"
_WAVELENGTH_WORDS = "wavelength wavelengths lambda λ"
# The names of an MRI series whose frames differ in contrast or phase.
_CONTRAST_WORDS = "echo echoes contrast contrasts te inversion inversions ti"
# The names of the other kinds of MRI series.
_REPEAT_WORDS = (
    "phase phases repetition repetitions dynamic dynamics cycle direction directions volume "
    "set sets encoding encodings"
)
# An axis has a role if the first word of its name is one of that role's words.
_WORDS_BY_ROLE: dict[Role, str] = {
    "z": "z depth plane planes pln",
    "y": "y row rows",
    "x": "x col cols column columns",
    "series": f"{_TIME_WORDS} {_WAVELENGTH_WORDS} {_CONTRAST_WORDS} {_REPEAT_WORDS}",
    "channel": "c ch channel channels",
    "colour": "s rgb rgba colour color samples",
    "slices": "slice slices position positions scene scenes tile well view batch",
}
# Up to this length, an axis is likelier to hold channels than a series.
MAX_CHANNELS_GUESSED = 4
# Positions count as evenly spaced if they are within this fraction of a step of an even grid.
_EVEN_TOLERANCE = 1e-3
# In pixels. A spanned axis that is shorter than this gives way to a longer one in `Axes.plane`.
MIN_PLANE_SIDE = 16


def _first_word(name: str) -> str:
    """Return the first run of letters in `name`, in lower case: "te" for "TE_1 (ms)"."""
    return next(iter(re.findall(r"[^\W\d_]+", name.lower())), "")


def is_contrast(name: str) -> bool:
    """True if an axis of this `name`, such as "echo" or "TE (ms)", holds echoes or inversions."""
    return _first_word(name) in _CONTRAST_WORDS.split()


@dataclass(frozen=True)
class Axis:
    """One axis of an image: what it means, and where its pixels lie.

    Attributes
    ----------
    name
        Its name, such as "t" or "echo". It is empty for an unnamed axis.
    size
        The number of pixels along it.
    role
        "z", "y" or "x" for space; "series" if one scene repeats along it; "channel"; "colour" for
        RGB or RGBA; "slices" for separate images; or "unknown".
    step
        The distance or time from one pixel to the next, in `unit`. It is None if unknown.
    unit
        The unit's symbol, such as "µm" or "s". It is None for pixels.
    origin
        The position of the first pixel, in `unit`. The others lie at ``origin + step * index``.
    positions
        The position of each pixel if they are unevenly spaced, and otherwise empty.
    assumed
        True if the file's program gives this role to any stack, as ImageJ does with Z.
    """

    name: str
    size: int
    role: Role = "unknown"
    step: float | None = None
    unit: str | None = None
    origin: float = 0.0
    positions: tuple[float, ...] = ()
    assumed: bool = field(default=False, compare=False)

    @classmethod
    def named(
        cls,
        name: str,
        size: int,
        step: float | None = None,
        unit: str | None = None,
        origin: float = 0.0,
    ) -> Axis:
        """Make an axis whose role follows from its name and unit. Time is never taken for space.

        `unit` may have any spelling that `parse_unit` knows, and is dropped if there is neither a
        step nor an origin. A time axis with a unit of length loses that unit. Up to
        `MAX_CHANNELS_GUESSED` wavelengths are channels, and a colour axis must have a size of 3 or
        4.
        """
        word = _first_word(name)
        roles = [role for role, words in _WORDS_BY_ROLE.items() if word in words.split()]
        role: Role = roles[0] if roles else "unknown"
        factor, unit = parse_unit(unit)
        if word in _WAVELENGTH_WORDS.split() and size <= MAX_CHANNELS_GUESSED:
            role = "channel"
        elif role == "colour" and size not in (3, 4):
            role = "unknown"
        elif quantity_of(unit) == "time" and role in (*SPACE, "unknown"):
            role = "series"
        elif quantity_of(unit) == "length" and word in _TIME_WORDS.split():
            unit = None
        step = float(step) * factor if step and math.isfinite(step) else None
        origin = float(origin) * factor + 0.0 if math.isfinite(origin) else 0.0
        return cls(name, int(size), role, step, unit if step or origin else None, origin)

    @classmethod
    def at(cls, name: str, positions: ArrayLike, unit: str | None = None) -> Axis:
        """Make an axis from the position of each of its pixels, in `unit`.

        Its step is their mean spacing, and it keeps the positions only if they are uneven. If any
        is not finite, the axis has no step, unit or origin.
        """
        places = np.asarray(positions, float)
        if not np.isfinite(places).all():
            return cls.named(name, len(places))
        step = float(f"{(places[-1] - places[0]) / max(len(places) - 1, 1):.12g}")
        axis = cls.named(name, len(places), step, unit, places[0])
        if np.abs(
            places - places[0] - step * np.arange(len(places))
        ).max() <= _EVEN_TOLERANCE * abs(step):
            return axis
        return replace(axis, positions=tuple((places * parse_unit(unit)[0]).tolist()))

    @property
    def is_guess(self) -> bool:
        """True if the role is only assumed, and the step is unknown or ImageJ's default of 1."""
        return self.assumed and self.step in (None, 1)

    @property
    def is_length(self) -> bool:
        """True if the step, where there is one, may be taken as a distance."""
        return self.role != "series" and (self.unit is None or quantity_of(self.unit) == "length")

    def position(self, index: int) -> float:
        """Return the position of the pixel at `index`, in `unit`. An unknown step counts as 0."""
        return self.positions[index] if self.positions else self.origin + (self.step or 0) * index

    def in_unit(self, unit: str | None) -> Axis:
        """Return this axis converted to `unit`, or unchanged if that measures another quantity.

        Where neither unit is a length or a time, the numbers stay and only the unit is replaced.
        """
        if quantity_of(self.unit) != quantity_of(unit):
            return self
        return replace(
            self,
            step=self.step and convert(self.step, self.unit, unit),
            origin=convert(self.origin, self.unit, unit),
            positions=tuple(convert(place, self.unit, unit) for place in self.positions),
            unit=unit,
        )


@dataclass(frozen=True)
class Channel:
    """What is known of one channel of an image.

    Attributes
    ----------
    name
        Its name, which is empty if unknown.
    colour
        The colour in which it is shown, as "#RRGGBB", or None.
    excitation, emission
        Its wavelengths in nm, or None.
    """

    name: str = ""
    colour: str | None = None
    excitation: float | None = None
    emission: float | None = None


@dataclass(frozen=True)
class Axes:
    """The axes of an array, as a sequence of `Axis`. Results carry them, and writers read them.

    Attributes
    ----------
    items
        The `Axis` of each of the array's dimensions, in order.
    channels
        A `Channel` for each index of the channel axis, or one for the whole image. It may be empty.
    omitted
        The `Axis` of each dimension of length 1 that the array leaves out, such as the depth of a
        lone plane.
    directions
        For a rotated or sheared image, a square matrix over all axes, also omitted ones, whose
        columns are the unit vectors along which they run. Otherwise None.
    frame
        For an image that has a position in a body, NIfTI's name for its coordinate frame, such as
        "scanner". The world's x, y and z then point right, forward and up.
    spanned
        The numbers of the axes that a patch spans. It is empty until `resolve_axes` chooses them.
        A *slice* is the part of the array along those axes and colour, at one index of all others.
        For a series that is denoised, the series axis comes first, then any depth, then the plane.
    channel_place
        For one channel that was taken from several, the number that their axis had.
    provenance
        The header and sidecars of the scan that the axes were read from, which are kept for saving
        a result as NIfTI.
    """

    items: tuple[Axis, ...]
    channels: tuple[Channel, ...] = ()
    omitted: tuple[Axis, ...] = ()
    directions: tuple[tuple[float, ...], ...] | None = None
    frame: str | None = None
    spanned: tuple[int, ...] = field(default=(), compare=False)
    channel_place: int = field(default=0, compare=False)
    provenance: Any = field(default=None, compare=False)

    @classmethod
    def unnamed(cls, shape: Sequence[int]) -> Axes:
        """Make the axes of a plain array of this shape, with no names, roles or steps."""
        return cls(tuple(Axis("", int(size)) for size in shape))

    @classmethod
    def of(cls, items: Sequence[Axis], channels: Sequence[Channel] = (), **others: Any) -> Axes:
        """Make consistent axes from those that a file or another library describes.

        Of several axes that are z, y, x or channels, the last keeps that role and the others become
        "slices". A colour axis that is not last counts as channels. `channels` are dropped unless
        there is one for each channel. `others` are further fields, such as `omitted`.
        """
        tidy: list[Axis] = []
        for axis in reversed(items):
            if axis.role == "colour" and tidy:
                axis = replace(axis, role="channel")
            taken = axis.role in (*SPACE, "channel") and any(a.role == axis.role for a in tidy)
            tidy.insert(0, replace(axis, role="slices") if taken else axis)
        count = next((axis.size for axis in tidy if axis.role == "channel"), 1)
        return cls(tuple(tidy), tuple(channels) if len(channels) == count else (), **others)

    def __len__(self) -> int:
        return len(self.items)

    def __iter__(self) -> Iterator[Axis]:
        return iter(self.items)

    def __getitem__(self, which: int | str) -> Axis:
        """Return an axis by its number, name or role. Names and roles find omitted axes too."""
        if isinstance(which, str):
            return {key: a for a in self.every[::-1] for key in (a.role, a.name)}[which]
        return self.items[which]

    def __repr__(self) -> str:
        def described(axis: Axis) -> str:
            step = f" × {axis.step:.4g} {axis.unit or ''}".rstrip() if axis.step else ""
            names = [c.name for c in self.channels if c.name and axis.role == "channel"]
            return f"{axis.name or axis.role}: {axis.size}{step}{f' {names}' if names else ''}"

        return f"Axes({', '.join(map(described, self))})"

    @property
    def every(self) -> tuple[Axis, ...]:
        """The array's axes, followed by the omitted ones."""
        return (*self.items, *self.omitted)

    @property
    def shape(self) -> Shape:
        """The shape of the array."""
        return tuple(axis.size for axis in self)

    def having(self, *roles: Role) -> list[int]:
        """Return the numbers of the axes that have any of these roles, in increasing order."""
        return [place for place, axis in enumerate(self) if axis.role in roles]

    @property
    def channel_axis(self) -> int | None:
        """The number of the axis whose role is "channel", or None. An RGB axis does not count."""
        return next(iter(self.having("channel")), None)

    @property
    def colour(self) -> bool:
        """True if the last axis holds RGB or RGBA."""
        return self.items[-1].role == "colour"

    @property
    def spanned_shape(self) -> Shape:
        """The sizes of the `spanned` axes: the shape of a slice without its colour axis."""
        return tuple(self.items[place].size for place in self.spanned)

    @property
    def plane(self) -> tuple[int, ...]:
        """The numbers of the two spanned axes that are rows and columns, in increasing order.

        They are the last two or, if one of those is shorter than `MIN_PLANE_SIDE`, the longest two.
        """
        if min(self.spanned_shape[-2:]) >= MIN_PLANE_SIDE:
            return self.spanned[-2:]
        return tuple(sorted(sorted(self.spanned, key=lambda place: self.items[place].size)[-2:]))

    @property
    def batch_axes(self) -> tuple[int, ...]:
        """The numbers of the axes that index the slices: all but the spanned axes and colour."""
        return tuple(a for a in range(len(self) - self.colour) if a not in self.spanned)

    @property
    def batch_shape(self) -> Shape:
        """The sizes of the `batch_axes`."""
        return tuple(self.items[place].size for place in self.batch_axes)

    def relative_steps(self, places: Sequence[int]) -> tuple[float, ...]:
        """Return the absolute steps of the axes numbered `places`, in the unit of the last of them.

        Where there are no units, an unknown step is 1. Any other step that is unknown, or is not a
        length, counts as the finest of the rest.
        """
        unit = self.items[places[-1]].unit
        steps = [
            abs(convert(axis.step or 1.0, axis.unit, unit))
            if axis.is_length and (axis.unit is None) == (unit is None) and (axis.step or not unit)
            else None
            for axis in (self.items[place] for place in places)
        ]
        finest = min(filter(None, steps), default=1.0)
        return tuple(step or finest for step in steps)

    def changed(self, place: int, **changes: Any) -> Axes:
        """Return a copy in which the axis numbered `place` has these fields replaced."""
        items = list(self.items)
        items[place] = replace(items[place], **changes)
        return replace(self, items=tuple(items))

    def resized(self, shape: Sequence[int]) -> Axes:
        """Return the axes of a part of the array with this shape. Origins are not moved.

        Uneven positions are dropped, so use it where only the roles and sizes matter.
        """
        items = (replace(a, size=int(n), positions=()) for a, n in zip(self, shape, strict=True))
        return replace(self, items=tuple(items))

    @property
    def direction_matrix(self) -> Array:
        """The `directions` as an array. It is the identity for an upright image."""
        return np.eye(len(self.every)) if self.directions is None else np.array(self.directions)

    def directed(self, matrix: Array) -> Axes:
        """Return a copy whose `directions` are `matrix`, or None if that is the identity."""
        upright = np.allclose(matrix, np.eye(len(matrix)), rtol=0, atol=1e-12)
        return replace(self, directions=None if upright else tuple(map(tuple, matrix.tolist())))

    def picked(self, places: Sequence[int], omitted: Sequence[int] | None = None) -> Axes:
        """Return the axes numbered `places`, in that order, with `spanned` cleared.

        `omitted` lists the axes that become the result's `omitted`, by default those that are
        omitted now. Both are indices into `every`, and an axis in neither is dropped. The
        `channels` are kept even if their axis is not.
        """
        omitted = range(len(self), len(self.every)) if omitted is None else omitted
        items, left_out = (tuple(self.every[p] for p in part) for part in (places, omitted))
        order = [*places, *omitted]
        picked = replace(self, items=items, omitted=left_out, spanned=())
        return picked.directed(self.direction_matrix[np.ix_(order, order)])

    def inserted(self, place: int, axis: Axis) -> Axes:
        """Return a copy with a new `axis` at the number `place`, and with `spanned` cleared."""
        matrix = np.eye(len(self.every) + 1)
        matrix[:-1, :-1] = self.direction_matrix
        grown = replace(self, omitted=(*self.omitted, axis)).directed(matrix)
        places = [*range(place), len(self.every), *range(place, len(self))]
        return grown.picked(places, range(len(self), len(self.every)))

    def of_channel(self, number: int) -> Axes:
        """Return the axes of the channel at index `number` by itself, with no channel axis."""
        rest = self.picked([place for place in range(len(self)) if place != self.channel_axis])
        return replace(
            rest, channels=self.channels[number : number + 1], channel_place=self.channel_axis or 0
        )

    def as_plain(self) -> dict[str, Any]:
        """Return a dictionary for JSON, without `spanned`, `channel_place` and `provenance`."""
        kept = {part.name for part in fields(self) if part.compare}
        return {
            name: value
            for name, value in asdict(replace(self, provenance=None)).items()
            if name in kept
        }

    @classmethod
    def from_plain(cls, plain: Mapping[str, Any]) -> Axes:
        """Rebuild the axes from the dictionary that `as_plain` gave."""
        items, omitted = (
            tuple(Axis(**{**axis, "positions": tuple(axis["positions"])}) for axis in plain[part])
            for part in ("items", "omitted")
        )
        channels = tuple(Channel(**channel) for channel in plain["channels"])
        directions = plain["directions"] and tuple(map(tuple, plain["directions"]))
        return cls(items, channels, omitted, directions, plain["frame"])
