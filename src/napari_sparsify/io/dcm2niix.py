"""The dcm2niix program, which sorts and decodes a DICOM series, and what it writes."""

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

from ..core.errors import InputError, optional
from ..core.types import Array
from .dicom_series import UNEVEN

# Overlays, and copies that it has resampled or that have a scanner's derived volumes too.
_EXTRA = re.compile(r"_(Tilt|Eq|ADC|ROI)")
_COMPLAINTS = ("Interslice distance varies", "not divisible by", "Slice positions repeated")
_FLIPPED = {"j": "j-", "j-": "j"}


@dataclass(frozen=True)
class Volume:
    """One of its outputs. All but the file has rows in DICOM's order, which it turns over."""

    file: Path
    header: Any
    affine: Array
    description: dict[str, Any]
    tables: dict[str, bytes]

    @classmethod
    def of(cls, file: Path) -> Volume:
        header = optional("nibabel", "formats").load(file).header
        flip = np.diag([1.0, -1, 1, 1])
        flip[1, 3] = header.get_data_shape()[1] - 1
        description = json.loads(
            file.with_suffix(".json").read_text(errors="replace"), strict=False
        )
        if (way := description.get("PhaseEncodingDirection")) in _FLIPPED:
            description["PhaseEncodingDirection"] = _FLIPPED[way]
        tables = {
            ending: file.with_suffix(ending).read_bytes()
            for ending in (".bval", ".bvec")
            if file.with_suffix(ending).exists()
        }
        if ".bvec" in tables:
            # FSL's x changes its sign with the handedness of the voxels, so it turns along with y.
            directions = np.loadtxt(file.with_suffix(".bvec"), ndmin=2) * [[-1], [-1], [1]]
            np.savetxt(text := io.BytesIO(), directions + 0.0, "%.6g")
            tables[".bvec"] = text.getvalue()
        return cls(file, header, header.get_best_affine() @ flip, description, tables)

    @property
    def kind(self) -> str:
        """What its name says besides the echo and the trigger, such as "ph" or "real"."""
        return re.sub(r"_[et]\d+", "", self.file.stem)[1:].strip("_")

    @property
    def shape(self) -> tuple[int, ...]:
        """(t, z, y, x)."""
        return (*self.header.get_data_shape(), 1, 1)[3::-1]

    def values(self) -> tuple[Array, float, float]:
        """Mapped as (t, z, y, x) with any colours, and their slope and intercept."""
        proxy = optional("nibabel", "formats").load(self.file).dataobj
        colours = (len(proxy.dtype.names),) if proxy.dtype.names else ()
        dtype = "u1" if colours else proxy.dtype
        stored = np.memmap(self.file, dtype, "r", proxy.offset, (*self.shape, *colours))
        return stored[:, :, ::-1], float(proxy.slope), float(proxy.inter)


def convert(files: Sequence[Path], planes: int, folder: Path) -> tuple[list[Volume], bool]:
    """The volumes of a series of so many `planes`, and whether derived ones were left out."""
    # The folder's own name need not be ASCII, so it is never spelled out.
    names = (file.name if file.parent == folder else str(file) for file in files)
    (folder / "files.txt").write_bytes("".join(f"{name}\n" for name in names).encode("ascii"))
    # No user's defaults, and no cropping or turning.
    options = ["-g", "i", "-x", "i", "-z", "n", "-b", "y", "-f", "s", "-o", ".", "-s", "y"]
    run = subprocess.run(
        [optional("dcm2niix", "formats").bin, *options, "files.txt"],
        cwd=folder,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        check=False,
    )
    said = run.stdout.decode(errors="replace")
    if any(words in said for words in _COMPLAINTS):
        raise InputError(UNEVEN)
    volumes = [Volume.of(f) for f in sorted(folder.glob("*.nii")) if not _EXTRA.search(f.name)]
    derived = any(folder.glob("*_ADC.nii"))
    if run.returncode or (
        sum(own.shape[0] * own.shape[1] for own in volumes) < planes and not derived
    ):
        causes = [line for line in said.splitlines() if re.search("Error|FileSize|uplicate", line)]
        raise InputError(
            "some of its images are missing, damaged or unequal in number. dcm2niix says: "
            f"{(causes or said.splitlines() or ['nothing'])[-1].strip()}"
        )
    return volumes, derived
