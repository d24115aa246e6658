"""The form of the Denoise tool, which also opens saved results and writes to disk."""

from __future__ import annotations

from dataclasses import replace
from functools import lru_cache, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ....core.axis_options import letters_of
from ....core.errors import InputError
from ....core.image import Image
from ....io.formats import ending_of, read_image, stem_of
from ...calls import Call
from ...operation import Operation
from ...saving import STORE_ENDINGS
from ...settings import Choice, Flag, Setting
from ...tools.denoise import DENOISE_TO_DISK, LOAD_RESULT, method_for
from ...tools.learn import LEARN
from ...tools.register import REGISTER
from ..items import Ask, Button, Field, Item
from .base import Form

if TYPE_CHECKING:
    from ..front import Front

_UNDERSAMPLED = (
    "This is the zero-filled image of an undersampled scan, whose artefacts are no noise. "
    "Reconstruct it first."
)
_LIVE = Flag("Live preview", "Denoise just what is in view, as you pan, zoom and change settings.")


class DenoiseForm(Form):
    """The form of Denoise, which adds further inputs, the live preview and work with stores."""

    plain = ("method", "model", "strength")

    def __init__(self, tool: Operation, front: Front) -> None:
        super().__init__(tool, front)
        # The number of the newest run that `follow` has seen.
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
        """Whether an axis is time ("T") or has no known role ("?"), or there is no input yet."""
        letters = self.values.get("axis_names") or (
            "T" if self.image is None else letters_of(self.image.axes)
        )
        return bool({"T", "?"} & set(letters))

    def settings(self) -> dict[str, Setting]:
        """Return the tool's settings with fields for further inputs, less those of no use here.

        The motion needs a possible series, and the magnitude and the phase need possible MRI. For
        known MRI, the only kind of noise to remove or keep is "grain", or correlated noise.
        """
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
        """Set a value. A model may change the method, and a strength turns the preview on."""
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
        """Return the live preview's switch, and the buttons that write and open stores.

        If the input is itself a saved result, the only button opens it with its recording.
        """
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
        """Start denoising the one input into a store at `path`. Any reference is ignored."""
        call, *others = self.calls()
        if others:
            raise InputError("A store holds one image. Select one, or untick All selected layers.")
        keywords = {name: value for name, value in call.kwargs.items() if name != "reference"}
        self.front.bench.start(Call(DENOISE_TO_DISK.function, [call.first, str(path)], keywords))

    def _load(self, path: Path) -> None:
        """Open the saved result at `path` as a run on the form's input.

        Of the form's settings, only the phase and the model are passed on.
        """
        self.front.follow()
        call = self.calls()[0]
        given = {name: call.kwargs[name] for name in ("phase", "model") if name in call.kwargs}
        self.front.bench.start(Call(LOAD_RESULT.function, [str(path), call.first], given))

    def _reopen(self, recording: Path) -> None:
        """Open a `recording`, and then the form's input as the saved result of that.

        The input's layer is removed first, since the new run takes its place.
        """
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
