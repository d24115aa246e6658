"""`read_image` and `write_image`: the format for each path, and the choice of a scene."""

import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from numpy.typing import DTypeLike

from ..core.arrays import is_lazy, load
from ..core.choosing import choose
from ..core.errors import AmbiguousFileError, FileError, InputError
from ..core.files import reading
from ..core.image import Image
from ..core.memory import require_memory
from ..core.runtime import ProgressOption, portion, running
from ..core.types import PathLike
from . import czi, dicom, lif, nd2, nifti, ome_zarr, pictures, tiff
from .pixels import Pixels
from .record import HAS_FLOOR, restored
from .scenes import Scene

# A smaller file is read at once: its result is then at hand too, and any damage shows now.
_LAZY_FROM_BYTES = 2**27


@dataclass(frozen=True)
class Format:
    name: str
    endings: tuple[str, ...]
    read: Callable[[Path], list[Scene]]
    write: Callable[[Path, Image, Pixels], None] | None = None


TIFF = Format(
    "TIFF", (".ome.tif", ".ome.tiff", ".ome.btf", ".tif", ".tiff", ".btf"), tiff.read, tiff.write
)
ZARR = Format("OME-Zarr", (".ome.zarr", ".zarr"), ome_zarr.read, ome_zarr.write)
NIFTI = Format("NIfTI", (".nii.gz", ".nii"), nifti.read, nifti.write)
DICOM = Format("DICOM", (".dcm", ".ima"), dicom.read)
FORMATS = (
    TIFF,
    ZARR,
    NIFTI,
    DICOM,
    Format("OME-TIFF", (".companion.ome",), tiff.read),
    Format("CZI", (".czi",), czi.read),
    Format("ND2", (".nd2",), nd2.read),
    Format("LIF", (".lif",), lif.read),
    Format("PNG or JPEG", (".png", ".jpg", ".jpeg"), pictures.read),
    Format("NumPy", (".npy",), pictures.read_npy),
)
ENDINGS = {ending: known for known in FORMATS for ending in known.endings}


def ending_of(path: Path) -> str:
    return next((ending for ending in ENDINGS if path.name.lower().endswith(ending)), "")


def stem_of(path: Path) -> str:
    return path.name[: len(path.name) - len(ending_of(path))]


def format_of(path: Path) -> Format | None:
    if path.is_dir():
        if ome_zarr.is_store(path):
            return ZARR
        return DICOM if any(map(dicom.is_dicom, path.iterdir())) else None
    return ENDINGS.get(ending_of(path)) or (DICOM if dicom.is_dicom(path) else None)


def read_scenes(path: Path) -> list[Scene]:
    """Every image of a file, with its pixels not yet read."""
    if (known := format_of(path)) is None and path.exists():
        if path.is_dir():
            raise FileError(
                f"{path.name} is a folder, but no zarr store, and has no DICOM files of its own. "
                "Pass a file or a folder inside it."
            )
        names = ", ".join(dict.fromkeys(known.name for known in FORMATS))
        raise FileError(f"{path.name} is not a known kind of image: {names}.")
    with reading(path, known.name if known else "an image"):
        scenes = known.read(path) if known else []
        if not scenes:
            raise InputError("it holds no image.")
        if all(scene.refusal for scene in scenes):
            raise InputError(scenes[0].refusal)
        return [replace(scene, image=restored(scene.image, scene.record)) for scene in scenes]


def scene_label(scene: Scene, number: int) -> str:
    return scene.image.name or f"scene {number}"


def opened(path: Path, scenes: Sequence[Scene], number: int, lazy: bool | None = None) -> Image:
    """One scene's image under its full name, in memory unless it is large or in a store."""
    name = f"{stem_of(path)} {scene_label(scenes[number], number) * (len(scenes) > 1)}".strip()
    image = replace(scenes[number].image, name=name)
    if scenes[number].refusal:
        label = scene_label(scenes[number], number)
        raise FileError(f"Cannot read {label!r} in {path.name}: {scenes[number].refusal}")
    if lazy is None:
        lazy = image.nbytes > _LAZY_FROM_BYTES or format_of(path) is ZARR
    if lazy or not is_lazy(image.data):
        return image
    require_memory(2 * image.nbytes, "Pass lazy=True.")
    with reading(path, "an image"):
        values = load(image.data)
    mapped = isinstance(image.data, np.memmap)
    return replace(image, data=values.copy() if mapped else values, coarser=())


def read_image(
    path: PathLike,
    *,
    scene: int | str | None = None,
    lazy: bool | None = None,
    progress: ProgressOption = None,
) -> Image:
    """Read an image with its axes, units and channels.

    It reads OME-TIFF, ImageJ and plain TIFF, OME-Zarr, PNG, JPEG and .npy, and with the
    "formats" extra CZI, ND2, LIF, NIfTI and DICOM. Axes of length 1 are left out.

    Parameters
    ----------
    path
        A file or a store. Any file of an OME-TIFF set or a DICOM series gives the whole image,
        and so does a DICOM folder.
    scene
        The number or name of one of a file's several images.
    lazy
        Whether pixels are read only as they are needed. By default they are for OME-Zarr, and for
        images of over 128 MB.

    Raises
    ------
    AmbiguousFileError
        If the file has several scenes and none was chosen. It lists them.
    ValueError
        With the file's name and the cause, if it is damaged or not supported.
    """
    path = Path(path).expanduser()
    with running(progress), portion(1, "Reading"):
        scenes = read_scenes(path)
        numbers = list(range(len(scenes)))
        names = [scene_label(own, number) for number, own in enumerate(scenes)]
        chosen = [n for n in numbers if scene in (None, n, n - len(scenes), names[n])]
        if len(chosen) != 1:
            lacking = "" if scene is None else f", and scene={scene!r} does not pick one"
            labels = [
                f"{name}, {'unreadable' if own.refusal else '×'.join(map(str, own.image.shape))}"
                for name, own in zip(names, scenes, strict=True)
            ]
            question = f"it holds {len(scenes)} scenes{lacking}. Which one?"
            raise AmbiguousFileError(path, question, "scene", numbers, labels)
        return opened(path, scenes, chosen[0], lazy)


def write_image(path: PathLike, image: Image, dtype: DTypeLike | None = None) -> int:
    """Write atomically, as the ending says. Returns how many pixels an integer type clipped."""
    path = Path(path).expanduser()
    known = ENDINGS.get(ending_of(path))
    if known is None or known.write is None:
        raise InputError(f"{path.name} must end in .ome.tif, .ome.zarr, .nii.gz or .nii.")
    axes = (
        image.axes
        if image.axes.spanned or len(image.axes.having("y", "x")) == 2
        else choose(image.axes)
    )
    with running(), portion(1, "Saving"):
        pixels = Pixels.of(image.data, dtype)
        settings = {**image.settings, **({HAS_FLOOR: True} if image.magnitude else {})}
        known.write(path, replace(image, axes=axes, settings=settings), pixels)
    if pixels.clipped:
        message = f"{pixels.clipped} pixels were NaN or outside the range of {pixels.dtype}"
        warnings.warn(f"{message}, and were clipped.", stacklevel=3)
    return pixels.clipped
