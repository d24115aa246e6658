"""The files that a run reads, which none of its writes may replace.

A *run* is all the code inside one `guarding`. Every reader reports its files with `note_input`, and
every write asks `require_not_input`, through `output.claimed`. Outside a run, nothing is protected.
"""

from __future__ import annotations

import contextvars
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from .errors import InputError
from .runtime import setting

_inputs = contextvars.ContextVar[set[Path] | None]("inputs", default=None)


@contextmanager
def guarding(files: Iterable[Path] = ()) -> Iterator[None]:
    """Protect these files and stores, those of an enclosing run, and all that are read inside."""
    with setting(_inputs, {*guarded(), *map(Path.absolute, files)}):
        yield


def guarded() -> frozenset[Path]:
    """Return the paths that are protected now, so that `guarding` can go on in another process."""
    return frozenset(_inputs.get() or ())


def note_input(*files: Path) -> None:
    """Tell the run, if there is one, that it reads these files or stores."""
    if (inputs := _inputs.get()) is not None:
        inputs.update(map(Path.absolute, files))


def require_not_input(output: Path) -> None:
    """Refuse a path that leads to an input by any name, or to a folder that holds one."""
    if not output.exists():
        return
    folder = output.resolve() if output.is_dir() else None
    for file in filter(Path.exists, sorted(guarded())):
        if output.samefile(file) or (folder and file.resolve().is_relative_to(folder)):
            raise InputError(
                f"Writing {output.name} would replace the input {file}. Choose another name."
            )
