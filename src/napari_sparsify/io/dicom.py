"""DICOM images, from what dcm2niix makes of each series."""

import json
import shutil
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import pairwise, product
from operator import getitem
from pathlib import Path
from typing import Any

import numpy as np

from ..core.axes import Axes, Axis
from ..core.errors import InputError, optional
from ..core.files import reading
from ..core.image import Image
from ..core.runtime import steps
from ..core.scratch import blaming_temporary_folder
from ..core.types import Array
from .dcm2niix import Volume, convert
from .dicom_series import UNEQUAL, Series, is_dicom, series_in, series_of
from .nifti import Provenance, header_for, names_a_magnitude, placed
from .scenes import Identity, Scene, lazy_array, plane_chunks, refused

_ACQUISITION = ("dim_info", "slice_code", "slice_start", "slice_end", "slice_duration", "descrip")
_DERIVED = "The volumes that the scanner derived from the others, such as the trace, were left out."
_IRREGULAR = (
    "Its frames are not evenly spaced in time, or some are missing. Its step is their mean."
)
# The longest interval between frames over the shortest, as far as a clock's jitter explains it.
_JITTER = 1.5


def read(path: Path) -> list[Scene]:
    """All series in a folder, or the one that a file is part of."""
    folder = path if path.is_dir() else path.parent
    files = [f for f in folder.iterdir() if not f.name.startswith(".") and is_dicom(f)]
    if not path.is_dir():
        own = series_of(path)
        files = [file for file in files if series_of(file) == own]
    return read_files(files)


def read_files(files: Sequence[Path]) -> list[Scene]:
    found = series_in(sorted(map(Path.absolute, files)))
    return [scene for series in steps(found) for scene in _scenes(series)]


def _scenes(series: Series) -> list[Scene]:
    files, first = tuple(series.headers), series.first
    name = " ".join(str(first.get(k) or "") for k in ("SeriesNumber", "SeriesDescription")).strip()
    identity = Identity(files)
    try:
        images = _images(series)
    except InputError as error:
        return [refused(name, files, 0, str(error))]
    identity.check(files)
    scenes = []
    for number, image in enumerate(images):
        again = partial(_convert_again, identity, files, number)
        unit = plane_chunks(image.shape, 2 + image.axes.colour)
        # The pixels are a copy of our own, so a read need not look at every file.
        data = lazy_array(
            files[:1], again, getitem, image.shape, unit, image.dtype, handle=image.data
        )
        scenes.append(
            Scene(replace(image, data=data, name=f"{name} {image.name}".strip()), files, number)
        )
    return scenes


def _convert_again(identity: Identity, files: Sequence[Path], number: int) -> Any:
    identity.check(files)
    return _images(series_in(files)[0])[number].data


def _images(series: Series) -> list[Image]:
    """One for each kind, such as magnitude and phase."""
    header, syntax = series.first, series.first.file_meta.TransferSyntaxUID
    if header.get("PhotometricInterpretation") == "PALETTE COLOR":
        raise InputError("its pixels are numbers in a palette. Save it as grey or RGB.")
    if header.get("SamplesPerPixel") != 3 or not _decodes(syntax):
        return _converted(series, None)
    if header.BitsAllocated > 16:
        raise InputError("its colours have over 16 bits. Save it with fewer.")
    # dcm2niix knows few of the ways in which colours are stored, so it gets them one by one.
    return [
        replace(
            own[0],
            data=np.stack([colour.data for colour in own], axis=-1),
            axes=replace(own[0].axes.inserted(own[0].ndim, Axis.named("rgb", 3)), provenance=None),
        )
        for own in zip(*(_converted(series, colour) for colour in range(3)), strict=True)
    ]


def _decodes(syntax: Any) -> bool:
    pixels = optional("pydicom.pixels", "formats")
    return bool(not syntax.is_compressed or pixels.get_decoder(syntax).is_available)


def _converted(series: Series, colour: int | None) -> list[Image]:
    step, numbers = series.step(), series.new_numbers()
    with blaming_temporary_folder(), tempfile.TemporaryDirectory() as name:
        files = [
            _prepared(file, header, numbers.get(file), colour, Path(name, f"{place}.dcm"))
            for place, (file, header) in enumerate(series.headers.items())
        ]
        volumes, derived = convert(files, series.planes, Path(name))
        kinds = sorted({own.kind for own in volumes})
        images = [_image([v for v in volumes if v.kind == kind], series, step) for kind in kinds]
    return [replace(own, notes=own.notes + (_DERIVED,) * derived) for own in images]


def _prepared(file: Path, header: Any, number: int | None, colour: int | None, copy: Path) -> Path:
    """The file, or a `copy` that dcm2niix reads rightly."""
    uid, syntax = optional("pydicom.uid", "formats"), header.file_meta.TransferSyntaxUID
    # Its JPEG 2000 decoder takes the sign from the stream, where some scanners leave it out.
    unpack = syntax in uid.JPEG2000TransferSyntaxes and _decodes(syntax)
    if number is None and colour is None and not (unpack or syntax.is_deflated):
        # On Windows it opens only names in the system's code page.
        return file if str(file).isascii() else Path(shutil.copyfile(file, copy))
    with reading(file, "DICOM"):
        whole = optional("pydicom", "formats").dcmread(file)
        whole.pop("IconImageSequence", None)
        if colour is not None or unpack:
            values = whole.pixel_array if colour is None else whole.pixel_array[..., colour]
            whole.file_meta.TransferSyntaxUID = uid.ExplicitVRLittleEndian
            del whole.PixelData
            whole.set_pixel_data(
                values.astype(values.dtype.newbyteorder("<")), "MONOCHROME2", whole.BitsStored
            )
        elif syntax.is_deflated:
            whole.file_meta.TransferSyntaxUID = uid.ExplicitVRLittleEndian
        whole.InstanceNumber = number or whole.get("InstanceNumber")
    optional("pydicom", "formats").dcmwrite(copy, whole)
    return copy


