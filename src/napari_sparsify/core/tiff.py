"""Axis names and voxel sizes, as TIFF files hold them, and writing OME-TIFF."""

from __future__ import annotations

import json
import math
import warnings
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import tifffile
from numpy.typing import DTypeLike

from .arrays import Layout, is_lazy
from .errors import InputError
from .files import VERSION, reading, replacing
from .memory import require_memory
from .types import Array, PathLike, Shape, Source

TIFF_SUFFIXES = (".tif", ".tiff")
_MICRONS = ("um", "micron", "microns", "µm", "μm", "\\u00B5m", "micrometer", "micrometre")
_METRES = {"nm": 1e-9, "mm": 1e-3, "cm": 1e-2, "m": 1.0} | dict.fromkeys(_MICRONS, 1e-6)


@dataclass(frozen=True)
class Calibration:
    """A letter (T, C, Z, Y, X; S for colour; Q if unknown) and a step for each axis."""

    axes: str
    spacing: tuple[float, ...] | None = None
    unit: str = "µm"
    time_unit: str | None = None
    # Axes whose step the file did not give. `spacing` has the pixel's width there.
    unknown: str = ""

    @classmethod
    def of(
        cls, layout: Layout, names: str | None, spacing: Sequence[float] | None, unit: str
    ) -> Calibration:
        """Name the axes by their roles, where `names` does not."""
        letters = list((names or "Q" * len(layout.shape)).upper())
        known = [letter for letter in letters if letter != "Q"]
        if (
            len(letters) != len(layout.shape)
            or len(set(known)) < len(known)
            or set(known) - {*"TCZYXS"}
        ):
            raise InputError(
                f"axis_names needs one of T, C, Z, Y, X, S for each of {layout.shape}."
            )
        if spacing is not None and len(spacing) != len(letters):
            raise InputError(f"spacing needs a value for each axis of {layout.shape}.")
        roles = dict(zip(reversed(layout.depth_first().axes), "XYZ", strict=False))
        if layout.channel_axis is not None:
            roles[layout.channel_axis] = "S" if layout.colour else "C"
        for axis in sorted(
            range(len(letters)), key=lambda a: (a not in roles, layout.shape[a] == 1)
        ):
            if letters[axis] == "Q":
                options = [x for x in roles.get(axis, "") + "TZC" if x not in letters]
                letters[axis] = options[0] if options else "Q"
        steps = None if spacing is None else tuple(float(step) for step in spacing)
        return cls("".join(letters), steps, unit)


def read_calibration(tiff: tifffile.TiffFile) -> Calibration:
    """What an OME or ImageJ file says of its first series. A plain TIFF names only Y, X and S."""
    series = tiff.series[0]
    axes = "".join(letter if letter in "TCZYXS" else "Q" for letter in series.axes)
    if "S" in axes[:-1]:
        # Separate colour planes are how tifffile stores any stack of three or four by default.
        axes = axes.replace("S", "Q")
    if axes.endswith("S") and series.shape[-1] not in (3, 4) and "C" not in axes:
        axes = axes.replace("S", "C")
    lengths: dict[str, tuple[float, str]] = {}
    interval, time_unit = None, "s"
    if tiff.ome_metadata:
        image = tifffile.xml2dict(tiff.ome_metadata)["OME"]["Image"]
        pixels = (image[0] if isinstance(image, list) else image)["Pixels"]
        named = {x: f"PhysicalSize{x}" for x in "ZYX" if pixels.get(f"PhysicalSize{x}")}
        lengths = {x: (pixels[name], pixels.get(f"{name}Unit", "µm")) for x, name in named.items()}
        interval, time_unit = pixels.get("TimeIncrement"), pixels.get("TimeIncrementUnit", "s")
    elif imagej := tiff.imagej_metadata:
        interval, time_unit = imagej.get("finterval"), imagej.get("tunit", "s")
        time_unit = {"sec": "s"}.get(time_unit, time_unit)
        if (unit := imagej.get("unit", "pixel")) != "pixel":
            across, down = series.keyframe.resolution
            lengths = {"X": (1 / across, unit), "Y": (1 / down, imagej.get("yunit", unit))}
            lengths["Z"] = (imagej.get("spacing", 1.0), imagej.get("zunit", unit))
    if "X" not in lengths:
        return Calibration(axes)
    unit = "µm" if _METRES.get(lengths["X"][1]) == 1e-6 else lengths["X"][1]
    steps = {
        x: abs(size) * (_METRES.get(own, 1) / _METRES.get(unit, 1))
        for x, (size, own) in lengths.items()
    }
    unknown = "".join(x for x in "ZY" if not steps.get(x))
    steps |= dict.fromkeys(unknown, steps["X"]) | {"T": interval or 1.0}
    spacing = tuple(float(steps.get(x, 1.0)) for x in axes)
    return Calibration(axes, spacing, unit, time_unit if interval else None, unknown)


