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
    """A number near 1 that users try out, so a slider suits it."""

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
        return next(iter(self.options.values()))


@dataclass(frozen=True)
class Flag(_Labelled):
    default: bool = False


Setting: TypeAlias = Count | Number | Factor | Choice | Flag
