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
from ..core.errors import InputError, import_optional, warn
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
# Our record's axes are used only while these fields of the header are unchanged.
_STANDARD_FIELDS = (
    "dim",
    "pixdim",
    "xyzt_units",
    "toffset",
    "sform_code",
    "srow_x",
    "srow_y",
    "srow_z",
)
_GEOMETRY_FIELDS = (
    *_STANDARD_FIELDS[1:],
    "qform_code",
    *(f"quatern_{x}" for x in "bcd"),
    *(f"qoffset_{x}" for x in "xyz"),
)
_NOT_MAGNITUDE_WORDS = {"DERIVED", "P", "PHASE", "R", "REAL", "I", "IMAGINARY", "MIXED", "VELOCITY"}
_COMMENT_CODE = 6  # of the header extension that holds our record
_LONGEST_AXIS = 2**15 - 1  # of NIfTI-1


def with_affine(axes: Axes, affine: Array, unit: str | None, frame: str | None) -> Axes:
    """Return the axes with the steps, origins and directions of x, y and z that `affine` gives.

    `affine` is 4×4, and maps voxel indices (x, y, z) to the world in `unit`. `frame` is NIfTI's
    name for that world, such as "scanner". `axes.every` must have all three roles.
    """
    roles = [axis.role for axis in axes.every]
    places = [roles.index(role) for role in "xyz"]  # type: ignore[arg-type]
    steps = np.linalg.norm(affine[:3, :3], axis=0)
    if not np.isfinite(affine).all() or not steps.all():
        raise InputError("its affine is damaged.")
    every = list(axes.every)
    matrix = np.eye(len(roles))
    for place, step, origin in zip(places, steps.tolist(), affine[:3, 3].tolist(), strict=True):
        every[place] = replace(every[place], step=step, unit=unit, origin=origin)
    matrix[np.ix_(places, places)] = affine[:3, :3] / steps
    items, omitted = tuple(every[: len(axes)]), tuple(every[len(axes) :])
    return replace(axes, items=items, omitted=omitted, frame=frame).directed(matrix)


def is_magnitude_type(image_type: Sequence[object], *, is_mri: bool) -> bool:
    """Return True if DICOM's Image Type, which BIDS copies, describes an MR magnitude image.

    A derived map does not count, since it has another kind of noise. GE and Siemens XA name the
    part only if it is not the magnitude, so an original image with no part counts if it `is_mri`,
    or if its type says diffusion or fMRI.
    """
    words = {str(entry).upper() for entry in image_type}
    if any("MAP" in word for word in words):  # such as GE's FIELDMAPHZ
        return False
    unnamed = (is_mri or bool(words & {"DIFFUSION", "FMRI"})) and "ORIGINAL" in words
    return not words & _NOT_MAGNITUDE_WORDS and (unnamed or bool(words & {"M", "MAGNITUDE"}))


def _is_magnitude(path: Path, sidecars: dict[str, bytes]) -> bool:
    """Return True if the file's BIDS name or its .json sidecar marks it as an MR magnitude."""
    described = bids.description_in(sidecars)
    if not isinstance(kinds := described.get("ImageType"), list):
        return "part-mag" in bids.stem_of_nifti(path).split("_")
    is_mri = described.get("Modality", "MR" if "EchoTime" in described else "") == "MR"
    other_part = re.search(r"_part-(?!mag)|_(ph|phase\w*|fieldmap\w*|real|imaginary)\.", path.name)
    return is_magnitude_type(kinds, is_mri=is_mri) and not other_part


@dataclass(frozen=True)
class Provenance:
    """What a scan passes on to a NIfTI file of its result. It is carried as `Axes.provenance`.

    `axes` are those that the scan was read with, `header` is its nibabel header or None, and
    `sidecars` are its sidecars' contents by their endings.
    """

    axes: Axes
    header: Any
    sidecars: dict[str, bytes]

    def attached(self) -> Axes:
        """Return `axes` with this as their provenance."""
        return replace(self.axes, provenance=self)


