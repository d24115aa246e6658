"""Reading DICOM images, from what dcm2niix makes of each series."""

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
from ..core.errors import InputError, import_optional
from ..core.files import reading
from ..core.image import Image
from ..core.runtime import steps
from ..core.scratch import blaming_temporary_folder
from ..core.types import Array
from .dcm2niix import Volume, convert
from .dicom_series import UNEQUAL, Series, is_dicom, series_in, series_of
from .nifti import Provenance, header_for, is_magnitude_type, with_affine
from .scenes import Identity, Scene, lazy_array, plane_chunks, refused

# These fields of dcm2niix's NIfTI header are kept for a NIfTI file of the result.
_ACQUISITION_FIELDS = (
    "dim_info",
    "slice_code",
    "slice_start",
    "slice_end",
    "slice_duration",
    "descrip",
)
_DERIVED_NOTE = (
    "The volumes that the scanner derived from the others, such as the trace, were left out."
)
_IRREGULAR_NOTE = (
    "Its frames are not evenly spaced in time, or some are missing. Its step is their mean."
)
# The largest ratio of two intervals between frames that a clock's jitter can explain.
_MOST_JITTER = 1.5


def read(path: Path) -> list[Scene]:
    """Return the scenes of all series in a folder, or of the one series that a file is part of."""
    folder = path if path.is_dir() else path.parent
    files = [f for f in folder.iterdir() if not f.name.startswith(".") and is_dicom(f)]
    if not path.is_dir():
        wanted = series_of(path)
        files = [file for file in files if series_of(file) == wanted]
    return read_files(files)


def read_files(files: Sequence[Path]) -> list[Scene]:
    """Return the scenes of these DICOM files: one for each series and kind of image.

    A series that cannot be converted gives a refused scene.
    """
    all_series = series_in(sorted(map(Path.absolute, files)))
    return [scene for series in steps(all_series) for scene in _scenes(series)]


def _scenes(series: Series) -> list[Scene]:
    """Return a scene for each kind of image in a series, or one refused scene.

    Though their pixels are lazy, the whole series is converted now, into a temporary file.
    """
    files, first = tuple(series.headers), series.first
    name = " ".join(str(first.get(k) or "") for k in ("SeriesNumber", "SeriesDescription")).strip()
    identity = Identity(files)
    try:
        images = _images(series)
    except InputError as error:
        return [refused(name, files, str(error))]
    identity.check(files)
    scenes = []
    for number, image in enumerate(images):
        reopen = partial(_convert_again, identity, files, number)
        unit = plane_chunks(image.shape, 2 + image.axes.colour)
        # The pixels are in our temporary copy, so a read need not check every file for changes.
        data = lazy_array(
            files[:1], reopen, getitem, image.shape, unit, image.dtype, handle=image.data
        )
        scenes.append(Scene(replace(image, data=data, name=f"{name} {image.name}".strip()), files))
    return scenes


def _convert_again(identity: Identity, files: Sequence[Path], number: int) -> Any:
    """Run dcm2niix again, and return the pixels of the series's image `number`.

    The lazy array calls this where the first temporary copy is not open, as in another process.
    """
    identity.check(files)
    return _images(series_in(files)[0])[number].data


def _images(series: Series) -> list[Image]:
    """Return one image for each kind that the series holds, such as magnitude and phase."""
    header, syntax = series.first, series.first.file_meta.TransferSyntaxUID
    if header.get("PhotometricInterpretation") == "PALETTE COLOR":
        raise InputError("its pixels are numbers in a palette. Save it as grey or RGB.")
    if header.get("SamplesPerPixel") != 3 or not _can_decode(syntax):
        return _converted(series, None)
    if header.BitsAllocated > 16:
        raise InputError("its colours have over 16 bits. Save it with fewer.")
    # dcm2niix knows few of the ways in which colours are stored, so it gets them one by one.
    return [
        replace(
            rgb[0],
            data=np.stack([colour.data for colour in rgb], axis=-1),
            axes=replace(rgb[0].axes.inserted(rgb[0].ndim, Axis.named("rgb", 3)), provenance=None),
        )
        for rgb in zip(*(_converted(series, colour) for colour in range(3)), strict=True)
    ]


