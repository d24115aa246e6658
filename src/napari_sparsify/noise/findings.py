"""The kinds of noise that may also be specimen, the user's word on them, and what to say of each.

White and shot noise always go. Any other kind goes only on evidence, or when the user asks.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from ..core.errors import InputError, InputTypeError

# Each kind's name in a sentence, and what to say where it was seen and stays.
KINDS = {
    "grain": (
        "grain",
        "Fine texture was kept: it may be the specimen, or noise that neighbouring pixels share.",
    ),
    "stripes": (
        "stripes",
        "Stripes were kept: they may be the specimen, or offsets of the detector's lines.",
    ),
    "ripple": (
        "ripple",
        "A periodic pattern was kept: it may be a lattice or fringes, or electrical ripple.",
    ),
    "fixed_pattern": (
        "a fixed pattern",
        "Fine detail that all frames share was kept: it may be the specimen, or the detector's "
        "fixed pattern.",
    ),
    "hot_pixels": ("hot pixels", "Lone pixels far from their neighbours' values were kept."),
    "blank_lines": ("blank lines", "Blank scan lines were left as they are, and count as missing."),
}
ASKED = "you asked for that"


@dataclass(frozen=True)
class Finding:
    """A kind that was seen. It is removed if there is a `reason`, which follows "because"."""

    kind: str
    reason: str = ""

    @property
    def seen(self) -> str:
        name, kept = KINDS[self.kind]
        return f"Removed {name}, because {self.reason}." if self.reason else kept

    @property
    def note(self) -> str:
        """With the keyword that decides the other way."""
        if not self.reason:
            return f"{self.seen} If that is noise, pass remove=['{self.kind}']."
        undo = f" If that is wrong, pass keep=['{self.kind}']."
        return self.seen + undo * (self.reason != ASKED)

    def overruled_in(self, keywords: Mapping[str, Any]) -> dict[str, Any]:
        """The keywords of the call that found this, changed to decide the other way."""
        lists = {name: _kinds(name, keywords.get(name)) for name in ("remove", "keep")}
        lists = {name: tuple(k for k in kinds if k != self.kind) for name, kinds in lists.items()}
        lists["keep" if self.reason else "remove"] += (self.kind,)
        rest = {name: value for name, value in keywords.items() if name not in lists}
        return rest | {name: list(kinds) for name, kinds in lists.items() if kinds}


@dataclass(frozen=True)
class Choices:
    remove: tuple[str, ...] = ()
    keep: tuple[str, ...] = ()
    # Whether another colour, or the other complex part, has shown that its grain is noise.
    grain_elsewhere: bool = False

    @classmethod
    def of(cls, remove: Any, keep: Any) -> Choices:
        choices = cls(_kinds("remove", remove), _kinds("keep", keep))
        if both := [kind for kind in choices.remove if kind in choices.keep]:
            raise InputError(f"{both[0]!r} is both in remove and in keep. Choose one.")
        return choices

    def finding(self, kind: str, evidence: str = "") -> Finding:
        """What becomes of a kind that was seen, with this `evidence` that it is noise."""
        return Finding(kind, ASKED if kind in self.remove else evidence * (kind not in self.keep))


def _kinds(name: str, given: Any) -> tuple[str, ...]:
    given = [] if given is None else [given] if isinstance(given, str) else given
    if not isinstance(given, Iterable):
        raise InputTypeError(f"{name} must list kinds of noise, such as ['ripple'], not {given!r}.")
    given = list(given)
    if unknown := [kind for kind in given if not isinstance(kind, str) or kind not in KINDS]:
        raise InputError(f"{name} takes {', '.join(map(repr, KINDS))}, not {unknown[0]!r}.")
    return tuple(kind for kind in KINDS if kind in given)
