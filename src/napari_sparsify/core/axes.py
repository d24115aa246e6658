"""What an image's axes are: each one's role, step, unit and origin, and the channels' names."""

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
# Of MRI series whose frames differ in contrast or phase, and of the others.
CONTRAST_WORDS = "echo echoes contrast contrasts te inversion inversions ti"
_REPEAT_WORDS = (
    "phase phases repetition repetitions dynamic dynamics cycle direction directions volume "
    "set sets encoding encodings"
)
_WORDS: dict[Role, str] = {
    "z": "z depth plane planes pln",
    "y": "y row rows",
    "x": "x col cols column columns",
    "series": f"{_TIME_WORDS} {_WAVELENGTH_WORDS} {CONTRAST_WORDS} {_REPEAT_WORDS}",
    "channel": "c ch channel channels",
    "colour": "s rgb rgba colour color samples",
    "slices": "slice slices position positions scene scenes tile well view batch",
}
# Up to this length, an axis is likelier to hold channels than a series.
FEW = 4
# Positions that are within this share of a step of an even grid are that grid.
_EVEN = 1e-3
# A patch axis that is thinner than this is not part of the plane.
THIN = 16


@dataclass(frozen=True)
class Axis:
    """One axis. Its pixels lie at ``origin + step * index``, or at `positions` if those are uneven.

    `step` is None where it is unknown, and `unit` is None for pixels. A role is only `assumed`
    where the file's program gives it to any stack, as ImageJ does with Z.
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
        """An axis whose role follows from its name and unit. Time is never a length."""
        word = next(iter(re.findall(r"[^\W\d_]+", name.lower())), "")
        roles = [role for role, words in _WORDS.items() if word in words.split()]
        role: Role = roles[0] if roles else "unknown"
        factor, unit = parse_unit(unit)
        if word in _WAVELENGTH_WORDS.split() and size <= FEW:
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
        """An axis from the position of each of its pixels."""
        places = np.asarray(positions, float)
        if not np.isfinite(places).all():
            return cls.named(name, len(places))
        step = float(f"{(places[-1] - places[0]) / max(len(places) - 1, 1):.12g}")
        axis = cls.named(name, len(places), step, unit, places[0])
        if np.abs(places - places[0] - step * np.arange(len(places))).max() <= _EVEN * abs(step):
            return axis
        return replace(axis, positions=tuple((places * parse_unit(unit)[0]).tolist()))

    @property
    def is_guess(self) -> bool:
        """Whether its role is only assumed, and nothing has given it a step but ImageJ's 1."""
        return self.assumed and self.step in (None, 1)

    @property
    def is_length(self) -> bool:
        """Whether its step, if it has one, may be taken as a distance."""
        return self.role != "series" and (self.unit is None or quantity_of(self.unit) == "length")

    def position(self, index: int) -> float:
        return self.positions[index] if self.positions else self.origin + (self.step or 0) * index

    def in_unit(self, unit: str | None) -> Axis:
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
    """`colour` is "#RRGGBB", and wavelengths are in nm."""

    name: str = ""
    colour: str | None = None
    excitation: float | None = None
    emission: float | None = None


