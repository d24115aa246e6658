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
from ..core.executor import active_client, offloaded, only_threads, spread
from ..core.memory import require_memory
from ..core.runtime import parallel_map, portion
from ..core.types import Array
from .coils import Receiver
from .interleaving import interleaves, time_averaged
from .naming import is_echo
from .problems import Problem, needs_solving, problems_of, working_bytes
from .scan import Scan
from .solver import Solution, Solver
from .system import System

Value = TypeVar("Value")

_OUTSHINING = 2.0
# Of the image's energy. With less, a second set of maps only makes up for errors in the first.
_LEAST_FOLDED = 0.005


@dataclass(frozen=True)
class Solved:
    """A problem's images (frames, *shape), or a whole scan's (*batch, *grid).

    Attributes
    ----------
    maps
        (sets, coils, *shape), with the batch axes after the sets; None for one coil.
    solutions
        Of each frame, without their images. None where there was nothing to fill in.
    misfit, spikes, folded
        The worst of the solutions' misfits, the samples that were left out as spikes, and whether
        an image holds two layers.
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
    """All that is settled before a scan is solved. It serves that scan with other samples too.

    Attributes
    ----------
    shared, series
        The batch axes whose frames share their maps, and those whose frames are solved together.
    maps
        The user's, as (*batch, sets, coils, *grid).
    planes_only
        Whether the solver takes no volumes.
    is_portable
        Whether it may go to other processes. A user's prior may hold a GPU or a state.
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
        """Whether the frames that share their maps can stand in for each other's lines."""
        return not any(map(is_echo, self.shared))

    def over_problems(
        self, scan: Scan, function: Callable[..., Value], *arrays: Array, divisible: bool = False
    ) -> Iterator[tuple[Problem, Value]]:
        """Each problem with ``function(problem, system, *parts)``, on all the workers.

        The parts are its own of the `arrays` (..., *batch, *grid). Problems with no signal, or
        whose first part is all zero, are passed over.
        """
        problems = list(problems_of(scan, self.shared, self.maps, flat=self.planes_only))
        each = problems[0].working_bytes
        require_memory(each, "Compress the coils, or reconstruct fewer frames at once.")
        problems = [own for own in problems if not arrays or own.part_of(arrays[0]).any()]
        call = offloaded(partial(_with_system, function, self.receiver, self.one_contrast))
        on_cluster = active_client() is not None

        def run(problem: Problem) -> Value | None:
            # A cluster's workers read for themselves. Ours may be unable to open the user's array.
            given = problem if on_cluster else replace(problem, kspace=load(problem.kspace))
            return call(given, *map(problem.part_of, arrays))

        with nullcontext() if self.is_portable else only_threads():
            values = spread(run, problems, each, divisible=divisible, portable=True)
            for problem, value in zip(problems, values, strict=True):
                if value is not None:
                    yield problem, value

    def solve(self, scan: Scan, added: Array | None = None) -> Solved:
        """The whole scan on its grid, as if the body had held the `added` image too."""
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
        # Frames that are solved apart can be shared out in their turn.
        divisible = len(groups) > math.prod(slices)
        with portion(1, "Reconstructing"):
            arrays = () if added is None else (added,)
            for problem, part in self.over_problems(scan, function, *arrays, divisible=divisible):
                problem.put(image, part.image)
                problem.put(rss, part.rss)
                if part.maps is not None:
                    problem.put(maps[: len(part.maps)], part.maps)
                    sets = max(sets, len(part.maps))
                # Of a volume's slabs, the one with its middle speaks for it.
                placed = problem.placed
                if placed is None or placed.start <= scan.grid[-1] // 2 < placed.stop:
                    solutions[(*problem.index, ...)].flat[:] = part.solutions
                misfit, spikes = max(misfit, part.misfit), spikes + part.spikes
                folded, in_slabs = folded or part.folded, placed is not None
        found = np.moveaxis(maps[:sets], 1, 1 + len(slices)) if sets else None
        return Solved(image, rss, found, solutions, misfit, spikes, folded, in_slabs)

    def groups_of(self, scan: Scan) -> Array:
        """Among a problem's frames, each row has the places of those that are solved together."""
        sizes = [axis.size for axis in scan.batch if axis.name in self.shared]
        masks = scan.mask[(None,) * (len(scan.axes) - scan.mask.ndim)]

        def innermost(place: int) -> tuple[bool, ...]:
            """Frames that take turns at the samples become neighbours."""
            turned = np.moveaxis(masks, scan.axes.index(self.shared[place]), 0)
            return self.shared[place] in self.series, bool((turned != turned[0]).any())

        order = sorted(range(len(sizes)), key=innermost)
        together = math.prod(axis.size for axis in scan.batch if axis.name in self.series)
        return np.arange(math.prod(sizes)).reshape(sizes).transpose(order).reshape(-1, together)


