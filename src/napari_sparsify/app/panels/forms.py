"""Each tool's input and settings, and the calls that they stand for."""

from __future__ import annotations

import weakref
from collections.abc import Mapping
from dataclasses import replace
from functools import lru_cache, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ...core.axes import THIN
from ...core.axis_options import letters_of
from ...core.errors import InputError
from ...core.image import Image
from ...io.formats import ending_of, read_image, stem_of
from .. import experiments
from ..calls import Call
from ..inputs import AXIS_ROLES
from ..operation import Operation, describe_axes
from ..runs import Run
from ..saving import STORE_ENDINGS
from ..settings import Choice, Flag, Setting, Text, is_same
from ..tools.denoise import DENOISE, DENOISE_TO_DISK, LOAD_RESULT, method_for
from ..tools.learn import LEARN
from ..tools.reconstruct import RECONSTRUCT
from ..tools.register import MASK_HELP, REGISTER, TEMPLATE_HELP
from .items import Ask, Button, Field, Group, Item, Note, when

if TYPE_CHECKING:
    from .front import Front, Kind

# The value of "pattern" for a sampling mask that the user paints.
PAINTED = "painted"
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
_UNDERSAMPLED = (
    "This is the zero-filled image of an undersampled scan, whose artefacts are no noise. "
    "Reconstruct it first."
)
_LIVE = Flag("Live preview", "Denoise just what is in view, as you pan, zoom and change settings.")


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
        """Take up an input that the user has turned to, and let go of one that has gone."""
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
        """Whether the tool is of use for its input."""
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
        """Take up the `keywords` of one of the tool's calls, and its first argument `given`."""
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
        """Return whether the `run` was made from the form's present input."""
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
            and min(image.shape[count - 2 : count]) >= THIN
        )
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
        above, of_front = self.front.own_items(self)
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


class LearnForm(Form):
    """The form of Learn, which adds a region to learn in."""

    plain = ("method", "mask")

    def settings(self) -> dict[str, Setting]:
        text = "Learn only inside these regions."
        return super().settings() | {
            "mask": self.optional("Region", text, "The whole image", "regions")
        }


class RegisterForm(Form):
    """The form of Register, which adds a region to follow and a template."""

    @property
    def applies(self) -> bool:
        image = self.image
        return image is None or image.ndim - len(image.axes.having("channel", "colour")) > 2

    def settings(self) -> dict[str, Setting]:
        return super().settings() | {
            "mask": self.optional("Follow", MASK_HELP, "The whole frame", "regions"),
            "template": self.optional("Template", TEMPLATE_HELP, "The movie itself", "image"),
        }


class DenoiseForm(Form):
    """The form of Denoise, which adds further inputs, the live preview and work with stores."""

    plain = ("method", "model", "strength")

    def __init__(self, tool: Operation, front: Front) -> None:
        super().__init__(tool, front)
        self._newest = 0

    def follow(self) -> None:
        """Follow the input, and choose a model or motion that has just been made from it, once."""
        super().follow()
        for run in (kept for kept in self.front.bench.runs if kept.number > self._newest):
            self._newest = run.number
            if run.tool in (LEARN, REGISTER) and self.made_from_input(run):
                self.set("model" if run.tool is LEARN else "motion", run.as_input)

    def start_over(self) -> None:
        super().start_over()
        if not isinstance(self.values.get("motion"), str | None):  # the previous movie's motion
            del self.values["motion"]

    @property
    def refusal(self) -> str:
        scan = None if self.image is None else self.image.scan
        is_undersampled = scan is not None and scan.trajectory is None and not scan.fully_sampled
        return _UNDERSAMPLED if is_undersampled else ""

    @property
    def _may_be_series(self) -> bool:
        letters = self.values.get("axis_names") or (
            "T" if self.image is None else letters_of(self.image.axes)
        )
        return bool({"T", "?"} & set(letters))

    def settings(self) -> dict[str, Setting]:
        front = self.front
        settings = super().settings()
        if (models := front.others("model")) and self.tool.takes("model", self.method):
            text = "Atoms that were learned earlier, to use in place of new ones."
            settings["model"] = Choice("Model", text, {"Learn from the image": None, **models})
        if isinstance(usual := settings.pop("motion", None), Choice) and self._may_be_series:
            motions = {
                f"As in {name}": motion for name, motion in (front.others("motion") or {}).items()
            }
            settings["motion"] = replace(usual, options={**usual.options, **motions})
        if not self.may_be_mri:
            del settings["magnitude"]
        elif self.image is not None and (self.image.magnitude or self.image.reconstruction):
            for name in ("remove", "keep"):
                options = {"Nothing": None, "Correlated noise": "grain"}
                settings[name] = replace(settings[name], options=options)  # type: ignore[arg-type]
        if self.may_be_mri:
            text = "The phase of an MRI magnitude image, to denoise both together."
            settings["phase"] = self.optional("Phase", text, "None", "image")
        text = "A clean image, for an error map, PSNR and SSIM."
        return settings | {"reference": self.optional("Reference", text, "None", "image")}

    def set(self, name: str, value: Any) -> None:
        super().set(name, value)
        if name == "model" and value is not None:
            self.values["method"] = method_for(self.front.model(value), self.method)
        if name == "strength" and not self.refusal and self.given is not None:
            self.front.bench.set_previewing(True)

    def keywords(self, image: Image | None = None) -> dict[str, Any]:
        keywords = super().keywords(image)
        # With a model, `denoise` defaults to that model's method, so even the default is named.
        return {"method": self.method, **keywords} if "model" in keywords else keywords

    def actions(self) -> tuple[list[Item], list[Item]]:
        bench, image = self.front.bench, self.image
        live = Field(
            _LIVE, bench.previewing, bench.set_previewing, image is not None and not self.refusal
        )
        if image is None:
            return [live], []
        folder = (path := self.front.path(self.given)) and path.parent
        if path is not None and "measured_noise" in image.settings:  # the input is a saved result
            ask = Ask("Its recording", "open", name=_recording_of(path), folder=folder)
            text = (
                "With the recording that it was made from, a saved result has its maps and errors."
            )
            return [
                Button("Open it with its recording", text, self._reopen, is_main=True, asks=[ask]),
                live,
            ], []
        endings = {"OME-Zarr": ".ome.zarr"}
        endings = STORE_ENDINGS | endings if self._may_be_series else endings
        store = Ask("Store", "resume", endings, f"{image.name} denoised".strip(), folder)
        text = "Denoise straight into a store, for data of any size. Repeat it to resume."
        saved = Ask("Saved result", "open", folder=folder)
        return [live], [
            Button("Denoise to disk", text, self._to_disk, not bench.is_running, asks=[store]),
            Button(
                "Open a saved result",
                "Of this input, with no new denoising.",
                self._load,
                asks=[saved],
            ),
        ]

    def _to_disk(self, path: Path) -> None:
        call, *others = self.calls()
        if others:
            raise InputError("A store holds one image. Select one, or untick All selected layers.")
        keywords = {name: value for name, value in call.kwargs.items() if name != "reference"}
        self.front.bench.start(Call(DENOISE_TO_DISK.function, [call.first, str(path)], keywords))

    def _load(self, path: Path) -> None:
        """Open the saved result at `path` as a run on the form's input."""
        self.front.follow()
        call = self.calls()[0]
        given = {name: call.kwargs[name] for name in ("phase", "model") if name in call.kwargs}
        self.front.bench.start(Call(LOAD_RESULT.function, [str(path), call.first], given))

    def _reopen(self, recording: Path) -> None:
        """Open a `recording`, and then the form's input as the saved result of that."""
        saved = self.front.path(self.given)
        assert saved is not None
        self.front.drop(self.given)
        self.front.bench.open(Call(read_image, [str(recording)]), partial(self._load, saved))


