"""The table of each ROI's mean in each frame, with its times, its ΔF/F and its file."""

from __future__ import annotations

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from ..core.axes import Axes, Axis, is_contrast
from ..core.errors import InputError
from ..core.files import as_cell
from ..core.libraries import pd
from ..core.output import replacing
from ..core.types import Array, PathLike
from ..core.units import quantity_of
from .baseline import baseline_of
from .rois import Rois
from .rows import Rows

# The columns of every measurement: the input's mean, its standard error, and the result's mean.
VALUES = ("raw", "standard_error", "denoised")
_COLUMNS = (
    *("label", "name", "frame", "time", "channel", "colour", "reliable"),
    *("background", "background_error", "baseline", *VALUES),
)
# There is a note if the darkest part of the image reads at least this share of the baseline.
_DARKEST_NOTED = 0.2
# The note is a warning if the noise shows an offset of more than this share of the baseline.
_OFFSET_WARNED = 0.5
_MAX_LISTED_LABELS = 8


def times_of(axis: Axis) -> tuple[Array, str | None]:
    """Return the time (frames,) of each frame along a series `axis`, and the unit.

    Echo and inversion times are in "ms", and all others in "s". If the axis has no step, or its
    unit is not one of time, the times are NaN and the unit is None. A step with no unit is kept.
    """
    if not axis.step or (axis.unit and quantity_of(axis.unit) != "time"):
        return np.full(axis.size, np.nan), None
    axis = axis.in_unit("ms" if is_contrast(axis.name) else "s")
    return np.array([axis.position(at) for at in range(axis.size)]).round(12), axis.unit


def channel_names(axes: Axes, place: int) -> list[str]:
    """Return a distinct name for each index of the channel or colour axis with number `place`."""
    if axes[place].role == "colour":
        return ["red", "green", "blue", "alpha"][: axes[place].size]
    names = [channel.name for channel in axes.channels] or [""] * axes[place].size
    return [
        name if name and names.count(name) == 1 else f"{name or 'channel'} {number}"
        for number, name in enumerate(names)
    ]


def column_of(axes: Axes, place: int) -> str:
    """Return the name of the table's column for the axis with number `place`.

    An axis whose name is no identifier, or could clash with another column, is "axis_<place>".
    """
    if axes[place].role in ("channel", "colour"):
        return "channel" if place == axes.having("channel", "colour")[0] else "colour"
    name, names = axes[place].name, [axis.name for axis in axes]
    is_usable = name.isidentifier() and name.removesuffix("_dff") not in _COLUMNS
    return name if is_usable and names.count(name) == 1 else f"axis_{place}"


def describe_labels(labels: Sequence[int] | Array) -> str:
    """Return a phrase such as "label 3" or "labels 1, 2, 5". A long list is cut short."""
    noun = "labels" if len(labels) > 1 else "label"
    more = (
        f" and {len(labels) - _MAX_LISTED_LABELS} more" if len(labels) > _MAX_LISTED_LABELS else ""
    )
    return f"{noun} {', '.join(map(str, labels[:_MAX_LISTED_LABELS]))}{more}"


