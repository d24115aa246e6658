"""Measuring ROIs in the input and in its result, as a function of the blocks that made that.

A *window* is the frames of a series that are filtered together, and a *run* is the few of them that
are in memory at once. The *template* is the image that frames are registered to, and `placements`
are `Motion.placements`. The *kept axes*, such as frames and channels, are those along which the
table has separate rows.
"""

from __future__ import annotations

import math
from collections.abc import Callable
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
from ..noise.averaging import (
    covariance_in_image,
    covariance_in_series,
    covariance_of,
    frames_needed,
)
from ..noise.blanks import blank_lines, fill
from ..noise.bright_pixels import correct_bright_variance
from ..noise.copies import Copies
from ..noise.rician import with_floor
from ..regions.rois import Rois
from ..regions.rows import Rows
from ..regions.table import Measurement
from . import error_maps
from .block import Block
from .departure import measurement_of, with_reliable
from .engine import Engine
from .phases import signal_phase
from .roi_pixels import SUMS, SUMS_OVER_TIME, RoiPixels, SharedNoise, registered_pixels
from .stack import Stack, components

# Uneven light is estimated from about this many values, within these limits on the frames.
_LIGHT_VALUES = 2**24
_FEWEST_LIGHT_FRAMES = 12
_MOST_LIGHT_FRAMES = 128
_STATIC_REGIONS_NOTE = (
    "In an undersampled scan the regions stay where they are, though the body moves."
)
# What a block adds to the table: the number of the first sum that it adds to, the indices of the
# ROIs, their positions along the kept axes, and the values (sums, ROIs).
_Addition: TypeAlias = tuple[int, Array, dict[int, Any], Array]


def roi_measurer(
    engine: Engine,
    image: Source,
    blocks: BlockArray | None,
    reconstruction: Any,
    get_motion: Callable[[], Motion | None],
) -> Callable[[Rois], Measurement]:
    """Return the function that measures ROIs in the denoised `image` and in its input.

    `blocks` computes the image, if that is still to be done. `reconstruction` is the MRI
    reconstruction that was denoised, or None. The motion comes from a function so that a lazy
    result can estimate it in the same pass as the sums. An input without raw values is refused.
    """

    def from_frames(rois: Rois) -> Measurement:
        """Measure the raw means in the pixels of the input."""
        rows = Rows.of(rois)
        sums = sums_in(rows, engine, image if blocks is None else blocks)
        return measurement_of(rows, sums, engine.planner.noise, get_motion())

    if reconstruction is None:
        engine.stack.require_raw()
        return from_frames

    # A scan's samples give its raw means, but only frames can follow a region that moves. The
    # frames of an undersampled scan are not raw, so there the samples are used all the same.
    motion = get_motion()
    moves = motion is not None and motion.found

    def from_samples(rois: Rois) -> Measurement:
        """Measure the raw means from the scan's k-space samples. The ROIs stay still."""
        measurement = reconstruction.measurement_in(np.asarray(image), rois)
        if moves:
            measurement = measurement.noting(_STATIC_REGIONS_NOTE)
        return with_reliable(measurement, motion)

    return from_frames if moves and not engine.stack.is_result else from_samples


