"""NIfTI, whose axes (x, y, z, t, ...) are read in reverse, as images have them in Python."""

from __future__ import annotations

import gzip
import json
import re
import shutil
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from ..core.axes import Axes, Axis
from ..core.errors import InputError, optional, warn
from ..core.files import VERSION
from ..core.image import Image
from ..core.memory import require_memory
from ..core.output import Output
from ..core.types import Array, Region
from ..core.units import UNITS, convert, quantity_of
from . import bids
from .pixels import Pixels
from .record import KEY, Slots, checked, parse_record, restored
from .scenes import Scene, lazy_array, plane_chunks

_NAMES = ("x", "y", "z", "t", "c", "", "")
_UNITS = {"m": "meter", "mm": "mm", "µm": "micron", "s": "sec", "ms": "msec", "µs": "usec"}
_STANDARD = ("dim", "pixdim", "xyzt_units", "toffset", "sform_code", "srow_x", "srow_y", "srow_z")
_PLACING = (
    *_STANDARD[1:],
    "qform_code",
    *(f"quatern_{x}" for x in "bcd"),
    *(f"qoffset_{x}" for x in "xyz"),
)
_NO_MAGNITUDE = {"DERIVED", "P", "PHASE", "R", "REAL", "I", "IMAGINARY", "MIXED", "VELOCITY"}
_COMMENT = 6  # the code of that kind of extension
_LONGEST_AXIS = 2**15 - 1  # of NIfTI-1


def placed(axes: Axes, affine: Array, unit: str | None, frame: str | None) -> Axes:
    """Put the axes "x", "y" and "z" where an affine from voxels to the world has them."""
    roles = [axis.role for axis in axes.every]
    places = [roles.index(role) for role in "xyz"]  # type: ignore[arg-type]
    steps = np.linalg.norm(affine[:3, :3], axis=0)
    if not np.isfinite(affine).all() or not steps.all():
        raise InputError("its affine is damaged.")
    every, matrix = list(axes.every), np.eye(len(roles))
    for place, step, origin in zip(places, steps.tolist(), affine[:3, 3].tolist(), strict=True):
        every[place] = replace(every[place], step=step, unit=unit, origin=origin)
    matrix[np.ix_(places, places)] = affine[:3, :3] / steps
    items, omitted = tuple(every[: len(axes)]), tuple(every[len(axes) :])
    return replace(axes, items=items, omitted=omitted, frame=frame).directed(matrix)


def names_a_magnitude(image_type: Sequence[object], *, is_mri: bool) -> bool:
    """For DICOM's Image Type, which BIDS copies. A derived map has another kind of noise.

    GE and Siemens XA do not name the part unless it is another one.
    """
    words = {str(own).upper() for own in image_type}
    if any("MAP" in word for word in words):  # such as GE's FIELDMAPHZ
        return False
    unnamed = (is_mri or bool(words & {"DIFFUSION", "FMRI"})) and "ORIGINAL" in words
    return not words & _NO_MAGNITUDE and (unnamed or bool(words & {"M", "MAGNITUDE"}))


def _is_magnitude(path: Path, sidecars: dict[str, bytes]) -> bool:
    """By BIDS: the file's name, or the description beside it."""
    described = bids.description_in(sidecars)
    if not isinstance(kinds := described.get("ImageType"), list):
        return "part-mag" in bids.stem_of_nifti(path).split("_")
    is_mri = described.get("Modality", "MR" * ("EchoTime" in described)) == "MR"
    other_part = re.search(r"_part-(?!mag)|_(ph|phase\w*|fieldmap\w*|real|imaginary)\.", path.name)
    return names_a_magnitude(kinds, is_mri=is_mri) and not other_part


@dataclass(frozen=True)
class Provenance:
    """A scan's NIfTI `header`, if it has one, its `sidecars`, and the `axes` it was read with."""

    axes: Axes
    header: Any
    sidecars: dict[str, bytes]

    def attached(self) -> Axes:
        return replace(self.axes, provenance=self)


def _standard_fields(header: Any) -> list[Any]:
    return [header[name].tolist() for name in _STANDARD]


def _record_in(extension: Any) -> dict[str, Any] | None:
    if extension.get_code() != _COMMENT:
        return None
    return parse_record(extension.get_content().rstrip(b"\0").decode("latin-1"))


def _open(path: Path) -> Any:
    return optional("nibabel", "formats").load(path, mmap=False).dataobj


def _read(proxy: Any, key: Region) -> Array:
    if proxy.dtype.names:  # RGB
        values = proxy[key[:-1][::-1]].T
        return np.stack([values[name] for name in proxy.dtype.names], axis=-1)
    return np.asarray(proxy[key[::-1]].T)


