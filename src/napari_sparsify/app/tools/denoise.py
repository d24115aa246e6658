"""The Denoise tool: its settings and details, and how its result is described and saved."""

import math
from collections.abc import Mapping
from dataclasses import replace
from operator import attrgetter
from pathlib import Path
from typing import Any

import numpy as np

from ...core.arrays import is_lazy
from ...core.figures import contrast_limits, describe_metrics
from ...core.results import difference
from ...core.runtime import portion
from ...core.types import Array
from ...denoising.api import denoise
from ...denoising.batch.folder import denoise_folder
from ...denoising.methods import DEFAULT_METHOD, DENOISERS
from ...denoising.reopening import load_result
from ...denoising.result import Denoised
from ...denoising.to_disk import denoise_to_disk
from ...models.model import Model
from ...models.union import Union
from ...motion.motion import motion_ending
from ...noise.findings import KINDS
from .. import inputs
from ..charts import Chart, in_colours
from ..details import (
    ATOMS_HELP,
    UNCERTAINTY_HELP,
    UNION_HELP,
    Detail,
    Look,
    has_reference,
    magnitude,
)
from ..operation import Operation
from ..outcomes import Outcome
from ..saving import IMAGE_ENDINGS, STORE_ENDINGS, SaveOption
from ..settings import Choice, Count, Factor, Flag, Number
from .common import ATOMS, METHOD_LABELS, PATCH_SIZE, UPDATE_HELP, method_choice
from .register import DISTANCES, MOTION_FILES, motion_chart

_ROUGH = (
    "These frames are rough: each comes from a few neighbours, and is much noisier than the "
    "result. Press “Denoise all frames”, or for a very long recording “Denoise to disk”."
)
# The mean, max and activity images of a series of up to this many values come with its run.
_MOST_SUMMED = 2**29
_KINDS_OF_NOISE = {"Nothing": None, **{k.replace("_", " ").capitalize(): k for k in KINDS}}
_MOST_CURVES = 4


def _summary_image(name: str, text: str, look: Look) -> Detail:
    """Return the detail for a result's "<name>_image", which is repeated in every frame.

    `text` is its help. Only a series offers it.
    """

    def values(result: Denoised) -> Array:
        picture = np.expand_dims(getattr(result, f"{name}_image"), result.settings["series_axis"])
        return np.broadcast_to(picture, result.axes.shape)

    def is_series(result: Denoised) -> bool:
        return result.settings["series_axis"] is not None

    return Detail(f"{name} image", text, look, values, is_series, is_registered=True)


_DETAILS = {
    "residual": Detail(
        "residual",
        "What was removed, which is the input less the result. It should show no specimen.",
        "signed",
        lambda result: difference(magnitude(result.source), magnitude(result.image)),
    ),
    "uncertainty": Detail("uncertainty", UNCERTAINTY_HELP, "size", attrgetter("uncertainty")),
    "noise": Detail(
        "noise map",
        "The noise's standard deviation at each pixel.",
        "size",
        attrgetter("noise_map"),
    ),
    "removed": Detail(
        "removed signal",
        "The part of the residual that noise does not explain. White is none.",
        "signed",
        attrgetter("removed_signal"),
    ),
    "error": Detail(
        "error", "The distance from the reference.", "size", attrgetter("error_map"), has_reference
    ),
    "atoms": Detail("atoms", ATOMS_HELP, "atoms", lambda result: result.models[0]),
    "union": Detail(
        "union of transforms", UNION_HELP, "atoms", attrgetter("union"), attrgetter("has_union")
    ),
    "classes": Detail(
        "classes",
        "The class of the union of transforms at each place. Higher ones hold more signal.",
        "classes",
        attrgetter("classes"),
        attrgetter("has_union"),
        "class",
        lambda result: len(result.union.classes) if result.union else 1,
    ),
    "registered": Detail(
        "registered",
        "The result with its motion taken out.",
        "picture",
        attrgetter("registered"),
        attrgetter("moves"),
        is_registered=True,
    ),
    "motion": replace(DISTANCES, offered=attrgetter("moves")),
    "mean": _summary_image(
        "mean", "The mean of the registered frames, to draw regions on.", "picture"
    ),
    "max": _summary_image("max", "Each pixel's largest value in the registered frames.", "picture"),
    "activity": _summary_image(
        "activity", "Each pixel's standard deviation over the registered frames.", "size"
    ),
}


