"""fastMRI's HDF5 files: k-space as (slices, [coils,] readout, phase)."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path

import numpy as np

from ...core.errors import InputError
from ...core.libraries import h5py
from ...core.types import Array
from ..fourier import centre_span
from ..sampling import implied_mask
from ..scan import Scan
from .ismrmrd import Header
from .options import ReadingOptions, even_spacing, require_grid
from .readouts import Geometry, remove_oversampling


def is_fastmri(file: h5py.File) -> bool:
    """True if an HDF5 `file` has a data set "kspace", and one of fastMRI's other entries."""
    kspace = file.get("kspace")
    marked = {"ismrmrd_header", "reconstruction_rss", "reconstruction_esc"} & set(file)
    marked |= {"acceleration", "num_low_frequency"} & set(file.attrs)
    return isinstance(kspace, h5py.Dataset) and kspace.ndim in (3, 4) and bool(marked)


def _crop_ramp(size: int, kept: int) -> Array:
    """Return the k-space phase ramp (size,) that aligns our crop to `kept` pixels with fastMRI's.

    For some sizes, the data set's crop starts one pixel before ours.
    """
    shift = centre_span(size, kept).start - (size - kept) // 2
    return np.asarray(np.exp(-2j * np.pi * shift * (np.arange(size) - size // 2) / size), "c8")


def read(path: Path, file: h5py.File, options: ReadingOptions) -> Scan:
    """Read the chosen slices of an open fastMRI `file`, without their readout oversampling.

    The readout stays the first axis of the plane, y, as in the data set's images. The image is
    cropped to the size of the file's own reconstruction, or else to the header's.
    """
    stored = file["kspace"]
    if stored.dtype.kind != "c" or stored.id.get_storage_size() * 1000 < stored.nbytes:
        raise InputError("its kspace is not complex, or declares more than the file holds.")
    chosen = options.chosen_slices(len(stored))
    require_grid((len(chosen), *stored.shape[1:]))
    readout, phases = stored.shape[-2:]
    images = file.get("reconstruction_rss", file.get("reconstruction_esc"))
    crop = (readout, phases) if images is None else images.shape[-2:]
    geometry = Geometry((1, phases, readout), (0, 0, 0), (1, *crop[::-1]), (0, 0, 0))
    columns = np.ones(phases, bool)
    if "ismrmrd_header" in file:
        header = Header(np.ravel(file["ismrmrd_header"][()])[0])
        declared = header.geometry()
        crop = declared.image[:0:-1] if images is None else crop
        geometry = replace(geometry, image=(1, *crop[::-1]))
        if header.text(limits := "encodingLimits/kspace_encoding_step_1/maximum"):
            centre = header.number("encodingLimits/kspace_encoding_step_1/center", 0)
            first = max(phases // 2 - int(centre), 0)
            columns[:first] = columns[first + int(header.number(limits, 0)) + 1 :] = False
    if "mask" in file:
        columns &= np.ravel(file["mask"][()]) != 0
    ramp = np.outer(_crop_ramp(phases, min(crop[1], phases)), _crop_ramp(readout, geometry.readout))
    slices = []
    for number in chosen:
        lines = stored[number].swapaxes(-1, -2).astype(np.complex64) * ramp
        acquired = (
            implied_mask((lines != 0).reshape(-1, phases, readout).any(axis=0)) & columns[:, None]
        )
        slices.append(remove_oversampling(lines * acquired, acquired, geometry.readout))
    kspace, mask = (np.stack(part).swapaxes(-1, -2) for part in zip(*slices, strict=True))
    scan = Scan.named(
        kspace.reshape(len(chosen), -1, *kspace.shape[-2:]),
        mask[:, None],
        ["slice", "coil", "y", "x"],
        readout="y",
        crop=(geometry.readout, min(crop[1], phases)),
    )
    if "ismrmrd_header" in file and all(declared.encoded_fov[1:]):
        spacing = (declared.encoded_fov[2] / readout, declared.encoded_fov[1] / phases)
        scan = scan.with_spacing(spacing, even_spacing(chosen, declared.image_fov[0]))
    return header.protocol().recorded_in(scan) if "ismrmrd_header" in file else scan
