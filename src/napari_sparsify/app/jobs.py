"""A call that runs in the background, and a line of tasks that take turns."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from ..core.arrays import is_lazy
from ..core.image import Image
from ..core.runtime import Progress, portion, running
from .calls import Call
from .outcomes import Outcome
from .registry import operation_of, review
from .runs import Run
from .tasks import Loop, Task


class Job(Task):
    """A task that runs a `Call` and scores its result.

    If the scoring or a view's `prepare` fails, the result is kept and `trouble` has the error.
    """

    def __init__(self, call: Call, loop: Loop | None = None) -> None:
        self.call = call
        self.outcome: Outcome | None = None
        self.run: Run | None = None
        self.trouble: Exception | None = None
        listener = call.kwargs.get("progress")
        options = {name: value for name, value in call.kwargs.items() if name != "progress"}
        resolved = replace(call, kwargs=options).resolved()

        def work(report: Callable[[Progress], None]) -> Any:
            def relay(progress: Progress) -> None:
                report(progress)
                if callable(listener):
                    listener(progress)

            with running(relay, options.get("workers")):
                ready = resolved.computed()
                extra = {"progress": relay} if "progress" in ready.parameters else {}
                lazy = isinstance(ready.first, Image) and is_lazy(ready.first.data)
                share = operation_of(ready.function).review_shares[lazy]
                with portion(1 - share):
                    result = ready.function(*ready.args, **ready.kwargs, **extra)
                self.outcome = Outcome(result)
                try:
                    first = None if "signals" in ready.parameters else ready.first
                    with portion(share):
                        self.outcome = review(result, first, ready.kwargs)
                    self.prepare(self.outcome)
                except Exception as error:
                    self.trouble = error
            return result

        super().__init__(work, loop)

    def prepare(self, outcome: Outcome) -> None:
        """What a view needs to do with the result while still on the job's thread."""


class Queue:
    """Starts each task when the one before it is over, whether or not that has failed."""

    def __init__(
        self,
        looked: Callable[[Task], None],
        failed: Callable[[BaseException, Any], None],
        changed: Callable[[], None],
    ) -> None:
        """`looked` follows a task up to its success, and `changed` hears of a start or an end.

        `failed` gets the error, and the tag with which the task was added.
        """
        self.task: Task | None = None
        self.tag: Any = None
        self._waiting: list[tuple[Callable[[], Task], object]] = []
        self._looked, self._failed, self._changed = looked, failed, changed

    def add(self, start: Callable[[], Task], tag: object = None) -> None:
        self._waiting.append((start, tag))
        if self.task is None:
            self._start_next()

    def cancel(self) -> None:
        self._waiting.clear()
        if self.task is not None:
            self.task.cancel()

    def _start_next(self) -> None:
        while self._waiting and self.task is None:
            start, self.tag = self._waiting.pop(0)
            try:
                self.task = start().watch(self._look)
            except Exception as error:
                self._failed(error, self.tag)
        self._changed()

    def _look(self, task: Task) -> None:
        if not task.done():
            return self._looked(task)
        self.task = None
        try:
            if (error := task.exception()) is None:
                self._looked(task)
            else:
                self._failed(error, self.tag)
        finally:
            self._start_next()


def describe_progress(task: Task) -> str:
    fraction = task.progress.fraction
    if task.seconds <= 2 or fraction <= 0.03:
        return f"{task.progress.stage}…"
    left = task.seconds * (1 / fraction - 1)
    duration = f"{left:.0f} s" if left < 90 else f"{left / 60:.0f} min"
    return f"{task.progress.stage}, about {duration} left"
