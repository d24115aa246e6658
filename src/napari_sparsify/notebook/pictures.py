"""Turning the part of a plane that is in view into a small PNG."""

from __future__ import annotations

import base64
import io
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import matplotlib
import numpy as np
import PIL.Image
import PIL.ImageDraw
from matplotlib.colors import to_hex, to_rgba_array
from scipy import ndimage

from ..app.details import magnitude
from ..core.arrays import contains, load, read, relative_region
from ..core.figures import contrast_limits
from ..core.libraries import is_dask
from ..core.types import Array, Region, Source

# The most pixels of a plane that are shown of a result that is computed as it is read.
_MAX_COMPUTED_PIXELS = 2**20
# The most values of a lazy array that are kept in memory from one frame to the next.
_MAX_CACHED_VALUES = 2**25
# The name of the scale that the input and the results share.
PICTURE_SCALE = "picture"
_COLOUR_BAR_STOPS = 17
# With more ROIs than this in view, their labels are left out.
_MAX_LABELLED_ROIS = 150


@dataclass(eq=False)
class Picture:
    """An array to show on one side of the canvas, and how to colour it.

    Attributes
    ----------
    data
        The values, with the axes of the view; or None while they are being computed.
    limits
        Takes a plane's values and its channel's index, and proposes contrast limits.
    scale
        Pictures with the same name here share their limits in each channel. With "", the
        proposed limits are used as they are, and the user cannot change them.
    unit
        The unit of a map. Only a picture with a unit gets a colour bar.
    is_registered
        True if it shows the scene with its motion removed.
    corner
        The index in the image at which `data` starts, if it covers only a part, as a preview does.
    on_demand
        True if `data` is computed as it is read, so that only a small part may be shown.
    coarser
        The further levels of a pyramid, from fine to coarse.
    """

    title: str
    data: Any
    colormap: str = "gray"
    limits: Callable[[Array, int], tuple[float, float]] = lambda values, _: contrast_limits(values)
    scale: str = PICTURE_SCALE
    unit: str = ""
    is_registered: bool = False
    corner: tuple[int, ...] | None = None
    on_demand: bool = False
    coarser: tuple[Source, ...] = ()
    # The region that `_read` has last computed of a dask array, and its values.
    _held: tuple[Region, Array] | None = field(default=None, repr=False)

    def part(self, key: Region, step: int, plane: tuple[int, ...]) -> tuple[Region, Array] | None:
        """Return the region of the image that is shown for `key`, and the values there.

        `key` has a slice for each axis. Along the axes in `plane`, about every `step`th value is
        read. A picture with a `corner` gives all of its `data` instead. The result is None if there
        are no values yet, none on this plane, or too many to compute.

        With a `step` above 1, the values are fewer than the region's pixels, and may come from a
        coarser level.
        """
        if self.data is None:
            return None
        if self.corner is not None:
            covered = tuple(
                slice(at, at + n) for at, n in zip(self.corner, self.data.shape, strict=True)
            )
            same = all(covered[axis] == key[axis] for axis in range(len(key)) if axis not in plane)
            return (covered, self.data) if same else None
        if (
            self.on_demand
            and math.prod(key[axis].stop - key[axis].start for axis in plane) > _MAX_COMPUTED_PIXELS
        ):
            return None
        if step == 1:
            return key, self._read(key)
        data = next((d for d in self.coarser[::-1] if self._shrinkage(d, plane) <= step), self.data)
        ratios = np.divide(data.shape, self.data.shape)
        stride = max(int(step / self._shrinkage(data, plane)), 1)
        sparse = tuple(
            slice(int(s.start * ratio), math.ceil(s.stop * ratio), stride)
            if axis in plane
            else slice(int(s.start * ratio), int(s.start * ratio) + s.stop - s.start)
            for axis, (s, ratio) in enumerate(zip(key, ratios, strict=True))
        )
        return key, load(data[sparse])

    def _shrinkage(self, level: Source, plane: tuple[int, ...]) -> float:
        """Return how many of the finest level's columns make one column of `level`."""
        return float(self.data.shape[plane[-1]] / level.shape[plane[-1]])

    def _read(self, key: Region) -> Array:
        """Return the values in the region `key`.

        Of a dask array, the other frames and planes in the same chunks come at no cost, so they are
        kept for the next call if they are not too many.
        """
        if not is_dask(self.data):
            return load(self.data[key])
        if (held := self._held) is None or not contains(held[0], key):
            around = []
            for span, sizes in zip(key, self.data.chunks, strict=True):
                edges = np.cumsum([0, *sizes])
                after = int(np.searchsorted(edges, span.start, "right"))
                single = span.stop - span.start == 1
                around.append(slice(int(edges[after - 1]), int(edges[after])) if single else span)
            fits = math.prod(s.stop - s.start for s in around) <= _MAX_CACHED_VALUES
            wide = tuple(around) if fits else key
            self._held = held = wide, read(self.data, wide)
        return held[1][relative_region(key, held[0])]


