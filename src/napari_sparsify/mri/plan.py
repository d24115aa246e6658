"""How a scan is reconstructed: what is done with each problem, and putting those together."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import partial
from typing import TypeVar

import numpy as np

from ..core.algebra import energy, unit_phase
from ..core.arrays import load
from ..core.axes import is_contrast
from ..core.executor import active_client, offloaded, only_threads, spread
from ..core.memory import require_memory
from ..core.runtime import parallel_map, portion
from ..core.types import Array
from .coils import Receiver
from .interleaving import interleaves, time_averaged
from .problems import Problem, needs_solving, problems_of, working_bytes
from .scan import Scan
from .solver import Solution, Solver
from .system import System

Value = TypeVar("Value")

# A frame whose peak exceeds this many times the median peak is scaled separately from the others.
_MAX_PEAK_RATIO = 2.0
# The body folds over if the second set of maps holds this share of the image's energy. With less,
# that set only makes up for errors in the first.
_LEAST_FOLDED = 0.005


@dataclass(frozen=True)
class Solved:
    """The reconstruction of one problem or of a whole scan, on its grid and in the scan's units.

    Attributes
    ----------
    image, rss
        The complex image and the coil images' root sum of squares: (frames, *shape) for a problem,
        and (*batch, *grid) for a scan.
    maps
        The coil sensitivity maps, or None for one coil: (sets, coils, *shape) for a problem, and
        (sets, *batch, coils, *grid) for a scan, with length 1 along the axes that share them.
    solutions
        An object array with each frame's `Solution`, without its images. It holds None where there
        was nothing to fill in. It is (frames,) for a problem, and has the batch's shape for a scan.
    misfit
        The largest `Solution.misfit`: an RMS error as a share of the signal.
    spikes
        The number of samples that were left out as spikes.
    folded
        True if the body folds over, so that a magnitude holds the images of both sets of maps.
    in_slabs
        True if a volume was solved in slabs along its readout.
    """

    image: Array
    rss: Array
    maps: Array | None
    solutions: Array
    misfit: float
    spikes: int
    folded: bool
    in_slabs: bool = False


@dataclass(frozen=True)
class Plan:
    """All that is settled before a scan is solved. It also serves that scan with other samples.

    Attributes
    ----------
    solver, strength, seed
        The `Solver`, and the strength and the seed of the random generator that it is called with.
    receiver
        The coils' noise covariance and phase reference.
    shared
        The names of the batch axes whose frames share their coil sensitivity maps.
    series
        The names of the batch axes whose frames are solved jointly. They are among the `shared`.
    maps
        The user's coil sensitivity maps (*batch, sets, coils, *grid), or None to estimate them.
    planes_only
        True if the solver takes no volumes.
    is_portable
        True if the work may go to other processes. A user's prior may hold a GPU or a state.
    """

    solver: Solver
    strength: float
    seed: int
    receiver: Receiver
    shared: tuple[str, ...]
    series: tuple[str, ...]
    maps: Array | None = None
    planes_only: bool = False
    is_portable: bool = True

    @property
    def one_contrast(self) -> bool:
        """True if the frames that share their maps are not echoes, so that they can pool lines."""
        return not any(map(is_contrast, self.shared))

    def over_problems(
        self, scan: Scan, function: Callable[..., Value], *arrays: Array, divisible: bool = False
    ) -> Iterator[tuple[Problem, Value]]:
        """Yield each problem of the `scan` with ``function(problem, system, *parts)``.

        The calls run on all the workers. `parts` are the problem's parts of the `arrays` (...,
        *batch, *grid). Problems with no signal, or whose first part is all zero, are skipped.
        `divisible` says that one call can use all the workers by itself. Each problem's `System` is
        built anew, which includes estimating its coil sensitivity maps.
        """
        problems = list(problems_of(scan, self.shared, self.maps, planes_only=self.planes_only))
        bytes_each = problems[0].working_bytes
        require_memory(bytes_each, "Compress the coils, or reconstruct fewer frames at once.")
        problems = [p for p in problems if not arrays or p.part_of(arrays[0]).any()]
        call = offloaded(partial(_with_system, function, self.receiver, self.one_contrast))
        on_cluster = active_client() is not None

        def run(problem: Problem) -> Value | None:
            # A cluster's workers read for themselves. Ours may be unable to open the user's array.
            loaded = problem if on_cluster else replace(problem, kspace=load(problem.kspace))
            return call(loaded, *map(problem.part_of, arrays))

        with nullcontext() if self.is_portable else only_threads():
            values = spread(run, problems, bytes_each, divisible=divisible, portable=True)
            for problem, value in zip(problems, values, strict=True):
                if value is not None:
                    yield problem, value

    def solve(self, scan: Scan, added: Array | None = None) -> Solved:
        """Reconstruct the whole `scan` on its grid.

        With an `added` image (*batch, *grid), it is solved as if the body had held that too. Slices
        in which `added` is all zero are then left empty.
        """
        image = np.zeros((*scan.batch_shape, *scan.grid), scan.data.dtype)
        rss = np.zeros(image.shape, image.real.dtype)
        solutions = np.full(scan.batch_shape, None, object)
        slices = [1 if axis.name in self.shared else axis.size for axis in scan.batch]
        # Memory is only taken for the second set where there is one.
        maps = np.zeros((2, scan.coils, *slices, *scan.grid), np.complex64)
        require_memory(maps[0].nbytes * (scan.coils > 1), "Read fewer slices.")
        groups, sets, misfit, spikes = self.groups_of(scan), 0, 0.0, 0
        folded = in_slabs = False
        function = partial(_solved, replace(self, maps=None), groups)
        # If a problem has several groups of frames, those can be spread over the workers too.
        divisible = len(groups) > math.prod(slices)
        with portion(1, "Reconstructing"):
            arrays = () if added is None else (added,)
            for problem, part in self.over_problems(scan, function, *arrays, divisible=divisible):
                problem.put(image, part.image)
                problem.put(rss, part.rss)
                if part.maps is not None:
                    problem.put(maps[: len(part.maps)], part.maps)
                    sets = max(sets, len(part.maps))
                # A volume in slabs reports the solutions of the slab that holds its middle.
                placed = problem.placed
                if placed is None or placed.start <= scan.grid[-1] // 2 < placed.stop:
                    solutions[(*problem.index, ...)].flat[:] = part.solutions
                misfit, spikes = max(misfit, part.misfit), spikes + part.spikes
                folded, in_slabs = folded or part.folded, placed is not None
        used_maps = np.moveaxis(maps[:sets], 1, 1 + len(slices)) if sets else None
        return Solved(image, rss, used_maps, solutions, misfit, spikes, folded, in_slabs)

    def groups_of(self, scan: Scan) -> Array:
        """Return which of a problem's frames are solved jointly, as indices (groups, frames).

        A problem's frames are numbered in C order over the `shared` axes. Without a `series`, each
        frame is a group of its own.
        """
        sizes = [axis.size for axis in scan.batch if axis.name in self.shared]
        masks = scan.mask[(None,) * (len(scan.axes) - scan.mask.ndim)]

        def sort_key(place: int) -> tuple[bool, ...]:
            """Sort series axes last, and among them last those whose masks vary, as neighbours."""
            along_axis = np.moveaxis(masks, scan.axes.index(self.shared[place]), 0)
            return self.shared[place] in self.series, bool((along_axis != along_axis[0]).any())

        order = sorted(range(len(sizes)), key=sort_key)
        group_size = math.prod(axis.size for axis in scan.batch if axis.name in self.series)
        return np.arange(math.prod(sizes)).reshape(sizes).transpose(order).reshape(-1, group_size)


def _with_system(
    function: Callable[..., Value],
    receiver: Receiver,
    one_contrast: bool,
    problem: Problem,
    *parts: Array,
) -> Value | None:
    """Build the `problem`'s system and call the `function`, or return None if it has no signal."""
    with portion(0.14):
        system = System.of(problem, receiver, one_contrast)
    with portion(0.86):
        return None if system is None else function(problem, system, *parts)


