"""Running the dcm2niix program, which sorts and decodes a DICOM series, and reading its output."""

from __future__ import annotations

import io
import json
import re
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from ..core.errors import InputError, import_optional
from ..core.types import Array
from .dicom_series import UNEVEN

# These names mark overlays, resampled copies, and copies that include a scanner's derived volumes.
_UNWANTED_OUTPUT = re.compile(r"_(Tilt|Eq|ADC|ROI)")
_UNEVEN_WARNINGS = ("Interslice distance varies", "not divisible by", "Slice positions repeated")
_FLIPPED_PHASE_ENCODING = {"j": "j-", "j-": "j"}


@dataclass(frozen=True)
class Volume:
    """One NIfTI `file` that dcm2niix wrote, with its `header` and sidecars.

    dcm2niix reverses the order of the rows. That is undone in everything but the file and its
    header: in `values`, in the `affine` from voxels to mm, in the `description` from the .json, and
    in the `tables`, which are the contents of the .bval and .bvec by their endings.
    """

    file: Path
    header: Any
    affine: Array
    description: dict[str, Any]
    tables: dict[str, bytes]

    @classmethod
    def of(cls, file: Path) -> Volume:
        """Read the header and the sidecars of one of dcm2niix's .nii files."""
        header = import_optional("nibabel", "formats").load(file).header
        flip = np.diag([1.0, -1, 1, 1])
        flip[1, 3] = header.get_data_shape()[1] - 1
        description = json.loads(
            file.with_suffix(".json").read_text(errors="replace"), strict=False
        )
        if (direction := description.get("PhaseEncodingDirection")) in _FLIPPED_PHASE_ENCODING:
            description["PhaseEncodingDirection"] = _FLIPPED_PHASE_ENCODING[direction]
        tables = {
            ending: file.with_suffix(ending).read_bytes()
            for ending in (".bval", ".bvec")
            if file.with_suffix(ending).exists()
        }
        if ".bvec" in tables:
            # FSL's x changes its sign with the handedness of the voxels, so it flips along with y.
            directions = np.loadtxt(file.with_suffix(".bvec"), ndmin=2) * [[-1], [-1], [1]]
            np.savetxt(text := io.BytesIO(), directions + 0.0, "%.6g")
            tables[".bvec"] = text.getvalue()
        return cls(file, header, header.get_best_affine() @ flip, description, tables)

    @property
    def kind(self) -> str:
        """What the file's name says besides the echo and trigger, such as "ph", "real" or "".

        "ph" is a phase image, and "" is a magnitude or any ordinary image.
        """
        # The [1:] drops the "s" that `convert` gives as the start of every name.
        return re.sub(r"_[et]\d+", "", self.file.stem)[1:].strip("_")

    @property
    def shape(self) -> tuple[int, ...]:
        """The sizes along (t, z, y, x)."""
        return (*self.header.get_data_shape(), 1, 1)[3::-1]

    def values(self) -> tuple[Array, float, float]:
        """Return the stored values, and the slope and intercept that scale them.

        The values are a memory map of shape (t, z, y, x), with a last axis for any colours.
        """
        proxy = import_optional("nibabel", "formats").load(self.file).dataobj
        colours = (len(proxy.dtype.names),) if proxy.dtype.names else ()
        dtype = "u1" if colours else proxy.dtype
        stored = np.memmap(self.file, dtype, "r", proxy.offset, (*self.shape, *colours))
        return stored[:, :, ::-1], float(proxy.slope), float(proxy.inter)


def convert(files: Sequence[Path], planes: int, folder: Path) -> tuple[list[Volume], bool]:
    """Convert the `files` of one series, and write the output in the temporary `folder`.

    The files' paths must be ASCII, except for the name of `folder`. Returns the volumes, and
    whether some that the scanner derived were left out. It raises `InputError` if dcm2niix fails,
    finds uneven slices, or gives fewer than the expected number of `planes` with none left out.
    Those are the 2-D images of all slices, frames and echoes together.
    """
    # The folder's name need not be ASCII, so the files in it are listed by their names alone.
    names = (file.name if file.parent == folder else str(file) for file in files)
    (folder / "files.txt").write_bytes("".join(f"{name}\n" for name in names).encode("ascii"))
    # Ignore the user's defaults, and neither crop nor rotate. Write uncompressed files with JSON
    # sidecars and names that start with "s", from only the files that are listed.
    options = ["-g", "i", "-x", "i", "-z", "n", "-b", "y", "-f", "s", "-o", ".", "-s", "y"]
    run = subprocess.run(
        [import_optional("dcm2niix", "formats").bin, *options, "files.txt"],
        cwd=folder,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        check=False,
    )
    log = run.stdout.decode(errors="replace")
    if any(words in log for words in _UNEVEN_WARNINGS):
        raise InputError(UNEVEN)
    volumes = [
        Volume.of(f) for f in sorted(folder.glob("*.nii")) if not _UNWANTED_OUTPUT.search(f.name)
    ]
    derived = any(folder.glob("*_ADC.nii"))
    if run.returncode or (
        sum(volume.shape[0] * volume.shape[1] for volume in volumes) < planes and not derived
    ):
        causes = [line for line in log.splitlines() if re.search("Error|FileSize|uplicate", line)]
        raise InputError(
            "some of its images are missing, damaged or unequal in number. dcm2niix says: "
            f"{(causes or log.splitlines() or ['nothing'])[-1].strip()}"
        )
    return volumes, derived
