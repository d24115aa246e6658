"""The choices that go with a scan: its series, its coil maps, and dropping samples."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from ..core.types import Shape
from ..mri.api import METHODS
from ..mri.naming import batch_names, is_series
from ..mri.sampling import PATTERNS, sampling_mask
from ..mri.scan import Scan
from .calls import Call
from .settings import Choice, Flag, Number, Setting, Text
from .tools.reconstruct import TO_EXPERIMENT

PATTERN = Choice(
    "Drop samples",
    "For an experiment: throw samples away, and score the result against the full image.",
    {"No": None, **{name.capitalize(): name for name in PATTERNS}},
)
SETTINGS: Mapping[str, Setting] = {
    "series": Choice(
        "Series", "The axis whose frames are reconstructed together.", {"Automatic": "auto"}
    ),
    "pattern": PATTERN,
    "acceleration": Number(
        "Acceleration",
        "All samples over those kept. Regular keeps every so many lines, and adds the centre's.",
        default=4,
        least=1,
        most=64,
        step=0.5,
    ),
    "varied": Flag(
        "Another pattern for each frame",
        "Frames that lack different samples fill in each other's.",
        default=True,
    ),
}
FILES: Mapping[str, Setting] = {
    "maps": Text("Coil maps", "A .cfl or .npy file of coil sensitivities.", "Estimate them", True),
    "calibration_scan": Text("Calibration scan", "A separate reference scan's file.", "None", True),
    "noise_scan": Text("Noise scan", "A .cfl or .npy file of noise samples.", "None", True),
}


@dataclass(frozen=True)
class Experiment:
    """On a `scan`, or on one that is simulated from an image of this `shape`, without its colour.

    `values` are those of the `SETTINGS`, and "method".
    """

    scan: Scan | None
    shape: Shape

    @property
    def description(self) -> str:
        if (scan := self.scan) is None:
            return "An image: its k-space is simulated."
        matrix = "×".join(map(str, scan.image_shape[len(scan.batch_shape) :]))
        parts = [f"{matrix} matrix", f"{scan.coils} coil{'s' * (scan.coils > 1)}"]
        parts += [f"{size} along {name}" for name, size in self.batch_axes.items()]
        return f"{', '.join([*parts, scan.sampling])}. {TO_EXPERIMENT * scan.fully_sampled}".strip()

    @property
    def usual_pattern(self) -> str | None:
        """Real samples are never thrown away unasked; an image has no use without a pattern."""
        return "random" if self.scan is None else None

    @property
    def mask_shape(self) -> Shape:
        return self.shape[-2:] if self.scan is None else self.scan.mask_shape

    @property
    def batch_axes(self) -> dict[str, int]:
        """The slices and frames: their names in the scan, and their lengths."""
        if self.scan is not None:
            return dict(zip(self.scan.batch_axes, self.scan.batch_shape, strict=True))
        sizes = self.shape[:-2]
        return {n: size for n, size in zip(batch_names(len(sizes)), sizes, strict=True) if size > 1}

    @property
    def series_options(self) -> dict[str, Any]:
        named = self.scan is not None and not any(axis.assumed for axis in self.scan.batch)
        axes = {
            f"{size} along {name if named else f'axis {place}'}": name
            for place, (name, size) in enumerate(self.batch_axes.items())
        }
        return {"Automatic": "auto", "None: keep all apart": None, **axes}

    def _frames(self, series: str | None) -> int | None:
        """How many get a pattern of their own: those of the series, or of what may be one."""
        axes, scan = self.batch_axes, self.scan
        likely = [a.name for a in scan.batch if a.assumed or is_series(a)] if scan else list(axes)
        chosen = likely[:1] if series == "auto" else [series]
        return next((axes[name] for name in chosen if name in axes), None)

    def applicable(self, values: Mapping[str, Any]) -> list[str]:
        drawn, general = values["pattern"] in PATTERNS, METHODS[values["method"]].takes_series
        applies = {
            "series": bool(self.batch_axes) and general,
            "pattern": True,
            "acceleration": drawn,
            "varied": drawn and self._frames(values["series"]) is not None,
        }
        return [name for name, own in applies.items() if own]

    def warning(self, values: Mapping[str, Any]) -> str:
        scan = self.scan
        if values["pattern"] is None or scan is None or scan.fully_sampled:
            return ""
        return "This scan is not fully sampled, so a pattern drops samples on top of its own."

    def keywords(self, values: Mapping[str, Any]) -> dict[str, Any]:
        """Those of `reconstruct`. The mask is a call with plain values, which its code can show."""
        applicable, found = self.applicable(values), dict[str, Any]()
        if "acceleration" in applicable:
            options = {"acceleration": values["acceleration"]}
            if "varied" in applicable and values["varied"]:
                options["frames"] = self._frames(values["series"])
            if getattr(self.mask_shape, "readout_axis", 1) == 0:
                options["readout_axis"] = 0
            found["mask"] = Call(
                sampling_mask, [tuple(self.mask_shape), values["pattern"]], options
            )
        if "series" in applicable and values["series"] != "auto":
            found["series_axis"] = values["series"]
        return found


def values_of(keywords: Mapping[str, Any]) -> dict[str, Any]:
    """The inverse of `Experiment.keywords`."""
    found = {"series": keywords.get("series_axis", "auto"), "pattern": None}
    if isinstance(mask := keywords.get("mask"), Call):
        found |= {"pattern": mask.args[-1], "acceleration": mask.kwargs["acceleration"]}
        found["varied"] = "frames" in mask.kwargs
    return found
