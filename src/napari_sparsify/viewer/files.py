"""The reader and the writer that napari calls."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

from napari import current_viewer
from napari.layers import Layer
from napari.utils.notifications import show_warning
from napari_builtins.io import napari_get_reader as builtin_reader

from ..app.inputs import FileInput
from ..app.words import NEEDS_TRAJECTORY
from ..core.axes import Axes
from ..core.errors import AmbiguousFileError, FileError, InputError, NeedsTrajectoryError
from ..core.files import archive_header, reading
from ..core.image import Image
from ..io import formats
from ..io.dicom_series import is_dicom, series_of
from ..io.model_file import load_model
from ..mri.formats.reader import holds_kspace, read_kspace
from .atoms import introduce_soon
from .inputs import axes_of, image_of_layers
from .layers import Origin, Spec, finest, is_picture, record_of, unwrap
from .presentation import present
from .qt import without_tags

# Each scene is at least one layer, and napari grows slow with many.
_MOST_SCENES = 12


def get_reader(path: str | list[str]) -> Callable[[Any], list[Any]]:
    """Return `read`, for any path.

    It never declines: once napari remembers this reader for an ending, declining would make the
    file fail to open.
    """
    return read


def read(path: str | list[str]) -> list[Any]:
    """Describe the layers of an image, a scan, a model or the DICOM series of some files.

    Several files that are not DICOM, and formats that Sparsify does not know, go to napari's
    built-in reader.
    """
    paths = [Path(name) for name in (path if isinstance(path, list) else [path])]
    if all(map(is_dicom, paths)):
        specs = [spec for file in _new_series(paths) for spec in _read_scenes(file)]
        return specs or [(None,)]  # this tells napari that the file needs no layer
    if len(paths) > 1 or (supported := _read_supported(paths[0])) is None:
        return list(builtin_reader(path)(path))
    return introduce_soon(supported)


def _new_series(files: list[Path]) -> list[Path]:
    """Return one file of each DICOM series that has not been opened through another file.

    napari hands over dropped files one by one, and each would give the whole volume.
    """
    viewer = unwrap(current_viewer())
    ours = filter(record_of, viewer.layers if viewer is not None else ())
    sources = {Path(layer.source.path or "") for layer in ours}
    shown = {series_of(source) for source in sources - set(files) if is_dicom(source)}
    firsts = {series_of(file): file for file in reversed(files)}
    return sorted(file for series, file in firsts.items() if series not in shown)


def _read_supported(path: Path) -> list[Spec] | None:
    """Describe the layers of a file, or return None if Sparsify does not know its format.

    Raw MRI data that need an answer or a trajectory raise an `InputError` that names the widget to
    use. A file that may hold either k-space or images is read as images.
    """
    origin = Origin(FileInput(path).name)
    if formats.is_pattern(path):
        return _read_scenes(path)
    with reading(path, "data"):
        if path.suffix.lower() == ".npz" and archive_header(path):
            return present(load_model(path), origin)
        if not holds_kspace(path):
            return _read_scenes(path) if formats.format_of(path) else None
    try:
        return present(read_kspace(path), origin)
    except AmbiguousFileError as error:
        if error.keyword != "domain":
            raise InputError(f"{error} In napari, use Open raw file in Reconstruct MRI.") from error
    except FileError as error:
        if isinstance(error.__cause__, NeedsTrajectoryError):
            raise InputError(f"{path.name} {NEEDS_TRAJECTORY}") from error
        raise
    # Complex images, such as a saved reconstruction, are shown as what they are.
    return present(read_kspace(path, domain="image", coil_axis=None), origin)[:1]


def _read_scenes(path: Path) -> list[Spec]:
    """Describe the layers of every scene in an image file. Only the first scene is visible.

    A *scene* is one of the separate images in a file, such as a stage position. One that cannot be
    read is left out with a warning, and too many raise a `FileError`.
    """
    scenes = formats.read_scenes(path)
    specs: list[Spec] = []
    if len(scenes) > _MOST_SCENES:
        raise FileError(
            f"{path.name} holds {len(scenes)} scenes. Choose one with Open an image in Sparsify's "
            "Denoise widget."
        )
    for number, scene in enumerate(scenes):
        if scene.refusal:
            label = formats.scene_label(scene, number)
            show_warning(without_tags(f"{label} in {path.name} was left out: {scene.refusal}"))
            continue
        image, shown = formats.open_scene(path, scenes, number), not specs
        for note in image.notes:
            show_warning(without_tags(note))
        of_scene = present(image, _origin_for(image))
        specs += [(data, {**keywords, "visible": shown}, kind) for data, keywords, kind in of_scene]
    return specs


def _origin_for(image: Image) -> Origin:
    """Return the origin for an image from a file.

    A saved result takes the geometry of an open layer with the same grid. So it lies on its source,
    even if another reader gave that no scale.
    """

    def grid(axes: Axes) -> list[Any]:
        return [axes.directions, *((a.size, a.step, a.unit, a.origin) for a in axes)]

    if "method" in image.settings and (viewer := unwrap(current_viewer())) is not None:
        for layer in filter(is_picture, viewer.layers):
            if finest(layer).shape == image.shape and grid(axes_of(layer)) == grid(image.axes):
                return replace(Origin.of(layer, image.name), layer=None)
    return Origin(image.name)


def write_layers(path: str, described: list[Spec]) -> list[str]:
    """Save an image layer, or several as the channels of one image, and return ``[path]``.

    `described` is napari's description of each layer.
    """
    layers = [_layer_for(data, attributes) for data, attributes, _ in described]
    formats.write_image(path, image_of_layers(layers)())
    return [path]


def _layer_for(data: Any, attributes: dict[str, Any]) -> Layer:
    """Find the viewer's layer that `attributes` describe, or else make one.

    napari hands a writer only descriptions, and only a layer knows the file that it came from.
    """
    viewer = unwrap(current_viewer())
    for layer in viewer.layers if viewer is not None else ():
        if layer.metadata is attributes.get("metadata") and layer.name == attributes["name"]:
            return layer
    return Layer.create(data, {**attributes, "visible": False}, "image")
