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
    """An entry of a tool's table of methods."""

    @property
    def settings(self) -> tuple[str, ...]:
        """The names of the method's settings, among those that only some methods take."""


@dataclass(frozen=True, eq=False)
class Operation:
    """A function, with what the front ends need to know to call it and to present its result.

    A tool's subclass overrides what to say of the result, and how to show and save it.

    Attributes
    ----------
    converters
        For each parameter that takes layers or files, what turns those into its value.
    methods
        The methods that the function offers, by name.
    settings
        The controls for the function's keywords, by keyword.
    title, help
        The text and the tooltip of the button that starts it.
    noun
        What a run's name calls the result.
    result_types
        The types of result that this tool presents.
    details
        What can be shown beside the result's image, by a short name that is called its *role*.
    input_detail, result_detail
        The roles of the details that stand for the input and the result in a comparison, if any.
    compared
        The roles of the details that follow those two in a comparison.
    worked_on
        The parameter that takes the data to work on, if that is not the first.
    review_shares
        The share of a job's progress that `review` takes: for an input in memory, and a lazy one.
    """

    function: Callable[..., Any]
    converters: Mapping[str, InputConverter] = field(default_factory=dict)
    methods: Mapping[str, Method] = field(default_factory=dict)
    settings: Mapping[str, Setting] = field(default_factory=dict)
    title: str = ""
    help: str = ""
    noun: str = "result"
    result_types: tuple[type, ...] = ()
    details: Mapping[str, Detail] = field(default_factory=dict)
    input_detail: str = ""
    result_detail: str = ""
    compared: tuple[str, ...] = ()
    worked_on: str = ""
    review_shares: tuple[float, float] = (0.0, 0.0)

    def takes(self, name: str, method: str) -> bool:
        """Return whether the parameter `name` applies to the `method`.

        A name that no method lists among its `settings` applies to all of them.
        """
        is_specific = any(name in entry.settings for entry in self.methods.values())
        return not is_specific or name in self.methods[method].settings

    def applicable(self, method: str, *, with_model: bool = False) -> list[str]:
        """Return the names of the `settings` that apply to the `method`.

        `with_model` says that a model is given. A method that takes one then has nothing to learn,
        so the settings that are specific to it are left out.
        """
        specific = self.methods[method].settings if self.methods else ()
        settled = specific if with_model and "model" in specific else ()
        return [name for name in self.settings if self.takes(name, method) and name not in settled]

    def review(self, result: Any, first: Any, keywords: Mapping[str, Any]) -> Outcome:
        """Score a result, and return it as an `Outcome`. This may be slow.

        `first` and `keywords` are the computed arguments that gave the result. They are None and
        empty for a result that was made elsewhere.
        """
        return Outcome(result, getattr(result, "settings", {}), getattr(result, "metrics", None))

    def summary(self, outcome: Outcome, took: str, *, with_offers: bool) -> str:
        """Return the text that tells the user about an outcome.

        `took` is a phrase such as " in 1.2 s", or "". `with_offers` says that the view shows the
        `offers` as buttons, so that the notes need not name keywords.

        This base describes what no tool presents: an opened image or scan, or a folder's log.
        """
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
        """Return the keywords of runs that are worth one click, by the label of their button.

        `keywords` are those of the call that gave the `result`.

        Each value has all keywords of the new call, and not just the changed ones.
        """
        return {}

    def details_of(self, outcome: Outcome) -> dict[str, Detail]:
        """Return the `details` that this outcome has, by role."""
        return {
            role: detail
            for role, detail in self.details.items()
            if detail.offered(outcome.pictured)
        }

    def input_of(self, result: Any) -> tuple[str, Source]:
        """Return the title and the array of what the result's image is compared with."""
        return "Input", result.source

    def charts(self, outcome: Outcome) -> list[Chart]:
        """Return the charts that describe an outcome as a whole."""
        return history_charts(getattr(outcome.result, "history", {}))

    def save_options(self, result: Any) -> list[SaveOption]:
        """Return the ways in which the result can be saved, with the default first."""
        return []

    def save(self, result: Any, path: Path, **options: Any) -> object:
        """Write the result with the `options` of a `SaveOption`.

        A tool may return the number of pixels that were clipped.
        """
        return result.save(path, **options)


def describe_axes(image: Image) -> str:
    """Return the image's axes as a phrase for the user. An unnamed one is called by its number."""
    axes = image.axes
    for place in axes.having("unknown"):
        axes = axes.changed(place, name=axes[place].name or f"axis {place}")
    return repr(axes).removeprefix("Axes(").removesuffix(")")
