"""The table of tools. A new one is a module in `tools`, and an entry here."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any

from ..denoising.api import estimate_noise
from . import inputs
from .details import Detail
from .operation import Operation
from .outcomes import Outcome
from .tools.denoise import DENOISE, DENOISE_FOLDER, DENOISE_TO_DISK, LOAD_RESULT
from .tools.learn import LEARN
from .tools.reconstruct import RECONSTRUCT
from .tools.register import REGISTER

TOOLS: tuple[Operation, ...] = (DENOISE, REGISTER, LEARN, RECONSTRUCT)
_ESTIMATE_NOISE = Operation(estimate_noise, {"image": inputs.as_channels})
_BY_FUNCTION = {
    own.function: own
    for own in (*TOOLS, DENOISE_TO_DISK, DENOISE_FOLDER, LOAD_RESULT, _ESTIMATE_NOISE)
}
_OF_ANYTHING = Operation(object)


def operation_of(function: Callable[..., Any]) -> Operation:
    """A user's own function gets images that know their axes, and so passes those on."""
    return _BY_FUNCTION.get(inspect.unwrap(function)) or Operation(function)


def tool_for(result: Any) -> Operation:
    """The one that makes such results, whichever function has returned this one."""
    return next((own for own in TOOLS if isinstance(result, own.result_types)), _OF_ANYTHING)


def review(result: Any, first: Any = None, keywords: Mapping[str, Any] | None = None) -> Outcome:
    return tool_for(result).review(result, first, keywords or {})


def summary_of(outcome: Outcome, seconds: float | None = None, *, with_offers: bool = False) -> str:
    took = "" if seconds is None else f" in {seconds:.1f} s"
    return tool_for(outcome.result).summary(outcome, took, with_offers=with_offers)


def details_of(outcome: Outcome) -> dict[str, Detail]:
    return tool_for(outcome.result).details_of(outcome)
