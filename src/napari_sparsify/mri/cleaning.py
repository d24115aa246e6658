"""Denoising a reconstruction whose error is mostly the noise of the measured samples."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from ..core.types import Array
from ..noise.findings import KINDS
from .plan import Solved
from .scan import Scan

if TYPE_CHECKING:
    from ..denoising.result import Denoised
    from ..noise.estimate import Noise

# From this `noisiness` on, denoising gains about a decibel. Below it, the faint detail that the
# measured samples bring back is worth more. With one coil, more of the error is aliasing.
_NOISY_WITH_COILS = 0.0026
_NOISY_WITH_ONE = 0.006
# The note on a result that was denoised.
DENOISED = (
    "The samples are noisy, so the image was denoised afterwards. The root sum of squares of the "
    "coil images was not."
)


def is_noisy(solved: Solved) -> bool:
    """True if the solutions' median `noisiness` is high enough for denoising to help.

    The limits are on `Solution.noisiness`: the RMS noise that the measured samples add to a
    pixel, divided by the acceleration and relative to the zero-filled image's peak.
    """
    levels = [solution.noisiness for solution in solved.solutions.flat if solution]
    limit = _NOISY_WITH_ONE if solved.maps is None else _NOISY_WITH_COILS
    return bool(levels) and float(np.median(levels)) > limit


def cleaned(
    image: Array, scan: Scan, series: Sequence[str], strength: float, noise: Noise | None = None
) -> Denoised:
    """Run `denoise` on a complex `image` (*batch, *grid) of this `scan`, and return its result.

    If `noise` is None, it is estimated. Stripes, hot pixels and the other `KINDS` are then kept,
    except for grain: noise that neighbouring pixels share. `series` names batch axes, and the
    frames along the longest of those are filtered together, with no registration.
    """
    from ..denoising.api import denoise  # slow to import, and most scans need none

    places = [place for place, axis in enumerate(scan.batch) if axis.name in series]
    return denoise(
        image,
        noise=noise,
        keep=None if noise else [kind for kind in KINDS if kind != "grain"],
        strength=strength,
        axes=scan.geometry.spanned,
        series_axis=max(places, key=image.shape.__getitem__, default=None),
        motion=None,
        channel_axis=None,
    )
