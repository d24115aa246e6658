"""DICOM series, from files of one frame or of many."""

import filecmp
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

import numpy as np

from ..core.axes import Axes, Axis
from ..core.errors import InputError, optional
from ..core.files import reading
from ..core.image import Image
from ..core.runtime import steps
from ..core.types import Array, Region
from .nifti import names_a_magnitude, placed
from .scenes import Scene, lazy_array, plane_chunks, refused

# Positions that differ by less than this, in mm, are one slice.
_SAME_PLACE = 0.01
# Slices may stray from an even grid by this share of their distance, as rounded positions do.
_STRAY = 0.1
# Direction cosines that differ by less than this are one orientation.
_SAME_WAY = 1e-3
_ECHO_TIMES = ("EchoTime", "EffectiveEchoTime")
_FRAME_ORDER = ("TemporalPositionIdentifier", "TemporalPositionIndex", "TriggerTime")


@dataclass(frozen=True)
class _Frame:
    path: Path
    number: int
    header: Any

    def get(self, *keywords: str, default: Any = None) -> Any:
        """The first of these attributes: the frame's own, then shared ones, then the file's."""
        groups = [
            *self.header.get("PerFrameFunctionalGroupsSequence", [])[self.number : self.number + 1],
            *self.header.get("SharedFunctionalGroupsSequence", []),
        ]
        holders = [e.value[0] for group in groups for e in group if e.VR == "SQ" and e.value]
        values = (holder.get(keyword) for keyword in keywords for holder in (*holders, self.header))
        return next((value for value in values if value not in (None, "")), default)

    def numbers(self, *keywords: str, default: Sequence[float] = ()) -> tuple[float, ...]:
        return tuple(np.ravel(np.array(self.get(*keywords, default=default), float)).tolist())

    def corner(self, normal: Array) -> Array:
        """Its first pixel's position. Some files list their frames' offsets from the first."""
        offsets = self.numbers("GridFrameOffsetVector")
        height = offsets[self.number] - offsets[0] if self.number < len(offsets) else 0
        return np.asarray(self.numbers("ImagePositionPatient", default=(0, 0, 0)) + height * normal)

    @property
    def scaling(self) -> tuple[float, float]:
        return float(self.get("RescaleSlope", default=1)), float(
            self.get("RescaleIntercept", default=0)
        )

    @property
    def stack(self) -> tuple[Any, ...]:
        """What the frames of one image share. Magnitude and phase often have one series."""
        kind = tuple(np.ravel(self.get("FrameType", "ImageType", default=())).tolist())
        size = (self.header.Rows, self.header.Columns)
        return (
            self.get("SeriesNumber", default=0),
            self.get("SeriesInstanceUID", default=""),
            kind,
            size,
            self.numbers("ImageOrientationPatient"),
        )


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
    pydicom = optional("pydicom", "formats")
    folder = path if path.is_dir() else path.parent
    files = sorted(f for f in folder.iterdir() if not f.name.startswith(".") and is_dicom(f))
    if not path.is_dir():
        own = series_of(path)
        files = [file for file in files if series_of(file) == own]
    stacks: dict[tuple[Any, ...], list[_Frame]] = defaultdict(list)
    seen: dict[str, Path] = {}
    for file in steps(files):
        with reading(file, "DICOM"):
            header = pydicom.dcmread(file, stop_before_pixels=True)
            # A file that was exported twice is not a second time point.
            twin = seen.setdefault(str(header.get("SOPInstanceUID")), file)
            if twin != file and filecmp.cmp(twin, file, shallow=False):
                continue
            for number in range(int(header.get("NumberOfFrames") or 1) if "Rows" in header else 0):
                frame = _Frame(file.absolute(), number, header)
                stack = frame.stack
                stacks[next((key for key in stacks if _alike(key, stack)), stack)].append(frame)
    return [_scene_or_refusal(stacks[key]) for key in sorted(stacks)]


def _alike(one: tuple[Any, ...], other: tuple[Any, ...]) -> bool:
    """Rounding the orientations would split a series that lies where they round apart."""
    if one[:-1] != other[:-1] or len(one[-1]) != len(other[-1]):
        return False
    return all(abs(a - b) < _SAME_WAY for a, b in zip(one[-1], other[-1], strict=True))


def _scene_or_refusal(frames: list[_Frame]) -> Scene:
    first, files = frames[0], tuple(dict.fromkeys(frame.path for frame in frames))
    name = " ".join(str(first.get(k, default="")) for k in ("SeriesNumber", "SeriesDescription"))
    try:
        return Scene(replace(_image(frames), name=name.strip()), files, first.number)
    except InputError as error:
        return refused(name.strip(), files, first.number, str(error))


