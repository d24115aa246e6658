"""The kinds of setting. A view makes a control or an option of each, and knows no more of it."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, TypeAlias


@dataclass(frozen=True)
class _Labelled:
    label: str
    help: str


@dataclass(frozen=True)
class Count(_Labelled):
    """A whole number. 0 leaves the choice to the method."""

    most: int
    unit: str = ""
    default: int = 0


@dataclass(frozen=True)
class Number(_Labelled):
    """`unset` is the word for 0, where that leaves the choice to the method."""

    default: float
    least: float
    most: float
    step: float
    unset: str = ""


@dataclass(frozen=True)
class Factor(_Labelled):
    """A number that users try out, so a slider suits it."""

    least: float = 0.2
    most: float = 3.0
    step: float = 0.05
    default: float = 1.0


@dataclass(frozen=True)
class Choice(_Labelled):
    """`options` maps labels to values. The first is the default."""

    options: Mapping[str, Any]

    @property
    def default(self) -> Any:
        return next(iter(self.options.values()), None)

    def index(self, value: object) -> int:
        """The place of a value among the options, or -1."""
        values = enumerate(self.options.values())
        return next((at for at, own in values if is_same(own, value)), -1)


@dataclass(frozen=True)
class Flag(_Labelled):
    default: bool = False


@dataclass(frozen=True)
class Text(_Labelled):
    """`unset` says what an empty one means. A window lets the user browse for a file."""

    unset: str = ""
    is_file: bool = False
    default: str = ""


Setting: TypeAlias = Count | Number | Factor | Choice | Flag | Text


def is_same(one: object, other: object) -> bool:
    """Plain values are compared, and anything else, such as a layer or an array, is only itself."""
    plain = (str, int, float, tuple, type(None))
    return one is other or (isinstance(one, plain) and isinstance(other, plain) and one == other)
