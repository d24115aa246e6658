"""NumPy's .npy files, which hold an array and nothing of its axes."""

import io
import math
import operator
import os
from functools import partial
from pathlib import Path

import numpy as np

from ..core.axes import Axes
from ..core.errors import InputError
from ..core.files import npy_header
from ..core.image import Image
from ..core.output import Output
from .pixels import Pixels
from .record import Slots
from .scenes import Scene, lazy_array, mapped_unit


def read(path: Path) -> list[Scene]:
    """Return a .npy file as one scene with unnamed axes, read through a memory map."""
    with path.open("rb") as file:
        shape, dtype = npy_header(file, path.stat().st_size)
    if dtype.kind not in "biufc" or len(shape) < 2:
        raise InputError(f"it holds {dtype} of shape {shape}, which is no image.")
    opener = partial(np.load, path.absolute(), mmap_mode="r")
    data = lazy_array([path], opener, operator.getitem, shape, mapped_unit(shape), dtype)
    return [Scene(Image(data, Axes.unnamed(shape)), (path,))]


def check(path: Path, axes: Axes) -> Slots:
    """Return slots that keep every axis where it is. Any array can be written."""
    return Slots(axes, {str(place): place for place in range(len(axes))})


def write(output: Output, image: Image, pixels: Pixels) -> None:
    """Write the pixels as a .npy file in C order."""
    fields = {"descr": pixels.dtype.str, "fortran_order": False, "shape": image.shape}
    np.lib.format.write_array_header_1_0(header := io.BytesIO(), fields)
    if pixels.begin(output, image):
        output.partial.write_bytes(header.getvalue())
        os.truncate(output.partial, header.tell() + math.prod(image.shape) * pixels.dtype.itemsize)
    pixels.fill_raw(output, header.tell())
    output.finish()
