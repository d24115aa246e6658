"""ISMRMRD (MRD) files, read with h5py so that headers which break the schema still open."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from xml.etree import ElementTree

import numpy as np

from ...core.errors import AmbiguousFileError, InputError
from ...core.libraries import h5py
from ...core.types import Array
from ..scan import Scan
from .options import ReadingOptions
from .readouts import (
    MULTIBAND,
    NO_EPI,
    Geometry,
    Readouts,
    assemble,
    assemble_shots,
    noise_covariance,
    order_slices,
    placed_in_scanner,
    trimmed,
)
from .timing import SIEMENS_TICK, SequenceTiming, with_timing
from .trajectories import with_slices

# The flags of a readout, as the format numbers its bits from 1.
_NOISE = 19
_CALIBRATION_ONLY = 20
_CALIBRATION_AND_IMAGING = 21
_REVERSED = 22
# These are noise, navigators, phase correction, feedback, dummy scans, surface coil correction and
# phase stabilisation.
_NOT_IMAGE = (_NOISE, 23, 24, 26, 27, 28, 29, 30, 31)
# The format's counter for each of our batch axes, apart from "slice".
_BATCH = {"repetition": "repetition", "set": "set", "phase": "phase", "echo": "contrast"}


class Header:
    """An ISMRMRD XML header, read for one of its encodings, which are counted from 0.

    An encoding is the format's description of one k-space: its matrix, field of view and limits.
    """

    def __init__(self, xml: bytes | str, encoding: int = 0) -> None:
        self._root, self._encoding = ElementTree.fromstring(xml), f"encoding[{encoding + 1}]"

    def text(self, path: str) -> str:
        """Return the lower-case text at a `path` within the encoding, or "" if it is missing."""
        steps = "/".join("{*}" + step for step in (self._encoding, *path.split("/")))
        return (self._root.findtext(steps) or "").strip().lower()

    def number(self, path: str, default: float) -> float:
        """Return the number at a `path` within the encoding, or `default` if it is missing."""
        return float(self.text(path) or default)

    @property
    def from_siemens(self) -> bool:
        """True if the scanner's vendor is Siemens."""
        vendor = self._root.findtext("{*}acquisitionSystemInformation/{*}systemVendor")
        return "siemens" in (vendor or "").lower()

    def protocol(self) -> SequenceTiming:
        """Return the sequence's times and flip angles."""

        def listed(name: str) -> list[float]:
            entries = self._root.iterfind(f"{{*}}sequenceParameters/{{*}}{name}")
            return [float(entry.text or 0) for entry in entries]

        echo, inversion, repetition, angle = map(listed, ("TE", "TI", "TR", "flipAngle_deg"))
        may_be_stale = self.from_siemens and len(inversion) <= 2
        return SequenceTiming(echo, inversion, repetition, angle, may_be_stale)

    def geometry(self) -> Geometry:
        """Return the encoded grid and the image's, which defaults to the encoded one."""
        if not self.text("encodedSpace/matrixSize/x"):
            raise InputError("its header has no encoded matrix size.")
        encoded = tuple(int(self.number(f"encodedSpace/matrixSize/{a}", 1)) or 1 for a in "zyx")
        image = [int(self.number(f"reconSpace/matrixSize/{a}", 0)) for a in "zyx"]
        encoded_fov, image_fov = (
            tuple(self.number(f"{space}/fieldOfView_mm/{a}", 0) for a in "zyx")
            for space in ("encodedSpace", "reconSpace")
        )
        sizes = tuple(size or default for size, default in zip(image, encoded, strict=True))
        return Geometry(encoded, encoded_fov, sizes, image_fov if all(image[1:]) else encoded_fov)


def raw_groups(file: h5py.File) -> list[str]:
    """Return the names of the top-level groups of an HDF5 `file` that hold ISMRMRD raw data."""

    def is_raw(group: object) -> bool:
        return isinstance(group, h5py.Group) and "xml" in group and "data" in group

    return [name for name in file if is_raw(file.get(name))]


