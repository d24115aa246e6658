"""Running a command: its bar, its lines of output, its status, and the files that it may write."""

import os
import signal
import sys
import threading
import warnings
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tqdm import tqdm

from ..core.errors import InputError, in_plain_words
from ..core.executor import abandon
from ..core.guard import guarding, require_not_input
from ..core.runtime import cancellable, running, steps
from ..io.cfl import as_pair, pair_of
from ..io.formats import NUMBERED, ending_of, format_of
from .options import as_options, doubts_about, path_of

_INTERRUPTED = 130
_BART = (".cfl", ".hdr")
_SIGNALS = ("SIGINT", "SIGTERM", "SIGHUP")


@dataclass(frozen=True)
class Line:
    """What became of one input."""

    source: Path
    text: str
    failed: bool = False
    # It is then printed even with --quiet.
    warns: bool = False


# Takes the input, the output, whether to overwrite, and the other options that were given.
Work = Callable[[Path, Path, bool, dict[str, Any]], Iterator[Line]]


def run(work: Work, given: dict[str, Any], keywords: set[str]) -> int:
    into_folder = given["output"].endswith(("/", os.sep))
    source, output = (path_of(given.pop(name)) for name in ("source", "output"))
    overwrite, quiet = given.pop("overwrite"), given.pop("quiet")
    said: list[Line] = []

    def say(line: Line) -> None:
        said.append(line)
        text = as_options(" ".join(line.text.split()), keywords)
        with suppress(OSError):  # a terminal that was closed
            if line.failed:
                tqdm.write(f"sparsify: {line.source}: {text}", sys.stderr)
            elif line.warns or not quiet:
                tqdm.write(f"{line.source}: {text}", sys.stdout)
                sys.stdout.flush()

    with warnings.catch_warnings(record=True) as warned, _interruptible() as interrupted:
        warnings.simplefilter("always", UserWarning)
        try:
            if not (as_pair(source).exists() or format_of(source) is NUMBERED):
                raise InputError("There is no such file or folder.")
            if into_folder and not ending_of(output):
                output.mkdir(parents=True, exist_ok=True)
            for doubt in doubts_about(given):
                say(Line(source, doubt, warns=True))
            workers, inputs = given.pop("workers", None), _named_inputs(source, given)
            with running(sys.stderr.isatty() and not quiet, workers), guarding(inputs):
                for line in work(source, output, overwrite, given):
                    say(line)
        except (CancelledError, KeyboardInterrupt):
            say(Line(source, "interrupted", failed=True))
        except Exception as error:
            say(Line(source, in_plain_words(error), failed=True))
    for text in (str(own.message) for own in warned if own.category is UserWarning):
        if not any(text in line.text for line in said):
            say(Line(source, text))
    failed = any(line.failed for line in said)
    return _INTERRUPTED if failed and interrupted.is_set() else int(failed)


def _named_inputs(source: Path, given: dict[str, Any]) -> list[Path]:
    """Known before they are read. Readers add the other files that belong to them."""
    named = [own for name, own in given.items() if name != "save_motion"]
    paths = [as_pair(Path(own)) for own in (source, *named) if isinstance(own, str | Path)]
    pairs = [file for path in paths if path.suffix.lower() in _BART for file in pair_of(path)]
    return [*paths, *pairs]


@contextmanager
def _interruptible() -> Iterator[threading.Event]:
    """Ctrl-C, a closed terminal or a scheduler cancels the work. A second Ctrl-C is abrupt."""
    interrupted = threading.Event()

    def stop(number: int, _: object) -> None:
        if interrupted.is_set() and number == signal.SIGINT:
            raise KeyboardInterrupt
        interrupted.set()
        abandon()

    with ExitStack() as undo, cancellable(interrupted):
        for number in (own for own in signal.Signals if own.name in _SIGNALS):
            if number.name == "SIGHUP" and signal.getsignal(number) is signal.SIG_IGN:  # nohup
                continue
            undo.callback(signal.signal, number, signal.signal(number, stop))
        yield interrupted


def each(sources: Sequence[Path], work: Callable[[Path], str]) -> Iterator[Line]:
    """One file's failure does not stop the others."""
    for source in steps(sources):
        try:
            yield Line(source, work(source))
        except CancelledError:
            raise
        except Exception as error:
            yield Line(source, in_plain_words(error), failed=True)


def require_free(*outputs: Path, overwrite: bool) -> None:
    """Refuse outputs that could not be written. Call it after reading, and before the work."""
    places = [os.path.normcase(output.resolve()) for output in outputs]
    for output, place in zip(outputs, places, strict=True):
        if not output.parent.is_dir():
            raise InputError(f"Cannot write {output}: {output.parent} is not a folder.")
        if not os.access(output.parent, os.W_OK):
            raise InputError(f"Cannot write {output}: {output.parent} is read-only.")
        if places.count(place) > 1:
            raise InputError(f"{output} is named for two outputs. Give each a name of its own.")
        require_not_input(output)
        if (output.exists() or output.is_symlink()) and not overwrite:
            raise InputError(f"{output} exists. Pass --overwrite to replace it.")
