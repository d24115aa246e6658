"""A model's atoms, laid out as one image."""

import math
from dataclasses import dataclass

import numpy as np

from ..core.types import Array, Shape


@dataclass(frozen=True)
class Mosaic:
    """The layout of so many `atoms`, of the shape `patch`, as a grid of tiles in one image.

    Tiles are one pixel apart. A 3D atom shows its planes side by side.
    """

    atoms: int
    patch: Shape
    # By default, a row has as many atoms as make the grid square.
    atoms_in_row: int | None = None

    @property
    def planes(self) -> int:
        """The number of planes in an atom, which is 1 unless it is 3D."""
        return math.prod(self.patch[:-2])

    @property
    def caption(self) -> str:
        """A phrase that explains the layout of 3D atoms. It is empty for others."""
        return f"each row of {self.planes} planes is one atom" if self.planes > 1 else ""

    @property
    def tile(self) -> tuple[int, int]:
        """A tile's height and width in pixels, with the room that sets a 3D atom apart."""
        height, width = (1, *self.patch)[-2:]
        return (height, width) if self.planes == 1 else (height + 2, self.planes * (width + 1) + 2)

    @property
    def columns(self) -> int:
        """The number of tiles in a row."""
        height, width = self.tile
        return self.atoms_in_row or math.ceil(math.sqrt(self.atoms * (height + 1) / (width + 1)))

    def draw(self, matrix: Array) -> Array:
        """Return the image of `matrix` (atoms, pixels), with each atom scaled to a peak of 1.

        The background is -1. A complex atom shows its real part, at the phase that makes it
        largest.
        """
        if np.iscomplexobj(matrix):
            matrix = (matrix * np.exp(-0.5j * np.angle((matrix**2).sum(axis=1)))[:, None]).real
        return self.laid_out(scaled_to_peaks(matrix))

    def laid_out(self, matrix: Array) -> Array:
        """Return the image of a real `matrix` (atoms, pixels), unscaled, on a background of -1."""
        height, width = self.tile
        rows = math.ceil(self.atoms / self.columns)
        image = np.full((rows * (height + 1) + 1, self.columns * (width + 1) + 1), -1, np.float32)
        for number, atom in enumerate(matrix):
            row, column = divmod(number, self.columns)
            top, left = row * (height + 1) + 1, column * (width + 1) + 1
            for place, plane in enumerate(atom.reshape(self.planes, -1, self.patch[-1])):
                start = left + place * (plane.shape[1] + 1)
                image[top : top + len(plane), start : start + plane.shape[1]] = plane
        return image

    def atom_at(self, y: float, x: float) -> int | None:
        """Return the number of the atom at this position in the image, or None if it has none."""
        height, width = self.tile
        row, column = int(y // (height + 1)), int(x // (width + 1))
        number = row * self.columns + column
        return number if row >= 0 and 0 <= column < self.columns and number < self.atoms else None


def scaled_to_peaks(matrix: Array) -> Array:
    """Return a real `matrix` with each atom (row) scaled to a peak magnitude of 1."""
    # An atom's sign is arbitrary, and a negative constant would vanish in the background.
    matrix = np.where(matrix.max(axis=1, keepdims=True) <= 0, -matrix, matrix)
    return np.asarray(matrix / np.maximum(np.abs(matrix).max(axis=1, keepdims=True), 1e-30))
