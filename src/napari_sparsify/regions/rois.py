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
    """Regions of interest (ROIs) in an image, as one list of all their pixels.

    Pixel n belongs to ``labels[roi_indices[n]]``, and lies at ``places[axis][n]``. ROIs may
    overlap.

    Attributes
    ----------
    axes
        The image's axes.
    labels
        (ROIs,): the integer by which the user knows each ROI.
    roi_indices
        (pixels,): the index in `labels` of each pixel's ROI.
    places
        The pixels' indices (pixels,), by the number of the axis. Along an axis that is missing
        here, the ROIs apply at every index.
    series
        The number of the series axis, or None.
    drawn_on
        (ROIs,): the frame on which each ROI was drawn. It is None unless they were drawn on single
        frames of the input, as opposed to the registered movie.
    names
        A name for each label, or () if no ROI has one.
    notes
        Sentences for the user on how the labels were taken.
    rings
        How many of the last ROIs are rings of background around the others.
    """

    axes: Axes
    labels: Array
    roi_indices: Array
    places: Mapping[int, Array]
    series: int | None
    drawn_on: Array | None = None
    names: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()
    rings: int = 0

    @property
    def kept_axes(self) -> list[int]:
        """The axes along which each index gets a row in the table. The others are averaged."""
        return [
            place
            for place in range(len(self.axes))
            if place not in self.places
            or place == self.series
            or _is_measured_separately(self.axes, place)
        ]

    def where(self, chosen: Array) -> Rois:
        """Return the same ROIs with only the `chosen` pixels, given as a mask or as indices."""
        places = {axis: indices[chosen] for axis, indices in self.places.items()}
        return replace(self, roi_indices=self.roi_indices[chosen], places=places)

    def centres(self, axis: int) -> Array:
        """Return each ROI's mean index (ROIs,) along an `axis` that is in `places`."""
        sums, counts = (
            np.bincount(self.roi_indices, weights, len(self.labels))
            for weights in (self.places[axis], None)
        )
        return np.asarray(sums / np.maximum(counts, 1))


def _is_measured_separately(axes: Axes, place: int) -> bool:
    """Return whether an ROI must not be averaged along the axis with number `place`.

    Frames, channels, stage positions and wells are separate. Slices of one body make a volume.
    """
    role, name = axes[place].role, axes[place].name.lower()
    is_scene = role == "slices" and not name.startswith("slice")
    return is_scene or role in ("series", "channel", "colour")


def rois_of(labels: Any, axes: Axes, series: int | None) -> Rois:
    """Convert the `labels` that a user gave into `Rois` for an image with these `axes`.

    `labels` is a label image, a mask, one or more `Outline`s, or the path of a label image or of
    ImageJ's ROIs. `series` is the number of the series axis. If that is None, it is taken from the
    roles of the `axes`, or else is the first unknown axis that the labels lack, if there is one.

    If every ROI lies on just one frame, or one channel, the ROIs apply to all frames or channels.
    `drawn_on` then keeps their frames.
    """
    if isinstance(labels, str | os.PathLike):
        labels = read_labels(labels)
    labels = [labels] if isinstance(labels, Outline) else labels
    series = next(iter(axes.having("series")), None) if series is None else series
    if isinstance(labels, list | tuple) and all(isinstance(item, Outline) for item in labels):
        rois = _of_outlines(labels, axes, series)
    else:
        rois = _of_array(labels, axes, series)
    if not len(rois.roi_indices):
        raise InputError("The regions mark no pixel of the image. Draw or load some first.")
    unnamed = [place for place in axes.having("unknown") if place not in rois.places]
    rois = replace(rois, series=next(iter(unnamed), None)) if series is None else rois
    for place in {rois.series, axes.channel_axis} & {*rois.places}:
        assert place is not None
        # What was drawn on one frame or channel is meant for all of them.
        if np.array_equal((centres := rois.centres(place))[rois.roi_indices], rois.places[place]):
            others = {axis: at for axis, at in rois.places.items() if axis != place}
            rois = replace(rois, places=others)
            rois = replace(rois, drawn_on=centres.astype(int)) if place == rois.series else rois
    return rois