def _make_ready(result: Denoised) -> None:
    """Compute now whatever the user would otherwise wait for when first viewing a series.

    That is the denoised frames, if the result can cache them, and then its motion and its mean
    image. It may take as long as the whole denoising. The numbers are shares of the progress bar.
    """
    is_pending = not result.is_at_hand
    with portion(0.9 if is_pending else 0.0, "Denoising"):
        result.keep(result.image)
    if result.is_at_hand:
        with portion(0.1 if is_pending else 0.9, "Finding the mean image"):
            result.motion  # noqa: B018  (a saved file may lack it)
            if math.prod(result.axes.shape) <= _MOST_SUMMED:
                result.mean_image  # noqa: B018


def is_rough(result: Any) -> bool:
    """Return whether a result is a long series that is not yet denoised.

    Its `rough` frames are shown meanwhile: quick, noisier estimates from a few neighbours each.
    """
    return isinstance(result, Denoised) and not result.is_at_hand and result.rough is not None


def _in_modality_terms(text: str, result: Denoised) -> str:
    """Return the `text` with "grain" called "correlated noise", if the result is MRI.

    It is MRI if it is a magnitude image, has a place in a body, or is complex.
    """
    is_mri = result.settings["magnitude"] or result.axes.frame or result.image.dtype.kind == "c"
    return text.replace("grain", "correlated noise") if is_mri else text


class Denoise(Operation):
    """The tool for `denoise`, and for the other functions that take its settings."""

    def review(self, result: Denoised, first: Any, keywords: Mapping[str, Any]) -> Outcome:
        """Score a result in memory. A lazy one gets no scores.

        Given `first`, a lazy series is denoised here by `_make_ready`, which may take long.
        """
        # A result that is only being shown must not start any long work unasked.
        if first is not None and result.settings["series_axis"] is not None:
            _make_ready(result)
        if is_lazy(result.image):
            return Outcome(result, result.saved_settings)
        scores = (result.saved_settings, result.metrics, result.residual_structure())
        gain = None if math.isnan(result.estimated_gain) else result.estimated_gain
        return Outcome(result, *scores, gain=gain, verdict=result.verdict)

    def summary(self, outcome: Outcome, took: str, *, with_offers: bool) -> str:
        result = outcome.result
        lines = [f"Denoised{took}." if result.is_at_hand else "Slices are denoised as you look."]
        if is_rough(result):
            lines = [_ROUGH]
        elif is_lazy(result.image) and not result.is_computed_on_demand:
            lines = ["The result is read from its file."]
        if (model := result.given_model) is not None:
            lines.append(f"With your {model.kind} model.")
        lines.append(f"Noise: {result.noise.describe()}.")
        if outcome.gain is not None:
            lines.append(f"Estimated gain: {outcome.gain:.0f} dB, if that is the noise.")
        if outcome.metrics:
            lines.append(f"{describe_metrics(outcome.metrics)}.")
        text = "\n".join([*lines, *filter(None, [outcome.verdict]), *result.notes])
        for finding in result.noise.findings if with_offers else ():
            text = text.replace(finding.note, finding.seen)
        return _in_modality_terms(text, result)

    def offers(self, result: Denoised, keywords: Mapping[str, Any]) -> dict[str, dict[str, Any]]:
        """Offer to keep each kind of noise that was removed, and to remove each that was kept."""
        labels = {
            finding: f"{'Keep' if finding.reason else 'Remove'} {finding.kind.replace('_', ' ')}"
            for finding in result.noise.findings
        }
        return {
            _in_modality_terms(text, result): finding.overruled_in(keywords)
            for finding, text in labels.items()
        }

    def details_of(self, outcome: Outcome) -> dict[str, Detail]:
        if is_rough(outcome.result):  # any map would cost as much as the full run
            return {"atoms": self.details["atoms"]}
        return super().details_of(outcome)

    def charts(self, outcome: Outcome) -> list[Chart]:
        """Return a chart of the motion, if any was found or is doubted, and one of the noise.

        The noise's chart has σ against intensity, for at most `_MOST_CURVES` of its profiles.
        """
        result, charts = outcome.result, []
        motion = result.known_motion
        if motion is not None and (motion.found or not motion.reliable.all()):
            charts.append(motion_chart(motion))
        names = result.noise.legend([channel.name for channel in result.axes.channels])
        ends = (0, 1) if is_lazy(result.image) else contrast_limits(magnitude(result.planes()[1]))
        levels = {
            name: (profile.intensity, profile.deviation)
            if len(profile.intensity) > 1
            else (ends, [profile.sigma] * 2)
            for name, profile in zip(names[:_MOST_CURVES], result.noise.profiles, strict=False)
        }
        return [*charts, Chart("Noise", "Intensity", "σ", in_colours(levels), from_zero=True)]

    def save_options(self, result: Denoised) -> list[SaveOption]:
        endings = IMAGE_ENDINGS
        if result.settings["series_axis"] is not None:
            is_long = is_lazy(result.image)
            endings = STORE_ENDINGS | endings if is_long else endings | STORE_ENDINGS
        ways = [SaveOption("The result", self.noun, endings)]
        dtype = np.dtype(result.source.dtype)
        if dtype.kind in "iu" and dtype.itemsize < 8:
            ways.append(
                SaveOption(
                    f"The result, rounded to {dtype.name}",
                    self.noun,
                    IMAGE_ENDINGS,
                    {"dtype": dtype.name},
                )
            )
        if result.moves or (not result.is_at_hand and result.settings.get("motion")):
            ways.append(
                SaveOption(
                    "The registered movie", "registered", IMAGE_ENDINGS, {"registered": True}
                )
            )
            ways.append(MOTION_FILES)
        return ways

    def save(self, result: Denoised, path: Path, **options: Any) -> int:
        """Write the result, or with ``motion=True`` its motion. Return the pixels clipped."""
        if options.pop("motion", False):
            # Refuse a wrong ending before the motion, which may be slow, is computed.
            motion_ending(path)
            assert result.motion is not None
            result.motion.save(path)
            return 0
        return result.save(path, **options)


