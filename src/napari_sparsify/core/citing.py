"""The papers behind each method, and the paragraph that cites them."""

from collections.abc import Iterable, Mapping
from typing import Any

from .files import VERSION

TRANSFORMS = 'Ravishankar and Bresler, "Closed-form optimal updates in transform learning"'
K_PLANE = (
    'Zhang, Wang, Wang and Sanei, "K-plane clustering algorithm for analysis dictionary learning"'
)
K_SVD = (
    'Aharon, Elad and Bruckstein, "K-SVD: an algorithm for designing overcomplete dictionaries '
    'for sparse representation"'
)
GROUPS = (
    'Herbreteau and Kervrann, "Linear combinations of patches are unreasonably effective for '
    'single-image denoising"'
)
ESPIRIT = 'Uecker et al., "ESPIRiT: an eigenvalue approach to autocalibrating parallel MRI"'

# What each kind of model is, and where it is from.
MODELS = {
    "orthonormal": ("an orthonormal sparsifying transform", [TRANSFORMS]),
    "square": ("a square sparsifying transform", [TRANSFORMS]),
    "dct": ("the discrete cosine transform", []),
    "kplane": ("an analysis dictionary (K-plane clustering)", [K_PLANE]),
    "subset_pursuit": ("an analysis dictionary (subset pursuit)", [K_PLANE]),
    "analysis_ksvd": ("an analysis dictionary (analysis K-SVD)", [K_PLANE]),
    "ksvd": ("an overcomplete dictionary (K-SVD)", [K_SVD]),
}
SOFTWARE = f"napari-sparsify {VERSION}"


def paragraph(sentences: Iterable[str], settings: Mapping[str, Any], papers: Iterable[str]) -> str:
    """Empty sentences and settings that are None are left out."""
    given = ", ".join(f"{name}={value!r}" for name, value in settings.items() if value is not None)
    cited = "; ".join(dict.fromkeys(papers))
    parts = [*sentences, given and f"Settings: {given}.", cited and f"References: {cited}."]
    return " ".join(filter(None, parts))
