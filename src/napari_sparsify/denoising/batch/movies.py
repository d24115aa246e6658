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
# The least correlation of neighbouring frames' detail. Different fields share only their lighting.
_MIN_CORRELATION = 0.4
# In pixels: the side of the central square in which files are compared.
_SIDE = 512


def notes_on_frames(files: Sequence[Path]) -> dict[Path, str]:
    """Return a note for each of the `files` that looks like one frame of a movie.

    Those are sequences of numbered files whose two middle ones show the same scene.
    """
    notes: dict[Path, str] = {}
    for folder in {file.parent for file in files}:
        try:
            sequences = sequences_in(f for f in files if f.parent == folder and ending_of(f))
        except InputError:  # numbers that give no order
            continue
        for sequence in sequences:
            frames = list(sequence.files.values())
            if len(frames) >= _LEAST_FRAMES and _show_one_scene(*frames[len(frames) // 2 :][:2]):
                note = (
                    f"It looks like one of {len(frames)} frames of a movie, and was denoised by "
                    f"itself. To filter them together, open {sequence.name} as one image."
                )
                notes |= dict.fromkeys(frames, note)
    return notes


def _show_one_scene(first: Path, second: Path) -> bool:
    """True if two files can be read, and their detail correlates as that of one scene does."""
    try:
        a, b = _detail(first), _detail(second)
    except (OSError, ValueError, ImportError, MemoryError):  # reported in that file's turn
        return False
    return a.shape == b.shape and bool(
        np.vdot(a, b) > _MIN_CORRELATION * np.sqrt(np.vdot(a, a) * np.vdot(b, b))
    )


def _detail(file: Path) -> Array:
    """Return the centre of a file's middle plane, band-pass filtered.

    It is a single zero if the file cannot be one frame, such as one with a series of its own.
    """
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
