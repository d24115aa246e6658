"""Joining a magnitude image with its phase, in whatever unit the scanner stored the phase."""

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
_TURN_TOLERANCE = 0.02
_SAMPLED_PLANES = 32


def _scaling(phase: Source) -> tuple[float, float]:
    """Estimate the length of a whole turn in the phase's units, and the value that means 0 rad.

    They follow from the range of a sample of its planes. A range that fills no usual turn is taken
    for radians if it lies within ±2π, and otherwise raises `InputError`. The angle in radians is
    ``(value - zero) * 2π / turn``, where the result is (turn, zero).
    """
    planes = [load(phase[at]) for at in sample_indices(tuple(phase.shape[:-2]), _SAMPLED_PLANES)]
    values = np.stack([as_double(plane) for plane in planes])
    if not np.isfinite(values).any():
        raise InputError("The phase has no finite values.")
    low, high = float(np.nanmin(values)), float(np.nanmax(values))
    wraps = any((np.abs(np.diff(values, axis=n)) > 0.8 * (high - low)).any() for n in (-2, -1))
    # Radians may happen to end at ±1, but would not jump from one end to the other.
    for turn in (length for length in _TURNS if wraps or length > 2):
        starts = [start for start in (0, -turn / 2) if abs(low - start) < _TURN_TOLERANCE * turn]
        if starts and abs(high - starts[0] - turn) < _TURN_TOLERANCE * turn:
            # In the integer units, `_TURNS[5:]`, the range starts at -π even if it is unsigned.
            return turn, starts[0] + turn / 2 if turn in _TURNS[5:] else 0
    if max(-low, high) > 2 * math.pi * (1 + _TURN_TOLERANCE):
        raise InputError(
            f"The phase runs from {low:.5g} to {high:.5g}, which is not one turn in any usual "
            "unit. Convert it to radians between -π and π."
        )
    return 2 * math.pi, 0


def is_phase(image: Image) -> bool:
    """Return True if an image is a phase, by its BIDS name or its DICOM or sidecar Image Type."""
    described = bids.description_in(getattr(image.axes.provenance, "sidecars", {}))
    kinds = described.get("ImageType")
    if isinstance(kinds, list) and {"P", "PHASE"} & set(map(str, kinds)):
        return not np.issubdtype(image.dtype, np.complexfloating)
    return "part-phase" in image.name.split("_")


def with_phase(magnitude: Any, phase: Any) -> Image:
    """Join a real `magnitude` and `phase` into a complex image with the magnitude's axes.

    Each is anything that `as_image` takes. The phase is reoriented to match, and must then have the
    same shape. Its unit is estimated from its range, and stated in a note. The result is lazy if
    either part is.
    """
    image, phase_image = as_image(magnitude), as_image(phase, "phase")
    if "c" in (np.dtype(image.dtype).kind, np.dtype(phase_image.dtype).kind):
        raise InputTypeError("With phase=, both it and the image must be real.")
    phase_image = reoriented(phase_image, image.axes, "phase")
    if image.shape != phase_image.shape:
        raise InputError(f"The phase has shape {phase_image.shape}, and the image {image.shape}.")
    turn, zero = _scaling(phase_image.data)
    dtype = output_dtype(image.dtype)

    def joined(modulus: Array, angle: Array) -> Array:
        radians = (angle.astype(dtype) - zero) * (2 * math.pi / turn)
        return modulus.astype(dtype) * np.exp(1j * radians)  # type: ignore[no-any-return]

    if is_lazy(image.data) or is_lazy(phase_image.data):
        moduli = as_dask(image.data)
        angles = as_dask(phase_image.data, moduli.chunks)
        data = moduli.map_blocks(joined, angles, dtype=np.result_type(dtype, np.complex64))
    else:
        data = joined(image.data, phase_image.data)
    note = f"The phase was read with {turn:.5g} as a whole turn."
    return replace(image, data=data, coarser=(), magnitude=False, notes=(*image.notes, note))


def phase_path_for(path: Path) -> Path:
    """Return the path for the phase of the magnitude image at `path`.

    A BIDS name gets "part-phase" for "part-mag", and any other gets "_phase" before its ending.
    """
    if "_part-mag_" in path.name:
        return path.with_name(path.name.replace("_part-mag_", "_part-phase_"))
    return path.with_name(f"{stem_of(path)}_phase{path.name[len(stem_of(path)) :]}")


def with_bids_phase(image: Image, path: Path) -> tuple[Image, Image | None]:
    """Join the image that was read from `path` with the BIDS phase file beside it.

    Returns the complex image and the phase as it was read. With no such file it returns the image
    and None, and likewise, with a note, if the phase does not fit.
    """
    if (file := bids.other_part(path, "mag", "phase")) is None:
        return image, None
    phase = read_image(file)
    try:
        return with_phase(image, phase), phase
    except InputError as error:
        return replace(image, notes=(*image.notes, f"{file.name} was not used. {error}")), None


def write_parts(image: Image, phase: Image, magnitude_file: PathLike, phase_file: Path) -> None:
    """Write a complex image as two files: its magnitude, and its phase in radians.

    The phase file inherits the header and sidecars of `phase`, the input's phase image. The
    magnitude is written last, so that its presence shows that both are done.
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
