"""Libraries that only some calls need, and that are slow to import. Each loads at its first use."""

import importlib
import sys
from typing import TYPE_CHECKING, Any

__all__ = ["da", "dask", "h5py", "is_dask", "pd", "tifffile", "zarr"]


class _Deferred:
    """A stand-in for a module, which imports it when one of its attributes is first used."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __getattr__(self, attribute: str) -> Any:
        if attribute.startswith("_"):  # tools that inspect a module's names must not load it
            raise AttributeError(attribute)
        return getattr(importlib.import_module(self._name), attribute)


if TYPE_CHECKING:
    import dask
    import dask.array as da
    import h5py
    import pandas as pd
    import tifffile
    import zarr
else:
    da, dask, h5py, pd, tifffile, zarr = map(
        _Deferred, ("dask.array", "dask", "h5py", "pandas", "tifffile", "zarr")
    )


def is_dask(value: object) -> bool:
    """True if the value is a dask array. This never imports dask."""
    return "dask.array" in sys.modules and isinstance(value, da.Array)
