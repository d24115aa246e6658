"""Denoising just the part of an array that is on screen."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ..core.arrays import load
from ..core.runtime import ProgressOption, running
from ..core.types import Array, Region, Source
from .api import denoise
from .fitted import Fitted
from .recipe import Recipe
from .survey import Stack, survey


@dataclass
class Previewer:
    """Gives what the full run would give in a region, fitting again only when settings change."""

    image: Source
    _surveys: dict[Any, Any] = field(default_factory=dict)
    _last: tuple[Mapping[str, Any], Fitted] | None = None

    def exact(
        self, key: Region, settings: Mapping[str, Any], progress: ProgressOption = None
    ) -> Array:
        with running(progress):
            if self._last is None or self._last[0] != settings:
                options = dict(settings)
                stack = Stack.of(
                    self.image, *(options.pop(k) for k in ("axes", "channel_axis", "rgb"))
                )
                recipe = Recipe.of(stack, **options)
                if recipe.noise is None and stack.layout not in self._surveys:
                    self._surveys[stack.layout] = survey(stack)
                self._last = settings, Fitted.of(stack, recipe, self._surveys.get(stack.layout))
            return self._last[1].denoise(key)

    def rough(
        self, key: Region, settings: Mapping[str, Any], progress: ProgressOption = None
    ) -> Array:
        """A quick first look, from the region alone and in its plane."""
        sigma = settings.get("sigma")
        return np.asarray(
            denoise(
                load(self.image[key]),
                method="dct",
                sigma=sigma,
                strength=settings.get("strength", 1.0),
                rgb=settings["rgb"],
                progress=progress,
            ).image
        )