@dataclass(frozen=True)
class Axes:
    """The axes of an array, as a sequence of `Axis`. Results carry them, and writers read them.

    Attributes
    ----------
    channels
        One for each index of the channel axis, or one for the whole image; or none.
    omitted
        Axes of length 1 that the array leaves out, such as the depth of a lone plane.
    directions
        For a rotated or sheared image: a matrix over `every` axis, whose columns are the unit
        vectors along which they run.
    frame
        For an image that is placed in a body, NIfTI's name for the frame, such as "scanner". The
        world's x, y and z then point right, forward and up.
    channel_place
        For one channel of several: where their axis was.
    spanned
        The axes that a patch spans, once they are chosen. A *slice* is those axes and colour, at
        one index of all others.
    provenance
        The header and sidecars of the scan that they were read from, for a NIfTI of the result.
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
        return cls(tuple(Axis("", int(size)) for size in shape))

    @classmethod
    def of(cls, items: Sequence[Axis], channels: Sequence[Channel] = (), **others: Any) -> Axes:
        """Axes from outside: a role that only one axis may have is left to the last with it."""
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
        """An axis by its position, name or role."""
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
        return (*self.items, *self.omitted)

    @property
    def shape(self) -> Shape:
        return tuple(axis.size for axis in self)

    def having(self, *roles: Role) -> list[int]:
        return [place for place, axis in enumerate(self) if axis.role in roles]

    @property
    def channel_axis(self) -> int | None:
        """The axis of channels that are filtered apart, which colour is not."""
        return next(iter(self.having("channel")), None)

    @property
    def colour(self) -> bool:
        return self.items[-1].role == "colour"

    @property
    def spanned_shape(self) -> Shape:
        return tuple(self.items[place].size for place in self.spanned)

    @property
    def plane(self) -> tuple[int, ...]:
        """The two spanned axes that make a frame: the last two, unless one of them is thin."""
        if min(self.spanned_shape[-2:]) >= THIN:
            return self.spanned[-2:]
        return tuple(sorted(sorted(self.spanned, key=lambda place: self.items[place].size)[-2:]))

    @property
    def batch_axes(self) -> tuple[int, ...]:
        return tuple(a for a in range(len(self) - self.colour) if a not in self.spanned)

    @property
    def batch_shape(self) -> Shape:
        return tuple(self.items[place].size for place in self.batch_axes)

    def relative_steps(self, places: Sequence[int]) -> tuple[float, ...]:
        """Steps in the last axis's unit. One that is unknown or no length counts as the finest."""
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
        items = list(self.items)
        items[place] = replace(items[place], **changes)
        return replace(self, items=tuple(items))

    def resized(self, shape: Sequence[int]) -> Axes:
        """For a part of the array, where only the roles and sizes matter."""
        items = (replace(a, size=int(n), positions=()) for a, n in zip(self, shape, strict=True))
        return replace(self, items=tuple(items))

    @property
    def direction_matrix(self) -> Array:
        return np.eye(len(self.every)) if self.directions is None else np.array(self.directions)

    def directed(self, matrix: Array) -> Axes:
        upright = np.allclose(matrix, np.eye(len(matrix)), rtol=0, atol=1e-12)
        return replace(self, directions=None if upright else tuple(map(tuple, matrix.tolist())))

    def picked(self, places: Sequence[int], omitted: Sequence[int] | None = None) -> Axes:
        """Some of `every` axis, in a new order. By default the omitted ones stay so."""
        omitted = range(len(self), len(self.every)) if omitted is None else omitted
        items, left_out = (tuple(self.every[p] for p in part) for part in (places, omitted))
        order = [*places, *omitted]
        picked = replace(self, items=items, omitted=left_out, spanned=())
        return picked.directed(self.direction_matrix[np.ix_(order, order)])

    def inserted(self, place: int, axis: Axis) -> Axes:
        matrix = np.eye(len(self.every) + 1)
        matrix[:-1, :-1] = self.direction_matrix
        grown = replace(self, omitted=(*self.omitted, axis)).directed(matrix)
        places = [*range(place), len(self.every), *range(place, len(self))]
        return grown.picked(places, range(len(self), len(self.every)))

    def of_channel(self, number: int) -> Axes:
        """The axes of one channel by itself."""
        own = self.picked([place for place in range(len(self)) if place != self.channel_axis])
        return replace(
            own, channels=self.channels[number : number + 1], channel_place=self.channel_axis or 0
        )

    def as_plain(self) -> dict[str, Any]:
        """For JSON."""
        kept = {part.name for part in fields(self) if part.compare}
        return {
            name: value
            for name, value in asdict(replace(self, provenance=None)).items()
            if name in kept
        }

    @classmethod
    def from_plain(cls, plain: Mapping[str, Any]) -> Axes:
        items, omitted = (
            tuple(Axis(**{**axis, "positions": tuple(axis["positions"])}) for axis in plain[part])
            for part in ("items", "omitted")
        )
        channels = tuple(Channel(**channel) for channel in plain["channels"])
        directions = plain["directions"] and tuple(map(tuple, plain["directions"]))
        return cls(items, channels, omitted, directions, plain["frame"])
