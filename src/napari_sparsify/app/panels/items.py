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
    """A control for a setting, with its present `value`. `set` is called with a new value.

    `used` is the value that the method chose in the last run, for a setting that can be automatic.
    """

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
    """A path that the user must give before a button can act.

    Attributes
    ----------
    kind
        What the path is for. A file to "resume" may exist, and is then not replaced.
    endings
        The endings of each format, separated by spaces, by the format's name.
    name, folder
        The file name to propose, and the folder to start in.
    beside
        Takes the path, and gives the other files that are written with it.
    """

    label: str
    kind: Literal["open", "save", "resume", "folder"]
    endings: Mapping[str, str] = field(default_factory=dict)
    name: str = ""
    folder: Path | None = None
    beside: Callable[[Path], list[Path]] = lambda _: []

    @property
    def proposal(self) -> str:
        """The text to propose in a dialog or a text box.

        For a file to write, it is the `name` with the first ending and no folder. Otherwise it is
        the path of `name` in `folder`, or "" if there is no name.
        """
        if self.kind not in ("save", "resume"):
            return str((self.folder or Path()) / self.name) if self.name else ""
        return self.name.replace("/", "_") + next(iter(self.endings.values()))


@dataclass(frozen=True)
class Button:
    """A button whose text is its `key`. `act` is called with a path for each of the `asks`."""

    key: str
    help: str
    act: Callable[..., object] = field(compare=False)
    enabled: bool = True
    is_main: bool = False
    asks: Sequence[Ask] = field(default=(), compare=False)


@dataclass(frozen=True)
class Note:
    """A text, which is never read as markup. An empty one takes no room."""

    key: str
    text: str


@dataclass(frozen=True)
class Bar:
    """A progress bar. `fraction` is how much of a task is done, from 0 to 1."""

    fraction: float
    key: str = "progress"


@dataclass(frozen=True)
class Table:
    """A table, whose `rows` map the columns' names to values.

    `picked` is the index of the selected row, and `pick` is called with that of a clicked one.
    """

    key: str
    help: str
    rows: Sequence[Mapping[str, Any]]
    picked: int | None
    pick: Callable[[int], object]


@dataclass(frozen=True)
class Plot:
    """A chart, which is made off the loop by calling `chart`, and again when `source` changes.

    `source` is any value that stands for what the chart depends on. A vertical line is drawn at x =
    `marker`. `click` is called with the x and y of a click, in the chart's coordinates.
    """

    key: str
    source: object
    chart: Callable[[], Chart | None]
    marker: float | None = None
    click: Callable[[float, float], object] | None = None


@dataclass(frozen=True)
class Group:
    """Items in a column or a row. A "folded" group is a column that opens from its title, `key`."""

    key: str
    items: Sequence[Item]
    layout: Literal["column", "row", "folded"] = "column"


Item: TypeAlias = Field | Button | Note | Bar | Table | Plot | Group


def when(condition: object, *items: Item) -> tuple[Item, ...]:
    """Return the `items` if the `condition` is true, and else none, for unpacking into a list."""
    return items if condition else ()
