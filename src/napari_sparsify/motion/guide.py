"""What a user tells registration to follow: a channel, a mask, or another recording's image."""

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
from .reading import reduced_copies_of, weights_of

# A movie that is given as a template is averaged over at most so many frames.
_MOST_FRAMES = 256


@dataclass(frozen=True, eq=False)
class Guide:
    """The checked `channel`, `mask` and `template` of `register`. Each is None if it was not given.

    The arrays are on the grid of the downsampled copies in which motion is estimated.

    Attributes
    ----------
    channel
        The number of the one channel to estimate the motion from.
    mask
        (*axes): the weight of each pixel of a copy.
    template
        (channels, *axes): the copy of the image that the frames are to be registered to.
    """

    channel: int | None = None
    mask: Array | None = None
    template: Array | None = None

    @classmethod
    def of(cls, axes: Axes, channel: int | str | None, mask: Any, template: Any) -> Guide:
        """Check the arguments of `register` for a series with these `axes`, and make a guide."""
        guide = cls(None if channel is None else _channel_number(axes, channel))
        if mask is not None:
            guide = replace(guide, mask=weights_of(_mask_of(axes, mask)))
        if template is not None:
            guide = replace(guide, template=guide._template_copy(axes, template))
        return guide

    def chosen(self, axes: Axes, indices: list[Shape]) -> list[Shape]:
        """Return the slices' `indices` that lie in the chosen channel, or all if there is none.

        Each index is one slice's position along ``axes.batch_axes``, the axes that are not part of
        a frame or the series.
        """
        if self.channel is None or axes.channel_axis is None:
            return indices
        return [
            at for at in indices if at[axes.batch_axes.index(axes.channel_axis)] == self.channel
        ]

    def _template_copy(self, axes: Axes, template: Any) -> Array:
        """Return the copy (channels, *axes) of the user's `template`.

        That may be one image for all channels, a frame with its channels, or a movie to average.
        """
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
        copies, _ = reduced_copies_of(picture, axes, indices, slice(0, 1))
        return np.asarray(copies[:][0])  # `[:]` reads them, and there is only one frame


def _channel_number(axes: Axes, channel: int | str) -> int:
    """Return the index of the user's `channel`, a number or a name, or raise `InputError`."""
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
    """Return the user's `mask` as 0 and 1 in a frame's shape. One plane may serve a volume."""
    marked = np.nan_to_num(np.ma.filled(load(as_image(mask, "mask").data[...]), 0)) != 0
    space, shape = axes.spanned[1:], axes.spanned_shape[1:]
    for places in (sorted(space), sorted(axes.plane)):
        if marked.squeeze().shape == tuple(axes[place].size for place in places):
            if not marked.any():
                raise InputError("The mask marks no pixel. Mark the part that is to be followed.")
            transposed = marked.squeeze().transpose([places.index(p) for p in space if p in places])
            return np.broadcast_to(transposed, shape).astype(np.float32)
    sides = tuple(axes[place].size for place in sorted(space))
    raise InputError(f"The mask has shape {marked.shape}, and it needs one frame's, {sides}.")
