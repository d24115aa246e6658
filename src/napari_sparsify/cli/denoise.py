"""``sparsify denoise``."""

import argparse
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ..core.errors import InputError
from ..core.runtime import portion
from ..denoising.api import denoise
from ..denoising.batch.file_job import FileJob, output_name, stack_with_phase
from ..denoising.batch.folder import rows_of
from ..denoising.files import with_files_read
from ..io.atom_store import has_atoms_ending
from ..io.cfl import with_cfl_ending
from ..io.formats import ATOMS, CFL, ENDINGS, ZARR, ending_of, format_of, read_image, stem_of
from ..io.pixels import STORABLE
from ..motion.motion import motion_ending
from .options import add_common, add_keywords, name_or_number, path_of
from .running import Line, require_free

# The keywords of `denoise` that the command takes as files, with their help.
FILES = {
    "phase": "The phase of a magnitude image; that of a BIDS part-mag file is found, unless this "
    "is none. Its result is written beside OUT, in radians. "
    "A .npy or .cfl result is complex.",
    "noise": "An earlier estimate of the noise.",
    "model": "A model from sparsify learn, to use in place of one learned now.",
    "reference": "The clean image, to score the result against.",
}
_READER_OPTIONS = ("scene", "incomplete")
_FOLDER_OPTIONS = ("share", "recursive")
_FILE_OPTIONS = (*_READER_OPTIONS, "dtype", "reference", "phase", "registered", "save_motion")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the arguments of ``sparsify denoise``."""
    add_common(
        parser,
        "An image file of any known format, a quoted pattern such as 't*.tif', or a "
        "folder of images. A folder whose OUT is a file is one image.",
        "A .ome.tif, .ome.zarr, .nii.gz, .nii, .npy or .cfl file, or a folder. "
        "For a series also .atoms.zarr.",
    )
    add_keywords(parser, "settings", denoise, FILES)
    unset = argparse.SUPPRESS
    files = parser.add_argument_group("for a file")
    files.add_argument(
        "--scene", type=name_or_number, default=unset, metavar="X", help="One of its scenes."
    )
    files.add_argument(
        "--dtype",
        choices=("input", *STORABLE),
        metavar="TYPE",
        default=unset,
        help='An integer type to round to, or "input".',
    )
    files.add_argument(
        "--incomplete", action="store_true", default=unset, help="Read what a truncated TIFF holds."
    )
    files.add_argument(
        "--registered",
        action="store_true",
        default=unset,
        help="Write a series with its motion taken out.",
    )
    files.add_argument(
        "--save-motion",
        type=path_of,
        metavar="FILE",
        default=unset,
        help="Also write the motion: a table as .csv, fields as .npy, or all of it as .npz.",
    )
    folders = parser.add_argument_group("for a folder")
    folders.add_argument(
        "--share", choices=("none", "noise", "model", "both"), default=unset, help="Fit these once."
    )
    folders.add_argument(
        "--recursive", action="store_true", default=unset, help="Enter subfolders."
    )


def work(source: Path, output: Path, overwrite: bool, given: dict[str, Any]) -> Iterator[Line]:
    """Denoise a file, or each image in a folder, and yield a line on each.

    A store is one image, and so is a folder of DICOM or numbered files if `output` names a file.
    """
    source = with_cfl_ending(source)
    to_file = bool(ending_of(output))
    is_folder = source.is_dir() and not (
        format_of(source) in (ZARR, ATOMS) or (to_file and format_of(source))
    )
    if wrong := [
        name for name in (_FILE_OPTIONS if is_folder else _FOLDER_OPTIONS) if name in given
    ]:
        raise InputError(f"{wrong[0]}= is only for {'a file' if is_folder else 'a folder'}.")
    if not is_folder:
        yield Line(source, _denoise_file(source, output, overwrite, given))
        return
    if to_file:
        raise InputError(f"It holds no images of its own, so {output} must be a folder.")
    if given.get("motion", "auto") not in ("auto", None):
        raise InputError("A saved motion belongs to one movie, and this is a folder.")
    for row in rows_of(source, output, overwrite=overwrite, **given):
        made = f" {output / row['output']}." if row["output"] else ""
        failed = row["status"] == "failed"
        text = (
            row["note"] if failed else f"{row['status']}{':' if made else '.'}{made} {row['note']}"
        )
        yield Line(source / row["file"], text, failed)


def _denoise_file(source: Path, output: Path, overwrite: bool, given: dict[str, Any]) -> str:
    """Denoise one image into `output`, which may be a folder, and return the text to print.

    An `output` with no ending gets .cfl if the input is BART's. The command's own options are
    removed from `given`, and the rest are keywords of `denoise`.
    """
    if output.is_dir() and not ending_of(output):
        output /= output_name(source, stem_of(source))
    elif format_of(source) is CFL and not ending_of(output):
        output = Path(f"{output}.cfl")
    if not (has_atoms_ending(output) or (ending_of(output) and ENDINGS[ending_of(output)].write)):
        raise InputError(
            f"{output} must be a folder, or end in .ome.tif, .ome.zarr, .atoms.zarr, .nii(.gz), "
            ".npy or .cfl."
        )
    registered = given.pop("registered", False)
    motion_file = given.pop("save_motion", None)
    if motion_file is not None:
        motion_ending(motion_file)  # refuses an unknown ending before the work
    motion_files = [] if motion_file is None else [motion_file]
    require_free(output, *motion_files, overwrite=overwrite)
    dtype = given.pop("dtype", None)
    reading = {name: given.pop(name) for name in _READER_OPTIONS if name in given}
    phase_file = given.pop("phase", "auto")
    given = with_files_read(given)
    with portion(0.05):
        image = read_image(source, **reading)
        stack, phase = stack_with_phase(
            image, source, given, None if phase_file == Path("none") else phase_file
        )
    if (registered or motion_file) and (stack.series is None or not given.get("motion", "auto")):
        raise InputError(
            "There is no motion to save or take out: that needs a series, and motion='auto'."
        )
    job = FileJob(stack, phase, output, image.dtype if dtype == "input" else dtype, registered)
    require_free(*job.outputs, *motion_files, overwrite=overwrite)
    with portion(0.95):
        result = job.run(given)
    if motion_file is not None and result.motion is not None:
        result.motion.save(motion_file)
    return " ".join([f"done: {output}. {result!r}.", *result.notes])
