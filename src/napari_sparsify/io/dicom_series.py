"""Which DICOM files make one series, and what their headers say of its order."""

from __future__ import annotations

import filecmp
import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import date
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from ..core.errors import InputError, optional
from ..core.files import reading
from ..core.types import Array

# What may put the images of one slice in order, from the best evidence to the weakest.
_IN_TIME = (
    "TemporalPositionIdentifier",
    "AcquisitionTime",
    "TriggerTime",
    "InstanceNumber",
    "AcquisitionNumber",
)
_TAGS = (
    *_IN_TIME,
    *("AcquisitionDate", "EchoTime", "RepetitionTime", "Manufacturer", "ScanningSequence"),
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
# Times that differ by less than this share are the same.
_SAME_TIME = 0.02
# In seconds. With no dates to tell, times of day this far apart have midnight between them.
_DAY = 86_400
_OVERNIGHT = 72_000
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
    """0 where there is none, as after an anonymiser has struck it out."""
    try:
        return float(str(header.get(keyword) or 0).replace(":", ""))
    except ValueError:
        return 0.0


def _values(headers: Sequence[Any], keyword: str) -> Array:
    """Each header's number. Times of day become seconds, which run on through midnight."""
    values = np.array([_number(own, keyword) for own in headers])
    if keyword != "AcquisitionTime":
        return values
    seconds = values // 10_000 * 3600 + values // 100 % 100 * 60 + values % 100
    dates = [str(own.get("AcquisitionDate")) for own in headers]
    with suppress(ValueError):  # an anonymiser may have struck them out
        days = np.array([date.fromisoformat(own).toordinal() for own in dates])
        seconds += _DAY * (days - days.min())
    is_past_midnight = (len(set(dates)) == 1) & (seconds < seconds.max() - _OVERNIGHT)
    return np.asarray(seconds + _DAY * is_past_midnight)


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
    def _places(self) -> list[list[Path]]:
        """The files at each place, from the lowest up."""
        files = list(self.headers)
        if not all(map(_is_slice, self.headers.values())):
            return [files]
        normal = np.cross(*np.array(self.first.ImageOrientationPatient, float).reshape(2, 3))
        heights = np.array([self._corner(file) @ normal for file in files])
        rising = np.sort(heights)
        places = np.searchsorted(rising[1:][np.diff(rising) > _SAME_PLACE], heights, "right")
        return [[files[n] for n in np.flatnonzero(places == at)] for at in range(places.max() + 1)]

    def _keys(self, files: Sequence[Path], keyword: str) -> list[tuple[float, float]]:
        headers = [self.headers[file] for file in files]
        return list(zip(_values(headers, "EchoTime"), _values(headers, keyword), strict=True))

    @cached_property
    def _ordered_by(self) -> str | None:
        """The first of `_IN_TIME` that tells apart all the images of each place and echo."""
        for keyword in _IN_TIME:
            if all(len(set(self._keys(own, keyword))) == len(own) for own in self._places):
                return keyword
        return None

    @cached_property
    def slices(self) -> list[list[Path]]:
        """The files at each place, from the lowest up: by echo, and then by time."""
        keyword = self._ordered_by or "InstanceNumber"
        return [
            [file for _, file in sorted(zip(self._keys(own, keyword), own, strict=True))]
            for own in self._places
        ]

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
        """Instance numbers that count volume by volume, as dcm2niix takes them to.

        There are none if the files' own do that, or if nothing shows the true order. Philips's
        files keep theirs too: dcm2niix sorts those by private tags that say more than ours.
        """
        is_philips = "philips" in str(self.first.get("Manufacturer")).lower()
        if is_philips or self._ordered_by is None or self.planes > len(self.headers):
            return {}
        for slices in (self.slices[::-1], self.slices):
            files = [file for volume in zip(*slices, strict=True) for file in volume]
            if (keys := self._keys(files, "InstanceNumber")) == sorted(set(keys)):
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

    @property
    def is_echo_planar(self) -> bool:
        """Whether its TR is known to be the time of a whole volume."""
        words = f"{self.first.get('ScanningSequence')} {self.first.get('ImageType')}"
        return bool(re.search(r"\b(EP|MOSAIC)\b", words))

    def clock_times(self) -> Array:
        """The distinct acquisition times of the frames, in ms after the first."""
        seconds = np.unique(_values(self._frames(), "AcquisitionTime"))
        return np.asarray(np.round(1000 * (seconds - seconds[0]), 3))

    def confirmed_repetition(self) -> float | None:
        """The header's TR in ms, if that is the usual time between frames after the first."""
        later, stated = np.diff(self.clock_times())[1:], _number(self.first, "RepetitionTime")
        return (
            stated if len(later) and abs(np.median(later) - stated) < _SAME_TIME * stated else None
        )

    @property
    def lacks_second_frame(self) -> bool:
        """Whether the acquisition numbers skip one there."""
        return bool(np.diff(_values(self._frames()[:2], "AcquisitionNumber")).sum() > 1)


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
