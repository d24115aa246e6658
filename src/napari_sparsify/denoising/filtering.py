"""The one function of a block: from its input to its denoised values."""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeAlias

from ..core.excerpt import Excerpt
from ..core.runtime import portion
from ..core.slices import unpack
from ..core.types import Array
from .block import Block
from .learned import Learned
from .plan import Plan
from .series_filter import SeriesFilter
from .stack import components

# Takes a run of a block and its values (components, *axes), and denoises those in place.
RunFilter: TypeAlias = Callable[[slice, Array], Array]


def filter_for(block: Block, plan: Plan, read: Callable[[slice], Array]) -> RunFilter:
    """An image's filter is ready. A series's first learns from all the frames that `read` gives."""
    if block.stack.series is not None:
        return SeriesFilter(block, plan, read)
    return lambda run, values: plan.apply(values, block.origin(run), block.given(run))


def denoise_block(block: Block) -> tuple[Excerpt, list[Learned]]:
    """The result at the block's `key`; for a series, also what was learned of each scene."""
    stack, learning = block.stack, 0 if block.stack.series is None else 0.85
    with portion(learning):
        denoise = filter_for(block, block.plan, block.read)

    def denoised(run: slice) -> Array:
        raw = stack.source[block.key_of(run)]
        values = unpack(stack.axes, raw)
        if (phase := stack.phase_at(block.index, block.region_of(run), values)) is None:
            return stack.written_over(raw, denoise(run, values), block.planner.dtype)
        # Only what is removed goes back through the phase, so that all else keeps its exact value.
        parts = components(values, phase)
        removed = parts - denoise(run, parts.copy())
        values -= (removed[:1] + 1j * removed[1:]) * phase
        return stack.written_over(raw, values, block.planner.dtype)

    with portion(1 - learning):
        image = block.filled(denoised, block.planner.dtype)
    return image, denoise.learned() if isinstance(denoise, SeriesFilter) else []
