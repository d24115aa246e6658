"""A sentence on whether what was removed is noise."""

from collections.abc import Callable, Sequence

import numpy as np

from ..core.arrays import as_double
from ..core.axes import Axes
from ..core.types import Array
from .error_maps import is_uncorrelated

# Noise alone leaves less structure than this in a residual.
_NOISE_LIKE = 0.05


def verdict_on(
    residual: Array,
    axes: Axes,
    key: Sequence[int | slice],
    series: int | None,
    structure: Callable[[], float],
) -> str:
    """The `residual` is at a `key` of the `axes`: one plane, or a few frames of a `series`.

    `structure` gives the share of that plane's residual that noise does not explain.
    """
    residual = as_double(residual).real
    if axes.colour:
        residual = residual[..., 1]
    kept = [
        place for place, part in enumerate(key[: len(key) - axes.colour]) if isinstance(part, slice)
    ]
    planes = residual[None] if series is None else np.moveaxis(residual, kept.index(series), 0)
    if not np.nan_to_num(planes).any():
        return "Nothing was removed from the middle plane."
    if structure() > _NOISE_LIKE:
        return (
            "Some faint signal went with the noise: see the removed signal. A lower strength "
            "keeps more of it, and more noise."
        )
    if is_uncorrelated(planes, series is not None):
        return "What was removed looks like noise: neighbouring pixels do not share it."
    return (
        "Neighbouring pixels share what was removed, so the data cannot tell whether all of it "
        "was noise. Look for the specimen in the residual."
    )