def _solved(
    plan: Plan, groups: Array, problem: Problem, system: System, added: Array | None = None
) -> Solved:
    """Solve one problem, whose frames go to the solver in the `groups` of `Plan.groups_of`.

    `added` (frames, *shape) is the problem's part of the image that `Plan.solve` adds. A group that
    is fully sampled or has no signal gets no solver.
    """
    system = system if added is None else system.with_added(added)
    count, is_undersampled = len(system.peaks), needs_solving(problem)
    solutions, put_back = np.full(count, None, object), np.ones(count, bool)
    wanted = [
        g for g in groups.tolist() if system.peaks[g].any() and any(is_undersampled[n] for n in g)
    ]
    with portion(0.96, "Reconstructing"):
        bytes_each = working_bytes(problem.shape, groups.shape[1], problem.kspace.shape[1])
        outcomes = spread(offloaded(partial(_solved_together, plan, system)), wanted, bytes_each)
        for group, outcome in zip(wanted, outcomes, strict=True):
            solutions[group], put_back[group] = outcome
    image = np.zeros((count, *problem.shape), system.units.dtype)
    rss = np.zeros(image.shape, image.real.dtype)

    def finish(frame: int) -> Array:
        """Fill in the frame's `image` and `rss`, and return the second set's energy, if any."""
        images = solutions[frame] and solutions[frame].images
        layers, rss[frame] = system.finished(frame, images, put_back[frame])
        image[frame] = layers[0]
        return energy(layers[1:]).sum(axis=0) if len(layers) > 1 else np.zeros(1)

    with portion(0.04):
        second_energy = np.stack(list(parallel_map(finish, range(count))))
    folded = problem.points is None and second_energy.sum() > _LEAST_FOLDED * energy(image).sum()
    if folded:
        image = np.sqrt(energy(image) + second_energy) * unit_phase(image)
    units = (system.units * (system.peaks > 0)).reshape(-1, *[1] * len(problem.shape))
    solutions[:] = [s and replace(s, images=np.empty(0)) for s in solutions]
    misfit = max((s.misfit for s in solutions if s), default=0.0)
    image, rss = image * units, rss * np.abs(units)
    return Solved(image, rss, system.coil_maps, solutions, misfit, system.spikes, bool(folded))


