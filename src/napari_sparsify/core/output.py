"""An output's one lock, and the one way in which it is written, resumed and cleaned up.

Work goes to ``<name>.partial``, which takes the name only when it is complete. A hidden log beside
it says whose work that is, and which pieces are done.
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

HIDDEN_PREFIX, PARTIAL = ".sparsify-", ".partial"
# In seconds. An interrupted run that had worked for longer keeps its pieces for the next one.
_WORTH_KEEPING = 60
_POLL_SECONDS = 0.1
_SOFT_PATIENCE = 20  # seconds
# How NFS with no lock manager, SMB and Lustre refuse a lock.
_NO_LOCKS = (errno.ENOLCK, errno.ENOTSUP, errno.EOPNOTSUPP, errno.ENOSYS)
# In bytes. File systems allow 255.
_LONGEST_NAME = 240


class Output(os.PathLike[str]):
    """A `path` whose lock is held, and the `target` that it leads to.

    `spare` is a place for a second file on the way there.
    """

    def __init__(self, path: Path) -> None:
        self.path, target = path, path.resolve()
        name = os.fsencode(target.name)
        hidden = f"{HIDDEN_PREFIX}{hashlib.sha256(name.lower()).hexdigest()[:12]}"
        self.target = target
        self.partial = target.with_name(
            (target.name if len(name) < _LONGEST_NAME else hidden) + PARTIAL
        )
        self.spare, self.lock, self._log, self._replaced = (
            target.with_name(f"{hidden}.{ending}")
            for ending in ("spare", "lock", "log", "replaced")
        )
        self._begun_at: float | None = None
        self._job, self._keep_partial = "", False

    def __fspath__(self) -> str:
        return str(self.path)

    def begin(self, job: str = "", *, keep_partial: bool = False) -> dict[str, Any]:
        """Returns the pieces that an earlier run of this `job` finished; with none, a clean start.

        With `keep_partial`, even short work is kept, and another job's is not thrown away.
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
        with self._log.open("a") as log:
            log.write(json.dumps([piece, facts]) + "\n")

    def finish(self, ready: Path | None = None) -> None:
        """Give the name to `partial`, or to what was made `ready` from it."""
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
        """Leave nothing but the result, or work that is worth resuming."""
        if self._replaced.exists() and not self.target.exists():
            self._replaced.rename(self.target)
        if self._begun_at is not None:
            long = time.monotonic() - self._begun_at > _WORTH_KEEPING
            if not (self._job and (long or self._keep_partial)):
                _remove(self.partial)
        for path in (self.spare, self._replaced, *[self._log] * (not self.partial.exists())):
            _remove(path)


def _remove(path: Path) -> None:
    shutil.rmtree(path) if path.is_dir() else path.unlink(missing_ok=True)


@contextmanager
def claimed(path: PathLike, *, wait: bool = False) -> Iterator[Output]:
    """Hold a path against other runs, and tidy up after. A link is followed.

    Every write passes here, and one that would replace an input of the run is refused.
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
    """The lock of a process that was killed is freed: by the system, or by the next run there."""
    lock: BaseFileLock = FileLock(output.lock, timeout=0)
    started = time.monotonic()
    while not lock.is_locked:
        try:
            lock.acquire()
        except Timeout:
            # Nothing frees the soft lock of a run that was killed on another machine.
            is_soft = isinstance(lock, SoftFileLock)
            if not wait or (is_soft and time.monotonic() - started > _SOFT_PATIENCE):
                cure = f" If no run is, delete {lock.lock_file}." if is_soft else ""
                raise InputError(
                    f"Another run is writing {output.target}. Wait for it, or choose a new name."
                    + cure
                ) from None
            checkpoint()
            time.sleep(_POLL_SECONDS)
        except OSError as error:
            if error.errno not in _NO_LOCKS or isinstance(lock, SoftFileLock):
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
