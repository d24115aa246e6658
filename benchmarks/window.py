"""How long napari's window stalls while the widgets work. Needs a screen, and no data."""

import time
from functools import partial

import napari
import numpy as np
from common import heading, row
from qtpy.QtCore import QEventLoop, QTimer


def spin(seconds: float) -> None:
    loop = QEventLoop()
    QTimer.singleShot(round(1000 * seconds), loop.quit)
    loop.exec()


def gaps(panel, act) -> tuple[int, int]:
    """The longest gap in ms between a timer's ticks: as a layer arrives, and otherwise."""
    ticks = [(time.perf_counter(), len(viewer.layers))]
    timer = QTimer()
    timer.timeout.connect(lambda: ticks.append((time.perf_counter(), len(viewer.layers))))
    timer.start(5)
    QTimer.singleShot(0, act)
    spin(0.1)
    while panel.bench.tasks:
        spin(0.1)
    spin(0.5)
    times, counts = np.transpose(ticks)
    lengths = np.diff(times)
    arrivals = times[1:][np.diff(counts) != 0]
    # A new layer is drawn for the first time just after it is added.
    near = np.array(
        [
            np.any((start <= arrivals + 0.1) & (arrivals <= start + length))
            for start, length in zip(times, lengths, strict=False)
        ]
    )
    return tuple(round(1000 * lengths[own].max(initial=0)) for own in (near, ~near))


viewer = napari.Viewer()
heading("Longest stall, ms", "Job", "A layer arrives", "Otherwise")
for name, sample in (
    ("Denoise", "tissue"),
    ("Denoise", "neurons"),
    ("Learn transform", "camera"),
    ("Reconstruct MRI", "head"),
):
    dock, panel = viewer.window.add_plugin_dock_widget("napari-sparsify", name)
    dock.raise_()
    viewer.layers.clear()
    viewer.open_sample("napari-sparsify", sample)
    spin(1)
    row(f"{name}, {sample}", *gaps(panel, panel.front.forms[panel.tool].start))
    role = next(iter(panel.bench.chosen.offered))
    row(f"Its {role}", *gaps(panel, partial(panel.bench.show, role)))
viewer.close()
