"""Reading files whose names differ only in their numbers as one image."""

from __future__ import annotations

import itertools
import math
import os
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from operator import itemgetter
from pathlib import Path

import numpy as np

from ..core.arrays import as_dask, load
from ..core.axes import Axes, Axis
from ..core.errors import FileError, InputError
from ..core.files import reading
from ..core.image import Image
from ..core.libraries import da, tifffile
from ..core.runtime import steps
from ..core.types import Array, Region, Shape
from .scenes import Scene, file_at, flat_index, lazy_array, refused

# The axis for each label that programs write before a number, besides the usual names of axes.
_LABELS = {"w": "c", "chan": "c", "tp": "t", "cycle": "t", "slice": "z", "s": "position"}
_LABELS |= dict.fromkeys(("p", "pos", "xy"), "position")
# The most gaps that a note lists, and the most notes that are kept from joined files.
_MOST_LISTED = 5
# The most axes that the numbers in a name may make.
_MOST_AXES = 4

OpenFile = Callable[[Path], Image]


@dataclass(frozen=True)
class FileSequence:
    """Files whose paths below `folder` differ only in their numbers.

    `texts` are the pieces around the numbers, which all share. `files` maps the numbers in each
    path to the file, in ascending order. A `place` says which of a path's numbers is meant, from 0.
    """

    texts: tuple[str, ...]
    files: dict[Shape, Path]
    folder: Path

    @property
    def varying(self) -> list[int]:
        """The places of the numbers that are not the same in all files."""
        return [n for n in range(len(self.texts) - 1) if len({key[n] for key in self.files}) > 1]

    def values(self, place: int) -> list[int]:
        """Return the distinct numbers at a place, in ascending order."""
        return sorted({key[place] for key in self.files})

    def axis(self, place: int) -> Axis:
        """Return the axis that the numbers at a place make, named by the letters before them."""
        word = re.findall(r"[a-z]*(?=[-_= ]?$)", self.texts[place].lower())[0]
        axis = Axis.named(_LABELS.get(word, word), len(self.values(place)))
        return axis if axis.role in ("series", "z", "channel", "slices") else Axis("", axis.size)

    @property
    def name(self) -> str:
        """The files' path below `folder`, with * for each number that varies, as in "t*.tif"."""
        parts = _split_name(next(iter(self.files.values())), self.folder)
        for place in self.varying:
            parts[2 * place + 1] = "*"
        return "".join(parts)


def _split_name(file: Path, folder: Path) -> list[str]:
    """Split a file's path below `folder` into texts and numbers, which alternate."""
    return re.split(r"(\d+)", file.relative_to(folder).as_posix())


def sequences_in(files: Iterable[Path]) -> list[FileSequence]:
    """Group files into sequences of two or more, each in natural order: 9 comes before 10.

    Files that belong to no sequence are left out. Two files with the same numbers raise
    `InputError`.
    """
    by_texts: dict[tuple[str, ...], dict[Shape, Path]] = defaultdict(dict)
    files = sorted(files)
    folder = Path(os.path.commonpath([file.parent for file in files] or [Path()]))
    for file in files:
        parts = _split_name(file, folder)
        texts, numbers = tuple(parts[::2]), tuple(map(int, parts[1::2]))
        # Names such as 1.tif and 01.tif have the same number.
        if (twin := by_texts[texts].setdefault(numbers, file)) != file:
            raise InputError(f"{twin} and {file} have the same number, so their order is unknown.")
    ordered = [
        FileSequence(texts, dict(sorted(by_numbers.items())), folder)
        for texts, by_numbers in by_texts.items()
    ]
    return [sequence for sequence in ordered if len(sequence.files) > 1]


def scenes_of(sequence: FileSequence, open_file: OpenFile) -> list[Scene]:
    """Join a sequence's files, each read by `open_file`, and return the result as a scene.

    Files are stacked along new axes, or concatenated where their first axis may run on from file to
    file. If both are plausible there is a scene for each, so that the user chooses. If the numbers
    make no full grid, the scene is refused.
    """
    try:
        places = _counters(sequence)
    except InputError as error:
        return [refused(sequence.name, tuple(sequence.files.values()), str(error))]
    keys = sorted(sequence.files, key=itemgetter(*places))
    files = tuple(sequence.files[key] for key in keys)
    axes, notes = _axes_of(sequence, places)
    first = open_file(files[0])
    images = {}
    inner = first.axes[0]
    runs_on = inner.role in ("series", "unknown") or inner.is_guess
    runs_on &= len(axes) == 1 and axes[0].role in ("unknown", inner.role)
    if runs_on and len(first.axes) > 2 + first.axes.colour:
        images["one after another"] = _joined([open_file(file) for file in steps(files)], files)
    # Stacking is offered too if the first axis need not be time, and all files are equally long.
    if not images or (
        inner.role != "series" and len(images["one after another"]) == len(files) * len(first)
    ):
        images["a stack each"] = _stacked(first, axes, files, open_file)
    scenes = []
    for way, image in images.items():
        name = f"{sequence.name}, {way}" if len(images) > 1 else sequence.name
        scenes.append(Scene(replace(image, name=name, notes=notes + image.notes), files))
    return scenes


