"""Which DICOM files make one series, and what their headers say of its order.

A `header` is a pydicom dataset with only the `_TAGS`. A *slice* is a position in the body, and its
*frames* are its images over time.
"""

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

from ..core.errors import InputError, import_optional
from ..core.files import reading
from ..core.types import Array

# The tags that may put the images of one slice in order, from the best evidence to the weakest.
_TIME_ORDER_TAGS = (
    "TemporalPositionIdentifier",
    "AcquisitionTime",
    "TriggerTime",
    "InstanceNumber",
    "AcquisitionNumber",
)
_TAGS = (
    *_TIME_ORDER_TAGS,
    *("AcquisitionDate", "EchoTime", "RepetitionTime", "Manufacturer", "ScanningSequence"),
    *("SOPInstanceUID", "SeriesInstanceUID", "SeriesNumber", "SeriesDescription", "ImageType"),
    *("Rows", "NumberOfFrames", "PhotometricInterpretation", "SamplesPerPixel", "BitsAllocated"),
    *("ImagePositionPatient", "ImageOrientationPatient", "PixelSpacing", "ImagerPixelSpacing"),
    *("FrameTime", "SliceVector", "GridFrameOffsetVector", "DoseGridScaling"),
    "PerFrameFunctionalGroupsSequence",
)
# Positions that differ by less than this many mm are the same.
_POSITION_TOLERANCE = 0.01
# Direction cosines that differ by less than this are the same.
_DIRECTION_TOLERANCE = 1e-3
# Slices may stray from an even grid by this share of their distance, as rounded positions do.
_SPACING_TOLERANCE = 0.1
# Times that differ by less than this share are the same.
_TIME_TOLERANCE = 0.02
_SECONDS_A_DAY = 86_400
# With no dates to tell, times of day this far apart are taken to have midnight between them.
_OVERNIGHT_SECONDS = 72_000
UNEVEN = "slices of its series are missing, or are not evenly spaced."
UNEQUAL = "its echoes have unequal numbers of frames: some may be missing."


def is_dicom(path: Path) -> bool:
    """Return True if the file is DICOM, other than a DICOMDIR, judging by its content.

    DICOM files often have no ending.
    """
    if not path.is_file() or path.name.upper() == "DICOMDIR":
        return False
    with path.open("rb") as file:
        return file.read(132)[128:] == b"DICM"


def series_of(file: Path) -> tuple[Path, str]:
    """Return a DICOM file's folder and series UID, which files that are read together share."""
    return file.absolute().parent, _series_uid(file, file.stat().st_mtime_ns)


@lru_cache(maxsize=2**16)  # a folder's files are looked at once for each of its series
def _series_uid(file: Path, changed_at: int) -> str:
    """Return a file's series UID. `changed_at` only keeps the cache from giving a stale one."""
    with reading(file, "DICOM"):
        header = import_optional("pydicom", "formats").dcmread(
            file, specific_tags=["SeriesInstanceUID"]
        )
    return str(header.get("SeriesInstanceUID"))


def _number(header: Any, keyword: str) -> float:
    """Return a tag's value as a number, or 0 if it has none, as after anonymisation."""
    try:
        return float(str(header.get(keyword) or 0).replace(":", ""))
    except ValueError:
        return 0.0


def _values(headers: Sequence[Any], keyword: str) -> Array:
    """Return a tag's number in each header, as an array, with 0 where it has none.

    "AcquisitionTime", which is HHMMSS, becomes seconds since the first day's midnight.
    """
    values = np.array([_number(header, keyword) for header in headers])
    if keyword != "AcquisitionTime":
        return values
    seconds = values // 10_000 * 3600 + values // 100 % 100 * 60 + values % 100
    dates = [str(header.get("AcquisitionDate")) for header in headers]
    with suppress(ValueError):  # an anonymiser may have struck them out
        days = np.array([date.fromisoformat(text).toordinal() for text in dates])
        seconds += _SECONDS_A_DAY * (days - days.min())
    is_past_midnight = (len(set(dates)) == 1) & (seconds < seconds.max() - _OVERNIGHT_SECONDS)
    return np.asarray(seconds + _SECONDS_A_DAY * is_past_midnight)


def _is_slice(header: Any) -> bool:
    """Return True if the file is one plane with a position, and not a mosaic or several frames."""
    placed = header.get("ImagePositionPatient") and header.get("ImageOrientationPatient")
    tiled = "MOSAIC" in (header.get("ImageType") or ())
    return bool(placed) and not tiled and _number(header, "NumberOfFrames") <= 1


