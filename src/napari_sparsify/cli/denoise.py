"""``sparsify denoise``."""

import argparse
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ..app.tools.denoise import BARE_ENDINGS, DENOISE
from ..core.arrays import is_lazy
from ..core.errors import InputError
from ..core.image import Image
from ..core.runtime import portion
from ..denoising.api import denoise
from ..denoising.batch.folder import output_name, rows_of
from ..denoising.files import with_files_read
from ..denoising.saving import require_series
from ..denoising.stack import Stack
from ..io.atom_store import names_atoms
from ..io.formats import ATOMS, ENDINGS, ZARR, ending_of, format_of, read_image, slots_for, stem_of
from ..io.phase import phase_beside, with_bids_phase, with_phase, write_parts
from ..io.pixels import STORABLE, stored_type
from ..mri.formats.bart import as_pair, read_as_image, read_cfl
from ..series.motion import motion_ending
from .options import add_common, add_keywords, value_of
from .running import Line, require_free

FILES = {
    "phase": "The phase of a magnitude image; that of a BIDS part-mag file is found, unless this "
    "is none. Its result is written beside OUT, in radians. "
    "A .npy or .cfl result is complex.",
    "noise": "An earlier estimate of the noise.",
    "model": "A model from sparsify learn, to use in place of one learned now.",
    "reference": "The clean image, to score the result against.",
}
_OF_READING = ("scene", "incomplete")
_OF_FOLDERS, _OF_FILES = (
    ("share", "recursive"),
    (*_OF_READING, "dtype", "reference", "phase", "registered", "save_motion"),
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_common(
        parser,
        "An image file of any known format, BART's .cfl, a quoted pattern such as 't*.tif', or a "
        "folder of images. A folder whose OUT is a file is one image.",
        "A .ome.tif, .ome.zarr, .nii.gz, .nii, .npy or .cfl file, or a folder. "
        "For a series also .atoms.zarr.",
    )
    add_keywords(parser, "settings", denoise, FILES)
    files, unset = parser.add_argument_group("for a file"), argparse.SUPPRESS
    files.add_argument(
        "--scene", type=value_of, default=unset, metavar="X", help="One of its scenes."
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
        type=Path,
        metavar="FILE",
        default=unset,
        help="Also write the motion: shifts as .csv, or fields as .npy.",
    )
    folders = parser.add_argument_group("for a folder")
    folders.add_argument(
        "--share", choices=("none", "noise", "model", "both"), default=unset, help="Fit these once."
    )
    folders.add_argument(
        "--recursive", action="store_true", default=unset, help="Enter subfolders."
    )


def work(source: Path, output: Path, overwrite: bool, given: dict[str, Any]) -> Iterator[Line]:
    phase = {"phase": given.pop("phase")} if "phase" in given else {}
    given = with_files_read(given) | phase
    source = as_pair(source)
    to_file = bool(ending_of(output)) or output.suffix.lower() == ".cfl"
    is_folder = source.is_dir() and not (
        format_of(source) in (ZARR, ATOMS) or (to_file and format_of(source))
    )
    if wrong := [name for name in (_OF_FILES if is_folder else _OF_FOLDERS) if name in given]:
        raise InputError(f"{wrong[0]}= is only for {'a file' if is_folder else 'a folder'}.")
    if not is_folder:
        yield Line(source, _file(source, output, overwrite, given))
        return
    if to_file:
        raise InputError(f"It holds no images of its own, so {output} must be a folder.")
    for row in rows_of(source, output, overwrite=overwrite, **given):
        made = f" {output / row['output']}." * bool(row["output"])
        failed = row["status"] == "failed"
        text = (
            row["note"] if failed else f"{row['status']}{':' if made else '.'}{made} {row['note']}"
        )
        yield Line(source / row["file"], text, failed)


def _file(source: Path, output: Path, overwrite: bool, given: dict[str, Any]) -> str:
    from_bart = source.suffix.lower() == ".cfl"
    if output.is_dir() and not ending_of(output):
        output /= source.name if from_bart else output_name(source, stem_of(source))
    elif from_bart and not ending_of(output) and output.suffix.lower() != ".cfl":
        output = Path(f"{output}.cfl")
    bare, atoms = output.suffix.lower() in BARE_ENDINGS, names_atoms(output)
    registered, motion_file = given.pop("registered", False), given.pop("save_motion", None)
    if motion_file is not None:
        motion_ending(motion_file)
        require_free(motion_file, source, overwrite)
    if not (bare or atoms) and not (ending_of(output) and ENDINGS[ending_of(output)].write):
        raise InputError(
            f"{output} must be a folder, or end in .ome.tif, .ome.zarr, .atoms.zarr, .nii(.gz), "
            ".npy or .cfl."
        )
    require_free(output, source, overwrite)
    dtype, reading = given.pop("dtype", None), {k: given.pop(k) for k in _OF_READING if k in given}
    phase_file = given.pop("phase", None)
    if bare and dtype is not None:
        raise InputError(f"dtype= does not apply to {output.suffix}.")
    with portion(0.05):
        image = read_as_image(source) if from_bart else read_image(source, **reading)
        phase = None
        if phase_file is None:
            image, phase = with_bids_phase(image, source)
        elif phase_file != Path("none"):
            image = with_phase(image, phase := read_image(phase_file))
    if phase is not None:
        if dtype is not None:
            raise InputError(
                "dtype= does not apply to an image with a phase, which is in radians. Leave it "
                "out, or pass phase=None to denoise the magnitude alone."
            )
        given["magnitude"] = None
    if in_parts := phase is not None and not (bare or atoms):
        require_free(phase_beside(output), phase_file or source, overwrite)
    stack = Stack.of(image, dict(given))
    if (registered or motion_file) and (stack.series is None or not given.get("motion", "auto")):
        raise InputError(
            "There is no motion to save or take out: that needs a series, and motion='auto'."
        )
    if atoms:
        require_series(stack, dtype=dtype, registered=registered or None)
    elif not bare:
        slots_for(output, stack.result_axes)
    if dtype is not None:
        dtype = stored_type(image.dtype, image.dtype if dtype == "input" else dtype)
    working = 0.05 if is_lazy(image.data) else 0.9
    with portion(working):
        result = denoise(image, **given)
    with portion(0.95 - working):
        if in_parts and phase is not None:
            values = result.registered if registered else result.image
            made = Image(values, result.axes, result.name, settings=result.saved_settings)
            write_parts(made, phase, output, phase_beside(output))
        else:
            shape = {"bart_shape": read_cfl(source).shape} if bare and from_bart else {}
            DENOISE.save(result, output, dtype=dtype, registered=registered, **shape)
    if motion_file is not None and result.motion is not None:
        DENOISE.save(result, motion_file, motion=True)
    return " ".join([f"done: {output}. {result!r}.", *result.notes])
