"""The table of what has been run."""

from dataclasses import dataclass, field
from typing import Any

from ..core.files import append_csv
from ..core.output import replacing
from ..core.types import PathLike
from .calls import Call
from .outcomes import Outcome

_SCORES = ("psnr", "ssim", "nmse", "hfen")


@dataclass
class Runs:
    rows: list[dict[str, Any]] = field(default_factory=list)

    def add(self, name: str, call: Call, outcome: Outcome, seconds: float) -> None:
        metrics, structure = outcome.metrics or {}, outcome.structure
        self.rows.append(
            {
                "layer": name,
                "job": call.function_code.removeprefix("nsp."),
                "method": outcome.settings.get("method", ""),
                "seconds": round(seconds, 2),
                **{name: round(metrics[name], 4) if name in metrics else "" for name in _SCORES},
                "estimated gain": "" if outcome.gain is None else round(outcome.gain, 1),
                "residual structure": "" if structure is None else round(structure, 3),
                "settings": call.arguments_code,
            }
        )

    def table(self) -> list[dict[str, Any]]:
        """The rows, without the columns that none of them fills."""
        filled = {name for row in self.rows for name, value in row.items() if value != ""}
        return [{name: row[name] for name in row if name in filled} for row in self.rows]

    def save(self, path: PathLike) -> None:
        with replacing(path) as scratch:
            append_csv(scratch, self.table())
