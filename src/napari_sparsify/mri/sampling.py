"""Undersampling masks for experiments, and the mask that zero-filled k-space implies."""

import bisect
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from ..core.checks import choice, fixed_seed, positive_number, whole_number
from ..core.errors import InputError
from ..core.runtime import checkpoint
from ..core.types import PLANE, Array, Seed
from .fourier import centre_span, radii

MAX_SIDE = 4096
# The default side of the fully sampled centre, in samples or lines.
_CALIBRATION = 24
# Even patterns move by this fraction of their spacing from one frame to the next.
_GOLDEN = (5**0.5 - 1) / 2


class MaskShape(tuple[int, ...]):
    """A scan's (rows, columns), which tells `sampling_mask` along which axis its readouts run."""

    readout_axis = 1


def sampling_mask(
    shape: Sequence[int],
    pattern: str = "random",
    *,
    acceleration: float = 4,
    calibration: int | None = None,
    frames: int | None = None,
    readout_axis: int | None = None,
    rng: Seed = 0,
) -> Array:
    """A boolean mask for centred k-space, within 3% of the asked acceleration.

    Parameters
    ----------
    shape
        (rows, columns), such as a scan's `mask_shape`.
    pattern
        "random" or "poisson" (points, denser at the centre), "radial" (spokes on the grid), or
        whole lines: "lines" (random), "equispaced", or "regular". The last keeps exactly every
        `acceleration`-th line and adds the calibration lines to those, as a scanner does.
    calibration
        The side of the fully sampled centre, in samples or lines. By default 24, or less where
        that would take too much of the budget. Spokes fill the centre by themselves.
    frames
        Draw another pattern for each of so many frames, along a first axis.
    readout_axis
        Along which lines run: by default as the scan says, or else 1, so that they are rows.

    Examples
    --------
    >>> int(sampling_mask((100, 100), "lines", acceleration=4).sum())
    2500
    """
    draw, by_lines = choice("pattern", pattern, PATTERNS)
    if np.ndim(shape) != 1 or len(shape) != 2:
        raise InputError(f"shape must be (rows, columns), not {shape}. For a series, add frames=.")
    along = getattr(shape, "readout_axis", 1) if readout_axis is None else readout_axis
    transposed = by_lines and whole_number("readout_axis", along, -2, 1) % 2 == 0
    sides = [whole_number("A side of shape", side, 2, MAX_SIDE) for side in shape]
    rows, columns = sides[::-1] if transposed else sides
    if positive_number("acceleration", acceleration) < 1:
        raise InputError(f"acceleration must be at least 1, not {acceleration}.")
    grid = (rows, 1) if by_lines else (rows, columns)
    total = math.prod(grid)
    count = max(round(total / acceleration), 1)
    if pattern == "regular":
        if acceleration % 1:
            raise InputError(f"A regular pattern needs a whole acceleration, not {acceleration}.")
    elif abs(total / count / acceleration - 1) > 0.03:
        raise InputError(
            f"{total} {'lines' if by_lines else 'samples'} cannot give {acceleration}× within 3%: "
            f"the nearest is {total / count:.2f}×. Ask for that, or use another pattern."
        )
    if calibration is None:
        budget = rows // 4 if pattern == "regular" else count // 3
        calibration = min(_CALIBRATION, budget if by_lines else math.isqrt(count // 2))
    side = whole_number("calibration", calibration, 0, MAX_SIDE)
    centre = np.zeros(grid, bool)
    kept = side if pattern == "regular" else max(side, 1)
    centre[tuple(centre_span(size, min(kept, size)) for size in grid)] = True
    if centre.sum() > count and pattern != "regular":
        raise InputError(f"A centre of {side} alone is more than {acceleration}× allows. Lower it.")
    generator, length = np.random.default_rng(fixed_seed(rng)), 1 if frames is None else frames
    numbers = range(whole_number("frames", length, 1, 10**5))
    masks = np.stack([draw(_Budget(centre, count, acceleration, n), generator) for n in numbers])
    masks = np.broadcast_to(masks, (length, rows, columns))
    masks = masks.mT if transposed else masks
    return (masks[0] if frames is None else masks).copy()


class _Budget(NamedTuple):
    """What a pattern is drawn from: `size` samples in all, which include the mask `centre`.

    `centre` has one column for a pattern of whole lines. Even patterns shift with the `frame`.
    """

    centre: Array
    size: int
    acceleration: float
    frame: int


def _highest(priority: Array, count: int) -> Array:
    """Return a mask of the `count` samples with the highest `priority`."""
    mask = np.zeros(priority.shape, bool)
    mask.flat[np.argsort(-priority, axis=None, kind="stable")[:count]] = True
    return mask


def _variable_density(budget: _Budget, rng: np.random.Generator) -> Array:
    """Draw random points or lines, with odds that fall as a power of the radius in k-space."""
    centre, count = budget[:2]
    density = (0.12 + radii(centre.shape)) ** -(1.5 if centre.shape[1] == 1 else 2.5)
    return _highest(np.where(centre, np.inf, density / (1 - rng.random(centre.shape))), count)


def _equispaced(budget: _Budget, rng: np.random.Generator) -> Array:
    """Spread the lines that the budget leaves evenly over all that lie outside the centre."""
    centre, count = budget[:2]
    outer, wanted = np.flatnonzero(~centre), count - int(centre.sum())
    offset = (0.5 + _GOLDEN * budget.frame) % 1
    picked = ((np.arange(wanted) + offset) * len(outer) / max(wanted, 1)).astype(int)
    mask = centre.copy()
    mask.flat[outer[picked]] = True
    return mask


def _regular(budget: _Budget, rng: np.random.Generator) -> Array:
    """Keep the centre and every `acceleration`-th line, moved by one line in each frame.

    The budget's `size` is ignored.
    """
    lines = np.arange(len(budget.centre))[:, None] - len(budget.centre) // 2
    return np.asarray(budget.centre | ((lines - budget.frame) % budget.acceleration == 0))


def _radial(budget: _Budget, rng: np.random.Generator) -> Array:
    """Draw the fewest evenly turned spokes that fill the budget. Its `centre` is not added."""
    centre, count = budget[:2]
    sizes = np.array(centre.shape)[:, None, None]
    # Spokes reach the corners, which are 0.71 sides from the centre.
    along = np.linspace(-0.71, 0.71, 3 * max(centre.shape) | 1)

    def spokes(number: int) -> Array:
        angles = np.pi * (np.arange(number)[:, None] + _GOLDEN * budget.frame) / number
        directions = np.stack([np.sin(angles), np.cos(angles)])
        places = np.rint(directions * along * sizes).astype(int) + sizes // 2
        mask = np.zeros(centre.shape, bool)
        mask[tuple(places[:, np.all((places >= 0) & (places < sizes), axis=0)])] = True
        return mask

    numbers = range(1, 4 * max(centre.shape))
    number = 1 + bisect.bisect_left(numbers, count, key=lambda n: spokes(n).sum())
    # The spokes' outermost samples are dropped, for an exact count.
    return _highest(2 * spokes(number) - radii(centre.shape), count)


def _poisson_disc(budget: _Budget, rng: np.random.Generator) -> Array:
    """Draw by dart throwing: each sample bars a disc that grows with its distance from the centre.

    The discs' scale is found by bisection, and surplus samples are then dropped at random.
    """
    centre, count = budget[:2]
    rows, columns = centre.shape
    order = rng.permutation(np.flatnonzero(~centre)).tolist()
    growth = (0.3 + radii(centre.shape)).ravel()

    def throw(spacing: float) -> Array:
        """Return the mask for discs of radius `spacing` times `growth`, in samples."""
        checkpoint()
        radii = spacing * growth
        reach = int(radii.max())
        distance = np.hypot(*(np.indices((2 * reach + 1,) * 2) - reach))
        barred = np.zeros((rows + 2 * reach, columns + 2 * reach), bool)
        mask = centre.copy()
        for place in order:
            y, x = divmod(place, columns)
            if not barred[y + reach, x + reach]:
                mask[y, x] = True
                barred[y : y + 2 * reach + 1, x : x + 2 * reach + 1] |= distance < radii[place]
        return mask

    best = np.ones_like(centre)
    low, high = 0.5, min(3 * math.sqrt(centre.size / max(count - centre.sum(), 1)), 50)
    for _ in range(8):
        spacing = math.sqrt(low * high)
        mask = throw(spacing)
        if mask.sum() < count:
            high = spacing
        else:
            best, low = mask, spacing
    return _highest(2 * centre + best + rng.random(centre.shape), count)


# How to draw each pattern, and whether it keeps whole lines. Each function returns one frame's
# boolean mask, with the shape of the budget's `centre`.
PATTERNS: dict[str, tuple[Callable[[_Budget, np.random.Generator], Array], bool]] = {
    "random": (_variable_density, False),
    "lines": (_variable_density, True),
    "poisson": (_poisson_disc, False),
    "radial": (_radial, False),
    "equispaced": (_equispaced, True),
    "regular": (_regular, True),
}


def implied_mask(nonzero: Array) -> Array:
    """Infer the sampling mask from where k-space (..., y, x) is `nonzero`.

    Integer samples can be zero by chance, so scattered zeros in otherwise whole lines count as
    acquired.
    """
    lines = nonzero.any(axis=-1, keepdims=True) & nonzero.any(axis=-2, keepdims=True)
    whole = nonzero.sum(PLANE, keepdims=True) >= 0.95 * lines.sum(PLANE, keepdims=True)
    return np.where(whole, lines, nonzero)


def is_full(mask: Array) -> bool:
    """True if one image's `mask` has no gaps, so that there is nothing to fill in.

    Equal margins at both ends of an axis, up to half of it in all, only lower the resolution.
    """
    if not mask.any():
        return False
    axes = range(mask.ndim)
    spans = [np.flatnonzero(mask.any(axis=tuple(set(axes) - {axis}))) for axis in axes]
    return bool(mask[np.ix_(*spans)].all()) and all(
        len(span) == span[-1] - span[0] + 1 >= size / 2 and abs(span[0] + span[-1] + 1 - size) <= 2
        for span, size in zip(spans, mask.shape, strict=True)
    )
