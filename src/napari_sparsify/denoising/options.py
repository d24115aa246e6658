"""The user's choices for denoising, checked before any work starts."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ..core.algebra import root_mean_square
from ..core.arrays import as_source, load
from ..core.checks import choice, fixed_seed, only_settings, positive_number, whole_number
from ..core.errors import InputError, InputTypeError
from ..core.types import Source
from ..models.learning import patch_shape
from ..models.model import MAX_ATOMS, Model
from ..models.union import Union
from ..motion.guide import Guide
from ..motion.motion import Motion, separately_moving_axes
from ..noise.estimate import Noise, NoiseGroup
from ..noise.findings import Choices
from ..noise.profile import NoiseProfile
from ..papers.transform_learning import UPDATES
from .methods import DENOISERS, method_of
from .stack import IMAGE_KEYWORDS, Stack

LEARNING_SETTINGS = ("patch_size", "n_atoms", "n_iter", "update")
_COMMON = ("method", "sigma", "noise", "remove", "keep", "strength", "model", "motion", "rng")


@dataclass(frozen=True)
class Options:
    """The checked keywords of `denoise` that say what to do with the image.

    Attributes
    ----------
    method, method_settings
        A name in `DENOISERS`, and the keywords for that method's `fit`.
    sigma
        The noise's standard deviation as the user gave it, in the image's units: a number, or one
        for each channel. It is "map" for a map, and None if none was given.
    sigma_map
        Where `sigma` is "map", that map in the image's shape.
    noise
        The noise that was given, or the white noise that `sigma` stands for. For a map, this has
        its overall level. None means that the noise is to be measured.
    choices
        The kinds of noise to remove and to keep.
    strength, seed
        The factor on the noise's standard deviation, and the seed that `rng` gave.
    motion
        The motion that was given, a `Guide` for estimating it, or None for no registration.
    union
        A union that was given as the model. It filters the series, and the series's mean image
        still learns a model of its own.
    """

    method: str
    method_settings: Mapping[str, Any]
    sigma: float | list[float] | str | None
    sigma_map: Source | None
    noise: Noise | None
    choices: Choices
    strength: float
    seed: int
    motion: Motion | Guide | None
    union: Union | None = None

    @classmethod
    def of(cls, stack: Stack, settings: Mapping[str, Any]) -> Options:
        """Check the keywords of `denoise` against the image, and return them as options.

        Files must have been read by `with_files_read`. The `IMAGE_KEYWORDS` are ignored.
        """
        if unknown := sorted(set(settings) - {*IMAGE_KEYWORDS, *LEARNING_SETTINGS, *_COMMON}):
            raise InputTypeError(f"{', '.join(unknown)} is not a setting here. See help(denoise).")
        sigma, noise, model = map(settings.get, ("sigma", "noise", "model"))
        method = method_of(settings)
        denoiser = DENOISERS[method]
        union = model if isinstance(model, Union) else None
        if union is not None:
            _check_union(stack, union, method)
            model = None
        options: dict[str, Any] = {name: settings.get(name) for name in LEARNING_SETTINGS}
        patch_size, update = options["patch_size"], options["update"]
        only_settings(method, {**options, "model": model}, denoiser.settings)
        axes = stack.frames.axes
        # Users give patch axes in the array's order, but slices are read with their plane last.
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
        choices = Choices.of(settings.get("remove"), settings.get("keep"))
        if sigma is not None and noise is not None:
            raise InputError("Pass sigma or noise, not both.")
        if (sigma_map := _sigma_map(stack, sigma)) is not None:
            sigma, noise = "map", _white_noise(stack, _levels_of(stack, sigma_map))
        elif sigma is not None:
            sigma, noise = np.asarray(sigma).tolist(), _white_noise(stack, sigma)
        if noise is not None:
            _check_noise(stack, noise, choices, white=sigma is not None)
        return cls(
            method,
            options,
            sigma,
            sigma_map,
            noise,
            choices,
            positive_number("strength", settings.get("strength", 1.0), or_zero=True),
            fixed_seed(settings.get("rng", 0)),
            _motion_for(stack, settings.get("motion", "auto")),
            union,
        )

    @property
    def model(self) -> Model | None:
        """The model of patches or the union that the user gave, or None."""
        return self.union or self.method_settings.get("model")

    @property
    def motion_setting(self) -> str | None:
        """The motion as it is saved in a result's settings: "auto", "given" or None."""
        if self.motion is None:
            return None
        return "given" if isinstance(self.motion, Motion) else "auto"

    def settings(self) -> dict[str, Any]:
        """Return the options as plain values, for files and layers, without noise and motion.

        The keys are keywords of `denoise`. A given model appears only as its `repr`.
        """
        learning = {
            k: np.asarray(v).tolist() for k, v in self.method_settings.items() if k != "model"
        }
        return {
            "method": self.method,
            "sigma": self.sigma,
            "strength": self.strength,
            "rng": self.seed,
            **{name: list(kinds) for name, kinds in vars(self.choices).items() if kinds},
            **learning,
            **({} if self.model is None else {"model": repr(self.model)}),
        }


def _motion_for(stack: Stack, motion: Any) -> Motion | Guide | None:
    """Check the user's `motion` against the image, and return it as `Options.motion` holds it."""
    if isinstance(motion, Motion):
        axes = motion.axes
        if (axes.shape, axes.spanned) != (stack.axes.shape, stack.axes.spanned):
            raise InputError(
                f"The motion is for a movie of shape {axes.shape} whose frames span axes "
                f"{axes.spanned[1:]}. Pass that movie, with the same axes as to register."
            )
        if separately_moving_axes(axes) != separately_moving_axes(stack.axes):
            raise InputError(
                "The motion was found with other channels. Pass the same channel_axis."
            )
        return motion
    if not (motion is None or (isinstance(motion, str) and motion == "auto")):
        raise InputError(
            f"motion must be 'auto', or None to turn it off, or come from register, not {motion!r}."
        )
    return None if motion is None else Guide()


