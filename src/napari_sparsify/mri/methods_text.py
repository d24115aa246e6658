"""The paragraph that says, for a paper, how a scan was reconstructed."""

from __future__ import annotations

from typing import TYPE_CHECKING

from ..models import citations

if TYPE_CHECKING:
    from .result import Reconstruction


def methods_text(result: Reconstruction, *, was_denoised: bool) -> str:
    """Describe for a paper what ran to make this `result`, with its settings and citations.

    `was_denoised` says that the default denoiser ran on the reconstructed image.
    """
    method, papers = result.settings["method"], list[str]()
    opening = f"The scan ({result.scan.describe()}) was reconstructed with {citations.SOFTWARE}"
    sentences = [f"{opening}."]
    if result.models and method == "sense":
        sentences, papers = [f"{opening}, by conjugate-gradient SENSE."], [citations.SENSE]
    elif result.models:
        prior, papers = _prior(method, is_series=result.settings["series_axis"] is not None)
        sentences = [f"{opening}, by alternating data consistency with {prior}."]
        if "held_out_error" in result.history:
            sentences.append("The threshold was chosen on held-out samples.")
    if result.maps is not None and not result.settings.get("maps"):
        sentences.append("Coil maps were estimated with ESPIRiT.")
        papers = [*papers, citations.ESPIRIT]
    if was_denoised:
        papers = [*papers, citations.TRANSFORMS, citations.GROUPS]
    return citations.paragraph([*sentences, *result.notes], result.settings, papers)


def _prior(method: str, *, is_series: bool) -> tuple[str, list[str]]:
    """Return the `method`'s prior in words, and the papers to cite for it."""
    if method not in citations.MODELS:
        return "a prior of the user's own", []
    model, papers = citations.MODELS[method]
    prior = f"shrinkage in {model}"
    if is_series and method == "dct":
        prior += " along the frames, which were reconstructed jointly"
    elif is_series:
        prior, papers = "a local low-rank prior on the frames, which were reconstructed jointly", []
    elif method != "dct":
        prior += " learned from the scan itself"
    if method in ("orthonormal", "dct"):
        prior += ", and then with filtering groups of similar patches"
    return prior, papers + citations.RECONSTRUCTIONS[method]
