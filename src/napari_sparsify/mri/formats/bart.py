"""BART's pairs of .cfl and .hdr files."""

import math
from pathlib import Path

import numpy as np

from ...core.errors import InputError
from ...core.types import Array
from ..scan import Scan
from .arrays import cartesian_scan, off_grid_scan
from .options import Options

DIMENSIONS = {3: "coil", 5: "echo", 10: "frame", 13: "slice"}
# BART's first dimension is the readout.
VOLUME_AXES = ("x", "z", "y")
_AVERAGE = 14


def pair_of(path: Path) -> tuple[Path, Path]:
    """The header and the values that either one's name stands for, in any case of the endings."""

    def with_ending(ending: str) -> Path:
        spellings = [path.with_suffix(ending), path.with_suffix(ending.upper())]
        own = [path] if path.suffix.lower() == ending else filter(Path.exists, spellings)
        return next(iter(own), spellings[0])

    return with_ending(".hdr"), with_ending(".cfl")


def read_cfl(path: Path) -> Array:
    """A read-only view of the file, with all 16 dimensions."""
    header, values = pair_of(path)
    if not (header.is_file() and values.is_file()):
        raise InputError(f"both {header.name} and {values.name} are needed, in one folder.")
    with header.open(encoding="utf-8-sig", errors="replace") as file:
        lines = [line.strip() for line in file.read(2**16).splitlines() if line.strip()]
    if "# Dimensions" not in lines[:-1]:
        raise InputError(f"{header.name} has no '# Dimensions'.")
    sizes = [int(word) for word in lines[lines.index("# Dimensions") + 1].split()]
    if min(sizes) < 1 or len(sizes) > 16 or 8 * math.prod(sizes) != values.stat().st_size:
        raise InputError(
            f"{header.name} declares {sizes}, but {values.name} holds "
            f"{values.stat().st_size // 8} values: it is truncated, or they are not a pair."
        )
    return np.memmap(values, "<c8", "r", shape=(*sizes, *[1] * (16 - len(sizes))), order="F")


def read(path: Path, options: Options) -> Scan:
    data = read_cfl(path)
    if data.shape[_AVERAGE] > 1:
        acquired = np.count_nonzero(data, axis=_AVERAGE, keepdims=True)
        data = data.sum(axis=_AVERAGE, keepdims=True) / np.maximum(acquired, 1).astype(np.float32)
    names = [DIMENSIONS.get(place, f"dimension{place}") for place in range(16)]
    if options.trajectory is not None:
        trajectory = options.trajectory
        if isinstance(trajectory, str | Path):
            trajectory = read_cfl(path.parent / trajectory)
        trajectory = np.squeeze(np.real(trajectory))
        if trajectory.shape != (3, *data.shape[1:3]) or trajectory[2].any():
            raise InputError(f"the trajectory must be 2D, with shape {(3, *data.shape[1:3])}.")
        names[1:3] = "sample", "shot"
        return off_grid_scan(path, data, names, trajectory[:2].T, None, options, "cycles/fov")
    space = [place for place in range(3) if data.shape[place] > 1]
    if len(space) < 2:
        raise InputError(f"its first three dimensions, {data.shape[:3]}, hold no plane.")
    for place, name in zip(space, VOLUME_AXES if len(space) == 3 else "yx", strict=True):
        names[place] = name
    return cartesian_scan(path, data, names, None, options)