@dataclass(frozen=True, eq=False)
class Measurement:
    """What was measured in some ROIs. Each array is (rows,), with a value for each of the `rows`.

    Attributes
    ----------
    rows
        The ROI, frame, channel and plane of each row.
    values
        The table's columns by name: the `VALUES` in the image's units, and any others. Those are
        "reliable", which is False where a frame could not be registered, and what `with_dff` adds.
    notes
        Sentences for the user.
    warning
        Those of the `notes` that a user must not miss, as one text.
    background
        The `VALUES` of each row's background, if one was asked for. They are not subtracted from
        the `values`, except in ΔF/F.
    darkest
        The intensity of the darkest part of the frame, if known.
    offset
        The intensity at which there would be no shot noise, such as a camera's offset, if known.
    """

    rows: Rows
    values: Mapping[str, Array]
    notes: tuple[str, ...] = ()
    warning: str = ""
    background: Mapping[str, Array] = field(default_factory=dict)
    darkest: Array | None = None
    offset: Array | None = None

    @property
    def rois(self) -> Rois:
        return self.rows.rois

    @property
    def times(self) -> tuple[Array, str | None]:
        """The times (frames,) of the series and their unit, as `times_of` gives them."""
        series = self.rois.series
        return times_of(Axis("", 1) if series is None else self.rois.axes[series])

    @property
    def has_dff(self) -> bool:
        """Whether `with_dff` has added its columns."""
        return "raw_dff" in self.values

    def noting(self, note: str, *, warns: bool = False) -> Measurement:
        """Return a copy with one more note, which also joins the `warning` if it `warns`."""
        warning = f"{self.warning} {note}".strip() if warns else self.warning
        return replace(self, notes=(*self.notes, note), warning=warning)

    def on_axes(self, axes: Axes) -> Measurement:
        """Return a copy for the same image with other steps and units in its `axes`."""
        return replace(self, rows=replace(self.rows, rois=replace(self.rois, axes=axes)))

    def part(self, rows: Rows, chosen: Array) -> Measurement:
        """Return a measurement of only the rows with the `chosen` indices, described by `rows`.

        `background`, `darkest` and `offset` are dropped, since the caller adds a background.
        """
        values = {name: column[chosen] for name, column in self.values.items()}
        return Measurement(rows, values, self.notes, self.warning)

    def with_dff(self, baseline: bool | slice, bleaching: bool = False) -> Measurement:
        """Return a copy with ΔF/F = (F - F₀) / F₀ in a "<name>_dff" column for each of `VALUES`.

        F is the mean less any background. F₀ is fitted to the frames of the `baseline` if that is a
        slice, and to the quiet frames if it is True. If it is False, nothing is added. With
        `bleaching`, F₀ changes over time and gets the column "baseline".

        The quiet frames are the dimmest, as `baseline_of` finds them. Raw and denoised values share
        one F₀, from the raw ones unless all those are NaN. "standard_error_dff" is the standard
        error of "raw_dff". Where F₀ is not above 0, the columns are NaN and there is a note.
        """
        if not baseline:
            return self
        rows = self.rows
        background = self.background or dict.fromkeys(VALUES, np.zeros(1))
        raw, denoised = (self.values[name] - background[name] for name in ("raw", "denoised"))
        variance = self.values["standard_error"] ** 2 + background["standard_error"] ** 2
        trace = raw if np.isfinite(raw).any() else denoised
        frames = range(len(self.times[0]))[baseline if isinstance(baseline, slice) else slice(None)]
        chosen = np.isin(rows.frames, frames)
        allowed = chosen & self.values.get("reliable", True)
        level = np.empty(len(rows))
        for at in rows.traces():
            # Unreliable frames may be dark, and would then pass for the baseline. They are used
            # only in a trace that has no others.
            has_none = ~allowed[at].any(axis=1, keepdims=True)
            level[at], variance[at] = baseline_of(
                trace[at],
                variance[at],
                rows.frames[at],
                allowed[at] | (has_none & chosen[at]),
                is_given=isinstance(baseline, slice),
                bleaching=bleaching,
            )
        relative = raw / level - 1, np.sqrt(variance) / level, denoised / level - 1
        columns = {f"{name}_dff": column for name, column in zip(VALUES, relative, strict=True)}
        baseline_column = {"baseline": level} if bleaching else {}
        measurement = replace(self, values={**self.values, **baseline_column, **columns})
        # The label that serves as the background is exactly 0, and needs no note.
        is_dark = np.isnan(level) & (denoised != 0 if self.background else True)
        if len(dark := self.rois.labels[np.unique(rows.roi_indices[is_dark])]):
            measurement = measurement.noting(
                f"There is no ΔF/F for {describe_labels(dark)}, whose baseline is not above 0."
            )
        return measurement._with_offset_noted(level)

    def _with_offset_noted(self, level: Array) -> Measurement:
        """Add a note if an offset may be a large part of the baseline `level` (rows,)."""
        known = np.isfinite(level)
        if self.background or self.darkest is None or self.offset is None or not known.any():
            return self
        darkest, offset = (
            float(np.median(np.nan_to_num(intensity[known] / level[known])))
            for intensity in (self.darkest, np.fmin(self.offset, self.darkest))
        )
        if darkest < _DARKEST_NOTED:
            return self
        value = np.nanmedian(self.darkest)
        is_offset = offset > _OFFSET_WARNED
        cause = (
            "The noise shows that much of that is an offset, such as a camera's, so"
            if is_offset
            else "If that is an offset or background,"
        )
        return self.noting(
            f"The darkest part of the image reads {value:.4g}, which is {darkest:.0%} of a typical "
            f"baseline. {cause} ΔF/F is too small. Give it, or 'ring', as background=.",
            warns=is_offset,
        )

    def table(self) -> pd.DataFrame:
        """Return the rows as a data frame, with "time_unit" and "notes" in its ``attrs``."""
        rows, rois, axes = self.rows, self.rois, self.rois.axes
        columns: dict[str, Array] = {"label": rois.labels[rows.roi_indices]}
        if rois.names:
            columns["name"] = np.array(rois.names, object)[rows.roi_indices]
        for place, indices in rows.places.items():
            if place != rois.series and axes[place].size > 1:
                is_channel = axes[place].role in ("channel", "colour")
                columns[column_of(axes, place)] = (
                    np.array(channel_names(axes, place), object)[indices] if is_channel else indices
                )
        columns |= {"frame": rows.frames, "time": self.times[0][rows.frames], **self.values}
        if self.background:
            columns["background"] = self.background["raw"]
            columns["background_error"] = self.background["standard_error"]
        # Columns that a table may lack come last, so that the others keep their places.
        if "reliable" in columns:
            columns["reliable"] = columns.pop("reliable")
        table = pd.DataFrame(columns)
        table.attrs = {"time_unit": self.times[1], "notes": self.notes}
        return table

    def table_with_warning(self) -> pd.DataFrame:
        """Return the `table`, and issue any `warning` at the caller of the public method."""
        if self.warning:
            warnings.warn(self.warning, stacklevel=3)
        return self.table()

    def save(self, path: PathLike) -> None:
        """Write the `table` to a .csv file, in place of any that is there."""
        require_csv(path)
        table = self.table()
        for column in {"name", "channel"} & {*table}:
            table[column] = table[column].map(as_cell)
        with replacing(path) as scratch:
            table.to_csv(scratch, index=False, encoding="utf-8-sig")


def require_csv(path: PathLike) -> None:
    """Raise an `InputError` unless the `path` ends in .csv."""
    if Path(path).suffix.lower() != ".csv":
        raise InputError(f"{Path(path).name} must end in .csv.")
