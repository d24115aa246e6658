"""The input of denoising: an image seen as slices of real components."""

from __future__ import annotations

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from ..core.algebra import to_parts
from ..core.arrays import Cached, as_double, read
from ..core.axes import Axes
from ..core.axis_options import with_role
from ..core.errors import InputError, InputTypeError
from ..core.image import Image, as_image
from ..core.patches import boxes, even_size
from ..core.slices import components_first, read_slice, sample_indices, sample_regions
from ..core.types import Array, Region, Shape, Source
from ..io.phase import is_phase, with_phase
from ..io.record import UNDERSAMPLED
from ..models.union import Union
from ..motion.motion import Motion
from .methods import DENOISERS, method_of
from .phases import FramePhases, phase_of_planes
from .series_axis import find_series

MAX_CHANNELS = 512
LEAST_SIDE = 8
# The keywords of `denoise` that describe the image, and not what to do with it.
_AXIS_KEYWORDS = (
    "axes",
    "series_axis",
    "channel_axis",
    "rgb",
    "axis_names",
    "spacing",
    "unit",
    "magnitude",
)
IMAGE_KEYWORDS = ("phase", *_AXIS_KEYWORDS)
# A sample takes up to this many slices of each channel,
_SAMPLE_SLICES = 16
# with about this many pixels together,
_SAMPLE_PIXELS = 2**21
# but about this many of each slice at least.
LEAST_SAMPLE_PIXELS = 2**18
# A series is sampled in clips of this shape, by the number of a frame's axes,
_CLIPS = {2: (32, 96, 96), 3: (32, 6, 56, 56)}
# which hold about this many pixels together.
_SERIES_PIXELS = 5 * 2**18


def _is_magnitude(image: Image, magnitude: object) -> bool:
    """Check the user's `magnitude` and return it. For None, return what the image's file says."""
    if magnitude is None:
        return image.magnitude
    if not isinstance(magnitude, bool | np.bool_):
        raise InputTypeError(f"magnitude must be True, False or None, not {magnitude!r}.")
    if magnitude and np.dtype(image.dtype).kind == "c":
        raise InputError("A complex image has no floor of noise to take out. Leave magnitude out.")
    return bool(magnitude)


def components(values: Array, phase: Array | None) -> Array:
    """Return the real components (components, *axes) of a slice's `values`.

    A complex slice needs its `phase`, as `Stack.phase_at` gives it. That is taken out before the
    real and imaginary parts are split. Real values are returned as they are.
    """
    return values if phase is None else to_parts(values * phase.conj())


