"""The one executor: it runs independent pieces of work on threads, processes or a dask cluster.

`spread` gives each piece to a thread of this process, which may read the user's arrays and write
the results. What that thread calls through `offloaded` is the computing. For large work, that goes
to a worker process, since threads would only wait for the interpreter's lock.
"""

from __future__ import annotations

import contextvars
import math
import sys
import threading
import weakref
from collections.abc import Callable, Generator, Hashable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import partial
from typing import Any, TypeAlias

from . import processes
from .libraries import dask
from .memory import available_memory
from .processes import Job
from .runtime import (
    MOST_THREADS,
    POLL_SECONDS,
    Item,
    Value,
    checkpoint,
    in_order,
    running_apart,
    setting,
    thread_pool,
    worker_count,
)
from .scratch import free_temporary_space

# Work that touches less memory than this in all takes a second or two, which is too short to gain
# from processes.
LARGE_BYTES = 4e8
# A *divisible* piece is one that spreads its own work further. One that takes so many bytes can
# keep all workers busy by itself.
SELF_SUFFICIENT_BYTES = 1e9
# The speed-up of a divisible piece on threads, whatever their number.
_GAIN_FROM_THREADS = 1.6
# On processes, a divisible piece keeps one core busy for each so many bytes.
_BYTES_PER_CORE = 1e8
_MOST_CLUSTER_TASKS = 512
# Processes share their data through temporary files. With less room than this, threads are used.
_LEAST_TEMPORARY_BYTES = 1e9

# A function that calls a job with these arguments elsewhere: in a process, or on a cluster.
Place: TypeAlias = Callable[[Job, tuple[Any, ...]], Any]

# Where this thread's `offloaded` functions run. None means on this thread.
_place = contextvars.ContextVar[Place | None]("place", default=None)
# Whether work may go to worker processes.
_may_start = contextvars.ContextVar[bool]("may_start", default=True)
# The locks of `in_turn`, and the lock that guards their table.
_locks: weakref.WeakValueDictionary[Hashable, threading.Lock] = weakref.WeakValueDictionary()
_table_lock = threading.Lock()
# For each dask task that is running, the event that cancels it and the task's owner.
_under_way: dict[threading.Event, object] = {}