def _with_system(
    function: Callable[..., Value],
    receiver: Receiver,
    one_contrast: bool,
    problem: Problem,
    *parts: Array,
) -> Value | None:
    with portion(0.14):
        system = System.of(problem, receiver, one_contrast)
    with portion(0.86):
        return None if system is None else function(problem, system, *parts)


def _solved(
    plan: Plan, groups: Array, problem: Problem, system: System, added: Array | None = None
) -> Solved:
    system = system if added is None else system.with_added(added)
    count, unsolved = len(system.peaks), needs_solving(problem)
    solutions, put_back = np.full(count, None, object), np.ones(count, bool)
    wanted = [g for g in groups.tolist() if system.peaks[g].any() and any(unsolved[n] for n in g)]
    with portion(0.96, "Reconstructing"):
        each = working_bytes(problem.shape, groups.shape[1], problem.kspace.shape[1])
        found = spread(offloaded(partial(_solved_together, plan, system)), wanted, each)
        for group, outcome in zip(wanted, found, strict=True):
            solutions[group], put_back[group] = outcome
    image = np.zeros((count, *problem.shape), system.units.dtype)
    rss = np.zeros(image.shape, image.real.dtype)

    def finish(frame: int) -> Array:
        """Returns the energy of any further layer."""
        images = solutions[frame] and solutions[frame].images
        layers, rss[frame] = system.finished(frame, images, put_back[frame])
        image[frame] = layers[0]
        return energy(layers[1:]).sum(axis=0) if len(layers) > 1 else np.zeros(1)

    with portion(0.04):
        beneath = np.stack(list(parallel_map(finish, range(count))))
    folded = problem.points is None and beneath.sum() > _LEAST_FOLDED * energy(image).sum()
    if folded:
        image = np.sqrt(energy(image) + beneath) * unit_phase(image)
    units = (system.units * (system.peaks > 0)).reshape(-1, *[1] * len(problem.shape))
    solutions[:] = [own and replace(own, images=np.empty(0)) for own in solutions]
    misfit = max((own.misfit for own in solutions if own), default=0.0)
    image, rss = image * units, rss * np.abs(units)
    return Solved(image, rss, system.coil_maps, solutions, misfit, system.spikes, bool(folded))


def _solved_together(plan: Plan, system: System, group: list[int]) -> tuple[list[Solution], bool]:
    """Each frame's solution, with images (sets, *shape), and whether its samples go back in."""
    encoding, peaks = system.encoding.of_frames(group), system.peaks[group]
    takes_turns = interleaves(encoding.samplers)
    # Frames share a threshold, and so a unit; but one that outshines the rest gets its own. Where
    # they take turns, their peaks only say which of them have the centre line.
    usual = min(peaks.max(), _OUTSHINING * np.median(peaks[peaks > 0]))
    units = np.maximum(peaks, peaks.max() if takes_turns else usual).tolist()
    samples = np.hstack([system.samples(n) / unit for n, unit in zip(group, units, strict=True)])
    found = plan.solver(encoding, samples, plan.strength, np.random.default_rng(plan.seed))
    images = found.images
    if averaged := takes_turns and plan.one_contrast:
        # A frame's own few lines would bring back little but their folded noise.
        images = images + time_averaged(encoding, samples - encoding.forward(images))
        found = replace(found, noisiness=0.0)
    return [
        replace(found, images=images[:, n] * unit) for n, unit in enumerate(units)
    ], not averaged
