"""A chart, drawn cheaply enough to redraw while a job runs."""

import numpy as np
from matplotlib.ticker import MaxNLocator
from qtpy.QtCore import QPointF, QRectF, Qt
from qtpy.QtGui import QColor, QPainter, QPaintEvent, QPen, QPolygonF
from qtpy.QtWidgets import QSizePolicy, QWidget

from ...app.charts import DOUBTED, DOUBTED_LABEL, Chart, Curve
from ...core.types import Array

_STRETCHES = 500
_FEW_POINTS = 24
_ALIGN = Qt.AlignmentFlag


def _points(x: Array, y: Array) -> Array:
    """Of a long curve, each stretch's lowest and highest, so that no transient drops out."""
    points = np.column_stack([x, y]).astype(float)
    points = points[np.isfinite(points).all(axis=1)]
    if len(points) <= 2 * _STRETCHES:
        return np.asarray(points)
    stretches = np.array_split(points, _STRETCHES)
    return np.vstack([s[sorted({s[:, 1].argmin(), s[:, 1].argmax()})] for s in stretches])


def _ticks(low: Array, span: Array, axis: int) -> Array:
    return np.asarray(MaxNLocator(4 - axis).tick_values(low[axis], low[axis] + span[axis]))


def _band(curve: Curve) -> Array:
    reach = np.nan if curve.band is None else curve.band
    return np.vstack([_points(curve.x, curve.y + reach), _points(curve.x, curve.y - reach)[::-1]])


class Plot(QWidget):
    """It takes any room that there is beyond `height`."""

    def __init__(self, height: int = 150) -> None:
        super().__init__()
        self.chart: Chart | None = None
        # Where a vertical line is drawn.
        self.marker: float | None = None
        self.setMinimumHeight(height)
        self.setMaximumHeight(2 * height)
        self.setSizePolicy(QSizePolicy.Policy.Expanding, QSizePolicy.Policy.Expanding)
        self.hide()

    def draw(self, chart: Chart | None) -> None:
        self.chart = chart
        self._drawn = [(c, _points(c.x, c.y), _band(c)) for c in (chart.curves if chart else ())]
        self.setVisible(any(len(points) for _, points, _ in self._drawn))
        self.update()

    def paintEvent(self, event: QPaintEvent | None) -> None:
        if (chart := self.chart) is None or not self._drawn:
            return
        everything = np.vstack([own for _, *both in self._drawn for own in both])
        low, high = everything.min(axis=0), everything.max(axis=0)
        if chart.from_zero:
            low[1], high[1] = 0, 1.1 * high[1]
        span, line = np.where(high > low, high - low, 1), self.fontMetrics().height()
        named = [(curve.label, curve.colour) for curve in chart.curves if curve.label]
        named += [(DOUBTED_LABEL, DOUBTED)] if chart.shaded else []
        ticks = (self.fontMetrics().horizontalAdvance(f"{own:.6g}") for own in _ticks(low, span, 1))
        left = line + 8 + max(ticks, default=0) if chart.y_label else 8
        top = line * (bool(chart.title) + bool(named)) + 8
        frame = QRectF(left, top, self.width() - left - 10, self.height() - top - 2 * line - 6)
        painter = QPainter(self)
        painter.setRenderHint(QPainter.RenderHint.Antialiasing)

        def placed(points: Array) -> QPolygonF:
            places = (points - low) / span * [frame.width(), -frame.height()]
            return QPolygonF([QPointF(frame.left() + x, frame.bottom() + y) for x, y in places])

        # The text colour follows napari's theme.
        painter.setPen(self.palette().color(self.foregroundRole()))
        self._draw_axes(painter, chart, frame, low, span)
        if self.marker is not None and low[0] <= self.marker <= high[0]:
            painter.drawPolyline(placed(np.array([[self.marker, low[1]], [self.marker, high[1]]])))
        shade = QColor(DOUBTED)
        shade.setAlphaF(0.2)
        for ends in chart.shaded:
            corners = placed(np.column_stack([np.clip(ends, low[0], high[0]), [low[1], high[1]]]))
            painter.fillRect(corners.boundingRect(), shade)
        for curve, points, band in self._drawn:
            colour = QColor(curve.colour)
            colour.setAlphaF(0.3)
            painter.setPen(Qt.PenStyle.NoPen)
            painter.setBrush(colour)
            painter.drawPolygon(placed(band))
            colour.setAlphaF(0.6 if curve.faint else 1)
            painter.setPen(QPen(colour, 1 if curve.faint or len(points) > 400 else 1.6))
            painter.drawPolyline(placed(points))
            painter.setPen(QPen(colour, 4))
            painter.drawPoints(placed(points[: len(points) * (len(points) <= _FEW_POINTS)]))
        at = 4
        for label, ink in named:
            painter.setPen(QColor(ink))
            painter.drawText(at, top - 10, label)
            at += self.fontMetrics().horizontalAdvance(label) + line
        painter.end()

    def _draw_axes(
        self, painter: QPainter, chart: Chart, frame: QRectF, low: Array, span: Array
    ) -> None:
        line = self.fontMetrics().height()
        painter.drawText(
            self.rect().adjusted(4, 0, 0, 0), _ALIGN.AlignLeft | _ALIGN.AlignTop, chart.title
        )
        painter.drawText(
            frame.adjusted(0, 0, 0, 2 * line + 4),
            _ALIGN.AlignHCenter | _ALIGN.AlignBottom,
            chart.x_label,
        )
        painter.drawLine(frame.topLeft(), frame.bottomLeft())
        painter.drawLine(frame.bottomLeft(), frame.bottomRight())
        for axis in range(1 + bool(chart.y_label)):
            for tick in _ticks(low, span, axis):
                if 0 <= (share := (tick - low[axis]) / span[axis]) <= 1:
                    box = QRectF(
                        frame.left() + share * frame.width() - 40, frame.bottom() + 2, 80, line
                    )
                    if axis:
                        box = QRectF(
                            0,
                            frame.bottom() - share * frame.height() - line / 2,
                            frame.left() - 4,
                            line,
                        )
                    painter.drawText(
                        box, _ALIGN.AlignRight if axis else _ALIGN.AlignHCenter, f"{tick:.6g}"
                    )
        painter.save()
        painter.rotate(-90)
        painter.drawText(
            QRectF(-frame.bottom() - 40, 0, frame.height() + 80, line),
            _ALIGN.AlignHCenter,
            chart.y_label,
        )
        painter.restore()
