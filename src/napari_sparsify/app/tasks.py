"""Work on a background thread, whose progress and end are handled on the thread that began it."""

from __future__ import annotations

import asyncio
import signal
import threading
import time
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import CancelledError, Future
from contextlib import contextmanager
from typing import Any, Protocol, Self

from ..core.runtime import Progress, cancellable, running

_POLL_SECONDS = 0.03
_WAIT_SECONDS = 0.01


class Loop(Protocol):
    """A toolkit's event loop."""

    def every(self, seconds: float, act: Callable[[], None]) -> Callable[[], None]:
        """Call `act` at this interval, and keep it alive, until the returned function is called."""

    def turn(self) -> None:
        """Handle the events that are waiting."""


class Task:
    """Work that runs on a new thread, from the moment that the task is made.

    The event loop polls the task and calls its listeners, so a view is never touched from another
    thread. With no loop, the task is polled whenever it is asked whether it is `done`. `progress`
    is the work's latest report.
    """

    def __init__(
        self,
        work: Callable[[Callable[[Progress], None]], Any],
        loop: Loop | None = None,
        *,
        undoable: bool = True,
    ) -> None:
        """Start ``work(report)``, where ``report`` is a function that takes each `Progress`.

        Work that is not `undoable`, such as saving, counts as done once it has succeeded, even if
        it was cancelled meanwhile.
        """
        self._undoable = undoable
        self.progress = Progress(0.0, "Working")
        self._future: Future[Any] = Future()
        self._cancelled = threading.Event()
        # While a view holds this, the work waits at its next report and so frees the cores.
        self._pause = threading.Lock()
        self._listeners: list[Callable[[Task], None]] = []
        self._finished = self._polling = False
        self._error: BaseException | None = None
        self._started = time.monotonic()
        self._seconds: float | None = None
        self._owner = threading.get_ident()
        self._loop, self._waiters = loop, 0
        self._stop_polling = loop.every(_POLL_SECONDS, self._poll) if loop else lambda: None
        threading.Thread(target=self._run, args=(work,), name="sparsify-job", daemon=True).start()

    def _run(self, work: Callable[[Callable[[Progress], None]], Any]) -> None:
        """Do the work on the task's own thread, and put its value or error in the future."""

        def report(progress: Progress) -> None:
            with self._pause:
                self.progress = progress

        try:
            with cancellable(self._cancelled):
                value = work(report)
        except BaseException as error:
            self._future.set_exception(error)
        else:
            self._future.set_result(value)
        self._seconds = self.seconds

    def _poll(self) -> None:
        """Advance the task and call its listeners, but only on the thread that made it."""
        if self._finished or self._polling or threading.get_ident() != self._owner:
            return
        self._polling = True
        try:
            try:
                self._finished = self._advance()
            except Exception as error:
                self._error, self._finished = error, True
                self._cancelled.set()
            if self._finished:
                self._stop_polling()
            for listener in self._listeners:
                listener(self)
        finally:
            self._polling = False

    def _advance(self) -> bool:
        """Act on what the thread has done so far, and return whether the task is over.

        An override may return False after the work has ended, to finish over several polls. An
        error that it raises ends the task with that error.
        """
        if not self._future.done():
            return False
        too_late = not self._undoable and self._future.exception() is None
        cancelled = self._cancelled.is_set() and not too_late
        self._error = CancelledError() if cancelled else self._future.exception()
        return True

    def watch(self, listener: Callable[[Task], None]) -> Self:
        """Have `listener` called at each poll, and last when the task is done. Return the task."""
        self._listeners.append(listener)
        return self

    @property
    def is_watched(self) -> bool:
        """Whether anyone listens to the task or waits for it, and so would learn of a failure."""
        return bool(self._listeners or self._waiters)

    @property
    def seconds(self) -> float:
        """The time for which the work has been running, or which it took."""
        return time.monotonic() - self._started if self._seconds is None else self._seconds

    def cancel(self) -> bool:
        """Ask the work to stop, and return False if it is too late for that."""
        if not self._finished:
            self._cancelled.set()
        return not self._finished

    @property
    def has_ended(self) -> bool:
        """Whether the task was over at its last poll. Unlike `done`, this calls no listener."""
        return self._finished

    def cancelled(self) -> bool:
        """Return whether the task is over because it was cancelled."""
        return self.done() and isinstance(self._error, CancelledError)

    def done(self) -> bool:
        """Poll the task, and return whether it has succeeded, failed or been cancelled."""
        self._poll()
        return self._finished

    def exception(self) -> BaseException | None:
        """Return the error with which the task has ended, or None. It does not wait."""
        return self._error

    def result(self, timeout: float | None = None) -> Any:
        """Wait for the task, and return its result or raise its error.

        The window stays responsive meanwhile. Interrupting the wait cancels the task. After
        `timeout` seconds it raises a `TimeoutError`, and the task goes on.
        """
        deadline = time.monotonic() + (float("inf") if timeout is None else timeout)
        with self._interruptible() as interrupted:
            while not self._turn() and not interrupted:
                if time.monotonic() > deadline:
                    raise TimeoutError(f"The job is still running after {timeout} s.")
                time.sleep(_WAIT_SECONDS)
        if self._error is not None:
            raise self._error
        return self._future.result()

    def __await__(self) -> Generator[Any, None, Any]:
        return self._wait().__await__()

    async def _wait(self) -> Any:
        """Wait as `result` does, but let other coroutines run. Cancelling this cancels the task."""
        try:
            with self._interruptible() as interrupted:
                while not self._turn() and not interrupted:
                    await asyncio.sleep(_WAIT_SECONDS)
        except asyncio.CancelledError:
            self.cancel()
            raise
        return self.result()

    def _turn(self) -> bool:
        """Let the loop handle its waiting events, and return whether the task is done."""
        if self._loop is not None and threading.get_ident() == self._owner:
            self._loop.turn()
        return self.done()

    @contextmanager
    def _interruptible(self) -> Iterator[list[int]]:
        """Hold back Ctrl-C until the block ends, and then cancel the task and raise it.

        Raised inside a toolkit's callback, it would be lost or abort the program. The list that is
        yielded stays empty until Ctrl-C is pressed.
        """
        interrupted: list[int] = []
        if threading.current_thread() is not threading.main_thread():
            yield interrupted
            return
        previous = signal.signal(signal.SIGINT, lambda number, _: interrupted.append(number))
        self._waiters += 1
        try:
            yield interrupted
        finally:
            self._waiters -= 1
            signal.signal(signal.SIGINT, previous or signal.default_int_handler)
        if interrupted:
            self.cancel()
            if callable(previous):
                previous(signal.SIGINT, None)
            raise KeyboardInterrupt


