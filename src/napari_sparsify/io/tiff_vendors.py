"""The steps and channels in Zeiss's LSM and in MetaMorph's STK and MetaSeries files."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from ..core.axes import Axis, Channel
from .scenes import hex_colour


def lsm_axis(fields: Mapping[str, Any], letter: str, axis: Axis) -> Axis:
    if letter == "T":
        if len(stamps := np.asarray(fields.get("TimeStamps", ()))) == axis.size > 1:
            return Axis.at(axis.name, stamps - stamps[0], "s")
        return Axis.named(axis.name, axis.size, fields.get("TimeIntervall"), "s")
    if letter not in "ZYX":
        return axis
    metres = fields.get(f"VoxelSize{letter}", 0)
    return Axis.named(axis.name, axis.size, float(f"{metres * 1e6:.12g}"), "µm")


def lsm_channels(fields: Mapping[str, Any]) -> list[Channel]:
    described = fields.get("ChannelColors", {})
    pairs = zip(described.get("ColorNames", ()), described.get("Colors", ()), strict=False)
    return [Channel(name, hex_colour(*colour[:3])) for name, colour in pairs]


def stk_axis(fields: Mapping[str, Any], letter: str, axis: Axis) -> Axis:
    if (
        letter == "T"
        and len(stamps := np.asarray(fields.get("TimeCreated", ()), float)) == axis.size > 1
    ):
        # Milliseconds since midnight, on a numbered day.
        stamps += 86_400_000 * np.asarray(fields["DateCreated"], float)
        return Axis.at(axis.name, stamps - stamps[0], "ms")
    if letter not in "ZYX" or not fields.get("SpatialCalibration"):
        return axis
    step = np.ravel(fields.get("ZDistance" if letter == "Z" else f"{letter}Calibration", 0))[0]
    return Axis.named(axis.name, axis.size, step, fields.get("CalibrationUnits"))


def metaseries_axis(fields: Mapping[str, Any], letter: str, axis: Axis) -> Axis:
    plane = fields.get("PlaneInfo", {})
    if letter not in "YX" or not plane.get("spatial-calibration-state"):
        return axis
    step = plane.get(f"spatial-calibration-{letter.lower()}")
    return Axis.named(axis.name, axis.size, step, plane.get("spatial-calibration-units"))
