"""What a file leaves open, as a question with answers in plain words."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

from ..core.errors import AmbiguousFileError
from .calls import Call

_LABELS = {"coil_axis": "Coils", "domain": "It holds", "incomplete": "Read"}
_ANSWERS = {"image": "Images", "kspace": "K-space"}


@dataclass(eq=False)
class Question:
    """A question that the user must answer before an ambiguous file can be read.

    `answers` has the call that reads the file in each way, by its label. `chosen` is the one that
    the user has picked, if any. `label` names the control, and `text` is the question.
    """

    label: str
    text: str
    answers: dict[str, Call]
    chosen: Call | None = None

    @classmethod
    def of(cls, error: AmbiguousFileError, call: Call) -> Question:
        """Return the question for the `error` that this `call` has raised."""
        texts = error.labels or [_in_words(error.keyword, choice) for choice in error.choices]
        answers = {
            f"{number + 1}. {text}" if texts.count(text) > 1 else text: replace(
                call, kwargs={**call.kwargs, error.keyword: option}
            )
            for number, (text, option) in enumerate(zip(texts, error.choices, strict=True))
        }
        label = _LABELS.get(error.keyword, error.keyword.replace("_", " ").capitalize())
        return cls(label, f"{error.path.name}: {error.question}", answers)


def _in_words(keyword: str, option: Any) -> str:
    """Return the label of one possible value, `option`, of a reader's `keyword`."""
    if keyword == "coil_axis":
        return "There is only one" if option is None else f"Along axis {option}, counted from 0"
    return _ANSWERS[option] if keyword == "domain" else str(option)
