"""Working arrays of any size: in memory while they are small, and else in a temporary file."""

from __future__ import annotations

import math
import os
import shutil
import tempfile
import threading
import weakref
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np
from loky.backend import resource_tracker
from numpy.typing import DTypeLike

from .errors import DISK_FULL, InputError
from .memory import format_bytes
from .raw_file import RawFile
from .types import Array, Region, Shape

# In bytes. A larger `Scratch` is kept in a file.
MOST_IN_MEMORY = 2**27
_BYTES_AT_ONCE = 2**25
_CURE = "Set the TMPDIR environment variable to a larger disk."


def free_temporary_space() -> int:
    """Return how many bytes are free in the folder for temporary files."""
    return shutil.disk_usage(tempfile.gettempdir()).free


def require_temporary_space(size: float) -> None:
    """Refuse work that needs more bytes of temporary files than there is room for."""
    if size > (free := free_temporary_space()):
        raise InputError(
            f"This needs another {format_bytes(size)} of temporary files, and "
            f"{tempfile.gettempdir()} has {format_bytes(free)} free. {_CURE}"
        )


@contextmanager
def blaming_temporary_folder() -> Iterator[None]:
    """Report a full disk inside as the temporary folder's, since it may not be the output's."""
    try:
        yield
    except OSError as error:
        if error.errno not in DISK_FULL:
            raise
        raise InputError(
            f"{tempfile.gettempdir()} has no room for working files. {_CURE}"
        ) from error


class TemporaryFile:
    """A file of `size` zero bytes at `path`, which is deleted along with this object.

    If the process is killed, loky's resource tracker deletes it.
    """

    def __init__(self, size: int = 0) -> None:
        require_temporary_space(size)
        with blaming_temporary_folder():
            descriptor, name = tempfile.mkstemp(prefix="sparsify-")
            os.close(descriptor)
            weakref.finalize(self, _remove, name, os.getpid())
            if name.isascii():  # the tracker takes no other names
                resource_tracker.register(name, "file")
            os.truncate(name, size)
        self.path = Path(name)


def _remove(name: str, owner_pid: int) -> None:
    """Delete a temporary file, but only in the process that made it."""
    # A forked child has the object too. Windows refuses while a worker still maps the file, which
    # is then left to the tracker.
    if os.getpid() == owner_pid:
        with suppress(PermissionError):
            Path(name).unlink(missing_ok=True)
            if name.isascii():
                resource_tracker.unregister(name, "file")


class Scratch:
    """A working array that starts as zeros. Its keys are slices with no step.

    It is kept in a temporary file if it is larger than `MOST_IN_MEMORY`. It also moves to one when
    it is sent to a worker process, so that both processes see the same values.
    """

    def __init__(self, shape: Shape, dtype: DTypeLike) -> None:
        self.shape, self.dtype = tuple(shape), np.dtype(dtype)
        self.nbytes = math.prod(shape) * self.dtype.itemsize
        self._values: Array | RawFile = np.zeros(
            shape if self.nbytes <= MOST_IN_MEMORY else 0, dtype
        )
        self._is_empty = True
        self._lock = threading.Lock()
        if self.nbytes > MOST_IN_MEMORY:
            self.to_disk()

    @classmethod
    def of(cls, values: Array | RawFile) -> Scratch:
        """Wrap an existing array or `RawFile`, without copying it."""
        scratch = cls((0,), values.dtype)
        scratch.shape, scratch.nbytes = values.shape, values.nbytes
        scratch._values, scratch._is_empty = values, False
        return scratch

    def to_disk(self) -> RawFile:
        """Move the values to a temporary file, unless they are in a file, and return that file."""
        with self._lock:
            if not isinstance(values := self._values, RawFile):
                self._file = TemporaryFile(self.nbytes)
                stored = RawFile(self._file.path, self.shape, self.dtype)
                with blaming_temporary_folder():
                    for span in () if self._is_empty else self.spans():
                        stored[span] = values[span]
                self._values = values = stored
        return values

    def spans(self) -> list[slice]:
        """Return slices that cover the first axis, in pieces that are small enough to copy."""
        count = max(len(self) * _BYTES_AT_ONCE // max(self.nbytes, 1), 1)
        return [slice(at, at + count) for at in range(0, len(self), count)]

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, key: slice | Region) -> Array:
        """Return the values at `key`. Treat them as read-only, since they may be a view."""
        return self._values[key]

    def __setitem__(self, key: slice | Region, values: Array) -> None:
        with self._lock:
            if not isinstance(self._values, RawFile):
                self._values[key], self._is_empty = values, False
                return
        with blaming_temporary_folder():
            self._values[key] = values

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle a copy, as for another machine. It is read-only, since writes would be lost."""
        return _read_only, (self[:],)

    def shared(self) -> tuple[Any, ...]:
        """Return what `__reduce__` would, but with a reference to the file in place of a copy.

        This is for a process that sees our files and ends before we do.
        """
        return Scratch.of, (self.to_disk(),)


def _read_only(values: Array) -> Scratch:
    """Unpickle a copy of a `Scratch`. The broadcast only makes its values read-only."""
    return Scratch.of(np.broadcast_to(values, values.shape))
