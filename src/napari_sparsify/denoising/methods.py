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
    """One `method` of `denoise`.

    Attributes
    ----------
    fit
        Takes a `Sample` and the method's `settings`, and returns the fitted `Prior`.
    family
        The kind of model that it accepts as ``model=``.
    fitting_share
        The share of the time that fitting takes on an ordinary image, for the progress bar.
    published
        True for a paper's method, which is left as published: lost spots and each neighbourhood's
        total intensity are not restored after its filter.
    along_series
        Takes the fitted prior and a series's shape, and returns the prior for that series. It is
        None for a method that filters frames separately.
    learns
        False if the method uses fixed transforms.
    """

    fit: Callable[..., Prior]
    family: Family
    fitting_share: float
    published: bool = True
    along_series: Callable[[Prior, Shape], series.SeriesPrior] | None = None
    learns: bool = True

    @property
    def settings(self) -> tuple[str, ...]:
        """The names of the keywords that `fit` takes after the sample."""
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
    """Return the name in `DENOISERS` that these keywords of `denoise` ask for.

    With no "method", it is the default, or else the method that belongs to the given "model".
    """
    method, model = settings.get("method"), settings.get("model")
    if model is not None and not isinstance(model, Model):
        raise InputTypeError("model must be a Model from learn or load_model.")
    if method is None:
        method = (
            DEFAULT_METHOD if model is None or model.family in (TRANSFORM, UNION) else model.kind
        )
    choice("method", method, DENOISERS)
    return str(method)
