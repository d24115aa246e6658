"""A result with its scores, and what to tell the user of it."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import singledispatch
from typing import Any

import numpy as np

from ..core.arrays import is_lazy
from ..core.figures import describe_metrics
from ..core.image import Image
from ..denoising.batch.listing import LOG_NAME
from ..denoising.result import Denoised
from ..models.approximation import Approximation, against_dct
from ..models.model import Model
from ..mri.result import Reconstruction
from ..mri.scan import Scan
from ..noise.findings import Finding
from .calls import Call

OFFER_HELP = "Denoise again with the same settings, but for this."
ROUGH = (
    "These frames are rough: each comes from a few neighbours, and is much noisier than the "
    "result. Write the store, or save, to learn from all frames."
)
TO_EXPERIMENT = "To experiment, choose a pattern under Drop samples."


@dataclass(frozen=True)
class Outcome:
    """Scores take time, so they are worked out once, on the job's thread."""

    result: Any
    settings: Mapping[str, Any] = field(default_factory=dict)
    metrics: Mapping[str, float] | None = None
    structure: float | None = None
    dct_metrics: Mapping[str, float] | None = None
    # The image that a model was learned from, rebuilt by it.
    rebuilt: Approximation | None = None
    sparsity: int | None = None
    # Of a denoised image, in dB, with no reference.
    gain: float | None = None
    verdict: str = ""

    @property
    def offers(self) -> dict[str, Finding]:
        """Each kind of noise that was seen, by the label of a button that decides the other way."""
        findings = self.result.noise.findings if isinstance(self.result, Denoised) else ()
        return {
            f"{'Keep' if own.reason else 'Remove'} {own.kind.replace('_', ' ')}": own
            for own in findings
        }

    def summary(self, seconds: float | None = None, *, with_offers: bool = False) -> str:
        """A view that shows the `offers` as buttons needs no keywords in the notes."""
        text = _summary(self.result, self, "" if seconds is None else f" in {seconds:.1f} s")
        for finding in self.offers.values() if with_offers else ():
            text = text.replace(finding.note, finding.seen)
        return text

    def used(self) -> dict[str, Any]:
        """The values of the settings that may be left to the method."""
        models = getattr(self.result, "models", [self.result])
        model = next((own for own in models if isinstance(own, Model)), None)
        if model is None:
            return {}
        found: dict[str, Any] = {"patch_size": model.patch_shape[-1], "n_atoms": len(model.matrix)}
        if model is self.result:
            found["sparsity"] = model.sparsity
        for values in list(getattr(self.result, "history", {}).values())[:1]:
            found["n_iter"] = len(values)
        if isinstance(self.result, Denoised):
            found["sigma"] = float(f"{np.max(self.result.noise.sigma):.3g}")
        return found


@singledispatch
def review(result: Any, call: Call | None = None) -> Outcome:
    """`call` has the computed arguments that gave the result."""
    return Outcome(result, getattr(result, "settings", {}), getattr(result, "metrics", None))


@review.register
def _review_denoised(result: Denoised, call: Call | None = None) -> Outcome:
    if is_lazy(result.image):
        return Outcome(result, result.saved_settings)
    scores = (result.saved_settings, result.metrics, result.residual_structure())
    return Outcome(result, *scores, gain=result.estimated_gain, verdict=result.verdict)


@review.register
def _review_model(model: Model, call: Call | None = None) -> Outcome:
    image = call and (call.first[0] if isinstance(call.first, list | tuple) else call.first)
    if call is None or "signals" in call.parameters or len(getattr(image, "shape", ())) < 2:
        return Outcome(model, {"method": model.kind})
    axes = {name: call.kwargs[name] for name in ("axes", "channel_axis") if name in call.kwargs}
    ours, dct = against_dct(model, image, **axes)
    plain = {k: v for k, v in call.kwargs.items() if isinstance(v, str | int | float | tuple)}
    whole = math.prod(ours.image.shape) == math.prod(getattr(image, "shape", ()))
    settings = {"method": model.kind, **plain}
    return Outcome(model, settings, ours.metrics, None, dct.metrics, ours if whole else None)


@singledispatch
def _summary(result: Any, outcome: Outcome, took: str) -> str:
    return f"Done{took}."


@_summary.register
def _of_image(image: Image, outcome: Outcome, took: str) -> str:
    return f"Opened {image.name}: {repr(image.axes).removeprefix('Axes(').removesuffix(')')}."


@_summary.register(list)
def _of_folder(rows: list[Mapping[str, Any]], outcome: Outcome, took: str) -> str:
    counts = Counter(row["status"] for row in rows)
    files = ", ".join(f"{count} {status}" for status, count in counts.items())
    return f"Files: {files}. See {LOG_NAME} beside the results."


@_summary.register
def _of_denoised(result: Denoised, outcome: Outcome, took: str) -> str:
    lazy = is_lazy(result.image)
    lines = ["Slices are loaded as you look at them." if lazy else f"Denoised{took}."]
    if result.rough is not None:
        lines = [ROUGH]
    if "model" in result.settings:
        lines.append(f"With your {result.models[0].kind} model.")
    lines.append(f"Noise: {result.noise.describe()}.")
    if outcome.gain is not None:
        lines.append(f"Estimated gain: {outcome.gain:.0f} dB, if that is the noise.")
    if outcome.metrics:
        lines.append(f"{describe_metrics(outcome.metrics)}.")
    lines += [*filter(None, [outcome.verdict]), *result.notes]
    return "\n".join(lines)


@_summary.register
def _of_model(model: Model, outcome: Outcome, took: str) -> str:
    text = f"Learned {len(model.matrix)} atoms{took}."
    if (ours := outcome.metrics) and (dct := outcome.dct_metrics) and model.history:
        text += (
            f" Energy left out (NSE) {model.history['nse'][-1]:.2%}, "
            f"condition number {model.history['condition'][-1]:.3g}.\n"
            f"Rebuilt from {outcome.sparsity or model.sparsity} atoms a patch, "
            f"{ours['kept']:.0%} of the coefficients: {ours['psnr']:.2f} dB. "
            f"The DCT, from {dct['kept']:.0%}: {dct['psnr']:.2f} dB."
        )
    return text


def describe_scan(scan: Scan) -> str:
    return f"{scan.describe()}. {TO_EXPERIMENT * scan.fully_sampled}".strip()


@_summary.register
def _of_scan(scan: Scan, outcome: Outcome, took: str) -> str:
    return describe_scan(scan)


@_summary.register
def _of_reconstruction(result: Reconstruction, outcome: Outcome, took: str) -> str:
    if not result.models:
        return " ".join(
            ["Fully sampled, so there was nothing to fill in.", *result.notes, TO_EXPERIMENT]
        )
    together = "" if result.settings["series_axis"] is None else ", as a series,"
    done = [] if result.failed else [f"Reconstructed{together}{took}."]
    text = "\n".join([*done, *result.notes])
    if metrics := outcome.metrics:
        text += (
            f"\n{describe_metrics(metrics)}, NMSE {metrics['nmse']:.4f}, "
            f"HFEN {metrics['hfen']:.3f}: magnitudes of the whole "
            f"{'×'.join(map(str, result.image.shape))} image, peak {metrics['peak']:.3g}."
        )
    return text
