"""The noise of a scan's SENSE image: its g-factor, and the standard errors of means over ROIs."""

import math
from dataclasses import replace
from functools import partial

import numpy as np
from scipy import ndimage

from ..core.algebra import double, energy, single
from ..core.runtime import parallel_map, portion, steps
from ..core.types import Array
from ..regions.rows import Rows
from .coil_noise import drawn_noise, noise_covariance
from .encoding import Encoding
from .interleaving import are_alike
from .plan import Plan
from .problems import Problem, needs_solving
from .scan import Scan
from .sense import RIDGE, covered, least_squares, normal, solve_sense, unfolded
from .system import System

# Pure noise is reconstructed so often for a g-factor, and its energy averaged over so many pixels.
_REPLICAS = 8
_SMOOTHING = 2.0
# Up to so many ROIs each get a solve of their own. More share these, under random phases.
_MOST_PROBES = 16
_VALUES_AT_ONCE = 2**23
# Samples of all coils for each pixel. Partial Fourier and a disc of k-space leave out a quarter.
_LEAST_EQUATIONS = 0.7


def linear_plan(plan: Plan) -> Plan:
    """The same scan by SENSE."""
    return replace(
        plan, solver=solve_sense, strength=1.0, series=(), planes_only=False, is_portable=True
    )


def has_enough_coils(scan: Scan) -> bool:
    """Whether a frame's samples are about as many as its pixels, without which none can unfold."""
    samples = math.prod(scan.encoded_shape) / scan.acceleration
    return scan.fully_sampled or scan.coils * samples >= _LEAST_EQUATIONS * math.prod(scan.grid)


def g_factor(plan: Plan, scan: Scan) -> Array:
    """(*batch, *grid), by pseudo-replicas (Robson et al. 2008). It is 0 in an empty slice."""
    found = np.zeros((*scan.batch_shape, *scan.grid), np.float32)
    for problem, part in plan.over_problems(scan, partial(_g_factors, RIDGE * plan.strength**2)):
        problem.put(found, part)
    return found


def _g_factors(ridge: float, problem: Problem, system: System) -> Array:
    encoding, unsolved = system.encoding, needs_solving(problem)
    is_one = are_alike(encoding.samplers) and all(m is encoding.maps[0] for m in encoding.maps)

    def of_frame(frame: int) -> Array:
        own = encoding.of_frames([frame])
        if not unsolved[frame] or not len(own.weights):
            return np.ones(own.shape)
        # Partial Fourier and zero padding lower the resolution, and are no acceleration.
        share = covered(own.samplers[0]).mean()
        return np.asarray(np.sqrt(_variance(own, ridge) / own.acceleration) / share)

    found = [of_frame(frame) for frame in steps(range(1 if is_one else len(system.peaks)))]
    return np.broadcast_to(found, (len(system.peaks), *encoding.shape))


def _variance(encoding: Encoding, ridge: float) -> Array:
    """Of each complex pixel of one frame's SENSE image, under white noise of variance 1."""

    def replica(seed: int) -> Array:
        noise = drawn_noise(np.eye(encoding.coils), len(encoding.weights), seed)
        images = least_squares(encoding, noise, ridge)
        # The samples are put back, as they are in the image.
        return energy((images + encoding.correction(images, noise, encoding.weights)[0])[0, 0])

    mean = sum(parallel_map(replica, range(_REPLICAS))) / _REPLICAS
    return np.asarray(ndimage.gaussian_filter(mean, _SMOOTHING))


def errors_in(
    rows: Rows, phase: Array, plan: Plan, scan: Scan, image: Array
) -> tuple[Array, Array]:
    """Each row's standard error, and the share of its ROI's own contrast that SENSE keeps.

    The rows are means of the SENSE image along a `phase`, which has the shape of the ROIs' axes.
    `image` is any reconstruction on the scan's grid.
    """
    codes, sizes = _codes(rows, len(scan.grid)), rows.sizes
    # For a mean's weights w, the share that is kept is w^H R w, and the variance w^H C w.
    sums = np.zeros((2, len(rows)))
    count = max(_VALUES_AT_ONCE // image.size, 1)
    for some in steps([codes[at : at + count] for at in range(0, len(codes), count)]):
        weights = np.stack([rows.painted(code / sizes) * phase for code in some])
        weights = scan.on_grid(weights.reshape(-1, *scan.image_shape))
        responses = np.zeros((2, *weights.shape), complex)
        for problem, part in plan.over_problems(scan, _responses, weights, image):
            problem.put(responses, part)
        finished = scan.finish(responses).reshape(2, -1, *phase.shape) * phase.conj()
        for kind, probe in np.ndindex(2, len(some)):
            sums[kind] += (rows.means_in(finished[kind, probe]) * some[probe].conj()).real
    # Interpolation makes each pixel of the grid count for several.
    kept = sums[0] * sizes * math.prod(scan.grid) / math.prod(scan.matrix or scan.grid)
    return np.sqrt(np.maximum(sums[1], 0) / 2), kept


def _codes(rows: Rows, ndim: int) -> Array:
    """(probes, rows), with columns of length 1: how much of each row's ROI is in each probe.

    Rows of different frames have independent noise, and so can share a probe.
    """
    encoded = [at for axis, at in rows.places.items() if axis >= len(rows.rois.axes) - ndim]
    numbers = np.unique([rows.owners, *encoded], axis=1, return_inverse=True)[1].ravel()
    if (count := numbers.max() + 1) <= _MOST_PROBES:
        return np.asarray(np.eye(count)[:, numbers])
    turns = np.random.default_rng(0).random((_MOST_PROBES, count))
    return np.asarray(np.exp(2j * np.pi * turns)[:, numbers] / math.sqrt(_MOST_PROBES))


def _responses(problem: Problem, system: System, weights: Array, images: Array) -> Array:
    """R w and C w for each of the `weights` (probes, frames, *shape).

    R is SENSE's resolution operator, and C the covariance of its image in the scan's units.
    """
    with portion(0.3):
        covariance = single(noise_covariance(system, images))
    found = np.zeros((2, *weights.shape), complex)
    if problem.kept is not None:  # a slab's margins are not part of the image
        weights = weights * np.isin(range(weights.shape[-1]), np.r_[problem.kept])

    def respond(place: list[int]) -> None:
        probe, frame = place
        encoding, gains = system.encoding.of_frames([frame]), system.gains(frame)
        unit = complex(system.units[frame])
        # From the system's first layer to the image, but for the scale.
        gain = np.maximum(gains[0], 1e-6) * (unit / abs(unit))
        given = np.zeros((len(gains), 1, *encoding.shape), np.complex64)
        given[0, 0] = weights[probe, frame] * gain.conj()
        with portion(0.5):
            inverse = unfolded(encoding, given)
        with portion(0.5):
            noise = encoding.weights * (covariance @ encoding.forward(inverse))
            spread = least_squares(encoding, noise)
        found[0, probe, frame] = normal(encoding, inverse)[0, 0] / gain.conj()
        found[1, probe, frame] = double(spread[0, 0] * gain) * abs(unit) ** 2

    is_used = weights.reshape(*weights.shape[:2], -1).any(axis=2)
    with portion(0.7):
        list(parallel_map(respond, np.argwhere(is_used).tolist()))
    return found
