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
from ..core.errors import InputError, InputTypeError
from ..core.files import archive_header, reading
from ..core.image import Image, in_grey, stack_channels
from ..core.memory import require_memory
from ..core.types import Array
from ..io.formats import format_of, is_pattern, read_image, stem_of
from ..io.model_file import load_model
from ..mri.formats.reader import holds_kspace, read_kspace
from ..mri.scan import Scan

# A deferred value: a function that does any slow reading when it is called on the job's thread.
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
# An array of up to this size is copied on the GUI's thread.
_QUICK_COPY_BYTES = 2**26
# Keywords that say that a file holds k-space, whatever it looks like.
_SCAN_KEYWORDS = {"coil_axis", "domain", "trajectory"}


def reader_for(path: Path, keywords: Collection[str] = ()) -> Callable[..., Any]:
    """Return the function that reads a file: `read_image`, `read_kspace` or `load_model`.

    `keywords` are the names of those that the reader will be given. Some of them mark the file as
    k-space, and any that the reader does not take raises an `InputTypeError`.
    """
    reader: Callable[..., Any] = read_image
    if not is_pattern(path):
        with reading(path, "data"):
            if path.suffix.lower() == ".npz" and archive_header(path):
                reader = load_model
            elif path.is_file() and (set(keywords) & _SCAN_KEYWORDS or holds_kspace(path)):
                reader = read_kspace
    known = list(inspect.signature(reader).parameters)[1:]
    if unknown := [name for name in keywords if name not in known]:
        raise InputTypeError(
            f"{path.name} is opened by {reader.__name__}, which has no {unknown[0]}=. "
            f"It takes {', '.join(known) or 'no keywords'}."
        )
    return reader


def snapshot(image: Image) -> Callable[[], Image]:
    """Return a function that gives a copy of the `image`, safe from later edits of the original.

    A result keeps its input, and the user may go on to edit the original. A small array is copied
    now. A large one is copied each time the function is called, so edits until then do reach it. A
    lazy one is not copied.
    """

    def copied() -> Image:
        require_memory(image.nbytes, "Open it as a dask array, or from a file.")
        return replace(image, data=image.data.copy())

    if not is_lazy(image.data) and image.nbytes > _QUICK_COPY_BYTES:
        return copied
    kept = image if is_lazy(image.data) else copied()
    return lambda: kept


def read_any(path: Path) -> Any:
    """Read whichever of an `Image`, a `Scan` and a `Model` the file holds."""
    return reader_for(path)(path)


class Input(ABC):
    """Something that stands for an argument of a call: a file, a napari layer or a `Subject`.

    Each method takes it as one kind of value. The methods are quick and are called on the GUI's
    thread. They return a function that gives the value, for the job's thread to call.
    """

    @property
    @abstractmethod
    def name(self) -> str:
        """What the user knows it as."""

    @property
    @abstractmethod
    def code(self) -> str:
        """A Python expression that gives it again."""

    @abstractmethod
    def image(self) -> Callable[[], Image]:
        """Take it as an `Image`."""

    @abstractmethod
    def model(self) -> Later:
        """Take it as a `Model`."""

    @abstractmethod
    def motion(self) -> Later:
        """Take it as the `motion` of `denoise`."""

    def scan(self) -> Later:
        """Take it as a `Scan`. That is simulated from its image, if it has none."""
        read = self.image()
        return lambda: (image := read()).scan or Scan.from_image(image)

    def reference(self) -> Later:
        """Take it as the truth for a reconstruction: its `Scan` if it has one, or a grey array."""
        read = self.image()
        return lambda: (image := read()).scan or in_grey(image).data

    def anything(self) -> Later:
        """Take it for a parameter of which nothing is known. By default that is as an `Image`."""
        return self.image()

    def region(self, source: Input) -> Later:
        """Take it as a boolean mask for the input `source`, True where it is not 0.

        Only a subclass that has outlines needs `source`, to know the pixels to fill. No shape is
        checked here.
        """
        image = self.image()
        return lambda: Image(load((labels := image()).data[...]) != 0, labels.axes)


