"""Reading the steps and channels in Zeiss's LSM and in MetaMorph's STK and MetaSeries files.

`fields` are always tifffile's metadata for the format, and `letter` is its letter for an axis.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from ..core.axes import Axis, Channel
from .scenes import hex_colour


def lsm_axis(fields: Mapping[str, Any], letter: str, axis: Axis) -> Axis:
    """Return the axis with an LSM file's voxel size in µm, or its frame times in seconds."""
    if letter == "T":
        if len(stamps := np.asarray(fields.get("TimeStamps", ()))) == axis.size > 1:
            return Axis.at(axis.name, stamps - stamps[0], "s")
        return Axis.named(axis.name, axis.size, fields.get("TimeIntervall"), "s")
    if letter not in "ZYX":
        return axis
    metres = fields.get(f"VoxelSize{letter}", 0)
    return Axis.named(axis.name, axis.size, float(f"{metres * 1e6:.12g}"), "µm")


def lsm_channels(fields: Mapping[str, Any]) -> list[Channel]:
    """Return the names and colours of an LSM file's channels."""
    described = fields.get("ChannelColors", {})
    pairs = zip(described.get("ColorNames", ()), described.get("Colors", ()), strict=False)
    return [Channel(name, hex_colour(*colour[:3])) for name, colour in pairs]


def stk_axis(fields: Mapping[str, Any], letter: str, axis: Axis) -> Axis:
    """Return the axis with an STK file's spatial calibration, or its frame times in ms."""
    if (
        letter == "T"
        and len(stamps := np.asarray(fields.get("TimeCreated", ()), float)) == axis.size > 1
    ):
        # The times are in ms since midnight, and the dates count days.
        stamps += 86_400_000 * np.asarray(fields["DateCreated"], float)
        return Axis.at(axis.name, stamps - stamps[0], "ms")
    if letter not in "ZYX" or not fields.get("SpatialCalibration"):
        return axis
    step = np.ravel(fields.get("ZDistance" if letter == "Z" else f"{letter}Calibration", 0))[0]
    return Axis.named(axis.name, axis.size, step, fields.get("CalibrationUnits"))


def metaseries_axis(fields: Mapping[str, Any], letter: str, axis: Axis) -> Axis:
    """Return an X or Y axis with a MetaSeries file's pixel size, if it is calibrated."""
    plane = fields.get("PlaneInfo", {})
    if letter not in "YX" or not plane.get("spatial-calibration-state"):
        return axis
    step = plane.get(f"spatial-calibration-{letter.lower()}")
    return Axis.named(axis.name, axis.size, step, plane.get("spatial-calibration-units"))
