"""The layers that show each kind of result, and those of its details."""

from __future__ import annotations

import math
import uuid
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import singledispatch
from typing import Any

import dask.array as da
import numpy as np

from ..app.details import COLORMAPS, magnitude
from ..app.outcomes import Outcome
from ..app.registry import details_of, review
from ..app.tools.denoise import is_rough
from ..app.tools.register import Registered
from ..core.arrays import as_dask, is_lazy, read
from ..core.axes import Axes
from ..core.axis_options import choose
from ..core.checks import choice
from ..core.errors import InputError, InputTypeError
from ..core.figures import contrast
from ..core.image import Image, as_image
from ..core.slices import sample_key
from ..core.types import Source
from ..denoising.result import Denoised
from ..models.approximation import Approximation
from ..models.model import Model
from ..models.union import Union
from ..mri.result import Reconstruction
from ..mri.scan import Scan
from ..noise.estimate import Noise
from .layers import KEY, Origin, Record, Spec

_LARGEST_LAZY_PLANE = 2048
_MOST_CHANNEL_LAYERS = 16


def present_outcome(outcome: Outcome, origin: Origin) -> list[Spec]:
    return present(outcome.picture or outcome.result, _scored(origin, outcome))


def _scored(origin: Origin, outcome: Outcome) -> Origin:
    return origin.noting({"settings": dict(outcome.settings), "metrics": outcome.metrics})


def present_detail(outcome: Outcome, origin: Origin, role: str) -> list[Spec]:
    """One layer, or one for each channel."""
    detail = choice("A detail", role, details_of(outcome))
    subject, origin = outcome.pictured, _scored(origin, outcome)
    values, scan = detail.ready(subject), getattr(subject, "scan", None)
    views: list[tuple[Origin, Any, Record]]
    if scan is None:
        origin = replace(origin, name=origin.name or getattr(subject, "name", None) or None)
        views = list(
            _views(subject.axes, origin if outcome.rebuilt is None else replace(origin, parts=()))
        )
    else:
        origin = _scan_origin(scan, origin, subject.image.shape)
        views = [(origin, ..., _scan_axes(scan, origin))]
    if detail.look == "atoms":
        return present(values, views[0][0])
    if detail.look == "mask":
        return [_mask(values, views[0][0], visible=True)]
    specs: list[Spec] = []
    keywords: dict[str, Any]
    for own, key, record in views:
        shown = magnitude(values if key is ... else values[key])
        shown, channel = shown if scan is None else _on(own, shown, scan), record.get("channel")
        if detail.look == "picture" and scan is not None:
            keywords = {"contrast_limits": (0, contrast(np.abs(subject.image))[1])}
        elif detail.look == "picture":
            keywords = _display(own, shown, record["axes"])
        else:
            shown, record = (shown[..., :3].mean(axis=-1), {}) if own.rgb else (shown, record)
            keywords = {"colormap": COLORMAPS[detail.look], "blending": "translucent_no_depth"}
            keywords |= {
                "contrast_limits": detail.limits(subject, shown, channel),
                "visible": not specs,
            }
        if is_lazy(shown) and max(shown.shape[-2:]) > _LARGEST_LAZY_PLANE:
            raise InputError(f"This plane is too large to show its {detail.title}. Crop it first.")
        record = {"flat": is_lazy(shown), **({"axes": record["axes"]} if "axes" in record else {})}
        record |= {} if channel is None else {"channel": channel}
        record["is_map"] = detail.look in COLORMAPS
        specs.append(own.image(shown, role, detail.title, record, **keywords))
    return specs


@singledispatch
def present(result: Any, origin: Origin) -> list[Spec]:
    raise InputTypeError(
        f"Cannot show a {type(result).__name__}: pass an image, a model, a scan or a result."
    )


@present.register(Noise)
@present.register(dict)
@present.register(type(None))
def _nothing(result: Any, origin: Origin) -> list[Spec]:
    """Noise estimates and the rows of a folder's log have no picture."""
    return []


@present.register(list)
@present.register(tuple)
def _several(results: Any, origin: Origin) -> list[Spec]:
    return [spec for result in results for spec in present_outcome(review(result), origin)]


@present.register
def _model(model: Model, origin: Origin) -> list[Spec]:
    mosaic = model.mosaic()
    title = f"{model.kind} atoms{f' ({model.grid.caption})' * bool(model.grid.caption)}"
    keywords = origin.keywords("atoms", title, {"model": model, "flat": True})
    keywords |= {
        "rgb": False,
        "contrast_limits": (-1, 1),
        **origin.beside(mosaic.shape, 1),
    }
    return [(mosaic, keywords, "image")]


