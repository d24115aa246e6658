"""The contrast limits of each colour scale in each channel, and the controls that set them."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import ipywidgets as widgets
import numpy as np

from ..core.types import Array
from .pictures import rounded
from .renderer import NotebookRenderer, labelled, set_visible

Limits = tuple[float, float]
_SLIDER_STEPS = 500
# A value is an outlier, as a hot pixel is, if it lies this many widths of the usual range beyond
# that range.
_OUTLIER_MARGIN = 2
# The steps at each end of the slider that its outliers share.
_OUTLIER_STEPS = 50


@dataclass
class Scale:
    """The contrast `limits` that some pictures share in one channel, in the pictures' units.

    Until the user sets them (`is_set`), they widen to suit every plane that is seen. So nothing is
    clipped, and a movie does not flicker. `usual` covers the limits that suited those planes.
    `reach` also covers all their values, and is the range of the slider.
    """

    limits: Limits | None = None
    reach: Limits | None = None
    usual: Limits | None = None
    is_set: bool = False

    def see(self, values: Array, suited: Limits) -> None:
        """Widen the scale for a plane of `values`, whose `suited` limits are given.

        A plane that is constant, or has no finite value, changes nothing.
        """
        finite = values[np.isfinite(values)]
        if finite.size == 0 or finite.min() == finite.max():
            return
        self.reach = _union(self.reach, suited, (float(finite.min()), float(finite.max())))
        self.usual = _union(self.usual, suited)
        self.limits = self.limits if self.is_set else _union(self.limits, suited)

    @property
    def knots(self) -> tuple[list[float], list[int]]:
        """Four values and the slider's positions for them, between which the slider is linear.

        The values are the least, the two ends of the range without outliers, and the most. The
        stretch of outliers at each end is squeezed into a few steps.
        """
        assert self.reach is not None and self.usual is not None
        least, most = self.reach
        margin = _OUTLIER_MARGIN * (self.usual[1] - self.usual[0])
        low, high = max(least, self.usual[0] - margin), min(most, self.usual[1] + margin)
        below = _OUTLIER_STEPS if low > least else 0
        above = _OUTLIER_STEPS if high < most else 0
        return [least, low, high, most], [0, below, _SLIDER_STEPS - above, _SLIDER_STEPS]


def _union(*ranges: Limits | None) -> Limits:
    """Return the smallest range that covers all `ranges`, of which at least one is not None."""
    lows, highs = zip(*filter(None, ranges), strict=True)
    return float(min(lows)), float(max(highs))


class ContrastRow:
    """A range slider, a readout and an Auto button that edit one `Scale`, in the widget `box`.

    `changed` is called when the user has changed the limits.
    """

    def __init__(self, label: str, renderer: NotebookRenderer, changed: Callable[[], None]) -> None:
        tooltip = "The values at the two ends of the colours. Each channel has its own."
        # The browser answers a change of a slider's range with a wrong value, so the range is fixed
        # and counts steps.
        self.slider = widgets.IntRangeSlider(
            max=_SLIDER_STEPS, readout=False, **labelled(label, tooltip)
        )
        self.slider.layout = {"flex": "1 1 auto", "width": "auto"}
        self._readout = widgets.Label(layout={"flex": "0 0 auto", "min_width": "90px"})
        self.auto = widgets.Button(description="Auto", tooltip="Fit the limits to what is in view.")
        self.auto.layout = {"flex": "0 0 auto", "width": "auto"}
        self.auto.on_click(lambda _: renderer.act(self._fit))
        self.box = widgets.HBox([self.slider, self._readout, self.auto])
        self.scale: Scale | None = None
        self._renderer, self._changed = renderer, changed
        renderer.on(self.slider, self._set)

    def draw(self, scale: Scale | None) -> None:
        """Show and edit `scale` from now on. With None, the row is hidden."""
        self.scale = scale
        set_visible(self.box, scale)
        if scale and scale.reach and scale.limits:
            self._readout.value = " to ".join(rounded(scale.limits))
            with self._renderer.drawing():
                self.slider.value = np.rint(np.interp(scale.limits, *scale.knots)).tolist()

    def _set(self, steps: tuple[int, int]) -> None:
        """Fix the scale's limits at the values of the slider's two positions, `steps`."""
        if self.scale is not None and self.scale.reach is not None:
            low, high = np.interp(steps, *self.scale.knots[::-1]).tolist()
            self.scale.limits, self.scale.is_set = (low, high), True
            self._changed()

    def _fit(self) -> None:
        """Forget the limits, so that the next plane that is drawn sets them."""
        if self.scale is not None:
            self.scale.limits, self.scale.is_set = None, False
            self._changed()
