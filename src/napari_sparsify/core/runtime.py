"""Threads, progress and cancelling for one call.

A public function opens `running`. The code below it calls `parallel_map`, `steps` and
`checkpoint`, which find the call through context variables, so numerics take no such arguments.
Work that is too large for threads goes through `executor.spread`.
"""

from __future__ import annotations

import contextvars
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor, wait
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass, field
from typing import Any, TypeAlias, TypeVar

from loky import cpu_count

from .checks import whole_number
from .errors import InputTypeError
from .process_tuning import (
    keep_freed_memory,
    limit_this_thread,
    short_buffers,
    single_threaded_blas,
)
from .types import Array

Item = TypeVar("Item")
Value = TypeVar("Value")

# How often a waiting thread checks for a cancel, and the least time between reports of progress.
POLL_SECONDS = 0.05
# More threads than this wait for the interpreter's lock longer than they work.
MOST_THREADS = 4
# This many queued items keep a thread busy, while few finished values wait in memory.
_QUEUED_PER_THREAD = 3


@dataclass(frozen=True)
class Snapshot:
    """The current state of an iterative method, for a listener that shows it working.

    Attributes
    ----------
    model
        The model that has been learned so far, or None.
    image
        The current estimate of the image or series, or None.
    history
        The values so far of each quantity that the method tracks, by name.
    """

    model: Any = None
    image: Array | None = None
    history: Mapping[str, Sequence[float]] = field(default_factory=dict)


@dataclass(frozen=True)
class Progress:
    """What a ``progress=`` callable receives. Raising from that callable stops the call.

    Attributes
    ----------
    fraction
        How much of the call is done, from 0 to 1. ``float(progress)`` gives it too.
    stage
        The name of the current stage, for display. It is "Done" in the last report.
    snapshot
        The latest `model`, `image` and `history` of an iterative method, or None.
    """

    fraction: float
    stage: str
    snapshot: Snapshot | None = None

    def __float__(self) -> float:
        return self.fraction


ProgressOption: TypeAlias = bool | Callable[[Progress], object] | None


class _Call:
    """The state of one outermost `running`: its listener, its threads and its progress."""

    def __init__(self, listener: Callable[[Progress], object] | None, workers: int) -> None:
        self.listener = listener
        self.pool = thread_pool(min(workers, MOST_THREADS))
        self.owner = threading.get_ident()
        self.lock = threading.Lock()
        self.whole = _Portion(1.0, None)
        self.stage = "Working"
        self.snapshot: Snapshot | None = None
        self.reported_at = 0.0

    def report(self) -> None:
        """Tell the listener, but only on the thread that made the call, and not too often."""
        if self.listener is None or threading.get_ident() != self.owner:
            return
        if time.monotonic() - self.reported_at >= POLL_SECONDS:
            self.reported_at = time.monotonic()
            self.listener(Progress(min(self.whole.done, 1.0), self.stage, self.snapshot))


@dataclass
class _Portion:
    """A part of a call's work. Its `size` and what is `done` are fractions of the whole call."""

    size: float
    parent: _Portion | None
    done: float = 0.0

    def finish(self) -> None:
        """Count this portion as done, in itself and in all that enclose it.

        No portion counts for more than its size, however much work is done inside it.
        """
        gained = self.size
        node: _Portion | None = self
        while node is not None:
            gained = max(min(gained, node.size - node.done), 0.0)
            node.done += gained
            node = node.parent


_call = contextvars.ContextVar[_Call | None]("call", default=None)
_portion = contextvars.ContextVar[_Portion | None]("portion", default=None)
_workers = contextvars.ContextVar[int]("workers", default=1)
_stops = contextvars.ContextVar[tuple[threading.Event, ...]]("stops", default=())


@contextmanager
def setting(variable: contextvars.ContextVar[Value], value: Value) -> Iterator[None]:
    """Give a context variable a value for the code inside."""
    token = variable.set(value)
    try:
        yield
    finally:
        variable.reset(token)


@contextmanager
def cancellable(event: threading.Event) -> Iterator[None]:
    """Make the calls inside raise `CancelledError` soon after `event` is set."""
    with setting(_stops, (*_stops.get(), event)):
        yield


@contextmanager
def running(progress: ProgressOption = None, workers: int | None = None) -> Iterator[None]:
    """Give the code inside its workers, its progress reports and cancelling.

    `progress` is a callable that takes a `Progress`, or True for a bar. `workers` is limited to the
    number of cores, which is also its default. A nested call joins the outer one, and its arguments
    are ignored.
    """
    if _call.get() is not None:
        yield
        return
    # Workers beyond the cores would only take memory and turns from the others.
    cores = cpu_count()
    workers = cores if workers is None else min(whole_number("workers", workers, 1, 1024), cores)
    if not (progress is None or isinstance(progress, bool) or callable(progress)):
        raise InputTypeError("progress must be a callable, or True for a progress bar.")
    with ExitStack() as stack:
        listener = progress if callable(progress) else _progress_bar(stack) if progress else None
        call = _Call(listener, workers)
        keep_freed_memory()
        stack.enter_context(single_threaded_blas())
        stack.enter_context(short_buffers())
        stack.enter_context(call.pool)
        stack.enter_context(cancellable(ended := threading.Event()))
        stack.callback(ended.set)
        stack.enter_context(setting(_call, call))
        stack.enter_context(with_workers(workers))
        stack.enter_context(setting(_portion, call.whole))
        checkpoint()
        yield
        if listener is not None:
            listener(Progress(1.0, "Done", call.snapshot))


