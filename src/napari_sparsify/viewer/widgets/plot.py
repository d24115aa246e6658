"""A small line plot that is cheap enough to redraw while a job runs."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike
from qtpy.QtCore import QPointF, QRectF, Qt
from qtpy.QtGui import QColor, QPainter, QPaintEvent, QPen, QPolygonF
from qtpy.QtWidgets import QWidget

from ...core.types import Array

_COLOURS = ("#3b9dff", "#f28e2b", "#3cb371", "#e15759")
_POINTS = 200
_ALIGN = Qt.AlignmentFlag


def _rounded(value: float) -> str:
    return f"{value:.0f}" if 100 <= abs(value) < 1e6 else f"{value:.3g}"


class Plot(QWidget):
    def __init__(self) -> None:
        super().__init__()
        self.curves: list[Array] = []
        self.title = ""
        self.setFixedHeight(120)
        self.hide()

    def draw(
        self, title: str, curves: Sequence[tuple[ArrayLike, ArrayLike]], *, from_zero: bool = False
    ) -> None:
        points = [np.column_stack(curve).astype(float) for curve in curves]
        points = [own[np.isfinite(own).all(axis=1)][:: len(own) // _POINTS + 1] for own in points]
        self.title, self.curves, self._from_zero = (
            title,
            [own for own in points if len(own) > 1],
            from_zero,
        )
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
        painter.drawText(beside, _ALIGN.AlignRight | _ALIGN.AlignTop, _rounded(high[1]))
        painter.drawText(beside, _ALIGN.AlignRight | _ALIGN.AlignBottom, _rounded(low[1]))
        painter.drawText(below, _ALIGN.AlignLeft, _rounded(low[0]))
        painter.drawText(below, _ALIGN.AlignRight, _rounded(high[0]))
        painter.drawLine(frame.topLeft(), frame.bottomLeft())
        painter.drawLine(frame.bottomLeft(), frame.bottomRight())
        for number, curve in enumerate(self.curves):
            places = (curve - low) / span * [frame.width(), -frame.height()] + [
                frame.left(),
                frame.bottom(),
            ]
            painter.setPen(QPen(QColor(_COLOURS[number % len(_COLOURS)]), 2))
            painter.drawPolyline(QPolygonF([QPointF(x, y) for x, y in places]))
        painter.end()
