"""ScanImage's TIFFs, whose pages are a stream of channels, planes and frames.

Its settings say how the stream was meant to go on, and only the pages say how far it went.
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

# For each thing that is needed, the settings that have held it, from the newest version back.
_NAMES = {
    "channels": ("channelSave", "channelsSave"),
    "rate": ("scanFrameRate", "frameRate"),
    "volume rate": ("scanVolumeRate",),
    "averaged": (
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
    "discards": ("discardFlybackFrames", "fastZDiscardFlybackFrames"),
    "flyback": ("numDiscardFlybackFrames", "fastZNumDiscardFrames"),
}
# A page's count of the frames so far, likewise.
_FRAME_NUMBERS = ("frameNumberAcquisition", "frameNumbers", "Frame Number")


@dataclass(frozen=True)
class PageOrder:
    """The pages' `numbers` along these `axes`."""

    numbers: Array
    axes: list[Axis]
    notes: tuple[str, ...]


def _settings(page: tifffile.TiffPage) -> Mapping[str, Any]:
    lines = re.findall(
        r"^([\w.]+) ?= ?([^\r\n]*)",
        f"{page.software}\n{page.description}".replace("\r", "\n"),
        re.M,
    )
    found = {}
    for name, endings in _NAMES.items():
        texts = (text for ending in endings for key, text in lines if key.endswith(f".{ending}"))
        if values := [
            v for v in map(tifffile.matlabstr2py, texts) if np.size(v) and not isinstance(v, str)
        ]:
            found[name] = values[0]
    # Version 3 has a switch for each channel.
    saved = [key for key, text in lines if ".savingChannel" in key and text.strip() == "1"]
    return {"channels": saved or 1, **found}


def _count(settings: Mapping[str, Any], name: str, default: int = 1) -> int:
    value = np.ravel(settings.get(name, default))[0]
    return int(value) if 0 < value < np.inf else default


def pages_before(page: tifffile.TiffPage) -> int:
    """How many pages of its acquisition went to earlier files, by a file's first page."""
    settings, text = _settings(page), page.description.replace("\r", "\n")
    numbers = (re.search(rf"^{name} ?= *(\d+)", text, re.M) for name in _FRAME_NUMBERS)
    frame = next((int(found[1]) for found in numbers if found), 1)
    return max(frame - 1, 0) // _count(settings, "averaged") * int(np.size(settings["channels"]))


def _volume(settings: Mapping[str, Any]) -> tuple[int, int, int]:
    """The planes, the saved frames of each, and the flyback frames after them."""
    count, fast = partial(_count, settings), settings.get("fast")
    planes = count("planes") if settings.get("stack", True) else 1
    repeats = max(count("frames a plane") // count("averaged"), 1) if planes > 1 else 1
    flyback = count("flyback", 0) if fast and settings.get("discards", True) else 0
    if fast and "frames a volume" in settings:
        flyback = max(count("frames a volume") - planes * repeats, 0)
    return planes, repeats, flyback


def pages_of_time_point(page: tifffile.TiffPage) -> int:
    """With all its channels, planes and flyback frames."""
    planes, repeats, flyback = _volume(settings := _settings(page))
    return (planes * repeats + flyback) * int(np.size(settings["channels"]))


def layout_of(page: tifffile.TiffPage, pages: int) -> PageOrder:
    """Of so many `pages` from this first one on, which may lie in the middle of a volume."""
    planes, repeats, flyback = _volume(settings := _settings(page))
    channels, fast = np.size(settings["channels"]), settings.get("fast")
    early = -pages_before(page) % pages_of_time_point(page)
    if not fast and planes > 1 and pages - early < planes * repeats * channels:
        # A stack that was stopped, or a part of one.
        early %= repeats * channels
        planes = max((pages - early) // (repeats * channels), 1)
    period, notes = planes * repeats + flyback, []
    if pages - early < period * channels:
        if planes > 1:
            notes.append("It holds no whole volume, so its frames are of different planes.")
        planes = repeats = period = 1
        flyback = early = 0
    volumes, spare = divmod(pages - early, period * channels)
    numbers = np.arange(early, pages - spare).reshape(volumes, period, channels)
    numbers = numbers[:, : planes * repeats]

    frame = _count(settings, "averaged") / rate if (rate := settings.get("rate")) else None
    volume = frame and frame * period
    if fast and settings.get("volume rate"):
        volume = 1 / settings["volume rate"]
    axes = [
        # Between slow stacks, a motor's time and a pause are not recorded.
        Axis.named("t", volumes, volume if fast or planes == 1 else None, "s"),
        Axis.named("z", planes, np.ravel(settings.get("step", 0))[0] * (planes > 1), "µm"),
        Axis.named(
            "t" if volumes == 1 else "repetition", repeats, frame and frame * (repeats > 1), "s"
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
