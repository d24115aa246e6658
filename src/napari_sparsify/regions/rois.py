"""Regions of interest as lists of pixels, from a label image or from outlines."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import PIL.Image
import PIL.ImageSequence
import skimage

from ..core.alignment import reoriented
from ..core.arrays import load
from ..core.axes import Axes
from ..core.errors import InputError
from ..core.files import reading
from ..core.image import as_image
from ..core.types import Array, PathLike
from ..io.formats import read_image
from . import imagej
from .outlines import Outline


@dataclass(frozen=True, eq=False)
class Rois:
    """Pixel n belongs to ``labels[owners[n]]``, and lies at ``places[axis][n]``. ROIs may overlap.

    They apply at every index of an axis that `places` lacks. `drawn_on` has each ROI's frame of the
    series, if they were drawn on frames and not on the scene at rest.
    """

    axes: Axes
    labels: Array
    owners: Array
    places: Mapping[int, Array]
    series: int | None
    drawn_on: Array | None = None
    # One for each label, if any has a name.
    names: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()
    # So many of the last are rings of background around the others.
    rings: int = 0

    @property
    def kept_axes(self) -> list[int]:
        """Those whose indices each get rows of their own. A mean is taken over the others."""
        return [
            place
            for place in range(len(self.axes))
            if place not in self.places
            or place == self.series
            or _is_measured_separately(self.axes, place)
        ]

    def where(self, chosen: Array) -> Rois:
        places = {axis: own[chosen] for axis, own in self.places.items()}
        return replace(self, owners=self.owners[chosen], places=places)

    def centres(self, axis: int) -> Array:
        sums, counts = (
            np.bincount(self.owners, own, len(self.labels)) for own in (self.places[axis], None)
        )
        return np.asarray(sums / np.maximum(counts, 1))


def _is_measured_separately(axes: Axes, place: int) -> bool:
    """Slices of one body make a volume. Stage positions and wells do not."""
    role, name = axes[place].role, axes[place].name.lower()
    is_scene = role == "slices" and not name.startswith("slice")
    return is_scene or role in ("series", "channel", "colour")


def rois_of(labels: Any, axes: Axes, series: int | None) -> Rois:
    """Of a label image, a mask, `Outline`s, or the file of labels or of ImageJ's ROIs."""
    if isinstance(labels, str | os.PathLike):
        labels = read_labels(labels)
    labels = [labels] if isinstance(labels, Outline) else labels
    series = next(iter(axes.having("series")), None) if series is None else series
    if isinstance(labels, list | tuple) and all(isinstance(own, Outline) for own in labels):
        rois = _of_outlines(labels, axes, series)
    else:
        rois = _of_array(labels, axes, series)
    if not len(rois.owners):
        raise InputError("The regions mark no pixel of the image. Draw or load some first.")
    unnamed = [place for place in axes.having("unknown") if place not in rois.places]
    rois = replace(rois, series=next(iter(unnamed), None)) if series is None else rois
    for place in {rois.series, axes.channel_axis} & {*rois.places}:
        assert place is not None
        # What was drawn on one frame or channel is meant for all of them.
        if np.array_equal((own := rois.centres(place))[rois.owners], rois.places[place]):
            others = {axis: at for axis, at in rois.places.items() if axis != place}
            rois = replace(rois, places=others)
            rois = replace(rois, drawn_on=own.astype(int)) if place == rois.series else rois
    return rois


def _of_array(labels: Any, axes: Axes, series: int | None) -> Rois:
    given = as_image(labels, "labels")
    image = reoriented(given, axes, "labels")
    source = image.data
    shape = tuple(size for size in source.shape if size > 1)
    full = [place for place in range(len(axes) - axes.colour) if axes[place].size > 1]
    space = [
        place for place in full if place != series and not _is_measured_separately(axes, place)
    ]
    covers = [
        sorted(axes.plane),
        space,
        *([p for p in full if p not in out] for out in ({series, axes.channel_axis}, {series})),
        [place for place in full if place != axes.channel_axis],
        full,
    ]
    fitting = [own for own in covers if tuple(axes[place].size for place in own) == shape]
    if not fitting:
        shapes = dict.fromkeys(str(tuple(axes[place].size for place in own)) for own in covers)
        raise InputError(
            f"The labels have shape {tuple(source.shape)}. For this image they need "
            f"{' or '.join(shapes)}."
        )
    values = np.ma.filled(load(source[...]), 0).reshape(shape)
    marked = np.nonzero(values)
    found, owners = np.unique(values[marked], return_inverse=True)
    if values.dtype.kind == "c" or not np.all(np.isfinite(found)) or np.any(found != found // 1):
        raise InputError("labels must be whole numbers, with 0 for the background, or a mask.")
    places = dict(zip(fitting[0], marked, strict=True))
    notes = image.notes * (image is not given)
    return Rois(axes, found.astype(np.int64), owners, places, series, notes=notes)


def _of_outlines(outlines: Sequence[Outline], axes: Axes, series: int | None) -> Rois:
    plane = sorted(axes.plane)
    shape = [axes[place].size for place in plane]
    # The nudge puts a pixel whose centre is on the outline into just one of two neighbours.
    insides = [
        skimage.draw.polygon(*np.transpose(np.subtract(own.corners_in(axes), (1e-6, 2e-6))), shape)
        for own in outlines
    ]
    counts = [len(rows) for rows, _ in insides]
    if 0 in counts:
        name = outlines[empty := counts.index(0)].name
        raise InputError(
            f"Region {empty + 1}{f' ({name})' * bool(name)} holds no pixel of the image."
        )
    owners = np.repeat(np.arange(len(counts)), counts).astype(int)
    places = dict(zip(plane, map(np.concatenate, zip(*insides, strict=True)), strict=False))
    for place in {place for own in outlines for place in own.at}:
        if place == series and not all(place in own.at for own in outlines):
            raise InputError("Some regions lie on a frame and others at rest. Measure them apart.")
        at = np.array([own.at.get(place, -1) for own in outlines])
        if (
            place in plane
            or not 0 <= place < len(axes)
            or not 0 <= min(at) <= max(at) < axes[place].size
        ):
            raise InputError(f"Some regions have no place in the image along axis {place}.")
        places[place] = at[owners]
    names = tuple(own.name for own in outlines)
    return Rois(axes, np.arange(len(counts)) + 1, owners, places, series, names=names * any(names))


def read_labels(path: PathLike) -> Any:
    """A label image, or the outlines of ImageJ's .roi or .zip file."""
    path = Path(path).expanduser()
    if path.suffix.lower() in imagej.ENDINGS:
        return imagej.read_outlines(path)
    image = read_image(path)
    return _palette_numbers(path) if image.axes.colour else image


def _palette_numbers(path: Path) -> Array:
    with reading(path, "labels"), PIL.Image.open(path) as picture:
        if picture.mode != "P":
            raise InputError("it has RGB colours, and no numbers. Save the labels as grey values.")
        return np.stack([np.array(page) for page in PIL.ImageSequence.Iterator(picture)])
