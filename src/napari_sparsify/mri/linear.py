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
from .interleaving import share_one_mask
from .plan import Plan
from .problems import Problem, needs_solving
from .scan import Scan
from .sense import RIDGE, least_squares, normal_operator, sampled_box, solve_normal, solve_sense
from .system import System

# The g-factor comes from reconstructing this many draws of pure noise.
_REPLICAS = 8
# The standard deviation in pixels of the Gaussian that smooths their energy.
_SMOOTHING = 2.0
# Up to this many ROIs, each gets a solve. More ROIs share this many solves, with random phases.
_MOST_PROBES = 16
_VALUES_AT_ONCE = 2**23
# SENSE needs this many samples a pixel, over all coils. It is under 1 because partial Fourier or a
# disc of k-space leaves out a quarter.
_LEAST_EQUATIONS = 0.7


def linear_plan(plan: Plan) -> Plan:
    """Return a plan that reconstructs the same scan by SENSE, frame by frame at strength 1."""
    return replace(
        plan, solver=solve_sense, strength=1.0, series=(), planes_only=False, is_portable=True
    )


def has_enough_coils(scan: Scan) -> bool:
    """True if all coils together have about as many samples as there are pixels, as SENSE needs.

    A fully sampled scan always has.
    """
    samples = math.prod(scan.encoded_shape) / scan.acceleration
    return scan.fully_sampled or scan.coils * samples >= _LEAST_EQUATIONS * math.prod(scan.grid)


def g_factor(plan: Plan, scan: Scan) -> Array:
    """Estimate the g-factor (*batch, *grid) of a SENSE `plan`. It is 0 in an empty slice.

    The method is that of pseudo-replicas (Robson et al. 2008).
    """
    factors = np.zeros((*scan.batch_shape, *scan.grid), np.float32)
    for problem, part in plan.over_problems(scan, partial(_g_factors, RIDGE * plan.strength**2)):
        problem.put(factors, part)
    return factors


def _g_factors(ridge: float, problem: Problem, system: System) -> Array:
    """Return the g-factors (frames, *shape) of one problem, for SENSE with this `ridge`.

    They are 1 in a frame that is fully sampled or has no samples.
    """
    encoding, is_undersampled = system.encoding, needs_solving(problem)
    all_alike = share_one_mask(encoding.samplers) and all(
        m is encoding.maps[0] for m in encoding.maps
    )

    def of_frame(frame: int) -> Array:
        frame_encoding = encoding.of_frames([frame])
        if not is_undersampled[frame] or not len(frame_encoding.weights):
            return np.ones(frame_encoding.shape)
        # Partial Fourier and zero padding lower the resolution, and are no acceleration.
        share = sampled_box(frame_encoding.samplers[0]).mean()
        return np.asarray(
            np.sqrt(_variance(frame_encoding, ridge) / frame_encoding.acceleration) / share
        )

    factors = [of_frame(frame) for frame in steps(range(1 if all_alike else len(system.peaks)))]
    return np.broadcast_to(factors, (len(system.peaks), *encoding.shape))


def _variance(encoding: Encoding, ridge: float) -> Array:
    """Estimate each complex pixel's variance in one frame's SENSE image, for unit white noise."""

    def replica(seed: int) -> Array:
        noise = drawn_noise(np.eye(encoding.coils), len(encoding.weights), seed)
        images = least_squares(encoding, noise, ridge)
        # The samples are put back, as they are in the image.
        return energy((images + encoding.correction(images, noise, encoding.weights)[0])[0, 0])

    mean = sum(parallel_map(replica, range(_REPLICAS))) / _REPLICAS
    return np.asarray(ndimage.gaussian_filter(mean, _SMOOTHING))


