"""Options that are made from a function's keywords and their docstring."""

import argparse
import ast
import inspect
import os
import re
from collections.abc import Callable, Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

_WORDS = {"none": None, "true": True, "false": False}
_NUMBER = r"[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?"
_MEASURES = ("spacing", "sigma", "strength")
# The options that list things, and so may be repeated. Of any other, the last counts.
_LISTS = ("remove", "keep", "axes", "series_axis", "slices")
_SWITCHES = ("recursive", "incomplete", "overwrite", "registered", "rgb", "magnitude")
# What the docstrings leave to `denoise`'s.
_COMMON = {
    "workers": "How many cores work on it; by default all that the process may use.",
    "rng": "A seed for what is sampled.",
    "axes": "The two or three axes that a patch spans.",
    "channel_axis": "The axis of the channels, or none.",
}


def value_of(text: str) -> Any:
    """A number or a fraction, none, true or false; a range such as 2:5; several with commas; or
    else the text."""
    if text.startswith("~"):
        return str(path_of(text))
    if "," in text and not os.path.exists(text):  # noqa: PTH110  (it takes text of any length)
        return tuple(
            value_of(part.strip()) for part in text.strip("()[]").split(",") if part.strip()
        )
    if ends := re.fullmatch(r"(-?\d*):(-?\d*)", text):
        return slice(*(int(end) if end else None for end in ends.groups()))
    if re.fullmatch(_NUMBER, text):
        return int(text) if text.lstrip("-+").isdigit() else float(text)
    if (parts := re.fullmatch(f"({_NUMBER})/({_NUMBER})", text)) and float(parts[2]):
        return float(parts[1]) / float(parts[2])
    return _WORDS.get(text.lower(), text)


def path_of(text: str) -> Path:
    """The shell leaves a ~ as it is after "=" and in quotes."""
    return Path(os.path.expanduser(text))  # noqa: PTH111  (an unknown user is no error here)


def name_or_number(text: str) -> int | str:
    """Of a scene, whose name may hold commas and slashes."""
    return int(text) if re.fullmatch(r"-?\d+", text) else text


def with_negatives_joined(words: Sequence[str]) -> list[str]:
    """As in --axes=-2,-1. Apart, argparse would take that value for an option."""
    joined: list[str] = []
    for word in words:
        if joined and re.fullmatch(r"--[\w-]+", joined[-1]) and re.match(r"-\.?\d", word):
            joined[-1] += f"={word}"
        else:
            joined.append(word)
    return joined


class _Joining(argparse.Action):
    """An option that takes several values has those of all its uses."""

    def __call__(self, _: Any, given: argparse.Namespace, value: Any, *__: Any) -> None:
        if getattr(given, self.dest, value) != value:
            parts = (getattr(given, self.dest), value)
            value = tuple(x for own in parts for x in (own if isinstance(own, tuple) else [own]))
        setattr(given, self.dest, value)


def doubts_about(given: Mapping[str, Any]) -> list[str]:
    """A sentence for each measure that may have been typed with a decimal comma."""
    return [
        f"{name}= was read as the two values {value[0]} and {value[1]}. If you meant one number, "
        f"write it with a point, as in {value[0]}.{value[1]}."
        for name in _MEASURES
        if isinstance(value := given.get(name), tuple)
        and list(map(type, value)) == [int, int]
        and value[0] != value[1]
    ]


def flag(keyword: str) -> str:
    return f"--{keyword.replace('_', '-')}"


def keywords_of(function: Callable[..., Any]) -> list[str]:
    parameters = inspect.signature(function).parameters.values()
    return [p.name for p in parameters if p.default is not p.empty and p.name != "progress"]


def add_common(parser: argparse.ArgumentParser, source: str, output: str) -> None:
    parser.add_argument("source", metavar="IN", type=Path, help=source)
    parser.add_argument("output", metavar="OUT", help=output)
    parser.add_argument("--overwrite", action="store_true", help="Replace outputs that exist.")
    parser.add_argument(
        "--quiet", action="store_true", help="Print only errors and warnings of wrong values."
    )
    parser.epilog = (
        "Give several values with commas, as in --spacing 0.5,0.2,0.2; and none for None."
    )


def add_keywords(
    parser: argparse.ArgumentParser,
    title: str,
    function: Callable[..., Any],
    files: Mapping[str, str] | None = None,
    without: Collection[str] = (),
) -> None:
    """An option for each keyword. Those in `files` take a path, and have that help."""
    group, described = parser.add_argument_group(title), _described(function)
    for name in (name for name in keywords_of(function) if name not in without):
        text = (files or {}).get(name) or described.get(name) or _COMMON.get(name, "")
        kind: dict[str, Any] = {"type": value_of, "metavar": "X"}
        if name in (files or {}):
            kind = {"type": path_of, "metavar": "FILE"}
        elif name in _LISTS:
            kind["action"] = _Joining
        elif str(function.__annotations__[name]) == "bool | None":
            kind = {"action": argparse.BooleanOptionalAction}
        group.add_argument(
            flag(name), default=argparse.SUPPRESS, help=text.replace("%", "%%"), **kind
        )


def _described(function: Callable[..., Any]) -> dict[str, str]:
    section = (inspect.getdoc(function) or "").partition("Parameters\n----------\n")[2]
    entries = re.findall(r"^(\w.*)\n((?:    .*\n?)+)", section.partition("\n\n")[0], re.MULTILINE)
    return {
        name: " ".join(text.replace("`", "").split())
        for names, text in entries
        for name in names.split(", ")
        if not text.strip().startswith("As in `denoise`")
    }


def as_options(message: str, keywords: Collection[str]) -> str:
    """A message about Python's keywords, in the words of the shell."""

    def option(match: re.Match[str]) -> str:
        name, value = match[1], match[2] or ""
        if name not in keywords:
            return match[0]
        if value[:1] in ("(", "[", "'", '"'):
            found = ast.literal_eval(value)
            value = found if isinstance(found, str) else ",".join(map(str, found))
        if name in _SWITCHES and value in ("True", "False"):
            return flag(name if value == "True" else f"no_{name}")
        return f"{flag(name)} {value.lower() if value.lower() in _WORDS else value}".strip()

    value = r"""[(\[](?:['"]\w*['"]|[-\d, ])*[)\]]|'[\w/ ]*'|"[\w/ ]*"|-?\w+(?:\.\d+)?"""
    return re.sub(rf"(?<![\w/.-])(\w+)=({value})?", option, message)
