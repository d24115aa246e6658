"""What the forms of all tools share: choosing the input, the fields, and making the call."""

from __future__ import annotations

import weakref
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

from ....core.axes import MIN_PLANE_SIDE
from ....core.axis_options import letters_of
from ....core.errors import InputError
from ....core.image import Image
from ....io.formats import ending_of
from ...calls import Call
from ...inputs import AXIS_ROLES
from ...operation import Operation, describe_axes
from ...runs import Run
from ...settings import Choice, Setting, Text, is_same
from ..items import Button, Field, Group, Item, Note, when

if TYPE_CHECKING:
    from ..front import Front, Kind

_MICROSCOPE_ENDINGS = (
    ".tif",
    ".tiff",
    ".btf",
    ".zarr",
    ".czi",
    ".nd2",
    ".lif",
    ".lsm",
    ".stk",
    ".nwb",
    ".mrc",
)


class Form:
    """The input and the settings that the user has chosen for one tool.

    Attributes
    ----------
    values
        What the user has set, by the tool's keywords. Only those among the `settings` count.
    given
        The input, which is a layer or a subject; or None.
    image
        That input as an `Image`, for its shape and axes.
    """

    # The keywords of the settings that are not folded away under "Advanced".
    plain: tuple[str, ...] = ("method", "strength")

    def __init__(self, tool: Operation, front: Front) -> None:
        self.tool, self.front = tool, front
        self.values: dict[str, Any] = {}
        self.given: Any = None
        self.image: Image | None = None
        # The input that the front end last suggested, if any. A set can hold it weakly.
        self._suggested: weakref.WeakSet[Any] = weakref.WeakSet()
        # The identity, shape and axes of the input at the last `follow`.
        self._seen: object = None

    def follow(self) -> None:
        """Update `given` and `image` from the front end's present inputs.

        A newly suggested input, such as a layer that was just selected, replaces `given`. So does
        the first of the inputs, if `given` has gone and none is suggested. If the input, its shape
        or its axes' roles have changed, it calls `start_over`.
        """
        inputs = self.front.inputs(self.tool).values()
        suggested = self.front.suggested(self.tool)
        if suggested is not None and suggested not in self._suggested:
            self.given = suggested
        self._suggested = weakref.WeakSet([] if suggested is None else [suggested])
        if not any(self.given is candidate for candidate in inputs):
            self.given = next(iter(inputs), None) if suggested is None else suggested
        self.image = image = None if self.given is None else self.front.image(self.given)
        seen = None if image is None else (id(self.given), image.shape, letters_of(image.axes))
        if seen != self._seen:
            self._seen = seen
            self.start_over()

    def start_over(self) -> None:
        """Forget the settings that applied only to the previous input."""
        self.values.pop("axis_names", None)

    @property
    def may_be_mri(self) -> bool:
        """Whether the input may be MRI, which is so unless its file or units are a microscope's."""
        if (image := self.image) is None or image.magnitude or image.reconstruction or image.scan:
            return True
        path = self.front.path(self.given)
        units = {axis.unit for axis in image.axes}
        is_microscope = path is not None and ending_of(path).endswith(_MICROSCOPE_ENDINGS)
        return "mm" in units or not (is_microscope or units & {"µm", "nm"})

    @property
    def applies(self) -> bool:
        """Whether the tool is of use for its input, and so is offered in a notebook."""
        return True

    @property
    def refusal(self) -> str:
        """The reason why the tool must not be run on this input, or "" if it may."""
        return ""

    @property
    def method(self) -> str:
        """The name of the chosen method, or "" for a tool that has no methods."""
        return str(self.values.get("method", next(iter(self.tool.methods), "")))

    def settings(self) -> dict[str, Setting]:
        """Return the settings that apply to the present input and method, by keyword."""
        names = self.tool.applicable(self.method, with_model=self.values.get("model") is not None)
        return {name: self.tool.settings[name] for name in names}

    def optional(self, label: str, text: str, none: str, kind: Kind) -> Setting:
        """Return a setting for an optional further input of this `kind`.

        It is a choice among the front end's inputs, or else a file's name. `text` is its help, and
        `none` is the label for giving no input.
        """
        inputs = self.front.others(kind)
        return (
            Text(label, text, none, True)
            if inputs is None
            else Choice(label, text, {none: None, **inputs})
        )

    def current(self) -> dict[str, tuple[Setting, Any]]:
        """Return each of the `settings` with its value, by keyword.

        A choice whose value is no longer an option gets its default. If the value is a tuple, such
        as two kinds of noise from an earlier call, an option is added for it.
        """
        current = {}
        for name, setting in self.settings().items():
            value = self.values.get(name, setting.default)
            if isinstance(setting, Choice) and isinstance(value, tuple):
                label = " and ".join(value).replace("_", " ").capitalize()
                setting = replace(setting, options={**setting.options, label: value})
            elif isinstance(setting, Choice) and setting.index(value) < 0:
                value = setting.default
            current[name] = setting, value
        return current

    def set(self, name: str, value: Any) -> None:
        """Set the value for the keyword `name`."""
        # A slider's steps add up to 1.2000000000000002.
        self.values[name] = round(value, 10) if isinstance(value, float) else value

    def keywords(self, image: Image | None = None) -> dict[str, Any]:
        """Return the call's keywords, for the settings that differ from their defaults.

        With the `image` that the call is for, they include any `axis_names` that the user has set.

        Those are a letter for each axis, as in `AXIS_ROLES`. The values have been through the front
        end's `argument`.
        """
        keywords = {
            name: value
            for name, (setting, value) in self.current().items()
            if not is_same(value, setting.default)
        }
        if (
            image is not None
            and self.image is not None
            and (chosen := self.values.get("axis_names"))
        ):
            of_image, of_form = letters_of(image.axes), letters_of(self.image.axes)
            if len(of_image) == len(of_form) and chosen != of_form:
                # The image may be another than the form's, so only changed letters carry over.
                letters = zip(chosen, of_form, of_image, strict=True)
                keywords["axis_names"] = "".join(
                    new if new != old else kept for new, old, kept in letters
                )
        return {name: self.front.argument(name, value) for name, value in keywords.items()}

    def calls(self) -> list[Call]:
        """Return the calls that the form stands for, or raise an `InputError` if it cannot run."""
        if self.given is None or self.refusal:
            raise InputError(self.refusal or "Open an image first.")
        arguments = self.front.arguments(self)
        return [
            Call(self.tool.function, [first], self.keywords(image)) for first, image in arguments
        ]

    def start(self) -> None:
        """Start the form's `calls` on the workbench, as its main button does."""
        for call in self.calls():
            self.front.bench.start(call)

    def restore(self, keywords: Mapping[str, Any], given: Any = None) -> None:
        """Replace all `values` with the `keywords` of an earlier call of the tool.

        `given` is that call's first argument, and becomes the input if the front end still has it.
        A value that its control cannot show, such as a noise map for a number's field, is dropped.
        """
        given = given[0] if isinstance(given, list) else given
        for candidate in self.front.inputs(self.tool).values():
            if candidate is given or candidate is getattr(given, "parent", 0):
                self.given = candidate
        self.follow()
        self.values = {}
        for name, value in keywords.items():
            value = tuple(value) if isinstance(value, list) else value
            if isinstance(value, tuple) and (len(set(value)) == 1 or name in self.tool.converters):
                value = value[0]  # a patch's equal sides, a lone kind of noise, or a first channel
            setting = self.tool.settings.get(name)
            is_number = isinstance(value, int | float)
            if value != () and (setting is None or isinstance(setting, Choice) or is_number):
                self.values[name] = value

    def made_from_input(self, run: Run) -> bool:
        """Return whether the `run` was made from the form's present input, alone or with others.

        A subject that was derived from the input, which is then its `parent`, counts too.
        """
        first = run.call and run.call.first
        inputs = first if isinstance(first, list) else [first, getattr(first, "parent", None)]
        return self.given is not None and any(source is self.given for source in inputs)

    def about(self) -> str:
        """Return the note under the input: the `refusal`, or else a description of the input."""
        return self.refusal or ("" if self.image is None else describe_axes(self.image))

    def axis_fields(self) -> list[Item]:
        """Return a field for the role of each axis, but for a plain picture's rows and columns."""
        if (image := self.image) is None:
            return []
        usual = letters_of(image.axes)
        letters = self.values.get("axis_names", usual)
        fields: list[Item] = []
        count = image.ndim - image.axes.colour
        # The last two axes may be no picture if one is very short, as when frames come last.
        is_plain = (
            usual[:count].endswith(("YX", "ZX", "ZY"))
            and min(image.shape[count - 2 : count]) >= MIN_PLANE_SIDE
        )
        # The letters of a plain picture's two axes, which get no field and no other axis may take.
        taken = usual[count - 2 : count] if is_plain else ""

        def set_letter(place: int, letter: str) -> None:
            self.values["axis_names"] = letters[:place] + letter + letters[place + 1 :]

        for place, axis in enumerate(image.axes.items[: count - len(taken)]):
            options = {f"{axis.size} {name}": x for name, x in AXIS_ROLES.items() if x not in taken}
            text = "What this axis is. Filters reach across depth and across a series."
            if axis.size > 1 and count > 2:
                setting = Choice(f"Axis {axis.name or place}", text, options)
                fields.append(Field(setting, letters[place], partial(set_letter, place)))
        return fields

    def actions(self) -> tuple[list[Item], list[Item]]:
        """Return further items: those that follow the plain settings, and the advanced ones."""
        return [], []

    def panel(self) -> Group:
        """Return the whole form as items to draw."""
        bench, inputs = self.front.bench, self.front.inputs(self.tool)
        run = bench.chosen
        used = run.outcome.used() if run is not None and run.tool is self.tool else {}
        fields = {
            name: Field(setting, value, partial(self.set, name), used=used.get(name))
            for name, (setting, value) in self.current().items()
        }
        source = Choice("Input", "What to work on.", inputs)
        above, of_front = self.front.extra_items(self)
        plain, advanced = self.actions()
        advanced = [
            *(f for name, f in fields.items() if name not in self.plain),
            *advanced,
            *of_front,
        ]
        can_start = not (bench.is_running or self.refusal)
        items = [
            *above,
            *when(inputs, Field(source, self.given, partial(setattr, self, "given"))),
            Note("about", self.about()),
            *self.axis_fields(),
            *(fields[name] for name in self.plain if name in fields),
            *plain,
            Button(self.tool.title, self.tool.help, self.start, can_start, is_main=True),
            *when(advanced, Group("Advanced", advanced, "folded")),
        ]
        return Group("form", items)