@present.register
def _union(union: Union, origin: Origin) -> list[Spec]:
    """Beside a movie, its mosaic repeats for as long as that plays."""
    mosaic: Source = union.mosaic()
    if origin.levels and (others := origin.levels[0].shape[: -3 if origin.rgb else -2]):
        series = min(origin.time_axis, len(others) - 1)
        frames = da.from_array(mosaic, chunks=-1)[np.arange(others[series]) % len(mosaic)]
        frames = da.expand_dims(frames, [at for at in range(len(others)) if at != series])
        mosaic = da.broadcast_to(frames, (*others, *mosaic.shape[1:]))
    keywords = origin.keywords("union", "union of transforms", {"model": union, "flat": True})
    keywords |= {"rgb": False, "contrast_limits": (-1, 1), **origin.beside(mosaic.shape, -1)}
    return [(mosaic, keywords, "image")]


def _views(axes: Axes, origin: Origin) -> Iterator[tuple[Origin, Any, Record]]:
    """Each layer that shows an image: where it lies, what selects it, and its own record.

    Channels get a layer each if they came so, or if they have names or colours.
    """
    place = axes.channel_axis
    count = 1 if place is None else axes[place].size
    told = any(channel.name or channel.colour for channel in axes.channels)
    apart = (told or (place or 0) >= len(axes) - 2) and 1 < count <= _MOST_CHANNEL_LAYERS
    on_source = bool(origin.levels) and origin.levels[0].shape == axes.shape
    if place is None or not (origin.parts or (apart and not on_source)):
        own = origin if origin.geometry else _coloured(origin.placed(axes), axes)
        yield own, ..., {"axes": axes}
        return
    image = uuid.uuid4().hex
    for number in range(count):
        single = axes.of_channel(number)
        if origin.parts:
            own = replace(
                origin.parts[number], record=origin.record, distinction=origin.distinction
            )
        else:
            label = "".join(channel.name for channel in single.channels) or f"channel {number}"
            own = origin if origin.geometry else origin.placed(single)
            own = replace(own, name=f"{origin.name or ''} {label}".strip())
            # As napari does, the first covers what is below, and the others add to it.
            blending = "additive" if number else "translucent_no_depth"
            own = _coloured(replace(own, display={"blending": blending}), single)
        yield (
            own,
            (*[slice(None)] * place, number),
            {"axes": single, "channels_of": image, "channel": number},
        )


def _coloured(origin: Origin, axes: Axes) -> Origin:
    colour = axes.channels[0].colour if len(axes.channels) == 1 else None
    shown = {} if colour in (None, "#FFFFFF") else {"colormap": colour}
    return replace(origin, display={**origin.display, **shown})


def _display(origin: Origin, values: Source, axes: Axes) -> dict[str, Any]:
    """The source's, or else limits from a sample of the values."""
    display = {"rgb": origin.rgb, **origin.display}
    if "contrast_limits" not in display and not (origin.rgb and values.dtype == np.uint8):
        sample = read(values, sample_key(choose(axes))) if is_lazy(values) else values
        display["contrast_limits"] = contrast(magnitude(sample))
    return display


@present.register
def _image(image: Image, origin: Origin) -> list[Spec]:
    origin = replace(origin, name=image.name if origin.layer is None else origin.name)
    large = max(image.shape[: len(image.axes) - image.axes.colour][-2:]) > _LARGEST_LAZY_PLANE
    specs = []
    for own, key, record in _views(
        image.axes, origin.noting({"settings": image.settings, "magnitude": image.magnitude})
    ):
        levels = [magnitude(level[key]) for level in (image.data, *image.coarser * large)]
        display = _display(own, levels[0], record["axes"]) | {"multiscale": len(levels) > 1}
        title = "magnitude" if image.dtype.kind == "c" else "result" * (origin.layer is not None)
        specs.append(
            own.image(levels if levels[1:] else levels[0], "image", title, record, **display)
        )
    return specs


@present.register(np.ndarray)
@present.register(da.Array)
def _array(array: Any, origin: Origin) -> list[Spec]:
    on_source = bool(origin.levels) and origin.levels[0].shape == array.shape
    keywords = _display(origin, array, as_image(array).axes) if on_source else {}
    own = origin if on_source else Origin(origin.name, record=origin.record)
    return [own.image(magnitude(array), "image", "result", **keywords)]


def _browsable(image: Source, origin: Origin, coarser: Sequence[Source]) -> list[Source]:
    """The levels of a huge lazy plane. With none of its own, it gets those of the input, so that
    only close views are computed."""
    plane = slice(-3, -1) if origin.rgb else slice(-2, None)
    if not is_lazy(image) or max(image.shape[plane]) <= _LARGEST_LAZY_PLANE:
        return [image]
    if coarser or not origin.levels:
        return [image, *coarser]
    levels = [image, *(as_dask(level).astype(image.dtype) for level in origin.levels[1:])]
    coarsest = as_dask(origin.levels[-1]).astype(image.dtype)
    while max(levels[-1].shape[plane]) > _LARGEST_LAZY_PLANE:
        coarsest = coarsest[(..., *[slice(None, None, 2)] * 2, *[slice(None)] * bool(origin.rgb))]
        levels.append(coarsest)
    return levels