def read(path: Path) -> list[Scene]:
    volume = optional("nibabel", "formats").load(path, mmap=False)
    header, proxy = volume.header, volume.dataobj
    length, duration = header.get_xyzt_units()
    items: list[Axis] = []
    for name, size, step in zip(_NAMES, volume.shape, header.get_zooms(), strict=False):
        unit = {"t": duration, "c": None, "": None}.get(name, length)
        known = unit is not None and (step != 1 or unit != "unknown")
        # Single precision holds seven digits, and more would be noise.
        items.insert(0, Axis.named(name, size, float(f"{step:.7g}") if known else None, unit))
    if len(items) > 3:
        items[-4] = replace(items[-4], origin=float(header["toffset"]))
    colours = len(proxy.dtype.names or ())
    axes = Axes.of(
        [*items, *([Axis.named("rgb", colours)] if colours else [])],
        omitted=(Axis.named("z", 1),) if len(items) < 3 else (),
    )
    if codes := [form for form in ("sform_code", "qform_code") if header[form]]:
        unit = Axis.named("x", 1, 1.0, length).unit
        axes = placed(axes, volume.affine, unit, header.get_value_label(codes[0]))
    records = list(map(_record_in, header.extensions))
    record = checked(next(filter(None, records), None), _standard_fields(header))
    scaled = (proxy.slope, proxy.inter) != (1, 0)
    dtype = np.dtype(
        "u1" if colours else np.result_type(proxy.dtype, "f4") if scaled else proxy.dtype
    )
    chunk = plane_chunks(axes.shape, min(len(items), 3) + bool(colours))
    if path.suffix.lower() == ".gz":  # a compressed stream can only be read from its start
        require_memory(2 * np.prod(axes.shape, dtype=float) * dtype.itemsize, "Unzip it first.")
        chunk = axes.shape
    elif (
        path.stat().st_size
        < proxy.offset + np.prod(volume.shape, dtype=float) * proxy.dtype.itemsize
    ):
        raise InputError("it is truncated.")
    data = lazy_array([path], partial(_open, path.absolute()), _read, axes.shape, chunk, dtype)
    sidecars = bids.read_sidecars(path)
    magnitude = not any(records) and _is_magnitude(path, sidecars)
    image = Image(data, Provenance(axes, header, sidecars).attached(), magnitude=magnitude)
    return [Scene(image, (path,), 0, record)]


def _nearest_unit(unit: str | None) -> str | None:
    """The unit of NIfTI's that is closest to this one."""
    if unit not in UNITS:
        return None
    own = [other for other in _UNITS if quantity_of(other) == quantity_of(unit)]
    return min(own, key=lambda other: abs(np.log(UNITS[other].size / UNITS[unit].size) + 0.1))


def _header(slots: Slots, dtype: np.dtype[Any]) -> Any:
    nibabel = optional("nibabel", "formats")
    count = max("XYZTC".index(letter) for letter in (*slots.places, "Z")) + 1
    shape = [slots[letter].size for letter in "XYZTC"[:count]]
    header = nibabel.Nifti1Header() if max(shape) <= _LONGEST_AXIS else nibabel.Nifti2Header()
    header.set_data_shape(shape)
    header.set_data_dtype(dtype)
    length, duration = _nearest_unit(slots["X"].unit), _nearest_unit(slots["T"].unit)
    header.set_xyzt_units(
        _UNITS.get(length or "", "unknown"), _UNITS.get(duration or "", "unknown")
    )
    space, time = [slots[letter] for letter in "XYZ"], slots["T"]
    steps = [convert(axis.step, axis.unit, length) if axis.step else 1.0 for axis in space]
    affine = np.diag([*steps, 1.0])
    affine[:3, 3] = [convert(axis.origin, axis.unit, length) for axis in space]
    places = [slots.places[letter] for letter in "XYZ" if letter in slots.places]
    n = len(places)
    affine[:n, :n] = slots.axes.direction_matrix[np.ix_(places, places)] @ affine[:n, :n]
    # With both form codes at 0, NIfTI says that the orientation is unknown.
    located = slots.axes.frame or not np.array_equal(affine, np.diag(np.abs([*steps, 1.0])))
    if located:
        header.set_sform(affine, slots.axes.frame or "aligned")
        square = affine[:3, :3] / np.abs(steps)
        if np.allclose(square.T @ square, np.eye(3), atol=1e-4):  # a qform holds no shear
            header.set_qform(affine, slots.axes.frame or "aligned")
    interval = convert(time.step, time.unit, duration) if time.step else 1.0
    header.set_zooms(np.abs([*steps, interval, 1.0])[:count])
    header["toffset"] = convert(time.origin, time.unit, duration)
    header["descrip"] = f"{KEY} {VERSION}{'' if slots.axes.frame else '; orientation unknown'}"
    return header


