"""Settings of the process that our threads need to run at full speed."""

import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import cache
from typing import Any

import numpy as np
from threadpoolctl import ThreadpoolController


@cache
def _blas() -> Any:
    """Return threadpoolctl's handle on the BLAS libraries that were loaded at the first call."""
    return ThreadpoolController().select(user_api="blas")


def limit_this_thread() -> Any:
    """Limit BLAS to one thread, and return a context manager whose exit restores the old limit.

    Each thread must call it, since some libraries, such as MKL, keep a limit for each thread.
    """
    return _blas().limit(limits=1)


class _SharedLimit:
    """Holds OpenBLAS's process-wide limit from the first call's start to the last call's end.

    threadpoolctl lets only the thread that set a limit restore it, so one thread is kept for both.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._users = 0

    def __enter__(self) -> None:
        with self._lock:
            if self._users == 0:
                self._keeper = ThreadPoolExecutor(1, "blas-limit")
                self._limit = ExitStack()
                self._keeper.submit(lambda: self._limit.enter_context(limit_this_thread())).result()
            self._users += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._users -= 1
            if self._users == 0:
                with self._keeper:
                    self._keeper.submit(self._limit.close).result()


_shared_limit = _SharedLimit()


@contextmanager
def single_threaded_blas() -> Iterator[None]:
    """Limit BLAS to one thread for the code inside. Calls on several threads may overlap."""
    with _shared_limit, limit_this_thread():
        yield


@contextmanager
def short_buffers() -> Iterator[None]:
    """Shorten NumPy's ufunc buffer for the code inside.

    NumPy copies rows that are shorter than its buffer, which costs more than it saves on our
    arrays. Leaving `errstate` restores the size, and threads inherit it with their context.
    """
    with np.errstate():
        np.setbufsize(1024)
        yield


def keep_freed_memory() -> None:
    """Stop glibc from returning temporary arrays to the system, which doubles run times.

    Freeing one large block raises its dynamic mmap and trim thresholds: see mallopt(3).
    """
    # Only a block of under 32 MiB raises them.
    np.empty(31 << 20, np.uint8)