def method_for(model: Model, method: str) -> str:
    """Return `method` if it can denoise with this `model`, or else one that can.

    That is the default method if it fits, and otherwise the method that learned the model.
    """
    if isinstance(model, Union):
        return method if method == "orthonormal" else DEFAULT_METHOD
    fitting = (name for name in (method, DEFAULT_METHOD) if DENOISERS[name].family is model.family)
    return next(fitting, model.kind)


DENOISE = Denoise(
    denoise,
    {
        "image": inputs.as_noisy,
        "phase": inputs.as_channels,
        "reference": inputs.as_channels,
        "sigma": inputs.as_channels,
        "model": inputs.as_model,
        "motion": inputs.as_motion,
    },
    DENOISERS,
    {
        "method": method_choice(
            DENOISERS,
            "Nonlocal gives the best picture; orthonormal is much faster. "
            "The papers' methods are for comparison.",
            orthonormal="Orthonormal (fast)",
            **{
                name: f"Paper: {METHOD_LABELS[name]}"
                for name, denoiser in DENOISERS.items()
                if denoiser.published
            },
        ),
        "strength": Factor("Strength", "A factor on the noise level: above 1 smooths more."),
        "sigma": Number(
            "Noise σ",
            "Assume white noise of this level, in the image's units.",
            default=0,
            least=0,
            most=1e9,
            step=0.001,
            unset="Measure it",
        ),
        "remove": Choice(
            "Also remove",
            "A kind of noise to take out, though the data do not show that it is noise.",
            _KINDS_OF_NOISE,
        ),
        "keep": Choice(
            "Keep", "A kind of noise to leave in, whatever the data show.", _KINDS_OF_NOISE
        ),
        "motion": Choice(
            "Motion",
            "For a series: correct its motion while it is denoised.",
            {"Correct it": "auto", "Ignore it": None},
        ),
        "magnitude": Choice(
            "MRI magnitude",
            "Noise leaves a floor under a magnitude image, which is then taken out.",
            {"If its file says so": None, "Yes": True, "No": False},
        ),
        "patch_size": PATCH_SIZE,
        "n_atoms": ATOMS,
        "n_iter": Count("Iterations", "Rounds of learning.", 10_000),
        "update": Choice(
            "Update",
            UPDATE_HELP,
            {"Closed form": None, "Orthonormal": "orthonormal", "Conjugate gradients": "cg"},
        ),
    },
    title="Denoise",
    help="Denoise the whole image.",
    noun="denoised",
    result_types=(Denoised,),
    details=_DETAILS,
    compared=("residual",),
    review_shares=(0.0, 0.97),
)
DENOISE_TO_DISK = replace(DENOISE, function=denoise_to_disk, review_shares=(0.1, 0.1))
LOAD_RESULT = replace(DENOISE, function=load_result, worked_on="image", review_shares=(0.8, 0.8))
DENOISE_FOLDER = replace(
    DENOISE,
    function=denoise_folder,
    settings={
        **DENOISE.settings,
        "share": Choice(
            "Fit once",
            "For a folder: fit these once, so that all files are filtered alike.",
            {"Nothing": "none", "Noise and model": "both", "Noise": "noise", "Model": "model"},
        ),
        "recursive": Flag("With its subfolders", "For a folder: enter its subfolders too."),
    },
)
