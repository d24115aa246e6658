"""The table of denoisers. A new one is one module and one entry here."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

from ..core.checks import choice
from ..core.errors import InputTypeError
from ..core.types import Shape
from ..models.methods import ANALYSIS, SYNTHESIS, TRANSFORM, Family
from ..models.model import Model
from ..models.union import UNION
from ..priors import nonlocal_filter, published, transform
from ..priors.prior import Prior
from ..series import prior as series


@dataclass(frozen=True)
class Denoiser:
    """`fit` takes a `Sample` and its own settings; `family` is the kind of model it accepts."""

    fit: Callable[..., Prior]
    family: Family
    # The part of the time that fitting takes on an ordinary image, for the progress bar.
    fitting_share: float
    # A paper's method is left as it was published: slow, and with nothing put back.
    published: bool = True
    # Makes the prior for a series of this shape, from the fitted one.
    along_series: Callable[[Prior, Shape], series.SeriesPrior] | None = None
    learns: bool = True

    @property
    def settings(self) -> tuple[str, ...]:
        return tuple(inspect.signature(self.fit).parameters)[1:]


DEFAULT_METHOD = "nonlocal"
DENOISERS = {
    "nonlocal": Denoiser(nonlocal_filter.fit_nonlocal, TRANSFORM, 0.1, False, series.best_series),
    "orthonormal": Denoiser(transform.fit_orthonormal, TRANSFORM, 0.4, False, series.fast_series),
    "dct": Denoiser(transform.fit_dct, TRANSFORM, 0.3, False, series.fixed_series, learns=False),
    "square": Denoiser(published.fit_square, TRANSFORM, 0.7),
    "kplane": Denoiser(partial(published.fit_analysis, "kplane"), ANALYSIS, 0.5),
    "subset_pursuit": Denoiser(partial(published.fit_analysis, "subset_pursuit"), ANALYSIS, 0.4),
    "analysis_ksvd": Denoiser(partial(published.fit_analysis, "analysis_ksvd"), ANALYSIS, 0.8),
    "ksvd": Denoiser(published.fit_ksvd, SYNTHESIS, 0.7),
}


def method_of(settings: Mapping[str, Any]) -> str:
    """The method that these keywords of `denoise` ask for."""
    method, model = settings.get("method"), settings.get("model")
    if model is not None and not isinstance(model, Model):
        raise InputTypeError("model must be a Model from learn or load_model.")
    if method is None:
        method = (
            DEFAULT_METHOD if model is None or model.family in (TRANSFORM, UNION) else model.kind
        )
    choice("method", method, DENOISERS)
    return str(method)
