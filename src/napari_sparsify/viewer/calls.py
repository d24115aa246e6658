"""A call whose arguments may be layers, as data and as the code that repeats it."""

from __future__ import annotations

import copy
import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
from napari.layers import Image, Labels, Layer, Shapes
from skimage.draw import polygon2mask

from ..core.arrays import load
from ..core.errors import InputError, InputTypeError
from ..core.tiff import Calibration, patch_axes
from ..core.types import Array
from ..denoising.api import denoise
from ..denoising.store import denoise_to_disk
from ..denoising.survey import estimate_noise
from ..models.learning import learn
from ..mri.api import reconstruct
from ..mri.scan import Scan
from .axes import finest, propose
from .layers import record_of, unwrap

# The keywords that a source layer fills in for each function.
_PROPOSED: dict[Callable[..., Any], tuple[str, ...]] = {
    learn: ("axes", "channel_axis"),
    estimate_noise: ("axes", "channel_axis", "rgb"),
    denoise: ("axes", "channel_axis", "rgb", "spacing"),
    denoise_to_disk: ("axes", "channel_axis", "rgb", "spacing", "axis_names", "unit"),
}


@dataclass(frozen=True)
class Call:
    """An argument that is itself computed, on the job's thread."""

    function: Callable[..., Any]
    args: Sequence[Any] = ()
    kwargs: Mapping[str, Any] = field(default_factory=dict)

    def __call__(self, **extra: Any) -> Any:
        args = [_computed(value) for value in self.args]
        return self.function(*args, **{k: _computed(v) for k, v in self.kwargs.items()}, **extra)

    def accepts(self, name: str) -> bool:
        return name in inspect.signature(self.function).parameters


def _computed(value: Any) -> Any:
    if isinstance(value, list):
        return [_computed(item) for item in value]
    return value() if isinstance(value, Call) else value


def as_code(value: Any, name: str = "data") -> str:
    """Python for an argument. What has no literal form is left as a variable of that `name`."""
    value = unwrap(value)
    if isinstance(value, Layer):
        return f"viewer.layers[{value.name!r}]"
    if isinstance(value, Call):
        return f"{_function_code(value.function)}({arguments_code(value)})"
    if isinstance(value, list | tuple):
        items = ", ".join(as_code(item, name) for item in value)
        return f"[{items}]" if isinstance(value, list) else f"({items}{',' * (len(value) == 1)})"
    value = (
        str(value)
        if isinstance(value, Path)
        else value.item()
        if isinstance(value, np.generic)
        else value
    )
    return repr(value) if value is None or isinstance(value, str | int | float | slice) else name


def arguments_code(call: Call) -> str:
    positional = [
        as_code(value, "mask" if place else "data") for place, value in enumerate(call.args)
    ]
    named = [
        f"{name}={as_code(value, name)}"
        for name, value in call.kwargs.items()
        if name != "progress"
    ]
    return ", ".join(positional + named)


def _function_code(function: Callable[..., Any]) -> str:
    ours = getattr(function, "__module__", "").startswith("napari_sparsify")
    return "nsp." * ours + getattr(function, "__name__", "function")


def submit_code(call: Call) -> str:
    return (
        "import napari_sparsify as nsp\n\n"
        f"job = nsp.submit(viewer, {_function_code(call.function)}, {arguments_code(call)})\n"
        "result = job.result()\n"
    )


def source_layers(call: Call) -> list[Layer]:
    first = call.args[0] if call.args else call.kwargs.get("image", call.kwargs.get("kspace"))
    items = map(unwrap, first if isinstance(first, list | tuple) else [first])
    return [item for item in items if isinstance(item, Layer)]


def calibration_of(layer: Layer, axis_names: str | None) -> Calibration:
    proposal = propose(layer)
    if axis_names is None:
        return proposal
    letters = axis_names.upper()
    named = letters.replace("Q", "")
    if (
        len(letters) != len(proposal.axes)
        or len(set(named)) < len(named)
        or not {*"YX"} <= {*named} <= {*"TCZYXS"}
    ):
        raise InputError(
            f"The axes need Y and X, and no role twice: one of T, C, Z, Y, X, S or Q for each of "
            f"{finest(layer).shape}, not {axis_names!r}."
        )
    return replace(proposal, axes=letters)


