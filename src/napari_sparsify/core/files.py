"""Reading files with errors that name them, and this package's .npz archives and CSV tables."""

import codecs
import csv
import io
import json
import math
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import CancelledError
from contextlib import contextmanager
from importlib.metadata import version
from pathlib import Path
from typing import IO, Any

import numpy as np

from .errors import FileError, InputError, InputTypeError
from .guard import note_input
from .output import replacing
from .types import Array, PathLike, Shape

VERSION = version("napari-sparsify")
MAX_ARCHIVE_BYTES = 2**29
# The prefixes of the files that a file manager leaves in any folder that it shows.
DESKTOP_FILE_PREFIXES = (".DS_Store", "._", "Thumbs.db", "desktop.ini")


@contextmanager
def reading(path: Path, what: str) -> Iterator[None]:
    """Wrap the reading of a file: require that it exists, and note it as an input for `guard`.

    Errors inside become a `FileError` that names the format `what`, as in `parsing`.
    """
    if not path.exists():
        raise FileNotFoundError(f"There is no file {path}.")
    note_input(path)
    with parsing(path, what):
        yield


@contextmanager
def parsing(path: Path, what: str) -> Iterator[None]:
    """Turn whatever a parser raises on a bad file into a `FileError` that names the file.

    `what` is the format, and completes the message "Cannot read <name> as <what>".
    """
    try:
        yield
    except (
        FileError,
        InputTypeError,
        FileNotFoundError,
        ImportError,
        CancelledError,
        MemoryError,
        PermissionError,
    ):
        raise
    except ValueError as error:
        raise FileError(f"Cannot read {path.name} as {what}: {error}") from error
    except Exception as error:
        raise FileError(
            f"Cannot read {path.name} as {what}: it is damaged or holds something else "
            f"({type(error).__name__}: {error})."
        ) from error


def encoding_of(path: Path) -> str:
    """Return a text file's encoding: UTF-16 if it has that byte order mark, and else UTF-8."""
    with path.open("rb") as file:
        return "utf-16" if file.read(2) in (codecs.BOM_LE, codecs.BOM_BE) else "utf-8-sig"


def read_json(path: Path) -> dict[str, Any]:
    """Return the object in a JSON file, in UTF-8 or UTF-16, with or without a byte order mark."""
    with reading(path, "JSON"):
        # Scanners put tabs and other control characters into their texts.
        if not isinstance(fields := json.loads(path.read_bytes(), strict=False), dict):
            raise InputError("it holds no fields in braces.")
        return fields


def npy_header(stream: IO[bytes], stored_bytes: int) -> tuple[Shape, np.dtype[Any]]:
    """Read the shape and type from the header of a .npy stream, and leave it at the first value.

    `stored_bytes` is the stream's whole length. One that is too short for its array is refused.
    """
    formats = np.lib.format
    is_version_1 = formats.read_magic(stream) == (1, 0)
    read = formats.read_array_header_1_0 if is_version_1 else formats.read_array_header_2_0
    shape, _, dtype = read(stream)
    if not dtype.hasobject and math.prod(shape) * dtype.itemsize > stored_bytes - stream.tell():
        raise InputError(f"it is truncated: the header declares {shape} of {dtype}.")
    return shape, dtype


def npz_headers(path: Path) -> dict[str, tuple[Shape, np.dtype[Any]]]:
    """Return the shape and type of each array in a .npz file, by name, without reading values."""
    headers = {}
    with zipfile.ZipFile(path) as archive:
        for member in archive.infolist():
            with archive.open(member) as stream:
                headers[member.filename.removesuffix(".npy")] = npy_header(stream, member.file_size)
    return headers


def write_archive(
    path: PathLike,
    kind: str,
    file_version: int,
    fields: Mapping[str, Any],
    arrays: Mapping[str, Array],
) -> None:
    """Write `arrays` to a .npz file with a JSON header, which `read_archive` reads.

    The header holds the `fields`, the `kind` of content and the version of that kind's format. An
    existing file is replaced only once the new one is complete.
    """
    if Path(path).suffix.lower() != ".npz":
        raise InputError(f"A {kind} is saved as .npz, and {Path(path).name} does not end so.")
    header = {"format": f"napari-sparsify {kind}", "version": file_version, "written_by": VERSION}
    members: dict[str, Any] = {"header": json.dumps({**header, **fields}), **arrays}
    with replacing(path) as scratch, scratch.open("wb") as file:
        np.savez(file, allow_pickle=False, **members)


def archive_header(path: Path) -> dict[str, Any]:
    """Return the JSON header of a file from `write_archive`, or {} for any other .npz file.

    The header has "format", "version", "written_by" and the writer's own fields. An archive whose
    arrays exceed `MAX_ARCHIVE_BYTES` is refused.
    """
    headers = npz_headers(path)
    if "header" not in headers or headers["header"][1].kind != "U":
        return {}
    if sum(math.prod(s) * dtype.itemsize for s, dtype in headers.values()) > MAX_ARCHIVE_BYTES:
        raise InputError(f"it holds more than the limit of {MAX_ARCHIVE_BYTES >> 20} MB.")
    with np.load(path) as archive:
        return dict(json.loads(str(archive["header"])))


def read_archive(
    path: Path, kind: str, file_version: int
) -> tuple[dict[str, Any], dict[str, Array]]:
    """Return the header and the arrays of a file from `write_archive`.

    A file of another `kind`, or of a version above `file_version`, is refused. Call it inside
    `reading`, since its errors' messages do not name the file.
    """
    header = archive_header(path)
    if header.get("format") != f"napari-sparsify {kind}":
        raise InputError(f"it is not a {kind} saved by napari-sparsify.")
    if header["version"] > file_version:
        raise InputError(
            f"a newer napari-sparsify ({header['written_by']}) wrote it. Upgrade to open it."
        )
    with np.load(path) as archive:
        return header, {name: archive[name] for name in archive.files if name != "header"}


def as_cell(value: Any) -> Any:
    """Return a value for a CSV cell. Text that a spreadsheet would run gets a leading quote."""
    is_formula = isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@"))
    return f"'{value}" if is_formula else value


def append_csv(path: Path, rows: Sequence[Mapping[str, Any]]) -> None:
    """Append rows that have the same keys to a CSV file. A new file gets the keys as a header.

    The values are written in each row's own order, and are not matched to an existing header.
    """
    with path.open("ab+") as stored:
        stored.seek(max(stored.seek(0, io.SEEK_END) - 2, 0))
        # An editor may have left no last newline.
        lacks_newline = stored.read().rstrip(b"\0")[-1:] not in b"\r\n"
    with path.open("a", newline="", encoding=encoding_of(path), errors="backslashreplace") as file:
        writer = csv.writer(file)
        if file.tell() == 0:
            writer.writerow(rows[0])
        elif lacks_newline:
            writer.writerow([])
        writer.writerows(map(as_cell, row.values()) for row in rows)
