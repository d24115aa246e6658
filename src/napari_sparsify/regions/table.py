"""The table of each ROI's mean in each frame, with its times, its ΔF/F and its file."""

from __future__ import annotations

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from ..core.axes import CONTRAST_WORDS, Axes, Axis
from ..core.errors import InputError
from ..core.files import as_cell
from ..core.libraries import pd
from ..core.output import replacing
from ..core.types import Array, PathLike
from ..core.units import quantity_of
from .baseline import baseline_of
from .rois import Rois
from .rows import Rows

VALUES = ("raw", "standard_error", "denoised")
# Of a baseline. If the darkest part of the image reads more than the first, that is worth a note;
# and if the noise shows an offset of more than the second, a warning.
_DARKEST_NOTED, _OFFSET_WARNED = 0.2, 0.5
_NAMED_LABELS = 8


def times_of(axis: Axis) -> tuple[Array, str | None]:
    """Echo and inversion times in ms, and any other in s. NaN where the axis does not tell."""
    if not axis.step or (axis.unit and quantity_of(axis.unit) != "time"):
        return np.full(axis.size, np.nan), None
    axis = axis.in_unit("ms" if axis.name.lower() in CONTRAST_WORDS.split() else "s")
    return np.array([axis.position(at) for at in range(axis.size)]).round(12), axis.unit


def channel_names(axes: Axes, place: int) -> list[str]:
    """Each is different."""
    if axes[place].role == "colour":
        return ["red", "green", "blue", "alpha"][: axes[place].size]
    names = [own.name for own in axes.channels] or [""] * axes[place].size
    return [
        name if name and names.count(name) == 1 else f"{name or 'channel'} {number}"
        for number, name in enumerate(names)
    ]


def column_of(axes: Axes, place: int) -> str:
    if axes[place].role in ("channel", "colour"):
        return "channel" if place == axes.having("channel", "colour")[0] else "colour"
    name, names = axes[place].name, [axis.name for axis in axes]
    free = name.isidentifier() and name not in (
        "label",
        "name",
        "frame",
        "time",
        "channel",
        "reliable",
        "background",
        "baseline",
        *VALUES,
    )
    return name if free and names.count(name) == 1 else f"axis_{place}"


def describe_labels(labels: Sequence[int] | Array) -> str:
    """For a sentence."""
    more = f" and {len(labels) - _NAMED_LABELS} more" * (len(labels) > _NAMED_LABELS)
    return f"label{'s' * (len(labels) > 1)} {', '.join(map(str, labels[:_NAMED_LABELS]))}{more}"


@dataclass(frozen=True, eq=False)
class Measurement:
    """Each array has a value for each of the `rows`.

    Attributes
    ----------
    values
        The table's columns, by their names.
    background
        The `VALUES` of what lies under each ROI, if that was asked for.
    darkest, offset
        What the darkest part of the frame reads, and the value that would have no shot noise.
    warning
        Those of the `notes` that a user must not miss.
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
        series = self.rois.series
        return times_of(Axis("", 1) if series is None else self.rois.axes[series])

    def noting(self, note: str, *, warns: bool = False) -> Measurement:
        """With one more note."""
        warning = f"{self.warning} {note}".strip() if warns else self.warning
        return replace(self, notes=(*self.notes, note), warning=warning)

    def on_axes(self, axes: Axes) -> Measurement:
        """The same, for an image whose `axes` have other steps and units."""
        return replace(self, rows=replace(self.rows, rois=replace(self.rois, axes=axes)))

    def part(self, rows: Rows, chosen: Array) -> Measurement:
        """Its `chosen` rows, which are those `rows`. It is for a background to be added to."""
        values = {name: column[chosen] for name, column in self.values.items()}
        return Measurement(rows, values, self.notes, self.warning)

    def with_dff(self, baseline: bool | slice, bleaching: bool = False) -> Measurement:
        """Also (F - F₀) / F₀, where F is less any background, and F₀ its `baseline`."""
        if not baseline:
            return self
        rows, under = self.rows, self.background or dict.fromkeys(VALUES, np.zeros(1))
        raw, denoised = (self.values[name] - under[name] for name in VALUES[::2])
        variance = self.values["standard_error"] ** 2 + under["standard_error"] ** 2
        trace = raw if np.isfinite(raw).any() else denoised
        frames = range(len(self.times[0]))[baseline if isinstance(baseline, slice) else slice(None)]
        chosen = np.isin(rows.frames, frames)
        allowed = chosen & self.values.get("reliable", True)
        level = np.empty(len(rows))
        for at in rows.traces():
            # A dark frame would be taken for the baseline, but with no others it has to do.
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
        followed = {"baseline": level} if bleaching else {}
        found = replace(self, values={**self.values, **followed, **columns})
        # The label that is the background has nothing left.
        is_dark = np.isnan(level) & (denoised != 0 if self.background else True)
        if len(dark := self.rois.labels[np.unique(rows.owners[is_dark])]):
            found = found.noting(
                f"There is no ΔF/F for {describe_labels(dark)}, whose baseline is not above 0."
            )
        return found._with_offset_noted(level)

    def _with_offset_noted(self, level: Array) -> Measurement:
        known = np.isfinite(level)
        if self.background or self.darkest is None or self.offset is None or not known.any():
            return self
        darkest, offset = (
            float(np.median(np.nan_to_num(own[known] / level[known])))
            for own in (self.darkest, np.fmin(self.offset, self.darkest))
        )
        if darkest < _DARKEST_NOTED:
            return self
        value, is_offset = np.nanmedian(self.darkest), offset > _OFFSET_WARNED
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
        """A row for each ROI and frame, with the time's unit and the notes in its ``attrs``."""
        rows, rois, axes = self.rows, self.rois, self.rois.axes
        columns: dict[str, Array] = {"label": rois.labels[rows.owners]}
        if rois.names:
            columns["name"] = np.array(rois.names, object)[rows.owners]
        for place, own in rows.places.items():
            if place != rois.series and axes[place].size > 1:
                is_channel = axes[place].role in ("channel", "colour")
                own = np.array(channel_names(axes, place), object)[own] if is_channel else own
                columns[column_of(axes, place)] = own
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

    def for_the_user(self) -> pd.DataFrame:
        """The table, with any warning raised from the caller of the public method."""
        if self.warning:
            warnings.warn(self.warning, stacklevel=3)
        return self.table()

    def save(self, path: PathLike) -> None:
        require_csv(path)
        table = self.table()
        for column in {"name", "channel"} & {*table}:
            table[column] = table[column].map(as_cell)
        with replacing(path) as scratch:
            table.to_csv(scratch, index=False, encoding="utf-8-sig")


def require_csv(path: PathLike) -> None:
    if Path(path).suffix.lower() != ".csv":
        raise InputError(f"{Path(path).name} must end in .csv.")
