"""The test of a correction: it must predict pixels that it was not fitted to better than none does.

Two things keep a frame's pixels from vouching for their own fit. Each half of a chessboard is
predicted with the motion that the other half gives. And the spot that matches best is left out,
because one cell matches any other, and one that swims would drag the rest along.

The tests work on copies of the frames, which are downsampled and band-pass filtered.
"""

from __future__ import annotations

import numpy as np
from scipy import ndimage

from ..core.algebra import unit_rows
from ..core.types import Array
from .copies import reduced
from .optical_flow import register_frames, slope_of, unregister_frames
from .shifts import LEAST_MOVING_SIDE, likeliest_path, spectra_of
from .template import template_of

# The radius of the spot that is left out is this share of a copy's shorter side, up to this many of
# its pixels.
_SPOT_SHARE = 0.25
_LARGEST_SPOT = 14
# The share of the spot's gain that a large object may leave around it.
_SPOT_SPILL = 0.25
# A plane is cut into so many tiles along each axis, and each tile casts one vote.
_TILES = 10
# In standard errors: the evidence that one frame needs by itself, and that so many neighbouring
# frames need together.
_MIN_Z_SCORE = 3.5
_NEIGHBOURS = 33
# If its neighbours have that evidence, a frame with an ordinary step needs only this much.
_MIN_Z_SCORE_SUPPORTED = -2.0
# That rises to `_MIN_Z_SCORE` as its step grows between these multiples of the usual step.
_JUMP_STEPS = (3.0, 10.0)
# In a copy's pixels: the usual step counts as at least this.
_LEAST_STEP = 0.03
# In a copy's pixels: the largest false shift that a change of contrast can cause.
_SHIFT_BY_CONTRAST = 0.7
# Fringes, fronts and parallel fibres have under this share of their slopes' energy in the weaker
# direction, compared with the stronger.
_WEAK_DIRECTION_SHARE = 0.15


