"""Running a command: its progress bar, its output, its exit status, and checks of its paths."""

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
from ..io.cfl import pair_of, with_cfl_ending
from ..io.formats import NUMBERED, ending_of, format_of
from .options import as_options, doubts_about, path_of

_INTERRUPTED_STATUS = 130
_BART_ENDINGS = (".cfl", ".hdr")
_SIGNALS = ("SIGINT", "SIGTERM", "SIGHUP")


@dataclass(frozen=True)
class Line:
    """A line of output, which says what became of one input.

    Attributes
    ----------
    source
        The input's path, which is printed first.
    text
        What happened. Keywords in it, such as "axes=", are printed as options.
    failed
        Whether it is an error. It then goes to stderr, and the exit status is not 0.
    warns
        Whether it is printed even with --quiet.
    """

    source: Path
    text: str
    failed: bool = False
    warns: bool = False


# A command's `work` takes the input, the output, whether to overwrite, and the other options.
Work = Callable[[Path, Path, bool, dict[str, Any]], Iterator[Line]]


def run(work: Work, given: dict[str, Any], keywords: set[str]) -> int:
    """Run a command's `work`, print its lines, errors and warnings, and return the exit status.

    `given` has the parsed arguments by name, and is changed. `keywords` are the names of the
    command's options, which messages then spell as flags. The status is 130 after an interruption,
    1 after any other failure, and otherwise 0. An output that ends in a slash is created as a
    folder, unless it has an image's ending.
    """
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
            if not (with_cfl_ending(source).exists() or format_of(source) is NUMBERED):
                raise InputError("There is no such file or folder.")
            if into_folder and not ending_of(output):
                output.mkdir(parents=True, exist_ok=True)
            for doubt in doubts_about(given):
                say(Line(source, doubt, warns=True))
            workers = given.pop("workers", None)
            inputs = _named_inputs(source, given)
            with running(sys.stderr.isatty() and not quiet, workers), guarding(inputs):
                for line in work(source, output, overwrite, given):
                    say(line)
        except (CancelledError, KeyboardInterrupt):
            say(Line(source, "interrupted", failed=True))
        except Exception as error:
            say(Line(source, in_plain_words(error), failed=True))
    for text in (str(warning.message) for warning in warned if warning.category is UserWarning):
        if not any(text in line.text for line in said):
            say(Line(source, text))
    failed = any(line.failed for line in said)
    return _INTERRUPTED_STATUS if failed and interrupted.is_set() else int(failed)


def _named_inputs(source: Path, given: dict[str, Any]) -> list[Path]:
    """Return the paths that the arguments may name as inputs, to protect before they are read.

    Readers later add the other files that belong to them.
    """
    named = [value for name, value in given.items() if name != "save_motion"]
    paths = [
        with_cfl_ending(Path(value)) for value in (source, *named) if isinstance(value, str | Path)
    ]
    pairs = [
        file for path in paths if path.suffix.lower() in _BART_ENDINGS for file in pair_of(path)
    ]
    return [*paths, *pairs]


@contextmanager
def _interruptible() -> Iterator[threading.Event]:
    """Cancel the work inside on Ctrl-C, a closed terminal or a scheduler's SIGTERM.

    It yields the event that is then set. A second Ctrl-C raises `KeyboardInterrupt` at once.
    """
    interrupted = threading.Event()

    def stop(number: int, _: object) -> None:
        if interrupted.is_set() and number == signal.SIGINT:
            raise KeyboardInterrupt
        interrupted.set()
        abandon()

    with ExitStack() as undo, cancellable(interrupted):
        for number in (member for member in signal.Signals if member.name in _SIGNALS):
            if number.name == "SIGHUP" and signal.getsignal(number) is signal.SIG_IGN:  # nohup
                continue
            undo.callback(signal.signal, number, signal.signal(number, stop))
        yield interrupted


def each(sources: Sequence[Path], work: Callable[[Path], str]) -> Iterator[Line]:
    """Yield a line with the text of ``work(source)`` for each source, or with its error.

    One file's failure does not stop the others, but cancelling does.
    """
    for source in steps(sources):
        try:
            yield Line(source, work(source))
        except CancelledError:
            raise
        except Exception as error:
            yield Line(source, in_plain_words(error), failed=True)


def require_free(*outputs: Path, overwrite: bool) -> None:
    """Refuse outputs that cannot be written, repeat, are inputs, or exist without `overwrite`.

    Call it after reading, so that all inputs are known, and before the long work.
    """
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
