"""What a result can show beside its image, each worked out only when it is asked for."""

from collections.abc import Callable
from dataclasses import dataclass
from operator import attrgetter
from typing import Any, Literal

import numpy as np

from ..core.arrays import as_dask, is_lazy
from ..core.figures import contrast
from ..core.results import difference
from ..core.types import Array, Shape, Source
from ..denoising.result import Denoised
from ..models.approximation import Approximation
from ..models.model import Model
from ..mri.result import Reconstruction
from ..series.motion import apart_axes
from .outcomes import Outcome

# Drawn as the image is; about zero; from zero; as an angle; and two that lie beside the image.
Look = Literal["picture", "signed", "size", "phase", "mask", "atoms"]
COLORMAPS = {"signed": "RdBu_r", "size": "magma", "phase": "twilight"}
_LAZY_FRAMES = 256


@dataclass(frozen=True)
class Detail:
    """`values` takes the subject, and gives an array of its image's shape, a mask or a model."""

    title: str
    help: str
    look: Look
    values: Callable[[Any], Any]
    offered: Callable[[Any], bool] = lambda _: True
    # The top of its scale, where neither the noise nor its values give that.
    most: Callable[[Any], float] | None = None

    def limits(self, subject: Any, values: Source) -> tuple[float, float]:
        """For a look that has its own. Nothing lazy is computed for them."""
        if self.look == "phase":
            return -np.pi, np.pi
        if self.most is not None:
            return 0.0, self.most(subject)
        reach = float(np.max(subject.noise.sigma)) or 1.0 if isinstance(subject, Denoised) else 0
        if self.look == "signed":
            return -3 * reach, 3 * reach
        return 0.0, reach if is_lazy(values) else contrast(values)[1]


def magnitude(values: Source) -> Source:
    values = values.filled(np.nan) if isinstance(values, np.ma.MaskedArray) else values
    if values.dtype.kind != "c":
        return values
    return abs(as_dask(values) if is_lazy(values) else values)


def _percent_of_peak(name: str) -> Callable[[Reconstruction], Array]:
    """K-space has no unit that means anything."""
    return lambda result: getattr(result, name) * (100 / (float(np.abs(result.image).max()) or 1.0))


def _middle_model(result: Reconstruction) -> Model | None:
    models = [model for model in result.models if model is not None]
    return models[len(models) // 2] if models else None


def _has_reference(result: Any) -> bool:
    return result.reference is not None


_UNCERTAIN = "The RMS error to expect at each pixel, with no reference. It takes one more run."
_OF_DENOISED = {
    "residual": Detail(
        "residual",
        "What was removed: the input less the result.",
        "signed",
        lambda result: difference(magnitude(result.source), magnitude(result.image)),
    ),
    "uncertainty": Detail("uncertainty", _UNCERTAIN, "size", attrgetter("uncertainty")),
    "noise": Detail(
        "noise map",
        "The noise's standard deviation at each pixel.",
        "size",
        attrgetter("noise_map"),
    ),
    "removed": Detail(
        "removed signal",
        "The part of the residual that noise does not explain.",
        "signed",
        attrgetter("removed_signal"),
    ),
    "error": Detail(
        "error", "The distance from the reference.", "size", attrgetter("error_map"), _has_reference
    ),
    "atoms": Detail("atoms", "What was learned.", "atoms", lambda result: result.models[0]),
    "registered": Detail(
        "registered",
        "The result with its motion taken out.",
        "picture",
        attrgetter("registered"),
        attrgetter("moves"),
    ),
    "motion": Detail(
        "motion in pixels",
        "How far the scene at each pixel lies from its place at rest.",
        "size",
        attrgetter("motion.distances"),
        attrgetter("moves"),
        lambda result: result.motion.furthest,
    ),
}
_OF_RECONSTRUCTION = {
    "input": Detail("zero filled", "With nothing filled in.", "picture", attrgetter("zero_filled")),
    "uncertainty": Detail("uncertainty in %", _UNCERTAIN, "size", _percent_of_peak("uncertainty")),
    "reference": Detail(
        "reference", "The full scan's image.", "picture", attrgetter("reference"), _has_reference
    ),
    "error": Detail(
        "error in %",
        "The distance from the reference, in percent of the image's peak.",
        "size",
        _percent_of_peak("error_map"),
        _has_reference,
    ),
    "phase": Detail("phase", "In radians.", "phase", lambda result: np.angle(result.image)),
    "rss": Detail(
        "root sum of squares",
        "Of the coils' images.",
        "picture",
        attrgetter("rss"),
        lambda result: result.scan.coils > 1,
    ),
    "mask": Detail("mask", "The samples that were used.", "mask", attrgetter("scan")),
    "atoms": Detail(
        "atoms", "What was learned.", "atoms", _middle_model, lambda r: bool(_middle_model(r))
    ),
}
_OF_APPROXIMATION = {
    "approximation": Detail(
        "from sparse codes",
        "The image, rebuilt from a few atoms a patch.",
        "picture",
        attrgetter("image"),
    ),
    "error": Detail(
        "sparse error", "Where so few atoms fall short.", "size", attrgetter("error_map")
    ),
}
_DETAILS: dict[type, dict[str, Detail]] = {
    Denoised: _OF_DENOISED,
    Reconstruction: _OF_RECONSTRUCTION,
    Approximation: _OF_APPROXIMATION,
}


def subject_of(outcome: Outcome) -> Any:
    """What the details are of. A model's are those of the image that it rebuilds."""
    return outcome.rebuilt or outcome.result


def details_of(outcome: Outcome) -> dict[str, Detail]:
    subject = subject_of(outcome)
    known = _DETAILS.get(type(subject), {})
    if getattr(subject, "rough", None) is not None:  # any map would cost as much as the full run
        return {"atoms": known["atoms"]}
    return {role: detail for role, detail in known.items() if detail.offered(subject)}


def place_at_rest(result: Denoised, point: Shape) -> Shape:
    """Where in the scene at rest a point of the array is."""
    if not result.moves or (motion := result.motion) is None:
        return point
    axes, place = motion.axes, list(point)
    moved = motion.at(*(point[axis] for axis in (*apart_axes(axes), axes.spanned[0])))
    for axis, own in zip(axes.spanned[1:], moved, strict=True):
        distance = own[tuple(point[along] for along in axes.spanned[1:])]
        place[axis] = int(np.clip(round(point[axis] - float(distance)), 0, axes[axis].size - 1))
    return tuple(place)


def traced_frames(result: Denoised, frame: int) -> range:
    """A lazy result reads or computes what is plotted, so it shows only those around `frame`."""
    frames = range(result.axes[result.settings["series_axis"]].size)
    if is_lazy(result.image):
        return frames[max(frame - _LAZY_FRAMES // 2, 0) :][:_LAZY_FRAMES]
    return frames