def _can_decode(syntax: Any) -> bool:
    """Return True if pydicom can decode pixels in this transfer syntax, with what is installed."""
    pixels = import_optional("pydicom.pixels", "formats")
    try:
        return bool(not syntax.is_compressed or pixels.get_decoder(syntax).is_available)
    except NotImplementedError:  # pydicom has no decoder at all, as for video
        return False


def _converted(series: Series, colour: int | None) -> list[Image]:
    """Run dcm2niix on a series, or on one `colour` of it, and return an image for each kind.

    `colour` is 0, 1 or 2 for red, green or blue. A kind is a `Volume.kind`, such as the phase.
    """
    step, numbers = series.step(), series.new_numbers()
    with blaming_temporary_folder(), tempfile.TemporaryDirectory() as name:
        files = [
            _prepared(file, header, numbers.get(file), colour, Path(name, f"{place}.dcm"))
            for place, (file, header) in enumerate(series.headers.items())
        ]
        volumes, derived = convert(files, series.planes, Path(name))
        kinds = sorted({volume.kind for volume in volumes})
        images = [_image([v for v in volumes if v.kind == kind], series, step) for kind in kinds]
    notes = (_DERIVED_NOTE,) if derived else ()
    return [replace(image, notes=image.notes + notes) for image in images]


def _prepared(file: Path, header: Any, number: int | None, colour: int | None, copy: Path) -> Path:
    """Return the file if dcm2niix reads it correctly, or else write a `copy` that it does.

    The copy has the instance `number` and holds only the one `colour`, where those are given.
    """
    uid, syntax = import_optional("pydicom.uid", "formats"), header.file_meta.TransferSyntaxUID
    # dcm2niix takes the sign of JPEG 2000 values from the stream, where some scanners leave it out.
    unpack = syntax in uid.JPEG2000TransferSyntaxes and _can_decode(syntax)
    if number is None and colour is None and not (unpack or syntax.is_deflated):
        # On Windows, dcm2niix opens only names in the system's code page.
        return file if str(file).isascii() else Path(shutil.copyfile(file, copy))
    with reading(file, "DICOM"):
        dataset = import_optional("pydicom", "formats").dcmread(file)
        dataset.pop("IconImageSequence", None)
        if colour is not None or unpack:
            values = dataset.pixel_array if colour is None else dataset.pixel_array[..., colour]
            dataset.file_meta.TransferSyntaxUID = uid.ExplicitVRLittleEndian
            del dataset.PixelData
            dataset.set_pixel_data(
                values.astype(values.dtype.newbyteorder("<")), "MONOCHROME2", dataset.BitsStored
            )
        elif syntax.is_deflated:
            dataset.file_meta.TransferSyntaxUID = uid.ExplicitVRLittleEndian
        dataset.InstanceNumber = number or dataset.get("InstanceNumber")
    import_optional("pydicom", "formats").dcmwrite(copy, dataset)
    return copy


