"""Denoising a series of any length: window by window, and in each window sector by sector."""

from __future__ import annotations

import itertools
import math
import threading
import uuid
import weakref
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from ..core.arrays import contains, overlap, within
from ..core.cluster import local_threads
from ..core.libraries import da
from ..core.patches import boxes, even_size
from ..core.runtime import portion, run_alone, steps
from ..core.scratch import Scratch
from ..core.slices import slice_key, whole
from ..core.types import Array, Region, Shape, Source
from ..noise.profile import Patterns
from ..series.atoms import Traces
from ..series.motion import apart_axes
from ..series.registration import offset_between
from .following import follow, no_motion
from .planner import Planner
from .series_plan import Clip, Learned, SeriesPlan
from .spool import spooled
from .stack import Stack

# Frames that are read, shown or stored as one. Windows start on this grid.
GRID = 8
# More frames teach more, but take longer to give the first, and more temporary space.
_MOST_FRAMES, _FEWEST_FRAMES, _MOST_VALUES = 2048, 32, 2**31
# A window also learns from up to so many frames of each neighbour, and so meets it smoothly.
_CONTEXT = 32
# By the axes of a frame: the largest part of it that is filtered at once, and its grid.
_SECTOR = {2: (640, 640), 3: (32, 192, 192)}
_ALIGNMENT = (2, 8, 8)
# The frames that say where the scene rests, for all windows.
_REFERENCE_FRAMES = 48
_KEPT_WINDOWS = 2


