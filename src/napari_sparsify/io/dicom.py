"""DICOM series: which files make one, and the images in what dcm2niix makes of those."""

import filecmp
import json
import tempfile
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache, partial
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
from ..core.types import Array
from .dcm2niix import Volume, convert
from .nifti import Provenance, header_for, names_a_magnitude, placed
from .scenes import Identity, Scene, lazy_array, plane_chunks, refused

_TAGS = (
    *("SOPInstanceUID", "SeriesInstanceUID", "SeriesNumber", "SeriesDescription", "InstanceNumber"),
    *("Rows", "NumberOfFrames", "PhotometricInterpretation", "ImagePositionPatient", "TriggerTime"),
    *("FrameTime", "SliceVector", "GridFrameOffsetVector", "DoseGridScaling", "PixelSpacing"),
    *("ImagerPixelSpacing", "PerFrameFunctionalGroupsSequence"),
)
_ACQUISITION = ("dim_info", "slice_code", "slice_start", "slice_end", "slice_duration", "descrip")
_DERIVED = "The volumes that the scanner derived from the others, such as the trace, were left out."

Series = dict[Path, Any]


def is_dicom(path: Path) -> bool:
    """By its content: DICOM files often have no ending."""
    if not path.is_file() or path.name.upper() == "DICOMDIR":
        return False
    with path.open("rb") as file:
        return file.read(132)[128:] == b"DICM"


def series_of(file: Path) -> tuple[Path, str]:
    """The same for the files that are read together."""
    return file.absolute().parent, _series_uid(file, file.stat().st_mtime_ns)


@lru_cache(maxsize=2**16)  # a folder's files are looked at once for each of its series
def _series_uid(file: Path, changed_at: int) -> str:
    with reading(file, "DICOM"):
        header = optional("pydicom", "formats").dcmread(file, specific_tags=["SeriesInstanceUID"])
    return str(header.get("SeriesInstanceUID"))


def read(path: Path) -> list[Scene]:
    """All series in a folder, or the one that a file is part of."""
    folder = (path if path.is_dir() else path.parent).absolute()
    files = sorted(f for f in folder.iterdir() if not f.name.startswith(".") and is_dicom(f))
    if not path.is_dir():
        own = series_of(path)
        files = [file for file in files if series_of(file) == own]
    return [scene for series in steps(_series_in(files)) for scene in _scenes(series)]


def _series_in(files: Sequence[Path]) -> list[Series]:
    """Each has the headers of its files that hold pixels."""
    found: dict[tuple[int, str], Series] = defaultdict(dict)
    seen: dict[str, Path] = {}
    for file in files:
        with reading(file, "DICOM"), file.open("rb") as stream:
            header = optional("pydicom", "formats").dcmread(stream, None, True, False, _TAGS)
            has_pixels = "Rows" in header and (_is_deflated(header) or stream.read(1))
        # A file that was exported twice is not a second time point.
        twin = seen.setdefault(str(header.get("SOPInstanceUID")), file)
        if has_pixels and (twin == file or not filecmp.cmp(twin, file, shallow=False)):
            key = int(header.get("SeriesNumber") or 0), str(header.get("SeriesInstanceUID"))
            found[key][file] = header
    return [found[key] for key in sorted(found)]


def _is_deflated(header: Any) -> bool:
    return bool(header.file_meta.get("TransferSyntaxUID") == "1.2.840.10008.1.2.1.99")


def _scenes(series: Series) -> list[Scene]:
    files, first = tuple(series), next(iter(series.values()))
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
    return _images(_series_in(files)[0])[number].data


def _images(series: Series) -> list[Image]:
    """One for each kind, such as magnitude and phase."""
    if any(own.get("PhotometricInterpretation") == "PALETTE COLOR" for own in series.values()):
        raise InputError("its pixels are numbers in a palette. Save it as grey or RGB.")
    planes = sum(int(own.get("NumberOfFrames") or 1) for own in series.values())
    with tempfile.TemporaryDirectory() as name:
        folder, files = Path(name), list(series)
        for number, file in enumerate(files):
            if _is_deflated(series[file]):  # which dcm2niix does not read
                whole = optional("pydicom", "formats").dcmread(file)
                whole.file_meta.TransferSyntaxUID = "1.2.840.10008.1.2.1"
                files[number] = folder / f"{number}.dcm"
                whole.save_as(files[number])
        volumes, derived = convert(files, planes, folder)
        kinds = [
            [v for v in volumes if v.kind == kind] for kind in sorted({v.kind for v in volumes})
        ]
        return [replace(_image(own, series), notes=(_DERIVED,) * derived) for own in kinds]


