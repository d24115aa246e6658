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

PAINTED = "painted"
_MICROSCOPES = (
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
    """`values` has what the user has set, by the tool's keywords. Only those that apply count.

    `given` is the input, and `image` describes it.
    """

    # The settings that are not folded away.
    plain: tuple[str, ...] = ("method", "strength")

    def __init__(self, tool: Operation, front: Front) -> None:
        self.tool, self.front = tool, front
        self.values: dict[str, Any] = {}
        self.given: Any = None
        self.image: Image | None = None
        self._suggested: weakref.WeakSet[Any] = weakref.WeakSet()
        self._seen: object = None

    def follow(self) -> None:
        """Take up an input that the user has turned to, and let go of one that has gone."""
        inputs, suggested = self.front.inputs(self.tool).values(), self.front.suggested(self.tool)
        if suggested is not None and suggested not in self._suggested:
            self.given = suggested
        self._suggested = weakref.WeakSet([] if suggested is None else [suggested])
        if not any(self.given is own for own in inputs):
            self.given = next(iter(inputs), None) if suggested is None else suggested
        self.image = image = None if self.given is None else self.front.image(self.given)
        seen = None if image is None else (id(self.given), image.shape, letters_of(image.axes))
        if seen != self._seen:
            self._seen = seen
            self.start_over()

    def start_over(self) -> None:
        """Forget what was set for the input before."""
        self.values.pop("axis_names", None)

    @property
    def may_be_mri(self) -> bool:
        """Unless its file or its units are a microscope's."""
        if (image := self.image) is None or image.magnitude or image.reconstruction or image.scan:
            return True
        path, units = self.front.path(self.given), {axis.unit for axis in image.axes}
        is_microscope = path is not None and ending_of(path).endswith(_MICROSCOPES)
        return "mm" in units or not (is_microscope or units & {"µm", "nm"})

    @property
    def applies(self) -> bool:
        """Whether the tool is of use for its input."""
        return True

    @property
    def refusal(self) -> str:
        """Why its button would do no good, if it would not."""
        return ""

    @property
    def method(self) -> str:
        return str(self.values.get("method", next(iter(self.tool.methods), "")))

    def settings(self) -> dict[str, Setting]:
        """Those that apply now, by their keywords."""
        names = self.tool.applicable(self.method, with_model=self.values.get("model") is not None)
        return {name: self.tool.settings[name] for name in names}

    def optional(self, label: str, text: str, none: str, kind: Kind) -> Setting:
        """A further input: one of the front end's, or else a file."""
        found = self.front.others(kind)
        return (
            Text(label, text, none, True)
            if found is None
            else Choice(label, text, {none: None, **found})
        )

    def current(self) -> dict[str, tuple[Setting, Any]]:
        """Each of the `settings` with its value."""
        found = {}
        for name, setting in self.settings().items():
            value = self.values.get(name, setting.default)
            if isinstance(setting, Choice) and isinstance(value, tuple):
                both = " and ".join(value).replace("_", " ").capitalize()
                setting = replace(setting, options={**setting.options, both: value})
            elif isinstance(setting, Choice) and setting.index(value) < 0:
                value = setting.default
            found[name] = setting, value
        return found

    def set(self, name: str, value: Any) -> None:
        # A slider's steps add up to 1.2000000000000002.
        self.values[name] = round(value, 10) if isinstance(value, float) else value

    def keywords(self, image: Image | None = None) -> dict[str, Any]:
        """Those that differ from the defaults, for this `image`."""
        current = ((name, own, value) for name, (own, value) in self.current().items())
        found = {name: value for name, own, value in current if not is_same(value, own.default)}
        if (
            image is not None
            and self.image is not None
            and (chosen := self.values.get("axis_names"))
        ):
            own, usual = letters_of(image.axes), letters_of(self.image.axes)
            if len(own) == len(usual) and chosen != usual:
                letters = zip(chosen, usual, own, strict=True)
                found["axis_names"] = "".join(a if a != b else c for a, b, c in letters)
        return {name: self.front.argument(name, value) for name, value in found.items()}

    def calls(self) -> list[Call]:
        if self.given is None or self.refusal:
            raise InputError(self.refusal or "Open an image first.")
        arguments = self.front.arguments(self)
        return [
            Call(self.tool.function, [first], self.keywords(image)) for first, image in arguments
        ]

    def start(self) -> None:
        """What its button does."""
        for call in self.calls():
            self.front.bench.start(call)

    def restore(self, keywords: Mapping[str, Any], given: Any = None) -> None:
        """Take up the input and the settings of one of the tool's calls."""
        given = given[0] if isinstance(given, list) else given
        for own in self.front.inputs(self.tool).values():
            self.given = own if own is given or own is getattr(given, "parent", 0) else self.given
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
        first = run.call and run.call.first
        inputs = first if isinstance(first, list) else [first, getattr(first, "parent", None)]
        return self.given is not None and any(own is self.given for own in inputs)

    def about(self) -> str:
        return self.refusal or ("" if self.image is None else describe_axes(self.image))

    def axis_fields(self) -> list[Item]:
        """What each axis of the input is, but for the rows and columns of a plain picture."""
        if (image := self.image) is None:
            return []
        letters, fields = self.values.get("axis_names", usual := letters_of(image.axes)), []
        count = image.ndim - image.axes.colour
        # A thin plane may be no picture, as when frames come last.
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
        return [*fields]

    def actions(self) -> tuple[list[Item], list[Item]]:
        """What follows the plain settings, and the advanced ones."""
        return [], []

    def panel(self) -> Group:
        bench, inputs = self.front.bench, self.front.inputs(self.tool)
        run = bench.chosen
        used = run.outcome.used() if run is not None and run.tool is self.tool else {}
        fields = {
            name: Field(setting, value, partial(self.set, name), used=used.get(name))
            for name, (setting, value) in self.current().items()
        }
        source = Choice("Input", "What to work on.", inputs)
        (above, own), (plain, advanced) = self.front.own_items(self), self.actions()
        advanced = [*(f for name, f in fields.items() if name not in self.plain), *advanced, *own]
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
    plain = ("method", "mask")

    def settings(self) -> dict[str, Setting]:
        text = "Learn only inside these regions."
        return super().settings() | {
            "mask": self.optional("Region", text, "The whole image", "regions")
        }


class RegisterForm(Form):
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
    plain = ("method", "model", "strength")

    def __init__(self, tool: Operation, front: Front) -> None:
        super().__init__(tool, front)
        self._newest = 0

    def follow(self) -> None:
        """A model or a motion that has just been made of the input is chosen, once."""
        super().follow()
        for run in (own for own in self.front.bench.runs if own.number > self._newest):
            self._newest = run.number
            if run.tool in (LEARN, REGISTER) and self.made_from_input(run):
                self.set("model" if run.tool is LEARN else "motion", run.as_input)

    def start_over(self) -> None:
        super().start_over()
        if not isinstance(self.values.get("motion"), str | None):  # another movie's
            del self.values["motion"]

    @property
    def refusal(self) -> str:
        scan = None if self.image is None else self.image.scan
        return _UNDERSAMPLED * (
            scan is not None and scan.trajectory is None and not scan.fully_sampled
        )

    @property
    def _may_be_series(self) -> bool:
        letters = self.values.get("axis_names") or (
            "T" if self.image is None else letters_of(self.image.axes)
        )
        return bool({"T", "?"} & set(letters))

    def settings(self) -> dict[str, Setting]:
        front, found = self.front, super().settings()
        if (models := front.others("model")) and self.tool.takes("model", self.method):
            text = "Atoms that were learned earlier, to use in place of new ones."
            found["model"] = Choice("Model", text, {"Learn from the image": None, **models})
        if isinstance(usual := found.pop("motion", None), Choice) and self._may_be_series:
            motions = {f"As in {name}": own for name, own in (front.others("motion") or {}).items()}
            found["motion"] = replace(usual, options={**usual.options, **motions})
        if not self.may_be_mri:
            del found["magnitude"]
        elif self.image is not None and (self.image.magnitude or self.image.reconstruction):
            for name in ("remove", "keep"):
                options = {"Nothing": None, "Correlated noise": "grain"}
                found[name] = replace(found[name], options=options)  # type: ignore[arg-type]
        if self.may_be_mri:
            text = "The phase of an MRI magnitude image, to denoise both together."
            found["phase"] = self.optional("Phase", text, "None", "image")
        text = "A clean image, for an error map, PSNR and SSIM."
        return found | {"reference": self.optional("Reference", text, "None", "image")}

    def set(self, name: str, value: Any) -> None:
        super().set(name, value)
        if name == "model" and value is not None:
            self.values["method"] = method_for(self.front.model(value), self.method)
        if name == "strength" and not self.refusal and self.given is not None:
            self.front.bench.set_previewing(True)

    def keywords(self, image: Image | None = None) -> dict[str, Any]:
        found = super().keywords(image)
        # With a model, no method means the model's own.
        return {"method": self.method, **found} if "model" in found else found

    def actions(self) -> tuple[list[Item], list[Item]]:
        bench, image = self.front.bench, self.image
        live = Field(
            _LIVE, bench.previewing, bench.set_previewing, image is not None and not self.refusal
        )
        if image is None:
            return [live], []
        folder = (path := self.front.path(self.given)) and path.parent
        if path is not None and "measured_noise" in image.settings:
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
        self.front.follow()
        call = self.calls()[0]
        given = {name: call.kwargs[name] for name in ("phase", "model") if name in call.kwargs}
        self.front.bench.start(Call(LOAD_RESULT.function, [str(path), call.first], given))

    def _reopen(self, recording: Path) -> None:
        saved = self.front.path(self.given)
        assert saved is not None
        self.front.drop(self.given)
        self.front.bench.open(Call(read_image, [str(recording)]), partial(self._load, saved))


@lru_cache(maxsize=8)
def _recording_of(result: Path) -> str:
    """The name of the image beside it whose own name that of the `result` begins with, if any."""
    names = [
        own.name
        for own in result.parent.iterdir()
        if ending_of(own)
        and stem_of(own) != stem_of(result)
        and stem_of(result).startswith(stem_of(own))
    ]
    return max(names, key=len, default="")


class ReconstructForm(Form):
    plain = (*experiments.SETTINGS, "mask", "strength")

    @property
    def applies(self) -> bool:
        return self.may_be_mri

    @property
    def experiment(self) -> experiments.Experiment:
        if (image := self.image) is None:
            return experiments.Experiment(None, ())
        return experiments.Experiment(image.scan, image.shape[: image.ndim - image.axes.colour])

    @property
    def _choices(self) -> dict[str, Any]:
        usual = {name: own.default for name, own in experiments.SETTINGS.items()}
        return usual | self.values | {"method": self.method}

    def start_over(self) -> None:
        pattern = None if self.image is None else self.experiment.usual_pattern
        self.values |= {"series": "auto", "pattern": pattern}

    def settings(self) -> dict[str, Setting]:
        experiment, labels = self.experiment, self.front.others("labels")
        found = {name: experiments.SETTINGS[name] for name in experiment.applicable(self._choices)}
        if isinstance(series := found.get("series"), Choice):
            found["series"] = replace(series, options=experiment.series_options)
        if labels is not None:
            options = {**experiments.PATTERN.options, "Painted mask": PAINTED}
            found["pattern"] = replace(experiments.PATTERN, options=options)
        if self.values.get("pattern") == PAINTED:
            found["mask"] = self.optional("Mask", "Painted samples are kept.", "None", "labels")
        found |= super().settings()
        if experiment.scan is not None and experiment.scan.coils > 1:
            found |= experiments.FILES
        text = "The true image, for an error map and scores."
        return found | {"reference": self.optional("Reference", text, "Automatic", "image")}

    def keywords(self, image: Image | None = None) -> dict[str, Any]:
        found = {k: v for k, v in super().keywords().items() if k not in experiments.SETTINGS}
        if self.values.get("pattern") == PAINTED and "mask" not in found:
            raise InputError("Choose a mask layer, or make one to paint.")
        return self.experiment.keywords(self._choices) | found

    def restore(self, keywords: Mapping[str, Any], given: Any = None) -> None:
        super().restore(keywords, given)
        # A result's own settings name its series by number, and have no mask.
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
    forms = {
        DENOISE: DenoiseForm,
        REGISTER: RegisterForm,
        LEARN: LearnForm,
        RECONSTRUCT: ReconstructForm,
    }
    return forms[tool](tool, front)