class Recording:
    """A window's result depends on nothing but its own frames and their context."""

    def __init__(self, stack: Stack, planner: Planner) -> None:
        assert stack.series is not None
        self.stack, self.planner, self.series = stack, planner, stack.series
        self.apart = apart_axes(stack.axes)
        # What is small enough to keep of every window that has been worked on.
        self.followed: dict[tuple[Shape, int], tuple[Array, Array]] = {}
        self._references: dict[Shape, Array] = {}
        self._kept: deque[Window] = deque(maxlen=_KEPT_WINDOWS)
        # Those of a result in memory, whose atoms stay with it.
        self._finished: list[Window] = []
        self.lock = threading.RLock()

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.stack, self.planner), {"followed": dict(self.followed)}

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.planner.dtype

    @property
    def frame_shape(self) -> Shape:
        return self.stack.axes.spanned_shape[1:]

    @cached_property
    def window_shape(self) -> Shape:
        """Of the array: a window has all channels of one slice."""
        axes, stack = self.stack.axes, self.stack
        values = math.prod(self.frame_shape) * stack.channels * stack.components
        most = int(np.clip(_MOST_VALUES // values, _FEWEST_FRAMES, _MOST_FRAMES))
        frames = math.ceil(even_size(axes.spanned_shape[:1], [most])[0] / GRID) * GRID
        sides = dict.fromkeys(self.apart, 1) | {self.series: frames}
        return tuple(min(sides.get(place, n), n) for place, n in enumerate(axes.shape))

    @cached_property
    def sector_shape(self) -> Shape:
        shape = self.frame_shape
        sides = zip(even_size(shape, _SECTOR[len(shape)]), _ALIGNMENT[-len(shape) :], strict=True)
        return tuple(map(min, (math.ceil(side / grid) * grid for side, grid in sides), shape))

    @property
    def chunk(self) -> Shape:
        """Of the array: a few frames of one sector."""
        axes = self.stack.axes
        sides = dict(zip(axes.spanned, (GRID, *self.sector_shape), strict=True))
        return tuple(
            a.size if a.role == "colour" else min(sides.get(n, 1), a.size)
            for n, a in enumerate(axes)
        )

    def windows_at(self, key: Region) -> list[Region]:
        return [own for own in boxes(self.stack.axes.shape, self.window_shape) if overlap(own, key)]

    def window(self, key: Region, *, keep: bool = True) -> Window:
        """One of `windows_at`. The last few that were to `keep` have not forgotten their work."""
        found = next(
            (own for own in (*self._kept, *self._finished) if own.key == key), None
        ) or self._new_window(key)
        if keep and found not in self._kept:
            self._kept.append(found)
        return found

    def _new_window(self, key: Region) -> Window:
        return Window(self, key)

    def denoise(self, key: Region) -> Array:
        """The result for ``source[key]``, where `key` has a slice with bounds for every axis."""
        out = np.empty([span.stop - span.start for span in key], self.dtype)
        for own in steps(self.windows_at(key)):
            with self.lock:
                part = overlap(own, key)
                out[within(part, key)] = self.window(own).image(part)
        return out

    def has(self, key: Region) -> bool:
        """Whether the result at `key` is at hand."""
        return any(contains(own.key, key) and own.has(key) for own in tuple(self._kept))

    def compute(self) -> Array:
        source = self.stack.source
        output = np.empty(source.shape, self.dtype)
        for key in steps(self.windows_at(whole(source.shape))):
            window = self._new_window(key)
            for part, values in window.parts():
                output[part] = values
            self._finished.append(window)
        if isinstance(source, np.ma.MaskedArray):
            return np.ma.MaskedArray(output, np.ma.getmaskarray(source).copy())
        return output

    def lazy(self) -> da.Array:
        """Each sector of each window is one task, which its chunks are cut from."""
        shape, chunk, name = self.stack.axes.shape, self.chunk, f"denoise-{uuid.uuid4().hex}"
        size = [*chunk]
        size[self.series] = self.window_shape[self.series]
        tasks: dict[tuple[Any, ...], Any] = {}
        for number, sector in enumerate(boxes(shape, size)):
            tasks[f"learn-{name}", number] = (_Task(self, Recording.sector_image, sector),)
            frames = sector[self.series]
            for start in range(frames.start, frames.stop, GRID):
                place = [span.start // side for span, side in zip(sector, chunk, strict=True)]
                place[self.series] = start // GRID
                run = slice(start - frames.start, start - frames.start + GRID)
                tasks[name, *place] = (_cut, (f"learn-{name}", number), run, self.series)
        chunks = da.core.normalize_chunks(chunk, shape)
        return da.Array(tasks, name, chunks, meta=np.empty((0,) * len(shape), self.dtype))

    def reference(self, window: Window) -> Array:
        """A small copy of the scene at rest, from the middle of the window's slice."""
        if window.group not in self._references:
            frames = self.stack.axes[self.series].size
            start = max((frames - _REFERENCE_FRAMES) // 2, 0)
            span = slice(start, min(start + _REFERENCE_FRAMES, frames))
            source = spooled(self.stack.source, window.with_frames(span), self.series)
            stack = replace(self.stack, source=source)
            self._references[window.group] = follow(stack, window.patterns, span)[1]
        return self._references[window.group]

    def fields(self, key: Region) -> Array:
        """(*slices, frames, axes, *nodes), for the slices and frames of a part of the array."""
        places = (*self.apart, self.series)
        wanted = tuple(key[place] for place in places)
        out = no_motion(self.frame_shape, math.prod(span.stop - span.start for span in wanted))
        out = out.reshape(*(span.stop - span.start for span in wanted), *out.shape[1:])
        for own in steps(self.windows_at(key)):
            part, all_of = (tuple(k[p] for p in places) for k in (overlap(own, key), own))
            with self.lock:
                fields = self.window(own, keep=False).fields_at_rest()
            out[within(part, wanted)] = fields[within(part, all_of)[-1]]
        return out

    @property
    def is_followed(self) -> bool:
        """Whether all of the motion is known, so that asking for it reads nothing."""
        return len(self.followed) == len(self.windows_at(whole(self.stack.axes.shape)))

    def atoms_at(self, point: Region) -> tuple[range, Array]:
        """The frames of the window at a point of the array, and the atoms around it over those."""
        (key,) = self.windows_at(point)
        with self.lock:
            return range(key[self.series].start, key[self.series].stop), self.window(key).atoms_at(
                point
            )

    def lazy_fields(self) -> da.Array:
        """Each window's are one task."""
        places, field = (*self.apart, self.series), no_motion(self.frame_shape, 1).shape[1:]
        name, tasks = f"motion-{uuid.uuid4().hex}", {}
        for key in self.windows_at(whole(self.stack.axes.shape)):
            place = (key[p].start // self.window_shape[p] for p in places)
            tasks[name, *place, *[0] * len(field)] = (_Task(self, Recording.fields, key),)
        sizes = [
            (*(own[p] for p in places), *field)
            for own in (self.window_shape, self.stack.axes.shape)
        ]
        return da.Array(tasks, name, da.core.normalize_chunks(*sizes), np.float32)

    def sector_image(self, sector: Region) -> Scratch:
        window = self.window(self.windows_at(sector)[0])
        return window.sector_image(*window.sectors(sector)[0])


class Window:
    """Some frames of all channels of one slice, at `key` in the array."""

    def __init__(self, recording: Recording, key: Region) -> None:
        # With no cycle, a result's temporary files go as soon as it does.
        self.recording: Recording = weakref.proxy(recording)
        self.key, axes = key, recording.stack.axes
        self.group = tuple(key[axis].start for axis in recording.apart)
        own, length = key[recording.series], recording.window_shape[recording.series]
        context = min(_CONTEXT, length // (4 * GRID) * GRID)
        self.frames = slice(
            max(own.start - context, 0), min(own.stop + context, axes.spanned_shape[0])
        )
        # Its own frames, among those that it learns from.
        self.own = slice(own.start - self.frames.start, own.stop - self.frames.start)
        self.indices = list(
            itertools.product(*(range(key[a].start, key[a].stop) for a in axes.batch_axes))
        )
        self._images: dict[Shape, Scratch] = {}
        self._traces: dict[Shape, list[Traces]] = {}

    def with_frames(self, frames: slice) -> Region:
        return tuple(frames if a == self.recording.series else s for a, s in enumerate(self.key))

    @cached_property
    def stack(self) -> Stack:
        stack, series = self.recording.stack, self.recording.series
        with portion(0.03, "Reading"):
            return replace(
                stack, source=spooled(stack.source, self.with_frames(self.frames), series)
            )

    @property
    def patterns(self) -> dict[Shape, Patterns]:
        profiles = {index: self.plan_for(index).conditioner.profiles[0] for index in self.indices}
        return {index: own.patterns + own.still_patterns for index, own in profiles.items()}

    def _followed(self) -> tuple[Array, Array]:
        """The fields of all its frames, and how far their place of rest is from the recording's."""
        recording, name = self.recording, (self.group, self.frames.start + self.own.start)
        shape, count = recording.frame_shape, self.frames.stop - self.frames.start
        if name not in recording.followed:
            fields, offset = no_motion(shape, count), np.zeros(len(shape), np.float32)
            if recording.planner.options.motion:
                stack = self.stack
                with portion(0.12, "Following the motion"):
                    fields, scene = follow(stack, self.patterns, self.frames)
                if count < stack.axes.spanned_shape[0]:
                    with portion(0):
                        offset = offset_between(scene, recording.reference(self), shape)
            recording.followed[name] = fields, offset
        return recording.followed[name]

    @property
    def fields(self) -> Array:
        return self._followed()[0]

    def fields_at_rest(self) -> Array:
        fields, offset = self._followed()
        return np.asarray(fields[self.own] + offset.reshape(-1, *[1] * len(offset)))

    def sectors(self, key: Region | None = None) -> list[tuple[Shape, Region]]:
        """The channels' indices and the boxes of a frame that a part of the array touches."""
        sectors = boxes(self.recording.frame_shape, self.recording.sector_shape)
        found = itertools.product(self.indices, sectors)
        return [own for own in found if overlap(self.key_of(*own), key or self.key)]

    def key_of(self, index: Shape, box: Region, frames: slice | None = None) -> Region:
        """In the array, for some of the frames that it learns from; by default its own."""
        run, start = frames or self.own, self.frames.start
        span = slice(start + run.start, start + run.stop)
        return slice_key(self.recording.stack.axes, index, (span, *box))

    def plan_for(self, index: Shape) -> SeriesPlan:
        plan = self.recording.planner.plan_for(self.recording.stack, index)
        assert isinstance(plan, SeriesPlan)
        return plan

    def clip(self, index: Shape, box: Region) -> Clip:
        """The box with its halo, and all that moves into that."""
        shape, stack, fields = self.recording.frame_shape, self.stack, self.fields
        reaches = np.abs(np.moveaxis(fields, 1, 0)).reshape(len(shape), -1).max(axis=1)
        halos = np.add(self.plan_for(index).halo, np.ceil(reaches)).astype(int).tolist()
        outer = tuple(
            slice(max(span.start - halo, 0) // grid * grid, min(span.stop + halo, n))
            for span, halo, grid, n in zip(box, halos, _ALIGNMENT[-len(box) :], shape, strict=True)
        )

        def region(run: slice) -> Region:
            return (slice(self.frames.start + run.start, self.frames.start + run.stop), *outer)

        sigma_map = self.recording.planner.options.sigma_map
        return Clip(
            lambda run: stack.read(index, region(run)),
            None
            if sigma_map is None
            else lambda run: stack.deviations(sigma_map, index, region(run)),
            fields,
            shape,
            outer,
        )

    def parts(self) -> Iterator[tuple[Region, Array]]:
        """The result in parts, each with its place in the array."""
        sectors = self.sectors()
        self._followed()
        with portion(0.85, "Denoising"):
            for index, box in steps(sectors):
                yield from self.sector_parts(index, box)

    def sector_parts(self, index: Shape, box: Region) -> Iterator[tuple[Region, Array]]:
        series, name = self.recording.series, _name(index, box)
        if (kept := self._images.get(name)) is not None:
            for start in steps(range(self.own.start, self.own.stop, GRID)):
                run = slice(start, min(start + GRID, self.own.stop))
                yield (
                    self.key_of(index, box, run),
                    _cut(kept, within((run,), (self.own,))[0], series),
                )
            return
        clip = self.clip(index, box)
        for run, block in self._filtered(index, box, clip):
            if own := overlap((run,), (self.own,)):
                key = self.key_of(index, box, own[0])
                inner = block[:, *within((*own, *box), (run, *clip.box))]
                yield key, self._as_array(key, inner)

    def _filtered(self, index: Shape, box: Region, clip: Clip) -> Iterator[tuple[slice, Array]]:
        with portion(0.8):
            learned = Learned(self.plan_for(index), clip)
        self._traces[_name(index, box)] = learned.traces()
        with portion(0.2):
            yield from learned.denoised()

    def _as_array(self, key: Region, parts: Array) -> Array:
        values = parts[:1] + 1j * parts[1:] if self.stack.is_complex else parts
        return self.stack.written_over(self.stack.source[key], values, self.recording.dtype)

    def sector_image(self, index: Shape, box: Region, *, keep: bool = True) -> Scratch:
        """A sector's result, with the series first."""
        series, name = self.recording.series, _name(index, box)
        if (image := self._images.get(name)) is None:
            key = self.key_of(index, box)
            sides = [span.stop - span.start for span in key]
            image = Scratch((sides.pop(series), *sides), self.recording.dtype, whole_planes=True)
            for part, values in self.sector_parts(index, box):
                image[within(part, key)[series]] = np.moveaxis(values, series, 0)
        if keep:
            self._images[name] = image
        return image

    def has(self, key: Region) -> bool:
        return all(_name(*own) in self._images for own in self.sectors(key))

    def sector_reader(
        self, index: Shape, box: Region, *, keep: bool = False
    ) -> Callable[[Region], Array]:
        """What gives the result in any part of a sector."""
        image, series = self.sector_image(index, box, keep=keep), self.recording.series

        def read(key: Region) -> Array:
            inner = within(key, self.key_of(index, box))
            return np.moveaxis(
                image[inner[series], *inner[:series], *inner[series + 1 :]], 0, series
            )

        return read

    def image(self, key: Region) -> Array:
        """The result in a part of the window. The sectors that it touches are kept."""
        out = np.empty([span.stop - span.start for span in key], self.recording.dtype)
        self._followed()
        with portion(0.85, "Denoising"):
            for index, box in steps(self.sectors(key)):
                part = overlap(self.key_of(index, box), key)
                out[within(part, key)] = self.sector_reader(index, box, keep=True)(part)
        return out

    def atoms_at(self, point: Region) -> Array:
        """The unit traces that were learned around a point, over the window's own frames."""
        ((index, box),) = self.sectors(point)
        if (name := _name(index, box)) not in self._traces:
            self.sector_image(index, box)
        frame, *pixel = (point[axis].start for axis in self.recording.stack.axes.spanned)
        scenes, frame = self._traces[name], frame - self.frames.start
        nearest = min(scenes, key=lambda scene: np.abs(scene.frames - frame).min())
        return nearest.around(tuple(pixel), self.own)


def _name(index: Shape, box: Region) -> Shape:
    return (*index, *(end for span in box for end in (span.start, span.stop)))


def _cut(image: Source, frames: slice, series: int) -> Array:
    return np.moveaxis(np.array(image[frames]), 0, series)


class _Task:
    """Not a dataclass: dask would look inside one, find the source and compute all of it.

    One runs at a time and uses all the threads, so that memory does not grow with their number.
    """

    def __init__(
        self, recording: Recording, work: Callable[[Recording, Region], Any], key: Region
    ) -> None:
        self.recording, self.work, self.key = recording, work, key

    def __call__(self) -> Any:
        return run_alone(self._in_turn, self.key, self.recording.planner, local_threads())

    def _in_turn(self, key: Region) -> Any:
        with self.recording.lock:
            return self.work(self.recording, key)