@present.register
def _denoised(result: Denoised, origin: Origin) -> list[Spec]:
    origin = replace(origin, name=origin.name or result.name or None)
    specs = []
    for own, key, record in _views(result.axes, origin):
        shown: Any = result.rough if is_rough(result) else result.image
        source, exact, image, *coarser = (
            magnitude(a if key is ... else a[key])
            for a in (result.source, result.image, shown, *result.coarser)
        )
        levels = _browsable(image, own, coarser)
        display = _display(own, source, record["axes"]) | {"multiscale": len(levels) > 1}
        title = "denoised" + " (only when zoomed in)" * (len(levels) > 1 and not coarser)
        if is_rough(result):
            title, record = title.replace("denoised", "denoised (rough)"), record | {"exact": exact}
        record = record | {"result": result, "flat": result.is_computed_on_demand}
        specs.append(own.image(levels if levels[1:] else image, "image", title, record, **display))
    return specs


@present.register
def _registered(result: Registered, origin: Origin) -> list[Spec]:
    specs = []
    for own, key, record in _views(result.axes, origin):
        source, image = (magnitude(movie[key]) for movie in (result.source, result.image))
        display = _display(own, source, record["axes"])
        record = record | {"motion": result.motion, "flat": is_lazy(image)}
        specs.append(own.image(image, "image", "registered", record, **display))
    return specs


@present.register
def _approximation(result: Approximation, origin: Origin) -> list[Spec]:
    ((data, keywords, kind), *others) = present_detail(
        Outcome(result, metrics=result.metrics), origin, "approximation"
    )
    keywords["metadata"][KEY]["result"] = result
    return [(data, keywords, kind), *others]


def _scan_origin(scan: Scan, origin: Origin, shape: tuple[int, ...]) -> Origin:
    """The source layer's geometry where the image lies on it, else the scan's own."""
    if origin.levels and math.prod(
        origin.levels[0].shape[: -1 if origin.rgb else None]
    ) == math.prod(shape):
        return replace(origin, rgb=False)
    return origin.placed(scan.image_geometry)


def _scan_axes(scan: Scan, origin: Origin) -> Record:
    """A scan that was simulated from a layer knows less of its axes than that layer does."""
    simulated = bool(origin.levels) and not scan.spacing and scan.affine is None
    fits = not origin.levels or origin.levels[0].shape == scan.image_shape
    return {"axes": scan.image_geometry} if fits and not simulated else {}


def _on(origin: Origin, image: Source, scan: Scan) -> Source:
    """An image of the scan, with the axes of the layer that it lies on."""
    shape = (
        origin.levels[0].shape[: len(origin.geometry["scale"])]
        if origin.levels
        else scan.image_shape
    )
    return image.reshape(shape)


def _mask(scan: Scan, origin: Origin, visible: bool) -> Spec:
    mask = scan.mask
    if "coil" in scan.axes and mask.ndim == len(scan.axes):
        mask = mask.squeeze(scan.axes.index("coil"))
    mask = np.broadcast_to(mask, (*scan.batch_shape, *scan.encoded_shape)[-mask.ndim :]).astype(
        np.uint8
    )
    keywords = {**origin.keywords("mask", "mask"), **origin.beside(mask.shape, -1), "rgb": False}
    return mask, {**keywords, "contrast_limits": (0, 1), "visible": visible}, "image"


@present.register
def _scan(scan: Scan, origin: Origin) -> list[Spec]:
    origin = _scan_origin(scan, origin, scan.image_shape)
    title = (
        "fully sampled"
        if scan.fully_sampled
        else "zero filled"
        if scan.trajectory is None
        else "gridded"
    )
    image, kspace = _on(origin, scan.zero_filled, scan), scan.log_magnitude()
    record: Record = {"scan": scan, "name": origin.name or ""}
    keywords = {**origin.keywords("kspace", "k-space", record), **origin.beside(kspace.shape, -1)}
    keywords |= {"rgb": False, "contrast_limits": (contrast(kspace)[0], contrast(kspace)[1] + 0.5)}
    return [
        origin.image(
            image,
            "scan",
            title,
            record | _scan_axes(scan, origin),
            contrast_limits=(0, contrast(image)[1]),
        ),
        _mask(scan, origin, visible=False),
        (kspace, keywords, "image"),
    ]


@present.register
def _reconstruction(result: Reconstruction, origin: Origin) -> list[Spec]:
    scan = result.scan
    origin = _scan_origin(scan, origin, result.image.shape)
    image = np.abs(_on(origin, result.image, scan))
    record = _scan_axes(scan, origin) | {"result": result}
    limits = (0, contrast(image)[1])
    return [origin.image(image, "image", "reconstruction", record, contrast_limits=limits)]
