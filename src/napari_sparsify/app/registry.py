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
    operation.function: operation
    for operation in (*TOOLS, DENOISE_TO_DISK, DENOISE_FOLDER, LOAD_RESULT, _ESTIMATE_NOISE)
}
_NO_TOOL = Operation(object)


def operation_of(function: Callable[..., Any]) -> Operation:
    """Return the `Operation` of a function, or a bare one if the function is the user's.

    A bare one has no converters. The function then gets layers as `Image`s, which know their axes,
    and so passes the axes on.
    """
    return _BY_FUNCTION.get(inspect.unwrap(function)) or Operation(function)


def tool_for(result: Any) -> Operation:
    """Return the tool that presents this type of result, or a bare `Operation` if none does.

    It does not matter which function has returned the result.
    """
    return next((tool for tool in TOOLS if isinstance(result, tool.result_types)), _NO_TOOL)


def review(result: Any, first: Any = None, keywords: Mapping[str, Any] | None = None) -> Outcome:
    """Score any result with its tool's `Operation.review`, which describes the arguments."""
    return tool_for(result).review(result, first, keywords or {})


def summary_of(outcome: Outcome, seconds: float | None = None, *, with_offers: bool = False) -> str:
    """Return the `Operation.summary` of any outcome, with the `seconds` that it took if given."""
    took = "" if seconds is None else f" in {seconds:.1f} s"
    return tool_for(outcome.result).summary(outcome, took, with_offers=with_offers)


def details_of(outcome: Outcome) -> dict[str, Detail]:
    """Return the details that can be shown of any outcome, by role."""
    return tool_for(outcome.result).details_of(outcome)
