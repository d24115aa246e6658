"""Which DICOM files make one series, and what their headers say of its order."""

from __future__ import annotations

import filecmp
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from ..core.errors import InputError, optional
from ..core.files import reading
from ..core.types import Array

_IN_TIME = ("TemporalPositionIdentifier", "AcquisitionDate", "AcquisitionTime", "AcquisitionNumber")
_ORDER = ("EchoTime", *_IN_TIME, "TriggerTime", "InstanceNumber")
_TAGS = (
    *_ORDER,
    *("SOPInstanceUID", "SeriesInstanceUID", "SeriesNumber", "SeriesDescription", "ImageType"),
    *("Rows", "NumberOfFrames", "PhotometricInterpretation", "SamplesPerPixel", "BitsAllocated"),
    *("ImagePositionPatient", "ImageOrientationPatient", "PixelSpacing", "ImagerPixelSpacing"),
    *("FrameTime", "SliceVector", "GridFrameOffsetVector", "DoseGridScaling"),
    "PerFrameFunctionalGroupsSequence",
)
# Positions in mm, and direction cosines, that differ by less than these are the same.
_SAME_PLACE, _SAME_WAY = 0.01, 1e-3
# Slices may stray from an even grid by this share of their distance, as rounded positions do.
_STRAY = 0.1
UNEVEN = "slices of its series are missing, or are not evenly spaced."
UNEQUAL = "its echoes have unequal numbers of frames: some may be missing."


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


def _number(header: Any, keyword: str) -> float:
    return float(str(header.get(keyword) or 0).replace(":", "").strip() or 0)


def _is_slice(header: Any) -> bool:
    """Whether the file is one plane with a place, and not a mosaic or several frames."""
    placed = header.get("ImagePositionPatient") and header.get("ImageOrientationPatient")
    tiled = "MOSAIC" in (header.get("ImageType") or ())
    return bool(placed) and not tiled and _number(header, "NumberOfFrames") <= 1


def _of_frames(header: Any, sequence: str, keyword: str) -> list[Any]:
    groups = header.get("PerFrameFunctionalGroupsSequence", [])
    return [item.get(keyword) for group in groups for item in group.get(sequence, [])]


@dataclass(frozen=True)
class Series:
    """Files of one series that have one type and orientation."""

    headers: dict[Path, Any]

    @property
    def first(self) -> Any:
        return next(iter(self.headers.values()))

    @property
    def planes(self) -> int:
        return sum(int(_number(own, "NumberOfFrames")) or 1 for own in self.headers.values())

    @property
    def frames_stay_in_place(self) -> bool:
        places = _of_frames(self.first, "PlanePositionSequence", "ImagePositionPatient")
        return "SliceVector" not in self.first and all(own == places[0] for own in places)

    def _corner(self, file: Path) -> Array:
        return np.array(self.headers[file].ImagePositionPatient, float)

    @cached_property
    def slices(self) -> list[list[Path]]:
        """The files at each place, from the lowest up: by echo, and then by time."""
        files = sorted(self.headers, key=lambda f: [_number(self.headers[f], k) for k in _ORDER])
        if not all(map(_is_slice, self.headers.values())):
            return [files]
        normal = np.cross(*np.array(self.first.ImageOrientationPatient, float).reshape(2, 3))
        heights = np.array([self._corner(file) @ normal for file in files])
        rising = np.sort(heights)
        places = np.searchsorted(rising[1:][np.diff(rising) > _SAME_PLACE], heights, "right")
        return [[files[n] for n in np.flatnonzero(places == at)] for at in range(places.max() + 1)]

    def step(self) -> Array | None:
        """From slice to slice, if there are several. A series with holes is refused."""
        counts = Counter(_number(own, "EchoTime") for own in self.headers.values())
        if len(set(map(len, self.slices))) > 1:
            raise InputError(UNEVEN)
        if len(set(counts.values())) > 1:
            raise InputError(UNEQUAL)
        if len(self.slices) == 1:
            return None
        steps = np.diff([self._corner(own[0]) for own in self.slices], axis=0)
        step: Array = steps.mean(axis=0)
        if np.linalg.norm(steps - step, axis=1).max() > _STRAY * np.linalg.norm(step):
            raise InputError(UNEVEN)
        return step

    def new_numbers(self) -> dict[Path, int]:
        """dcm2niix trusts instance numbers to count volume by volume. These do, if they do not."""
        for slices in (self.slices[::-1], self.slices):
            files = [file for volume in zip(*slices, strict=True) for file in volume]
            keys = [
                (_number(self.headers[f], _ORDER[0]), _number(self.headers[f], _ORDER[-1]))
                for f in files
            ]
            if keys == sorted(set(keys)) or self.planes > len(files):
                return {}
        return {file: number for number, file in enumerate(files, 1)}

    def _frames(self) -> list[Any]:
        headers = [self.headers[file] for file in self.slices[0]]
        return [own for own in headers if own.get("EchoTime") == headers[0].get("EchoTime")]

    def triggers(self) -> list[float]:
        """In ms after the heartbeat."""
        times = _of_frames(
            self.first, "CardiacSynchronizationSequence", "NominalCardiacTriggerDelayTime"
        )
        times = times or [own.get("TriggerTime") for own in self._frames()]
        return list(dict.fromkeys(float(own or 0) for own in times))

    def clock_times(self) -> list[float]:
        """In ms after the first frame."""
        clocks = np.unique(
            [_number(own, "AcquisitionTime") for own in self._frames()], return_index=True
        )
        digits = clocks[0][np.argsort(clocks[1])]
        seconds = digits // 10_000 * 3600 + digits // 100 % 100 * 60 + digits % 100
        return list(np.round(1000 * ((seconds - seconds[0]) % 86_400), 3).tolist())


def series_in(files: Sequence[Path]) -> list[Series]:
    found: dict[tuple[Any, ...], dict[Path, Any]] = defaultdict(dict)
    seen: dict[str, Path] = {}
    for file in files:
        with reading(file, "DICOM"), file.open("rb") as stream:
            header = optional("pydicom", "formats").dcmread(stream, None, True, False, _TAGS)
            syntax = header.file_meta.get("TransferSyntaxUID")
            has_pixels = "Rows" in header and (stream.read(1) or (syntax and syntax.is_deflated))
            # A file that was exported twice is not a second time point.
            twin = seen.setdefault(str(header.get("SOPInstanceUID")), file)
            if has_pixels and (twin == file or not filecmp.cmp(twin, file, shallow=False)):
                key = _key(header)
                found[next((own for own in found if _alike(own, key)), key)][file] = header
    return [Series(found[key]) for key in sorted(found)]


def _key(header: Any) -> tuple[Any, ...]:
    """Water and fat, or a scout's views, often have one series."""
    way = tuple(map(float, header.ImageOrientationPatient)) if _is_slice(header) else ()
    names = (str(header.get(keyword)) for keyword in ("SeriesInstanceUID", "ImageType"))
    return _number(header, "SeriesNumber"), *names, way


def _alike(one: tuple[Any, ...], other: tuple[Any, ...]) -> bool:
    """Rounding the orientations would split a series that lies where they round apart."""
    if one[:-1] != other[:-1] or len(one[-1]) != len(other[-1]):
        return False
    return all(abs(a - b) < _SAME_WAY for a, b in zip(one[-1], other[-1], strict=True))
