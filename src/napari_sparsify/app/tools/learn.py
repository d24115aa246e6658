"""The Learn tool: its settings, and how a model is scored, described and saved."""

import math
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from operator import attrgetter
from typing import Any

from ...core.axis_options import renamed
from ...core.image import as_image
from ...learning.api import LEARNERS, learn
from ...models.approximation import Approximation, against_dct
from ...models.model import Model
from ...models.union import MAX_CLASSES, Union
from ...papers.problem import STARTS, LearningProblem
from .. import inputs
from ..details import UNION_HELP, Detail
from ..operation import Operation
from ..outcomes import Outcome
from ..saving import SaveOption
from ..settings import Choice, Count, Number
from ..sparse_codes import response_of, scored
from .common import ATOMS, PATCH_SIZE, UPDATE_HELP, method_choice

_DETAILS = {
    "approximation": Detail(
        "from sparse codes",
        "The image, rebuilt from a few coefficients a patch.",
        "picture",
        attrgetter("image"),
    ),
    "error": Detail(
        "sparse error",
        "The RMS error of the rebuilt image, over a patch around each pixel.",
        "size",
        attrgetter("error_map"),
    ),
}


def sparsity_label(model: Model) -> str:
    """Return the label for a model's sparsity, which counts either atoms or dimensions.

    An analysis dictionary puts a patch in a subspace, where many more atoms respond to it than the
    subspace has dimensions.
    """
    return "Dimensions per patch" if model.family.name == "analysis" else "Atoms per patch"


class Learn(Operation):
    """The tool for `learn`. It scores how well a model rebuilds its image, beside the DCT."""

    def review(self, result: Any, first: Any, keywords: Mapping[str, Any]) -> Outcome:
        """Rebuild the image with the model and with the DCT, and score both.

        Of several images, only the first is used. A union of transforms gets no scores, nor does a
        model that came with no image.
        """
        if isinstance(result, Approximation):
            return super().review(result, first, keywords)
        image = first[0] if isinstance(first, list | tuple) else first
        if image is not None and (names := keywords.get("axis_names")) is not None:
            image = replace(image := as_image(image), axes=renamed(image.axes, names))
        if len(getattr(image, "shape", ())) < 2 or isinstance(result, Union):
            return Outcome(result, {"method": result.kind})
        axes = {name: keywords[name] for name in ("axes", "channel_axis") if name in keywords}
        ours, dct = against_dct(result, image, **axes)
        plain = {k: v for k, v in keywords.items() if isinstance(v, str | int | float | tuple)}
        is_whole = math.prod(ours.image.shape) == math.prod(image.shape)
        settings = {"method": result.kind, **plain}
        return scored(Outcome(result, settings), ours, dct, is_whole=is_whole)

    def summary(self, outcome: Outcome, took: str, *, with_offers: bool) -> str:
        if not isinstance(model := outcome.result, Model):
            return super().summary(outcome, took, with_offers=with_offers)
        if isinstance(model, Union):
            return f"Learned a union{took}: {model.describe()}. {UNION_HELP}"
        text = f"Learned {len(model.matrix)} atoms{took}."
        if "condition" in model.history:
            text += f" Their condition number is {model.history['condition'][-1]:.3g}."
        if (ours := outcome.metrics) and (dct := outcome.dct_metrics):
            text += (
                f"\nRebuilt from {outcome.sparsity or model.sparsity} "
                f"{sparsity_label(model).lower()}, the image has {ours['psnr']:.2f} dB, and "
                f"{ours['left out']:.1%} of its patches' energy is left out. The DCT, from as "
                f"many atoms, has {dct['psnr']:.2f} dB and {dct['left out']:.1%}."
            )
        if outcome.sparsity not in (None, model.sparsity):
            text += f" The model is saved with its own {model.sparsity}."
        return text

    def details_of(self, outcome: Outcome) -> dict[str, Detail]:
        """Return the details of the rebuilt image, with the chosen atom's "response".

        There are none if the whole image has not been rebuilt.
        """
        if not isinstance(outcome.pictured, Approximation):
            return {}
        response = Detail(
            f"response of atom {outcome.atom}",
            "The atom's coefficient in the patch around each pixel.",
            "signed",
            partial(response_of, outcome.atom),
        )
        return {**self.details, "response": response}

    def save_options(self, result: Any) -> list[SaveOption]:
        if not isinstance(result, Model):
            return []
        return [SaveOption("The model", "model", {"Sparsify model": ".npz"})]


LEARN = Learn(
    learn,
    {"image": inputs.as_images, "mask": inputs.as_regions},
    LEARNERS,
    {
        "method": method_choice(LEARNERS, "The kind of sparse model."),
        "patch_size": PATCH_SIZE,
        "stride": Count("Stride", "The distance between patches, in pixels.", 256, "px"),
        "sparsity": Count("Sparsity", "Coefficients kept in each patch.", 1024),
        "n_iter": Count("Iterations", "Rounds of sparse coding and updating.", 100_000),
        "n_atoms": ATOMS,
        "n_classes": Count("Classes", "The transforms in the union.", MAX_CLASSES),
        "init": Choice(
            "Start",
            "The matrix that learning starts from.",
            {"Automatic": None, **{start: start for start in STARTS}},
        ),
        "regularization": Number(
            "Regularization",
            "λ as a fraction of the patches' energy. More is nearer to orthogonal.",
            default=LearningProblem.regularization,
            least=0.0001,
            most=1000,
            step=0.0001,
        ),
        "update": Choice("Update", UPDATE_HELP, {"Closed form": None, "Conjugate gradients": "cg"}),
    },
    title="Learn",
    help="Learn a sparse model of the image's patches.",
    noun="model",
    result_types=(Model, Approximation),
    details=_DETAILS,
    result_detail="approximation",
    compared=("error",),
)
