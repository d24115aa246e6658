"""Applying a user's keywords to an image's axes, and giving roles to axes that have none.

In these functions, `known` is the image's `Axes` as they are known so far.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import TypeAlias

import numpy as np

from .axes import MAX_CHANNELS_GUESSED, SPACE, Axes, Axis, Role
from .checks import choice, positive_number, whole_number
from .errors import InputError, InputTypeError
from .units import parse_unit, quantity_of

# An axis by its number or its name.
AxisOption: TypeAlias = int | str
# The axis of the channels, "auto" to go by the axes' roles, or None if there is none.
ChannelAxis: TypeAlias = AxisOption | None
# A letter for each axis, or a name for each.
AxisNames: TypeAlias = str | Sequence[str] | None
# The time of each frame, or one step between frames.
Times: TypeAlias = float | Sequence[float] | None
# One unit for all spatial axes, or a unit for each axis.
UnitOption: TypeAlias = str | Sequence[str | None] | None

# What each letter of ``axis_names`` stands for.
LETTERS: dict[str, Role] = {
    "T": "series",
    "C": "channel",
    "Z": "z",
    "Y": "y",
    "X": "x",
    "S": "colour",
    "Q": "slices",
    "?": "unknown",
}
# napari takes a last axis of 3 or 4 for colour when the two before it are longer than this.
_LEAST_COLOUR_SIDE = 30


def letters_of(axes: Axes) -> str:
    """Return the axes' roles as in ``axis_names``, such as "TYX". A guessed role is "?"."""
    letter = {role: letter for letter, role in LETTERS.items()}
    return "".join("?" if a.is_guess else letter[a.role] for a in axes)


def resolve_axes(
    known: Axes,
    axes: Sequence[AxisOption] | None = None,
    channel_axis: ChannelAxis = "auto",
    rgb: bool | None = None,
    axis_names: AxisNames = None,
    spacing: Sequence[float] | None = None,
    unit: UnitOption = None,
) -> Axes:
    """Return the `known` axes as these keywords of `denoise` describe them, with `spanned` set.

    `axes` names the two or three axes that a patch spans. If it and `axis_names` are both None, a
    choice that is already in ``known.spanned`` is kept. Failing that, a patch spans the spatial
    axes, made up to a plane as in `_default_span`. In either of these cases only the last three
    count. Axes of length 1 are never spanned, and a spanned axis with no role gets a free one of x,
    y and z.

    `channel_axis` and `rgb` are applied by `_with_channels`, `axis_names` by `renamed`, and
    `spacing` and `unit` by `rescaled`.
    """
    if len(known) < 2:
        raise InputError(f"An image needs at least two axes; this has shape {known.shape}.")
    if axes is not None and not isinstance(axes, Sequence | np.ndarray):
        raise InputTypeError(f"axes must list two or three axes, such as (1, 2), not {axes!r}.")
    known = renamed(known, axis_names)
    spanned = None if axes is None else sorted(axis_number(known, "axes", axis) for axis in axes)
    if spanned is not None and (len(set(spanned)) != len(spanned) or len(spanned) not in (2, 3)):
        raise InputError(f"axes must be two or three different axes, not {axes}.")
    known = _with_channels(known, spanned or [], channel_axis, rgb)
    if spanned is None:
        named = [place for place, x in enumerate(_letters(known, axis_names)) if x in "ZYX"]
        earlier = [a for a in known.spanned if a not in known.having("channel", "colour")]
        kept = axis_names is None and len(earlier) > 1
        spanned = sorted(earlier if kept else {*_default_span(known), *named})[-3:]
    spanned = [place for place in spanned if known[place].size > 1]
    if len(spanned) < 2:
        raise InputError(
            f"An image of shape {known.shape} is too small: patches need two axes longer than 1."
        )
    known = replace(known, spanned=tuple(spanned))
    depth_first = [place for place in spanned if place not in known.plane] + list(known.plane)
    free = [role for role in SPACE if not known.having(role)]
    for place in reversed(depth_first):
        if known[place].role == "unknown" and free:
            known = with_role(known, place, free.pop())
    return rescaled(known, spacing, unit)


def axis_number(known: Axes, name: str, axis: object) -> int:
    """Return the number, from 0, of the `axis` that a user gave by number, name, role or letter.

    `name` is the keyword that it was passed as, for error messages.
    """
    if not isinstance(axis, str):
        return whole_number(name, axis, -len(known), len(known) - 1) % len(known)
    for place, candidate in enumerate(known):
        if axis.lower() in (candidate.name.lower(), candidate.role):
            return place
    role = Axis.named(axis, MAX_CHANNELS_GUESSED + 1).role
    if len(axis) == 1 and role != "unknown" and known.having(role):
        return known.having(role)[0]
    names = ", ".join(candidate.name or "unnamed" for candidate in known)
    raise InputError(f"{name} has no axis {axis!r} among {names}. Pass its number, or axis_names=.")


