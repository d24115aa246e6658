"""The layers that show each kind of result. The first is always the main one."""

from __future__ import annotations

import math
from dataclasses import replace
from functools import singledispatch
from typing import Any

import dask.array as da
import numpy as np

from ..core.arrays import as_dask, is_lazy, load
from ..core.errors import InputTypeError
from ..core.figures import contrast
from ..core.results import ImageResult, difference
from ..core.tiff import Calibration
from ..core.types import Source
from ..denoising.noise import Noise
from ..denoising.result import Denoised
from ..models.approximation import Approximation
from ..models.model import Model
from ..mri.result import Reconstruction
from ..mri.scan import Scan
from .layers import Origin, Spec

_DIVERGING = "RdBu_r"
_LARGEST_LAZY_PLANE = 2048


@singledispatch
def present(result: Any, origin: Origin) -> list[Spec]:
    raise InputTypeError(
        f"Cannot show a {type(result).__name__}: pass a model, a scan or a result."
    )


@present.register(Noise)
@present.register(list)
def _nothing(result: Any, origin: Origin) -> list[Spec]:
    """Noise estimates and folder logs have no picture."""
    return []


@present.register
def _model(model: Model, origin: Origin) -> list[Spec]:
    mosaic = model.mosaic()
    keywords = origin.keywords("atoms", f"{model.kind} atoms", model=model)
    keywords |= {"rgb": False, "contrast_limits": (-1, 1), **origin.beside(mosaic.shape, 1, 0.45)}
    return [(mosaic, keywords, "image")]


def _real(values: Source) -> Source:
    values = values.filled(np.nan) if isinstance(values, np.ma.MaskedArray) else values
    return abs(values) if values.dtype.kind == "c" else values


def _placed(result: ImageResult, origin: Origin) -> Origin:
    layout = result.layout
    rgb = layout.colour if origin.rgb is None else origin.rgb
    shape = layout.shape[:-1] if rgb else layout.shape
    if not origin.geometry:
        spacing = getattr(result, "settings", {}).get("spacing") or [1.0] * len(shape)
        labels = [str(axis) for axis in range(-len(shape), 0)]
        plain = Origin.gridded(
            origin.name, shape, labels, spacing[: len(shape)], ["pixel"] * len(shape)
        )
        origin = replace(plain, record=origin.record)
    return replace(origin, rgb=rgb)


def _browsable(image: Source, origin: Origin) -> Source:
    """A huge lazy plane gets the input's coarse levels, so that only close views are computed."""
    plane = slice(-3, -1) if origin.rgb else slice(-2, None)
    if not is_lazy(image) or max(image.shape[plane]) <= _LARGEST_LAZY_PLANE or not origin.levels:
        return image
    levels = [image, *(as_dask(level).astype(image.dtype) for level in origin.levels[1:])]
    coarsest = as_dask(origin.levels[-1]).astype(image.dtype)
    while max(levels[-1].shape[plane]) > _LARGEST_LAZY_PLANE:
        coarsest = coarsest[(..., *[slice(None, None, 2)] * 2, *[slice(None)] * bool(origin.rgb))]
        levels.append(coarsest)
    return levels


@present.register
def _denoised(result: Denoised, origin: Origin) -> list[Spec]:
    origin, lazy = _placed(result, origin), is_lazy(result.image)
    image = _real(result.image)
    known = origin.calibration or Calibration("Q" * image.ndim, result.settings["spacing"])
    record = {"result": result, "settings": dict(result.settings), "calibration": known}
    record |= {} if lazy else {"metrics": result.metrics, "structure": result.residual_structure()}
    display = dict(origin.display)
    if "contrast_limits" not in display:
        middle = result.layout.key(
            result.layout.sample_indices(1)[0], result.layout.sample_regions(2**18)[0]
        )
        display["contrast_limits"] = contrast(_real(load(result.source[middle])))
    shown = _browsable(image, origin)
    specs = [
        origin.image(
            shown,
            "image",
            "denoised",
            record,
            rgb=origin.rgb,
            multiscale=shown is not image,
            **display,
        )
    ]
    reach = 3 * float(np.max(result.noise.sigma)) or 1.0
    hidden = {"visible": False, "multiscale": False}
    if shown is image:
        residual = (
            result.residual if image is result.image else difference(_real(result.source), image)
        )
        if origin.rgb:
            residual = residual[..., :3].mean(axis=-1)
        limits = (-reach, reach)
        specs.append(
            origin.image(
                _real(residual),
                "residual",
                "residual",
                colormap=_DIVERGING,
                contrast_limits=limits,
                **hidden,
            )
        )
        if (error := result.error_map) is not None:
            specs.append(
                _error(
                    error[..., :3].mean(axis=-1) if origin.rgb else error,
                    origin,
                    record.get("metrics"),
                    reach / 2,
                )
            )
    # A model that was given already has its layer.
    return specs + ([] if "model" in result.settings else present(result.models[0], origin))


