"""Checks of users' arguments. Each error names the cause and the cure."""

import math
from collections.abc import Collection, Mapping
from numbers import Integral, Real
from typing import TypeVar

import numpy as np

from .errors import InputError, InputTypeError
from .types import Seed

Entry = TypeVar("Entry")


def whole_number(name: str, value: object, low: int, high: int) -> int:
    """Return the argument `name` as an int, if it is an integer from `low` to `high` inclusive."""
    if isinstance(value, bool) or not isinstance(value, Integral):
        raise InputTypeError(f"{name} must be a whole number, not {value!r}.")
    if not low <= int(value) <= high:
        raise InputError(f"{name} must be between {low} and {high}, not {value}.")
    return int(value)


def positive_number(name: str, value: object, *, or_zero: bool = False) -> float:
    """Return the argument `name` as a float, if it is finite and positive. `or_zero` allows 0."""
    if isinstance(value, bool) or not isinstance(value, Real):
        raise InputTypeError(f"{name} must be one number, not {value!r}.")
    number = float(value)
    if not math.isfinite(number) or number < 0 or (number == 0 and not or_zero):
        bound = "zero or more" if or_zero else "above zero"
        raise InputError(f"{name} must be finite and {bound}, not {value}.")
    return number


def choice(name: str, value: object, table: Mapping[str, Entry]) -> Entry:
    """Return ``table[value]`` for the argument `name`, or raise an error that lists the choices."""
    if not isinstance(value, str) or value not in table:
        raise InputError(f"{name}={value!r} is unknown. Choose from {', '.join(map(repr, table))}.")
    return table[value]


def only_settings(method: str, given: Mapping[str, object], known: Collection[str]) -> None:
    """Refuse the settings that `method` would ignore.

    `given` maps keywords to the user's values, where None means left out. `known` lists the
    keywords that the method takes.
    """
    for name, value in given.items():
        if value is not None and name not in known:
            raise InputError(f"{name}= does not apply to method={method!r}. Leave it out.")


def fixed_seed(rng: Seed) -> int:
    """Return one integer seed, from which all of a call's random draws follow on any thread.

    A whole number is kept. Otherwise one is drawn from the generator, or afresh for None.
    """
    if isinstance(rng, Real):
        return whole_number("rng", rng, 0, 2**128)
    return int(np.random.default_rng(rng).integers(2**63))
