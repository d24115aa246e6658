"""Nikon ND2 files. Each stage position is a scene."""

from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from ..core.axes import Axes, Axis, Channel
from ..core.errors import import_optional
from ..core.image import Image
from ..core.types import Array, Region
from .scenes import Scene, hex_colour, lazy_array, plane_chunks, wavelength

# A frame, which the library reads in one piece, has these axes. S is the samples of RGB. The other
# letters, such as T, Z and P for the stage position, are the acquisition's loops.
_FRAME_LETTERS = ("C", "Y", "X", "S")
# Each time stamp takes a separate read. Past this many, the first and last give the step.
_MOST_TIME_STAMPS = 2000


def _open(path: Path) -> Any:
    return import_optional("nd2", "formats").ND2File(path)


def _frame_number(loops: Mapping[str, int], place: Mapping[str, int]) -> int:
    """Return a frame's number in the file, from its index along each of the acquisition's loops.

    `loops` has their sizes by their letters. A letter that is missing from `place` has the index 0.
    """
    index = [place.get(letter, 0) for letter in loops]
    return int(np.ravel_multi_index(index, list(loops.values()))) if loops else 0


def _read(loops: Mapping[str, int], position: int, file: Any, key: Region) -> Array:
    """Read the frame at `key` of one stage `position`, with channels first and RGB last."""
    place = dict(zip((x for x in loops if x != "P"), (span.start for span in key), strict=False))
    frame: Array = file.read_frame(_frame_number(loops, {**place, "P": position}))
    count = file.components_per_channel
    if count == 3 and not file.is_legacy:  # stored as BGR, which the library leaves so
        return frame[..., ::-1]
    if count not in (1, 3):  # the library counts these as channels, but leaves them last
        return np.moveaxis(frame, -1, -3)
    return frame


def read(path: Path) -> list[Scene]:
    """Return a scene for each stage position of an ND2 file, with steps in µm and seconds."""
    with _open(path) as file:
        return [_scene(path, file, position) for position in range(file.sizes.get("P", 1))]


def _scene(path: Path, file: Any, position: int) -> Scene:
    """Return the scene at the stage position with the index `position` in the open `file`."""
    loops = {letter: size for letter, size in file.sizes.items() if letter not in _FRAME_LETTERS}
    sizes = {letter: size for letter, size in file.sizes.items() if letter != "P"}

    def frame_metadata(**place: int) -> Any:
        """Return the first channel's metadata for the frame at these loop indices, as in T=3."""
        return file.frame_metadata(_frame_number(loops, {"P": position, **place})).channels[0]

    measured = {letter: Axis.named(letter.lower(), size) for letter, size in sizes.items()}
    name, channels = "", []
    if file.is_legacy:
        for letter, step in zip("XYZ", file.voxel_size(), strict=True):
            if step != 1 and letter in sizes:
                measured[letter] = Axis.named(letter.lower(), sizes[letter], step, "µm")
    else:
        first = frame_metadata()
        name, volume = first.position.name or "", first.volume
        for letter, known, step in zip(
            "XYZ", volume.axesCalibrated, volume.axesCalibration, strict=True
        ):
            origin = getattr(first.position.stagePositionUm, letter.lower())
            stepped = known and letter in sizes
            # The stage's position is the middle of the field, and the home plane of a stack.
            if stepped and letter != "Z":
                origin -= (sizes[letter] - 1) / 2 * step
            for loop in file.experiment:
                if loop.type == "ZStackLoop" and letter == "Z":
                    step *= 1 if loop.parameters.bottomToTop else -1
                    origin -= loop.parameters.homeIndex * step
            measured[letter] = Axis.named(
                letter.lower(), sizes.get(letter, 1), step * stepped, "µm", origin
            )
        if count := sizes.get("T"):
            picks = range(count) if count <= _MOST_TIME_STAMPS else (0, count - 1)
            seconds = [frame_metadata(T=number).time.relativeTimeMs / 1000 for number in picks]
            measured["T"] = Axis.at("t", np.interp(np.arange(count), picks, seconds), "s")
    for channel in (entry.channel for entry in file.metadata.channels or ()):
        wavelengths = map(wavelength, (channel.excitationLambdaNm, channel.emissionLambdaNm))
        channels.append(Channel(channel.name, hex_colour(*channel.color[:3]), *wavelengths))
    omitted = tuple(axis for letter, axis in measured.items() if letter not in sizes)
    axes = Axes.of([measured[letter] for letter in sizes], channels, omitted=omitted)
    chunk = plane_chunks(axes.shape, sum(letter in _FRAME_LETTERS for letter in sizes))
    data = lazy_array(
        [path],
        partial(_open, path.absolute()),
        partial(_read, loops, position),
        axes.shape,
        chunk,
        file.dtype,
    )
    return Scene(Image(data, axes, name), (path,))
