"""The worker processes of this machine: starting them, handing them work, and ending them.

This process is one of the workers, so no work waits for a process to start. loky starts the others
afresh and does not import the user's script, which therefore needs no main guard on any system.
Functions, arguments and results travel in temporary files, and only their names in pipes.
"""

from __future__ import annotations

import contextvars
import importlib
import logging
import multiprocessing
import os
import signal
import threading
import warnings
from collections.abc import Callable
from concurrent.futures import BrokenExecutor, Future, wait
from contextlib import suppress
from multiprocessing.connection import Connection
from multiprocessing.util import Finalize, is_exiting
from pathlib import Path
from typing import Any

import psutil
from loky import ProcessPoolExecutor, cpu_count

from .errors import WorkerError
from .memory import available_memory
from .runtime import POLL_SECONDS, checkpoint, running_apart, setting, with_workers
from .scratch import TemporaryFile
from .transfer import dump, load

# The memory that a worker process takes before it has any work.
PROCESS_BYTES = 1.5e8
# A worker ends after so long without work.
_IDLE_SECONDS = 60
# How long a worker that is told to stop has for tidying its files.
_GRACE_SECONDS = 2
_ENVIRONMENT = {
    # Libraries would otherwise start a thread for every core, in every process.
    **{f"{library}_NUM_THREADS": "1" for library in ("OMP", "OPENBLAS", "MKL")},
    # loky would take the freed memory that the allocator keeps for a leak, and restart the worker.
    "LOKY_MAX_MEMORY_LEAK_SIZE": "2e9",
}

_log = logging.getLogger("napari_sparsify")
_is_worker = contextvars.ContextVar[bool]("is_worker", default=False)


class Job:
    """A function that is sent to other processes once, however often they call it."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function, self._lock = function, threading.Lock()
        self._sent: Any = None

    def sent(self, send: Callable[[], Any]) -> Any:
        """Call `send` the first time only, and return what it gave: a handle on the sent copy."""
        with self._lock:
            if self._sent is None:
                self._sent = send()
            return self._sent


class _Process:
    """One worker process. It ends when we close the pipe `lifeline`, so it cannot outlive us."""

    def __init__(self) -> None:
        workers_end, self.lifeline = multiprocessing.Pipe(duplex=False)
        self.pid = 0
        self.executor = ProcessPoolExecutor(
            1,
            timeout=_IDLE_SECONDS,
            initializer=_initialise_worker,
            initargs=(workers_end,),
            env=_ENVIRONMENT,
        )
        # A child of `multiprocessing` would otherwise wait at its end until the worker times out.
        Finalize(self, self.executor.shutdown, exitpriority=100)

    def end(self) -> None:
        """Tell the worker to end, without waiting for it."""
        self.lifeline.close()
        self.executor.shutdown(wait=False)

    def call(self, job: Job, arguments: tuple[Any, ...], threads: int) -> Any:
        """Run a job in this worker with so many `threads`, and return its value.

        Its warnings are repeated here. If the call is cancelled or interrupted, the worker is
        ended.
        """
        function = job.sent(lambda: _in_file(job.function))
        given = _in_file(arguments)
        returned = TemporaryFile()
        future = self.executor.submit(_work, function.path, given.path, returned.path, threads)
        try:
            while not wait([future], POLL_SECONDS).done:
                checkpoint()
        except BaseException:
            self.lifeline.close()
            wait([future])
            self.end()
            raise
        future.result()
        value, warned = load(returned.path, mapped=False)
        for text, category in warned:
            warnings.warn(text, category, stacklevel=2)
        return value


class _Pool:
    """The workers that all calls share, so that together they run no more processes than cores."""

    def __init__(self) -> None:
        self.changed = threading.Condition()
        self.idle: list[_Process] = []
        # How many processes there are, how many of those are still starting, and how many threads
        # are waiting for one.
        self.count = self.starting = self.waiting = 0
        # Whether this process is computing a piece itself.
        self.busy_here = False

    def take(self, module: str) -> _Process | None:
        """Wait for a free worker and return it. None stands for this process.

        This process is chosen first, if it is not computing a piece already. Workers that are
        started meanwhile import `module`. Pass the result to `give_back` afterwards.
        """
        with self.changed:
            self.waiting += 1
            try:
                while self.busy_here:
                    self.forget_ended()
                    if self.idle:
                        return self.idle.pop()
                    self.start(self.waiting - self.starting, module)
                    self.changed.wait(POLL_SECONDS)
                    checkpoint()
                self.busy_here = True
                return None
            finally:
                self.waiting -= 1

    def give_back(self, process: _Process | None) -> None:
        """Free a worker, or this process for None. A worker that has ended is dropped."""
        with self.changed:
            if process is None:
                self.busy_here = False
            elif process.lifeline.closed:
                self.count -= 1
            else:
                self.idle.append(process)
            self.changed.notify_all()

    def forget_ended(self) -> None:
        """Drop the idle workers that have timed out or were killed. The caller holds `changed`."""
        for process in [process for process in self.idle if not psutil.pid_exists(process.pid)]:
            self.idle.remove(process)
            process.end()
            self.count -= 1

    def start(self, more: int, module: str) -> None:
        """Start up to `more` workers, as far as cores and memory allow.

        They join `idle` once they have imported `module`. The caller holds `changed`.
        """
        if (more := min(more, cpu_count() - 1 - self.count)) <= 0:
            return
        for _ in range(min(more, int(available_memory() / 2 // PROCESS_BYTES) - self.starting)):
            self.count += 1
            self.starting += 1
            # Starting one takes milliseconds, for which no other work should be held up.
            threading.Thread(target=self._start_one, args=(module,), daemon=True).start()

    def _start_one(self, module: str) -> None:
        """Start a worker that is counted already, and free it once it has imported `module`."""
        try:
            process = _Process()
            future: Future[int] = process.executor.submit(_import, module)
            process.pid = future.result()
            self.give_back(process)
        except (OSError, RuntimeError) as error:
            # It stays counted, and so is not tried again. The other workers do its share.
            if threading.main_thread().is_alive() and not is_exiting():
                _log.warning("A worker process could not start: %s", error)
        finally:
            with self.changed:
                self.starting -= 1


_pool = _Pool()


def _forget_all() -> None:
    """Give a forked child an empty pool: it must not use its parent's workers or keep them up."""
    global _pool
    for process in _pool.idle:
        process.lifeline.close()
    _pool = _Pool()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_all)


