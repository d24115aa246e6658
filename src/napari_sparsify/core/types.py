"""Type aliases shared by the whole package."""

import os
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
Shape: TypeAlias = tuple[int, ...]
# A box in an array: a slice for each axis, as a rule with a start and a stop and no step.
Region: TypeAlias = tuple[slice, ...]
PathLike: TypeAlias = str | os.PathLike[str]
Seed: TypeAlias = int | np.random.Generator | None
# Anything with a shape, a dtype and NumPy's slicing: an ndarray, a dask or a zarr array.
Source: TypeAlias = Any

# The axes of the rows and columns, in an array whose last two axes are an image.
PLANE = (-2, -1)
