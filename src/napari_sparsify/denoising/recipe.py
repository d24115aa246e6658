"""The user's choices for denoising, checked before any work starts."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from ..core.checks import choice, fixed_seed, only_settings, positive_number, whole_number
from ..core.errors import InputError, InputTypeError
from ..core.types import Array, Seed
from ..models.learning import patch_shape
from ..models.methods import TRANSFORM
from ..models.model import MAX_ATOMS, Model
from ..models.transforms import UPDATES
from .conditioning import Conditioner
from .methods import DEFAULT_METHOD, DENOISERS
from .noise import Noise, NoiseGroup
from .plan import Plan
from .profile import NoiseProfile
from .survey import Stack


@dataclass(frozen=True)
class Recipe:
    method: str
    options: Mapping[str, Any]
    sigma: float | list[float] | None
    noise: Noise | None
    strength: float
    spacing: tuple[float, ...] | None
    seed: int

    @classmethod
    def of(
        cls,
        stack: Stack,
        *,
        method: str | None = None,
        sigma: float | Sequence[float] | Array | None = None,
        noise: Noise | None = None,
        strength: float = 1.0,
        model: Model | None = None,
        spacing: Sequence[float] | None = None,
        patch_size: int | Sequence[int] | None = None,
        n_atoms: int | None = None,
        n_iter: int | None = None,
        update: str | None = None,
        rng: Seed = 0,
    ) -> Recipe:
        if model is not None and not isinstance(model, Model):
            raise InputTypeError("model must be a Model from learn or load_model.")
        if method is None:
            method = DEFAULT_METHOD if model is None or model.family is TRANSFORM else model.kind
        denoiser = choice("method", method, DENOISERS)
        options: dict[str, Any] = {
            "patch_size": patch_size,
            "n_atoms": n_atoms,
            "n_iter": n_iter,
            "update": update,
        }
        only_settings(method, {**options, "model": model}, denoiser.settings)
        layout = stack.layout
        order = [sorted(layout.axes).index(axis) for axis in layout.axes]
        if patch_size is not None:
            patch = patch_shape(patch_size, tuple(layout.shape[a] for a in sorted(layout.axes)))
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
            patch_shape(options["model"].patch_shape, layout.spatial_shape)
        return cls(
            method,
            options,
            None if sigma is None else np.asarray(sigma).tolist(),
            _known_noise(stack, sigma, noise),
            positive_number("strength", strength, or_zero=True),
            _spacing(stack, spacing),
            fixed_seed(rng),
        )

    def fit(self, stack: Stack, group: NoiseGroup, blocks: list[Array]) -> Plan:
        denoiser = DENOISERS[self.method]
        profiles = [profile.scaled(self.strength) for profile in group.profiles]
        profiles *= stack.components // len(profiles)
        conditioner = Conditioner.fit(blocks, profiles, blind=self.sigma is None)
        spacing = tuple(self.spacing[a] if self.spacing else 1.0 for a in stack.layout.axes)
        fit_filter = partial(denoiser.fit, **self.options)
        shape = stack.layout.spatial_shape
        return Plan.fit(
            blocks, conditioner, fit_filter, shape, spacing, self.seed, denoiser.keeps_flux
        )

    def settings(self, stack: Stack) -> dict[str, Any]:
        """Plain values, for files and layers."""
        options = {
            k: repr(v) if k == "model" else np.asarray(v).tolist() for k, v in self.options.items()
        }
        return {
            "method": self.method,
            "sigma": self.sigma,
            "strength": self.strength,
            "axes": sorted(stack.layout.axes),
            "channel_axis": stack.layout.channel_axis,
            "rgb": stack.layout.colour,
            "spacing": self.spacing and list(self.spacing),
            "rng": self.seed,
            **options,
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
        parts = len(noise.groups[0].profiles)
        if noise.channels not in (1, stack.channels) or parts not in (1, stack.components):
            raise InputError(
                f"The noise estimate has {noise.channels * parts} channels, and the image "
                f"{stack.channels * stack.components}. Estimate it with the same channel_axis."
            )
        return noise
    if sigma is None:
        return None
    count = 3 if stack.layout.colour else stack.channels
    levels = [positive_number("sigma", s, or_zero=True) for s in np.ravel(sigma).tolist()]
    if len(levels) not in (1, count):
        raise InputError(f"sigma must be one number, or one for each of the {count} channels.")
    by_channel = [levels] if stack.layout.colour else [[level] for level in levels]
    if stack.is_complex:
        by_channel = [[level / np.sqrt(2)] * 2 for level in levels]
    profiles = [tuple(map(NoiseProfile.white, own)) for own in by_channel]
    return Noise(tuple(NoiseGroup(channel, own, own) for channel, own in enumerate(profiles)))


def _spacing(stack: Stack, spacing: Sequence[float] | None) -> tuple[float, ...] | None:
    """One value for each axis of the array."""
    if spacing is None:
        return None
    values = [positive_number("spacing", step) for step in np.ravel(spacing).tolist()]
    layout = stack.layout
    every = range(len(layout.shape))
    for axes in (every, [a for a in every if a != layout.channel_axis], sorted(layout.axes)):
        if len(values) == len(axes):
            steps = dict(zip(axes, values, strict=True))
            return tuple(steps.get(axis, 1.0) for axis in every)
    raise InputError("spacing needs a value for each axis of the image, or for each of axes.")
