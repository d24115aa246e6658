"""Locking, writing, resuming and cleaning up an output, in the same way for every format.

Work goes to ``<name>.partial``, which is renamed only when it is complete. A hidden log beside it
says which job that work belongs to, and which pieces are done. A *run* is one attempt at a job, in
any process, and a *piece* is a part of the output that its writer can skip when it resumes.
"""

from __future__ import annotations

import errno
import hashlib
import json
import os
import shutil
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

from filelock import BaseFileLock, FileLock, SoftFileLock, Timeout

from .errors import DISK_FULL, InputError
from .guard import require_not_input
from .runtime import checkpoint
from .types import PathLike

# The names of an output's lock, log and other hidden files start with this.
HIDDEN_PREFIX = ".sparsify-"
# The name of an unfinished output ends in this.
PARTIAL = ".partial"
# In seconds. An interrupted run that had worked for longer keeps its pieces for the next one.
_WORTH_KEEPING = 60
_POLL_SECONDS = 0.1
_SOFT_LOCK_WAIT_SECONDS = 20
# The errors with which NFS with no lock manager, SMB and Lustre refuse a lock.
_LOCKS_UNSUPPORTED = (errno.ENOLCK, errno.ENOTSUP, errno.EOPNOTSUPP, errno.ENOSYS)
# In bytes. File systems allow 255, so the partial file of a longer name gets a hashed name.
_LONGEST_NAME = 240


