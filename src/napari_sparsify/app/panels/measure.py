"""The panel that takes regions and times, measures them, and saves their table."""

from __future__ import annotations

import re
from fractions import Fraction
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

import numpy as np

from ...core.axes import is_contrast
from ...core.axis_options import resolve_axes
from ...core.errors import InputError
from ...core.types import Shape
from ...core.units import convert
from ...regions.rois import read_labels, rois_of
from ...regions.table import Measurement, times_of
from ..region_charts import MOST_LISTED, numbers_at, place_in
from ..runs import Run
from ..saving import TABLE_ENDINGS
from ..settings import Flag, Text
from ..traces import series_of
from ..words import with_control_names
from .front import Front
from .items import Ask, Button, Field, Group, Item, Note, Table, when

_DFF = Flag(
    "ΔF/F", "Each trace's change over its baseline, which is the dimmest 30% of its frames."
)
_BLEACHING = Flag("Follow bleaching", "Let the baseline fall smoothly over the recording.")
_BACKGROUND = Text(
    "Background",
    "What ΔF/F subtracts first: a number, such as a camera's offset; a region, as in “label 3”; or "
    "“ring”, for the pixels around each region.",
    "None",
)
_TIMES_HELP = (
    "The step between frames, as in “0.5 s” or “30 Hz”; or each one's time, as in “2, 5, 9 ms”."
)
_SIZE_HELP = "The side of a pixel in µm or mm, as in “0.65 µm”. It is saved with the result."
_REGION_FILES = {"Regions": ".tif .tiff .png .nii .nii.gz .npy .roi .zip"}


def measure_panel(front: Front) -> Group:
    """Return the controls that load, calibrate and measure regions, and save their table."""
    bench, measuring = front.bench, front.bench.measuring
    if (run := bench.chosen) is None or not measuring.is_possible:
        note = Note("measured", "Denoise or reconstruct first: regions are measured in a result.")
        return Group("measuring", [note])
    table = measuring.table
    is_series = series_of(run.result) is not None
    ask = Ask("Regions file", "open", _REGION_FILES, folder=run.folder)
    text = "Open a label image, or ImageJ's .roi or .zip."
    relative = [
        Field(_DFF, measuring.dff, partial(setattr, measuring, "dff")),
        Field(
            _BLEACHING, measuring.bleaching, partial(setattr, measuring, "bleaching"), measuring.dff
        ),
    ]
    background = "" if measuring.background is None else str(measuring.background)
    is_due = measuring.regions is not None and table is None and not bench.busy_with
    file = Ask("Table", "save", TABLE_ENDINGS, f"{run.image_name} measurements".strip(), run.folder)
    can_save = table is not None and not bench.unsettled
    items = [
        *front.region_items(),
        Button("Load regions", text, partial(_load, front, run), asks=[ask]),
        *when(is_series, Group("relative", relative, "row")),
        *when(is_series, Field(_BACKGROUND, background, measuring.set_background)),
        Group("calibration", _calibration(run), "row"),
        Button("Measure", "Measure the regions in this run.", measuring.measure, is_due, True),
        Button(
            "Save the table",
            "Write every region's values in every frame and channel.",
            bench.save_table,
            can_save,
            asks=[file],
        ),
    ]
    return Group("measuring", items)


def numbers(front: Front) -> Group:
    """Return the items that show the table's values in the frame in view, and its notes."""
    measuring = front.bench.measuring
    if (table := measuring.table) is None:
        needs_regions = measuring.is_possible and measuring.regions is None
        hint = "Draw or load some regions." if needs_regions else ""
        return Group("measured", [Note("numbers", hint)])
    roi_indices, rows = _listed(table, point := front.point)

    def pick(row: int) -> None:
        measuring.picked = roi_indices[row]
        front.reveal(roi_indices[row])

    series, axes = table.rois.series, table.rois.axes
    where = [] if series is None else [f"frame {point[series]}"]
    where += place_in(table, point)[: -1 if axes.colour else None]
    what = "ΔF/F" if table.has_dff else "The means"
    picked = roi_indices.index(measuring.picked) if measuring.picked in roi_indices else None
    text = f"Up to {MOST_LISTED} regions. Click one to find it in the picture."
    items: list[Item] = [
        Note("numbers", f"{what} in {', '.join(where)}:" if where else f"{what}:"),
        Table("regions", text, rows, picked, pick),
        Note("table", with_control_names("\n".join(table.notes))),
    ]
    return Group("measured", items)