def _image(volumes: list[Volume], series: Series, step: Array | None) -> Image:
    """dcm2niix keeps echoes apart, and on some scanners the phases of a heartbeat."""
    keys = ("EchoTime", "TriggerDelayTime")
    grid = {tuple(float(own.description.get(key, 0)) for key in keys): own for own in volumes}
    echoes, triggers = (sorted(set(own)) for own in zip(*grid, strict=True))
    if len(volumes) != len(echoes) * len(triggers) or len({own.shape for own in volumes}) > 1:
        raise InputError(UNEQUAL)
    ordered = [grid[key] for key in product(echoes, triggers)]
    first, header = ordered[0], series.first
    frames, slices, rows, columns = first.shape
    frames, affine = frames * len(triggers), first.affine.copy()
    if step is not None:
        if slices != len(series.slices):
            raise InputError(f"dcm2niix finds {slices} slices at its {len(series.slices)} places.")
        # Its own step is too short under a gantry tilt. DICOM's x and y point the other way.
        step = step * [-1, -1, 1]
        affine[:3, 2] = step * np.sign(step @ affine[:3, 2])
    elif offsets := np.atleast_1d(header.get("GridFrameOffsetVector") or [])[:slices].tolist():
        if (depth := Axis.at("z", offsets)).positions:
            raise InputError("its slices are not evenly spaced.")
        affine[:3, 2] *= (depth.step or 1) / np.linalg.norm(affine[:3, 2])
    elif slices == header.get("NumberOfFrames") and series.frames_stay_in_place:
        frames, slices = frames * slices, 1  # dcm2niix takes any frames for slices
    data = _joined(ordered, float(header.get("DoseGridScaling") or 1))
    pixel = header.get("PixelSpacing") or header.get("ImagerPixelSpacing") or (0, 0)
    description = dict(first.description)
    if confirmed := series.confirmed_repetition():
        # dcm2niix may take the mean interval, which one stray stamp spoils.
        description["RepetitionTime"] = confirmed / 1000
    time = _time(frames, triggers if len(triggers) > 1 else series.triggers(), description, series)
    items = [
        replace(Axis.at("echo", np.round(1000 * np.array(echoes), 6), "ms"), role="series")
        if len(echoes) > 1
        else Axis("echo", 1, "series"),
        time,
        Axis.named("z", slices),
        Axis.named("y", rows, pixel[0], "mm"),
        Axis.named("x", columns, pixel[1], "mm"),
        *(Axis.named("rgb", size) for size in data.shape[4:]),
    ]
    axes = Axes.of(items)
    if first.header["sform_code"]:
        axes = placed(axes, affine, "mm", "scanner")
    if len(echoes) > 1:
        description = {k: v for k, v in description.items() if k != "EchoNumber"} | {
            keys[0]: echoes
        }
    if not axes.colour:
        saved = header_for(axes)
        for name in _ACQUISITION:
            saved[name] = first.header[name]
        sidecars = {".json": json.dumps(description, indent=2).encode(), **first.tables}
        axes = Provenance(axes, saved, sidecars).attached()
    magnitude = description.get("Modality") == "MR" and first.values()[2] == 0
    magnitude = magnitude and not {"ph", "real", "imaginary", "fieldmaphz"} & set(
        first.kind.split("_")
    )
    magnitude = magnitude and names_a_magnitude(description.get("ImageType", ()), is_mri=True)
    return Image(
        data.reshape(axes.shape),
        axes,
        first.kind,
        magnitude=magnitude,
        notes=(_IRREGULAR,) * _is_irregular(time.positions),
    )


def _joined(volumes: list[Volume], factor: float) -> Array:
    """Their scaled values in one file without a name, which not even a kill leaves behind."""
    parts = [own.values() for own in volumes]
    scaled = any((slope * factor, shift) != (1, 0) for _, slope, shift in parts)
    dtype = np.result_type(*(own for own, *_ in parts), *[np.float32] * scaled)
    with tempfile.TemporaryFile() as file:
        for values, slope, shift in parts:
            for volume in values:
                own = (volume * slope + shift) * factor if scaled else volume
                file.write(np.ascontiguousarray(own, dtype).data)
        file.flush()
        return np.memmap(file, dtype, "r").reshape(-1, *parts[0][0].shape[1:])


def _is_irregular(times: Sequence[float]) -> bool:
    return len(times) > 2 and bool(np.diff(times).max() > _JITTER * np.diff(times).min())


def _time(frames: int, triggers: list[float], described: Mapping[str, Any], series: Series) -> Axis:
    if frames == 1:
        return Axis.named("t", 1)
    clock = series.clock_times()
    repetition = round(1000 * described.get("RepetitionTime", 0), 6)
    step = series.first.get("FrameTime") or repetition
    # In a gradient-echo scan, TR is the time of one line and not of a frame.
    later = np.diff(clock)[1:]
    is_frame_time = series.is_echo_planar and not (len(later) and np.median(later) > _JITTER * step)
    if is_frame_time and step and len(clock) > 1 and not series.lacks_second_frame:
        # A multiband scan's first volume has the time of the reference scans before it.
        clock = np.r_[0, clock[1:] - clock[1] + min(step, clock[1])]
    stamps = clock.tolist()
    is_slower = len(clock) > 1 and np.diff(clock).mean() > _JITTER * step
    for times in (stamps * _is_irregular(stamps), triggers, stamps * bool(is_slower)):
        if len(times) == frames and all(a < b for a, b in pairwise(times)):
            return Axis.at("t", times, "ms")
    return Axis.named("t", frames, step, "ms")
