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
from ..core.arrays import contains, load, read, within
from ..core.figures import contrast
from ..core.libraries import is_dask
from ..core.types import Array, Region, Source

# Of a result that is computed as it is read, and of what is kept of a lazy array between frames.
_MOST_COMPUTED, _MOST_HELD = 2**20, 2**25
PICTURE_SCALE = "picture"
# Of a colour bar; and the most ROIs that show their labels.
_STOPS, _MOST_NAMED = 17, 150


@dataclass(eq=False)
class Picture:
    """`data` covers the image from `corner` on, and is None while it is worked out.

    Pictures of one `scale` share their limits in each channel, which `limits` proposes for a
    plane. With no scale, those are fixed. A map has a `unit`.
    """

    title: str
    data: Any
    colormap: str = "gray"
    limits: Callable[[Array, int], tuple[float, float]] = lambda values, _: contrast(values)
    scale: str = PICTURE_SCALE
    unit: str = ""
    is_registered: bool = False
    corner: tuple[int, ...] | None = None
    on_demand: bool = False
    coarser: tuple[Source, ...] = ()
    _held: tuple[Region, Array] | None = field(default=None, repr=False)

    def part(self, key: Region, step: int, plane: tuple[int, ...]) -> tuple[Region, Array] | None:
        """What it covers of `key`, and every `step`th value there; or None if that is too much."""
        if self.data is None:
            return None
        if self.corner is not None:
            own = tuple(
                slice(at, at + n) for at, n in zip(self.corner, self.data.shape, strict=True)
            )
            same = all(own[axis] == key[axis] for axis in range(len(key)) if axis not in plane)
            return (own, self.data) if same else None
        if (
            self.on_demand
            and math.prod(key[axis].stop - key[axis].start for axis in plane) > _MOST_COMPUTED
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
        return float(self.data.shape[plane[-1]] / level.shape[plane[-1]])

    def _read(self, key: Region) -> Array:
        """A chunk's other frames come at no cost, so they are kept for the slider."""
        if not is_dask(self.data):
            return load(self.data[key])
        if (held := self._held) is None or not contains(held[0], key):
            around = []
            for span, sizes in zip(key, self.data.chunks, strict=True):
                edges = np.cumsum([0, *sizes])
                after = int(np.searchsorted(edges, span.start, "right"))
                single = span.stop - span.start == 1
                around.append(slice(int(edges[after - 1]), int(edges[after])) if single else span)
            wide = (
                tuple(around) if math.prod(s.stop - s.start for s in around) <= _MOST_HELD else key
            )
            self._held = held = wide, read(self.data, wide)
        return held[1][within(key, held[0])]


def as_plane(values: Array, plane: tuple[int, ...], colour: bool) -> Array:
    """(rows, columns), and three colours if it has them."""
    shape = [values.shape[axis] for axis in plane]
    values = np.asarray(magnitude(values), float).reshape(*shape, -1)
    return values[..., :3] if colour else values[..., 0]


def coloured(values: Array, limits: tuple[float, float], colormap: str) -> Array:
    if values.ndim == 3 and colormap != "gray":
        values = values.mean(axis=-1)
    scaled = np.clip(np.nan_to_num((values - limits[0]) / (limits[1] - limits[0] or 1)), 0, 1)
    if colormap == "gray":
        return np.asarray(np.rint(255 * scaled), np.uint8)
    return np.asarray(matplotlib.colormaps[colormap](scaled, bytes=True)[..., :3])


def rounded(limits: tuple[float, float]) -> list[str]:
    """With the digits that it takes to tell them apart."""
    size, apart = max(map(abs, limits)), abs(limits[1] - limits[0])
    digits = 3 + max(int(math.log10(size / apart)), 0) if size and apart else 3
    return [
        f"{own:.0f}" if 10 ** (digits - 1) <= abs(own) < 1e7 else f"{own:.{digits}g}"
        for own in limits
    ]


def colour_bar(colormap: str, limits: tuple[float, float], unit: str) -> dict[str, Any]:
    colours = matplotlib.colormaps[colormap](np.linspace(0, 1, _STOPS))
    low, high = rounded(limits)
    return {"stops": list(map(to_hex, colours)), "low": low, "high": high, "unit": unit}


def outlined(
    numbers: Array, names: Sequence[tuple[str, str]], box: list[int], step: int
) -> dict[str, Any]:
    """The ROIs in a `box` of a plane, as a see-through picture, and where each one's name goes.

    `names` has each one's text and colour.
    """
    numbers = numbers[box[0] : box[1] : step, box[2] : box[3] : step].astype(int)
    # Twice as fine, so that an outline hides little of a small cell.
    fine = numbers.repeat(2, axis=0).repeat(2, axis=1)
    is_rim = ndimage.minimum_filter(fine, 3) != ndimage.maximum_filter(fine, 3)
    pixels = np.rint(255 * to_rgba_array([own for _, own in names])).astype(np.uint8)[fine - 1]
    pixels[..., 3] = 230 * ((fine > 0) & is_rim)
    found = ndimage.value_indices(numbers, ignore_value=0)
    places = [
        [*names[int(n) - 1], box[0] + step * rows.min(), box[2] + step * (columns.max() + 1)]
        for n, (rows, columns) in (found.items() if len(found) <= _MOST_NAMED else ())
    ]
    return {
        "url": as_url(as_png(pixels)),
        "box": box,
        "names": [[*own[:2], *map(int, own[2:])] for own in places],
    }


def as_png(pixels: Any) -> bytes:
    buffer = io.BytesIO()
    PIL.Image.fromarray(pixels).save(buffer, "PNG", compress_level=1)
    return buffer.getvalue()


def as_url(png: bytes) -> str:
    return f"data:image/png;base64,{base64.b64encode(png).decode()}"


def side_by_side(pictures: Sequence[tuple[str, Array]], height: int = 320) -> bytes:
    """Each under its title."""
    images = [PIL.Image.fromarray(pixels).convert("RGB") for _, pixels in pictures]
    zoom = min(height / images[0].height, 1.5 * height / images[0].width)
    size = (max(round(images[0].width * zoom), 1), max(round(images[0].height * zoom), 1))
    images = [own.resize(size, PIL.Image.Resampling.BOX) for own in images]
    for image, (title, _) in zip(images, pictures, strict=True):
        style = {"font_size": 14, "stroke_width": 2, "stroke_fill": "black"}
        PIL.ImageDraw.Draw(image).text((5, 3), title, "white", **style)  # type: ignore[arg-type]
    return as_png(np.hstack(list(map(np.asarray, images))))
