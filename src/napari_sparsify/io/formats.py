"""`read_image` and `write_image`, which choose the format for a path and a file's scene.

A *scene* is one of the separate images that a file may hold, such as a stage position.
"""

import os
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from numpy.typing import DTypeLike

from ..core.arrays import is_lazy, load
from ..core.axes import Axes
from ..core.axis_options import resolve_axes
from ..core.errors import AmbiguousFileError, FileError, InputError, warn
from ..core.files import parsing, reading
from ..core.guard import guarding, note_input
from ..core.image import ADAPTERS, Image
from ..core.memory import require_memory
from ..core.output import PARTIAL, Output, claimed
from ..core.runtime import ProgressOption, portion, running
from ..core.types import PathLike
from . import (
    atom_store,
    cfl,
    czi,
    dicom,
    hdf5,
    lif,
    mrc,
    nd2,
    nifti,
    npy,
    numbered,
    ome_zarr,
    pictures,
    scanimage_parts,
    tiff,
    zarr_writer,
)
from .dicom_series import is_dicom
from .pixels import Pixels, stored_type
from .record import HAS_FLOOR, Slots, restored
from .scenes import Scene
from .sources import files_behind
from .work import Work

# A smaller image is loaded at once, so that its result is in memory too and damage shows early.
_LAZY_FROM_BYTES = 2**27
# This is in the name of a result that is saved beside its input.
RESULT_MARK = ".denoised"


@dataclass(frozen=True)
class Format:
    """A file format, with the `endings` of its files' names and the functions that handle it.

    `read` returns a file's scenes. `check` returns where each axis is stored, and refuses what
    `write` cannot store at a path, before any work is done. A format that is only read has neither
    of those two.
    """

    name: str
    endings: tuple[str, ...]
    read: Callable[[Path], list[Scene]]
    check: Callable[[Path, Axes], Slots] | None = None
    write: Callable[[Output, Image, Pixels], None] | None = None


def _read_numbered(path: Path) -> list[Scene]:
    """Return the scenes that the image files of a folder or a pattern make when joined.

    Unlike other readers' scenes, these have been through `restored`. Files that are not numbered
    like any others are left out, with a note.
    """
    files = [file.absolute() for file in _image_files(path)]
    if all(map(is_dicom, files)):
        return [
            replace(scene, image=restored(scene.image, None)) for scene in dicom.read_files(files)
        ]
    sequences, scenes = numbered.sequences_in(files), []
    for sequence in sequences:
        # The files of an OME-TIFF set say themselves how they belong together.
        first = read_scenes(next(iter(sequence.files.values())))
        is_set = set(sequence.files.values()) <= {file for scene in first for file in scene.files}
        whole = first if is_set else scanimage_parts.scenes_of(list(sequence.files.values()))
        scenes += whole or numbered.scenes_of(sequence, _only_image)
    if not sequences:
        if len(files) == 1:
            return read_scenes(files[0])
        raise InputError("its files' names differ in more than their numbers. Pass one of them.")
    left_out = sorted(set(files) - {file for scene in scenes for file in scene.files})
    notes = tuple(
        f"{file.name} is not numbered like the others, and was left out." for file in left_out[:3]
    )
    if len(left_out) > 3:
        notes += (f"So were {len(left_out) - 3} more files.",)
    return [
        replace(scene, image=replace(scene.image, notes=scene.image.notes + notes))
        for scene in scenes
    ]


def _only_image(file: Path) -> Image:
    """Return a file's one image. It raises `FileError` if that is truncated, or there are more."""
    scenes = read_scenes(file)
    if len(scenes) > 1 or scenes[0].incomplete:
        what = "is truncated" if scenes[0].incomplete else f"holds {len(scenes)} scenes"
        raise FileError(f"{file.name} {what}, so it cannot be joined with other files.")
    return scenes[0].image


