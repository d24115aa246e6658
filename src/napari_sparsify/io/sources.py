"""Finding the files that a lazy array reads from, so that no output replaces them."""

import sys
from pathlib import Path
from typing import Any

import numpy as np

from ..core.image import Image
from ..core.libraries import is_dask
from .scenes import files_of_array


def files_behind(*arrays: Any) -> list[Path]:
    """Return the files and stores that these arrays or images read when they are used.

    It knows our readers' lazy arrays, zarr and HDF5 arrays, memory maps, and dask arrays of those.
    Anything else, such as an array in memory, has none.
    """
    files: list[Path] = []
    for array in (given.data if isinstance(given, Image) else given for given in arrays):
        if is_dask(array):
            for name, layer in array.dask.layers.items():
                # Dask keeps an array that it wraps in a layer of its own, or among the arguments.
                inlined = [value for value, index in getattr(layer, "indices", ()) if index is None]
                wrapped = [array.dask[name]] if name.startswith("original-") else inlined
                files += [*files_of_array(name), *files_behind(*wrapped)]
        elif isinstance(array, np.memmap) and array.filename:
            files.append(Path(array.filename))
        elif "h5py" in sys.modules and isinstance(array, sys.modules["h5py"].Dataset):
            files += [Path(array.file.filename)] if array else []
        elif "zarr" in sys.modules and isinstance(array, sys.modules["zarr"].Array):
            # A local store has a root. One from fsspec, as dask opens it, or a zip has a path.
            store = array.store_path.store
            if place := getattr(store, "root", None) or getattr(store, "path", None):
                files += [Path(place), Path(place, array.path)]
            # tifffile's store keeps the series of its TIFF file in `_data`.
            files += [
                Path(series.parent.filehandle.path) for series in getattr(store, "_data", ())[:1]
            ]
    return files