@contextmanager
def running_apart(stop: threading.Event, workers: int | None) -> Iterator[None]:
    """Start a separate `running` that only `stop` cancels, whatever call the thread inherited.

    It reports no progress, and has `workers` of its own.
    """
    with setting(_call, None), setting(_stops, (stop,)), running(workers=workers):
        yield


def _progress_bar(stack: ExitStack) -> Callable[[Progress], None]:
    """Show a tqdm bar until `stack` is closed, and return the listener that moves it."""
    from tqdm import tqdm  # slow to import

    bar = stack.enter_context(tqdm(total=100, bar_format="{l_bar}{bar}| {elapsed}<{remaining}"))

    def update(progress: Progress) -> None:
        bar.set_description(progress.stage, refresh=False)
        bar.update(int(100 * progress.fraction) - bar.n)

    return update


def checkpoint() -> None:
    """Report progress, and raise `CancelledError` if the call has been stopped.

    Outside `running`, this does nothing.
    """
    if (call := _call.get()) is not None:
        if any(stop.is_set() for stop in _stops.get()):
            raise CancelledError
        call.report()


def worker_count() -> int:
    """Return how many workers this code may use: 1 in work that runs side by side already."""
    return _workers.get()


def with_workers(count: int) -> AbstractContextManager[None]:
    """Return a context in which `worker_count` is `count`."""
    return setting(_workers, count)


def publish(snapshot: Snapshot) -> None:
    """Let the listener see an iterative method's state with the next report."""
    if (call := _call.get()) is not None:
        call.snapshot = snapshot


@contextmanager
def portion(share: float, stage: str | None = None) -> Iterator[None]:
    """Count the code inside as the fraction `share` of the enclosing portion's progress.

    `stage` is the name that is reported from here on. Outside `running`, this does nothing.
    """
    call, parent = _call.get(), _portion.get()
    if call is None or parent is None:
        yield
        return
    call.stage = stage or call.stage
    part = _Portion(parent.size * share, parent)
    checkpoint()
    with setting(_portion, part):
        yield
    with call.lock:
        part.finish()


def steps(items: Sequence[Item]) -> Iterator[Item]:
    """Iterate, with a checkpoint and an equal share of the progress for each item."""
    call, parent = _call.get(), _portion.get()
    if call is None or parent is None:
        yield from items
        return
    for item in items:
        part = _Portion(parent.size / len(items), parent)
        # A loop that is left early keeps its last portion until the enclosing one ends.
        _portion.set(part)
        checkpoint()
        yield item
        with call.lock:
            part.finish()
    _portion.set(parent)


def thread_pool(threads: int) -> ThreadPoolExecutor:
    """Return a pool whose threads each limit BLAS to one thread, and start when first needed."""
    return ThreadPoolExecutor(threads, "sparsify", limit_this_thread)


def in_order(
    function: Callable[[Item], Value],
    items: Sequence[Item],
    pool: ThreadPoolExecutor | None = None,
    threads: int = 1,
) -> Iterator[Value]:
    """Yield ``function(item)`` in order: from the `threads` of a `pool`, or else from this one.

    Each item gets an equal share of the progress. A loop that is left early, as by an error,
    stops the items that are under way and waits for them.
    """

    def run(item: Item) -> Value:
        with portion(1 / len(items)):
            return function(item)

    if pool is None:
        yield from map(run, items)
        return
    with cancellable(left_early := threading.Event()), with_workers(1):
        context = contextvars.copy_context()
    pending: deque[Future[Value]] = deque()
    try:
        for position in range(len(items)):
            for item in items[position + len(pending) : position + _QUEUED_PER_THREAD * threads]:
                pending.append(pool.submit(context.copy().run, run, item))
            while not wait([pending[0]], POLL_SECONDS).done:
                checkpoint()
            checkpoint()
            yield pending.popleft().result()
    finally:
        left_early.set()
        wait([future for future in pending if not future.cancel()])


def parallel_map(function: Callable[[Item], Value], items: Iterable[Item]) -> Iterator[Value]:
    """Yield ``function(item)`` in order, computed on up to `MOST_THREADS` of the call's threads.

    Only the outermost map has them: one inside it runs on its caller's thread. Each item gets an
    equal share of the progress.
    """
    queue, call = list(items), _call.get()
    threads = min(worker_count(), MOST_THREADS, len(queue))
    return in_order(function, queue, call.pool if call and threads > 1 else None, threads)


def concurrently(*functions: Callable[[], Any]) -> list[Any]:
    """Call the functions on the call's threads and list their values. No progress is counted."""
    with portion(0):
        return list(parallel_map(lambda function: function(), functions))


def map_rows(function: Callable[[slice], Value], count: int, rows: int = 2048) -> Iterator[Value]:
    """Yield ``function(span)`` in order, for slices of `rows` rows that cover `count` rows.

    They run as in `parallel_map`. The default size suits the CPU's cache, and the last slice's stop
    may exceed `count`.
    """
    return parallel_map(function, [slice(at, at + rows) for at in range(0, count, rows)])


def paired_rows(count: int, most: int) -> int:
    """Return a span length, at most `most`, that cuts `count` rows into an even number of spans.

    It is meant as the `rows` of `map_rows`. The spans are nearly equal, so that two threads share
    even a short step evenly. Rounding up can make their number odd where they are very short.
    """
    return -(-count // (2 * -(-count // (2 * max(most, 1)))))