def as_plane(values: Array, plane: tuple[int, ...], colour: bool) -> Array:
    """Return one plane of `values` as floats: (rows, columns), or (rows, columns, 3) in `colour`.

    `plane` names the axes of the rows and the columns. All others but a colour axis must have
    length 1. Complex values give their magnitude.
    """
    shape = [values.shape[axis] for axis in plane]
    values = np.asarray(magnitude(values), float).reshape(*shape, -1)
    return values[..., :3] if colour else values[..., 0]


def coloured(values: Array, limits: tuple[float, float], colormap: str) -> Array:
    """Return a plane as uint8 pixels, with `limits` at the two ends of the `colormap`.

    With "gray", the shape stays, so a colour plane keeps its colours. Any other colormap gives
    (rows, columns, 3), and averages a colour plane first.

    A NaN gets the colour of the lower limit.
    """
    if values.ndim == 3 and colormap != "gray":
        values = values.mean(axis=-1)
    scaled = np.clip(np.nan_to_num((values - limits[0]) / (limits[1] - limits[0] or 1)), 0, 1)
    if colormap == "gray":
        return np.asarray(np.rint(255 * scaled), np.uint8)
    return np.asarray(matplotlib.colormaps[colormap](scaled, bytes=True)[..., :3])


def rounded(limits: tuple[float, float]) -> list[str]:
    """Return both limits as text, with enough digits to tell them apart."""
    size, apart = max(map(abs, limits)), abs(limits[1] - limits[0])
    digits = 3 + max(int(math.log10(size / apart)), 0) if size and apart else 3
    return [
        f"{limit:.0f}" if 10 ** (digits - 1) <= abs(limit) < 1e7 else f"{limit:.{digits}g}"
        for limit in limits
    ]


def colour_bar(colormap: str, limits: tuple[float, float], unit: str) -> dict[str, Any]:
    """Return the colours and the texts of a colour bar, as the canvas's ``drawBar`` takes them."""
    colours = matplotlib.colormaps[colormap](np.linspace(0, 1, _COLOUR_BAR_STOPS))
    low, high = rounded(limits)
    return {"stops": list(map(to_hex, colours)), "low": low, "high": high, "unit": unit}


def outlined(
    numbers: Array, names: Sequence[tuple[str, str]], box: list[int], step: int
) -> dict[str, Any]:
    """Return the ROIs' outlines and labels in a part of a plane, for the canvas's ``drawRegions``.

    `numbers` is the whole plane, with 0 outside the ROIs and n inside the one whose text and colour
    are ``names[n - 1]``. `box` is the top, bottom, left and right of the part, of which every
    `step`th pixel is used. The result has a transparent PNG's "url", its "box", and as "names" the
    text, colour, row and column of each label.
    """
    numbers = numbers[box[0] : box[1] : step, box[2] : box[3] : step].astype(int)
    # Twice as fine, so that an outline hides little of a small cell.
    fine = numbers.repeat(2, axis=0).repeat(2, axis=1)
    is_rim = ndimage.minimum_filter(fine, 3) != ndimage.maximum_filter(fine, 3)
    pixels = np.rint(255 * to_rgba_array([colour for _, colour in names])).astype(np.uint8)[
        fine - 1
    ]
    pixels[..., 3] = 230 * ((fine > 0) & is_rim)
    indices = ndimage.value_indices(numbers, ignore_value=0)
    labels = [
        [*names[int(n) - 1], box[0] + step * rows.min(), box[2] + step * (columns.max() + 1)]
        for n, (rows, columns) in (indices.items() if len(indices) <= _MAX_LABELLED_ROIS else ())
    ]
    return {
        "url": as_url(as_png(pixels)),
        "box": box,
        "names": [[*label[:2], *map(int, label[2:])] for label in labels],
    }


def as_png(pixels: Any) -> bytes:
    """Encode uint8 grey, RGB or RGBA `pixels` as a PNG, with quick and light compression."""
    buffer = io.BytesIO()
    PIL.Image.fromarray(pixels).save(buffer, "PNG", compress_level=1)
    return buffer.getvalue()


def as_url(png: bytes) -> str:
    """Return a data URL that holds the PNG."""
    return f"data:image/png;base64,{base64.b64encode(png).decode()}"


def side_by_side(pictures: Sequence[tuple[str, Array]], height: int = 320) -> bytes:
    """Return a PNG of (title, uint8 pixels) `pictures` in a row, with the titles written on them.

    All get the size of the first, which is scaled to fit `height` pixels and 1.5 times that width.
    """
    images = [PIL.Image.fromarray(pixels).convert("RGB") for _, pixels in pictures]
    zoom = min(height / images[0].height, 1.5 * height / images[0].width)
    size = (max(round(images[0].width * zoom), 1), max(round(images[0].height * zoom), 1))
    images = [image.resize(size, PIL.Image.Resampling.BOX) for image in images]
    for image, (title, _) in zip(images, pictures, strict=True):
        style = {"font_size": 14, "stroke_width": 2, "stroke_fill": "black"}
        PIL.ImageDraw.Draw(image).text((5, 3), title, "white", **style)  # type: ignore[arg-type]
    return as_png(np.hstack(list(map(np.asarray, images))))
