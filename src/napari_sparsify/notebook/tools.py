"""Each tool's settings, and the call that they stand for."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import ipywidgets as widgets

from ..app import experiments
from ..app.calls import Call
from ..app.inputs import AXIS_ROLES
from ..app.operation import Operation
from ..app.runs import Run
from ..app.settings import Choice
from ..app.subjects import Subject
from ..app.tools.denoise import DENOISE, method_for
from ..app.tools.reconstruct import RECONSTRUCT
from ..app.tools.register import MASK_HELP, REGISTER, TEMPLATE_HELP
from ..core.axes import THIN
from ..core.axis_options import letters_of
from ..models.model import Model
from .controls import (
    Actions,
    Note,
    checkbox,
    control_for,
    dropdown,
    labelled,
    offer,
    set_value,
    set_visible,
)

_PLAIN = ("method", "strength")


class Form:
    """It serves any tool that takes an image."""

    def __init__(self, tool: Operation, actions: Actions) -> None:
        self.tool, self._actions = tool, actions
        self.input = dropdown("Input", "What to work on: what was opened, or an earlier result.")
        self.controls = {name: control_for(own) for name, own in tool.settings.items()}
        self._plain = widgets.VBox(
            [self.controls[name] for name in _PLAIN if name in self.controls]
        )
        self._advanced = widgets.VBox(
            [c for name, c in self.controls.items() if name not in _PLAIN]
        )
        advanced = widgets.Accordion([self._advanced], titles=["Advanced"])
        self.box = widgets.VBox([self.input, self._plain, advanced])
        self._laid_out_for: Subject | None = None
        self._actions.watch(self.input, *self.controls.values())

    def takes(self, run: Run) -> bool:
        return hasattr(run.result, "image")

    def draw(self, subject: Subject, runs: list[Run], model: Subject | None) -> None:
        inputs = {"What was opened": subject, **{r.name: r.subject for r in runs if self.takes(r)}}
        offer(self.input, inputs, self.input.value)
        set_visible(self.input, len(inputs) > 1)
        self._follow_input()
        with_model = (values := self.values()).get("model") is not None
        names = self.tool.applicable(values.get("method", ""), with_model=with_model)
        for name in self.tool.settings:
            set_visible(self.controls[name], name in names)

    def _follow_input(self) -> None:
        if self.input.value is not self._laid_out_for:
            self._laid_out_for = self.input.value
            self.lay_out_for(self.input.value)

    def lay_out_for(self, subject: Subject) -> None:
        """The controls that depend on the input."""

    def feed(self, run: Run) -> None:
        """Take up another tool's result."""
        if run.tool is RECONSTRUCT and self.takes(run):
            set_value(self.input, run.subject)

    def restore(self, run: Run) -> None:
        """The settings that gave one of its own runs."""
        keywords = run.outcome.settings if run.call is None else run.call.kwargs
        given = run.call and run.call.first
        set_value(
            self.input,
            given if given in dict(self.input.options).values() else given and given.parent,
        )
        self._follow_input()
        self.set_values(self.tool.values(keywords), keywords)

    def set_values(self, values: Mapping[str, Any], keywords: Mapping[str, Any]) -> None:
        for name, value in values.items():
            set_value(self.controls[name], value)

    def values(self) -> dict[str, Any]:
        return {name: control.value for name, control in self.controls.items()}

    def keywords(self) -> dict[str, Any]:
        found = self.tool.keywords(self.values())
        if "method" in found and found["method"] == self.tool.settings["method"].default:
            del found["method"]
        return found

    def call(self) -> Call:
        return Call(self.tool.function, [self.input.value.as_picture], self.keywords())


class AxesForm(Form):
    """It also asks what each axis of the input is."""

    def __init__(self, tool: Operation, actions: Actions) -> None:
        super().__init__(tool, actions)
        self.roles: dict[int, Any] = {}
        self._axes, self._letters = widgets.VBox(), ""

    def lay_out_for(self, subject: Subject) -> None:
        axes = subject.shown.axes
        self._letters, self.roles = letters_of(axes), {}
        # Such a plane may be no picture, as when frames come last.
        thin = min(axes[place].size for place in axes.plane) < THIN
        for place, (axis, letter) in enumerate(zip(axes, self._letters, strict=True)):
            if (place not in axes.plane or thin) and axis.size > 1 and letter != "S":
                options = {
                    f"{axis.size} {name}": x
                    for name, x in AXIS_ROLES.items()
                    if thin or x not in "YX"
                }
                tooltip = "What this axis is. Filters reach across depth and across a series."
                self.roles[place] = dropdown(f"Axis {axis.name or place}", tooltip, options)
                set_value(self.roles[place], letter)
        self._axes.children = list(self.roles.values())
        self._actions.watch(*self.roles.values())

    def set_values(self, values: Mapping[str, Any], keywords: Mapping[str, Any]) -> None:
        super().set_values(values, keywords)
        for place, control in self.roles.items():
            set_value(control, keywords.get("axis_names", self._letters)[place])

    def keywords(self) -> dict[str, Any]:
        letters = "".join(
            self.roles[place].value if place in self.roles else own
            for place, own in enumerate(self._letters)
        )
        return super().keywords() | ({} if letters == self._letters else {"axis_names": letters})


