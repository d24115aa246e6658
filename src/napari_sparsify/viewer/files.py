"""The reader and the writer that napari calls."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import tifffile
from napari.layers import Layer
from napari_builtins.io import napari_get_reader as builtin_reader

from ..core.arrays import Layout, is_lazy
from ..core.errors import AmbiguousFileError, InputError
from ..core.figures import contrast
from ..core.files import archive_header, reading
from ..core.tiff import (
    TIFF_SUFFIXES,
    Calibration,
    patch_axes,
    read_tiff,
    saved_settings,
    write_ome_tiff,
)
from ..models.model import load_model
from ..mri.formats.reader import holds_kspace, read_kspace
from .atoms import introduce_soon
from .axes import KEY, finest, propose
from .layers import Origin, Spec
from .presentation import present


def get_reader(path: str | list[str]) -> Callable[[Any], list[Any]]:
    """Always accepts: once napari remembers this reader for an ending, declining fails the file."""
    return read


def read(path: str | list[str]) -> list[Any]:
    specs = (
        None
        if isinstance(path, list) and len(path) > 1
        else _read_own(Path(path[0] if isinstance(path, list) else path))
    )
    if specs:
        introduce_soon()
    return specs or list(builtin_reader(path)(path))


def _read_own(path: Path) -> list[Spec] | None:
    origin = Origin(path.name.partition(".")[0])
    with reading(path, "data"):
        if path.suffix.lower() in TIFF_SUFFIXES:
            return _read_result(path, origin)
        if path.suffix.lower() == ".npz" and archive_header(path):
            return present(load_model(path), origin)
        if not holds_kspace(path):
            return None
    try:
        return present(read_kspace(path), origin)
    except AmbiguousFileError as error:
        if error.keyword != "domain":
            raise InputError(f"{error} In napari, use Open raw file in Reconstruct MRI.") from error
    # Complex images, such as a saved reconstruction, are shown as what they are.
    return present(read_kspace(path, domain="image", coil_axis=None), origin)[:1]


def _read_result(path: Path, origin: Origin) -> list[Spec] | None:
    with tifffile.TiffFile(path) as tiff:
        saved = saved_settings(tiff)
    if saved is None:
        return None
    image, calibration = read_tiff(path)
    image = abs(image) if image.dtype.kind == "c" else image
    rgb = calibration.axes.endswith("S")
    letters = calibration.axes.removesuffix("S")
    units = {"T": calibration.time_unit} | {
        x: calibration.unit for x in "ZYX" if calibration.spacing
    }
    scale = (calibration.spacing or (1.0,) * image.ndim)[: len(letters)]
    placed = Origin.gridded(
        origin.name,
        image.shape[: len(letters)],
        letters.lower(),
        scale,
        [units.get(x) or "pixel" for x in letters],
    )
    record = {
        "settings": saved["settings"],
        "version": saved["napari-sparsify"],
        "calibration": calibration,
    }
    return [placed.image(image, "image", "", record, rgb=rgb, contrast_limits=contrast(image))]


def write_image(path: str, data: Any, attributes: dict[str, Any]) -> list[str]:
    """Save an image layer as OME-TIFF with its axes, voxel size and our settings."""
    kept = ("scale", "units", "axis_labels", "metadata", "rgb", "multiscale")
    keywords = {key: attributes[key] for key in kept if key in attributes}
    layer = Layer.create(data, {**keywords, "visible": False, "contrast_limits": (0, 1)}, "image")
    layer_writer(layer)(path)
    return [path]


def layer_writer(layer: Layer) -> Callable[[str], int]:
    """Reads the layer now, and returns what writes it to a path on any thread."""
    image, known = finest(layer), propose(layer)
    image = image if is_lazy(image) or image.dtype != bool else image.view("u1")
    layout = Layout.of(image.shape, **patch_axes(known.axes, image.shape))
    calibration = replace(known, axes=Calibration.of(layout, known.axes, None, "").axes)
    settings = layer.metadata.get(KEY, {}).get("settings", {})
    return lambda path: write_ome_tiff(path, image, calibration, settings)
