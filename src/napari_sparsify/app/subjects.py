"""What a workbench works on where there are no layers: a value, and the code for it."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from ..core.axis_options import choose
from ..core.errors import InputTypeError
from ..core.image import Image, as_image
from ..core.results import ImageResult
from ..models.model import Model
from ..mri.result import Reconstruction
from ..mri.scan import Scan
from .inputs import Input, Later, snapshot


@dataclass(frozen=True, eq=False)
class Subject(Input):
    """`written` is asked each time, since a notebook's variables come and go."""

    value: Any
    title: str
    written: Callable[[], str]
    # What it was made from, to fit a parameter.
    parent: Subject | None = None
    # The number of the run whose result it is, if any.
    run: int = 0
    # The file that it was read from, if any.
    path: Path | None = None

    @property
    def name(self) -> str:
        return self.title

    @property
    def code(self) -> str:
        return self.written()

    def image(self) -> Callable[[], Image]:
        return snapshot(as_image(self.value))

    def model(self) -> Later:
        if not isinstance(self.value, Model):
            raise InputTypeError(f"model must be a Model, not {type(self.value).__name__}.")
        return lambda: self.value

    def motion(self) -> Later:
        return lambda: self.value

    def scan(self) -> Later:
        return (lambda: self.value) if isinstance(self.value, Scan) else super().scan()

    def made(self, value: Any, template: str) -> Subject:
        """Something of it, whose code is the `template` with its own in place of {}."""
        return Subject(value, self.title, lambda: template.replace("{}", self.code), self, self.run)

    @property
    def input(self) -> Subject:
        """What a result was made from; anything else is its own input."""
        if isinstance(value := self.value, Reconstruction):
            return self.made(value.scan, "{}.scan")
        if not isinstance(value, ImageResult):
            return self
        magnitude = getattr(value, "settings", {}).get("magnitude", False)
        image = Image(value.source, value.axes, getattr(value, "name", ""), magnitude=magnitude)
        return self.made(
            image, f"nsp.Image({{}}.source, {{}}.axes{', magnitude=True' * magnitude})"
        )

    @property
    def raw_scan(self) -> Scan | None:
        scan = self.value.scan if isinstance(self.value, Image) else self.value
        return scan if isinstance(scan, Scan) else None

    @cached_property
    def as_picture(self) -> Subject:
        if not isinstance(scan := self.value, Scan):
            return self
        image = Image(scan.zero_filled, scan.image_geometry)
        return self.made(image, "nsp.Image({}.zero_filled, {}.image_geometry)")

    @property
    def as_scan(self) -> Subject:
        return self if self.raw_scan else self.made(self.value, "nsp.Scan.from_image({})")

    @cached_property
    def shown(self) -> Image:
        """With the axes that a patch would span."""
        image = as_image(self.as_picture.value)
        return replace(image, axes=choose(image.axes))