class Output(os.PathLike[str]):
    """An output that `claimed` has locked. Call `begin`, write to `partial`, and call `finish`.

    Attributes
    ----------
    path
        The output's path as it was asked for.
    target
        That path with links resolved, which is what gets replaced.
    partial
        The file or folder that is written in its place until it is complete.
    spare
        A path for a second working file, such as a compressed copy of `partial`.
    lock
        The lock file.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self.target = target = path.resolve()
        name = os.fsencode(target.name)
        hidden = f"{HIDDEN_PREFIX}{hashlib.sha256(name.lower()).hexdigest()[:12]}"
        self.partial = target.with_name(
            (target.name if len(name) < _LONGEST_NAME else hidden) + PARTIAL
        )
        self.spare, self.lock, self._log, self._replaced = (
            target.with_name(f"{hidden}.{ending}")
            for ending in ("spare", "lock", "log", "replaced")
        )
        self._begun_at: float | None = None
        self._job = ""
        self._keep_partial = False

    def __fspath__(self) -> str:
        return str(self.path)

    def begin(self, job: str = "", *, keep_partial: bool = False) -> dict[str, Any]:
        """Start writing, and return the pieces that an earlier run of the same `job` finished.

        `job` is one line that identifies the data and settings, or empty for work that cannot be
        resumed. The result maps each piece to the facts that `record` was given. If it is empty,
        any old `partial` has been removed. With `keep_partial`, even a short run is kept when it is
        interrupted, and another job's work causes an error and is not thrown away.
        """
        lines = self._log.read_text().split("\n") if self._log.exists() else []
        if self.partial.exists() and not lines:
            raise InputError(f"{self.partial} is in the way. Delete it, or choose a new name.")
        # A kill may have cut the last line short.
        done = dict(map(json.loads, lines[1:-1])) if self.partial.exists() else {}
        if done and lines[0] != job and keep_partial:
            raise InputError(
                f"{self.partial} holds a run with other data or settings. Repeat that call to "
                "resume it, or choose a new name."
            )
        if not (job and done and lines[0] == job):
            done = {}
            _remove(self.partial)
        self._begun_at, self._job = time.monotonic(), job
        self._keep_partial = keep_partial or bool(done)
        self._log.write_text("\n".join([job, *map(json.dumps, done.items()), ""]))
        return done

    def record(self, piece: str, facts: Any) -> None:
        """Log that the `piece` of this name is written, with `facts` that JSON can hold."""
        with self._log.open("a") as log:
            log.write(json.dumps([piece, facts]) + "\n")

    def finish(self, ready: Path | None = None) -> None:
        """Replace the target with `partial`, or with a file that was made `ready` from it."""
        ready = ready or self.partial
        if ready.is_file():
            with ready.open("rb+") as written:
                os.fsync(written.fileno())
        checkpoint()
        if self.target.is_file():
            with suppress(OSError):  # a Windows share has no modes to set
                shutil.copymode(self.target, ready)
        elif self.target.is_dir() and ready.is_dir():  # a rename does not replace a folder
            self.target.rename(self._replaced)
        ready.replace(self.target)
        self._job = ""

    def tidy(self) -> None:
        """Remove all working files, except for interrupted work that is worth resuming.

        A folder that `finish` had moved aside is put back if nothing took its place.

        Work is worth resuming if it has a `job`, and it ran for over `_WORTH_KEEPING` seconds, was
        itself resumed, or was begun with `keep_partial`.
        """
        if self._replaced.exists() and not self.target.exists():
            self._replaced.rename(self.target)
        if self._begun_at is not None:
            ran_long = time.monotonic() - self._begun_at > _WORTH_KEEPING
            if not (self._job and (ran_long or self._keep_partial)):
                _remove(self.partial)
        _remove(self.spare)
        _remove(self._replaced)
        if not self.partial.exists():
            _remove(self._log)


def _remove(path: Path) -> None:
    """Delete a file, or a folder with all that is in it. A missing path is no error."""
    shutil.rmtree(path) if path.is_dir() else path.unlink(missing_ok=True)


@contextmanager
def claimed(path: PathLike, *, wait: bool = False) -> Iterator[Output]:
    """Lock a path against other runs, yield its `Output`, and tidy up afterwards.

    Every write passes through here, and one that would replace an input of the run is refused.
    Links are followed. A path that another run holds is an error, unless `wait` is set. An `Output`
    is locked already, and is yielded as it is.
    """
    require_not_input(Path(path).expanduser())
    if isinstance(path, Output):
        yield path
        return
    output = Output(Path(path).expanduser().absolute())
    target = output.target
    if not target.parent.is_dir():
        raise FileNotFoundError(f"Cannot write {target.name}: {target.parent} is not a folder.")
    try:
        with _locked(output, wait):
            output.tidy()
            try:
                yield output
            finally:
                output.tidy()
    except OSError as error:
        if error.errno not in DISK_FULL and error.filename != str(output.lock):
            raise
        raise type(error)(error.errno, f"Cannot write {target}: {error.strerror}") from error


@contextmanager
def _locked(output: Output, wait: bool) -> Iterator[None]:
    """Hold the output's lock, or a soft lock where the file system has no locks.

    The lock of a killed process is freed by the system, or by the next run on the same machine.

    If another run holds it, this waits or raises an `InputError`, as `wait` says. The wait for a
    soft lock is limited to `_SOFT_LOCK_WAIT_SECONDS`.
    """
    lock: BaseFileLock = FileLock(output.lock, timeout=0)
    started = time.monotonic()
    while not lock.is_locked:
        try:
            lock.acquire()
        except Timeout:
            # Nothing frees the soft lock of a run that was killed on another machine.
            is_soft = isinstance(lock, SoftFileLock)
            if not wait or (is_soft and time.monotonic() - started > _SOFT_LOCK_WAIT_SECONDS):
                cure = f" If no run is, delete {lock.lock_file}." if is_soft else ""
                raise InputError(
                    f"Another run is writing {output.target}. Wait for it, or choose a new name."
                    + cure
                ) from None
            checkpoint()
            time.sleep(_POLL_SECONDS)
        except OSError as error:
            if error.errno not in _LOCKS_UNSUPPORTED or isinstance(lock, SoftFileLock):
                raise
            # The attempt has left the file that it could not lock. A soft lock is a file itself.
            output.lock.unlink(missing_ok=True)
            lock = SoftFileLock(output.lock.with_suffix(".held"), timeout=0)
    with ExitStack() as undo:
        undo.callback(lock.release)
        try:
            yield
        finally:
            # While it is held, so that no other run locks a file that is about to go. Windows
            # refuses that, and there filelock removes the file itself.
            with suppress(PermissionError):
                output.lock.unlink(missing_ok=True)


@contextmanager
def replacing(path: PathLike) -> Iterator[Path]:
    """Yield a scratch path that takes the place of `path` only once it is written in full."""
    with claimed(path) as output:
        output.begin()
        yield output.partial
        output.finish()
