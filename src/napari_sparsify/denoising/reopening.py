"""A result from its saved file, with its maps, traces and ROI means and no new denoising."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path
from typing import Any

from ..core.errors import InputError
from ..core.image import Image, as_image
from ..core.runtime import ProgressOption, running
from ..core.types import PathLike
from ..io import atom_store
from ..io.formats import read_image, read_scenes
from .engine import Engine, engine_for
from .files import with_files_read
from .options import LEARNING_SETTINGS, Options
from .result import Denoised
from .stack import Stack

# The saved settings that are keywords of `denoise` as they stand.
_SAVED_KEYWORDS = (
    *("method", "sigma", "strength", "rng", "remove", "keep", "motion"),
    *("axes", "series_axis", "channel_axis", "rgb", "magnitude"),
    *LEARNING_SETTINGS,
)


def load_result(
    path: PathLike,
    image: Any,
    *,
    phase: Any = None,
    sigma: Any = None,
    noise: Any = None,
    model: Any = None,
    motion: Any = None,
    progress: ProgressOption = None,
    workers: int | None = None,
) -> Denoised:
    """Open a saved result again, to map and measure it as if `denoise` had just returned it.

    Nothing is denoised: the result's `image` is read from the file as it is needed.

    Parameters
    ----------
    path
        An OME-TIFF, OME-Zarr or NIfTI file or a store of atoms that holds a whole result.
    image
        The input that it was made from, or the name of its file. Another image is refused.
    phase, sigma, noise, model, motion
        The phase, map of the noise, noise estimate, model or `Motion` that `denoise` was given, if
        any. The file has all other settings.
    progress, workers
        As in `denoise`.
    """
    path = Path(path).expanduser()
    with running(progress, workers):
        saved = read_image(path, lazy=True)
        if "measured_noise" not in saved.settings or saved.settings.get("registered"):
            held = "a registered copy" if saved.settings.get("registered") else "no record"
            raise InputError(
                f"{path.name} holds {held} of a result. Pass the denoised image itself."
            )
        given = {"phase": phase, "sigma": sigma, "noise": noise, "model": model, "motion": motion}
        if (
            motion is None
            and saved.settings.get("motion") == "given"
            and atom_store.has_atoms_ending(path)
        ):
            given["motion"] = path
        settings = _settings_of(saved, {k: v for k, v in given.items() if v is not None}, path)
        stack = _stack_of(as_image(image), saved, settings, path)
        engine = engine_for(stack, Options.of(stack, settings), starts_workers=False)
        result = saved_result(engine, path)
        used = {name: saved.settings.get(name, value) for name, value in result.settings.items()}
        return replace(result, settings=used)


def _settings_of(saved: Image, given: dict[str, Any], path: Path) -> dict[str, Any]:
    """Return the keywords of `denoise` that made a result: those saved, and those `given` again.

    It refuses if one that a file cannot hold, such as a model, was used and is not given.
    """
    settings = {name: saved.settings[name] for name in _SAVED_KEYWORDS if name in saved.settings}
    if saved.axes.colour:
        del settings["channel_axis"]
    was_given = {
        "sigma": saved.settings.get("sigma") == "map",
        "noise": "noise" in saved.settings,
        "model": "model" in saved.settings,
        "motion": saved.settings.get("motion") == "given",
    }
    if needed := [name for name in was_given if was_given[name] and name not in given]:
        raise InputError(f"{path.name} was made with a {needed[0]}= of its own. Pass that again.")
    return with_files_read(settings | given)


def _stack_of(image: Image, saved: Image, settings: dict[str, Any], path: Path) -> Stack:
    """Return the input `image` as a stack, with the axes of the `saved` result.

    It refuses another image than the result was made from, one that is itself a result, and a
    complex one whose result was saved as real. `path` is only named in those messages.
    """
    if saved.shape != image.shape:
        shapes = f"{path.name} has shape {saved.shape}, and the image {image.shape}."
        raise InputError(f"{shapes} Pass the image that it was made from.")
    axes = replace(saved.axes, provenance=image.axes.provenance)
    stack = Stack.of(replace(image, axes=axes), settings)
    stack.require_raw()
    if saved.settings.get("input", stack.fingerprint) != stack.fingerprint:
        raise InputError(
            f"{path.name} was made from other data. Choose that image, with any phase that it had."
        )
    if stack.is_complex and saved.dtype.kind != "c":
        raise InputError(f"{path.name} holds only the magnitude or the phase of a complex result.")
    return stack


def saved_result(engine: Engine, path: Path) -> Denoised:
    """Return this engine's result, with its image read lazily from the file at `path`.

    A store of atoms also holds the motion, which the engine then takes as given.
    """
    stored = read_scenes(path)[0].image
    if atom_store.record_of(path):
        engine.motion.given = atom_store.load_motion(path)
    return replace(Denoised.of(engine, stored.data), coarser=stored.coarser)
