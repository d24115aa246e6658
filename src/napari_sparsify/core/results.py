"""The base class of results that are an estimate of their input, and their residuals."""

from __future__ import annotations

import uuid
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from .arrays import MANY_CHUNKS, as_dask, is_lazy, load, read
from .axes import Axes
from .checks import whole_number
from .errors import InputError
from .figures import Drawable, contrast_limits, draw_image, panels
from .libraries import da, is_dask
from .types import Array, Shape, Source

if TYPE_CHECKING:
    from matplotlib.figure import Figure

# In pixels. A plot shows only the centre of a plane with longer sides.
_LARGEST_PICTURE = 1024


@dataclass(frozen=True, eq=False, repr=False)
class ImageResult(Drawable):
    """A result whose image has its input's shape. ``np.asarray(result)`` is that image.

    Attributes
    ----------
    image
        The estimate, as a NumPy array or a lazy one.
    source
        The input that it was made from.
    axes
        The `Axes` of both.
    """

    image: Source
    source: Source
    axes: Axes

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.array(np.asarray(self.image), dtype, copy=copy)

    @property
    def residual(self) -> Source:
        """The input minus the image: what was removed. It is lazy if either of them is."""
        return difference(self.source, self.image)

    def plot(self, index: int | Shape | None = None) -> Figure:
        """Return a figure of one plane's input, image and residual: by default the middle plane.

        `index` has a position for every axis but the two that are shown and the colour axis.
        """
        before, after = self.planes(index)
        figure, axes = panels(3, repr(self))
        limits = contrast_limits(np.abs(after) if np.iscomplexobj(after) else after)
        draw_image(axes[0], before, "Input", limits)
        draw_image(axes[1], after, "Result", limits)
        residual = difference(before, after)
        residual = residual.mean(axis=-1) if self.axes.colour else residual
        draw_image(
            axes[2],
            residual.real,
            "Residual",
            contrast_limits(residual.real, signed=True),
            "RdBu_r",
        )
        return figure

    def plane_key(self, index: int | Shape | None = None) -> tuple[int | slice, ...]:
        """Return the key that selects the plane at `index`, or only its centre if it is large.

        `index` is as in `plot`. The key has an integer for each of those axes, and a slice for the
        two that are shown and for colour.
        """
        shape, shown = self.axes.shape, self.axes.plane
        others = [axis for axis in range(len(shape) - self.axes.colour) if axis not in shown]
        key: list[int | slice] = [
            slice(max((n - _LARGEST_PICTURE) // 2, 0), min((n + _LARGEST_PICTURE) // 2, n))
            for n in shape
        ]
        for axis, place in zip(others, plane_index([shape[a] for a in others], index), strict=True):
            key[axis] = place % shape[axis]
        return tuple(key)

    def planes(self, index: int | Shape | None = None) -> tuple[Array, Array]:
        """Return the input and the image at ``plane_key(index)``, as NumPy arrays."""
        key = self.plane_key(index)
        return np.asarray(load(self.source[key])), np.asarray(self.image[key])


def plane_index(sizes: list[int], index: int | Shape | None) -> Shape:
    """Check a user's `index` along axes of these `sizes`, and return it as a tuple.

    None gives the middle of each axis. Negative positions are allowed, and stay negative.
    """
    if index is None:
        return tuple(size // 2 for size in sizes)
    places = np.atleast_1d(index).tolist()
    if len(places) != len(sizes):
        raise InputError(f"index needs a position on each of {len(sizes)} axes of sizes {sizes}.")
    return tuple(whole_number("index", p, -n, n - 1) for p, n in zip(places, sizes, strict=True))


def difference(source: Source, image: Source) -> Source:
    """Return ``source - image``. If either is lazy, it is a dask array in the image's chunks."""
    if image.dtype.kind in "iu":  # a result that was saved as integers, which would wrap around
        image = image.astype(np.result_type(image.dtype, np.float32))
    if not is_lazy(source) and not is_lazy(image):
        with np.errstate(invalid="ignore"):
            return source - image
    image = as_dask(image, None if is_dask(image) else as_dask(source).chunks)
    if not is_dask(source) or max(source.npartitions, image.npartitions) <= MANY_CHUNKS:
        return as_dask(source, image.chunks) - image
    # Rechunking the source would list all its chunks again for every slice that is computed.
    meta, name = source._meta - image._meta, f"difference-{uuid.uuid4().hex}"
    return da.map_blocks(_SubtractFromSource(source, image.chunks), image, meta=meta, name=name)


class _SubtractFromSource:
    """The dask task that subtracts one chunk of an image from the same region of `source`.

    It is not a dataclass: dask would look inside one, find the source and compute all of it.
    """

    def __init__(self, source: Source, chunks: tuple[Shape, ...]) -> None:
        self.source, self.edges = source, [np.cumsum([0, *sizes]) for sizes in chunks]

    def __call__(self, block: Array, block_id: Shape) -> Array:
        key = tuple(
            slice(*e[n : n + 2].tolist()) for e, n in zip(self.edges, block_id, strict=True)
        )
        part: Array = difference(read(self.source, key), block)
        return part
