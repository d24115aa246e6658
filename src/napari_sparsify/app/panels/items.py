"""What a panel is made of. An item keeps its widget for as long as it has the same `key`."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, TypeAlias

from ..charts import Chart
from ..settings import Setting


@dataclass(frozen=True)
class Field:
    """A setting with its value. `used` is what the method chose, where it was left to that."""

    setting: Setting
    value: Any
    set: Callable[[Any], object] = field(compare=False)
    enabled: bool = True
    used: object = None

    @property
    def key(self) -> str:
        return self.setting.label


@dataclass(frozen=True)
class Ask:
    """A path that a button needs. A file to "resume" may exist, and is not replaced.

    `endings` are by the names of their formats. A file to write is proposed with the first, under
    this `name`. `beside` gives the other files that are written with it.
    """

    label: str
    kind: Literal["open", "save", "resume", "folder"]
    endings: Mapping[str, str] = field(default_factory=dict)
    name: str = ""
    folder: Path | None = None
    beside: Callable[[Path], list[Path]] = lambda _: []

    @property
    def proposal(self) -> str:
        if self.kind not in ("save", "resume"):
            return str((self.folder or Path()) / self.name) if self.name else ""
        return self.name.replace("/", "_") + next(iter(self.endings.values()))


@dataclass(frozen=True)
class Button:
    """`act` gets a path for each of the `asks`. Its `key` is its text."""

    key: str
    help: str
    act: Callable[..., object] = field(compare=False)
    enabled: bool = True
    is_main: bool = False
    asks: Sequence[Ask] = field(default=(), compare=False)


@dataclass(frozen=True)
class Note:
    """Any text, which stays text. An empty one takes no room."""

    key: str
    text: str


@dataclass(frozen=True)
class Bar:
    """How much of a task is done, from 0 to 1."""

    fraction: float
    key: str = "progress"


@dataclass(frozen=True)
class Table:
    """`pick` gets the number of the row that is clicked."""

    key: str
    help: str
    rows: Sequence[Mapping[str, Any]]
    picked: int | None
    pick: Callable[[int], object]


@dataclass(frozen=True)
class Plot:
    """`chart` is called off the loop, and only when the `source` has changed.

    A line is drawn at the x of the `marker`, and `click` gets an x and a y of the chart.
    """

    key: str
    source: object
    chart: Callable[[], Chart | None]
    marker: float | None = None
    click: Callable[[float, float], object] | None = None


@dataclass(frozen=True)
class Group:
    """A "folded" one is a column under its `key` as a title, which the user opens."""

    key: str
    items: Sequence[Item]
    layout: Literal["column", "row", "folded"] = "column"


Item: TypeAlias = Field | Button | Note | Bar | Table | Plot | Group


def when(condition: object, *items: Item) -> tuple[Item, ...]:
    """The items, if they apply."""
    return items if condition else ()
