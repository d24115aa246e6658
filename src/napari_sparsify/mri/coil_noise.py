"""Estimating the covariance of the coils' noise from the samples of the scan itself."""

import numpy as np
from scipy import ndimage

from ..core.algebra import energy, gram_matrix, single, smoothstep
from ..core.runtime import parallel_map
from ..core.slices import sample_items
from ..core.types import Array
from .encoding import Encoding, Sampler
from .sense import least_squares
from .system import System

_SAMPLED_FRAMES = 8
# Two bands of k-space fade in over these shares of a frame's largest radius. The middle band picks
# the quiet pixels, and gives way to the outer band, in which the noise is measured.
_MIDDLE_BAND = (0.15, 0.3)
_OUTER_BAND = (0.45, 0.7)
# This share of the pixels counts as quiet, by their mean energy in a window of this side.
_QUIET_SHARE = 0.2
_WINDOW = 7
# A SENSE residual with less than this share of the white noise's energy says nothing of its level.
_MIN_RESIDUAL = 0.02
# The residual must show a correlation by this many standard deviations of chance.
_MIN_Z_SCORE = 1.5
# The residual may raise an estimate by at most this factor, since it holds the maps' errors too.
_MAX_RAISE = 1.5


def noise_covariance(system: System, images: Array) -> Array:
    """Estimate the noise covariance of one complex sample, in the `system`'s units.

    The result is (virtual coils, virtual coils). `images` (frames, *shape) are any reconstruction
    of the system, in the scan's units.
    """
    frames = sample_items(np.flatnonzero(system.peaks).tolist(), _SAMPLED_FRAMES)
    samplers = system.encoding.samplers
    covariance = np.mean([_in_quiet_pixels(samplers[n], system.samples(n)) for n in frames], axis=0)
    # The body is subtracted, or the part of it that SENSE's ridge holds back would pass for noise.
    residual = system.samples(frames[0]) - system.seen_by_coils(frames[0], images[frames[0]])
    return _without_aliased_signal(covariance, system.encoding.of_frames(frames[:1]), residual)


def drawn_noise(covariance: Array, count: int, seed: int) -> Array:
    """Draw noise (coils, count) with this `covariance` (coils, coils).

    Each independent component has a random phase and a fixed magnitude, so that estimates from it
    scatter less than with Gaussian noise.
    """
    values, vectors = np.linalg.eigh(covariance)
    turns = np.random.default_rng(seed).random((len(values), count))
    return single((vectors * np.sqrt(np.maximum(values, 0))) @ np.exp(2j * np.pi * turns))


def _high_pass(sampler: Sampler, ends: tuple[float, float]) -> Array:
    """Return sample weights that rise from 0 to 1 between these shares of the largest radius."""
    return single(smoothstep(sampler.radius / min(np.quantile(sampler.radius, 0.99), 1), ends))


def _in_quiet_pixels(sampler: Sampler, samples: Array) -> Array:
    """Estimate the covariance from the outer band's coil images, where they hold least signal.

    `samples` are one frame's (coils, samples). The result (coils, coils) is for one sample.
    """
    outer = _high_pass(sampler, _OUTER_BAND) * sampler.weights
    middle = _high_pass(sampler, _MIDDLE_BAND) * sampler.weights - outer
    # The middle band picks the pixels. The outer one would pick those where its noise is low.
    aliased = energy(sampler.adjoint(samples * middle)).sum(axis=0)
    aliased = ndimage.uniform_filter(aliased, _WINDOW, mode="wrap")
    is_quiet = aliased <= np.quantile(aliased, _QUIET_SHARE)
    noise = sampler.adjoint(samples * outer)[:, is_quiet]
    return np.asarray(gram_matrix(noise.T) / (is_quiet.mean() * energy(outer).sum() + 1e-30))


def _without_aliased_signal(covariance: Array, encoding: Encoding, samples: Array) -> Array:
    """Remove from a noise `covariance` the part that is aliased signal.

    Scattered samples alias the body into every pixel, where it passes for correlated noise. SENSE's
    residual of one frame's `samples` (coils, samples) holds no signal. So of the covariance's
    excess over white noise, only as much stays as that residual bears out.
    """
    values, vectors = np.linalg.eigh(covariance)
    # Up to a quarter of the coils may be weak or dead, and so have less noise than the rest.
    white = (vectors * np.minimum(values, values[(len(values) + 1) // 4])) @ vectors.conj().T
    excess, outer = covariance - white, _high_pass(encoding.samplers[0], _OUTER_BAND)

    def residual_gram(coil_samples: Array) -> Array:
        """The (coils, coils) Gram matrix of what SENSE leaves unfitted, in the outer band."""
        fit = encoding.forward(least_squares(encoding, coil_samples))
        return gram_matrix(((coil_samples - fit) * outer).T)

    drawn = [drawn_noise(part, len(outer), 0) for part in (white, excess)]
    residuals = np.array(list(parallel_map(residual_gram, [samples, *drawn])), complex)
    of_samples, of_white, of_excess = totals = np.trace(residuals, axis1=1, axis2=2).real + 1e-300
    # How much of each residual lies along the excess. The value for the samples lies between those
    # for the white noise and for the excess, and so gives the share of the excess that is noise.
    along = np.trace(residuals @ excess, axis1=1, axis2=2).real / totals
    along[0] *= 1 - _MIN_Z_SCORE / np.sqrt(energy(outer).sum() + 1)
    beyond = max(along[0] - along[1], 0) * of_white
    share = beyond / max((along[2] - along[0]) * of_excess, beyond / _MAX_RAISE, 1e-300)
    # The residual also corrects the level, if there are more samples than the image can fit.
    floor = _MIN_RESIDUAL * np.trace(white) * energy(outer).sum() + 1e-300
    level = min((of_samples + floor) / (of_white + share * of_excess + floor), _MAX_RAISE)
    return np.asarray(level * (white + share * excess))
