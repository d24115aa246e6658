"""Estimating motion: rigid shifts by cross-correlation, then a smooth flow by Lucas-Kanade steps.

Both work on small, band-passed copies of the frames. The flow is as flexible as it can be while one
half of the pixels still predicts the other's. Motion counts only if undoing it makes the series
simpler, which firing cells and changes of contrast do not.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import scipy
from scipy import fft, ndimage

from ..core.algebra import ramp, row_energy
from ..core.arrays import overlap, within
from ..core.patches import boxes
from ..core.runtime import map_rows, parallel_map, portion
from ..core.types import Array, Shape, Source
from ..priors.lapped import along, back_along
from .warping import Canvas, tents

# The small copies have at most this many pixels, by the axes of a frame.
_MOST_PIXELS = {2: 2**16, 3: 2**18}
# No shorter axis is made smaller, and along none shorter than the second is motion looked for.
_LEAST_REDUCED, _LEAST_MOVING = 48, 8
# Of a copy's highest frequency. Lower is the illumination, and higher would alias when warped.
_BAND_RISES, _BAND_FALLS = (0.04, 0.22), (0.75, 1.0)
_IN_BAND = 0.5
# Of a frame's side.
_FURTHEST = 0.42
# In deviations of the correlation that chance gives: a match, and a reason to jump to another.
_MATCHES, _JUMPS = 5.0, 3.0
# A frame that matches less than this share as well as most shows another scene.
_SAME_SCENE = 0.3
# The share of the frames that must match, and of those that jump, must show it in more than a spot.
_MOSTLY = 0.7
# In the copy's pixels: the radius of such a spot.
_SPOT = 6
_NODE_SPACING, _MOST_NODES = 14, {2: 17, 3: 7}
# The flows that are tried: their width in nodes, and their RMS in the copy's pixels.
_WIDTHS, _SIZES = (1.2, 2.5, 5.0), (0.03, 0.1, 0.3, 1.0)
# In the copy's pixels: the squares of the chessboard that halves a frame.
_SQUARE = 4
_SAMPLED_FRAMES, _SAMPLED_VALUES = 128, 2**22
# By this share a model of motion must make the series simpler than the one before it.
_SIMPLER = 0.05
# A flow that stretches the frames by more than this leaves their noise far from white.
_MOST_STRAIN = 0.15
# A travelling wave has less than this share of its slopes' energy across its direction, or
# less than the second share of what the frames' mean had there.
_ACROSS_A_WAVE, _NO_BLURRIER = 0.1, 0.9
# Over the noise's usual energy in a component.
_NOISE_EDGE = 3
_TILE = {2: 12, 3: 6}
# In pixels, RMS. Less motion than this is none.
_NEGLIGIBLE = 0.1


def nodes_for(shape: Shape) -> Shape:
    """How many nodes a field of displacements has along each axis."""
    return tuple(min(round(n / _NODE_SPACING) + 1, _MOST_NODES[len(shape)]) for n in shape)


def reduced_shape(shape: Shape) -> Shape:
    sides = np.array([n // 2 if n >= _LEAST_REDUCED else n for n in shape])
    while sides.prod() > _MOST_PIXELS[len(shape)]:
        sides = np.minimum(sides, fft.prev_fast_len(int(sides.max()) - 1, real=True))
    return tuple(sides.tolist())


def band_passed(frames: Array) -> Array:
    """The planes of small copies, with only the frequencies that show motion."""
    axes, sides = (-2, -1), frames.shape[-2:]
    radius = np.hypot(*np.ix_(*(np.arange(n, dtype=np.float32) / n for n in sides)))
    band = ramp(radius, _BAND_RISES) * (1 - ramp(radius, _BAND_FALLS))
    return np.asarray(fft.idctn(fft.dctn(frames, axes=axes) * band, axes=axes))


def estimate_motion(copies: Source, shape: Shape) -> tuple[Array, Array]:
    """The fields (frames, axes, *nodes) of frames of `shape`, and the copy of the scene at rest.

    `copies` are (frames, channels, *axes). With no motion the fields are 0.
    """
    count, sides = len(copies), copies.shape[2:]
    size = int(np.clip(_SAMPLED_VALUES // math.prod(copies.shape[1:]), 16, _SAMPLED_FRAMES))
    picks = np.unique(np.linspace(0, count - 1, size).round().astype(int))
    fields = np.zeros((count, len(sides), *nodes_for(shape)), np.float32)
    sample = np.stack([copies[at] for at in picks])
    scales = np.divide(shape, sides, dtype=np.float32).reshape(-1, *[1] * len(sides))
    still = fields, sample.mean(axis=0)
    with portion(0.1):
        template = _rigid_template(sample)
    with portion(0.2):
        found = _by_runs(lambda run: _matches(_spectra(copies[run]), template), copies)
    shifts, known = _credible(*found)
    if known.sum() < max(_MOSTLY * count, 2):
        return still
    fields += shifts.reshape(count, -1, *[1] * len(sides))
    # A few jolts in a long recording must not miss the sample.
    furthest = np.argsort(-np.abs(shifts).sum(axis=1) * known, kind="stable")[: size // 8]
    picks = np.union1d(picks, furthest)
    picks = picks[known[picks]]
    with portion(0.2):
        sample = np.stack([copies[at] for at in picks])
        unmoved = (
            np.abs(shifts).max() < 1
            and _size_of_motion(sample, fields[picks] * 0, scales) < _NEGLIGIBLE
        )
        flow = None if unmoved else _simplest(sample, fields[picks])
    if flow is None:
        return np.zeros_like(fields), still[1]
    with portion(0.5):
        fields, errors = _by_runs(lambda run: flow.followed(copies[run], fields[run]), copies)
    fields = _steadied(_filled(fields, known), errors * known.reshape(-1, *[1] * (len(sides) + 1)))
    fields *= scales
    means = fields.mean(axis=tuple(range(2, fields.ndim)), keepdims=True)
    if np.abs(fields - means).max() < _NEGLIGIBLE:
        fields[...] = means
    if np.sqrt(np.square(fields).reshape(count, -1).mean(axis=1).max()) < _NEGLIGIBLE:
        return np.zeros_like(fields), still[1]
    return fields, flow.template


def offset_between(scene: Array, reference: Array, shape: Shape) -> Array:
    """How far one copy of a scene at rest lies from another, in pixels; 0 unless they match."""
    shifts = np.zeros((1, len(shape)), np.float32)
    # Fading the edges pulls a match towards no shift, which matters less with each round.
    for _ in range(4):
        moved, seen = _at_rest(scene[None], shifts.reshape(1, -1, *[1] * len(shape)))
        more, clear, _ = _matches(_spectra(moved), _spectra(reference * seen)[0])
        shifts += more
    offset = shifts[0] * np.divide(shape, scene.shape[1:])
    is_clear = clear[0] > 2 * _MATCHES and np.abs(offset).max() > _NEGLIGIBLE
    return np.asarray(offset * is_clear, np.float32)


def _shifted_back(spectra: Array, shifts: Array) -> Array:
    for axis, n in enumerate(spectra.shape[2:]):
        turns = np.exp(2j * np.pi * np.outer(shifts[:, axis], fft.fftfreq(n))).astype(np.complex64)
        spectra = spectra * turns.reshape(
            len(shifts), *[1] * (axis + 1), n, *[1] * (spectra.ndim - axis - 3)
        )
    return spectra


def _by_runs(work: Callable[[slice], tuple[Array, ...]], copies: Source) -> list[Array]:
    parts = map_rows(work, len(copies), max(2**19 // math.prod(copies.shape[1:]), 1))
    return [np.concatenate(own) for own in zip(*parts, strict=True)]


def _spectra(frames: Array) -> Array:
    """Of (frames, channels, *axes), faded at the edges, which stay where they are."""
    sides = frames.shape[2:]
    fades = [scipy.signal.windows.tukey(n + 2, 0.2 * (n >= _LEAST_MOVING))[1:-1] for n in sides]
    fade = functools.reduce(np.multiply.outer, fades).astype(np.float32)
    return np.asarray(fft.fftn(frames * fade, axes=range(2, frames.ndim)))


def _matches(spectra: Array, template: Array) -> tuple[Array, Array, Array]:
    """Each frame's shift; and in deviations of chance, its match there and with no shift."""
    count, sides = len(spectra), spectra.shape[2:]
    axes = tuple(range(1, len(sides) + 1))
    cross = (spectra * template.conj()).sum(axis=1)
    maps = fft.irfftn(cross[..., : sides[-1] // 2 + 1], sides, axes)
    energies = [row_energy(own.reshape(-1, spectra[0].size)) for own in (spectra, template)]
    chance = np.sqrt(energies[0].astype(float) * energies[1] / (_IN_BAND * spectra[0].size))
    maps /= (chance / math.prod(sides) + 1e-30).astype(np.float32).reshape(-1, *[1] * len(sides))
    lags = [fft.fftfreq(n, 1 / n).astype(int) for n in sides]
    far = [np.abs(own) / len(own) for own in lags]
    # Among the like peaks of a regular pattern, the nearest wins.
    near = [(1 - own) * (own <= _FURTHEST * (len(own) >= _LEAST_MOVING)) for own in far]
    allowed = functools.reduce(np.multiply.outer, near).astype(np.float32)
    best = np.unravel_index((maps * allowed).reshape(count, -1).argmax(axis=1), sides)
    frames = np.arange(count)
    peaks, shifts = maps[frames, *best], np.zeros((count, len(sides)), np.float32)
    for axis in np.flatnonzero(np.array(sides) >= _LEAST_MOVING):
        before, after = (
            maps[frames, *best[:axis], (best[axis] + step) % sides[axis], *best[axis + 1 :]]
            for step in (-1, 1)
        )
        between = (after - before) / np.maximum(2 * (2 * peaks - before - after), 1e-9)
        shifts[:, axis] = lags[axis][best[axis]] + np.clip(between, -0.5, 0.5)
    return shifts, peaks, np.abs(maps.reshape(count, -1)[:, 0])


def _rigid_template(sample: Array) -> Array:
    """The spectrum of the frames' aligned mean, grown from those that are most like the rest."""
    spectra, rows = _spectra(sample), sample.reshape(len(sample), -1)
    alike = rows @ rows.T
    alike /= np.sqrt(np.outer(alike.diagonal(), alike.diagonal())) + 1e-30
    members = np.argsort(-alike, axis=1, kind="stable")[:, : max(len(rows) // 8, 1)]
    used = np.zeros(len(rows), bool)
    used[members[np.take_along_axis(alike, members, 1).sum(axis=1).argmax()]] = True
    aligned = spectra
    for _ in range(3):
        own = aligned * used.reshape(-1, *[1] * (sample.ndim - 1))
        # A frame's own noise would hold it where it is.
        shifts, peaks, unmoved = _matches(spectra, own.sum(axis=0) - own * (used.sum() > 1))
        shifts, used = _credible(shifts, peaks, unmoved)
        if not used.any():
            return np.asarray(own.sum(axis=0))
        shifts -= np.median(shifts[used], axis=0)
        aligned = _shifted_back(spectra, shifts)
    return np.asarray(aligned[used].sum(axis=0))


def _credible(shifts: Array, peaks: Array, unmoved: Array) -> tuple[Array, Array]:
    """The shifts, and which frames have one. A regular pattern matches in many places."""
    known = peaks > max(_MATCHES, _SAME_SCENE * np.quantile(peaks, 0.8))
    jumps = (np.abs(shifts).max(axis=1) > 1) & (peaks - unmoved < _JUMPS)
    return shifts * (known & ~jumps)[:, None], known


def _filled(fields: Array, known: Array) -> Array:
    """A frame that shows nothing to go by stays where the one before it was."""
    places = np.flatnonzero(known)
    return np.asarray(fields[places[np.maximum(np.cumsum(known) - 1, 0)]])


def _at_rest(frames: Array, fields: Array) -> tuple[Array, Array]:
    """The frames on their own grid at rest, and where each is in view."""
    sides = frames.shape[2:]
    canvas = Canvas(fields, sides)
    resting, seen = np.zeros_like(frames), np.zeros((len(frames), 1, *sides), np.float32)
    # The outermost pixels of a frame were filtered with their own mirror images.
    edges = [int(n >= 2 * _LEAST_MOVING) for n in sides]
    home = tuple(map(slice, canvas.home, canvas.home + sides))
    for number, frame in enumerate(frames):
        inner = tuple(
            slice(s.start + n, s.stop - n) for s, n in zip(canvas.view(number), edges, strict=True)
        )
        if part := overlap(inner, home):
            own = canvas.at_rest(frame, number)[:, *within(part, canvas.view(number, rim=True))]
            place = (slice(None), *within(part, home))
            resting[number][place], seen[number][place] = own, 1
    return resting, seen


@dataclass(frozen=True)
class _Flow:
    """Gauss-Newton steps towards a `template`, whose own slopes serve every frame.

    `slopes` are (halves, axes, channels, *axes), with the pixels' weights. `curvatures` are the
    normal matrices of the two halves, and `solver` is the inverse of their sum with the prior.
    """

    template: Array
    slopes: Array
    curvatures: Array
    solver: Array

    @classmethod
    def fit(cls, resting: Array, seen: Array, fields: Array, *, rigid: bool) -> _Flow:
        sides, nodes, count = resting.shape[2:], fields.shape[2:], seen.sum(axis=0)
        template = resting.sum(axis=0) / np.maximum(count, 1)
        # Cells that fire count for less, as their changes say nothing of motion.
        changes = np.sum(_departures(resting, seen, template)[0] ** 2, axis=0) / np.maximum(
            count, 1
        )
        changes = ndimage.gaussian_filter(changes, 1.5, axes=(-2, -1))
        usual = np.median(changes.reshape(len(changes), -1), axis=1).reshape(-1, *[1] * len(sides))
        weights = count / len(seen) / (np.maximum(changes, usual) + 1e-6 * changes.mean() + 1e-30)
        slopes = np.stack([_slope(template, axis + 1) for axis in range(len(sides))])
        black = sum(np.ix_(*(np.arange(n) // _SQUARE for n in sides))) % 2
        halves = np.stack([slopes * weights * (black == colour) for colour in (0, 1)])
        curvatures = np.stack([_normal_matrix(half, slopes, nodes) for half in halves])
        flow = cls(template, halves, curvatures, np.empty(0))
        pulls = flow._pulls(resting, seen, fields)

        def score(solver: Array) -> float:
            steps = pulls @ solver
            return float(np.sum(steps * (2 * pulls[::-1] - steps @ curvatures[::-1])))

        priors = _priors(nodes)[: 1 if rigid else None]
        half = curvatures.mean(axis=0)
        best = max(priors, key=lambda own: score(_solver(own, half)))
        return cls(template, halves, curvatures, _solver(best, 2 * half))

    def _pulls(self, resting: Array, seen: Array, fields: Array) -> Array:
        """(halves, frames, unknowns): the right sides of the normal equations."""
        departures, gains = _departures(resting, seen, self.template)
        bases = list(map(tents, resting.shape[2:], fields.shape[2:]))
        pulls = np.stack(
            [
                np.moveaxis(back_along((departures * slope).sum(axis=1), bases), -1, 0)
                for slope in self.slopes.reshape(-1, *self.template.shape)
            ]
        )
        pulls = (
            pulls.reshape(2, len(bases), len(fields), -1).swapaxes(1, 2).reshape(2, len(fields), -1)
        )
        return np.asarray(
            fields.reshape(len(fields), -1) @ self.curvatures - pulls / gains[:, None]
        )

    def stepped(self, resting: Array, seen: Array, fields: Array) -> tuple[Array, Array]:
        """Better fields, and a draw of their error: the difference between the halves'."""
        one, other = self._pulls(resting, seen, fields) @ self.solver
        step = np.clip((one + other).reshape(fields.shape) - fields, -1, 1)
        mean = self.curvatures.mean(axis=0)
        uneven = (
            (fields + step).reshape(len(fields), -1) @ (self.curvatures[0] - mean) @ self.solver
        )
        error = (one - other - 2 * uneven).reshape(fields.shape)
        return (fields + step).astype(np.float32), error.astype(np.float32)

    def followed(self, frames: Array, fields: Array) -> tuple[Array, Array]:
        for _ in range(3):
            before, (fields, errors) = fields, self.stepped(*_at_rest(frames, fields), fields)
            if np.mean((fields - before) ** 2) < 0.15**2:
                break
        return fields, errors


def _departures(resting: Array, seen: Array, template: Array) -> tuple[Array, Array]:
    """What the frames have beyond the template, and how bright each shows that."""
    shown = (seen * template).reshape(len(resting), -1)
    gains = np.vecdot(resting.reshape(shown.shape), shown) / (np.vecdot(shown, shown) + 1e-30)
    departures = resting - (gains[:, None] * shown).reshape(resting.shape)
    return departures, np.maximum(gains, 0.2)


def _slope(template: Array, axis: int) -> Array:
    if template.shape[axis] < _LEAST_MOVING:
        return np.zeros_like(template)
    weights = np.array([-1, 9, -45, 0, 45, -9, 1]) / 60
    return np.asarray(ndimage.correlate1d(template, weights, axis))


def _normal_matrix(weighted: Array, slopes: Array, nodes: Shape) -> Array:
    axes = len(nodes)
    bases = map(tents, slopes.shape[2:], nodes)
    pairs = [(own[:, :, None] * own[:, None]).reshape(len(own), -1).T for own in bases]
    sums = along(np.einsum("ac...,bc...->...ab", weighted, slopes), pairs)
    sums = sums.reshape(axes, axes, *np.repeat(nodes, 2))
    order = [0, *range(2, sums.ndim, 2), 1, *range(3, sums.ndim, 2)]
    return np.asarray(sums.transpose(order).reshape(axes * math.prod(nodes), -1), float)


@functools.lru_cache(maxsize=2)
def _priors(nodes: Shape) -> list[Array]:
    """For each flow, columns whose normal mixtures are its fields. The first is rigid."""
    rigid = np.full((math.prod(nodes), 1), 1e3)
    found = [rigid]
    for width in _WIDTHS:
        kernels = (np.exp(-0.5 * (np.subtract.outer(*[range(n)] * 2) / width) ** 2) for n in nodes)
        powers, modes = zip(*map(np.linalg.eigh, kernels), strict=True)
        power, mode = (functools.reduce(np.kron, own) for own in (powers, modes))
        used = power > 3e-3 * power.max()
        found += [
            np.hstack([rigid, size * mode[:, used] * np.sqrt(power[used])]) for size in _SIZES
        ]
    return [np.kron(np.eye(len(nodes)), own) for own in found]


def _solver(prior: Array, curvature: Array) -> Array:
    return np.asarray(
        prior @ np.linalg.solve(prior.T @ curvature @ prior + np.eye(prior.shape[1]), prior.T)
    )


def _size_of_motion(sample: Array, zeros: Array, scales: Array) -> float:
    """Its RMS in pixels, less that of its error. It is only right for motion under a pixel."""
    resting, seen = _at_rest(sample, zeros)
    fields, errors = _Flow.fit(resting, seen, zeros, rigid=False).stepped(resting, seen, zeros)
    return math.sqrt(max(len(scales) * np.mean((fields**2 - errors**2) * scales**2), 0))


def _simplest(sample: Array, fields: Array) -> _Flow | None:
    """The flow, rigid or not, that leaves the sample simplest; None if that is no motion at all."""
    resting, seen = _at_rest(sample, fields)
    if not _moves_as_a_whole(sample, resting, seen, fields):
        return None
    found: list[tuple[_Flow | None, Array]] = [(None, sample)]
    common = seen.min(axis=0)
    for rigid in (True, False, False):
        flow = _Flow.fit(resting, seen, fields, rigid=rigid)
        fields = flow.stepped(resting, seen, fields)[0]
        resting, seen = _at_rest(sample, fields)
        found[2:] = []
        found.append((flow, resting))
        common = np.minimum(common, seen.min(axis=0))
    versions = [own * common for _, own in found]
    if _is_a_wave(*versions[:2]):
        return None
    (unmoved, shifted, _), costs = _complexities(versions)
    if _strain(fields, sample.shape[2:]) > _MOST_STRAIN:
        # The specimen itself flows. Its shifts are worth undoing only if they are most of that.
        return found[1][0] if costs[0] - costs[1] > max(costs[1] - costs[2], 0) else None
    best = int(shifted < unmoved * (1 - _SIMPLER))
    return found[2 if costs[2] < (1 - _SIMPLER) * costs[best] else best][0]


def _moves_as_a_whole(sample: Array, resting: Array, seen: Array, fields: Array) -> bool:
    """Whether the frames that jump fit better even outside the spot that matches most.

    One firing cell matches another, and one that swims would drag the rest along.
    """
    shifts, sides = fields.reshape(*fields.shape[:2], -1).mean(axis=2), sample.shape[-2:]
    sums, better = (sample.sum(axis=0), resting.sum(axis=0)), []
    for number in np.flatnonzero(np.abs(shifts).max(axis=1) > 1):
        before, after = (
            (own[number] * (total - own[number])).reshape(-1, *sides).sum(axis=0)
            for own, total in zip((sample, resting), sums, strict=True)
        )
        spot = np.unravel_index(ndimage.gaussian_filter(after, 1.5).argmax(), sides)
        offsets = np.indices(sides).T - spot
        outside = [np.hypot(*(offsets - at).T) > _SPOT for at in (shifts[number, -2:], 0)]
        better.append(after[outside[1]].sum() > before[outside[0]].sum() * seen[number].mean())
    return not better or np.mean(better) >= _MOSTLY


def _is_a_wave(seen: Array, resting: Array) -> bool:
    """Whether only a front or fringes have moved. Following those sharpens the frames' mean along
    one direction, and across that finds nothing or blurs the scene.
    """

    def sharpness(frames: Array) -> Array:
        halves = (frames[start::2].mean(axis=0) for start in (0, 1))
        one, other = (np.reshape([_slope(own, a) for a in (-2, -1)], (2, -1)) for own in halves)
        # Each half has its own noise, which their products leave out.
        return np.asarray(one @ other.T + other @ one.T)

    (least, most), directions = np.linalg.eigh(sharpness(resting))
    before = directions[:, 0] @ sharpness(seen) @ directions[:, 0]
    return bool(least < max(_ACROSS_A_WAVE * most, _NO_BLURRIER * before))


def _strain(fields: Array, sides: Shape) -> float:
    """The RMS of the fields' steepest slopes."""
    slopes = [
        np.diff(fields, axis=axis).reshape(len(fields), -1) * (fields.shape[axis] - 1) / side
        for axis, side in enumerate(sides, 2)
    ]
    return float(np.sqrt(np.mean(np.abs(np.hstack(slopes)).max(axis=1, initial=0) ** 2)))


def _complexities(versions: list[Array]) -> tuple[Array, Array]:
    """About how many bits a pixel of each version takes, where tiles are coded by their atoms.

    The second count leaves out the noise, some of which any flexible flow fits away.
    """
    sides = versions[0].shape[2:]
    tile = [min(_TILE[len(sides)], n) for n in sides]
    regions = [
        r
        for r in boxes(sides, tile)
        if all(s.stop - s.start == n for s, n in zip(r, tile, strict=True))
    ]
    regions = regions[:: len(regions) // 150 + 1]

    def energies(frames: Array) -> Array:
        tiles = np.stack([frames[:, :, *own].reshape(len(frames), -1) for own in regions])
        gram = tiles @ tiles.mT if tiles.shape[1] < tiles.shape[2] else tiles.mT @ tiles
        return np.asarray(np.maximum(np.linalg.eigvalsh(gram.astype(float)), 0))

    found = list(parallel_map(energies, versions))
    noise = np.min([np.quantile(own, 0.7, axis=1, keepdims=True) for own in found], axis=0)
    noise += 1e-6 * found[0].mean() + 1e-30
    # A component that noise could give costs by its energy, and a stronger one by its logarithm.
    shares = np.array(found) / noise / _NOISE_EDGE
    strong, weak = (
        own.mean(axis=(1, 2)) for own in (np.log(np.maximum(shares, 1)), np.minimum(shares, 1))
    )
    return strong + weak - weak.min(), strong


def _steadied(fields: Array, errors: Array) -> Array:
    """A Wiener filter along the series, for the shifts and for the rest. It leaves jolts alone."""
    if len(fields) < 32:
        return fields
    nodes = tuple(range(2, fields.ndim))
    shifts, shift_errors = (own.mean(axis=nodes, keepdims=True) for own in (fields, errors))
    steady = np.zeros_like(fields)
    for own, error in ((shifts, shift_errors), (fields - shifts, errors - shift_errors)):
        spectrum = fft.dct(own, axis=0, norm="ortho")
        power = np.square(spectrum).mean(axis=(1, *nodes), keepdims=True)
        power = ndimage.uniform_filter1d(power, len(own) // 16 + 4, axis=0)
        noise = np.mean(error**2)
        removed = fft.idct(spectrum * np.minimum(noise / (power + 1e-30), 1), axis=0, norm="ortho")
        steady += own - np.clip(removed, *np.array([-2.5, 2.5], "f4") * np.sqrt(noise))
    return steady
