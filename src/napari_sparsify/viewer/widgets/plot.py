"""A small line plot that is cheap enough to redraw while a job runs."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike
from qtpy.QtCore import QPointF, QRectF, Qt
from qtpy.QtGui import QColor, QPainter, QPaintEvent, QPen, QPolygonF
from qtpy.QtWidgets import QWidget

from ...core.types import Array

COLOURS = ("#3b9dff", "#f28e2b", "#3cb371", "#e15759")
_STRETCHES = 300
_ALIGN = Qt.AlignmentFlag


def _rounded(value: float) -> str:
    return f"{value:.0f}" if 100 <= abs(value) < 1e6 else f"{value:.3g}"


def _thinned(points: Array) -> Array:
    """The lowest and highest point of each stretch, so that no transient drops out."""
    if len(points) <= 2 * _STRETCHES:
        return points
    stretches = np.array_split(points, _STRETCHES)
    return np.vstack([s[sorted({s[:, 1].argmin(), s[:, 1].argmax()})] for s in stretches])


class Plot(QWidget):
    def __init__(self, height: int = 120) -> None:
        super().__init__()
        self.curves: list[Array] = []
        self.title = ""
        self.legend: list[str] = []
        # Where a vertical line is drawn.
        self.marker: float | None = None
        self.setFixedHeight(height)
        self.hide()

    def draw(
        self,
        title: str,
        curves: Sequence[tuple[ArrayLike, ArrayLike]],
        *,
        from_zero: bool = False,
        colours: Sequence[str] = COLOURS,
        scaled: bool = True,
        legend: Sequence[str] = (),
    ) -> None:
        """Without a `scaled` height, the vertical axis has no numbers."""
        points = [np.column_stack(curve).astype(float) for curve in curves]
        points = [_thinned(own[np.isfinite(own).all(axis=1)]) for own in points]
        self.title, self.curves = title, [own for own in points if len(own) > 1]
        self._from_zero, self._colours, self._scaled = from_zero, colours, scaled
        self.legend = list(legend)
        self.setVisible(bool(self.curves))
        self.update()

    def paintEvent(self, event: QPaintEvent | None) -> None:
        if not self.curves:
            return
        everything = np.vstack(self.curves)
        low, high = everything.min(axis=0), everything.max(axis=0)
        if self._from_zero:
            low[1], high[1] = 0, 1.1 * high[1]
        span = np.where(high > low, high - low, 1)
        line = self.fontMetrics().height()
        frame = QRectF(72, line + 4, self.width() - 78, self.height() - 2 * line - 8)
        painter = QPainter(self)
        painter.setRenderHint(QPainter.RenderHint.Antialiasing)
        # The text colour follows napari's theme.
        painter.setPen(self.palette().color(self.foregroundRole()))
        painter.drawText(self.rect(), _ALIGN.AlignHCenter | _ALIGN.AlignTop, self.title)
        beside = QRectF(0, frame.top(), frame.left() - 4, frame.height())
        below = QRectF(frame.left(), frame.bottom() + 2, frame.width(), line)
        if self._scaled:
            painter.drawText(beside, _ALIGN.AlignRight | _ALIGN.AlignTop, _rounded(high[1]))
            painter.drawText(beside, _ALIGN.AlignRight | _ALIGN.AlignBottom, _rounded(low[1]))
        if self.marker is not None and low[0] <= self.marker <= high[0]:
            at = frame.left() + (self.marker - low[0]) / span[0] * frame.width()
            painter.drawLine(QPointF(at, frame.top()), QPointF(at, frame.bottom()))
        painter.drawText(below, _ALIGN.AlignLeft, _rounded(low[0]))
        painter.drawText(below, _ALIGN.AlignRight, _rounded(high[0]))
        painter.drawLine(frame.topLeft(), frame.bottomLeft())
        painter.drawLine(frame.bottomLeft(), frame.bottomRight())
        for number, curve in enumerate(self.curves):
            places = (curve - low) / span * [frame.width(), -frame.height()] + [
                frame.left(),
                frame.bottom(),
            ]
            painter.setPen(
                QPen(
                    QColor(self._colours[number % len(self._colours)]), 2 if len(curve) < 100 else 1
                )
            )
            painter.drawPolyline(QPolygonF([QPointF(x, y) for x, y in places]))
            if number < len(self.legend):
                corner = frame.adjusted(0, 0, 0, -line * (len(self.legend) - 1 - number))
                painter.drawText(
                    corner, _ALIGN.AlignRight | _ALIGN.AlignBottom, self.legend[number]
                )
        painter.end()