def spread(
    work: Callable[[Item], Value],
    items: Iterable[Item],
    bytes_each: float,
    *,
    divisible: bool = False,
    portable: bool = False,
) -> Generator[Value]:
    """Yield ``work(item)`` in order, with as many side by side as the workers and memory allow.

    An item that runs beside others sees a `worker_count` of 1, so a `spread` inside it runs on its
    own thread. Each item gets an equal share of the progress.

    Parameters
    ----------
    bytes_each
        About how much memory one item takes while it is worked on.
    divisible
        Whether an item can use all the workers by itself. A few such items, or huge ones, take
        turns.
    portable
        Whether what `work` offloads needs none of this machine's temporary files, so that it can
        go to an active dask cluster.
    """
    queue = list(items)
    workers = worker_count()
    threads = min(workers, len(queue))
    place: Place | None = None
    if portable and len(queue) > 1 and _place.get() is None and (client := active_client()):
        # Two tasks for each of the cluster's threads, so that none waits for its next one.
        wanted = min(2 * sum(client.nthreads().values()), _MOST_CLUSTER_TASKS)
        threads = max(min(wanted, _count_in_memory(bytes_each + 1)), 2)
        place = _run_on_cluster
    elif threads > 1:
        if _should_use_processes(bytes_each * len(queue)):
            threads = min(threads, _count_in_memory(bytes_each + processes.PROCESS_BYTES))
            # If there are fewer items than workers, each item gets the spare cores as threads.
            place = partial(processes.run, threads=min(workers // max(threads, 1), MOST_THREADS))
        else:
            threads = min(threads, MOST_THREADS, _count_in_memory(bytes_each + 1))
        if divisible and threads > 1 and _is_faster_in_turn(len(queue), threads, bytes_each):
            threads = 1
    if threads <= 1:
        yield from in_order(work, queue)
        return

    def placed(item: Item) -> Value:
        with setting(_place, place):
            return work(item)

    with thread_pool(threads) as pool:
        yield from in_order(placed, queue, pool, threads)


def _is_faster_in_turn(count: int, side_by_side: int, bytes_each: float) -> bool:
    """True if `count` divisible items finish sooner in turn, each with all the workers.

    The alternative is to run `side_by_side` of them at a time.
    """
    # These are the speed-ups of one item that has all the workers. A process is 90% efficient.
    from_processes = 0.9 * min(worker_count(), bytes_each / _BYTES_PER_CORE)
    gain = from_processes if bytes_each >= LARGE_BYTES else _GAIN_FROM_THREADS
    return bytes_each >= SELF_SUFFICIENT_BYTES or gain > count / math.ceil(count / side_by_side)


def _count_in_memory(bytes_each: float) -> int:
    """Return how many items of this size fit in half of the free memory."""
    return int(available_memory() / 2 // bytes_each)


def _should_use_processes(total_bytes: float) -> bool:
    """True if work that touches `total_bytes` of memory is worth processes, and can have them."""
    may_start = total_bytes >= LARGE_BYTES and _may_start.get() and processes.can_start()
    return may_start and free_temporary_space() > _LEAST_TEMPORARY_BYTES


def only_threads() -> AbstractContextManager[None]:
    """Return a context in which no work is handed to this machine's worker processes."""
    return setting(_may_start, False)


def offloaded(function: Callable[..., Value]) -> Callable[..., Value]:
    """Wrap `function` so that it runs wherever the enclosing `spread` has its workers.

    The wrapper takes positional arguments only. They and `function` must pickle, and what it
    changes is lost unless that is a `Scratch` or a file. It is pickled once for all its calls.
    """
    job = Job(function)

    def call(*arguments: Any) -> Any:
        if (place := _place.get()) is None:
            return function(*arguments)
        with setting(_place, None):
            return place(job, arguments)

    return call


def warm_up(module: str, total_bytes: float) -> None:
    """Start the worker processes ahead of time, if work of `total_bytes` would use them.

    They import the `module` of this name while the caller goes on.
    """
    if worker_count() > 1 and _should_use_processes(total_bytes) and active_client() is None:
        processes.start(worker_count() - 1, module)


@contextmanager
def in_turn(owner: object, name: Hashable) -> Iterator[None]:
    """Let one thread at a time run the code inside, for each `owner` and `name`.

    The other threads wait, and can be cancelled meanwhile.
    """
    with _table_lock:
        lock = _locks.setdefault((id(owner), name), threading.Lock())
    while not lock.acquire(timeout=POLL_SECONDS):
        checkpoint()
    try:
        yield
    finally:
        lock.release()


@contextmanager
def dask_task(
    owner: object, workers: int, total_bytes: float, *, takes_turns: bool = False
) -> Iterator[None]:
    """Run one of dask's tasks as a separate call, which ``abandon(owner)`` can cancel.

    The task has all the `workers` if it is its owner's only running task, or if it `takes_turns`
    with the others. Otherwise dask is running tasks side by side already, so it gets one worker:
    its thread, or a process if the `total_bytes` of the owner's work are enough to gain from one.
    """
    is_alone = takes_turns or all(other is not owner for other in list(_under_way.values()))
    workers = 1 if processes.is_worker() or _on_cluster_worker() else workers
    offloads = workers > 1 and _should_use_processes(total_bytes)
    _under_way[stop := threading.Event()] = owner
    try:
        with (
            running_apart(stop, workers if is_alone else 1),
            setting(_place, processes.run if offloads and not is_alone else None),
        ):
            yield
    finally:
        del _under_way[stop]


def abandon(owner: object = None) -> None:
    """Cancel the running dask tasks of this `owner`, or by default those of all owners."""
    for stop, task_owner in list(_under_way.items()):
        if owner is None or task_owner is owner:
            stop.set()


def active_client() -> Any:
    """Return the dask.distributed client that dask would compute with, or None.

    It is None inside a cluster's task, where waiting for other tasks could take up every thread.
    """
    if "distributed" not in sys.modules or processes.is_worker() or _on_cluster_worker():
        return None
    return getattr(dask.base.get_scheduler(), "__self__", None)


def _on_cluster_worker() -> bool:
    """True if this code runs inside a task of a dask.distributed cluster."""
    if "distributed" in sys.modules:
        from distributed import get_worker

        with suppress(ValueError):
            return get_worker() is not None
    return False


def _run_on_cluster(job: Job, arguments: tuple[Any, ...]) -> Any:
    """Return ``job.function(*arguments)`` from the active cluster. A cancel here stops the wait."""
    from distributed import wait

    client = active_client()
    # Sent as a task, not scattered, so that the scheduler can remake it if its worker dies.
    function = job.sent(lambda: client.submit(_Box(job.function).open, pure=False))
    future = client.submit(_Box(arguments).run, function, pure=False)
    try:
        while not future.done():
            checkpoint()
            with suppress(TimeoutError):
                wait([future], timeout=10 * POLL_SECONDS)
        return future.result()
    finally:
        future.cancel()


class _Box:
    """Hides a value from dask, which would otherwise search it for tasks and collections."""

    def __init__(self, value: Any) -> None:
        self.value = value

    def open(self) -> Any:
        return self.value

    def run(self, function: Callable[..., Value]) -> Value:
        """On a cluster's worker, call `function` with the boxed tuple as its arguments."""
        with dask_task(self, 1, 0):
            return function(*self.value)
