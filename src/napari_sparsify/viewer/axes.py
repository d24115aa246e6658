"""What each axis of a layer is, judged by its labels, its source file and its shape."""

from dataclasses import replace
from pathlib import Path

import tifffile
from napari.layers import Layer

from ..core.errors import FileError
from ..core.files import reading
from ..core.tiff import TIFF_SUFFIXES, Calibration, read_calibration
from ..core.types import Shape, Source

KEY = "sparsify"
_LETTERS = {
    "T": ("t", "time", "frame", "frames", "timepoint"),
    "C": ("c", "ch", "channel", "channels", "wavelength"),
    "Z": ("z", "depth", "plane", "planes", "pln"),
    "Y": ("y", "row", "rows"),
    "X": ("x", "col", "column", "columns"),
}
_MOST_CHANNELS_GUESSED = 4


def finest(layer: Layer) -> Source:
    """The layer's array at full resolution."""
    return layer.data[0] if getattr(layer, "multiscale", False) else layer.data


def propose(layer: Layer) -> Calibration:
    """A letter for each axis, Q where nothing identifies it, and the voxel size if it is known."""
    shape: Shape = tuple(finest(layer).shape)
    rgb = getattr(layer, "rgb", False)
    known = layer.metadata.get(KEY, {}).get("calibration") or _from_file(layer, shape)
    if known is None or len(known.axes) != len(shape):
        known = Calibration("Q" * len(shape))
    named = [_letter(label) for label in layer.axis_labels] + ["S"] * rgb
    letters = list(named)
    for axis, letter in enumerate(known.axes.replace("S", "C")):
        if letters[axis] == "Q" and letter not in letters:
            letters[axis] = letter
    letters = [x if x not in letters[:axis] else "Q" for axis, x in enumerate(letters)]
    if not {"Y", "X"} <= set(letters):
        letters = [x if x not in "YX" else "Q" for x in letters]
        free = [a for a, x in enumerate(letters) if x == "Q"]
        plane = sorted(sorted(free, key=lambda a: min(shape[a], 8))[-2:])
        for axis, letter in zip(plane, "YX", strict=False):
            letters[axis] = letter
    few = [a for a, x in enumerate(letters) if x == "Q" and 1 < shape[a] <= _MOST_CHANNELS_GUESSED]
    if len(few) == 1 and not {"C", "S"} & set(letters):
        letters[few[0]] = "C"
    proposal = replace(known, axes="".join(letters))
    unit = f"{layer.units[-1]:~}"
    if any(step != 1 for step in layer.scale) or unit not in ("px", "pixel", ""):
        spacing = tuple(abs(float(step)) for step in layer.scale) + (1.0,) * rgb
        proposal = replace(
            proposal,
            spacing=spacing,
            unit={"px": "pixel", "": "pixel"}.get(unit, unit).replace("μ", "µ"),
        )
    return proposal


def _letter(label: str) -> str:
    word = str(label).lower().replace("(", " ").replace("[", " ").split()[:1]
    return next((letter for letter, words in _LETTERS.items() if set(word) & set(words)), "Q")


def _from_file(layer: Layer, shape: Shape) -> Calibration | None:
    path = Path(layer.source.path or "")
    if path.suffix.lower() not in TIFF_SUFFIXES or not path.is_file():
        return None
    try:
        with reading(path, "a TIFF image"), tifffile.TiffFile(path) as tiff:
            return read_calibration(tiff) if tiff.series[0].shape == shape else None
    except FileError:
        return None  # the pixels are already open, so its labels are not needed
