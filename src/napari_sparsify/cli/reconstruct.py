"""``sparsify reconstruct``."""

import argparse
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from ..app.inputs import read_any
from ..app.tools.reconstruct import RECONSTRUCT, describe_detail
from ..core.errors import InputError
from ..core.guard import note_input
from ..core.runtime import portion
from ..io.cfl import read_cfl, with_cfl_ending
from ..io.formats import ENDINGS, ending_of
from ..mri.api import reconstruct
from ..mri.formats.reader import READERS, holds_kspace, read_kspace
from .options import add_common, add_keywords, keywords_of
from .running import Line, each, require_free

# The keywords of `reconstruct` that the command takes as files, with their help.
_FILES = {
    "mask": "An image that is nonzero where samples are to be kept.",
    "maps": "Coil sensitivities, as .cfl or .npy. By default ESPIRiT finds them.",
    "calibration_scan": "K-space of a separate reference scan, as .cfl or .npy.",
    "noise_scan": "Samples of the coils' noise alone, as .cfl or .npy.",
    "reference": "The fully sampled scan or its image, to score the result against.",
}
_WRITABLE_ENDINGS = tuple(ending for ending, known in ENDINGS.items() if known.write)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the arguments of ``sparsify reconstruct``."""
    add_common(
        parser,
        "A raw file of any known format, or a folder of them. BART's names need no ending.",
        "A .nii.gz, .nii, .ome.tif, .ome.zarr, .cfl or .npy file, or a folder.",
    )
    parser.add_argument(
        "--values",
        choices=("complex", "magnitude", "phase", "rss"),
        help="What is written. By default .cfl and .npy are complex, and the others magnitude.",
    )
    parser.add_argument(
        "--format",
        choices=_WRITABLE_ENDINGS,
        default=".nii.gz",
        metavar="ENDING",
        help="In a folder; .nii.gz by default.",
    )
    add_keywords(
        parser,
        "settings",
        reconstruct,
        _FILES,
        without=("coil_axis", "axes", "axis_names", "prior"),
    )
    add_keywords(parser, "reading", read_kspace)


def _read_mask(path: Path) -> Any:
    """Read a sampling mask. A .cfl is taken as a plain array, without its axes of length 1."""
    path = with_cfl_ending(path)
    return np.squeeze(read_cfl(path)) if path.suffix.lower() == ".cfl" else read_any(path)


def _is_raw(path: Path) -> bool:
    """Return True if a file in a folder is to be reconstructed. A BART pair counts as its .cfl."""
    try:
        return path.suffix.lower() != ".hdr" and holds_kspace(path)
    except Exception:  # a damaged raw file is tried all the same, so that its error is reported
        return path.suffix.lower() in READERS


def work(source: Path, output: Path, overwrite: bool, given: dict[str, Any]) -> Iterator[Line]:
    """Reconstruct a raw file, or each one in a folder, and yield a line on each."""
    values, ending = given.pop("values"), given.pop("format")
    source = with_cfl_ending(source)
    reading = {name: given.pop(name) for name in keywords_of(read_kspace) if name in given}
    if "mask" in given:
        given["mask"] = np.asarray(_read_mask(given["mask"])) != 0
    if "reference" in given:
        given["reference"] = read_any(with_cfl_ending(given["reference"]))
    sources = [source]
    to_file = output.name.lower().endswith(_WRITABLE_ENDINGS)
    if source.is_dir():
        if to_file:
            raise InputError(f"It is a folder, so {output} must be a folder too.")
        files = [path for path in sorted(source.iterdir()) if not path.name.startswith(".")]
        if not (sources := [path for path in files if path.is_file() and _is_raw(path)]):
            raise InputError(f"It holds no raw files: {', '.join(READERS)}.")
        output.mkdir(parents=True, exist_ok=True)
        others = (path for path in files if path not in sources and path.suffix.lower() != ".hdr")
        yield from (Line(path, "skipped. It is not raw MRI data.") for path in others)
    elif not to_file and not output.is_dir():
        if source.suffix.lower() not in (".cfl", ".hdr") or ending_of(output):
            raise InputError(
                f"{output} must be a folder, or end in {', '.join(_WRITABLE_ENDINGS)}."
            )
        output = Path(f"{output}.cfl")  # BART's names have no ending
        to_file = True
    note_input(*sources)
    stems = Counter(path.stem.lower() for path in sources)

    def reconstruct_file(path: Path) -> str:
        """Reconstruct and save one file, and return the text to print.

        That text says how much detail is kept, which takes a second reconstruction.
        """
        # Files that differ only in their endings keep those, so that their outputs differ.
        name = path.stem if stems[path.stem.lower()] == 1 else path.name
        target = output if to_file else output / f"{name}{ending}"
        require_free(target, overwrite=overwrite)
        with portion(0.05):
            scan = read_kspace(path, **reading)
        with portion(0.5):
            result = reconstruct(scan, **given)
        RECONSTRUCT.save(result, target, values=values)
        with portion(0.45):
            detail = describe_detail(result)
        return " ".join(filter(None, [f"done: {target}. {result!r}", detail, *result.notes]))

    yield from each(sources, reconstruct_file)