def standard_errors_in(
    rows: Rows, phase: Array, plan: Plan, scan: Scan, image: Array
) -> tuple[Array, Array]:
    """Return each row's standard error, and the share of its ROI's contrast that SENSE keeps.

    A row is the mean over an ROI of the SENSE image's real part, after `phase` is taken out.
    `phase` holds complex numbers of magnitude 1 and has the shape of the ROIs' axes. `image`
    (*batch, *grid) is any reconstruction of the `scan`, and helps to tell the noise from the
    signal. Both results are (rows,), and the errors are in the scan's units.

    It costs two SENSE solves for each frame and probe: one probe for each ROI, up to
    `_MOST_PROBES`. Beyond that number, the results are random estimates.
    """
    codes, sizes = _probe_codes(rows, len(scan.grid)), rows.sizes
    # For a mean's weights w, the share that is kept is w^H R w, and the variance w^H C w.
    sums = np.zeros((2, len(rows)))
    count = max(_VALUES_AT_ONCE // image.size, 1)
    for chunk in steps([codes[at : at + count] for at in range(0, len(codes), count)]):
        weights = np.stack([rows.painted(code / sizes) * phase for code in chunk])
        weights = scan.on_grid(weights.reshape(-1, *scan.image_shape))
        responses = np.zeros((2, *weights.shape), complex)
        for problem, part in plan.over_problems(scan, _responses, weights, image):
            problem.put(responses, part)
        finished = scan.finish(responses).reshape(2, -1, *phase.shape) * phase.conj()
        for kind, probe in np.ndindex(2, len(chunk)):
            sums[kind] += (rows.means_in(finished[kind, probe]) * chunk[probe].conj()).real
    # Interpolation makes each pixel of the grid count for several.
    kept = sums[0] * sizes * math.prod(scan.grid) / math.prod(scan.matrix or scan.grid)
    # The real part has half of the complex variance.
    return np.sqrt(np.maximum(sums[1], 0) / 2), kept


def _probe_codes(rows: Rows, ndim: int) -> Array:
    """Return the weight of each row's ROI in each probe, as (probes, rows) with unit columns.

    A probe is one image of weights that is sent through SENSE. Rows of different frames have
    independent noise, and so can share a probe. `ndim` is the number of encoded axes, which come
    last.
    """
    encoded = [at for axis, at in rows.places.items() if axis >= len(rows.rois.axes) - ndim]
    numbers = np.unique([rows.roi_indices, *encoded], axis=1, return_inverse=True)[1].ravel()
    if (count := numbers.max() + 1) <= _MOST_PROBES:
        return np.asarray(np.eye(count)[:, numbers])
    turns = np.random.default_rng(0).random((_MOST_PROBES, count))
    return np.asarray(np.exp(2j * np.pi * turns)[:, numbers] / math.sqrt(_MOST_PROBES))


def _responses(problem: Problem, system: System, weights: Array, images: Array) -> Array:
    """Return R w and C w as (2, probes, frames, *shape), for `weights` w (probes, frames, *shape).

    R is SENSE's resolution operator, and C the covariance of its image in the scan's units.
    `images` (frames, *shape) are any reconstruction, for `noise_covariance`.
    """
    with portion(0.3):
        covariance = single(noise_covariance(system, images))
    responses = np.zeros((2, *weights.shape), complex)
    if problem.kept is not None:  # a slab's margins are not part of the image
        weights = weights * np.isin(range(weights.shape[-1]), np.r_[problem.kept])

    def respond(place: list[int]) -> None:
        """Fill in both `responses` for one (probe, frame)."""
        probe, frame = place
        encoding, gains = system.encoding.of_frames([frame]), system.gains(frame)
        unit = complex(system.units[frame])
        # This factor takes the first set's image to the final one, apart from the scale |unit|.
        gain = np.maximum(gains[0], 1e-6) * (unit / abs(unit))
        right_hand_side = np.zeros((len(gains), 1, *encoding.shape), np.complex64)
        right_hand_side[0, 0] = weights[probe, frame] * gain.conj()
        with portion(0.5):
            inverse = solve_normal(encoding, right_hand_side)
        with portion(0.5):
            noise = encoding.weights * (covariance @ encoding.forward(inverse))
            noise_image = least_squares(encoding, noise)
        responses[0, probe, frame] = normal_operator(encoding, inverse)[0, 0] / gain.conj()
        responses[1, probe, frame] = double(noise_image[0, 0] * gain) * abs(unit) ** 2

    is_used = weights.reshape(*weights.shape[:2], -1).any(axis=2)
    with portion(0.7):
        list(parallel_map(respond, np.argwhere(is_used).tolist()))
    return responses
