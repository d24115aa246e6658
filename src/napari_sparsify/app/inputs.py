"""What stands in for an argument, such as a file or a layer, and the ways to take it."""

from __future__ import annotations

import inspect
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from ..core.arrays import is_lazy, load
from ..core.errors import InputTypeError
from ..core.files import archive_header, reading
from ..core.image import Image, in_grey, joined
from ..core.memory import require_memory
from ..core.types import Array
from ..io.formats import format_of, is_pattern, read_image, stem_of
from ..io.model_file import load_model
from ..mri.formats.reader import holds_kspace, read_kspace
from ..mri.scan import Scan

# Taking an input is quick, and gives a function that does any reading on the job's thread.
Later: TypeAlias = Callable[[], Any]
# What a user may say that an axis is, and its letter in `axis_names`.
AXIS_ROLES = {
    "slices (automatic)": "?",
    "separate slices": "Q",
    "frames of a series": "T",
    "planes of a volume (3D)": "Z",
    "channels": "C",
    "rows": "Y",
    "columns": "X",
}
_COPIED_AT_ONCE = 2**26
# Keywords that say that a file holds k-space, whatever it looks like.
_OF_SCANS = {"coil_axis", "domain", "trajectory"}


def reader_for(path: Path, keywords: Collection[str] = ()) -> Callable[..., Any]:
    """For whichever of an image, a scan and a model a file holds, or the `keywords` ask for."""
    reader: Callable[..., Any] = read_image
    if not is_pattern(path):
        with reading(path, "data"):
            if path.suffix.lower() == ".npz" and archive_header(path):
                reader = load_model
            elif path.is_file() and (set(keywords) & _OF_SCANS or holds_kspace(path)):
                reader = read_kspace
    known = list(inspect.signature(reader).parameters)[1:]
    if unknown := [name for name in keywords if name not in known]:
        raise InputTypeError(
            f"{path.name} is opened by {reader.__name__}, which has no {unknown[0]}=. "
            f"It takes {', '.join(known) or 'no keywords'}."
        )
    return reader


def snapshot(image: Image) -> Callable[[], Image]:
    """A run keeps its input, which the user may go on to edit. A large one is copied in the job."""

    def copied() -> Image:
        require_memory(image.nbytes, "Open it as a dask array, or from a file.")
        return replace(image, data=image.data.copy())

    if not is_lazy(image.data) and image.nbytes > _COPIED_AT_ONCE:
        return copied
    kept = image if is_lazy(image.data) else copied()
    return lambda: kept


def read_any(path: Path) -> Any:
    return reader_for(path)(path)


class Input(ABC):
    @property
    @abstractmethod
    def name(self) -> str: ...

    @property
    @abstractmethod
    def code(self) -> str:
        """Python that gives it again."""

    @abstractmethod
    def image(self) -> Callable[[], Image]: ...

    @abstractmethod
    def model(self) -> Later: ...

    @abstractmethod
    def motion(self) -> Later: ...

    def scan(self) -> Later:
        """Its scan, or one simulated from its image."""
        image = self.image()
        return lambda: image().scan or Scan.from_image(image())

    def anything(self) -> Later:
        """For a parameter of which nothing is known."""
        return self.image()

    def region(self, source: Input) -> Later:
        """A mask of the pixels of `source`."""
        image = self.image()
        return lambda: Image(load((own := image()).data[...]) != 0, own.axes)


@dataclass(frozen=True)
class FileInput(Input):
    path: Path

    @property
    def name(self) -> str:
        return stem_of(self.path) if format_of(self.path) else self.path.stem

    @property
    def code(self) -> str:
        return repr(str(self.path))

    def image(self) -> Callable[[], Image]:
        return partial(read_image, self.path)

    def model(self) -> Later:
        return partial(load_model, self.path)

    def motion(self) -> Later:
        """`denoise` reads the file itself, and knows the word "auto" from one."""
        return partial(str, self.path)

    def scan(self) -> Later:
        return partial(read_kspace, self.path) if holds_kspace(self.path) else super().scan()


def _each(parts: Sequence[Later]) -> Later:
    return parts[0] if len(parts) == 1 else lambda: [part() for part in parts]


# Turns the inputs that were given for one parameter into its value. It sees the call's sources too.
InputConverter: TypeAlias = Callable[[Sequence[Input], Sequence[Input]], Later]


def as_anything(given: Sequence[Input], _: Sequence[Input]) -> Later:
    return _each([one.anything() for one in given])


def as_images(given: Sequence[Input], _: Sequence[Input]) -> Later:
    return _each([one.image() for one in given])


def as_channels(given: Sequence[Input], _: Sequence[Input]) -> Later:
    """One image. Several inputs are its channels."""
    images = [one.image() for one in given]
    return lambda: joined([image() for image in images])


def as_noisy(given: Sequence[Input], sources: Sequence[Input]) -> Later:
    """`as_channels`. A reconstruction's magnitude gets its phase back, to have no noise floor."""
    channels = as_channels(given, sources)

    def with_phase() -> Image:
        image: Image = channels()
        if (origin := image.reconstruction) is None:
            return image
        values = origin.image.reshape(image.shape)
        return replace(image, data=values) if np.array_equal(image.data, abs(values)) else image

    return with_phase


def as_model(given: Sequence[Input], _: Sequence[Input]) -> Later:
    return _each([one.model() for one in given])


def as_motion(given: Sequence[Input], _: Sequence[Input]) -> Later:
    return given[0].motion()


def as_scan(given: Sequence[Input], _: Sequence[Input]) -> Later:
    return _each([one.scan() for one in given])


def as_scan_or_grey(given: Sequence[Input], _: Sequence[Input]) -> Later:
    image = given[0].image()
    return lambda: image().scan or in_grey(image()).data


def as_copy(given: Sequence[Input], _: Sequence[Input]) -> Later:
    """For a small array that the user may go on painting."""
    values: Array = np.array(given[0].image()())
    return lambda: values


def as_regions(given: Sequence[Input], sources: Sequence[Input]) -> Later:
    if not sources:
        return as_images(given, sources)
    regions = [*given] * (len(sources) if len(given) == 1 else 1)
    return _each([region.region(source) for region, source in zip(regions, sources, strict=True)])
