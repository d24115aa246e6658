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
    """Scores take time, so they are worked out once, on the job's thread."""

    result: Any
    settings: Mapping[str, Any] = field(default_factory=dict)
    metrics: Mapping[str, float] | None = None
    structure: float | None = None
    dct_metrics: Mapping[str, float] | None = None
    # The image that a model was learned from, rebuilt by it.
    rebuilt: Approximation | None = None
    # The sparsity of that, if it was chosen afterwards; and the atom whose response is shown.
    sparsity: int | None = None
    atom: int = 0
    # Of a denoised image, in dB, with no reference.
    gain: float | None = None
    verdict: str = ""
    # On how the call came about.
    notes: tuple[str, ...] = ()
    # What shows a result that has no image of its own.
    picture: ImageResult | None = None

    @property
    def pictured(self) -> Any:
        """What the picture and the details are of. For a model, the image that it rebuilds."""
        return self.picture or self.rebuilt or self.result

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
