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
    """The sampling choices for reconstructing a `scan`, or a scan simulated from an image.

    With no `scan`, `shape` is that of the image, without any colour axis. The `values` that its
    methods take are those of all `SETTINGS` and of "method", by name.
    """

    scan: Scan | None
    shape: Shape

    @property
    def description(self) -> str:
        """A line for the user on the scan's matrix, coils, other axes and sampling."""
        if (scan := self.scan) is None:
            return "An image: its k-space is simulated."
        matrix = "×".join(map(str, scan.image_shape[len(scan.batch_shape) :]))
        parts = [f"{matrix} matrix", f"{scan.coils} {'coils' if scan.coils > 1 else 'coil'}"]
        parts += [f"{size} along {name}" for name, size in self.batch_axes.items()]
        hint = TO_EXPERIMENT if scan.fully_sampled else ""
        return f"{', '.join([*parts, scan.sampling])}. {hint}".strip()

    @property
    def usual_pattern(self) -> str | None:
        """The sampling pattern to start with: "random" for an image, and None for a scan.

        Real samples are never dropped unasked, but an image has nothing to reconstruct until some
        are.
        """
        return "random" if self.scan is None else None

    @property
    def mask_shape(self) -> Shape:
        """The shape that a sampling mask must have."""
        return self.shape[-2:] if self.scan is None else self.scan.mask_shape

    @property
    def batch_axes(self) -> dict[str, int]:
        """The length of each axis of slices or frames, by its name in the scan."""
        if self.scan is not None:
            return dict(zip(self.scan.batch_axes, self.scan.batch_shape, strict=True))
        sizes = self.shape[:-2]
        return {n: size for n, size in zip(batch_names(len(sizes)), sizes, strict=True) if size > 1}

    @property
    def series_options(self) -> dict[str, Any]:
        """The options of the "Series" choice: values of `series_axis`, by their labels."""
        named = self.scan is not None and not any(axis.assumed for axis in self.scan.batch)
        axes = {
            f"{size} along {name if named else f'axis {place}'}": name
            for place, (name, size) in enumerate(self.batch_axes.items())
        }
        return {"Automatic": "auto", "None: keep all apart": None, **axes}

    def _frames(self, series: str | None) -> int | None:
        """Return the number of frames that can each get a different pattern, or None.

        It is the length of the `series` axis, or for "auto" of the first axis that may be a series.
        """
        axes, scan = self.batch_axes, self.scan
        likely = [a.name for a in scan.batch if a.assumed or is_series(a)] if scan else list(axes)
        chosen = likely[:1] if series == "auto" else [series]
        return next((axes[name] for name in chosen if name in axes), None)

    def applicable(self, values: Mapping[str, Any]) -> list[str]:
        """Return the names of the `SETTINGS` that have an effect with these `values`."""
        has_pattern = values["pattern"] in PATTERNS
        takes_series = METHODS[values["method"]].takes_series
        applies = {
            "series": bool(self.batch_axes) and takes_series,
            "pattern": True,
            "acceleration": has_pattern,
            "varied": has_pattern and self._frames(values["series"]) is not None,
        }
        return [name for name, has_effect in applies.items() if has_effect]

    def warning(self, values: Mapping[str, Any]) -> str:
        """Return a warning if a pattern would thin out an undersampled scan, or else ""."""
        scan = self.scan
        if values["pattern"] is None or scan is None or scan.fully_sampled:
            return ""
        return "This scan is not fully sampled, so a pattern drops samples on top of its own."

    def keywords(self, values: Mapping[str, Any]) -> dict[str, Any]:
        """Return the `mask` and `series_axis` keywords of `reconstruct` that `values` ask for.

        The mask is a `Call` of `sampling_mask` with plain values, so that it can be shown as code.

        Of a painted mask it knows nothing: the form adds that.
        """
        applicable = self.applicable(values)
        keywords: dict[str, Any] = {}
        if "acceleration" in applicable:
            options = {"acceleration": values["acceleration"]}
            if "varied" in applicable and values["varied"]:
                options["frames"] = self._frames(values["series"])
            if getattr(self.mask_shape, "readout_axis", 1) == 0:
                options["readout_axis"] = 0
            keywords["mask"] = Call(
                sampling_mask, [tuple(self.mask_shape), values["pattern"]], options
            )
        if "series" in applicable and values["series"] != "auto":
            keywords["series_axis"] = values["series"]
        return keywords


def values_of(keywords: Mapping[str, Any]) -> dict[str, Any]:
    """Return the `SETTINGS`' values behind `keywords`: the inverse of `Experiment.keywords`."""
    values = {"series": keywords.get("series_axis", "auto"), "pattern": None}
    if isinstance(mask := keywords.get("mask"), Call):
        values |= {"pattern": mask.args[-1], "acceleration": mask.kwargs["acceleration"]}
        values["varied"] = "frames" in mask.kwargs
    return values
