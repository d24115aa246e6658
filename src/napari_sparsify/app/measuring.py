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

# A result of up to this many values is measured in a few seconds.
_QUICK_VALUES = 2**25


@dataclass(frozen=True, eq=False)
class Regions:
    """The regions that the user has drawn or loaded.

    Attributes
    ----------
    labels
        What `measure` takes as its `labels`.
    code
        Gives the Python code for the `labels`, where they have no literal form.
    colour
        Gives the colour of a label, where a layer has assigned one.
    """

    labels: Any
    code: Callable[[], str] | None = None
    colour: Callable[[int], str] | None = None


class Measuring:
    """The part of a workbench that holds the regions and measures them in the chosen run.

    `dff`, `bleaching` and `background` are the keywords of `measure`. `picked` is the index of the
    region that was clicked, counted from 0, or None.
    """

    def __init__(self, bench: Workbench, queue: Queue) -> None:
        self._bench, self.queue = bench, queue
        self.regions: Regions | None = None
        self.dff = self.bleaching = False
        self.background: Background = None
        self.picked: int | None = None
        # The run's number and the regions for which `measure_if_quick` has last decided.
        self._measured_unasked: object = None
        # The last `table`, after the state that it was made for.
        self._table: tuple[object, Measurement | None] = (None, None)

    def set_regions(self, regions: Regions | None) -> None:
        """Replace the regions, and cancel any measuring of the earlier ones."""
        self.queue.cancel()
        self.regions, self.picked = regions, None
        self._bench.say("")

    def set_background(self, text: str) -> None:
        """Set the background from what the user has typed. A change needs a new measurement.

        A number is an intensity, and an empty text is no background. Any other text, such as "label
        3" or "ring", is checked only when the regions are measured.
        """
        try:
            background: Background = float(text)
        except ValueError:
            background = text.strip() or None
        if background != self.background:
            self.background = background
            # A measurement belongs to one `Regions` object, so a copy is measured again.
            self.set_regions(self.regions and replace(self.regions))

    @property
    def is_possible(self) -> bool:
        """Whether a run is chosen in whose result regions can be measured."""
        run = self._bench.chosen
        return run is not None and hasattr(run.result, "measurement")

    def measure(self) -> None:
        """Start measuring the regions in the chosen run, on a background thread.

        Any earlier measuring is cancelled. The result is stored in the run's `measured`, without
        ΔF/F, which `table` adds.
        """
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
        """Start `measure` unasked if it would be quick, once for each run and set of regions.

        It is quick if the result is small and needs no more denoising.
        """
        run = self._bench.chosen
        is_due = self.is_possible and self.regions and not self._measurement
        if run and is_due and (state := (run.number, self.regions)) != self._measured_unasked:
            self._measured_unasked = state
            if run.result.image.size <= _QUICK_VALUES and getattr(run.result, "is_at_hand", True):
                self.measure()

    def leave_run(self) -> None:
        """Cancel any measuring, because another run is about to be chosen."""
        self.queue.cancel()
        self._measured_unasked = None

    @property
    def _measurement(self) -> Measurement | None:
        """The chosen run's last measurement, if that was of the present regions."""
        measured = self._bench.chosen and self._bench.chosen.measured
        return measured[1] if measured and measured[0] is self.regions else None

    @property
    def table(self) -> Measurement | None:
        """The measurement of the present regions in the chosen run, or None if there is none.

        It has the run's calibration, and ΔF/F if that is asked for and there is a series.
        """
        run, measurement = self._bench.chosen, self._measurement
        state = (measurement, self.dff, self.bleaching, run and run.calibration)
        if state != self._table[0]:
            if run is not None and measurement is not None:
                is_relative = self.dff and measurement.rois.series is not None
                measurement = measurement.on_axes(run.axes) if run.calibration else measurement
                measurement = measurement.with_dff(is_relative, self.bleaching)
            self._table = state, measurement
        return self._table[1]

    def colour_of(self, number: int) -> str:
        """Return the colour of the region with this index in the `table`, and of its trace."""
        regions, table = self.regions, self._measurement
        if regions is None or regions.colour is None or table is None:
            return colour_of(number)
        return regions.colour(int(table.rois.labels[number]))

    @property
    def code(self) -> str:
        """The line of Python that gives the `table` from ``result``, after a newline; or ""."""
        if (table := self.table) is None or (regions := self.regions) is None:
            return ""
        labels = regions.code() if regions.code else as_code(regions.labels, "labels")
        given = {"dff": True, "bleaching": self.bleaching or None} if table.has_dff else {}
        keywords = {**given, "background": self.background}
        named = "".join(
            f", {name}={value!r}" for name, value in keywords.items() if value is not None
        )
        return f"\ntable = result.measure({labels}{named})"
