"""Denoising just the part of an image that is on screen."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache, partial
from typing import Any

from ..core.block_array import BlockArray
from ..core.errors import InputError, in_plain_words
from ..core.executor import only_threads
from ..core.runtime import ProgressOption, running
from ..core.types import Array, Region
from ..denoising.api import denoise
from ..denoising.cutting import schedule_of
from ..denoising.engine import Engine
from ..denoising.filtering import denoise_block
from ..denoising.methods import DENOISERS, method_of
from ..denoising.options import Options
from ..denoising.planner import Planner
from ..denoising.rough import rough
from ..denoising.stack import Stack
from ..denoising.survey import Survey, survey
from .calls import Call
from .tasks import Loop, Task
from .tools.denoise import DENOISE
from .words import for_the_mouse

# Up to this many pixels, the exact preview comes soon enough without a rough one first.
_QUICK_PIXELS = 320**2
_LARGEST_SIDE = 1024
_MOST_REFINED = 2**26


def plain(keywords: Mapping[str, Any]) -> dict[str, Any]:
    """Those of `denoise` that name no layer, result or file."""
    return {
        name: value
        for name, value in keywords.items()
        if value is None or name not in DENOISE.converters or isinstance(value, int | float)
    }


def previewed_part(visible: Region, plane: Sequence[int]) -> Region:
    """What is in view, cut to its centre if it is very large."""
    key = list(visible)
    for axis in plane:
        excess = max(key[axis].stop - key[axis].start - _LARGEST_SIDE, 0) // 2
        key[axis] = slice(key[axis].start + excess, key[axis].stop - excess)
    return tuple(key)


@dataclass
class Previewer:
    """Gives what the full run would give in a region, fitting again only when settings change.

    `given` are the settings that are no plain values, such as a phase or a model.
    """

    image: Any
    given: Callable[[], Mapping[str, Any]] = dict
    _surveys: dict[str, Survey] = field(default_factory=dict)
    _last: tuple[Mapping[str, Any], Engine, BlockArray] | None = None

    @classmethod
    def of(cls, image: Any, keywords: Mapping[str, Any]) -> "Previewer":
        """For those of a call's `keywords` that are not `plain`, as they are now."""
        others = {name: value for name, value in keywords.items() if name not in plain(keywords)}
        others.pop("reference", None)
        call = Call(denoise, (), others).resolved()
        return cls(image, cache(lambda: call.computed().kwargs))

    def exact(
        self, key: Region, settings: Mapping[str, Any], progress: ProgressOption = None
    ) -> Array | None:
        """None for a long series, of which any frame would take as long as the full run."""
        with running(progress):
            if (last := self._last) is None or last[0] != settings:
                stack = Stack.of(self.image, every := {**settings, **self.given()})
                options = Options.of(stack, every)
                measuring = repr((stack.settings(), options.choices))
                if options.noise is None and measuring not in self._surveys:
                    self._surveys[measuring] = survey(stack.cached(), options)
                found = self._surveys[measuring] if options.noise is None else None
                engine = Engine(stack, Planner(stack, options, found), schedule_of(stack))
                self._last = last = settings, engine, engine.denoised()
            _, engine, denoised = last
            if engine.stack.series is None:
                return engine.part(key, lambda block: denoise_block(block)[0])
            is_long = math.prod(engine.schedule.batches.block_shape) > _MOST_REFINED
            return None if is_long else denoised[key]

    def rough(
        self, key: Region, settings: Mapping[str, Any], progress: ProgressOption = None
    ) -> Array:
        with running(progress), only_threads():
            every = {**settings, **self.given()}
            return rough(Stack.of(self.image, every), key, every)

    def is_quick(self, key: Region, settings: Mapping[str, Any]) -> bool:
        """It reads no pixels, so whatever may be a series counts as slow."""
        # A series's frames come many at once, so stepping through those costs nothing.
        if (last := self._last) and last[0] == settings and last[1].stack.series is not None:
            return last[2].has(key)
        left = {**settings, "series_axis": None}
        stack = Stack.of(self.image, left)
        small = math.prod(span.stop - span.start for span in key) <= _QUICK_PIXELS
        fast = not DENOISERS[method_of(left)].published
        others = [stack.axes[place] for place in stack.axes.batch_axes]
        apart = all(axis.role in ("channel", "slices") or axis.size == 1 for axis in others)
        return small and fast and apart and len(stack.axes.spanned) == 2


class Preview:
    """Shows a rough version where the exact one is slow. Work on an older request is dropped.

    `title` says what was last shown: whether it is rough, and whether a better one is coming.
    """

    def __init__(
        self,
        show: Callable[[Region, Array], None],
        report: Callable[[str], None],
        loop: Loop | None = None,
        moved_on: Callable[[], None] = lambda: None,
    ) -> None:
        self._show, self._report, self._loop, self._moved_on = show, report, loop, moved_on
        self.task: Task | None = None
        self.exact, self.title = False, ""

    def drop(self) -> None:
        if self.task is not None:
            self.task.cancel()
        self.task, self.exact = None, False

    def request(self, previewer: Previewer, key: Region, settings: Mapping[str, Any]) -> None:
        self.drop()

        def tell(title: str, text: str) -> None:
            self.title = title
            self._report(text)

        def begin(exact: bool) -> None:
            compute = previewer.exact if exact else previewer.rough
            self.task = Task(partial(compute, key, settings), self._loop)
            self.task.watch(partial(look, exact))

        def look(exact: bool, task: Task) -> None:
            if task is not self.task:
                return
            if not task.done():
                return self._moved_on()
            if (error := task.exception()) is None and task.result() is not None:
                self.exact = exact
                self._show(key, task.result())
            if not exact:
                begin(True)
                tell(self.title if error else "rough preview, refining…", "")
            elif error is not None:
                tell("preview, out of date", for_the_mouse(in_plain_words(error)))
            elif task.result() is None:
                tell(
                    "rough preview",
                    "Rough preview, from a few frames. The full run is much cleaner.",
                )
            else:
                tell("preview", "Preview of the visible part.")

        try:
            begin(previewer.is_quick(key, settings))
        except InputError as error:
            return tell("preview, out of date", for_the_mouse(str(error)))
        tell("preview, out of date", "")