@lru_cache(maxsize=8)
def _recording_of(result: Path) -> str:
    """Guess the file name of the recording behind a saved `result`, or return "".

    It is the longest name of an image in the same folder whose stem begins the result's.
    """
    names = [
        path.name
        for path in result.parent.iterdir()
        if ending_of(path)
        and stem_of(path) != stem_of(result)
        and stem_of(result).startswith(stem_of(path))
    ]
    return max(names, key=len, default="")


class ReconstructForm(Form):
    """The form of Reconstruct, which adds the sampling choices and a scan's further files."""

    plain = (*experiments.SETTINGS, "mask", "strength")

    @property
    def applies(self) -> bool:
        return self.may_be_mri

    @property
    def experiment(self) -> experiments.Experiment:
        """The `Experiment` on the form's input."""
        if (image := self.image) is None:
            return experiments.Experiment(None, ())
        return experiments.Experiment(image.scan, image.shape[: image.ndim - image.axes.colour])

    @property
    def _choices(self) -> dict[str, Any]:
        """The `values` that the methods of an `Experiment` take."""
        defaults = {name: setting.default for name, setting in experiments.SETTINGS.items()}
        return defaults | self.values | {"method": self.method}

    def start_over(self) -> None:
        pattern = None if self.image is None else self.experiment.usual_pattern
        self.values |= {"series": "auto", "pattern": pattern}

    def settings(self) -> dict[str, Setting]:
        experiment, labels = self.experiment, self.front.others("labels")
        settings = {
            name: experiments.SETTINGS[name] for name in experiment.applicable(self._choices)
        }
        if isinstance(series := settings.get("series"), Choice):
            settings["series"] = replace(series, options=experiment.series_options)
        if labels is not None:
            options = {**experiments.PATTERN.options, "Painted mask": PAINTED}
            settings["pattern"] = replace(experiments.PATTERN, options=options)
        if self.values.get("pattern") == PAINTED:
            settings["mask"] = self.optional("Mask", "Painted samples are kept.", "None", "labels")
        settings |= super().settings()
        if experiment.scan is not None and experiment.scan.coils > 1:
            settings |= experiments.FILES
        text = "The true image, for an error map and scores."
        return settings | {"reference": self.optional("Reference", text, "Automatic", "image")}

    def keywords(self, image: Image | None = None) -> dict[str, Any]:
        keywords = {k: v for k, v in super().keywords().items() if k not in experiments.SETTINGS}
        if self.values.get("pattern") == PAINTED and "mask" not in keywords:
            raise InputError("Choose a mask layer, or make one to paint.")
        return self.experiment.keywords(self._choices) | keywords

    def restore(self, keywords: Mapping[str, Any], given: Any = None) -> None:
        super().restore(keywords, given)
        # "rng" marks the settings of a result, which name its series by number and have no mask.
        self.values |= experiments.values_of({} if "rng" in keywords else keywords)
        if not isinstance(keywords.get("mask"), Call | None):
            self.values["pattern"] = PAINTED

    def about(self) -> str:
        experiment = self.experiment
        text = f"{experiment.description} {experiment.warning(self._choices)}".strip()
        return "" if self.image is None else text

    def axis_fields(self) -> list[Item]:
        return []


def form_for(tool: Operation, front: Front) -> Form:
    """Return a new form for one of the `TOOLS`."""
    forms = {
        DENOISE: DenoiseForm,
        REGISTER: RegisterForm,
        LEARN: LearnForm,
        RECONSTRUCT: ReconstructForm,
    }
    return forms[tool](tool, front)