_OME_TIFF = (".ome.tif", ".ome.tiff", ".ome.btf", ".tif", ".tiff", ".btf")
_OTHER_TIFF = (".lsm", ".stk", ".tf2", ".tf8", ".qptiff", ".svs", ".ndpi", ".scn", ".bif", ".gel")
TIFF = Format("TIFF", _OME_TIFF, tiff.read, tiff.check, tiff.write)
ZARR = Format(
    "OME-Zarr", (".ome.zarr", ".zarr"), ome_zarr.read, zarr_writer.check, zarr_writer.write
)
NIFTI = Format("NIfTI", (".nii.gz", ".nii"), nifti.read, nifti.check, nifti.write)
DICOM = Format("DICOM", (".dcm", ".ima"), dicom.read)
HDF5 = Format("HDF5 or NWB", (".h5", ".hdf5", ".hdf", ".nwb"), hdf5.read)
NUMBERED = Format("numbered files", (), _read_numbered)
ATOMS = Format("a store of atoms", (atom_store.ENDING,), atom_store.read)
NPY = Format("NumPy", (".npy",), npy.read, npy.check, npy.write)
CFL = Format("BART", (".cfl",), cfl.read, cfl.check, cfl.write)
# These formats hold an array with no voxel size, for programs that expect complex values.
ARRAY_FORMATS = (NPY, CFL)
# A name is matched in this order, so ".atoms.zarr" must come before ".zarr".
FORMATS = (
    ATOMS,
    TIFF,
    ZARR,
    NIFTI,
    DICOM,
    Format("OME-TIFF", (".companion.ome",), tiff.read),
    Format("TIFF", _OTHER_TIFF, tiff.read),
    Format("CZI", (".czi",), czi.read),
    Format("ND2", (".nd2",), nd2.read),
    Format("LIF", (".lif",), lif.read),
    HDF5,
    Format("MRC", (".mrc", ".mrcs", ".rec", ".st", ".ali"), mrc.read),
    Format("PNG or JPEG", (".png", ".jpg", ".jpeg"), pictures.read),
    *ARRAY_FORMATS,
)
ENDINGS = {ending: known for known in FORMATS for ending in known.endings}


def ending_of(path: Path) -> str:
    """Return the known ending of a name in lower case, such as ".ome.tif", or else ""."""
    return next((ending for ending in ENDINGS if path.name.lower().endswith(ending)), "")


def stem_of(path: Path) -> str:
    """Return a file's name without its known ending, or the name of a pattern's folder."""
    if is_pattern(path):
        return path.absolute().parent.name
    return path.name[: len(path.name) - len(ending_of(path))]


def is_pattern(path: Path) -> bool:
    """Return True if the path has the wildcards * or ?, and is not an existing file or folder."""
    return any(sign in str(path) for sign in "*?") and not path.exists()


def _image_files(path: Path) -> list[Path]:
    """Return the files with a known ending that are in a folder, or that match a pattern.

    Hidden files are left out, and so are a folder's results unless it holds nothing else.
    """
    if path.is_dir():
        files = [file for file in path.iterdir() if ending_of(file)]
        files = [file for file in files if RESULT_MARK not in file.name] or files
    elif path.parent.is_dir():  # brackets in the folder's name must not be taken for a pattern
        files = list(path.parent.glob(path.name))
    else:
        files = list(Path(path.anchor).glob(str(path.relative_to(path.anchor))))
    return [f for f in files if not f.name.startswith(".") and ending_of(f) and not f.is_dir()]


def format_of(path: Path) -> Format | None:
    """Return the format that a file, folder or pattern is read in, or None if it has none.

    A file is known by its ending, or else as DICOM by its content. A folder is known by its
    content.
    """
    if path.is_dir():
        if ome_zarr.is_store(path):
            return (
                ATOMS if atom_store.record_of(path) or atom_store.has_atoms_ending(path) else ZARR
            )
        if any(map(is_dicom, path.iterdir())):
            return DICOM
    if path.is_dir() or is_pattern(path):
        return NUMBERED if _image_files(path) else None
    return ENDINGS.get(ending_of(path)) or (DICOM if is_dicom(path) else None)