def sums_in(rows: Rows, engine: Engine, image: Source) -> dict[str, Array]:
    """Return each of the `SUMS` and `SUMS_OVER_TIME` by its name, as an array (rows,).

    `image` is the result: an array, a saved one, or a `BlockArray` that is computed on the way.
    """
    stack, schedule = engine.stack, engine.schedule
    names = (*SUMS, *SUMS_OVER_TIME)
    kept_axes = rows.rois.kept_axes
    rois = _in_every_plane(rows.rois, stack)
    sums = np.zeros((len(names), len(rows)))
    summed = offloaded(_Summer.additions)

    def in_batch(batch: Region) -> list[list[_Addition]]:
        """Return the additions of each block of the batch that holds any pixel of an ROI."""
        if not len(_inside(rois, batch).roi_indices):
            return []
        # This reads all that the result is made from, so that denoising shares the same reading.
        inputs = engine.inputs.excerpts(engine.inputs.needed_for(batch))
        placed, placements = rois, None
        if stack.series is not None:
            placed = _registered_rois(rois, engine, batch)
            placements = engine.motion.placements(batch)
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
    """Return the ROIs with their pixels listed in each plane, if they are flat ones in a volume."""
    for place in set(stack.frames.axes.spanned) - set(rois.places):
        planes, count = stack.axes[place].size, len(rois.roi_indices)
        rois = rois.where(np.tile(np.arange(count), planes))
        rois = replace(rois, places={**rois.places, place: np.arange(planes).repeat(count)})
    return rois


def _inside(rois: Rois, key: Region) -> Rois:
    """Return the ROIs' pixels that lie in `key`. One beyond the frame counts as on its edge."""
    nearest = {p: np.clip(at, 0, rois.axes[p].size - 1) for p, at in rois.places.items()}
    within = [(key[p].start <= at) & (at < key[p].stop) for p, at in nearest.items()]
    return rois.where(np.logical_and.reduce(within))


def _registered_rois(rois: Rois, engine: Engine, window: Region) -> Rois:
    """Move ROIs that were drawn on single frames into the template's coordinates.

    Each is shifted by whole pixels, by the displacement at its centre in its frame.

    Other ROIs are returned as they are. `window` only picks the slice whose motion is used: the
    motion of the window that holds each such frame is estimated, if it is not known.
    """
    if rois.drawn_on is None:
        return rois
    axes = engine.stack.axes
    series, *space = axes.spanned
    centres = np.rint([rois.centres(axis) for axis in space]).astype(int)
    shifts = np.zeros(centres.shape, int)
    for frame in np.unique(rois.drawn_on).tolist():
        at_frame = along_axis(window, series, slice(frame, frame + 1))
        frame_window = engine.schedule.batches.around(at_frame)
        motion = Motion(engine.motion.placements(frame_window), axes)
        displacements = motion.at(frame - frame_window[series].start)
        drawn = rois.drawn_on == frame
        shifts[:, drawn] = np.rint(displacements[:, *centres[:, drawn]])
    pairs = zip(space, shifts, strict=True)
    places = {axis: rois.places[axis] - shift[rois.roi_indices] for axis, shift in pairs}
    return replace(rois, places={**rois.places, **places})


