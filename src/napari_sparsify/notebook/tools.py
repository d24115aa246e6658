"""The settings of Denoise, Learn and Reconstruct, and the call that they stand for."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import ipywidgets as widgets

from ..app.calls import Call, mask_call
from ..app.inputs import AXIS_ROLES
from ..app.operations import DENOISE, LEARN, RECONSTRUCT, Operation
from ..core.axes import THIN
from ..core.choosing import letters_of
from ..core.image import Image
from ..models.model import Model
from ..mri.naming import is_series
from ..mri.sampling import PATTERNS
from ..mri.scan import Scan
from .controls import WIDE, checkbox, control_for, dropdown, set_visible, slider_style

_PLAIN = ("method", "strength")


@dataclass(frozen=True)
class Subject:
    """What is explored. `given` is what the functions take for it, and `image` what is shown."""

    image: Image
    given: Any
    scan: Scan | None = None
    model: Model | None = None


class Tool:
    def __init__(self, operation: Operation, subject: Subject, *more: Any) -> None:
        self.operation, self.subject = operation, subject
        self.controls = {name: control_for(own) for name, own in operation.settings.items()}
        rest = [control for name, control in self.controls.items() if name not in _PLAIN]
        plain = [self.controls[name] for name in _PLAIN if name in self.controls]
        advanced = widgets.Accordion([widgets.VBox(rest)], titles=["Advanced"])
        self.box = widgets.VBox([*plain, *more, advanced])
        self.controls["method"].observe(self._show_settings, "value")
        self._show_settings()

    def _show_settings(self, _: object = None) -> None:
        names = self.operation.applicable(self.controls["method"].value)
        for name, control in self.controls.items():
            set_visible(control, name in names)

    def keywords(self) -> dict[str, Any]:
        values = {name: control.value for name, control in self.controls.items()}
        found = self.operation.keywords(values)
        default = self.operation.settings["method"].default
        return {
            name: value for name, value in found.items() if (name, value) != ("method", default)
        }

    def call(self) -> Call:
        return Call(self.operation.function, [self.subject.given], self.keywords())


class DenoiseTool(Tool):
    def __init__(self, subject: Subject) -> None:
        axes = subject.image.axes
        self._letters = letters_of(axes)
        # Such a plane may be no picture, as when frames come last.
        self.roles, thin = {}, min(axes[place].size for place in axes.plane) < THIN
        for place, (axis, letter) in enumerate(zip(axes, self._letters, strict=True)):
            if (place not in axes.plane or thin) and axis.size > 1 and letter != "S":
                options = {f"{axis.size} {name}": x for name, x in AXIS_ROLES.items()}
                self.roles[place] = dropdown("It has", f"What axis {place} is.", options)
                self.roles[place].value = letter
        self.live = checkbox(
            "Live preview", "Denoise just what is in view, as you change settings."
        )
        super().__init__(DENOISE, subject, *self.roles.values(), self.live)

    def keywords(self) -> dict[str, Any]:
        letters = "".join(
            self.roles[place].value if place in self.roles else own
            for place, own in enumerate(self._letters)
        )
        found = super().keywords() | ({} if letters == self._letters else {"axis_names": letters})
        return found | ({} if self.subject.model is None else {"model": self.subject.model})


class LearnTool(Tool):
    def __init__(self, subject: Subject) -> None:
        super().__init__(LEARN, subject)


class ReconstructTool(Tool):
    def __init__(self, subject: Subject) -> None:
        patterns = {name.capitalize(): name for name in PATTERNS}
        self.pattern = dropdown(
            "Drop samples",
            "For an experiment: throw samples away, and score the result against the full image.",
            patterns if subject.scan is None else {"No": None, **patterns},
        )
        self.acceleration = widgets.BoundedFloatText(
            4,
            min=1,
            max=64,
            step=0.5,
            description="Acceleration",
            layout=WIDE,
            style=slider_style(),
        )
        self.pattern.observe(lambda change: set_visible(self.acceleration, change.new), "value")
        set_visible(self.acceleration, self.pattern.value)
        super().__init__(RECONSTRUCT, subject, self.pattern, self.acceleration)

    def call(self) -> Call:
        scan, mask = self.subject.scan, {}
        if self.pattern.value is not None:
            image = self.subject.image
            shape = image.shape[: image.ndim - image.axes.colour][-2:]
            pairs = () if scan is None else zip(scan.batch_axes, scan.batch_shape, strict=True)
            mask["mask"] = mask_call(
                shape if scan is None else scan.mask_shape,
                self.pattern.value,
                self.acceleration.value,
                next((size for name, size in pairs if is_series(name)), None),
            )
        source = Call(Scan.from_image, [self.subject.given]) if scan is None else scan
        return Call(RECONSTRUCT.function, [source], mask | self.keywords())
