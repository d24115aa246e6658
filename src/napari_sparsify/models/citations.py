"""The papers behind each method, and the paragraph that cites them."""

from collections.abc import Iterable, Mapping
from typing import Any

from ..core.files import VERSION

TRANSFORMS = (
    'Ravishankar and Bresler, "Closed-form optimal updates in transform learning", SPARS, 2013'
)
K_PLANE = (
    'Zhang, Wang, Wang and Sanei, "K-plane clustering algorithm for analysis dictionary learning", '
    "IEEE MLSP, 2013"
)
SUBSET_PURSUIT = (
    'Zhang, Wang, Yu and Wang, "Subset pursuit for analysis dictionary learning", EUSIPCO, 2013'
)
ANALYSIS_K_SVD = (
    'Rubinstein, Peleg and Elad, "Analysis K-SVD: a dictionary-learning algorithm for the analysis '
    'sparse model", IEEE Trans. Signal Process. 61(3), 2013'
)
K_SVD = (
    'Aharon, Elad and Bruckstein, "K-SVD: an algorithm for designing overcomplete dictionaries '
    'for sparse representation", IEEE Trans. Signal Process. 54(11), 2006'
)
GROUPS = (
    'Herbreteau and Kervrann, "Linear combinations of patches are unreasonably effective for '
    'single-image denoising", IEEE Trans. Image Process. 33, 2024'
)
UNION = (
    'Wen, Ravishankar and Bresler, "Structured overcomplete sparsifying transform learning with '
    'convergence guarantees and applications", Int. J. Comput. Vis. 114, 2015'
)
ESPIRIT = (
    'Uecker et al., "ESPIRiT: an eigenvalue approach to autocalibrating parallel MRI: where SENSE '
    'meets GRAPPA", Magn. Reson. Med. 71(3), 2014'
)
SENSE = (
    'Pruessmann, Weiger, Börnert and Boesiger, "Advances in sensitivity encoding with arbitrary '
    'k-space trajectories", Magn. Reson. Med. 46(4), 2001'
)

# By the kind of model: a phrase that describes it, and the papers that it comes from.
MODELS = {
    "orthonormal": ("an orthonormal sparsifying transform", [TRANSFORMS]),
    "square": ("a square sparsifying transform", [TRANSFORMS]),
    "dct": ("the discrete cosine transform", []),
    "kplane": ("an analysis dictionary (K-plane clustering)", [K_PLANE]),
    "subset_pursuit": ("an analysis dictionary (subset pursuit)", [SUBSET_PURSUIT]),
    "analysis_ksvd": ("an analysis dictionary (analysis K-SVD)", [ANALYSIS_K_SVD]),
    "ksvd": ("an overcomplete dictionary (K-SVD)", [K_SVD]),
    "union": ("a union of orthonormal space-time transforms", [TRANSFORMS, K_PLANE, UNION]),
}
# By method: the papers that use its model for denoising, and for MRI reconstruction.
DENOISERS = {
    "nonlocal": [GROUPS],
    "ksvd": [
        'Elad and Aharon, "Image denoising via sparse and redundant representations over learned '
        'dictionaries", IEEE Trans. Image Process. 15(12), 2006'
    ],
}
RECONSTRUCTIONS = {
    "orthonormal": [GROUPS],
    "dct": [GROUPS],
    "square": [
        'Ravishankar and Bresler, "Sparsifying transform learning for compressed sensing MRI", '
        "IEEE ISBI, 2013"
    ],
    "ksvd": [
        'Ravishankar and Bresler, "MR image reconstruction from highly undersampled k-space data '
        'by dictionary learning", IEEE Trans. Med. Imaging 30(5), 2011'
    ],
}
SOFTWARE = f"napari-sparsify {VERSION}"


def paragraph(sentences: Iterable[str], settings: Mapping[str, Any], papers: Iterable[str]) -> str:
    """Join `sentences`, `settings` and the `papers` to cite into one paragraph.

    Empty sentences, settings that are None and repeated papers are left out.
    """
    given = ", ".join(f"{name}={value!r}" for name, value in settings.items() if value is not None)
    cited = "; ".join(dict.fromkeys(papers))
    parts = [*sentences, given and f"Settings: {given}.", cited and f"References: {cited}."]
    return " ".join(filter(None, parts))