class RegisterForm(AxesForm):
    def __init__(self, tool: Operation, actions: Actions) -> None:
        super().__init__(tool, actions)
        self.files = {
            "mask": widgets.Text(placeholder="The whole frame", **labelled("Mask file", MASK_HELP)),
            "template": widgets.Text(
                placeholder="The movie itself", **labelled("Template file", TEMPLATE_HELP)
            ),
        }
        self._plain.children = [self._axes]
        self._advanced.children = [*self._advanced.children, *self.files.values()]

    def set_values(self, values: Mapping[str, Any], keywords: Mapping[str, Any]) -> None:
        super().set_values(values, keywords)
        for name, text in self.files.items():
            text.value = keywords.get(name, "")

    def keywords(self) -> dict[str, Any]:
        given = {name: text.value.strip() for name, text in self.files.items()}
        return super().keywords() | {name: path for name, path in given.items() if path}


class DenoiseForm(AxesForm):
    def __init__(self, tool: Operation, actions: Actions) -> None:
        super().__init__(tool, actions)
        self.model = dropdown(
            "Model", "Atoms that were learned earlier, to use in place of new ones."
        )
        self.live = checkbox(
            "Live preview", "Denoise just what is in view, as you change settings."
        )
        self._plain.children = [self._axes, self.model, *self._plain.children, self.live]
        actions.on(self.model, lambda _: self._follow_model())

    def draw(self, subject: Subject, runs: list[Run], model: Subject | None) -> None:
        given = {} if model is None else {"The one that you gave": model}
        learned = {run.name: run.subject for run in runs if isinstance(run.result, Model)}
        is_first = not self.model.options
        offer(
            self.model,
            {"Learn from the image": None, **given, **learned},
            model if is_first else self.model.value,
        )
        if is_first:
            self._follow_model()
        registered = {f"As in {run.name}": run.subject for run in runs if run.tool is REGISTER}
        motion, usual = self.controls["motion"], self.tool.settings["motion"]
        assert isinstance(usual, Choice)
        offer(motion, {**usual.options, **registered}, motion.value)
        takes_one = self.tool.takes("model", self.controls["method"].value)
        set_visible(self.model, (given or learned) and takes_one)
        super().draw(subject, runs, model)

    def _follow_model(self) -> None:
        if self.model.value is not None:
            method = self.controls["method"]
            set_value(method, method_for(self.model.value.model()(), method.value))

    def feed(self, run: Run) -> None:
        super().feed(run)
        if run.tool is REGISTER:
            set_value(self.controls["motion"], run.subject)
        if isinstance(run.result, Model):
            set_value(self.model, run.subject)
            self._follow_model()

    def set_values(self, values: Mapping[str, Any], keywords: Mapping[str, Any]) -> None:
        super().set_values(values, keywords)
        set_value(self.model, keywords.get("model"))
        set_value(self.controls["motion"], keywords.get("motion", "auto"))

    def values(self) -> dict[str, Any]:
        return super().values() | {"model": self.model.value}

    def keywords(self) -> dict[str, Any]:
        found = super().keywords()
        # With a model, no method means the model's own.
        return found | ({"method": self.controls["method"].value} if "model" in found else {})


class ReconstructForm(Form):
    def __init__(self, tool: Operation, actions: Actions) -> None:
        super().__init__(tool, actions)
        own = {name: control_for(setting) for name, setting in experiments.SETTINGS.items()}
        self.controls |= own
        self.maps = widgets.Text(
            placeholder="Estimate them", **labelled("Coil maps", experiments.MAPS_HELP)
        )
        self._warning = Note("warning")
        self._plain.children = [*own.values(), self._warning, *self._plain.children]
        self._advanced.children = [*self._advanced.children, self.maps]
        self._actions.watch(*own.values())

    def takes(self, run: Run) -> bool:
        return super().takes(run) and run.tool is not self.tool

    def lay_out_for(self, subject: Subject) -> None:
        image = subject.shown
        self.experiment = experiments.Experiment(
            subject.raw_scan, image.shape[: image.ndim - image.axes.colour]
        )
        offer(self.controls["series"], self.experiment.series_options, "auto")
        set_value(self.controls["pattern"], self.experiment.usual_pattern)

    def draw(self, subject: Subject, runs: list[Run], model: Subject | None) -> None:
        super().draw(subject, runs, model)
        names, scan = self.experiment.applicable(self.values()), self.experiment.scan
        for name in experiments.SETTINGS:
            set_visible(self.controls[name], name in names)
        set_visible(self.maps, scan and scan.coils > 1)
        self._warning.say(self.experiment.warning(self.values()))

    def set_values(self, values: Mapping[str, Any], keywords: Mapping[str, Any]) -> None:
        given = {name: own for name, own in keywords.items() if "rng" not in keywords}
        super().set_values({**values, **experiments.values_of(given)}, keywords)
        self.maps.value = given.get("maps", "")

    def call(self) -> Call:
        own = self.experiment.keywords(self.values(), self.maps.value)
        return Call(self.tool.function, [self.input.value.as_scan], own | self.keywords())


def form_for(tool: Operation, actions: Actions) -> Form:
    forms = {DENOISE: DenoiseForm, REGISTER: RegisterForm, RECONSTRUCT: ReconstructForm}
    return forms.get(tool, Form)(tool, actions)
