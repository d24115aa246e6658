"""A series at rest and in units of its noise, as the filters read it."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from ..core.executor import offloaded, spread
from ..core.grid import corner
from ..core.scratch import Scratch
from ..core.slices import whole
from ..core.types import Array, Region, Shape
from ..noise.blanks import fill

_VALUES_IN_RUN = 2**22
# In frames: what a run is a multiple of, and the most that it has.
_STEP, _LONGEST = 8, 256
# The deviation of the noise that is added to test a filter, over that of the recording's own.
ADDED_NOISE = 0.5
# The largest value that is stored in half precision.
LARGEST_HALF = 6e4


class RegisteredFrames:
    """`values` and their noise's `deviation`, both (frames, components, *axes).

    The deviation is 0 or negative where a frame does not show a pixel. The first pixel is at
    `origin` in the whole image, and one photon adds `photon` to a value.
    """

    def __init__(self, shape: Shape, origin: Shape, photon: float) -> None:
        self.values, self.deviation = Scratch(shape, np.float32), Scratch(shape, np.float16)
        self.origin, self.photon = origin, photon

    def read(self, frames: Array, box: Region) -> tuple[Array, Array]:
        """New arrays (components, frames, *axes) of the values and their variance."""
        span, some = slice(frames[0], frames[-1] + 1), frames - frames[0]
        own = slice(None) if some[-1] + 1 == len(some) else some
        values = self.values[span, :, *box][own].swapaxes(0, 1).copy()
        variance = self.deviation[span, :, *box][own].swapaxes(0, 1).astype(np.float32, "C")
        return values, np.square(np.maximum(variance, 0, out=variance), out=variance)


@dataclass(frozen=True)
class Scene:
    """Some `frames` of a series, their `mean` (components, *axes), and the variance `in_mean`.

    `deviation` is the noise's in one frame, as an RMS over the frames and components.
    """

    resting: RegisteredFrames
    frames: Array
    mean: Array
    in_mean: Array
    deviation: Array
    # (components, *axes): noise that all frames share, if that has been found.
    pattern: Array | None = None

    @classmethod
    def of(cls, resting: RegisteredFrames, frames: Array, levels: Array) -> Scene:
        """A frame whose noise has a higher variance, among the `levels`, counts for less."""
        box, weights = whole(resting.values.shape[2:]), (levels.min() / levels).astype(np.float32)

        def sums(run: slice) -> Array:
            (values, variance), own = resting.read(frames[run], box), weights[run]
            seen, ones = (variance > 0).astype(np.float32), np.ones_like(own)
            values *= seen
            pairs = (own, values), (own**2, variance), (own, seen), (ones, variance), (ones, seen)
            rows = [by @ array.reshape(len(array), len(by), -1) for by, array in pairs]
            return np.reshape(rows, (len(pairs), -1, *values.shape[2:])).astype(float)

        runs = runs_of(len(frames), shape := resting.values.shape[1:])
        total = sum(spread(offloaded(sums), runs, 20 * runs[0].stop * math.prod(shape)))
        assert isinstance(total, np.ndarray)
        values, in_sum, weight, variance, count = total
        with np.errstate(invalid="ignore"):
            found = values / weight, in_sum / weight**2, np.sqrt(np.mean(variance / count, 0))
        mean, in_mean, deviation = (fill(array).astype(np.float32) for array in found)
        return cls(resting, frames, mean, in_mean, deviation)

    @property
    def origin(self) -> Shape:
        return self.resting.origin

    @property
    def photon(self) -> float:
        return self.resting.photon

    def read(self, box: Region, run: slice = slice(None)) -> tuple[Array, Array]:
        """New arrays (components, frames, *axes): values, and a variance that is 0 out of view."""
        return self.resting.read(self.frames[run], box)

    def read_marked(self, box: Region, run: slice) -> tuple[Array, Array]:
        """The same, but what is out of view has the mean, and minus the usual variance."""
        values, variance = self.read(box, run)
        if not variance.all():
            np.copyto(values, self.mean[:, None, *box], where=variance == 0)
            np.copyto(variance, -(self.deviation[box] ** 2), where=variance == 0)
        if self.pattern is not None and self.pattern.any():
            values -= self.pattern[:, None, *box]
        return values, variance

    def noisier(self, box: Region, rng: np.random.Generator) -> tuple[Scene, Array, Array]:
        """A part with `ADDED_NOISE`, as a scene of its own.

        Also returns the standard normal draw, and the deviation of the noise that it had, which is
        0 out of view. Both are (components, frames, *axes).
        """
        values, variance = self.read_marked(box, slice(None))
        deviation = np.sqrt(np.maximum(variance, 0))
        draw = rng.standard_normal(values.shape, np.float32)
        origin = tuple(np.add(self.origin, corner(box)).tolist())
        part = RegisteredFrames(values.swapaxes(0, 1).shape, origin, self.photon)
        part.values[:] = (values + ADDED_NOISE * deviation * draw).swapaxes(0, 1)
        raised = np.minimum(math.hypot(1, ADDED_NOISE) * deviation, LARGEST_HALF)
        part.deviation[:] = raised.swapaxes(0, 1)
        frames = np.arange(len(self.frames))
        return Scene.of(part, frames, np.ones(len(frames))), draw, deviation


def runs_of(frames: int, shape: Shape) -> list[slice]:
    """Runs of frames of this `shape` that are worked on at once, in whole steps but the last."""
    most = int(np.clip(_VALUES_IN_RUN // math.prod(shape), _STEP, _LONGEST))
    length = math.ceil(frames / math.ceil(frames / most) / _STEP) * _STEP
    starts = list(range(0, max(frames - _STEP // 2, 1), length))
    return list(map(slice, starts, [*starts[1:], frames]))
