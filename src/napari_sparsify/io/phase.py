"""Joining a magnitude image with its phase, in whatever unit the scanner gave that."""

from __future__ import annotations

import math
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from ..core.alignment import reoriented
from ..core.arrays import as_dask, as_double, is_lazy, load, output_dtype
from ..core.errors import InputError, InputTypeError
from ..core.image import Image, as_image
from ..core.memory import require_memory
from ..core.slices import sample_indices
from ..core.types import Array, PathLike, Source
from . import bids
from .formats import read_image, stem_of, write_image

# The length of a whole turn: in radians, degrees, milliradians, turns, half turns and integers.
_TURNS = (2 * math.pi, 360, 2000 * math.pi, 1, 2, *(2**bits for bits in (8, 12, 13, 16)))
# A phase that wraps fills its turn to within this share.
_FILLED = 0.02
_SAMPLED_PLANES = 32


def _scaling(phase: Source) -> tuple[float, float]:
    """The length of a turn, and the value that means 0."""
    planes = [load(phase[at]) for at in sample_indices(tuple(phase.shape[:-2]), _SAMPLED_PLANES)]
    values = np.stack([as_double(plane) for plane in planes])
    if not np.isfinite(values).any():
        raise InputError("The phase has no finite values.")
    low, high = float(np.nanmin(values)), float(np.nanmax(values))
    wraps = any((np.abs(np.diff(values, axis=n)) > 0.8 * (high - low)).any() for n in (-2, -1))
    # Radians may happen to end at ±1, but would not jump from one end to the other.
    for turn in (own for own in _TURNS if wraps or own > 2):
        starts = [own for own in (0, -turn / 2) if abs(low - own) < _FILLED * turn]
        if starts and abs(high - starts[0] - turn) < _FILLED * turn:
            # Unsigned integers start at -π.
            return turn, starts[0] + turn / 2 if turn in _TURNS[5:] else 0
    if max(-low, high) > 2 * math.pi * (1 + _FILLED):
        raise InputError(
            f"The phase runs from {low:.5g} to {high:.5g}, which is not one turn in any usual "
            "unit. Convert it to radians between -π and π."
        )
    return 2 * math.pi, 0


def is_phase(image: Image) -> bool:
    """By its BIDS name, or by the Image Type that its DICOM file or its sidecar gives."""
    described = bids.description_in(getattr(image.axes.provenance, "sidecars", {}))
    if isinstance(kinds := described.get("ImageType"), list) and {"P", "PHASE"} & {
        *map(str, kinds)
    }:
        return not np.issubdtype(image.dtype, np.complexfloating)
    return "part-phase" in image.name.split("_")


def with_phase(magnitude: Any, phase: Any) -> Image:
    """The complex image, with the magnitude's axes. It is lazy if either part is."""
    image, other = as_image(magnitude), as_image(phase, "phase")
    if "c" in (np.dtype(image.dtype).kind, np.dtype(other.dtype).kind):
        raise InputTypeError("With phase=, both it and the image must be real.")
    other = reoriented(other, image.axes, "phase")
    if image.shape != other.shape:
        raise InputError(f"The phase has shape {other.shape}, and the image {image.shape}.")
    turn, zero = _scaling(other.data)
    dtype = output_dtype(image.dtype)

    def joined(size: Array, angle: Array) -> Array:
        radians = (angle.astype(dtype) - zero) * (2 * math.pi / turn)
        return size.astype(dtype) * np.exp(1j * radians)  # type: ignore[no-any-return]

    if is_lazy(image.data) or is_lazy(other.data):
        sizes = as_dask(image.data)
        angles = as_dask(other.data, sizes.chunks)
        data = sizes.map_blocks(joined, angles, dtype=np.result_type(dtype, np.complex64))
    else:
        data = joined(image.data, other.data)
    note = f"The phase was read with {turn:.5g} as a whole turn."
    return replace(image, data=data, coarser=(), magnitude=False, notes=(*image.notes, note))


def phase_beside(path: Path) -> Path:
    """Where the phase of the magnitude image at `path` goes."""
    if "_part-mag_" in path.name:
        return path.with_name(path.name.replace("_part-mag_", "_part-phase_"))
    return path.with_name(f"{stem_of(path)}_phase{path.name[len(stem_of(path)) :]}")


def with_bids_phase(image: Image, path: Path) -> tuple[Image, Image | None]:
    """The image from `path`, joined with its BIDS phase file, and that phase; or else as it is."""
    if (file := bids.other_part(path, "mag", "phase")) is None:
        return image, None
    phase = read_image(file)
    try:
        return with_phase(image, phase), phase
    except InputError as error:
        return replace(image, notes=(*image.notes, f"{file.name} was not used. {error}")), None


def write_parts(image: Image, phase: Image, magnitude_file: PathLike, phase_file: Path) -> None:
    """Write a complex image as its magnitude, and as radians with the description of `phase`.

    The magnitude comes last, so that it stands for both being done.
    """
    if hasattr(source := phase.axes.provenance, "header"):
        sidecars = source.sidecars
        if ".json" in sidecars:
            sidecars = bids.with_fields(sidecars, {"Units": "rad"})
        source = replace(source, header=source.header.copy(), sidecars=sidecars)
        source.header["cal_min"] = source.header["cal_max"] = 0
    require_memory(2 * image.nbytes, "Save the complex result from Python, which streams.")
    values = np.asarray(load(image.data))
    axes = replace(image.axes, provenance=source)
    write_image(phase_file, replace(image, data=np.angle(values), axes=axes))
    write_image(magnitude_file, replace(image, data=np.abs(values)))