def is_worker() -> bool:
    """True inside a piece of work that `run` handed out, which must not hand work on in turn."""
    return _is_worker.get()


def can_start() -> bool:
    """True if this code may start processes.

    Our workers may not, and nor may a daemon, such as a worker of `multiprocessing.Pool`.
    """
    return not (is_worker() or multiprocessing.current_process().daemon)


def start(count: int, module: str) -> None:
    """Start workers in the background until there are `count`. New ones import `module`."""
    with _pool.changed:
        _pool.forget_ended()
        _pool.start(count - _pool.count, module)


def run(job: Job, arguments: tuple[Any, ...], threads: int = 1) -> Any:
    """Return ``job.function(*arguments)``, computed by the first free worker with `threads`.

    That worker may be this process. A `WorkerError` is raised if its process dies.
    """
    pool = _pool
    process = pool.take(getattr(job.function, "func", job.function).__module__)
    try:
        if process is None:
            with setting(_is_worker, True), with_workers(threads):
                return job.function(*arguments)
        return process.call(job, arguments, threads)
    except BrokenExecutor as error:
        if process is None:
            raise
        process.end()
        checkpoint()  # a signal that cancels us may have reached the worker first
        raise WorkerError(
            "A worker process died. The system may have ended it for lack of memory: close other "
            "programs, or pass a lower workers=."
        ) from error
    finally:
        pool.give_back(process)


def _in_file(value: Any) -> TemporaryFile:
    """Pickle a value into a temporary file, which lasts as long as the returned object."""
    dump(value, (file := TemporaryFile()).path, share_scratch=True)
    return file


# The rest runs in a worker process.
_stop = threading.Event()
_working = threading.Lock()


def _initialise_worker(lifeline: Connection) -> None:
    # Ctrl-C reaches every process of a terminal or a kernel. Only the parent decides what it means.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=_exit_when_closed, args=(lifeline,), daemon=True).start()


def _exit_when_closed(lifeline: Connection) -> None:
    """Wait until the parent closes the pipe or dies, then cancel the work and end this process."""
    try:
        lifeline.recv_bytes()
    except (EOFError, OSError):
        _stop.set()
        _working.acquire(timeout=_GRACE_SECONDS)
        os._exit(0)


def _import(module: str) -> int:
    """Import `module` in this worker, and return the worker's process id."""
    with suppress(ImportError):  # it only saves time later
        importlib.import_module(module)
    return os.getpid()


def _work(function: Path, arguments: Path, returned: Path, threads: int) -> None:
    """Load a function and its arguments from files, and dump its value and warnings to a third."""
    with _working, setting(_is_worker, True), warnings.catch_warnings(record=True) as warned:
        warnings.simplefilter("default")
        with running_apart(_stop, threads):
            value = load(function, mapped=True)(*load(arguments, mapped=True))
        messages = [(str(warning.message), warning.category) for warning in warned]
        dump((value, messages), returned, share_scratch=False)