@dataclass(frozen=True)
class Stack:
    """The image to denoise, seen as a stack of slices.

    A slice is read as (components, *spanned axes), with its plane last. Components are the colours,
    or the real and imaginary parts. Its `index` has a position on each batch axis, and a `region`
    of it has a span on each spanned axis.

    Attributes
    ----------
    source, axes, name
        The array, its axes as they are worked on, and the image's name.
    unit_assumed
        True if the voxel size came with no unit. It is taken as µm until the user says otherwise.
    series
        The number of the series axis, or None. It is the first of the spanned axes, so that a
        slice is a whole movie.
    described
        For a series, the axes before the series was added to the spanned ones.
    magnitude
        True if the values are magnitudes of complex ones, with a noise floor under them.
    notes
        Sentences for the user on how the image was read and which series was chosen.
    phases
        The phases of the frames, if it is a complex series.
    is_result
        True if the image was denoised before or comes from an undersampled scan, and so is not raw.
    """

    source: Source
    axes: Axes
    name: str = ""
    unit_assumed: bool = False
    series: int | None = None
    described: Axes | None = None
    magnitude: bool = False
    notes: tuple[str, ...] = ()
    phases: FramePhases | None = None
    is_result: bool = False

    @classmethod
    def of(cls, image: Any, settings: Mapping[str, Any], *, trusts_names: bool = False) -> Stack:
        """Make the stack of an `image`, as these keywords of `denoise` describe it.

        It may read a few frames to find a series. If it `trusts_names`, an axis that is named as a
        series is one whatever its frames show.

        Other keywords also bear on the axes. A "phase" makes the image complex, and "magnitude" is
        then ignored. A `Motion` sets `trusts_names` and gives the series axis. A method that
        filters frames apart leaves no series. A patch or model with two sides cuts a volume into
        planes, unless "axes" is given.
        """
        given = as_image(image)
        keywords = {name: settings[name] for name in _AXIS_KEYWORDS if name in settings}
        if (phase := settings.get("phase")) is not None:
            given, keywords["magnitude"] = with_phase(given, phase), None
        elif is_phase(given):
            raise InputError(
                "It is a phase image, whose wraps would be blurred. Denoise its magnitude, and "
                "pass this as phase=. If it has been unwrapped, pass its plain array."
            )
        magnitude = _is_magnitude(given, keywords.pop("magnitude", None))
        patch = getattr(settings.get("model"), "patch_shape", settings.get("patch_size"))
        if isinstance(union := settings.get("model"), Union):
            patch = union.patch_shape[1:]
        series_axis = keywords.pop("series_axis", "auto")
        method = method_of(settings)
        if isinstance(motion := settings.get("motion"), Motion):
            if DENOISERS[method].along_series is None or series_axis is None:
                raise InputError("Frames that are filtered apart have no use for motion=.")
            trusts_names = True
            if series_axis == "auto" and given.shape == motion.axes.shape:
                series_axis = motion.axes.spanned[0]
        if DENOISERS[method].along_series is None:
            if series_axis not in ("auto", None):
                raise InputError(f"method={method!r} filters frames apart. Leave series_axis out.")
            series_axis = None
        known = given.axes
        if patch is not None and np.shape(patch) == (3,):  # such patches are for a volume
            known = replace(known, items=tuple(replace(axis, assumed=False) for axis in known))
        axes, series, notes = find_series(given.data, known, keywords, series_axis, trusts_names)
        flat = keywords.get("axes") is None and patch is not None and np.shape(patch) == (2,)
        depth = () if flat else tuple(a for a in axes.spanned if a not in axes.plane)
        axes = replace(axes, spanned=depth + axes.plane)
        if min(axes.spanned_shape[-2:]) < LEAST_SIDE:
            raise InputError(
                f"An image of shape {axes.shape} is too small to denoise: axes "
                f"{axes.plane} need at least {LEAST_SIDE} pixels. If those are not its plane, "
                "pass axes=, channel_axis= or rgb=True."
            )
        if np.dtype(given.dtype).kind == "c" and axes.colour:
            axes = with_role(
                axes, len(axes) - 1, "channel" if axes.channel_axis is None else "slices"
            )
        assumed = keywords.get("unit") is None and not any(axis.unit for axis in given.axes)
        named = keywords.get("axis_names") is not None or not given.name
        unnamed = [p for p in given.axes.having("unknown") if axes[p].role in ("unknown", "series")]
        if not named and (places := [place for place in unnamed if axes[place].size > 1]):
            notes += (
                f"Nothing says what axis {places[0]} is, so it is saved as time. If it is depth, "
                "pass axis_names= with Z for it.",
            )
        notes = given.notes + notes
        stack = cls(given.data, axes, given.name, assumed, magnitude=magnitude, notes=notes)
        stack = replace(stack, is_result=bool({"measured_noise", UNDERSAMPLED} & {*given.settings}))
        if series is not None:
            working = replace(axes.changed(series, role="series"), spanned=(series, *axes.spanned))
            stack = replace(stack, axes=working, series=series, described=axes)
            if stack.is_complex:
                stack = replace(stack, phases=FramePhases(stack.source, working))
        if stack.channels > MAX_CHANNELS:
            raise InputError(
                f"{stack.channels} channels is past the limit, {MAX_CHANNELS}. Check channel_axis."
            )
        return stack

    @property
    def frames(self) -> Stack:
        """The same image with no series, so that each frame is a slice of its own."""
        if self.series is None:
            return self
        return replace(
            self, axes=replace(self.axes, spanned=self.axes.spanned[1:]), series=None, phases=None
        )

    @property
    def result_axes(self) -> Axes:
        """The axes that the result has, in which a series is not among the spanned ones."""
        return self.described or self.axes

    def require_raw(self) -> None:
        """Raise `InputError` if the image is an earlier result, and so cannot be measured."""
        if self.is_result:
            raise InputError(
                "The image has been denoised before, or reconstructed from an undersampled scan, "
                "so it holds neither the raw values nor their noise. Measure the original data."
            )

    @cached_property
    def fingerprint(self) -> str:
        """A digest of the centre of the middle plane, which tells this input from another.

        Saved results hold it, so the way it is computed must never change.
        """
        sides = [min(a.size, 256 if p in self.axes.plane else 1) for p, a in enumerate(self.axes)]
        pairs = zip(self.axes.shape, sides, strict=True)
        key = tuple(slice((size - side) // 2, (size + side) // 2) for size, side in pairs)
        values = np.nan_to_num(as_double(read(self.source, key))) + 0.0
        return hashlib.sha256(values.astype("<c16").tobytes()).hexdigest()[:16]

    def with_source(self, excerpt: Source, indices: list[Shape]) -> Stack:
        """Return the stack with an `excerpt` of the slices at `indices` in place of its array."""
        phases = self.phases and self.phases.with_source(excerpt, indices)
        return replace(self, source=excerpt, phases=phases)

    def cached(self) -> Stack:
        """Return the stack with a cache on its array, for reading the same sample repeatedly."""
        return replace(self, source=Cached(self.source))

    def settings(self) -> dict[str, Any]:
        """Return the keywords of `denoise` that describe these axes, as plain values."""
        axes = self.frames.axes
        return {
            "axes": sorted(axes.spanned),
            "series_axis": self.series,
            "channel_axis": len(axes) - 1 if axes.colour else axes.channel_axis,
            "rgb": axes.colour,
            "spacing": [abs(a.step or 1.0) for a in axes] if any(a.step for a in axes) else None,
            "unit": None if self.unit_assumed else [axis.unit for axis in axes],
            "magnitude": self.magnitude,
        }

    @property
    def is_complex(self) -> bool:
        return bool(np.dtype(self.source.dtype).kind == "c")

    @property
    def components(self) -> int:
        """The number of real components of a slice: 2 if complex, 3 if colour, and else 1."""
        return 2 if self.is_complex else 3 if self.axes.colour else 1

    @property
    def channels(self) -> int:
        """The number of channels, or 1 if there is no channel axis. Colours are not channels."""
        return 1 if self.axes.channel_axis is None else self.axes[self.axes.channel_axis].size

    def channel_of(self, index: Shape) -> int:
        """Return the channel of the slice at `index`, which is 0 if there are no channels."""
        axis = self.axes.channel_axis
        return 0 if axis is None else index[self.axes.batch_axes.index(axis)]

    def phase_at(self, index: Shape, region: Region, values: Array | None = None) -> Array | None:
        """Return the smooth phase (1, *spanned axes) in a `region` of a slice, or None if real.

        The phase is complex, with magnitude 1. Once it is taken out the slice is nearly real, so
        that one component is nearly empty. Pass the region's `values` if they have been read.
        """
        if not self.is_complex:
            return None
        if self.phases is not None:
            return self.phases.at(index, region)
        return phase_of_planes(
            read_slice(self.source, self.axes, index, region) if values is None else values
        )

    def read(self, index: Shape, region: Region) -> Array:
        """Read a `region` of a slice as float64 (components, *spanned axes).

        Masked and infinite values are NaN. A complex slice has its smooth phase taken out.
        """
        values = read_slice(self.source, self.axes, index, region)
        return components(values, self.phase_at(index, region, values))

    def deviations(self, sigma_map: Source, index: Shape, region: Region) -> Array:
        """Read a `region` of a map of the noise's standard deviation, in the shape `read` gives.

        A complex image's variance is split evenly between its two components.
        """
        deviation = read_slice(sigma_map, self.axes, index, region)
        return deviation.repeat(2, 0) / np.sqrt(2) if self.is_complex else deviation

    def written_over(self, raw: Array, denoised: Array, dtype: DTypeLike) -> Array:
        """Return a copy of `raw` as `dtype`, with the `denoised` values where they are not NaN.

        `raw` is a part of one slice with all the array's axes, and `denoised` is as `unpack` gives
        it. Starting from the input keeps alpha, infinities and what lies under a mask.
        """
        output = np.array(raw, dtype, subok=False)
        np.copyto(components_first(self.axes, output), denoised, "same_kind", ~np.isnan(denoised))
        return output

    def as_map(self, key: Region, parts: Array, dtype: DTypeLike) -> Array:
        """Arrange a map's `parts` (components, *spanned axes) as the region `key` of the array.

        The two parts of a complex image are added in quadrature. Alpha is 0.
        """
        output = np.zeros([span.stop - span.start for span in key], dtype)
        components_first(self.axes, output)[...] = np.hypot(*parts) if self.is_complex else parts
        return output

    def masked_like_input(self, values: Array) -> Array:
        """Return `values` of the image's shape with a copy of the input's mask, if it has one."""
        if isinstance(self.source, np.ma.MaskedArray):
            return np.ma.MaskedArray(values, np.ma.getmaskarray(self.source).copy())
        return values

    @property
    def _sizes_in_a_channel(self) -> list[int]:
        """The size of each batch axis, with 1 for the channel axis."""
        axes = self.axes
        return [1 if axis == axes.channel_axis else axes[axis].size for axis in axes.batch_axes]

    def sample_indices(self, channel: int) -> list[Shape]:
        """Return the indices of a few slices from all over one `channel`, always the same ones."""
        offsets = [channel * (axis == self.axes.channel_axis) for axis in self.axes.batch_axes]
        indices = sample_indices(tuple(self._sizes_in_a_channel), _SAMPLE_SLICES)
        return [tuple(a + b for a, b in zip(index, offsets, strict=True)) for index in indices]

    def _sample_regions(
        self, indices: Sequence[Shape], pixels: int = _SAMPLE_PIXELS
    ) -> list[tuple[Shape, Region]]:
        """Return the index and the region of each array that `sample` reads."""
        clip = None if self.series is None else _CLIPS[len(self.axes.spanned) - 1]
        pixels = min(pixels, _SERIES_PIXELS) if clip else pixels
        per_slice = max(pixels // len(indices), LEAST_SAMPLE_PIXELS)
        regions = sample_regions(self.axes.spanned_shape, per_slice, clip)
        if clip and regions[0][0].stop - regions[0][0].start > clip[0]:
            # The series is small enough to be taken whole, so it is cut into clips along time.
            spans = boxes(
                self.axes.spanned_shape[:1], even_size(self.axes.spanned_shape[:1], clip[:1])
            )
            regions = [(*span, *regions[0][1:]) for span in spans]
        return [(index, region) for index in indices for region in regions]

    def sample(self, indices: Sequence[Shape], pixels: int = _SAMPLE_PIXELS) -> list[Array]:
        """Read about `pixels` of the slices at `indices`, as arrays (components, *spanned axes).

        Each slice gives about `LEAST_SAMPLE_PIXELS` at least, or all that it has. A series gives
        short clips.
        """
        return [self.read(*part) for part in self._sample_regions(indices, pixels)]
