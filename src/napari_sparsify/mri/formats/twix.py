"""Siemens raw data (.dat), through twixtools.

A file holds one or more *measurements*, of which the last is the scan and the others are
adjustments. A *block* is one readout of all coils, with its own header, the `mdh`. A *tick* is
2.5 ms. *Labels* are the loop counters, which a Pulseq sequence may leave unset.
"""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import scipy

from ...core.algebra import unit_rows
from ...core.checks import whole_number
from ...core.errors import AmbiguousFileError, InputError, import_optional
from ...core.runtime import checkpoint
from ...core.types import Array
from ..fourier import line_energy, to_image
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

# Siemens's loop counter for each of our batch axes, apart from "slice".
_BATCH = {"repetition": "Rep", "set": "Set", "phase": "Phs", "echo": "Eco"}
_BATCH |= {name.lower(): name for name in ("Ida", "Idb", "Idc", "Idd", "Ide")}
# A block with any of these flags is no part of the image.
_NOT_IMAGE = (
    "NOISEADJSCAN",
    "PHASCOR",
    "RTFEEDBACK",
    "HPFEEDBACK",
    "PHASESTABSCAN",
    "REFPHASESTABSCAN",
    "RETRO_DUMMYSCAN",
    "SLICE_ACCEL_REFSCAN",
    "SLICE_ACCEL_PHASCOR",
)
# The shortest repetition time, in ticks of 2.5 ms. Only an echo train's readouts come faster.
_SHORTEST_REPETITION = 0.7
_MOST_ECHOES = 16
# These are values of the protocol's fields.
_NO_INVERSION = 4  # sPrepPulses.ucInversion
_CARTESIAN = 1  # sKSpace.ucTrajectory
_VOLUME = 4  # sKSpace.ucDimension
_INTEGRATED_REFERENCE = 2  # sPat.ucRefScanMode
# No block has fewer bytes than this.
_LEAST_BLOCK = 128
# One entry in the table of measurements that a file of version VD or later starts with.
_ENTRY = np.dtype([("ids", "<u4", 2), ("offset", "<u8"), ("length", "<u8"), ("names", "S128")])


def _spans(file: BinaryIO, size: int) -> tuple[list[tuple[int, int]], bool]:
    """Return each measurement's start and end in bytes, and whether the file is VD or later.

    `file` is at its start, and `size` is its length in bytes. An older file is one measurement.
    """
    first, count = np.frombuffer(file.read(8).ljust(8, b"\xff"), "<u4").tolist()
    if not (first < 10_000 and 1 <= count <= 64):
        return [(0, size)], False
    entries = np.frombuffer(file.read(count * _ENTRY.itemsize), _ENTRY)
    return [(int(e["offset"]), int(e["offset"]) + int(e["length"] or size)) for e in entries], True


def _measurements(path: Path) -> tuple[Any, list[list[Any]]]:
    """Return the last measurement's header, and a list of the data blocks of each measurement.

    twixtools parses each part, but its loop over a file never ends if a length is damaged.
    """
    twixtools, size, measurements = import_optional("twixtools", "mri"), path.stat().st_size, []
    with path.open("rb") as file:
        spans, modern = _spans(file, size)
        for start, end in spans:
            file.seek(min(start, size))
            opening = file.read(14)
            length, buffers = np.frombuffer(opening[:8].ljust(8), "<u4").tolist()
            if opening[8:] != b"Config" or buffers > 64:
                raise InputError("it is not Siemens raw data, or it is truncated.")
            blocks, position = [], start + length
            while position + _LEAST_BLOCK <= min(end, size):
                checkpoint()
                file.seek(position)
                block = twixtools.mdb.Mdb(file, modern)
                if block.dma_len < _LEAST_BLOCK:
                    raise InputError(f"it is damaged at byte {position}.")
                position += int(block.dma_len)
                if block.is_flag_set("ACQEND"):
                    break
                blocks += [] if block.is_flag_set("SYNCDATA") else [block]
            else:
                if not (blocks and position <= size and blocks[-1].is_flag_set("LASTSCANINMEAS")):
                    raise InputError("it is truncated: a measurement has no end.")
            measurements.append(blocks)
        file.seek(spans[-1][0])
        return twixtools.twixprot.parse_twix_hdr(file), measurements


