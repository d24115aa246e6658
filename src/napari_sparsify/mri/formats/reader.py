"""`read_kspace`: the reader for each kind of file."""

from __future__ import annotations

import math
import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal

import numpy as np

from ...core.axis_options import AxisNames
from ...core.errors import FileError, InputError, import_optional
from ...core.files import npy_header, npz_headers, reading
from ...core.libraries import h5py
from ...core.memory import require_memory
from ...core.runtime import ProgressOption, portion, running
from ...core.types import Array, PathLike
from ...io import cfl
from ...io.hdf5 import open_hdf5, require_codecs
from ..naming import names_of
from ..scan import Scan
from ..spokes import binned
from . import bart, fastmri, ismrmrd, twix
from .arrays import read_variables
from .options import FOR_ARRAYS, ReadingOptions, require_grid


def _read_npy(path: Path, options: ReadingOptions) -> Scan:
    with path.open("rb") as file:
        _, dtype = npy_header(file, path.stat().st_size)
    if dtype.kind != "c":
        raise InputError(f"it holds {dtype} values, and k-space is complex.")
    return read_variables(path, {path.stem: np.load(path, mmap_mode="r")}, options)


def _read_npz(path: Path, options: ReadingOptions) -> Scan:
    headers = {n: header for n, header in npz_headers(path).items() if header[1].kind in "biufc"}
    size = sum(math.prod(shape) * dtype.itemsize for shape, dtype in headers.values())
    require_memory(2 * size, "Save the k-space by itself, as .npy.")
    with np.load(path) as archive:
        return read_variables(path, {name: archive[name] for name in headers}, options)


def _flattened(value: Any, name: str = "") -> Iterator[tuple[str, Array]]:
    """Yield the numeric arrays in MATLAB's nested structs and cells, under dotted names."""
    if isinstance(value, dict | list):
        for key, inner in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _flattened(inner, f"{name}.{key}" if name else str(key))
    elif isinstance(value, np.ndarray) and value.dtype.kind in "biufc":
        yield name, value


def _read_mat(path: Path, options: ReadingOptions) -> Scan:
    require_memory(4 * path.stat().st_size, "Save fewer slices to a file of their own.")
    if h5py.is_hdf5(path):
        with open_hdf5(path) as file:
            for dataset in _datasets(file).values():
                require_grid(dataset.shape, dataset.dtype.itemsize)
    return read_variables(
        path, dict(_flattened(import_optional("pymatreader", "mri").read_mat(path))), options
    )


def _datasets(file: h5py.File) -> dict[str, h5py.Dataset]:
    """Return all data sets in an HDF5 `file`, at any depth, by their paths."""
    datasets: dict[str, h5py.Dataset] = {}
    file.visititems(
        lambda name, item: datasets.update({name: item} if isinstance(item, h5py.Dataset) else {})
    )
    return datasets


def _read_hdf5(path: Path, options: ReadingOptions) -> Scan:
    """Read an HDF5 file as ISMRMRD, or else as fastMRI, or else as bare arrays."""
    with open_hdf5(path) as file:
        for dataset in (datasets := _datasets(file)).values():
            require_codecs(dataset)
        if ismrmrd.raw_groups(file):
            return options.noting_unused(ismrmrd.read(path, file, options), (*FOR_ARRAYS, "echoes"))
        if fastmri.is_fastmri(file):
            return options.noting_unused(
                fastmri.read(path, file, options), (*FOR_ARRAYS, "echoes", "encoding")
            )
        if any(name.endswith("/header") for name in datasets):
            raise InputError(
                "it holds ISMRMRD images that are already reconstructed, and no raw data."
            )
        numeric = {name: data for name, data in datasets.items() if data.dtype.kind in "biufc"}
        require_grid((sum(data.nbytes for data in numeric.values()),), 1)
        variables = {name.replace("/", "."): np.asarray(data) for name, data in numeric.items()}
    return read_variables(path, variables, options)


# The reader for each file ending.
READERS: dict[str, Callable[[Path, ReadingOptions], Scan]] = {
    ".npy": _read_npy,
    ".npz": _read_npz,
    ".mat": _read_mat,
    ".h5": _read_hdf5,
    ".hdf5": _read_hdf5,
    ".mrd": _read_hdf5,
    ".cfl": bart.read,
    ".hdr": bart.read,
    ".dat": lambda path, options: options.noting_unused(
        twix.read(path, options), (*FOR_ARRAYS, "encoding")
    ),
}


