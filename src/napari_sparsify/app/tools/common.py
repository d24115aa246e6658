"""The settings that several tools have."""

from collections.abc import Mapping

from ...models.model import MAX_ATOMS
from ..operation import Method
from ..settings import Choice, Count

METHOD_LABELS = {
    "nonlocal": "Nonlocal (best)",
    "orthonormal": "Orthonormal transform",
    "square": "Square transform",
    "dct": "DCT (no learning)",
    "kplane": "K-plane clustering",
    "subset_pursuit": "Subset pursuit",
    "analysis_ksvd": "Analysis K-SVD",
    "ksvd": "K-SVD",
    "union": "Union of transforms (movies)",
}
PATCH_SIZE = Count("Patch size", "The side of a patch, in pixels.", 32, "px")
ATOMS = Count("Atoms", "The size of the dictionary, in atoms.", MAX_ATOMS)
UPDATE_HELP = "How the transform is updated."


def method_choice(methods: Mapping[str, Method], text: str, **labels: str) -> Choice:
    """Return the "Method" setting for these `methods`, with `text` as its help.

    `labels` replace those of `METHOD_LABELS`, by the method's name.
    """
    return Choice("Method", text, {(METHOD_LABELS | labels)[name]: name for name in methods})
