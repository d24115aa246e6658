"""A recording's motion, which is estimated window by window and only once.

A *window* is a batch of consecutive whole frames, given as a region with a slice for every axis. A
frame's *placement* is a record with its displacement "field" and "line_offset" in pixels, and
whether it is "reliable".
"""

from __future__ import annotations

import math
from dataclasses import dataclass, field, replace

import numpy as np

from ..core.arrays import along_axis, region_shape, relative_region
from ..core.block_array import BlockArray
from ..core.excerpt import Excerpt
from ..core.executor import in_turn, offloaded
from ..core.grid import Grid, corner
from ..core.runtime import portion
from ..core.scratch import Scratch
from ..core.slices import whole
from ..core.types import Array, Region, Shape
from ..motion.estimation import Track, offset_between, track_of
from ..motion.guide import Guide
from ..motion.motion import Motion, separately_moving_axes, still_placements
from ..motion.reading import reduced_copies_of
from .cutting import FRAMES_IN_CHUNK
from .inputs import Reader

# The windows of a long recording are aligned to a template of this many chunks from all over it.
_REFERENCE_CHUNKS = 6


@dataclass(eq=False)
class WindowMotion:
    """The `Motion.placements` of each window of a series, kept once they are estimated.

    `given` is a `Motion` to take them from, a `Guide` by which to estimate them, or None for no
    motion.
    """

    reader: Reader
    given: Motion | Guide | None
    _placements: dict[Shape, Array] = field(default_factory=dict)
    _references: dict[Shape, Track] = field(default_factory=dict)

    @property
    def _series(self) -> int:
        return self.reader.stack.axes.spanned[0]

    @property
    def _places(self) -> Shape:
        """The numbers of the image's axes that `Motion.placements` has too."""
        return (*separately_moving_axes(self.reader.stack.axes), self._series)

    @property
    def is_known(self) -> bool:
        """True if no window's motion remains to be estimated."""
        windows = math.prod(map(len, self.reader.schedule.batches.chunks))
        return not isinstance(self.given, Guide) or len(self._placements) == windows

    def with_context(self, window: Region) -> Array:
        """Return the placements (frames,) of ``reader.with_context(window)``.

        They are estimated at the first call for each window, which reads its frames.
        """
        outer = self.reader.with_context(window)
        if isinstance(self.given, Motion):
            return self.given.placements[tuple(outer[place] for place in self._places)].ravel()
        if self.given is None:
            return still_placements(
                self.reader.stack.axes.spanned_shape[1:], region_shape(outer)[self._series]
            )
        with in_turn(self, name := corner(window)):
            if name not in self._placements:
                with portion(0.05, "Correcting the motion"):
                    self._placements[name] = self._estimated(outer, self.given)
            return self._placements[name]

    def placements(self, window: Region) -> Array:
        """Return the placements (frames,) of a window's frames, without its neighbours'."""
        frames = relative_region(window, self.reader.with_context(window))[self._series]
        return self.with_context(window)[frames]

    def _estimated(self, outer: Region, guide: Guide) -> Array:
        """Estimate the placements of the frames of `outer`, and align them to a common template.

        That is the user's, or else the whole recording's if it has several windows. If the frames
        do not match it, none of them is reliable.
        """
        frames, *sides = self.reader.stack.axes.spanned_shape
        shape = tuple(sides)
        reference = guide.template
        with portion(0.3):
            copies, line_offset = self._copies(outer, guide)
        with portion(0.7):
            track = offloaded(track_of)(copies, shape, guide.mask)
        placements = still_placements(shape, len(copies))
        placements["field"], placements["reliable"] = track.fields, track.reliable
        placements["line_offset"] = line_offset
        if reference is None and len(copies) < frames:
            overall = self._reference(outer, guide)
            if overall.fields.any() or track.fields.any() or not overall.reliable.all():
                reference = overall.specimen
        if reference is not None:
            bends = guide.template is not None and guide.mask is None
            offset = offset_between(track.specimen, reference, shape, bends)
            if offset is None:
                placements["reliable"] = False
            else:
                placements["field"] += offset
        return placements

    def _copies(self, key: Region, guide: Guide) -> tuple[Scratch, float]:
        """Read the frames at `key`, and return them downsampled, with their line offset.

        The downsampled copies are (frames, channels, *axes). The offset is by how many of the full
        frames' pixels the odd rows lie further along than the even ones.
        """
        axes = self.reader.stack.axes
        indices = guide.chosen(axes, self.reader.slices_in(key))
        source = self.reader.read(key)
        return offloaded(reduced_copies_of)(source, axes, indices, key[self._series])

    def _reference(self, window: Region, guide: Guide) -> Track:
        """Return the motion and mean image of frames from all over this `window`'s recording.

        They are spread out so that no dark stretch can spoil the template. They are read once, for
        all windows.
        """
        chunks = self.reader.stack.axes[self._series].size // FRAMES_IN_CHUNK
        places = (np.arange(_REFERENCE_CHUNKS) + 0.5) * chunks // _REFERENCE_CHUNKS
        keys = [
            along_axis(window, self._series, slice(start, start + FRAMES_IN_CHUNK))
            for start in (FRAMES_IN_CHUNK * np.unique(places).astype(int)).tolist()
        ]
        with in_turn(self, ("reference", name := corner(keys[0]))), portion(0):
            if name not in self._references:
                copies = np.concatenate([self._copies(key, guide)[0][:] for key in keys])
                shape = self.reader.stack.axes.spanned_shape[1:]
                self._references[name] = offloaded(track_of)(copies, shape, guide.mask)
            return self._references[name]

    def as_array(self) -> BlockArray:
        """Return all `Motion.placements` as an array that is computed window by window."""
        axes, schedule = self.reader.stack.axes, self.reader.schedule
        grid = Grid(tuple(schedule.batches.edges[place] for place in self._places))

        def placements_in(key: Region) -> Excerpt:
            window = whole(axes.shape)
            for place, span in zip(self._places, key, strict=True):
                window = along_axis(window, place, span)
            return Excerpt.holding(
                grid.shape, key, self.placements(window).reshape(region_shape(key))
            )

        bytes_each = 0 if self.is_known else schedule.batch_bytes
        schedule = replace(schedule, blocks=grid, batches=grid, bytes_each=bytes_each)
        dtype = still_placements(axes.spanned_shape[1:], 0).dtype
        return BlockArray(schedule, dtype, lambda _: placements_in, keeps=False)

    def of_all_frames(self) -> Motion:
        """Return the whole recording's motion, estimating it in the windows that lack it."""
        return Motion(self.as_array().compute(), self.reader.stack.axes)
