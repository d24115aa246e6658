"""What a workbench works on where there are no layers: a value, and the code for it."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from ..core.axis_options import resolve_axes
from ..core.errors import InputTypeError
from ..core.image import Image, as_image
from ..core.results import ImageResult
from ..models.model import Model
from ..mri.result import Reconstruction
from ..mri.scan import Scan
from .inputs import Input, Later, snapshot


@dataclass(frozen=True, eq=False)
class Subject(Input):
    """An input that is a Python value, such as an array, a scan or a result.

    Attributes
    ----------
    title
        Its name for the user.
    written
        Gives the Python code for the `value`. It is called each time, since a notebook's variables
        come and go.
    parent
        The subject that it was `made` from, to fit a parameter.
    run
        The number of the run whose result it is, or 0.
    path
        The file that it was read from, if any.
    """

    value: Any
    title: str
    written: Callable[[], str]
    parent: Subject | None = None
    run: int = 0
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
        """Return a subject for a `value` that is derived from this one.

        Its code is the `template`, with this subject's code in place of each "{}".
        """
        return Subject(value, self.title, lambda: template.replace("{}", self.code), self, self.run)

    @property
    def input(self) -> Subject:
        """The image or scan that a result was made from. Any other subject gives itself."""
        if isinstance(value := self.value, Reconstruction):
            return self.made(value.scan, "{}.scan")
        if not isinstance(value, ImageResult):
            return self
        magnitude = getattr(value, "settings", {}).get("magnitude", False)
        image = Image(value.source, value.axes, getattr(value, "name", ""), magnitude=magnitude)
        keyword = ", magnitude=True" if magnitude else ""
        return self.made(image, f"nsp.Image({{}}.source, {{}}.axes{keyword})")

    @property
    def raw_scan(self) -> Scan | None:
        """The `Scan` that its value is or carries, or None."""
        scan = self.value.scan if isinstance(self.value, Image) else self.value
        return scan if isinstance(scan, Scan) else None

    @cached_property
    def as_picture(self) -> Subject:
        """A subject for a scan's zero-filled image. Any other subject gives itself."""
        if not isinstance(scan := self.value, Scan):
            return self
        image = Image(scan.zero_filled, scan.image_geometry)
        return self.made(image, "nsp.Image({}.zero_filled, {}.image_geometry)")

    @property
    def as_scan(self) -> Subject:
        """Itself if it has a `raw_scan`, or else a subject whose code simulates a scan.

        The value stays the image: `scan` does the simulating.
        """
        return self if self.raw_scan else self.made(self.value, "nsp.Scan.from_image({})")

    @cached_property
    def shown(self) -> Image:
        """Its value as an `Image` to display, with the roles and the plane of its axes resolved.

        A scan gives its zero-filled image.
        """
        image = as_image(self.as_picture.value)
        return replace(image, axes=resolve_axes(image.axes))