def _counters(sequence: FileSequence) -> tuple[int, ...]:
    """Return the places of the numbers that arrange the files in a full grid.

    The other numbers are taken for dates, times or wavelengths. Of several such grids, the one
    whose numbers span the smallest range is chosen. It raises `InputError` if there is none, or if
    a number may be the decimals of the one before it.
    """
    keys = list(sequence.files)
    axes = {place: sequence.axis(place) for place in sequence.varying}
    for place in axes:
        digits = {
            len(_split_name(f, sequence.folder)[2 * place + 1]) for f in sequence.files.values()
        }
        if place and sequence.texts[place] == "." and len(digits) > 1:
            raise InputError(
                f"{sequence.name} may have decimals or counts. Give them equal digits."
            )
    named = {axis.role for axis in axes.values()} - {"unknown"}
    grids = [
        grid
        for count in range(1, _MOST_AXES + 1)
        for grid in itertools.combinations(axes, count)
        if math.prod(axes[place].size for place in grid) == len(keys)
        and len(set(map(itemgetter(*grid), keys))) == len(keys)
        and named <= {axes[place].role for place in grid}
    ]
    if not grids:
        raise InputError(f"the numbers of {sequence.name} leave holes: a file is missing.")
    return min(
        grids,
        key=lambda grid: math.prod(
            sequence.values(n)[-1] - sequence.values(n)[0] + 1 for n in grid
        ),
    )


def _axes_of(sequence: FileSequence, places: Sequence[int]) -> tuple[list[Axis], tuple[str, ...]]:
    """Return the axes that the numbers at these places make, and a note for each one with gaps."""
    notes = []
    for numbers in map(sequence.values, places):
        step = int(np.diff(numbers).min())
        if gaps := [(a + step, b - step) for a, b in itertools.pairwise(numbers) if b - a > step]:
            listed = [str(a) if a >= b else f"{a} to {b}" for a, b in gaps[:_MOST_LISTED]]
            more = " and more" if len(gaps) > _MOST_LISTED else ""
            notes.append(f"{sequence.name} has gaps: number {', '.join(listed)}{more} is missing.")
    return list(map(sequence.axis, places)), tuple(notes)


def _require_alike(file: Path, shape: Shape, dtype: object, wanted: tuple[Shape, object]) -> None:
    """Raise `FileError` unless a file's shape and dtype are the `wanted` ones of the first file."""
    if (shape, dtype) != wanted:
        raise FileError(
            f"{file.name} holds {dtype} of shape {shape}, and the first file {wanted[1]} of shape "
            f"{wanted[0]}. Choose the files of one image with a pattern, such as 't*.tif'."
        )


def _loaded(open_file: OpenFile, file: Path) -> Array:
    return load(open_file(file).data)


def _tiff_frame(open_file: OpenFile, file: Path) -> Array:
    """Read a TIFF's pixels, and its slower metadata only if that may change their values."""
    with tifffile.TiffFile(file) as tiff:
        is_plain = tiff.pages.first.photometric == tifffile.PHOTOMETRIC.MINISBLACK
        if is_plain and "cf" not in (tiff.imagej_metadata or {}):
            return tiff.asarray()
    return _loaded(open_file, file)


def _read_whole(
    files: Sequence[Path],
    leading: Shape,
    like: tuple[Shape, object],
    read: Callable[[Path], Array],
    _: object,
    key: Region,
) -> Array:
    """Read the whole file that holds `key`, which must have the shape and dtype `like`.

    The image's first axes have the shape `leading`, and `files` has a file for each of their
    indices, in C order. The unnamed argument is the handle of `lazy_array`, which is not needed.
    """
    with reading(file := files[flat_index(leading, key)], "an image"):
        values = read(file)
    _require_alike(file, values.shape, values.dtype.newbyteorder("="), like)
    return values


def _stacked(first: Image, axes: list[Axis], files: Sequence[Path], open_file: OpenFile) -> Image:
    """Return the files as one lazy image, with the new `axes` before those of the `first` file.

    `files` are in C order along the new axes. The others are opened only when their pixels are
    needed, so one of another shape or dtype raises `FileError` only then.
    """
    leading = tuple(axis.size for axis in axes)
    read = partial(_loaded, open_file)
    is_tiff_frame = files[0].suffix.lower().startswith(".tif") and first.ndim == 2
    if is_tiff_frame and np.array_equal(tifffile.imread(files[0]), first):
        read = partial(_tiff_frame, open_file)
    data = lazy_array(
        files,
        tuple,  # there is no handle to open
        partial(_read_whole, files, leading, (first.shape, first.dtype), read),
        (*leading, *first.shape),
        (*[1] * len(leading), *first.shape),
        first.dtype,
        files_at=partial(file_at, files, leading),
    )
    grown = first.axes
    for axis in reversed(axes):
        grown = grown.inserted(0, axis)
    roles = {axis.role for axis in axes}
    # An omitted axis, such as a lone plane's depth, is dropped if a new axis has its role.
    omitted = [n for n, a in enumerate(grown.every) if n >= len(grown) and a.role not in roles]
    grown = grown.picked(range(len(grown)), omitted)
    tidy = Axes.of(grown.items, grown.channels)
    return replace(
        first, data=data, axes=replace(grown, items=tidy.items, channels=tidy.channels), coarser=()
    )


def _joined(images: list[Image], files: Sequence[Path]) -> Image:
    """Concatenate the images of these files along their first axis."""
    first = images[0]
    # The last file of a recording may have a single frame, and so one axis fewer.
    shapes = [image.shape if image.ndim == first.ndim else (1, *image.shape) for image in images]
    for file, image, shape in zip(files, images, shapes, strict=True):
        _require_alike(file, shape[1:], image.dtype, (first.shape[1:], first.dtype))
    data = da.concatenate(
        [as_dask(image.data).reshape(shape) for image, shape in zip(images, shapes, strict=True)]
    )
    notes = [
        f"{file.name}: {note}"
        for file, image in zip(files, images, strict=True)
        for note in image.notes
    ]
    axes = first.axes.changed(0, size=len(data), positions=())
    return replace(first, data=data, axes=axes, coarser=(), notes=tuple(notes[:_MOST_LISTED]))
