"""Keeping a Jupyter kernel responsive while Qt's event loop runs in it."""

import sys
from typing import Any

_WAKE_MILLISECONDS = 50


def keep_kernel_answering() -> None:
    """Make ipykernel 7 leave Qt's event loop regularly, so that it runs queued cells.

    Otherwise it can stay in that loop while cells wait. This does nothing outside such a kernel,
    and imports Qt only once the kernel has.
    """
    ipykernel = sys.modules.get("ipykernel")
    if ipykernel is None or ipykernel.version_info < (7,):
        return
    shell = sys.modules["IPython"].get_ipython()
    timers: list[Any] = []

    def start_timer(_: object) -> None:
        # These are ipykernel's internals, so a version without them is left alone.
        app = getattr(getattr(shell, "kernel", None), "app", None)
        if not timers and hasattr(app, "qt_event_loop"):
            from qtpy.QtCore import QTimer

            timers.append(QTimer())
            timers[0].timeout.connect(lambda: app.qt_event_loop.quit())  # type: ignore[union-attr]
            timers[0].start(_WAKE_MILLISECONDS)

    if shell is not None:
        shell.events.register("post_run_cell", start_timer)
