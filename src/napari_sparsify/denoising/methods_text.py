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
    """`motion` is what was found, if any was."""
    what, papers = citations.MODELS[model.kind]
    learned = (
        "learned from the image"
        if "model" not in engine.planner.options.method_settings
        else "learned beforehand"
    )
    grouped = settings["method"] == "nonlocal"
    shrinkage = (
        f"by shrinkage in {what} of {'×'.join(map(str, model.patch_shape))} "
        f"patches{f' {learned}' * (model.kind != 'dct')}"
        f"{', followed by filtering groups of similar patches' * grouped}."
    )
    sentences = [f"Images were denoised with {citations.SOFTWARE}, {shrinkage}"]
    if engine.stack.series is not None:
        sentences = _of_series(engine, shrinkage, settings, motion)
    sentences += [
        f"The noise was {'measured from the image' if settings['sigma'] is None else 'taken'} "
        f"as: {engine.planner.noise.describe()}.",
        "The noise floor of the magnitudes was taken out." * settings["magnitude"],
        "Hot pixels were replaced." * ("hot_pixels" in settings.get("remove", ())),
    ]
    described = ("spacing", "unit", "rgb", "magnitude")
    own = {name: value for name, value in settings.items() if name not in described}
    if engine.stack.series is not None and DENOISERS[settings["method"]].learns:
        papers = papers + citations.MODELS["union"][1]
    return citations.paragraph(
        sentences, own, papers + citations.DENOISERS.get(settings["method"], [])
    )


def _of_series(
    engine: Engine, shrinkage: str, settings: Mapping[str, Any], motion: Motion | None
) -> list[str]:
    frames, *frame_shape = engine.stack.axes.spanned_shape
    window = engine.schedule.batches.block_shape[engine.stack.axes.spanned[0]]
    prior = engine.planner.plans[0].prior
    assert isinstance(prior, SeriesPrior)
    tile = "×".join(map(str, map(min, prior.low_rank.tile, frame_shape)))
    followed = "Motion was estimated by cross-correlation and Lucas-Kanade optical flow"
    if settings["motion"] is None:
        followed = "Motion was not corrected."
    elif motion is None:
        followed += ", and frames were denoised at rest wherever any was found."
    elif motion.found:
        followed += (
            f" ({motion.describe()}), and frames were denoised at rest, by sinc interpolation."
        )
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
        f"That estimate was blended, by Stein's unbiased risk estimate, with {_second(engine)}.",
        "At abrupt onsets in the traces, amplitudes were refitted to the raw frames.",
    ]
    return [
        f"The {frames} frames were filtered jointly with {citations.SOFTWARE}"
        f"{f', {window} at a time' * (window < frames)}.",
        followed,
        f"In overlapping tiles of {tile} pixels, changes were fitted by {atoms}.",
        *(blended if can_blend(engine.stack.axes.spanned_shape, engine.stack.components) else ()),
        "The intensity of significant spots in single frames was refitted to the raw frames.",
        f"The mean image was denoised {shrinkage}",
    ]


def _second(engine: Engine) -> str:
    """The filter that a series's atoms are blended with."""
    options, what = engine.planner.options, citations.MODELS["union"][0]
    if not DENOISERS[options.method].learns:
        return "thresholding in the discrete cosine transform of space-time patches"
    if options.union is not None:
        return (
            f"Wiener filtering in {what} that was learned beforehand ({options.union.describe()})"
        )
    # Each block learns its own, so only a series of one block can be described by that one.
    is_alone = len(engine.schedule.blocks.blocks()) == 1
    known = [f" ({union.describe()})" for union in engine.unions.values() if is_alone]
    return f"Wiener filtering in {what} that was learned from the series{''.join(known)}"
