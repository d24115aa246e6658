"""Measuring ROIs in the input and in its result, as a function of the blocks that made that."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import numpy as np

from ..core.arrays import along_axis, region_shape
from ..core.block_array import BlockArray, excerpt_of
from ..core.excerpt import Excerpt
from ..core.executor import offloaded, spread
from ..core.runtime import portion
from ..core.slices import read_slice, sample_items
from ..core.types import Array, Region, Shape, Source
from ..motion.lighting import lighting_of
from ..motion.motion import Motion
from ..motion.warping import Canvas, shifts_of
from ..noise.averaging import covariance_in_image, covariance_in_series, covariance_of, needs_frames
from ..noise.blanks import blank_lines, fill
from ..noise.bright_pixels import with_bright_pixels_checked
from ..noise.copies import Copies
from ..noise.rician import with_floor
from ..regions.rois import Rois
from ..regions.rows import Rows
from . import error_maps
from .block import Block
from .engine import Engine
from .phases import signal_phase
from .roi_pixels import SUMS, SUMS_OVER_TIME, RoiPixels, SharedNoise, registered_pixels
from .stack import Stack, components

# The light is found from so many values, in at least and at most so many frames.
_LIGHT_VALUES, _LIGHT_FRAMES = 2**24, (12, 128)
# The first of the sums, the ROIs and their places along the kept axes, and the values (sums, ROIs)
# that are to be added there.
_Addition: TypeAlias = tuple[int, Array, dict[int, Any], Array]


def sums_in(rows: Rows, engine: Engine, image: Source) -> dict[str, Array]:
    """Each of `SUMS` and `SUMS_OVER_TIME`, with a value for each of the `rows`.

    `image` is the result: an array, a saved one, or a `BlockArray` that is computed on the way.
    """
    stack, schedule, names = engine.stack, engine.schedule, (*SUMS, *SUMS_OVER_TIME)
    kept_axes, rois = rows.rois.kept_axes, _in_every_plane(rows.rois, stack)
    sums = np.zeros((len(names), len(rows)))
    summed = offloaded(_Summer.additions)

    def in_batch(batch: Region) -> list[list[_Addition]]:
        if not len(_inside(rois, batch).roi_indices):
            return []
        # Reading all that the result is made from lets both share one reading.
        inputs, placed, placements = (
            engine.inputs.excerpts(engine.inputs.needed_for(batch)),
            rois,
            None,
        )
        if stack.series is not None:
            placed, placements = _at_rest(rois, engine, batch), engine.motion.placements(batch)
            # Regions that are given frame by frame lie on the input as it is.
            placements = np.zeros_like(placements) if rois.series in rois.places else placements

        def in_block(key: Region) -> list[_Addition]:
            outer = key if placements is None else engine.inputs.padded(key, placements)
            with portion(0.8 if isinstance(image, BlockArray) else 0):
                known = excerpt_of(image, outer, stack.series or 0)
            block = Block(*inputs, key, outer, placements)
            with portion(1, "Measuring"):
                return summed(_Summer(block, known, _inside(placed, key), kept_axes))

        keys = [
            key for key in schedule.blocks.blocks(batch) if len(_inside(placed, key).roi_indices)
        ]
        return schedule.each_block(in_block, keys)

    for blocks in schedule.each_batch(in_batch, schedule.batches.blocks()):
        for additions in blocks:
            for first, roi_indices, places, values in additions:
                sums[first : first + len(values), rows.find(roi_indices, places)] += values
    return dict(zip(names, sums, strict=True))


def _in_every_plane(rois: Rois, stack: Stack) -> Rois:
    """Flat ones in a volume, with their pixels listed in each of its planes."""
    for place in set(stack.frames.axes.spanned) - set(rois.places):
        planes, count = stack.axes[place].size, len(rois.roi_indices)
        rois = rois.where(np.tile(np.arange(count), planes))
        rois = replace(rois, places={**rois.places, place: np.arange(planes).repeat(count)})
    return rois


def _inside(rois: Rois, key: Region) -> Rois:
    """A pixel beyond the frame counts as in the part that is nearest."""
    nearest = {p: np.clip(at, 0, rois.axes[p].size - 1) for p, at in rois.places.items()}
    within = [(key[p].start <= at) & (at < key[p].stop) for p, at in nearest.items()]
    return rois.where(np.logical_and.reduce(within))


def _at_rest(rois: Rois, engine: Engine, window: Region) -> Rois:
    """Each is moved by whole pixels, from the frame on which it was drawn."""
    if rois.drawn_on is None:
        return rois
    axes = engine.stack.axes
    series, *space = axes.spanned
    centres = np.rint([rois.centres(axis) for axis in space]).astype(int)
    shifts = np.zeros(centres.shape, int)
    for frame in np.unique(rois.drawn_on).tolist():
        holder = engine.schedule.batches.around(along_axis(window, series, slice(frame, frame + 1)))
        moved = Motion(engine.motion.placements(holder), axes).at(frame - holder[series].start)
        drawn = rois.drawn_on == frame
        shifts[:, drawn] = np.rint(moved[:, *centres[:, drawn]])
    pairs = zip(space, shifts, strict=True)
    places = {axis: rois.places[axis] - shift[rois.roi_indices] for axis, shift in pairs}
    return replace(rois, places={**rois.places, **places})


@dataclass(frozen=True)
class _Summer:
    """Sums over the `rois` in a block whose result is `known`. Its placements follow the ROIs."""

    block: Block
    known: Excerpt
    rois: Rois
    kept_axes: list[int]

    def additions(self) -> list[_Addition]:
        return (
            self._in_image()
            if self.block.placements is None
            else self._in_series(self.block.placements)
        )

    def _in_image(self) -> list[_Addition]:
        block, (run,), conditioner = self.block, self.block.runs, self.block.plan.conditioner
        maps = self._maps(run)
        # A complex image is measured along its phase, which is its first component.
        profiles = conditioner.profiles[: maps.shape[1]]
        covariances = list(map(covariance_in_image, profiles, maps[0], maps[-1]))
        if conditioner.estimated and not block.stack.is_complex:
            maps[-1] = list(map(with_bright_pixels_checked, profiles, *maps[[0, 1, -1]]))
        lines = Copies.of(block.read(run), conditioner.repeats > 1, None)
        pixels = self._pixels(self.rois, SharedNoise(profiles, covariances, lines))
        return self._placed(pixels, block.key, pixels.summed(maps).sums)

    def _in_series(self, placements: Array) -> list[_Addition]:
        block, rois = self.block, self.rois
        canvas = Canvas.of(placements, block.stack.axes.spanned_shape[1:], block.region[1:])
        noise = self._noise_in_series(placements)
        light = self._light(placements) if canvas.shakes else None
        fixed = None if rois.series in rois.places else self._pixels(rois, noise)
        if not fixed:
            order = np.argsort(rois.places[series := block.stack.axes.spanned[0]], kind="stable")
            frames = rois.places[series][order] - block.region[0].start
            starts = np.searchsorted(frames, range(block.length + 1))

        def in_run(run: slice) -> tuple[list[_Addition], Any, list[Array]]:
            """Also each pixel's total and count over these frames, and where each frame sees it."""
            maps, additions, seen = self._maps(run), [], []
            totals: Any = 0
            for number, frame in enumerate(range(run.start, run.stop)):
                key = block.key_of(slice(frame, frame + 1))
                pixels = fixed or self._pixels(
                    rois.where(order[slice(*starts[frame : frame + 2])]), noise
                )
                found = pixels.summed(maps[:, :, number], canvas, frame, light)
                additions += self._placed(pixels, key, found.sums)
                if fixed:
                    totals += np.array([found.raw, found.seen], float)
                    seen.append(np.packbits(found.seen))
            return additions, totals, seen

        additions: list[_Addition] = []
        seen: list[Array] = []
        totals: Any = 0
        for more, total, shown in spread(offloaded(in_run), block.runs, 2 * block.run_bytes):
            additions += more
            totals += total
            seen += shown
        if fixed:
            usual = totals[0] / np.where(totals[1], totals[1], np.nan)
            for frame, bits in enumerate(seen):
                found = fixed.over_time(
                    usual, np.unpackbits(bits, count=usual.size).reshape(usual.shape)
                )
                additions += self._placed(
                    fixed, block.key_of(slice(frame, frame + 1)), found, len(SUMS)
                )
        return additions

    def _pixels(self, rois: Rois, noise: SharedNoise) -> RoiPixels:
        space: Shape = self.block.stack.frames.axes.spanned
        apart = tuple(axis for axis in space if axis in self.kept_axes)
        return RoiPixels(rois, space, apart, tuple(self.block.outer[a] for a in space), noise)

    def _placed(
        self, pixels: RoiPixels, key: Region, found: Array, first: int = 0
    ) -> list[_Addition]:
        """`found` is (sums, colours, groups), from the `first` of the sums on."""
        axes, additions = self.rois.axes, []
        for colour in range(found.shape[1]):
            places = {
                p: colour if axes[p].role == "colour" else pixels.planes.get(p, key[p].start)
                for p in self.kept_axes
            }
            additions.append((first, pixels.roi_indices, places, found[:, colour]))
        return additions

    def _maps(self, run: slice) -> Array:
        """(maps, colours, *axes): raw, denoised, the floor, and the noise's variance."""
        block, stack, region = self.block, self.block.stack, self.block.region_of(run)
        raw, denoised = (
            read_slice(array, stack.axes, block.index, region)
            for array in (stack.source, self.known)
        )
        phase = stack.phase_at(block.index, region, raw)
        done = error_maps.DenoisedRun(
            block, run, components(raw, phase), np.nan_to_num(components(denoised, phase))
        )
        deviation, floor = error_maps.measured(error_maps.noise_map, done), np.zeros(raw.shape)
        if phase is not None:
            deviation = np.hypot(*deviation)[None] / np.sqrt(2)
            turn = signal_phase(raw, denoised, deviation).conj()
            raw, denoised = (raw * turn).real, (denoised * turn).real
        if deviation.any():
            raw = np.where((deviation == 0) & blank_lines(raw), np.nan, raw)
        for part, profile in enumerate(block.plan.conditioner.profiles):
            if profile.coils:
                sigma, noisy = deviation[part], deviation[part] > 0
                clean, sigma = denoised[part][noisy], sigma[noisy]
                mean = with_floor(np.maximum(clean, 0), sigma, profile)
                floor[part][noisy], level = mean - clean, sigma / profile.deviation[-1]
                deviation[part][noisy] = level * profile.deviation_at(mean / level)
        return np.stack([raw, denoised, floor, deviation**2])

    def _light(self, placements: Array) -> Array | None:
        """The `lighting_of` each colour of a movie of planes, from some frames that were placed."""
        block, values = self.block, math.prod(region_shape(self.block.region[1:]))
        count = int(np.clip(_LIGHT_VALUES // values, *_LIGHT_FRAMES))
        chosen = sample_items(np.flatnonzero(placements["reliable"]).tolist(), count)
        is_camera = len(block.region) == 3 and not (
            block.plan.is_mri_series or block.stack.is_complex
        )
        if len(chosen) < _LIGHT_FRAMES[0] or not is_camera:
            return None
        frames = np.stack([block.read(slice(at, at + 1))[:, 0] for at in chosen])
        frames = np.array([[fill(own, ~np.isfinite(own)) for own in frame] for frame in frames])
        return lighting_of(frames, shifts_of(placements["field"][chosen]))

    def _noise_in_series(self, placements: Array) -> SharedNoise:
        block, profiles = self.block, self.block.plan.conditioner.profiles
        lines = Copies.of(block.read(slice(0, 1)), block.plan.conditioner.repeats > 1, None)
        # An MRI series changes its contrast in every frame, and its profile knows the band.
        count = (
            0
            if block.plan.is_mri_series
            else min(max(map(needs_frames, profiles)), len(placements))
        )
        if count < 2:
            return SharedNoise(profiles, [covariance_of(p.spectrum) for p in profiles], lines)
        canvas = Canvas.of(placements[:count], block.stack.axes.spanned_shape[1:], block.region[1:])
        maps = self._maps(slice(0, count))
        resting: Any = np.full((2, len(profiles), count, *canvas.shape), np.nan)
        for frame in range(count):
            seen = np.isfinite(maps[0, :, frame]) & (maps[-1, :, frame] > 0)
            moved = [
                registered_pixels(values, seen, canvas, frame) for values in maps[[0, -1], :, frame]
            ]
            shown = canvas.with_rim(seen) & canvas.shown(frame)
            resting[:, :, frame, *canvas.view(frame, rim=True)] = np.where(shown, moved, np.nan)
        return SharedNoise(profiles, list(map(covariance_in_series, profiles, *resting)), lines)
