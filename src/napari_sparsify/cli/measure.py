"""``sparsify measure``."""

import argparse
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

from ..app.inputs import reader_for
from ..app.tools.denoise import DENOISE
from ..app.tools.reconstruct import RECONSTRUCT
from ..core.arrays import is_lazy
from ..core.errors import InputError
from ..core.runtime import portion
from ..denoising.api import denoised
from ..denoising.files import with_files_read
from ..denoising.options import Options
from ..denoising.reopening import load_result
from ..denoising.stack import Stack
from ..io.cfl import with_cfl_ending
from ..io.formats import stem_of
from ..models.model import Model
from ..mri.scan import Scan
from ..regions.background import label_named
from ..regions.baseline import check_dff
from ..regions.rois import Rois, read_labels, rois_of
from ..regions.table import require_csv
from .denoise import FILES
from .options import add_common, add_keywords, keywords_of, name_or_number, path_of, value_of
from .running import Line, require_free


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the arguments of ``sparsify measure``."""
    add_common(
        parser,
        "An image or a movie as it was recorded, which is denoised; or a raw scan, which is "
        "reconstructed with the default settings.",
        "A .csv file, or a folder.",
    )
    parser.add_argument(
        "--labels",
        type=path_of,
        required=True,
        metavar="FILE",
        help="A label image, or ImageJ's .roi or .zip.",
    )
    parser.add_argument("--dff", action="store_true", help="Add dF/F, over the dimmest frames.")
    parser.add_argument(
        "--baseline", type=value_of, metavar="X", help="Add dF/F over these frames, such as 0:20."
    )
    parser.add_argument(
        "--background",
        type=value_of,
        metavar="X",
        help='What dF/F subtracts first: a number as in 100.0, a region as in "label 3", or ring.',
    )
    parser.add_argument("--bleaching", action="store_true", help="Let the baseline of --dff fall.")
    parser.add_argument(
        "--scene",
        type=name_or_number,
        default=argparse.SUPPRESS,
        metavar="X",
        help="One of its scenes.",
    )
    parser.add_argument(
        "--result",
        type=path_of,
        metavar="FILE",
        help="What sparsify denoise saved for IN, which is then not denoised again.",
    )
    files = FILES | {"phase": "The phase of a magnitude image."}
    add_keywords(parser, "denoising", DENOISE.function, files, without=("reference",))


def work(source: Path, output: Path, overwrite: bool, given: dict[str, Any]) -> Iterator[Line]:
    """Measure the regions in one input, save their table as CSV, and yield a line on it.

    An image is denoised first, unless its saved result is given. A raw scan is reconstructed.
    """
    if output.is_dir():
        output /= f"{stem_of(source.absolute())}.measurements.csv"
    require_csv(output)
    require_free(output, overwrite=overwrite)
    labels = read_labels(given.pop("labels"))
    dff, baseline = given.pop("dff"), given.pop("baseline")
    if not isinstance(baseline, slice | None):
        raise InputError("baseline= must be a range of frames, such as 0:20.")
    # `dff` is now the baseline's frames as a slice, True to find them, or False for no ΔF/F.
    dff = baseline or dff
    source = with_cfl_ending(source)
    saved, background, bleaching = map(given.pop, ("result", "background", "bleaching"))

    def check(rois: Rois) -> None:
        """Refuse, before the long work, ΔF/F options that do not fit these regions."""
        check_dff(dff, rois, bleaching)
        label_named(background, rois)

    reading = {"scene": given.pop("scene")} if "scene" in given else {}
    with portion(0.05):
        subject = reader_for(source, reading)(source, **reading)
    if isinstance(subject, Model):
        raise InputError("It holds a model, and no image.")
    make_result: Callable[[], Any]
    if isinstance(subject, Scan):
        if given or saved:
            raise InputError(
                f"{next(iter(given), 'result')}= is for denoising, and this is a raw scan."
            )
        check(rois_of(labels, subject.image_geometry, None))
        make_result = partial(RECONSTRUCT.function, subject)
        progress_share = 0.9
    elif saved is not None:
        if settled := [name for name in given if name not in keywords_of(load_result)]:
            raise InputError(f"{settled[0]}= is settled by the saved result. Leave it out.")
        make_result = partial(load_result, saved, subject, **given)
        progress_share = 0.05
    else:
        given = with_files_read(given)
        stack = Stack.of(subject, given)
        stack.require_raw()
        check(rois_of(labels, stack.result_axes, stack.series))
        make_result = partial(denoised, stack, Options.of(stack, given))
        # A lazy image is only denoised while it is measured.
        progress_share = 0.05 if is_lazy(subject.data) else 0.7
    with portion(progress_share):
        result = make_result()
    with portion(0.95 - progress_share):
        measured = result.measurement(labels, dff, background, bleaching)
    measured.save(output)
    times = f" Times are in {unit}." if (unit := measured.times[1]) else ""
    lines = [
        f"done: {output}. {len(measured.rois.labels)} regions.{times}",
        *dict.fromkeys([*measured.notes, *result.notes]),
    ]
    yield Line(source, " ".join(lines), warns=bool(measured.warning))
