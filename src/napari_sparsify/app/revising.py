"""Changes to the outcome of a workbench's runs: a sparsity, an atom, or the rest of a series."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, TypeAlias

from .outcomes import Outcome
from .registry import review
from .runs import Run
from .sparse_codes import at_sparsity

if TYPE_CHECKING:
    from .workbench import Workbench

# A function from a run's outcome to its new one. It may be slow.
Revision: TypeAlias = Callable[[Outcome], Outcome]


class Revising:
    """The part of a workbench that computes new outcomes for its runs, on a background thread.

    One request is computed at a time. Of those that come meanwhile, only the last is kept.
    """

    def __init__(self, bench: Workbench) -> None:
        self._bench = bench
        self._latest = bench.latest(self._apply)

    def rebuild(self, sparsity: int) -> None:
        """Rebuild the chosen model's image, and its rivals', from so many coefficients a patch."""
        if (run := self._bench.chosen) is not None and run.outcome.rebuilt is not None:
            role = "error" if self._bench.shown == "error" else "approximation"
            self.rebuild_rivals(run, sparsity, role)

    def rebuild_rivals(self, run: Run, sparsity: int, role: str | None = None) -> None:
        """Rebuild the images of `run` and its rivals, and then show the detail `role`, if given.

        `sparsity` is for the patches of `run`.
        """
        revisions: dict[Run, Revision] = {}
        for target in (run, *self._bench.runs.rivals(run)):
            if not target.outcome.rebuilt:
                continue
            # A patch of another size gets as many coefficients for each of its pixels.
            scaled = round(sparsity * target.result.matrix.shape[1] / run.result.matrix.shape[1])
            wanted = min(max(scaled, 1), *target.result.matrix.shape)
            # A request that is under way may yet give it another sparsity.
            if wanted != target.sparsity or self._latest.task:
                revisions[target] = partial(at_sparsity, sparsity=wanted)
        self._request(revisions, role)

    def respond(self, atom: int) -> None:
        """Show the response of the chosen model's atom with this index."""
        if (run := self._bench.chosen) is not None and run.outcome.rebuilt is not None:
            self._request({run: partial(replace, atom=atom)}, "response")

    def complete(self) -> None:
        """Denoise all frames of the chosen series, of which only rough ones are shown so far."""
        if (run := self._bench.chosen) is not None:
            # Given the input too, `review` computes and keeps every frame of a lazy series.
            self._request({run: lambda old: review(old.result, old.result.source)})

    def _request(self, revisions: dict[Run, Revision], role: str | None = None) -> None:
        """Compute each run's new outcome, and then show the detail `role`, if given."""

        def compute() -> tuple[dict[Run, Callable[[], None]], str | None]:
            # The outcomes are read only now, so that they include the request before.
            return {run: run.changing_to(new(run.outcome)) for run, new in revisions.items()}, role

        self._latest.request(compute)

    def _apply(self, computed: tuple[dict[Run, Callable[[], None]], str | None]) -> None:
        """Give the runs what `_request` has computed, back on the event loop's thread."""
        changes, role = computed
        for run, change in changes.items():
            change()
            self._bench.runs.revise(run)
        if role is None:
            self._bench.prepare()
        else:
            self._bench.show(role)