@dataclass(frozen=True)
class _Summer:
    """Sums the input, the result and the noise over the ROIs in one block.

    `known` holds the result at the block's `outer`. In a series, the block's `placements` say how
    the `rois` are followed from frame to frame.
    """

    block: Block
    known: Excerpt
    rois: Rois
    kept_axes: list[int]

    def additions(self) -> list[_Addition]:
        """Return all that the block adds to the sums of the table's rows."""
        if self.block.placements is None:
            return self._in_image()
        return self._in_series(self.block.placements)

    def _in_image(self) -> list[_Addition]:
        """Return the additions of an image or a volume, which have no `SUMS_OVER_TIME`."""
        block, conditioner = self.block, self.block.plan.conditioner
        (run,) = block.runs
        maps = self._maps(run)
        # A complex image is measured along its phase, which is its first component.
        profiles = conditioner.profiles[: maps.shape[1]]
        # `maps[0]` has the raw values, `maps[1]` the denoised ones, and `maps[-1]` the variance.
        covariances = list(map(covariance_in_image, profiles, maps[0], maps[-1]))
        if conditioner.estimated and not block.stack.is_complex:
            maps[-1] = list(map(correct_bright_variance, profiles, *maps[[0, 1, -1]]))
        lines = Copies.of(block.read(run), conditioner.repeats > 1, None)
        pixels = self._pixels(self.rois, SharedNoise(profiles, covariances, lines))
        return self._placed(pixels, block.key, pixels.summed(maps).sums)

    def _in_series(self, placements: Array) -> list[_Addition]:
        """Return the additions of each frame of a block of a series.

        *Static* ROIs are given once for all frames, on the template, and are followed through the
        `placements`. Only they get `SUMS_OVER_TIME`. Others are given frame by frame.
        """
        block, rois = self.block, self.rois
        canvas = Canvas.of(placements, block.stack.axes.spanned_shape[1:], block.region[1:])
        noise = self._noise_in_series(placements)
        light = self._light(placements) if canvas.shakes else None
        # Static ROIs have the same pixels in every frame. Others are sorted by frame.
        static = None if rois.series in rois.places else self._pixels(rois, noise)
        if not static:
            series = block.stack.axes.spanned[0]
            order = np.argsort(rois.places[series], kind="stable")
            frames = rois.places[series][order] - block.region[0].start
            starts = np.searchsorted(frames, range(block.length + 1))

        def in_run(run: slice) -> tuple[list[_Addition], Any, list[Array]]:
            """Return a run's additions, and two more things if the ROIs are static.

            Those are each pixel's raw total and count over the run, and for each frame a packed
            mask of the pixels that it shows.
            """
            maps = self._maps(run)
            additions, seen = [], []
            totals: Any = 0
            for number, frame in enumerate(range(run.start, run.stop)):
                key = block.key_of(slice(frame, frame + 1))
                pixels = static or self._pixels(
                    rois.where(order[slice(*starts[frame : frame + 2])]), noise
                )
                summed = pixels.summed(maps[:, :, number], canvas, frame, light)
                additions += self._placed(pixels, key, summed.sums)
                if static:
                    totals += np.array([summed.raw, summed.seen], float)
                    seen.append(np.packbits(summed.seen))
            return additions, totals, seen

        additions: list[_Addition] = []
        seen: list[Array] = []
        totals: Any = 0
        for run_additions, run_totals, run_seen in spread(
            offloaded(in_run), block.runs, 2 * block.run_bytes
        ):
            additions += run_additions
            totals += run_totals
            seen += run_seen
        if static:
            time_means = totals[0] / np.where(totals[1], totals[1], np.nan)
            for frame, bits in enumerate(seen):
                shown = np.unpackbits(bits, count=time_means.size).reshape(time_means.shape)
                key = block.key_of(slice(frame, frame + 1))
                additions += self._placed(
                    static, key, static.over_time(time_means, shown), len(SUMS)
                )
        return additions

    def _pixels(self, rois: Rois, noise: SharedNoise) -> RoiPixels:
        """Group the pixels of `rois` in this block by their row of the table."""
        space: Shape = self.block.stack.frames.axes.spanned
        separate = tuple(axis for axis in space if axis in self.kept_axes)
        return RoiPixels(rois, space, separate, tuple(self.block.outer[a] for a in space), noise)

    def _placed(
        self, pixels: RoiPixels, key: Region, sums: Array, first: int = 0
    ) -> list[_Addition]:
        """Return the additions for `sums` (sums, colours, groups), which start at sum `first`.

        `key` gives the frame, channel and slice that they belong to.
        """
        axes = self.rois.axes
        additions = []
        for colour in range(sums.shape[1]):
            places = {
                p: colour if axes[p].role == "colour" else pixels.planes.get(p, key[p].start)
                for p in self.kept_axes
            }
            additions.append((first, pixels.roi_indices, places, sums[:, colour]))
        return additions

    def _maps(self, run: slice) -> Array:
        """Return a run's raw values, denoised values, noise floor and noise variance.

        The array is (4, colours, *axes). Complex values are projected on the signal's phase. The
        floor is what noise adds to a magnitude's mean. Missing pixels and padding are NaN in the
        raw values.
        """
        block, stack, region = self.block, self.block.stack, self.block.region_of(run)
        raw, denoised = (
            read_slice(array, stack.axes, block.index, region)
            for array in (stack.source, self.known)
        )
        phase = stack.phase_at(block.index, region, raw)
        done = error_maps.DenoisedRun(
            block, run, components(raw, phase), np.nan_to_num(components(denoised, phase))
        )
        deviation = error_maps.apply_measure(error_maps.noise_map, done)
        floor = np.zeros(raw.shape)
        if phase is not None:
            deviation = np.hypot(*deviation)[None] / np.sqrt(2)
            unwind = signal_phase(raw, denoised, deviation).conj()
            raw, denoised = (raw * unwind).real, (denoised * unwind).real
        if deviation.any():
            raw = np.where((deviation == 0) & blank_lines(raw), np.nan, raw)
        for part, profile in enumerate(block.plan.conditioner.profiles):
            if profile.coils:
                sigma, noisy = deviation[part], deviation[part] > 0
                clean, sigma = denoised[part][noisy], sigma[noisy]
                mean = with_floor(np.maximum(clean, 0), sigma, profile)
                floor[part][noisy] = mean - clean
                level = sigma / profile.deviation[-1]
                deviation[part][noisy] = level * profile.deviation_at(mean / level)
        return np.stack([raw, denoised, floor, deviation**2])

    def _light(self, placements: Array) -> Array | None:
        """Return the logarithm (colours, rows, columns) of light that stays with the detector.

        It comes from a sample of the reliable frames. It is None for volumes, for MRI, for too few
        frames, and where `lighting_of` finds none.
        """
        block = self.block
        values = math.prod(region_shape(block.region[1:]))
        count = int(np.clip(_LIGHT_VALUES // values, _FEWEST_LIGHT_FRAMES, _MOST_LIGHT_FRAMES))
        chosen = sample_items(np.flatnonzero(placements["reliable"]).tolist(), count)
        is_camera = len(block.region) == 3 and not (
            block.plan.is_mri_series or block.stack.is_complex
        )
        if len(chosen) < _FEWEST_LIGHT_FRAMES or not is_camera:
            return None
        frames = np.stack([block.read(slice(at, at + 1))[:, 0] for at in chosen])
        frames = np.array(
            [[fill(plane, ~np.isfinite(plane)) for plane in frame] for frame in frames]
        )
        return lighting_of(frames, shifts_of(placements["field"][chosen]))

    def _noise_in_series(self, placements: Array) -> SharedNoise:
        """Return the noise's covariance between pixels, from the first frames if it has grain.

        Grain is noise that neighbouring pixels share. Without it, and for MRI, the covariance comes
        from the profiles' spectra. The repeated lines are those of the first frame.
        """
        block, profiles = self.block, self.block.plan.conditioner.profiles
        lines = Copies.of(block.read(slice(0, 1)), block.plan.conditioner.repeats > 1, None)
        # An MRI series changes its contrast in every frame, and its profile knows the band.
        count = 0
        if not block.plan.is_mri_series:
            count = min(max(map(frames_needed, profiles)), len(placements))
        if count < 2:
            return SharedNoise(profiles, [covariance_of(p.spectrum) for p in profiles], lines)
        canvas = Canvas.of(placements[:count], block.stack.axes.spanned_shape[1:], block.region[1:])
        maps = self._maps(slice(0, count))
        # These are the raw values and their variance, on the canvas.
        registered: Any = np.full((2, len(profiles), count, *canvas.shape), np.nan)
        for frame in range(count):
            seen = np.isfinite(maps[0, :, frame]) & (maps[-1, :, frame] > 0)
            moved = [
                registered_pixels(values, seen, canvas, frame) for values in maps[[0, -1], :, frame]
            ]
            shown = canvas.with_rim(seen) & canvas.shown(frame)
            registered[:, :, frame, *canvas.view(frame, rim=True)] = np.where(shown, moved, np.nan)
        return SharedNoise(profiles, list(map(covariance_in_series, profiles, *registered)), lines)
