"""ISMRMRD (MRD) files, read with h5py so that headers which break the schema still open."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from xml.etree import ElementTree

import h5py
import numpy as np

from ...core.errors import AmbiguousFileError, InputError
from ...core.types import Array
from ..scan import Scan
from .options import Options, require_grid
from .readouts import Geometry, Readouts, assemble, even_step, noise_covariance, order_slices
from .trajectories import normalised

_NOISE, _CALIBRATION_ONLY, _CALIBRATION_AND_IMAGING, _REVERSED = 19, 20, 21, 22
_NOT_IMAGE = (_NOISE, 23, 24, 26, 27, 28, 29, 30, 31)
_BATCH = {"repetition": "repetition", "set": "set", "phase": "phase", "echo": "contrast"}


class Header:
    """The first encoding of the XML header."""

    def __init__(self, xml: bytes | str) -> None:
        self._root = ElementTree.fromstring(xml)

    def text(self, path: str) -> str:
        steps = "/".join("{*}" + step for step in ("encoding[1]", *path.split("/")))
        return (self._root.findtext(steps) or "").strip().lower()

    def number(self, path: str, default: float) -> float:
        return float(self.text(path) or default)

    def geometry(self) -> Geometry:
        if not self.text("encodedSpace/matrixSize/x"):
            raise InputError("its header has no encoded matrix size.")
        encoded = tuple(int(self.number(f"encodedSpace/matrixSize/{a}", 1)) or 1 for a in "zyx")
        image = [int(self.number(f"reconSpace/matrixSize/{a}", 0)) for a in "zyx"]
        encoded_fov, image_fov = (
            tuple(self.number(f"{space}/fieldOfView_mm/{a}", 0) for a in "zyx")
            for space in ("encodedSpace", "reconSpace")
        )
        sizes = tuple(own or other for own, other in zip(image, encoded, strict=True))
        return Geometry(encoded, encoded_fov, sizes, image_fov if all(image[1:]) else encoded_fov)


def raw_groups(file: h5py.File) -> list[str]:
    def is_raw(group: object) -> bool:
        return isinstance(group, h5py.Group) and "xml" in group and "data" in group

    return [name for name in file if is_raw(file.get(name))]


def read(path: Path, file: h5py.File, options: Options) -> Scan:
    groups = raw_groups(file)
    if options.variable not in groups and (len(groups) > 1 or options.variable):
        raise AmbiguousFileError(path, "which data set is wanted?", "variable", groups)
    group = file[options.variable or groups[0]]
    header, records = Header(np.ravel(group["xml"][()])[0]), group["data"]
    if len(records) * 100 > path.stat().st_size:
        raise InputError(f"it declares {len(records)} readouts, more than the file can hold.")
    heads = records.fields("head")[:]

    def flagged(*flags: int) -> Array:
        return np.asarray(heads["flags"] & np.uint64(sum(1 << (flag - 1) for flag in flags)) != 0)

    def field(name: str, numbers: Array) -> Iterator[Array]:
        for part in np.array_split(numbers, len(numbers) // 512 + 1):
            for head, values in zip(heads[part], records.fields(name)[part], strict=True):
                samples = int(head["number_of_samples"])
                kept = slice(int(head["discard_pre"]), samples - int(head["discard_post"]))
                if name == "traj":
                    yield values.reshape(samples, -1)[kept]
                else:
                    yield values.view(np.complex64).reshape(head["active_channels"], samples)[
                        :, kept
                    ]

    imaging = ~flagged(*_NOT_IMAGE) & (heads["encoding_space_ref"] == 0)
    if not imaging.any():
        raise InputError("it holds no imaging readouts, only noise or other auxiliary scans.")
    kind, geometry = header.text("trajectory"), header.geometry()
    on_grid = kind in ("cartesian", "")
    if kind == "epi" or (on_grid and flagged(_REVERSED)[imaging].any()):
        raise InputError("it has reversed readouts (EPI), whose ghost correction is not supported.")
    numbers = np.flatnonzero(imaging)
    height = np.vecdot(heads["position"][numbers], heads["slice_dir"][numbers])
    slices, firsts = order_slices(heads["idx"]["slice"][numbers], height, options)
    places = heads[numbers[firsts]]
    numbers, slices = numbers[slices >= 0], slices[slices >= 0]
    own = heads[numbers]

    def position(step: int, size: int) -> Array:
        centre = header.number(f"encodingLimits/kspace_encoding_step_{step}/center", size // 2)
        line = own["idx"][f"kspace_encode_step_{step}"].astype(int)
        moved = line - int(centre) + size // 2
        # Some writers leave the centre at 0 while counting lines from the edge.
        return np.asarray(line if centre == 0 and moved.max() >= size else moved)

    before, samples = own["discard_pre"].astype(int), own["number_of_samples"].astype(int)
    centre = np.where(own["center_sample"] == 0, samples // 2, own["center_sample"])
    readouts = Readouts(
        numbers,
        {**{name: own["idx"][counter] for name, counter in _BATCH.items()}, "slice": slices},
        position(2, geometry.encoded[0]),
        position(1, geometry.encoded[1]),
        centre - before,
        samples - before - own["discard_post"],
        own["active_channels"],
        lambda chosen: field("data", chosen),
    )
    noise = np.flatnonzero(flagged(_NOISE))
    covariance = noise_covariance(field("data", noise) if len(noise) else [], readouts.coil_count())
    if on_grid:
        alone = (flagged(_CALIBRATION_ONLY) & ~flagged(_CALIBRATION_AND_IMAGING))[numbers]
        separate = header.text("parallelImaging/calibrationMode") in ("separate", "external")
        scan = assemble(readouts, alone, separate, geometry, noise_covariance=covariance)
    elif own["trajectory_dimensions"].min() < 2 or geometry.encoded[0] > 1:
        raise InputError(
            f"it is a {kind} scan that is 3D or has no stored trajectory: not supported."
        )
    else:
        scan = _off_grid(path, readouts, field("traj", numbers), geometry, options)
        scan = replace(scan, noise_covariance=covariance)
    return _placed(scan, places)


def _off_grid(
    path: Path,
    readouts: Readouts,
    trajectories: Iterator[Array],
    geometry: Geometry,
    options: Options,
) -> Scan:
    names, sizes, index = readouts.batch()
    shots = np.zeros(sizes, int)
    np.add.at(shots, tuple(index.T), 1)
    shape = (*sizes, readouts.coil_count(), int(shots.max()), int(readouts.length.max()))
    require_grid(shape)
    kspace = np.zeros(shape, np.complex64)
    mask = np.zeros((*sizes, 1, *shape[-2:]), bool)
    points = np.zeros((*sizes, *shape[-2:], 2))
    for batch, values, trajectory in zip(
        index, readouts.load(readouts.numbers), trajectories, strict=True
    ):
        shots[*batch] -= 1
        place = (shape[-2] - 1 - shots[*batch], slice(len(trajectory)))
        kspace[*batch, :, *place], mask[*batch, :, *place] = values, True
        points[*batch, *place] = trajectory[:, 1::-1]
    # The encoded size of a radial or spiral scan often counts spokes, so the image's is used.
    points, matrix = normalised(path, points, geometry.image[1:], options)
    spacing = tuple(
        fov / n for fov, n in zip(geometry.image_fov[1:], geometry.image[1:], strict=True)
    )
    return Scan.named(
        kspace,
        mask,
        [*names, "coil", "shot", "sample"],
        trajectory=points.reshape(*(n for n in sizes if n > 1), *points.shape[-3:]),
        matrix=matrix,
        spacing=spacing if all(spacing) else None,
        slice_spacing=geometry.image_fov[0] or None,
    )


def _placed(scan: Scan, slices: Array) -> Scan:
    """Add the distance between slices and, where the headers have it, the orientation."""
    step = even_step(slices["position"])
    if step is not None:
        scan = replace(scan, slice_spacing=float(np.linalg.norm(step)))
    axes = np.array([slices[name][0] for name in ("read_dir", "phase_dir", "slice_dir")], float)
    regular = len(slices) == 1 or (step is not None and "z" not in scan.axes)
    if not (regular and scan.spacing and np.allclose(axes @ axes.T, np.eye(3), atol=1e-3)):
        return scan
    sizes = (*scan.image_shape[len(scan.batch_shape) :][::-1], 1)[:3]
    axes *= np.array((*scan.spacing[::-1], scan.slice_spacing or 1.0)[:3])[:, None]
    axes[2] = axes[2] if step is None else step
    affine = np.eye(4)
    affine[:3, :3], affine[:3, 3] = axes.T, slices["position"][0] - np.floor_divide(sizes, 2) @ axes
    return replace(scan, affine=np.diag([-1, -1, 1, 1]) @ affine)  # the format's LPS to RAS
