"""Each public function, with its settings and the way in which it takes layers and files."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Protocol

from ..denoising.api import denoise, estimate_noise
from ..denoising.batch.folder import denoise_folder
from ..denoising.batch.store import denoise_to_disk
from ..denoising.methods import DENOISERS
from ..models.learning import learn
from ..models.methods import METHODS
from ..models.model import MAX_ATOMS
from ..models.problem import STARTS, Problem
from ..mri.api import METHODS as MRI_METHODS
from ..mri.api import reconstruct
from ..noise.findings import KINDS
from . import inputs
from .settings import Choice, Count, Factor, Flag, Number, Setting


class Method(Protocol):
    @property
    def settings(self) -> tuple[str, ...]:
        """Those that only some methods take."""


@dataclass(frozen=True)
class Operation:
    """The widgets, the notebook and the command line are views of these."""

    function: Callable[..., Any]
    takers: Mapping[str, inputs.Taker] = field(default_factory=dict)
    methods: Mapping[str, Method] = field(default_factory=dict)
    settings: Mapping[str, Setting] = field(default_factory=dict)

    def takes(self, name: str, method: str) -> bool:
        """Whether a parameter applies to the method."""
        special = any(name in other.settings for other in self.methods.values())
        return not special or name in self.methods[method].settings

    def applicable(self, method: str, *, with_model: bool = False) -> list[str]:
        """The settings that apply. A model that is given leaves nothing to learn."""
        own = self.methods[method].settings
        settled = own if with_model and "model" in own else ()
        return [name for name in self.settings if self.takes(name, method) and name not in settled]

    def keywords(self, values: Mapping[str, Any]) -> dict[str, Any]:
        """The method, and those of a view's values that apply to it and are not the defaults."""
        # A slider's steps add up to 1.2000000000000002.
        values = {k: round(v, 10) if isinstance(v, float) else v for k, v in values.items()}
        method, model = values["method"], values.get("model")
        names = self.applicable(method, with_model=model is not None)
        given = {
            n: values[n] for n in names if n in values and values[n] != self.settings[n].default
        }
        if model is not None and self.takes("model", method):
            given["model"] = model
        return {"method": method, **given}


_METHOD_LABELS = {
    "nonlocal": "Nonlocal (best)",
    "orthonormal": "Orthonormal transform",
    "square": "Square transform",
    "dct": "DCT (no learning)",
    "kplane": "K-plane clustering",
    "subset_pursuit": "Subset pursuit",
    "analysis_ksvd": "Analysis K-SVD",
    "ksvd": "K-SVD",
}
_PATCH_SIZE = Count("Patch size", "The side of a patch, in pixels.", 32, "px")
_ATOMS = Count("Atoms", "The size of the dictionary, in atoms.", MAX_ATOMS)
_KINDS_OF_NOISE = {"Nothing": None, **{k.replace("_", " ").capitalize(): k for k in KINDS}}
_UPDATE_HELP = "How the transform is updated."


def _method(methods: Mapping[str, Method], text: str, **labels: str) -> Choice:
    return Choice("Method", text, {(_METHOD_LABELS | labels)[name]: name for name in methods})