def _image(volumes: list[Volume], series: Series) -> Image:
    """dcm2niix keeps echoes apart, and on some scanners the phases of a heartbeat."""
    keys = ("EchoTime", "TriggerDelayTime")
    grid = {tuple(float(own.description.get(key, 0)) for key in keys): own for own in volumes}
    echoes, triggers = (sorted(set(own)) for own in zip(*grid, strict=True))
    if len(volumes) != len(echoes) * len(triggers) or len({own.shape for own in volumes}) > 1:
        raise InputError("its echoes have unequal numbers of frames: some may be missing.")
    ordered = [grid[key] for key in product(echoes, triggers)]
    first, header = ordered[0], next(iter(series.values()))
    frames, slices, rows, columns = first.shape
    frames, affine = frames * len(triggers), first.affine.copy()
    if offsets := np.atleast_1d(header.get("GridFrameOffsetVector") or [])[:slices].tolist():
        if (depth := Axis.at("z", offsets)).positions:
            raise InputError("its slices are not evenly spaced.")
        affine[:3, 2] *= (depth.step or 1) / np.linalg.norm(affine[:3, 2])
    elif slices == header.get("NumberOfFrames") and _stays_in_place(header):
        frames, slices = frames * slices, 1  # dcm2niix takes any frames for slices
    data = _joined(ordered, float(header.get("DoseGridScaling") or 1))
    pixel = header.get("PixelSpacing") or header.get("ImagerPixelSpacing") or (0, 0)
    items = [
        replace(Axis.at("echo", np.round(1000 * np.array(echoes), 6), "ms"), role="series")
        if len(echoes) > 1
        else Axis("echo", 1, "series"),
        _time(frames, triggers if len(triggers) > 1 else _triggers(series), first, header),
        Axis.named("z", slices),
        Axis.named("y", rows, pixel[0], "mm"),
        Axis.named("x", columns, pixel[1], "mm"),
        *(Axis.named("rgb", size) for size in data.shape[4:]),
    ]
    axes = Axes.of(items)
    if first.header["sform_code"]:
        axes = placed(axes, affine, "mm", "scanner")
    description = dict(first.description)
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
    magnitude = magnitude and names_a_magnitude(description.get("ImageType", ()))
    return Image(data.reshape(axes.shape), axes, first.kind, magnitude=magnitude)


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


def _of_frames(header: Any, sequence: str, keyword: str) -> list[Any]:
    groups = header.get("PerFrameFunctionalGroupsSequence", [])
    return [item.get(keyword) for group in groups for item in group.get(sequence, [])]


def _stays_in_place(header: Any) -> bool:
    places = _of_frames(header, "PlanePositionSequence", "ImagePositionPatient")
    return "SliceVector" not in header and all(own == places[0] for own in places)


def _triggers(series: Series) -> list[float]:
    """The times after the heartbeat of one slice's frames, in their order."""
    headers = sorted(series.values(), key=lambda own: own.get("InstanceNumber") or 0)
    place = headers[0].get("ImagePositionPatient")
    times = _of_frames(
        headers[0], "CardiacSynchronizationSequence", "NominalCardiacTriggerDelayTime"
    )
    times = times or [
        h.get("TriggerTime") for h in headers if h.get("ImagePositionPatient") == place
    ]
    return list(dict.fromkeys(float(own or 0) for own in times))


def _time(frames: int, triggers: list[float], volume: Volume, header: Any) -> Axis:
    if frames == 1:
        return Axis.named("t", 1)
    if len(triggers) == frames and all(a < b for a, b in pairwise(triggers)):
        return Axis.at("t", triggers, "ms")
    repetition = round(1000 * volume.description.get("RepetitionTime", 0), 6)
    return Axis.named("t", frames, header.get("FrameTime") or repetition, "ms")
