"""Putting solved problems back together as one result."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np

from ..core.algebra import unit_phase
from ..core.memory import require_memory
from ..core.types import Array, Shape
from .coils import Receiver
from .problems import Problem
from .reconstructor import Solved
from .result import Reconstruction
from .scan import Scan

# A solution's misfit from which its image is wrong to the eye. Sound ones reach 0.1.
_FAILED = 0.12
# In samples.
_EVEN_ENDS = 2


class Assembly:
    """`shared` names the batch axes whose frames are in one problem."""

    def __init__(self, scan: Scan, shared: tuple[str, ...]) -> None:
        self.scan, self.spikes = scan, 0
        self.image = np.zeros((*scan.batch_shape, *scan.grid), scan.data.dtype)
        self.rss = np.zeros(self.image.shape, self.image.real.dtype)
        self.solutions = np.full(scan.batch_shape, None, object)
        pairs = zip(scan.batch_axes, scan.batch_shape, strict=True)
        slices = [1 if name in shared else size for name, size in pairs]
        # Memory is only taken for the second set where there is one.
        self.maps = np.zeros((2, *slices, scan.coils, *scan.grid), np.complex64)
        require_memory(self.maps[0].nbytes * (scan.coils > 1), "Read fewer slices.")
        self.sets, self.misfits = 0, [0.0]
        self.in_slabs = self.folded = self.ambiguous = False

    def add(self, problem: Problem, solved: Solved) -> None:
        placed, kept = problem.placed or slice(None), problem.kept or slice(None)

        def put(whole: Array, part: Array) -> None:
            whole[..., placed] = part.reshape(*whole.shape[:-1], -1)[..., kept]

        put(self.image[problem.index], solved.image)
        put(self.rss[problem.index], solved.rss)
        for number, maps in enumerate(() if solved.maps is None else solved.maps):
            put(self.maps[number][problem.index], maps)
            self.sets = max(self.sets, number + 1)
        # Of a volume's slabs, the one with its middle speaks for it.
        if problem.placed is None or placed.start <= self.scan.grid[-1] // 2 < placed.stop:
            frames = self.solutions[(*problem.index, ...)]
            frames.flat[:] = solved.solutions
        self.spikes += solved.spikes
        self.folded |= solved.folded
        self.ambiguous |= solved.ambiguous
        self.in_slabs |= problem.placed is not None
        self.misfits += [own.misfit for own in solved.solutions if own]

    def finished(self) -> tuple[Array, Array]:
        """The image and the root sum of squares, interpolated and cropped as the scan asks."""
        # Interpolating a magnitude would ring at its zeros, so it gets the image's phase for that.
        rss = np.abs(self.scan.finish(self.rss * unit_phase(self.image)))
        return self.scan.finish(self.image), rss

    def result(
        self,
        shape: Shape,
        settings: Mapping[str, Any],
        reference: Array | None,
        receiver: Receiver,
        delays: Array | None,
        series: tuple[str, ...],
        assemble: Callable[[Scan], Assembly],
    ) -> Reconstruction:
        scan, solutions = self.scan, self.solutions.ravel().tolist()
        solutions = solutions if any(solutions) else []
        image, rss = self.finished()
        return Reconstruction(
            image.reshape(shape),
            scan,
            tuple(own and own.model for own in solutions),
            tuple(
                {k: np.array(v) for k, v in own.history.items()} if own else {} for own in solutions
            ),
            settings,
            reference,
            rss.reshape(shape),
            self._maps(),
            self._notes(receiver),
            self.failed,
            delays,
            series,
            partial(_images, assemble),
        )

    @property
    def failed(self) -> bool:
        return self.ambiguous or max(self.misfits) > _FAILED

    def _notes(self, receiver: Receiver) -> tuple[str, ...]:
        scan, notes = self.scan, []
        if self.ambiguous:
            notes.append(
                "The reconstruction failed: regular undersampling folds the image into more copies "
                "than there are coils to tell apart. Do not measure from it."
            )
        elif self.failed:
            causes = "the coil maps" if scan.trajectory is None else "the trajectory and its units"
            notes.append(
                f"The reconstruction failed: it misses the samples by {max(self.misfits):.0%} "
                f"of the signal, beyond their noise. Do not measure from it. Check {causes}, and "
                "whether the body moved or the acceleration is too high."
            )
        notes += scan.notes
        if self.spikes:
            notes.append(f"Samples that were left out as spikes: {self.spikes}.")
        encoded = tuple(range(-len(scan.encoded_shape), 0))
        empty = ~np.broadcast_to(scan.mask.any(axis=encoded), scan.data.shape[: encoded[0]])
        if count := int(empty.sum()) // scan.coils:
            notes.append(f"No samples in {count} of the slices or frames, which are left empty.")
        if noisy := ", ".join(map(str, receiver.noisy_coils)):
            notes.append(f"Coil {noisy} had far more noise than the others, and counted for less.")
        if self.folded and not self.failed:
            notes.append(
                "One set of coil maps did not explain the scan, as where the body folds over. "
                "There the magnitude holds both layers, and the phase is that of the first."
            )
        read = np.max(scan.mask.reshape(-1, scan.mask.shape[-1]), axis=0)
        if self.in_slabs and abs(int(read.argmax()) - int(read[::-1].argmax())) > _EVEN_ENDS:
            notes.append(
                "The missing part of the asymmetric echo was zero-filled, since the volume is "
                "solved in slabs. That blurs it a little along x."
            )
        return tuple(notes)

    def _maps(self) -> Array | None:
        """In a shape that `maps=` takes back."""
        if self.sets == 0:
            return None
        if self.sets == 2:
            return np.moveaxis(self.maps, 0, len(self.scan.batch_shape))
        maps: Array = self.maps[0]
        while len(maps) == 1:
            maps = maps[0]
        return maps


def _images(assemble: Callable[[Scan], Assembly], scan: Scan) -> Array:
    return assemble(scan).finished()[0]
