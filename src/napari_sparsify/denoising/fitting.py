"""Fitting a `Plan` to a sample of the slices that have one kind of noise."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
from scipy import ndimage

from ..core.slices import planes_of, sample_items
from ..core.types import Array, Shape
from ..noise.blanks import fill, unmeasured
from ..noise.blocks import Blocks
from ..noise.copies import Copies
from ..noise.hot_pixels import hot_pixels
from ..noise.patterns import fit_patterns
from ..noise.profile import NoiseProfile
from ..noise.white import measure_level
from ..noise.whitening import FULL_GRID, choose_grid
from ..priors.prior import Prior, Sample
from .conditioner import Conditioner
from .methods import DENOISERS
from .options import Options
from .plan import Plan
from .signal import Signal
from .stack import LEAST_SAMPLE_PIXELS, Stack
from .stages import WHITENING
from .survey import sample_frames

# If no component has over this many times the mean variance, they differ only by chance.
_CHANCE_EXCESS = 1.25


def fit_plan(
    stack: Stack, options: Options, profiles: Sequence[NoiseProfile], blocks: list[Array]
) -> Plan:
    """Fit the conditioning and learn the filter for the slices of `stack` that have one noise.

    `profiles` has that noise, for each component or once for all. `blocks` are a sample of those
    slices, each (components, *spanned axes) in the image's units.
    """
    denoiser = DENOISERS[options.method]
    conditioner = fit_conditioner(stack, options, profiles, blocks)
    blocks = _originals(blocks, profiles)
    if stack.series is None or denoiser.along_series is None:
        return Plan(
            conditioner, _prior(stack, options, conditioner, blocks), not denoiser.published
        )
    # In a series, the patches' model denoises the mean image, so it learns from that.
    in_mean = (profile.in_mean(blocks[0].shape[1]) for profile in conditioner.profiles)
    for_mean = replace(conditioner, profiles=tuple(in_mean), frames=1, estimated=False)
    prior = denoiser.along_series(
        _prior(stack, options, for_mean, [block.mean(axis=1) for block in blocks]),
        conditioner.shape_on_grid(stack.axes.spanned_shape),
    )
    is_mri = stack.magnitude or stack.is_complex
    prior = replace(prior, union=options.union or prior.union, seed=options.seed, is_mri=is_mri)
    return Plan(conditioner, prior, not denoiser.published)


def fit_conditioner(
    stack: Stack, options: Options, profiles: Sequence[NoiseProfile], blocks: list[Array]
) -> Conditioner:
    """Choose the filters' grid and the rotation of the components, and return the conditioner.

    The arguments are those of `fit_plan`.

    The filters' grid is as coarse as the specimen's detail allows, in the component that has the
    finest.
    """
    blocks = _originals(blocks, profiles)
    count, frames = stack.components, 1
    profiles = list(profiles) * (count // len(profiles))
    if stack.series is None:
        profiles = [profile.in_mean(1) for profile in profiles]
    else:
        blocks = sample_frames(blocks, LEAST_SAMPLE_PIXELS)
        frames = stack.axes.spanned_shape[0]
    samples = (sample_items(planes_of([b[part] for b in blocks]), 8) for part in range(count))
    grids = [_grid_for(p, planes, frames) for p, planes in zip(profiles, samples, strict=True)]
    fitted = Conditioner(
        tuple(profiles),
        np.eye(count, dtype=np.float32),
        np.ones(count, np.float32),
        options.strength,
        tuple(np.max(grids, axis=0).tolist()),
        estimated=options.sigma is None,
    )
    if count > 1:
        fitted = replace(fitted, mixing=_mixing(_whitened(fitted, blocks)))
        if fitted.estimated:
            fitted = replace(fitted, excess=_excess(_whitened(fitted, blocks)))
    return replace(fitted, frames=frames)


def _originals(blocks: list[Array], profiles: Sequence[NoiseProfile]) -> list[Array]:
    """Return the blocks without the rows and columns that only repeat others."""
    lines = any(profile.repeats > 1 for profile in profiles)
    return [Copies.of(block, lines, None).dropped(block) for block in blocks]


def _whitened(conditioner: Conditioner, blocks: list[Array]) -> Iterator[Signal]:
    """Yield the `Signal` of each block (components, *axes), once its noise has been made white."""
    return (Signal(conditioner, block).through(WHITENING) for block in blocks)


def _mixing(signals: Iterator[Signal]) -> Array:
    """Return the principal axes of the components' detail as rows, the strongest first.

    This is `Conditioner.mixing`, an orthogonal matrix (components, components).
    """
    details = [np.diff(signal.values, axis=-1) for signal in signals]
    details = [ndimage.uniform_filter(d, 3, axes=(-2, -1)).reshape(len(d), -1) for d in details]
    _, vectors = np.linalg.eigh(sum(d.astype(float) @ d.T for d in details))
    return np.asarray(vectors.T[::-1], np.float32)


def _excess(signals: Iterator[Signal]) -> Array:
    """Return each rotated component's noise variance over the mean of all.

    This is `Conditioner.excess`, (components,). It is all ones if they differ only by chance.
    """
    units = [np.where(s.gaps.any(0), np.nan, s.values / np.sqrt(s.variance)) for s in signals]
    levels = [
        measure_level(Blocks.of(planes_of([unit[part] for unit in units])), flat=True).sigma ** 2
        for part in range(len(units[0]))
    ]
    shares = np.array(levels) / (np.mean(levels) or 1.0)
    if shares.max() <= _CHANCE_EXCESS:
        return np.ones(len(shares), np.float32)
    return np.asarray(np.maximum(shares, 0.01), np.float32)


def _grid_for(profile: NoiseProfile, planes: list[Array], frames: int) -> Shape:
    """Return the `Conditioner.grid_scale` for one component, whose noise is `profile`.

    `planes` (rows, columns) are a sample in the image's units, and `frames` is the length of the
    series, or 1. White noise keeps the full grid, unless it is of single photons.
    """
    if profile.sigma == 0 or (profile.spectrum is None and not profile.photon):
        return FULL_GRID
    offset, sample = profile.intensity[0], []
    for plane in planes:
        gaps = unmeasured(plane) | hot_pixels(plane, profile)
        units = np.where(gaps, 0, plane - offset) / profile.sigma
        sample.append(fill(units.astype(np.float32), gaps))
    unit = profile.rescaled(1 / profile.sigma, -offset / profile.sigma)
    patterns = unit.patterns + unit.still_patterns
    sample = [
        plane - fit_patterns(plane, np.zeros(plane.shape, bool), patterns) for plane in sample
    ]
    return choose_grid(unit, sample, frames)


def _prior(stack: Stack, options: Options, conditioner: Conditioner, images: list[Array]) -> Prior:
    """Learn the method's filter from `images`, each (components, *axes) in the image's units.

    They are whitened first, and only the first of their rotated components is learned from.
    """
    axes, values, variances = stack.frames.axes, [], []
    for signal in _whitened(conditioner, images):
        # Lone missing pixels are filled well enough to learn from; areas are not.
        if (gaps := np.logical_and.reduce(signal.gaps)).any():
            gaps = ndimage.binary_opening(gaps, np.ones((2,) * gaps.ndim, bool))
        values.append(np.where(gaps, np.nan, signal.values[0]))
        variances.append(np.where(gaps, np.nan, signal.variance[0]))
    sample = Sample(
        values,
        variances,
        conditioner.shape_on_grid(axes.spanned_shape),
        conditioner.spacing_on_grid(axes.relative_steps(axes.spanned)),
        conditioner.is_gaussian,
        np.random.default_rng(options.seed),
    )
    return DENOISERS[options.method].fit(sample, **options.method_settings)