@dataclass(frozen=True)
class FileInput(Input):
    """An input that is read from a file."""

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
        """Give the path as a string: `denoise` reads the file, and tells "auto" from a path."""
        return partial(str, self.path)

    def scan(self) -> Later:
        return self._scan_or(super().scan())

    def reference(self) -> Later:
        return self._scan_or(super().reference())

    def _scan_or(self, otherwise: Later) -> Later:
        """Take the file as a `Scan` if it is a raw one, and else as `otherwise` gives it."""
        return lambda: (
            read_kspace(self.path) if reader_for(self.path) is read_kspace else otherwise()
        )


def _one_or_list(parts: Sequence[Later]) -> Later:
    """Return a deferred list of the values of several `parts`, or else the only part."""
    return parts[0] if len(parts) == 1 else lambda: [part() for part in parts]


# A converter turns the inputs that were given for one parameter into its deferred value. Its second
# argument is the call's `sources`, which are the inputs that the call works on.
InputConverter: TypeAlias = Callable[[Sequence[Input], Sequence[Input]], Later]


def as_anything(given: Sequence[Input], _: Sequence[Input]) -> Later:
    """Convert inputs for an unknown parameter. Several inputs give a list."""
    return _one_or_list([item.anything() for item in given])


def as_images(given: Sequence[Input], _: Sequence[Input]) -> Later:
    """Convert an input to an `Image`, or several to a list of those."""
    return _one_or_list([item.image() for item in given])


def as_channels(given: Sequence[Input], _: Sequence[Input]) -> Later:
    """Convert inputs to one `Image`. Several inputs become its channels."""
    images = [item.image() for item in given]
    return lambda: stack_channels([image() for image in images])


def as_noisy(given: Sequence[Input], sources: Sequence[Input]) -> Later:
    """Convert inputs to one `Image` to denoise, by `as_channels` and `with_phase`."""
    channels = as_channels(given, sources)
    return lambda: with_phase(channels())


def with_phase(image: Image) -> Image:
    """Replace the unedited magnitude of an MRI reconstruction by its complex values.

    Their noise has a mean of zero, and so leaves no Rician floor. Other images are unchanged.
    """
    if (origin := image.reconstruction) is None:
        return image
    values = origin.image.reshape(image.shape)
    return replace(image, data=values) if np.array_equal(image.data, abs(values)) else image


def as_model(given: Sequence[Input], _: Sequence[Input]) -> Later:
    """Convert an input to a `Model`, or several to a list of those."""
    return _one_or_list([item.model() for item in given])


def as_motion(given: Sequence[Input], _: Sequence[Input]) -> Later:
    """Convert the first input to the `motion` of `denoise`."""
    return given[0].motion()


def as_scan(given: Sequence[Input], _: Sequence[Input]) -> Later:
    """Convert an input to a `Scan`, or several to a list of those."""
    return _one_or_list([item.scan() for item in given])


def as_reference(given: Sequence[Input], _: Sequence[Input]) -> Later:
    """Convert the first input to the `reference` of `reconstruct`."""
    return given[0].reference()


def as_copy(given: Sequence[Input], _: Sequence[Input]) -> Later:
    """Copy the first input to an array now, for a small mask that the user may go on painting."""
    values: Array = np.array(given[0].image()())
    return lambda: values


def as_regions(given: Sequence[Input], sources: Sequence[Input]) -> Later:
    """Convert inputs to a mask for each of the `sources`. A single input serves them all.

    With no sources, the inputs are converted as by `as_images`.
    """
    if not sources:
        return as_images(given, sources)
    if len(given) not in (1, len(sources)):
        raise InputError(f"Give one mask, or one for each of the {len(sources)} images.")
    regions = [*given] * (len(sources) if len(given) == 1 else 1)
    return _one_or_list(
        [region.region(source) for region, source in zip(regions, sources, strict=True)]
    )


def as_region(given: Sequence[Input], sources: Sequence[Input]) -> Later:
    """Convert an input to one mask, for `sources` that are the channels of one image."""
    return as_regions(given, sources[:1])
