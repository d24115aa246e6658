"""The test of a correction: it must predict pixels that it was not fitted to better than none does.

Two things keep a frame's pixels from vouching for their own fit. Each half of a chessboard is
predicted with the motion that the other half gives. And the spot that matches best is left out,
because one cell matches any other, and one that swims would drag the rest along.
"""

from __future__ import annotations

import numpy as np
from scipy import ndimage

from ..core.algebra import unit_rows
from ..core.types import Array
from .copies import reduced
from .optical_flow import as_seen, at_rest, slope_of
from .shifts import LEAST_MOVING, likeliest_path, spectra_of
from .template import template_of

# The spot's radius: as a share of a copy's side, and at most in its pixels.
_SPOT, _LARGEST_SPOT = 0.25, 14
# The share of the spot's gain that a large object may leave around it.
_SPOT_SPILLS = 0.25
# Along each axis of a plane: the tiles that each cast one vote.
_TILES = 10
# In standard errors: the evidence that one frame needs by itself, and that so many need together.
_CLEAR = 3.5
_NEIGHBOURS = 33
# A frame that they carry needs from this to `_CLEAR` itself, as its step grows between these
# multiples of the usual one. In a copy's pixels, that is at least the last.
_AGAINST = -2.0
_JUMP = (3.0, 10.0)
_LEAST_STEP = 0.03
# In a copy's pixels: the shift that another contrast can feign.
_FEIGNED = 0.7
# Fringes, fronts and parallel fibres have less than this share of their detail across them.
_ACROSS = 0.15


def evidence(copies: Array, corrected: Array, rival: Array, *, whole_frame: bool) -> Array:
    """For each frame, by how many standard errors one prediction of it beats the `rival`.

    All are (frames, channels, *axes), and a prediction is 0 where it has none. The errors come from
    the scatter between tiles, so they include changes of contrast and activity as well as noise.
    Unless the `whole_frame` is to count, its best spot is left out.
    """
    count, sides = len(copies), copies.shape[-2:]

    def in_plane(values: Array) -> Array:
        return np.asarray(values.reshape(count, -1, *sides).sum(axis=1))

    change = (corrected - rival) * (corrected != 0)
    # The fall of the squared error also rewards predicting nothing where the rival has a moving
    # object's trail. The rise of the match also rewards any fit to noise. So both must hold.
    gains = np.stack([in_plane(change * own) for own in (copies - (corrected + rival) / 2, copies)])
    in_spot = np.zeros((2, count))
    if not whole_frame:
        best = reduced(in_plane(copies * corrected), sides, 3.0).reshape(count, -1).argmax(axis=1)
        down, across = (
            np.subtract.outer(at, np.arange(n)).astype(np.float32) ** 2
            for at, n in zip(np.unravel_index(best, sides), sides, strict=True)
        )
        spot = down[:, :, None] + across[:, None] < min(_SPOT * min(sides), _LARGEST_SPOT) ** 2
        in_spot = np.sum(gains * spot, axis=(2, 3))
        gains *= ~spot
    down, across = (np.arange(n) * _TILES // n == np.arange(_TILES)[:, None] for n in sides)
    votes = (down.astype("f4") @ gains @ across.T).reshape(2, count, -1)
    errors = np.hypot(np.linalg.norm(votes, axis=2), _SPOT_SPILLS * in_spot)
    return np.asarray(np.min(votes.sum(axis=2) / (errors + 1e-30), axis=0))


def accepted(evidences: Array, shifts: Array, is_unlike: Array) -> Array:
    """Which of these consecutive frames get their `shifts` (frames, axes), in a copy's pixels.

    A step can share the evidence of the frames around it, and a jump needs its own. A frame that
    `is_unlike` the others, as b = 0 is in a diffusion series, may not jump by part of a pixel.
    """
    around = ndimage.median_filter(shifts, (5, 1), mode="mirror")
    usual = np.median(np.linalg.norm(np.diff(shifts, axis=0, prepend=shifts[:1]), axis=1))
    lengths = np.linalg.norm(shifts - around, axis=1)
    steps = lengths / max(usual, _LEAST_STEP)
    sums, counts = (
        ndimage.convolve1d(values, np.ones(_NEIGHBOURS), mode="constant")
        for values in (np.clip(evidences, -_CLEAR, _CLEAR), np.ones(len(evidences)))
    )
    needed = np.interp(steps, _JUMP, (_AGAINST, _CLEAR))
    # A frame is part of the others' template, so two frames only repeat each other's evidence.
    sums *= 1 - 1 / len(evidences)
    stands_out = is_unlike & (steps > _JUMP[0])
    needed = np.where((sums > _CLEAR * np.sqrt(counts)) & ~stands_out, needed, _CLEAR)
    return np.asarray((evidences > needed) & ~(stands_out & (lengths < _FEIGNED)))


def across_halves(sample: Array, numbers: Array) -> Array:
    """Each frame's evidence when two opposite quarters are registered alone, and predict the rest.

    A search over all shifts finds some that suit a scene which only changes, and the chessboard
    cannot tell those. The `sample` is (frames, channels, *axes), with these frame `numbers`.
    """
    sides, found = sample.shape[2:], []
    quarters = np.add.outer(*(np.arange(n) * 2 // n for n in sides[-2:])) % 2
    uncorrected = (sample.sum(axis=0) - sample) / (len(sample) - 1)
    for is_fitted in (quarters == 0, quarters == 1):
        template = template_of(half := sample * is_fitted, numbers, two_layers=False)
        shifts = likeliest_path(*template.compared(spectra_of(half), numbers)[:2], sides)[0]
        resting, seen = at_rest(sample, fields := shifts.reshape(*shifts.shape, *[1] * len(sides)))
        others = (resting.sum(axis=0) - resting) / np.maximum(seen.sum(axis=0) - seen, 1)
        corrected = as_seen(others, fields) * ~is_fitted
        found.append(evidence(sample, corrected, uncorrected, whole_frame=True))
    return np.asarray(np.mean(found, axis=0))


def is_simpler_registered(sample: Array, fields: Array) -> bool:
    """Whether copies (frames, channels, *axes) predict each other no worse once registered.

    A contrast that changes, as with the direction of diffusion, can be warped towards the mean. But
    its frames mix into one another as they are, and warping spoils that.
    """
    resting, seen = at_rest(sample, fields)
    volumes = []
    for copies in (resting, sample):
        rows = unit_rows((copies * seen.all(axis=0)).reshape(len(copies), -1).astype(float))
        # Frames that predict each other well span a small volume.
        volumes.append(np.linalg.slogdet(rows @ rows.T + 1e-9 * np.eye(len(rows)))[1])
    return bool(volumes[0] <= volumes[1])


def is_one_sided(resting: Array) -> bool:
    """Whether registered copies (frames, channels, *axes) have detail along one direction only.

    Nothing then tells how far they move across it, nor a specimen from a wave that runs over it.
    """
    axes = [axis for axis in (-2, -1) if resting.shape[axis] >= LEAST_MOVING]
    halves = (resting[start::2].mean(axis=0) for start in (0, 1))
    one, other = (np.reshape([slope_of(h, a) for a in axes], (len(axes), -1)) for h in halves)
    # Each half has its own noise, which their products leave out.
    energies = np.linalg.eigvalsh(one @ other.T + other @ one.T)
    return bool(energies[0] < _ACROSS * energies[-1])