def read(path: Path, file: h5py.File, options: ReadingOptions) -> Scan:
    """Read one data set and encoding of the ISMRMRD `file`, which is open and lies at `path`.

    Only the chosen slices are read. Multiband and EPI scans are refused, and averages of a
    Cartesian scan are merged.
    """
    groups = raw_groups(file)
    if options.variable not in groups and (len(groups) > 1 or options.variable):
        raise AmbiguousFileError(path, "which data set is wanted?", "variable", groups)
    group = file[options.variable or groups[0]]
    xml, records = np.ravel(group["xml"][()])[0], group["data"]
    if len(records) * 100 > path.stat().st_size:
        raise InputError(f"it declares {len(records)} readouts, more than the file can hold.")
    heads = records.fields("head")[:]

    def flagged(*flags: int) -> Array:
        """Return for each record whether any of these `flags` is set."""
        return np.asarray(heads["flags"] & np.uint64(sum(1 << (flag - 1) for flag in flags)) != 0)

    def field(name: str, numbers: Array) -> Iterator[Array]:
        """Yield these records' "data" (coils, samples) or "traj" (samples, axes), trimmed."""
        for part in np.array_split(numbers, len(numbers) // 512 + 1):
            for head, values in zip(heads[part], records.fields(name)[part], strict=True):
                samples = int(head["number_of_samples"])
                kept = slice(int(head["discard_pre"]), samples - int(head["discard_post"]))
                if name == "traj":
                    yield values.reshape(samples, -1)[kept]
                else:
                    coils = head["active_channels"]
                    yield values.view(np.complex64).reshape(coils, samples)[:, kept]

    is_calibration = flagged(_CALIBRATION_ONLY) & ~flagged(_CALIBRATION_AND_IMAGING)
    imaging, encodings = ~flagged(*_NOT_IMAGE), heads["encoding_space_ref"]
    if not imaging.any():
        raise InputError("it holds no imaging readouts, only noise or other auxiliary scans.")
    # Calibration lines do not make an encoding a choice, unless the file holds nothing else.
    is_candidate = imaging & (is_calibration[imaging].all() | ~is_calibration)
    present = np.unique(encodings[is_candidate]).tolist()
    if options.encoding not in present and (len(present) > 1 or options.encoding is not None):
        raise AmbiguousFileError(path, "which encoding is wanted?", "encoding", present)
    encoding = options.encoding or present[0]
    header = Header(xml, encoding)
    if header.number("parallelImaging/multiband/multiband_factor", 1) > 1:
        raise InputError(MULTIBAND)
    geometry, kind = header.geometry(), header.text("trajectory")
    if kind == "epi":
        raise InputError(f"it is EPI, {NO_EPI}")
    # A reference scan in another encoding serves if it shows the same field.
    others = np.setdiff1d(encodings[imaging & is_calibration], present).tolist()
    alike = [n for n in others if Header(xml, n).geometry().encoded_fov == geometry.encoded_fov]
    imaging &= np.isin(encodings, [encoding, *alike])
    numbers = np.flatnonzero(imaging)
    height = np.vecdot(heads["position"][numbers], heads["slice_dir"][numbers])
    on_grid = kind in ("cartesian", "")
    counter = heads["idx"]["slice"][numbers]
    # A stack of stars or spirals has slices only once it is assembled, so they are chosen last.
    is_stack = not on_grid and geometry.encoded[0] > 1 and np.ptp(counter) == 0
    slices, firsts = order_slices(counter, height, ReadingOptions() if is_stack else options)
    slice_heads = heads[numbers[firsts]]
    numbers, slices = numbers[slices >= 0], slices[slices >= 0]
    used_heads = heads[numbers]

    def position(step: int, size: int) -> Array:
        """Return each readout's index along phase encoding `step` (1 or 2), on a grid of `size`."""
        centre = header.number(f"encodingLimits/kspace_encoding_step_{step}/center", size // 2)
        line = used_heads["idx"][f"kspace_encode_step_{step}"].astype(int)
        moved = line - int(centre) + size // 2
        # Some writers leave the centre at 0 while counting lines from the edge.
        return np.asarray(line if centre == 0 and moved.max() >= size else moved)

    before = used_heads["discard_pre"].astype(int)
    samples = used_heads["number_of_samples"].astype(int)
    centre = np.where(used_heads["center_sample"] == 0, samples // 2, used_heads["center_sample"])
    backwards = flagged(_REVERSED)[numbers]
    readouts = Readouts(
        numbers,
        {**{name: used_heads["idx"][counter] for name, counter in _BATCH.items()}, "slice": slices},
        position(2, geometry.encoded[0]),
        position(1, geometry.encoded[1]),
        *trimmed(centre, samples, before, used_heads["discard_post"], backwards),
        used_heads["active_channels"],
        lambda chosen: field("data", chosen),
    )
    noise = np.flatnonzero(flagged(_NOISE))
    covariance = noise_covariance(field("data", noise) if len(noise) else [], readouts.coil_count())
    if on_grid:
        readouts = readouts.straightened(backwards, centre, samples)
        mode = header.text("parallelImaging/calibrationMode")
        separate = bool(alike) or mode in ("separate", "external")
        scan = assemble(readouts, is_calibration[numbers], separate, geometry)
    elif options.trajectory is None and used_heads["trajectory_dimensions"].min() < 2:
        raise InputError(f"it is a {kind} scan with no stored trajectory. Pass trajectory=.")
    else:
        stored = _trajectories(field("traj", numbers), readouts.partition, geometry.encoded[0])
        scan = assemble_shots(
            path, readouts, stored if options.trajectory is None else None, geometry, options
        )
    directions = np.array(
        [slice_heads[name][0] for name in ("read_dir", "phase_dir", "slice_dir")], float
    )
    # The converter copies Siemens's samples, whose inverse FFT runs against each gradient.
    directions *= -1 if header.from_siemens else 1
    scan = placed_in_scanner(
        replace(scan, noise_covariance=covariance), slice_heads["position"], directions
    )
    protocol, stamps = header.protocol(), heads["acquisition_time_stamp"]
    # The format leaves the unit of its time stamps to the vendor.
    first = (readouts.counters["echo"] == 0) & (slices == 0)
    tick = SIEMENS_TICK if header.from_siemens else protocol.tick_of(stamps[numbers[first]]) or 0.0
    scan = with_timing(
        scan, protocol, readouts, tick * stamps, tick * heads["physiology_time_stamp"][:, 0]
    )
    return with_slices(scan, options) if is_stack else scan


def _trajectories(stored: Iterator[Array], partitions: Array, depth: int) -> Iterator[Array]:
    """Yield each readout's positions (samples, axes) along ([z,] y, x), from `stored` (x, y[, z]).

    In a stack of `depth` partitions, z comes from each readout's index in `partitions`.
    """
    lines = list(stored)
    if depth == 1 or np.ptp(partitions) == 0:
        yield from (line[:, 1::-1] if depth == 1 else line[:, 2::-1] for line in lines)
        return
    # z must be in the unit of x and y, which is not known yet, so that is guessed from their reach:
    # cycles/fov above 4, radians/pixel above 1, and otherwise cycles/pixel.
    reach = max(np.abs(line[:, :2]).max() for line in lines)
    unit = 1.0 if reach > 4 else (2 * np.pi if reach > 1 else 1) / depth
    for line, partition in zip(lines, partitions, strict=True):
        yield np.column_stack([np.full(len(line), (partition - depth // 2) * unit), line[:, 1::-1]])