def _image(frames: list[_Frame]) -> Image:
    first = frames[0]
    if "MOSAIC" in first.stack[2]:
        raise InputError("its slices are tiled in Siemens mosaics. Convert it with dcm2niix first.")
    if first.get("PhotometricInterpretation") == "PALETTE COLOR":
        raise InputError("its pixels are numbers in a palette. Save it as grey or RGB.")
    across = np.reshape(
        first.numbers("ImageOrientationPatient", default=(1, 0, 0, 0, 1, 0)), (2, 3)
    )
    normal = np.cross(*across)
    slices = _by_position(frames, normal)
    corners = np.array([own[0].corner(normal) for own in slices])
    depths = (*first.numbers("SpacingBetweenSlices"), *first.numbers("SliceThickness"))
    step = normal * next(filter(None, depths), 1.0)  # a lone slice's spacing may be given as 0
    if len(slices) > 1:
        step = (corners[-1] - corners[0]) / (len(slices) - 1)
    uneven = np.linalg.norm(np.diff(corners, axis=0) - step, axis=1) > _STRAY * np.linalg.norm(step)
    if uneven.any() or len(set(map(len, slices))) > 1:
        raise InputError("slices of its series are missing, or are not evenly spaced.")
    repeats = _repeats(slices[0])
    samples = int(first.get("SamplesPerPixel", default=1))
    pixel = first.numbers("PixelSpacing", "ImagerPixelSpacing", default=(0, 0))
    items = [
        *repeats,
        Axis.named("z", len(slices)),
        Axis.named("y", first.header.Rows, pixel[0], "mm"),
        Axis.named("x", first.header.Columns, pixel[1], "mm"),
        *([Axis.named("rgb", samples)] if samples > 1 else []),
    ]
    axes = Axes.of(items)
    if all(pixel) and first.get("ImagePositionPatient") is not None:
        affine = np.eye(4)
        affine[:3] = np.column_stack([across[0] * pixel[1], across[1] * pixel[0], step, corners[0]])
        axes = placed(axes, np.diag([-1, -1, 1, 1]) @ affine, "mm", "scanner")  # LPS to RAS
    ordered = [own[repeat] for repeat in range(len(slices[0])) for own in slices]
    planes = [(frame.path, frame.number, frame.scaling) for frame in ordered]
    dtype = optional("pydicom.pixels.utils", "formats").pixel_dtype(first.header)
    if any(scaling != (1, 0) for *_, scaling in planes):
        dtype = np.result_type(dtype, np.float32)
    leading = axes.shape[: len(repeats) + 1]
    chunk = plane_chunks(axes.shape, len(axes) - len(leading))
    data = lazy_array(first.path, Path, partial(_read, planes, leading), axes.shape, chunk, dtype)
    return Image(data, axes, magnitude=_is_magnitude(first))


def _is_magnitude(frame: _Frame) -> bool:
    kind = [*frame.stack[2], frame.get("ComplexImageComponent")]
    return frame.get("Modality") == "MR" and frame.scaling[1] == 0 and names_a_magnitude(kind)


def _by_position(frames: list[_Frame], normal: Array) -> list[list[_Frame]]:
    """The frames of each slice, from the lowest slice up: by echo, and then by time."""

    def height(frame: _Frame) -> float:
        return float(normal @ frame.corner(normal))

    def order(frame: _Frame) -> tuple[Any, ...]:
        names = (_ECHO_TIMES, _FRAME_ORDER, ["AcquisitionNumber"], ["InstanceNumber"])
        return *(frame.numbers(*keywords) for keywords in names), frame.number

    slices: list[list[_Frame]] = []
    for frame in sorted(frames, key=height):
        if not slices or height(frame) - height(slices[-1][0]) > _SAME_PLACE:
            slices.append([])
        slices[-1].append(frame)
    return [sorted(own, key=order) for own in slices]


def _repeats(frames: list[_Frame]) -> list[Axis]:
    """The axes of echoes and of time that one slice's frames make."""
    counts = Counter(frame.numbers(*_ECHO_TIMES, default=[0])[0] for frame in frames)
    if len(set(counts.values())) > 1:
        raise InputError("its echoes have unequal numbers of frames: some may be missing.")
    echoes = sorted(counts) if len(counts) > 1 else [0.0]
    count, first = len(frames) // len(echoes), frames[0]
    triggers = [frame.numbers("TriggerTime", default=[0])[0] for frame in frames[:count]]
    interval = first.numbers("FrameTime", "RepetitionTime", default=[0])[0] if count > 1 else 0
    timed = len(set(triggers)) == count > 1
    time = Axis.at("t", triggers, "ms") if timed else Axis.named("t", count, interval, "ms")
    return [replace(Axis.at("echo", echoes, "ms"), role="series"), time]


def _read(planes: Sequence[Any], leading: tuple[int, ...], _: Path, key: Region) -> Array:
    place = np.ravel_multi_index([span.start for span in key[: len(leading)]], leading)
    path, number, (slope, intercept) = planes[place]
    with reading(path, "DICOM"):
        values: Array = optional("pydicom.pixels", "formats").pixel_array(path, index=number)
    return values if (slope, intercept) == (1, 0) else values * slope + intercept
