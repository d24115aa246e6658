"""A union of space-time transforms as a `Model`: drawing it, and its file."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from functools import cached_property
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np
from scipy import fft

from ..core.checks import whole_number
from ..core.errors import InputError, InputTypeError
from ..core.figures import draw_image, panels
from ..core.files import write_archive
from ..core.types import Array, PathLike, Shape
from ..papers.union_of_transforms import MIRRORS, Classes, parities
from . import citations
from .methods import Family
from .model import Model
from .mosaic import Mosaic, scaled_to_peaks

if TYPE_CHECKING:
    from matplotlib.figure import Figure

# Only a union needs this version of the model file, so other models are still written as version 1.
FILE_VERSION = 2
# A map of classes is stored in bytes, and counts them from 1.
MAX_CLASSES = 255
MAX_PATCH_VALUES = 8192
# So many of each class's strongest atoms are in `matrices` and the mosaic.
_SHOWN_ATOMS = 24
_PLOTTED_FRAMES = 3


def _refuse_codes(*_: object) -> NoReturn:
    """Raise `InputTypeError`. This stands in for a union's encoder and decoder."""
    raise InputTypeError(
        "A union has a transform for each class, and needs a movie's noise to choose among them, "
        "so it gives no codes by itself. Use it in denoise(movie, model=...)."
    )


UNION = Family("union", _refuse_codes, _refuse_codes)


@dataclass(frozen=True, eq=False, repr=False)
class Union(Model):
    """A union of transforms for a series's patches, whose first axis is the series.

    Each patch belongs to one *class*, which has its own transform. `matrices` is only for display:
    it has the strongest atoms of each class, with zeros for those that hold only noise. `sparsity`
    is the mean number of atoms with signal in a patch's class.

    Attributes
    ----------
    classes
        The `Classes`: the whole transforms, and each class's mean patch and variances.
    follows_motion
        Whether patches lie along the paths of what moves, and not at one place in every frame.
    """

    classes: Classes = field(kw_only=True)
    follows_motion: bool = field(kw_only=True)

    @classmethod
    def of_classes(cls, classes: Classes, patch: Shape, follows_motion: bool) -> Union:
        """Make a union of `classes`, for patches of the shape `patch` (frames, *sides)."""
        shown = (classes.transforms * (classes.variances > 0)[..., None])[:, :_SHOWN_ATOMS]
        spectra = np.zeros((*shown.shape[:2], *patch), np.float32)
        spectra[:, :, *classes.cosines.T] = shown
        atoms = fft.idctn(spectra, axes=range(2, spectra.ndim), norm="ortho")
        usual_rank = classes.shares.sum(axis=0) @ np.count_nonzero(classes.variances, axis=1)
        return cls(
            "union",
            atoms.reshape(*shown.shape[:2], -1),
            patch,
            max(round(usual_rank), 1),
            classes=classes,
            follows_motion=follows_motion,
        )

    @property
    def family(self) -> Family:
        """The family of all unions, which refuses to encode or decode."""
        return UNION

    @cached_property
    def rows(self) -> Array:
        """Where the modelled cosines lie in a patch's flattened DCT, as (cosines,) indices.

        The classes model only some of a patch's DCT coefficients, which are called *cosines*.
        """
        return np.asarray(np.ravel_multi_index(tuple(self.classes.cosines.T), self.patch_shape))

    def describe(self) -> str:
        """Return a phrase that gives the number of classes and the shape of the patches."""
        count, (frames, *sides) = len(self.classes), self.patch_shape
        classes = f"{count} {'class' if count == 1 else 'classes'}"
        patches = f"patches of {frames} frames and {'×'.join(map(str, sides))} pixels"
        return f"{classes} of {patches}{' that follow motion' if self.follows_motion else ''}"

    def __repr__(self) -> str:
        return f"Model(union, {self.describe()})"

    def methods_text(self) -> str:
        """Return a paragraph for a paper: the model, its settings and what to cite."""
        what, papers = citations.MODELS[self.kind]
        sentence = (
            f"The series was modelled with {citations.SOFTWARE} by {what}, learned from the data, "
            f"with {self.describe()}."
        )
        return citations.paragraph([sentence], {"method": self.kind}, papers)

    def checked_sparsity(self, sparsity: int | None) -> NoReturn:
        """Raise `TypeError`, since a union gives no codes by itself."""
        _refuse_codes()

    @property
    def grid(self) -> Mosaic:
        """The layout of one frame of the `mosaic`."""
        return Mosaic(len(self.matrix), self.patch_shape[1:], self.matrices.shape[1])

    def mosaic(self) -> Array:
        """Return the atoms as a movie (frames, height, width), with a row for each class.

        Each row begins with its strongest atom.
        """
        atoms = scaled_to_peaks(self.matrix).reshape(len(self.matrix), self.patch_shape[0], -1)
        return np.stack([self.grid.laid_out(frame) for frame in atoms.swapaxes(0, 1)])

    def plot(self) -> Figure:
        """Return a figure of the first, middle and last frames of the `mosaic`."""
        movie = self.mosaic()
        shown = np.unique(np.linspace(0, len(movie) - 1, _PLOTTED_FRAMES).astype(int))
        figure, axes = panels(len(shown), repr(self))
        for panel, frame in zip(axes, shown, strict=True):
            draw_image(panel, movie[frame], f"Frame {frame}", (-1, 1))
        return figure

    @property
    def arrays(self) -> dict[str, Array]:
        """The arrays of the `classes` by name, as the file holds them."""
        return {entry.name: getattr(self.classes, entry.name) for entry in fields(Classes)}

    def save(self, path: PathLike) -> None:
        """Write the union to one file, atomically. Its name must end in .npz."""
        header = {
            "kind": self.kind,
            "patch_shape": self.patch_shape,
            "follows_motion": self.follows_motion,
        }
        write_archive(path, "model", FILE_VERSION, header, self.arrays)


def union_from(header: Mapping[str, Any], arrays: Mapping[str, Array]) -> Union:
    """Return the union whose `save` wrote this `header` and these `arrays`.

    The message of an `InputError` continues a sentence about the file.
    """
    patch = tuple(whole_number("a side", n, 1, MAX_PATCH_VALUES) for n in header["patch_shape"])
    cosines, *learned = (arrays[entry.name] for entry in fields(Classes))
    count, size = len(learned[0]), len(cosines)
    # Those of the cosines, means, transforms, variances and shares.
    shapes = [
        (size, len(patch)),
        (count, size),
        (count, size, size),
        (count, size),
        (MIRRORS, count),
    ]
    fits = (
        len(patch) in (3, 4)
        and math.prod(patch) <= MAX_PATCH_VALUES
        and 1 <= count <= MAX_CLASSES
        and [array.shape for array in (cosines, *learned)] == shapes
        and cosines.dtype.kind == "i"
        and np.all((cosines >= 0) & (cosines < patch))
        and np.all(np.diff(parities(cosines)) >= 0)
        and all(np.isfinite(array).all() for array in learned)
        and min(arrays["variances"].min(), arrays["shares"].min()) >= 0
    )
    if not fits:
        raise InputError("it is damaged: its classes do not fit its patch shape.")
    classes = Classes(cosines, *(array.astype(np.float32) for array in learned))
    return Union.of_classes(classes, patch, bool(header["follows_motion"]))
