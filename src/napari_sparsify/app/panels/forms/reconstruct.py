"""The form of the Reconstruct tool, with its undersampling experiments."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from ....core.errors import InputError
from ....core.image import Image
from ... import experiments
from ...calls import Call
from ...settings import Choice, Setting
from ..items import Item
from .base import Form

if TYPE_CHECKING:
    pass

# The value of "pattern" for a sampling mask that the user paints.
PAINTED = "painted"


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
        """Return the call's keywords, with the sampling choices as `mask` and `series_axis`.

        `image` is ignored. It raises `InputError` if a painted mask is wanted and none is chosen.
        """
        keywords = {k: v for k, v in super().keywords().items() if k not in experiments.SETTINGS}
        if self.values.get("pattern") == PAINTED and "mask" not in keywords:
            raise InputError("Choose a mask layer, or make one to paint.")
        return self.experiment.keywords(self._choices) | keywords

    def restore(self, keywords: Mapping[str, Any], given: Any = None) -> None:
        """Take up a call's `keywords`, and work out the sampling choices from its mask.

        A mask that is no `Call` of `sampling_mask` is taken to be a painted layer.
        """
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
        """Return no fields: "Series" is the only choice about a scan's axes."""
        return []
