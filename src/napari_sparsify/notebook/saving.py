"""The row of controls that writes a result to a file."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import ipywidgets as widgets

from ..app.saving import endings_for, save_part, saved_parts, stored_types
from ..core.errors import InputError
from ..denoising.result import Denoised
from ..mri.result import Reconstruction
from .controls import WIDE, checkbox, dropdown, set_visible, slider_style

_VALUES = {
    "As usual for the format": None,
    "Magnitude": "magnitude",
    "Complex": "complex",
    "Phase": "phase",
}


class Saving:
    def __init__(self) -> None:
        self.path = widgets.Text(
            description="File",
            tooltip="Its ending chooses the format. It is written where the kernel runs.",
            layout=WIDE,
            style=slider_style(),
        )
        self.kind = dropdown("Save as", "What the file holds.", {})
        self.replace = checkbox("Replace the file", "Write over the file of that name.")
        self.box = widgets.VBox([self.path, self.kind, self.replace])
        self._proposed = self._ending = self._name = ""
        self._result: Any = None
        self.kind.observe(lambda _: self._propose(), "value")
        self.path.observe(lambda _: self._ask_to_replace(False), "value")

    def _ask_to_replace(self, asked: bool) -> None:
        self.replace.value = False
        set_visible(self.replace, asked)

    def offer(self, result: Any, name: str) -> None:
        options: dict[str, Any] = {}
        self._result, self._name = result, name
        if isinstance(result, Denoised):
            options = {label: {"dtype": own} for label, own in stored_types(result).items()}
            others = list(saved_parts(result).items())[1:]
            options |= {label: {"part": own} for label, own in others}
        elif isinstance(result, Reconstruction):
            options = {label: {"values": own} for label, own in _VALUES.items()}
        self.kind.options, self.kind.index = list(options.items()), 0 if options else None
        self._propose()
        set_visible(self.kind, len(options) > 1)
        self._ask_to_replace(False)

    def _propose(self) -> None:
        result, ending = self._result, " model.npz"
        if isinstance(result, Denoised):
            part = (self.kind.value or {}).get("part", "image")
            ending = f" {'denoised' if part == 'image' else part}"
            ending += next(iter(endings_for(result, part).values()))
        elif isinstance(result, Reconstruction):
            ending = " reconstruction.nii.gz"
        if self.path.value == self._proposed or ending != self._ending:
            self.path.value = self._proposed = f"{self._name.replace('/', '_')}{ending}".strip()
        self._ending = ending

    def writer(self, result: Any) -> tuple[Path, Callable[[], object]]:
        path = Path(self.path.value.strip()).expanduser().absolute()
        exists, allowed = path.exists(), self.replace.value
        self._ask_to_replace(exists and not allowed)
        if exists and not allowed:
            raise InputError(f"{path} exists. Tick Replace the file, or choose another name.")
        save = partial(save_part, result) if isinstance(result, Denoised) else result.save
        return path, partial(save, path, **self.kind.value or {})