def _per_frame(header: Any, sequence: str, keyword: str) -> list[Any]:
    """Return a tag's value in each frame of an enhanced multi-frame file, or [] for any other."""
    groups = header.get("PerFrameFunctionalGroupsSequence", [])
    return [item.get(keyword) for group in groups for item in group.get(sequence, [])]


@dataclass(frozen=True)
class Series:
    """The files of one series that have one image type and orientation, with their `headers`."""

    headers: dict[Path, Any]

    @property
    def first(self) -> Any:
        """The header of the first file, which stands for what all the files share."""
        return next(iter(self.headers.values()))

    @property
    def planes(self) -> int:
        """The number of images in all its files, counting each frame of a multi-frame file."""
        return sum(int(_number(header, "NumberOfFrames")) or 1 for header in self.headers.values())

    @property
    def frames_stay_in_place(self) -> bool:
        """True unless the first file's header shows its frames to be at different positions."""
        places = _per_frame(self.first, "PlanePositionSequence", "ImagePositionPatient")
        return "SliceVector" not in self.first and all(place == places[0] for place in places)

    def _corner(self, file: Path) -> Array:
        """Return the position (3,) of a file's first pixel, in mm in patient coordinates."""
        return np.array(self.headers[file].ImagePositionPatient, float)

    @cached_property
    def _files_by_position(self) -> list[list[Path]]:
        """The files at each position along the slices' normal, from the lowest up.

        Unless every file is a single slice, they make one list.
        """
        files = list(self.headers)
        if not all(map(_is_slice, self.headers.values())):
            return [files]
        normal = np.cross(*np.array(self.first.ImageOrientationPatient, float).reshape(2, 3))
        heights = np.array([self._corner(file) @ normal for file in files])
        ascending = np.sort(heights)
        places = np.searchsorted(
            ascending[1:][np.diff(ascending) > _POSITION_TOLERANCE], heights, "right"
        )
        return [[files[n] for n in np.flatnonzero(places == at)] for at in range(places.max() + 1)]

    def _sort_keys(self, files: Sequence[Path], keyword: str) -> list[tuple[float, float]]:
        """Return each file's echo time, and its value of the tag `keyword`."""
        headers = [self.headers[file] for file in files]
        return list(zip(_values(headers, "EchoTime"), _values(headers, keyword), strict=True))

    @cached_property
    def _ordered_by(self) -> str | None:
        """The first of `_TIME_ORDER_TAGS` that tells apart the images of each position and echo."""
        for keyword in _TIME_ORDER_TAGS:
            if all(
                len(set(self._sort_keys(files, keyword))) == len(files)
                for files in self._files_by_position
            ):
                return keyword
        return None

    @cached_property
    def slices(self) -> list[list[Path]]:
        """The files of each slice, from the lowest up, sorted within it by echo and then time.

        Unless every file is a single slice, as a mosaic is not, all files make one entry.
        """
        keyword = self._ordered_by or "InstanceNumber"
        return [
            [file for _, file in sorted(zip(self._sort_keys(files, keyword), files, strict=True))]
            for files in self._files_by_position
        ]

    def step(self) -> Array | None:
        """Return the vector from one slice to the next in mm, in DICOM's patient coordinates.

        It is None if `slices` has one entry. Missing images or uneven spacing raise `InputError`.
        """
        counts = Counter(_number(header, "EchoTime") for header in self.headers.values())
        if len(set(map(len, self.slices))) > 1:
            raise InputError(UNEVEN)
        if len(set(counts.values())) > 1:
            raise InputError(UNEQUAL)
        if len(self.slices) == 1:
            return None
        steps = np.diff([self._corner(files[0]) for files in self.slices], axis=0)
        step: Array = steps.mean(axis=0)
        if np.linalg.norm(steps - step, axis=1).max() > _SPACING_TOLERANCE * np.linalg.norm(step):
            raise InputError(UNEVEN)
        return step

    def new_numbers(self) -> dict[Path, int]:
        """Return instance numbers that count volume by volume, which dcm2niix assumes they do.

        It returns {} if the files' numbers already do that, if nothing shows the true order, or if
        a file has several frames. Philips's files keep their numbers too, since dcm2niix sorts
        those by private tags that say more than the ones read here.
        """
        is_philips = "philips" in str(self.first.get("Manufacturer")).lower()
        if is_philips or self._ordered_by is None or self.planes > len(self.headers):
            return {}
        # The slices may be numbered in either direction. New numbers go from the lowest up.
        for slices in (self.slices[::-1], self.slices):
            files = [file for volume in zip(*slices, strict=True) for file in volume]
            if (keys := self._sort_keys(files, "InstanceNumber")) == sorted(set(keys)):
                return {}
        return {file: number for number, file in enumerate(files, 1)}

    def _frame_headers(self) -> list[Any]:
        """Return the headers of the first slice's first echo, in the order of time."""
        headers = [self.headers[file] for file in self.slices[0]]
        return [
            header for header in headers if header.get("EchoTime") == headers[0].get("EchoTime")
        ]

    def triggers(self) -> list[float]:
        """Return the frames' distinct trigger times in ms after the heartbeat, 0 where unknown."""
        times = _per_frame(
            self.first, "CardiacSynchronizationSequence", "NominalCardiacTriggerDelayTime"
        )
        times = times or [header.get("TriggerTime") for header in self._frame_headers()]
        return list(dict.fromkeys(float(time or 0) for time in times))

    @property
    def is_echo_planar(self) -> bool:
        """True for an echo-planar scan, whose TR is the time of a whole volume."""
        words = f"{self.first.get('ScanningSequence')} {self.first.get('ImageType')}"
        return bool(re.search(r"\b(EP|MOSAIC)\b", words))

    def clock_times(self) -> Array:
        """Return the distinct acquisition times of the frames, in ms after the first."""
        seconds = np.unique(_values(self._frame_headers(), "AcquisitionTime"))
        return np.asarray(np.round(1000 * (seconds - seconds[0]), 3))

    def confirmed_repetition(self) -> float | None:
        """Return the header's TR in ms if the acquisition times confirm it, and otherwise None.

        They do if it matches the median interval between frames, leaving out the first interval.
        """
        intervals = np.diff(self.clock_times())[1:]
        stated = _number(self.first, "RepetitionTime")
        agrees = len(intervals) and abs(np.median(intervals) - stated) < _TIME_TOLERANCE * stated
        return stated if agrees else None

    @property
    def lacks_second_frame(self) -> bool:
        """True if the acquisition numbers have a gap between the first two frames."""
        return bool(np.diff(_values(self._frame_headers()[:2], "AcquisitionNumber")).sum() > 1)