def _solved_together(plan: Plan, system: System, group: list[int]) -> tuple[list[Solution], bool]:
    """Solve a `group` of frames jointly.

    Returns each frame's solution, with images (sets, *shape) in the system's units, and whether the
    measured samples are still to be put back.
    """
    encoding, peaks = system.encoding.of_frames(group), system.peaks[group]
    is_interleaved = interleaves(encoding.samplers)
    # Frames share a threshold, and so a scale, but a frame far brighter than the rest is scaled to
    # its peak. Interleaved frames all share one: their peaks only say which have the centre line.
    usual = min(peaks.max(), _MAX_PEAK_RATIO * np.median(peaks[peaks > 0]))
    units = np.maximum(peaks, peaks.max() if is_interleaved else usual).tolist()
    samples = np.hstack([system.samples(n) / unit for n, unit in zip(group, units, strict=True)])
    solution = plan.solver(encoding, samples, plan.strength, np.random.default_rng(plan.seed))
    images = solution.images
    if averaged := is_interleaved and plan.one_contrast:
        # Putting back one frame's few lines would add little but their aliased noise.
        images = images + time_averaged(encoding, samples - encoding.forward(images))
        solution = replace(solution, noisiness=0.0)
    solutions = [replace(solution, images=images[:, n] * unit) for n, unit in enumerate(units)]
    return solutions, not averaged
