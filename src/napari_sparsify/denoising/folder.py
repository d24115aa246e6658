"""Denoising every TIFF in a folder."""

import hashlib
import itertools
import json
import math
import time
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import tifffile

from ..core.checks import choice
from ..core.errors import FileError, InputError
from ..core.files import append_csv
from ..core.runtime import ProgressOption, portion, running, steps
from ..core.tiff import (
    TIFF_SUFFIXES,
    Calibration,
    patch_axes,
    read_tiff,
    saved_settings,
    write_ome_tiff,
)
from ..core.types import Array, PathLike
from ..models.model import load_model
from .api import denoise
from .methods import DENOISERS
from .noise import Noise, NoiseGroup, load_noise
from .recipe import Recipe
from .survey import Stack, measure_blocks

LOG_NAME = "denoise-log.csv"
_SUFFIX = ".denoised.ome.tif"
_POOLED_FILES = 12
# Whether the noise estimate and the model are shared.
SHARING = {
    "none": (False, False),
    "noise": (True, False),
    "model": (False, True),
    "both": (True, True),
}


def denoise_folder(
    source: PathLike,
    destination: PathLike,
    *,
    share: str = "none",
    progress: ProgressOption = None,
    workers: int | None = None,
    **settings: Any,
) -> list[dict[str, Any]]:
    """Denoise each TIFF in `source` to ``<name>.denoised.ome.tif`` in `destination`.

    A file that cannot be read is logged and passed over. Nothing is overwritten, so the same
    call resumes an interrupted run. Axes and voxel sizes come from each file.

    Parameters
    ----------
    share
        "noise", "model" or "both" fits these once, to a sample of all files, so that control and
        treated samples are filtered alike; they are saved in `destination`. "none" fits each file.
    progress, workers, **settings
        As in `denoise`.

    Returns
    -------
    One row for each file, as also appended to ``denoise-log.csv``.
    """
    source, destination = Path(source).expanduser(), Path(destination).expanduser()
    share_noise, share_model = choice("share", share, SHARING)
    if not source.is_dir():
        raise InputError(f"{source} is not a folder.")
    files = sorted(
        file
        for file in source.iterdir()
        if file.suffix.lower() in TIFF_SUFFIXES
        and not file.name.startswith(".")
        and not file.name.endswith(_SUFFIX)
    )
    if not files:
        raise InputError(f"{source} holds no .tif or .tiff files.")
    with running(progress, workers):
        with portion(0.05):
            first = next(_stacks(files, settings), None)
            if first is not None:
                Recipe.of(first, **_recipe_settings(settings))  # a bad setting fails once, here
            destination.mkdir(parents=True, exist_ok=True)
            if first is not None and share != "none":
                settings = _with_shared(files, destination, settings, share_noise, share_model)
        stems = Counter(_stem(file).lower() for file in files)
        rows = []
        with portion(0.95):
            for file in steps(files):
                name = _stem(file) if stems[_stem(file).lower()] == 1 else file.name
                rows.append(_denoise_file(file, destination / f"{name}{_SUFFIX}", settings))
                append_csv(destination / LOG_NAME, rows[-1:])
        return rows


def _stem(file: Path) -> str:
    return file.stem.removesuffix(".ome")


def _layout_settings(
    image: Array, calibration: Calibration, settings: dict[str, Any]
) -> dict[str, Any]:
    """The user's axes if any were given, else the file's."""
    given: dict[str, Any] = {
        name: settings[name] for name in ("axes", "channel_axis", "rgb") if name in settings
    }
    if given:
        return {"axes": None, "channel_axis": "auto", "rgb": None, **given}
    return patch_axes(calibration.axes, image.shape)


def _recipe_settings(settings: dict[str, Any]) -> dict[str, Any]:
    return {k: v for k, v in settings.items() if k not in ("axes", "channel_axis", "rgb")}


def _stacks(files: list[Path], settings: dict[str, Any]) -> Iterator[Stack]:
    for file in files:
        try:
            image, calibration = read_tiff(file)
            yield Stack.of(image, **_layout_settings(image, calibration, settings))
        except ValueError:
            continue  # reported in its turn


