"""A learned sparse model: coding with it, drawing it, and its file."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from ..core.algebra import double, single
from ..core.arrays import output_dtype
from ..core.axis_options import ChannelAxis
from ..core.checks import whole_number
from ..core.errors import InputError, InputTypeError
from ..core.figures import Drawable, draw_history, draw_image, panels
from ..core.files import write_archive
from ..core.runtime import ProgressOption, map_rows, running
from ..core.types import Array, PathLike, Shape
from . import citations
from .approximation import Approximation, approximate, atom_response
from .methods import METHODS, Family
from .mosaic import Mosaic

if TYPE_CHECKING:
    from matplotlib.figure import Figure

FILE_VERSION = 1
MAX_PATCH_PIXELS = 1024
MAX_ATOMS = 4096


@dataclass(frozen=True, eq=False, repr=False)
class Model(Drawable):
    """A sparse model of patches or other signals.

    Attributes
    ----------
    kind
        The method that learned it: a key of `METHODS`, or "union".
    matrices
        The atoms, as (classes, atoms, pixels). Only a union has more than one class.
    patch_shape
        The shape that a row unfolds to, in C order.
    sparsity
        The default `sparsity` of `encode` and `approximate`: as a rule, the nonzeros in a code.
    mean_removed
        Whether it models patches less their means.
    history
        The "objective", the normalised sparsification error "nse" and the "condition" number, each
        with one value for each iteration of learning. It is empty if they were not recorded.
    energy_share
        (atoms,): each atom's share of the energy in the training signals' codes, or None.
    """

    kind: str
    matrices: Array
    patch_shape: Shape
    sparsity: int
    mean_removed: bool = True
    history: Mapping[str, Array] = field(default_factory=dict)
    energy_share: Array | None = None

    @classmethod
    def of(cls, kind: str, matrix: Array, patch: Shape, *, mean_removed: bool = True) -> Model:
        """Make a model of a `matrix` that the method `kind` gave, with its default sparsity.

        `matrix` is (atoms, pixels of a patch), and `patch` is the patch's shape.
        """
        n = math.prod(patch)
        matrices = matrix.reshape(-1, *matrix.shape[-2:])
        return cls(kind, matrices, patch, METHODS[kind].default_sparsity(n), mean_removed)

    @property
    def matrix(self) -> Array:
        """The atoms as one matrix, (atoms, pixels of a patch)."""
        return self.matrices.reshape(-1, self.matrices.shape[2])

    @property
    def family(self) -> Family:
        """How the model codes signals: as a transform, or an analysis or synthesis dictionary."""
        return METHODS[self.kind].family

    def __repr__(self) -> str:
        patch = "×".join(map(str, self.patch_shape))
        nse = f", NSE {self.history['nse'][-1]:.2%}" if "nse" in self.history else ""
        return f"Model({self.kind}, {len(self.matrix)} atoms of {patch}{nse})"

    def methods_text(self) -> str:
        """Return a paragraph for a paper: the model, its settings and what to cite."""
        what, papers = citations.MODELS[self.kind]
        learned = "" if self.kind == "dct" else ", learned from the data"
        sentence = (
            f"Patches of {'×'.join(map(str, self.patch_shape))} pixels were modelled with "
            f"{citations.SOFTWARE} by {what} of {len(self.matrix)} atoms{learned}."
        )
        rounds = len(next(iter(self.history.values()), ())) or None
        settings = {"method": self.kind, "sparsity": self.sparsity, "n_iter": rounds}
        return citations.paragraph([sentence], settings, papers)

    def encode(
        self,
        signals: ArrayLike,
        *,
        sparsity: int | None = None,
        progress: ProgressOption = None,
        workers: int | None = None,
    ) -> Array:
        """Return the sparse codes (signals, atoms) of `signals` (signals, pixels).

        The signals are taken as they are, and keep their means. `sparsity` is the number of
        nonzeros in a code or, for an analysis dictionary, the dimension of the subspace that each
        signal is projected on. One signal (pixels,) gives one code (atoms,).
        """
        rows = as_rows(signals, "signals", self.matrix.shape[1])
        count = self.checked_sparsity(sparsity)
        peak = float(np.abs(rows).max()) or 1.0
        precise = output_dtype(rows.dtype) in (np.float64, np.complex128)
        working = double if precise else single
        matrix, scaled = working(self.matrix), working(double(rows) / peak)
        with running(progress, workers):
            parts = map_rows(
                lambda span: self.family.encode(matrix, scaled[span], count), len(rows)
            )
            codes = np.concatenate(list(parts)) * peak
        return np.asarray(codes[0] if np.ndim(signals) == 1 else codes)

    def decode(self, codes: ArrayLike) -> Array:
        """Return the signals (signals, pixels) that `codes` (signals, atoms) stand for."""
        rows = as_rows(codes, "codes", len(self.matrix))
        precise = output_dtype(rows.dtype) in (np.float64, np.complex128)
        signals = rows @ (self._decoder if precise else single(self._decoder))
        return signals[0] if np.ndim(codes) == 1 else signals

    @cached_property
    def _decoder(self) -> Array:
        """The matrix (atoms, pixels) by which codes are multiplied to give signals."""
        return self.family.decoder(double(self.matrix))

    def checked_sparsity(self, sparsity: int | None) -> int:
        """Return `sparsity` if the model allows it, or its default for None. Raise otherwise."""
        if sparsity is None:
            return self.sparsity
        return whole_number("sparsity", sparsity, 1, min(self.matrix.shape))

    def approximate(
        self,
        image: Any,
        *,
        sparsity: int | None = None,
        axes: Sequence[int] | None = None,
        channel_axis: ChannelAxis = "auto",
        progress: ProgressOption = None,
        workers: int | None = None,
    ) -> Approximation:
        """Rebuild `image` from the codes of its non-overlapping patches, as an `Approximation`.

        `sparsity` is as in `encode`. `axes` are those that a patch spans, and they and
        `channel_axis` are as in `denoise`. The whole image is read into memory. Patches with a
        missing pixel come back unchanged.
        """
        with running(progress, workers):
            return approximate(self, image, self.checked_sparsity(sparsity), axes, channel_axis)

    def response(self, image: Array, atom: int) -> Array:
        """Return the inner product of atom number `atom` with the patch around each pixel.

        Patches span the last axes of `image`, and keep their means. The result has the image's
        shape.
        """
        return atom_response(self, image, whole_number("atom", atom, 0, len(self.matrix) - 1))

    @property
    def grid(self) -> Mosaic:
        """The layout of the atoms in the `mosaic`."""
        return Mosaic(len(self.matrix), self.patch_shape)

    def mosaic(self) -> Array:
        """Return the atoms as one 2D image, each scaled to a peak of 1, on a background of -1."""
        return self.grid.draw(self.matrix)

    def plot(self) -> Figure:
        """Return a figure of the atoms, and of the history of learning if there is one."""
        figure, axes = panels(2 if self.history else 1, repr(self))
        draw_image(axes[0], self.mosaic(), self.grid.caption.capitalize() or "Atoms", (-1, 1))
        if self.history:
            draw_history(axes[1], self.history)
        return figure

    def save(self, path: PathLike) -> None:
        """Write the model to one file, atomically. Its name must end in .npz."""
        fields = {
            "kind": self.kind,
            "patch_shape": self.patch_shape,
            "sparsity": self.sparsity,
            "mean_removed": self.mean_removed,
        }
        arrays = {"matrices": self.matrices}
        arrays |= {f"history_{name}": values for name, values in self.history.items()}
        if self.energy_share is not None:
            arrays["energy_share"] = self.energy_share
        write_archive(path, "model", FILE_VERSION, fields, arrays)


def model_from(header: Mapping[str, Any], arrays: dict[str, Array]) -> Model:
    """Return the model whose `save` wrote this `header` and these `arrays`.

    Entries are removed from `arrays`. The message of an `InputError` continues a sentence about the
    file.
    """
    matrices = arrays.pop("matrices")
    patch = tuple(whole_number("a side", n, 1, MAX_PATCH_PIXELS) for n in header["patch_shape"])
    if header["kind"] not in METHODS:
        raise InputError(f"its kind {header['kind']!r} is unknown. Upgrade napari-sparsify.")
    fits = matrices.ndim == 3 and matrices.size and matrices.shape[2] == math.prod(patch)
    if not fits or not np.isfinite(matrices).all():
        raise InputError("it is damaged: its matrices do not fit its patch shape.")
    if len(matrices) > 1:
        raise InputError(f"it holds {len(matrices)} matrices, and a model has one.")
    sparsity = whole_number("its sparsity", header["sparsity"], 1, MAX_PATCH_PIXELS)
    share = arrays.pop("energy_share", None)
    history = {name.removeprefix("history_"): values for name, values in arrays.items()}
    mean_removed = bool(header["mean_removed"])
    return Model(header["kind"], matrices, patch, sparsity, mean_removed, history, share)


def as_rows(values: ArrayLike, name: str, length: int | None = None) -> Array:
    """Return `values` as a finite floating-point matrix, with rows of `length` if that is given.

    A vector becomes one row. Anything else raises an error that calls the values `name`.
    """
    rows = np.atleast_2d(np.asarray(values))
    if rows.dtype.kind not in "biufc":
        raise InputTypeError(f"{name} must hold numbers, not {rows.dtype}.")
    if rows.ndim != 2 or rows.size == 0 or rows.shape[1] != (length or rows.shape[1]):
        wanted = f"rows of {length} values" if length else "one a row"
        raise InputError(f"{name} must be a matrix, {wanted}, not of shape {rows.shape}.")
    if not np.isfinite(rows).all():
        raise InputError(f"{name} hold NaN or infinite values. Drop those rows.")
    return rows.astype(output_dtype(rows.dtype), copy=False)