def _geometry(header: Any) -> Array:
    """In metres and seconds, where the header has units."""
    symbols = {name: symbol for symbol, name in _UNITS.items()}
    length, duration = (
        UNITS[symbols[u]].size if u in symbols else 1 for u in header.get_xyzt_units()
    )
    time = np.array([*header.get_zooms()[3:4], header["toffset"]])
    return np.append(header.get_best_affine()[:3] * length, time * duration)


def _inherited(slots: Slots, dtype: np.dtype[Any]) -> tuple[Any, dict[str, bytes]]:
    """The scan's own header, and its sidecars, as far as they still describe the image."""
    fresh, source = _header(slots, dtype), slots.axes.provenance
    source = source if hasattr(source, "header") else None
    if source is None or slots.axes.colour:
        return fresh, {}
    # What was read, without its axes of length 1, as any image is.
    read = restored(Image(np.broadcast_to(0, source.axes.shape), source.axes), None).axes
    before = _header(slots_of(read), dtype)
    shapes = [[n for n in own.get_data_shape() if n > 1] for own in (fresh, before)]
    if shapes[0] != shapes[1]:
        return fresh, {}
    header = fresh
    if (
        source.header is not None
        and [n for n in source.header.get_data_shape() if n > 1] == shapes[0]
    ):
        header = source.header.copy()
        header.set_data_dtype(dtype)
        header.set_slope_inter(1, 0)
        header["vox_offset"], header["magic"] = 0, header.single_magic
        header.extensions[:] = [own for own in header.extensions if not _record_in(own)]
        header = header if header.endianness == fresh.endianness else _native(header)
    old, new = _geometry(before), _geometry(fresh)
    if header is not fresh and not (old.shape == new.shape and np.allclose(old, new, 1e-5, 1e-9)):
        header["dim"] = fresh["dim"]
        for name in _PLACING:
            header[name] = fresh[name]
    # FSL's directions change their sign with the handedness of the voxels.
    mirrored = np.linalg.det(before.get_best_affine()) * np.linalg.det(fresh.get_best_affine()) < 0
    return header, {k: v for k, v in source.sidecars.items() if not (mirrored and k == ".bvec")}


def _native(header: Any) -> Any:
    swapped = header.as_byteswapped()
    swapped.extensions[:] = header.extensions
    return swapped


def slots_of(axes: Axes) -> Slots:
    return Slots.of(axes, "CTZYX", "NIfTI", volume=True)


def header_for(axes: Axes) -> Any:
    """With time in seconds, which MRI programs take for granted."""
    axes = restored(Image(np.broadcast_to(0, axes.shape), axes), None).axes
    return _header(
        slots_of(replace(axes, items=tuple(a.in_unit("s") for a in axes))), np.dtype("f4")
    )


def sidecars_of(slots: Slots) -> dict[str, bytes]:
    return _inherited(slots, np.dtype("f4"))[1]


def check(path: Path, axes: Axes) -> Slots:
    bids.check_sidecars(path, bids.for_name(path, sidecars_of(slots := slots_of(axes))))
    return slots


def write(output: Output, image: Image, pixels: Pixels) -> None:
    header, sidecars = _inherited(slots := pixels.slots, pixels.dtype)
    record = json.dumps(slots.record(image.settings, _standard_fields(header)))
    nibabel = optional("nibabel", "formats")
    header.extensions.append(nibabel.nifti1.Nifti1Extension(_COMMENT, record.encode()))
    with output.partial.open("wb" if pixels.begin(output, image) else "rb+") as file:
        header.write_to(file)
    pixels.fill_raw(output, header.get_data_offset())
    if packed := output.path.name.lower().endswith(".gz"):
        with (
            output.partial.open("rb") as file,
            output.spare.open("wb") as out,
            gzip.GzipFile("", "wb", 1, out, 0) as packing,
        ):
            shutil.copyfileobj(file, packing)
    bids.write_sidecars(output.path, sidecars := bids.for_name(output.path, sidecars))
    if stale := bids.stale_sidecars(output.path, sidecars):
        warn(f"Check {', '.join(stale)}: this image has no such file.", stacklevel=4)
    output.finish(output.spare if packed else None)
