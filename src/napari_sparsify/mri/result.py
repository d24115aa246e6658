"""What `reconstruct` returns."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from ..core.axes import Axes, Axis
from ..core.axis_options import choose
from ..core.checks import choice
from ..core.figures import Drawable, contrast, describe_metrics, draw_history, draw_image, panels
from ..core.image import Image
from ..core.libraries import pd
from ..core.metrics import compare
from ..core.results import plane_index
from ..core.runtime import ProgressOption, running
from ..core.types import Array, PathLike, Shape
from ..io.formats import BARE, CFL, write_image, writer_for
from ..models import citations
from ..models.model import Model
from ..regions.background import Background, measured
from ..regions.baseline import check_dff
from ..regions.rois import Rois, rois_of
from ..regions.rows import Rows
from ..regions.table import Measurement
from .formats.bart import layout_of
from .geometry import geometry_of
from .naming import is_echo
from .scan import Scan
from .uncertainty import Solve, expected_error

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True, eq=False, repr=False)
class Reconstruction(Drawable):
    """A reconstructed scan, in the k-space's units.

    Attributes
    ----------
    image
        Complex, with no coil axis: the linear combination of the coil images, with the measured
        samples put back and one phase reference for the whole scan. It is what is shown, scored
        and saved. Where the body folds over, its magnitude holds both layers.
    scan
        With its trajectory corrected, if it had gradient delays.
    rss
        The root sum of squares of the same coil images. Its noise has a floor.
    maps
        The coil maps (coils, y, x), of length 1 at each pixel, on the grid before any cropping.
        Slices come first, and a folded body has a second set. None for one coil. Of maps that
        were given for each frame, these are the first frame's.
    models, histories
        What each slice and frame learned, in C order, and its values at each step. They are None
        and empty where there was nothing to fill in; a fully sampled scan has none at all.
    notes
        What was found wrong with the samples and done about it, and whether the fit has `failed`.
    failed
        Whether the image of any slice or series does not explain the samples.
    gradient_delays
        Of a radial scan that had some: a symmetric matrix over ([z,] y, x), in samples.
    """

    image: Array
    scan: Scan
    models: tuple[Model | None, ...]
    histories: tuple[Mapping[str, Array], ...]
    settings: Mapping[str, Any]
    reference: Array | None
    rss: Array
    maps: Array | None
    notes: tuple[str, ...]
    failed: bool
    gradient_delays: Array | None
    _series: tuple[str, ...]
    _solve: Solve

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.array(self.image, dtype, copy=copy)

    @property
    def axes(self) -> Axes:
        """The scan's geometry, with the axes of length 1 that a bare array had."""
        axes = geometry_of(self.scan, self._series)
        for place, size in enumerate(self.image.shape):
            if len(axes) < self.image.ndim and axes.shape[place : place + 1] != (size,):
                axes = axes.inserted(place, Axis("", 1))
        return axes

    @property
    def history(self) -> Mapping[str, Array]:
        """The middle one of the `histories` that are not empty."""
        solved = [history for history in self.histories if history]
        return solved[len(solved) // 2] if solved else {}

    @property
    def zero_filled(self) -> Array:
        """The magnitude image with nothing filled in."""
        return self.scan.zero_filled.reshape(self.image.shape)

    @property
    def error_map(self) -> Array | None:
        """How far the magnitude is from the reference's magnitude, if there is one."""
        if self.reference is None:
            return None
        return np.asarray(np.abs(np.abs(self.image) - np.abs(self.reference)))

    @cached_property
    def uncertainty(self) -> Array:
        """The RMS error to expect of each magnitude, with no reference. It costs one more run."""
        image = self.image.reshape(self.scan.image_shape)
        with running():
            return expected_error(self.scan, image, self._solve).reshape(self.image.shape)

    @cached_property
    def metrics(self) -> dict[str, float] | None:
        """PSNR, SSIM, NMSE and HFEN of the whole magnitude; "peak" is the reference's."""
        if self.reference is None:
            return None
        planes = choose(Axes.unnamed(self.image.shape), channel_axis=None)
        truth = np.abs(self.reference)
        return compare(np.abs(self.image), truth, planes, float(np.nanmax(truth)) or 1.0)

    def measure(
        self,
        labels: Any,
        *,
        dff: bool | slice = False,
        background: Background = None,
        bleaching: bool = False,
        progress: ProgressOption = None,
        workers: int | None = None,
    ) -> pd.DataFrame:
        """The mean magnitude of each region in each frame or echo, as `Denoised.measure` gives it.

        "denoised" is the reconstruction's mean. Only a fully sampled scan has a "raw" one. There is
        no "standard_error": for that, denoise this result and measure the denoised image.
        """
        with running(progress, workers):
            return self.measurement(labels, dff, background, bleaching).for_the_user()

    def measurement(
        self,
        labels: Any,
        dff: bool | slice = False,
        background: Background = None,
        bleaching: bool = False,
    ) -> Measurement:
        """What `measure` makes its table from."""
        rois = rois_of(labels, choose(self.axes), self.series_axis)
        check_dff(dff, rois, bleaching)
        return measured(self._means_in, rois, background).with_dff(dff, bleaching)

    def _means_in(self, rois: Rois) -> Measurement:
        means = (rows := Rows.of(rois)).means_in(np.abs(self.image))
        unknown, full = np.full(means.shape, np.nan), self.scan.fully_sampled
        values = {"raw": means if full else unknown, "standard_error": unknown, "denoised": means}
        note = (
            "For standard errors, denoise this image and measure the result."
            if full
            else "An undersampled scan has no raw image, so these means are the reconstruction's."
        )
        return Measurement(rows, values, (note, *rois.notes))

    @property
    def series_axis(self) -> int | None:
        """The image's axis of echoes, or else its first series."""
        axes = self.axes
        places = [place for place in axes.having("series") if axes[place].size > 1]
        return max(places, key=lambda place: is_echo(axes[place].name), default=None)

    def methods_text(self) -> str:
        """A paragraph for a paper: the method, the scan, the settings and what to cite."""
        method, scan = self.settings["method"], self.scan
        what, papers = citations.MODELS.get(method, ("a prior of the user's own", []))
        grouped = method in ("orthonormal", "dct")
        learned = " learned from the scan itself" * (method in citations.MODELS and method != "dct")
        solved = (
            f", by alternating data consistency with shrinkage in {what}{learned}"
            + ", and then with filtering groups of similar patches" * grouped
        )
        sentences = [
            f"The scan ({scan.describe()}) was reconstructed with {citations.SOFTWARE}"
            f"{solved * bool(self.models)}.",
            "Its frames were reconstructed jointly." * (self.settings["series_axis"] is not None),
            "The threshold was chosen on held-out samples." * (grouped and bool(self.models)),
            "Coil maps were estimated with ESPIRiT." * (estimated := self._maps_estimated),
            *self.notes,
        ]
        papers = (papers + citations.RECONSTRUCTIONS.get(method, [])) * bool(self.models)
        return citations.paragraph(
            sentences, self.settings, papers + [citations.ESPIRIT] * estimated
        )

    @property
    def _maps_estimated(self) -> bool:
        return self.maps is not None and not self.settings.get("maps")

    def __repr__(self) -> str:
        parts = [self.settings["method"], repr(self.scan), describe_metrics(self.metrics)]
        parts.insert(0, "FAILED" * self.failed)
        return f"Reconstruction({', '.join(filter(None, parts))})"

    def plot(self, index: int | Shape | None = None) -> Figure:
        """One plane, by default the middle one, beside zero filling and the error or history."""
        place = plane_index(list(self.image.shape[:-2]), index)
        magnitude, error_map = np.abs(self.image[place]), self.error_map
        figure, axes = panels(3 if self.history or error_map is not None else 2, repr(self))
        draw_image(axes[0], self.zero_filled[place], "Zero filled", contrast(magnitude))
        kept = tuple(at for at, n in zip(place, self.image.shape, strict=False) if n > 1)
        draw_image(axes[1], magnitude, "Reconstruction" + self.scan.times_at(kept))
        if error_map is not None:
            draw_image(axes[2], error_map[place], "Error", colormap="magma")
        elif self.history:
            draw_history(axes[2], self.history)
        return figure

    def save(self, path: PathLike, *, values: str | None = None) -> None:
        """Write .nii.gz, .nii, .ome.tif, .ome.zarr, BART's .cfl or .npy.

        `values` is "complex", "magnitude" or "phase" (in radians) of `image`, or "rss". By default
        .cfl and .npy are complex, and the others hold the magnitude, which all their readers open.
        A NIfTI file gets a .json beside it, with the scan's echo, inversion and frame times.
        """
        parts: dict[str, Callable[[Array], Array]] = {
            "complex": np.asarray,
            "magnitude": np.abs,
            "phase": np.angle,
            "rss": lambda _: self.rss,
        }
        path, axes = Path(path).expanduser(), geometry_of(self.scan, self._series)
        known = writer_for(path)
        usual = "complex" if known in BARE else "magnitude"
        image = choice("values", values or usual, parts)(self.image).reshape(axes.shape)
        if known is CFL:
            axes = replace(axes, provenance=layout_of(self.scan, [axis.name for axis in axes]))
        write_image(path, Image(image, axes, settings=self.settings))