def evidence(copies: Array, corrected: Array, rival: Array, *, whole_frame: bool) -> Array:
    """Return by how many standard errors `corrected` predicts each copy better than `rival` does.

    `corrected` and `rival` are two predictions of the `copies`, such as with a motion and without.
    All three are (frames, channels, *axes), and a prediction is 0 where it has none. The result is
    (frames,), and is negative if the rival does better. The errors come from the scatter between
    tiles, so they include changes of contrast and activity as well as noise. Unless `whole_frame`
    is true, the spot that matches best is left out.
    """
    count, sides = len(copies), copies.shape[-2:]

    def in_plane(values: Array) -> Array:
        """Sum over channels and any depth, to give (frames, rows, columns)."""
        return np.asarray(values.reshape(count, -1, *sides).sum(axis=1))

    change = (corrected - rival) * (corrected != 0)
    # The fall of the squared error also rewards predicting nothing where the rival has a moving
    # object's trail. The rise of the match also rewards any fit to noise. So both must hold.
    gains = np.stack(
        [in_plane(change * target) for target in (copies - (corrected + rival) / 2, copies)]
    )
    in_spot = np.zeros((2, count))
    if not whole_frame:
        best = reduced(in_plane(copies * corrected), sides, 3.0).reshape(count, -1).argmax(axis=1)
        down, across = (
            np.subtract.outer(at, np.arange(n)).astype(np.float32) ** 2
            for at, n in zip(np.unravel_index(best, sides), sides, strict=True)
        )
        spot = (
            down[:, :, None] + across[:, None] < min(_SPOT_SHARE * min(sides), _LARGEST_SPOT) ** 2
        )
        in_spot = np.sum(gains * spot, axis=(2, 3))
        gains *= ~spot
    down, across = (np.arange(n) * _TILES // n == np.arange(_TILES)[:, None] for n in sides)
    votes = (down.astype("f4") @ gains @ across.T).reshape(2, count, -1)
    errors = np.hypot(np.linalg.norm(votes, axis=2), _SPOT_SPILL * in_spot)
    return np.asarray(np.min(votes.sum(axis=2) / (errors + 1e-30), axis=0))


def accepted(evidences: Array, shifts: Array, is_unlike: Array) -> Array:
    """Return a mask (frames,) that is True for each frame whose correction is to be used.

    The frames are in the order of time. `evidences` (frames,) are from `evidence`, and `shifts`
    (frames, axes) are in a copy's pixels. A small step can share the evidence of the frames around
    it, and a jump needs its own. `is_unlike` (frames,) marks the frames whose contrast differs from
    the others', as that of b = 0 does in a diffusion series. If one of those jumps by only part of
    a pixel, it is rejected.
    """
    around = ndimage.median_filter(shifts, (5, 1), mode="mirror")
    usual = np.median(np.linalg.norm(np.diff(shifts, axis=0, prepend=shifts[:1]), axis=1))
    lengths = np.linalg.norm(shifts - around, axis=1)
    steps = lengths / max(usual, _LEAST_STEP)
    sums, counts = (
        ndimage.convolve1d(values, np.ones(_NEIGHBOURS), mode="constant")
        for values in (np.clip(evidences, -_MIN_Z_SCORE, _MIN_Z_SCORE), np.ones(len(evidences)))
    )
    needed = np.interp(steps, _JUMP_STEPS, (_MIN_Z_SCORE_SUPPORTED, _MIN_Z_SCORE))
    # A frame is part of the others' template, so two frames only repeat each other's evidence.
    sums *= 1 - 1 / len(evidences)
    stands_out = is_unlike & (steps > _JUMP_STEPS[0])
    needed = np.where((sums > _MIN_Z_SCORE * np.sqrt(counts)) & ~stands_out, needed, _MIN_Z_SCORE)
    return np.asarray((evidences > needed) & ~(stands_out & (lengths < _SHIFT_BY_CONTRAST)))


def across_halves(sample: Array, numbers: Array) -> Array:
    """Return each frame's `evidence` when half of it is registered alone and predicts the rest.

    A half is two opposite quarters, and the result (frames,) is the mean for both halves. A search
    over all shifts finds some that suit a scene which only changes, and the chessboard cannot tell
    those from motion. `sample` has the copies (frames, channels, *axes) with these frame `numbers`.
    """
    sides, evidences = sample.shape[2:], []
    quarters = np.add.outer(*(np.arange(n) * 2 // n for n in sides[-2:])) % 2
    uncorrected = (sample.sum(axis=0) - sample) / (len(sample) - 1)
    for is_fitted in (quarters == 0, quarters == 1):
        template = template_of(half := sample * is_fitted, numbers, two_layers=False)
        shifts = likeliest_path(*template.compared(spectra_of(half), numbers)[:2], sides)[0]
        fields = shifts.reshape(*shifts.shape, *[1] * len(sides))
        registered, in_view = register_frames(sample, fields)
        others = (registered.sum(axis=0) - registered) / np.maximum(
            in_view.sum(axis=0) - in_view, 1
        )
        corrected = unregister_frames(others, fields) * ~is_fitted
        evidences.append(evidence(sample, corrected, uncorrected, whole_frame=True))
    return np.asarray(np.mean(evidences, axis=0))


def is_simpler_registered(sample: Array, fields: Array) -> bool:
    """Return whether copies predict each other no worse once they are registered by `fields`.

    `sample` is (frames, channels, *axes). A contrast that changes, as with the direction of
    diffusion, can be warped towards the mean. But such frames are nearly linear combinations of one
    another as they were recorded, and warping spoils that. `fields` (frames, axes, *nodes) are the
    displacements, in a copy's pixels.
    """
    registered, in_view = register_frames(sample, fields)
    volumes = []
    for copies in (registered, sample):
        rows = unit_rows((copies * in_view.all(axis=0)).reshape(len(copies), -1).astype(float))
        # Frames that predict each other well span a small volume.
        volumes.append(np.linalg.slogdet(rows @ rows.T + 1e-9 * np.eye(len(rows)))[1])
    return bool(volumes[0] <= volumes[1])


def is_unidirectional(registered: Array) -> bool:
    """Return whether copies (frames, channels, *axes) have detail along one direction only.

    Nothing then tells how far they move in the other, nor a specimen from a wave that runs over it.
    """
    axes = [axis for axis in (-2, -1) if registered.shape[axis] >= LEAST_MOVING_SIDE]
    halves = (registered[start::2].mean(axis=0) for start in (0, 1))
    even, odd = (np.reshape([slope_of(h, a) for a in axes], (len(axes), -1)) for h in halves)
    # Each half has its own noise, which their products leave out.
    energies = np.linalg.eigvalsh(even @ odd.T + odd @ even.T)
    return bool(energies[0] < _WEAK_DIRECTION_SHARE * energies[-1])
