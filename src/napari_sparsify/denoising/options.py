"""The user's choices for denoising, checked before any work starts."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..core.checks import choice, fixed_seed, only_settings, positive_number, whole_number
from ..core.errors import InputError, InputTypeError
from ..models.learning import patch_shape
from ..models.model import MAX_ATOMS, Model
from ..models.transforms import UPDATES
from .methods import DENOISERS, method_of
from .noise.estimate import Noise, NoiseKind
from .noise.profile import NoiseProfile
from .stack import Stack

LEARNING_SETTINGS = ("patch_size", "n_atoms", "n_iter", "update")
_COMMON = {"method": None, "sigma": None, "noise": None, "strength": 1.0, "model": None, "rng": 0}


@dataclass(frozen=True)
class Options:
    """`own` has the settings that the method's `fit` takes."""

    method: str
    own: Mapping[str, Any]
    sigma: float | list[float] | None
    noise: Noise | None
    strength: float
    seed: int

    @classmethod
    def of(cls, stack: Stack, settings: Mapping[str, Any]) -> Options:
        """Check the keywords of `denoise` that `Stack.of` has left."""
        if unknown := sorted(set(settings) - {*LEARNING_SETTINGS, *_COMMON}):
            raise InputTypeError(f"{', '.join(unknown)} is not a setting here. See help(denoise).")
        _, sigma, noise, strength, model, rng = (settings.get(*item) for item in _COMMON.items())
        method = method_of(settings)
        denoiser = DENOISERS[method]
        options: dict[str, Any] = {name: settings.get(name) for name in LEARNING_SETTINGS}
        patch_size, update = options["patch_size"], options["update"]
        only_settings(method, {**options, "model": model}, denoiser.settings)
        axes = stack.frames.axes
        order = [sorted(axes.spanned).index(axis) for axis in axes.spanned]
        if patch_size is not None:
            patch = patch_shape(patch_size, tuple(axes[a].size for a in sorted(axes.spanned)))
            options["patch_size"] = [patch[place] for place in order]
        for name, most in (("n_iter", 10**6), ("n_atoms", MAX_ATOMS)):
            if options[name] is not None:
                whole_number(name, options[name], 1, most)
        if update is not None:
            choice("update", update, UPDATES)
        options = {name: value for name, value in options.items() if value is not None}
        if model is not None:
            if options:
                raise InputError(f"{', '.join(options)} only applies when no model is given.")
            if model.family is not denoiser.family:
                raise InputError(
                    f"method={method!r} cannot use a {model.kind!r} model. Leave it out."
                )
            options = {"model": _oriented(model, order)}
            patch_shape(options["model"].patch_shape, axes.spanned_shape)
        return cls(
            method,
            options,
            None if sigma is None else np.asarray(sigma).tolist(),
            _known_noise(stack, sigma, noise),
            positive_number("strength", strength, or_zero=True),
            fixed_seed(rng),
        )

    def settings(self) -> dict[str, Any]:
        """Plain values, for files and layers."""
        own = {k: repr(v) if k == "model" else np.asarray(v).tolist() for k, v in self.own.items()}
        return {
            "method": self.method,
            "sigma": self.sigma,
            "strength": self.strength,
            "rng": self.seed,
            **own,
        }


def _oriented(model: Model, order: list[int]) -> Model:
    """The model with its patch axes in the order in which slices are read."""
    if len(model.patch_shape) != len(order):
        raise InputError(
            f"The model's patches have shape {model.patch_shape}, but patches here span "
            f"{len(order)} axes. Pass axes= to match, or learn_signals with patch_shape=."
        )
    if order == sorted(order):
        return model
    atoms = model.matrix.reshape(-1, *model.patch_shape).transpose(0, *np.add(order, 1))
    return Model.of(model.kind, atoms.reshape(len(atoms), -1), atoms.shape[1:])


def _known_noise(stack: Stack, sigma: Any, noise: Noise | None) -> Noise | None:
    if noise is not None:
        if sigma is not None:
            raise InputError("Pass sigma or noise, not both.")
        if not isinstance(noise, Noise):
            raise InputTypeError(
                "noise must come from estimate_noise. For a plain number, use sigma=."
            )
        parts = len(noise.kinds[0].profiles)
        if noise.channels not in (1, stack.channels) or parts not in (1, stack.components):
            raise InputError(
                f"The noise estimate has {noise.channels * parts} channels, and the image "
                f"{stack.channels * stack.components}. Estimate it with the same channel_axis."
            )
        return noise
    if sigma is None:
        return None
    count = 3 if stack.axes.colour else stack.channels
    levels = [positive_number("sigma", s, or_zero=True) for s in np.ravel(sigma).tolist()]
    if len(levels) not in (1, count):
        raise InputError(f"sigma must be one number, or one for each of the {count} channels.")
    by_channel = [levels] if stack.axes.colour else [[level] for level in levels]
    if stack.is_complex:
        by_channel = [[level / np.sqrt(2)] * 2 for level in levels]
    profiles = [tuple(map(NoiseProfile.white, own)) for own in by_channel]
    return Noise(tuple(NoiseKind(channel, own, own) for channel, own in enumerate(profiles)))
