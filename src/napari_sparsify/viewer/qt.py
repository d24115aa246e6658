"""Qt's event loop as the `Loop` that polls tasks, and tests for Qt objects that are gone."""

from collections.abc import Callable
from typing import Any

from napari.components import ViewerModel
from qtpy.compat import isalive
from qtpy.QtCore import QCoreApplication, QTimer


class QtLoop:
    """The `Loop` that polls tasks on Qt's GUI thread.

    With no Qt application, as for a bare `ViewerModel`, nothing is polled: a task then advances
    only when it is asked whether it is done.
    """

    def __init__(self) -> None:
        # Qt refers to a bound method weakly, so this may be all that keeps its task alive.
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
        """Call `act` after the pending events, or at once if there is no Qt application."""
        QTimer.singleShot(0, act) if QCoreApplication.instance() is not None else act()

    def turn(self) -> None:
        if QCoreApplication.instance() is not None:
            QCoreApplication.processEvents()


QT = QtLoop()


def is_gone(widget: Any) -> bool:
    """True if Qt has deleted the widget, as it does with a closed dock."""
    return not isalive(widget)  # type: ignore[no-untyped-call]


def is_closed(viewer: ViewerModel) -> bool:
    """True if the viewer's window has been closed. False for a viewer that never had one."""
    if not hasattr(viewer, "window"):
        return False
    # napari has no public way to ask this.
    window = getattr(viewer.window, "_qt_window", None)
    return window is None or not isalive(window)  # type: ignore[no-untyped-call]


def without_tags(text: str) -> str:
    """Replace each "<" with a look-alike, or napari's notifications take the text for HTML."""
    return text.replace("<", "\N{SINGLE LEFT-POINTING ANGLE QUOTATION MARK}")
