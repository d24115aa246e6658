"""The settings of `denoise` that may be given as files."""

import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from ..io.atom_store import load_motion
from ..io.formats import read_image
from ..io.model_file import load_model
from ..noise.estimate import load_noise

_READERS: dict[str, Callable[[Any], Any]] = {
    "phase": read_image,
    "sigma": read_image,
    "noise": load_noise,
    "model": load_model,
    "motion": load_motion,
}


def with_files_read(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Return the keywords of `denoise`, with each file's content in place of its name."""
    return {
        name: _READERS[name](value) if _names_file(name, value) else value
        for name, value in settings.items()
    }


def _names_file(name: str, value: Any) -> bool:
    """True if `value` is a path from which the setting `name` is to be read."""
    if name not in _READERS or not isinstance(value, str | os.PathLike):
        return False
    # motion="auto" is a string too.
    return name != "motion" or bool(Path(value).suffix)