def _with_shared(
    files: list[Path],
    destination: Path,
    settings: dict[str, Any],
    share_noise: bool,
    share_model: bool,
) -> dict[str, Any]:
    """Fit what is shared to pooled samples, unless an earlier run has already saved it."""
    noise_path, model_path = destination / "shared-noise.npz", destination / "shared-model.npz"
    stacks = _stacks(files[:: math.ceil(len(files) / _POOLED_FILES)], settings)
    first = next(stacks, None) or next(_stacks(files, settings))
    recipe = Recipe.of(first, **_recipe_settings(settings))
    share_noise &= recipe.noise is None
    share_model &= "model" in DENOISERS[recipe.method].settings and "model" not in recipe.options
    if (share_noise and not noise_path.exists()) or (share_model and not model_path.exists()):
        pools: list[list[Array]] = [[] for _ in range(first.channels)]
        for stack in itertools.chain([first], stacks):
            kind = (stack.channels, stack.components, len(stack.layout.axes))
            if kind == (first.channels, first.components, len(first.layout.axes)):
                for channel, pool in enumerate(pools):
                    pool += stack.sample(stack.sample_indices(channel)[::8], 2**18)
        profiles = [measure_blocks(pool, flat=first.is_complex) for pool in pools]
        noise = Noise(tuple(NoiseGroup(c, own, own) for c, own in enumerate(profiles)))
        if share_noise and not noise_path.exists():
            noise.save(noise_path)
        if share_model and not model_path.exists():
            group = (recipe.noise or noise).groups[0]
            replace(recipe, strength=1.0).fit(first, group, pools[0]).prior.models[0].save(
                model_path
            )
    shared = {**settings, "method": recipe.method}
    if share_noise:
        shared["noise"] = load_noise(noise_path)
    if share_model:
        shared = {k: v for k, v in shared.items() if k not in recipe.options}
        shared["model"] = load_model(model_path)
    return shared


def _digest(file: Path, settings: dict[str, Any]) -> str:
    """Stands for one file's input and settings, to tell a finished output from a stale one."""

    def plain(value: Any) -> Any:
        if isinstance(value, Noise):
            return value.as_lists()
        return np.asarray(getattr(value, "matrices", value)).astype(str).tolist()

    with file.open("rb") as stream:
        digest = hashlib.file_digest(stream, "sha256")
    digest.update(json.dumps(settings, default=plain, sort_keys=True).encode())
    return digest.hexdigest()


def _denoise_file(file: Path, output: Path, settings: dict[str, Any]) -> dict[str, Any]:
    row = {
        "file": file.name,
        "output": output.name,
        "status": "done",
        "method": "",
        "sigma": "",
        "seconds": "",
        "note": "",
    }
    started = time.perf_counter()
    try:
        job = _digest(file, settings)
        if output.exists():
            with tifffile.TiffFile(output) as tiff:
                if (saved_settings(tiff) or {}).get("settings", {}).get("job") != job:
                    raise FileError(
                        "The output exists, from other data or settings. It was left as it is."
                    )
            return {**row, "status": "already done"}
        image, calibration = read_tiff(file)
        layout = _layout_settings(image, calibration, settings)
        result = denoise(image, **{"spacing": calibration.spacing, **settings, **layout})
        named = Calibration.of(
            result.layout, calibration.axes, result.settings["spacing"], calibration.unit
        )
        named = named if "spacing" in settings else replace(calibration, axes=named.axes)
        write_ome_tiff(
            output, result.image, named, {**result.settings, "source": file.name, "job": job}
        )
    except (ValueError, TypeError, OSError, MemoryError) as error:
        return {**row, "output": "", "status": "failed", "note": str(error) or type(error).__name__}
    sigma = " ".join(f"{level:.4g}" for level in np.atleast_1d(result.noise.sigma))
    seconds = round(time.perf_counter() - started, 2)
    return {**row, "method": result.settings["method"], "sigma": sigma, "seconds": seconds}
