"""The one path from a file to a file, which the command and folder runs both take."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

import numpy as np
from numpy.typing import DTypeLike

from ...core.arrays import is_lazy
from ...core.errors import InputError
from ...core.image import Image
from ...core.runtime import portion
from ...core.types import PathLike
from ...io import bids
from ...io.atom_store import has_atoms_ending
from ...io.formats import (
    ARRAY_FORMATS,
    CFL,
    DICOM,
    ENDINGS,
    NIFTI,
    RESULT_MARK,
    ZARR,
    ending_of,
    format_of,
    read_image,
    slots_for,
    stem_of,
    stored_dtype_for,
)
from ...io.phase import phase_path_for, with_bids_phase, with_phase, write_parts
from ..api import denoised
from ..options import Options
from ..result import Denoised
from ..saving import require_series
from ..stack import Stack

# Results stay in the format that their users' other programs read.
_ENDINGS = {NIFTI: ".nii.gz", DICOM: ".nii.gz", ZARR: ".ome.zarr", CFL: ".cfl"}


def output_name(file: Path, stem: str) -> str:
    """Return the file name for the result of an image in `file`, whose name is to be `stem`.

    A BIDS file gets its derivative's name, unless `stem` differs from its own.

    Otherwise it is ``<stem>.denoised`` with an ending from `_ENDINGS`, or else ".ome.tif".
    """
    if bids.is_bids(file) and stem == stem_of(file):
        return bids.derivative_stem(file) + _ENDINGS[NIFTI]
    return stem + RESULT_MARK + _ENDINGS.get(format_of(file), ".ome.tif")  # type: ignore[arg-type]


def stack_with_phase(
    image: Image,
    source: Path,
    settings: Mapping[str, Any],
    phase_file: Path | Literal["auto"] | None = "auto",
) -> tuple[Stack, Image | None]:
    """Return the stack of an `image` joined with any phase, and that phase image or None.

    `source` is the image's file, and `settings` are keywords of `denoise`. A `phase_file` of "auto"
    looks for the phase by its BIDS name, and None looks for none.

    With a phase, any `magnitude` setting is ignored.
    """
    phase = None
    if phase_file == "auto":
        image, phase = with_bids_phase(image, source)
    elif phase_file is not None:
        image = with_phase(image, phase := read_image(phase_file))
    return Stack.of(image, settings if phase is None else {**settings, "magnitude": None}), phase


@dataclass(frozen=True)
class FileJob:
    """An image and where its result goes. Making one refuses what could not be written.

    Attributes
    ----------
    stack, phase
        As `stack_with_phase` gives them.
    output
        The file to write.
    dtype, registered
        As in `Denoised.save`.
    """

    stack: Stack
    phase: Image | None
    output: Path
    dtype: DTypeLike | None = None
    registered: bool = False

    def __post_init__(self) -> None:
        if self.phase is not None and self.dtype is not None:
            raise InputError(
                "dtype= does not apply to an image with a phase, which is in radians. Leave it "
                "out, or pass phase=None to denoise the magnitude alone."
            )
        if has_atoms_ending(self.output):
            require_series(self.stack, dtype=self.dtype, registered=self.registered or None)
        else:
            slots_for(self.output, self.stack.result_axes)
            stored_dtype_for(self.output, np.dtype(self.stack.source.dtype), self.dtype)

    @property
    def outputs(self) -> list[Path]:
        """The files that `run` writes: `output`, and then any file for the phase.

        The phase gets a file of its own unless the format holds complex values.
        """
        holds_complex = (
            has_atoms_ending(self.output) or ENDINGS[ending_of(self.output)] in ARRAY_FORMATS
        )
        if self.phase is None or holds_complex:
            return [self.output]
        return [self.output, phase_path_for(self.output)]

    def run(
        self,
        settings: Mapping[str, Any],
        record: Mapping[str, Any] | None = None,
        claim: PathLike | None = None,
    ) -> Denoised:
        """Denoise with these keywords of `denoise`, save the result, and return it.

        `record` has more entries for the saved settings. `claim` is what `claimed` gave for the
        output, if the caller already holds its lock.

        The result of a lazy input keeps no blocks, so reading its image would denoise it again.
        """
        settings = dict(settings)
        reference = settings.pop("reference", None)
        target = claim or self.output
        # A lazy image is denoised while it is saved.
        denoising_share = 0.05 if is_lazy(self.stack.source) else 0.9
        with portion(denoising_share):
            result = denoised(self.stack, Options.of(self.stack, settings), reference, keeps=False)
        recorded = replace(result, settings={**result.settings, **(record or {})})
        with portion(1 - denoising_share):
            if self.phase is None or len(self.outputs) == 1:
                recorded.save(target, dtype=self.dtype, registered=self.registered)
            else:
                values = result.registered if self.registered else result.image
                image = Image(values, result.axes, result.name, settings=recorded.saved_settings)
                write_parts(image, self.phase, target, self.outputs[1])
        return result
