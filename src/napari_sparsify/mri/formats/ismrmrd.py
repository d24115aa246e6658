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
)
from .timing import SIEMENS_TICK, SequenceTiming, timed
from .trajectories import with_slices

_NOISE, _CALIBRATION_ONLY, _CALIBRATION_AND_IMAGING, _REVERSED = 19, 20, 21, 22
_NOT_IMAGE = (_NOISE, 23, 24, 26, 27, 28, 29, 30, 31)
_BATCH = {"repetition": "repetition", "set": "set", "phase": "phase", "echo": "contrast"}


class Header:
    """One encoding of the XML header."""

    def __init__(self, xml: bytes | str, encoding: int = 0) -> None:
        self._root, self._first = ElementTree.fromstring(xml), f"encoding[{encoding + 1}]"

    def text(self, path: str) -> str:
        steps = "/".join("{*}" + step for step in (self._first, *path.split("/")))
        return (self._root.findtext(steps) or "").strip().lower()

    def number(self, path: str, default: float) -> float:
        return float(self.text(path) or default)

    @property
    def from_siemens(self) -> bool:
        vendor = self._root.findtext("{*}acquisitionSystemInformation/{*}systemVendor")
        return "siemens" in (vendor or "").lower()

    def protocol(self) -> SequenceTiming:
        def listed(name: str) -> list[float]:
            entries = self._root.iterfind(f"{{*}}sequenceParameters/{{*}}{name}")
            return [float(entry.text or 0) for entry in entries]

        echo, inversion, repetition, angle = map(listed, ("TE", "TI", "TR", "flipAngle_deg"))
        may_be_stale = self.from_siemens and len(inversion) <= 2
        return SequenceTiming(echo, inversion, repetition, angle, may_be_stale)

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


def read(path: Path, file: h5py.File, options: ReadingOptions) -> Scan:
    groups = raw_groups(file)
    if options.variable not in groups and (len(groups) > 1 or options.variable):
        raise AmbiguousFileError(path, "which data set is wanted?", "variable", groups)
    group = file[options.variable or groups[0]]
    xml, records = np.ravel(group["xml"][()])[0], group["data"]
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

    reference = flagged(_CALIBRATION_ONLY) & ~flagged(_CALIBRATION_AND_IMAGING)
    imaging, encodings = ~flagged(*_NOT_IMAGE), heads["encoding_space_ref"]
    if not imaging.any():
        raise InputError("it holds no imaging readouts, only noise or other auxiliary scans.")
    present = np.unique(encodings[imaging & (reference[imaging].all() | ~reference)]).tolist()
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
    others = np.setdiff1d(encodings[imaging & reference], present).tolist()
    alike = [n for n in others if Header(xml, n).geometry().encoded_fov == geometry.encoded_fov]
    imaging &= np.isin(encodings, [encoding, *alike])
    numbers = np.flatnonzero(imaging)
    height = np.vecdot(heads["position"][numbers], heads["slice_dir"][numbers])
    on_grid, counter = kind in ("cartesian", ""), heads["idx"]["slice"][numbers]
    stack = not on_grid and geometry.encoded[0] > 1 and np.ptp(counter) == 0
    slices, firsts = order_slices(counter, height, ReadingOptions() if stack else options)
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
        centre - np.where(flagged(_REVERSED)[numbers], own["discard_post"], before),
        samples - before - own["discard_post"],
        own["active_channels"],
        lambda chosen: field("data", chosen),
    )
    noise = np.flatnonzero(flagged(_NOISE))
    covariance = noise_covariance(field("data", noise) if len(noise) else [], readouts.coil_count())
    if on_grid:
        readouts = readouts.straightened(
            flagged(_REVERSED)[numbers], np.abs(2 * centre - samples) > 2
        )
        mode = header.text("parallelImaging/calibrationMode")
        scan = assemble(
            readouts, reference[numbers], bool(alike) or mode in ("separate", "external"), geometry
        )
    elif options.trajectory is None and own["trajectory_dimensions"].min() < 2:
        raise InputError(f"it is a {kind} scan with no stored trajectory. Pass trajectory=.")
    else:
        stored = _lines(field("traj", numbers), readouts.partition, geometry.encoded[0])
        scan = assemble_shots(
            path, readouts, stored if options.trajectory is None else None, geometry, options
        )
    directions = np.array(
        [places[name][0] for name in ("read_dir", "phase_dir", "slice_dir")], float
    )
    # The converter copies Siemens's samples, whose inverse FFT runs against each gradient.
    directions *= -1 if header.from_siemens else 1
    scan = placed_in_scanner(
        replace(scan, noise_covariance=covariance), places["position"], directions
    )
    protocol, stamps = header.protocol(), heads["acquisition_time_stamp"]
    # The format leaves the unit of its time stamps to the vendor.
    first = (readouts.counters["echo"] == 0) & (slices == 0)
    tick = SIEMENS_TICK if header.from_siemens else protocol.tick_of(stamps[numbers[first]]) or 0.0
    scan = timed(
        scan, protocol, readouts, tick * stamps, tick * heads["physiology_time_stamp"][:, 0]
    )
    return with_slices(scan, options) if stack else scan


def _lines(stored: Iterator[Array], partitions: Array, depth: int) -> Iterator[Array]:
    """Each readout's ([z,] y, x). In a stack, the partition's counter gives z."""
    lines = list(stored)
    if depth == 1 or np.ptp(partitions) == 0:
        yield from (line[:, 1::-1] if depth == 1 else line[:, 2::-1] for line in lines)
        return
    # The plane's own unit is not known yet, so z gets that of its reach.
    reach = max(np.abs(line[:, :2]).max() for line in lines)
    unit = 1.0 if reach > 4 else (2 * np.pi if reach > 1 else 1) / depth
    for line, partition in zip(lines, partitions, strict=True):
        yield np.column_stack([np.full(len(line), (partition - depth // 2) * unit), line[:, 1::-1]])
