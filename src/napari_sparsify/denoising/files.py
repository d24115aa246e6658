"""The settings of `denoise` that may be given as files."""

import os
from collections.abc import Callable, Mapping
from typing import Any

from ..io.formats import read_image
from ..models.loading import load_model
from ..noise.estimate import load_noise

_READERS: dict[str, Callable[[Any], Any]] = {
    "phase": read_image,
    "sigma": read_image,
    "noise": load_noise,
    "model": load_model,
}


def with_files_read(settings: Mapping[str, Any]) -> dict[str, Any]:
    return {
        name: _READERS[name](value)
        if name in _READERS and isinstance(value, str | os.PathLike)
        else value
        for name, value in settings.items()
    }