def _standard_fields(header: Any) -> list[Any]:
    return [header[name].tolist() for name in _STANDARD_FIELDS]


def _record_in(extension: Any) -> dict[str, Any] | None:
    """Return our record if this header extension holds it, and otherwise None."""
    if extension.get_code() != _COMMENT_CODE:
        return None
    return parse_record(extension.get_content().rstrip(b"\0").decode("latin-1"))


def _open(path: Path) -> Any:
    return import_optional("nibabel", "formats").load(path, mmap=False).dataobj


def _read(proxy: Any, key: Region) -> Array:
    """Read the region `key` from nibabel's `proxy`, whose axes are in the reverse order."""
    if proxy.dtype.names:  # RGB
        values = proxy[key[:-1][::-1]].T
        return np.stack([values[name] for name in proxy.dtype.names], axis=-1)
    return np.asarray(proxy[key[::-1]].T)


def read(path: Path) -> list[Scene]:
    """Return a NIfTI file as one scene, whose axes carry its header and its BIDS sidecars.

    A .nii.gz is read whole whenever any part of it is needed, so it must fit in memory.
    """
    volume = import_optional("nibabel", "formats").load(path, mmap=False)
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
        axes = with_affine(axes, volume.affine, unit, header.get_value_label(codes[0]))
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
    return [Scene(image, (path,), record)]


def _nearest_unit(unit: str | None) -> str | None:
    """Return the unit of NIfTI's that is closest in size to this one, or None if it is unknown."""
    if unit not in UNITS:
        return None
    symbols = [symbol for symbol in _UNITS if quantity_of(symbol) == quantity_of(unit)]
    # The 0.1 settles a tie in favour of the smaller unit.
    return min(symbols, key=lambda symbol: abs(np.log(UNITS[symbol].size / UNITS[unit].size) + 0.1))


def _header(slots: Slots, dtype: np.dtype[Any]) -> Any:
    """Return a new header for these axes: NIfTI-1, or NIfTI-2 if an axis is too long for that."""
    nibabel = import_optional("nibabel", "formats")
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
        directions = affine[:3, :3] / np.abs(steps)
        if np.allclose(directions.T @ directions, np.eye(3), atol=1e-4):  # a qform holds no shear
            header.set_qform(affine, slots.axes.frame or "aligned")
    interval = convert(time.step, time.unit, duration) if time.step else 1.0
    header.set_zooms(np.abs([*steps, interval, 1.0])[:count])
    header["toffset"] = convert(time.origin, time.unit, duration)
    header["descrip"] = f"{KEY} {VERSION}{'' if slots.axes.frame else '; orientation unknown'}"
    return header


def _geometry(header: Any) -> Array:
    """Return a header's affine, time step and time offset as one vector, for comparing.

    They are in metres and seconds, where the header has units.
    """
    symbols = {name: symbol for symbol, name in _UNITS.items()}
    length, duration = (
        UNITS[symbols[u]].size if u in symbols else 1 for u in header.get_xyzt_units()
    )
    time = np.array([*header.get_zooms()[3:4], header["toffset"]])
    return np.append(header.get_best_affine()[:3] * length, time * duration)


def _squeezed_axes(axes: Axes) -> Axes:
    """Return the axes without those of length 1, as `read_image` gives them."""
    return restored(Image(np.broadcast_to(0, axes.shape), axes), None).axes


def _squeezed_shape(header: Any) -> list[int]:
    return [size for size in header.get_data_shape() if size > 1]


