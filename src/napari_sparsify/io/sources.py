"""The files that an array reads its values from when it is used."""

import sys
from pathlib import Path
from typing import Any

import numpy as np

from ..core.image import Image
from ..core.libraries import is_dask
from .scenes import files_of_array


def files_behind(*arrays: Any) -> list[Path]:
    """Of our readers' lazy arrays, zarr and HDF5 arrays, memory maps, and dask arrays of those.

    Anything else, and an array in memory, has none.
    """
    files: list[Path] = []
    for array in (own.data if isinstance(own, Image) else own for own in arrays):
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
            # That of tifffile has the series of a TIFF file.
            files += [Path(own.parent.filehandle.path) for own in getattr(store, "_data", ())[:1]]
    return files
