"""Fitting an image's axes into those of a format, and the record that restores them.

A format's standard fields hold all that they can, for other programs. Our record beside them has
the settings and the original axes. Those axes are used only while the standard fields are
unchanged.

The record is a dictionary with our version under `KEY`, and the entries "settings", "axes", "order"
and "valid_for". `Slots.record` makes it.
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

# The name under which a file's metadata holds our record.
KEY = "napari-sparsify"
# This saved setting marks a magnitude image that has not been denoised.
HAS_FLOOR = "has_noise_floor"
# This saved setting marks a reconstruction whose missing samples were filled in.
UNDERSAMPLED = "undersampled"


@dataclass(frozen=True)
class Slots:
    """The assignment of an image's `axes` to the axes of a format, which are named by letters.

    `places` maps each letter that is used, in the order of storage, to an index into `axes.every`.
    """

    axes: Axes
    places: Mapping[str, int]

    @classmethod
    def of(cls, axes: Axes, order: str, format_name: str, *, volume: bool = False) -> Slots:
        """Assign each axis to one of the letters in `order`, such as "TCZYX".

        Those stand for time, channel, z, y and x, and S for the samples of RGB. Without the letter
        S, colour is stored as channels. An axis whose own letter is taken gets another that is
        free. `volume` is for NIfTI: x and y keep their letters even where one has length 1, and a
        second series axis prefers C to Z. If the axes do not fit, the `InputError` names the
        format.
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

        def rank(place: int) -> tuple[bool, ...]:
            """Return a key by which the axes with the clearest roles choose their letters first."""
            axis = every[place]
            unsure = axis.role in ("slices", "unknown")
            untimed = quantity_of(axis.unit) != "time"
            return axis.size == 1, unsure, axis.role == "series", untimed, axis.name == "echo"

        for place in sorted(set(range(len(every))) - set(plane), key=rank):
            axis = every[place]
            is_distance = axis.is_length and axis.unit is not None and axis.step not in (None, 1)
            is_depth = is_distance or axis.role in SPACE or (axis.name == "slice" and axis.step)
            by_role = {"colour": "SC", "channel": "C", "series": "TCZ" if volume else "TZC"}
            preferred = by_role.get(axis.role, "ZTC" if is_depth else "TZC")
            if free := [x for x in preferred if x in order and x not in places]:
                places[free[0]] = place
            elif axis.size > 1:
                raise InputError(
                    f"{format_name} holds only the axes {', '.join(order)}, which {axes} "
                    "does not fit. Save it in parts."
                )
        return cls(axes, {letter: places[letter] for letter in order if letter in places})

    def __getitem__(self, letter: str) -> Axis:
        """Return the axis stored under `letter`, or one of length 1 if the letter is unused.

        Its calibration is dropped unless that suits the letter: a time for T, a length for Z, Y and
        X.
        """
        if letter not in self.places:
            return Axis("", 1)
        axis = self.axes.every[self.places[letter]]
        timed = letter == "T" and (axis.unit is None or quantity_of(axis.unit) == "time")
        fits = timed or (letter in "ZYX" and axis.is_length)
        return axis if fits else Axis(axis.name, axis.size, axis.role)

    @property
    def shape(self) -> Shape:
        """The shape of the stored array, with one size for each letter."""
        return tuple(self[letter].size for letter in self.places)

    @property
    def order(self) -> list[int]:
        """The indices of the array's axes: any with no letter, then the rest in stored order."""
        stored = [place for place in self.places.values() if place < len(self.axes)]
        return [place for place in range(len(self.axes)) if place not in stored] + stored

    def arranged(self, values: Shape) -> Shape:
        """Turn one size for each axis of the array into one for each letter, 1 if it has none."""
        return tuple(values[p] if p < len(values) else 1 for p in self.places.values())

    def stored_key(self, key: Region) -> Region:
        """Return the region of the stored array that holds the region `key` of the image."""
        return tuple(key[p] if p < len(key) else slice(0, 1) for p in self.places.values())

    def stored(self, data: Source) -> Source:
        """Return the array, or a part of it, rearranged to have one axis for each letter."""
        return data.transpose(self.order).reshape(self.arranged(data.shape))

    def record(self, settings: Mapping[str, Any], standard: Any) -> dict[str, Any]:
        """Return our record for the file: the version, the `settings` and the original axes.

        `standard` has the format's standard fields, in a form that JSON can hold. Their digest is
        recorded, for `checked`.
        """
        axes = {"axes": self.axes.as_plain(), "order": self.order, "valid_for": _digest(standard)}
        return {KEY: VERSION, "settings": dict(settings), **axes}


def _digest(standard: Any) -> str:
    return hashlib.sha256(json.dumps(standard, sort_keys=True).encode()).hexdigest()[:16]


def parse_record(text: str | None) -> dict[str, Any] | None:
    """Return the record in a file's comment or description, or None if it is any other text."""
    return dict(json.loads(text)) if text and text.startswith(f'{{"{KEY}"') else None


def checked(record: Mapping[str, Any] | None, standard: Any) -> Mapping[str, Any] | None:
    """Return the record, without its axes if the `standard` fields have changed since the save."""
    if record is None or record.get("valid_for") == _digest(standard):
        return record
    return {name: value for name, value in record.items() if name != "axes"}


def in_recorded_order(data: Source, axes: Axes, order: list[int]) -> Source:
    """Invert `Slots.stored` for any level of a pyramid, given the saved `axes` and `order`.

    `data` is as a reader gave it, with or without axes of length 1. `order` is `Slots.order`. The
    result has one axis for each of the `axes`, in their order.
    """
    sizes = iter([size for size in data.shape if size > 1])
    shape = [next(sizes, 1) if axes[place].size > 1 else 1 for place in order]
    return data.reshape(shape).transpose(np.argsort(order).tolist())


def restored(image: Image, record: Mapping[str, Any] | None) -> Image:
    """Return a freshly read image with the settings and axes that its `record` holds.

    With no recorded axes, as in another program's file, the axes of length 1 are left out instead.
    Those with a step or an origin stay in `Axes.omitted`.
    """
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
    calibrated = [
        p for p, axis in enumerate(axes.every) if p not in kept and (axis.step or axis.origin)
    ]
    key = tuple(slice(None) if place in kept else 0 for place in range(len(axes)))
    return replace(
        on_every_level(image, lambda data: data[key]), axes=axes.picked(kept, calibrated)
    )
