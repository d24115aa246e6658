"""Errors that the user can mend, and how they are told apart from bugs in this package."""

import errno
import importlib
import logging
import warnings
from collections.abc import Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import Any

# The values of `errno` for a full disk, an exceeded quota, and a file that is too large.
DISK_FULL = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
_collected = ContextVar[list[str] | None]("collected", default=None)
_log = logging.getLogger("napari_sparsify")


class InputError(ValueError):
    """Bad input. The message names the cause and the cure."""


class InputTypeError(TypeError):
    """Input of the wrong kind. The message names the cause and the cure."""


class FileError(InputError):
    """A file cannot be used. The message holds its name and the cause."""


class WorkerError(OSError):
    """A worker process ended before its work did."""


class NeedsTrajectoryError(InputError):
    """A file holds non-Cartesian k-space samples, but not their trajectory."""


class AmbiguousFileError(FileError):
    """The file can be read in several ways. Pass `keyword` with one of `choices`.

    Attributes
    ----------
    path
        The file.
    question
        A sentence on what the file leaves open.
    keyword
        The name of the reader's keyword that settles it.
    choices
        The values that this keyword can take.
    labels
        A description of each choice, for a person who is asked. It may be empty.
    """

    def __init__(
        self,
        path: Path,
        question: str,
        keyword: str,
        choices: Sequence[Any],
        labels: Sequence[str] = (),
    ) -> None:
        self.path, self.question, self.keyword = path, question, keyword
        self.choices, self.labels = list(choices), list(labels)
        options = [f"{keyword}={option!r}" for option in choices]
        described = [f"{option} ({label})" for option, label in zip(options, labels, strict=False)]
        super().__init__(f"{path.name}: {question} Pass {' or '.join(described or options)}.")

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.path, self.question, self.keyword, self.choices, self.labels)


def warn(text: str, stacklevel: int) -> None:
    """Issue a `UserWarning`, or add `text` to the list of an enclosing `collecting_warnings`.

    `stacklevel` counts from the caller, as in `warnings.warn`.
    """
    if (collected := _collected.get()) is None:
        warnings.warn(text, stacklevel=stacklevel + 1)
    else:
        collected.append(text)


@contextmanager
def collecting_warnings() -> Iterator[list[str]]:
    """Yield a list that collects the texts that this thread passes to `warn`, which are not shown.

    `warnings.catch_warnings` would take the warnings of all threads.
    """
    token = _collected.set(collected := list[str]())
    try:
        yield collected
    finally:
        _collected.reset(token)


def import_optional(module: str, extra: str) -> Any:
    """Import and return `module`. If it is missing, the error names the `extra` that has it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise ImportError(
            f"This needs {module.partition('.')[0]}, from napari-sparsify's {extra!r} extra. "
            f'Install it by itself, or the package with that extra: pip install ".[{extra}]"'
        ) from error


def in_plain_words(error: BaseException) -> str:
    """Return the message to show a user. An unexpected error is also logged with its traceback."""
    if isinstance(error, CancelledError):
        return "Cancelled."
    if isinstance(error, MemoryError):
        return "There is not enough memory. Crop the image, or close other programs."
    if isinstance(error, InputError | InputTypeError | OSError | ImportError):
        return str(error)
    _log.error("An unexpected error", exc_info=error)
    return (
        f"This failed unexpectedly ({type(error).__name__}: {error}). "
        "The log has the traceback, for a bug report."
    )