def series_in(files: Sequence[Path]) -> list[Series]:
    """Group DICOM files into series, in the order of their numbers.

    Files with no pixels, and exact copies of other files, are left out.
    """
    groups: dict[tuple[Any, ...], dict[Path, Any]] = defaultdict(dict)
    seen: dict[str, Path] = {}
    for file in files:
        with reading(file, "DICOM"), file.open("rb") as stream:
            # This reads only the `_TAGS` and stops before the pixels, so any byte left is theirs.
            header = import_optional("pydicom", "formats").dcmread(stream, None, True, False, _TAGS)
            syntax = header.file_meta.get("TransferSyntaxUID")
            has_pixels = "Rows" in header and (stream.read(1) or (syntax and syntax.is_deflated))
            # A file that was exported twice is not a second time point.
            twin = seen.setdefault(str(header.get("SOPInstanceUID")), file)
            if has_pixels and (twin == file or not filecmp.cmp(twin, file, shallow=False)):
                key = _series_key(header)
                groups[next((known for known in groups if _is_same_series(known, key)), key)][
                    file
                ] = header
    return [Series(groups[key]) for key in sorted(groups)]


def _series_key(header: Any) -> tuple[Any, ...]:
    """Return the series number, series UID, image type and orientation of a file.

    The last two are needed since water and fat, or a scout's views, often share a series UID.
    """
    orientation = tuple(map(float, header.ImageOrientationPatient)) if _is_slice(header) else ()
    names = (str(header.get(keyword)) for keyword in ("SeriesInstanceUID", "ImageType"))
    return _number(header, "SeriesNumber"), *names, orientation


def _is_same_series(first: tuple[Any, ...], second: tuple[Any, ...]) -> bool:
    """Return True if two results of `_series_key` agree, with a tolerance on the orientation.

    Rounding the orientations instead would split a series that lies on a rounding boundary.
    """
    if first[:-1] != second[:-1] or len(first[-1]) != len(second[-1]):
        return False
    return all(
        abs(a - b) < _DIRECTION_TOLERANCE for a, b in zip(first[-1], second[-1], strict=True)
    )
