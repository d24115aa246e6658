"""One noise estimate and one model for a folder's files, as far as they suit each file."""

from __future__ import annotations

import json
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from ...core.errors import InputError
from ...core.files import read_json
from ...core.output import replacing
from ...core.types import Array
from ...io.model_file import load_model
from ...models.model import Model
from ...noise.estimate import Noise, NoiseGroup, load_noise
from ...noise.findings import Choices
from ..fitting import fit_plan
from ..methods import DENOISERS
from ..options import LEARNING_SETTINGS, Options
from ..stack import LEAST_SAMPLE_PIXELS, Stack
from ..survey import Signature, disagreement, group_by_noise, measure_blocks, signature_of

# For each value of `share`: whether the noise estimate is shared, and whether the model is.
SHARING = {
    "none": (False, False),
    "noise": (True, False),
    "model": (False, True),
    "both": (True, True),
}
_NOISE_NAME = "shared-noise.npz"
_SETTINGS_NAME = "shared-settings.json"
# A file gives up to this many slices of each channel to the pools.
_SLICES_A_FILE = 2


@dataclass
class _Pool:
    """Samples of one channel, from the files whose noise agrees there.

    `blocks` are as `Stack.sample` gives them. `stack` and `signature` are those of the first
    sample, and the stack has its axes and type but no pixels.
    """

    stack: Stack
    channel: int
    signature: Signature
    blocks: list[Array]

    @property
    def layout(self) -> tuple[int, int, bool]:
        """What samples must share: the channel, the number of axes, and whether it is a series."""
        return self.channel, self.blocks[0].ndim, self.stack.series is None

    def agrees_with(self, other: _Pool) -> bool:
        alike = self.layout == other.layout
        return alike and disagreement(self.stack, self.signature, other.signature) <= 1

    def measured(self, choices: Choices) -> NoiseGroup:
        """Measure the pool's noise in full, with the user's `choices` of what to remove or keep."""
        profiles = measure_blocks(self.stack, self.blocks, choices)
        return NoiseGroup(self.channel, profiles, self.signature)


def _pools(stacks: Iterable[Stack]) -> list[_Pool]:
    """Sample the images, and pool the slices whose noise agrees: by channel, largest first."""
    samples = []
    for stack in stacks:
        for channel in range(stack.channels):
            indices = stack.sample_indices(channel)
            for index in indices[:: -(-len(indices) // _SLICES_A_FILE)]:
                blocks = stack.sample([index], LEAST_SAMPLE_PIXELS)
                # The pool needs the image's axes and type, and not its pixels.
                light = replace(stack, source=np.empty(0, stack.source.dtype))
                samples.append(_Pool(light, channel, signature_of(stack, index), blocks))
    pools = [
        replace(group[0], blocks=[block for pool in group for block in pool.blocks])
        for group in group_by_noise(samples, lambda pool: pool.signature, _Pool.agrees_with)
    ]
    return sorted(pools, key=lambda pool: (pool.channel, -len(pool.blocks)))


@dataclass
class Shared:
    """What the files of a folder run share. With no arguments, that is nothing.

    Attributes
    ----------
    noise
        The noise estimate, with a kind for each group of files that differ in their noise.
    models
        A model for flat images and one for volumes, by the number of axes that its patches span.
    """

    noise: Noise | None = None
    models: dict[int, Model] = field(default_factory=dict)

    @classmethod
    def fit(
        cls, stacks: Iterable[Stack], options: Options, folder: Path, noise: bool, model: bool
    ) -> Shared:
        """Load what an earlier run saved in `folder`, and fit and save the rest from `stacks`.

        `noise` and `model` say which of the two are to be shared. One that the `options` already
        give is not, and neither is a model for a method that takes none.
        """
        shared = cls()
        noise &= options.noise is None
        model &= "model" in DENOISERS[options.method].settings and options.model is None
        pools = _pools(stacks) if noise or model else []
        if noise and pools:
            if not (folder / _NOISE_NAME).exists():
                Noise(tuple(pool.measured(options.choices) for pool in pools)).save(
                    folder / _NOISE_NAME
                )
            shared.noise = load_noise(folder / _NOISE_NAME)
        if model:
            shared._fit_models(pools, options, folder)
        return shared

    def _fit_models(self, pools: list[_Pool], options: Options, folder: Path) -> None:
        """Load `models` from `folder`, and learn and save one for any other number of axes.

        Each is learned from the first of the `pools` with that many axes, at a strength of 1. Saved
        models that were learned with other settings are refused.
        """
        saved = sorted(folder.glob("shared-model*.npz"))
        self.models = {len(model.patch_shape): model for model in map(load_model, saved)}
        asked = {
            name: value
            for name, value in options.settings().items()
            if name in options.method_settings
        }
        asked["family"] = DENOISERS[options.method].family.name
        record = folder / _SETTINGS_NAME
        before = read_json(record) if saved and record.exists() else {"family": asked["family"]}
        if saved and before != asked:
            raise InputError(
                f"{folder} has a shared model that was learned with other settings, {before}. "
                "Repeat those, or choose another destination."
            )
        if not saved:
            with replacing(record) as scratch:
                scratch.write_text(json.dumps(asked))
        for pool in pools:
            ndim = len(pool.stack.frames.axes.spanned)
            patch_size = options.method_settings.get("patch_size")
            if ndim not in self.models and (patch_size is None or len(patch_size) >= ndim):
                kind = options.noise.kinds[0] if options.noise else pool.measured(options.choices)
                plan = fit_plan(
                    pool.stack, replace(options, strength=1.0), kind.profiles, pool.blocks
                )
                name = f"shared-model-{ndim}d.npz" if self.models else "shared-model.npz"
                plan.prior.models[0].save(folder / name)
                self.models[ndim] = load_model(folder / name)

    def for_image(self, stack: Stack, settings: dict[str, Any]) -> tuple[dict[str, Any], str]:
        """Return the keywords of `denoise` with whatever shared noise and model suit this image.

        The second value is a note for the log on what did not suit it, or "".

        A shared model takes the place of any `LEARNING_SETTINGS`. The image's noise is sampled to
        tell whether the shared estimate suits it.
        """
        notes = []
        if self.noise is not None:
            if (noise := self._noise_for(stack)) is None:
                notes.append(
                    "Its noise is unlike the shared estimate, so it was measured by itself."
                )
            else:
                settings = {**settings, "noise": noise}
                if len(self.noise.kinds) > self.noise.channels:
                    notes.append("The files differ in noise. It shares that of those like it.")
        if self.models:
            shape = stack.frames.axes.spanned_shape
            model = self.models.get(len(shape))
            if model is None or any(map(int.__gt__, model.patch_shape, shape)):
                notes.append("No shared model fits its axes, so it learned its own.")
            else:
                settings = {k: v for k, v in settings.items() if k not in LEARNING_SETTINGS}
                settings["model"] = model
        return settings, " ".join(notes)

    def _noise_for(self, stack: Stack) -> Noise | None:
        """Return the shared kinds of noise that the image has, or None if a slice has another."""
        assert self.noise is not None
        kinds = self.noise.kinds
        used = set()
        for channel in range(stack.channels):
            for index in stack.sample_indices(channel):
                signature = signature_of(stack, index)
                candidates = [n for n, kind in enumerate(kinds) if kind.channel == channel]
                fits = [
                    n for n in candidates if disagreement(stack, signature, kinds[n].signature) <= 1
                ]
                if not fits:
                    return None
                used.add(fits[0])
        return Noise(tuple(kinds[number] for number in sorted(used)))
