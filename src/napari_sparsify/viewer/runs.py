"""The table of what has been run in a viewer."""

import weakref
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from napari.components import ViewerModel
from napari.layers import Layer

from ..core.files import append_csv, replacing
from ..core.types import PathLike
from .layers import record_of

_SCORES = ("psnr", "ssim", "nmse", "hfen")


@dataclass
class Runs:
    rows: list[dict[str, Any]] = field(default_factory=list)

    def add(self, call: Mapping[str, str], layer: Layer, seconds: float) -> None:
        record = record_of(layer)
        metrics = record.get("metrics") or {}
        self.rows.append(
            {
                "layer": layer.name,
                "job": call["job"],
                "method": record.get("settings", {}).get("method", ""),
                "seconds": round(seconds, 2),
                **{name: round(metrics[name], 4) if name in metrics else "" for name in _SCORES},
                "residual structure": round(record["structure"], 3)
                if "structure" in record
                else "",
                "settings": call["settings"],
            }
        )

    def save(self, path: PathLike) -> None:
        with replacing(path) as scratch:
            append_csv(scratch, self.rows)


_runs: dict[int, Runs] = {}


def runs_of(viewer: ViewerModel) -> Runs:
    if id(viewer) not in _runs:
        _runs[id(viewer)] = Runs()
        weakref.finalize(viewer, _runs.pop, id(viewer))
    return _runs[id(viewer)]
