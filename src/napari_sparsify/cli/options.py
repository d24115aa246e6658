"""Command-line options that are made from a function's keywords and their docstring."""

import argparse
import inspect
import os
import re
from collections.abc import Callable, Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

_CONSTANTS = {"none": None, "true": True, "false": False}
_NUMBER = r"[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?"
# The options in which "1,5" may be a mistake for 1.5.
_DECIMAL_OPTIONS = ("spacing", "sigma", "strength")
# The options that list things, and so may be repeated. Of any other, the last counts.
_LIST_OPTIONS = ("remove", "keep", "axes", "series_axis", "slices")
# The options that take no value.
_SWITCHES = ("recursive", "incomplete", "overwrite", "registered", "rgb", "magnitude")
# The help for keywords that a docstring leaves out, or describes only as "As in `denoise`".
_DEFAULT_HELP = {
    "workers": "How many cores work on it; by default all that the process may use.",
    "rng": "A seed for what is sampled.",
    "axes": "The two or three axes that a patch spans.",
    "channel_axis": "The axis of the channels, or none.",
}


def value_of(text: str) -> Any:
    """Parse an option's text into a Python value.

    A number or a fraction such as 1/3 gives a number, 2:5 a slice, and none, true and false those
    constants. Values with commas between them give a tuple, unless the text names a file. Anything
    else stays text, in which a leading ~ is expanded.
    """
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
    return _CONSTANTS.get(text.lower(), text)


def path_of(text: str) -> Path:
    """Return a path with a leading ~ expanded, which the shell omits after "=" and in quotes."""
    return Path(os.path.expanduser(text))  # noqa: PTH111  (an unknown user is no error here)


def name_or_number(text: str) -> int | str:
    """Parse a scene's number or name. Unlike `value_of`, this leaves commas and slashes alone."""
    return int(text) if re.fullmatch(r"-?\d+", text) else text


def with_negatives_joined(words: Sequence[str]) -> list[str]:
    """Join each option to a negative value that follows it, as in --axes=-2,-1.

    Otherwise argparse would take that value for another option.
    """
    joined: list[str] = []
    for word in words:
        if joined and re.fullmatch(r"--[\w-]+", joined[-1]) and re.match(r"-\.?\d", word):
            joined[-1] += f"={word}"
        else:
            joined.append(word)
    return joined


class _Accumulate(argparse.Action):
    """Collects the values of all uses of a repeated option in one tuple.

    A single use keeps its value as it is, and so does a use that only repeats that value.
    """

    def __call__(self, _: Any, given: argparse.Namespace, value: Any, *__: Any) -> None:
        if getattr(given, self.dest, value) != value:
            parts = (getattr(given, self.dest), value)
            value = tuple(
                x for part in parts for x in (part if isinstance(part, tuple) else [part])
            )
        setattr(given, self.dest, value)


def doubts_about(given: Mapping[str, Any]) -> list[str]:
    """Return a warning for each option whose number may have been typed with a decimal comma."""
    return [
        f"{name}= was read as the two values {value[0]} and {value[1]}. If you meant one number, "
        f"write it with a point, as in {value[0]}.{value[1]}."
        for name in _DECIMAL_OPTIONS
        if isinstance(value := given.get(name), tuple)
        and list(map(type, value)) == [int, int]
        and value[0] != value[1]
    ]


def flag(keyword: str) -> str:
    """Return a keyword's option: "channel_axis" gives "--channel-axis"."""
    return f"--{keyword.replace('_', '-')}"


def keywords_of(function: Callable[..., Any]) -> list[str]:
    """Return the names of a function's parameters that have defaults, except for `progress`."""
    parameters = inspect.signature(function).parameters.values()
    return [p.name for p in parameters if p.default is not p.empty and p.name != "progress"]


def add_common(parser: argparse.ArgumentParser, source: str, output: str) -> None:
    """Add IN, OUT, --overwrite and --quiet. `source` and `output` are the help of IN and OUT."""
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
    """Add a group of options, one for each keyword of `function` that is not in `without`.

    Their help comes from its docstring. The keywords in `files` take a path, and have the help that
    is given there. An option that is not used is left out of the parsed arguments, so the
    function's default applies. A keyword of the type ``bool | None`` becomes --x and --no-x, and
    any other takes a value that `value_of` parses.
    """
    group = parser.add_argument_group(title)
    described = _parameter_descriptions(function)
    for name in (name for name in keywords_of(function) if name not in without):
        text = (files or {}).get(name) or described.get(name) or _DEFAULT_HELP.get(name, "")
        kind: dict[str, Any] = {"type": value_of, "metavar": "X"}
        if name in (files or {}):
            kind = {"type": path_of, "metavar": "FILE"}
        elif name in _LIST_OPTIONS:
            kind["action"] = _Accumulate
        elif str(function.__annotations__[name]) == "bool | None":
            kind = {"action": argparse.BooleanOptionalAction}
        group.add_argument(
            flag(name), default=argparse.SUPPRESS, help=text.replace("%", "%%"), **kind
        )


def _parameter_descriptions(function: Callable[..., Any]) -> dict[str, str]:
    """Return each parameter's description from a numpydoc docstring, as one line of plain text.

    Those that only say "As in `denoise`" are left out.
    """
    section = (inspect.getdoc(function) or "").partition("Parameters\n----------\n")[2]
    entries = re.findall(r"^(\w.*)\n((?:    .*\n?)+)", section.partition("\n\n")[0], re.MULTILINE)
    return {
        name: " ".join(text.replace("`", "").split())
        for names, text in entries
        for name in names.split(", ")
        if not text.strip().startswith("As in `denoise`")
    }


def as_options(message: str, keywords: Collection[str]) -> str:
    """Rewrite the `keywords` in a message as options: "axes=(1, 2)" becomes "--axes 1,2"."""

    def option(match: re.Match[str]) -> str:
        name, value = match[1], match[2] or ""
        if name not in keywords:
            return match[0]
        if value[:1] in ("(", "["):
            value = ",".join(re.findall(r"-?\w+", value))
        value = value.strip("'\"")
        if name in _SWITCHES and value in ("True", "False"):
            return flag(name if value == "True" else f"no_{name}")
        return f"{flag(name)} {value.lower() if value.lower() in _CONSTANTS else value}".strip()

    value = r"""[(\[](?:['"]\w*['"]|[-\d, ])*[)\]]|'[\w/ ]*'|"[\w/ ]*"|-?\w+(?:\.\d+)?"""
    return re.sub(rf"(?<![\w/.-])(\w+)=({value})?", option, message)