def read_scenes(path: Path) -> list[Scene]:
    """Return every scene of a file, folder or pattern, with lazy pixels where possible.

    Their images have the axes and settings that we saved with them, or else no axes of length 1. A
    scene that cannot be read is in the list too, with its `refusal`. It raises `FileError` if the
    format is unknown, the file is damaged, or all scenes are refused.
    """
    if path.name.endswith(PARTIAL):
        raise FileError(f"{path.name} is an unfinished result. Repeat that run to finish it.")
    if (known := format_of(path)) is None and path.exists():
        if path.is_dir():
            raise FileError(
                f"{path.name} is a folder, but no zarr store, and has no images of its own. "
                "Pass a file or a folder inside it."
            )
        names = ", ".join(dict.fromkeys(known.name for known in FORMATS if known is not ATOMS))
        raise FileError(f"{path.name} is not a known kind of image: {names}.")
    if known is None:
        raise FileNotFoundError(f"There is no file {path}.")
    with parsing(path, known.name) if known is NUMBERED else reading(path, known.name):
        scenes = known.read(path)
        note_input(*(file for scene in scenes for file in scene.files))
        if not scenes:
            raise InputError("it holds no image.")
        if all(scene.refusal for scene in scenes):
            raise InputError(scenes[0].refusal)
        if known is NUMBERED:  # each of its files has been restored already
            return scenes
        return [replace(scene, image=restored(scene.image, scene.record)) for scene in scenes]


def scene_label(scene: Scene, number: int) -> str:
    """Return the scene's name, or "scene <number>" if it has none."""
    return scene.image.name or f"scene {number}"


def open_scene(
    path: Path,
    scenes: Sequence[Scene],
    number: int,
    lazy: bool | None = None,
    incomplete: bool = False,
) -> Image:
    """Return the image of scene `number` among the `scenes` that were read from `path`.

    It is named after the file, and after the scene too if there are several. `lazy` and
    `incomplete` are as in `read_image`. A refused scene raises `FileError`.
    """
    scene = scenes[number]
    label = scene_label(scene, number)
    name = f"{stem_of(path)} {label}" if len(scenes) > 1 else stem_of(path)
    image = replace(scene.image, name=name.strip())
    if scene.refusal:
        raise FileError(f"Cannot read {label!r} in {path.name}: {scene.refusal}")
    if scene.incomplete and not incomplete:
        question = "it is truncated: some of the planes that it declares are missing."
        raise AmbiguousFileError(path, question, "incomplete", [True], ["the planes that it has"])
    if lazy is None:
        lazy = image.nbytes > _LAZY_FROM_BYTES or (path.is_dir() and ome_zarr.is_store(path))
    if lazy or not is_lazy(image.data):
        return image
    require_memory(2 * image.nbytes, "Pass lazy=True.")
    with parsing(path, "an image"):
        return replace(image, data=load(image.data), coarser=())


def read_if_path(value: Any) -> Any:
    """Return the image in the file if `value` is a path, and otherwise `value` itself."""
    return read_image(value) if isinstance(value, str | os.PathLike) else value


def _adapt(value: Any) -> Image | None:
    """Let `as_image` take a path. Return None for any other value."""
    return read_image(value) if isinstance(value, str | os.PathLike) else None


ADAPTERS.append(_adapt)