def with_role(known: Axes, place: int, role: Role) -> Axes:
    """Return the axes with a new `role` for the one numbered `place`, and a name to match.

    An axis in a unit of time is never made spatial, and one that becomes a series loses its unit of
    length. The channels' descriptions are dropped if the channel axis changes.
    """
    axis = known[place]
    if role == axis.role or (role in SPACE and quantity_of(axis.unit) == "time"):
        return known
    unit = axis.unit
    if role == "series" and quantity_of(unit) == "length":
        unit = None
    elif role in SPACE and unit is None and axis.step and axis.role == "unknown":
        unit = next((known[other].unit for other in known.having("x", "y")), None)
    name = {"series": "t", "channel": "c", "colour": "rgb", "slices": "slice", "unknown": ""}
    # A name that gave the old role would now mislead.
    label = axis.name if axis.role == "unknown" and axis.name else name.get(role, role)
    channels = () if "channel" in (role, axis.role) else known.channels
    return replace(known.changed(place, role=role, unit=unit, name=label), channels=channels)


def _letters(known: Axes, axis_names: AxisNames) -> str:
    """Return `axis_names` as one string of `LETTERS`, also if it is a list of names.

    None gives "". A name in a list stands for the role that `Axis.named` gives it. Nothing is
    checked here.
    """
    if not isinstance(axis_names, list | tuple):
        return "" if axis_names is None else str(axis_names).upper()
    sizes = [*known.shape, *[1] * len(axis_names)]
    named = [Axis.named(str(name), size) for name, size in zip(axis_names, sizes, strict=False)]
    return "".join(a.name if a.name in LETTERS else letters_of(Axes((a,))) for a in named)


def renamed(known: Axes, axis_names: AxisNames) -> Axes:
    """Return the axes with the roles and names that ``axis_names`` gives. None changes nothing.

    A "?" takes away an axis's role, unless that role was only `assumed`, which then stays.
    """
    if axis_names is None:
        return known
    letters = _letters(known, axis_names)
    once = [letter for letter in letters if letter in "CZYXS"]
    if (
        len(letters) != len(known)
        or len(set(once)) < len(once)
        or not set(letters) <= set(LETTERS)
        or ("S" in letters and (letters[-1] != "S" or known.shape[-1] not in (3, 4)))
    ):
        raise InputError(
            f"axis_names needs one of T, C, Z, Y, X, S (colour, last) or Q for each of "
            f"{known.shape}, and no role twice, not {axis_names!r}."
        )
    for place, letter in enumerate(letters):
        if letter != "?" or not known[place].assumed:
            known = with_role(known.changed(place, assumed=False), place, LETTERS[letter])
        if not isinstance(axis_names, str) and axis_names[place] not in LETTERS:
            known = known.changed(place, name=axis_names[place])
    return known


def _with_channels(
    known: Axes, spanned: Sequence[int], channel_axis: ChannelAxis, rgb: bool | None
) -> Axes:
    """Give the roles "channel" and "colour" as `channel_axis` and `rgb` ask.

    `spanned` lists the axes that the user chose for patches, and may be empty. With "auto", the
    known roles stay, except that a spanned axis loses either of these two. A last axis with no role
    is then taken for colour if it has 3 or 4 values, behind two axes longer than
    `_LEAST_COLOUR_SIDE`. With None there is no channel axis, and colour only if `rgb` is True.

    `rgb` says whether channels on the last axis are colour, and None leaves that to the axis's role
    and size. An axis that no longer holds channels or colour becomes "slices".
    """
    shape, last = known.shape, len(known) - 1
    if rgb and (len(shape) < 3 or shape[-1] not in (3, 4)):
        raise InputError(f"rgb=True needs a last axis of 3 or 4, but the shape is {shape}.")
    unnamed = known[last].role == "unknown"
    if isinstance(channel_axis, str) and channel_axis == "auto":
        for place in set(known.having("channel", "colour")) & set(spanned):
            known = with_role(known, place, "unknown")
        looks_rgb = (
            len(shape) > 2 and shape[-1] in (3, 4) and min(shape[-3:-1]) > _LEAST_COLOUR_SIDE
        )
        if not (rgb or known.colour or (unnamed and looks_rgb and last not in spanned)):
            return known
        channel: int | None = last
        colour = rgb is None or rgb
    else:
        channel = None if channel_axis is None else axis_number(known, "channel_axis", channel_axis)
        if rgb and channel != last and not known.colour:
            raise InputError("With rgb=True the channels are the last axis: omit channel_axis.")
        usual = known.colour or (unnamed and shape[-1] == 3)
        colour = channel == last and (usual if rgb is None else rgb)
    if channel in spanned:
        raise InputError(f"Axis {channel} is both in axes and the channel_axis. Choose one.")
    displaced = [] if colour else known.having("channel")
    if known.colour and (rgb is False or (channel is None and not rgb)):
        displaced.append(last)
    for place in set(displaced) - {channel}:
        known = with_role(known, place, "slices")
    return (
        known if channel is None else with_role(known, channel, "colour" if colour else "channel")
    )


