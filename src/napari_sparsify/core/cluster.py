"""Running independent pieces on the active dask.distributed client, or else on our threads."""

import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import Any, TypeVar

from .libraries import dask
from .runtime import checkpoint, parallel_map, run_alone, steps

Item = TypeVar("Item")
Value = TypeVar("Value")

_POLL_SECONDS = 0.05


def _on_worker() -> bool:
    if "distributed" in sys.modules:
        from distributed import get_worker

        with suppress(ValueError):
            return get_worker() is not None
    return False


def local_threads() -> int | None:
    """`workers` for a long task of dask's: one on a cluster, and all on this machine."""
    return 1 if _on_worker() else None


def active_client() -> Any:
    """The client that dask would compute with, if there is one.

    Inside a cluster's task there is none: waiting there for other tasks can take every thread.
    """
    return None if _on_worker() else getattr(dask.base.get_scheduler(), "__self__", None)


def spread(
    function: Callable[[Item], Value], items: Sequence[Item], *, at_once: int | None = None
) -> Iterator[Value]:
    """Yield ``function(item)`` in order. `at_once` bounds the local threads only."""
    client = active_client()
    if client is None or len(items) < 2:
        return parallel_map(function, items, at_once=at_once)
    return _on_cluster(client, function, items)


def _on_cluster(
    client: Any, function: Callable[[Item], Value], items: Sequence[Item]
) -> Iterator[Value]:
    from distributed import wait

    # Sent as a task, not scattered, so that the scheduler can remake it if its worker dies.
    shared = client.submit(_Box(function).open, pure=False)
    ahead = 4 * max(sum(client.nthreads().values()), 1)
    pending: list[Any] = []
    try:
        for position in steps(range(len(items))):
            for item in items[position + len(pending) : position + ahead]:
                pending.append(client.submit(_Box(item).run, shared, pure=False))
            while not pending[0].done():
                checkpoint()
                try:
                    wait(pending[:1], timeout=_POLL_SECONDS)
                except TimeoutError:
                    continue
            yield pending.pop(0).result()
    finally:
        client.cancel([shared, *pending])


class _Box:
    """Hides a value from dask, which would otherwise search it for tasks and collections."""

    def __init__(self, value: Any) -> None:
        self.value = value

    def open(self) -> Any:
        return self.value

    def run(self, function: Callable[[Any], Value]) -> Value:
        return run_alone(function, self.value)
