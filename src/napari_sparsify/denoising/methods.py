"""The table of denoisers. A new one is one module and one entry here."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from ..models.methods import ANALYSIS, SYNTHESIS, TRANSFORM, Family
from ..priors import pursuit, rounds, transform
from ..priors.prior import Prior


@dataclass(frozen=True)
class Denoiser:
    """`fit` takes a `Sample` and its own settings; `family` is the kind of model it accepts."""

    fit: Callable[..., Prior]
    family: Family
    # The part of the time that fitting takes on an ordinary image, for the progress bar.
    fitting_share: float
    keeps_flux: bool = False

    @property
    def settings(self) -> tuple[str, ...]:
        return tuple(inspect.signature(self.fit).parameters)[1:]


DEFAULT_METHOD = "nonlocal"
DENOISERS = {
    "nonlocal": Denoiser(rounds.fit_nonlocal, TRANSFORM, 0.1, keeps_flux=True),
    "orthonormal": Denoiser(transform.fit_orthonormal, TRANSFORM, 0.4, keeps_flux=True),
    "dct": Denoiser(transform.fit_dct, TRANSFORM, 0.3, keeps_flux=True),
    "square": Denoiser(pursuit.fit_square, TRANSFORM, 0.7),
    "kplane": Denoiser(partial(pursuit.fit_analysis, "kplane"), ANALYSIS, 0.5),
    "subset_pursuit": Denoiser(partial(pursuit.fit_analysis, "subset_pursuit"), ANALYSIS, 0.4),
    "analysis_ksvd": Denoiser(partial(pursuit.fit_analysis, "analysis_ksvd"), ANALYSIS, 0.8),
    "ksvd": Denoiser(pursuit.fit_ksvd, SYNTHESIS, 0.7),
}