def _default_span(known: Axes) -> list[int]:
    """Return the numbers of the spatial axes that are longer than 1.

    If those make no plane, the last axes of unknown role are added, and failing those the last that
    are a series or slices.
    """

    def long(*roles: Role) -> list[int]:
        return [place for place in known.having(*roles) if known[place].size > 1]

    space = long(*SPACE)
    missing = 2 if not known.having("y", "x") else 2 - len(space)
    space += long("unknown")[::-1][: max(missing, 0)]
    return space + long("series", "slices")[::-1][: max(2 - len(space), 0)]


def guess_roles(known: Axes) -> Axes:
    """Guess the plane and the channels of a layer or file whose axes do not name them.

    If no axis is y or x, those roles go to the last two unknown axes of 8 pixels or more, or
    failing that the longest. If just one unknown axis is left with 2 to `MAX_CHANNELS_GUESSED`
    pixels, and there are no channels or colour yet, it becomes the channels. Otherwise such an
    axis becomes "slices" if it is the last.
    """
    if not known.having("y", "x"):
        free = known.having("unknown")
        plane = sorted(
            sorted(free, key=lambda place: min(known[place].size, 2 * MAX_CHANNELS_GUESSED))[-2:]
        )
        for place, role in zip(reversed(plane), reversed(SPACE), strict=False):
            known = with_role(known, place, role)
    short = [
        place for place in known.having("unknown") if 1 < known[place].size <= MAX_CHANNELS_GUESSED
    ]
    if len(short) == 1 and not known.having("channel", "colour"):
        return with_role(known, short[0], "channel")
    last = len(known) - 1
    return with_role(known, last, "slices") if last in short else known


def rescaled(known: Axes, spacing: Sequence[float] | None, unit: UnitOption) -> Axes:
    """Return the axes converted to `unit`, and then with the steps in `spacing`.

    One `unit` applies to all spatial axes. Without it, `spacing` is in each axis's unit, or in µm
    for a spatial axis that has none. One `spacing` is the side of a square pixel. A sequence of
    either has a value for every axis, for all but channels and colour, or for the spanned axes.

    An axis that had a step but no unit keeps that number, now in `unit`. An axis with no role
    becomes a series if it is given a unit of time. Channels and colour are never changed.
    """
    units: dict[int, str | None] = {}
    if isinstance(unit, str):
        units = dict.fromkeys(known.having(*SPACE), unit)
    elif unit is not None:
        units = dict(zip(_places_of(known, "unit", len(unit)), unit, strict=True))
    steps = {}
    if spacing is not None:
        values = [positive_number("spacing", step) for step in np.ravel(spacing).tolist()]
        if len(values) == 1:  # the side of a square pixel
            steps = dict.fromkeys(
                known.having("y", "x") or (known if known.spanned else resolve_axes(known)).plane,
                values[0],
            )
        else:
            steps = dict(zip(_places_of(known, "spacing", len(values)), values, strict=True))
    for place in {*units, *steps} - {*known.having("channel", "colour")}:
        axis = known[place]
        default_unit = "µm" if axis.role in SPACE else ""
        factor, symbol = parse_unit(units.get(place, axis.unit or default_unit))
        if axis.role in SPACE and symbol is not None and quantity_of(symbol) != "length":
            raise InputError(
                f"{symbol!r} is not a unit of length, and axis {place} is space. Use one such "
                "as 'µm', 'nm' or 'mm'; for time, name that axis T in axis_names."
            )
        if quantity_of(symbol) == "time" and axis.role == "unknown":
            axis = replace(axis, name=axis.name or "t", role="series")
        if axis.unit is None:
            axis = replace(axis, step=axis.step and axis.step * factor)
        axis = axis.in_unit(symbol)
        if place in steps:
            axis = replace(axis, step=steps[place] * factor, positions=(), assumed=False)
        axis = replace(axis, unit=symbol if axis.step or axis.origin else None)
        known = known.changed(place, **vars(axis))
    return known


def timed_axis(axis: Axis, times: Times, unit: str) -> Axis:
    """Return `axis` as a series at these `times`, whose `unit` is "s" or "ms".

    `times` has one value for each index, or is one step between frames that start at 0.
    """
    choice("unit", unit, dict.fromkeys(("s", "ms")))
    try:
        values = np.array(times, float).ravel()
    except (TypeError, ValueError):
        values = np.array([np.nan])
    if len(values) not in (1, axis.size):
        raise InputError(
            f"There are {len(values)} times for {axis.size} frames. Give one for each."
        )
    if not np.isfinite(values).all() or (values < 0).any() or not values.any():
        raise InputError(f"Times must be numbers that are not negative, and not all 0: {times!r}.")
    values = values * np.arange(axis.size) if len(values) == 1 else values
    return replace(Axis.at(axis.name or "t", values, unit), role="series")


def _places_of(known: Axes, name: str, count: int) -> Sequence[int]:
    """Return the numbers of the axes that `count` values of the keyword `name` refer to.

    They are all axes, all but channels and colour, or the spanned axes: the first of these that has
    `count` members. If none has, an `InputError` is raised.
    """
    every = range(len(known))
    without_channels = [place for place in every if place not in known.having("channel", "colour")]
    for places in (every, without_channels, sorted(known.spanned)):
        if len(places) == count:
            return places
    raise InputError(f"{name} needs a value for each axis of {known.shape}, or for each of axes.")
