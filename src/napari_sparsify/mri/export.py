"""Writing a reconstructed image as a bare array, for NumPy or BART."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from ..core.errors import InputError
from ..core.files import VERSION
from ..core.output import replacing
from ..core.types import Array
from .formats.bart import AXES_HEADING, dimensions_of, pair_of
from .scan import Scan


def write_npy(path: Path, image: Array) -> None:
    # Given a real file, NumPy writes through C's buffer and misses an error in flushing it.
    image = np.ascontiguousarray(image)
    with replacing(path) as scratch, scratch.open("wb") as file:
        np.lib.format.write_array_header_1_0(file, np.lib.format.header_data_from_array_1_0(image))
        file.write(image.data)


def write_cfl(path: Path, image: Array, scan: Scan, names: Sequence[str]) -> None:
    """`names` are the image's axes, among which a "slice" may have turned out to be a "frame"."""
    renamed = dict(zip(scan.image_axes, names, strict=True))
    scan = replace(scan, axes=tuple(renamed.get(name, name) for name in scan.axes))
    where = [dimensions_of(scan)[name] for name in scan.image_axes]
    sizes = [1] * 16
    for place, size in zip(where, image.shape, strict=True):
        sizes[place] = size
    steps = scan.spacing and tuple(axis.step or 1.0 for axis in scan.image_geometry)
    creator = f"napari-sparsify {VERSION}; axes {scan.image_axes}; mm {steps}"
    space = " ".join(
        f"{name}={place}" for name, place in zip(scan.image_axes, where, strict=True) if place < 3
    )
    stored = image.transpose(np.argsort(where)).reshape(sizes)
    write_pair(path, stored, ["# Creator", creator, AXES_HEADING, space])


def write_pair(path: Path, values: Array, notes: Sequence[str] = ()) -> None:
    """`values` has BART's dimensions."""
    lines = ["# Dimensions", " ".join(map(str, values.shape)), *notes, ""]
    header = pair_of(path)[0]
    if header.exists() and b"# Dimensions" not in header.read_bytes()[: 2**16]:
        raise InputError(f"{header.name} is another program's file. Choose another name.")
    with replacing(header) as new_header, replacing(path) as new_values:
        new_header.write_text("\n".join(lines), newline="\n")
        new_values.write_bytes(values.astype("<c8").tobytes("F"))
