"""The kinds of setting. A view makes a control or an option of each, and knows no more of it."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, TypeAlias


@dataclass(frozen=True)
class _Labelled:
    """What every setting has: the `label` of its control, and the `help` in its tooltip."""

    label: str
    help: str


@dataclass(frozen=True)
class Count(_Labelled):
    """A whole number from 0 to `most`, where 0 leaves the choice to the method.

    `unit` is shown after the number.
    """

    most: int
    unit: str = ""
    default: int = 0


@dataclass(frozen=True)
class Number(_Labelled):
    """A real number from `least` to `most`.

    If 0 leaves the choice to the method, `unset` is the word to show for it.
    """

    default: float
    least: float
    most: float
    step: float
    unset: str = ""


@dataclass(frozen=True)
class Factor(_Labelled):
    """A number from `least` to `most` that users try out, and that therefore gets a slider."""

    least: float = 0.2
    most: float = 3.0
    step: float = 0.05
    default: float = 1.0


@dataclass(frozen=True)
class Choice(_Labelled):
    """One of several `options`, which map labels to values. The first is the default."""

    options: Mapping[str, Any]

    @property
    def default(self) -> Any:
        return next(iter(self.options.values()), None)

    def index(self, value: object) -> int:
        """Return the index of a value among the options, or -1 if it is none of them."""
        values = enumerate(self.options.values())
        return next((at for at, option in values if is_same(option, value)), -1)


@dataclass(frozen=True)
class Flag(_Labelled):
    """A setting that is on or off."""

    default: bool = False


@dataclass(frozen=True)
class Text(_Labelled):
    """A line of text. `unset` says what it means when empty.

    If it `is_file`, the window lets the user browse for one.
    """

    unset: str = ""
    is_file: bool = False
    default: str = ""


Setting: TypeAlias = Count | Number | Factor | Choice | Flag | Text


def is_same(first: object, second: object) -> bool:
    """Return whether two values of a setting are the same.

    Strings, numbers, tuples and None are compared by value. Anything else, such as a layer or an
    array, is compared by identity.
    """
    plain = (str, int, float, tuple, type(None))
    return first is second or (
        isinstance(first, plain) and isinstance(second, plain) and first == second
    )
