"""Denoising just the part of an image that is on screen."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from ..core.arrays import contains, load, within
from ..core.errors import in_plain_words
from ..core.runtime import ProgressOption, running
from ..core.types import Array, Region
from ..denoising.api import denoise
from ..denoising.methods import DENOISERS
from ..denoising.options import Options
from ..denoising.planner import Planner
from ..denoising.stack import Stack
from ..denoising.survey import Survey, survey
from ..denoising.tiles import Tiles
from .tasks import Loop, Task

# Up to this many pixels, the exact preview comes soon enough without a rough one first.
_QUICK_PIXELS = 320**2
_LARGEST_SIDE = 1024
_ROUGH_PIXELS = 2**20
_LEAST_ROUGH_FRAMES = 5


def previewed_part(visible: Region, plane: Sequence[int]) -> Region:
    """What is in view, cut to its centre if it is very large."""
    key = list(visible)
    for axis in plane:
        excess = max(key[axis].stop - key[axis].start - _LARGEST_SIDE, 0) // 2
        key[axis] = slice(key[axis].start + excess, key[axis].stop - excess)
    return tuple(key)


@dataclass
class Previewer:
    """Gives what the full run would give in a region, fitting again only when settings change."""

    image: Any
    _surveys: dict[str, Survey] = field(default_factory=dict)
    _last: tuple[Mapping[str, Any], Tiles] | None = None
    # A series's frames come many at once, so stepping through those costs nothing.
    _held: tuple[Mapping[str, Any], Region, Array] | None = None

    def exact(
        self, key: Region, settings: Mapping[str, Any], progress: ProgressOption = None
    ) -> Array:
        with running(progress):
            if (last := self._last) is None or last[0] != settings:
                left = dict(settings)
                stack = Stack.of(self.image, left)
                options = Options.of(stack, left)
                measuring = repr((stack.settings(), options.choices))
                if options.noise is None and measuring not in self._surveys:
                    self._surveys[measuring] = survey(stack.cached(), options)
                found = self._surveys[measuring] if options.noise is None else None
                planner = Planner(stack, options, found)
                self._last = last = settings, Tiles(stack, planner)
            if (values := self._held_at(key, settings)) is None:
                around = last[1].at_no_cost(key)
                self._held = held = settings, around, last[1].denoise(around)
                values = held[2][within(key, around)]
            return values

    def _held_at(self, key: Region, settings: Mapping[str, Any]) -> Array | None:
        if (held := self._held) is None or held[0] != settings or not contains(held[1], key):
            return None
        return held[2][within(key, held[1])]

    def rough(
        self, key: Region, settings: Mapping[str, Any], progress: ProgressOption = None
    ) -> Array:
        """A quick first look, from the region alone: in its plane, and a few frames of a series."""
        stack = Stack.of(self.image, dict(settings))
        own = {
            name: settings[name]
            for name in ("sigma", "strength", "remove", "keep")
            if name in settings
        }
        own["magnitude"] = stack.magnitude
        around, method = list(key), "dct"
        if (axis := stack.series) is not None:
            size, pixels = stack.axes[axis].size, math.prod(s.stop - s.start for s in key)
            count = min(max(_ROUGH_PIXELS // pixels, _LEAST_ROUGH_FRAMES), size)
            start = min(max(key[axis].start - count // 2, 0), size - count)
            around[axis], method = slice(start, start + count), "orthonormal"
        plane = [
            place for place in stack.frames.axes.plane if key[place].stop - key[place].start > 1
        ]
        result = denoise(
            load(self.image[tuple(around)]),
            method=method,
            axes=plane if len(plane) == 2 else None,
            series_axis=axis,
            rgb=stack.axes.colour,
            progress=progress,
            **own,
        )
        return np.asarray(result)[within(key, tuple(around))]

    def is_quick(self, key: Region, settings: Mapping[str, Any]) -> bool:
        """It reads no pixels, so whatever may be a series counts as slow."""
        if self._held_at(key, settings) is not None:
            return True
        left = {**settings, "series_axis": None}
        stack = Stack.of(self.image, left)
        small = math.prod(span.stop - span.start for span in key) <= _QUICK_PIXELS
        fast = not DENOISERS[Options.of(stack, left).method].published
        others = [stack.axes[place] for place in stack.axes.batch_axes]
        apart = all(axis.role in ("channel", "slices") or axis.size == 1 for axis in others)
        return small and fast and apart and len(stack.axes.spanned) == 2


class Preview:
    """Shows a rough version where the exact one is slow. Work on an older request is dropped."""

    def __init__(
        self,
        show: Callable[[Region, Array], None],
        report: Callable[[str], None],
        loop: Loop | None = None,
    ) -> None:
        self._show, self._report, self._loop = show, report, loop
        self.task: Task | None = None
        self.exact = False

    def drop(self) -> None:
        if self.task is not None:
            self.task.cancel()
        self.task, self.exact = None, False

    def request(self, previewer: Previewer, key: Region, settings: Mapping[str, Any]) -> None:
        self.drop()

        def begin(exact: bool) -> None:
            compute = previewer.exact if exact else previewer.rough
            self.task = Task(partial(compute, key, settings), self._loop)
            self.task.watch(partial(look, exact))

        def look(exact: bool, task: Task) -> None:
            if task is not self.task or not task.done():
                return
            if (error := task.exception()) is None:
                self._show(key, task.result())
                self.exact = exact
                self._report(
                    "Preview of the visible part." if exact else "Rough preview; refining…"
                )
            elif exact:
                self._report(in_plain_words(error))
            if not exact:
                begin(True)

        begin(previewer.is_quick(key, settings))