def _check_union(stack: Stack, union: Union, method: str) -> None:
    """Raise `InputError` unless this `method` can filter this image with the given `union`."""
    if not DENOISERS[method].learns or DENOISERS[method].along_series is None:
        raise InputError(f"method={method!r} cannot use a 'union' model. Leave it out.")
    if stack.series is None:
        raise InputError(
            "A union is a model of movies, and this image has no series. If it is a movie, pass "
            "axis_names= or series_axis=. Otherwise leave model= out."
        )
    if len(union.patch_shape) != len(stack.axes.spanned):
        kinds = {3: "flat frames", 4: "volumes"}
        raise InputError(
            f"The union was learned from a series of {kinds[len(union.patch_shape)]}, and this is "
            f"one of {kinds[len(stack.axes.spanned)]}. Pass axes= to match, or leave model= out."
        )


def _oriented(model: Model, order: list[int]) -> Model:
    """Return the model with its patch axes in the `order` in which slices are read.

    Its axis n is the given model's axis ``order[n]``. A model with another number of axes is
    refused.
    """
    if len(model.patch_shape) != len(order):
        raise InputError(
            f"The model's patches have shape {model.patch_shape}, but patches here span "
            f"{len(order)} axes. Pass axes= to match, or learn_signals with patch_shape=."
        )
    if order == sorted(order):
        return model
    atoms = model.matrix.reshape(-1, *model.patch_shape).transpose(0, *np.add(order, 1))
    return Model.of(model.kind, atoms.reshape(len(atoms), -1), atoms.shape[1:])


def _check_noise(stack: Stack, noise: Noise, choices: Choices, *, white: bool) -> None:
    """Refuse a given `noise` that does not suit the image's channels, or ``remove=['grain']``.

    Grain is noise that neighbouring pixels share. `white` is True if the noise was made from the
    user's `sigma`.
    """
    if not isinstance(noise, Noise):
        raise InputTypeError("noise must come from estimate_noise. For a plain number, use sigma=.")
    parts = len(noise.kinds[0].profiles)
    if noise.channels not in (1, stack.channels) or parts not in (1, stack.components):
        raise InputError(
            f"The noise estimate has {noise.channels * parts} channels, and the image "
            f"{stack.channels * stack.components}. Estimate it with the same channel_axis."
        )
    kept = any(finding.kind == "grain" and not finding.reason for finding in noise.findings)
    if "grain" in choices.remove and white:
        raise InputError(
            "sigma= means white noise, which has no grain. Leave it out to remove that."
        )
    if "grain" in choices.remove and kept:
        raise InputError("This estimate keeps the grain. Estimate it again with remove=['grain'].")


def _sigma_map(stack: Stack, sigma: Any) -> Source | None:
    """Return `sigma` in the image's shape if it is a map, of the image or of a frame; else None.

    An array with under two axes, or with no more values than 3 or the number of channels, is taken
    as a list of levels and gives None. Any other that does not fit the image is refused.
    """
    sigma = as_source(sigma, "sigma") if hasattr(sigma, "shape") or np.ndim(sigma) > 1 else None
    axes = stack.frames.axes
    if sigma is None or len(sigma.shape) < 2 or math.prod(sigma.shape) <= max(stack.channels, 3):
        return None
    if np.dtype(sigma.dtype).kind == "c":
        raise InputTypeError("sigma must be real: the deviation of both parts together.")
    if sigma.shape == axes.shape:
        return sigma
    for places in (range(len(axes)), sorted(axes.spanned), sorted(axes.plane)):
        if len(places) == len(sigma.shape):
            sides = dict(zip(places, sigma.shape, strict=True))
            if all(side in (1, axes[place].size) for place, side in sides.items()):
                shape = [sides.get(place, 1) for place in range(len(axes))]
                return np.broadcast_to(load(sigma[...]).reshape(shape), axes.shape)
    raise InputError(
        f"A map for sigma needs the image's shape, {axes.shape}, or one frame's, not {sigma.shape}."
    )


def _levels_of(stack: Stack, sigma_map: Source) -> list[float]:
    """Return the root mean square of a map's positive values, in each channel or colour.

    Only a sample of the map is read. Negative values in that are refused.
    """
    maps = replace(stack, source=sigma_map)
    levels = []
    for channel in range(stack.channels):
        blocks = maps.sample(maps.sample_indices(channel))
        parts = np.nan_to_num(np.hstack([block.reshape(len(block), -1) for block in blocks]))
        if parts.min() < 0:
            raise InputError("The map for sigma has negative values. It must hold deviations.")
        levels += [root_mean_square(part[part > 0]) for part in parts]
    return levels


def _white_noise(stack: Stack, sigma: Any) -> Noise:
    """Return white noise of this `sigma`. A complex image's two parts share its variance."""
    count = 3 if stack.axes.colour else stack.channels
    levels = [positive_number("sigma", s, or_zero=True) for s in np.ravel(sigma).tolist()]
    if len(levels) not in (1, count):
        raise InputError(
            f"sigma must be one number, one for each of the {count} channels, or a map."
        )
    by_channel = [levels] if stack.axes.colour else [[level] for level in levels]
    if stack.is_complex:
        by_channel = [[level / np.sqrt(2)] * 2 for level in levels]
    profiles = [tuple(map(NoiseProfile.white, sigmas)) for sigmas in by_channel]
    return Noise(tuple(NoiseGroup(channel, parts, parts) for channel, parts in enumerate(profiles)))
