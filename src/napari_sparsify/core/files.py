"""Reading files with errors that name them, and our own small formats."""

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
# How the names begin of what a desktop leaves in any folder that it shows.
DESKTOP_LITTER = (".DS_Store", "._", "Thumbs.db", "desktop.ini")


@contextmanager
def reading(path: Path, what: str) -> Iterator[None]:
    """Around every reading of a file: it must exist, it is guarded, and errors name it."""
    if not path.exists():
        raise FileNotFoundError(f"There is no file {path}.")
    note_input(path)
    with parsing(path, what):
        yield


@contextmanager
def parsing(path: Path, what: str) -> Iterator[None]:
    """Turn whatever a parser raises on a bad file into a `FileError`."""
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
    """Of a text file: UTF-16 if an editor has saved it so, and else UTF-8."""
    with path.open("rb") as file:
        return "utf-16" if file.read(2) in (codecs.BOM_LE, codecs.BOM_BE) else "utf-8-sig"


def read_json(path: Path) -> dict[str, Any]:
    """The fields of a JSON file in UTF-8 or UTF-16, with or without a byte order mark."""
    with reading(path, "JSON"):
        # Scanners put tabs and other control characters into their texts.
        if not isinstance(fields := json.loads(path.read_bytes(), strict=False), dict):
            raise InputError("it holds no fields in braces.")
        return fields


def npy_header(stream: IO[bytes], stored_bytes: int) -> tuple[Shape, np.dtype[Any]]:
    """The shape and type that a .npy stream declares, if it is long enough to hold them."""
    formats = np.lib.format
    first = formats.read_magic(stream) == (1, 0)
    read = formats.read_array_header_1_0 if first else formats.read_array_header_2_0
    shape, _, dtype = read(stream)
    if not dtype.hasobject and math.prod(shape) * dtype.itemsize > stored_bytes - stream.tell():
        raise InputError(f"it is truncated: the header declares {shape} of {dtype}.")
    return shape, dtype


def npz_headers(path: Path) -> dict[str, tuple[Shape, np.dtype[Any]]]:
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
    """One .npz with a JSON header that names its kind and the version of its format."""
    if Path(path).suffix.lower() != ".npz":
        raise InputError(f"A {kind} is saved as .npz, and {Path(path).name} does not end so.")
    header = {"format": f"napari-sparsify {kind}", "version": file_version, "written_by": VERSION}
    members: dict[str, Any] = {"header": json.dumps({**header, **fields}), **arrays}
    with replacing(path) as scratch, scratch.open("wb") as file:
        np.savez(file, allow_pickle=False, **members)


def archive_header(path: Path) -> dict[str, Any]:
    """The header of one of our archives; empty for any other .npz."""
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
    """Text that a spreadsheet would run is quoted."""
    runs = isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@"))
    return f"'{value}" if runs else value


def append_csv(path: Path, rows: Sequence[Mapping[str, Any]]) -> None:
    """Add rows, and a header to a new file."""
    with path.open("ab+") as stored:
        stored.seek(max(stored.seek(0, io.SEEK_END) - 2, 0))
        # An editor may have left no last newline.
        is_open = stored.read().rstrip(b"\0")[-1:] not in b"\r\n"
    with path.open("a", newline="", encoding=encoding_of(path), errors="backslashreplace") as file:
        writer = csv.writer(file)
        if file.tell() == 0:
            writer.writerow(rows[0])
        elif is_open:
            writer.writerow([])
        writer.writerows(map(as_cell, row.values()) for row in rows)
