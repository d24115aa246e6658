"""A result with its scores."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ..core.results import ImageResult
from ..denoising.result import Denoised
from ..models.approximation import Approximation
from ..models.model import Model


@dataclass(frozen=True)
class Outcome:
    """A result with its scores, which take time and so are worked out once, on the job's thread.

    Attributes
    ----------
    settings
        The settings that gave the result, by keyword.
    metrics
        Scores against a reference, such as "psnr". For a model, they are those of its rebuilt
        image.
    structure
        A denoised image's `residual_structure`, from 0 to 1. It is 0 if only noise was removed.
    dct_metrics
        For a model, the `metrics` that the DCT reaches at the same sparsity.
    rebuilt
        The image that a model was learned from, as the model approximates it.
    sparsity
        The coefficients per patch in `rebuilt`, if the user has chosen their number after learning.
    atom
        The index of the model's atom whose response is shown.
    gain
        A denoised image's `estimated_gain` in dB, which needs no reference.
    verdict
        A sentence on how far the result can be trusted, or "".
    notes
        Sentences on the call that gave the result.
    picture
        The image to show for a result that has none, such as a `Motion`.
    """

    result: Any
    settings: Mapping[str, Any] = field(default_factory=dict)
    metrics: Mapping[str, float] | None = None
    structure: float | None = None
    dct_metrics: Mapping[str, float] | None = None
    rebuilt: Approximation | None = None
    sparsity: int | None = None
    atom: int = 0
    gain: float | None = None
    verdict: str = ""
    notes: tuple[str, ...] = ()
    picture: ImageResult | None = None

    @property
    def pictured(self) -> Any:
        """The object whose image and details are shown: `picture`, `rebuilt` or else `result`."""
        return self.picture or self.rebuilt or self.result

    def used(self) -> dict[str, Any]:
        """Return the values that were used for settings that can be left automatic, by keyword.

        They come from the result's first model, so a result with no model gives none. "sigma" is
        the largest of the channels' noise levels, to three digits.
        """
        models = getattr(self.result, "models", [self.result])
        model = next((item for item in models if isinstance(item, Model)), None)
        if model is None:
            return {}
        used: dict[str, Any] = {"patch_size": model.patch_shape[-1], "n_atoms": len(model.matrix)}
        if model is self.result:
            used["sparsity"] = model.sparsity
        for values in list(getattr(self.result, "history", {}).values())[:1]:
            used["n_iter"] = len(values)
        if isinstance(self.result, Denoised):
            used["sigma"] = float(f"{np.max(self.result.noise.sigma):.3g}")
        return used