def read_tiff(path: Path) -> tuple[Array, Calibration]:
    with reading(path, "a TIFF image"), tifffile.TiffFile(path) as tiff:
        first = tiff.series[0]
        # Series with smaller planes are thumbnails. Equal ones are frames written one at a time.
        series = [s for s in tiff.series if s.keyframe.size > first.keyframe.size / 2]
        if any(other.shape != first.shape for other in series) or (len(series) > 1 and tiff.is_ome):
            raise InputError(f"it holds {len(series)} separate images. Save them one to a file.")
        _require_whole(tiff, len(series) * first.size // first.keyframe.size)
        colours = tifffile.PHOTOMETRIC(first.keyframe.photometric).name
        # ImageJ's palettes only colour the intensities.
        if colours == "SEPARATED" or (colours == "PALETTE" and not tiff.is_imagej):
            raise InputError("it has indexed or CMYK colours. Save it as grey or RGB.")
        require_memory(2 * len(series) * first.nbytes, "Open it lazily, for denoise_to_disk.")
        calibration = read_calibration(tiff)
        if len(series) == 1:
            return first.asarray(), calibration
        return np.stack([frame.asarray() for frame in series]), Calibration("Q" + calibration.axes)


def _require_whole(tiff: tifffile.TiffFile, planes: int) -> None:
    """tifffile reads what it can of a stack that was cut short, and only logs the rest."""
    declared = (tiff.imagej_metadata or {}).get("images", 1)
    for shaped in tiff.shaped_metadata or ():
        declared = max(declared, math.prod(shaped["shape"]) // tiff.pages.first.size)
    # The link to the next plane, after the last one that was read, must be 0.
    tiff.filehandle.seek(tiff.pages.next_page_offset or 0)
    dangling = any(tiff.filehandle.read(tiff.tiff.offsetsize))
    if dangling or planes < declared or (tiff.is_ome and None in tiff.series[0].pages):
        raise InputError("it is truncated: some of the planes that it declares are missing.")


def patch_axes(letters: str, shape: Shape) -> dict[str, Any]:
    """The `axes`, `channel_axis` and `rgb` that these names imply. Only a named Z joins Y and X."""
    rgb = letters[-1] == "S" and shape[-1] in (3, 4)
    channel = len(letters) - 1 if rgb else max(letters.find("C"), letters.find("S"))
    if "Y" in letters and "X" in letters:
        axes = [a for a, x in enumerate(letters) if x in "YX" or (x == "Z" and shape[a] > 1)]
    else:
        plane = [a for a, x in enumerate(letters) if x not in "TCSZ" and shape[a] > 1][-2:]
        axes = sorted(plane + [a for a, x in enumerate(letters) if x == "Z" and shape[a] > 1])
    return {"axes": tuple(axes), "channel_axis": None if channel < 0 else channel, "rgb": rgb}


def saved_settings(tiff: tifffile.TiffFile) -> dict[str, Any] | None:
    """The record that `write_ome_tiff` left, if this is one of our files."""
    image = tifffile.xml2dict(tiff.ome_metadata)["OME"]["Image"] if tiff.ome_metadata else None
    text = image.get("Description") if isinstance(image, dict) else None
    return dict(json.loads(str(text))) if str(text).startswith('{"napari-sparsify"') else None


def write_ome_tiff(
    path: PathLike,
    image: Source,
    calibration: Calibration,
    settings: Mapping[str, Any],
    dtype: DTypeLike | None = None,
) -> int:
    """Write plane by plane, atomically. Returns how many pixels an integer type clipped."""
    if Path(path).suffix.lower() not in TIFF_SUFFIXES:
        raise InputError(f"{Path(path).name} must end in .ome.tif or .tif: the format is OME-TIFF.")
    stored = np.dtype(image.dtype if dtype is None else dtype).newbyteorder("=")
    if stored.kind not in "iufc" or (stored.kind in "iu" and stored.itemsize > 4):
        raise InputError(f"OME-TIFF cannot hold {stored}. Use a float, or 8 to 32 bit integers.")
    if image.dtype.kind == "c" and stored.kind != "c":
        raise InputError("The image is complex. Leave dtype out, or save its magnitude.")
    letters = calibration.axes
    if any(x == "Q" and size > 1 for x, size in zip(letters, image.shape, strict=True)):
        raise InputError(
            f"OME-TIFF holds five axes and colour, not {image.shape}. Save it in parts."
        )
    # The format wants Y, X and colour last.
    order = sorted(
        (a for a, x in enumerate(letters) if x != "Q"), key=lambda a: "YXS".find(letters[a])
    )
    image = image.transpose(*order, *(a for a, x in enumerate(letters) if x == "Q"))
    image = image.reshape(image.shape[: len(order)])
    axes = "".join(letters[axis] for axis in order)
    record = {"napari-sparsify": VERSION, "settings": dict(settings)}
    metadata: dict[str, Any] = {"axes": axes, "Description": json.dumps(record)}
    for letter, step in zip(letters, calibration.spacing or (), strict=False):
        if letter in "ZYX" and letter not in calibration.unknown:
            metadata |= {
                f"PhysicalSize{letter}": step,
                f"PhysicalSize{letter}Unit": calibration.unit,
            }
        elif letter == "T" and calibration.time_unit:
            metadata |= {"TimeIncrement": step, "TimeIncrementUnit": calibration.time_unit}
    clipped = 0

    def planes() -> Iterator[Array]:
        nonlocal clipped
        for plane in _planes(image, axes.index("Y")):
            if stored.kind in "iu":
                limits, rounded = np.iinfo(stored.name), np.rint(plane, dtype=np.float64)
                plane = np.clip(np.nan_to_num(rounded), limits.min, limits.max)
                clipped += int(np.count_nonzero(plane != rounded))
            yield plane.astype(stored)

    with replacing(path) as scratch:
        tifffile.imwrite(
            scratch,
            planes(),
            shape=image.shape,
            dtype=stored,
            ome=True,
            bigtiff=math.prod(image.shape) * stored.itemsize > 2**31,
            photometric="rgb" if "S" in axes else "minisblack",
            metadata=metadata,
        )
    if clipped:
        message = f"{clipped} pixels were NaN or outside the range of {stored}, and were clipped."
        warnings.warn(message, stacklevel=3)
    return clipped


def _planes(image: Source, leading: int) -> Iterator[Array]:
    """Each plane in order. A lazy image is computed a chunk deep, not once for every plane."""
    if leading == 0:
        yield np.asarray(image)
        return
    depth = image.chunksize[leading - 1] if is_lazy(image) and hasattr(image, "chunksize") else 1
    for index in np.ndindex(image.shape[: leading - 1]):
        for start in range(0, image.shape[leading - 1], depth):
            yield from np.asarray(image[(*index, slice(start, start + depth))])
