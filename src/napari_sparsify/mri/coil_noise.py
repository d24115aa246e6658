"""The covariance of the coils' noise, from the samples of the scan itself."""

import numpy as np
from scipy import ndimage

from ..core.algebra import energy, gram_matrix, ramp, single
from ..core.runtime import parallel_map
from ..core.slices import spread_over
from ..core.types import Array
from .encoding import Encoding, Sampler
from .sense import least_squares
from .system import System

_FRAMES = 8
# As shares of a frame's largest distance from the centre of k-space: where the band that shows the
# quiet pixels fades in, and where it gives way to the band in which the noise is measured.
_MIDDLE = (0.15, 0.3)
_OUTER = (0.45, 0.7)
# The share of the pixels that count as quiet, and the side over which their energy is averaged.
_QUIET = 0.2
_WINDOW = 7
# Of the white noise's energy: a residual that is smaller than this tells nothing.
_DOUBT = 0.02
# In deviations of chance, by which the residual must show a correlation.
_CHANCE = 1.5
# The largest factor by which the residual may raise an estimate. It holds the maps' errors too.
_MOST = 1.5


def noise_covariance(system: System, images: Array) -> Array:
    """(virtual coils, virtual coils), of one complex sample in the system's units.

    `images` (frames, *shape) are any reconstruction of it, in the scan's units.
    """
    frames = spread_over(np.flatnonzero(system.peaks).tolist(), _FRAMES)
    samplers = system.encoding.samplers
    found = np.mean([_in_quiet_pixels(samplers[n], system.samples(n)) for n in frames], axis=0)
    # Without the body, SENSE's ridge has nothing to hold back.
    missed = system.samples(frames[0]) - system.seen_by_coils(frames[0], images[frames[0]])
    return _less_signal(found, system.encoding.of_frames(frames[:1]), missed)


def drawn_noise(covariance: Array, count: int, seed: int) -> Array:
    """(coils, count) samples. Their phases are random and their size is not, for less scatter."""
    values, vectors = np.linalg.eigh(covariance)
    turns = np.random.default_rng(seed).random((len(values), count))
    return single((vectors * np.sqrt(np.maximum(values, 0))) @ np.exp(2j * np.pi * turns))


def _band(sampler: Sampler, ends: tuple[float, float]) -> Array:
    return single(ramp(sampler.radius / min(np.quantile(sampler.radius, 0.99), 1), ends))


def _in_quiet_pixels(sampler: Sampler, samples: Array) -> Array:
    """The covariance of the outer samples' coil images, where those hold least of the body."""
    outer = _band(sampler, _OUTER) * sampler.weights
    middle = _band(sampler, _MIDDLE) * sampler.weights - outer
    # Other samples pick the pixels, or they would pick those whose noise happens to be low.
    aliased = energy(sampler.adjoint(samples * middle)).sum(axis=0)
    aliased = ndimage.uniform_filter(aliased, _WINDOW, mode="wrap")
    is_quiet = aliased <= np.quantile(aliased, _QUIET)
    noise = sampler.adjoint(samples * outer)[:, is_quiet]
    return np.asarray(gram_matrix(noise.T) / (is_quiet.mean() * energy(outer).sum() + 1e-30))


def _less_signal(covariance: Array, encoding: Encoding, samples: Array) -> Array:
    """Scattered samples alias the body into every pixel, where it passes for correlated noise.

    What SENSE leaves of the samples holds no signal. So of the `covariance`'s excess over white
    noise, only as much stays as that residual bears out.
    """
    values, vectors = np.linalg.eigh(covariance)
    # Up to a quarter of the coils may be weak or dead, and so have less noise than the rest.
    white = (vectors * np.minimum(values, values[(len(values) + 1) // 4])) @ vectors.conj().T
    excess, outer = covariance - white, _band(encoding.samplers[0], _OUTER)

    def left_of(given: Array) -> Array:
        return gram_matrix(((given - encoding.forward(least_squares(encoding, given))) * outer).T)

    drawn = [drawn_noise(part, len(outer), 0) for part in (white, excess)]
    residuals = np.array(list(parallel_map(left_of, [samples, *drawn])), complex)
    seen, of_white, of_excess = totals = np.trace(residuals, axis1=1, axis2=2).real + 1e-300
    # How much of each residual lies along the excess. The samples' is between the other two.
    along = np.trace(residuals @ excess, axis1=1, axis2=2).real / totals
    along[0] *= 1 - _CHANCE / np.sqrt(energy(outer).sum() + 1)
    beyond = max(along[0] - along[1], 0) * of_white
    share = beyond / max((along[2] - along[0]) * of_excess, beyond / _MOST, 1e-300)
    # The level follows too, if the samples are more than the image can fit.
    doubt = _DOUBT * np.trace(white) * energy(outer).sum() + 1e-300
    level = min((seen + doubt) / (of_white + share * of_excess + doubt), _MOST)
    return np.asarray(level * (white + share * excess))