def read_image(
    path: PathLike,
    *,
    scene: int | str | None = None,
    lazy: bool | None = None,
    incomplete: bool = False,
    progress: ProgressOption = None,
) -> Image:
    """Read an image with its axes, units and channels.

    It reads TIFF of all kinds, OME-Zarr, HDF5, NWB, PNG, JPEG, .npy and BART's .cfl, and with the
    "formats" extra CZI, ND2, LIF, MRC, NIfTI and DICOM. Axes of length 1 are left out. Anything
    else that is left out, or in doubt, is in the image's `notes` and in a warning.

    Parameters
    ----------
    path
        A file or a store. Any file of an OME-TIFF set or a DICOM series gives the whole image,
        and so does a DICOM folder. A folder of numbered files, or a pattern such as "t*.tif", gives
        one image.
    scene
        The number or name of one of a file's several images.
    lazy
        Whether pixels are read only as they are needed. By default they are for OME-Zarr, and for
        images of over 128 MB.
    incomplete
        Read the planes that a truncated TIFF still holds.

    Raises
    ------
    AmbiguousFileError
        If the file has several scenes and none was chosen. It lists them.
    ValueError
        With the file's name and the cause, if it is damaged or not supported.
    """
    path = cfl.with_cfl_ending(Path(path).expanduser())
    with running(progress), portion(1, "Reading"):
        scenes = read_scenes(path)
        numbers = list(range(len(scenes)))
        names = [scene_label(scenes[number], number) for number in numbers]
        chosen = [
            n for n in numbers if scene in (None, n, n - len(scenes), names[n], f"/{names[n]}")
        ]
        if len(chosen) != 1:
            lacking = "" if scene is None else f", and scene={scene!r} does not pick one"
            sizes = [
                "unreadable" if s.refusal else "×".join(map(str, s.image.shape)) for s in scenes
            ]
            labels = [f"{name}, {size}" for name, size in zip(names, sizes, strict=True)]
            question = f"it holds {len(scenes)} scenes{lacking}. Which one?"
            raise AmbiguousFileError(path, question, "scene", numbers, labels)
        image = open_scene(path, scenes, chosen[0], lazy, incomplete)
    for note in image.notes:
        warnings.warn(note, stacklevel=2)
    return image


def writer_for(path: PathLike) -> Format:
    """Return the format that a file of this name is written in, or raise `InputError`."""
    path = Path(path)
    known = ENDINGS.get(ending_of(path))
    if known is ATOMS:
        raise InputError(
            f"Only a denoised series can be saved as {path.name}, by its result's save."
        )
    if known is None or known.write is None:
        raise InputError(
            f"{path.name} must end in .ome.tif, .ome.zarr, .nii.gz, .nii, .npy or .cfl."
        )
    return known


def slots_for(path: PathLike, axes: Axes) -> Slots:
    """Return where each axis is stored in a file of this name.

    It raises `InputError` if an image with these `axes` cannot be written there, so it can be
    called to check an output before any long work.
    """
    check = writer_for(path).check
    assert check is not None
    has_plane = axes.spanned or len(axes.having("y", "x")) == 2
    return check(Path(path).expanduser(), axes if has_plane else resolve_axes(axes))


def stored_dtype_for(
    path: PathLike, current: DTypeLike, asked: DTypeLike | None
) -> DTypeLike | None:
    """Return the dtype in which values of the dtype `current` are stored at `path`.

    That is the one that the user `asked` for, or the format's if it has only one. It is None if
    neither decides. A request that cannot be met raises an error.
    """
    if writer_for(path) is not CFL:
        return None if asked is None else stored_type(current, asked)
    if asked is not None:
        raise InputError("dtype= does not apply to .cfl, which is always complex.")
    return cfl.DTYPE


def write_image(
    path: PathLike, image: Image, dtype: DTypeLike | None = None, work: Work | None = None
) -> int:
    """Write an image atomically, in the format that the ending of `path` names.

    With no `dtype`, the image's is kept or the nearest lossless one is used. `work` computes a lazy
    image's pixels in a way that can be resumed. Returns the number of pixels that were clipped to
    fit an integer dtype, of which it also warns.
    """
    slots, known = slots_for(path, image.axes), writer_for(path)
    assert known.write is not None
    with running(), portion(1, "Saving"), guarding(files_behind(image)), claimed(path) as output:
        pixels = Pixels.of(image.data, stored_dtype_for(path, image.dtype, dtype), slots, work)
        settings = {**image.settings, **({HAS_FLOOR: True} if image.magnitude else {})}
        known.write(output, replace(image, axes=slots.axes, settings=settings), pixels)
    has_directions = ".bvec" in getattr(image.axes.provenance, "sidecars", ())
    if has_directions and (known is not NIFTI or ".bvec" not in nifti.sidecars_of(slots)):
        lost = "The diffusion directions were not saved"
        warn(f"{lost}: they go only with a NIfTI file of the whole scan.", stacklevel=3)
    if pixels.clipped:
        message = f"{pixels.clipped} pixels were NaN or outside the range of {pixels.dtype}"
        warn(f"{message}, and were clipped.", stacklevel=3)
    return pixels.clipped