@lru_cache(maxsize=1)  # it is drawn far more often than it changes
def _listed(table: Measurement, point: Shape) -> tuple[list[int], list[dict[str, str]]]:
    """Return the index of each listed row's region, and the rows as text."""
    listed = numbers_at(table, point)
    return [owner for owner, _ in listed], [row for _, row in listed]


def _load(front: Front, run: Run, path: Path) -> None:
    """Load regions from a file. One that does not fit the run is refused before any change."""
    rois_of(labels := read_labels(path), resolve_axes(run.axes), series_of(run.result))
    front.add_regions(labels, path)


def _calibration(run: Run) -> list[Item]:
    """Return the fields for the pixel size and, in a series, the frames' times.

    They hold what the user has typed. An empty one shows the result's own value as a hint.
    """
    series, axes, typed = series_of(run.result), run.result.axes, run.calibration
    pixel = axes[axes.having("x")[0]] if axes.having("x") else axes[-1]
    known = f"{pixel.step:.4g} {pixel.unit}" if pixel.step and pixel.unit else "Unknown"
    text = f"{typed['pixel_size']:g} µm" if "pixel_size" in typed else ""
    default_unit = "mm" if hasattr(run.result, "scan") or pixel.unit == "mm" else "µm"
    items: list[Item] = [
        Field(Text("Pixel size", _SIZE_HELP, known), text, partial(_set_size, run, default_unit))
    ]
    if series is not None:
        times, unit = times_of(axis := axes[series])
        more = ", …" if axis.positions else ""
        known = f"{times[1] - times[0]:.4g} {unit}{more}" if unit else "Unknown"
        text = (
            f"{', '.join(f'{t:.5g}' for t in np.ravel(typed['times']))} {typed['unit']}"
            if "times" in typed
            else ""
        )
        default_unit = "ms" if is_contrast(axis.name) else "s"
        items.insert(
            0,
            Field(Text("Times", _TIMES_HELP, known), text, partial(_set_times, run, default_unit)),
        )
    return items


def _parse_quantity(
    text: str, units: tuple[str, ...], default_unit: str
) -> tuple[list[float], str]:
    """Parse a text such as "2, 5, 9 ms" or "1/30 s" into its numbers and one of the `units`.

    A text with no unit gets `default_unit`. Anything else raises `InputError`, and so does "1,5",
    whose comma may be a decimal one.
    """
    numbers, unit = re.fullmatch(r"(.*?)([^\W\d]*)", text.strip()).groups()  # type: ignore[union-attr]
    unit = {"um": "µm", "μm": "µm", "hz": "Hz", "fps": "Hz"}.get(unit.lower(), unit) or default_unit
    try:
        values = [float(Fraction(word)) for word in re.split(r"[,;\s]+", numbers.strip())]
    except (ValueError, ZeroDivisionError):
        values = []
    if not values or unit not in units or re.fullmatch(r"\d+,\d+", numbers.strip()):
        raise InputError(
            f"{text!r} is not understood. Type numbers with a decimal point, and then "
            f"{' or '.join(units)}."
        )
    return values, unit


def _set_times(run: Run, default_unit: str, text: str) -> None:
    """Calibrate the run's times from the typed `text`. An empty one undoes that.

    One number is the step between frames, or in Hz their rate. Several are each frame's time.
    """
    given: dict[str, Any] = {"times": None, "unit": None}
    if text.strip():
        values, unit = _parse_quantity(text, ("s", "ms", "Hz"), default_unit)
        if unit == "Hz":
            values, unit = [1 / rate if rate else 0 for rate in values], "s"
        given = {"times": values if values[1:] else values[0], "unit": unit}
    run.calibrate(**given)


def _set_size(run: Run, default_unit: str, text: str) -> None:
    """Calibrate the run's pixel size, in µm, from the typed `text`. An empty one undoes that."""
    size = None
    if text.strip():
        (size, *others), unit = _parse_quantity(text, ("µm", "nm", "mm"), default_unit)
        if others:
            raise InputError("Type one number for the side of a pixel.")
        size = convert(size, unit, "µm")
    run.calibrate(pixel_size=size)
