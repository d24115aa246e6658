"""BART's pairs of files: complex values in a .cfl, and their dimensions in a .hdr."""

import json
import math
import operator
import os
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from ..core.algebra import looks_like_image
from ..core.axes import Axes, Axis
from ..core.errors import InputError
from ..core.files import encoding_of
from ..core.guard import note_input
from ..core.image import Image
from ..core.output import Output, replacing
from ..core.types import Array, Shape
from .pixels import Pixels
from .record import KEY, Slots
from .scenes import Scene, lazy_array

DTYPE = np.dtype("<c8")
# What BART's dimensions hold, by their numbers. The first three are space.
DIMENSIONS = {3: "coil", 5: "echo", 10: "frame", 11: "cycle", 13: "slice"}
_MOST_DIMENSIONS = 16
_SIZES_HEADING = "# Dimensions"
_RECORD_HEADING = f"# {KEY}"
# BART reads only the start of a header, so there is no room for all of a result's settings.
_RECORDED_SETTINGS = ("job",)


@dataclass(frozen=True)
class BartLayout:
    """How an image is laid out in a .cfl. It is carried as `Axes.provenance`.

    `dimensions` has BART's dimension for each axis, and `lines` are added to the header.
    """

    dimensions: Shape
    lines: tuple[str, ...] = ()


def with_cfl_ending(path: Path) -> Path:
    """Return the .cfl file that a name with no ending stands for, as in BART's commands.

    The path is returned unchanged if it exists, or if there is no such file.
    """
    pair = Path(f"{path}.cfl")
    return pair if pair.exists() and not path.exists() else path


def pair_of(path: Path) -> tuple[Path, Path]:
    """Return the paths of the .hdr and the .cfl, given either one. Endings may be upper case."""

    def with_ending(ending: str) -> Path:
        spellings = [path.with_suffix(ending), path.with_suffix(ending.upper())]
        candidates = [path] if path.suffix.lower() == ending else filter(Path.exists, spellings)
        return next(iter(candidates), spellings[0])

    return with_ending(".hdr"), with_ending(".cfl")


def header_line(path: Path, heading: str) -> str | None:
    """Return the line under `heading` in the header of a pair, or None if it has no such line."""
    header = pair_of(path)[0]
    with header.open(encoding=encoding_of(header), errors="replace") as file:
        lines = [line.strip() for line in file.read(2**16).splitlines() if line.strip()]
    return lines[lines.index(heading) + 1] if heading in lines[:-1] else None


def read_cfl(path: Path) -> Array:
    """Return a read-only memory map of a pair's complex64 values, with BART's 16 dimensions.

    `path` names either file, or has no ending. A missing or mismatched file raises `InputError`.
    """
    header, values = pair_of(
        path if path.suffix.lower() in (".cfl", ".hdr") else Path(f"{path}.cfl")
    )
    if not (header.is_file() and values.is_file()):
        raise InputError(f"both {header.name} and {values.name} are needed, in one folder.")
    note_input(header, values)
    if (line := header_line(header, _SIZES_HEADING)) is None:
        raise InputError(f"{header.name} has no '{_SIZES_HEADING}'.")
    sizes, stored = [int(word) for word in line.split()], values.stat().st_size
    if min(sizes) < 1 or len(sizes) > _MOST_DIMENSIONS or 8 * math.prod(sizes) != stored:
        raise InputError(
            f"{header.name} declares {sizes}, but {values.name} holds "
            f"{stored // 8} values: it is truncated, or they are not a pair."
        )
    shape = (*sizes, *[1] * (_MOST_DIMENSIONS - len(sizes)))
    return np.memmap(values, DTYPE, "r", shape=shape, order="F")


def holds_images(path: Path) -> bool:
    """Return True if the file's middle plane or volume looks like an image, not like k-space."""
    values = read_cfl(path)
    middle = values[:, :, :, *(size // 2 for size in values.shape[3:])]
    return looks_like_image(np.asarray(middle), range(3))


def read(path: Path) -> list[Scene]:
    """Return the file as one scene, in BART's order and without its dimensions of length 1."""
    sizes = read_cfl(path).shape
    places = [place for place, size in enumerate(sizes) if size > 1]
    if len(places) < 2:
        raise InputError(f"it holds {math.prod(sizes)} values in a row, which is no image.")
    space = [place for place in places if place < 3]
    # The last dimension of space is x, as in any image. Coils are read as channels.
    names = dict(zip(space[::-1], "xyz", strict=False)) | DIMENSIONS | {3: "c"}
    items = [Axis.named(names.get(place, ""), sizes[place]) for place in places]
    axes = Axes.of(items, provenance=BartLayout(tuple(places)))
    # The file is in Fortran order, so its first two axes are contiguous.
    unit = (*axes.shape[:2], *[1] * (len(places) - 2))
    opener = partial(_squeezed, path.absolute())
    data = lazy_array([path], opener, operator.getitem, axes.shape, unit, DTYPE)
    record = {"settings": json.loads(header_line(path, _RECORD_HEADING) or "{}")}
    return [Scene(Image(data, axes), (path, pair_of(path)[0]), record=record)]


def _squeezed(path: Path) -> Array:
    """Return the pair's memory map without its dimensions of length 1."""
    return np.squeeze(read_cfl(path))


def _layout_of(axes: Axes) -> BartLayout:
    """Return the layout that the axes carry, or else one with the last axis as BART's first."""
    layout = axes.provenance
    if isinstance(layout, BartLayout) and len(layout.dimensions) == len(axes):
        return layout
    return BartLayout(tuple(reversed(range(len(axes)))))


def check(path: Path, axes: Axes) -> Slots:
    """Return the order in which the axes are stored, or raise `InputError` if they cannot be.

    A .hdr that belongs to another program is never replaced.
    """
    header = pair_of(path)[0]
    if header.exists() and _SIZES_HEADING.encode() not in header.read_bytes()[: 2**16]:
        raise InputError(f"{header.name} is another program's file. Choose another name.")
    if len(axes) > _MOST_DIMENSIONS:
        raise InputError(f"BART holds only {_MOST_DIMENSIONS} axes. Save it in parts.")
    # BART's first dimension changes fastest.
    order = np.argsort(_layout_of(axes).dimensions)[::-1].tolist()
    return Slots(axes, {str(place): place for place in order})


def write(output: Output, image: Image, pixels: Pixels) -> None:
    """Write the pixels to the .cfl `output`, and the .hdr beside it.

    The header has only the `_RECORDED_SETTINGS`, and nothing of the axes' steps or names.
    """
    layout = _layout_of(image.axes)
    sizes = [1] * _MOST_DIMENSIONS
    for place, size in zip(layout.dimensions, image.shape, strict=True):
        sizes[place] = size
    lines = [_SIZES_HEADING, " ".join(map(str, sizes)), *layout.lines]
    if record := {
        name: image.settings[name] for name in _RECORDED_SETTINGS if name in image.settings
    }:
        lines += [_RECORD_HEADING, json.dumps(record)]
    if pixels.begin(output, image):
        output.partial.touch()
        os.truncate(output.partial, math.prod(sizes) * DTYPE.itemsize)
    pixels.fill_raw(output, 0)
    with replacing(pair_of(output.path)[0]) as header:
        header.write_text("\n".join([*lines, ""]), newline="\n")
        output.finish()
