"""Writing a reconstructed image with its scan's geometry."""

from collections.abc import Callable
from pathlib import Path

import numpy as np

from ..core.errors import optional
from ..core.files import VERSION, replacing
from ..core.types import Array
from .formats.bart import DIMENSIONS, VOLUME_AXES
from .scan import Scan


def _write_npy(path: Path, image: Array, scan: Scan) -> None:
    with replacing(path) as scratch, scratch.open("wb") as file:
        np.save(file, image)


def _write_cfl(path: Path, image: Array, scan: Scan) -> None:
    space = VOLUME_AXES if "z" in scan.axes else ("y", "x")
    places = {name: place for place, name in [*DIMENSIONS.items(), *enumerate(space)]}
    spare = (place for place in (10, 11, 12, 9, 8, 7, 6) if DIMENSIONS.get(place) not in scan.axes)
    where = [places[name] if name in places else next(spare) for name in scan.image_axes]
    sizes = [1] * 16
    for place, size in zip(where, image.shape, strict=True):
        sizes[place] = size
    creator = f"napari-sparsify {VERSION}; axes {scan.image_axes}; mm {scan.image_spacing}"
    with replacing(path.with_suffix(".hdr")) as header, replacing(path) as values:
        header.write_text(f"# Dimensions\n{' '.join(map(str, sizes))}\n# Creator\n{creator}\n")
        image.transpose(np.argsort(where)).astype("<c8").ravel(order="F").tofile(values)


def _write_nifti(path: Path, image: Array, scan: Scan) -> None:
    nibabel = optional("nibabel", "mri")
    names = list(scan.image_axes)
    steps = dict(zip(names, scan.image_spacing or [1.0] * len(names), strict=True))
    depth = "z" if "z" in names else "slice"
    if depth not in names:
        image, names, steps[depth] = image[None], [depth, *names], scan.slice_spacing or 1.0
    order = ["x", "y", depth, *(name for name in names if name not in ("x", "y", depth))]
    volume = nibabel.Nifti1Image(image.transpose([names.index(name) for name in order]), None)
    volume.header.set_zooms([steps[name] for name in order])
    volume.header.set_xyzt_units("mm" if scan.spacing else "unknown")
    # Without an affine both form codes stay 0, which is NIfTI's mark for an unknown orientation.
    if scan.affine is not None:
        volume.set_qform(scan.affine, "scanner")
        volume.set_sform(scan.affine, "scanner")
    note = "" if scan.affine is not None else "; orientation unknown"
    volume.header["descrip"] = f"napari-sparsify {VERSION}{note}"
    with replacing(path) as scratch:
        nibabel.save(volume, scratch)


WRITERS: dict[str, Callable[[Path, Array, Scan], None]] = {
    ".npy": _write_npy,
    ".cfl": _write_cfl,
    ".nii": _write_nifti,
    ".nii.gz": _write_nifti,
}
