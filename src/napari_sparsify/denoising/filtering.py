"""Denoising one block: from its input to its denoised values.

A block is worked on in *runs*: slices of its frames, from `Block.runs`. A block that is not of a
series is one run. A *scene* is those frames of a block that show one view.
"""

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

# It takes a run and its values (components, *axes), denoises those in place, and returns them.
RunFilter: TypeAlias = Callable[[slice, Array], Array]


def filter_for(block: Block, plan: Plan, read: Callable[[slice], Array]) -> RunFilter:
    """Return the function that denoises any run of a block with this `plan`.

    For a series, this first learns from all the block's frames, which is most of the work. `read`
    gives a run's values, as `Block.read` does.
    """
    if block.stack.series is not None:
        return SeriesFilter(block, plan, read)
    return lambda run, values: plan.apply(values, block.origin(run), block.given(run))


def denoise_block(block: Block) -> tuple[Excerpt, list[Learned]]:
    """Return the denoised values at the block's `key`, and what was learned of each scene.

    The list is empty unless the block is of a series.
    """
    stack = block.stack
    learning_share = 0 if stack.series is None else 0.85
    with portion(learning_share):
        denoise = filter_for(block, block.plan, block.read)

    def denoised(run: slice) -> Array:
        """Return a run's result, with the array's own axes and in the result's type."""
        raw = stack.source[block.key_of(run)]
        values = unpack(stack.axes, raw)
        if (phase := stack.phase_at(block.index, block.region_of(run), values)) is None:
            return stack.written_over(raw, denoise(run, values), block.planner.dtype)
        # Only what is removed goes back through the phase, so that all else keeps its exact value.
        parts = components(values, phase)
        removed = parts - denoise(run, parts.copy())
        values -= (removed[:1] + 1j * removed[1:]) * phase
        return stack.written_over(raw, values, block.planner.dtype)

    with portion(1 - learning_share):
        image = block.filled(denoised, block.planner.dtype)
    return image, denoise.learned() if isinstance(denoise, SeriesFilter) else []
