"""The layers that show each kind of result, and those of its details.

To *describe* a layer is to return its `Spec`, the (data, keywords, kind) from which it is added
later. An `Origin` has what it inherits from its *source*, the layer that it was computed from.
A `Record` is this plugin's entry in its metadata.
"""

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
from ..core.axis_options import resolve_axes
from ..core.checks import choice
from ..core.errors import InputError, InputTypeError
from ..core.figures import contrast_limits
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

# In pixels along a side. A larger lazy plane is shown only as a pyramid.
_LARGEST_LAZY_PLANE = 2048
_MOST_CHANNEL_LAYERS = 16


def present_outcome(outcome: Outcome, origin: Origin) -> list[Spec]:
    """Describe the main layers of an outcome, with its settings and scores in their records."""
    return present(outcome.picture or outcome.result, _with_scores(origin, outcome))


def _with_scores(origin: Origin, outcome: Outcome) -> Origin:
    """Return `origin` with the outcome's settings and metrics in its record."""
    return origin.noting({"settings": dict(outcome.settings), "metrics": outcome.metrics})


def present_detail(outcome: Outcome, origin: Origin, role: str) -> list[Spec]:
    """Describe the layers of the detail that `role` names: one, or one for each channel.

    This computes the detail, which may take long. It raises `InputError` if the outcome has no such
    detail, or if a lazy plane is too large to show.

    Of the channels' maps with a colour scale, only the first is visible. A colour image's map is
    the mean of its colours.
    """
    detail = choice("A detail", role, details_of(outcome))
    subject, origin = outcome.pictured, _with_scores(origin, outcome)
    values, scan = detail.ready(subject), getattr(subject, "scan", None)
    views: list[tuple[Origin, Any, Record]]
    if scan is None:
        origin = replace(origin, name=origin.name or getattr(subject, "name", None) or None)
        views = list(
            _channel_views(
                subject.axes, origin if outcome.rebuilt is None else replace(origin, parts=())
            )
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
    for layer_origin, key, record in views:
        shown = magnitude(values if key is ... else values[key])
        if scan is not None:
            shown = _in_layer_shape(layer_origin, shown, scan)
        channel = record.get("channel")
        if detail.look == "picture" and scan is not None:
            keywords = {"contrast_limits": (0, contrast_limits(np.abs(subject.image))[1])}
        elif detail.look == "picture":
            keywords = _display(layer_origin, shown, record["axes"])
        else:
            if layer_origin.rgb:  # a map has no colour axis, so the image's axes do not fit it
                shown, record = shown[..., :3].mean(axis=-1), {}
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
        specs.append(layer_origin.image(shown, role, detail.title, record, **keywords))
    return specs


@singledispatch
def present(result: Any, origin: Origin) -> list[Spec]:
    """Describe the layers that show an image, a model, a scan, a result or a list of them.

    They are named after `origin`, and lie on or beside its source. The main layer comes first. No
    viewer is touched, so any thread may call this.
    """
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
    """Describe the layers of each result in turn. Each is scored first, which may be slow."""
    return [spec for result in results for spec in present_outcome(review(result), origin)]


@present.register
def _model(model: Model, origin: Origin) -> list[Spec]:
    """Describe the mosaic of a model's atoms, which lies to the right of the source."""
    mosaic = model.mosaic()
    caption = model.grid.caption
    title = f"{model.kind} atoms ({caption})" if caption else f"{model.kind} atoms"
    keywords = origin.keywords("atoms", title, {"model": model, "flat": True})
    keywords |= {
        "rgb": False,
        "contrast_limits": (-1, 1),
        **origin.beside(mosaic.shape, 1),
    }
    return [(mosaic, keywords, "image")]


@present.register
def _union(union: Union, origin: Origin) -> list[Spec]:
    """Describe a union's mosaic. Beside a movie, its frames repeat for the movie's length."""
    mosaic: Source = union.mosaic()
    if origin.levels and (leading := origin.levels[0].shape[: -3 if origin.rgb else -2]):
        series = min(origin.time_axis, len(leading) - 1)
        frames = da.from_array(mosaic, chunks=-1)[np.arange(leading[series]) % len(mosaic)]
        frames = da.expand_dims(frames, [at for at in range(len(leading)) if at != series])
        mosaic = da.broadcast_to(frames, (*leading, *mosaic.shape[1:]))
    keywords = origin.keywords("union", "union of transforms", {"model": union, "flat": True})
    keywords |= {"rgb": False, "contrast_limits": (-1, 1), **origin.beside(mosaic.shape, -1)}
    return [(mosaic, keywords, "image")]


def _channel_views(axes: Axes, origin: Origin) -> Iterator[tuple[Origin, Any, Record]]:
    """Yield the origin, the index into the image and the record of each layer that shows it.

    Channels get a layer each if they came from separate layers. Unless the source layer holds them
    all, a few channels also get one each if they have names or colours, or if their axis is one of
    the last two.

    The index is ``...`` if one layer shows it all. A record has the layer's "axes", and for one
    channel of several also "channel" and "channels_of".
    """
    place = axes.channel_axis
    count = 1 if place is None else axes[place].size
    is_described = any(channel.name or channel.colour for channel in axes.channels)
    apart = (is_described or (place or 0) >= len(axes) - 2) and 1 < count <= _MOST_CHANNEL_LAYERS
    on_source = bool(origin.levels) and origin.levels[0].shape == axes.shape
    if place is None or not (origin.parts or (apart and not on_source)):
        layer_origin = origin if origin.geometry else _coloured(origin.placed(axes), axes)
        yield layer_origin, ..., {"axes": axes}
        return
    image_id = uuid.uuid4().hex
    for number in range(count):
        single = axes.of_channel(number)
        if origin.parts:
            layer_origin = replace(
                origin.parts[number], record=origin.record, distinction=origin.distinction
            )
        else:
            label = "".join(channel.name for channel in single.channels) or f"channel {number}"
            layer_origin = origin if origin.geometry else origin.placed(single)
            layer_origin = replace(layer_origin, name=f"{origin.name or ''} {label}".strip())
            # As napari does, the first covers what is below, and the others add to it.
            blending = "additive" if number else "translucent_no_depth"
            layer_origin = _coloured(replace(layer_origin, display={"blending": blending}), single)
        yield (
            layer_origin,
            (*[slice(None)] * place, number),
            {"axes": single, "channels_of": image_id, "channel": number},
        )


def _coloured(origin: Origin, axes: Axes) -> Origin:
    """Return `origin` with the channel's colour as its colormap, if `axes` have one such colour."""
    colour = axes.channels[0].colour if len(axes.channels) == 1 else None
    shown = {} if colour in (None, "#FFFFFF") else {"colormap": colour}
    return replace(origin, display={**origin.display, **shown})


def _display(origin: Origin, values: Source, axes: Axes) -> dict[str, Any]:
    """Return the source's display keywords, with contrast limits from `values` if it has none.

    Of lazy values only a sample is read, which their `axes` choose. 8-bit colour gets no limits.
    """
    display = {"rgb": origin.rgb, **origin.display}
    if "contrast_limits" not in display and not (origin.rgb and values.dtype == np.uint8):
        sample = read(values, sample_key(resolve_axes(axes))) if is_lazy(values) else values
        display["contrast_limits"] = contrast_limits(magnitude(sample))
    return display


@present.register
def _image(image: Image, origin: Origin) -> list[Spec]:
    """Describe an image's layer, or one for each channel. Complex values show their magnitude.

    Its coarser levels are used only if its plane is large.
    """
    origin = replace(origin, name=image.name if origin.layer is None else origin.name)
    large = max(image.shape[: len(image.axes) - image.axes.colour][-2:]) > _LARGEST_LAZY_PLANE
    coarser = image.coarser if large else ()
    specs = []
    for layer_origin, key, record in _channel_views(
        image.axes, origin.noting({"settings": image.settings, "magnitude": image.magnitude})
    ):
        levels = [magnitude(level[key]) for level in (image.data, *coarser)]
        display = _display(layer_origin, levels[0], record["axes"]) | {
            "multiscale": len(levels) > 1
        }
        title = "" if origin.layer is None else "result"
        if image.dtype.kind == "c":
            title = "magnitude"
        specs.append(
            layer_origin.image(
                levels if levels[1:] else levels[0], "image", title, record, **display
            )
        )
    return specs


@present.register(np.ndarray)
@present.register(da.Array)
def _array(array: Any, origin: Origin) -> list[Spec]:
    """Describe a bare array. Only one of the source's shape takes its geometry and display."""
    on_source = bool(origin.levels) and origin.levels[0].shape == array.shape
    keywords = _display(origin, array, as_image(array).axes) if on_source else {}
    layer_origin = origin if on_source else Origin(origin.name, record=origin.record)
    return [layer_origin.image(magnitude(array), "image", "result", **keywords)]


def _pyramid(image: Source, origin: Origin, coarser: Sequence[Source]) -> list[Source]:
    """Return the levels that show `image`, finest first: several only for a huge lazy plane.

    An image with no `coarser` levels borrows those of the input, so that only close views are
    computed.
    """
    plane = slice(-3, -1) if origin.rgb else slice(-2, None)
    if not is_lazy(image) or max(image.shape[plane]) <= _LARGEST_LAZY_PLANE:
        return [image]
    if coarser or not origin.levels:
        return [image, *coarser]
    levels = [image, *(as_dask(level).astype(image.dtype) for level in origin.levels[1:])]
    coarsest = as_dask(origin.levels[-1]).astype(image.dtype)
    while max(levels[-1].shape[plane]) > _LARGEST_LAZY_PLANE:
        coarsest = coarsest[..., ::2, ::2, :] if origin.rgb else coarsest[..., ::2, ::2]
        levels.append(coarsest)
    return levels


@present.register
def _denoised(result: Denoised, origin: Origin) -> list[Spec]:
    """Describe a denoised image's layer, or one for each channel, in the input's contrast.

    A long series that is not yet denoised shows its `rough` frames, which are quick estimates. Its
    record then has the lazy true result as "exact".
    """
    origin = replace(origin, name=origin.name or result.name or None)
    specs = []
    for layer_origin, key, record in _channel_views(result.axes, origin):
        shown: Any = result.rough if is_rough(result) else result.image
        source, exact, image, *coarser = (
            magnitude(a if key is ... else a[key])
            for a in (result.source, result.image, shown, *result.coarser)
        )
        levels = _pyramid(image, layer_origin, coarser)
        display = _display(layer_origin, source, record["axes"]) | {"multiscale": len(levels) > 1}
        title = "denoised"
        if is_rough(result):
            title += " (rough)"
            record = record | {"exact": exact}
        if len(levels) > 1 and not coarser:
            title += " (only when zoomed in)"
        record = record | {"result": result, "flat": result.is_computed_on_demand}
        specs.append(
            layer_origin.image(levels if levels[1:] else image, "image", title, record, **display)
        )
    return specs


@present.register
def _registered(result: Registered, origin: Origin) -> list[Spec]:
    """Describe the registered movie's layers, whose records carry the motion for Denoise."""
    specs = []
    for layer_origin, key, record in _channel_views(result.axes, origin):
        source, image = (magnitude(movie[key]) for movie in (result.source, result.image))
        display = _display(layer_origin, source, record["axes"])
        record = record | {"motion": result.motion, "flat": is_lazy(image)}
        specs.append(layer_origin.image(image, "image", "registered", record, **display))
    return specs


@present.register
def _approximation(result: Approximation, origin: Origin) -> list[Spec]:
    """Describe the layers of an image that a model has rebuilt. The first records the result."""
    ((data, keywords, kind), *others) = present_detail(
        Outcome(result, metrics=result.metrics), origin, "approximation"
    )
    keywords["metadata"][KEY]["result"] = result
    return [(data, keywords, kind), *others]


def _scan_origin(scan: Scan, origin: Origin, shape: tuple[int, ...]) -> Origin:
    """Return the origin for the layers of a scan whose image has this `shape`.

    It keeps the source layer's geometry if that has as many pixels, and otherwise takes the scan's.
    """
    if origin.levels and math.prod(
        origin.levels[0].shape[: -1 if origin.rgb else None]
    ) == math.prod(shape):
        return replace(origin, rgb=False)
    return origin.placed(scan.image_geometry)


def _scan_axes(scan: Scan, origin: Origin) -> Record:
    """Return a record with the scan's axes, or an empty one if the source layer's should hold.

    A scan that was simulated from a layer knows less about its axes than that layer does.
    """
    simulated = bool(origin.levels) and not scan.spacing and scan.affine is None
    fits = not origin.levels or origin.levels[0].shape == scan.image_shape
    return {"axes": scan.image_geometry} if fits and not simulated else {}


def _in_layer_shape(origin: Origin, image: Source, scan: Scan) -> Source:
    """Reshape an image of the scan to the shape of the source layer, if it lies on one."""
    shape = (
        origin.levels[0].shape[: len(origin.geometry["scale"])]
        if origin.levels
        else scan.image_shape
    )
    return image.reshape(shape)


def _mask(scan: Scan, origin: Origin, visible: bool) -> Spec:
    """Describe the layer of the scan's sampling mask, which lies left of the image."""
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
    """Describe a scan's layers: its zero-filled image, its mask (hidden) and its k-space."""
    origin = _scan_origin(scan, origin, scan.image_shape)
    title = (
        "fully sampled"
        if scan.fully_sampled
        else "zero filled"
        if scan.trajectory is None
        else "gridded"
    )
    image, kspace = _in_layer_shape(origin, scan.zero_filled, scan), scan.log_magnitude()
    record: Record = {"scan": scan, "name": origin.name or ""}
    keywords = {**origin.keywords("kspace", "k-space", record), **origin.beside(kspace.shape, -1)}
    keywords |= {
        "rgb": False,
        "contrast_limits": (contrast_limits(kspace)[0], contrast_limits(kspace)[1] + 0.5),
    }
    return [
        origin.image(
            image,
            "scan",
            title,
            record | _scan_axes(scan, origin),
            contrast_limits=(0, contrast_limits(image)[1]),
        ),
        _mask(scan, origin, visible=False),
        (kspace, keywords, "image"),
    ]


@present.register
def _reconstruction(result: Reconstruction, origin: Origin) -> list[Spec]:
    scan = result.scan
    origin = _scan_origin(scan, origin, result.image.shape)
    image = np.abs(_in_layer_shape(origin, result.image, scan))
    record = _scan_axes(scan, origin) | {"result": result}
    limits = (0, contrast_limits(image)[1])
    return [origin.image(image, "image", "reconstruction", record, contrast_limits=limits)]
