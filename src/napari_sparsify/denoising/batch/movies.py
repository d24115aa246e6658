"""Which files of a folder are plainly the frames of one movie."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from scipy import ndimage

from ...core.arrays import load
from ...core.errors import InputError
from ...core.types import Array
from ...io.formats import ending_of, read_scenes
from ...io.numbered import sequences_in

_LEAST_FRAMES = 4
# The correlation of neighbouring frames' detail. Different fields share only their lighting.
_ALIKE = 0.4
_SIDE = 512


def notes_on_frames(files: Sequence[Path]) -> dict[Path, str]:
    notes: dict[Path, str] = {}
    for folder in {file.parent for file in files}:
        try:
            sequences = sequences_in(f for f in files if f.parent == folder and ending_of(f))
        except InputError:  # numbers that give no order
            continue
        for sequence in sequences:
            frames = list(sequence.files.values())
            if len(frames) >= _LEAST_FRAMES and _follow(*frames[len(frames) // 2 :][:2]):
                note = (
                    f"It looks like one of {len(frames)} frames of a movie, and was denoised by "
                    f"itself. To filter them together, open {sequence.name} as one image."
                )
                notes |= dict.fromkeys(frames, note)
    return notes


def _follow(one: Path, other: Path) -> bool:
    try:
        a, b = _detail(one), _detail(other)
    except (OSError, ValueError, ImportError, MemoryError):  # reported in that file's turn
        return False
    return a.shape == b.shape and bool(
        np.vdot(a, b) > _ALIKE * np.sqrt(np.vdot(a, a) * np.vdot(b, b))
    )


def _detail(file: Path) -> Array:
    """Of its middle plane. A file with a series of its own has none."""
    scene = read_scenes(file)[0]
    axes = scene.image.axes
    if len(scene.files) > 1 or axes.having("series") or len(plane := axes.having("y", "x")) < 2:
        return np.zeros(1)
    key = [
        slice(max(axis.size - _SIDE, 0) // 2, (axis.size + _SIDE) // 2)
        if n in plane
        else axis.size // 2
        for n, axis in enumerate(axes)
    ]
    values = np.nan_to_num(np.abs(load(scene.image.data[tuple(key)])).astype(float))
    return np.asarray(ndimage.gaussian_filter(values, 2.5) - ndimage.gaussian_filter(values, 10))
