"""Assembling a scan from separate readouts, as ISMRMRD and twix files hold them."""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from ...core.errors import InputError
from ...core.runtime import checkpoint
from ...core.types import Array, Shape
from ..fourier import resize, to_image, to_kspace
from ..sampling import MAX_SIDE
from ..scan import MAX_COILS, Scan
from ..spokes import unstacked
from .options import ReadingOptions, require_grid
from .trajectories import coordinates_last, normalised

# No real scan leaves more of its grid empty: a header that says so is damaged.
_MAX_ACCELERATION = 500
# The end of the message that refuses an echo-planar scan.
NO_EPI = (
    "whose ghost correction is not supported. Export the scanner's own images as DICOM or NIfTI, "
    "and denoise those."
)
MULTIBAND = "it is a multiband scan, whose slices cannot be told apart here."
_BIPOLAR = (
    "Every second echo was read backwards, and the phase error that this leaves between odd and "
    "even echoes is not corrected. Magnitudes are not affected. Fit phases to odd or even echoes."
)


@dataclass(frozen=True)
class Geometry:
    """The sizes that a header declares, all along (z, y, x), where x is the readout.

    Attributes
    ----------
    encoded, image
        The shapes of the k-space grid, with its oversampling, and of the scanner's image.
    encoded_fov, image_fov
        Their fields of view in mm, or zeros if unknown.
    """

    encoded: Shape
    encoded_fov: tuple[float, ...]
    image: Shape
    image_fov: tuple[float, ...]

    def __post_init__(self) -> None:
        if not all(1 <= size <= 2 * MAX_SIDE for size in (*self.encoded, *self.image)):
            raise InputError(
                f"its header declares {self.encoded}, past the limit of {MAX_SIDE} a side."
            )

    def sizes(self, axis: int) -> tuple[int, int, float]:
        """Return the full size, the cropped size and the voxel size of the image along one `axis`.

        The full size is the number of voxels in the whole encoded field of view. The voxel size is
        in mm, or 0 if unknown. `axis` is 0, 1 or 2 for z, y or x.
        """
        encoded, image = self.encoded[axis], self.image[axis]
        if not (0 < self.encoded_fov[axis] < math.inf and 0 < self.image_fov[axis] < math.inf):
            return encoded, min(encoded, image) if image > 1 else encoded, 0.0
        full = max(round(image * self.encoded_fov[axis] / self.image_fov[axis]), encoded)
        kept = min(round(full * self.image_fov[axis] / self.encoded_fov[axis]), full)
        return full, max(kept, 1), self.encoded_fov[axis] / full

    @property
    def readout(self) -> int:
        """The number of samples along x that remain once oversampling is removed."""
        full, kept, _ = self.sizes(2)
        return max(round(self.encoded[2] * kept / full), 1)

    @property
    def resolved(self) -> Shape:
        """The image's shape (z, y, x) without any interpolation, for a non-Cartesian scan.

        The encoded size often counts spokes or oversampled points, so it is only used to lower the
        image's size.
        """
        finest = self.encoded_fov[2] / self.encoded[2] * self.image[2]
        share = min(self.image_fov[2] / finest, 1) if finest and self.image_fov[2] else 1
        return (self.encoded[0], *(round(size * share) for size in self.image[1:]))

    def fields(self) -> dict[str, Any]:
        """Return the sizes and spacings for `Scan.named`, once readout oversampling is removed.

        The keys are its keywords "matrix", "crop", "spacing" and "slice_spacing". A 2D scan has no
        z.
        """
        axes = (0, 1, 2) if self.encoded[0] > 1 else (1, 2)
        full, kept, spacing = zip(*map(self.sizes, axes), strict=True)
        return {
            "matrix": (*full[:-1], kept[-1]),
            "crop": kept,
            "spacing": spacing if all(spacing) else None,
            "slice_spacing": self.image_fov[0] or None if self.encoded[0] == 1 else None,
        }


