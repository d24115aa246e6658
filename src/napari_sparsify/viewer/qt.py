"""Qt's event loop as the one that looks in on tasks, and the quirks of its objects."""

from collections.abc import Callable
from typing import Any

from napari.components import ViewerModel
from qtpy.compat import isalive
from qtpy.QtCore import QCoreApplication, QTimer


class QtLoop:
    """With no application, as beside a bare `ViewerModel`, tasks move on when they are asked."""

    def __init__(self) -> None:
        # Qt holds a method weakly, and nobody else may hold its task.
        self.repeating: dict[QTimer, Callable[[], None]] = {}

    def every(self, seconds: float, act: Callable[[], None]) -> Callable[[], None]:
        if QCoreApplication.instance() is None:
            return lambda: None
        timer = QTimer()
        self.repeating[timer] = act
        timer.timeout.connect(act)
        timer.start(round(1000 * seconds))

        def stop() -> None:
            timer.stop()
            self.repeating.pop(timer, None)

        return stop

    def soon(self, act: Callable[[], object]) -> None:
        """Once the events that are under way have been handled."""
        QTimer.singleShot(0, act) if QCoreApplication.instance() is not None else act()

    def turn(self) -> None:
        if QCoreApplication.instance() is not None:
            QCoreApplication.processEvents()


QT = QtLoop()


def is_gone(widget: Any) -> bool:
    """Whether Qt has deleted a widget, as it does with a closed dock."""
    return not isalive(widget)  # type: ignore[no-untyped-call]


def is_closed(viewer: ViewerModel) -> bool:
    if not hasattr(viewer, "window"):
        return False
    # napari has no public way to ask this.
    window = getattr(viewer.window, "_qt_window", None)
    return window is None or not isalive(window)  # type: ignore[no-untyped-call]


def without_tags(text: str) -> str:
    """For napari's notifications, which take a message with a tag in it for HTML."""
    return text.replace("<", "\N{SINGLE LEFT-POINTING ANGLE QUOTATION MARK}")
