"""The Reconstruct tool: its settings and details, and how its result is described and saved."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from operator import attrgetter
from pathlib import Path
from typing import Any

import numpy as np

from ...core.figures import describe_metrics
from ...core.types import Array, Source
from ...io.phase import phase_path_for
from ...models.model import Model
from ...mri.api import METHODS, reconstruct
from ...mri.detail import tissue_in
from ...mri.linear import has_enough_coils
from ...mri.result import Reconstruction
from .. import inputs
from ..details import ATOMS_HELP, UNCERTAINTY_HELP, Detail, has_reference
from ..operation import Operation
from ..outcomes import Outcome
from ..saving import IMAGE_ENDINGS, SaveOption
from ..settings import Count, Factor
from .common import method_choice

TO_EXPERIMENT = "To experiment, choose a pattern under Drop samples."
_FULLY_SAMPLED = "Fully sampled, so there was nothing to fill in. Denoise removes its noise."
_PERCENT = "% of the peak"


def _percent_of_peak(name: str) -> Callable[[Reconstruction], Array]:
    """Return a function that gives a result's map `name` in % of the peak magnitude.

    K-space has no meaningful unit. The peak is the reference's if there is one, so that runs with
    the same reference share a scale, and otherwise the image's.
    """

    def values(result: Reconstruction) -> Array:
        peak = np.abs(result.image if result.reference is None else result.reference).max()
        return np.asarray(getattr(result, name) * (100 / (float(peak) or 1.0)))

    return values


def describe_detail(result: Reconstruction) -> str:
    """Return a sentence on the result's `detail_kept` in the body, which costs one more run.

    It is "" if nothing was reconstructed, the reconstruction failed, or the image shows no body.
    """
    if not result.models or result.failed or not (tissue := tissue_in(result.image)).any():
        return ""
    tenth, median = np.quantile(result.detail_kept[tissue], [0.1, 0.5])
    return (
        f"A small, faint lesion keeps about {median:.0%} of its contrast, and {tenth:.0%} or less "
        "in a tenth of the body."
    )


def _middle_model(result: Reconstruction) -> Model | None:
    """Return the middle one of the models that the slices have learned, or None if none has."""
    models = [model for model in result.models if model is not None]
    return models[len(models) // 2] if models else None


_DETAILS = {
    "input": Detail(
        "zero filled", "The image with nothing filled in.", "picture", attrgetter("zero_filled")
    ),
    "uncertainty": Detail(
        "uncertainty in %", UNCERTAINTY_HELP, "size", _percent_of_peak("uncertainty"), unit=_PERCENT
    ),
    "detail_kept": Detail(
        "detail kept in %",
        "How much of a small, faint lesion's contrast comes through. Air is left at 0.",
        "share",
        lambda result: 100 * result.detail_kept * tissue_in(result.image),
        lambda result: bool(result.models),
        "%",
        lambda _: 100,
    ),
    "g_factor": Detail(
        "g-factor",
        "How much unfolding raises the noise, beyond the loss of samples. Air is left at 0.",
        "size",
        lambda result: result.g_factor * tissue_in(result.image),
        lambda result: result.settings["method"] == "sense",
        "ratio",
    ),
    "reference": Detail(
        "reference", "The full scan's image.", "picture", attrgetter("reference"), has_reference
    ),
    "error": Detail(
        "error in %",
        "The distance of the magnitude from the reference's.",
        "size",
        _percent_of_peak("error_map"),
        has_reference,
        _PERCENT,
    ),
    "phase": Detail(
        "phase",
        "The angle of each complex value.",
        "phase",
        lambda result: np.angle(result.image),
        unit="radians",
    ),
    "rss": Detail(
        "root sum of squares",
        "The coils' images, combined with no coil maps.",
        "picture",
        attrgetter("rss"),
        lambda result: result.scan.coils > 1,
    ),
    "mask": Detail(
        "mask", "K-space, with the samples that were used in white.", "mask", attrgetter("scan")
    ),
    "atoms": Detail("atoms", ATOMS_HELP, "atoms", _middle_model, lambda r: bool(_middle_model(r))),
}


class Reconstruct(Operation):
    """The tool for `reconstruct`."""

    def review(self, result: Reconstruction, first: Any, keywords: Mapping[str, Any]) -> Outcome:
        """Score a reconstruction. Given its scan as `first`, that costs one more reconstruction.

        The extra one is for the verdict, from `describe_detail`. A note is added if a mask has
        thinned out a scan that was undersampled already.
        """
        outcome = super().review(result, first, keywords)
        outcome = replace(outcome, settings=result.saved_settings)
        # A result that is only being shown must not start another run unasked.
        if first is not None:
            outcome = replace(outcome, verdict=describe_detail(result))
        if keywords.get("mask") is None or getattr(first, "fully_sampled", True):
            return outcome
        note = (
            f"The scan was already {first.acceleration:.1f}× undersampled. Only the samples in "
            "both patterns are left."
        )
        return (
            replace(outcome, notes=(*outcome.notes, note)) if first.trajectory is None else outcome
        )

    def summary(self, outcome: Outcome, took: str, *, with_offers: bool) -> str:
        """Describe a run. `took` is " in 3.2 s" or "", and offers need no words here."""
        # A result has no `models` if its scan was fully sampled, so that no solver has run.
        if not (result := outcome.result).models:
            return " ".join([_FULLY_SAMPLED, *result.notes, TO_EXPERIMENT])
        together = "" if result.settings["series_axis"] is None else ", as a series,"
        lines = [] if result.failed else [f"Reconstructed{together}{took}."]
        if result.scan.trajectory is None:
            lines.append(
                f"Counting the centre, the acceleration is {result.scan.acceleration:.1f}×."
            )
        lines += [*filter(None, [outcome.verdict]), *outcome.notes, *result.notes]
        if metrics := outcome.metrics:
            lines.append(
                f"{describe_metrics(metrics)}, NMSE {metrics['nmse']:.4f}, "
                f"HFEN {metrics['hfen']:.3f}: magnitudes of the whole "
                f"{'×'.join(map(str, result.image.shape))} image, peak {metrics['peak']:.3g}."
            )
        return "\n".join(lines)

    def offers(
        self, result: Reconstruction, keywords: Mapping[str, Any]
    ) -> dict[str, dict[str, Any]]:
        """Offer a SENSE run as the linear baseline, if the scan has enough coils for one.

        It returns the new run's keywords, by the label of the button that starts it.
        """
        if (
            not result.models
            or result.settings["method"] == "sense"
            or not has_enough_coils(result.scan)
        ):
            return {}
        dropped = ("strength", "n_iter", "prior", "series_axis")
        kept = {name: value for name, value in keywords.items() if name not in dropped}
        return {"Run SENSE to compare": kept | {"method": "sense"}}

    def input_of(self, result: Reconstruction) -> tuple[str, Source]:
        return "Zero filled", result.zero_filled

    def save_options(self, result: Reconstruction) -> list[SaveOption]:
        images = {"NIfTI": ".nii.gz", **IMAGE_ENDINGS}
        arrays = {"BART": ".cfl", "NumPy": ".npy", "NIfTI": ".nii.gz"}
        both = {"values": "magnitude", "with_phase": True}
        return [
            SaveOption("The magnitude", self.noun, images, {"values": "magnitude"}),
            SaveOption(
                "The magnitude, with the phase beside it",
                self.noun,
                images,
                both,
                lambda path: [phase_path_for(path)],
            ),
            SaveOption("The complex values", self.noun, arrays, {"values": "complex"}),
            SaveOption("The phase", "phase", images, {"values": "phase"}),
        ]

    def save(self, result: Reconstruction, path: Path, **options: Any) -> None:
        """Write the result. With ``with_phase=True``, write its phase to a second file too."""
        with_phase = options.pop("with_phase", False)
        result.save(path, **options)
        if with_phase:
            result.save(phase_path_for(path), values="phase")


RECONSTRUCT = Reconstruct(
    reconstruct,
    {"kspace": inputs.as_scan, "mask": inputs.as_copy, "reference": inputs.as_reference},
    METHODS,
    {
        "method": method_choice(
            METHODS,
            "The default picks its own threshold.",
            orthonormal="Orthonormal (best)",
            sense="SENSE (linear)",
            square="Paper: TLMRI",
            ksvd="Paper: DLMRI",
        ),
        "strength": Factor("Strength", "A factor on the threshold: above 1 is smoother."),
        "n_iter": Count("Iterations", "Rounds of learning and reconstruction.", 1000),
    },
    title="Reconstruct",
    help="Fill in the missing k-space and show the image.",
    noun="reconstruction",
    result_types=(Reconstruction,),
    details=_DETAILS,
    input_detail="input",
    compared=("reference", "error"),
    review_shares=(0.45, 0.45),
)