def holds_kspace(path: Path) -> bool:
    """True if a file seems to hold raw MRI data, judged without reading its samples.

    Endings that image readers claim too (.npy, .npz, .h5, .hdf5) need a complex array or ISMRMRD
    data. For any other, it is enough that the ending is in `READERS`.
    """
    suffix = path.suffix.lower()
    if suffix == ".npy":
        with path.open("rb") as file:
            return npy_header(file, path.stat().st_size)[1].kind == "c"
    if suffix == ".npz":
        return any(dtype.kind == "c" for _, dtype in npz_headers(path).values())
    if suffix in (".h5", ".hdf5"):
        with open_hdf5(path) as file:
            return bool(ismrmrd.raw_groups(file)) or any(
                d.dtype.kind == "c" for d in _datasets(file).values()
            )
    return suffix in READERS


def read_kspace(
    path: PathLike,
    *,
    slices: int | slice | Sequence[int] | None = None,
    variable: str | None = None,
    coil_axis: int | Literal["auto"] | None = "auto",
    axis_names: AxisNames = None,
    axes: Sequence[str] | None = None,
    domain: str | None = None,
    centre: str | None = None,
    trajectory: Any = None,
    trajectory_units: str | None = None,
    image_shape: Sequence[int] | None = None,
    spokes_per_frame: int | None = None,
    encoding: int | None = None,
    echoes: int | None = None,
    progress: ProgressOption = None,
) -> Scan:
    """Read raw MRI data: ISMRMRD, fastMRI, BART, Siemens twix, MATLAB, .npy or .npz.

    Most files need no keywords. Where a file can be read in several ways, the error names the
    keyword and its choices.

    Parameters
    ----------
    slices
        Read only these, counted in order of position.
    variable
        Which of a file's arrays or data sets is the k-space.
    coil_axis
        For a plain array: its coil axis, or None.
    axis_names, axes
        For a plain array: a name for each axis, such as ("slice", "coil", "y", "x").
        `axis_names` also takes letters, such as "QCYX" for that.
    domain
        "kspace", or "image" to simulate k-space from complex images.
    centre
        Where zero frequency is: "middle" or "corner".
    trajectory
        For a radial or spiral scan: an array, a variable's name, or a BART or .npy file.
    trajectory_units, image_shape
        "cycles/pixel", "radians/pixel" or "cycles/fov", and the size of the image.
    spokes_per_frame
        Bin a golden-angle scan's consecutive spokes into frames.
    encoding
        Which of an ISMRMRD file's several encodings is wanted.
    echoes
        For a Pulseq scan with no labels: how many readouts follow each other on one line.

    Raises
    ------
    ValueError
        With the file's name and the cause, if it is ambiguous, damaged or not supported.
    """
    path = cfl.with_cfl_ending(Path(path).expanduser())
    options = ReadingOptions(
        slices,
        variable,
        coil_axis,
        names_of(axis_names, axes),
        domain,
        centre,
        trajectory,
        trajectory_units,
        image_shape,
        encoding,
        echoes,
    )
    with running(progress), portion(1, "Reading"), reading(path, "k-space"):
        if path.suffix.lower() not in READERS:
            raise FileError(f"{path.name} is not a known kind of raw file: {', '.join(READERS)}.")
        if isinstance(trajectory, os.PathLike) or _names_a_file(path, trajectory):
            units = trajectory_units or (
                "cycles/fov" if Path(trajectory).suffix != ".npy" else None
            )
            options = replace(
                options, trajectory=bart.read_trajectory(path, trajectory), trajectory_units=units
            )
        scan = READERS[path.suffix.lower()](path, options)
        if trajectory is not None and scan.trajectory is None:
            raise InputError("it is a Cartesian scan. Leave trajectory out.")
        if scan.trajectory is None:
            scan = options.noting_unused(scan, ("image_shape", "trajectory_units"))
        return scan if spokes_per_frame is None else binned(scan, spokes_per_frame)


def _names_a_file(path: Path, trajectory: Any) -> bool:
    """True if `trajectory` is text that names a file, rather than a variable in the scan's file."""
    if not isinstance(trajectory, str):
        return False
    has_variables = path.suffix.lower() in (".mat", ".npz", ".h5", ".hdf5")
    return not has_variables or Path(trajectory).suffix.lower() in (".cfl", ".hdr", ".npy")
