"""What a result can show beside its image, each worked out only when it is asked for."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from ..core.arrays import as_dask, is_lazy
from ..core.figures import contrast_limits
from ..core.types import Source
from ..denoising.result import Denoised

# How a detail is drawn.
Look = Literal[
    "picture",  # in the same way as the image
    "signed",  # on a scale that is symmetric about zero
    "size",  # on a scale from zero
    "share",  # as a share, of which more is better
    "phase",  # as an angle
    "classes",  # as numbered classes
    "mask",  # as a scan's sampling mask, beside the image
    "atoms",  # as a model's atoms, beside the image
]
COLORMAPS = {
    "signed": "RdBu_r",
    "size": "magma",
    "share": "viridis",
    "phase": "twilight",
    "classes": "turbo",
}
IMAGE_UNITS = "image units"


@dataclass(frozen=True)
class Detail:
    """One thing that can be shown of a result beside its image, such as the residual.

    Attributes
    ----------
    values
        Takes a result, and gives an array of its image's shape. For the looks "mask" and "atoms"
        it gives a scan and a model.
    offered
        Takes a result, and says whether that has this detail.
    most
        Takes a result, and gives the top of the colour scale. Without it, the noise or the values
        decide that.
    is_registered
        Whether it is in the coordinates of the registered movie.
    """

    title: str
    help: str
    look: Look
    values: Callable[[Any], Any]
    offered: Callable[[Any], bool] = lambda _: True
    unit: str = IMAGE_UNITS
    most: Callable[[Any], float] | None = None
    is_registered: bool = False

    def ready(self, result: Any) -> Any:
        """Return its `values`, with any long work on a lazy result done now and not when shown."""
        values = self.values(result)
        if isinstance(result, Denoised):
            result.keep(values)
        return values

    @property
    def caption(self) -> str:
        """One line with its title, the unit of any colour scale, and its help."""
        unit = f" ({self.unit})" if self.look in COLORMAPS else ""
        return f"{self.title.partition(' in ')[0].capitalize()}{unit}: {self.help}"

    def limits(
        self, result: Any, values: Source, channel: int | None = None
    ) -> tuple[float, float]:
        """Return the ends of the colour scale for its `values`, for a look in `COLORMAPS`.

        Unless the scale is fixed, it follows the values. The exceptions are in a `Denoised` result:
        a "signed" detail gets ±3σ, and any other lazy one 0 to σ, so that it is not computed. σ is
        the noise's standard deviation in the `channel`, or the largest if that is None.
        """
        if self.look == "phase":
            return -np.pi, np.pi
        if self.most is not None:
            return 0.0, self.most(result)
        sigma = 0.0
        if isinstance(result, Denoised):
            sigmas = np.atleast_1d(result.noise.sigma)
            sigma = (
                float(sigmas.max() if channel is None else sigmas.take(channel, mode="clip")) or 1.0
            )
        if self.look == "signed":
            return (-3 * sigma, 3 * sigma) if sigma else contrast_limits(values, signed=True)
        return 0.0, sigma if is_lazy(values) else contrast_limits(values)[1]


def magnitude(values: Source) -> Source:
    """Return the absolute value of a complex array, and a real one with its sign.

    Masked values become NaN, and a lazy array stays lazy.
    """
    values = values.filled(np.nan) if isinstance(values, np.ma.MaskedArray) else values
    if values.dtype.kind != "c":
        return values
    return abs(as_dask(values) if is_lazy(values) else values)


def has_reference(result: Any) -> bool:
    """Return whether the result was given a reference image to be scored against."""
    return result.reference is not None


UNCERTAINTY_HELP = (
    "The RMS error to expect at each pixel, with no reference. It takes one more run."
)
ATOMS_HELP = "The patterns that were learned, each scaled to its own peak. Grey is 0."
UNION_HELP = (
    "Each row is one class's strongest atoms, from class 1 down. Play the frames to see them move."
)
