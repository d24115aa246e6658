"""A scan: k-space with named axes, the samples that were acquired, and its geometry."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from ..core.algebra import double, root_mean_square
from ..core.arrays import as_source, load, output_dtype
from ..core.axes import Axes, Axis, Role
from ..core.errors import InputError
from ..core.figures import Drawable, draw_image, panels
from ..core.image import as_image, in_grey
from ..core.memory import require_memory
from ..core.results import plane_index
from ..core.runtime import steps
from ..core.types import Array, Shape, Source
from .encoding import TrajectorySampler
from .fourier import resize, root_sum_of_squares, to_image, to_kspace
from .geometry import geometry_of, spaced, with_affine_and_sidecar
from .naming import array_names, as_mask, broadcasts, is_series
from .sampling import MAX_SIDE, MaskShape, implied_mask, is_full

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MAX_COILS = 256
# The names of the axes that gradients encode: three on a Cartesian grid, and two off it.
ENCODED = ("z", "y", "x", "shot", "sample")
_ROLES: dict[str, Role] = {"coil": "channel", "z": "z", "y": "y", "x": "x"}


@dataclass(frozen=True, eq=False, repr=False)
class Scan(Drawable):
    """Raw MRI data.

    Attributes
    ----------
    data
        Centred k-space, (*batch, [coil,] *encoded) as `axes` names them. Outside `mask` it is zero,
        or else ignored.
    mask
        Which samples were acquired. It broadcasts against `data`.
    geometry
        The image's axes: batch axes such as "slice" and "echo" with any times, then ([z,] y, x).
        A batch axis is `assumed` if its meaning is unknown and its name is only a placeholder.
    matrix
        The image's shape ([z,] y, x) before it is cropped to `geometry`. A non-Cartesian scan is
        solved on it. A Cartesian one is interpolated to it, unless it is None.
    trajectory, density
        For a non-Cartesian scan, the position of each (shot, sample) as (y, x) or (z, y, x) in
        cycles a pixel, and its density compensation weight if the file has those. They broadcast to
        (*batch, shots, samples, coordinates) and (*batch, shots, samples).
    noise_covariance
        The (coils, coils) covariance of the noise, from the file's noise scans.
    calibration
        K-space of a separate reference scan, with the axes of `data`.
    affine
        The 4 × 4 matrix from voxels (x, y, slice) to RAS millimetres, if the orientation is known.
    reference
        The fully sampled magnitude image, if this scan was made by `undersample`.
    readout
        The axis, such as "x", along which the scanner read each line, if that is known.
    bart_dimensions
        For a scan from a BART file, the number of the dimension that each named axis had there.
    shot_time
        The seconds from one shot to the next.
    acquisition
        The sequence's times and other settings, under their BIDS names and in seconds.
    notes
        What was done to the samples, or is in doubt about them.
    """

    data: Source
    mask: Array
    geometry: Axes
    matrix: Shape | None = None
    trajectory: Array | None = None
    density: Array | None = None
    noise_covariance: Array | None = None
    calibration: Array | None = None
    affine: Array | None = None
    reference: Array | None = None
    readout: str | None = None
    bart_dimensions: Mapping[str, int] = field(default_factory=dict)
    shot_time: float | None = None
    acquisition: Mapping[str, Any] = field(default_factory=dict)
    notes: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        if self.coils > MAX_COILS:
            raise InputError(
                f"{self.coils} coils is past the limit of {MAX_COILS}. Check coil_axis."
            )
        if max(size := self.matrix or self.encoded_shape) > MAX_SIDE:
            raise InputError(f"A matrix of {size} is past the limit of {MAX_SIDE} a side.")

    @classmethod
    def named(
        cls,
        data: Source,
        mask: Array | None,
        axes: Sequence[str],
        *,
        crop: Shape | None = None,
        spacing: Sequence[float] | None = None,
        slice_spacing: float | None = None,
        guessed: bool = False,
        **fields: Any,
    ) -> Scan:
        """Make a scan from arrays whose leading axes have the names `axes`, in any order.

        The axes are sorted into (*batch, coil, *encoded), and a batch, coil or z axis of length 1
        is dropped. If `mask` is None, it is inferred from where `data` is not zero. `crop` is the
        image's size ([z,] y, x), and the spacings are in mm. `guessed` marks the batch axes as
        `assumed`. `fields` are further attributes of the scan. `mask`, and the fields
        "calibration", "trajectory" and "density", have all the axes of `data`, some perhaps of
        length 1. A trajectory then has its coordinates. `readout` is "x" by default.
        """
        ranks = {name: place for place, name in enumerate(("coil", *ENCODED), start=1)}
        order = sorted(range(len(axes)), key=lambda axis: ranks.get(axes[axis], 0))
        key = tuple(
            slice(None) if data.shape[a] > 1 or axes[a] in ENCODED[1:] else 0 for a in order
        )
        names = tuple(axes[a] for a, index in zip(order, key, strict=True) if index != 0)
        data = data.transpose(order)[key]
        data = data.astype(np.result_type(output_dtype(data.dtype), np.complex64), copy=False)
        for name in ("calibration", "trajectory", "density"):
            if (array := fields.get(name)) is not None:
                array = array.transpose(*order, *range(len(axes), array.ndim))[key]
                by_coil = name == "calibration" or "coil" not in names
                fields[name] = array if by_coil else array.take(0, names.index("coil"))
        if mask is None:
            nonzero = data != 0
            coil = (names.index("coil"),) if "coil" in names else ()
            mask = implied_mask(np.asarray(nonzero.any(axis=coil, keepdims=True)))
        else:
            mask = mask.transpose(order)[key]
        encoded = sum(name in ENCODED for name in names)
        mask = np.broadcast_to(mask, (*mask.shape[:-encoded], *data.shape[-encoded:]))
        first_mask = mask[(0,) * (mask.ndim - encoded)]
        fields.setdefault("readout", "x")
        batch = [
            replace(Axis.named(name, size), assumed=guessed)
            for name, size in zip(names, data.shape, strict=True)
            if name not in ranks
        ]
        geometry = geometry_of(batch, crop or fields.get("matrix") or data.shape[-encoded:])
        mask = np.array(first_mask if np.all(mask == first_mask) else mask)
        return cls(data, mask, spaced(geometry, spacing, slice_spacing), **fields)

    @classmethod
    def from_array(
        cls,
        kspace: Any,
        mask: Any = None,
        *,
        coil_axis: int | None = None,
        axes: Sequence[str] | None = None,
    ) -> Scan:
        """Make a scan from centred Cartesian k-space, whose `axes` are named as for `read_kspace`.

        Without names, the last two axes that are not coils are the plane. `mask` broadcasts against
        the k-space, with or without its coil axis. By default it is where the k-space is not zero.
        """
        data = as_source(kspace, "kspace")
        if isinstance(data, np.ma.MaskedArray):
            mask, data = ~np.ma.getmaskarray(data) if mask is None else mask, data.filled(0)
        data = data if hasattr(data, "transpose") else load(data[...])
        names, ndim = array_names(data.shape, coil_axis, axes), len(data.shape)
        coil = names.index("coil") if "coil" in names else None
        shape = tuple(size for axis, size in enumerate(data.shape) if axis != coil)
        if mask is not None:
            mask = as_mask(mask)
            if axes is not None and mask.ndim < len(shape):
                # If the axes are already in a scan's order, read the mask as `undersample` does.
                full = cls.named(data, np.ones((1,) * ndim, bool), names, readout=None)
                if full.image_axes == tuple(name for name in names if name != "coil"):
                    return replace(full, mask=full._aligned_mask(mask) & full.mask)
            if coil is not None and mask.ndim == ndim:
                mask = mask.any(axis=coil)
            if not broadcasts(mask.shape, shape):
                raise InputError(
                    f"A mask of shape {mask.shape} does not fit k-space of {data.shape}."
                )
            mask = mask.reshape((1,) * (len(shape) - mask.ndim) + mask.shape)
            mask = mask if coil is None else np.expand_dims(mask, coil)
        return cls.named(data, mask, names, readout=None, guessed=axes is None)

    @classmethod
    def from_image(cls, image: Any) -> Scan:
        """Simulate a fully sampled, single-coil scan of an image's last two axes.

        An `Image` passes on its voxel size, and its colour is made grey.
        """
        image = in_grey(as_image(image))
        source = image.data
        require_memory(50 * math.prod(source.shape), "Simulate from fewer slices.")
        values = np.asarray(load(source[...]))
        if values.ndim < 2 or not np.isfinite(values).all():
            raise InputError("To simulate a scan, the image needs two axes and only finite values.")
        if min(values.shape[-2:]) < 8:
            raise InputError(
                f"The last two axes of {values.shape} need 8 pixels. Make colour grey first."
            )
        kspace = to_kspace(values.astype(output_dtype(values.dtype)))
        *between, down, across = (
            abs(a.in_unit("mm").step or 0) if a.unit and a.is_length else 0 for a in image.axes
        )
        scan = cls.from_array(kspace, np.ones(kspace.shape[-2:], bool))
        spacing = (down, across) if down and across else None
        return scan.with_spacing(spacing, between[-1] if between else None)

    @cached_property
    def axes(self) -> tuple[str, ...]:
        """The names of the axes of `data`.

        They are the batch axes, "coil" if there are several coils, and then ([z,] y, x) or, for a
        non-Cartesian scan, (shot, sample).
        """
        encoded = self.image_axes[len(self.batch) :] if self.trajectory is None else ENCODED[3:]
        coil = ("coil",) if self.data.ndim > len(self.batch) + len(encoded) else ()
        return (*self.batch_axes, *coil, *encoded)

    @property
    def coils(self) -> int:
        """The number of receive coils."""
        return int(self.data.shape[self.axes.index("coil")]) if "coil" in self.axes else 1

    @property
    def batch(self) -> tuple[Axis, ...]:
        """The batch axes: those that are not encoded, such as slices, echoes and frames."""
        return self.geometry.items[: self.geometry.spanned[0]]

    @property
    def batch_axes(self) -> tuple[str, ...]:
        """The names of the batch axes."""
        return tuple(axis.name for axis in self.batch)

    @property
    def batch_shape(self) -> Shape:
        """The lengths of the batch axes."""
        return self.geometry.batch_shape

    @property
    def encoded_shape(self) -> Shape:
        """The shape of one coil's k-space in one image: ([z,] y, x), or (shots, samples)."""
        return tuple(self.data.shape[len(self.batch) + ("coil" in self.axes) :])

    @property
    def spacing(self) -> tuple[float, ...] | None:
        """The image's voxel size in mm along ([z,] y, x), if known."""
        steps = tuple(self.geometry[place].step or 0 for place in self.geometry.spanned)
        return steps if all(steps) else None

    @property
    def slice_spacing(self) -> float | None:
        """The distance between slices in mm, or the thickness of a single one."""
        slices = [axis for axis in self.batch if axis.name == "slice"]
        return next((axis.step for axis in (*slices, *self.geometry.omitted)), None)

    @property
    def mask_shape(self) -> Shape:
        """The shape of a mask for `undersample`: (y, x), (z, y) in 3D, or (shots, samples)."""
        shape = MaskShape(self.encoded_shape[:2])
        shape.readout_axis = int(self.readout != "y" or "z" in self.axes)
        return shape

    @property
    def grid(self) -> Shape:
        """The shape ([z,] y, x) on which images are solved, before interpolation and cropping."""
        return self.encoded_shape if self.trajectory is None else self.matrix or ()

    @property
    def image_axes(self) -> tuple[str, ...]:
        """The names of the image's axes: the batch axes, and then ([z,] y, x)."""
        return tuple(axis.name for axis in self.geometry)

    @property
    def image_shape(self) -> Shape:
        """The shape of the finished image, with its batch axes."""
        return self.geometry.shape

    def with_spacing(self, spacing: Sequence[float] | None, between: float | None = None) -> Scan:
        """Return a copy with this voxel size ([z,] y, x) and distance `between` slices, in mm."""
        return replace(self, geometry=spaced(self.geometry, spacing, between))

    def with_times(self, name: str, key: str, seconds: Array) -> Scan:
        """Return a copy in which the batch axis `name` is a series at these times in `seconds`.

        The times are also recorded in `acquisition` under the BIDS `key`, such as "EchoTime". The
        axis shows them in ms, or in seconds if the key is "VolumeTiming".
        """
        unit, scale = ("s", 1) if key == "VolumeTiming" else ("ms", 1000)
        timed = replace(Axis.at(name, np.round(scale * seconds, 6), unit), role="series")
        items = tuple(timed if axis.name == name else axis for axis in self.geometry)
        acquisition = {**self.acquisition, key: np.round(seconds, 9).tolist()}
        return replace(self, geometry=replace(self.geometry, items=items), acquisition=acquisition)

    @property
    def kspace_axes(self) -> Axes:
        """The axes of `data`, with the times of echoes, inversions and frames."""
        batch = self.image_geometry.items[: len(self.batch)]
        rest = list(zip(self.axes, self.data.shape, strict=True))[len(batch) :]
        return Axes.of([*batch, *(Axis(n, size, _ROLES.get(n, "unknown")) for n, size in rest)])

    @cached_property
    def image_geometry(self) -> Axes:
        """The image's axes, with their times, its voxel size and its place in the scanner."""
        return with_affine_and_sidecar(self.geometry, self.affine, self.acquisition)

    def times_at(self, place: Shape) -> str:
        """Describe the times of the image at batch index `place`, such as ", echo at 5 ms".

        The text is for the end of a title, and is empty if no times are known.
        """
        pairs = zip(self.batch, place, strict=False)
        known = [(axis, at) for axis, at in pairs if axis.role == "series" and axis.unit]
        return "".join(f", {a.name} at {a.position(at):.4g} {a.unit}" for a, at in known)

    @property
    def acceleration(self) -> float:
        """The undersampling factor: the size of `mask` over the number of samples that it keeps."""
        return self.mask.size / max(int(self.mask.sum()), 1)

    @property
    def fully_sampled(self) -> bool:
        """True if the scan is Cartesian and no image lacks samples, apart from zero padding."""
        masks = self.mask.reshape(-1, *self.encoded_shape)
        return self.trajectory is None and all(map(is_full, masks))

    def part(self, array: Source, index: Shape) -> Source:
        """Select one batch `index` of an array that broadcasts against `data`.

        The result is (coils, *encoded), with a first axis of length 1 if the array has no coils.
        """
        array = array[(None,) * (len(self.axes) - array.ndim)]
        array = array[tuple(i % size for i, size in zip(index, array.shape, strict=False))]
        return array if "coil" in self.axes else array[None]

    def points(self, index: Shape) -> tuple[Array, Array | None]:
        """Return the acquired k-space positions of one batch `index` of a non-Cartesian scan.

        They are (samples, axes) in cycles a pixel. The second value is their density compensation
        weights (samples,), or None if the scan has none.
        """
        assert self.trajectory is not None
        mask = self.part(self.mask, index)[0]
        shape = (*self.batch_shape, *mask.shape, len(self.grid))
        trajectory = np.broadcast_to(self.trajectory, shape)[index]
        if self.density is None:
            return trajectory[mask], None
        density = np.broadcast_to(self.density, (*self.batch_shape, *mask.shape))[index]
        return trajectory[mask], density[mask]

    def finish(self, image: Array) -> Array:
        """Interpolate an image (..., *grid) to `matrix`, and crop it to the size of `geometry`.

        Interpolating keeps the intensities. The image should be complex, since it pads k-space.
        """
        if self.matrix is not None and image.shape[-len(self.matrix) :] != self.matrix:
            axes = range(-len(self.matrix), 0)
            gain = math.sqrt(math.prod(self.matrix) / math.prod(image.shape[axes[0] :]))
            image = to_image(resize(to_kspace(image, axes), self.matrix), axes) * gain
        crop = self.geometry.spanned_shape
        return image if image.shape[-len(crop) :] == crop else resize(image, crop)

    def on_grid(self, image: Array) -> Array:
        """Take a finished image back to (..., *grid), by the adjoint of `finish`.

        That is not its inverse: what was cropped comes back as zeros.
        """
        matrix = self.matrix or self.grid
        image = resize(image, matrix)
        if matrix == self.grid:
            return image
        axes, gain = range(-len(matrix), 0), math.sqrt(math.prod(matrix) / math.prod(self.grid))
        return to_image(resize(to_kspace(image, axes), self.grid), axes) * gain

    @cached_property
    def zero_filled(self) -> Array:
        """The magnitude image with missing samples left at zero, by gridding if non-Cartesian."""
        image = np.zeros(self.image_shape, np.finfo(self.data.dtype).dtype)
        for index in steps(list(np.ndindex(self.batch_shape))):
            image[index] = self.zero_filled_at(index)
        return image

    def zero_filled_at(self, index: Shape) -> Array:
        """Compute the `zero_filled` image ([z,] y, x) of one batch `index`."""
        mask = self.part(self.mask, index)[0]
        kspace = np.where(mask, load(self.part(self.data, index)), 0)
        if (scale := root_mean_square(kspace)) == 0:
            return np.zeros(self.image_shape[len(index) :])
        if self.trajectory is None:
            coils = to_image(kspace / scale, range(1, kspace.ndim))
        else:
            trajectory, density = self.points(index)
            sampler = TrajectorySampler(trajectory, self.grid, density)
            coils = sampler.adjoint(kspace[:, mask] / scale * sampler.gridding_weights)
        return double(root_sum_of_squares(self.finish(coils))) * scale

    def log_magnitude(self) -> Array:
        """Return log10 of the largest magnitude over the coils, as (*batch, *encoded).

        It is for display: missing samples get the level of the faintest 1% of the acquired ones.
        """
        magnitude = np.empty((*self.batch_shape, *self.encoded_shape), np.float32)
        for index in steps(list(np.ndindex(self.batch_shape))):
            largest = np.abs(load(self.part(self.data, index))).max(axis=0)
            largest = np.where(self.part(self.mask, index)[0], largest, 0)
            faintest = np.quantile(largest[largest > 0], 0.01) if largest.any() else 1.0
            magnitude[index] = np.log10(np.maximum(largest, faintest))
        return magnitude

    def undersample(self, mask: Any) -> Scan:
        """Keep only the samples in `mask`. This scan's image becomes the result's reference.

        A mask of `mask_shape` serves all frames and slices. A further, first axis is the series.
        """
        mask = self._aligned_mask(as_mask(mask))
        mask = as_mask(mask & self.mask)
        complete = self.fully_sampled or self.trajectory is not None
        reference = self.zero_filled if complete and self.reference is None else self.reference
        # The file's density weights hold only for the whole trajectory.
        return replace(self, data=self.data * mask, mask=mask, density=None, reference=reference)

    def _aligned_mask(self, mask: Array) -> Array:
        """Reshape a user's mask so that it broadcasts against `data`.

        In a volume, a mask of `mask_shape` (z, y) holds all along the readout. One further first
        axis goes to the batch axis of `_axis_for_frames`.
        """
        count, whole = len(self.encoded_shape), mask.shape[-3:] == self.encoded_shape
        if "z" in self.axes and mask.shape[-2:] == self.mask_shape and not whole:
            mask = mask[..., None]
        if mask.ndim == count + 1 and (series := self._axis_for_frames(len(mask))) is not None:
            mask = np.expand_dims(mask, tuple(range(1, len(self.batch_axes) - series)))
        if not broadcasts(mask.shape, (*self.batch_shape, *self.encoded_shape)):
            raise InputError(
                f"A mask of shape {mask.shape} does not fit this scan's {self.mask_shape}."
            )
        return (
            np.expand_dims(mask, -count - 1) if "coil" in self.axes and mask.ndim > count else mask
        )

    def _axis_for_frames(self, count: int) -> int | None:
        """Find the batch axis for a mask of `count` frames: the last series of that length.

        Without such a series it is the last batch axis of that length, or None.
        """
        places = [place for place, size in enumerate(self.batch_shape) if size == count]
        series = [p for p in places if is_series(self.batch[p])]
        return max(series or places, default=None)

    def __repr__(self) -> str:
        return f"Scan({self.describe()})"

    def describe(self) -> str:
        """Describe the k-space's shape, axes and sampling in a few words."""
        sizes = f"{'×'.join(map(str, self.data.shape))} ({', '.join(self.axes)})"
        return f"{sizes}, {self.sampling}"

    @property
    def sampling(self) -> str:
        """The kind of sampling in words, such as "fully sampled" or "4.0× undersampled"."""
        if self.trajectory is not None:
            return "non-Cartesian"
        return "fully sampled" if self.fully_sampled else f"{self.acceleration:.1f}× undersampled"

    def plot(self, index: int | Shape | None = None) -> Figure:
        """Draw k-space and its image at one `index` of the leading axes, by default the middle."""
        place = plane_index(list(self.image_shape[:-2]), index)
        kspace = self.log_magnitude()[place[: len(self.batch_shape)]]
        figure, axes = panels(2, repr(self))
        draw_image(axes[0], kspace[len(kspace) // 2] if kspace.ndim == 3 else kspace, "log k-space")
        title = "Image" if self.fully_sampled else "Zero filled"
        draw_image(axes[1], self.zero_filled[place], title + self.times_at(place))
        return figure