def resolve(call: Call) -> Call:
    """Replace layers by their data, and fill in what the source layer says of its axes."""
    sources, function = source_layers(call), call.function
    kwargs = {name: _data(value, name, function, sources) for name, value in call.kwargs.items()}
    names = ("image", "mask")
    args = [
        _data(value, names[min(place, 1)], function, sources)
        for place, value in enumerate(call.args)
    ]
    if sources and function in _PROPOSED:
        proposed = _propose_settings(sources, kwargs.pop("axis_names", None), kwargs)
        kwargs = {k: v for k, v in proposed.items() if k in _PROPOSED[function]} | kwargs
    return Call(function, args, kwargs)


def _propose_settings(
    sources: list[Layer], axis_names: str | None, given: Mapping[str, Any]
) -> dict[str, Any]:
    calibration = calibration_of(sources[0], axis_names)
    roles = patch_axes(calibration.axes, finest(sources[0]).shape)
    scale = {"spacing": calibration.spacing, "unit": calibration.unit}
    if {"axes", "channel_axis", "rgb"} & set(given):
        # Even so, a layer that napari does not show as colour is not taken for colour.
        return {
            **scale,
            "axis_names": axis_names,
            "rgb": roles["rgb"] and "channel_axis" not in given,
        }
    if len({finest(layer).ndim for layer in sources}) > 1:
        return {}
    if (model := given.get("model")) is not None and axis_names is None:
        roles["axes"] = roles["axes"][-max(len(model.patch_shape), 2) :]
    return {**scale, **roles, "axis_names": calibration.axes}


def _data(value: Any, name: str, function: Callable[..., Any], sources: list[Layer]) -> Any:
    value = unwrap(value)
    if isinstance(value, list | tuple) and any(isinstance(unwrap(item), Layer) for item in value):
        return [_data(item, name, function, sources) for item in value]
    if not isinstance(value, Layer):
        return value
    record = record_of(value)
    if name == "model":
        if "model" not in record:
            raise InputError(f"The layer {value.name!r} holds no model. Choose a layer of atoms.")
        return record["model"]
    if name == "mask" and function is learn and sources:
        masks = [_region(value, source) for source in sources]
        return masks if len(masks) > 1 else masks[0]
    if not isinstance(value, Image | Labels):
        raise InputTypeError(f"{value.name!r} is a {type(value).__name__} layer. Choose an image.")
    if function is reconstruct and name != "mask":
        if "scan" in record:
            return record["scan"]
        grey = Call(_grey, [finest(value), getattr(value, "rgb", False)])
        return grey if name == "reference" else Call(Scan.from_image, [grey])
    return np.array(finest(value)) if name == "mask" else finest(value)


def _grey(image: Any, rgb: bool) -> Any:
    return image[..., :3].mean(axis=-1, dtype=np.float32) if rgb else image


def _region(region: Layer, source: Layer) -> Any:
    """A mask of the source's pixels. Shapes mark their outline's inside on every slice."""
    shape = finest(source).shape[: source.ndim]
    if isinstance(region, Shapes):
        outlines = [
            _outline(
                np.array([source.world_to_data(_in_world(region, source, v)) for v in vertices])[
                    :, -2:
                ],
                kind,
            )
            for vertices, kind in zip(copy.deepcopy(region.data), region.shape_type, strict=True)
            if kind in ("rectangle", "ellipse", "polygon")
        ]
        return Call(_fill_outlines, [shape[-2:], tuple(outlines)])
    if not isinstance(region, Labels | Image):
        raise InputTypeError(f"{region.name!r} cannot mark a region. Use a Shapes or Labels layer.")
    return Call(lambda data: load(data[...]) != 0, [finest(region)])


def _in_world(region: Layer, source: Layer, vertex: Array) -> list[float]:
    return ([0.0] * source.ndim + list(region.data_to_world(vertex)))[-source.ndim :]


def _outline(corners: Array, kind: str) -> Array:
    if kind != "ellipse":
        return corners
    angles = np.linspace(0, 2 * np.pi, 64)[:, None]
    first, second = (corners[1] - corners[0]) / 2, (corners[3] - corners[0]) / 2
    return np.asarray(corners.mean(axis=0) + np.cos(angles) * first + np.sin(angles) * second)


def _fill_outlines(shape: tuple[int, ...], outlines: tuple[Array, ...]) -> Array:
    mask = np.zeros(shape, bool)
    for outline in outlines:
        mask |= polygon2mask(shape, outline)
    return mask
