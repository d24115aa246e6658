"""A call that runs in the background, and a queue of tasks that take turns."""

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
    """A task that runs a `Call` and scores its result. It starts as soon as it is made.

    Attributes
    ----------
    outcome
        The result with its scores, once the call has returned.
    run
        The run that the job has added to a workbench, if it is of a subclass that does so.
    trouble
        Any error from scoring the result or preparing it for display. It is kept all the same.
    """

    def __init__(self, call: Call, loop: Loop | None = None) -> None:
        self.call = call
        self.outcome: Outcome | None = None
        self.run: Run | None = None
        self.trouble: Exception | None = None
        # The caller's own `progress` hears every report too, on the job's thread.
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
                is_lazy_input = isinstance(ready.first, Image) and is_lazy(ready.first.data)
                review_share = operation_of(ready.function).review_shares[is_lazy_input]
                with portion(1 - review_share):
                    result = ready.function(*ready.args, **ready.kwargs, **extra)
                self.outcome = Outcome(result)
                try:
                    # `signals` are patches as vectors, and no image to score a model on.
                    first = None if "signals" in ready.parameters else ready.first
                    with portion(review_share):
                        self.outcome = review(result, first, ready.kwargs)
                    self.prepare(self.outcome)
                except Exception as error:
                    self.trouble = error
            return result

        super().__init__(work, loop)

    def prepare(self, outcome: Outcome) -> None:
        """Do what a view needs done with the result, while still on the job's thread.

        It does nothing here. An error that an override raises becomes the job's `trouble`.
        """


class Queue:
    """A queue that starts each task when the one before it is over, even if that has failed.

    `task` is the one that is running, if any, and `tag` is what it was added with.
    """

    def __init__(
        self,
        looked: Callable[[Task], None],
        failed: Callable[[BaseException, Any], None],
        changed: Callable[[], None],
    ) -> None:
        """Take the three callbacks, which run on the event loop's thread.

        `looked` gets the task at each poll while it runs, and once more if it succeeds. `failed`
        gets a task's error and its tag. `changed` is called when a task starts or ends.
        """
        self.task: Task | None = None
        self.tag: Any = None
        self._waiting: list[tuple[Callable[[], Task], object]] = []
        self._looked, self._failed, self._changed = looked, failed, changed

    def add(self, start: Callable[[], Task], tag: object = None) -> None:
        """Queue a function that starts a task. It is called at once if no task is running."""
        self._waiting.append((start, tag))
        if self.task is None:
            self._start_next()

    def cancel(self) -> None:
        """Cancel the running task, and drop those that are waiting."""
        self._waiting.clear()
        if self.task is not None:
            self.task.cancel()

    def _start_next(self) -> None:
        """Start the first waiting task that can be started, and report those that cannot."""
        while self._waiting and self.task is None:
            start, self.tag = self._waiting.pop(0)
            try:
                self.task = start().watch(self._look)
            except Exception as error:
                self._failed(error, self.tag)
        self._changed()

    def _look(self, task: Task) -> None:
        """Pass on one poll of the running task. If it has ended, start the next.

        A cancelled task counts as failed, with a `CancelledError`.
        """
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
    """Return the task's stage, with the time that is left once that can be estimated."""
    fraction = task.progress.fraction
    # The first two seconds, or the first 3% of the work, are too little to extrapolate from.
    if task.seconds <= 2 or fraction <= 0.03:
        return f"{task.progress.stage}…"
    left = task.seconds * (1 / fraction - 1)
    duration = f"{left:.0f} s" if left < 90 else f"{left / 60:.0f} min"
    return f"{task.progress.stage}, about {duration} left"