def remove_oversampling(kspace: Array, mask: Array, samples: int) -> tuple[Array, Array]:
    """Shorten the last axis of `kspace` and its `mask` to `samples`, by cropping the field of view.

    The mask broadcasts against the k-space. Both are returned, and the k-space is zero outside it.
    """
    old = kspace.shape[-1]
    if samples == old:
        return kspace, mask
    short = np.empty((*kspace.shape[:-1], samples), kspace.dtype)
    for index in np.ndindex(kspace.shape[:-2]):
        checkpoint()
        short[index] = to_kspace(resize(to_image(kspace[index], (-1,)), (samples,)), (-1,))
    nearest = np.rint((np.arange(samples) - samples // 2) * old / samples).astype(int) + old // 2
    mask = mask[..., np.clip(nearest, 0, old - 1)]
    short *= mask
    return short, mask


def trimmed(
    centre: Array, length: Array, before: Array, after: Array, backwards: Array
) -> tuple[Array, Array]:
    """Return each readout's `centre` and `length` once the samples at its ends are discarded.

    `before` and `after` count those samples as they are stored. A readout that ran `backwards` is
    turned round later, so its centre moves by `after`.
    """
    return centre - np.where(backwards, after, before), length - before - after


@dataclass(frozen=True)
class Readouts:
    """A table of a file's readouts, in which every array has one entry for each readout.

    Attributes
    ----------
    numbers
        The numbers by which `load` knows them.
    counters
        Their counters along "slice" and the other batch axes, by the axis's name.
    partition, row
        Their phase encodings, as indices along z and y of the encoded grid.
    centre, length, coils
        The index of the sample at zero frequency, and the numbers of samples and of coils.
    load
        Takes some of the `numbers`, and yields each of those readouts as (coils, samples).
    notes
        Sentences for the scan's notes.
    """

    numbers: Array
    counters: dict[str, Array]
    partition: Array
    row: Array
    centre: Array
    length: Array
    coils: Array
    load: Callable[[Array], Iterable[Array]]
    notes: tuple[str, ...] = ()

    def where(self, chosen: Array) -> "Readouts":
        """Return the table of the readouts where the boolean array `chosen` is True."""
        names = ("numbers", "partition", "row", "centre", "length", "coils")
        columns = {name: getattr(self, name)[chosen] for name in names}
        counters = {name: values[chosen] for name, values in self.counters.items()}
        return replace(self, counters=counters, **columns)

    def batch(self) -> tuple[list[str], Shape, Array]:
        """Return the batch axes' names and sizes, and each readout's index (readouts, axes).

        The indices count only the values of a counter that occur, so its gaps are closed.
        """
        distinct = [np.unique(values, return_inverse=True) for values in self.counters.values()]
        sizes = tuple(len(values) for values, _ in distinct)
        return list(self.counters), sizes, np.stack([index for _, index in distinct], axis=1)

    def straightened(self, backwards: Array, centre: Array, length: Array) -> "Readouts":
        """Return the table with the readouts that ran `backwards` turned round.

        That is supported for bipolar echoes, but not for EPI or asymmetric echoes. `centre` and
        `length` tell which are asymmetric, and are the header's values, before they are `trimmed`.
        """
        if not backwards.any():
            return self
        echoes = self.counters["echo"]
        if backwards.all() or set(echoes[backwards].tolist()) & set(echoes[~backwards].tolist()):
            raise InputError(f"it has reversed readouts (EPI), {NO_EPI}")
        is_asymmetric = np.abs(2 * centre - length) > 2
        if is_asymmetric[backwards].any():
            raise InputError("its echoes are bipolar and asymmetric, which is not supported.")
        turned = set(self.numbers[backwards].tolist())

        def load(numbers: Array) -> Iterator[Array]:
            for number, values in zip(numbers.tolist(), self.load(numbers), strict=True):
                yield values[:, ::-1] if number in turned else values

        return replace(self, load=load, notes=(_BIPOLAR,))

    def coil_count(self) -> int:
        """Return the number of coils, which must be the same for all readouts."""
        if len(counts := np.unique(self.coils)) != 1 or not 1 <= counts[0] <= MAX_COILS:
            raise InputError(
                f"its lines have {counts.tolist()} coils, not one count to {MAX_COILS}."
            )
        return int(counts[0])


def order_slices(counter: Array, height: Array, options: ReadingOptions) -> tuple[Array, Array]:
    """Number the slices that the `options` choose, in the order in which they were asked for.

    `counter` is each readout's slice in the file, and `height` its position in mm. Slices are often
    stored interleaved, so they are first sorted by height. Returns each readout's new slice number,
    or -1 if it was not chosen, and the index of the first readout of each chosen slice.
    """
    _, first, slice_of_readout = np.unique(counter, return_index=True, return_inverse=True)
    chosen = np.argsort(height[first], kind="stable")[options.chosen_slices(len(first))]
    numbers = np.full(len(first), -1)
    numbers[chosen] = np.arange(len(chosen))
    return numbers[slice_of_readout], first[chosen]


def _even_step(positions: Array) -> Array | None:
    """Return the vector between consecutive `positions` (slices, 3) in mm; None unless constant."""
    steps = np.diff(positions, axis=0)
    even = (
        len(steps) and np.linalg.norm(steps[0]) > 1e-3 and np.allclose(steps, steps[0], atol=0.02)
    )
    return steps[0] if even else None


def noise_covariance(readouts: Iterable[Array], coils: int) -> Array | None:
    """Return the (coils, coils) covariance of noise `readouts`, which are each (coils, samples).

    Readouts with another number of coils are skipped. It is None for one coil or too few samples.
    """
    fitting = [noise for noise in readouts if len(noise) == coils > 1]
    noise = np.hstack(fitting).astype(complex) if fitting else np.empty((coils, 0))
    # With fewer samples the estimate's error would do more harm than whitening does good.
    if noise.shape[1] < 10 * coils or not np.isfinite(noise).all() or not noise.any():
        return None
    return np.asarray(noise @ noise.conj().T / noise.shape[1])


def _widened(geometry: Geometry, readouts: Readouts) -> Geometry:
    """Enlarge the encoded grid for samples that lie outside it, which raise the resolution.

    Samples that lie far outside it raise `InputError`.
    """
    middle = [size // 2 for size in geometry.encoded]
    below = (middle[0] - readouts.partition, middle[1] - readouts.row, readouts.centre)
    above = (-below[0], -below[1], readouts.length - readouts.centre - 1)
    sizes = []
    for size, before, after, name in zip(geometry.encoded, below, above, "zyx", strict=True):
        needed = max(2 * int(before.max()), 2 * int(after.max()) + 1)
        if needed > (2 * size + 2 if name == "x" else 1.5 * size):
            raise InputError(
                f"its samples lie far outside the {size} along {name} that it declares."
            )
        sizes.append(size if needed <= size else needed + needed % 2)
    return replace(geometry, encoded=tuple(sizes))


def _grid(readouts: Readouts, geometry: Geometry) -> tuple[Array, Array]:
    """Return k-space (*batch, coil, z, y, x) and its mask, without readout oversampling.

    Samples that were acquired several times are averaged. Those outside the grid are dropped. The
    mask has the same axes, with length 1 for the coils.
    """
    _, sizes, index = readouts.batch()
    depth, rows, columns = geometry.encoded
    shape = (*sizes, readouts.coil_count(), depth, rows, columns)
    if math.prod(sizes) * depth * rows * columns > _MAX_ACCELERATION * int(readouts.length.sum()):
        raise InputError(f"its header declares a grid of {shape}, far more than its data fill.")
    require_grid(shape)
    inside = (
        (readouts.row >= 0)
        & (readouts.row < rows)
        & (readouts.partition >= 0)
        & (readouts.partition < depth)
    )
    kspace = np.zeros(shape, np.complex64)
    counts = np.zeros((*sizes, 1, depth, rows, columns), np.float32)
    table = readouts.where(inside)
    places = zip(index[inside], table.partition, table.row, table.centre, strict=True)
    for (batch, z, y, centre), values in zip(places, table.load(table.numbers), strict=True):
        checkpoint()
        start = columns // 2 - centre
        first, last = max(-start, 0), min(values.shape[1], columns - start)
        if first < last:
            place = (*batch, slice(None), z, y, slice(start + first, start + last))
            kspace[place] += values[:, first:last]
            counts[place] += 1
    kspace /= np.maximum(counts, 1)
    return remove_oversampling(kspace, counts > 0, geometry.readout)


def assemble(
    readouts: Readouts, calibration_only: Array, separate: bool, geometry: Geometry
) -> Scan:
    """Make a Cartesian scan by putting the `readouts` on the grid of the `geometry`.

    `calibration_only` marks the readouts that were acquired only for calibration. They join the
    image's lines, unless they come from a `separate` acquisition: then they become the scan's
    `calibration`. The grid grows if the image's lines reach beyond it.
    """
    apart = calibration_only & (separate and not calibration_only.all())
    wider = _widened(geometry, readouts.where(~apart))
    moves = np.floor_divide(wider.encoded, 2) - np.floor_divide(geometry.encoded, 2)
    readouts = replace(
        readouts, partition=readouts.partition + moves[0], row=readouts.row + moves[1]
    )
    calibration, geometry = None, wider
    if apart.any():
        reference = readouts.where(apart)
        counters = {k: v if k == "slice" else 0 * v for k, v in reference.counters.items()}
        calibration = _grid(replace(reference, counters=counters), geometry)[0]
        readouts = readouts.where(~apart)
    kspace, mask = _grid(readouts, geometry)
    axes = [*readouts.counters, "coil", "z", "y", "x"]
    return Scan.named(
        kspace, mask, axes, calibration=calibration, notes=readouts.notes, **geometry.fields()
    )


def assemble_shots(
    path: Path,
    readouts: Readouts,
    trajectories: Iterable[Array] | None,
    geometry: Geometry | None,
    options: ReadingOptions,
) -> Scan:
    """Make a non-Cartesian scan in which each of the `readouts` is a shot.

    `trajectories` yields each readout's positions (samples, axes) along ([z,] y, x), in the file's
    unit. If it is None, the trajectory in the `options` is used. Without a `geometry`, the image's
    shape follows from the trajectory. A stack of stars or spirals becomes slices. Readouts with
    equal counters are the shots of one image, in the file's order. `path` is only for the error
    that asks for the unit.
    """
    names, sizes, index = readouts.batch()
    counts, shots = np.zeros(sizes, int), []
    for batch in index:
        shots.append(counts[*batch])
        counts[*batch] += 1
    shape = (*sizes, readouts.coil_count(), int(counts.max()), int(readouts.length.max()))
    require_grid(shape)
    lines = list(_given_lines(options, shots, shape[-1]) if trajectories is None else trajectories)
    kspace, mask = np.zeros(shape, np.complex64), np.zeros((*sizes, 1, *shape[-2:]), bool)
    points = np.zeros((*mask.shape, lines[0].shape[-1]))
    for batch, shot, values, line in zip(
        index, shots, readouts.load(readouts.numbers), lines, strict=True
    ):
        place = (*batch, slice(None), shot, slice(values.shape[1]))
        kspace[place], mask[place], points[place] = values, True, line[: values.shape[1]]
    ndim = points.shape[-1]
    declared = None if geometry is None else geometry.resolved[-ndim:]
    points, matrix = normalised(path, points, declared, options)
    fovs = (0.0,) * 3 if geometry is None else geometry.image_fov
    spacing = tuple(fov / n for fov, n in zip(fovs[-ndim:], declared or matrix, strict=True))
    scan = Scan.named(
        kspace,
        mask,
        [*names, "coil", "shot", "sample"],
        trajectory=points,
        matrix=matrix,
        spacing=spacing if all(spacing) else None,
        slice_spacing=fovs[0] or None if ndim == 2 else None,
        notes=readouts.notes,
    )
    return unstacked(scan)


def _given_lines(options: ReadingOptions, shots: list[int], samples: int) -> Array:
    """Return the user's trajectory as (readouts, samples, axes), given each readout's shot number.

    The user may give a line for each readout, or one for each shot of a frame.
    """
    points = coordinates_last(np.asarray(options.trajectory))
    points = points.swapaxes(0, 1) if points.ndim == 3 and points.shape[1] != samples else points
    if points.shape[:-1] not in ((len(shots), samples), (max(shots) + 1, samples)):
        raise InputError(f"the trajectory must have {max(shots) + 1} shots of {samples} samples.")
    return points if len(points) == len(shots) else points[shots]


def placed_in_scanner(scan: Scan, positions: Array, directions: Array) -> Scan:
    """Return the `scan` with its distance between slices and, if the headers allow, its `affine`.

    `positions` (slices, 3) are the slices' centres in LPS millimetres. The rows of `directions` (3,
    3) are the unit vectors of the image's x, y and z in LPS, or zeros if unknown. Unevenly spaced
    slices get neither.
    """
    step = _even_step(positions)
    if step is not None:
        scan = scan.with_spacing(scan.spacing, float(np.linalg.norm(step)))
    elif len(positions) > 1 and np.ptp(positions, axis=0).any():
        scan = scan.with_spacing(scan.spacing, None)
    regular = len(positions) == 1 or (step is not None and len(scan.grid) == 2)
    is_orthonormal = np.allclose(directions @ directions.T, np.eye(3), atol=1e-3)
    if not (regular and scan.spacing and is_orthonormal):
        return scan
    # A stack of stars has its slices, but only one position.
    stacked = (
        scan.batch_shape[-1] if len(positions) == 1 and scan.batch_axes[-1:] == ("slice",) else 1
    )
    sizes = (*scan.image_shape[len(scan.batch_shape) :][::-1], stacked)[:3]
    axes = directions * np.array((*scan.spacing[::-1], scan.slice_spacing or 1.0)[:3])[:, None]
    axes[2] = axes[2] if step is None else step
    affine = np.eye(4)
    affine[:3, :3], affine[:3, 3] = axes.T, positions[0] - np.floor_divide(sizes, 2) @ axes
    return replace(scan, affine=np.diag([-1, -1, 1, 1]) @ affine)  # to RAS
