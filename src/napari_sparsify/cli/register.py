"""``sparsify register``."""

import argparse
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from ..core.errors import InputError
from ..core.runtime import portion
from ..denoising.registering import register
from ..io.formats import ENDINGS, ending_of, read_image, stem_of, write_image
from ..motion.motion import MOTION_ENDINGS, motion_ending
from .options import add_common, add_keywords, name_or_number, path_of
from .running import Line, require_free

# The keywords of `register` that the command takes as files, with their help.
_FILES = {
    "mask": "Follow only the part of a frame where this image is nonzero.",
    "template": "Another recording's mean image or registered movie, which this one is to lie on.",
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the arguments of ``sparsify register``."""
    add_common(
        parser,
        "A movie in any known format.",
        "The registered movie, as a .ome.tif, .ome.zarr or .nii.gz file or in a folder. Or else "
        "the motion alone, in a file as for --save-motion.",
    )
    add_keywords(parser, "settings", register, _FILES)
    parser.add_argument(
        "--scene", type=name_or_number, metavar="X", help="One of the file's scenes."
    )
    parser.add_argument(
        "--save-motion",
        type=path_of,
        metavar="FILE",
        help="Also write the motion: a table as .csv, fields as .npy, or all of it as .npz, which "
        "sparsify denoise takes as --motion.",
    )


def work(source: Path, output: Path, overwrite: bool, given: dict[str, Any]) -> Iterator[Line]:
    """Register one movie, save the registered movie or its motion or both, and yield a line."""
    scene, motion_file = given.pop("scene"), given.pop("save_motion")
    if output.is_dir() and not ending_of(output):
        output /= f"{stem_of(source.absolute())}.registered.ome.tif"
    is_movie = output.suffix.lower() not in MOTION_ENDINGS
    if is_movie and not (ending_of(output) and ENDINGS[ending_of(output)].write):
        raise InputError(
            f"{output} must be a folder, or end in .ome.tif, .ome.zarr or .nii(.gz); or for the "
            "motion alone in .csv, .npy or .npz."
        )
    motion_files = [path for path in (motion_file, None if is_movie else output) if path]
    for path in motion_files:
        motion_ending(path)  # refuses an unknown ending before the work
    with portion(0.6):
        image = read_image(source, scene=scene)
        require_free(*filter(None, (output, motion_file)), overwrite=overwrite)
        motion = register(image, **given)
    for path in motion_files:
        motion.save(path)
    if is_movie:
        # The first spanned axis is time. Without it, they are the axes of a frame again.
        axes = replace(motion.axes, spanned=motion.axes.spanned[1:])
        with portion(0.4, "Saving"):
            write_image(
                output, replace(image, data=motion.register(image.data), axes=axes, coarser=())
            )
    holds = "the registered movie" if is_movie else "the motion alone"
    text = " ".join([f"done: {output}, with {holds}. {motion!r}.", *motion.notes])
    yield Line(source, text, warns=bool(motion.notes))
