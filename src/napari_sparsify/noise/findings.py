"""The kinds of noise that may also be specimen, the user's choices, and the notes about each.

White and shot noise are always removed. Any other kind is removed only on evidence, or when the
user asks.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from ..core.errors import InputError, InputTypeError

# For each kind: its name in a sentence, and the note to give if it was seen and is kept.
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
    """A kind of noise that was seen, and whether it is removed.

    `kind` is a key of `KINDS`. `reason` completes "Removed ..., because", and is empty if the kind
    is kept.
    """

    kind: str
    reason: str = ""

    @property
    def seen(self) -> str:
        """A sentence that says that the kind was kept, or that it was removed and why."""
        name, kept = KINDS[self.kind]
        return f"Removed {name}, because {self.reason}." if self.reason else kept

    @property
    def note(self) -> str:
        """`seen`, followed by the keyword that overrules it unless the user asked for removal."""
        if not self.reason:
            return f"{self.seen} If that is noise, pass remove=['{self.kind}']."
        if self.reason == ASKED:
            return self.seen
        return f"{self.seen} If that is wrong, pass keep=['{self.kind}']."

    def overruled_in(self, keywords: Mapping[str, Any]) -> dict[str, Any]:
        """Return a call's `keywords`, with `remove` and `keep` changed to overrule this finding.

        A removed kind moves to `keep`, and a kept one to `remove`. The given mapping is not
        changed.
        """
        lists = {name: _checked_kinds(name, keywords.get(name)) for name in ("remove", "keep")}
        lists = {name: tuple(k for k in kinds if k != self.kind) for name, kinds in lists.items()}
        lists["keep" if self.reason else "remove"] += (self.kind,)
        rest = {name: value for name, value in keywords.items() if name not in lists}
        return rest | {name: list(kinds) for name, kinds in lists.items() if kinds}


@dataclass(frozen=True)
class Choices:
    """The kinds of noise that the user asked to `remove` or to `keep`, whatever the evidence."""

    remove: tuple[str, ...] = ()
    keep: tuple[str, ...] = ()
    # Whether another colour, or the other complex part, has shown that its grain is noise.
    grain_elsewhere: bool = False

    @classmethod
    def of(cls, remove: Any, keep: Any) -> Choices:
        """Check the user's `remove` and `keep`, which are each None, a kind or a list of kinds."""
        choices = cls(_checked_kinds("remove", remove), _checked_kinds("keep", keep))
        if both := [kind for kind in choices.remove if kind in choices.keep]:
            raise InputError(f"{both[0]!r} is both in remove and in keep. Choose one.")
        return choices

    def finding(self, kind: str, evidence: str = "") -> Finding:
        """Return the `Finding` for a `kind` that was seen. The user's choice comes first.

        `evidence` is the reason to think that it is noise, and is empty if there is none. Without a
        choice, the kind is removed exactly if there is evidence.
        """
        if kind in self.remove:
            return Finding(kind, ASKED)
        return Finding(kind, "" if kind in self.keep else evidence)


def _checked_kinds(name: str, given: Any) -> tuple[str, ...]:
    """Return the kinds `given` for the keyword `name`, in the order of `KINDS`."""
    given = [] if given is None else [given] if isinstance(given, str) else given
    if not isinstance(given, Iterable):
        raise InputTypeError(f"{name} must list kinds of noise, such as ['ripple'], not {given!r}.")
    given = list(given)
    if unknown := [kind for kind in given if not isinstance(kind, str) or kind not in KINDS]:
        raise InputError(f"{name} takes {', '.join(map(repr, KINDS))}, not {unknown[0]!r}.")
    return tuple(kind for kind in KINDS if kind in given)
