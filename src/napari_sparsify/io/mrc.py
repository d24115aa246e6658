"""MRC files from electron microscopes: a picture, a volume, or a stack of either."""

from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from ..core.axes import Axes, Axis
from ..core.errors import InputError, import_optional
from ..core.image import Image
from ..core.types import Array, Region
from .scenes import Scene, lazy_array, plane_chunks

_IMOD_STAMP = 1146047817


def _open(path: Path) -> Any:
    # Many programs leave out the format's stamp, which does not affect the pixels.
    return import_optional("mrcfile", "formats").mmap(path, mode="r", permissive=True)


def _read(file: Any, key: Region) -> Array:
    return np.asarray(file.data[key])


def read(path: Path) -> list[Scene]:
    """Return an MRC file as one scene, with its steps in Å."""
    with _open(path) as file:
        if file.data is None:
            raise InputError("it is truncated, or its header is damaged.")
        header, shape, dtype = file.header.copy(), file.data.shape, file.data.dtype
        # The header says which of x, y and z runs along the sections, the rows and the columns.
        order = [int(header[name]) for name in ("maps", "mapr", "mapc")]
        names = [
            "xyz"[number - 1] for number in (order if sorted(order) == [1, 2, 3] else (3, 2, 1))
        ]
        axes: list[Axis] = []
        for name, size in zip(reversed(names), reversed(shape), strict=False):
            step = float(header.cella[name]) / max(int(header[f"m{name}"]), 1)
            axes.insert(
                0, Axis.named(name, size, float(f"{step:.7g}"), "Å", float(header.origin[name]))
            )
        # A stack's pictures may be frames, tilts or particles. IMOD writes its volumes so too.
        if len(shape) == 3 and (
            path.suffix.lower() in (".mrcs", ".st", ".ali")
            or (file.is_image_stack() and path.suffix.lower() != ".rec")
        ):
            axes[0] = Axis("", shape[0])
    if len(shape) == 4:
        axes.insert(0, Axis("volume", shape[0], "slices"))
    data = lazy_array(
        [path], partial(_open, path.absolute()), _read, shape, plane_chunks(shape, 2), dtype
    )
    # The standard's bytes are signed. With IMOD's stamp, they are so only if a flag is set.
    # Those are the two 32-bit integers at byte 152 of the header.
    stamp, flags = np.frombuffer(header.tobytes(), header.nx.dtype, 2, 152)
    if dtype == np.int8 and stamp == _IMOD_STAMP and not flags & 1:
        data = data.view(np.uint8)
    return [Scene(Image(data, Axes.of(axes)), (path,))]
