"""Converting a TIFF's ways of storing colour to plain intensities, or to RGB on the last axis."""

from __future__ import annotations

from dataclasses import replace
from functools import partial

import numpy as np

from ..core.axes import Axes, Axis, Channel
from ..core.errors import InputError
from ..core.image import Image
from ..core.libraries import tifffile
from ..core.types import Array, Source
from .scenes import hex_colour, on_every_level

# From ITU-R BT.601's weights, at the full range that TIFF and JPEG use.
_FROM_YCBCR = np.array([[1, 0, 1.402], [1, -0.344136, -0.714136], [1, 1.772, 0]], np.float32)


def with_plain_colours(image: Image, page: tifffile.TiffPage, kind: str) -> Image:
    """Return the image as intensities or RGB, following the photometric tag of its `page`.

    `image` is lazy and has the file's axes, of which one named "s" is the samples of a pixel. Those
    become colour on the last axis, or channels if they are not RGB. `kind` is tifffile's kind of
    series, such as "imagej" or "ome". CMYK and Lab raise `InputError`.
    """
    stored_as = tifffile.PHOTOMETRIC(page.photometric).name
    if stored_as in ("SEPARATED", "CIELAB", "ICCLAB", "ITULAB"):
        raise InputError("it has CMYK or Lab colours. Save it as grey or RGB.")
    if stored_as == "PALETTE" and page.colormap is not None:
        image = _through_palette(image, page.colormap, kind)
    # ImageJ's inverting table only changes the display: its measurements are of the values.
    elif stored_as == "MINISWHITE" and kind != "imagej":
        top = 2**page.bitspersample - 1 if image.dtype.kind in "bu" else 0
        image = on_every_level(image, lambda a: ~a if a.dtype == bool else top - a)
    names = [axis.name for axis in image.axes]
    if "s" not in names:
        return image
    place, last = names.index("s"), len(names) - 1
    count, planar = image.shape[place], place < last
    # tifffile calls any three or four planes RGB, so in its files only three of 8 bits count.
    # "shaped" is the kind of a series that tifffile wrote.
    doubtful = planar and kind == "shaped" and (count, image.dtype) != (3, np.uint8)
    # ImageJ's true RGB has 8 bits. It stores a composite of three deeper channels the same way.
    doubtful |= kind == "imagej" and image.dtype != np.uint8
    if stored_as not in ("RGB", "YCBCR") or count not in (3, 4) or doubtful:
        items = image.axes.changed(place, name="c", role="channel").items
        return replace(image, axes=Axes.of(items, image.axes.channels))
    order = [*range(place), *range(place + 1, last + 1), place]
    axes = image.axes.picked(order).changed(last, name="rgb", role="colour")
    image = replace(on_every_level(image, lambda data: data.transpose(order)), axes=axes)
    decoded = page.compression in (6, 7, 34892, 33007)  # JPEG's decoder gives RGB
    return on_every_level(image, _to_rgb) if stored_as == "YCBCR" and not decoded else image


def _to_rgb(data: Source) -> Source:
    """Convert integer YCbCr on the last axis to RGB of the same dtype."""
    top = np.iinfo(data.dtype).max
    middle = np.array([0, (top + 1) / 2, (top + 1) / 2], np.float32)
    return ((data - middle) @ _FROM_YCBCR.T).round().clip(0, top).astype(data.dtype)


def _through_palette(image: Image, palette: Array, kind: str) -> Image:
    """Look up an image's values in a `palette` of shape (3, entries), giving grey or RGB.

    A palette that only colours the intensities leaves the values alone, and sets the channel's
    colour. `kind` is as in `with_plain_colours`. Values that are looked up have 8 bits.
    """
    table = (palette >> 8 if palette.max() > 255 else palette).T.astype(np.uint8)
    ramp = np.linspace(0, 1, len(table))[:, None] * table[-1]
    # A scientific file's palette, or an even ramp, only colours the intensities.
    if kind in ("imagej", "ome") or np.abs(table - ramp).max() <= 2:
        channel = (*image.axes.channels, Channel())[0]
        if image.axes.channels[1:] or channel.colour or not table[-1].any():
            return image
        channels = (replace(channel, colour=hex_colour(*table[-1])),)
        return replace(image, axes=replace(image.axes, channels=channels))
    if np.all(table == table[:, :1]):
        return on_every_level(image, partial(_looked_up, table[:, 0]))
    axes = image.axes.inserted(len(image.axes), Axis.named("rgb", 3))
    coloured = on_every_level(image, lambda a: np.stack([_looked_up(c, a) for c in table.T], -1))
    return replace(coloured, axes=axes)


def _looked_up(table: Array, data: Source) -> Source:
    return data.map_blocks(partial(np.take, table), dtype=table.dtype)
