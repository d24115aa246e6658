"""When a scan's echoes, inversions and frames were acquired, from its protocol and time stamps."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from ...core.algebra import root_mean_square
from ...core.types import Array
from ..scan import Scan
from .readouts import Readouts

# In seconds.
SIEMENS_TICK = 0.0025
_TICKS = (SIEMENS_TICK, 1e-3, 1e-6)
# Repetitions and flow encodings are nearer each other than this ratio.
_DIMMER = 0.85


@dataclass(frozen=True)
class SequenceTiming:
    """Times are in ms and angles in degrees. Each is empty where the file has none.

    A Siemens protocol keeps up to two inversion times when it has no inversion pulse. They
    `may_be_stale` unless the file says whether it has one.
    """

    echo: Sequence[float] = ()
    inversion: Sequence[float] = ()
    repetition: Sequence[float] = ()
    flip_angle: Sequence[float] = ()
    may_be_stale: bool = False

    def described(self, scan: Scan) -> Scan:
        """With what all of its images share."""
        values = {
            "EchoTime": [own / 1000 for own in self.echo if "echo" not in scan.axes],
            "RepetitionTimeExcitation": [own / 1000 for own in self.repetition],
            "FlipAngle": self.flip_angle,
        }
        shared = {key: round(own[0], 9) for key, own in values.items() if own and own[0] > 0}
        return replace(scan, acquisition={**shared, **scan.acquisition})

    def tick_of(self, stamps: Array) -> float | None:
        """The unit of time stamps, if one of the usual ones makes the lines a TR apart."""
        if not (self.repetition and len(stamps) > 1):
            return None
        gaps = np.diff(np.sort(stamps).astype(float))
        gap = gaps[gaps <= 2 * np.median(gaps) + 1].mean() * 1000
        fits = (own for own in _TICKS if np.isclose(gap * own, self.repetition[0], 0.15))
        return next(fits, None)


def timed(
    scan: Scan, protocol: SequenceTiming, readouts: Readouts, clock: Array, since_trigger: Array
) -> Scan:
    """The last two are in seconds, by the readouts' `numbers`, and all 0 where they are unknown."""
    counters = {name: own for name, own in readouts.counters.items() if name in scan.batch_axes}
    clock, since_trigger = clock[readouts.numbers], since_trigger[readouts.numbers]

    def listed(name: str, values: Sequence[float]) -> Array:
        used = np.unique(counters[name])
        return np.take(values, used) / 1000 if used[-1] < len(values) else np.zeros(len(used))

    def measured(name: str, times: Array) -> Array:
        return np.array([times[counters[name] == own].mean() for own in np.unique(counters[name])])

    found: list[tuple[str, str, Array]] = []
    if "echo" in counters:
        found.append(("echo", "EchoTime", listed("echo", protocol.echo)))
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
    found += clocked + inverted if protocol.may_be_stale else inverted + clocked
    for name, key, times in found:
        if np.ptp(times) > 0 and not scan.geometry[name].unit and key not in scan.acquisition:
            scan = scan.with_times(name, key, times)
    if scan.trajectory is not None:
        first = (readouts.batch()[2] == 0).all(axis=1)
        duration = np.ptp(clock[first]) * first.sum() / max(first.sum() - 1, 1)
        scan = replace(scan, shot_time=float(duration) / scan.encoded_shape[0] or None)
    return protocol.described(scan)


def _changes_contrast(scan: Scan, name: str) -> bool:
    """Whether the frames along a batch axis differ in brightness, as inversions do."""
    frames = np.moveaxis(scan.data, scan.axes.index(name), 0)
    sizes = [root_mean_square(frame) for frame in frames]
    return min(sizes) < _DIMMER * max(sizes)