def _of_array(labels: Any, axes: Axes, series: int | None) -> Rois:
    """Return an ROI for each nonzero value of a label image or mask, with that value as label.

    The labels are reoriented to the image's `axes`, and may span only some of them, such as the
    plane. Their shape says which, and their axes of length 1 are ignored.
    """
    given = as_image(labels, "labels")
    image = reoriented(given, axes, "labels")
    source = image.data
    shape = tuple(size for size in source.shape if size > 1)
    full = [place for place in range(len(axes) - axes.colour) if axes[place].size > 1]
    space = [
        place for place in full if place != series and not _is_measured_separately(axes, place)
    ]
    # The sets of axes that a label image may span. The first that has its shape is taken.
    layouts = [
        sorted(axes.plane),
        space,
        *([p for p in full if p not in out] for out in ({series, axes.channel_axis}, {series})),
        [place for place in full if place != axes.channel_axis],
        full,
    ]
    fitting = [
        spanned for spanned in layouts if tuple(axes[place].size for place in spanned) == shape
    ]
    if not fitting:
        shapes = dict.fromkeys(
            str(tuple(axes[place].size for place in spanned)) for spanned in layouts
        )
        raise InputError(
            f"The labels have shape {tuple(source.shape)}. For this image they need "
            f"{' or '.join(shapes)}."
        )
    values = np.ma.filled(load(source[...]), 0).reshape(shape)
    marked = np.nonzero(values)
    numbers, roi_indices = np.unique(values[marked], return_inverse=True)
    if (
        values.dtype.kind == "c"
        or not np.all(np.isfinite(numbers))
        or np.any(numbers != numbers // 1)
    ):
        raise InputError("labels must be whole numbers, with 0 for the background, or a mask.")
    places = dict(zip(fitting[0], marked, strict=True))
    notes = () if image is given else image.notes
    return Rois(axes, numbers.astype(np.int64), roi_indices, places, series, notes=notes)


def _of_outlines(outlines: Sequence[Outline], axes: Axes, series: int | None) -> Rois:
    """Return an ROI for each outline, labelled from 1, of the pixels whose centres are inside it.

    It raises `InputError` if one holds no pixel, or if the outlines are not all placed, by their
    `at`, along the same axes and within the image.
    """
    plane = sorted(axes.plane)
    shape = [axes[place].size for place in plane]
    # The nudge puts a pixel whose centre is on the outline into just one of two neighbours.
    insides = [
        skimage.draw.polygon(
            *np.transpose(np.subtract(outline.corners_in(axes), (1e-6, 2e-6))), shape
        )
        for outline in outlines
    ]
    counts = [len(rows) for rows, _ in insides]
    if 0 in counts:
        name = outlines[empty := counts.index(0)].name
        named = f" ({name})" if name else ""
        raise InputError(f"Region {empty + 1}{named} holds no pixel of the image.")
    roi_indices = np.repeat(np.arange(len(counts)), counts).astype(int)
    places = dict(zip(plane, map(np.concatenate, zip(*insides, strict=True)), strict=False))
    for place in {place for outline in outlines for place in outline.at}:
        if place == series and not all(place in outline.at for outline in outlines):
            raise InputError(
                "Some regions lie on a frame and others on the registered movie. Measure them "
                "apart."
            )
        at = np.array([outline.at.get(place, -1) for outline in outlines])
        if (
            place in plane
            or not 0 <= place < len(axes)
            or not 0 <= min(at) <= max(at) < axes[place].size
        ):
            raise InputError(f"Some regions have no place in the image along axis {place}.")
        places[place] = at[roi_indices]
    names = (
        tuple(outline.name for outline in outlines)
        if any(outline.name for outline in outlines)
        else ()
    )
    return Rois(axes, np.arange(len(counts)) + 1, roi_indices, places, series, names=names)


def read_labels(path: PathLike) -> Any:
    """Read a label image, or a list of `Outline`s from ImageJ's .roi or .zip file.

    The label image is an `Image`, or an array (pages, rows, columns) if the file has a palette.
    """
    path = Path(path).expanduser()
    if path.suffix.lower() in imagej.ENDINGS:
        return imagej.read_outlines(path)
    image = read_image(path)
    return _palette_numbers(path) if image.axes.colour else image


def _palette_numbers(path: Path) -> Array:
    """Return the palette indices (pages, rows, columns) of a picture that reads as colour."""
    with reading(path, "labels"), PIL.Image.open(path) as picture:
        if picture.mode != "P":
            raise InputError("it has RGB colours, and no numbers. Save the labels as grey values.")
        return np.stack([np.array(page) for page in PIL.ImageSequence.Iterator(picture)])
