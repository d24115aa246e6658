"""What a user tells registration to go by: a channel, a mask, or another recording's picture."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ..core.arrays import as_double, load
from ..core.axes import Axes
from ..core.checks import whole_number
from ..core.errors import InputError
from ..core.image import as_image
from ..core.slices import sample_items
from ..core.types import Array, Shape
from .reading import copies_of, weights_of

# Of a movie that is given as a template.
_MOST_FRAMES = 256


@dataclass(frozen=True, eq=False)
class Guide:
    """`mask` weights a copy's pixels, and `template` is the copy (channels, *axes) to rest on."""

    channel: int | None = None
    mask: Array | None = None
    template: Array | None = None

    @classmethod
    def of(cls, axes: Axes, channel: int | str | None, mask: Any, template: Any) -> Guide:
        """For a series with these `axes`, from the arguments of `register`."""
        guide = cls(None if channel is None else _channel_number(axes, channel))
        if mask is not None:
            guide = replace(guide, mask=weights_of(_mask_of(axes, mask)))
        if template is not None:
            guide = replace(guide, template=guide._copy_of(axes, template))
        return guide

    def chosen(self, axes: Axes, indices: list[Shape]) -> list[Shape]:
        """Those of some slices' `indices` that the motion is taken from."""
        if self.channel is None or axes.channel_axis is None:
            return indices
        return [
            at for at in indices if at[axes.batch_axes.index(axes.channel_axis)] == self.channel
        ]

    def _copy_of(self, axes: Axes, template: Any) -> Array:
        source, (series, *space) = as_image(template, "template").data, axes.spanned
        frame = (*axes.shape[:series], *axes.shape[series + 1 :])
        if source.shape == tuple(axes[place].size for place in sorted(space)):
            sides = [n if place in space else 1 for place, n in enumerate(axes.shape)]
            picture = as_double(load(source[...])).reshape(sides)
            picture = np.broadcast_to(picture, (*frame[:series], 1, *frame[series:]))
        elif source.shape == frame:
            picture = np.expand_dims(as_double(load(source[...])), series)
        elif (*source.shape[:series], *source.shape[series + 1 :]) == frame:
            times = sample_items(range(source.shape[series]), _MOST_FRAMES)
            frames = (load(source[*[slice(None)] * series, at : at + 1]) for at in times)
            picture = np.asarray(sum(map(as_double, frames))) / len(times)
        else:
            raise InputError(
                f"The template has shape {tuple(source.shape)}. It must be a picture with a "
                f"frame's shape, {frame}, or a registered movie of such frames."
            )
        if any(axes[place].size > 1 for place in axes.batch_axes if place != axes.channel_axis):
            raise InputError("A template is for one scene. Register each position by itself.")
        indices = self.chosen(axes, list(np.ndindex(axes.batch_shape)))
        axes = axes.resized(picture.shape)
        return np.asarray(copies_of(picture, axes, indices, slice(0, 1))[0][:][0])


def _channel_number(axes: Axes, channel: int | str) -> int:
    if axes.channel_axis is None:
        raise InputError(
            "The image has no separate channels. Leave channel out, or pass channel_axis=."
        )
    if not isinstance(channel, str):
        return whole_number("channel", channel, 0, axes[axes.channel_axis].size - 1)
    if (names := [known.name for known in axes.channels]).count(channel) != 1:
        raise InputError(f"{channel!r} does not name one of the channels {names}. Give its number.")
    return names.index(channel)


def _mask_of(axes: Axes, mask: Any) -> Array:
    marked = np.ma.filled(load(as_image(mask, "mask").data[...]), 0) != 0
    space, shape = axes.spanned[1:], axes.spanned_shape[1:]
    for places in (sorted(space), sorted(axes.plane)):
        if marked.squeeze().shape == tuple(axes[place].size for place in places):
            if not marked.any():
                raise InputError("The mask marks no pixel. Mark the part that is to be followed.")
            turned = marked.squeeze().transpose([places.index(p) for p in space if p in places])
            return np.broadcast_to(turned, shape).astype(np.float32)
    sides = tuple(axes[place].size for place in sorted(space))
    raise InputError(f"The mask has shape {marked.shape}, and it needs one frame's, {sides}.")
