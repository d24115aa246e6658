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
from ..denoising.rough import quick_denoise
from ..denoising.stack import Stack
from ..denoising.survey import Survey, survey
from .calls import Call
from .tasks import Loop, Task
from .tools.denoise import DENOISE
from .words import with_control_names

# Up to this many pixels, the exact preview comes soon enough without a rough one first.
_QUICK_PIXELS = 320**2
# The longest side of a preview, in pixels.
_LARGEST_SIDE = 1024
# A series gets only a rough preview if its windows, the frames that are read and registered
# together, hold more values than this.
_MAX_EXACT_VALUES = 2**26


def plain_keywords(keywords: Mapping[str, Any]) -> dict[str, Any]:
    """Return those `keywords` of `denoise` that need no reading or converting.

    A keyword that can take a layer or a file, such as `sigma` or `motion`, is kept only if its
    value is None or a number.
    """
    return {
        name: value
        for name, value in keywords.items()
        if value is None or name not in DENOISE.converters or isinstance(value, int | float)
    }


def previewed_part(visible: Region, plane: Sequence[int]) -> Region:
    """Return the `visible` region, cut down to its centre along any very long axis of the `plane`.

    `visible` has a slice with a start and a stop for each axis of the image.
    """
    key = list(visible)
    for axis in plane:
        excess = max(key[axis].stop - key[axis].start - _LARGEST_SIDE, 0) // 2
        key[axis] = slice(key[axis].start + excess, key[axis].stop - excess)
    return tuple(key)


@dataclass
class Previewer:
    """Computes what `denoise` would give in one region, and fits again only when settings change.

    `given` returns the keywords that are not plain values, such as a phase or a model. In its
    methods, `key` is the region, with a slice for each axis of the `image`, and `settings` are the
    `plain_keywords`.
    """

    image: Any
    given: Callable[[], Mapping[str, Any]] = dict
    # The noise that was measured, by the settings that it depends on.
    _surveys: dict[str, Survey] = field(default_factory=dict)
    # The latest settings, with their engine and its lazy result.
    _last: tuple[Mapping[str, Any], Engine, BlockArray] | None = None

    @classmethod
    def of(cls, image: Any, keywords: Mapping[str, Any]) -> "Previewer":
        """Return a previewer that takes the arrays and models among `keywords` as they are now.

        Any `reference` is ignored. The plain keywords are not kept: each method takes them.
        """
        others = {
            name: value for name, value in keywords.items() if name not in plain_keywords(keywords)
        }
        others.pop("reference", None)
        call = Call(denoise, (), others).resolved()
        return cls(image, cache(lambda: call.computed().kwargs))

    def exact(
        self, key: Region, settings: Mapping[str, Any], progress: ProgressOption = None
    ) -> Array | None:
        """Return the region exactly as the full run would give it.

        It returns None for a long series, where any one frame would take as long as the full run.

        The values have the shape of `key`. New settings cost a new fit to the whole image, and
        perhaps a new measurement of its noise.
        """
        with running(progress):
            if (last := self._last) is None or last[0] != settings:
                keywords = {**settings, **self.given()}
                stack = Stack.of(self.image, keywords)
                options = Options.of(stack, keywords)
                survey_key = repr((stack.settings(), options.choices))
                if options.noise is None and survey_key not in self._surveys:
                    self._surveys[survey_key] = survey(stack.cached(), options)
                surveyed = self._surveys[survey_key] if options.noise is None else None
                engine = Engine(stack, Planner(stack, options, surveyed), schedule_of(stack))
                self._last = last = settings, engine, engine.denoised()
            _, engine, denoised = last
            if engine.stack.series is None:
                return engine.part(key, lambda block: denoise_block(block)[0])
            is_long = math.prod(engine.schedule.batches.block_shape) > _MAX_EXACT_VALUES
            return None if is_long else denoised[key]

    def rough(
        self, key: Region, settings: Mapping[str, Any], progress: ProgressOption = None
    ) -> Array:
        """Return a quick approximation of the denoised region."""
        with running(progress), only_threads():
            keywords = {**settings, **self.given()}
            return quick_denoise(Stack.of(self.image, keywords), key, keywords)

    def is_quick(self, key: Region, settings: Mapping[str, Any]) -> bool:
        """Return whether `exact` is fast enough to need no `rough` preview before it.

        That is so for a small 2D region, unless the method is one of the papers' slow ones. It
        reads no pixels, so whatever may be a series counts as slow until `exact` has computed that
        region.
        """
        # A series's frames are computed many at once, so stepping through those costs nothing.
        if (last := self._last) and last[0] == settings and last[1].stack.series is not None:
            return last[2].has(key)
        without_series = {**settings, "series_axis": None}
        stack = Stack.of(self.image, without_series)
        is_small = math.prod(span.stop - span.start for span in key) <= _QUICK_PIXELS
        is_fast = not DENOISERS[method_of(without_series)].published
        batch_axes = [stack.axes[place] for place in stack.axes.batch_axes]
        is_no_series = all(
            axis.role in ("channel", "slices") or axis.size == 1 for axis in batch_axes
        )
        return is_small and is_fast and is_no_series and len(stack.axes.spanned) == 2


