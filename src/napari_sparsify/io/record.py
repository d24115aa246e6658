"""Fitting any axes into a format's five, and the record that lets them be read back whole.

The standard fields hold all that they can, for other programs. Our record beside them has the
settings and the axes as they were. Its axes count only while those fields are unchanged.
"""

from __future__ import annotations

import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ..core.axes import SPACE, Axes, Axis
from ..core.errors import InputError
from ..core.files import VERSION
from ..core.image import Image
from ..core.types import Region, Shape, Source
from ..core.units import quantity_of
from .scenes import on_every_level

KEY = "napari-sparsify"
# Among the saved settings of a magnitude image that has not been denoised.
HAS_FLOOR = "has_noise_floor"
# Among those of a reconstruction whose missing samples were filled in.
UNDERSAMPLED = "undersampled"


@dataclass(frozen=True)
class Slots:
    """For each letter that a format stores, in its order: which of `every` axis goes there."""

    axes: Axes
    places: Mapping[str, int]

    @classmethod
    def of(cls, axes: Axes, order: str, format_name: str, *, volume: bool = False) -> Slots:
        """`order` has the format's letters. Without S, colour is stored as channels.

        A `volume` keeps x, y and z in their own places, even where one has length 1.
        """
        every = axes.every
        space = [place for role in SPACE for place in axes.having(role)]
        # A scan across depth has no y. Its plane goes where every program looks for a plane.
        plane = [*axes.having("y"), *axes.having("x")]
        plane = plane if len(plane) == 2 else list(axes.plane if axes.spanned else space[-2:])
        roles = [axis.role for axis in every]
        if volume and "y" in roles and "x" in roles:
            plane = [roles.index("y"), roles.index("x")]
        places = dict(zip("YX", plane, strict=True))

        def urgency(place: int) -> tuple[bool, ...]:
            axis = every[place]
            unsure = axis.role in ("slices", "unknown")
            untimed = quantity_of(axis.unit) != "time"
            return axis.size == 1, unsure, axis.role == "series", untimed, axis.name == "echo"

        for place in sorted(set(range(len(every))) - set(plane), key=urgency):
            axis = every[place]
            distance = axis.is_length and axis.unit is not None and axis.step not in (None, 1)
            wishes = {"colour": "SC", "channel": "C", "series": "TCZ" if volume else "TZC"}.get(
                axis.role,
                "ZTC"
                if distance or axis.role in SPACE or (axis.name == "slice" and axis.step)
                else "TZC",
            )
            if free := [x for x in wishes if x in order and x not in places]:
                places[free[0]] = place
            elif axis.size > 1:
                raise InputError(
                    f"{format_name} holds only the axes {', '.join(order)}, which {axes} "
                    "does not fit. Save it in parts."
                )
        return cls(axes, {letter: places[letter] for letter in order if letter in places})

    def __getitem__(self, letter: str) -> Axis:
        """The axis as the standard fields may give it: without a step or unit that does not fit."""
        if letter not in self.places:
            return Axis("", 1)
        axis = self.axes.every[self.places[letter]]
        timed = letter == "T" and (axis.unit is None or quantity_of(axis.unit) == "time")
        fits = timed or (letter in "ZYX" and axis.is_length)
        return axis if fits else Axis(axis.name, axis.size, axis.role)

    @property
    def shape(self) -> Shape:
        return tuple(self[letter].size for letter in self.places)

    @property
    def order(self) -> list[int]:
        """The array's axes in the order of storage."""
        stored = [place for place in self.places.values() if place < len(self.axes)]
        return [place for place in range(len(self.axes)) if place not in stored] + stored

    def arranged(self, values: Shape) -> Shape:
        """One value for each axis of the array, as one for each letter."""
        return tuple(values[p] if p < len(values) else 1 for p in self.places.values())

    def stored_key(self, key: Region) -> Region:
        return tuple(key[p] if p < len(key) else slice(0, 1) for p in self.places.values())

    def stored(self, data: Source) -> Source:
        """The array, or a part of it, with one axis for each letter."""
        return data.transpose(self.order).reshape(self.arranged(data.shape))

    def record(self, settings: Mapping[str, Any], standard: Any) -> dict[str, Any]:
        axes = {"axes": self.axes.as_plain(), "order": self.order, "valid_for": _digest(standard)}
        return {KEY: VERSION, "settings": dict(settings), **axes}


def _digest(standard: Any) -> str:
    return hashlib.sha256(json.dumps(standard, sort_keys=True).encode()).hexdigest()[:16]


def parse_record(text: str | None) -> dict[str, Any] | None:
    return dict(json.loads(text)) if text and text.startswith(f'{{"{KEY}"') else None


def checked(record: Mapping[str, Any] | None, standard: Any) -> Mapping[str, Any] | None:
    """The record, without its axes if another program has changed the standard fields since."""
    if record is None or record.get("valid_for") == _digest(standard):
        return record
    return {name: value for name, value in record.items() if name != "axes"}


def in_recorded_order(data: Source, axes: Axes, order: list[int]) -> Source:
    """The inverse of `Slots.stored`, for any level of a pyramid."""
    sizes = iter([size for size in data.shape if size > 1])
    shape = [next(sizes, 1) if axes[place].size > 1 else 1 for place in order]
    return data.reshape(shape).transpose(np.argsort(order).tolist())


def restored(image: Image, record: Mapping[str, Any] | None) -> Image:
    """The image as it was saved. Of any other file's, the axes of length 1 are left out."""
    settings = dict((record or {}).get("settings", {}))
    image = replace(image, magnitude=settings.pop(HAS_FLOOR, image.magnitude), settings=settings)
    if record is not None and "axes" in record:
        axes, order = Axes.from_plain(record["axes"]), record["order"]
        axes = replace(axes, provenance=image.axes.provenance)
        return replace(
            on_every_level(image, lambda a: in_recorded_order(a, axes, order)), axes=axes
        )
    axes = image.axes
    kept = [place for place, axis in enumerate(axes) if axis.size > 1]
    if len(kept) < 2:
        kept = sorted({*kept, *axes.having("y", "x")})
    told = [p for p, axis in enumerate(axes.every) if p not in kept and (axis.step or axis.origin)]
    key = tuple(slice(None) if place in kept else 0 for place in range(len(axes)))
    return replace(on_every_level(image, lambda data: data[key]), axes=axes.picked(kept, told))
