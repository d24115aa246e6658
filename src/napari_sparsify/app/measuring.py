"""The regions of a workbench, and their table in its chosen run."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any

from ..core.errors import InputError
from ..core.runtime import Progress, running
from ..regions.background import Background
from ..regions.table import Measurement
from .calls import as_code
from .charts import colour_of
from .jobs import Queue
from .tasks import Task

if TYPE_CHECKING:
    from .workbench import Workbench

# A result of up to so many values is measured in a few seconds.
_QUICK_VALUES = 2**25


@dataclass(frozen=True, eq=False)
class Regions:
    """What `measure` takes as labels; the code for that, if it has no literal form; and each
    label's colour, if a layer has given it one."""

    labels: Any
    code: Callable[[], str] | None = None
    colour: Callable[[int], str] | None = None


class Measuring:
    """`picked` is the number of the region that was clicked, counted from 0."""

    def __init__(self, bench: Workbench, queue: Queue) -> None:
        self._bench, self.queue = bench, queue
        self.regions: Regions | None = None
        self.dff = self.bleaching = False
        self.background: Background = None
        self.picked: int | None = None
        self._measured_unasked: object = None
        self._table: tuple[object, Measurement | None] = (None, None)

    def set_regions(self, regions: Regions | None) -> None:
        self.queue.cancel()
        self.regions, self.picked = regions, None
        self._bench.say("")

    def set_background(self, text: str) -> None:
        """As a user types it. A number is never a label, which is written as in "label 3"."""
        try:
            background: Background = float(text)
        except ValueError:
            background = text.strip() or None
        if background != self.background:
            self.background = background
            self.set_regions(self.regions and replace(self.regions))

    @property
    def is_possible(self) -> bool:
        run = self._bench.chosen
        return run is not None and hasattr(run.result, "measurement")

    def measure(self) -> None:
        if (run := self._bench.chosen) is None or not self.is_possible:
            raise InputError("Denoise or reconstruct first: regions are measured in a result.")
        if (regions := self.regions) is None:
            raise InputError("Draw or load some regions first.")
        background = self.background

        def work(report: Callable[[Progress], None]) -> None:
            with running(report):
                run.measured = regions, run.result.measurement(regions.labels, False, background)

        self.queue.cancel()
        self.queue.add(partial(Task, work, self._bench.loop))

    def measure_if_quick(self) -> None:
        """Unasked, and once for each run and set of regions."""
        run = self._bench.chosen
        is_due = self.is_possible and self.regions and not self._measurement
        if run and is_due and (state := (run.number, self.regions)) != self._measured_unasked:
            self._measured_unasked = state
            if run.result.image.size <= _QUICK_VALUES and getattr(run.result, "is_at_hand", True):
                self.measure()

    def leave_run(self) -> None:
        """Another is about to be chosen."""
        self.queue.cancel()
        self._measured_unasked = None

    @property
    def _measurement(self) -> Measurement | None:
        measured = self._bench.chosen and self._bench.chosen.measured
        return measured[1] if measured and measured[0] is self.regions else None

    @property
    def table(self) -> Measurement | None:
        """Of the present regions in the chosen run, with ΔF/F if that is asked for."""
        run, found = self._bench.chosen, self._measurement
        state = (found, self.dff, self.bleaching, run and run.calibration)
        if state != self._table[0]:
            if run is not None and found is not None:
                is_relative = self.dff and found.rois.series is not None
                found = found.on_axes(run.axes) if run.calibration else found
                found = found.with_dff(is_relative, self.bleaching)
            self._table = state, found
        return self._table[1]

    def colour_of(self, number: int) -> str:
        """Of a region of the table, and of its trace."""
        regions, table = self.regions, self._measurement
        if regions is None or regions.colour is None or table is None:
            return colour_of(number)
        return regions.colour(int(table.rois.labels[number]))

    @property
    def code(self) -> str:
        """The line that gives the table from ``result``, if there is one."""
        if (table := self.table) is None or (regions := self.regions) is None:
            return ""
        labels = regions.code() if regions.code else as_code(regions.labels, "labels")
        given = (
            {"dff": True, "bleaching": self.bleaching or None} if "raw_dff" in table.values else {}
        )
        keywords = {**given, "background": self.background}
        named = "".join(f", {name}={own!r}" for name, own in keywords.items() if own is not None)
        return f"\ntable = result.measure({labels}{named})"
