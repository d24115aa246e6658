"""ScanImage's TIFFs, whose pages are a stream of channels, planes and frames.

The settings describe the acquisition that was planned. Only the number of pages shows how far it
went.

A *page* is one channel of one scanned *frame*. A *volume* is the frames of all planes, which make
one time point. A *fast* stack scans its planes without stopping, and may end each volume with
*flyback* frames, taken while the focus returns. A *slow* stack is moved by a motor.
"""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from ..core.axes import Axis
from ..core.libraries import tifffile
from ..core.types import Array

# For each setting that is needed, its names in ScanImage, from the newest version back.
_SETTING_NAMES = {
    "channels": ("channelSave", "channelsSave"),  # the list of saved channels, not their count
    "rate": ("scanFrameRate", "frameRate"),
    "volume rate": ("scanVolumeRate",),
    "averaged": (  # the number of scanned frames that are averaged into each saved one
        "logAverageFactor",
        "loggingFrameAveragingFactor",
        "acqNumAveragedFrames",
        "numAvgFramesSave",
    ),
    "planes": ("actualNumSlices", "numSlices", "stackNumSlices", "numberOfZSlices"),
    "step": ("actualStackZStepSize", "stackZStepSize", "zStepSize"),
    "frames a plane": ("framesPerSlice", "acqNumFrames", "numberOfFrames"),
    "fast": ("hFastZ.enable", "fastZEnable"),
    "stack": ("hStackManager.enable",),
    "frames a volume": ("numFramesPerVolumeWithFlyback",),
    "discards": ("discardFlybackFrames", "fastZDiscardFlybackFrames"),  # if there is any flyback
    "flyback": ("numDiscardFlybackFrames", "fastZNumDiscardFrames"),
}
# The names of a page's frame number, which counts from 1, also from the newest version back.
_FRAME_NUMBERS = ("frameNumberAcquisition", "frameNumbers", "Frame Number")


@dataclass(frozen=True)
class PageOrder:
    """How a recording's pages are arranged along the `axes` time, z, repetition and channel.

    `numbers` has the shape of those axes, and holds the index of the page at each place. `notes`
    tell the user of pages that were left out or are in doubt.
    """

    numbers: Array
    axes: list[Axis]
    notes: tuple[str, ...]


def _settings(page: tifffile.TiffPage) -> Mapping[str, Any]:
    """Return the settings in a page's tags, by the keys of `_SETTING_NAMES`.

    Those that the page lacks are left out, except for "channels", whose size is their number.
    """
    lines = re.findall(
        r"^([\w.]+) ?= ?([^\r\n]*)",
        f"{page.software}\n{page.description}".replace("\r", "\n"),
        re.M,
    )
    settings = {}
    for name, endings in _SETTING_NAMES.items():
        texts = (text for ending in endings for key, text in lines if key.endswith(f".{ending}"))
        if values := [
            v for v in map(tifffile.matlabstr2py, texts) if np.size(v) and not isinstance(v, str)
        ]:
            settings[name] = values[0]
    # Version 3 has a switch for each channel.
    saved = [key for key, text in lines if ".savingChannel" in key and text.strip() == "1"]
    return {"channels": saved or 1, **settings}


def _count(settings: Mapping[str, Any], name: str, default: int = 1) -> int:
    """Return a setting as an integer, or `default` if it is missing, infinite or not positive."""
    value = np.ravel(settings.get(name, default))[0]
    return int(value) if 0 < value < np.inf else default


def pages_before(page: tifffile.TiffPage) -> int:
    """Return how many pages of the acquisition are in earlier files, given a file's first page."""
    settings, text = _settings(page), page.description.replace("\r", "\n")
    matches = (re.search(rf"^{name} ?= *(\d+)", text, re.M) for name in _FRAME_NUMBERS)
    frame = next((int(match[1]) for match in matches if match), 1)
    return max(frame - 1, 0) // _count(settings, "averaged") * int(np.size(settings["channels"]))


def _volume_counts(settings: Mapping[str, Any]) -> tuple[int, int, int]:
    """Return a volume's number of planes, of saved frames for each plane, and of flyback frames."""
    count = partial(_count, settings)
    fast = settings.get("fast")
    planes = count("planes") if settings.get("stack", True) else 1
    repeats = max(count("frames a plane") // count("averaged"), 1) if planes > 1 else 1
    flyback = count("flyback", 0) if fast and settings.get("discards", True) else 0
    if fast and "frames a volume" in settings:
        flyback = max(count("frames a volume") - planes * repeats, 0)
    return planes, repeats, flyback


def pages_of_time_point(page: tifffile.TiffPage) -> int:
    """Return the number of pages in a time point, with all channels, planes and flyback frames."""
    planes, repeats, flyback = _volume_counts(settings := _settings(page))
    return (planes * repeats + flyback) * int(np.size(settings["channels"]))


def layout_of(page: tifffile.TiffPage, pages: int) -> PageOrder:
    """Arrange a number of consecutive `pages` that begin with `page`, which has the index 0.

    Flyback frames are left out, and so are the pages of an incomplete time point at either end: a
    file may begin in the middle of a volume. Steps are in seconds and µm.
    """
    planes, repeats, flyback = _volume_counts(settings := _settings(page))
    channels = np.size(settings["channels"])
    fast = settings.get("fast")
    # The pages at the start that belong to a volume from the file before.
    early = -pages_before(page) % pages_of_time_point(page)
    if not fast and planes > 1 and pages - early < planes * repeats * channels:
        # This is a slow stack that was stopped, or a part of one.
        early %= repeats * channels
        planes = max((pages - early) // (repeats * channels), 1)
    frames_a_volume = planes * repeats + flyback
    notes = []
    if pages - early < frames_a_volume * channels:
        if planes > 1:
            notes.append("It holds no whole volume, so its frames are of different planes.")
        planes = repeats = frames_a_volume = 1
        flyback = early = 0
    volumes, spare = divmod(pages - early, frames_a_volume * channels)
    numbers = np.arange(early, pages - spare).reshape(volumes, frames_a_volume, channels)
    numbers = numbers[:, : planes * repeats]

    frame_seconds = _count(settings, "averaged") / rate if (rate := settings.get("rate")) else None
    volume_seconds = frame_seconds and frame_seconds * frames_a_volume
    if fast and settings.get("volume rate"):
        volume_seconds = 1 / settings["volume rate"]
    axes = [
        # Between slow stacks, a motor's time and a pause are not recorded.
        Axis.named("t", volumes, volume_seconds if fast or planes == 1 else None, "s"),
        Axis.named("z", planes, np.ravel(settings.get("step", 0))[0] * (planes > 1), "µm"),
        Axis.named(
            "t" if volumes == 1 else "repetition",
            repeats,
            frame_seconds and frame_seconds * (repeats > 1),
            "s",
        ),
        Axis.named("c", channels),
    ]
    if flyback:
        notes.append(f"{flyback} flyback frames of each volume were left out.")
    if early:
        notes.append(
            f"The first {early} pages were left out: their volume begins in the file before. Open "
            "the folder to get the whole recording."
        )
    if spare:
        notes.append(f"The last {spare} pages were left out: they are not a whole time point.")
    return PageOrder(numbers.reshape([axis.size for axis in axes]), axes, tuple(notes))