class Latest:
    """Runs one request at a time. Of those that come meanwhile, only the last is run next."""

    def __init__(
        self, show: Callable[[Any], None], looked: Callable[[Task], None], loop: Loop | None
    ) -> None:
        """Take the callbacks, which run on the event loop's thread.

        `show` gets each result. `looked` gets the task at each poll, up to and including its end,
        whether or not it succeeds.
        """
        self._show, self._looked, self._loop = show, looked, loop
        self.task: Task | None = None
        self._waiting: Callable[[], Any] | None = None

    def request(self, work: Callable[[], Any]) -> None:
        """Run `work` in the background: now, or next, in place of any request that is waiting."""
        self._waiting = work
        self._start_next()

    def cancel(self) -> None:
        """Cancel the running task, and drop any request that is waiting."""
        self._waiting = None
        if self.task is not None:
            self.task.cancel()

    def _start_next(self) -> None:
        if self.task is None and (work := self._waiting) is not None:

            def reporting(report: Callable[[Progress], None]) -> Any:
                with running(report):
                    return work()

            self._waiting, self.task = None, Task(reporting, self._loop).watch(self._look)

    def _look(self, task: Task) -> None:
        """Follow a poll. When the task has ended, show the result and start the waiting one.

        A result is shown even if a newer request is waiting.
        """
        if task is self.task and task.done():
            self.task = None
            try:
                if task.exception() is None:
                    self._show(task.result())
            finally:
                self._start_next()
        self._looked(task)
