"""The paragraph that says, for a paper, how an image was denoised."""

from collections.abc import Mapping
from typing import Any

from ..models import citations
from ..models.model import Model
from ..motion.motion import Motion
from ..series.prior import SeriesPrior, can_blend
from .engine import Engine
from .methods import DENOISERS


def methods_text(
    engine: Engine, model: Model, settings: Mapping[str, Any], motion: Motion | None
) -> str:
    """Return a paragraph on how an image was denoised, with the settings and the papers to cite.

    `model` is the patches' model, and `settings` are the result's. `motion` is None if it is not
    known, as for a lazy result that has not read all its frames.
    """
    what, papers = citations.MODELS[model.kind]
    learned = (
        "learned from the image"
        if "model" not in engine.planner.options.method_settings
        else "learned beforehand"
    )
    shrinkage = f"by shrinkage in {what} of {'×'.join(map(str, model.patch_shape))} patches"
    if model.kind != "dct":
        shrinkage += f" {learned}"
    if settings["method"] == "nonlocal":
        shrinkage += ", followed by filtering groups of similar patches"
    shrinkage += "."
    sentences = [f"Images were denoised with {citations.SOFTWARE}, {shrinkage}"]
    if engine.stack.series is not None:
        sentences = _series_sentences(engine, shrinkage, settings, motion)
    sentences.append(
        f"The noise was {'measured from the image' if settings['sigma'] is None else 'taken'} "
        f"as: {engine.planner.noise.describe()}."
    )
    if settings["magnitude"]:
        sentences.append("The noise floor of the magnitudes was taken out.")
    if "hot_pixels" in settings.get("remove", ()):
        sentences.append("Hot pixels were replaced.")
    described = ("spacing", "unit", "rgb", "magnitude")
    listed = {name: value for name, value in settings.items() if name not in described}
    if engine.stack.series is not None and DENOISERS[settings["method"]].learns:
        papers = papers + citations.MODELS["union"][1]
    return citations.paragraph(
        sentences, listed, papers + citations.DENOISERS.get(settings["method"], [])
    )


def _series_sentences(
    engine: Engine, shrinkage: str, settings: Mapping[str, Any], motion: Motion | None
) -> list[str]:
    """Return the sentences on a series. `shrinkage` ends "The mean image was denoised"."""
    frames, *frame_shape = engine.stack.axes.spanned_shape
    window = engine.schedule.batches.block_shape[engine.stack.axes.spanned[0]]
    prior = engine.planner.plans[0].prior
    assert isinstance(prior, SeriesPrior)
    tile = "×".join(map(str, map(min, prior.low_rank.tile, frame_shape)))
    followed = "Motion was estimated by cross-correlation and Lucas-Kanade optical flow"
    if settings["motion"] is None:
        followed = "Motion was not corrected."
    elif motion is None:
        followed += ", and frames were registered for denoising wherever any was found."
    elif motion.found:
        followed += f" ({motion.describe()}), and frames were registered by sinc interpolation."
    elif motion.reliable.all():
        followed += ", and none was found."
    else:
        followed += f" ({motion.describe()}), and nothing was corrected."
    atoms = (
        "a local low-rank model: the temporal components above the Marchenko-Pastur edge, and "
        "those of brief or small events, whose images and traces were each denoised"
        if prior.low_rank.rounds
        else "the temporal cosines that stood above the noise, whose images were denoised"
    )
    blended = [
        f"That estimate was blended, by Stein's unbiased risk estimate, with "
        f"{_blended_filter(engine)}.",
        "At abrupt onsets in the traces, amplitudes were refitted to the raw frames.",
    ]
    in_windows = f", {window} at a time" if window < frames else ""
    return [
        f"The {frames} frames were filtered jointly with {citations.SOFTWARE}{in_windows}.",
        followed,
        f"In overlapping tiles of {tile} pixels, changes were fitted by {atoms}.",
        *(blended if can_blend(engine.stack.axes.spanned_shape, engine.stack.components) else ()),
        "The intensity of significant spots in single frames was refitted to the raw frames.",
        f"The mean image was denoised {shrinkage}",
    ]


def _blended_filter(engine: Engine) -> str:
    """Return a phrase for the filter that a series's atoms are blended with."""
    options, what = engine.planner.options, citations.MODELS["union"][0]
    if not DENOISERS[options.method].learns:
        return "thresholding in the discrete cosine transform of space-time patches"
    if options.union is not None:
        return (
            f"Wiener filtering in {what} that was learned beforehand ({options.union.describe()})"
        )
    # Each block learns a separate union, so it is described only if there is one block.
    is_alone = len(engine.schedule.blocks.blocks()) == 1
    known = [f" ({union.describe()})" for union in engine.unions.values() if is_alone]
    return f"Wiener filtering in {what} that was learned from the series{''.join(known)}"