def _image(volumes: list[Volume], series: Series, step: Array | None) -> Image:
    """Join the volumes of one kind into an image with the axes (echo, t, z, y, x) and any colour.

    dcm2niix writes a volume for each echo, and on some scanners for each phase of a heartbeat. The
    image is named after their kind.

    `step` (3,) is the vector from one slice to the next, in mm in DICOM's patient coordinates. It
    is None unless the files are single slices at several positions.
    """
    keys = ("EchoTime", "TriggerDelayTime")
    grid = {tuple(float(v.description.get(key, 0)) for key in keys): v for v in volumes}
    echoes, triggers = (sorted(set(times)) for times in zip(*grid, strict=True))
    if len(volumes) != len(echoes) * len(triggers) or len({v.shape for v in volumes}) > 1:
        raise InputError(UNEQUAL)
    ordered = [grid[key] for key in product(echoes, triggers)]
    first, header = ordered[0], series.first
    frames, slices, rows, columns = first.shape
    frames *= len(triggers)
    affine = first.affine.copy()
    if step is not None:
        if slices != len(series.slices):
            raise InputError(f"dcm2niix finds {slices} slices at its {len(series.slices)} places.")
        # dcm2niix's step is too short under a gantry tilt. DICOM's x and y are opposite to NIfTI's.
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
    time = _time_axis(
        frames, triggers if len(triggers) > 1 else series.triggers(), description, series
    )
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
        axes = with_affine(axes, affine, "mm", "scanner")
    if len(echoes) > 1:
        description.pop("EchoNumber", None)
        description["EchoTime"] = echoes
    if not axes.colour:
        saved = header_for(axes)
        for name in _ACQUISITION_FIELDS:
            saved[name] = first.header[name]
        sidecars = {".json": json.dumps(description, indent=2).encode(), **first.tables}
        axes = Provenance(axes, saved, sidecars).attached()
    magnitude = (
        description.get("Modality") == "MR"
        and first.values()[2] == 0  # the intercept
        and not {"ph", "real", "imaginary", "fieldmaphz"} & set(first.kind.split("_"))
        and is_magnitude_type(description.get("ImageType", ()), is_mri=True)
    )
    return Image(
        data.reshape(axes.shape),
        axes,
        first.kind,
        magnitude=magnitude,
        notes=(_IRREGULAR_NOTE,) if _is_irregular(time.positions) else (),
    )


def _joined(volumes: list[Volume], factor: float) -> Array:
    """Return the volumes' scaled values, times `factor`, joined along their first axis.

    They are mapped from a temporary file with no name, which not even a killed process leaves
    behind.

    The result has the shape (frames of all volumes, z, y, x), with a last axis for any colours.
    """
    parts = [volume.values() for volume in volumes]
    scaled = any((slope * factor, intercept) != (1, 0) for _, slope, intercept in parts)
    dtype = np.result_type(*(values for values, *_ in parts), *([np.float32] if scaled else []))
    with tempfile.TemporaryFile() as file:
        for values, slope, intercept in parts:
            for volume in values:
                converted = (volume * slope + intercept) * factor if scaled else volume
                file.write(np.ascontiguousarray(converted, dtype).data)
        file.flush()
        return np.memmap(file, dtype, "r").reshape(-1, *parts[0][0].shape[1:])


def _is_irregular(times: Sequence[float]) -> bool:
    """Return True if the longest interval between `times` is over `_MOST_JITTER` × the shortest."""
    return len(times) > 2 and bool(np.diff(times).max() > _MOST_JITTER * np.diff(times).min())


def _time_axis(
    frames: int, triggers: list[float], described: Mapping[str, Any], series: Series
) -> Axis:
    """Return the axis of the frames in ms, from the best evidence that fits their number.

    In order, that is irregular acquisition times, the `triggers`, acquisition times that are
    further apart than the header says, and the header's frame time or TR.

    `triggers` are the frames' times after the heartbeat, in ms. `described` is dcm2niix's JSON
    sidecar, whose "RepetitionTime" is in seconds.
    """
    if frames == 1:
        return Axis.named("t", 1)
    clock = series.clock_times()
    repetition = round(1000 * described.get("RepetitionTime", 0), 6)
    step = series.first.get("FrameTime") or repetition
    # In a gradient-echo scan, TR is the time of one line and not of a frame.
    later_intervals = np.diff(clock)[1:]
    is_frame_time = series.is_echo_planar and not (
        len(later_intervals) and np.median(later_intervals) > _MOST_JITTER * step
    )
    if is_frame_time and step and len(clock) > 1 and not series.lacks_second_frame:
        # A multiband scan's first volume has the time of the reference scans before it.
        clock = np.r_[0, clock[1:] - clock[1] + min(step, clock[1])]
    stamps = clock.tolist()
    is_slower = len(clock) > 1 and np.diff(clock).mean() > _MOST_JITTER * step
    for times in (stamps if _is_irregular(stamps) else [], triggers, stamps if is_slower else []):
        if len(times) == frames and all(a < b for a, b in pairwise(times)):
            return Axis.at("t", times, "ms")
    return Axis.named("t", frames, step, "ms")