def _inherited(slots: Slots, dtype: np.dtype[Any]) -> tuple[Any, dict[str, bytes]]:
    """Return the header and the sidecars to write, keeping the scan's as far as they still apply.

    An image with no `Provenance`, or with another shape than its scan, gets a new header and no
    sidecars. One whose geometry has changed gets the scan's header with the new geometry.

    If that mirrors the image, the .bvec is left out.
    """
    fresh = _header(slots, dtype)
    source = slots.axes.provenance
    source = source if hasattr(source, "header") else None
    if source is None or slots.axes.colour:
        return fresh, {}
    # The header that the scan would get as it was read shows what has changed since.
    before = _header(slots_of(_squeezed_axes(source.axes)), dtype)
    if _squeezed_shape(fresh) != _squeezed_shape(before):
        return fresh, {}
    header = fresh
    if source.header is not None and _squeezed_shape(source.header) == _squeezed_shape(fresh):
        header = source.header.copy()
        header.set_data_dtype(dtype)
        header.set_slope_inter(1, 0)
        header["vox_offset"], header["magic"] = 0, header.single_magic
        header.extensions[:] = [entry for entry in header.extensions if not _record_in(entry)]
        header = header if header.endianness == fresh.endianness else _byteswapped(header)
    old, new = _geometry(before), _geometry(fresh)
    if header is not fresh and not (old.shape == new.shape and np.allclose(old, new, 1e-5, 1e-9)):
        header["dim"] = fresh["dim"]
        for name in _GEOMETRY_FIELDS:
            header[name] = fresh[name]
    # FSL's directions change their sign with the handedness of the voxels.
    mirrored = np.linalg.det(before.get_best_affine()) * np.linalg.det(fresh.get_best_affine()) < 0
    return header, {k: v for k, v in source.sidecars.items() if not (mirrored and k == ".bvec")}


def _byteswapped(header: Any) -> Any:
    """Return the header in the other byte order, with the extensions that nibabel would drop."""
    swapped = header.as_byteswapped()
    swapped.extensions[:] = header.extensions
    return swapped


def slots_of(axes: Axes) -> Slots:
    """Return where each axis is stored in NIfTI, or raise `InputError` if they do not fit."""
    return Slots.of(axes, "CTZYX", "NIfTI", volume=True)


def header_for(axes: Axes) -> Any:
    """Return a new float32 header for these axes, with time in seconds as MRI programs assume.

    Axes of length 1 are left out first.
    """
    axes = _squeezed_axes(axes)
    return _header(
        slots_of(replace(axes, items=tuple(a.in_unit("s") for a in axes))), np.dtype("f4")
    )


def sidecars_of(slots: Slots) -> dict[str, bytes]:
    """Return the scan's sidecars that still apply to an image with these slots, by ending."""
    return _inherited(slots, np.dtype("f4"))[1]


def check(path: Path, axes: Axes) -> Slots:
    """Return where each axis is stored, or raise `InputError` if it cannot be written at `path`.

    That is so if the axes do not fit, or if a sidecar would replace another image's.
    """
    bids.check_sidecars(path, bids.for_name(path, sidecars_of(slots := slots_of(axes))))
    return slots


def write(output: Output, image: Image, pixels: Pixels) -> None:
    """Write a .nii or .nii.gz file with our record in its header, and the sidecars beside it."""
    header, sidecars = _inherited(slots := pixels.slots, pixels.dtype)
    record = json.dumps(slots.record(image.settings, _standard_fields(header)))
    nibabel = import_optional("nibabel", "formats")
    header.extensions.append(nibabel.nifti1.Nifti1Extension(_COMMENT_CODE, record.encode()))
    with output.partial.open("wb" if pixels.begin(output, image) else "rb+") as file:
        header.write_to(file)
    pixels.fill_raw(output, header.get_data_offset())
    if is_gzipped := output.path.name.lower().endswith(".gz"):
        with (
            output.partial.open("rb") as file,
            output.spare.open("wb") as out,
            gzip.GzipFile("", "wb", 1, out, 0) as compressor,  # fastest, with no name or time
        ):
            shutil.copyfileobj(file, compressor)
    bids.write_sidecars(output.path, sidecars := bids.for_name(output.path, sidecars))
    if stale := bids.stale_sidecars(output.path, sidecars):
        warn(f"Check {', '.join(stale)}: this image has no such file.", stacklevel=4)
    output.finish(output.spare if is_gzipped else None)
