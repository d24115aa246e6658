"""``sparsify learn``."""

import argparse
from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from typing import Any

from ..app.tools.learn import LEARN
from ..core.errors import InputError
from ..denoising.batch.listing import entries, list_paths
from ..io.formats import ATOMS, ZARR, format_of, open_scene, read_image, stem_of
from ..learning.api import learn
from .options import add_common, add_keywords, name_or_number
from .running import Line, require_free


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the arguments of ``sparsify learn``."""
    add_common(
        parser,
        "An image file, or a folder whose images make one model.",
        "A .npz file, or a folder.",
    )
    add_keywords(parser, "settings", learn, {"mask": "Learn only where this image is nonzero."})
    parser.add_argument("--scene", type=name_or_number, metavar="X", help="One of a file's scenes.")
    parser.add_argument("--recursive", action="store_true", help="Enter subfolders.")


def work(source: Path, output: Path, overwrite: bool, given: dict[str, Any]) -> Iterator[Line]:
    """Learn one model from a file or from a folder's images, and save it.

    It yields a line for each image that is left out, and a last one for the model.
    """
    scene, recursive = given.pop("scene"), given.pop("recursive")
    if output.is_dir():
        output /= f"{stem_of(source.absolute())}.model.npz"
    elif output.suffix.lower() != ".npz":
        raise InputError(f"{output} must be a folder, or end in .npz.")
    require_free(output, overwrite=overwrite)
    images: Any = []
    if source.is_dir() and format_of(source) not in (ZARR, ATOMS):
        if scene is not None:
            raise InputError("scene= is only for a file.")
        for entry in chain.from_iterable(entries(list_paths(source, output, recursive))):
            if entry.scene is None or entry.scene.refusal:
                failed = entry.status == "failed" or entry.scene is not None
                reason = entry.scene.refusal if entry.scene else entry.note
                yield Line(entry.file, f"{'' if failed else 'skipped. '}{reason}", failed)
            else:
                images.append(open_scene(entry.file, [entry.scene], 0, lazy=True))
        if not images:
            raise InputError("It holds no images.")
    else:
        images = read_image(source, scene=scene)
    model = learn(images, **given)
    LEARN.save(model, output)
    yield Line(source, f"done: {output}. {model!r}")