DENOISE = Operation(
    denoise,
    {
        "image": inputs.as_channels,
        "phase": inputs.as_channels,
        "reference": inputs.as_channels,
        "sigma": inputs.as_channels,
        "model": inputs.as_model,
    },
    DENOISERS,
    {
        "method": _method(
            DENOISERS,
            "Nonlocal gives the best picture; orthonormal is much faster. "
            "The papers' methods are for comparison.",
            orthonormal="Orthonormal (fast)",
            **{n: f"Paper: {_METHOD_LABELS[n]}" for n, own in DENOISERS.items() if own.published},
        ),
        "strength": Factor("Strength", "A factor on the noise level: above 1 smooths more."),
        "sigma": Number(
            "Noise σ",
            "Assume white noise of this level, in the image's units.",
            default=0,
            least=0,
            most=1e9,
            step=0.001,
            unset="Measure it",
        ),
        "remove": Choice(
            "Also remove",
            "A kind of noise to take out, though the data do not show that it is noise.",
            _KINDS_OF_NOISE,
        ),
        "keep": Choice(
            "Keep", "A kind of noise to leave in, whatever the data show.", _KINDS_OF_NOISE
        ),
        "motion": Choice(
            "Motion",
            "For a series: estimate how the scene moves, and denoise it at rest.",
            {"Follow it": "auto", "Ignore it": None},
        ),
        "magnitude": Choice(
            "MRI magnitude",
            "Noise leaves a floor under a magnitude image, which is then taken out.",
            {"If its file says so": None, "Yes": True, "No": False},
        ),
        "patch_size": _PATCH_SIZE,
        "n_atoms": _ATOMS,
        "n_iter": Count("Iterations", "Rounds of learning.", 10_000),
        "update": Choice(
            "Update",
            _UPDATE_HELP,
            {"Closed form": None, "Orthonormal": "orthonormal", "Conjugate gradients": "cg"},
        ),
    },
)
DENOISE_TO_DISK = replace(DENOISE, function=denoise_to_disk)
DENOISE_FOLDER = replace(
    DENOISE,
    function=denoise_folder,
    settings={
        **DENOISE.settings,
        "share": Choice(
            "Folder shares",
            "For a folder: fit these once, so that all files are filtered alike.",
            {"Nothing": "none", "Noise and model": "both", "Noise": "noise", "Model": "model"},
        ),
        "recursive": Flag("With its subfolders", "For a folder: enter its subfolders too."),
    },
)
LEARN = Operation(
    learn,
    {"image": inputs.as_images, "mask": inputs.as_regions},
    METHODS,
    {
        "method": _method(METHODS, "The kind of sparse model."),
        "patch_size": _PATCH_SIZE,
        "stride": Count("Stride", "The distance between patches, in pixels.", 256, "px"),
        "sparsity": Count("Sparsity", "Coefficients kept in each patch.", 1024),
        "n_iter": Count("Iterations", "Rounds of sparse coding and updating.", 100_000),
        "n_atoms": _ATOMS,
        "init": Choice(
            "Start",
            "The matrix that learning starts from.",
            {"Automatic": None, **{start: start for start in STARTS}},
        ),
        "regularization": Number(
            "Regularization",
            "λ as a fraction of the patches' energy. More is nearer to orthogonal.",
            default=Problem.regularization,
            least=0.0001,
            most=1000,
            step=0.0001,
        ),
        "update": Choice(
            "Update", _UPDATE_HELP, {"Closed form": None, "Conjugate gradients": "cg"}
        ),
    },
)
RECONSTRUCT = Operation(
    reconstruct,
    {"kspace": inputs.as_scan, "mask": inputs.as_copy, "reference": inputs.as_scan_or_grey},
    MRI_METHODS,
    {
        "method": _method(
            MRI_METHODS,
            "The default picks its own threshold.",
            orthonormal="Orthonormal (best)",
            square="Paper: TLMRI",
            ksvd="Paper: DLMRI",
        ),
        "strength": Factor("Strength", "A factor on the threshold: above 1 is smoother."),
        "n_iter": Count("Iterations", "Rounds of learning and reconstruction.", 1000),
    },
)
_ESTIMATE_NOISE = Operation(estimate_noise, {"image": inputs.as_channels})
_OPERATIONS = {
    operation.function: operation
    for operation in (DENOISE, DENOISE_TO_DISK, DENOISE_FOLDER, LEARN, RECONSTRUCT, _ESTIMATE_NOISE)
}


def operation_of(function: Callable[..., Any]) -> Operation:
    """A user's own function gets images that know their axes, and so passes those on."""
    return _OPERATIONS.get(inspect.unwrap(function)) or Operation(function)
