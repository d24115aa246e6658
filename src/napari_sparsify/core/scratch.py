"""Working arrays of any size: in memory while they are small, and else in a temporary file."""

import math
import shutil
import tempfile
import weakref
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from .errors import InputError
from .libraries import h5py
from .memory import in_bytes
from .types import Array, Shape

_MOST_IN_MEMORY = 2**27
# A brick is this long along the first axis and the last two, so that a run of whole frames and a
# small area of all frames are both read with little waste.
_BRICK = 16, 24, 24


class Scratch:
    """Zeros, until something is written. Its file has no name, so even a kill leaves nothing."""

    def __init__(self, shape: Shape, dtype: DTypeLike, *, whole_planes: bool = False) -> None:
        """One that is only read in `whole_planes` is stored as those."""
        self.shape, self.dtype = tuple(shape), np.dtype(dtype)
        size = math.prod(shape) * self.dtype.itemsize
        self._values: Any
        if size <= _MOST_IN_MEMORY:
            self._values = np.zeros(shape, dtype)
            return
        folder = tempfile.gettempdir()
        if size > (free := shutil.disk_usage(folder).free):
            raise InputError(
                f"This series needs another {in_bytes(size)} of temporary files, and {folder} has "
                f"{in_bytes(free)} free. Set the TMPDIR environment variable to a larger disk."
            )
        brick = map(min, (_BRICK[0], *[1] * (len(shape) - 3), *_BRICK[1:]), shape)
        file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
        store = h5py.File(file, "w")
        chunks = None if whole_planes else tuple(brick)
        self._values = store.create_dataset("values", shape, dtype, chunks=chunks)
        weakref.finalize(self, _close, store, file)

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, key: Any) -> Array:
        """Treat it as read-only: it may be a view."""
        values: Array = self._values[key]
        return values

    def __setitem__(self, key: Any, values: Array) -> None:
        self._values[key] = np.asarray(values, self.dtype)

    def __reduce__(self) -> tuple[Any, ...]:
        return np.asarray, (self[...],)


def _close(*files: Any) -> None:
    for file in files:
        file.close()
