"""A series as the filters read it: registered, in units of its noise, and divided into scenes.

In shapes, ``*axes`` are a frame's spatial axes, and *components* are real arrays that are denoised
together. A *box* has a slice for each of those axes, and a *run* is a slice of frames.
"""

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
# A run's number of frames is a multiple of the first, and at most about the second.
_RUN_MULTIPLE = 8
_MAX_RUN_FRAMES = 256
# The standard deviation of the noise that is added to test a filter, as a share of the recording's.
ADDED_NOISE = 0.5
# The largest value that is stored in half precision.
MAX_FLOAT16 = 6e4


class RegisteredFrames:
    """The registered frames of a series, which the caller writes into `values` and `deviation`.

    Attributes
    ----------
    values, deviation
        Arrays of `shape`, (frames, components, *axes): the values, and their noise's standard
        deviation. That is 0 or negative where a frame does not show a pixel.
    origin
        The position of the first pixel in the whole image.
    photon
        What one photon adds to a value.
    """

    def __init__(self, shape: Shape, origin: Shape, photon: float) -> None:
        self.values = Scratch(shape, np.float32)
        self.deviation = Scratch(shape, np.float16)
        self.origin, self.photon = origin, photon

    def read(self, frames: Array, box: Region) -> tuple[Array, Array]:
        """Return copies (components, frames, *axes) of the values and their variance in `box`.

        `frames` are the frames' numbers, in ascending order. The variance is 0 out of view.
        """
        span = slice(frames[0], frames[-1] + 1)
        in_span = frames - frames[0]
        chosen = slice(None) if in_span[-1] + 1 == len(in_span) else in_span
        values = self.values[span, :, *box][chosen].swapaxes(0, 1).copy()
        variance = self.deviation[span, :, *box][chosen].swapaxes(0, 1).astype(np.float32, "C")
        return values, np.square(np.maximum(variance, 0, out=variance), out=variance)


@dataclass(frozen=True)
class Scene:
    """The frames of a series that show one view.

    Attributes
    ----------
    registered
        All frames of the series.
    frames
        The numbers of this scene's frames among those, in ascending order.
    mean, mean_variance
        (components, *axes): the frames' weighted mean, and the variance of the noise in it.
    deviation
        (*axes): the noise's standard deviation in one frame, as an RMS over frames and components.
    pattern
        (components, *axes): the estimate of a fixed pattern, once one has been made.
    """

    registered: RegisteredFrames
    frames: Array
    mean: Array
    mean_variance: Array
    deviation: Array
    pattern: Array | None = None

    @classmethod
    def of(cls, registered: RegisteredFrames, frames: Array, levels: Array) -> Scene:
        """Make the scene of the frames with the numbers `frames`, by reading them all once.

        `levels` (frames,) has the variance of each one's noise, at any scale, and the mean weighs
        each frame by its inverse. Pixels that no frame shows are filled in from their surroundings.
        """
        box = whole(registered.values.shape[2:])
        weights = (levels.min() / levels).astype(np.float32)

        def sums(run: slice) -> Array:
            """Return five sums over a `run` of the frames in view, as (5, components, *axes).

            They are of the weighted values, their variance and their weights, and then of the
            unweighted variance and the number of frames.
            """
            values, variance = registered.read(frames[run], box)
            run_weights = weights[run]
            seen, ones = (variance > 0).astype(np.float32), np.ones_like(run_weights)
            values *= seen
            pairs = (
                (run_weights, values),
                (run_weights**2, variance),
                (run_weights, seen),
                (ones, variance),
                (ones, seen),
            )
            rows = [
                factors @ array.reshape(len(array), len(factors), -1) for factors, array in pairs
            ]
            return np.reshape(rows, (len(pairs), -1, *values.shape[2:])).astype(float)

        runs = runs_of(len(frames), shape := registered.values.shape[1:])
        total = sum(spread(offloaded(sums), runs, 20 * runs[0].stop * math.prod(shape)))
        assert isinstance(total, np.ndarray)
        values, sum_variance, weight, variance, count = total
        with np.errstate(invalid="ignore"):
            statistics = (
                values / weight,
                sum_variance / weight**2,
                np.sqrt(np.mean(variance / count, 0)),
            )
        mean, mean_variance, deviation = (fill(array).astype(np.float32) for array in statistics)
        return cls(registered, frames, mean, mean_variance, deviation)

    @property
    def origin(self) -> Shape:
        """The position of the first pixel in the whole image."""
        return self.registered.origin

    @property
    def photon(self) -> float:
        """What one photon adds to a value, or 0 without shot noise."""
        return self.registered.photon

    def read(self, box: Region, run: slice = slice(None)) -> tuple[Array, Array]:
        """Return copies (components, frames, *axes) of the values and their variance in `box`.

        `run` is a slice of `frames`. The variance is 0 where a pixel is out of view.
        """
        return self.registered.read(self.frames[run], box)

    def read_marked(self, box: Region, run: slice) -> tuple[Array, Array]:
        """Return what `read` does, less the fixed `pattern` and with the gaps filled and marked.

        A pixel that is out of view gets the scene's mean, and the negative of its usual variance.
        """
        values, variance = self.read(box, run)
        if not variance.all():
            np.copyto(values, self.mean[:, None, *box], where=variance == 0)
            np.copyto(variance, -(self.deviation[box] ** 2), where=variance == 0)
        if self.pattern is not None and self.pattern.any():
            values -= self.pattern[:, None, *box]
        return values, variance

    def noisier(self, box: Region, rng: np.random.Generator) -> tuple[Scene, Array, Array]:
        """Return the part in `box` as a separate scene, with `ADDED_NOISE` on top of its noise.

        Also returns the standard normal draw that was used, and the standard deviation of the
        original noise, which is 0 out of view. Both are (components, frames, *axes).
        """
        values, variance = self.read_marked(box, slice(None))
        deviation = np.sqrt(np.maximum(variance, 0))
        draw = rng.standard_normal(values.shape, np.float32)
        origin = tuple(np.add(self.origin, corner(box)).tolist())
        part = RegisteredFrames(values.swapaxes(0, 1).shape, origin, self.photon)
        part.values[:] = (values + ADDED_NOISE * deviation * draw).swapaxes(0, 1)
        raised = np.minimum(math.hypot(1, ADDED_NOISE) * deviation, MAX_FLOAT16)
        part.deviation[:] = raised.swapaxes(0, 1)
        frames = np.arange(len(self.frames))
        return Scene.of(part, frames, np.ones(len(frames))), draw, deviation


def runs_of(frames: int, shape: Shape) -> list[slice]:
    """Split so many `frames`, each of `shape`, into runs that are small enough to work on at once.

    All runs but the last have the same length, which is a multiple of 8.
    """
    most = int(np.clip(_VALUES_IN_RUN // math.prod(shape), _RUN_MULTIPLE, _MAX_RUN_FRAMES))
    length = math.ceil(frames / math.ceil(frames / most) / _RUN_MULTIPLE) * _RUN_MULTIPLE
    starts = list(range(0, max(frames - _RUN_MULTIPLE // 2, 1), length))
    return list(map(slice, starts, [*starts[1:], frames]))
