"""Undersampling masks for experiments, and the mask that zero-filled k-space implies."""

import bisect
import math
from collections.abc import Callable, Sequence

import numpy as np

from ..core.checks import choice, fixed_seed, positive_number, whole_number
from ..core.errors import InputError
from ..core.runtime import checkpoint
from ..core.types import Array, Seed, Shape
from .fourier import centre_span

MAX_SIDE = 4096
_CALIBRATION = 24


def sampling_mask(
    shape: Sequence[int],
    pattern: str = "random",
    *,
    acceleration: float = 4,
    calibration: int | None = None,
    rng: Seed = 0,
) -> Array:
    """A boolean mask for centred k-space, within 3% of the asked acceleration.

    Parameters
    ----------
    shape
        (rows, columns). Line patterns keep whole rows.
    pattern
        "random" or "poisson" (points, denser at the centre), "lines" (random rows),
        "equispaced" (evenly spaced rows) or "radial" (spokes on the grid).
    calibration
        The side of the fully sampled centre, in samples or rows. By default 24, or less where
        that would take too much of the budget. Spokes fill the centre by themselves.

    Examples
    --------
    >>> int(sampling_mask((100, 100), "lines", acceleration=4).sum())
    2500
    """
    draw, by_rows = choice("pattern", pattern, PATTERNS)
    if np.ndim(shape) != 1 or len(shape) != 2:
        raise InputError(f"shape must be (rows, columns), not {shape}.")
    rows, columns = (whole_number("A side of shape", side, 2, MAX_SIDE) for side in shape)
    if positive_number("acceleration", acceleration) < 1:
        raise InputError(f"acceleration must be at least 1, not {acceleration}.")
    grid = (rows, 1) if by_rows else (rows, columns)
    total = math.prod(grid)
    count = max(round(total / acceleration), 1)
    if abs(total / count / acceleration - 1) > 0.03:
        raise InputError(
            f"{total} {'rows' if by_rows else 'samples'} cannot give {acceleration}× within 3%: "
            f"the nearest is {total / count:.2f}×. Ask for that, or use another pattern."
        )
    if calibration is None:
        calibration = min(_CALIBRATION, count // 3 if by_rows else math.isqrt(count // 2))
    side = whole_number("calibration", calibration, 0, MAX_SIDE)
    centre = np.zeros(grid, bool)
    centre[tuple(centre_span(size, min(max(side, 1), size)) for size in grid)] = True
    if centre.sum() > count:
        raise InputError(f"A centre of {side} alone is more than {acceleration}× allows. Lower it.")
    mask = draw(centre, count, np.random.default_rng(fixed_seed(rng)))
    return np.broadcast_to(mask, (rows, columns)).copy()


def _radius(shape: Shape) -> Array:
    """Distance from the centre, where 1 is the edge."""
    return np.asarray(np.hypot(*np.ix_(*((np.arange(n) - n // 2) / (n / 2) for n in shape))))


def _highest(priority: Array, count: int) -> Array:
    mask = np.zeros(priority.shape, bool)
    mask.flat[np.argsort(-priority, axis=None, kind="stable")[:count]] = True
    return mask


def _variable_density(centre: Array, count: int, rng: np.random.Generator) -> Array:
    density = (0.12 + _radius(centre.shape)) ** -(1.5 if centre.shape[1] == 1 else 2.5)
    return _highest(np.where(centre, np.inf, density / (1 - rng.random(centre.shape))), count)


def _equispaced(centre: Array, count: int, rng: np.random.Generator) -> Array:
    outer, wanted = np.flatnonzero(~centre), count - int(centre.sum())
    mask = centre.copy()
    mask.flat[outer[((np.arange(wanted) + 0.5) * len(outer) / max(wanted, 1)).astype(int)]] = True
    return mask


def _radial(centre: Array, count: int, rng: np.random.Generator) -> Array:
    sizes = np.array(centre.shape)[:, None, None]
    along = np.linspace(-0.71, 0.71, 3 * max(centre.shape) | 1)

    def spokes(number: int) -> Array:
        angles = np.pi * np.arange(number)[:, None] / number
        directions = np.stack([np.sin(angles), np.cos(angles)])
        places = np.rint(directions * along * sizes).astype(int) + sizes // 2
        mask = np.zeros(centre.shape, bool)
        mask[tuple(places[:, np.all((places >= 0) & (places < sizes), axis=0)])] = True
        return mask

    numbers = range(1, 4 * max(centre.shape))
    number = 1 + bisect.bisect_left(numbers, count, key=lambda n: spokes(n).sum())
    # The spokes' outermost samples give way, for an exact count.
    return _highest(2 * spokes(number) - _radius(centre.shape), count)


def _poisson_disc(centre: Array, count: int, rng: np.random.Generator) -> Array:
    """Dart throwing, where each sample bars a disc that grows with its distance from the centre."""
    rows, columns = centre.shape
    order = rng.permutation(np.flatnonzero(~centre)).tolist()
    growth = (0.3 + _radius(centre.shape)).ravel()

    def throw(spacing: float) -> Array:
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


# How to draw each pattern, and whether it keeps whole rows.
PATTERNS: dict[str, tuple[Callable[[Array, int, np.random.Generator], Array], bool]] = {
    "random": (_variable_density, False),
    "lines": (_variable_density, True),
    "poisson": (_poisson_disc, False),
    "radial": (_radial, False),
    "equispaced": (_equispaced, True),
}


def implied_mask(nonzero: Array) -> Array:
    """What was acquired, judging by where k-space (..., y, x) is not zero.

    Integer samples can be zero by chance, so scattered zeros in otherwise whole lines count as
    acquired.
    """
    lines = nonzero.any(axis=-1, keepdims=True) & nonzero.any(axis=-2, keepdims=True)
    whole = nonzero.sum(axis=(-2, -1), keepdims=True) >= 0.95 * lines.sum(
        axis=(-2, -1), keepdims=True
    )
    return np.where(whole, lines, nonzero)


def is_full(mask: Array) -> bool:
    """Whether a mask (y, x) holds all of k-space, but for a thin, even margin of padding."""
    if not mask.any():
        return False
    spans = [np.flatnonzero(mask.any(axis=1 - axis)) for axis in (0, 1)]
    return bool(mask[np.ix_(*spans)].all()) and all(
        len(span) == span[-1] - span[0] + 1 >= 0.8 * size
        and abs(span[0] + span[-1] + 1 - size) <= 2
        for span, size in zip(spans, mask.shape, strict=True)
    )