def read(path: Path, options: ReadingOptions) -> Scan:
    """Read the last measurement of a twix file, with the noise scans of all its measurements."""
    header, measurements = _measurements(path)
    blocks = measurements[-1]
    protocol = header["MeasYaps"]
    lines = [
        block
        for block in blocks
        if (block.is_image_scan() or block.is_flag_set("PATREFSCAN"))
        and not any(map(block.is_flag_set, _NOT_IMAGE))
    ]
    if not lines:
        raise InputError("it holds no imaging readouts.")
    if protocol.get("sSliceAcceleration", {}).get("lMultiBandFactor", 1) > 1:
        raise InputError(MULTIBAND)
    on_grid = options.trajectory is None
    if on_grid and protocol["sKSpace"].get("ucTrajectory", _CARTESIAN) != _CARTESIAN:
        raise InputError("it is radial or spiral, and holds no trajectory. Pass trajectory=.")

    def column(read_one: Any) -> Array:
        """Return ``read_one(mdh)`` for the header of each imaging readout."""
        return np.array([read_one(block.mdh) for block in lines])

    def counter(name: str) -> Array:
        return column(lambda mdh: getattr(mdh.Counter, name))

    positions = column(
        lambda mdh: [getattr(mdh.SliceData.SlicePos, a) for a in ("Sag", "Cor", "Tra")]
    )
    height = positions[:, np.ptp(positions, axis=0).argmax()]
    slices, firsts = order_slices(counter("Sli"), height, options)
    line, partition, length = counter("Lin"), counter("Par"), column(lambda mdh: mdh.SamplesInScan)
    centres = [
        column(lambda mdh, n=n: getattr(mdh, n)) for n in ("CenterPar", "CenterLin", "CenterCol")
    ]
    counters = {**{name: counter(field) for name, field in _BATCH.items()}, "slice": slices}
    described = "pulseq" not in protocol.get("tSequenceFileName", "").lower() and centres[1].any()
    unlabelled = False
    if not described:
        # A header like Pulseq's does not describe the encoding, so every sample is kept as it is.
        # Without labels, the line's counter stays at 0 or just counts the readouts.
        if unlabelled := on_grid and (not line.any() or set(np.diff(line).tolist()) == {1}):
            line = _unlabelled_lines(counters, column(lambda mdh: mdh.TimeStamp), options)
        grid = (int(partition.max()) + 1, int(line.max()) + 1, int(length.max()))
        geometry = Geometry(grid, (0, 0, 0), grid, (0, 0, 0))
        centres = [np.full(len(lines), size // 2) for size in grid]
    else:
        # The numbers of partitions and of lines that a grid needs to hold all, about their centres.
        reach = [
            int(np.maximum(2 * (v + 1 - c) - 1, 2 * c).max())
            for v, c in zip((partition, line), centres, strict=False)
        ]
        geometry = _geometry(header, *reach)

    before, after = (column(lambda mdh, n=n: int(getattr(mdh.CutOff, n))) for n in ("Pre", "Post"))
    backwards = np.array([block.is_flag_set("REFLECT") for block in lines])

    def load(numbers: Array) -> Iterator[Array]:
        with path.open("rb") as file:
            for number in numbers:
                lines[number].fid = file  # or twixtools reopens the file for every line
                yield lines[number].data[:, before[number] : length[number] - after[number]]

    # Partitions and lines are counted so that k-space's centre falls in the middle of the grid.
    readouts = Readouts(
        np.arange(len(lines)),
        counters,
        (partition - centres[0] + geometry.encoded[0] // 2) * (geometry.encoded[0] > 1),
        line - centres[1] + geometry.encoded[1] // 2,
        *trimmed(centres[2], length, before, after, backwards),
        column(lambda mdh: mdh.UsedChannels),
        load,
    )
    # Reverse the readouts that ran backwards, and drop those of slices that were not asked for.
    readouts = readouts.straightened(backwards, centres[2], length).where(slices >= 0)
    if on_grid:
        separate = protocol.get("sPat", {}).get("ucRefScanMode", 0) > _INTEGRATED_REFERENCE
        is_calibration = np.array([not block.is_image_scan() for block in lines])
        scan = assemble(readouts, is_calibration[slices >= 0], separate, geometry)
    else:
        scan = assemble_shots(path, readouts, None, None, options)  # the file holds no trajectory
    if unlabelled and options.echoes is None:
        _require_plain_lines(path, scan)
    noise = (b.data for m in measurements for b in m if b.is_flag_set("NOISEADJSCAN"))
    scan = replace(scan, noise_covariance=noise_covariance(noise, readouts.coil_count()))
    clocks = (column(lambda mdh, n=n: getattr(mdh, n)) for n in ("TimeStamp", "PMUTimeStamp"))
    settings = _protocol(protocol) if described else SequenceTiming()
    scan = with_timing(scan, settings, readouts, *(SIEMENS_TICK * ticks for ticks in clocks))
    return placed_in_scanner(
        scan, positions[firsts], _directions(lines[firsts[0]].mdh.SliceData.Quaternion)
    )


def _protocol(yaps: Any) -> SequenceTiming:
    """Read the times and the flip angle from `yaps`, the header's "MeasYaps" section.

    Its lists are longer than the scan needs, and its times are in µs.
    """

    def times(name: str, count: str) -> list[float]:
        return [(time or 0) / 1000 for time in yaps.get(name, [])[: int(yaps.get(count, 1))]]

    inversion = yaps.get("sPrepPulses", {}).get("ucInversion")
    return SequenceTiming(
        times("alTE", "lContrasts"),
        times("alTI", "lInvContrasts") if inversion != _NO_INVERSION else [],
        [(time or 0) / 1000 for time in yaps.get("alTR", [])[:1]],
        [float(angle or 0) for angle in yaps.get("adFlipAngleDegree", [])[:1]],
        # A protocol keeps its last inversion times even when the inversion pulse is off.
        may_be_stale=inversion is None,
    )


def _directions(quaternion: Any) -> Array:
    """Return the directions of the image's x, y and z as rows, or zeros for no valid `quaternion`.

    After an inverse FFT, each axis runs against its gradient. The directions are unit vectors in
    LPS coordinates.
    """
    if not np.isclose(np.linalg.norm(quaternion), 1, atol=1e-3):
        return np.zeros((3, 3))
    phase, read, through = (
        scipy.spatial.transform.Rotation.from_quat(list(quaternion), scalar_first=True)
        .as_matrix()
        .T
    )
    return -np.array([read, phase, through])


def _unlabelled_lines(counters: dict[str, Array], times: Array, options: ReadingOptions) -> Array:
    """Return each readout's line in a scan with no labels, and set ``counters["echo"]`` in place.

    Readouts with equal `counters` are taken to be consecutive lines, each with the number of echoes
    that the `options` give. `times` are their time stamps in ticks.
    """
    if 0 < np.ptp(times) < _SHORTEST_REPETITION * len(times):
        raise InputError(f"it is an echo train such as EPI, {NO_EPI}")
    keys = np.unique(np.column_stack(list(counters.values())), axis=0, return_inverse=True)[1]
    order = np.argsort(keys, kind="stable")
    places = np.empty_like(order)
    places[order] = np.arange(len(order)) - np.searchsorted(keys[order], keys[order])
    echoes = whole_number(
        "echoes", 1 if options.echoes is None else options.echoes, 1, _MOST_ECHOES
    )
    if (places.max() + 1) % echoes:
        raise InputError(f"its {places.max() + 1} readouts do not make lines of {echoes} echoes.")
    counters["echo"] = counters["echo"] * echoes + places % echoes
    return np.asarray(places // echoes)


def _require_plain_lines(path: Path, scan: Scan) -> None:
    """Ask the user, unless the readouts look like plain lines: no echoes, spokes or segments.

    That is, raise `AmbiguousFileError` for the keyword `echoes`. Only the first image's k-space is
    judged.
    """
    lines = scan.part(scan.data, (0,) * len(scan.batch_shape))
    lines = np.moveaxis(lines[:, lines.shape[1] // 2] if lines.ndim == 4 else lines, 1, 0)
    shares = line_energy(lines, 0)

    def likeness(first: Array, second: Array) -> Array:
        """Return the correlation, from 0 to 1, of each line of `first` with that of `second`."""
        first, second = (unit_rows(a.reshape(len(a), -1).astype(complex)) for a in (first, second))
        return np.asarray(np.abs(np.vecdot(first, second)))

    steps, profiles = likeness(lines[:-1], lines[1:]), np.abs(to_image(lines, (-1,)))
    forwards, backwards = (
        likeness(profiles[:-1], later).mean() for later in (profiles[1:], profiles[1:, :, ::-1])
    )
    choices = [count for count in range(1, _MOST_ECHOES + 1) if len(lines) % count == 0]
    # The echoes of one line are more alike than the last of them and the next line's first.
    periodic = any(
        scipy.stats.f_oneway(*(steps[start::count] for start in range(count))).pvalue < 1e-4
        for count in choices[1:]
        if len(steps) > 3 * count
    )
    # In order, the lines' energy rises to one peak. In segments, it is smoother at another lag.
    levels = np.log(shares + 1e-30)
    roughness = [np.mean((levels[n:] - levels[:-n]) ** 2) for n in range(1, len(levels) // 4 + 2)]
    unordered = min(roughness) < roughness[0] / 2 or abs(shares.argmax() / len(shares) - 0.5) > 0.4
    if periodic or unordered or shares.max() * len(shares) < 2 or backwards > forwards + 0.02:
        question = (
            "its readouts have no labels, and are not plain lines. A radial or spiral scan needs "
            "trajectory=, lines in segments or in centric order need LIN labels, and EPI is not "
            "supported. If none of these applies, how many echoes are there per line?"
        )
        raise AmbiguousFileError(path, question, "echoes", choices)


def _geometry(header: Any, partitions: int, lines: int) -> Geometry:
    """Read the protocol's geometry, with at least the `partitions` and `lines` that were used."""
    space, slab = header["MeasYaps"]["sKSpace"], header["MeasYaps"]["sSliceArray"]["asSlice"][0]

    def factor(name: str, default: float) -> float:
        """Return a number from the header's "Meas" section, or `default` if it is missing or 0."""
        return float(header["Meas"].get(name) or default)

    volume = space.get("ucDimension") == _VOLUME
    columns, readout_factor = int(space["lBaseResolution"]), factor("flReadoutOSFactor", 2)
    fov = (slab["dThickness"], slab["dPhaseFOV"], slab["dReadoutFOV"])
    return Geometry(
        (
            max(int(space["lPartitions"]), partitions) if volume else 1,
            max(int(space["lPhaseEncodingLines"]), lines),
            round(columns * readout_factor),
        ),
        (
            fov[0] * (1 + volume * factor("dSliceOversamplingForDialog", 0)),
            fov[1] * (1 + factor("dPhaseOversamplingForDialog", 0)),
            fov[2] * readout_factor,
        ),
        (int(space["lImagesPerSlab"]) if volume else 1, round(columns * fov[1] / fov[2]), columns),
        fov,
    )
