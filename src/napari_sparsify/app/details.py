"""What a result can show beside its image, each worked out only when it is asked for."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from ..core.arrays import as_dask, is_lazy
from ..core.figures import contrast
from ..core.types import Source
from ..denoising.result import Denoised

# Drawn as the image is; about zero; from zero; as a share, where more is better; as an angle; as
# numbered classes; and two that lie beside the image.
Look = Literal["picture", "signed", "size", "share", "phase", "classes", "mask", "atoms"]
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
    """`values` takes a result, and gives an array of its image's shape, a scan or a model."""

    title: str
    help: str
    look: Look
    values: Callable[[Any], Any]
    offered: Callable[[Any], bool] = lambda _: True
    unit: str = IMAGE_UNITS
    # The top of its scale, where neither the noise nor its values give that.
    most: Callable[[Any], float] | None = None
    # Whether it shows the scene with its motion taken out.
    is_registered: bool = False

    def ready(self, result: Any) -> Any:
        """Its values, with any long work on a lazy result done now and not at the first look."""
        values = self.values(result)
        if isinstance(result, Denoised):
            result.keep(values)
        return values

    @property
    def caption(self) -> str:
        unit = f" ({self.unit})" * (self.look in COLORMAPS)
        return f"{self.title.partition(' in ')[0].capitalize()}{unit}: {self.help}"

    def limits(
        self, result: Any, values: Source, channel: int | None = None
    ) -> tuple[float, float]:
        """For a look that has its own. Nothing lazy is computed for them."""
        if self.look == "phase":
            return -np.pi, np.pi
        if self.most is not None:
            return 0.0, self.most(result)
        reach = 0.0
        if isinstance(result, Denoised):
            sigmas = np.atleast_1d(result.noise.sigma)
            reach = (
                float(sigmas.max() if channel is None else sigmas.take(channel, mode="clip")) or 1.0
            )
        if self.look == "signed":
            return (-3 * reach, 3 * reach) if reach else contrast(values, signed=True)
        return 0.0, reach if is_lazy(values) else contrast(values)[1]


def magnitude(values: Source) -> Source:
    values = values.filled(np.nan) if isinstance(values, np.ma.MaskedArray) else values
    if values.dtype.kind != "c":
        return values
    return abs(as_dask(values) if is_lazy(values) else values)


def has_reference(result: Any) -> bool:
    return result.reference is not None


UNCERTAINTY_HELP = (
    "The RMS error to expect at each pixel, with no reference. It takes one more run."
)
ATOMS_HELP = "The patterns that were learned, each scaled to its own peak. Grey is 0."
UNION_HELP = (
    "Each row is one class's strongest atoms, from class 1 down. Play the frames to see them move."
)
