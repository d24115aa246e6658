"""When a scan's echoes, inversions and frames were acquired, from its protocol and time stamps."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from ...core.algebra import root_mean_square
from ...core.types import Array
from ..scan import Scan
from .readouts import Readouts

# The unit of Siemens's time stamps, and all the usual units, in seconds.
SIEMENS_TICK = 0.0025
_TICKS = (SIEMENS_TICK, 1e-3, 1e-6)
# Frames are inversions if the dimmest has less than this share of the brightest one's RMS.
# Repetitions and flow encodings are more alike.
_MAX_BRIGHTNESS_RATIO = 0.85


@dataclass(frozen=True)
class SequenceTiming:
    """A protocol's echo, inversion and repetition times in ms, and its flip angles in degrees.

    Each list is empty where the file has none. A Siemens protocol keeps up to two inversion times
    even when it has no inversion pulse. They `may_be_stale` unless the file says whether it has
    one.
    """

    echo: Sequence[float] = ()
    inversion: Sequence[float] = ()
    repetition: Sequence[float] = ()
    flip_angle: Sequence[float] = ()
    may_be_stale: bool = False

    def recorded_in(self, scan: Scan) -> Scan:
        """Return the `scan` with the settings that all of its images share in its `acquisition`.

        Those are the first repetition time, the first flip angle and, without an axis of echoes,
        the first echo time. Times become seconds, and entries that the scan already has stay.
        """
        values = {
            "EchoTime": [ms / 1000 for ms in self.echo if "echo" not in scan.axes],
            "RepetitionTimeExcitation": [ms / 1000 for ms in self.repetition],
            "FlipAngle": self.flip_angle,
        }
        shared = {key: round(each[0], 9) for key, each in values.items() if each and each[0] > 0}
        return replace(scan, acquisition={**shared, **scan.acquisition})

    def tick_of(self, stamps: Array) -> float | None:
        """Infer the unit in seconds of consecutive lines' time `stamps`, or return None.

        It is the usual unit that puts the lines one repetition time apart.
        """
        if not (self.repetition and len(stamps) > 1):
            return None
        gaps = np.diff(np.sort(stamps).astype(float))
        gap = gaps[gaps <= 2 * np.median(gaps) + 1].mean() * 1000
        fits = (tick for tick in _TICKS if np.isclose(gap * tick, self.repetition[0], 0.15))
        return next(fits, None)


def with_timing(
    scan: Scan, protocol: SequenceTiming, readouts: Readouts, clock: Array, since_trigger: Array
) -> Scan:
    """Return the `scan` with its axes' times, its `shot_time` and the `protocol`'s settings.

    `clock` is each readout's time stamp, and `since_trigger` its time since the cardiac trigger.
    Both are in seconds, indexed by the readouts' `numbers`, and all 0 where they are unknown.
    """
    counters = {name: c for name, c in readouts.counters.items() if name in scan.batch_axes}
    clock, since_trigger = clock[readouts.numbers], since_trigger[readouts.numbers]

    def listed(name: str, values: Sequence[float]) -> Array:
        """Return the protocol's times in seconds along an axis, or zeros if it has too few."""
        used = np.unique(counters[name])
        return np.take(values, used) / 1000 if used[-1] < len(values) else np.zeros(len(used))

    def measured(name: str, times: Array) -> Array:
        """Return the mean of the readouts' `times` at each index of an axis."""
        return np.array([times[counters[name] == n].mean() for n in np.unique(counters[name])])

    # Each candidate is an axis's name, a BIDS key and times. An axis takes the first that vary.
    candidates: list[tuple[str, str, Array]] = []
    if "echo" in counters:
        candidates.append(("echo", "EchoTime", listed("echo", protocol.echo)))
    clocked = []
    if "phase" in counters:
        clocked.append(("phase", "TriggerTime", measured("phase", since_trigger)))
    if "repetition" in counters:
        times = measured("repetition", clock)
        clocked.append(("repetition", "VolumeTiming", times - times[0]))
    # Files do not say which counter the inversions are on.
    inverted = [
        (name, "InversionTime", listed(name, protocol.inversion))
        for name in ("set", "echo", "repetition", "phase")
        if name in counters
        and len(np.unique(counters[name])) == len(protocol.inversion)
        and (not protocol.may_be_stale or _changes_contrast(scan, name))
    ]
    candidates += clocked + inverted if protocol.may_be_stale else inverted + clocked
    for name, key, times in candidates:
        if np.ptp(times) > 0 and not scan.geometry[name].unit and key not in scan.acquisition:
            scan = scan.with_times(name, key, times)
    if scan.trajectory is not None:
        first = (readouts.batch()[2] == 0).all(axis=1)
        duration = np.ptp(clock[first]) * first.sum() / max(first.sum() - 1, 1)
        scan = replace(scan, shot_time=float(duration) / scan.encoded_shape[0] or None)
    return protocol.recorded_in(scan)


def _changes_contrast(scan: Scan, name: str) -> bool:
    """True if the frames along a batch axis differ in brightness, as inversions do."""
    frames = np.moveaxis(scan.data, scan.axes.index(name), 0)
    sizes = [root_mean_square(frame) for frame in frames]
    return min(sizes) < _MAX_BRIGHTNESS_RATIO * max(sizes)
