"""ImageJ's ROI files, as outlines that hold the same pixels as they do in ImageJ."""

from __future__ import annotations

import zipfile
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np
import scipy

from ..core.axes import Axes
from ..core.errors import InputError
from ..core.files import reading
from ..core.types import Array
from .outlines import Outline, ellipse

ENDINGS = (".roi", ".zip")
# The distance in pixels between the points at which a fitted spline is sampled.
_SPLINE_STEP = 2
_MIN_SPLINE_POINTS = 100


class ImagejOutline(Outline):
    """An outline whose corners are always (y, x), whichever of those comes first in the image."""

    def corners_in(self, axes: Axes) -> Array:
        """Return the corners (n, 2) in array order, nudged to hold the same pixels as in ImageJ."""
        # ImageJ leaves out a pixel whose centre is on a left edge, and keeps one on a right edge.
        corners: Array = super().corners_in(axes) + np.array([1e-4, 1e-3])
        return corners[:, :: -1 if axes[min(axes.plane)].role == "x" else 1]


def read_outlines(path: Path) -> list[Outline]:
    """Read the outline in an ImageJ .roi file, or all those in a .zip of such files.

    An ROI that is not a single area, or that has rounded corners, raises an `InputError`.
    """
    import roifile

    with reading(path, "ImageJ's ROIs"):
        if path.suffix.lower() == ".roi":
            return [_outline(roifile.ImagejRoi.frombytes(path.read_bytes()))]
        with zipfile.ZipFile(path) as archive:
            # Finder adds a file of attributes beside each one, whose name starts with a dot.
            names = [PurePosixPath(n) for n in archive.namelist() if not n.endswith("/")]
            files = [archive.read(str(name)) for name in names if not name.name.startswith(".")]
        return [_outline(roifile.ImagejRoi.frombytes(content)) for content in files]


def _outline(roi: Any) -> Outline:
    """Convert a `roifile.ImagejRoi`, whose coordinates have x first and 0 at a pixel's corner."""
    kind = roi.roitype.name
    if roi.composite or kind not in ("RECT", "OVAL", "POLYGON", "FREEHAND", "TRACED"):
        raise InputError(f"{roi.name!r} is not one area. Remove it, or save a label image.")
    if kind == "RECT" and roi.rounded_rect_arc_size:
        raise InputError(f"{roi.name!r} has rounded corners. Remove it, or save a label image.")
    corner = np.array([roi.top, roi.left])
    sides = np.array([roi.bottom, roi.right]) - corner
    if kind == "OVAL":
        corners = ellipse(corner + sides / 2, *np.diag(sides / 2))
    elif kind == "RECT":
        corners = corner + sides * np.array([[0, 0], [0, 1], [1, 1], [1, 0]])
    else:
        corners = roi.coordinates()[:, ::-1].astype(float)
        if roi.options & type(roi.options).SPLINE_FIT:
            corners = _spline_through(corners)
    return ImagejOutline((corners - 0.5).tolist(), name=roi.name)


def _spline_through(knots: Array) -> Array:
    """Return points (n, 2) on a closed cubic spline through the `knots` (knots, 2).

    The spline's parameter grows by the square root of each side's length.
    """
    knots = np.vstack([knots, knots[:1]])
    lengths = np.linalg.norm(np.diff(knots, axis=0), axis=1)
    places = np.cumsum([0, *np.maximum(np.sqrt(lengths), 1e-3)])
    count = max(int(lengths.sum() / _SPLINE_STEP), _MIN_SPLINE_POINTS)
    spline = scipy.interpolate.CubicSpline(places, knots, bc_type="periodic")
    return np.asarray(spline(np.linspace(0, places[-1], count)[:-1]))