def _error(error: Source, origin: Origin, metrics: Any, reach: float | None = None) -> Spec:
    error = _real(error)
    limits = (0, reach if isinstance(error, da.Array) else contrast(error)[1])
    title = "error" + (
        f" ({metrics['psnr']:.2f} dB, SSIM {metrics['ssim']:.3f})" if metrics else ""
    )
    keywords = {"colormap": "magma", "contrast_limits": limits, "visible": False}
    return origin.image(error, "error", title, {"metrics": metrics}, **keywords)


@present.register
def _approximation(result: Approximation, origin: Origin) -> list[Spec]:
    origin = _placed(result, origin)
    image = _real(result.image)
    display = origin.display or {"contrast_limits": contrast(image)}
    record = {"result": result, "metrics": result.metrics}
    error = result.error_map[..., :3].mean(axis=-1) if origin.rgb else result.error_map
    keywords = {"colormap": "magma", "contrast_limits": (0, contrast(error)[1]), "visible": False}
    return [
        origin.image(
            image, "approximation", "from sparse codes", record, rgb=origin.rgb, **display
        ),
        origin.image(error, "error", "sparse error", **keywords),
    ]


def _scan_origin(scan: Scan, origin: Origin, shape: tuple[int, ...]) -> Origin:
    """The source layer's geometry where the image lies on it, else the scan's own."""
    if origin.levels and math.prod(
        origin.levels[0].shape[: -1 if origin.rgb else None]
    ) == math.prod(shape):
        return replace(origin, rgb=False)
    units = [
        "mm" if scan.spacing and a in ("slice", "z", "y", "x") else "pixel" for a in scan.image_axes
    ]
    scale = scan.image_spacing or [1.0] * len(units)
    own = Origin.gridded(origin.name, scan.image_shape, scan.image_axes, scale, units)
    return replace(own, record=origin.record, layer=origin.layer)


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
    record = {"scan": scan, "name": origin.name}
    keywords = {**origin.keywords("kspace", "k-space", **record), **origin.beside(kspace.shape, -1)}
    keywords |= {"rgb": False, "contrast_limits": (contrast(kspace)[0], contrast(kspace)[1] + 0.5)}
    return [
        origin.image(image, "scan", title, record, contrast_limits=(0, contrast(image)[1])),
        _mask(scan, origin, visible=False),
        (kspace, keywords, "image"),
    ]


@present.register
def _reconstruction(result: Reconstruction, origin: Origin) -> list[Spec]:
    scan = result.scan
    origin = _scan_origin(scan, origin, result.image.shape)
    image = _on(origin, result.image, scan)
    magnitude = np.abs(image)
    display = {"contrast_limits": (0, contrast(magnitude)[1])}
    record = {"result": result, "settings": dict(result.settings), "metrics": result.metrics}
    specs = [
        origin.image(magnitude, "image", "reconstruction", record, **display),
        origin.image(
            _on(origin, result.zero_filled, scan), "input", "zero filled", visible=False, **display
        ),
    ]
    if result.error_map is not None:
        specs += [
            _error(_on(origin, result.error_map, scan), origin, result.metrics),
            _mask(scan, origin, True),
        ]
    if origin.record.get("phase"):
        keywords = {"colormap": "twilight", "contrast_limits": (-np.pi, np.pi), "visible": False}
        specs.append(origin.image(np.angle(image), "phase", "phase", **keywords))
    if result.models:
        specs += present(result.models[len(result.models) // 2], origin)
    return specs