class Preview:
    """Runs previews in the background, with a rough one first where the exact one is slow.

    `title` says what was last shown: whether it is rough, and whether a better one is coming.
    `exact` is True once the latest request has been shown exactly. `task` is the latest task.
    """

    def __init__(
        self,
        show: Callable[[Region, Array], None],
        report: Callable[[str], None],
        loop: Loop | None = None,
        moved_on: Callable[[], None] = lambda: None,
    ) -> None:
        """Take the callbacks, which run on the event loop's thread.

        `show` gets a region and its denoised values. `report` gets a status text, which may be
        empty, whenever the `title` is set. `moved_on` is called at each poll of a running task.
        """
        self._show, self._report, self._loop, self._moved_on = show, report, loop, moved_on
        self.task: Task | None = None
        self.exact, self.title = False, ""

    def drop(self) -> None:
        """Cancel the preview that is being computed, if there is one."""
        if self.task is not None:
            self.task.cancel()
        self.task, self.exact = None, False

    def request(self, previewer: Previewer, key: Region, settings: Mapping[str, Any]) -> None:
        """Start a preview of the region `key` with these plain `settings`, and drop any other."""
        self.drop()

        def tell(title: str, text: str) -> None:
            self.title = title
            self._report(text)

        def begin(exact: bool, rough_error: BaseException | None = None) -> None:
            """Start the task that computes the exact preview, or else the rough one."""
            compute = previewer.exact if exact else previewer.rough
            self.task = Task(partial(compute, key, settings), self._loop)
            self.task.watch(partial(look, exact, rough_error))

        def look(exact: bool, rough_error: BaseException | None, task: Task) -> None:
            """Follow a poll of a task. When it ends, show its values or report its error.

            The exact preview follows a rough one, even if that has failed. The `rough_error` is
            reported if the series is too long for an exact one.
            """
            if task is not self.task:
                return
            if not task.done():
                return self._moved_on()
            if (error := task.exception()) is None and task.result() is not None:
                self.exact = exact
                self._show(key, task.result())
            if not exact:
                begin(True, error)
                tell(self.title if error else "rough preview, refining…", "")
            elif self.exact:
                tell("preview", "Preview of the visible part.")
            elif error := error or rough_error:
                tell("preview, out of date", with_control_names(in_plain_words(error)))
            else:
                tell(
                    "rough preview",
                    "Rough preview, from a few frames. The full run is much cleaner.",
                )

        try:
            begin(previewer.is_quick(key, settings))
        except InputError as error:
            return tell("preview, out of date", with_control_names(str(error)))
        tell("preview, out of date", "")
