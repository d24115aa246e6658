"""Scans, coil maps and trajectories in BART's files."""

import itertools
from collections.abc import Sequence
from dataclasses import replace
from os import PathLike
from pathlib import Path

import numpy as np

from ...core.errors import InputError
from ...core.files import VERSION
from ...core.types import Array
from ...io.cfl import DIMENSIONS, BartLayout, header_line, read_cfl
from ..naming import broadcasts
from ..scan import Scan
from .arrays import cartesian_scan, off_grid_scan
from .options import ReadingOptions

# Under this heading, the headers that we write give the dimension of each of the axes z, y and x.
_AXES_HEADING = "# Image axes"
# BART's dimensions for the sets of coil sensitivity maps, and for averages.
_SETS = 4
_AVERAGE = 14
# The dimensions for batch axes that BART has no name for, in order of preference.
_SPARE = (10, 11, 12, 9, 8, 7, 6, 15)


def dimensions_of(scan: Scan) -> dict[str, int]:
    """Return the number of BART's dimension for each of the `scan`'s axes, by the axis's name.

    A scan from a BART file keeps that file's dimensions. In any other, the readout comes first. But
    a 2D scan whose readout is unknown has y first. A batch axis for which no dimension is left is
    missing from the result.
    """
    space = scan.image_axes[len(scan.batch_axes) :]
    first_is_readout = scan.readout == "y" or (scan.readout is None and len(space) == 2)
    places = {name: place for place, name in enumerate(space if first_is_readout else space[::-1])}
    places |= {name: place for place, name in DIMENSIONS.items() if name in scan.axes}
    places |= scan.bart_dimensions
    spare = (place for place in _SPARE if place not in places.values())
    for name in scan.batch_axes:
        if name not in places and (place := next(spare, None)) is not None:
            places[name] = place
    return places


def read_maps(path: Path, scan: Scan) -> Array:
    """Read coil sensitivity maps (*batch, sets, coils, *grid) for the `scan` from a BART file.

    The file must have the dimensions that the scan has in BART, though a batch axis may have length
    1.
    """
    maps, places = read_cfl(path), dimensions_of(scan)
    space = [places[name] for name in scan.image_axes[len(scan.batch_axes) :]]
    if tuple(maps.shape[place] for place in space) != scan.grid:
        # A scan that is not from BART may have been handed to it in another order.
        fits = itertools.permutations(range(3), len(space))
        space = next((list(f) for f in fits if tuple(maps.shape[p] for p in f) == scan.grid), space)
    order = [*(places[name] for name in scan.batch_axes), _SETS, 3, *space]
    rest = [place for place in range(16) if place not in order]
    if any(maps.shape[place] > 1 for place in rest):
        raise InputError(f"its dimensions, {maps.shape}, are not those of the scan.")
    return np.array(maps.transpose(*order, *rest)).reshape([maps.shape[place] for place in order])


def read(path: Path, options: ReadingOptions) -> Scan:
    """Read k-space from a BART pair of files, averaging over its dimension of averages.

    It is non-Cartesian if the `options` hold a trajectory, with its 3 coordinates first.
    """
    data = read_cfl(path)
    if data.shape[_AVERAGE] > 1:
        acquired = np.count_nonzero(data, axis=_AVERAGE, keepdims=True)
        data = data.sum(axis=_AVERAGE, keepdims=True) / np.maximum(acquired, 1).astype(np.float32)
    names = [DIMENSIONS.get(place, f"dimension{place}") for place in range(16)]
    places = {
        name: place for place, name in enumerate(names) if place > 2 and data.shape[place] > 1
    }
    if options.trajectory is not None:
        trajectory = np.real(options.trajectory)
        if trajectory.shape[1:3] != data.shape[1:3] or len(trajectory) != 3:
            trajectory = np.squeeze(trajectory)
        trajectory = trajectory.reshape(trajectory.shape + (1,) * (16 - trajectory.ndim))
        if len(trajectory) != 3 or not broadcasts(trajectory.shape[1:], data.shape[1:]):
            raise InputError(
                f"the trajectory must have shape {(3, *data.shape[1:3])}, or frames too."
            )
        names[1:3] = "sample", "shot"
        is_2d = not trajectory[2].any()
        # The first coordinate runs down the image, and the third through its planes.
        points = np.moveaxis(trajectory[[0, 1] if is_2d else [2, 0, 1]], 0, -1)[None]
        scan = off_grid_scan(path, data, names, points, None, options, "cycles/fov")
        places |= {"y": 0, "x": 1, "z": 2} | ({"slice": 2} if "slice" not in places else {})
        return replace(scan, bart_dimensions=places)
    space = [place for place in range(3) if data.shape[place] > 1]
    if len(space) < 2:
        raise InputError(f"its first three dimensions, {data.shape[:3]}, hold no plane.")
    # BART's first dimension is the readout.
    known = _noted_axes(path) or dict(zip("xzy" if len(space) == 3 else "yx", space, strict=True))
    for name, place in known.items():
        names[place] = name
    scan = cartesian_scan(path, data, names, None, options)
    readout = names[0] if names[0] in known else None
    return replace(scan, readout=readout, bart_dimensions=places | known)


def layout_of(scan: Scan, names: Sequence[str]) -> BartLayout:
    """Return the dimensions and header lines with which the `scan`'s image is written for BART.

    `names` are the image's axes, among which a "slice" of the scan may have become a "frame".
    """
    batch = [replace(axis, name=name) for axis, name in zip(scan.batch, names, strict=False)]
    space_axes = scan.geometry.items[len(batch) :]
    scan = replace(scan, geometry=replace(scan.geometry, items=(*batch, *space_axes)))
    places = {name: dimensions_of(scan)[name] for name in scan.image_axes}
    steps = scan.spacing and tuple(axis.step or 1.0 for axis in scan.image_geometry)
    creator = f"napari-sparsify {VERSION}; axes {scan.image_axes}; mm {steps}"
    space = " ".join(f"{name}={place}" for name, place in places.items() if place < 3)
    return BartLayout(tuple(places.values()), ("# Creator", creator, _AXES_HEADING, space))


def _noted_axes(path: Path) -> dict[str, int]:
    """Return the spatial axes' dimensions if the header is one that we wrote, or else nothing."""
    noted = (header_line(path, _AXES_HEADING) or "").split()
    return {name: int(place) for name, _, place in (entry.partition("=") for entry in noted)}


def read_trajectory(path: Path, name: str | PathLike[str]) -> Array:
    """Load a trajectory from the .npy or BART file `name`, for the scan at `path`.

    A relative name is looked for in the working directory, and then beside the scan.
    """
    given = Path(name).expanduser()
    file = given if given.exists() or Path(f"{given}.cfl").exists() else path.parent / given
    return np.asarray(np.load(file) if file.suffix.lower() == ".npy" else read_cfl(file))
