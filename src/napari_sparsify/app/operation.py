"""What the window, the notebook and the command know of a tool."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol

from ..core.image import Image
from ..core.types import Source
from ..denoising.batch.listing import LOG_NAME
from ..mri.scan import Scan
from .charts import Chart, history_charts
from .details import Detail
from .inputs import InputConverter
from .outcomes import Outcome
from .saving import SaveOption
from .settings import Setting


class Method(Protocol):
    @property
    def settings(self) -> tuple[str, ...]:
        """Those that only some methods take."""


@dataclass(frozen=True, eq=False)
class Operation:
    """A function. A tool's subclass adds what to say of its result, and how to show and save it.

    `converters` turn the layers and files that are given for a parameter into its value.
    """

    function: Callable[..., Any]
    converters: Mapping[str, InputConverter] = field(default_factory=dict)
    methods: Mapping[str, Method] = field(default_factory=dict)
    settings: Mapping[str, Setting] = field(default_factory=dict)
    title: str = ""
    help: str = ""
    # For the name of a run.
    noun: str = "result"
    result_types: tuple[type, ...] = ()
    details: Mapping[str, Detail] = field(default_factory=dict)
    # The details that stand for the input and for the result in a comparison, if any do; and those
    # that follow them.
    input_detail: str = ""
    result_detail: str = ""
    compared: tuple[str, ...] = ()
    # The parameter that is worked on, if that is not the first.
    worked_on: str = ""
    # Of a job's progress: for an input in memory, and for a lazy one.
    review_shares: tuple[float, float] = (0.0, 0.0)

    def takes(self, name: str, method: str) -> bool:
        """Whether a parameter applies to the method."""
        special = any(name in other.settings for other in self.methods.values())
        return not special or name in self.methods[method].settings

    def applicable(self, method: str, *, with_model: bool = False) -> list[str]:
        """The settings that apply. A model that is given leaves nothing to learn."""
        own = self.methods[method].settings if self.methods else ()
        settled = own if with_model and "model" in own else ()
        return [name for name in self.settings if self.takes(name, method) and name not in settled]

    def review(self, result: Any, first: Any, keywords: Mapping[str, Any]) -> Outcome:
        """`first` and `keywords` are the computed arguments that gave the result, if known."""
        return Outcome(result, getattr(result, "settings", {}), getattr(result, "metrics", None))

    def summary(self, outcome: Outcome, took: str, *, with_offers: bool) -> str:
        """A view that shows the `offers` as buttons needs no keywords in the notes."""
        if isinstance(result := outcome.result, Image):
            return f"Opened {result.name}: {describe_axes(result)}."
        if isinstance(result, Scan):
            return f"Opened a scan: {result.describe()}."
        if isinstance(result, list) and all(isinstance(row, dict) for row in result):
            counts = Counter(row.get("status") for row in result)
            files = ", ".join(f"{count} {status}" for status, count in counts.items())
            return f"Files: {files}. See {LOG_NAME} beside the results."
        return f"Done{took}."

    def offers(self, result: Any, keywords: Mapping[str, Any]) -> dict[str, dict[str, Any]]:
        """The keywords of runs that are worth one click, by the label of their button."""
        return {}

    def details_of(self, outcome: Outcome) -> dict[str, Detail]:
        return {role: own for role, own in self.details.items() if own.offered(outcome.pictured)}

    def input_of(self, result: Any) -> tuple[str, Source]:
        """What to compare the result's image with, and its title."""
        return "Input", result.source

    def charts(self, outcome: Outcome) -> list[Chart]:
        return history_charts(getattr(outcome.result, "history", {}))

    def ways(self, result: Any) -> list[SaveOption]:
        return []

    def save(self, result: Any, path: Path, **options: Any) -> object:
        """It may return a number of clipped pixels."""
        return result.save(path, **options)


def describe_axes(image: Image) -> str:
    axes = image.axes
    for place in axes.having("unknown"):
        axes = axes.changed(place, name=axes[place].name or f"axis {place}")
    return repr(axes).removeprefix("Axes(").removesuffix(")")
